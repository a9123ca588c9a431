"""A CSV file as people save it: any of three separators, with title rows, empty rows and unnamed columns."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from emma.cells.values import Notation, clean, column_name, decimal_marks, plain
from emma.errors import CaptureError, InvalidInputError, suggest
from emma.files import read_limited

MAX_ROW_LENGTH = 1 << 20
MAX_TITLE_LINES = 1000
_DELIMITERS = ",;\t"
_MAX_WITNESSES = 64


class Sheet:
    """A file whose header is the first row that names all the `required` columns.

    A malformed one raises `error`, here or while its rows are read. `place` is how messages give a line.
    """

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        limit_bytes: int,
        error: type[InvalidInputError] = CaptureError,
        place: str = "{path}:{line}",
    ) -> None:
        self.path, self._error, self._place = path, error, place
        try:
            self._text = io.TextIOWrapper(io.BytesIO(read_limited(path, limit_bytes)), "utf-8-sig").read()
        except UnicodeDecodeError as fault:
            line = fault.object[: fault.start].count(b"\n") + 1
            raise error(f"{self.where(line)} is not UTF-8 text. Save it as CSV UTF-8.") from None
        self._skipped, self.delimiter = self._find_header(required)
        self.header = [column_name(cell) for cell in next(self._records())[1]]
        """Each column's name, which is empty where it has none."""
        for name in required:
            self.position(name)

    def where(self, line: int) -> str:
        return self._place.format(path=self.path, line=line)

    def position(self, column: str) -> int:
        """Which cell of a row belongs to the column, which must appear exactly once."""
        where = self.where(self._skipped + 1)
        if (count := self.header.count(column)) > 1:
            raise self._error(f"{where}: the column {column} appears {count} times.")
        if not count:
            hint = suggest(column, filter(None, self.header))[:300]
            raise self._error(f"{where}: the header lacks the column {column}. {hint}")
        return self.header.index(column)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line and the cells of each row that is not empty, with a cell for each named column."""
        named = [number for number, name in enumerate(self.header) if name]
        known = set(named)
        for line, cells in islice(self._records(), 1, None):
            # Spreadsheets and pandas may put unnamed columns first, such as a row number.
            for number in range(named[0], len(cells)):
                if cells[number] and number not in known:
                    raise self._error(
                        f"{self.where(line)}: the cell '{cells[number][:100]}' has no column, so the row has "
                        "more cells than the header. Remove it, or quote a cell that holds the separator."
                    )
            if any(cells[named[0] :]):
                yield line, cells + [""] * (named[-1] + 1 - len(cells))

    def notation(self, texts: Iterable[str]) -> Notation:
        """How numbers are written in the column of this file that holds `texts`."""
        return Notation(texts, self.delimiter, lambda: self._decimal_marks)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Those of the columns that hold nothing but numbers."""
        marks: dict[int, set[str]] = defaultdict(set)
        words = set()
        for _, cells in self.rows():
            for number, cell in enumerate(cells[:_MAX_WITNESSES]):
                if cell and number not in words:
                    marks[number].update(decimal_marks([cell]))
                    if not plain(cell):
                        words.add(number)
        return {mark for number in marks.keys() - words for mark in marks[number]}

    def _lines(self) -> Iterator[str]:
        return (line[0] for line in re.finditer(r".+\n?|\n", self._text))

    def _find_header(self, required: Sequence[str]) -> tuple[int, str]:
        """How many lines stand above the header, and its delimiter. Failing all, the row that names most."""
        best, most = None, 0
        for skipped, line in enumerate(islice(self._lines(), MAX_TITLE_LINES + 1)):
            if len(line) > MAX_ROW_LENGTH:
                raise self._too_long(skipped + 1)
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                with suppress(csv.Error):
                    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                    names = {column_name(clean(cell)) for cell in set(cells)}
                    if names.issuperset(required):
                        return skipped, delimiter
                    if required[0] in names and (count := len(names.intersection(required))) > most:
                        best, most = (skipped, delimiter), count
        if best is None:
            first = next(self._lines(), "").strip()[:100]
            raise self._error(
                f"{self.path} has no header row: one of its columns must be named {required[0]}. "
                f"It starts with '{first}'."
            )
        return best

    def _too_long(self, line: int) -> InvalidInputError:
        return self._error(
            f"{self.where(line)}: a quote is not closed, or the row is past the limit of "
            f"{MAX_ROW_LENGTH:,} characters."
        )

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        start, length, held = self._skipped + 1, 0, list[str]()

        def feed() -> Iterator[str]:
            nonlocal length
            for line in islice(self._lines(), self._skipped, None):
                held.append(line)
                if (length := length + len(line)) > MAX_ROW_LENGTH:
                    raise self._too_long(start)
                yield line
            if held:
                raise self._error(f"{self.where(start)}: a quote is not closed.")

        try:
            for record in csv.reader(feed(), delimiter=self.delimiter, skipinitialspace=True):
                if len(held) > 1:  # A stray quote would swallow the rows up to the next one.
                    next(csv.reader(held, delimiter=self.delimiter, skipinitialspace=True, strict=True))
                if record:
                    yield start, [clean(cell) if cell else "" for cell in record]
                start, length = start + len(held), 0
                held.clear()
        except csv.Error as fault:
            raise self._error(
                f"{self.where(start)}: a quote is not closed, or a cell is too long ({fault})."
            ) from None
