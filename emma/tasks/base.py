"""What a task must say, so that the harness and the scorer need no branch of their own for it.

Reading a recipe imports the tasks, so this module loads NumPy and torch only when they are asked for.
"""

import copy
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, Self

from emma.primitives import Domain, Maturity, OODAxis, Pillar, ReleaseVersion, TaskID
from emma.readout.recipes import HEADS_1, FittingRecipe
from emma.schemas.built_in import built_in_spec
from emma.schemas.release import TaskPlan
from emma.schemas.task import TaskSpec

if TYPE_CHECKING:
    import torch

    from emma.metrics import Metric
    from emma.metrics.base import Array
    from emma.readout.heads import FrozenBackbone, ReadoutHead
    from emma.targets import Target


class Labelled(Protocol):
    """Some scenes, as an EMMADataset holds them."""

    def labels(self, name: str) -> "Array": ...


class _Derived:
    """An attribute that `find` derives from a task or its class, unless a subclass assigns it."""

    def __init__(self, find: Callable[[Any], Any]) -> None:
        self._find = find

    def __get__(self, task: object, kind: "type[Task]") -> Any:
        return self._find(kind if task is None else task)


def own_spec(name: str, pillar: Pillar, metric: str, axis: str, head: str, **fields: Any) -> TaskSpec:
    """The spec of a task that belongs to no edition of the benchmark."""
    return TaskSpec(
        id=name,
        pillar=pillar,
        version=ReleaseVersion.V0_1,
        input_view="multi_antenna_iq",
        label_schema_ref="",
        metric_id=metric,
        ood_axis=axis,
        readout_protocol=head,
        target_domain=Domain.SENSING,
        maturity=Maturity.EXPERIMENTAL,
        rationale="",
        label=re.sub(r"\W", "_", name.lower()),
        **fields,
    )


def _implied_spec(task: Any) -> TaskSpec:
    """For a class that has only the specification's attributes."""
    if spec := built_in_spec(task.id):
        return spec
    metric, head = task.metric.__name__, task.readout_protocol.__name__
    kind = "class" if task.metric.higher_is_better else "number"
    return own_spec(task.id, task.pillar, metric, task.ood_axis, head, label_kind=kind)


def _metric(task: Any) -> "type[Metric]":
    from emma.metrics import METRICS

    name = task.spec.metric_id
    return task.target.metric if name == task.target.metric.__name__ else METRICS[name]


def _head(task: Any) -> Any:
    from emma.readout import heads

    return getattr(heads, task.spec.readout_protocol)


def _target(task: Any) -> "Target":
    from emma.targets import TARGETS

    return TARGETS["novelty" if task.spec.withholds_classes else task.spec.label_types[task.spec.label]]


def _derived(find: Callable[[Any], Any]) -> Any:
    return _Derived(find)


class Task(ABC):
    """Joins a label to its metric, axis and head. Set `spec`, or the five attributes that follow it."""

    spec: TaskSpec = _derived(_implied_spec)
    id: TaskID | str
    pillar: Pillar
    metric: "type[Metric]" = _derived(_metric)
    ood_axis: OODAxis | str
    readout_protocol: "type[ReadoutHead]" = _derived(_head)

    target: "Target" = _derived(_target)
    key: str = _derived(lambda task: task.id)
    """The task's name in its release: `id`, or `<id>@<dataset>` on any dataset but its first."""
    controls: tuple[str, ...] = _derived(lambda task: task.spec.controls)
    token_cells: int = 1
    """How many cells of time by frequency each token answers for, in a task that reads a grid."""
    plan: TaskPlan | None = None
    recipe: FittingRecipe = HEADS_1

    def __init_subclass__(cls) -> None:
        if "spec" in vars(cls) or ("id" in vars(cls) and built_in_spec(cls.id)):
            for name in ("id", "pillar", "ood_axis"):
                if name not in vars(cls):
                    setattr(cls, name, getattr(cls.spec, name))

    @abstractmethod
    def build_head(self, backbone: "FrozenBackbone") -> "ReadoutHead":
        """A new head for the width of `backbone`. Each fold builds its own."""

    @abstractmethod
    def score(self, predictions: "torch.Tensor", references: "torch.Tensor") -> float:
        """The metric of `predictions` against `references`, in the metric's unit.

        The scorer passes a number per scene, or a one-hot row per scene and the indices of the true classes.
        """

    @property
    def has_own_score(self) -> bool:
        """Whether `score` is the class's own, in place of the sums of its metric's statistics."""
        return type(self).score is not StandardTask.score

    @property
    def classes(self) -> list[str]:
        """The classes or words of the release that the task is bound to."""
        return self.plan.classes if self.plan else []

    @property
    def size(self) -> int:
        """How many classes or words the head chooses from."""
        return len(self.classes) or self.spec.usual_size

    @property
    def prompt_words(self) -> list[str]:
        """The words that the release's prompts are made of."""
        return (self.plan.prompt_words if self.plan else None) or []

    @property
    def public_decimals(self) -> int:
        """How finely a holdout score is shown while the board is open; negative for tens and above."""
        if self.metric.public_decimals is not None and not self.has_own_score:
            return self.metric.public_decimals
        span = abs(self.plan.ceiling - self.plan.floor) if self.plan else 1
        return math.ceil(2 - math.log10(span))

    def bound_to(self, plan: TaskPlan) -> Self:
        """This task with the classes, folds and anchors of a release's `plan`."""
        return self.changed(plan=plan)

    def changed(self, **attributes: Any) -> Self:
        """A copy of this task with other `attributes`, such as its `recipe`."""
        task = copy.copy(self)
        vars(task).update(attributes)
        return task

    def typed_label(self, text: str, where: str) -> Any:
        """The label's value from the text of an index. A CaptureError names `where`."""
        return self.target.typed(text, self.spec.label, where)

    def references(self, dataset: Labelled) -> "Array":
        """The label of each scene of `dataset`, as it is stored."""
        return dataset.labels(self.spec.label)

    def targets(self, dataset: Labelled) -> "Array":
        """What the head is fitted to, as numbers with one row per scene of `dataset`."""
        return self.target.targets(self, self.references(dataset))

    def prompts(self, dataset: Labelled) -> "Array | None":
        """The questions put to the head with each scene of `dataset`, or None if the task asks none.

        They are bags of words, shape (scenes, prompts, words).
        """
        from emma.targets.words import bags_of_words

        if not self.spec.prompt:
            return None
        return bags_of_words(dataset.labels(self.spec.prompt), self.prompt_words)

    def cells(self, decisions: "Array") -> "Array":
        """A head's `decisions` as a bundle's column. Raises IndexError or ValueError for unknown classes."""
        return self.target.cells(self, decisions)

    def parsed(self, cell: Any) -> Any:
        """A bundle's `cell` as a plain value."""
        return self.target.parsed(cell)

    def extras(self, cells: "Array", dataset: Labelled) -> dict[str, float]:
        """Secondary figures for the predicted `cells` of one fold, whose scenes are `dataset`."""
        return {}


class StandardTask(Task):
    """A task whose `spec` says it all: the head is its `readout_protocol`, and the score its `metric`."""

    def head_arguments(self) -> dict[str, Any]:
        """What `readout_protocol` is constructed with."""
        hidden_dim = getattr(self.recipe, self.target.head_family).hidden_dim
        return self.target.head_arguments(self) | {"hidden_dim": hidden_dim}

    def build_head(self, backbone: "FrozenBackbone") -> "ReadoutHead":
        head = self.readout_protocol(**self.head_arguments())
        head.recipe = self.recipe
        head.build(backbone)
        return head

    def score(self, predictions: "torch.Tensor", references: "torch.Tensor") -> float:
        """The metric of a head's outputs or decisions, or of stored cells."""
        return self.metric().compute(*self.target.comparable(self, predictions, references))
