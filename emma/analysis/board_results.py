"""The table of results of a board."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from emma.analysis.results import AVERAGE, Model, Posting, Result, Results, Setting
from emma.datasets.release import Release
from emma.leaderboard import wording
from emma.leaderboard.rules import BoardState
from emma.leaderboard.store import LeaderboardStore
from emma.schemas.board import LeaderboardRow
from emma.schemas.run import is_imported
from emma.schemas.scores import track_title
from emma.schemas.suites import release_name


def read_board(
    store: LeaderboardStore,
    state: BoardState,
    rows: Sequence[LeaderboardRow],
    releases: Mapping[str, Release],
) -> Results:
    """The results of a board's `rows`, as far as the public may see them. `releases` are by their hash."""
    by_id, models = {row.submission_id: row for row in rows}, []
    for row in rows:
        details, results = store.published_results(state, row), {}
        if row.ood_avg is not None:
            results[AVERAGE] = Result(task=AVERAGE, score=row.ood_avg, interval=row.ood_avg_interval)
        for task, score in row.task_scores.items():
            results[task] = Result(
                task=task,
                score=score,
                interval=row.task_intervals.get(task),
                details=details.get(task),
                sim_real_gap=row.sim_real_gaps.get(task),
            )
        submission = store.published_submission(state, row.submission_id)
        setting = board_setting(state, row.data_release_hash, releases.get(row.data_release_hash))
        model = Model(
            name=row.model,
            setting=replace(setting, split=row.split, regime=row.regime, is_real=is_imported(row.generators)),
            results=results,
            means=row.means,
            tracks={
                track: Result(task=track_title(track), score=own.mean, interval=own.interval)
                for track, own in wording.shown_tracks(row).items()
            },
            fingerprint=row.backbone_fingerprint,
            pretrained_on=row.pretrained_on,
            seen=row.seen,
            runs=submission.runs if submission else (),
            posting=Posting(
                row=row,
                remarks=wording.remarks(row, by_id),
                submission=submission,
                slices=store.published_breakdowns(state, row.submission_id),
            ),
        )
        models.append(model)
    return Results(models)


def board_setting(state: BoardState, release_hash: str, release: Release | None) -> Setting:
    """That of a board's frozen models on the dev split of a release."""
    name = release.name if release else release_name(release_hash)
    pin = state.ranked_releases.get(release_hash)
    return Setting(
        release_hash=release_hash,
        release_name=pin.name if pin else name,
        release=release,
        is_real=bool(release and is_imported(release.generators)),
    )
