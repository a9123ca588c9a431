"""From a submission to a leaderboard row."""

import math
from dataclasses import dataclass, replace

from emma.datasets.release import Release
from emma.errors import HoldoutAccessError, InvalidInputError, PolicyError, ScoreMismatchError
from emma.leaderboard.validator import Folders, Subject, SubmissionValidator, ValidationReport, load_bundles
from emma.metrics import intervals
from emma.primitives import Split
from emma.schemas.base import Interval
from emma.schemas.board import UNRANKED, LeaderboardRow
from emma.schemas.run import Submission
from emma.schemas.scores import IntervalMethod, Scores
from emma.scoring import breakdowns
from emma.scoring.reading import LoadedBundle, differences
from emma.scoring.scorer import score_all
from emma.tasks.built_in import TASKS

_AVERAGE_DECIMALS = 2


@dataclass(frozen=True)
class ScoredSubmission:
    """A submission with its unrounded `scores`, and the release or vault whose labels gave them."""

    submission: Submission
    release: Release
    scores: Scores
    files: dict[str, bytes]
    """The submission as it was scored, by path within a board."""
    bundles: list[LoadedBundle]

    def files_to_post(self) -> dict[str, bytes]:
        """`files` and the breakdowns, such as scores by SNR, which only a board's page needs."""
        table = breakdowns.serialize((item.frame, item.predictions) for item in self.bundles)
        return self.files | {breakdowns_path(self.submission.submission_id): table}

    @property
    def row(self) -> LeaderboardRow:
        """The leaderboard row, unrounded and unranked."""
        return with_scores(_unscored_row(self.submission, self.release), self.scores)

    def claim_differences(self) -> dict[str, tuple[object, object]]:
        """The scores that the submitter's runs state wrongly, each as (stated, recomputed)."""
        stated = {task: value for run in self.submission.runs for task, value in run.task_metrics.items()}
        return differences(stated, {task: self.row.task_scores.get(task) for task in stated}, "run")


def _unscored_row(submission: Submission, release: Release) -> LeaderboardRow:
    backbone = submission.backbone
    return LeaderboardRow(
        rank=UNRANKED,
        model=submission.model_name,
        submitter=submission.submitter,
        task_scores={},
        ood_avg=None,
        sim_real_gap=None,
        data_release_hash=release.content_hash,
        split=submission.split,
        submission_id=submission.submission_id,
        run_ids=[run.run_id for run in submission.runs],
        generators=release.generators,
        backbone_fingerprint=backbone.fingerprint if backbone else None,
        pretrained_on_generator=submission.pretrained_on_generator
        or bool(backbone and backbone.pretrained_on_generator),
        regime=submission.regime,
        input=backbone.input_text if backbone else None,
        untrained=backbone.untrained if backbone else [],
    )


def scores_path(submission_id: str) -> str:
    """Where a submission's unrounded scores are published, within a board."""
    return f"scores/{submission_id}.json"


def breakdowns_path(submission_id: str) -> str:
    return f"scores/{submission_id}.parquet"


def with_scores(row: LeaderboardRow, scores: Scores) -> LeaderboardRow:
    """A copy of `row` that holds the unrounded figures and intervals of `scores`."""
    results = {str(task): result for task, result in scores.results.items()}
    return row.model_copy(
        update={
            "task_scores": {task: result.score for task, result in results.items()},
            "task_intervals": {task: result.interval for task, result in results.items() if result.interval},
            "sim_real_gaps": {task: result.real.gap for task, result in results.items() if result.real},
            "ood_avg": scores.ood_avg,
            "ood_avg_interval": scores.ood_avg_interval,
            "means": scores.means,
            "sim_real_gap": scores.sim_real_gap,
            "complete": scores.complete,
            "missing_folds": {task: r.missing_folds for task, r in results.items() if r.missing_folds},
            "rounded": False,
        }
    )


def rounded(row: LeaderboardRow, release: Release | None = None) -> LeaderboardRow:
    """What the public sees of a holdout `row` while the board is open.

    Scores are rounded so that they reveal little about the labels, intervals are rounded outwards, and
    sim-to-real gaps are left out. Tasks that are not built in need `release`.
    """

    def outward(interval: Interval, decimals: int) -> Interval:
        scale = 10**decimals
        ends = math.floor(interval[0] * scale) / scale, math.ceil(interval[1] * scale) / scale
        return round(ends[0], decimals), round(ends[1], decimals)

    decimals = {
        key: (release.task(key) if release else TASKS[key]()).public_decimals for key in row.task_scores
    }
    return row.model_copy(
        update={
            "task_scores": {task: round(value, decimals[task]) for task, value in row.task_scores.items()},
            "task_intervals": {
                task: outward(interval, decimals[task]) for task, interval in row.task_intervals.items()
            },
            "sim_real_gaps": {},
            "sim_real_gap": None,
            "ood_avg": None if row.ood_avg is None else round(row.ood_avg, _AVERAGE_DECIMALS),
            "ood_avg_interval": row.ood_avg_interval and outward(row.ood_avg_interval, _AVERAGE_DECIMALS),
            "means": {name: round(value, _AVERAGE_DECIMALS) for name, value in row.means.items()},
            "rounded": True,
        }
    )


def require_submission(subject: Subject) -> Submission:
    """The subject's manifest, which must be more than a set of bundles."""
    bundles = load_bundles(subject)
    if not isinstance(bundles.manifest, Submission):
        raise InvalidInputError(
            f"{bundles.folder} holds bundles, not a submission. Run `emma submit` on it first."
        )
    return bundles.manifest


@dataclass(frozen=True)
class CheckedSubmission:
    """A valid submission, of which all is known that needs no label."""

    submission: Submission
    release: Release
    bundles: list[LoadedBundle]

    @property
    def row(self) -> LeaderboardRow:
        """The row without its scores."""
        return _unscored_row(self.submission, self.release)

    def score(self, method: IntervalMethod = intervals.METHOD) -> ScoredSubmission:
        """Read the labels and score."""
        submission, folder = self.submission, f"submissions/{self.submission.submission_id}"
        bundles = [replace(item, frame=item.frame.within(self.release)) for item in self.bundles]
        scores = score_all(((item.frame, item.predictions) for item in bundles), method)
        files = {
            f"{folder}/{bundle.rows}": item.data
            for bundle, item in zip(submission.all_bundles, bundles, strict=True)
        }
        files[f"{folder}/{Submission.layout.manifest}"] = submission.to_bytes()
        files[scores_path(submission.submission_id)] = scores.to_bytes()
        return ScoredSubmission(submission, self.release, scores, files, bundles)


def require_no_stated_scores(submission: Submission) -> None:
    """On the holdout, telling a submitter whether a guessed score is right would reveal labels."""
    if submission.split is Split.HOLDOUT and any(
        run.task_metrics or run.all_results for run in submission.runs
    ):
        raise PolicyError("A holdout submission states no scores. Make its run with `emma predict`.")


def require_true_claims(scored: ScoredSubmission) -> None:
    """Refuse runs that state other scores than their predictions give."""
    if wrong := scored.claim_differences():
        raise ScoreMismatchError(
            f"The submission states scores that its predictions do not give: {', '.join(wrong)}."
        )


class HoldoutScorer:
    """Scores stored predictions: on DEV with a release as `data`, on HOLDOUT with the vault.

    `real` are the imported counterparts that submissions were also scored on.
    """

    def __init__(self, data: Folders, real: Folders = ()) -> None:
        self.validator = SubmissionValidator(data, real)

    def score(self, submission: Subject) -> LeaderboardRow:
        """The submission's unrounded, unranked row, after the checks of `accept`."""
        return self.accept(submission).row

    def accept(self, subject: Subject) -> ScoredSubmission:
        """Like `recompute`, and refuses stated scores that are wrong, or any at all on the holdout."""
        bundles = load_bundles(subject)
        require_no_stated_scores(require_submission(bundles))
        require_true_claims(scored := self.recompute(bundles))
        return scored

    def recompute(self, subject: Subject, method: IntervalMethod = intervals.METHOD) -> ScoredSubmission:
        """Validate and score a submission, whatever scores it states itself."""
        bundles = load_bundles(subject)
        return checked(require_submission(bundles), self.validator.validate(bundles)).score(method)


def require_labels(release: Release) -> None:
    if release.is_blind:
        raise HoldoutAccessError(
            f"{release.folder} is a blind pack and has no labels. Scoring needs the vault."
        )


def checked(submission: Submission, report: ValidationReport) -> CheckedSubmission:
    """Join a submission to the faultless report on it."""
    require_labels(report.release)
    if not submission.submission_id:
        # One that was put together in Python gets names that hold anywhere, and an id.
        stored = [replace(item.bundle, rows=f"{item.frame.key}.parquet") for item in report.bundles]
        main = len(submission.prediction_bundles)
        update = {
            "prediction_bundles": stored[:main],
            "real_bundles": stored[main:],
            "data_release_hash": report.release.content_hash,
        }
        submission = submission.model_copy(update=update)
        submission.submission_id = submission.compute_id()
    return CheckedSubmission(submission, report.release, report.bundles)
