"""Boxes in time and frequency, each with a family."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from emma.cells.values import Names, Notation, clean, json_list, parse_dicts
from emma.errors import CaptureError, RecipeMismatchError
from emma.hashing import canonical_json
from emma.metrics.base import Array
from emma.metrics.boxes import (
    ANY_FAMILY,
    EDGES,
    IOU_THRESHOLDS,
    MeanIoU,
    any_signal_iou,
    areas,
    average_precision,
    boxes_in,
)
from emma.primitives import Pillar
from emma.targets.base import PADDING, SNR_STEP_DB, BoundTask, Learner, ProbeScenes, Row, Target

if TYPE_CHECKING:
    from torch import Tensor

MAX_TRUE_BOXES, MAX_PREDICTED_BOXES = 2000, 256
MAX_FAMILIES = 64
_FOUND_SHARE = 0.5


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e30


def _box_fault(box: Any, optional: str) -> str | None:
    """What is wrong with one box, as in "has its edges swapped". It may have the number `optional`."""
    if not isinstance(box, dict) or not {"family", *EDGES} <= box.keys() <= {"family", *EDGES, optional}:
        return f"does not have just the keys family, {', '.join(EDGES)} and perhaps {optional}"
    if not (isinstance(box["family"], str) and box["family"]):
        return "has no name for its family"
    if not all(_is_number(value) for key, value in box.items() if key != "family"):
        return "has something other than a finite number"
    for first, last, least in (("start", "stop", 0), ("low", "high", -0.5)):
        if box[first] >= box[last]:
            return f"has {first} and {last} {'swapped' if box[first] > box[last] else 'equal'}"
        if box[first] < least or box[last] > least + 1:
            return f"lies outside the scene, where {first} and {last} run from {least} to {least + 1}"
    return None


def _list_fault(boxes: Any, optional: str, most: int) -> str | None:
    if not isinstance(boxes, list):
        return "not a JSON list of boxes"
    if len(boxes) > most:
        return f"a list of more than the limit of {most:,} boxes"
    for number, box in enumerate(boxes, 1):
        if fault := _box_fault(box, optional):
            return f"a list whose box {number} {fault}"
    return None


def _respelled(box: Any, classes: Names) -> Any:
    if not isinstance(box, dict) or type(box.get("family")) not in (str, int):
        return box
    family = clean(str(box["family"]))
    # Parquet gives every box all the keys that any of them has.
    stated = {key: value for key, value in box.items() if value is not None}
    return stated | {"family": classes.find(family) or family}


class BoxTarget(Target):
    """A label and a prediction are a JSON list of boxes, which may be empty.

    As numbers, a box is its family's index and its four edges, and a decision adds its confidence.
    """

    name = "boxes"
    declared_as = "detection"
    metric = MeanIoU
    head = "DetectionHead"
    pillar = Pillar.DETECTION
    max_prediction_bytes: ClassVar[int] = 1 << 16
    head_family = "boxes"
    scenes_per_shot = 10
    needs_grid = True
    output = "a logit for each cell of a token and each of {} families"

    def stored(self, name: str, value: Any) -> Any:
        fault = _list_fault(value, "snr_db", MAX_TRUE_BOXES)
        if not fault and any(box["family"] == ANY_FAMILY for box in value):
            fault = f"a list with the family '{ANY_FAMILY}', which only a prediction may name"
        if fault:
            raise RecipeMismatchError(f"The label {name} is {fault}.")
        return canonical_json(value).decode()

    def typed(self, text: str, name: str, where: str) -> Any:
        raise CaptureError(f"{where}: {name} cannot be typed in. Boxes come from SigMF annotations.")

    def shown(self, cell: Any) -> Any:
        return json_list(cell)

    parsed = shown

    def tallies(self, task: BoundTask, cells: Array, references: Array) -> Iterator[Row]:
        metric = MeanIoU()
        families = metric.classes(references)
        shared, either, true = np.split(metric.statistics(cells, references), 3, axis=1)
        for column, family in enumerate(families):
            iou = float(shared[:, column].sum() / either[:, column].sum())
            yield {"by": "class", "value": family, "scenes": int((true[:, column] > 0).sum()), "score": iou}
        # Here `scenes` counts boxes, and one is found if boxes of its family cover half of it.
        counts, found = Counter[int](), Counter[int]()
        for predicted, own in zip(map(boxes_in, cells), map(boxes_in, references), strict=True):
            for family, edges, snr_db in zip(own.families, own.edges, own.snr_db, strict=True):
                if math.isfinite(snr_db):
                    covered, _, whole = areas(predicted.of(family).edges, edges[None])
                    counts[step := math.floor(snr_db / SNR_STEP_DB)] += 1
                    found[step] += covered >= _FOUND_SHARE * whole
        for step, count in sorted(counts.items()):
            edge = str(step * SNR_STEP_DB)
            yield {"by": "box_snr_db", "value": edge, "scenes": count, "score": found[step] / count}

    def extras(self, cells: Array, references: Array) -> dict[str, float]:
        precisions = average_precision(cells, references)
        return {
            "box_ap": float(precisions.mean()),
            f"box_ap_{100 * IOU_THRESHOLDS[0]:.0f}": float(precisions[0]),
            "any_signal_iou": any_signal_iou(cells, references),
        }

    def difference(self, recorded: Array, fresh: Array) -> float:
        """The share of the boxes' area that changed, or changed its family."""
        shared, either, _ = np.split(MeanIoU().statistics(fresh, recorded).sum(axis=0), 3)
        by_family = 1 - shared.sum() / either.sum() if either.any() else 0
        return max(float(by_family), 1 - any_signal_iou(fresh, recorded))

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        return {"num_classes": task.size, "cells": task.token_cells}

    def targets(self, task: BoundTask, references: Array) -> Array:
        """Shape (scenes, boxes, 5), padded with rows of -1."""
        return self.outputs(task, references)[..., :5]

    def outputs(self, task: BoundTask, cells: Array) -> Array:
        scenes, index = list(map(boxes_in, cells)), {name: code for code, name in enumerate(task.classes)}
        result = np.full((len(scenes), max(len(own.edges) for own in scenes), 6), float(PADDING))
        for rows, own in zip(result, scenes, strict=True):
            codes = [index.get(family, len(index)) for family in own.families]
            rows[: len(codes)] = np.column_stack([codes, own.edges, own.confidences])
        return result

    def cells(self, task: BoundTask, decisions: Array) -> Array:
        names = ("family", *EDGES, "confidence")
        cells = []
        for rows in decisions.tolist():
            named = ((task.classes[int(code)], *rest) for code, *rest in rows if code != PADDING)
            boxes = [dict(zip(names, box, strict=False)) for box in named]
            cells.append(json.dumps(boxes, separators=(",", ":"), ensure_ascii=False))
        return np.array(cells, object)

    def spelled(self, text: str, task: BoundTask, notation: Notation, classes: Names) -> Any:
        if len(text) > 4 * self.max_prediction_bytes:
            raise ValueError(f"is longer than {self.max_prediction_bytes:,} bytes.")
        if (boxes := parse_dicts(text)) is not None:
            with suppress(TypeError, RecursionError):  # Python prints more kinds of value than JSON has.
                own = [_respelled(box, classes) for box in boxes]
                return json.dumps(own, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
        raise ValueError("is not a JSON list of boxes.")

    def fault(self, task: BoundTask, cell: Any) -> str | None:
        boxes: Any = json_list(cell)
        if fault := _list_fault(boxes, "confidence", MAX_PREDICTED_BOXES):
            return fault
        unknown = {box["family"] for box in boxes} - {*task.classes, ANY_FAMILY}
        return f"a list with the unknown family '{min(unknown)[:60]}'" if unknown else None

    def constants(self, task: BoundTask, references: Array) -> list[Any]:
        whole = dict(zip(EDGES, (0, 1, -0.5, 0.5), strict=True))
        return ["[]", json.dumps([{"family": family, **whole} for family in task.classes])]

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        """Here a row is a token, and its targets are how much each family covers of each of its cells."""
        return head.regress(training.features, targets, queries.features)

    def fits(self, shape: tuple[int, ...], size: int) -> bool:
        return len(shape) == 1 and not shape[0] % size

    def loss(self, outputs: "Tensor", targets: "Tensor", size: int) -> "Tensor":
        return (outputs.logaddexp(outputs.new_zeros(())) - outputs * targets).sum(dim=-1)

    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        return outputs.sigmoid()
