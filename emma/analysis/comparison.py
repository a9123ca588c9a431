"""Whether one model really beat another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.special import stdtr

from emma.analysis.results import AVERAGE, Model, Result, Results
from emma.analysis.run_results import by_axis, group_seeds, model_of
from emma.analysis.sources import open_comparable, open_predictions, release_at_hand
from emma.datasets.dataset import Data
from emma.errors import IntegrityError, InvalidInputError, UsageError
from emma.files import StrPath
from emma.primitives import Track
from emma.references import resamples
from emma.references.resamples import Resampled
from emma.schemas.base import Interval
from emma.schemas.scores import track_title
from emma.scoring.estimates import Estimate, Parts, mean_of, weighted, weights
from emma.scoring.reading import LoadedBundle
from emma.scoring.scorer import Scored, covers_average, score, track_averages

LEVEL = 0.05
"""The chance of calling equal models different: in one row, or with a correction in any row of a table."""
_PARTIAL = "mean of these tasks"
_ROUNDING = 1e-12
Correction = Literal["holm", "none"]


@dataclass(frozen=True)
class Difference:
    """The second model's score minus the first's, in the unit of the task's metric."""

    task: str
    first: float
    second: float
    difference: float
    verdict: str
    """`first is better`, `second is better`, or `not apart` unless the test rejects a difference of zero."""
    over: str
    """The unit of the interval: `scenes`, `recordings` or `archives`."""
    interval: Interval | None
    """The 95% interval of `difference`, if one can be had. No correction widens it."""
    p: float | None
    """The two-sided p-value of a difference of zero, by the Student's t of `interval`."""
    first_wins: int | None = None
    second_wins: int | None = None
    """For a mean over archives, on how many of them each model is better."""
    share: float | None = None
    """The task's share of the difference of the mean. The shares add up to 1, and some may be negative."""

    @classmethod
    def between(
        cls, task: str, first: Estimate, second: Estimate, higher_is_better: bool, over: str
    ) -> "Difference":
        """From two estimates on the same resamples."""
        change = second.minus(first)
        interval, verdict = change.interval, "not apart"
        if interval and (interval[0] > 0 or interval[1] < 0):
            verdict = "second is better" if (change.value > 0) == higher_is_better else "first is better"
        p = _p_value(change) if interval else None
        own = cls(task, first.value, second.value, change.value, verdict, over=over, interval=interval, p=p)
        if not (gains := change.by_archive.values()):
            return own
        first_wins, second_wins = sum(gain < 0 for gain in gains), sum(gain > 0 for gain in gains)
        return replace(own, over="archives", first_wins=first_wins, second_wins=second_wins)


def _p_value(change: Estimate) -> float:
    error = float(change.replicates.std(ddof=1))
    if not error:
        return float(change.value == 0)
    return float(2 * stdtr(change.degrees_of_freedom, -abs(change.value) / error))


@dataclass(frozen=True)
class Comparison:
    """One row of a comparison of several models: two of them on one task."""

    first: Model
    second: Model
    difference: Difference
    """Its verdict follows `p_adjusted`."""
    p_adjusted: float | None
    """`difference.p` after the correction for all rows of the comparison."""
    seeds: tuple[Result | None, Result | None]
    """Each model's score over all its head seeds, where its runs hold that on the compared folds."""
    seen: tuple[bool, bool]
    """Whether each model saw the task, or one of the mean's."""
    correction: Correction = "none"


def holm(p_values: Sequence[float]) -> list[float]:
    """`p_values` after Holm's step-down correction, in their own order."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [float(value) for value in np.minimum(adjusted, 1)]


_Folds = dict[str, list[str]]
"""By task key, some of its folds."""


class _Rescored:
    """A model's stored predictions, one set for each head seed, each scored once on the folds asked for."""

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self._seeds = model, list[dict[str, LoadedBundle]]()
        for path in model.paths:
            self.release, bundles = open_predictions(path, data, partial=True)
            data = data or self.release
            self._seeds.append({item.frame.key: item for item in bundles})
        self.folds = {key: list(bundle.predictions) for key, bundle in self._seeds[0].items()}
        self.over_archives = self.release.manifest.over_archives
        self._scored: dict[tuple[str, ...], list[Scored]] = {}

    def scored(self, key: str, folds: list[str]) -> list[Scored]:
        if (key, *folds) not in self._scored:
            frame = self._seeds[0][key].frame
            missing = tuple(fold for fold in frame.plan.folds[frame.axis] if fold not in folds)
            frame = replace(frame, coverage=replace(frame.coverage, missing_folds=missing))
            self._scored[key, *folds] = [score(frame, seed[key].predictions) for seed in self._seeds]
        return self._scored[key, *folds]

    def completes(self, compared: _Folds) -> tuple[list[Track], bool]:
        """The tracks that `compared` completes, and whether it has every task that counts."""
        scored = [self.scored(key, folds)[0] for key, folds in compared.items()]
        return list(track_averages(scored)), covers_average(scored)


class _Shipped:
    """A reference, which has every task and fold."""

    def __init__(self, model: Model) -> None:
        assert model.run.scores
        self.model, self._scores = model, model.run.scores
        self._tasks = resamples.read(model.path, self._scores)
        self.folds = {key: list(own.result.folds) for key, own in self._tasks.items()}
        self.over_archives = model.is_over_archives

    def scored(self, key: str, folds: list[str]) -> list[Resampled]:
        """Nothing for only some folds, since its resamples are those of all."""
        return [self._tasks[key]] if set(folds) >= set(self.folds[key]) else []

    def completes(self, compared: _Folds) -> tuple[list[Track], bool]:
        return list(self._scores.tracks), True


_Side = _Rescored | _Shipped


def _sides(models: Sequence[Model], data: Data) -> list[_Side]:
    sides: list[_Side] = []
    for model in models:
        sides.append(side := _Shipped(model) if model.reference else _Rescored(model, data))
        data = data or (side.release if isinstance(side, _Rescored) else None)
    return sides


def _shared_folds(one: _Side, other: _Side) -> _Folds:
    shared: _Folds = {}
    if one.model.setting.split is other.model.setting.split:
        shared = {
            key: [f for f in folds if f in other.folds.get(key, ())] for key, folds in one.folds.items()
        }
    return {
        key: own for key, own in shared.items() if own and one.scored(key, own) and other.scored(key, own)
    }


def _members(side: _Side, compared: _Folds) -> dict[str, list[str]]:
    """The tasks of each mean: that of each whole track, and then that of all. None is given twice."""
    scored = {key: side.scored(key, folds)[0] for key, folds in compared.items()}
    counted = {key: item.result.track for key, item in scored.items() if item.is_averaged}
    tracks, is_whole = side.completes(compared)
    means = {track_title(track): [key for key in counted if counted[key] is track] for track in tracks}
    if means and len(set(counted.values())) == 1:
        return {AVERAGE: list(counted)} if is_whole else means
    if counted and not any(item.result.missing_folds for item in scored.values()):
        means[AVERAGE if is_whole else _PARTIAL] = list(counted)
    return means


def _parts(side: _Side, compared: _Folds, keys: Sequence[str]) -> Parts:
    by_seed = {key: side.scored(key, compared[key]) for key in keys}
    return {key: (own[0].result, mean_of([item.normalized for item in own])) for key, own in by_seed.items()}


def _shares(ours: Parts, theirs: Parts) -> dict[str, float]:
    gains = {
        key: weight * (theirs[key][1].value - ours[key][1].value) for key, weight in weights(ours).items()
    }
    total = sum(gains.values())
    return {key: gain / total for key, gain in gains.items()} if abs(total) > _ROUNDING else {}


def _compare_pair(one: _Side, other: _Side) -> list[Comparison]:
    sides, rows = (one, other), []
    if not (compared := _shared_folds(one, other)):
        raise InvalidInputError(
            f"{one.model.address} and {other.model.address} have no task, protocol, fold and split in common."
        )

    def add(difference: Difference, seeds: Sequence[Result | None], names: list[str]) -> None:
        seen = any(map(one.model.has_seen, names)), any(map(other.model.has_seen, names))
        rows.append(Comparison(one.model, other.model, difference, difference.p, (seeds[0], seeds[1]), seen))

    members = _members(other if isinstance(one, _Shipped) else one, compared)
    parts = {name: [_parts(side, compared, keys) for side in sides] for name, keys in members.items()}
    shares = _shares(*list(parts.values())[-1]) if parts else {}
    for key, folds in compared.items():
        result = one.scored(key, folds)[0].result
        first, second = (mean_of([item.estimate for item in side.scored(key, folds)]) for side in sides)
        planned = len(folds) + len(result.missing_folds)
        title = f"{key} ({len(folds)} of {planned} folds)" if result.missing_folds else key
        difference = Difference.between(
            title, first, second, result.ceiling > result.floor, result.interval_over
        )
        seeds = [own.model.results.get(key) if len(folds) == len(own.folds[key]) else None for own in sides]
        add(replace(difference, share=shares.get(key)), seeds, [key])
    for name, pair in parts.items():
        first, second = (weighted(own, one.over_archives) for own in pair)
        difference = Difference.between(name, first, second, True, rows[0].difference.over)
        add(
            difference,
            [own.model.lines.get(name) for own in sides],
            [*compared] if name == _PARTIAL else [name],
        )
    return rows


Tests = dict[Model, dict[str, Difference]]
"""For some models, their uncorrected differences from the first of their ranking, by task or mean."""


def tested(models: Results) -> Tests:
    """The others of one ranking's `models` against the first. Runs whose release is not at hand get none."""
    runs = [(run, path) for m in models if not m.reference for run, path in zip(m.runs, m.paths, strict=True)]
    has_predictions = all((path / bundle.rows).exists() for run, path in runs for bundle in run.bundles)
    if len(models) < 2 or models[0].setting.own_classes or not has_predictions:
        return {}
    data = next(filter(None, (release_at_hand(run, path) for run, path in runs)), None)
    if runs and not data:
        return {}
    one, *others = _sides(models, data)
    pairs = {other.model: _compare_pair(one, other) for other in others if _shared_folds(one, other)}
    return {model: {row.difference.task: row.difference for row in rows} for model, rows in pairs.items()}


def compare(first: StrPath, second: StrPath, data: StrPath | None = None) -> list[Difference]:
    """The score of `second` minus that of `first` on each task and track that both have, and on their mean.

    Each is the folder of a run, of bundles or of a submission, or a reference such as `ref:air-2/classical`.
    Both are scored on the same resamples of the release `data`, by default the one that `first` was made on.
    If one lacks a fold, both are scored without it, and there is no mean.
    """
    return [row.difference for row in compare_many([first, second], data, correction="none")]


def compare_many(
    paths: Sequence[StrPath],
    data: StrPath | None = None,
    *,
    all_pairs: bool = False,
    correction: Correction | None = "holm",
) -> list[Comparison]:
    """As `compare`, for each model against the first, or for all pairs.

    Runs that differ only in head seed are one model, whose score is their mean, unless that would leave
    nothing to compare. A model is named by its first path. With `holm`, all rows are one family of tests.
    None stands for `holm` if there are more than two runs.
    """
    if correction not in (None, "holm", "none"):
        raise UsageError(f"The correction is holm or none, not {correction!r}.")
    if len(sources := by_axis(open_comparable(paths))) < 2:
        raise UsageError("A comparison needs at least two runs.")
    if len({own.manifest.data_release_hash for own in sources if own.reference}) > 1:
        raise IntegrityError("These references are of different suites, so their scores cannot be compared.")
    models = group_seeds(sources)
    if len(models) == 1:
        models = Results(model_of([source]) for source in sources)
    first, *others = _sides([replace(model, name=model.address) for model in models], data)
    pairs = combinations([first, *others], 2) if all_pairs else ((first, other) for other in others)
    rows = [row for one, other in pairs for row in _compare_pair(one, other)]
    is_corrected = correction == "holm" if correction else len(sources) > 2
    return _corrected(rows) if is_corrected else rows


def _corrected(rows: list[Comparison]) -> list[Comparison]:
    tested = {index: row.difference.p for index, row in enumerate(rows) if row.difference.p is not None}
    for index, p in zip(tested, holm(list(tested.values())), strict=True):
        own = rows[index].difference
        verdict = own.verdict if p < LEVEL else "not apart"
        rows[index] = replace(rows[index], difference=replace(own, verdict=verdict), p_adjusted=p)
    return [replace(row, correction="holm") for row in rows]
