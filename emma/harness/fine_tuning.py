"""Each fold's training and test scenes, for a model that is trained outside EMMA."""

from dataclasses import dataclass

import torch
from torch.utils.data import Dataset

from emma.cells.names import Names
from emma.datasets.dataset import Data, EMMADataset
from emma.errors import UnknownTaskError, suggest
from emma.harness.folds import Experiment
from emma.harness.outside import open_public
from emma.metrics.base import Array
from emma.primitives import Split
from emma.scoring.frame import ScoredScenes
from emma.tasks.base import Task


class TrainingExamples(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Pairs of I/Q and target, for a DataLoader."""

    def __init__(self, scenes: EMMADataset, targets: Array) -> None:
        self.scenes, self.targets = scenes, torch.from_numpy(targets)
        if self.targets.is_floating_point():
            self.targets = self.targets.float()

    def __len__(self) -> int:
        return len(self.scenes)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.from_numpy(self.scenes.iq(index)), self.targets[index]


@dataclass(frozen=True)
class Fold:
    """One held-out group of a task. A model for it may learn from `train` and from nothing else."""

    task: Task
    """Its `classes` name the indices, and its `cells` turns indices or numbers into predictions."""
    name: str
    """The held-out group, and the value for the column `fold` in a file of predictions."""
    train: EMMADataset
    """The labelled scenes that EMMA would fit this fold's head on."""
    test: EMMADataset
    """The held-out group's dev scenes, with or without a label. Each needs a prediction."""
    dev: EMMADataset
    """The dev scenes of all groups. Predicting these in every fold also gives the in-distribution score."""

    @property
    def labels(self) -> Array:
        """The label of each scene of `train` as it is stored: a number, a class's name, or JSON text."""
        return self.task.references(self.train)

    @property
    def examples(self) -> TrainingExamples:
        """`train` as pairs of float32 I/Q, shape (antennas, 2, N), and a target.

        A target is a number in the label's unit, or one or more indices into `task.classes`, padded with -1.
        For detection it has a row for each box: such an index, and then its four edges.
        """
        return TrainingExamples(self.train, self.task.targets(self.train))


def task_folds(data: Data, task: str) -> list[Fold]:
    """The folds on which a task is ranked, exactly as `evaluate` makes them.

    Raises FoldError if a fold has fewer than two training scenes, scores a class that it is not trained on,
    or has the same samples on both sides.
    """
    release = open_public(data)
    tasks = release.manifest.tasks
    if (key := Names(map(str, tasks)).find(task)) is None:
        raise UnknownTaskError(f"{release.folder} has no task '{task}'. {suggest(task, tasks)}")
    frame = ScoredScenes.of(release, key, Split.DEV)
    sides = Experiment(frame.all_scenes(), frame.protocol, [frame], seed=0).training_sides()
    return [
        Fold(frame.task, name, train, frame.scenes.select(frame.held_out(name)), frame.scenes)
        for name, train in sides.items()
    ]
