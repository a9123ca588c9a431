"""The places of a board's rows, and which have none because they repeat an earlier row or the labels."""

import json
import math
from bisect import bisect, insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from emma.leaderboard.ledger import salted_hash
from emma.leaderboard.scorer import ScoredSubmission
from emma.metrics.base import Array
from emma.metrics.intervals import half_width
from emma.primitives import Split, Track
from emma.schemas.board import UNRANKED, Hold, LeaderboardRow, LedgerEntry, Likeness
from emma.schemas.pretraining import holds_seen
from emma.schemas.scores import TrackScore
from emma.scoring.bundles import Predictions
from emma.scoring.estimates import Estimate

MOST_LISTED = 50
"""How many ranks the commands give in a row's `not_apart_from`. All would grow as the square of the rows."""
_NEAR_PERFECT = 0.99
_PERFECT = 0.999
_ROUNDING = 1e-5
"""How far a score moves, relatively, when its predictions are stored with fewer digits."""
_EXACT = 1e-11

Posting = tuple[LeaderboardRow, LedgerEntry, Likeness | None]


def _cells(predictions: Predictions) -> list[list[object]]:
    """Each fold's predictions, with numbers in single precision, and without the scenes that it skips."""
    columns = []
    for _, cells in sorted(predictions.items()):
        if cells.dtype == object:
            columns.append([cell for cell in cells if cell is not None])
        else:
            with np.errstate(over="ignore"):
                columns.append(cells[~np.isnan(cells)].astype(np.float32).tolist())
    return columns


def likeness_of(scored: ScoredSubmission) -> Likeness:
    """On the holdout it depends on no label, and its hashes are salted with the vault's secret."""
    is_public = scored.submission.split is Split.DEV
    salt = "" if is_public else scored.release.secret or ""
    hashes, label_matches, needs_replay = {}, [], False
    for item in scored.bundles:
        if item.frame.is_real:
            continue
        key, columns = item.frame.key, _cells(item.predictions)
        # Heads that find nothing in their embeddings all fall back to the same constant.
        if any(len(set(column)) > 1 for column in columns):
            hashes[key] = salted_hash(salt, key, json.dumps(columns).encode())
        normalized = scored.scores.results[item.frame.task.key].normalized
        if is_public and normalized >= _NEAR_PERFECT:
            label_matches.append(key)
            # A model can get every class right, but not every number, box or sentence.
            needs_replay |= normalized >= _PERFECT and item.frame.task.spec.label_kind != "class"
    needs_replay |= is_public and (scored.scores.ood_avg or 0) >= _NEAR_PERFECT
    return Likeness(hashes=hashes, label_matches=label_matches, needs_replay=needs_replay)


class _Outcome(NamedTuple):
    """Every row gets the same resamples, so a score with its interval fixes the outcome on each scene."""

    score: float
    low: float
    high: float
    submission_id: str

    def is_like(self, other: "_Outcome") -> bool:
        # Counts of right answers tie by chance, so an equal score needs an equal interval.
        is_tie = math.isclose(self.score, other.score, rel_tol=_EXACT)
        margin = (_EXACT if is_tie else _ROUNDING) * abs(self.score)
        return abs(self.low - other.low) <= margin and abs(self.high - other.high) <= margin


def _first_with(outcome: _Outcome, seen: list[_Outcome]) -> str:
    """The id of the first row with this outcome. A new one joins `seen`, which is sorted."""
    margin = _ROUNDING * abs(outcome.score)
    near = seen[bisect(seen, (outcome.score - margin,)) : bisect(seen, (outcome.score + margin, math.inf))]
    for other in near:
        if outcome.is_like(other):
            return other.submission_id
    insort(seen, outcome)
    return outcome.submission_id


def _hashes(posting: Posting, task: str) -> Iterator[str]:
    row, entry, likeness = posting
    if likeness:
        yield likeness.hashes[task]
    if file_hash := entry.files.get(f"submissions/{row.submission_id}/{task}.parquet"):
        yield file_hash


def mark_repeats(postings: Sequence[Posting]) -> None:
    """Fill in the `same_predictions` of the rows, which come oldest first."""
    origins: dict[Hashable, str] = {}
    outcomes: dict[Hashable, list[_Outcome]] = defaultdict(list)
    rows = {row.submission_id: row for row, _, _ in postings}
    for posting in postings:
        row, _, likeness = posting
        row.same_predictions, name = {}, row.submission_id
        for task, score in row.task_scores.items():
            place = (row.data_release_hash, row.split, task)
            low, high = row.task_intervals.get(task, (0, 0))
            found = []
            if likeness is None or task in likeness.hashes:
                found = [origins.setdefault((place, digest), name) for digest in _hashes(posting, task)]
                if not row.rounded and high - low > 1e-9 * abs(high):
                    found.append(_first_with(_Outcome(score, low, high, name), outcomes[place]))
            if high == 1:  # Two models that are all but perfect agree on their merits.
                found = [origin for origin in found if rows[origin].withdrawn and score != 1]
            if row.run_ids:
                found.append(origins.setdefault((place, *row.run_ids), name))
            if origin := next((origin for origin in found if origin != name), None):
                row.same_predictions[task] = _origin(rows[origin], task)


def _origin(row: LeaderboardRow, task: str) -> str:
    return row.same_predictions.get(task, row.submission_id)


def _is_equal(row: LeaderboardRow, likeness: Likeness, other: LeaderboardRow, track: Track | None) -> bool:
    """Whether `row`, which shares a task's predictions with `other`, adds nothing that counts on `track`."""
    if row.rounded:  # Rounded scores tie by chance.
        tasks = likeness.hashes.keys() & row.tasks_on(track)
        return all(_origin(row, task) == _origin(other, task) for task in tasks)
    ours, theirs = row.mean_on(track), other.mean_on(track)
    return bool(ours and theirs and abs(ours.mean - theirs.mean) <= _ROUNDING)


def hold_back(postings: Sequence[Posting]) -> None:
    """After `mark_repeats`, fill in the rows' `label_matches`, and `held` overall and on each track.

    A steward's replay shows where predictions came from, so it lifts every hold but those on a copy and on a
    seen task. Predictions that were seen in an earlier row stay so, unless that row is withdrawn.
    """
    marks = {row.submission_id: row.seen for row, _, _ in postings if not row.withdrawn}
    lost = {row.submission_id for row, _, _ in postings if row.withdrawn or row.disputed_by}
    holders: dict[Hashable, list[LeaderboardRow]] = defaultdict(list)
    for row, _, likeness in postings:
        row.label_matches, row.held = likeness.label_matches if likeness else [], None
        for task, origin in row.same_predictions.items():
            if why := marks.get(origin, {}).get(task):
                row.seen.setdefault(task, why)
        for track in (None, *row.tracks):
            if not (own := row.mean_on(track)):
                continue
            # For each task, the earlier rows of this ranking that have these predictions and are not held.
            sharing = [holders[track, row.regime, task, _origin(row, task)] for task in row.tasks_on(track)]
            hold: Hold | None = row.held  # A row that is held overall is held on every track.
            if likeness and row.submission_id not in lost and not hold:
                equals = {o.submission_id for o in chain(*sharing) if _is_equal(row, likeness, o, track)}
                is_near_labels = row.split is Split.DEV and own.mean >= _NEAR_PERFECT
                if equals - lost:
                    hold = "copy"
                elif not row.replayed_by and lost & {*equals, *row.same_predictions.values()}:
                    hold = "returned"
                elif not row.replayed_by and (likeness.needs_replay or is_near_labels):
                    hold = "labels"
            row.place_on(track).held = hold
            if not hold:
                for rows in sharing:
                    rows.append(row)
        for track in (None, *row.tracks):
            if row.mean_on(track) and holds_seen(row.seen, row.task_tracks, track):
                row.place_on(track).held = "seen"


def mark_same_backbones(rows: Iterable[tuple[LeaderboardRow, Iterable[str]]]) -> None:
    """Fill in the `same_backbone` of `rows`, which come oldest first, each with its other fingerprints.

    One model under one name is expected on each release and split, so that is not marked.
    """
    first_here: dict[Hashable, LeaderboardRow] = {}
    first_anywhere: dict[str, LeaderboardRow] = {}
    for row, others in rows:
        marks = [row.backbone_fingerprint, *others] if row.backbone_fingerprint else []
        here = [first_here.setdefault((row.data_release_hash, row.split, mark), row) for mark in marks]
        anywhere = [first_anywhere.setdefault(mark, row) for mark in marks]
        earlier = [
            *(other for other in here if other is not row),
            *(other for other in anywhere if (other.model, other.submitter) != (row.model, row.submitter)),
        ]
        row.same_backbone = earlier[0].submission_id if earlier else None


def ranked(rows: list[LeaderboardRow], most_listed: int | None = None) -> list[LeaderboardRow]:
    """`rows` with their places overall and on each track, best first. Equal scores share a rank.

    Incomplete, disputed, withdrawn and held rows have none. Where a row is not apart from more than
    `most_listed` ranks, it lists the best and the worst of them.
    """
    for track in (None, *Track):
        _place([row for row in rows if not track or track in row.tracks], track, most_listed)
    return _in_order(rows)


def _in_order(rows: Iterable[LeaderboardRow]) -> list[LeaderboardRow]:
    return sorted(rows, key=lambda row: (row.rank or math.inf, bool(row.withdrawn)))


def not_apart(means: Sequence[TrackScore]) -> Iterator[Array]:
    """For each of the `means`, which of them it cannot be told from."""
    if means and all(own.by_archive and own.by_archive.keys() == means[0].by_archive.keys() for own in means):
        estimates = [Estimate.over_archives(dict(sorted(own.by_archive.items()))) for own in means]
        values = np.array([own.value for own in estimates])
        replicates = np.array([own.replicates for own in estimates])
        for own in estimates:
            reach = half_width(replicates - own.replicates, own.degrees_of_freedom)
            yield np.abs(values - own.value) <= reach
        return
    lows, highs = np.array([own.interval or (-np.inf, np.inf) for own in means]).reshape(-1, 2).T.copy()
    for low, high in zip(lows, highs, strict=True):
        yield (lows <= high) & (low <= highs)


def _place(rows: list[LeaderboardRow], track: Track | None, most_listed: int | None) -> None:
    placed = []
    for row in rows:
        place = row.place_on(track)
        place.rank, place.tied, place.not_apart_from, place.not_apart_count = UNRANKED, False, [], 0
        if (own := row.mean_on(track)) and not (row.disputed_by or row.withdrawn or place.held):
            placed.append((own, place))
    placed.sort(key=lambda item: -item[0].mean)
    first_place: dict[float, int] = {}
    ranks = np.array([first_place.setdefault(own.mean, n) for n, (own, _) in enumerate(placed, 1)])
    sharing = Counter(own.mean for own, _ in placed)
    for index, is_near in enumerate(not_apart([own for own, _ in placed])):
        own, place = placed[index]
        is_near[index] = False
        near = ranks[is_near]
        if len(first_place) < len(placed):
            near = near[np.diff(near, prepend=UNRANKED) > 0]
        place.rank, place.tied, place.not_apart_count = int(ranks[index]), sharing[own.mean] > 1, len(near)
        if most_listed is not None and len(near) > most_listed:
            near = np.concatenate([near[: (most_listed + 1) // 2], near[len(near) - most_listed // 2 :]])
        place.not_apart_from = near.tolist()


def on_track(rows: Iterable[LeaderboardRow], track: Track) -> list[LeaderboardRow]:
    """Those of a board's ranked `rows` that complete `track`, with its places for the overall ones."""
    own = [
        row.model_copy(update=row.tracks[track].model_dump(exclude=set(TrackScore.model_fields)))
        for row in rows
        if track in row.tracks
    ]
    tables = groupby(own, lambda row: (row.split, row.data_release_hash, row.regime))
    return [row for _, table in tables for row in _in_order(table)]
