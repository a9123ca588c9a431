"""Metrics over boxes in time and frequency. They are exact: nothing is rounded to a grid."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from emma.metrics.base import Array, Metric

EDGES = ("start", "stop", "low", "high")
"""Time as a share of the scene, from 0 to 1, and frequency in cycles per sample, from -0.5 to 0.5."""
ANY_FAMILY = "any"
"""What a detector says that names no family. Such a box counts only towards the IoU of any signal."""
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)

_MOST_DETECTIONS = 100
_FLOOR_CELLS = 128


class Boxes(NamedTuple):
    """One scene's, with `edges` of shape (boxes, 4) in the order of `EDGES`. An unknown SNR is NaN."""

    families: Array
    edges: Array
    confidences: Array
    snr_db: Array

    def of(self, family: str) -> "Boxes":
        return Boxes(*(column[self.families == family] for column in self))


@lru_cache(maxsize=4096)
def boxes_in(cell: str) -> Boxes:
    """The boxes in a valid label or prediction, which is JSON text."""
    items = json.loads(cell)
    return Boxes(
        np.array([item["family"] for item in items], object),
        np.array([[item[edge] for edge in EDGES] for item in items], float).reshape(-1, 4),
        np.array([item.get("confidence", 1) for item in items], float),
        np.array([item.get("snr_db") for item in items], float),
    )


def families_in(cells: Iterable[str]) -> list[str]:
    return sorted({family for cell in cells for family in boxes_in(cell).families})


def _shares(edges: Array, cuts: Array) -> Array:
    """Shape (boxes, cells): how much of each cell between `cuts` lies between each pair of `edges`."""
    return np.diff(np.clip(cuts, edges[:, :1], edges[:, 1:])) / np.diff(cuts)


def coverage(edges: Array, rows: int, columns: int) -> Array:
    """The share of each cell that boxes with these `edges` cover, on an even grid of time by frequency."""
    times, frequencies = np.linspace(0, 1, rows + 1), np.linspace(-0.5, 0.5, columns + 1)
    return np.minimum(_shares(edges[:, :2], times).T @ _shares(edges[:, 2:], frequencies), 1)


def areas(predicted: Array, true: Array) -> tuple[float, float, float]:
    """Of what the boxes with these two sets of edges share, of what either covers, and of the true ones."""
    both = np.concatenate([predicted, true])
    if not len(both):
        return 0, 0, 0
    times, frequencies = np.unique(both[:, :2]), np.unique(both[:, 2:])
    ours, theirs = (
        _shares(edges[:, :2], times).T @ _shares(edges[:, 2:], frequencies) > 0 for edges in (predicted, true)
    )
    lengths, widths = np.diff(times), np.diff(frequencies)
    shared, either, own = (
        float(lengths @ cells @ widths) for cells in (ours & theirs, ours | theirs, theirs)
    )
    return shared, either, own


def pairwise_iou(first: Array, second: Array) -> Array:
    """Shape (len(first), len(second)), from the edges of two sets of boxes."""
    one, other = first[:, None], second[None]
    sides = np.minimum(one[..., 1::2], other[..., 1::2]) - np.maximum(one[..., ::2], other[..., ::2])
    shared = sides.clip(0).prod(axis=-1)
    return shared / (sum((item[..., 1::2] - item[..., ::2]).prod(axis=-1) for item in (one, other)) - shared)


class MeanIoU(Metric):
    """Intersection over union of the area that each family covers in all scenes, averaged over families.

    The families are those that occur in the references.
    """

    name = "mean IoU"

    def statistics(self, predictions: Array, references: Array) -> Array:
        families = self.classes(references)
        totals = np.zeros((len(references), 3, len(families)))
        for own, *cells in zip(totals, predictions, references, strict=True):
            predicted, true = map(boxes_in, cells)
            present = {*predicted.families, *true.families}
            for column, family in enumerate(families):
                if family in present:
                    own[:, column] = areas(predicted.of(family).edges, true.of(family).edges)
        return totals.reshape(len(references), -1)

    def reduce(self, totals: Array) -> Array:
        shared, either, true = np.split(totals, 3, axis=-1)
        return (shared / np.where(true > 0, either, 1)).sum(axis=-1) / np.maximum((true > 0).sum(axis=-1), 1)

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        """For each family, the IoU of the best region that is the same in every scene."""
        scores = []
        for family in self.classes(references):
            maps = (coverage(boxes_in(c).of(family).edges, _FLOOR_CELLS, _FLOOR_CELLS) for c in references)
            # The best region of each size is made of the cells that are covered most often.
            shared = np.cumsum(np.sort(sum(maps), axis=None)[::-1]) / len(references)
            scores.append((shared / (shared[-1] + np.arange(1, len(shared) + 1) - shared)).max())
        return float(np.mean(scores)) if scores else self.ceiling

    def floor_by_fold(self, references: Array, groups: Array, prompts: Array | None, pooled: float) -> float:
        """The mean of each group's own floor, unless chance explains its distance from `pooled`."""
        own = [references[groups == group] for group in sorted(set(groups.tolist()))]
        floor = float(np.mean([self.floor(cells) if self.classes(cells) else 0 for cells in own]))
        return floor if abs(floor - pooled) > abs(self.ceiling - pooled) / len(references) ** 0.5 else pooled

    def classes(self, references: Array) -> list[str]:
        return families_in(references)


def any_signal_iou(predictions: Array, references: Array) -> float:
    """The IoU of all that the boxes cover, whatever their families."""
    pairs = zip(predictions, references, strict=True)
    shared, either, _ = np.sum([areas(boxes_in(a).edges, boxes_in(b).edges) for a, b in pairs], axis=0)
    return float(shared / either) if either else 1.0


def _hits(predicted: Boxes, true: Boxes) -> tuple[Array, Array]:
    """The confidences from the highest down, and whether each box finds a true one at each threshold."""
    order = np.argsort(-predicted.confidences, kind="stable")[:_MOST_DETECTIONS]
    hits = np.zeros((len(order), len(IOU_THRESHOLDS)), bool)
    free = np.ones((len(IOU_THRESHOLDS), len(true.edges)), bool)
    for own, overlaps in zip(hits, pairwise_iou(predicted.edges[order], true.edges), strict=True):
        if overlaps.max(initial=0) >= IOU_THRESHOLDS[0]:
            offers = np.where(free, overlaps, 0)
            own[:] = offers.max(axis=1) >= IOU_THRESHOLDS
            # Of equal offers the first is taken, and in pycocotools the last. Stored scores rest on it.
            free[own, offers.argmax(axis=1)[own]] = False
    return predicted.confidences[order], hits


def average_precision(predictions: Array, references: Array) -> Array:
    """COCO's box AP at each of `IOU_THRESHOLDS`, averaged over the families in the references."""
    scores = []
    for family in families_in(references):
        truths = [boxes_in(cell).of(family) for cell in references]
        found = [
            _hits(boxes_in(cell).of(family), true) for cell, true in zip(predictions, truths, strict=True)
        ]
        confidences, hits = map(np.concatenate, zip(*found, strict=True))
        right = np.cumsum(hits[np.argsort(-confidences, kind="stable")], axis=0).T
        recalls, precisions = (
            right / sum(len(true.edges) for true in truths),
            right / np.arange(1, len(hits) + 1),
        )
        scores.append(
            [
                np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)[
                    recall.searchsorted(np.linspace(0, 1, 101))
                ].mean()
                for recall, precision in zip(recalls, precisions, strict=True)
            ]
        )
    return np.mean(scores, axis=0) if scores else np.zeros(len(IOU_THRESHOLDS))
