"""How folds are made."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from emma.errors import FoldError, UsageError, suggest
from emma.metrics.base import Array
from emma.metrics.classification import KNOWN
from emma.primitives import AXIS_ALIASES, OODAxis, Split
from emma.schemas.release import LABEL_PREFIX, POOLED

if TYPE_CHECKING:
    from emma.datasets.dataset import EMMADataset


class OODProtocol(ABC):
    """How the scenes are divided for each group of an `axis`."""

    axis: OODAxis | str
    shares_scenes: ClassVar[bool] = False
    """Whether every fold is scored on the same scenes."""

    @abstractmethod
    def split(self, dataset: "EMMADataset", held_out_value: str) -> tuple["EMMADataset", "EMMADataset"]:
        """The scenes that a fold is fitted on, and those that it is scored on, given the group's name."""

    def groups(self, dataset: "EMMADataset") -> Array:
        """The name of the fold in which each scene of `dataset` is scored; None for a scene in no group."""
        column = dataset.entry.group_column(self.axis)
        return dataset.column(column) if column else np.full(len(dataset), POOLED, object)

    def scored(self, dataset: "EMMADataset", fold: str) -> Array:
        """A mask over `dataset`, whose scenes are not of TRAIN: true for those that `fold` is scored on."""
        return np.asarray(self.groups(dataset) == fold)

    def truth(self, references: Array, fold: str) -> Array:
        """What the answers of `fold` are scored against, from the labels of its scenes."""
        return references


class LeaveOneGroupOut(OODProtocol):
    """Holds out each group of the named `axis` in turn. The subclasses each fix one."""

    def __init__(self, axis: str | None = None) -> None:
        self.axis = axis or self.axis

    def split(self, dataset: "EMMADataset", held_out_value: str) -> tuple["EMMADataset", "EMMADataset"]:
        groups, is_train = self.groups(dataset), dataset.in_split(Split.TRAIN)
        inside = groups == held_out_value
        if not inside.any():
            known = sorted(set(groups) - {None})
            raise FoldError(
                f"{dataset.dataset_id} has no {self.axis} '{held_out_value}'. "
                f"{suggest(held_out_value, known)}"
            )
        # Recordings without a TRAIN split are fitted on their other groups.
        fitted = is_train if Split.TRAIN in dataset.entry.parts or not dataset.entry.capture else ~is_train
        if dataset.entry.group_column(self.axis):
            fitted = fitted & ~inside
        return dataset.select(fitted), dataset.select(inside & ~is_train)


class LeaveOneEnvironmentOut(LeaveOneGroupOut):
    """Holds out each propagation environment in turn."""

    axis = OODAxis.ENVIRONMENT


class LeaveOneUnitOut(LeaveOneGroupOut):
    """Holds out a receiver with its sessions. Holding out a transmitter would leave its class unseen."""

    axis = OODAxis.DEVICE


class LeaveOneBandOut(LeaveOneGroupOut):
    """Holds out each frequency band in turn."""

    axis = OODAxis.FREQUENCY_BAND


class Pooled(LeaveOneGroupOut):
    """One fold, `all`, for a task that is reported by SNR regime."""

    axis = OODAxis.SNR_REGIME


class LeaveClassesOut(OODProtocol):
    """Each fold keeps its `withheld` classes of `label` from the head, and is scored on known and new ones.

    Recordings without a TRAIN split take turns, class by class, at being fitted on and being scored.
    """

    shares_scenes = True

    def __init__(self, axis: str, label: str, withheld: Mapping[str, Sequence[str]]) -> None:
        self.axis, self._label, self._withheld = axis, label, withheld

    def groups(self, dataset: "EMMADataset") -> Array:
        """One group, `all`, of the scenes that are scored."""
        if Split.TRAIN in dataset.entry.parts or not dataset.entry.capture:
            is_scored = ~dataset.in_split(Split.TRAIN)
        else:
            labels, recordings = dataset.stored_columns(LABEL_PREFIX + self._label, "recording")
            pairs = sorted({(label or "", name) for label, name in zip(labels, recordings, strict=True)})
            scored = set(list(dict.fromkeys(name for _, name in pairs))[1::2])
            is_scored = np.array([name in scored for name in recordings[dataset.rows]], bool)
        return np.where(is_scored, POOLED, np.array(None))

    def _is_new(self, references: Iterable[str], fold: str) -> Array:
        if fold not in self._withheld:
            raise FoldError(f"No fold withholds '{fold}'. {suggest(fold, self._withheld)}")
        return np.array([name in self._withheld[fold] for name in references], bool)

    def scored(self, dataset: "EMMADataset", fold: str) -> Array:
        """A fold is scored on nothing unless it has both known and new scenes."""
        inside, labels = self.groups(dataset) == POOLED, dataset.labels(self._label)
        kinds = self._is_new([name for name in labels[inside] if name is not None], fold)
        return np.asarray(inside & (kinds.any() and not kinds.all()))

    def truth(self, references: Array, fold: str) -> Array:
        return np.where(self._is_new(references, fold), references, KNOWN)

    def split(self, dataset: "EMMADataset", held_out_value: str) -> tuple["EMMADataset", "EMMADataset"]:
        is_new = self._is_new(dataset.labels(self._label), held_out_value)
        is_fitted = ~is_new & (self.groups(dataset) != POOLED)
        return dataset.select(is_fitted), dataset.select(self.scored(dataset, held_out_value))


def axis_named(name: str, own: Collection[str] = ()) -> str:
    """The axis that a name stands for, in any letter case: one of a release's `own`, or a built-in one."""
    if (plain := name.lower().replace("-", "_")) in own:
        return plain
    try:
        return AXIS_ALIASES.get(name.lower()) or OODAxis(name)
    except ValueError:
        raise UsageError(f"Unknown protocol '{name}'. {suggest(name, [*own, *OODAxis])}") from None
