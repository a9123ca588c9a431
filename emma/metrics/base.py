"""The contracts of a metric, and of the rule that joins the folds' scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from emma.errors import InvalidInputError, PredictionSchemaError

Array = NDArray[Any]

_FOLD_SCENES = 5040
"""Each fold is stretched or thinned to this many scenes, so that all weigh the same."""
Score = TypeVar("Score", float, Array)


def as_array(values: Any) -> Array:
    """A NumPy array from a sequence, an array or a tensor on any device, without importing torch."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


class Metric(ABC):
    """A score that is a function of per-scene statistics summed over scenes.

    That form lets a bootstrap re-weight scenes without scoring them again.
    """

    name: ClassVar[str]
    ceiling: ClassVar[float] = 1.0
    """The score of a perfect answer."""
    worst: ClassVar[float] = 0.0
    """The other end of the metric's range."""
    higher_is_better: ClassVar[bool] = True
    public_decimals: ClassVar[int | None] = 2
    """How finely a holdout score is shown while the board is open. None: to about 1% of the floor."""

    @abstractmethod
    def statistics(self, predictions: Array, references: Array) -> Array:
        """The k numbers per scene whose sums `reduce` turns into the score, shape (scenes, k)."""

    def reduce(self, totals: Array) -> Array:
        """The score from `totals`, summed statistics of shape (..., k). By default a ratio of two sums."""
        return totals[..., 0] / totals[..., 1]

    @abstractmethod
    def floor(self, references: Array, prompts: Array | None = None) -> float:
        """The score on `references` of the best answer that ignores the signal but may read `prompts`."""

    def floor_by_fold(self, references: Array, groups: Array, prompts: Array | None, pooled: float) -> float:
        """The floor where each group is scored on its own, and the scores are averaged.

        `pooled`, the floor over all scenes together, stands unless this one is further off than chance
        explains.
        """
        members = [np.flatnonzero(groups == group) for group in sorted(set(groups.tolist()))]
        evenly = np.concatenate([own[np.arange(_FOLD_SCENES) * len(own) // _FOLD_SCENES] for own in members])
        floor = self.floor(references[evenly], None if prompts is None else prompts[evenly])
        return floor if abs(floor - pooled) > abs(self.ceiling - pooled) / len(references) ** 0.5 else pooled

    def classes(self, references: Array) -> list[str]:
        """The classes or words that a head chooses from, given all `references`; empty for a number."""
        return []

    def bounded(self, interval: tuple[float, float] | None) -> tuple[float, float] | None:
        """The part of `interval`, as (low, high), that lies in the metric's range; None stays None."""
        low, high = sorted((self.worst, self.ceiling))
        return interval and (max(interval[0], low), min(interval[1], high))

    def checked_statistics(self, predictions: Any, references: Any) -> Array:
        """`statistics`, from sequences, arrays or tensors with one entry per scene."""
        predicted, true = as_array(predictions), as_array(references)
        if len(predicted) != len(true) or not len(true):
            raise PredictionSchemaError(
                f"Cannot score {len(predicted)} predictions on {len(true)} references."
            )
        return self.statistics(predicted, true)

    def compute(self, predictions: Any, references: Any) -> float:
        """The score, from sequences, arrays or tensors with one entry per scene."""
        return float(self.reduce(self.checked_statistics(predictions, references).sum(axis=0)))

    def __call__(self, predictions: Any, references: Any) -> float:
        return self.compute(predictions, references)


def per_scene(values: Any) -> Array:
    """The statistics whose score is the plain mean of `values`: each beside a 1, shape (scenes, 2)."""
    return np.column_stack([values, np.ones(len(values))]).astype(np.float64)


class Aggregator(ABC):
    """A rule that joins the scores of a task's folds into one number. Calling it runs `aggregate`."""

    @abstractmethod
    def aggregate(self, fold_scores: Mapping[str, float]) -> float:
        """One number from `fold_scores`, which are in the metric's unit and keyed by the held-out group."""

    def __call__(self, fold_scores: Mapping[str, float]) -> float:
        return self.aggregate(fold_scores)


@dataclass(frozen=True)
class OODAvg(Aggregator):
    """The mean over folds, scaled so that the floor is 0 and the ceiling 1. It is not clipped.

    Both are in the metric's unit: the scores of the best constant answer and of a perfect one. For an error,
    the ceiling is thus the lower.
    """

    floor: float = 0.0
    ceiling: float = 1.0

    def __post_init__(self) -> None:
        if self.floor == self.ceiling:
            raise InvalidInputError("The floor equals the ceiling, so no score can be normalized.")

    def normalize(self, score: Score) -> Score:
        """`score`, a number or array in the metric's unit, on the scale from floor (0) to ceiling (1)."""
        return (score - self.floor) / (self.ceiling - self.floor)

    def aggregate(self, fold_scores: Mapping[str, float]) -> float:
        return self.normalize(fmean(fold_scores.values()))
