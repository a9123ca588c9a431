"""The spreadsheet that lists recordings, and what an import's options mean for each of its files."""

import glob
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from emma.cells.sheets import Sheet
from emma.cells.values import Cell, Notation, parse_number, unify
from emma.errors import CaptureError, UsageError, suggest
from emma.primitives import Split
from emma.recordings.formats.raw_files import named_datatype
from emma.recordings.formats.readers import (
    APPLIES_TO,
    ARRAYS,
    PER_FILE,
    Kind,
    check_applies,
    kind_of,
    refuse_folder,
)
from emma.recordings.formats.signatures import ALIASES
from emma.recordings.formats.source import parse_axes

MAX_BYTES = 64 << 20
MAX_COLUMNS = 64
FACTS = ("group", "split", "recording", "band", "snr_db", "sample_rate", "carrier_hz")
"""The columns that an array may fill, apart from labels and held-out groups."""
_SPLITS = {"train": Split.TRAIN, "dev": Split.DEV}
_UNTYPED = (".bin", ".dat", ".data", ".iq", ".raw", ".pcap")
"""Endings of captures that need --datatype."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class IndexRow:
    """One row of an index, which describes one file of samples."""

    where: str
    """`file:line`, for messages."""
    cells: dict[str, str]
    """By lower-case column name. Empty cells are left out."""
    has_own_group: bool = True
    """False if `group` only repeats the first column that is held out."""
    notations: dict[str, Notation] = field(default_factory=dict, compare=False, repr=False)
    """How each column of the index writes its numbers."""

    @property
    def path(self) -> Path:
        """The file of samples, relative to the index. Windows' backslashes separate folders too."""
        return Path(self.cells["path"].replace("\\", "/"))

    def number(self, column: str) -> float | None:
        """A cell as a number, or None if it is empty."""
        if column not in self.cells:
            return None
        text, where, notation, _ = self.cell(column)
        return parse_number(notation.settled(text, column, where), column, where)

    def cell(self, column: str) -> Cell:
        """The cell of `column`, which must be filled."""
        return Cell(self.cells[column], self.where, self.notations.get(column) or Notation(()))


@dataclass(frozen=True)
class Index:
    """The files of an import."""

    path: Path
    columns: list[str]
    rows: list[IndexRow]
    arrays: Mapping[str, str]
    """The columns that arrays beside the samples fill row by row, each with the place of its array."""

    @property
    def folder(self) -> Path:
        """What the rows' paths are relative to."""
        return self.path if self.path.is_dir() else self.path.parent


def split_of(text: str, where: str) -> Split:
    if text.lower() not in _SPLITS:
        raise CaptureError(f"{where}: split must be train or dev, not '{text.lower()}'.")
    return _SPLITS[text.lower()]


def carrier_of(text: str, where: str) -> float:
    """A carrier frequency in Hz."""
    if (carrier_hz := parse_number(text, "carrier_hz", where)) < 3000:
        raise CaptureError(f"{where}: carrier_hz '{text}' is below 3 kHz. Write it in Hz, with no separator.")
    return carrier_hz


def read_index(path: Path, groups: Sequence[str] = ("group",)) -> tuple[list[str], list[IndexRow]]:
    """An index's column names and rows. Its header names `path` and the `groups`, which must be filled."""
    sheet = Sheet(path, ("path", *groups), MAX_BYTES)
    if any(sheet.header[MAX_COLUMNS:]):
        raise CaptureError(f"{path} has over {MAX_COLUMNS} columns. Remove those that are not used.")
    positions = {name: sheet.position(name) for name in sheet.header if name}
    texts: dict[str, set[str]] = defaultdict(set)
    notations = {name: sheet.notation(texts[name]) for name in positions}
    if groups:
        notations.setdefault("group", notations[groups[0]])
    rows = []
    for line, cells in sheet.rows():
        filled = {name: cells[position] for name, position in positions.items() if cells[position]}
        row = IndexRow(sheet.where(line), filled, "group" in filled, notations)
        for name, text in filled.items():
            texts[name].add(text)
        for required in ("path", *groups):
            if required not in filled:
                raise CaptureError(f"{row.where}: {required} is empty.")
        if groups:
            filled.setdefault("group", filled[groups[0]])
        rows.append(row)
    if not rows:
        raise CaptureError(f"{path} lists no recordings.")
    return list(positions), rows


def _folder_rows(folder: Path, has_datatype: bool) -> list[IndexRow]:
    """A row for each file below `folder` that is named as a capture and is not hidden."""
    captures, skipped = [], []
    for path in sorted(map(Path, glob.glob("**", root_dir=folder, recursive=True))):
        suffix = path.suffix.lower()
        if (folder / path).is_dir():
            continue
        if suffix == ".sigmf-data" and (folder / path).with_suffix(".sigmf-meta").exists():
            continue
        if kind_of(path) is not Kind.RAW or named_datatype(path) or (has_datatype and suffix in _UNTYPED):
            captures.append(path)
        else:
            skipped.append(suffix or path.name)
    others = f"Files that end in {', '.join(_UNTYPED)} need --datatype, and any others an index."
    if not captures:
        raise CaptureError(f"{folder} holds no file that is named as a capture. {others}")
    if skipped:
        endings = ", ".join(sorted(set(skipped))[:20])
        log.warning("Skipped %d files that are not named as captures (%s). %s", len(skipped), endings, others)
    # Of files with the same samples the first is read, and SigMF says most about them.
    captures.sort(key=lambda path: (path.suffix != ".sigmf-collection", kind_of(path) is not Kind.SIGMF))
    return [IndexRow(str(folder), {"path": path.as_posix()}, has_own_group=False) for path in captures]


def holds_arrays(path: Path) -> bool:
    """Whether the name of the file at `path` is that of a NumPy, MATLAB or HDF5 file."""
    return kind_of(path) in ARRAYS


def open_index(
    path: Path,
    given: Mapping[str, object],
    arrays: Mapping[str, str],
    labels: Sequence[str],
    hold_out: Sequence[str],
    unlabelled: bool = False,
) -> Index:
    """The index at `path`, with each of the `given` options in the rows that it is meant for.

    A file of arrays stands for an index that lists it alone. An `unlabelled` import needs no groups, and
    may be of a folder. No samples are read.
    """
    groups = [] if unlabelled else [name for name in hold_out or ["group"] if name not in arrays]
    if not unlabelled:
        refuse_folder(path)
    if path.is_dir():
        columns, rows = ["path"], _folder_rows(path, bool(given.get("datatype")))
    elif holds_arrays(path):
        columns, rows = ["path"], [IndexRow(str(path), {"path": path.name}, has_own_group=False)]
    else:
        columns, rows = read_index(path, groups)
    _apply_options(rows, {**given, "column": arrays})
    known = [*labels, *hold_out, *FACTS]
    for name in arrays:
        if name not in known:
            raise UsageError(
                f"--column {name}: nothing uses it. Name it in --classify, --regress or --hold-out. "
                f"{suggest(name, known)}"
            )
        if name in columns:
            raise CaptureError(f"{path} has a column {name}, and --column gives it too. Remove one.")
    if holds_arrays(path) and (missing := [name for name in (*labels, *groups) if name not in arrays]):
        raise CaptureError(
            f"{path}: say which array holds each row's {missing[0]}, with --column {missing[0]}=ARRAY. "
            "If whole files share one, list them in an index."
        )
    return Index(path, columns, rows, arrays)


def _apply_options(rows: Sequence[IndexRow], given: Mapping[str, object]) -> None:
    """Refuse an option or a cell that fits no file, and write the options that are per file into cells."""
    for row, option in product(rows, PER_FILE):
        if option in row.cells:
            check_applies(option, row.path, f"Empty the cell {option} at {row.where}.")
    for option, value in given.items():
        if not value:
            continue
        able = [row for row in rows if kind_of(row.path) in APPLIES_TO[option]]
        if not able:
            check_applies(option, rows[0].path, "No file of this import is one, so leave the option out.")
        if option not in PER_FILE:
            continue
        if not any(row.cells.get(option, value) == value for row in able):
            raise CaptureError(
                f"--{option} {value} applies to no file: each one that could take it has another {option} in "
                f"the index, as at {able[0].where}. Leave the option out, or empty those cells."
            )
        for row in _meant_for([row for row in rows if option not in row.cells], option, str(value)):
            row.cells[option] = str(value)


def _meant_for(rows: Sequence[IndexRow], option: str, value: str) -> list[IndexRow]:
    """Those of the `rows`, which have no cell for the option, that take its `value`."""
    kinds = list(APPLIES_TO[option])
    # Any run of bytes can be read along an array's axes, so a raw file would be misread without a sign.
    if option == "axes" and "=" not in value and any(holds_arrays(row.path) for row in rows):
        kinds.remove(Kind.RAW)
        raw = [row for row in rows if kind_of(row.path) is Kind.RAW]
        if raw and list(parse_axes(value)) == ["iq", "sample"]:
            raise CaptureError(
                f"--axes {value} may be meant for the arrays alone, or also for the raw file {raw[0].path}. "
                f"Give each raw file a cell axes, as at {raw[0].where}: iq,sample or the usual sample,iq."
            )
    if others := [row for row in rows if kind_of(row.path) not in kinds]:
        log.warning(
            "--%s is not applied to %d of the files, such as %s, which is %s.",
            *(option, len(others), others[0].path, kind_of(others[0].path)),
        )
    meant = [row for row in rows if kind_of(row.path) in kinds]
    return _taking_datatype(meant, value) if option == "datatype" else meant


def _taking_datatype(rows: list[IndexRow], datatype: str) -> list[IndexRow]:
    """All the raw files, unless their names differ in what type they state. Then those that state none."""
    named = [named_datatype(row.path) for row in rows]
    if len(set(named)) < 2:
        return rows
    asked = ALIASES.get(datatype.lower(), datatype.lower())
    others = [row for row, own in zip(rows, named, strict=True) if own not in (None, asked)]
    if len(others) == len(rows):
        raise CaptureError(
            f"--datatype {datatype} applies to no file: the names of the raw files, such as "
            f"{rows[0].path}, state several other types. Leave it out, or use a column datatype."
        )
    if others:
        log.warning(
            "Files such as %s are read as their names say, not as %s. A column datatype overrides that.",
            *(others[0].path, datatype),
        )
    return [row for row, own in zip(rows, named, strict=True) if own is None]


def respell_index(rows: Sequence[IndexRow], names: Collection[str], numbers: Collection[str]) -> None:
    """Give each name and each number in these columns one spelling, with a decimal point, in place."""
    for column in dict.fromkeys((*names, *numbers)):
        own = [row for row in rows if column in row.cells]
        texts = respelled([row.cell(column) for row in own], column, column in names)
        for row, text in zip(own, texts, strict=True):
            row.cells[column] = text
            row.notations.pop(column, None)


def respelled(cells: Sequence[Cell], column: str, is_name: bool) -> list[str]:
    if is_name:
        return unify(cells, column)
    return [cell.notation.settled(cell.text, column, cell.where) for cell in cells]
