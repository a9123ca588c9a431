"""Fine-tune any torch backbone on each fold of a task, and write its predictions.

    python examples/fine_tune.py data E-LOC-AOA E-LOC-LOS -o predictions
    python examples/fine_tune.py data E-ID-DRONE --backbone timm:resnet18.a1_in1k --lora 8 -o predictions
    emma write --predictions predictions --data data --regime fine-tuned -o bundles

Each fold gets a new copy of the model, which sees that fold's training scenes only. The task must predict a
number, a position, a class or ranked beams. Every weight is trained, unless --lora is given.
"""

import argparse
import csv
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils.parametrize import register_parametrization
from torch.utils.data import DataLoader

from emma.backbones import BackboneSource, TrainableBackbone
from emma.datasets import EMMADataset
from emma.errors import EmmaError
from emma.harness import Fold, task_folds

BATCH = 32
DEFAULT = BackboneSource("iq-small")


def batch(scenes: EMMADataset, rows: torch.Tensor) -> torch.Tensor:
    """These scenes as I/Q, or as complex frames, so that the backbone knows their axes."""
    read = scenes.frames if scenes.entry.frames else scenes.iq
    return torch.from_numpy(np.stack([read(row) for row in rows.tolist()]))


class Model(nn.Module):
    """A backbone under one linear layer."""

    def __init__(self, fold: Fold, pretrained: bool, source: BackboneSource = DEFAULT) -> None:
        super().__init__()
        targets = torch.from_numpy(fold.task.targets(fold.train))
        is_number = targets.is_floating_point()
        options = source.options | ({} if pretrained else {"trained": "false"})
        self.backbone = TrainableBackbone(replace(source, options=options)).eval()
        with torch.no_grad():
            width = self.backbone(batch(fold.train, torch.arange(1))).shape[-1]
        self.head = nn.Linear(width, targets[0].numel() if is_number else fold.task.size)
        # A number is learned in units of its spread, so that one learning rate suits every task.
        self.offset, self.scale = 0, 1
        if is_number:  # The offset keeps its axes, and so makes the outputs doubles, as the targets are.
            self.offset = targets.mean(dim=0, keepdim=True)
            self.scale = (targets - self.offset).std()

    def forward(self, iq: torch.Tensor) -> torch.Tensor:
        return self.offset + self.scale * self.head(self.backbone(iq))


class LowRankUpdate(nn.Module):
    """LoRA as a function of the weight, so that it also reaches a model that reads a layer's attributes."""

    def __init__(self, weight: torch.Tensor, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(weight[0].numel(), rank, bias=False).weight
        self.up = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight + 2 * (self.up @ self.down).view_as(weight)


def add_lora(backbone: nn.Module, rank: int) -> None:
    """Freezes the backbone, and gives its linear layers and convolutions a trainable update of this rank."""
    layers = [part for part in backbone.modules() if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d)]
    if not layers:
        raise SystemExit("LoRA needs a backbone with torch's linear layers or convolutions.")
    backbone.requires_grad_(False)
    for layer in layers:
        register_parametrization(layer, "weight", LowRankUpdate(layer.weight, rank))


def train(
    fold: Fold,
    steps: int,
    pretrained: bool,
    source: BackboneSource = DEFAULT,
    lora: int = 0,
    rate: float = 5e-4,
) -> Model:
    torch.manual_seed(0)
    model, task = Model(fold, pretrained, source), fold.task
    if lora:
        add_lora(model.backbone, lora)
    model.train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    targets = torch.from_numpy(task.targets(fold.train))
    epochs = repeat(DataLoader(range(len(targets)), BATCH, shuffle=True))
    for rows in islice(chain.from_iterable(epochs), steps):
        optimizer.zero_grad()
        task.target.loss(model(batch(fold.train, rows)), targets[rows], task.size).mean().backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def predict(model: Model, fold: Fold) -> list[tuple[str, str, object]]:
    task, cells = fold.task, []
    for rows in DataLoader(range(len(fold.test)), BATCH):
        decisions = task.target.decide(model(batch(fold.test, rows)), None, task.size)
        cells += task.cells(decisions.numpy()).tolist()
    return list(zip(fold.test.scene_ids, repeat(fold.name), cells))


def pair(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a release")
    parser.add_argument("tasks", nargs="+", metavar="task")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the folder for the predictions")
    parser.add_argument("--steps", type=int, default=300, help="per fold")
    parser.add_argument("--backbone", default=DEFAULT.name, help="as for `emma eval`, like the next six")
    parser.add_argument("--checkpoint")
    parser.add_argument("--weights")
    parser.add_argument("--untrained", action="append", default=[], metavar="PART")
    parser.add_argument("--rank-layer")
    parser.add_argument("--option", type=pair, action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--input", type=pair, action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--lora", type=int, default=0, metavar="RANK", help="train low-rank updates only")
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    parser.add_argument("--from-scratch", action="store_true", help="pass the option trained=false")
    arguments = parser.parse_args(words)
    source = BackboneSource(
        arguments.backbone,
        arguments.checkpoint,
        dict(arguments.option),
        rank_layer=arguments.rank_layer,
        weights=arguments.weights,
        input=dict(arguments.input),
        untrained=tuple(arguments.untrained),
    )
    settings = arguments.steps, not arguments.from_scratch, source, arguments.lora, arguments.learning_rate
    folds = {task: task_folds(arguments.data, task) for task in arguments.tasks}
    if texts := [task for task, own in folds.items() if own[0].task.target.head_family != "dense"]:
        parser.error(f"{texts[0]} predicts text or boxes, for which this example has no decoder.")
    for task, (fold, *_) in folds.items():
        if fold.task.spec.withholds_classes or len({own.entry.scene_bytes for own in fold.dev.members}) > 1:
            parser.error(f"{task} withholds classes or mixes shapes, which this example does not handle.")
    arguments.output.mkdir(parents=True, exist_ok=True)
    for task, own in folds.items():
        rows = []
        for fold in own:
            print(f"{task}, fold {fold.name}: training on {len(fold.train)} scenes", flush=True)
            rows += predict(train(fold, *settings), fold)
        with (arguments.output / f"{task}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("scene_id", "fold", "prediction"), *rows])


if __name__ == "__main__":
    try:
        main()
    except EmmaError as error:
        raise SystemExit(error) from None
