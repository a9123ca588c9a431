"""Building a task from its record: a built-in one, a declaration, or a class in another package."""

from dataclasses import replace
from typing import TYPE_CHECKING

from emma import plugins
from emma.cells.values import parse_flag
from emma.errors import DeclarationError, PluginError, UnknownTaskError, suggest
from emma.primitives import OODAxis, ReleaseVersion, TaskID
from emma.schemas.built_in import TASK_SPECS
from emma.schemas.task import TaskDeclaration, TaskSpec, task_named
from emma.tasks.base import Labelled, StandardTask, Task, own_spec

if TYPE_CHECKING:
    from emma.metrics.base import Array


class _LineOfSight(StandardTask):
    def typed_label(self, text: str, where: str) -> bool:
        return parse_flag(text, self.spec.label, where)


class _Modulation(StandardTask):
    def typed_label(self, text: str, where: str) -> str:
        return str(super().typed_label(text, where)).lower()


class _BestBeam(StandardTask):
    def extras(self, cells: "Array", dataset: Labelled) -> dict[str, float]:
        import numpy as np

        from emma.metrics.classification import TopThreeAccuracy, as_list

        pairs = zip(cells, dataset.labels("beam_loss_db"), strict=True)
        return {
            "top_3": TopThreeAccuracy().compute(cells, self.references(dataset)),
            "power_lost_db": float(np.mean([as_list(losses)[as_list(cell)[0]] for cell, losses in pairs])),
        }


class _Caption(StandardTask):
    def extras(self, cells: "Array", dataset: Labelled) -> dict[str, float]:
        from emma.metrics.captions import chrf

        # chrF takes longer than a fit in closed form.
        return {} if self.recipe.is_closed_form else {"chrf": chrf(cells, self.references(dataset))}


_SPECIAL: dict[str, type[StandardTask]] = {
    TaskID.E_LOC_LOS: _LineOfSight,
    TaskID.E_ID_AMC: _Modulation,
    TaskID.E_CH_BEAM: _BestBeam,
    TaskID.E_S2T_CAP: _Caption,
}
"""The built-in tasks that read their label in a way of their own, or report further figures."""


class DeclaredTask(StandardTask):
    """The task `name`, which reads the label of that name. `kind` is one of a TaskDeclaration."""

    def __init__(self, name: str, kind: str) -> None:
        from emma.targets import TARGETS, declared_kinds

        if kind not in (names := declared_kinds()):
            raise DeclarationError(f"Unknown kind of task '{kind}'. {suggest(kind, names)}")
        target = TARGETS[names[kind]]
        self.id, self.pillar = name, target.pillar
        self.ood_axis = "classes" if target.withholds_classes else OODAxis.ENVIRONMENT
        self.spec = own_spec(
            name,
            self.pillar,
            target.metric.__name__,
            self.ood_axis,
            target.head,
            label_kind="class" if target.withholds_classes else target.name,
            withholds_classes=target.withholds_classes,
            unit=target.unit,
        )


def known_tasks() -> list[str]:
    """The ids of the built-in tasks and of those in the entry-point group `emma.tasks`. None is imported."""
    return [*TASK_SPECS, *plugins.installed(plugins.TASKS)]


def _with_spec(task: Task, spec: TaskSpec) -> Task:
    return task.changed(spec=spec, id=spec.id, pillar=spec.pillar, ood_axis=spec.ood_axis)


def _named_task(task_id: str) -> Task:
    if spec := TASK_SPECS.get(task_named(task_id)):
        return _with_spec(_SPECIAL.get(spec.id, StandardTask)(), spec)
    found = plugins.load(plugins.TASKS, task_id, PluginError)
    if not (isinstance(found, type) and issubclass(found, Task) and getattr(found, "id", None) == task_id):
        raise PluginError(
            f"The plugin '{task_id}' must be a subclass of emma.tasks.Task whose id is '{task_id}'."
        )
    return found()


def build_task(task_id: str, declaration: TaskDeclaration | None = None) -> Task:
    """A task as its declaration makes or adjusts it."""
    if declaration is None:
        return _named_task(task_id)
    task = DeclaredTask(task_id, declaration.kind) if declaration.kind else _named_task(task_id)
    first, *others = declaration.hold_out or (task.spec.ood_axis, *task.spec.secondary_axes)
    spec = replace(
        task.spec,
        label=declaration.label or task.spec.label,
        ood_axis=first,
        secondary_axes=tuple(others),
        in_ood_avg=task.spec.in_ood_avg if declaration.in_ood_avg is None else declaration.in_ood_avg,
    )
    return _with_spec(task, spec)


class TaskRegistry:
    """The built-in and installed tasks. A release's own, declared ones included, come from `Release.task`."""

    @staticmethod
    def get(task_id: str, version: ReleaseVersion) -> Task:
        """A new instance of `task_id`. Raises UnknownTaskError, or TaskNotReleased if `version` lacks it."""
        TaskRegistry.spec(task_id).require_release(version)
        return build_task(task_id)

    @staticmethod
    def list_tasks(version: ReleaseVersion = ReleaseVersion.V0_1) -> list[str]:
        """The ids of the built-in tasks that the release `version` has."""
        return [
            spec.id for spec in TASK_SPECS.values() if spec.version.order <= ReleaseVersion(version).order
        ]

    @staticmethod
    def spec(task_id: str) -> TaskSpec:
        """The spec of a built-in or installed task."""
        if task_named(task_id) not in TASK_SPECS and task_id not in (known := known_tasks()):
            raise UnknownTaskError(f"Unknown task '{task_id}'. {suggest(task_id, known)}")
        return build_task(task_id).spec
