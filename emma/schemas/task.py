"""The contract of each task."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from emma.errors import TaskNotReleased
from emma.primitives import Domain, Maturity, OODAxis, Pillar, ReleaseVersion, TaskID
from emma.schemas.base import Model

MAX_TASKS = 256
TASK_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
KEY_PATTERN = TASK_PATTERN + r"(@[A-Za-z0-9][A-Za-z0-9._-]{0,99})?"
LABEL_PATTERN = r"[a-z][a-z0-9_]{0,63}"

LabelName = Annotated[str, StringConstraints(pattern=f"^{LABEL_PATTERN}$")]
_Axes = Annotated[
    list[LabelName],
    Field(min_length=1, max_length=16),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]


@dataclass(frozen=True, slots=True)
class TaskSpec:
    """What a task predicts, and how it is scored. `metric_id` and `readout_protocol` are names of classes."""

    id: TaskID | str
    pillar: Pillar
    version: ReleaseVersion
    """The first release version that has the task."""
    input_view: str
    label_schema_ref: str
    metric_id: str
    ood_axis: OODAxis | str
    """What is held out for the score that is ranked. OOD is out of distribution."""
    readout_protocol: str
    target_domain: Domain
    maturity: Maturity
    rationale: str
    label: str = field(default="", kw_only=True)
    """The label that is predicted."""
    label_kind: str = field(default="class", kw_only=True)
    """The name of a kind of label in `emma.targets`, such as `class`, `number` or `list`."""
    prompt: str | None = field(default=None, kw_only=True)
    """A label that is an input of the head, and so travels in blind packs."""
    side_labels: tuple[str, ...] = field(default=(), kw_only=True)
    """Labels that only secondary metrics read."""
    secondary_axes: tuple[OODAxis | str, ...] = field(default=(), kw_only=True)
    """Other axes that may be held out. Their scores are reported, but not ranked."""
    in_ood_avg: bool = field(default=True, kw_only=True)
    """Whether the task counts in `ood_avg`, the mean normalized score by which models are ranked."""
    target: str = field(default="", kw_only=True)
    """A finer kind than `label_kind`, which it stands in for: `ranked`, `angle`, `text` or `boxes`."""
    withholds_classes: bool = field(default=False, kw_only=True)
    """Whether each fold keeps some classes from its head, which must then flag their scenes as new."""
    spans_datasets: bool = field(default=False, kw_only=True)
    """Whether all the datasets that name the task are scored as one, so that their shapes may differ."""
    needs_array: bool = field(default=False, kw_only=True)
    """Whether an answer depends on direction, which one antenna cannot tell."""
    usual_size: int = field(default=2, kw_only=True)
    """The head's number of outputs until the task is bound to a release."""
    controls: tuple[str, ...] = field(default=(), kw_only=True)
    """The controls that apply to this task, beyond those for all tasks."""
    never_withheld: tuple[str, ...] = field(default=(), kw_only=True)
    """The classes that every head sees, in a task that withholds some."""
    title: str = field(default="", kw_only=True)
    """What tables and figures call the task. By default its id in words."""
    unit: str = field(default="", kw_only=True)
    """The unit of the score, such as `degrees`. Empty for a share, or where it is not known."""
    about: str = field(default="", kw_only=True)
    """One plain sentence on what a model must tell."""

    def __post_init__(self) -> None:
        words = self.id.replace("_", " ")
        object.__setattr__(self, "title", self.title or words[:1].upper() + words[1:])
        object.__setattr__(self, "about", self.about or f"Predict each scene's {words}.")

    @property
    def label_types(self) -> dict[str, str]:
        """The target type of each of the task's labels."""
        return dict.fromkeys(self.labels, "list") | {self.label: self.target or self.label_kind}

    @property
    def labels(self) -> tuple[str, ...]:
        """Every label that the task reads: the predicted one first, then any prompt and side labels."""
        return (self.label, *([self.prompt] if self.prompt else []), *self.side_labels)

    def require_release(self, version: ReleaseVersion) -> None:
        """Refuse a release that is older than the first with this task."""
        if ReleaseVersion(version).order < self.version.order:
            raise TaskNotReleased(f"{self.id} is not part of {version}; it ships in {self.version}.")


class TaskDeclaration(Model):
    """A task as data. With a `kind` it needs no code; without one it names a built-in or installed task."""

    kind: LabelName | None = None
    """`classification`, `regression`, `position`, `detection`, `novelty`, or an installed kind of label."""
    label: LabelName | None = None
    """What is predicted: by default the task's own label, or for a new task the label of the same name."""
    hold_out: _Axes | None = None
    """The axes, each a label or a key of the scene's metadata. The first is the one that is ranked."""
    in_ood_avg: bool | None = None
    prompt: LabelName | None = None
    """A label that the head is given. A release fills it in from the task's class."""

    def oldest_format(self) -> int:
        if self.kind in (None, "classification", "regression"):
            return super().oldest_format()
        return 3 if self.kind in ("detection", "novelty") else 4


def task_named(name: str) -> TaskID | str:
    """The built-in id that `name` spells, in any letter case; otherwise `name` itself."""
    try:
        return TaskID(name)
    except ValueError:
        return name


def _axis(name: str) -> OODAxis | str:
    return OODAxis(name) if name in list(OODAxis) else name


def task_of(key: str) -> TaskID | str:
    """The task's id in `key`, which is `<task>`, or `<task>@<dataset>` on any dataset but its first."""
    return task_named(key.partition("@")[0])


def task_order(key: str) -> tuple[int, str]:
    """Sorts a `key` among others: the built-in tasks in their own order, then the rest by name."""
    built_in = list(TaskID)
    return built_in.index(TaskID(task)) if (task := task_of(key)) in built_in else len(built_in), key


TaskName = Annotated[str, StringConstraints(pattern=f"^{TASK_PATTERN}$"), AfterValidator(task_named)]
TaskKey = Annotated[str, StringConstraints(pattern=f"^{KEY_PATTERN}$"), AfterValidator(task_named)]
AxisName = Annotated[LabelName, AfterValidator(_axis)]
"""Built-in ids and axes are read as members of their enums, and all others as plain text."""
