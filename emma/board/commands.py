"""The shell lines that a board's guide and site show. They run in a clone of the board.

Data, runs and models go beside the clone, so that `git add` cannot take them in.
"""

import re
import shlex
from collections.abc import Iterable, Sequence

from emma.files import REFERENCE
from emma.hashing import short
from emma.schemas.board import LeaderboardRow, Pin, Setup
from emma.schemas.run import Submission
from emma.schemas.suites import suite_of
from emma.text import printable

INBOX = "inbox"
MODEL = """\
import torch


class Spectrum:
    pretrained_on = ["nothing"]

    def encode(self, iq):
        signal = torch.complex(iq[:, 0], iq[:, 1])
        power = torch.fft.fft(signal).abs().square().mean(0)
        bands = torch.adaptive_avg_pool1d(power[None], 64)[0]
        return (bands + 1e-9).log()
"""
"""The `model.py` that the lines of `submit` evaluate."""


def _line(*words: str) -> str:
    return shlex.join(map(printable, words))


def install(setup: Setup) -> str:
    # With a slash, pip takes the placeholder for a path, and never looks it up as a package's name.
    return _line("pip", "install", setup.source or "PATH/TO/EMMA")


def suite(pin: Pin) -> str | None:
    """The name by which any command makes this release, if it is a built-in suite."""
    return pin.command[-1] if pin.command and not pin.command[-1].endswith(".yaml") else None


def _data(pin: Pin) -> str:
    return suite(pin) or f"../{pin.name}"


def get(pin: Pin) -> str | None:
    """None for a suite, which needs no command, and for imported recordings, which have none."""
    return _line("emma", *pin.command, "-o", _data(pin)) if pin.command and not suite(pin) else None


def submit(pin: Pin) -> list[str]:
    """From the default branch to a pushed one with a submission, and back."""
    run, branch = f"../run-{pin.name}", f"my-model-{pin.name}"
    folder = f"{INBOX}/me-{branch}"
    return [
        _line("emma", "eval", "--data", _data(pin), "--backbone", "../model.py:Spectrum", "-o", run),
        f"git switch -c {branch}",
        f"emma submit {run} --name my-model --submitter me --link code=https://example.org -o {folder}",
        "emma board check .",
        f"git add {folder}",
        f'git commit -m "Add my-model on {pin.name}"',
        f"git push origin {branch}",
        "git switch -",
    ]


def evaluate_reference(reference: str, backbone: str) -> list[str]:
    """For a `reference` such as `ref:air-2/classical`."""
    data = reference.removeprefix(REFERENCE).partition("/")[0]
    return [
        _line("emma", "eval", "--data", data, "--backbone", backbone, "-o", "../reference"),
        _line("emma", "compare", "../reference", reference),
    ]


def _counterparts(submissions: Iterable[Submission], pins: Sequence[Pin] = ()) -> list[str]:
    """The options for those recordings of twins that the board does not hold. The stewards have them."""
    hashes = {str(bundle.real_release_hash) for own in submissions for bundle in own.real_bundles}
    hashes -= {pin.data_release_hash for pin in pins if pin.is_counterpart}
    return [f"--real=../real-{short(digest, 8)}" for digest in sorted(hashes)]


def audit(submissions: Iterable[Submission]) -> str:
    """For a closed board with these `submissions`."""
    return _line("emma", "audit", ".", *_counterparts(submissions), "-o", "../audit")


def reproduce(row: LeaderboardRow, submission: Submission, pins: Sequence[Pin]) -> list[str]:
    """Score the stored predictions again, and for a frozen backbone make them again from the samples."""
    hashes = {bundle.real_release_hash for bundle in submission.real_bundles}
    pin = {p.data_release_hash: p for p in pins if not p.is_counterpart}.get(row.data_release_hash)
    real = [p for p in pins if p.is_counterpart and p.data_release_hash in hashes]
    stored = f"submissions/{row.submission_id}"
    elsewhere = suite_of(row.data_release_hash) or "../data"
    labels = [f"--data={pin.folder if pin else elsewhere}", *(f"--real={own.folder}" for own in real)]
    unheld = _counterparts([submission], pins)
    options = [*labels, *unheld, "--board=.", "--by=me", "--no-record"]
    lines = [_line("emma", "rescore", stored, *options, "-o", "../audit")]
    if not (backbone := submission.backbone) or row.regime != "frozen":
        return lines
    chosen = {"--rank-layer": backbone.rank_layer, "--weights": backbone.weights}
    # A saved network or a factory's file is known by its name alone, and is the submitter's to hand out.
    is_file = re.search(r"(?i)\.(py:\w+|onnx|pt2|ts)$", backbone.name)
    words = [
        f"--data={_data(pin) if pin else elsewhere}",
        *(f"--real={_data(own)}" for own in real),
        *unheld,
        f"--backbone={'../' if is_file else ''}{backbone.name}",
        *(["--checkpoint=../checkpoint"] if backbone.checkpoint_hash else []),
        *(f"--option={name}={value}" for name, value in backbone.options.items()),
        *(f"--input={name}={value}" for name, value in backbone.input_settings.items()),
        *(f"--untrained={part}" for part in backbone.untrained),
        *(f"{flag}={value}" for flag, value in chosen.items() if value),
    ]
    getting = filter(None, map(get, [*filter(None, [pin]), *real]))
    return [*lines, *getting, _line("emma", "replay", stored, *words, "-o", "../replay")]
