"""`emma submit`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emma_cli import options
from emma_cli.output import show
from emma_cli.views import show_posted

if TYPE_CHECKING:
    from emma.schemas import Submission

log = logging.getLogger("emma")


def _public_words(submission: "Submission") -> dict[str, str]:
    """What a submission says of its maker, the model and the machine."""
    backbone = submission.backbone
    words = {"name": submission.model_name, "submitter": submission.submitter}
    words |= {"provenance": submission.model_provenance, "backbone": backbone.name if backbone else ""}
    groups = {
        "options": backbone.choices if backbone else {},
        "links": submission.links,
        "platform": submission.runs[0].platform,
    }
    words |= {name: ", ".join(map("=".join, group.items())) for name, group in groups.items()}
    return {name: text for name, text in words.items() if text}


@click.command(
    "submit",
    epilog=options.example(
        "emma submit bundles --name classical --submitter me -o submission --data data --board board"
    ),
)
@click.argument("bundles", type=options.PATH)
@click.option("--name", required=True, help="The model's name on the board.")
@options.submitter(required=True)
@click.option(
    "--provenance", help="Training configuration, commit or checkpoint; the backbone's identity by default."
)
@click.option(
    "--link",
    "links",
    metavar="LABEL=URL",
    multiple=True,
    callback=options.pairs,
    help="Such as paper=https://..., for a board's site. Repeatable.",
)
@click.option(
    "--pretrained-on-generator",
    is_flag=True,
    help="Declare that the backbone saw scenes from EMMA's generator.",
)
@click.option(
    "--prereg",
    "pre_registration_id",
    metavar="ID",
    help="The id that `emma prereg` printed. Operators need one.",
)
@options.key("Your signing key, where the board has a roster.")
@options.data("Validate against this release, blind pack or vault.", required=False, multiple=True)
@options.board(required=False, help="Also score it on this board, as `emma score` does.")
@options.real
@options.receipt
@options.output("The submission's folder.", "SUBMISSION")
@options.as_json
def command(
    board: Path | None, real: tuple[Path, ...], receipt: Path | None, as_json: bool, **arguments: Any
) -> None:
    """Make a self-contained submission, and optionally score it."""
    from emma.leaderboard import LeaderboardStore, create_submission

    if board and not arguments["data"]:
        raise click.UsageError("--board needs --data to score against.")
    submission = create_submission(**arguments)
    log.info("This becomes public, with the predictions and scores:")
    for name, text in _public_words(submission).items():
        log.info("  %s: %s", name, text)
    if board:
        posted = LeaderboardStore(board).add(
            arguments["output"], arguments["data"], real=real, key=arguments["key"]
        )
        show_posted(posted, receipt, as_json)
    else:
        show(submission, as_json, f"{submission.submission_id} is in {arguments['output']}")
