"""`emma board`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emma.text import printable
from emma_cli import options
from emma_cli.board_views import board_text
from emma_cli.output import show
from emma_cli.views import show_receipt

if TYPE_CHECKING:
    from emma.board.inbox import Review

_folder = click.argument("board", type=options.PATH, metavar="DIR", envvar="EMMA_BOARD")
_key = options.key("A steward's key, where the board is signed.")
_row = click.argument("submission_id", metavar="ID")


@click.group("board", epilog=options.example("emma board init board --data data"))
def command() -> None:
    """Run a public board by pull request, with a web site."""


@command.command("init", epilog=options.example("emma board init board --data data air"))
@_folder
@click.argument("more", type=options.PATH, nargs=-1, metavar="[DATA]...")
@options.data("A release to rank; more may follow it.", required=False, multiple=True)
@options.real
@click.option("--title", help="The heading of the site and the guide.")
@click.option("--repository", metavar="URL", help="Where the board is hosted, for the site to link to.")
@click.option(
    "--install",
    metavar="REQUIREMENT",
    help="How pip gets EMMA, such as git+https://HOST/emma@COMMIT. By default, where it came from.",
)
@_key
@options.as_json
def init(data: tuple[Path, ...], more: tuple[Path, ...], as_json: bool, **arguments: Any) -> None:
    """Pin releases, and write their labels, a guide and a CI workflow.

    Run it again to add a release, or on an existing board.
    """
    from emma.board import init

    setup = init(data=[*data, *more], **arguments)
    lines = [
        f"{pin.name}  {pin.data_release_hash}" + "  (counterpart)" * pin.is_counterpart for pin in setup.pins
    ]
    show(setup, as_json, *lines, f"Submit into {arguments['board'] / 'inbox'}, as the guide beside it says.")


def _show(review: "Review", as_json: bool, summary: str) -> None:
    ids = set(review.added.values())
    rows = [row for row in review.rows if row.submission_id in ids]
    if rows and not as_json:
        click.echo(board_text(rows, sys.stdout.isatty(), review.rows))
    refused = {name: f"{type(error).__name__}: {error}" for name, error in review.refused.items()}
    counts = f"{len(rows):,} new, {len(refused):,} refused."
    show({"added": review.added, "refused": refused, "rows": rows}, as_json, f"{counts} {summary}")


@command.command("check", epilog=options.example("emma board check board"))
@_folder
@click.option("--since", metavar="COMMIT", help="Refuse commits after this one, but for one new submission.")
@options.as_json
def check(board: Path, since: str | None, as_json: bool) -> None:
    """Validate the inbox, and print the rows that it would add."""
    from emma.board import check

    review = check(board, since)
    _show(review, as_json, "Nothing was written.")
    review.raise_any()


@command.command("update", epilog=options.example("emma board update board"))
@_folder
@_key
@options.as_json
def update(board: Path, key: Path | None, as_json: bool) -> None:
    """Score the inbox, and build DIR/site.

    A submission that is refused is named, and does not make the command fail.
    """
    from emma.board import update

    review = update(board, key)
    for name, error in review.refused.items():
        click.echo(printable(f"Refused inbox/{name}: {type(error).__name__}: {error}", keep="\n"), err=True)
    _show(review, as_json, f"The site is in {board / 'site'}.")


@command.command(
    "note", epilog=options.example("emma board note ID --board board --reason 'Saw dev scenes.'")
)
@_row
@options.board()
@click.option("--reason", required=True, metavar="TEXT", help="What is shown beside the row.")
@_key
@options.receipt
@options.as_json
def note(board: Path, receipt: Path | None, as_json: bool, **arguments: Any) -> None:
    """Put a steward's note beside a row. ID may be cut to six digits."""
    from emma.leaderboard import LeaderboardStore

    entry = LeaderboardStore(board).note(**arguments)
    show_receipt(entry, receipt, as_json, entry.body, f"{entry.body['submission_id']} has the note.")


@command.command(
    "withdraw", epilog=options.example("emma board withdraw ID --board board --reason 'Wrong weights.'")
)
@_row
@options.board()
@click.option("--reason", required=True, metavar="TEXT", help="Why; the ledger and the site keep it.")
@_key
@options.receipt
@options.as_json
def withdraw(board: Path, receipt: Path | None, as_json: bool, **arguments: Any) -> None:
    """Take a row out of the ranking for good. It stays in the ledger."""
    from emma.leaderboard import LeaderboardStore

    entry = LeaderboardStore(board).withdraw(**arguments)
    show_receipt(entry, receipt, as_json, entry.body, f"{entry.body['submission_id']} is withdrawn.")
