"""The records of a leaderboard."""

from typing import Annotated, Any, Literal

from pydantic import Field

from emma.hashing import hash_json
from emma.outputs import Layout
from emma.primitives import Split
from emma.schemas.backbone import FIRST_FINGERPRINT_SCHEME
from emma.schemas.base import MAX_SEED, Interval, Manifest, Model, Text
from emma.schemas.formats import Since
from emma.schemas.run import Regime

UNRANKED = 0

Hold = Literal["copy", "returned", "labels"]
"""A row repeats a ranked row, has a withdrawn or disputed row's predictions, or looks like the labels."""

EntryKind = Literal[
    "open",
    "prereg",
    "unseal",
    "refusal",
    "score",
    "rescore",
    "attest",
    "close",
    "publish",
    "rekey",
    "restore",
    "admit",
    "init",
    "note",
    "withdraw",
]


class LeaderboardRow(Model):
    """One scored submission, as a leaderboard shows it. Intervals are 95% intervals."""

    rank: int
    """`UNRANKED` (0) until the row is placed, and if it is incomplete, disputed, withdrawn or held."""
    model: str
    submitter: str
    task_scores: dict[str, float]
    """By task key, each in the unit of its own metric. On a board, an unranked axis is `<task>.<axis>`."""
    ood_avg: float | None
    """The mean normalized score of a complete row: 0 for the best constant answer, and 1 if perfect."""
    sim_real_gap: float | None
    """The mean over tasks of `RealResult.gap`, in points. None without scores on real recordings."""
    data_release_hash: str
    split: Split = Split.DEV
    submission_id: str = ""
    run_ids: list[str] = Field(default_factory=list)
    generators: list[str] = Field(default_factory=list)
    backbone_fingerprint: str | None = None
    pretrained_on_generator: bool = False
    complete: bool = True
    """Whether every task of the release was scored, on every fold of its primary axis."""
    rounded: bool = False
    """Set while the figures are the coarse ones that an open board shows of its holdout."""
    task_intervals: dict[str, Interval] = Field(default_factory=dict)
    ood_avg_interval: Interval | None = None
    sim_real_gaps: dict[str, float] = Field(default_factory=dict)
    operator: bool = False
    """Whether the submitter is one of those who run the board."""
    attempts: int = 0
    """How often this submitter has tried on this board, refusals included."""
    rescored_by: list[str] = Field(default_factory=list)
    disputed_by: list[str] = Field(default_factory=list)
    replayed_by: list[str] = Field(default_factory=list)
    not_apart_from: list[int] = Field(default_factory=list)
    """Ranks of the other rows whose `ood_avg` interval overlaps this one's, in order.

    Where there are over 50, the commands give the first and the last 25.
    """
    regime: Annotated[Regime, Since(2)] = "frozen"
    """The row is ranked among those of this regime only."""
    missing_folds: Annotated[dict[str, list[str]], Since(2)] = {}
    """By task key, the folds that were not predicted. Only a row that is not frozen can have any."""
    not_apart_count: Annotated[int, Since(3)] = 0
    """How many ranks `not_apart_from` has when it is whole."""
    tied: Annotated[bool, Since(3)] = False
    """Whether another row has the same rank."""
    same_predictions: Annotated[dict[str, str], Since(3)] = {}
    """By task key, the submission id of the earliest row that has the same predictions."""
    input: Annotated[str | None, Since(3)] = None
    """The rule and the settings by which scenes were fitted to the model."""
    untrained: Annotated[list[str], Since(4)] = []
    """The parts of the model that its submitter named as untrained."""
    means: Annotated[dict[str, float], Since(3)] = {}
    """As in `Scores`: by pillar, and for one antenna."""
    same_backbone: Annotated[str | None, Since(3)] = None
    """The submission id of an earlier row with this fingerprint: on this release, or under another name."""
    steward_notes: Annotated[list[str], Since(3)] = []
    withdrawn: Annotated[str | None, Since(3)] = None
    """Why the row was withdrawn, if it was."""
    label_matches: Annotated[list[str], Since(4)] = []
    """The tasks on which the predictions are all but the public labels."""
    held: Annotated[Hold | None, Since(4)] = None
    """Why a row that is complete and in good standing has no rank."""

    @property
    def partial(self) -> bool:
        """Whether a task was scored on only some of its folds. Such a row has no rank and no `ood_avg`."""
        return bool(self.missing_folds)


class PreRegistration(Manifest):
    """A submitter's declaration of one backbone and head seed, made before the holdout is unsealed."""

    layout = Layout("prereg.json", "(?!)")

    model_arch: Text
    training_config: Text
    declared_before_holdout_unseal: bool
    timestamp: str
    hash: str
    submitter: Text = ""
    backbone_fingerprint: str = ""
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    fingerprint_scheme: Annotated[str, Since(2)] = FIRST_FINGERPRINT_SCHEME
    fingerprint_parts: Annotated[dict[str, str], Since(2)] = {}
    """The hashes of the backbone's code, weights and options, as in `BackboneIdentity.parts`."""

    def compute_hash(self) -> str:
        """What `hash` must be: the hash of all other fields."""
        return hash_json(self.hashed("hash"))


class ReScoringLog(Manifest):
    """`rescoring.json`: what an auditor found on scoring a submission's predictions again."""

    layout = Layout("rescoring.json", r"rescoring\.log")

    submission_id: str
    scored_by: Text
    scores: dict[str, float]
    timestamp: str
    logs_uri: str
    """The name of the text log beside this file."""
    verdict: Literal["agree", "disagree", "tampered", "invalid"] = "agree"
    """`tampered` if a hash or signature failed, and `invalid` if anything else stopped the check."""
    data_release_hash: str = ""
    ood_avg: float | None = None
    differences: dict[str, tuple[Any, Any]] = Field(default_factory=dict)
    """(recorded, recomputed) for each figure that disagrees."""
    problem: str | None = None


class Policy(Model):
    """A board's rules. Keys are OpenSSH Ed25519 public keys, by their owner's name.

    `stewards` keep the holdout and sign its scores. If there is a `roster`, only those on it may submit.
    `operators` are those on the roster who also run the board, and so must pre-register. `quota` is the
    number of scored holdout submissions that each submitter gets; None sets no limit.
    """

    stewards: dict[str, str] = Field(default_factory=dict)
    roster: dict[str, str] = Field(default_factory=dict)
    operators: list[str] = Field(default_factory=list)
    quota: int | None = Field(default=None, ge=1, le=MAX_SEED)


class LedgerEntry(Manifest):
    """One line of `ledger.jsonl`. A copy of it is a submitter's receipt."""

    layout = Layout("receipt.json", "(?!)")

    index: int = Field(ge=0, le=MAX_SEED)
    previous: str | None
    """The hash of the entry before this one; None for the first."""
    kind: EntryKind
    timestamp: str
    body: dict[str, Any]
    files: dict[str, str] = Field(default_factory=dict)
    """The hashes of the files that the entry adds, by their path within the board."""
    withheld: dict[str, str] = Field(default_factory=dict)
    """Salted hashes of files that stay in the vault until the board closes."""
    signer: str | None = None
    """The OpenSSH public key whose `signature` is over `hash`; None for an unsigned entry."""
    hash: str = ""
    signature: str | None = None

    def compute_hash(self) -> str:
        """What `hash` must be: the hash of all other fields but the signature."""
        return hash_json(self.hashed("hash", "signature"))


class SiteManifest(Manifest):
    """`site.json`: the files of a board's web site."""

    layout = Layout("site.json", r"(models/)?[\w-]+\.html")

    head: str
    """The hash of the last ledger entry that the pages show."""
    files: list[str]

    def oldest_format(self) -> int:
        return 3


class AuditManifest(Manifest):
    """`audit.json`: the outcome of scoring a board's submissions again."""

    layout = Layout("audit.json", r"sub-\w+/rescoring\.(json|log)")

    head: str
    """The hash of the ledger's last entry at the time of the audit."""
    data_release_hash: str
    verdicts: dict[str, str]
    """Each `ReScoringLog.verdict`, by submission id, and with `retrace` each secret site's, by its file."""
