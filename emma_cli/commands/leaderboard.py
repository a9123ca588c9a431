"""`emma leaderboard`."""

from dataclasses import replace
from pathlib import Path

import click

from emma_cli import options
from emma_cli.board_views import board_document, board_text
from emma_cli.output import Destination, Table
from emma_cli.views import task_column

_PLAIN = (
    *(
        "model",
        "submitter",
        "ood_avg",
        "sim_real_gap",
        "not_apart_from",
        "rescored_by",
        "replayed_by",
        "disputed_by",
    ),
    *("pretrained_on_generator", "operator", "attempts", "rounded", "submission_id", "data_release_hash"),
)
_REMARKS = ("same_backbone", "steward_notes", "withdrawn", "label_matches", "held")


@click.command(
    "leaderboard", epilog=options.example("emma leaderboard board", "emma leaderboard board --format latex")
)
@click.argument("board", type=options.PATH, envvar="EMMA_BOARD")
@options.tabular
def command(board: Path, destination: Destination) -> None:
    """Show a board's rows, ranked within each release, split and regime.

    Intervals are 95%. Two ranks are not apart where their intervals overlap.
    """
    from emma.leaderboard import LeaderboardStore
    from emma.leaderboard.ranking import MOST_LISTED

    rows = LeaderboardStore(board).rows(most_listed=MOST_LISTED)
    records, payload = [], []
    for row in rows:
        record = {
            "rank": row.rank or None,
            **{name: getattr(row, name) for name in _PLAIN},
            "split": row.split.value,
            **{task_column(task): score for task, score in row.task_scores.items()},
        }
        intervals = {task_column(task): interval for task, interval in row.task_intervals.items()}
        for name, interval in {"ood_avg": row.ood_avg_interval, **intervals}.items():
            record[f"{name}_low"], record[f"{name}_high"] = interval or (None, None)
        # A stored row leaves these out while they have their defaults; a program gets them for every row.
        added = {name: getattr(row, name) for name in ("regime", "partial", "tied", "not_apart_count")}
        remarks = {name: getattr(row, name) for name in _REMARKS}
        record |= {f"mean:{name}": value for name, value in row.means.items()}
        repeated = sorted(set(row.same_predictions.values()))
        records.append(record | added | {"same_predictions": repeated} | remarks)
        payload.append(
            row.model_dump(mode="json") | added | {"same_predictions": row.same_predictions} | remarks
        )
    text = board_text(rows, destination.is_on_screen) if destination.format == "table" else None
    if destination.format in ("markdown", "latex") and rows:
        text = board_document(rows, destination.format)
        destination = replace(destination, format="table")  # Which writes `text` as it is.
    empty = () if rows else ("rank", "model", "submitter", "ood_avg")
    destination.emit(Table.of(records, empty), payload=payload, text=text)
