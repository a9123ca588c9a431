"""One class of several, and a ranked list of indices."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from emma.cells.values import MAX_NAME_LENGTH, Names, Notation, json_list, parse_list
from emma.errors import CaptureError, PredictionSchemaError
from emma.metrics.base import Array, as_array
from emma.metrics.classification import BalancedAccuracy, TopOneAccuracy, as_list, decide
from emma.primitives import Pillar
from emma.targets.base import BoundTask, Learner, ProbeScenes, Row, Target, known_class, padded_codes

if TYPE_CHECKING:
    from torch import Tensor

_RANKED = 3


class _Choice(Target):
    def typed(self, text: str, name: str, where: str) -> Any:
        if len(text) > MAX_NAME_LENGTH:
            raise CaptureError(f"{where}: {name} is longer than {MAX_NAME_LENGTH} characters.")
        return text

    def slices(self, references: Array) -> dict[str, Array]:
        return {"class": references}

    def strata(self, targets: Array) -> Array:
        return targets


class ClassTarget(_Choice):
    """A label and a prediction are a class's name. All classes weigh the same."""

    name = "class"
    declared_as = "classification"
    metric = BalancedAccuracy
    head = "ClassificationHead"
    pillar = Pillar.IDENTITY
    max_prediction_bytes = 400

    def tallies(self, task: BoundTask, cells: Array, references: Array) -> Iterator[Row]:
        for (true, predicted), count in sorted(Counter(zip(references, cells, strict=True)).items()):
            yield {"by": "confusion", "value": true, "predicted": predicted, "scenes": count}

    def required_classes(self, references: Array) -> set[str]:
        return set(references)

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        return {"num_classes": task.size}

    def targets(self, task: BoundTask, references: Array) -> Array:
        return padded_codes(task, [[name] for name in references], 1).ravel()

    def cells(self, task: BoundTask, decisions: Array) -> Array:
        if decisions.min(initial=0) < 0:
            raise ValueError("a class index is negative")
        return np.array(task.classes, object)[decisions]

    def spelled(self, text: str, task: BoundTask, notation: Notation, classes: Names) -> Any:
        return known_class(text, task, notation, classes)

    def fault(self, task: BoundTask, cell: Any) -> str | None:
        return None if cell in task.classes else "an unknown class"

    def comparable(self, task: BoundTask, predictions: Any, references: Any) -> tuple[Any, Any]:
        predicted, true = decide(as_array(predictions)), as_array(references)
        is_named = predicted.dtype.kind in "OU"
        if is_named == (true.dtype.kind in "OU"):
            return predicted, true
        if not task.classes:
            raise PredictionSchemaError(
                f"Bind {task.spec.id} to a release to compare indices with class names."
            )
        return (predicted, task.cells(true)) if is_named else (task.cells(predicted), true)

    def outputs(self, task: BoundTask, cells: Array) -> Array:
        return (self.targets(task, cells)[:, None] == np.arange(len(task.classes))).astype(float)

    def weights(self, targets: Array) -> Array:
        return 1 / np.bincount(targets)[targets]

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        return head.rank(training.features, targets, self.weights(targets), queries.features)[:, 0]

    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        return outputs.argmax(-1)


class RankedTarget(_Choice):
    """A label is an index. A prediction is a JSON list of up to three, the best first."""

    name = "ranked"
    metric = TopOneAccuracy
    head = "BeamPredictionHead"
    max_prediction_bytes = 32

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        return {"codebook_size": task.size}

    def targets(self, task: BoundTask, references: Array) -> Array:
        return references.astype(np.int64)

    def cells(self, task: BoundTask, decisions: Array) -> Array:
        return np.array([json.dumps(row) for row in decisions.tolist()], object)

    def parsed(self, cell: Any) -> Any:
        return json_list(cell)

    def spelled(self, text: str, task: BoundTask, notation: Notation, classes: Names) -> Any:
        if re.fullmatch(r"\d+,(\d{3})" if notation.delimiter == "," else r"\d+,(\d{3}|0+)", text):
            raise ValueError("is ambiguous: one number, or two. Put a list in brackets.")
        items = parse_list(text) or parse_list(f"[{text}]") or []
        matches = [re.fullmatch(r"(\d{1,9})(\.0*)?", str(item)) for item in items]
        return json.dumps([int(match[1]) if match else None for match in matches])

    def fault(self, task: BoundTask, cell: Any) -> str | None:
        ranked, size = json_list(cell) or [], task.size
        if 1 <= len(ranked) <= _RANKED and all(type(item) is int and 0 <= item < size for item in ranked):
            return None
        return f"not a list of one to three {task.spec.label}s below {size}"

    def outputs(self, task: BoundTask, cells: Array) -> Array:
        scores = np.zeros((len(cells), task.size))
        for row, cell in zip(scores, cells, strict=True):
            for place, index in reversed(list(enumerate(as_list(cell)))):
                row[index] = _RANKED - place
        return scores

    def perfect(self, references: Array) -> Array:
        return np.array([f"[{index}]" for index in references], object)

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        return head.rank(training.features, targets, self.weights(targets), queries.features)[:, :_RANKED]

    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        return outputs.argsort(dim=-1, descending=True, stable=True)[..., :_RANKED]
