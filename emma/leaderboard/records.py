"""The body of each kind of ledger entry."""

import re
from typing import Annotated

from pydantic import Field, StringConstraints

from emma.schemas.base import Identifier, Model, ShortText, Text
from emma.schemas.board import EntryKind, LeaderboardRow, Policy, PreRegistration
from emma.schemas.formats import Since
from emma.schemas.scores import IntervalMethod

DEFAULT_TITLE = "EMMA leaderboard"


class Opening(Model):
    """A board's first entry, which sets its rules."""

    policy: Policy
    data_release_hash: str | None = None
    """Set by `seal`. Such a board takes no other release."""
    recovery_key: Annotated[str | None, Since(2)] = None
    """The public half of a key that follows from the vault's secret. It can only replace a steward's key."""


class Unsealing(Model):
    """The end of pre-registration. `holdout_hash` identifies the blind pack that is then handed out."""

    holdout_hash: str


class Attempt(Model):
    """A submission that was refused. It counts among the submitter's attempts, but uses no quota."""

    submission_id: str
    submitter: Text | None
    """The key's owner where there is a roster; None if the key is not on it."""
    reason: str
    """The name of the error's class, without its message."""


class Likeness(Model):
    """What shows whether a submission's predictions were taken from another row, or from the labels."""

    hashes: dict[str, str]
    """By task key, whatever the file's order and encoding. Tasks with a constant answer are left out."""
    label_matches: list[str]
    """The tasks on which the predictions are all but the public labels."""
    needs_replay: bool
    """Whether they match so well that a copy of the labels is the likely cause."""


class Scoring(Model):
    """A scored submission's row, with all that the rules need in order to check it again."""

    row: LeaderboardRow
    """Unranked, and on the holdout rounded."""
    submission_hash: str
    submitter_key: Text | None = None
    submitter_signature: Text | None = None
    pre_registration_id: Text | None = None
    seed: int | None = None
    """The seed of the heads in the submission's first run."""
    other_fingerprints: Annotated[dict[str, str], Since(2)] = {}
    """The backbone's fingerprint by scheme, for pre-registrations that use another scheme than the row."""
    fingerprint_parts: Annotated[dict[str, str], Since(2)] = {}
    """The hashes of the backbone's code, weights and options, to tell which of them changed."""
    interval_method: Annotated[IntervalMethod, Since(2)] = "t-series"
    """How the row's intervals were computed, so that a re-scoring does the same."""
    other_axes: Annotated[dict[str, str], Since(3)] = {}
    """By task key, what was held out where that is not the task's ranked axis."""
    likeness: Annotated[Likeness | None, Since(4)] = None
    """None for a row that was posted before format 4, which keeps its rank whatever it repeats."""


class Check(Model):
    """Whether a re-scoring or a replay, made by the checker `by`, agrees with a submission's row."""

    submission_id: str
    by: Text
    agrees: bool


class KeyChange(Model):
    """New public keys for names that the policy already has."""

    stewards: dict[str, str]
    roster: dict[str, str]

    def oldest_format(self) -> int:
        return 2


class Admission(Model):
    """New names on the roster with their public keys, and which of them are operators."""

    roster: dict[ShortText, str]
    operators: list[str]

    def oldest_format(self) -> int:
        return 3


class Pin(Model):
    """A release whose labels the board holds, in `folder`."""

    name: Identifier
    data_release_hash: str
    is_counterpart: bool = False
    """Set for recordings that give other rows their sim-to-real gap, and have no table."""
    command: list[str] = Field(default_factory=list)
    """The words after `emma` that make the release, from within the board. None are known for an import."""

    @property
    def folder(self) -> str:
        return f"release/{self.name}"


class Setup(Model):
    """What `emma board init` was told. The pins add to earlier ones, and the rest replaces them."""

    title: ShortText
    repository: Text | None
    """Where contributors send their pull requests."""
    install: ShortText | None
    """What pip is given to install EMMA; None until that is known."""
    pins: list[Pin]

    @property
    def source(self) -> str | None:
        """`install`, unless it is only EMMA's name, under which anyone could publish a package."""
        is_by_name = re.fullmatch(r"(?i)\s*emma[-_.]+bench(?![\w.-])[^@]*", self.install or "")
        return None if is_by_name else self.install

    def oldest_format(self) -> int:
        return 3 if self.install else 4


class Remark(Model):
    """A steward's note on a row, or the reason for withdrawing it."""

    submission_id: str
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]

    def oldest_format(self) -> int:
        return 3


class Restoration(Model):
    """A scored submission's withheld files were lost, and derived again with other bytes."""

    submission_id: str

    def oldest_format(self) -> int:
        return 2


class Closing(Model):
    """The end of scoring. It publishes the vault's hexadecimal `secret`, from which the holdout follows."""

    secret: str


class Publication(Model):
    """The withheld files are now on the board. The entry's `files` list them, so the body is empty."""


BODIES: dict[EntryKind, type[Model]] = {
    "open": Opening,
    "prereg": PreRegistration,
    "unseal": Unsealing,
    "refusal": Attempt,
    "score": Scoring,
    "rescore": Check,
    "attest": Check,
    "close": Closing,
    "publish": Publication,
    "rekey": KeyChange,
    "restore": Restoration,
    "admit": Admission,
    "init": Setup,
    "note": Remark,
    "withdraw": Remark,
}
