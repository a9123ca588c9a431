"""A list in one cell, as JSON, Python, NumPy or torch prints it."""

import ast
import json
import re
import warnings
from typing import Any

from emma.cells.names import clean

_WRAPPED = re.compile(r"(?:(?:np\.)?array|tensor)\((\[.*\])(?:,\s*(?:dtype|device)=[^,()]+)*\)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ITEM = re.compile(
    rf"""(?:({_QUOTED})|np\.str_\(({_QUOTED})\)|(np\.\w+\([^()]*\)|[^\s,;'"()\[\]]+))(?:\s*[,;]\s*|\s+|$)"""
)
_IN_DICTS = re.compile(rf"({_QUOTED})|np\.\w+\(({_QUOTED}|[^()]*)\)|(?<=\}})\s+(?=\{{)")


def json_list(cell: Any) -> list[Any] | None:
    """The list that the text `cell` holds as JSON, or None if it holds none."""
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, list) else None


def parse_dicts(text: str) -> list[Any] | None:
    """The list of dicts that `text` prints, or None if it prints no list.

    NumPy prints a number in a dict as `np.float32(0.5)`, and puts only spaces between the dicts of an array.
    """
    if (items := json_list(text)) is not None:
        return items
    if match := _WRAPPED.fullmatch(text):
        text = match[1]
    try:
        value = ast.literal_eval(_IN_DICTS.sub(lambda match: match[1] or match[2] or ",", text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return list(value) if isinstance(value, list | tuple) else None


def parse_list(text: str) -> list[Any] | None:
    """The items of the list that `text` prints, or None if it prints none, or not all of one.

    Items are text, unless the list is JSON. NumPy puts only spaces between them.
    """
    if match := _WRAPPED.fullmatch(text):
        text = match[1]
    if (items := json_list(text)) is not None:
        return items
    if text[:1] + text[-1:] not in ("[]", "()"):
        return None
    inner, items, start = text[1:-1].strip(), [], 0
    while start < len(inner):
        # NumPy prints three dots for the middle of a long array.
        if not (match := _ITEM.match(inner, start)) or match[3] == "...":
            return None
        try:
            with warnings.catch_warnings(action="ignore"):  # Of an unknown escape, which is kept.
                items.append(clean(match[3]) if match[3] else ast.literal_eval(match[1] or match[2]))
        except (ValueError, SyntaxError):
            return None
        start = match.end()
    return items
