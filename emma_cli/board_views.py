"""How a board's rows read, on a terminal and in a document."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from emma.primitives import Track
from emma.schemas.suites import release_name
from emma.text import as_latex, as_markdown, printable
from emma_cli.output import Table
from emma_cli.views import standing, task_cells

if TYPE_CHECKING:
    from emma.schemas import LeaderboardRow

_Rows = Sequence["LeaderboardRow"]


def _rankings(rows: _Rows, board: _Rows, track: Track | None) -> Iterator[tuple[_Rows, list[dict[str, str]]]]:
    """The rows of each split, release and regime, with the cells of their standings."""
    from emma.leaderboard.wording import not_apart_text, rank_text, remarks

    by_id = {row.submission_id: row for row in board or rows}

    def cells(row: "LeaderboardRow") -> dict[str, str]:
        own = standing(row, track)
        notes = "; ".join(filter(None, [*remarks(row, by_id), own["notes"]]))
        return own | {"rank": rank_text(row), "not apart from": not_apart_text(row), "notes": notes}

    for _, group in groupby(rows, attrgetter("split", "data_release_hash", "regime")):
        own = list(group)
        yield own, list(map(cells, own))


def board_text(rows: _Rows, on_screen: bool, board: _Rows = (), track: Track | None = None) -> str:
    """Two tables for each split, release and regime: standings, and tasks' scores.

    `board` has all rows, where `rows` are only some, such as those of `track`.
    """
    from emma.schemas.run import origin_text

    blocks = []
    has_regimes = any(row.regime != "frozen" for row in rows)
    for own, records in _rankings(rows, board, track):
        first = own[0]
        columns = Table.of(sorted(records, key=len, reverse=True)).columns
        filled = [column for column in columns if any(own.get(column) for own in records)]
        title = f"{first.split} of {release_name(first.data_release_hash)}, {origin_text(first.generators)}"
        title += ", rounded until the board closes" if first.rounded else ""
        blocks += [
            printable(f"{first.regime.capitalize()} models: {title}" if has_regimes else title) + "\n",
            Table.of(records, filled).as_terminal(on_screen),
            Table.of([{"model": row.model, **task_cells(row, track)} for row in own]).as_terminal(on_screen),
        ]
    return "\n".join(blocks) or f"Nothing has been scored{f' on the track {track}' if track else ''} yet.\n"


def board_document(rows: _Rows, format: str, board: _Rows, track: Track | None) -> Iterator[str]:
    """The ranked `rows` in the `format` markdown or latex: a table for each split, release and regime."""
    has_regimes = any(row.regime != "frozen" for row in rows)
    has_releases = len({(row.split, row.data_release_hash) for row in rows}) > 1
    for own, records in _rankings(rows, board, track):
        parts = [f"{own[0].regime.capitalize()} models"] if has_regimes else []
        parts += [f"{own[0].split} of {release_name(own[0].data_release_hash)}"] if has_releases else []
        if title := ": ".join(parts):
            yield (
                f"**{as_markdown(title)}**\n" if format == "markdown" else f"\\textbf{{{as_latex(title)}}}\n"
            )
        table = Table.of([record | task_cells(row, track) for row, record in zip(own, records, strict=True)])
        yield table.as_markdown() if format == "markdown" else table.as_latex()
