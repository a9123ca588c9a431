"""A task's score on any part of some scenes, and on resamples: by its metric, or by its own `score`."""

from abc import ABC, abstractmethod
from statistics import fmean
from typing import Any

import numpy as np

from emma.errors import InvalidInputError
from emma.metrics import intervals
from emma.metrics.base import Array
from emma.metrics.classification import AUROC, BalancedAccuracy, Ranking, decide
from emma.tasks.base import Task

Rows = Array | slice

_TOTALS_PER_BLOCK = 1 << 18


class Measure(ABC):
    """How well some predictions match their references."""

    @abstractmethod
    def of(self, rows: Rows = slice(None)) -> float:
        """The score on the scenes that the mask or positions `rows` pick; by default on all."""

    @abstractmethod
    def replicates(self, units: Array | None, stream: str) -> Array:
        """The score on each resample that `stream` draws: of scenes, or of the `units` that hold them."""


class _ByStatistics(Measure):
    def __init__(self, task: Task, cells: Array, references: Array) -> None:
        self._metric = task.metric()
        self._statistics = self._metric.statistics(cells, references)

    def of(self, rows: Rows = slice(None)) -> float:
        return float(self._metric.reduce(self._statistics[rows].sum(axis=0)))

    def replicates(self, units: Array | None, stream: str) -> Array:
        return intervals.resample(self._metric, intervals.unit_totals(self._statistics, units), stream)


class _ByClass(Measure):
    """The statistics of BalancedAccuracy, kept sparse: in full they take scenes times classes."""

    def __init__(self, task: Task, cells: Array, references: Array) -> None:
        self._metric, self._hits = task.metric(), decide(cells) == references
        codes = {name: code for code, name in enumerate(sorted(set(references.tolist())))}
        self._codes, self._size = np.array([codes[name] for name in references.tolist()]), len(codes)

    def of(self, rows: Rows = slice(None)) -> float:
        codes = self._codes[rows]
        totals = [np.bincount(codes, weights, self._size) for weights in (self._hits[rows], None)]
        return float(self._metric.reduce(np.concatenate(totals)))

    def replicates(self, units: Array | None, stream: str) -> Array:
        from scipy.sparse import csr_array

        owners = intervals.unit_codes(units, len(self._codes))
        places = np.concatenate([self._codes, self._codes + self._size]), np.tile(owners, 2)
        totals = csr_array((np.concatenate([self._hits, np.ones(len(owners))]), places))
        step = max(_TOTALS_PER_BLOCK // self._size, 1)
        # NumPy's sums round by memory order, and scores are frozen.
        scores = [
            self._metric.reduce(np.ascontiguousarray((totals @ block[start : start + step].T).T))
            for block in intervals.draws_of(totals.shape[1], stream)
            for start in range(0, len(block), step)
        ]
        return np.concatenate(scores)


class _ByRank(Measure):
    def __init__(self, task: Task, cells: Array, references: Array) -> None:
        self._ranking, self._scenes = Ranking(cells, references), np.arange(len(cells))

    def of(self, rows: Rows = slice(None)) -> float:
        """NaN where the scenes are all known, or all new."""
        return float(self._ranking.area(np.bincount(self._scenes[rows], minlength=len(self._scenes))))

    def replicates(self, units: Array | None, stream: str) -> Array:
        codes = intervals.unit_codes(units, len(self._scenes))
        blocks = intervals.draws_of(int(codes.max()) + 1, stream)
        areas = [self._ranking.area(block[:, codes]) for block in blocks]
        return np.nan_to_num(np.concatenate(areas), nan=0.5)


class _ByOwnScore(Measure):
    def __init__(self, task: Task, cells: Array, references: Array) -> None:
        self._task = task
        self._arrays = task.target.outputs(task, cells), task.target.targets(task, references)

    def of(self, rows: Rows = slice(None)) -> float:
        import torch

        predictions, references = (torch.from_numpy(np.array(array[rows])) for array in self._arrays)
        if not np.isfinite(value := float(self._task.score(predictions, references))):
            raise InvalidInputError(
                f"{type(self._task).__name__}.score gave {value} on {len(references)} scenes."
            )
        return value

    def replicates(self, units: Array | None, stream: str) -> Array:
        scenes = np.arange(len(self._arrays[0]))
        codes = intervals.unit_codes(units, len(scenes))
        blocks = intervals.draws_of(int(codes.max()) + 1, stream)
        return np.array([self.of(np.repeat(scenes, counts[codes])) for block in blocks for counts in block])


def measure(task: Task, cells: Array, references: Array) -> Measure:
    if task.has_own_score:
        return _ByOwnScore(task, cells, references)
    if task.metric is AUROC:
        return _ByRank(task, cells, references)
    return (_ByClass if task.metric is BalancedAccuracy else _ByStatistics)(task, cells, references)


def own_anchors(task: Task, references: Array, groups: Array) -> tuple[float, float]:
    """The floor and ceiling of a task that has its own `score`, each as a mean over folds.

    The floor is the score of the best constant answer tried, and the ceiling that of a perfect one.
    """
    folds = [groups == group for group in sorted(set(groups.tolist()))]

    def score(cells: Array) -> float:
        scores = measure(task, cells, references)
        return fmean(scores.of(fold) for fold in folds)

    def constant(cell: Any) -> Array:
        return np.full(len(references), cell, object)

    ceiling = score(task.target.perfect(references))
    floors = (score(constant(cell)) for cell in task.target.constants(task, references))
    return min(floors, key=lambda floor: abs(floor - ceiling)), ceiling
