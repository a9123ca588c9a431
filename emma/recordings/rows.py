"""Arrays whose rows each have their own labels, group and split, from columns beside the samples."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from emma.cells.sheets import Sheet
from emma.cells.values import Cell, Notation, check_name, clean, column_name, parse_number, plain
from emma.errors import CaptureError, suggest
from emma.metrics.base import Array
from emma.recordings.columns import IndexTasks, Parser
from emma.recordings.formats.containers import StoredArray, open_array
from emma.recordings.formats.readers import check_applies, named_faults
from emma.recordings.formats.source import OnDemand
from emma.recordings.index import MAX_BYTES, Index, IndexRow, carrier_of, holds_arrays, respelled, split_of
from emma.recordings.windows import Recording, Span
from emma.schemas.release import GROUP_PREFIX

_BLOCK_VALUES = 1 << 20
_SHEETS = (".csv", ".tsv", ".txt")
_ROW_NUMBERS = ("", "unnamed_0", "idx", "index", "row", "id")
"""What a first column that counts the rows may be called."""


@dataclass(frozen=True)
class RowValues:
    """A column whose cell in row `n` is `texts[codes[n]]`. An empty text means that it has no value."""

    name: str
    """The file and the array, for messages."""
    codes: Array
    texts: list[str]
    notation: Notation = field(default_factory=lambda: Notation(()))

    def cells(self) -> Iterator[tuple[str, str]]:
        """Each of the texts, with the place of its first row for messages."""
        for text, row in zip(self.texts, np.unique(self.codes, return_index=True)[1], strict=True):
            yield text, f"{self.name}, row {row}"

    def filled(self) -> list[Cell]:
        """Each of the texts that is not empty."""
        pairs = zip(self.cells(), np.bincount(self.codes).tolist(), strict=True)
        return [Cell(text, where, self.notation, rows) for (text, where), rows in pairs if text]

    def respelled(self, texts: Sequence[str]) -> "RowValues":
        """The same column with these `texts`, which have decimal points, in place of those of `filled`."""
        given, numbers = iter(texts), dict[str, int]()
        codes = [numbers.setdefault(text and next(given), len(numbers)) for text in self.texts]
        return RowValues(self.name, np.array(codes, np.int32)[self.codes], list(numbers))


def array_columns(
    index: Index, row: IndexRow, count: int, scratch: Path, positions: Collection[str]
) -> dict[str, RowValues]:
    """The columns that arrays fill for the `count` rows of one listed file.

    In an array's place, `{name}` stands for the cell of that column.
    """

    def cell(match: re.Match[str]) -> str:
        if (name := column_name(match[1])) not in row.cells:
            raise CaptureError(f"{row.where}: --column asks for the cell {name}, which is missing or empty.")
        return row.cells[name]

    if index.arrays:
        check_applies("column", row.path, f"Remove {row.where}, and import that file by itself.")
    samples = index.folder / row.path
    return {
        name: read_row_values(
            samples, re.sub(r"\{([^{}]+)\}", cell, place), count, scratch, name in positions
        )
        for name, place in index.arrays.items()
    }


def respell_arrays(
    files: Sequence[dict[str, RowValues]], names: Collection[str], numbers: Collection[str]
) -> None:
    """Rewrite the columns of names and of numbers in place, across all files."""
    for column in dict.fromkeys((*names, *numbers)):
        own = [(values, values[column].filled()) for values in files if column in values]
        texts = iter(respelled([cell for _, cells in own for cell in cells], column, column in names))
        for values, cells in own:
            values[column] = values[column].respelled(list(islice(texts, len(cells))))


def spell_positions(index: Index, positions: Mapping[str, Sequence[str]]) -> None:
    """Write each position that the index holds, in one column or several, as a list with decimal points."""
    for label, columns in positions.items():
        missing = [column for column in columns if column not in index.columns]
        if missing and len(columns) > 1 and not set(columns) <= set(index.arrays):
            raise CaptureError(
                f"{index.path} has no column {missing[0]}. {suggest(missing[0], index.columns)}"
            )
        for row in index.rows:
            parts = [row.cells.get(column, "") for column in columns]
            if len(columns) == 1 and parts[0]:
                text, where, notation, _ = row.cell(label)
                parts = re.split(r"\s*;\s*|\s+", text.strip("[]() "))
                if len(parts) == 1 and plain(text) and notation.delimiter != ",":
                    raise CaptureError(f"{where}: {label} '{text}' is one number. Try --locate {label},y.")
                if len(parts) == 1 or not all(plain(part) and part[-1] != "," for part in parts):
                    continue
                parts = [notation.settled(part, label, where) for part in parts]
            if any(parts):
                row.cells[label] = _position(parts)


def join_arrays(values: Mapping[str, RowValues], columns: Sequence[str]) -> RowValues:
    """The positions whose coordinates are these `columns`."""
    parts = [values[column] for column in columns]
    points, codes = np.unique([part.codes for part in parts], axis=1, return_inverse=True)
    texts = [_position([part.texts[n] for part, n in zip(parts, point, strict=True)]) for point in points.T]
    return RowValues(parts[0].name, codes, texts)


def _position(coordinates: Sequence[str]) -> str:
    """The cell of a position. One that lacks all its coordinates is unlabelled."""
    return f"[{', '.join(plain(text) or text or 'nan' for text in coordinates)}]" if any(coordinates) else ""


def read_row_values(samples: Path, place: str, count: int, scratch: Path, is_position: bool) -> RowValues:
    """An array with one value, one-hot row or position for each of the `count` rows of the file `samples`.

    `place` is a variable of that file, another file in its folder, `file:variable`, or `file.csv:column`.
    """
    if sheet := re.fullmatch(
        rf"(.+?(?:{'|'.join(map(re.escape, _SHEETS))}))(?::(.*))?", place, re.IGNORECASE
    ):
        return _sheet_column(samples.parent / sheet[1].replace("\\", "/"), sheet[2] or "", count, samples)
    file, _, variable = place.rpartition(":")
    if holds_arrays(Path(place)):
        file, variable = place, ""
    elif not holds_arrays(Path(file)):
        file, variable = samples.name, place
    path = samples.parent / file.replace("\\", "/")
    if path.suffix.lower() == ".npy" and variable:
        raise CaptureError(f"{path} holds one array, so give --column a file beside it, not '{variable}'.")
    with named_faults(path):
        stored = open_array(path, variable or None, scratch)
        name = f"{path}:{stored.name}" if stored.name else str(path)
        numbers: dict[str, int] = {}
        codes = [np.empty(0, np.int32)]
        for values in _blocks(stored, name, count, samples, is_position):
            if values.dtype.kind == "O":
                values = np.array([_text(value) for value in values])
            distinct, inverse = np.unique(values, return_inverse=True)
            known = [numbers.setdefault(_text(value), len(numbers)) for value in distinct]
            codes.append(np.array(known, np.int32)[inverse])
    return RowValues(name, np.concatenate(codes), list(numbers), Notation(numbers))


def _sheet_column(path: Path, header: str, count: int, samples: Path) -> RowValues:
    if not (column := column_name(header)):
        raise CaptureError(f"Say which column of {path} to read, as in {path.name}:label.")
    if not path.is_file():
        raise CaptureError(f"{path} is not a file. Paths are relative to {samples.name}.")
    sheet = Sheet(path, [column], MAX_BYTES)
    position, numbers, codes, firsts = sheet.position(column), dict[str, int](), [], []
    is_numbered = position > 0 and sheet.header[0] in _ROW_NUMBERS
    for _, cells in sheet.rows():
        codes.append(numbers.setdefault(cells[position], len(numbers)))
        if is_numbered and re.fullmatch(r"\d{1,18}", cells[0]):
            firsts.append(int(cells[0]))
    if len(codes) != count:
        raise CaptureError(
            f"{path} has {len(codes):,} rows under its header, but {samples.name} has {count:,}, which need "
            "one each. Check --column, and that --axes names the right axis as scene."
        )
    # A sheet that was sorted by label would give each row another's.
    if (ordered := sorted(firsts)) != firsts and ordered in (list(range(count)), list(range(1, count + 1))):
        raise CaptureError(
            f"{path}: the first column numbers the rows, but not in order. Sort by it, or remove it if the "
            f"rows already follow those of {samples.name}."
        )
    return RowValues(f"{path}:{column}", np.array(codes, np.int32), list(numbers), sheet.notation(numbers))


def _blocks(stored: StoredArray, name: str, count: int, samples: Path, is_position: bool) -> Iterator[Array]:
    """One value per row, a block at a time. A one-hot row gives the place of its 1."""
    if count not in stored.shape or sum(size > 1 for size in stored.shape) > 1 + (count > 1):
        raise CaptureError(
            f"{name} has shape {stored.shape}, but {samples.name} has {count} rows, which need one value "
            "each. Check --column, and that --axes names the right axis as scene."
        )
    axis, width = stored.shape.index(count), math.prod(stored.shape) // max(count, 1)
    step = max(_BLOCK_VALUES // max(width, 1), 1)
    for start in range(0, count, step):
        index = [slice(start, start + step) if n == axis else slice(None) for n in range(len(stored.shape))]
        values = np.moveaxis(stored.fetch(tuple(index)), axis, 0)
        values = values.reshape(len(values), width)
        if values.dtype.kind not in "biufSUO" or (
            values.dtype.kind == "O" and not all(map(np.isscalar, values.flat))
        ):
            raise CaptureError(f"{name} holds {values.dtype} values, not numbers or text.")
        if is_position and width > 1:
            texts = [[_text(value) for value in point] for point in values]
            yield np.array([_position(point) for point in texts])
            continue
        if width != 1:
            is_one_hot = ((values == 1).sum(axis=1) == 1) & ((values == 0).sum(axis=1) == width - 1)
            if not is_one_hot.all():
                raise CaptureError(
                    f"{name}, row {start + is_one_hot.argmin()} has {width} values that are not one-hot. "
                    "Save an array with one value per row."
                )
        yield values[:, 0] if width == 1 else values.argmax(axis=1)


def _text(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value) if float(value).is_integer() else value)
    return clean(value.decode() if isinstance(value, bytes) else str(value))


def by_split(
    whole: Recording, row: IndexRow, columns: Mapping[str, RowValues], wanted: IndexTasks
) -> Iterator[Recording]:
    """The rows of an array in each split, as spans with the labels and groups that `columns` give them.

    The index's `row` gave the rest to the `whole` array. For validation and intervals, each row is a
    recording of its own unless a column says otherwise.
    """

    def parsed(name: str, parse: Parser) -> Callable[[int], Any]:
        values, codes = [parse(*cell) for cell in columns[name].cells()], columns[name].codes
        return lambda number: values[codes[number]]

    labels = {
        name: parsed(name, partial(_label, name, parse))
        for name, parse in wanted.parsers.items()
        if name in columns
    }
    key = whole.key
    parsers = _scene_parsers(wanted.hold_out, "group" in columns or row.has_own_group)
    facts = {field: parsed(name, parse) for field, (name, parse) in parsers.items() if name in columns}
    if "recording" not in columns and "recording" not in row.cells:
        facts["recording"] = lambda number: f"{key}-{number}"

    def span(numbers: Array, position: int) -> Span:
        bare = whole.spans[number := int(numbers[position])]
        own = {name: label for name, value in labels.items() if (label := value(number)) is not None}
        scene = {name: fact for name, value in facts.items() if (fact := value(number)) is not None}
        return Span(bare.stretch, 0, bare.stop, bare.fields | own, scene)

    splits, codes = [whole.split], np.zeros(len(whole.spans), np.int8)
    if "split" in columns:
        splits, codes = [split_of(*cell) for cell in columns["split"].cells()], columns["split"].codes
    for split in sorted(set(splits)):
        numbers = np.flatnonzero(np.array([item is split for item in splits])[codes])
        yield replace(
            whole, part=f"-{split}", split=split, spans=OnDemand(len(numbers), partial(span, numbers))
        )


def _label(name: str, parse: Parser, text: str, where: str) -> Any:
    return parse(check_name(text, name, where), where) if text else None


def _scene_parsers(hold_out: Sequence[str], has_group: bool) -> dict[str, tuple[str, Parser]]:
    """For each field of a scene's metadata, the column that fills it and how its text is read."""

    def group(name: str) -> tuple[str, Parser]:
        return name, partial(_group, name)

    def number(name: str) -> tuple[str, Parser]:
        return name, lambda text, where: parse_number(text, name, where) if text else None

    return {
        "group": group("group" if has_group or not hold_out else hold_out[0]),
        "recording": group("recording"),
        "band": ("band", lambda text, where: _group("band", text, where) if text else None),
        "snr_db": number("snr_db"),
        "sample_rate_hz": number("sample_rate"),
        "carrier_hz": ("carrier_hz", lambda text, where: carrier_of(text, where) if text else None),
        **{GROUP_PREFIX + name: group(name) for name in hold_out},
    }


def _group(name: str, text: str, where: str) -> str:
    if not text:
        raise CaptureError(f"{where}: {name} is empty.")
    return check_name(text, name, where, is_group=True)


def memberships(row: IndexRow, columns: Mapping[str, RowValues], sides: Sequence[str]) -> Iterator[IndexRow]:
    """Each pairing of a recording with the columns `sides`, in the index's `row` and its `columns`."""
    if "recording" not in columns and "recording" not in row.cells:
        return
    own = {name: columns[name] for name in ("recording", *sides) if name in columns}
    if not own:
        yield row
        return
    codes = np.stack([column.codes for column in own.values()], axis=1)
    for number in np.sort(np.unique(codes, axis=0, return_index=True)[1]):
        cells = {name: column.texts[column.codes[number]] for name, column in own.items()}
        yield IndexRow(f"{row.cells['path']}, row {number}", row.cells | cells)
