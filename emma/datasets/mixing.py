"""Which datasets a stream draws from, and how its turns are dealt among them."""

import os
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from emma.datasets.dataset import EMMADataset
from emma.datasets.generation import check_drift
from emma.datasets.generator import load_generator
from emma.datasets.recipes import built_ins, load_recipe, require_versions_named
from emma.datasets.release import Release
from emma.datasets.sites import load_pack
from emma.errors import UsageError, suggest
from emma.files import StrPath
from emma.hashing import derive_seed
from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.recipe import DatasetRecipe
from emma.schemas.release import DatasetEntry

_DECK_CARDS = 1000

Origin = StrPath | DatasetRecipe | Release


@lru_cache
def shuffled(count: int, *key: object) -> Array:
    return np.random.default_rng(derive_seed(*key)).permutation(count)


def deal(turn: int, weights: Array, *key: object) -> tuple[int, int]:
    """Who gets this `turn`, and how many it got before. Turns come in shuffled decks, shared by `weights`."""
    cards = np.ceil(_DECK_CARDS * weights / weights.sum()).astype(int)
    decks, place = divmod(turn, size := int(cards.sum()))
    dealt = np.searchsorted(cards.cumsum(), shuffled(size, *key, decks)[: place + 1], side="right")
    return int(dealt[-1]), int(decks * cards[dealt[-1]] + np.sum(dealt[:-1] == dealt[-1]))


def weighted_datasets(
    origins: Origin | Sequence[Origin], shares: Sequence[float] | None
) -> tuple[list[DatasetRecipe | EMMADataset], Array]:
    """The recipes and then the train splits that `origins` stand for, and the weight of each."""
    listed = origins if isinstance(origins, Sequence) and not isinstance(origins, str) else [origins]
    found = [_datasets(origin) for origin in listed]
    if not (found and all(found)):
        raise UsageError(
            "A stream takes recipes, releases of recordings, or a suite with sites such as v0.3."
        )
    shares = [len(own) for own in found] if shares is None else shares
    if np.shape(shares) != (len(found),) or not all(0 < share < np.inf for share in shares):
        raise UsageError(f"shares needs a number above 0 for each of the {len(found)} listed, not {shares}.")
    pairs = [(item, share / len(own)) for own, share in zip(found, shares, strict=True) for item in own]
    pairs.sort(key=lambda pair: isinstance(pair[0], EMMADataset))
    return [item for item, _ in pairs], np.array([weight for _, weight in pairs])


def _datasets(origin: Origin) -> Sequence[DatasetRecipe | EMMADataset]:
    files, suites = built_ins()
    if isinstance(origin, str) and origin in suites:
        return [recipe for recipe in map(load_recipe, suites[origin]) if recipe.rfgen.sites]
    if not isinstance(origin, Release) and (
        isinstance(origin, DatasetRecipe) or origin in files or not os.path.isdir(origin)
    ):
        require_versions_named([origin])
        return [load_recipe(origin)]
    release = Release.open(origin)
    if any(entry.recipe for entry in release.manifest.datasets):
        raise UsageError(f"{release.folder} was generated. Give the stream its recipes or its suite instead.")
    if not (names := [name for name, split in release.splits if split is Split.TRAIN]):
        raise UsageError(f"{release.folder} has only dev scenes. Import other captures with --unlabelled.")
    return [EMMADataset(release, name, Split.TRAIN) for name in names]


def declared_name(entry: DatasetEntry) -> str:
    """An own import is marked as free text, or its name might be taken for one of the catalogue's."""
    return entry.dataset_id if entry.capture and entry.capture.source else f"other: {entry.dataset_id}"


def for_training(recipes: list[DatasetRecipe], left_out: set[str]) -> tuple[list[DatasetRecipe], list[str]]:
    """Copies of `recipes` that keep off dev's positions and the `left_out` kinds, and the kinds that stay."""
    kinds = {pin.hash: load_pack(pin).header.kind for recipe in recipes for pin in recipe.rfgen.sites}
    for kind in sorted(left_out - set(kinds.values())):
        raise UsageError(f"These recipes have no kind of site '{kind}'. {suggest(kind, set(kinds.values()))}")
    copies = []
    for recipe in recipes:
        rfgen = recipe.rfgen
        check_drift(rfgen)
        sites = [pin for pin in rfgen.sites if kinds[pin.hash] not in left_out]
        if rfgen.sites and not sites:
            raise UsageError(f"Leaving out {', '.join(sorted(left_out))} leaves {recipe.dataset_id} no site.")
        config = load_generator(rfgen.generator, rfgen.commit).for_pretraining(rfgen.config)
        copies.append(
            recipe.model_copy(update={"rfgen": rfgen.model_copy(update={"sites": sites, "config": config})})
        )
    return copies, sorted(set(kinds.values()) - left_out)
