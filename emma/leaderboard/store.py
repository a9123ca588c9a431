"""A board: adding submissions to its ledger, and deriving ranks from it."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, get_args

from emma.datasets.release import Release
from emma.errors import (
    EmmaError,
    HoldoutAccessError,
    IntegrityError,
    InvalidInputError,
    PluginError,
    TaskNotReleased,
    UnknownTaskError,
)
from emma.files import StrPath
from emma.leaderboard import ranking
from emma.leaderboard.keys import Key, SigningKey
from emma.leaderboard.ledger import Ledger, is_intact, withhold
from emma.leaderboard.rules import BoardState
from emma.leaderboard.scorer import (
    CheckedSubmission,
    HoldoutScorer,
    breakdowns_path,
    checked,
    require_labels,
    rounded,
    scores_path,
    track_fields,
    with_scores,
)
from emma.leaderboard.submissions import Bundles, Folders, Subject, is_genuine, load_bundles
from emma.leaderboard.wording import repeat_notes
from emma.metrics import intervals
from emma.primitives import Split
from emma.schemas import board as bodies
from emma.schemas.board import EntryKind, LeaderboardRow, LedgerEntry, Policy
from emma.schemas.pretraining import GENERATOR, joined
from emma.schemas.run import Regime, Submission
from emma.schemas.scores import Scores, TaskResult
from emma.scoring import breakdowns
from emma.scoring.scorer import with_tracks
from emma.text import name_key

RELEASE_FILE = "release/release.json"
"""Where a sealed board keeps the manifest of its release."""
_FEWEST_DIGITS = 6

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Posted:
    """A submission's place on a board, and the ledger entry that proves it."""

    row: LeaderboardRow
    """As the public sees it."""
    receipt: LedgerEntry
    is_new: bool
    """False if the submission had been scored before."""


class LeaderboardStore:
    """Posts submissions to the board in the folder `board`, and reads its rows."""

    def __init__(self, board: StrPath | Ledger) -> None:
        self.ledger = board if isinstance(board, Ledger) else Ledger(board)

    def add(
        self, submission: Subject, data: Folders, *, real: Folders = (), key: Key | None = None
    ) -> Posted:
        """Score a submission as HoldoutScorer does, and record it, signed by the steward's `key`.

        The first DEV submission starts the board. A repeat changes nothing, except that it brings back
        withheld files which the vault has lost. A fault of the submission is recorded as a refusal, and then
        raised. One of the data, key or board records nothing.
        """
        bundles, signer = load_bundles(submission), SigningKey.load(key) if key else None
        manifest, scorer = bundles.require_submission(), HoldoutScorer(data, real)
        if not self.ledger.path.exists():
            if manifest.split is Split.HOLDOUT:
                raise HoldoutAccessError(
                    f"{self.ledger.folder} is not the board that this holdout was sealed on."
                )
            scorer.accept(bundles)  # No board is started for a submission that cannot be scored.
        with self.ledger.writing(create=True) as state:
            if not state.records:
                policy = Policy(stewards={signer.name: signer.public} if signer else {})
                self.ledger.append(state, "open", bodies.Opening(policy=policy), signer)
            signer = signer if state.is_signed else None
            state.require_open()
            state.require_steward(signer.public if signer else None)
            entry, is_new = self.post(state, bundles, scorer, signer)
        rows = {row.submission_id: row for row in self.rows(state, most_listed=ranking.MOST_LISTED)}
        row = rows[entry.body["row"]["submission_id"]]
        for note in repeat_notes(row, rows):
            log.warning("%s has the %s, and its row says so.", row.model, note)
        return Posted(row, entry, is_new)

    def post(
        self, state: BoardState, bundles: Bundles, scorer: HoldoutScorer, signer: SigningKey | None
    ) -> tuple[LedgerEntry, bool]:
        """Within `ledger.writing`: the submission's entry, and whether it is new.

        Whatever can refuse a holdout submission comes before `score`, the first to read a label.
        """
        manifest = bundles.require_submission()

        @contextmanager
        def submitters_fault(kind: type[EmmaError] = EmmaError) -> Iterator[None]:
            try:
                yield
            except kind as error:
                self._record_refusal(state, manifest, error, signer)
                raise

        with submitters_fault():
            state.require_release(manifest.data_release_hash or state.data_release_hash or "")
        release = scorer.validator.release_for(manifest)
        wanted = state.data_release_hash or manifest.data_release_hash or release.content_hash
        if release.content_hash != wanted:
            raise IntegrityError(
                f"{release.folder} holds another release ({release.content_hash}) than the one that this "
                f"submission is for ({wanted}). Nothing was recorded; score it again with the right --data."
            )
        require_labels(release)
        with submitters_fault(TaskNotReleased):
            report = scorer.validator.check(bundles)
        with submitters_fault():
            report.faults.raise_any()
            valid = checked(manifest, report)
            earlier = state.scorings.get(valid.submission.submission_id)
            if not earlier:
                valid.require_no_stated_scores()
                state.check_scoring(body := _scoring_record(valid))
                state.require_distinct([manifest.submitter])
        if earlier:
            self._restore(state, valid, signer)
            return earlier[0], False

        scored = valid.score()
        body.likeness = ranking.likeness_of(scored)
        if manifest.split is Split.HOLDOUT:
            body.row, withheld = rounded(scored.row, release), withhold(release, scored.files())
            return self.ledger.append(state, "score", body, signer, withheld=withheld), True
        with submitters_fault():
            scored.require_true_claims()
        body.row = scored.row
        return self.ledger.append(state, "score", body, signer, scored.files()), True

    def _restore(self, state: BoardState, valid: CheckedSubmission, signer: SigningKey | None) -> None:
        name, recorded = valid.submission.submission_id, state.withheld
        entry, scoring = state.scorings[name]
        lost = [file for file in entry.withheld if not is_intact(valid.release, file, recorded[file])]
        if not lost:
            return
        files = valid.score(scoring).files()
        hashes = withhold(valid.release, {file: files[file] for file in lost})
        # Another CPU or library version may give the same figures in other bytes.
        if changed := {file: digest for file, digest in hashes.items() if digest != recorded[file]}:
            restoration = bodies.Restoration(submission_id=name)
            self.ledger.append(state, "restore", restoration, signer, withheld=changed)
        log.info("Restored %d withheld files of %s in %s.", len(lost), name, valid.release.folder)

    def _record_refusal(
        self, state: BoardState, submission: Submission, error: EmmaError, signer: SigningKey | None
    ) -> None:
        name: str | None = submission.submitter
        if state.policy.roster:
            name = state.member_named(submission.signer) if is_genuine(submission) else None
        reason = type(error).__name__
        attempt = bodies.Attempt(submission_id=submission.compute_id(), submitter=name, reason=reason)
        if not state.entry_with("refusal", attempt):
            self.ledger.append(state, "refusal", attempt, signer)

    def note(self, submission_id: str, reason: str, key: Key | None = None) -> LedgerEntry:
        """Show a note beside a row, given its id or the start of it. A repeat returns the earlier entry."""
        return self._remark("note", submission_id, reason, key)

    def withdraw(self, submission_id: str, reason: str, key: Key | None = None) -> LedgerEntry:
        """Like `note`, and takes the row out of the ranking for good."""
        return self._remark("withdraw", submission_id, reason, key)

    def _remark(self, kind: EntryKind, typed: str, reason: str, key: Key | None) -> LedgerEntry:
        with self.ledger.writing() as state:
            signer = state.signer(key)
            state.require_steward(signer.public if signer else None)
            remark = bodies.Remark.build(submission_id=_whole_id(state, typed), reason=reason)
            return state.entry_with(kind, remark) or self.ledger.append(state, kind, remark, signer)

    def _published(self, state: BoardState, name: str) -> bytes | None:
        entry = state.publishers.get(name)
        return self.ledger.file(entry, name) if entry else None

    def published_scores(self, state: BoardState, submission_id: str) -> Scores | None:
        """A submission's unrounded scores; None while they are withheld."""
        data = self._published(state, scores_path(submission_id))
        return Scores.parse(data, self.ledger.folder / scores_path(submission_id)) if data else None

    def published_results(self, state: BoardState, row: LeaderboardRow) -> dict[str, TaskResult]:
        """A row's details, under the keys of its `task_scores`; empty while they are withheld."""
        scores = self.published_scores(state, row.submission_id)
        return {
            str(task) if task in row.task_scores else f"{task}.{result.axis}": result
            for task, result in (scores.results if scores else {}).items()
        }

    def published_submission(self, state: BoardState, submission_id: str) -> Submission | None:
        """None while it is withheld."""
        name = f"submissions/{submission_id}/{Submission.layout.manifest}"
        data = self._published(state, name)
        return Submission.parse(data, self.ledger.folder / name) if data else None

    def published_breakdowns(self, state: BoardState, submission_id: str) -> list[dict[str, Any]]:
        """A submission's scores by SNR and other slices; empty while they are withheld."""
        data = self._published(state, breakdowns_path(submission_id))
        return list(breakdowns.read(data).to_pylist()) if data else []

    def releases(self, state: BoardState) -> dict[str, Release]:
        """Those that the board holds, by hash: the pinned ones, or the one that it was sealed for."""
        paths = {pin.data_release_hash: pin.folder for pin in state.pins}
        if state.data_release_hash:
            paths[state.data_release_hash] = RELEASE_FILE
        return {digest: Release.open(self.ledger.folder / path) for digest, path in paths.items()}

    def _derive_tracks(self, state: BoardState, rows: dict[str, LeaderboardRow]) -> None:
        """Give the rows from before format 4 their tracks, where their release and scores are here."""
        earlier = {name: row for name, row in rows.items() if not row.task_tracks}
        releases = self.releases(state) if earlier else {}
        for name, row in earlier.items():
            release = releases.get(row.data_release_hash)
            if release and (scores := self.published_scores(state, name)):
                with suppress(PluginError, UnknownTaskError):  # A task of theirs is not installed here.
                    rows[name] = row.model_copy(update=track_fields(with_tracks(scores, release)))

    def _key_by_axis(self, state: BoardState, row: LeaderboardRow, scoring: bodies.Scoring) -> None:
        """Move each score of `row` that is not under its task's ranked axis to `<task>.<axis>`."""
        keys = {task: f"{task}.{axis}" for task, axis in scoring.other_axes.items()}
        if not (keys or row.complete):  # Before format 3, only the breakdowns named such an axis.
            named = {piece["task"] for piece in self.published_breakdowns(state, row.submission_id)}
            keys = {key.rpartition(".")[0]: key for key in named - row.task_scores.keys()}
        for name in (
            "task_scores",
            "task_intervals",
            "sim_real_gaps",
            "missing_folds",
            "task_tracks",
            "seen",
        ):
            setattr(row, name, {keys.get(task, task): value for task, value in getattr(row, name).items()})

    def rows(
        self, state: BoardState | None = None, *, most_listed: int | None = None
    ) -> list[LeaderboardRow]:
        """Every row, ranked within its split, release and regime: overall, and on each track.

        A row that lacks a task or a fold has no `ood_avg` here, since its mean could not be set beside the
        others. `most_listed` limits each row's `not_apart_from` to its two ends.
        """
        state = state or self.ledger.read()
        tried = [body.submitter for _, body in state.records if isinstance(body, bodies.Attempt)]
        tried += [scoring.row.submitter for _, scoring in state.scorings.values()]
        attempts = Counter(name_key(submitter) for submitter in tried if submitter)
        rows = {}
        for name, (_, scoring) in state.scorings.items():
            rows[name] = scoring.row.model_copy(deep=True)
            if scoring.row.rounded and state.secret and (scores := self.published_scores(state, name)):
                rows[name] = with_scores(rows[name], scores)
        self._derive_tracks(state, rows)
        for _, body in state.records:
            if isinstance(body, bodies.Check):
                rows[body.submission_id].seen.update(dict.fromkeys(body.memorized, "memorized"))
        for name, (_, scoring) in state.scorings.items():
            row = rows[name]
            if not row.complete:
                row.ood_avg = row.ood_avg_interval = None
            self._key_by_axis(state, row, scoring)
            row.pretrained_on = joined(row.pretrained_on, generator=bool(row.pretrained_on_generator))
            row.pretrained_on_generator = GENERATOR in row.pretrained_on if row.pretrained_on else None
            row.operator = row.submitter in state.policy.operators
            row.attempts, row.withdrawn = attempts[name_key(row.submitter)], state.withdrawals.get(name)
            row.rescored_by, row.replayed_by, row.disputed_by, row.steward_notes = [], [], [], []
        for (name, kind, checker), (_, check) in state.checks().items():
            row = rows[name]
            passed = row.rescored_by if kind == "rescore" else row.replayed_by
            names = passed if check.agrees else row.disputed_by
            if checker not in names:
                names.append(checker)
        postings = [(rows[name], entry, own.likeness) for name, (entry, own) in state.scorings.items()]
        ranking.mark_repeats(postings)
        ranking.hold_back(postings)
        ranking.mark_same_backbones(
            (rows[name], scoring.other_fingerprints.values()) for name, (_, scoring) in state.scorings.items()
        )
        for entry, body in state.records:
            if isinstance(body, bodies.Remark) and entry.kind == "note":
                rows[body.submission_id].steward_notes.append(body.reason)
        tables, places = defaultdict(list), _release_order(state, rows.values())
        for row in rows.values():
            regime = get_args(Regime).index(row.regime)
            tables[row.split is not Split.HOLDOUT, places[row.data_release_hash], regime].append(row)
        return [row for table in sorted(tables) for row in ranking.ranked(tables[table], most_listed)]


def _release_order(state: BoardState, rows: Collection[LeaderboardRow]) -> dict[str, int]:
    """Each release's place: the pinned ones, and then those with most rows, or else the earliest row."""
    counts = Counter[str]()
    for row in rows:
        counts[row.data_release_hash] += not row.withdrawn
    hashes = dict.fromkeys([*state.ranked_releases, *(digest for digest, _ in counts.most_common())])
    return {digest: place for place, digest in enumerate(hashes)}


def _whole_id(state: BoardState, typed: str) -> str:
    digits = typed.strip().lower().removeprefix("sub-")
    found = [name for name in state.scorings if name.startswith(f"sub-{digits}")]
    if len(digits) < _FEWEST_DIGITS or len(found) != 1:
        raise InvalidInputError(
            f"'{typed}' is not the id of one row of this board. Give at least its first {_FEWEST_DIGITS} "
            "digits, from `emma leaderboard --format csv` or the model's page."
        )
    return found[0]


def _scoring_record(valid: CheckedSubmission) -> bodies.Scoring:
    submission, backbone = valid.submission, valid.submission.backbone
    return bodies.Scoring(
        row=valid.row,
        submission_hash=submission.content_hash,
        submitter_key=submission.signer,
        submitter_signature=submission.signature,
        pre_registration_id=submission.pre_registration_id,
        seed=submission.runs[0].seed if submission.runs else None,
        other_fingerprints=backbone.other_fingerprints if backbone else {},
        fingerprint_parts=backbone.parts if backbone else {},
        interval_method=intervals.METHOD,
        other_axes={
            str(b.frame.task.key): str(b.frame.axis) for b in valid.bundles if not b.frame.is_primary
        },
    )
