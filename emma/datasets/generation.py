"""From recipes to a release on disk: the drift check, a job for each shard, and the whole."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from emma.datasets.generator import Scene, SceneGenerator, load_generator
from emma.datasets.planning import assemble, complete_entry, tasks_of
from emma.datasets.recipes import (
    RecipeSource,
    describe_recipe,
    dump_recipe,
    expand_suites,
    load_recipe,
    load_recipes,
    recipe_files,
    require_versions_named,
)
from emma.datasets.release import Release
from emma.datasets.shards import LabelExtractor, Row, Shard, scene_row, scenes_per_shard, shards_of
from emma.datasets.sites import own_pins, pack_files, stored_in
from emma.errors import GeneratorDriftError, OutputError, RecipeError, UnknownRevisionError
from emma.files import StrPath, cache_root, write_atomic
from emma.hashing import hash_parts, short
from emma.parallel import Pool, Progress, silent
from emma.primitives import Split
from emma.schemas.recipe import MAX_SAMPLES, DatasetRecipe, RfgenRecipe
from emma.schemas.release import DataReleaseManifest, DatasetEntry
from emma.schemas.site import SitePin

_checked: dict[str, SceneGenerator] = {}
"""By the hash of its settings, each generator that gave its known scenes in this process."""
_METADATA_BYTES = 2000

log = logging.getLogger(__name__)


def _entry_like(rfgen: RfgenRecipe, scene: Scene, dataset_id: str) -> DatasetEntry:
    shape = np.shape(scene.iq)
    fits = shape[:-1] == (rfgen.array.num_rx, 2) and 0 < shape[-1] <= MAX_SAMPLES
    if not fits or scene.iq.dtype != np.int16:
        raise RecipeError(
            f"{rfgen.generator} gave {scene.iq.dtype} samples of shape {shape}; scenes are int16 of shape "
            f"({rfgen.array.num_rx}, 2, N), with N up to the limit of {MAX_SAMPLES:,}."
        )
    return DatasetEntry(
        dataset_id=dataset_id,
        generator=rfgen.generator,
        commit=rfgen.commit,
        config_hash=rfgen.content_hash,
        array=rfgen.array,
        num_rx=shape[0],
        samples=shape[2],
        dtype="int16",
        labels=[],
        shard_scenes=scenes_per_shard(scene.iq.nbytes),
    )


def blank_entry(recipe: DatasetRecipe) -> DatasetEntry:
    """A resolved recipe's entry before its shards are written. It generates a scene to learn the shape."""
    generator = load_generator(recipe.rfgen.generator, recipe.rfgen.commit)
    entry = _entry_like(recipe.rfgen, generator.prepare(recipe.rfgen)(0), recipe.dataset_id)
    if generator.continues:
        entry.resampled_as = recipe.rfgen.model_copy(update={"commit": generator.continues}).content_hash
    own = {"recipe": recipe, "labels": sorted(recipe.label_extraction), **describe_recipe(recipe)}
    return DatasetEntry(**(dict(entry) | own))


def derive_scene_hash(generator: SceneGenerator, rfgen: RfgenRecipe, seed: int) -> str:
    """The `content_hash` of one generated scene, which is the value for a `KnownScene`."""
    scene = generator.prepare(rfgen)(seed)
    row = scene_row(_entry_like(rfgen, scene, "known"), LabelExtractor({}), seed, scene.iq, scene.metadata)
    return str(row["content_hash"])


def check_drift(rfgen: RfgenRecipe) -> None:
    """Raise GeneratorDriftError unless the pinned revision gives its known scenes on this machine."""
    try:
        generator = load_generator(rfgen.generator, rfgen.commit)
    except UnknownRevisionError as error:
        raise GeneratorDriftError(f"The recipe {error}. Install the same version on every machine.") from None
    for known in generator.known_scenes():
        if derive_scene_hash(generator, known.rfgen, known.seed) != known.content_hash:
            raise GeneratorDriftError(
                f"{rfgen.generator} revision {generator.revision} no longer gives its known scenes. It was "
                f"released with NumPy {generator.numpy_version}, and this is NumPy {np.__version__}; "
                f"install numpy=={generator.numpy_version} and an unmodified generator."
            )


def log_cautions(recipe: DatasetRecipe) -> None:
    """Warn of each way in which its generator does not give what the resolved `recipe` asks for."""
    for caution in load_generator(recipe.rfgen.generator, recipe.rfgen.commit).cautions(recipe.rfgen):
        log.warning("%s: %s", recipe.dataset_id, caution)


@dataclass(frozen=True)
class ShardJob:
    """A worker's unit of work: the scenes of one shard."""

    shard: Shard
    split: Split
    seeds: Sequence[int]
    scene_ids: Sequence[str]
    secret_sites: Mapping[str, SitePin] = field(default_factory=dict)

    def rows(self) -> Iterator[Row]:
        """Generate each scene as the row that is stored for it, without writing anything."""
        entry = self.shard.entry
        assert entry.recipe is not None
        rfgen = stored_in(entry.recipe, self.shard.path.parent.parent).rfgen
        if entry.config_hash not in _checked:  # Each worker proves that it gives the same bytes.
            check_drift(rfgen)
            _checked[entry.config_hash] = load_generator(rfgen.generator, rfgen.commit)
        scenes = _checked[entry.config_hash].scenes_in(rfgen, self.seeds, self.split, self.secret_sites)
        labels = LabelExtractor.for_entry(entry)
        for seed, scene_id, scene in zip(self.seeds, self.scene_ids, scenes, strict=True):
            if scene.iq.shape != (entry.num_rx, 2, entry.samples) or scene.iq.dtype != np.int16:
                raise RecipeError(
                    f"{rfgen.generator} gave scenes of different shapes or types in one dataset."
                )
            filing = {"scene_id": scene_id, "dataset_id": entry.dataset_id, "split": self.split.value}
            yield filing | scene_row(entry, labels, seed, scene.iq, scene.metadata)

    def write(self) -> int:
        """Write the shard, unless this same job already did, and return its number of scenes."""
        entry = self.shard.entry
        assert entry.recipe is not None
        paths = sorted(entry.recipe.label_extraction.items())
        columns = [*paths, *entry.label_types.items(), *entry.axes.items()]
        identity = hash_parts([entry.config_hash, str(columns), self.split.value, *self.scene_ids])
        if not self.shard.holds(identity):
            self.shard.write(self.rows(), identity)
        return self.shard.count


def shard_jobs(
    shards: Sequence[Shard], split: Split, seeds: Sequence[int], ids: Sequence[str] = ()
) -> Iterator[ShardJob]:
    """One job for each of the `shards` of a `split`, which take the `seeds` in order.

    Public scenes are named after their seeds. A holdout passes its own `ids`, since its seeds are secret.
    """
    start = 0
    for shard in shards:
        own = slice(start, start + shard.count)
        names = ids[own] or [f"{shard.entry.dataset_id}-{seed:08d}" for seed in seeds[own]]
        yield ShardJob(shard, split, seeds[own], names)
        start += shard.count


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
    with DataReleaseManifest.layout.replace(output, inputs) as staging, Pool(jobs, scheduler) as pool:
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
        sizes = [shard.count * (shard.entry.scene_bytes + _METADATA_BYTES) for shard in unwritten]
        require_space(staging, sum(sizes))
        total = sum(len(seeds) for _, _, seeds in plan)
        write_shards(chain.from_iterable(shard_jobs(*item) for item in plan), total, pool, progress)
        completed = []
        for recipe, entry in zip(resolved, entries, strict=True):
            counts = {split: seeds.count for split, seeds in recipe.public_splits.items()}
            completed.append(complete_entry(staging, entry, counts))
            write_atomic(staging / "recipes" / f"{recipe.dataset_id}.yaml", dump_recipe(recipe).encode())
        assemble(staging, completed, version, fitting[0]).save(staging)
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
