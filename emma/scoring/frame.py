"""The scenes and folds that one bundle is about."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from emma.datasets.dataset import EMMADataset
from emma.datasets.release import Release
from emma.errors import FoldError, InvalidInputError, RecipeMismatchError
from emma.metrics import OODAvg
from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.release import GROUP_PREFIX, LABEL_PREFIX, POOLED, TaskPlan
from emma.schemas.run import Regime
from emma.schemas.task import task_named, task_of
from emma.tasks.base import Task
from emma.tasks.measures import own_anchors
from emma.tasks.protocols import LeaveClassesOut, LeaveOneGroupOut, OODProtocol


@dataclass(frozen=True)
class Coverage:
    """What a bundle predicts. A frozen model's has the defaults: every scene, from every fold's head."""

    regime: Regime = "frozen"
    missing_folds: tuple[str, ...] = ()
    held_out_only: bool = False
    """Whether each fold's model predicts only the scenes of the group that it held out."""


class _UnderOpenNames(EMMADataset):
    """Classes and folds are those of the open sites, so a secret site reads as the one it stands in for."""

    def stored_columns(self, *names: str) -> list[Array]:
        opened = {pin.pack: name for name, pin in self.release.secret_sites.items()}
        return [
            np.fromiter((opened.get(cell, cell) for cell in column), object, len(column))
            if opened and name.startswith((LABEL_PREFIX, GROUP_PREFIX))
            else column
            for name, column in zip(names, super().stored_columns(*names), strict=True)
        ]


@dataclass(frozen=True)
class ScoredScenes:
    """The scenes of one split that a task is scored on, with its folds for one axis."""

    task: Task
    plan: TaskPlan
    axis: str
    release: Release
    """The release whose TRAIN scenes the heads were fitted on, or its vault or blind pack."""
    split: Split
    scenes: EMMADataset
    """Every scene that needs a prediction, in order of id."""
    coverage: Coverage = field(default_factory=Coverage)

    @classmethod
    def of(
        cls,
        release: Release,
        task: Task | str,
        split: Split,
        axis: str | None = None,
        real: Release | None = None,
    ) -> "ScoredScenes":
        """Under `axis` or the task's own. With `real`, the scenes are all those of that counterpart."""
        official = release.task(task.key if isinstance(task, Task) else task_named(task))
        task = _in_place_of(official, task, release) if isinstance(task, Task) else official
        plan, axis = task.plan, axis or task.ood_axis
        assert plan is not None
        if split is Split.TRAIN:
            raise InvalidInputError("Heads are fitted on the train split, so it cannot be scored. Use dev.")
        if axis not in plan.folds:
            raise FoldError(
                f"{task.key} has no {axis} folds in {release.folder}, only {', '.join(plan.folds)}."
            )
        if real:
            scenes = EMMADataset(real, check_counterpart(release, task.key, real), "all")
            scenes.wants_grids = task.target.needs_grid
        else:
            scenes = _UnderOpenNames.of_task(release, task.key, split)
        axis = next(name for name in plan.folds if name == axis)  # A built-in one as its enum's member.
        return cls(task, plan, axis, release, split, scenes.select(np.argsort(scenes.scene_ids)))

    @property
    def protocol(self) -> OODProtocol:
        """What divides the scenes into this axis's folds."""
        if self.plan.withheld:
            return LeaveClassesOut(self.axis, self.task.spec.label, self.plan.withheld)
        return LeaveOneGroupOut(self.axis)

    def all_scenes(self) -> EMMADataset:
        """Train and dev of the task's data in a public release, from which each fold takes its two sides."""
        return EMMADataset.of_task(self.release, self.task.key, "all")

    @property
    def is_primary(self) -> bool:
        """Whether this is the task under the axis that is ranked."""
        return self.axis == self.task.ood_axis

    def within(self, release: Release) -> "ScoredScenes":
        """The same frame, read from `release`: the vault behind a view without labels."""
        scenes = self.scenes.select(slice(None))
        scenes.release = scenes.release if self.is_real else release
        return replace(self, release=release, scenes=scenes)

    @property
    def folds(self) -> list[str]:
        """The groups that are held out in turn, such as the environments' names. Each has its own head."""
        return [fold for fold in self.plan.folds[self.axis] if fold not in self.coverage.missing_folds]

    def held_out(self, fold: str) -> Array:
        """A mask over `scenes`, true for those that `fold` is scored on. A blind pack cannot tell."""
        return self.protocol.scored(self.scenes, fold)

    @property
    def is_real(self) -> bool:
        """Whether the scenes come from an imported counterpart, and not from `release` itself."""
        return self.scenes.release.content_hash != self.release.content_hash

    @property
    def anchors(self) -> OODAvg:
        """The task's floor and ceiling in this release, as the aggregator that normalizes its scores."""
        return OODAvg(self.plan.floor, self.plan.ceiling)

    @cached_property
    def scene_ids(self) -> Array:
        """The ids of `scenes`, in the order that each fold's predictions follow."""
        return self.scenes.scene_ids

    @property
    def key(self) -> str:
        """Names the bundle among those of one run."""
        if self.is_real:
            return f"{self.task.key}.real"
        return str(self.task.key) if self.is_primary else f"{self.task.key}.{self.axis}"


def _in_place_of(official: Task, own: Task, release: Release) -> Task:
    """The caller's `own` head and score, on the label, classes and folds of the release's task."""
    task = own.changed(spec=official.spec, ood_axis=official.ood_axis, key=official.key, plan=official.plan)
    is_same_score = type(task).score is type(official).score and task.metric is official.metric
    if is_same_score or official.plan is None:
        return task
    scenes = EMMADataset.of_task(release, official.key, "all").labelled(*task.spec.labels)
    groups = np.full(len(scenes), POOLED, object)
    floor, ceiling = own_anchors(task, task.references(scenes), groups)
    # The search tries a hundred constants, where the release's own floor is exact.
    if ceiling == official.plan.ceiling and math.isclose(floor, official.plan.floor, rel_tol=1e-3):
        return task
    return task.bound_to(official.plan.model_copy(update={"floor": floor, "ceiling": ceiling}))


def counterpart_plan(release: Release, task: str, real: Release) -> TaskPlan:
    """The task's plan in `real`: on the dataset that its recipe names, or else its first there."""
    named = release.entry(release.plan(task).dataset_id).counterpart
    key = f"{task_of(task)}@{named or ''}"
    return real.plan(key if key in real.manifest.tasks else task_of(task))


def check_counterpart(release: Release, task: str, real: Release) -> str:
    """The id of the dataset in `real` that is the recorded twin of the task's.

    It must be imported, have the same antennas and classes, and be the one that the recipe names.
    """
    plan, real_plan = release.plan(task), counterpart_plan(release, task, real)
    ours, theirs = release.entry(plan.dataset_id), real.entry(real_plan.dataset_id)

    def refuse(what: str, synthetic: object, recorded: object) -> RecipeMismatchError:
        return RecipeMismatchError(
            f"{real.folder} is no counterpart of {ours.dataset_id}: "
            f"{what} {recorded} there and {synthetic} here."
        )

    if not theirs.capture:
        raise RecipeMismatchError(
            f"{real.folder} was generated. A real counterpart comes from `emma import` or `emma catalog get`."
        )
    if plan.withheld or plan.other_datasets:
        raise RecipeMismatchError(f"{task} has no sim-to-real gap. Evaluate {real.folder} by itself.")
    if theirs.num_rx != ours.num_rx:
        raise refuse("the antenna count is", ours.num_rx, theirs.num_rx)
    if theirs.array and ours.array and ours.num_rx > 1 and theirs.array != ours.array:
        raise refuse("the array geometry is", ours.array.name, theirs.array.name)
    if set(real_plan.classes) != set(plan.classes):
        raise refuse("the classes are", ", ".join(plan.classes), ", ".join(real_plan.classes))
    if ours.counterpart != theirs.dataset_id:
        stated = f"the real_capture_counterpart {ours.counterpart}"
        raise RecipeMismatchError(
            f"{ours.dataset_id} has {stated if ours.counterpart else 'no real_capture_counterpart'}, "
            f"and {real.folder} holds {theirs.dataset_id}. Set that key in the recipe, or import with --name."
        )
    return theirs.dataset_id
