"""A position: two or three coordinates in metres."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from emma.cells.values import Names, Notation, json_list, parse_list, plain
from emma.errors import CaptureError, RecipeMismatchError
from emma.metrics.base import Array
from emma.metrics.position import MeanDistance, distances_m, points
from emma.targets.base import BoundTask, Learner, ProbeScenes, Row, Target
from emma.targets.numbers import error_bins

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST_M = 1e30
_FORM = "two or three finite numbers with decimal points, such as [1.5, 2.0]"


def _is_position(value: Any) -> bool:
    if not isinstance(value, list | tuple) or len(value) not in (2, 3):
        return False
    return all(isinstance(x, int | float) and not isinstance(x, bool) and abs(x) <= _LARGEST_M for x in value)


def _cell(position: Any) -> str:
    return json.dumps([float(x) + 0.0 for x in position], separators=(",", ":"))  # -0.0 becomes 0.0.


def _read(text: str) -> list[float]:
    """The position that `text` lists, with or without brackets."""
    # In `1,5 2` or `1,5; 2` the comma may be a decimal one, so the number of coordinates is in doubt.
    if not (re.search(r"\d,\d", text) and re.search(r"[\d.,]\s+[-+.\d]|;", text)):
        with suppress(ValueError):
            items = parse_list(text) or parse_list(f"[{text}]") or []
            if _is_position(position := [float(plain(str(item)) or "nan") for item in items]):
                return position
    raise ValueError(f"is not {_FORM}.")


class PositionTarget(Target):
    """A label and a prediction are a JSON list of doubles. A task's `classes` name the coordinates."""

    name = "position"
    declared_as = "position"
    metric = MeanDistance
    head = "RegressionHead"
    output = "{} coordinates in metres"
    unit = "metres"

    def stored(self, name: str, value: Any) -> Any:
        if not _is_position(value):
            raise RecipeMismatchError(f"The label {name} must be {_FORM}, not {str(value)[:60]}.")
        return _cell(value)

    def typed(self, text: str, name: str, where: str) -> Any:
        try:
            return _read(text)
        except ValueError as error:
            raise CaptureError(f"{where}: {name} '{text[:100]}' {error}") from None

    def shown(self, cell: Any) -> Any:
        return json.loads(cell)

    parsed = shown

    def tallies(self, task: BoundTask, cells: Array, references: Array) -> Iterator[Row]:
        return error_bins(task, distances_m(cells, references))

    def extras(self, cells: Array, references: Array) -> dict[str, float]:
        median, ninetieth = np.percentile(distances_m(cells, references), [50, 90]).tolist()
        return {"median_m": median, "percentile_90_m": ninetieth}

    def difference(self, recorded: Array, fresh: Array) -> float:
        """The mean shift, relative to the positions' extent, which the origin does not change."""
        return float(distances_m(fresh, recorded).mean() / (np.ptp(points(recorded), axis=0).max() or 1))

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        return {"outputs": task.size}

    def targets(self, task: BoundTask, references: Array) -> Array:
        return points(references)

    def cells(self, task: BoundTask, decisions: Array) -> Array:
        return np.array([_cell(position) for position in decisions.tolist()], object)

    def spelled(self, text: str, task: BoundTask, notation: Notation, classes: Names) -> Any:
        return _cell(_read(text))

    def fault(self, task: BoundTask, cell: Any) -> str | None:
        if (position := json_list(cell)) and _is_position(position) and len(position) == task.size:
            return None
        return f"not a list of {task.size} finite coordinates"

    def strata(self, targets: Array) -> Array:
        """A grid of three by three over the range of x and y."""
        x, y = (np.digitize(own, np.linspace(own.min(), own.max(), 4)[1:-1]) for own in targets.T[:2])
        return 3 * x + y

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        return head.regress(training.features, targets, queries.features)

    def loss(self, outputs: "Tensor", targets: "Tensor", size: int) -> "Tensor":
        distances: Tensor = (outputs - targets).norm(dim=-1)
        return distances

    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        return outputs
