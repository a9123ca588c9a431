"""The error of a number, and of an angle."""

import numpy as np

from emma.metrics.base import Array, Metric, per_scene


class MeanAbsoluteError(Metric):
    """The mean absolute error, in the label's own unit. The best constant answer is the median."""

    name = "mean absolute error"
    ceiling = 0.0
    worst = np.inf
    higher_is_better = False
    public_decimals = None

    def statistics(self, predictions: Array, references: Array) -> Array:
        predicted, true = (np.ravel(values).astype(np.float64) for values in (predictions, references))
        return per_scene(np.abs(predicted - true))

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        values = references.astype(np.float64)
        return float(np.abs(values - np.median(values)).mean())


def wrapped_error_deg(predicted_deg: Array, true_deg: Array) -> Array:
    # 179 and -179 are two degrees apart.
    return np.abs((predicted_deg - true_deg + 180) % 360 - 180)


class MeanAngularError(Metric):
    """The mean absolute error of angles in degrees, taken the shorter way round the circle."""

    name = "mean angular error (deg)"
    ceiling = 0.0
    worst = 180.0
    higher_is_better = False
    public_decimals = 1

    def statistics(self, predictions: Array, references: Array) -> Array:
        predicted, true = (np.ravel(values).astype(np.float64) for values in (predictions, references))
        return per_scene(wrapped_error_deg(predicted, true))

    def floor(self, references: Array, prompts: Array | None = None) -> float:
        # The best constant is one of the labels. Running sums give every candidate's error at once.
        angles = np.sort(references.astype(np.float64) % 360)
        count = len(angles)
        turns = np.concatenate([angles - 360, angles, angles + 360])
        sums = np.concatenate([[0], np.cumsum(turns)])
        first, middle = np.searchsorted(turns, angles - 180), np.arange(count) + count
        last = first + count
        below = angles * (middle - first) - (sums[middle] - sums[first])
        above = sums[last] - sums[middle] - angles * (last - middle)
        return float((below + above).min() / count)
