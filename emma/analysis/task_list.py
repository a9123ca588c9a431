"""Which tasks there are, and what each one is."""

from typing import Any

from emma import plugins
from emma.datasets.release import Release
from emma.files import StrPath
from emma.primitives import TaskID
from emma.schemas.built_in import TASK_SPECS
from emma.scoring.scorer import track_of
from emma.tasks.base import Task
from emma.tasks.registry import DeclaredTask, build_task


def _record(task: Task) -> dict[str, Any]:
    is_built_in, spec = isinstance(task.id, TaskID), task.spec
    return {
        "task": str(task.key),
        "from": "built in" if is_built_in else "declared" if isinstance(task, DeclaredTask) else "plugin",
        "label": spec.label,
        "type": "novelty" if spec.withholds_classes else spec.label_types[spec.label],
        "metric": task.metric.name,
        "hold_out": list(map(str, task.plan.folds if task.plan else (spec.ood_axis, *spec.secondary_axes))),
        "in_ood_avg": spec.in_ood_avg,
    }


def list_tasks(data: StrPath | Release | None = None) -> list[dict[str, Any]]:
    """A record for each task of a release; without one, for the built-in and the installed tasks."""
    if data is None:
        installed = [
            {"task": name, "from": point.value} for name, point in plugins.installed(plugins.TASKS).items()
        ]
        return [*(_record(build_task(name)) for name in TASK_SPECS), *installed]
    release, records = Release.open(data), []
    for key, plan in release.manifest.tasks.items():
        task = release.task(key)
        classes = None if task.target.name == "position" else len(plan.classes) or None
        scenes = {"dataset": " ".join(plan.dataset_ids), "track": str(track_of(release, plan))}
        sizes = {"folds": len(plan.folds[task.ood_axis]), "classes": classes}
        records.append(_record(task) | scenes | sizes | {"floor": plan.floor})
    return records
