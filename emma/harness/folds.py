"""Folds as jobs: who is fitted on what, the guards on that, and the fitting of one head."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from emma.backbones.backbone import Backbone
from emma.backbones.cache import Embeddings
from emma.backbones.encoding import BATCH_SIZE, Encoder
from emma.datasets.dataset import EMMADataset
from emma.errors import FoldError
from emma.harness.runs import to_predictions
from emma.hashing import derive_seed
from emma.metrics.base import Array
from emma.parallel import Pool, Progress, silent
from emma.readout.interface import Readout
from emma.readout.recipes import fitting_recipe
from emma.scoring.bundles import Predictions
from emma.scoring.frame import ScoredScenes
from emma.scoring.scorer import recording_units
from emma.tasks.base import Task
from emma.tasks.protocols import OODProtocol

Decisions = dict[str, Array]
"""What each fold's head decided for each of a frame's scenes."""


@dataclass(frozen=True)
class Experiment:
    """One task under one protocol and seed, for which a head is fitted per fold."""

    dataset: EMMADataset
    """The scenes from which `protocol` picks each fold's training side."""
    protocol: OODProtocol
    frames: Sequence[ScoredScenes]
    """The scenes to predict. The first are the release's own, and any others a real counterpart's."""
    seed: int
    is_secondary: bool = False
    """Whether it holds out another axis than the task's ranked one, and so is reported but not ranked."""
    quick_recipe: str | None = None
    """The name of the closed-form recipe that stands in for the release's own, if one does."""

    @property
    def task(self) -> Task:
        """The task, with the fitting recipe that its release names, or else the quick one."""
        recipe = fitting_recipe(self.quick_recipe or self.dataset.release.manifest.fitting_recipe)
        return self.frames[0].task.changed(recipe=recipe)

    def seed_of(self, fold: str) -> int:
        return derive_seed(self.seed, self.frames[0].task.key, fold)

    def training_sides(self) -> dict[str, EMMADataset]:
        """The labelled scenes that each fold is fitted on, by held-out group. Refuses an unfair fold."""
        frame = self.frames[0]
        task, labelled = frame.task, self.dataset.labelled(*frame.task.spec.labels)
        if not frame.folds:
            raise FoldError(
                f"{task.key} holds out one {frame.axis} at a time, "
                f"and the scenes of {labelled.dataset_id} name none."
            )
        sides = {}
        for fold in frame.folds:
            fitted, scored = self.protocol.split(labelled, fold)
            name = f"{task.key}, fold {fold}"
            if len(fitted) < 2:
                # An import's column `group` stands for whichever built-in axis the task holds out.
                axis = (
                    "group"
                    if not frame.plan.withheld and labelled.entry.group_column(frame.axis) == "group"
                    else frame.axis
                )
                raise FoldError(
                    f"{name}: nothing is left to fit on. The data needs training scenes from another {axis}."
                )
            asked, taught = (task.target.required_classes(task.references(side)) for side in (scored, fitted))
            if unseen := asked - taught - set(frame.plan.withheld.get(fold, ())):
                raise FoldError(
                    f"{name}: the classes {', '.join(sorted(unseen))} are scored but missing from its "
                    "training side. Add recordings or scenes of them, or leave them out."
                )
            known = set(fitted.column("iq_hash"))
            for scene, iq_hash in zip(scored.scene_ids, scored.column("iq_hash"), strict=True):
                if iq_hash in known:
                    raise FoldError(
                        f"{name}: the samples of {scene} are on both its training and its scored side."
                    )
            sides[fold] = fitted
        return sides


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Run the block on one of torch's threads, so that its sums do not depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class _FoldJob:
    place: tuple[int, str]
    """The experiment's number, and the fold."""
    task: Task
    seed: int
    features: Embeddings
    targets: Array
    prompts: Array | None
    units: Array | None
    queries: Sequence[tuple[Embeddings, Array | None]]

    def run(self) -> tuple[tuple[int, str], list[Array]]:
        with one_torch_thread():
            head = Readout(self.task).fit(
                self.features.for_readout(), self.targets, self.units, self.seed, prompts=self.prompts
            )
            return self.place, [head.predict(own.for_readout(), prompts) for own, prompts in self.queries]


def _jobs(
    number: int, experiment: Experiment, sides: dict[str, EMMADataset], encoder: Encoder
) -> Iterator[_FoldJob]:
    task = experiment.task
    queries = [(encoder.embeddings(frame.scenes), task.prompts(frame.scenes)) for frame in experiment.frames]
    for fold, fitted in sides.items():
        features = encoder.embeddings(fitted)
        for frame, (query, _) in zip(experiment.frames, queries, strict=True):
            if query.width != features.width:
                raise FoldError(
                    f"The backbone gives {query.width} features on {frame.scenes.dataset_id} "
                    f"and {features.width} on "
                    f"{fitted.dataset_id}. Pool to one width, or pass --input antennas={fitted.entry.num_rx} "
                    f"--input samples={fitted.entry.samples}."
                )
        units, seed = recording_units(fitted), experiment.seed_of(fold)
        yield _FoldJob(
            (number, fold), task, seed, features, task.targets(fitted), task.prompts(fitted), units, queries
        )


@dataclass(frozen=True)
class Outcome:
    """What an experiment's heads decided on one frame of its scenes."""

    experiment: Experiment
    frame: ScoredScenes
    decisions: Decisions

    @property
    def bundle(self) -> tuple[ScoredScenes, Predictions]:
        """The scenes, with the decisions as a bundle's cells."""
        frame = replace(self.frame, task=self.frame.task.changed(recipe=self.experiment.task.recipe))
        return frame, to_predictions(frame, self.decisions)


def without_unfit_twins(
    experiments: Sequence[Experiment], encoder: Encoder, required: Iterable[str] = ()
) -> list[Experiment]:
    """Drop the experiments on a twin that the backbone fails on, unless the task's key is `required`."""
    keys = {key.lower() for key in required}
    datasets = {item.dataset.dataset_id: item.dataset for item in experiments}
    needed = [item.dataset.dataset_id for item in experiments if item.frames[0].task.key.lower() in keys]
    unfit = encoder.unfit_twins(list(datasets.values()), needed)
    return [item for item in experiments if item.dataset.dataset_id not in unfit]


def fit_folds(
    experiments: Sequence[Experiment], encoder: Encoder, pool: Pool, progress: Progress
) -> list[Outcome]:
    """Encode, and fit every fold. An unfair fold is refused before any work."""
    sides = [experiment.training_sides() for experiment in experiments]
    for experiment in experiments:
        encoder.layers(experiment.dataset)  # Refuses a width that depends on the radio.
    encoder.encode(
        [view for item in experiments for view in (item.dataset, *(frame.scenes for frame in item.frames))]
    )
    jobs = (
        job for number, item in enumerate(experiments) for job in _jobs(number, item, sides[number], encoder)
    )
    outputs = {}
    with progress("Fitting heads", sum(map(len, sides))) as advance:
        for _, (place, on_each_frame) in pool.map(_FoldJob.run, jobs):
            outputs[place] = on_each_frame
            advance(1)
    return [
        Outcome(experiment, frame, {fold: outputs[number, fold][position] for fold in sides[number]})
        for number, experiment in enumerate(experiments)
        for position, frame in enumerate(experiment.frames)
    ]


def run_experiments(
    experiments: Sequence[Experiment], encoder: Encoder, pool: Pool, progress: Progress
) -> list[list[Decisions]]:
    """`fit_folds`, as decisions by experiment and then by frame."""
    outcomes = fit_folds(experiments, encoder, pool, progress)
    return [
        [item.decisions for item in outcomes if item.experiment is experiment] for experiment in experiments
    ]


@dataclass(frozen=True)
class Resources:
    """How the work is done, none of which changes a score. The fields are those of `evaluate`."""

    cache: bool = True
    batch_size: int = BATCH_SIZE
    jobs: int | None = None
    scheduler: str | None = None
    progress: Progress = silent

    @contextmanager
    def open(self, backbone: Backbone) -> Iterator[tuple[Encoder, Pool]]:
        with Pool(self.jobs, self.scheduler) as pool:
            pool.prepare(_FoldJob.run)
            with Encoder(backbone, pool, self.cache, self.batch_size, self.progress) as encoder:
                yield encoder, pool

    def fit_folds(self, experiments: Sequence[Experiment], backbone: Backbone) -> list[Outcome]:
        with self.open(backbone) as (encoder, pool):
            return fit_folds(experiments, encoder, pool, self.progress)
