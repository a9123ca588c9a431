"""What every kind of label says. A method that takes `task` reads its classes, which a release fixes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from emma.cells.values import Names, Notation
from emma.hashing import canonical_json
from emma.metrics.base import Array, Metric
from emma.primitives import Pillar
from emma.schemas.task import TaskSpec

if TYPE_CHECKING:
    from torch import Tensor

PADDING = -1
"""Fills rows of words or answers to one length. In a caption, it also stands for the end."""
SNR_STEP_DB = 5
_MAX_CONSTANTS = 1000

Row = dict[str, Any]


class BoundTask(Protocol):
    """What a target type reads of a task that is bound to a release."""

    spec: TaskSpec

    @property
    def classes(self) -> list[str]: ...
    @property
    def size(self) -> int: ...
    @property
    def prompt_words(self) -> list[str]: ...
    @property
    def public_decimals(self) -> int: ...
    @property
    def token_cells(self) -> int: ...
    def cells(self, decisions: Array) -> Array: ...


class Learner(Protocol):
    """What a target type asks of a probe's head."""

    def regress(self, features: Array, values: Array, queries: Array) -> Array: ...
    def rank(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array: ...
    def novelty(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array: ...


@dataclass(frozen=True)
class ProbeScenes:
    """What a probe sees of some scenes: standardized `features`, and the `prompts` of `Task.prompts`."""

    features: Array
    prompts: Array | None = None


class Target(ABC):
    """One kind of thing that a task predicts. Its file must not import torch, since scoring reads it."""

    name: ClassVar[str] = ""
    declared_as: ClassVar[str] = ""
    """The `kind` by which a TaskDeclaration asks for it, if one may. An installed kind goes by its `name`."""
    metric: ClassVar[type[Metric]]
    """What scores a declared task, and gives its floor."""
    unit: ClassVar[str] = ""
    """Of a declared task's score, if the kind fixes one."""
    head: ClassVar[str]
    """The class in `emma.readout.heads` that `head_arguments` builds. Closed-form recipes use `probe`."""
    pillar: ClassVar[Pillar] = Pillar.CHANNEL
    withholds_classes: ClassVar[bool] = False
    arrow_type: ClassVar[pa.DataType] = pa.string()
    """Of a label's column, and of a bundle's."""
    max_prediction_bytes: ClassVar[int | None] = 1000
    """The longest text that a bundle's cell may hold; None where predictions are numbers."""
    blank: ClassVar[Any] = ""
    """What a DataLoader gets for an unlabelled scene, so that batches collate."""
    head_family: ClassVar[str] = "dense"
    scenes_per_shot: ClassVar[int] = 1
    needs_grid: ClassVar[bool] = False
    """Whether an answer says where in a scene something is, so that a head reads a grid of features."""
    output: ClassVar[str] = "{} logits"
    """What a head's `forward` gives for a scene, in words; the number of classes is filled in."""

    def stored(self, name: str, value: Any) -> Any:
        """The cell for the value that a scene's metadata holds for this label."""
        return value if isinstance(value, str) else canonical_json(value).decode()

    @abstractmethod
    def typed(self, text: str, name: str, where: str) -> Any:
        """A label's value from the text of an index. A CaptureError names `where`."""

    def shown(self, cell: Any) -> Any:
        """A label's `cell` as a plain value."""
        return cell

    def slices(self, references: Array) -> dict[str, Array]:
        """By what scenes with these `references` are counted and scored, apart from SNR and line of sight."""
        return {}

    def tallies(self, task: BoundTask, cells: Array, references: Array) -> Iterator[Row]:
        """Rows for the breakdowns that count how the predictions miss."""
        return iter(())

    def extras(self, cells: Array, references: Array) -> dict[str, float]:
        """Secondary figures for one fold's predictions."""
        return {}

    def pooled(self, cells: Array, references: Array, folds: Array) -> Array:
        """The predictions of several `folds`, in a form in which they can be scored together."""
        return cells

    def difference(self, recorded: Array, fresh: Array) -> float:
        """How far two columns of predictions are apart: by default, the share that changed."""
        return float(np.mean(recorded != fresh))

    def required_classes(self, references: Array) -> set[str]:
        """The classes that a head must have seen to be scored on these `references`."""
        return set()

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        """What `head` is constructed with, beside `hidden_dim`."""
        return {}

    @abstractmethod
    def targets(self, task: BoundTask, references: Array) -> Array:
        """What a head is fitted to: the references as numbers, with one row per scene."""

    @abstractmethod
    def cells(self, task: BoundTask, decisions: Array) -> Array:
        """A head's decisions as a bundle's column; IndexError or ValueError for an unknown class."""

    def parsed(self, cell: Any) -> Any:
        """A bundle's `cell` as a plain value."""
        return cell

    def spelled(self, text: str, task: BoundTask, notation: Notation, classes: Names) -> Any:
        """The cell for a prediction in another program's spelling, from a column in this `notation`.

        Raises ValueError with the words that follow "which", as in "is not a list."
        """
        return text

    def fault(self, task: BoundTask, cell: Any) -> str | None:
        """Why a text cell is no valid prediction, if it is not."""
        return None

    def faults(self, task: BoundTask, cells: Array) -> Iterator[tuple[Array, str]]:
        """For each way in which a bundle's cells may be invalid: which are, and how in words."""
        values = cells.tolist()
        yield np.array([cell is None for cell in values], bool), "empty values"
        if reasons := {cell: reason for cell in set(values) - {None} if (reason := self.fault(task, cell))}:
            examples = ", ".join(f"'{cell[:60]}'" for cell in sorted(reasons)[:3])
            is_faulty = np.array([cell in reasons for cell in values])
            yield is_faulty, f"values such as {examples}, each {min(reasons.values())}"

    def comparable(self, task: BoundTask, predictions: Any, references: Any) -> tuple[Any, Any]:
        """Both as the task's metric takes them, from tensors or stored cells."""
        return predictions, references

    def outputs(self, task: BoundTask, cells: Array) -> Array:
        """Stored `cells` in the form of a head's outputs, for a `task` that has its own `score`."""
        return self.targets(task, cells)

    def perfect(self, references: Array) -> Array:
        """The cells that answer these `references` without fault."""
        return references

    def constants(self, task: BoundTask, references: Array) -> list[Any]:
        """The cells worth trying as the one answer to every scene."""
        distinct = sorted(set(self.perfect(references).tolist()))
        return distinct[:: max(len(distinct) // _MAX_CONSTANTS, 1)]

    def weights(self, targets: Array) -> Array:
        """How much each scene with these `targets` counts in a fit."""
        return np.ones(len(targets))

    def strata(self, targets: Array) -> Array:
        """The stratum of each scene with these `targets`. A shot is `scenes_per_shot` from each stratum."""
        return np.zeros(len(targets), int)

    @abstractmethod
    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        """What a probe's head decides for the queries."""

    def fits(self, shape: tuple[int, ...], size: int) -> bool:
        """Whether a head's output for one scene may have this `shape`, with `size` classes."""
        return shape == (size,)

    def loss(self, outputs: "Tensor", targets: "Tensor", size: int) -> "Tensor":
        """The loss of each scene, for a head that has no loss of its own. `size` counts the classes."""
        return cross_entropy(outputs, targets)

    @abstractmethod
    def decide(self, outputs: "Tensor", prompts: "Tensor | None", size: int) -> "Tensor":
        """The numbers or indices that a head's outputs stand for."""


def cross_entropy(logits: "Tensor", indices: "Tensor") -> "Tensor":
    """The cross-entropy of each scene, in nats, summed over any further axes of `indices`.

    `indices` has shape (scenes, ...) and `logits` (scenes, ..., classes). `PADDING` adds nothing.
    """
    losses = -logits.log_softmax(-1).gather(-1, indices.clamp_min(0)[..., None])[..., 0]
    losses = losses * (indices != PADDING)
    return losses.reshape(len(losses), -1).sum(1)


def padded_codes(task: BoundTask, rows: list[list[str]], width: int | None = None) -> Array:
    """`rows` of the classes of `task` as indices, padded to `width` or to the longest."""
    index = {name: code for code, name in enumerate(task.classes)}
    lengths = np.fromiter(map(len, rows), int, len(rows))
    codes = np.full((len(rows), width or lengths.max()), PADDING)
    codes[np.arange(codes.shape[1]) < lengths[:, None]] = [index[name] for row in rows for name in row]
    return codes


def known_class(text: str, task: BoundTask, notation: Notation, classes: Names) -> str:
    """The class of `task` that `text` spells, for `Target.spelled`."""
    if (name := classes.find(text)) is None:
        notation.settle(text)
        raise ValueError(f"names the unknown label '{text[:60]}'. Known: {', '.join(task.classes)[:300]}.")
    return name
