"""`emma export`."""

from pathlib import Path
from typing import Any

import click

from emma_cli import options
from emma_cli.output import show


@click.command(
    "export",
    epilog=options.example(
        "emma export data -o sigmf", "emma export data --format huggingface --licence cc-by-4.0 -o hub"
    ),
)
@click.argument("data", type=options.PATH)
@click.option(
    "--format",
    type=click.Choice(["sigmf", "huggingface"], case_sensitive=False),
    default="sigmf",
    help="SigMF with an index by default; or Parquet with a dataset card.",
)
@click.option(
    "--licence", "--license", metavar="ID|URL", help="For huggingface: the terms that you publish under."
)
@click.option("--url", metavar="URL", help="For Croissant metadata: the dataset's web page.")
@click.option(
    "--creator", "creators", metavar="NAME", multiple=True, help="For Croissant: a person. Repeatable."
)
@click.option(
    "--organization", "organizations", metavar="NAME", multiple=True, help="Like --creator, for a group."
)
@click.option("--published", metavar="YYYY-MM-DD", help="For Croissant: the date of publication.")
@options.output("The folder to write.", "DIR")
@options.as_json
def command(data: Path, format: str, output: Path, as_json: bool, **about: Any) -> None:
    """Write a release as SigMF, or as a Hugging Face dataset."""
    from emma import recordings

    if format == "huggingface":
        manifest = recordings.export_huggingface(data, output, **about)
        lines = [f"The dataset and its card are in {output}. Nothing was uploaded."]
        if not about["url"]:
            lines.append("For Croissant metadata too, give --licence, --url, --creator and --published.")
        show(manifest, as_json, *lines)
        return
    if any(about.values()):
        raise click.UsageError("--licence and the options for Croissant apply only to --format huggingface.")
    manifest = recordings.export_sigmf(data, output)
    show(manifest, as_json, *(f"{name}: {output / index}" for name, index in manifest.indexes.items()))
