"""Metrics over classes, and of a score that should be higher for the scenes of a new class."""

import json
from collections import Counter
from typing import Any

import numpy as np

from emma.metrics.base import Array, Metric, per_scene

KNOWN = ""
"""The reference of a scene whose class the head has seen. That of any other is its class's name."""


def _is_ranking(rows: Array) -> bool:
    """Whole numbers are indices, unless a row repeats one, as one-hot marks and counts do."""
    return rows.dtype.kind in "iu" and bool(np.diff(np.sort(rows, axis=1), axis=1).all())


def decide(predictions: Array) -> Array:
    """A class per scene from `predictions`: classes as they are, or the argmax of shape (scenes, classes)."""
    return predictions.argmax(axis=1) if predictions.ndim == 2 else predictions


def as_list(cell: object) -> list:
    """The list in `cell`, which tables hold as JSON text. An array or a single number becomes a list too."""
    return json.loads(cell) if isinstance(cell, str) else np.atleast_1d(np.asarray(cell)).tolist()


class BalancedAccuracy(Metric):
    """The mean recall over the classes that occur in the references."""

    name = "balanced accuracy"

    def statistics(self, predictions: Array, references: Array) -> Array:
        codes = {name: code for code, name in enumerate(sorted(set(references.tolist())))}
        member = np.eye(len(codes))[[codes[name] for name in references.tolist()]]
        return np.hstack([member * (decide(predictions) == references)[:, None], member])

    def reduce(self, totals: Array) -> Array:
        hits, counts = np.split(totals, 2, axis=-1)
        present = counts > 0
        return (hits / np.where(present, counts, 1)).sum(axis=-1) / present.sum(axis=-1)

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        return 1 / len(self.classes(references))

    def floor_by_fold(self, references: Array, groups: Array, prompts: Array | None, pooled: float) -> float:
        # A constant scores one over the number of classes in each fold that has its class, and 0 elsewhere.
        folds = [set(references[groups == group].tolist()) for group in sorted(set(groups.tolist()))]
        return max(
            sum(1 / len(fold) for fold in folds if name in fold) / len(folds)
            for name in self.classes(references)
        )

    def classes(self, references: Array) -> list[str]:
        return sorted(set(references.tolist()))


class TopOneAccuracy(Metric):
    """The share of scenes whose true index, such as that of the best beam, is ranked first.

    Predictions are scores over the codebook, or indices with the best first.
    """

    name = "top-1 accuracy"
    depth = 1

    def statistics(self, predictions: Array, references: Array) -> Array:
        if predictions.ndim == 2 and not _is_ranking(predictions):
            predictions = np.argsort(-predictions, axis=1, kind="stable")
        pairs = zip(predictions, references, strict=True)
        return per_scene([int(true) in as_list(ranked)[: self.depth] for ranked, true in pairs])

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        commonest = Counter(references.tolist()).most_common(self.depth)
        return sum(count for _, count in commonest) / len(references)

    def classes(self, references: Array) -> list[str]:
        return [str(index) for index in range(max(map(int, references)) + 1)]


class TopThreeAccuracy(TopOneAccuracy):
    """The share of scenes whose true index is among the three that are ranked first."""

    name = "top-3 accuracy"
    depth = 3


class ExactMatch(Metric):
    """The share of questions answered right. Each scene has a list of answers."""

    name = "exact match"

    def statistics(self, predictions: Array, references: Array) -> Array:
        rows = [(as_list(given), as_list(true)) for given, true in zip(predictions, references, strict=True)]
        counts = [(sum(a == b for a, b in zip(given, true, strict=False)), len(true)) for given, true in rows]
        return np.array(counts, float)

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        # A model that ignores the signal still reads the question, so each question gets its own constant.
        answers = [answer for cell in references for answer in as_list(cell)]
        questions = [""] * len(answers) if prompts is None else [q for cell in prompts for q in as_list(cell)]
        best: dict[str, int] = {}
        for (question, _), count in Counter(zip(questions, answers, strict=True)).items():
            best[question] = max(best.get(question, 0), count)
        return sum(best.values()) / len(answers)

    def classes(self, references: Array) -> list[str]:
        return sorted({answer for cell in set(references.tolist()) for answer in as_list(cell)})


class Ranking:
    """Scenes in the order of their `scores`. A reference is true, or a name, for a new one."""

    def __init__(self, scores: Array, references: Array) -> None:
        self.is_new, self._order = references.astype(bool), np.argsort(scores.astype(float), kind="stable")
        self._ties = np.unique(scores.astype(float)[self._order], return_index=True)[1]

    def _counts(self, weights: Array) -> tuple[Array, Array]:
        """The weight of the known and of the new scenes at each distinct score, from the lowest up."""
        known, new = (
            np.add.reduceat((weights * kind)[..., self._order], self._ties, axis=-1)
            for kind in (~self.is_new, self.is_new)
        )
        return known, new

    def area(self, weights: Array) -> Array:
        """AUROC under `weights` of shape (..., scenes). NaN without both kinds of scene."""
        known, new = self._counts(weights)
        wins = (new * (np.cumsum(known, axis=-1) - known / 2)).sum(axis=-1)
        with np.errstate(invalid="ignore"):
            return wins / (known.sum(axis=-1) * new.sum(axis=-1))

    def detection_rates(self, false_alarms: Array) -> Array:
        """The share of new scenes that a threshold flags, where it flags these shares of the known ones.

        A threshold within a tie flags its scenes at random.
        """
        known, new = (np.append(0, np.cumsum(side[::-1])) / side.sum() for side in self._counts(np.ones(1)))
        last = np.minimum(known.searchsorted(false_alarms, side="right") - 1, len(known) - 2)
        steps = np.diff(known)[last]
        shares = np.divide(false_alarms - known[last], steps, out=np.ones(len(last)), where=steps > 0)
        return new[last] + shares * np.diff(new)[last]


class AUROC(Metric):
    """The chance that a new scene scores higher than a known one, where a tie counts half.

    It compares scenes with each other, so it is no sum over them, and `reduce` does not apply.
    """

    name = "AUROC"

    def statistics(self, predictions: Array, references: Array) -> Array:
        return np.column_stack([predictions, references.astype(bool)]).astype(np.float64)

    def compute(self, predictions: Any, references: Any) -> float:
        scores, is_new = self.checked_statistics(predictions, references).T
        return float(Ranking(scores, is_new).area(np.ones(len(scores))))

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        return 0.5

    def floor_by_fold(self, references: Array, groups: Array, prompts: Array | None, pooled: float) -> float:
        return pooled

    def classes(self, references: Array) -> list[str]:
        return sorted(set(references.tolist()))
