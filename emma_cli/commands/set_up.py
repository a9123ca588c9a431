"""The commands that set up an editor or a shell: `schema` and `completions`."""

import click

from emma import schemas
from emma_cli import options
from emma_cli.options import example
from emma_cli.output import show

_MODELS = {
    "recipe": "DatasetRecipe",
    "release": "DataReleaseManifest",
    "scene": "SceneManifest",
    "blind": "BlindManifest",
    "vault": "VaultManifest",
    "run": "RunManifest",
    "embeddings": "EmbeddingsManifest",
    "bundles": "BundleSet",
    "submission": "Submission",
    "scores": "Scores",
    "row": "LeaderboardRow",
    "prereg": "PreRegistration",
    "rescoring": "ReScoringLog",
    "replay": "ReplayLog",
    "ledger": "LedgerEntry",
    "audit": "AuditManifest",
    "export": "ExportManifest",
    "website": "SiteManifest",
}


@click.command(epilog=example("emma schema recipe > recipe.schema.json"))
@click.argument("name", required=False, type=click.Choice(list(_MODELS)), metavar="[NAME]")
@options.as_json
def schema(name: str | None, as_json: bool) -> None:
    """Print a manifest's JSON Schema, or list the names."""
    from emma.datasets.recipes import recipe_schema

    if name is None:
        show(list(_MODELS), as_json, *_MODELS)
    elif name == "recipe":
        show(recipe_schema(), as_json=True)
    else:
        show(getattr(schemas, _MODELS[name]).model_json_schema(), as_json=True)


@click.command(epilog=example('eval "$(emma completions bash)"'))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@options.as_json
def completions(shell: str, as_json: bool) -> None:
    """Print the completion script for a shell."""
    from emma_cli.reference import completion_script

    script = completion_script(shell)
    show({"shell": shell, "script": script}, as_json, *script.splitlines())
