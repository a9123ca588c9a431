"""From predictions and labels to scores with intervals."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from emma.datasets.dataset import EMMADataset
from emma.datasets.release import Release
from emma.errors import FoldError
from emma.metrics import intervals
from emma.metrics.base import Array
from emma.primitives import Pillar, ReleaseVersion, TaskID, Track
from emma.schemas.base import Interval
from emma.schemas.release import LABEL_PREFIX, POOLED, TaskPlan
from emma.schemas.scores import IntervalMethod, RealResult, Scores, TaskResult, TrackScore, up_to_perfect
from emma.schemas.task import task_order
from emma.scoring.bundles import Bundle, Predictions
from emma.scoring.estimates import Estimate, Parts, weighted
from emma.scoring.frame import ScoredScenes
from emma.tasks.measures import measure

ONE_ANTENNA = "one_antenna"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    """One task's result, with the estimate behind it, in the metric's unit."""

    frame: ScoredScenes
    result: TaskResult
    estimate: Estimate
    fewest_units: int
    """The number of scenes, or of recordings for imported data, in the smallest fold."""

    @property
    def normalized(self) -> Estimate:
        """The estimate on the scale where the best constant answer is 0 and a perfect one 1."""
        anchors, estimate = self.frame.anchors, self.estimate
        return Estimate(
            self.result.normalized, anchors.normalize(estimate.replicates), estimate.degrees_of_freedom
        )

    @property
    def is_averaged(self) -> bool:
        """Whether it enters `ood_avg`: the task counts there, and these are all folds of its ranked axis."""
        return self.frame.task.spec.in_ood_avg and self.frame.is_primary and not self.result.missing_folds


def labelled(frame: ScoredScenes, predictions: Predictions) -> tuple[EMMADataset, Predictions]:
    """The scenes that have the task's labels, and their predictions, still in order of id."""
    column = None if frame.plan.withheld else frame.scenes.entry.group_column(frame.axis)
    frame.scenes.stored_columns(
        *(LABEL_PREFIX + name for name in frame.task.spec.labels), column or "scene_id"
    )
    scenes = frame.scenes.labelled(*frame.task.spec.labels)
    keep = np.isin(frame.scenes.rows, scenes.rows)
    return scenes, {fold: cells[keep] for fold, cells in predictions.items()}


def out_of_fold(frame: ScoredScenes, predictions: Predictions) -> tuple[EMMADataset, Array, Array]:
    """For each labelled scene of `frame`, pick from `predictions` that of the head which held its group out.

    Returns the scenes, their folds and those predictions. Scenes in no fold are left out, and those in
    several come once for each.
    """
    scenes, predictions = labelled(frame, predictions)
    rows, folds = np.nonzero(np.column_stack([frame.protocol.scored(scenes, fold) for fold in predictions]))
    names, cells = np.array(list(predictions), object), np.column_stack(list(predictions.values()))
    return scenes.select(rows), names[folds], cells[rows, folds]


def recording_units(scenes: EMMADataset) -> Array | None:
    """Each imported scene's recording, which is resampled and validated on whole. None if generated."""
    return scenes.column("recording") if scenes.entry.capture else None


def track_of(release: Release, plan: TaskPlan) -> Track:
    """A task's track. One that spans datasets with one antenna and with several is on `array`."""
    return max((release.entry(name).track for name in plan.dataset_ids), key=list(Track).index)


def _unit_count(scenes: EMMADataset) -> int:
    return len(scenes) if (units := recording_units(scenes)) is None else len(set(units))


def _bounded(frame: ScoredScenes, interval: Interval | None) -> Interval | None:
    # A task's own `score` need not keep to its metric's range.
    return interval if frame.task.has_own_score else frame.task.metric().bounded(interval)


def score(frame: ScoredScenes, predictions: Predictions, method: IntervalMethod = intervals.METHOD) -> Scored:
    """Score each fold's predictions on the group that it held out, and average the folds."""
    task = frame.task
    scenes, predictions = labelled(frame, predictions)
    protocol, references = frame.protocol, task.references(scenes)
    groups, stream = protocol.groups(scenes), scenes.entry.resampled_as or scenes.entry.config_hash
    folds, seen, extras, replicates, sizes = {}, [], [], [], []
    missing = list(frame.coverage.missing_folds)
    has_other_heads = len(frame.folds) > 1 and not (missing or frame.coverage.held_out_only)
    has_other_heads &= not protocol.shares_scenes
    for fold in frame.folds:
        inside = protocol.scored(scenes, fold)
        if not inside.any():
            continue
        own, cells = scenes.select(inside), predictions[fold][inside]
        truth = protocol.truth(references[inside], fold)
        scores = measure(task, cells, truth)
        folds[fold] = scores.of()
        extras.append(task.target.extras(cells, truth) | task.extras(cells, own))
        # Tasks that share a dataset share resamples, so that `ood_avg` keeps their correlation.
        replicates.append(scores.replicates(recording_units(own), f"{stream}/{groups[inside][0]}"))
        sizes.append(_unit_count(own))
        # Without a TRAIN split, the other heads were fitted on these very scenes.
        if has_other_heads and len(scenes.entry.parts) > 1:
            others = [predictions[other][inside] for other in frame.folds if other != fold]
            seen.append(fmean(measure(task, other, references[inside]).of() for other in others))
    if not folds:
        raise FoldError(
            f"No labelled {frame.split} scene of {task.key} lies in one of its {frame.axis} folds."
        )
    value, anchors, capture = fmean(folds.values()), frame.anchors, scenes.entry.capture
    sizes = sizes[:1] if protocol.shares_scenes else sizes
    estimate = Estimate(value, np.mean(replicates, axis=0), sum(sizes) - len(sizes))
    count = (groups == POOLED).sum() if protocol.shares_scenes else sum(own not in missing for own in groups)
    result = TaskResult(
        metric=task.metric.name,
        axis=frame.axis,
        score=value,
        interval=_bounded(frame, estimate.interval_by(method)),
        interval_over="recordings" if capture else "scenes",
        normalized=anchors.normalize(value),
        floor=anchors.floor,
        ceiling=anchors.ceiling,
        folds=folds,
        worst_fold=min(folds, key=lambda fold: anchors.normalize(folds[fold])),
        in_distribution=fmean(seen) if seen else None,
        ood_gap=anchors.normalize(fmean(seen)) - anchors.normalize(value) if seen else None,
        scenes=int(count),
        extras={name: fmean(fold[name] for fold in extras) for name in extras[0]},
        missing_folds=missing,
        archive=capture.archive if capture else None,
        unranked=capture.unranked.get(task.id) if capture else None,
        track=track_of(frame.release, frame.plan),
        catalogue_name=frame.plan.dataset_id if capture and capture.source else None,
        in_ood_avg=task.spec.in_ood_avg,
    )
    return Scored(frame, result, estimate, min(sizes))


def score_real(
    frame: ScoredScenes,
    predictions: Predictions,
    synthetic: TaskResult,
    method: IntervalMethod = intervals.METHOD,
) -> RealResult:
    """Score predictions on the recorded counterpart of a task's simulated scenes.

    No head has seen a real scene, so every fold's head is scored on all of them.
    """
    scenes, predictions = labelled(frame, predictions)
    references, units = frame.task.references(scenes), recording_units(scenes)
    folds = [measure(frame.task, predictions[fold], references) for fold in frame.folds]
    value = fmean(fold.of() for fold in folds)
    replicates = np.mean([fold.replicates(units, "real") for fold in folds], axis=0)
    normalized = frame.anchors.normalize(value)
    return RealResult(
        data_release_hash=scenes.release.content_hash,
        score=value,
        normalized=normalized,
        interval=_bounded(frame, Estimate(value, replicates, _unit_count(scenes) - 1).interval_by(method)),
        gap=100 * (synthetic.normalized - normalized),
    )


def _parts(scored: Iterable[Scored]) -> Parts:
    return {item.frame.key: (item.result, item.normalized) for item in scored}


def average(scored: Iterable[Scored]) -> Estimate | None:
    """`ood_avg` over those of `scored` that count, if any: folds weigh equally, then datasets, then tasks.

    The tasks of one archive weigh as much together as any other task.
    """
    counted = [item for item in scored if item.is_averaged]
    return weighted(_parts(counted), counted[0].frame.release.manifest.over_archives) if counted else None


def _by_track(release: Release, parts: Parts) -> dict[Track, Estimate]:
    plans = {
        key: plan for key, plan in release.manifest.tasks.items() if not release.is_twin(plan.dataset_id)
    }
    whole = {
        key
        for key, (result, _) in parts.items()
        if key in plans and result.axis == release.task(key).ood_axis and not result.missing_folds
    }
    means = {}
    for track in Track:
        keys = {key for key, plan in plans.items() if track_of(release, plan) is track}
        counted = {key: parts[key] for key in keys & whole if release.task(key).spec.in_ood_avg}
        if keys <= whole and counted:
            means[track] = weighted(counted, release.manifest.over_archives)
    return means


def track_averages(scored: Sequence[Scored]) -> dict[Track, Estimate]:
    """The `average` of each track that `scored` completes."""
    return _by_track(scored[0].frame.release, _parts(scored))


def _track_scores(means: Mapping[Track, Estimate], method: IntervalMethod) -> dict[Track, TrackScore]:
    return {
        track: TrackScore(
            mean=mean.value,
            interval=up_to_perfect(mean.value, mean.interval_by(method)),
            by_archive=mean.by_archive,
        )
        for track, mean in means.items()
    }


def with_tracks(scores: Scores, release: Release) -> Scores:
    """`scores` from before format 4, with their tracks. Without resamples, a mean has no interval."""
    results = {}
    for key, result in scores.results.items():
        track, counts = track_of(release, release.plan(key)), release.task(key).spec.in_ood_avg
        results[key] = result.model_copy(update={"track": track, "in_ood_avg": counts})
    parts = {key: (result, Estimate(result.normalized, np.zeros(2), 0)) for key, result in results.items()}
    tracks = _track_scores(_by_track(release, parts), scores.interval_method)
    return scores.model_copy(update={"results": results, "tracks": tracks})


def _part_means(scored: Collection[Scored]) -> dict[str, float]:
    parts = {
        str(pillar): [item for item in scored if item.frame.task.spec.pillar == pillar] for pillar in Pillar
    }
    parts[ONE_ANTENNA] = [item for item in scored if not _needs_array(item.frame)]
    return {name: mean.value for name, own in parts.items() if (mean := average(own))}


def _needs_array(frame: ScoredScenes) -> bool:
    """Of a task that is not built in, that is assumed if its scenes have one."""
    return frame.task.spec.needs_array if isinstance(frame.task.id, TaskID) else frame.scenes.entry.num_rx > 1


def covers_average(scored: Sequence[Scored]) -> bool:
    """Whether `scored` has every task of its release that counts, so that their mean is `ood_avg`."""
    release = scored[0].frame.release
    counted = {key for key in release.manifest.tasks if release.task(key).spec.in_ood_avg}
    return counted == {item.frame.task.key for item in scored if item.is_averaged}


def score_all(bundles: Iterable[Bundle], method: IntervalMethod = intervals.METHOD) -> Scores:
    """All scores, from one bundle per task and beside it any for its real counterpart."""
    ordered = sorted(bundles, key=lambda bundle: task_order(bundle[0].task.key))
    scored = {
        frame.task.key: score(frame, predictions, method)
        for frame, predictions in ordered
        if not frame.is_real
    }
    results = {task: item.result for task, item in scored.items()}
    for frame, predictions in ordered:
        if frame.is_real:
            results[frame.task.key].real = score_real(frame, predictions, results[frame.task.key], method)
    thin = [task for task, item in scored.items() if item.fewest_units < intervals.MIN_UNITS]
    # The sizes of a holdout's groups are as secret as its labels.
    if thin and not ordered[0][0].release.secret:
        log.warning(
            "%s: a fold has fewer than %d %s, so the interval may be too narrow.",
            ", ".join(thin), intervals.MIN_UNITS, results[thin[0]].interval_over,
        )  # fmt: skip
    is_partial = any(result.missing_folds for result in results.values())
    mean = None if is_partial else average(scored.values())
    gaps = [result.real.gap for result in results.values() if result.real]
    primary = {task for task, item in scored.items() if item.frame.is_primary}
    release = ordered[0][0].release
    absent = set(release.manifest.tasks) - primary
    twins = {key for key in absent - scored.keys() if release.is_twin(release.plan(key).dataset_id)}
    is_complete = not is_partial and absent == twins
    has_means = is_complete and release.manifest.version.order >= ReleaseVersion.V0_4.order
    return Scores(
        results=results,
        ood_avg=mean.value if mean else None,
        ood_avg_interval=mean.interval_by(method) if mean else None,
        sim_real_gap=fmean(gaps) if gaps else None,
        complete=is_complete,
        means=_part_means(scored.values()) if has_means else {},
        twins_left_out=sorted(twins),
        tracks=_track_scores(track_averages(list(scored.values())), method),
        by_archive=mean.by_archive if mean else {},
        interval_method=method,
    ).by_the_rules()
