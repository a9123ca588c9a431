"""The shell lines that a board's guide and site show. They run in a clone of the board.

Data, runs and bundles go beside the clone, so that `git add` cannot take them in.
"""

import shlex
from collections.abc import Sequence

from emma.schemas.board import LeaderboardRow, Pin, Setup
from emma.schemas.run import Submission
from emma.text import printable

INBOX = "inbox"


def _line(*words: str) -> str:
    return shlex.join(map(printable, words))


def install(setup: Setup) -> str:
    # With a slash, pip takes the placeholder for a path, and never looks it up as a package's name.
    return _line("pip", "install", setup.source or "PATH/TO/EMMA")


def get(pin: Pin) -> str | None:
    return _line("emma", *pin.command, "-o", f"../{pin.name}") if pin.command else None


def submit(pin: Pin) -> list[str]:
    folder = f"{INBOX}/me-my-model-{pin.name}"
    return [
        f"emma eval --data ../{pin.name} --backbone ../model.py:build -o ../run",
        "emma write ../run -o ../bundles",
        f"emma submit ../bundles --name my-model --submitter me --link code=https://example.org -o {folder}",
        "emma board check .",
        "git switch -c my-model",
        f"git add {folder}",
        'git commit -m "Add my-model"',
    ]


def reproduce(row: LeaderboardRow, submission: Submission, pins: Sequence[Pin]) -> list[str]:
    """Score the stored predictions again, and for a frozen backbone make them again from the samples."""
    hashes = {bundle.real_release_hash for bundle in submission.real_bundles}
    pin = {p.data_release_hash: p for p in pins if not p.is_counterpart}.get(row.data_release_hash)
    real = [p for p in pins if p.is_counterpart and p.data_release_hash in hashes]
    stored = f"submissions/{row.submission_id}"
    labels = [f"--data={pin.folder if pin else '../data'}", *(f"--real={own.folder}" for own in real)]
    lines = [_line("emma", "rescore", stored, *labels, "--board=.", "--by=me", "-o", "../audit")]
    if not (backbone := submission.backbone) or row.regime != "frozen":
        return lines
    chosen = {"--rank-layer": backbone.rank_layer, "--weights": backbone.weights}
    # A saved network or a factory's file is known by its name alone, and is the submitter's to hand out.
    is_file = "." in backbone.name and not backbone.commit
    words = [
        f"--data=../{pin.name if pin else 'data'}",
        *(f"--real=../{own.name}" for own in real),
        f"--backbone={'../' if is_file else ''}{backbone.name}",
        *(["--checkpoint=../checkpoint"] if backbone.checkpoint_hash else []),
        *(f"--option={name}={value}" for name, value in backbone.options.items()),
        *(f"--input={name}={value}" for name, value in backbone.input_settings.items()),
        *(f"{flag}={value}" for flag, value in chosen.items() if value),
    ]
    getting = filter(None, map(get, [*filter(None, [pin]), *real]))
    return [*lines, *getting, _line("emma", "replay", stored, *words, "-o", "../replay")]
