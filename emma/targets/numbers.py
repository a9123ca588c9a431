"""A number in any unit, and an angle in degrees."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from emma.cells.values import Names, Notation, parse_number
from emma.errors import CaptureError, RecipeMismatchError
from emma.metrics.base import Array, Metric
from emma.metrics.numbers import MeanAbsoluteError, MeanAngularError, wrapped_error_deg
from emma.targets.base import BoundTask, Learner, ProbeScenes, Row, Target

if TYPE_CHECKING:
    from torch import Tensor


def error_bins(task: BoundTask, errors: Array) -> Iterator[Row]:
    """A histogram of `errors`, in which `value` and `predicted` are the two edges of a bin."""
    step = 10.0 ** (1 - task.public_decimals) / 2
    for number, count in sorted(Counter(np.floor(errors / step).tolist()).items()):
        low, high = number * step, (number + 1) * step
        yield {"by": "error", "value": f"{low:g}", "predicted": f"{high:g}", "scenes": count}


class NumberTarget(Target):
    """A label and a prediction are a double."""

    name = "number"
    declared_as = "regression"
    metric: ClassVar[type[Metric]] = MeanAbsoluteError
    head = "RegressionHead"
    arrow_type = pa.float64()
    max_prediction_bytes = None
    blank = math.nan
    output = "one number"
    largest: ClassVar[float] = 1e30

    def stored(self, name: str, value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise RecipeMismatchError(
                f"The label {name} must be a number, but its path gives {type(value).__name__}."
            )
        return float(value) + 0.0  # Turns -0.0 into 0.0, as JSON does.

    def typed(self, text: str, name: str, where: str) -> Any:
        if abs(value := parse_number(text, name, where)) > self.largest:
            raise CaptureError(f"{where}: {name} '{text}' is past the limit of {self.largest:g}.")
        return value

    def tallies(self, task: BoundTask, cells: Array, references: Array) -> Iterator[Row]:
        return error_bins(task, np.abs(cells - references.astype(float)))

    def difference(self, recorded: Array, fresh: Array) -> float:
        """The mean change, relative to the numbers' mean size."""
        return float(np.abs(recorded - fresh).mean() / (np.abs(recorded).mean() or 1))

    def targets(self, task: BoundTask, references: Array) -> Array:
        return references.astype(float)

    def cells(self, task: BoundTask, decisions: Array) -> Array:
        return decisions.astype(float)

    def spelled(self, text: str, task: BoundTask, notation: Notation, classes: Names) -> Any:
        try:
            value = parse_number(notation.settle(text), "prediction", "")
        except CaptureError:
            raise ValueError("is not a plain, finite number.") from None
        if abs(value) > self.largest:
            raise ValueError(f"is beyond {self.largest:g}.")
        return value + 0.0  # A spreadsheet drops the sign of -0.0, which must not change the bytes.

    def faults(self, task: BoundTask, cells: Array) -> Iterator[tuple[Array, str]]:
        yield ~np.isfinite(cells), "values that are NaN, infinite or empty"
        yield np.isfinite(cells) & (np.abs(cells) > self.largest), f"values beyond {self.largest:g}"

    def outputs(self, task: BoundTask, cells: Array) -> Array:
        return cells.astype(float)

    def constants(self, task: BoundTask, references: Array) -> list[Any]:
        values = references.astype(float)
        return [values.mean(), *np.quantile(values, np.linspace(0, 1, 101))]

    def strata(self, targets: Array) -> Array:
        return np.digitize(targets, np.linspace(targets.min(), targets.max(), 11)[1:-1])

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        return head.regress(training.features, targets[:, None], queries.features)[:, 0]

    def fits(self, shape: tuple[int, ...], size: int) -> bool:
        return shape in ((), (1,))

    def loss(self, outputs: "Tensor", targets: "Tensor", size: int) -> "Tensor":
        return (outputs.flatten() - targets).abs()

    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        return outputs.flatten()


class AngleTarget(NumberTarget):
    """A number of degrees, where 179 lies beside -179."""

    name = "angle"
    metric = MeanAngularError
    head = "AngularRegressionHead"
    output = "one angle in degrees"
    largest = 1e6

    def typed(self, text: str, name: str, where: str) -> Any:
        if abs(angle_deg := parse_number(text, name, where)) > 360:
            raise CaptureError(f"{where}: {name} is in degrees, so '{text}' is out of range.")
        return angle_deg

    def tallies(self, task: BoundTask, cells: Array, references: Array) -> Iterator[Row]:
        errors_deg = wrapped_error_deg(cells, references.astype(float))
        for error_deg, count in sorted(Counter(errors_deg.astype(int).tolist()).items()):
            yield {"by": "error", "value": str(error_deg), "scenes": count}

    def strata(self, targets: Array) -> Array:
        # The range of angles is the shortest arc that holds them all, which starts after their widest gap.
        ordered = np.sort(targets % 360)
        start = ordered[np.diff(ordered, prepend=ordered[-1] - 360).argmax()]
        return super().strata((targets % 360 - start) % 360)

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        points = np.column_stack([np.sin(np.radians(targets)), np.cos(np.radians(targets))])
        return np.degrees(np.arctan2(*head.regress(training.features, points, queries.features).T))

    def loss(self, outputs: "Tensor", targets: "Tensor", size: int) -> "Tensor":
        return ((outputs.flatten() - targets + 180) % 360 - 180).abs()
