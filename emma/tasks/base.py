"""What a task must say, so that the harness and the scorer need no branch of their own for it."""

import copy
from abc import ABC, abstractmethod
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

from emma.datasets.dataset import EMMADataset
from emma.metrics import METRICS, Metric
from emma.metrics.base import Array
from emma.primitives import OODAxis, Pillar, TaskID
from emma.schemas.release import TaskPlan
from emma.schemas.task import TASK_SPECS, TaskSpec
from emma.tasks.backbone import FrozenBackbone

if TYPE_CHECKING:
    import torch

    from emma.tasks.heads import ReadoutHead


class _HeadNamedBySpec:
    """Heads import torch, so the class is looked up only when somebody asks for it."""

    def __get__(self, task: object, kind: "type[Task]") -> Any:
        return getattr(import_module("emma.tasks"), TASK_SPECS[kind.id].readout_protocol)


class Task(ABC):
    id: ClassVar[TaskID]
    pillar: ClassVar[Pillar]
    metric: ClassVar[type[Metric]]
    ood_axis: ClassVar[OODAxis]
    readout_protocol: ClassVar["type[ReadoutHead]"] = _HeadNamedBySpec()  # type: ignore[assignment]

    max_prediction_bytes: ClassVar[int | None] = None
    """The longest text that a bundle's cell may hold; None where predictions are numbers."""
    plan: TaskPlan | None = None

    def __init_subclass__(cls) -> None:
        if "id" in vars(cls):
            spec = TASK_SPECS[cls.id]
            for name, value in {
                "pillar": spec.pillar,
                "metric": METRICS[spec.metric_id],
                "ood_axis": spec.ood_axis,
            }.items():
                if name not in vars(cls):
                    setattr(cls, name, value)

    @abstractmethod
    def build_head(self, backbone: FrozenBackbone) -> "ReadoutHead": ...

    @abstractmethod
    def score(self, predictions: "torch.Tensor", references: "torch.Tensor") -> float: ...

    @property
    def spec(self) -> TaskSpec:
        return TASK_SPECS[self.id]

    @property
    def classes(self) -> list[str]:
        return self.plan.classes if self.plan else []

    def bound_to(self, plan: TaskPlan) -> Self:
        """This task with a release's classes, folds and anchors."""
        bound = copy.copy(self)
        bound.plan = plan
        return bound

    def references(self, dataset: EMMADataset) -> Array:
        return dataset.labels(self.spec.label)

    def targets(self, dataset: EMMADataset) -> Array:
        """What the head is fitted to, as numbers with one row per scene."""
        return self.references(dataset).astype(float)

    def prompts(self, dataset: EMMADataset) -> Array | None:
        """What the head is given beside each scene's representation."""
        return None

    def cells(self, decisions: Array) -> Array:
        """A head's decisions as a bundle's column."""
        return decisions.astype(float)

    def parsed(self, cell: Any) -> Any:
        """A bundle's cell as a plain value."""
        return cell

    def fault(self, cell: Any) -> str | None:
        """Why a bundle's text cell is not a valid prediction, if it is not."""
        return None

    def extras(self, cells: Array, dataset: EMMADataset) -> dict[str, float]:
        """Secondary figures for one fold."""
        return {}

    def required_classes(self, dataset: EMMADataset) -> set[str]:
        """Classes that a head must have seen to be scored on these scenes."""
        return set()
