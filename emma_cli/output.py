"""Results, on stdout or in a file: lines, JSON, and tables in every format."""

import csv
import io
import json
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import click

from emma import schemas
from emma.text import as_latex, as_markdown, as_text_cell, printable

FORMATS = ("table", "csv", "json", "markdown", "latex", "parquet")
_SUFFIXES = {".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex", ".parquet": "parquet"}
_UNLIMITED_WIDTH = 100_000
_TINY = 0.005

Records = Sequence[dict[str, Any]]


def _json_ready(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, dict):
        return {str(key): _json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value


def to_json(value: Any) -> str:
    """`value` as indented JSON with a final newline. It may hold models; NaN and infinity become null."""
    return json.dumps(_json_ready(value), indent=2, default=str) + "\n"


def say(*lines: str) -> None:
    """Print `lines` on stdout, made safe against control characters."""
    for line in lines:
        click.echo(printable(line))


def show(payload: Any, as_json: bool, *lines: str) -> None:
    if as_json:
        click.echo(to_json(payload), nl=False)
    else:
        say(*lines)


def save(path: Path, content: str | bytes, own: bytes | None = None) -> None:
    """`emma.outputs.write_output`, for text too."""
    from emma.outputs import write_output

    write_output(path, content.encode() if isinstance(content, str) else content, own=own)


@dataclass(frozen=True)
class Receipt:
    """How a command that adds to a ledger reports. `path` is where to save the entry, if anywhere."""

    START: ClassVar = rb'\{\s+"format_version": \d+,\s+"index"'
    """How a saved receipt starts. A ledger's entries have no white space."""

    path: Path | None
    as_json: bool

    def show(self, entry: "schemas.LedgerEntry | None", payload: dict[str, Any], *lines: str) -> None:
        """Print `lines` or `payload`, with the `entry` if one was made."""
        if entry:
            lines += (f"Receipt: entry {entry.index}, {entry.hash}",)
            if self.path:
                save(self.path, entry.to_bytes(), own=self.START)
        show({**payload, "receipt": entry}, self.as_json, *lines)


def figure(value: float | None) -> str:
    """`value` with three decimals, or two from a magnitude of 2 on; a dash for None."""
    return "-" if value is None else f"{value:z.2f}" if abs(value) >= 2 else f"{value:z.3f}"


def p_value(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def with_interval(
    value: float | None, interval: tuple[float, float] | None, *, as_stored: bool = False
) -> str:
    """`value` and its `interval`, if any, as in `0.829 [0.816, 0.843]`.

    `as_stored` keeps the digits of figures that a board has already rounded, with no zeros added.
    """
    # A number in a small unit, such as seconds of delay, would otherwise show as zero.
    is_tiny = 0 < max(abs(number) for number in (value or 0, *(interval or ()))) < _TINY
    style = "g" if as_stored else ".3g"
    text = (lambda number: "-" if number is None else f"{number:{style}}") if as_stored or is_tiny else figure
    return text(value) + (f" [{text(interval[0])}, {text(interval[1])}]" if interval else "")


@dataclass(frozen=True)
class Table:
    """Typed cells under headings, which can be written in each text format."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, records: Records, columns: Sequence[str] = ()) -> "Table":
        """A row for each of `records`. The `columns` default to every key, and a missing cell is None."""
        columns = columns or list(dict.fromkeys(key for record in records for key in record))
        return cls(columns, [[record.get(column) for column in columns] for record in records])

    def records(self) -> Records:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    def texts(self) -> list[list[str]]:
        """The headings and then each row as text: floats to six significant digits, and None as empty."""

        def text(cell: Any) -> str:
            return "" if cell is None else _flat(cell, ".6g")

        return [list(self.columns), *([text(cell) for cell in row] for row in self.rows)]

    def as_terminal(self, on_screen: bool) -> str:
        """The table in aligned columns: fitted to the terminal if `on_screen`, else plain and unwrapped."""
        from rich import box
        from rich.console import Console
        from rich.table import Column
        from rich.table import Table as Grid
        from rich.text import Text

        header, *rows = ([Text(printable(cell)) for cell in row] for row in self.texts())
        columns = [Column(title, overflow="fold") for title in header]
        rule, padding = (box.SIMPLE_HEAD, 0) if on_screen else (None, 1)
        grid = Grid(*columns, box=rule, show_edge=False, pad_edge=False, padding=(0, padding))
        for row in rows:
            grid.add_row(*row)
        console = Console() if on_screen else Console(width=_UNLIMITED_WIDTH, color_system=None)
        with console.capture() as capture:
            console.print(grid)
        return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())

    def as_csv(self) -> str:
        """The table as CSV, with numbers in full and text that a spreadsheet will not run as a formula."""

        def cell_text(cell: Any) -> Any:
            if cell is None or isinstance(cell, int | float | Decimal):
                return cell
            return as_text_cell(printable(_flat(cell), keep="\n"))

        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerows(map(cell_text, row) for row in (self.columns, *self.rows))
        return buffer.getvalue()

    def as_markdown(self) -> str:
        return self._tabulated(as_markdown, "github")

    def as_latex(self) -> str:
        return self._tabulated(as_latex, "latex_raw")

    def _tabulated(self, escape: Callable[[str], str], style: str) -> str:
        from tabulate import tabulate

        header, *rows = ([escape(cell) for cell in row] for row in self.texts())
        return str(tabulate(rows, header, tablefmt=style, disable_numparse=True)) + "\n"


def _flat(cell: Any, float_format: str = "") -> str:
    parts = cell if isinstance(cell, list | tuple) else [cell]
    return "; ".join(format(part, float_format) if isinstance(part, float) else str(part) for part in parts)


@dataclass(frozen=True)
class Destination:
    """Where and how a tabular command writes: one of `FORMATS`, to `path` or, with None, to stdout."""

    format: str
    path: Path | None

    @classmethod
    def choose(cls, format: str | None, as_json: bool, output: Path | None) -> "Destination":
        """JSON if asked for, else `format`, else what the suffix of `output` implies."""
        if output:
            from emma.outputs import require_suffix

            require_suffix(output, f"a table ({', '.join(_SUFFIXES)}, or text)")
            format = format or _SUFFIXES.get(output.suffix.lower())
        destination = cls("json" if as_json else format or "table", output)
        if destination.format == "parquet" and destination.is_on_screen:
            raise click.UsageError("Parquet is not for a terminal; give -o FILE.")
        return destination

    @property
    def is_on_screen(self) -> bool:
        """Whether the output goes to a terminal, rather than to a file or a pipe."""
        return self.path is None and sys.stdout.isatty()

    def emit(
        self,
        data: Table,
        *,
        readable: Table | None = None,
        payload: Any = None,
        text: str | None = None,
        arrow: Any = None,
    ) -> None:
        """Write `data`, whose cells are typed for programs, in the chosen format.

        Each other argument replaces it in some formats: `readable` in those for people, `text` in the plain
        table (ahead of `readable`), `payload` in JSON, and the Arrow table `arrow` in Parquet.
        """
        shown = readable or data
        content: str | bytes
        match self.format:
            case "json":
                content = to_json(data.records() if payload is None else payload)
            case "csv":
                content = data.as_csv()
            case "parquet":
                content = _parquet(data, arrow)
            case "markdown":
                content = shown.as_markdown()
            case "latex":
                content = shown.as_latex()
            case _:
                content = shown.as_terminal(self.is_on_screen) if text is None else text
        if self.path:
            save(self.path, content)
        else:
            click.echo(content, nl=False)


def _parquet(data: Table, arrow: Any) -> bytes:
    import pyarrow as pa

    from emma.cells.parquet import table_bytes

    if arrow is None:
        arrow = pa.table({name: [row[index] for row in data.rows] for index, name in enumerate(data.columns)})
    return table_bytes(arrow)
