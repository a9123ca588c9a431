"""The text of one cell as a number, a name or a list.

A number has a decimal point or comma, and may have marks between its thousands. A name of a class, group or
column has several spellings. A list is as JSON, Python, NumPy or torch prints it.
"""

import ast
import json
import logging
import math
import re
import string
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, NamedTuple

from emma.errors import CaptureError
from emma.text import from_text_cell

_OTHER = {".": ",", ",": "."}
_SPACES = " '\u2019\xa0\u2009\u202f"
"""Marks between thousands that are never decimal marks."""
_TWO_WAYS = re.compile(r"[-+\u2212]?(?!0)\d{1,3}([.,])\d{3}")
_PLAIN = re.compile(r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(rf"[-+]?(?!0)\d{{1,3}}([.,{_SPACES}])\d{{3}}(?:\1\d{{3}})*(?:(?!\1)[.,]\d*)?")

MAX_NAME_LENGTH = 100

_TRUE, _FALSE = {"true", "yes", "y", "t", "1", "1.0", "los"}, {"false", "no", "n", "f", "0", "0.0", "nlos"}
_FLAGS = {"false", "true"}
_NO_VALUE = re.compile(
    r"#[^\W\d][\w/¡¿]*[!?]|#[¡¿]\S+[!?]|#N/?[ABDV]|Err:\d+|n/?a|nan|null|<(na|missing|undefined)>|\\N|-|\?",
    re.IGNORECASE,
)
"""How people, spreadsheets in several languages, and programs write a failed formula or a missing value."""
_NUMPY_SCALAR = re.compile(r"np\.(?:(?:u?int|float)\d+\(([^()]+)\)|str_\('([^'\\]*)'\)|(True|False)_)")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\xad"))

_WRAPPED = re.compile(r"(?:(?:np\.)?array|tensor)\((\[.*\])(?:,\s*(?:dtype|device)=[^,()]+)*\)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_ITEM = re.compile(
    rf"""(?:({_QUOTED})|np\.str_\(({_QUOTED})\)|(np\.\w+\([^()]*\)|[^\s,;'"()\[\]]+))(?:\s*[,;]\s*|\s+|$)"""
)
_IN_DICTS = re.compile(rf"({_QUOTED})|np\.\w+\(({_QUOTED}|[^()]*)\)|(?<=\}})\s+(?=\{{)")

log = logging.getLogger(__name__)


def plain(text: str) -> str | None:
    """The number `text` as Python spells it, or None if it is none. A single mark is taken as decimal."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if _PLAIN.fullmatch(text):
        return text.replace(",", ".")
    if match := _GROUPED.fullmatch(text):
        return text.replace(match[1], "").replace(",", ".")
    return None


def decimal_marks(texts: Iterable[str]) -> dict[str, bool]:
    """The decimal marks that `texts` prove, each with whether the other mark is seen between thousands."""
    marks: dict[str, bool] = {}
    for text in texts:
        if ("." in text or "," in text) and not _TWO_WAYS.fullmatch(text) and (number := plain(text)):
            last = max(_OTHER, key=text.rfind)
            mark = last if "." in number else _OTHER[last]
            marks[mark] = marks.get(mark, False) or _OTHER[mark] in text
    return marks


class Notation:
    """What the `texts` of one column say about cells such as `1,145`, which alone could be two numbers.

    `delimiter` is that of their file; text from an array counts as comma-separated. `elsewhere` gives the
    decimal marks of the file's other columns, which can cast doubt but settle nothing.
    """

    def __init__(
        self, texts: Iterable[str], delimiter: str = ",", elsewhere: Callable[[], Iterable[str]] = tuple
    ) -> None:
        self._texts, self.delimiter, self._elsewhere = texts, delimiter, elsewhere

    @cached_property
    def _roles(self) -> dict[str, str]:
        """What to put in place of each mark whose meaning is known."""
        texts = set(self._texts)
        if len(marks := decimal_marks(texts)) > 1:
            return {}
        for mark, has_groups in marks.items():
            return {mark: "."} | ({_OTHER[mark]: ""} if has_groups else {})
        if self.delimiter == ",":
            return {".": "."}
        # Spreadsheets use semicolons where the comma is taken. Tabs are used everywhere, and 1.145 beside
        # 530 is how much of Europe writes whole numbers.
        mark = "," if self.delimiter == ";" else "."
        has_whole = mark == "." and any(re.fullmatch(r"[-+\u2212]?\d{1,3}", text) for text in texts)
        return {} if has_whole or _OTHER[mark] in self._elsewhere() else {mark: "."}

    def settle(self, text: str) -> str:
        """`text` spelled so that it has one reading. Raises ValueError, with words that follow "which"."""
        if not (match := _TWO_WAYS.fullmatch(text)):
            return text
        if (mark := match[1]) not in self._roles:
            raise ValueError(
                f"is ambiguous. Write {text.replace(mark, '')} or {text.replace(mark, '.')}0, "
                "or save the column without a mark between thousands."
            )
        return text.replace(mark, self._roles[mark])

    def settled(self, text: str, column: str, where: str) -> str:
        """Like `settle`, but the error is a CaptureError that names the cell."""
        try:
            return self.settle(text)
        except ValueError as error:
            raise CaptureError(f"{where}: {column} '{text}' {error}") from None


_ALONE = Notation(())


def parse_number(text: str, column: str, where: str) -> float:
    """A finite number. `1,145` is refused, so a cell goes through its column's Notation first."""
    # A rate of 2.048 is in MHz or has a mark between thousands, whatever its column says.
    if column == "sample_rate" and _TWO_WAYS.fullmatch(text):
        raise CaptureError(f"{where}: sample_rate '{text}' is ambiguous. Write it in Hz, with no separator.")
    if not math.isfinite(value := float(plain(_ALONE.settled(text, column, where)) or "nan")):
        raise CaptureError(f"{where}: {column} must be a plain number, not '{text[:100]}'.")
    return value


class Cell(NamedTuple):
    """A text, where it first stands, its column's notation there, and how many rows have it."""

    text: str
    where: str
    notation: Notation
    rows: int = 1


def clean(text: str) -> str:
    """The `text` of a cell without padding, a guard against formulas, or NumPy's `np.int64(...)` about it."""
    text = from_text_cell(text.replace("\0", "").strip())
    return match[match.lastindex or 0] if (match := _NUMPY_SCALAR.fullmatch(text)) else text


def column_name(header: str) -> str:
    """The name by which the column with this `header` goes: `SNR (dB)` is `snr_db`."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFC", header).lower()).strip("_") or header.strip()


def parse_flag(text: str, column: str, where: str) -> bool:
    """A flag as people spell it."""
    if text.lower() not in _TRUE | _FALSE:
        raise CaptureError(f"{where}: {column} must be true or false (or yes, no, 1, 0), not '{text}'.")
    return text.lower() in _TRUE


def check_name(text: str, column: str, where: str, is_group: bool = False) -> str:
    """The text of a label or a group, unless it marks a missing value or is too long for a group."""
    if _NO_VALUE.fullmatch(text):
        raise CaptureError(
            f"{where}: {column} is '{text}', which marks a missing value. Fill it in, or rename it if it is "
            "meant as a name."
        )
    if is_group and len(text) > MAX_NAME_LENGTH:
        raise CaptureError(f"{where}: {column} is longer than {MAX_NAME_LENGTH} characters.")
    return text


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split()) or text


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", _tidy(name)).casefold()


def _may_differ(spellings: Iterable[str]) -> bool:
    """Whether two of these are such as `aB3x` and `Ab3X`, which nobody types for one another."""
    names = [unicodedata.normalize("NFKC", _tidy(name)) for name in spellings]
    odd = [n for n in names if n not in (n.lower(), n.upper(), n.capitalize(), string.capwords(n))]
    return len({name[1:] for name in odd}) > 1


def _as_decimal(text: str) -> Decimal | None:
    with suppress(InvalidOperation):
        if len(text) <= MAX_NAME_LENGTH and (number := plain(text)):
            return Decimal(number)
    return None


def _number_name(cell: Cell, column: str) -> str:
    """A whole number as an integer. `1.10`, `007` and `1e5` may be ids, so they keep their digits."""
    text = cell.notation.settled(cell.text, column, cell.where)
    number, value = plain(text), _as_decimal(text)
    # In a comma-separated file, `1,2` is more likely to name two things.
    if number is None or value is None or (cell.notation.delimiter == "," and re.fullmatch(r"\d+,\d+", text)):
        return text
    if "." in number and value.adjusted() < 20 and value == value.to_integral_value():
        return str(int(value))
    return number


def unify(cells: Collection[Cell], column: str) -> list[str]:
    """The name for each filled cell of one column of an import.

    Spellings that differ only in letter case, spacing or Unicode form become the commonest, with a warning.
    Two that may well be different names are refused, as is an ambiguous number among numbers.
    """
    if all(plain(cell.text) for cell in cells):
        names = [_number_name(cell, column) for cell in cells]
    else:
        names = [_tidy(cell.text) for cell in cells]
    if {name.lower() for name in names} <= _FLAGS:
        return [name.lower() for name in names]
    counts = Counter[str]()
    variants: dict[str, dict[str, str]] = defaultdict(dict)
    for cell, name in zip(cells, names, strict=True):
        counts[name] += cell.rows
        variants[_folded(name)].setdefault(cell.text, cell.where)
    chosen = {_folded(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    for key, places in variants.items():
        listed = " and ".join(f"'{text}' ({where})" for text, where in places.items())
        if len(places) > 1 and _may_differ(places):
            raise CaptureError(
                f"The values {listed} of {column} differ only in letter case. "
                "Spell them alike if they are one, or else rename one."
            )
        if len(places) > 1:
            log.warning("The values %s of %s are taken as one, '%s'.", listed, column, chosen[key])
    return [chosen[_folded(name)] for name in names]


def class_order(names: Iterable[str]) -> list[str]:
    """`names` in numeric order if all are integers, and otherwise in that of their code points."""
    names = sorted(names)
    if all(re.fullmatch(r"[-+]?\d{1,100}", name) for name in names):
        names.sort(key=int)
    return names


class Names:
    """Finds one of the `known` names again after a spreadsheet has made `TRUE` of `true`, or `1.0` of `1`.

    `notation` is that of the column in which they are looked up.
    """

    def __init__(self, known: Iterable[str], notation: Notation | None = None) -> None:
        self._known, self._notation = set(known), notation or Notation(())
        self._alike: dict[str | Decimal, list[str]] = defaultdict(list)
        self.respelled: dict[str, str] = {}
        """The names that were found under another letter case, spacing or Unicode form, by that spelling."""
        for name in self._known:
            self._alike[_folded(name) if (value := _as_decimal(name)) is None else value].append(name)

    def find(self, text: str) -> str | None:
        """The name that `text` spells; None if it spells none, or might stand for several."""
        if text in self._known:
            return text
        try:
            value = _as_decimal(self._notation.settle(text))
        except ValueError:
            return None
        if self._known == _FLAGS:
            with suppress(CaptureError):
                return json.dumps(value == 1 if value in (0, 1) else parse_flag(text, "", ""))
        alike = self._alike.get(_folded(text) if value is None else value, [])
        if len(alike) != 1 or _may_differ([text, *alike]):
            return None
        if value is None:
            self.respelled[text] = alike[0]
        return alike[0]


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
