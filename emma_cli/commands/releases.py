"""The commands that make and check synthetic releases: `recipe`, `site`, `generate` and `verify`."""

from pathlib import Path
from typing import Any

import click

from emma import datasets, schemas, sites
from emma.text import printable
from emma_cli import options
from emma_cli.options import example
from emma_cli.output import Destination, Table, save, show, to_json
from emma_cli.progress import progress
from emma_cli.views import release_lines

_HASH_FILE = rb'sha256:|\{\n  "dataset_id"'
_PARQUET_FILE = rb"PAR1"
_recipe = click.argument("recipe", shell_complete=options.complete_recipe)


@click.group(epilog=example("emma recipe show EMMA-LOC-v0.3 > mine.yaml"))
def recipe() -> None:
    """List, resolve and hash recipes."""


@recipe.command("list", epilog=example("emma recipe list"))
@options.tabular
def list_recipes(destination: Destination) -> None:
    """List the built-in recipes, and the suites that they are in."""
    from emma.datasets.recipes import built_ins

    names, suites = built_ins()
    records = [
        {
            "dataset_id": recipe.dataset_id,
            "task": str(recipe.task_id),
            **{split.value: seeds.count for split, seeds in recipe.public_splits.items()},
            "suites": [suite for suite, members in suites.items() if recipe.dataset_id in members],
        }
        for recipe in map(datasets.load_recipe, names.values())
    ]
    destination.emit(Table.of(records))


@recipe.command("show", epilog=example("emma recipe show EMMA-LOC-v0.3 > mine.yaml"))
@_recipe
@options.as_json
def show_recipe(recipe: str, as_json: bool) -> None:
    """Print a recipe with everything resolved. RECIPE is a YAML file or a built-in dataset id."""
    resolved = datasets.load_recipe(recipe)
    show(resolved.plain(), as_json, *datasets.dump_recipe(resolved).splitlines())


@recipe.command("hash", epilog=example("emma recipe hash mine.yaml -o mine.hash"))
@_recipe
@options.output("Also write the hash here.", "FILE", required=False, is_file=True)
@options.as_json
def hash_recipe(recipe: str, output: Path | None, as_json: bool) -> None:
    """Print the hash of a recipe's resolved content."""
    resolved = datasets.load_recipe(recipe)
    payload = {"dataset_id": resolved.dataset_id, "content_hash": resolved.content_hash}
    if output:
        save(output, to_json(payload) if as_json else f"{resolved.content_hash}\n", own=_HASH_FILE)
    show(payload, as_json, resolved.content_hash)


@click.group(epilog=example("emma site list"))
def site() -> None:
    """List, draw and trace the places where scenes are heard."""


@site.command("list", epilog=example("emma site list"))
@options.tabular
def list_sites(destination: Destination) -> None:
    """List the built-in sites."""
    from emma.datasets.sites import built_in_sites, summarize

    facts = [summarize(sites.Pack.read(path)) for path in built_in_sites().values()]
    destination.emit(Table.of(facts, ("site", "kind", "positions", "line_of_sight", "power_kept")))


def _show_pack(pack: "sites.Pack", as_json: bool) -> None:
    from emma.datasets.sites import summarize
    from emma.datasets.yaml_files import to_yaml

    facts = summarize(pack)
    show(facts, as_json, *printable(to_yaml(facts), keep="\n").splitlines())


@site.command("show", epilog=example("emma site show street_grid-1 --plot street.png"))
@click.argument("site", type=options.PATH)
@options.plot("Draw the site from above, as .png, .svg or .pdf.")
@options.as_json
def show_site(site: Path, plot: Path | None, as_json: bool) -> None:
    """Describe a built-in site, or a pack's file."""
    from emma.datasets.sites import find_pack

    pack = sites.Pack.read(find_pack(str(site), Path()))
    if plot:
        from emma.analysis.plots.site_plot import plot_sites

        plot_sites([pack], plot)
    _show_pack(pack, as_json)


def _numbers(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    """As many numbers as the option's metavar names."""
    if text is None:
        return None
    count = len(str(param.metavar).split(","))
    if len(text.split(",")) != count:
        raise click.BadParameter(f"give {count} numbers with commas between them, as {param.metavar}.")
    return tuple(click.FLOAT(part, param, ctx) for part in text.split(","))


@site.command(
    epilog=example(
        "emma site trace suburb --seed 7 -o suburb.site",
        "emma site trace munich.xml --mast 8.5,21,27 -o munich.site",
    )
)
@click.argument("source", metavar="KIND|SCENE.xml", type=options.PATH)
@click.option("--seed", type=click.IntRange(0), default=0, help="Draws the positions, and a kind's geometry.")
@click.option("--mast", "mast_m", metavar="X,Y,Z", callback=_numbers, help="The receiver's place, in metres.")
@click.option("--name", help="The site's name. [default: the kind or the scene's name, and the seed]")
@click.option("--kind", help="The group that it is held out with. [default: the kind or the scene's name]")
@click.option("--positions", type=int, help="How many transmitter positions to keep. [default: 1000]")
@click.option("--band", "bands_hz", type=float, multiple=True, metavar="HZ", help="A carrier. Repeatable.")
@click.option("--range", "range_m", metavar="NEAR,FAR", callback=_numbers, help="From the mast, in metres.")
@click.option("--height", "height_m", type=float, help="Of the transmitters above the ground, in metres.")
@click.option("--rays", type=int, help="How many rays leave the mast.")
@click.option("--depth", type=int, help="The most interactions along a path.")
@click.option("--through-walls/--no-through-walls", default=None, help="Let paths cross walls, as indoors.")
@options.output("The pack's file.", "PACK", is_file=True, own=_PARQUET_FILE)
@options.as_json
def trace(source: Path, output: Path, as_json: bool, **arguments: Any) -> None:
    """Trace a new site with Sionna RT.

    The kinds are street_grid, city_centre, suburb, open_land, office_floor and factory_hall.
    """
    place = {key: arguments.pop(key) for key in ("seed", "mast_m", "name", "kind")}
    settings = {key: value for key, value in arguments.items() if value not in (None, ())}
    pack = sites.trace_site(source, settings=settings, progress=progress, **place)
    save(output, pack.data, own=_PARQUET_FILE)
    _show_pack(pack, as_json)


@click.command(epilog=example("emma generate demo -o data"))
@options.recipes
@options.output("The release's folder.", "DATA")
@options.jobs
@options.scheduler
@options.as_json
def generate(recipes: tuple[str, ...], output: Path, as_json: bool, **workers: Any) -> None:
    """Generate a release from recipes or suites.

    The suites are v0.4 down to v0.1; their small versions mini-v0.4, mini-v0.3, mini-v0.2 and mini; twins;
    and demo, which is seven tasks of mini-v0.4. An interrupted run resumes from its finished shards.
    """
    release = datasets.generate(recipes, output, progress=progress, **workers)
    show(release.manifest, as_json, *release_lines(release))


@click.command(epilog=example("emma verify data --regenerate"))
@click.argument("data", type=options.PATH)
@click.option("--regenerate", is_flag=True, help="Also derive every scene again from its seed.")
@options.jobs
@options.scheduler
@options.as_json
def verify(data: Path, regenerate: bool, as_json: bool, **workers: Any) -> None:
    """Check a release, blind pack or vault against its hashes."""
    release = datasets.Release.open(data)
    scenes = datasets.verify(release, regenerate=regenerate, progress=progress, **workers)
    digest = release.content_hash
    payload = {"valid": True, "content_hash": digest, "scenes": scenes, "regenerated": regenerate}
    lines = [f"OK: {scenes:,} scenes {'regenerate to' if regenerate else 'match'} {digest}"]
    if isinstance(release.stored, schemas.BlindManifest):
        payload["holdout_hash"] = release.stored.holdout_hash
        lines.append(f"The board's unseal entry should name this pack as {release.stored.holdout_hash}")
    show(payload, as_json, *lines)
