"""From a prediction as another program spelled it to the one spelling that a bundle has."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, singledispatch
from typing import Any

from emma.cells.lists import parse_dicts, parse_list
from emma.cells.names import Names, clean
from emma.cells.numbers import Notation, parse_number
from emma.errors import CaptureError
from emma.targets.base import Target
from emma.targets.boxes import BoxTarget
from emma.targets.classes import ClassTarget, RankedTarget
from emma.targets.numbers import NumberTarget
from emma.targets.words import ListTarget
from emma.tasks.base import Task

Reader = Callable[[str], Any]
"""Gives the cell for some text, or raises ValueError with the words that follow "which", as in "is empty"."""


def cell_reader(task: Task, notation: Notation | None = None, classes: Names | None = None) -> Reader:
    """A Reader for the task's predictions, in a column that writes numbers in `notation`."""
    notation = notation or Notation(())
    convert = _converter(task.target, task, notation, classes or Names(task.classes, notation))

    @cache
    def read(text: str) -> Any:
        if not text:
            raise ValueError("is empty.")
        cell, limit_bytes = convert(text), task.max_prediction_bytes
        if limit_bytes and len(cell.encode()) > limit_bytes:
            raise ValueError(f"is longer than {limit_bytes:,} bytes.")
        if limit_bytes and (reason := task.fault(cell)):
            raise ValueError(f"is {reason}.")
        return cell

    return read


@singledispatch
def _converter(target: Target, task: Task, notation: Notation, classes: Names) -> Reader:
    return str


@_converter.register
def _number(target: NumberTarget, task: Task, notation: Notation, classes: Names) -> Reader:
    def convert(text: str) -> float:
        try:
            value = parse_number(notation.settle(text), "prediction", "")
        except CaptureError:
            raise ValueError("is not a plain, finite number.") from None
        if abs(value) > target.largest:
            raise ValueError(f"is beyond {target.largest:g}.")
        return value + 0.0  # A spreadsheet drops the sign of -0.0, which must not change the bytes.

    return convert


@_converter.register
def _class(target: ClassTarget | ListTarget, task: Task, notation: Notation, classes: Names) -> Reader:
    known = ", ".join(task.classes)[:300]

    def one(text: str) -> str:
        if (name := classes.find(text)) is None:
            notation.settle(text)
            raise ValueError(f"names the unknown label '{text[:60]}'. Known: {known}.")
        return name

    def several(text: str) -> str:
        if (answers := parse_list(text)) is None:
            raise ValueError('is not a list of answers, such as ["yes", "two"].')
        return json.dumps([one(clean(str(answer))) for answer in answers])

    return one if isinstance(target, ClassTarget) else several


@_converter.register
def _boxes(target: BoxTarget, task: Task, notation: Notation, classes: Names) -> Reader:
    def spelled(box: Any) -> Any:
        if not isinstance(box, dict) or type(box.get("family")) not in (str, int):
            return box
        family = clean(str(box["family"]))
        # Parquet gives every box all the keys that any of them has.
        stated = {key: value for key, value in box.items() if value is not None}
        return stated | {"family": classes.find(family) or family}

    def convert(text: str) -> str:
        if len(text) > 4 * target.max_prediction_bytes:
            raise ValueError(f"is longer than {target.max_prediction_bytes:,} bytes.")
        if (boxes := parse_dicts(text)) is not None:
            with suppress(TypeError, RecursionError):  # Python prints more kinds of value than JSON has.
                own = list(map(spelled, boxes))
                return json.dumps(own, separators=(",", ":"), sort_keys=True, ensure_ascii=False)
        raise ValueError("is not a JSON list of boxes.")

    return convert


@_converter.register
def _ranked(target: RankedTarget, task: Task, notation: Notation, classes: Names) -> Reader:
    def convert(text: str) -> str:
        if re.fullmatch(r"\d+,(\d{3})" if notation.delimiter == "," else r"\d+,(\d{3}|0+)", text):
            raise ValueError("is ambiguous: one number, or two. Put a list in brackets.")
        items = parse_list(text) or parse_list(f"[{text}]") or []
        matches = [re.fullmatch(r"(\d{1,9})(\.0*)?", str(item)) for item in items]
        return json.dumps([int(match[1]) if match else None for match in matches])

    return convert
