"""Tasks from the columns of an index."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from emma.cells.values import column_name
from emma.datasets.recipes import describe_tasks
from emma.errors import DeclarationError, UsageError
from emma.primitives import OODAxis, ReleaseVersion
from emma.schemas.built_in import needs_no_declaration
from emma.schemas.release import GROUP_PREFIX
from emma.schemas.task import LABEL_PATTERN, TaskDeclaration
from emma.targets import TARGETS
from emma.tasks.base import Task
from emma.tasks.registry import TaskRegistry, build_task

Names = str | Iterable[str]
Parser = Callable[[str, str], Any]
"""From a cell's text, and its place for messages, to a label's value."""

_NOT_LABELS = ("path", "split", "antenna", "datatype", "variable", "axes")


@dataclass(frozen=True)
class IndexTasks:
    """An import's tasks, the columns that it holds out, and the fields of its DatasetEntry."""

    tasks: list[Task]
    hold_out: list[str]
    fields: dict[str, Any]
    coordinates: Mapping[str, list[str]] = field(default_factory=dict)
    """By label, the columns of a position that has one for each coordinate."""

    @property
    def positions(self) -> dict[str, list[str]]:
        """The columns of each label that is a position."""
        labels = [
            name for task in self.tasks for name, kind in task.spec.label_types.items() if kind == "position"
        ]
        return {label: self.coordinates.get(label, [label]) for label in labels}

    @property
    def version(self) -> ReleaseVersion:
        """The first that has all the tasks."""
        versions = [task.spec.version for task in self.tasks]
        return max(versions, key=lambda version: version.order, default=ReleaseVersion.V0_1)

    @property
    def detects(self) -> bool:
        return any(task.target.needs_grid for task in self.tasks)

    @property
    def parsers(self) -> dict[str, Parser]:
        """How to read each label that a cell can hold."""
        return {
            label: task.typed_label if label == task.spec.label else partial(_side_label, label, kind)
            for task in self.tasks
            if not task.target.needs_grid
            for label, kind in task.spec.label_types.items()
        }


def _side_label(name: str, kind: str, text: str, where: str) -> Any:
    return TARGETS[kind].typed(text, name, where)


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _columns(headers: Names, flag: str) -> list[str]:
    for header in _listed(headers):
        if not re.fullmatch(LABEL_PATTERN, name := column_name(header)):
            raise DeclarationError(
                f"{flag} {header}: the name of such a column starts with a letter, and has up to 64 "
                "unaccented letters, digits and separators. Rename the column."
            )
        if name in _NOT_LABELS:
            raise DeclarationError(
                f"{flag} {header}: that name clashes with a column that says how to read a file."
            )
    return list(dict.fromkeys(map(column_name, _listed(headers))))


def index_tasks(
    tasks: Names,
    classify: Names,
    regress: Names,
    hold_out: Names,
    detect: bool = False,
    novelty: Names = (),
    locate: Names = (),
) -> IndexTasks:
    """From the ids of existing tasks, and the names of columns."""
    specs, axes = [TaskRegistry.spec(name) for name in _listed(tasks)], _columns(hold_out, "--hold-out")
    located = [_columns([part.strip() for part in text.split(",")], "--locate") for text in _listed(locate)]
    coordinates = {"_".join(parts)[:64]: parts for parts in located}
    columns = [
        *((name, "classification", None) for name in _columns(classify, "--classify")),
        *((name, "regression", None) for name in _columns(regress, "--regress")),
        *((name, "position", None) for name in coordinates),
        *([("boxes", "detection", None)] if detect else []),
        *((f"new_{name}"[:64], "novelty", name) for name in _columns(novelty, "--novelty")),
    ]
    if not specs and not columns:
        raise UsageError(
            "Say what the recordings are labelled for, with --task, --classify, --regress, --locate, "
            "--detect or --novelty. For captures to pretrain on, give --unlabelled."
        )
    if not columns and not axes and all(needs_no_declaration(spec.id) for spec in specs):
        return IndexTasks([build_task(spec.id) for spec in specs], [], {})

    declarations = {
        spec.id: TaskDeclaration(hold_out=None if spec.withholds_classes else axes or None) for spec in specs
    }
    for name, kind, label in columns:
        if name in declarations:
            raise DeclarationError(f"The column {name} is given for two tasks, whose names would clash.")
        groups = None if kind == "novelty" else axes or ["group"]
        declarations[name] = TaskDeclaration.build(kind=kind, label=label, hold_out=groups)
    if axes and not any(declaration.hold_out for declaration in declarations.values()):
        raise UsageError("A task of novelty holds out classes, so --hold-out does not apply to it.")
    return replace(declared_tasks(declarations, axes), coordinates=coordinates)


def declared_tasks(declarations: Mapping[str, TaskDeclaration], axes: Sequence[str]) -> IndexTasks:
    """From declarations, and the columns that they hold out; without `axes`, those that each task names."""
    fields = describe_tasks(declarations)
    tasks = [build_task(name, task) for name, task in fields["tasks"].items()]
    held_out = [fields["tasks"][task.id].hold_out for task in tasks if not task.spec.withholds_classes]
    # A built-in axis stands for the column `group`. Any other is the column of its own name.
    own = list(axes) or _own_axes(held_out)
    fields["axes"] = {axis: f"scene[].{GROUP_PREFIX}{axis}" for axis in own}
    return IndexTasks(tasks, own, fields)


def _own_axes(held_out: Sequence[Sequence[str]]) -> list[str]:
    names = ("group" if axis in list(OODAxis) else axis for axes in held_out for axis in axes)
    return sorted(set(names), key=lambda name: (name != "group", name))
