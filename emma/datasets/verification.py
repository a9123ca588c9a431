"""Checking that a folder holds what its hash says, and that the generator still gives it."""

import json
from collections.abc import Iterator

from emma.datasets.dataset import blind_tunings
from emma.datasets.generation import ShardJob, shard_jobs
from emma.datasets.holdout import holdout_jobs
from emma.datasets.planning import plan_tasks
from emma.datasets.recipes import load_recipe
from emma.datasets.release import Release
from emma.datasets.shards import (
    LabelExtractor,
    Row,
    Shard,
    derived_cells,
    hash_columns,
    scene_hash,
)
from emma.datasets.sites import own_pins
from emma.errors import GeneratorDriftError, IntegrityError, RecipeError, UsageError
from emma.files import StrPath
from emma.hashing import hash_bytes, hash_file
from emma.parallel import Pool, Progress, silent
from emma.primitives import Split
from emma.schemas.release import BlindManifest, DataReleaseManifest


def verify(
    data: StrPath | Release,
    *,
    regenerate: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> int:
    """Recompute every hash of a release, vault or blind pack, and return its number of scenes.

    Any difference raises IntegrityError. With `regenerate`, each scene is also derived again from its seed,
    which an import and a blind pack lack. `jobs` and `scheduler` are as for `generate`.
    """
    release = Release.open(data)
    release = Release(release.folder.absolute(), release.stored)
    entries = release.manifest.datasets
    if regenerate and (release.is_blind or not all(entry.recipe for entry in entries)):
        raise UsageError(f"{release.folder} has no seeds to regenerate from; verify it without --regenerate.")
    splits = release.splits
    shards = [shard for item in splits for shard in release.shards(*item)]
    for stray in set(release.folder.glob("[!.]*/*.parquet")) - {shard.path for shard in shards}:
        raise IntegrityError(
            f"{stray} is not part of the release, and a query over the folder would read it."
        )
    _check_packs(release)
    total = sum(shard.count for shard in shards)
    with Pool(jobs, scheduler) as pool:
        with progress("Checking scenes", total) as advance:
            for _, count in pool.map(_check_shard, shards):
                advance(count)
        for name, split in splits:
            found, stated = hash_columns(release.shards(name, split)), release.part(name, split)
            for column in sorted(found.columns.keys() | stated.columns.keys()):
                if found.columns.get(column) != stated.columns.get(column):
                    raise IntegrityError(
                        f"The column {column} of {release.folder / name} ({split}) was altered."
                    )
        if isinstance(release.stored, DataReleaseManifest):
            _check_derived(release)
        if isinstance(release.stored, BlindManifest):
            for name in release.stored.tuning_hashes:
                blind_tunings(release, name)
        if regenerate:
            again = (job for item in splits for job in _jobs(release, *item))
            with progress("Regenerating scenes", total) as advance:
                for _, count in pool.map(_regenerate, again):
                    advance(count)
    return total


def _check_packs(release: Release) -> None:
    recipes = [entry.recipe for entry in release.manifest.datasets if entry.recipe and not release.is_blind]
    for pin in (*own_pins(recipes), *release.secret_sites.values()):
        path = release.folder / pin.stored_name
        if not path.is_file() or hash_file(path) != pin.hash:
            raise IntegrityError(f"{path} is missing or was altered: the release pins the hash {pin.hash}.")


def _is_intact(row: Row, shard: Shard, labels: LabelExtractor) -> bool:
    if hash_bytes(row.get("iq") or b"") != row.get("iq_hash"):
        return False
    if "content_hash" not in row:  # A blind pack has no more to check.
        return True
    if row["content_hash"] != scene_hash(shard.entry, row["seed"], row.get("metadata", ""), row["iq_hash"]):
        return False
    derived = derived_cells(labels, json.loads(row["metadata"]))
    derived |= {"dataset_id": shard.entry.dataset_id, "split": shard.path.name.split("-")[0]}
    return all(row.get(key) == value for key, value in derived.items())


def _check_shard(shard: Shard) -> int:
    labels = LabelExtractor.for_entry(shard.entry)
    for row in shard.rows():
        if not _is_intact(row, shard, labels):
            raise IntegrityError(f"Scene {row.get('scene_id')} in {shard.path} was altered.")
    return shard.count


def _check_derived(release: Release) -> None:
    manifest = release.manifest
    pooled = [task for task, plan in manifest.tasks.items() if not plan.floor_by_fold]
    as_text = [task for task, plan in manifest.tasks.items() if not plan.numeric_order]
    if plan_tasks(release.folder, manifest.datasets, manifest.version, pooled, as_text) != manifest.tasks:
        raise IntegrityError(f"The anchors or folds of {release.folder} do not follow from its labels.")
    for entry in manifest.datasets:
        if entry.recipe is None:
            continue
        counts = {split: seeds.count for split, seeds in entry.recipe.public_splits.items()}
        if counts != {split: part.count for split, part in entry.parts.items()}:
            raise IntegrityError(f"{entry.dataset_id} does not hold as many scenes as its recipe says.")
        copy = release.folder / "recipes" / f"{entry.dataset_id}.yaml"
        try:
            if load_recipe(copy).content_hash != entry.recipe.content_hash:
                raise IntegrityError(f"{copy} is not the recipe that made this release.")
        except RecipeError:
            continue  # Its generator is not installed here, and release.json holds the recipe too.


def _jobs(release: Release, dataset_id: str, split: Split) -> Iterator[ShardJob]:
    entry = release.entry(dataset_id)
    assert entry.recipe is not None
    if release.secret:
        count = release.part(dataset_id, split).count
        return holdout_jobs(release.folder, entry, count, release.secret, release.secret_sites)
    return shard_jobs(release.shards(dataset_id, split), split, entry.recipe.public_splits[split].seeds)


def _regenerate(job: ShardJob) -> int:
    stored = job.shard.read(["content_hash"])["content_hash"]
    for row, content_hash in zip(job.rows(), stored, strict=True):
        if row["content_hash"] != content_hash:
            raise GeneratorDriftError(
                f"Scene {row['scene_id']} in {job.shard.path} is not what its seed gives."
            )
    return job.shard.count
