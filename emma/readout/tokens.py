"""Detection as a question put to each token of a grid: how much does each family cover of its cells?"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from emma.hashing import derive_seed
from emma.metrics.base import Array
from emma.metrics.boxes import coverage
from emma.metrics.intervals import unit_codes
from emma.readout.outlines import outlines
from emma.targets.base import PADDING

CELLS = 64
"""A scene has at least this many cells along time, and along frequency."""
_THRESHOLDS = np.array([0.5, 0.4, 0.6, 0.3, 0.25, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01])
_TUNING_EVERY = 8
"""Every eighth training scene or recording is kept from the head, to set the thresholds on."""
_FITTED_VALUES, _BLOCK_VALUES = 1 << 25, 1 << 23

Decide = Callable[[Array], Array]
"""From tokens, shape (tokens, D), to the cover of their cells, shape (tokens, cells x families)."""


class Grids(Protocol):
    """An array of shape (scenes, time, frequency, D), which may stay on disk until NumPy is given it."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, keep: Any) -> Any: ...


@dataclass(frozen=True)
class Tiling:
    """A grid of `tokens` in time and frequency, each of which has the same number of cells."""

    tokens: tuple[int, int]
    families: int

    @classmethod
    def of(cls, grids: Grids, families: int) -> "Tiling":
        """A vector for each scene is a grid of one token."""
        time, frequency, *_ = (*grids.shape[1:-1], 1, 1)
        return cls((time, frequency), families)

    @property
    def _sides(self) -> tuple[int, int]:
        return math.ceil(CELLS / self.tokens[0]), math.ceil(CELLS / self.tokens[1])

    @property
    def cells(self) -> int:
        return self._sides[0] * self._sides[1]

    def cover(self, boxes: Array) -> Array:
        """Shape (tokens, cells x families), from one scene's rows of a family's index and four edges."""
        (time, frequency), (rows, columns) = self.tokens, self._sides
        maps = [
            coverage(boxes[boxes[:, 0] == code, 1:], time * rows, frequency * columns)
            for code in range(self.families)
        ]
        tiles = np.stack(maps, axis=-1).reshape(time, rows, frequency, columns, -1)
        return tiles.swapaxes(1, 2).reshape(time * frequency, -1)

    def maps(self, cover: Array) -> Array:
        """The reverse of that: shape (time, frequency, families), in cells."""
        (time, frequency), (rows, columns) = self.tokens, self._sides
        tiles = cover.reshape(time, frequency, rows, columns, -1).swapaxes(1, 2)
        return tiles.reshape(time * rows, frequency * columns, -1)

    def blocks(self, grids: Grids) -> Iterator[Array]:
        """The scenes in order and a few at a time, as (scenes, tokens, D)."""
        tokens, width = self.tokens[0] * self.tokens[1], grids.shape[-1]
        step = max(_BLOCK_VALUES // (tokens * max(width, self.cells * self.families)), 1)
        for start in range(0, grids.shape[0], step):
            yield np.asarray(grids[start : start + step]).reshape(-1, tokens, width)


def _sample(grids: Grids, boxes: Array, tiling: Tiling, most: int, seed: int) -> tuple[Array, Array, Array]:
    """Up to `most` tokens, as many from each scene, with their cover and the number of their scene."""
    most = max(min(most, _FITTED_VALUES // max(grids.shape[-1], tiling.cells * tiling.families)), 2)
    bits = np.random.PCG64(derive_seed("tokens", seed))
    scenes = np.sort(np.argsort(bits.random_raw(len(boxes)), kind="stable")[:most])
    features, cover = [], []
    each = (own for block in tiling.blocks(grids[scenes]) for own in block)
    for scene, tokens in zip(scenes, each, strict=True):
        chosen = np.argsort(bits.random_raw(len(tokens)), kind="stable")[: most // len(scenes)]
        features.append(tokens[chosen])
        cover.append(tiling.cover(boxes[scene])[chosen].astype(np.float32))
    return np.concatenate(features), np.concatenate(cover), np.repeat(scenes, len(features[0]))


def _best_thresholds(expected: Array, cover: Array, families: int) -> Array:
    """For each family, the one of `_THRESHOLDS` that gives the highest IoU."""
    expected, cover = expected.reshape(-1, families), cover.reshape(-1, families).astype(np.float64)
    scores = []
    for threshold in _THRESHOLDS:
        found = expected > threshold
        shared = np.einsum("cf,cf->f", cover, found)
        scores.append(shared / np.maximum(found.sum(axis=0) + cover.sum(axis=0) - shared, 1e-9))
    return _THRESHOLDS[np.round(scores, 6).argmax(axis=0)]


def fit_detector(
    grids: Grids,
    boxes: Array,
    units: Array | None,
    tiling: Tiling,
    fit: Callable[[Array, Array, Array], Decide],
    most_tokens: int,
    seed: int,
) -> Callable[[Grids], Array]:
    """A function from grids to boxes, as `BoxTarget` decides them.

    `fit` gets tokens, their cover, and each one's scene or recording.
    """
    codes = unit_codes(units, len(boxes))
    is_tuning = codes % _TUNING_EVERY == _TUNING_EVERY - 1
    fitted, tuning = np.flatnonzero(~is_tuning), np.flatnonzero(is_tuning if is_tuning.any() else ~is_tuning)
    features, cover, scenes = _sample(grids[fitted], boxes[fitted], tiling, most_tokens, seed)
    decide = fit(features, cover, codes[fitted][scenes])
    features, cover, _ = _sample(grids[tuning], boxes[tuning], tiling, most_tokens, seed)
    thresholds = _best_thresholds(decide(features), cover, tiling.families)

    def detect(queries: Grids) -> Array:
        found = [
            outlines(tiling.maps(expected), thresholds)
            for block in tiling.blocks(queries)
            for expected in np.split(decide(block.reshape(-1, block.shape[-1])), len(block))
        ]
        decisions = np.full((len(found), max(map(len, found), default=0), 6), float(PADDING))
        for rows, own in zip(decisions, found, strict=True):
            rows[: len(own)] = own
        return decisions

    return detect
