"""The test of whether a backbone was trained on the labels of the train split.

A fold's head has seen no scene of its held-out group, so an honest backbone scores that group's train and dev
scenes alike. One that was trained on the train labels does better on the train scenes.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from emma.datasets.release import Release
from emma.harness.folds import Experiment, Outcome
from emma.hashing import derive_seed
from emma.metrics.base import Array
from emma.metrics.classification import BalancedAccuracy, TopOneAccuracy
from emma.metrics.numbers import MeanAbsoluteError, MeanAngularError
from emma.metrics.permutation import permutation_p
from emma.metrics.position import MeanDistance
from emma.primitives import Split
from emma.recordings.catalog import datasets
from emma.schemas.release import DatasetEntry
from emma.schemas.run import Memorization
from emma.scoring.scorer import recording_units
from emma.tasks.base import Task
from emma.tasks.measures import measure
from emma.tasks.protocols import LeaveOneGroupOut

LEVEL = 0.005
"""The highest chance that an honest backbone is marked on any task of a release."""

_METRICS = (BalancedAccuracy, TopOneAccuracy, MeanAbsoluteError, MeanAngularError, MeanDistance)


def _why_not_at_random(entry: DatasetEntry) -> str | None:
    if not {Split.TRAIN, Split.DEV} <= entry.parts.keys():
        return "The dataset lacks a train or a dev split."
    if entry.recipe and entry.recipe.rfgen.sites:
        return "The sites give each split its own positions."
    if entry.capture:
        listed = datasets().get(entry.dataset_id)
        if not (listed and listed.split_at_random and listed.source.address == entry.capture.source):
            return "The recordings are not known to be split at random."
    return None


def _why_left_out(release: Release, task: Task, axis: str) -> str | None:
    plan = release.plan(task.key)
    if plan.withheld or not release.entry(plan.dataset_id).group_column(axis):
        return "The task holds out no group."
    if task.has_own_score or not issubclass(task.metric, _METRICS):
        return "The test reads only EMMA's scores of classes, numbers and positions."
    return next(filter(None, (_why_not_at_random(release.entry(name)) for name in plan.dataset_ids)), None)


def _left_out(experiment: Experiment) -> str | None:
    if (
        type(experiment.protocol).split is not LeaveOneGroupOut.split
        and not experiment.protocol.shares_scenes
    ):
        return "A protocol of one's own may fit a head on the held-out group."
    return _why_left_out(experiment.dataset.release, experiment.task, experiment.protocol.axis)


def with_test(experiment: Experiment) -> Experiment:
    """Where the test holds, each fold also predicts its held-out group's scenes of both splits."""
    if _left_out(experiment):
        return experiment
    scenes = experiment.dataset.labelled(*experiment.task.spec.labels)
    groups = experiment.protocol.groups(scenes)
    held_out = {fold: scenes.select(groups == fold) for fold in experiment.frames[0].folds}
    compared = {fold: own for fold, own in held_out.items() if len(set(own.in_split(Split.TRAIN))) == 2}
    return replace(experiment, compared=compared)


def corrected_p(scores: Array, is_train: Array, units: Array, strata: Array, tasks: int, seed: int) -> float:
    """`permutation_p` with Bonferroni's correction, from enough permutations to reach a tenth of LEVEL."""
    return min(tasks * permutation_p(scores, is_train, units, strata, round(10 * tasks / LEVEL), seed), 1.0)


def _scene_scores(task: Task, cells: Array, references: Array) -> Array:
    """Higher is better."""
    metric = task.metric()
    if isinstance(metric, BalancedAccuracy):  # Its statistics would take scenes times classes.
        return np.asarray(cells == references, float)
    scores = metric.reduce(metric.statistics(cells, references))
    return scores if metric.higher_is_better else -scores


def _test(outcome: Outcome, tasks: int) -> Memorization:
    experiment, task = outcome.experiment, outcome.experiment.task
    if not experiment.compared:
        return Memorization(left_out=_left_out(experiment) or "No held-out group has scenes of both splits.")
    on_train, on_dev, folds = [], [], []
    for fold, scenes in experiment.compared.items():
        cells, references = task.cells(outcome.compared[fold]), task.references(scenes)
        is_train, scores = scenes.in_split(Split.TRAIN), measure(task, cells, references)
        on_train.append(scores.of(is_train))
        on_dev.append(scores.of(~is_train))
        names = scenes.rows if (recordings := recording_units(scenes)) is None else recordings
        units = [f"{fold} {side} {name}" for side, name in zip(is_train, names, strict=True)]
        strata = [f"{fold} {stratum:09d}" for stratum in task.target.strata(task.targets(scenes))]
        folds.append((_scene_scores(task, cells, references), is_train, units, strata))
    seed = derive_seed("memorization", experiment.seed, task.key)
    by_scene, is_train, all_units, all_strata = map(np.concatenate, zip(*folds, strict=True))
    p = corrected_p(by_scene, is_train, all_units, all_strata, tasks, seed)
    train, dev = (outcome.frame.anchors.normalize(fmean(side)) for side in (on_train, on_dev))
    return Memorization(train=train, dev=dev, p=p, memorized=p <= LEVEL)


def memorization(outcomes: Sequence[Outcome]) -> dict[str, Memorization]:
    """The test of each task, from the outcomes of experiments that came from `with_test`."""
    release = outcomes[0].experiment.dataset.release
    # The release's tasks count, and not the run's, so that a mark does not depend on what else was run.
    tasks = [release.task(key) for key in release.manifest.tasks]
    count = max(sum(not _why_left_out(release, task, task.ood_axis) for task in tasks), 1)
    return {str(item.frame.task.key): _test(item, count) for item in outcomes if not item.frame.is_real}
