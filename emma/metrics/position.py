"""The error of a position."""

import json

import numpy as np

from emma.errors import InvalidInputError
from emma.metrics.base import Array, Metric, per_scene

_MEDIAN_STEPS = 2000


def points(values: Array) -> Array:
    """Stored cells, or rows of numbers, as doubles of shape (scenes, coordinates)."""
    rows = json.loads(f"[{','.join(values)}]") if values.ndim == 1 else values
    return np.array(rows, np.float64)


def distances_m(predictions: Array, references: Array) -> Array:
    return np.linalg.norm(points(predictions) - points(references), axis=1)


class MeanDistance(Metric):
    """The mean Euclidean distance in metres. The best constant answer is the geometric median."""

    name = "mean distance (m)"
    ceiling = 0.0
    worst = np.inf
    higher_is_better = False
    public_decimals = None

    def statistics(self, predictions: Array, references: Array) -> Array:
        return per_scene(distances_m(predictions, references))

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        places, counts = np.unique(points(references), axis=0, return_counts=True)
        # Weiszfeld's iteration. The places move, so that the estimate is the origin and keeps its digits.
        places -= places.mean(axis=0)
        reach = np.abs(places).max() or 1.0
        for _ in range(_MEDIAN_STEPS):
            pull = counts / np.linalg.norm(places, axis=1).clip(1e-10 * reach)
            step = np.average(places, axis=0, weights=pull)
            places -= step
            if np.abs(step).max() < 1e-13 * reach:
                break
        return float(np.average(np.linalg.norm(places, axis=1), weights=counts))

    def classes(self, references: Array) -> list[str]:
        """The names of the coordinates, since a head has an output for each."""
        by_size = {cell.count(",") + 1: cell for cell in references}
        if len(by_size) > 1:
            raise InvalidInputError(
                f"The positions {by_size[2]} and {by_size[3]} differ in their number of coordinates. "
                "Give every scene two, or every scene three."
            )
        return ["x", "y", "z"][: max(by_size, default=0)]
