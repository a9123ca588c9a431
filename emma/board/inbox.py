"""Scoring a board's inbox, on trial or for good, and what a pull request may change there."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from emma.board.commands import INBOX
from emma.errors import EmmaError, InvalidInputError, OutputError, PluginError, PolicyError, UsageError
from emma.files import StrPath
from emma.leaderboard.keys import Key, SigningKey
from emma.leaderboard.ledger import TrialLedger
from emma.leaderboard.ranking import MOST_LISTED
from emma.leaderboard.rules import BoardState
from emma.leaderboard.scorer import HoldoutScorer
from emma.leaderboard.store import LeaderboardStore
from emma.leaderboard.submissions import Bundles, load_bundles
from emma.outputs import DESKTOP_LITTER
from emma.primitives import Split
from emma.schemas.board import LeaderboardRow

_PLAIN_FILES = ("100644", "100755")
_RULE = f"A pull request adds one new folder to {INBOX}/, and nothing else."


@dataclass(frozen=True)
class Review:
    """What became of the inbox's folders, each by its name. Those that were scored earlier are left out."""

    added: dict[str, str]
    """The submission ids of the new rows."""
    refused: dict[str, EmmaError]
    rows: list[LeaderboardRow]
    """The whole board, with the new rows."""

    def raise_any(self) -> None:
        """Raise an error of the first refusal's class, with the cause of each."""
        if self.refused:
            causes = (f"{INBOX}/{name}: {error}" for name, error in self.refused.items())
            raise type(next(iter(self.refused.values())))("\n".join(causes))


def check(board: StrPath, since: str | None = None) -> Review:
    """What `update` would do. Nothing is written.

    With `since`, a git revision, the commits after it must add one new submission and nothing else, and only
    that one is checked.
    """
    store = LeaderboardStore(TrialLedger(board))
    only = [_added_folder(Path(board), since)] if since is not None and Path(board).is_dir() else []
    if not store.ledger.verify().setup:
        raise InvalidInputError(f"{board} has no inbox. `emma board init` makes one.")
    with store.ledger.writing() as state:
        review = _score(store, state, None, only or _waiting(store))
    for name in {*only} - {*review.added, *review.refused}:
        review.refused[name] = PolicyError("This submission is on the board already.")
    return review


def update(board: StrPath, key: Key | None = None) -> Review:
    """Score the inbox in the order of its folders' names, and build the site.

    A submission that is refused does not stop the others. `key` is a steward's, where the board is signed.
    """
    from emma.board.site.building import build_site

    store = LeaderboardStore(board)
    store.ledger.verify()
    with store.ledger.writing() as state:
        review = _score(store, state, state.signer(key), _waiting(store) if state.setup else [])
        build_site(store, state, review.rows)
    return review


def _waiting(store: LeaderboardStore) -> set[str]:
    return {path.name for path in (store.ledger.folder / INBOX).glob("[!.]*")} - DESKTOP_LITTER


def _read(folder: Path, state: BoardState) -> Bundles:
    if folder.is_symlink() or not folder.is_dir():
        raise InvalidInputError("This is not a folder that `emma submit` wrote.")
    found = {path.name: path for path in folder.iterdir() if path.name not in DESKTOP_LITTER}
    for name, path in found.items():
        if path.is_symlink() or not path.is_file():
            raise InvalidInputError(f"{name} is not a plain file. Give what `emma submit` wrote.")
    bundles = load_bundles(folder)
    submission = bundles.require_submission()
    if extra := found.keys() - {submission.layout.manifest, *(item.rows for item in submission.all_bundles)}:
        raise InvalidInputError(f"{min(extra)} is not part of the submission, so remove it.")
    if submission.split is not Split.DEV:
        raise PolicyError("The inbox is public, so it takes predictions on dev only.")
    held = {pin.data_release_hash for pin in state.pins if pin.is_counterpart}
    if lacking := {str(item.real_release_hash) for item in submission.real_bundles} - held:
        raise PolicyError(f"The board holds no counterpart {min(lacking)[:80]}. Evaluate without --real.")
    return bundles


def _score(
    store: LeaderboardStore, state: BoardState, signer: SigningKey | None, names: Iterable[str]
) -> Review:
    board, added, refused = store.ledger.folder, dict[str, str](), dict[str, EmmaError]()
    scorer = HoldoutScorer(
        [board / pin.folder for pin in state.pins if not pin.is_counterpart],
        [board / pin.folder for pin in state.pins if pin.is_counterpart],
    )
    for name in sorted(names):
        try:
            bundles = _read(board / INBOX / name, state)
        except EmmaError as error:
            refused[name] = error
            continue
        submission = bundles.require_submission()
        if submission.submission_id in state.scorings and submission.compute_id() == submission.submission_id:
            continue
        state.require_steward(signer.public if signer else None)
        try:
            entry, is_new = store.post(state, bundles, scorer, signer)
        except (OutputError, PluginError):  # Faults of this machine.
            raise
        except EmmaError as error:
            refused[name] = error
        else:
            if is_new:
                added[name] = entry.body["row"]["submission_id"]
    return Review(added, refused, store.rows(state, most_listed=MOST_LISTED))


def _git(board: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=board, capture_output=True)
    except OSError as error:
        raise UsageError(f"--since needs git: {error.strerror}.") from error
    if done.returncode:
        raise UsageError(
            f"--since needs a commit of the repository of {board}. {os.fsdecode(done.stderr).strip()}"
        )
    return os.fsdecode(done.stdout)


def _added_folder(board: Path, since: str) -> str:
    """The name of the folder that the commits after `since` add to the inbox. Any other change is refused."""
    base = _git(board, "rev-parse", "--verify", "--end-of-options", f"{since}^{{commit}}").strip()
    inbox = _git(board, "rev-parse", "--show-prefix").rstrip("\n") + f"{INBOX}/"
    options = ("--raw", "-z", "--no-renames", "--no-relative", "--ignore-submodules=none")
    fields = _git(board, "diff", *options, f"{base}...HEAD").split("\0")
    names = set()
    for change, path in zip(fields[:-1:2], fields[1::2], strict=True):
        _, mode, _, _, status = change.split()
        name, _, file = path.removeprefix(inbox).partition("/")
        if status != "A":
            raise PolicyError(f"This {'removes' if status == 'D' else 'changes'} {path}. {_RULE}")
        if not path.startswith(inbox) or not file or name.startswith("."):
            raise PolicyError(f"This adds {path}. {_RULE}")
        if mode not in _PLAIN_FILES:
            raise PolicyError(f"{path} is a link, not a file. {_RULE}")
        names.add(name)
    if len(names) != 1:
        raise PolicyError(f"This adds {len(names)} folders since {since}. {_RULE}")
    (name,) = names
    earlier = _git(board, "ls-tree", "-z", "--name-only", base, f"{INBOX}/").split("\0")
    # Some file systems ignore letter case.
    if f"{INBOX}/{name}".casefold() in map(str.casefold, earlier):
        raise PolicyError(f"{INBOX}/{name} exists already, so choose another name. {_RULE}")
    return name
