"""From recipes to a release on disk."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from emma.datasets.assembly import assemble, complete_entry
from emma.datasets.planning import tasks_of
from emma.datasets.recipes import (
    RecipeSource,
    dump_recipe,
    expand_suites,
    load_recipe,
    load_recipes,
    recipe_files,
    require_versions_named,
)
from emma.datasets.release import Release
from emma.datasets.shards import shards_of
from emma.datasets.sites import own_pins, pack_files
from emma.datasets.synthesis import ShardJob, blank_entry, check_drift, log_cautions, shard_jobs
from emma.errors import OutputError, RecipeError
from emma.files import StrPath, cache_root, write_atomic
from emma.hashing import short
from emma.parallel import Pool, Progress, silent
from emma.schemas.recipe import DatasetRecipe
from emma.schemas.release import DataReleaseManifest, DatasetEntry

_METADATA_BYTES = 2000

log = logging.getLogger(__name__)


def generate(
    recipes: RecipeSource | Iterable[RecipeSource],
    output: StrPath,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Release:
    """Generate recipes into a release in the folder `output`, and open it.

    Each is a YAML file, a built-in dataset id, a suite's name or a recipe object. The work is done by `jobs`
    processes, all cores by default, or by the Dask cluster at the address `scheduler`; the bytes are the same
    either way. An interrupted call resumes from its finished shards. Raises GeneratorDriftError if the
    generator does not give its known scenes on this machine.
    """
    sources = expand_suites(recipes)
    resolved = load_recipes(sources)
    require_versions_named(sources)
    entries, packs = prepare_entries(resolved), own_pins(resolved)
    for recipe in resolved:
        log_cautions(recipe)
    version = max((recipe.version for recipe in resolved), key=lambda version: version.order)
    list(tasks_of(entries, version))  # Refuses clashing tasks before the long work.
    if len(fitting := sorted({recipe.fitting_recipe for recipe in resolved})) > 1:
        raise RecipeError(
            f"A release has one fitting recipe, but these recipes name {' and '.join(fitting)}."
        )
    inputs = [*recipe_files(sources), *(pin.path for pin in packs if pin.path)]
    with (
        DataReleaseManifest.layout.replace(output, inputs) as staging,
        Pool(jobs, scheduler) as pool,
    ):
        staging = staging.absolute()
        plan = [
            (shards_of(staging, entry, split, seeds.count), split, seeds.seeds)
            for recipe, entry in zip(resolved, entries, strict=True)
            for split, seeds in recipe.public_splits.items()
        ]
        wanted = {shard.path for shards, _, _ in plan for shard in shards}
        for stale in set(staging.glob("*/*")) - wanted:
            stale.unlink()
        for name, data in pack_files(packs).items():
            write_atomic(staging / name, data)
        unwritten = [shard for shards, _, _ in plan for shard in shards if not shard.path.exists()]
        require_space(
            staging, sum(shard.count * (shard.entry.scene_bytes + _METADATA_BYTES) for shard in unwritten)
        )
        total = sum(len(seeds) for _, _, seeds in plan)
        write_shards(chain.from_iterable(shard_jobs(*item) for item in plan), total, pool, progress)
        entries = [
            complete_entry(
                staging, entry, {split: seeds.count for split, seeds in recipe.public_splits.items()}
            )
            for recipe, entry in zip(resolved, entries, strict=True)
        ]
        for recipe in resolved:
            write_atomic(staging / "recipes" / f"{recipe.dataset_id}.yaml", dump_recipe(recipe).encode())
        assemble(staging, entries, version, fitting[0]).save(staging)
    return Release.open(output)


def prepare_entries(recipes: Sequence[DatasetRecipe]) -> list[DatasetEntry]:
    """The entries of resolved recipes before their shards exist, once their one generator is checked."""
    pins = {(recipe.rfgen.generator, recipe.rfgen.commit): recipe.rfgen for recipe in recipes}
    if len(pins) > 1:
        names = " and ".join(" ".join(pin) for pin in pins)
        raise RecipeError(f"A release pins one generator revision, but these recipes use {names}.")
    check_drift(recipes[0].rfgen)
    return [blank_entry(recipe) for recipe in recipes]


def write_shards(jobs: Iterable[ShardJob], total: int, pool: Pool, progress: Progress) -> None:
    with progress("Generating scenes", total) as advance:
        for _, count in pool.map(ShardJob.write, jobs):
            advance(count)


def require_space(folder: Path, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(folder).free
    log.info(
        "This needs %s MB of disk; %s MB are free.", f"{needed_bytes / 1e6:,.0f}", f"{free_bytes / 1e6:,.0f}"
    )
    if needed_bytes > free_bytes:
        raise OutputError(
            f"{folder.parent} needs {needed_bytes / 1e9:,.2f} GB of disk, "
            f"and {free_bytes / 1e9:,.2f} GB are free."
        )


def generate_once(recipe: DatasetRecipe) -> Release:
    """The release of `recipe` in EMMA's cache, which the first call generates."""
    folder = cache_root() / "releases" / short(load_recipe(recipe).content_hash, 32)
    return Release.open(folder) if (folder / "release.json").exists() else generate(recipe, folder)
