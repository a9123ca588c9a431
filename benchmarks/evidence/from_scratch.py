"""The from-scratch reference: the network iq-base, trained with a task's labels from its initial weights."""

import copy
import csv
from collections import defaultdict
from pathlib import Path

import torch
from torch import nn

from emma.datasets import EMMADataset
from emma.datasets.dataset import contexts
from emma.harness.folds import Fold, task_folds
from emma.readout.examples import FitRandomness
from emma.readout.recipes import fitting_recipe
from emma_baselines.iq_base import listen, load
from emma_baselines.iq_base_bands import Bands
from emma_baselines.iq_base_inputs import Inputs

BATCH, EPOCHS, LEARNING_RATE = 64, 16, 1e-3
_VALIDATION_SHARE = 0.1


class Heard:
    """The network's inputs for each of `scenes`. Nothing in them is learned, so they are made once."""

    def __init__(self, scenes: EMMADataset) -> None:
        alike, parts = defaultdict(list), []
        for row, context in enumerate(contexts(scenes)):
            alike[context].append(row)
        for context, members in alike.items():
            for rows in torch.tensor(members).split(16):
                iq = torch.stack([torch.from_numpy(scenes.iq(row)) for row in rows.tolist()])
                bands, inputs = listen(iq, context)
                parts.append((rows[bands.scene], bands.rank, bands.centre, bands.width, *inputs))
        columns = [torch.cat(column) for column in zip(*parts, strict=True)]
        self.bands, self.inputs = Bands(*columns[:4]), Inputs(*columns[4:])

    def take(self, rows: torch.Tensor) -> tuple[Bands, Inputs]:
        """What `listen` gives for a batch of the scenes in `rows`."""
        scene, own = (rows[:, None] == self.bands.scene).nonzero().T
        bands = Bands(scene, self.bands.rank[own], self.bands.centre[own], self.bands.width[own])
        return bands, Inputs(*(part[own] for part in self.inputs))


class Model(nn.Module):
    """iq-base under the task's own head."""

    def __init__(self, fold: Fold) -> None:
        super().__init__()
        self.backbone = load(trained=False)
        self.norm = nn.BatchNorm1d(self.backbone.output_dim, affine=False)
        recipe = fitting_recipe(fold.train.release.manifest.fitting_recipe)
        self.head = fold.task.changed(recipe=recipe).build_head(self.backbone)

    def forward(self, bands: Bands, inputs: Inputs) -> torch.Tensor:
        if self.training:  # A random quarter of the snippets costs less, and is harder to learn by heart.
            inputs = inputs._replace(snippets=inputs.snippets[:, int(torch.randint(4, ())) :: 4])
        return self.norm(self.backbone.layers(bands, inputs)["embedding"]).double()


def _prompts(fold: Fold, scenes: EMMADataset) -> torch.Tensor | None:
    prompts = fold.task.prompts(scenes)
    return None if prompts is None else torch.from_numpy(prompts)


def train(fold: Fold, epochs: int = EPOCHS) -> Model:
    """The model after the epoch with the least loss on a tenth of `fold.train`, which it does not learn."""
    torch.manual_seed(0)
    model, heard, prompts = Model(fold), Heard(fold.train), _prompts(fold, fold.train)
    targets, weights = model.head.prepare(torch.from_numpy(fold.task.targets(fold.train)))
    noise, order = FitRandomness(0, model.head.recipe), torch.randperm(len(targets))
    held, fitted = order.tensor_split([round(_VALIDATION_SHARE * len(order))])

    def loss(rows: torch.Tensor) -> torch.Tensor:
        asked = None if prompts is None else prompts[rows]
        losses = model.head.loss(
            model(*heard.take(rows)), targets[rows], asked, noise if model.training else None
        )
        return losses @ weights[rows]

    steps, checkpoints = len(fitted) // BATCH, []
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, epochs * steps, pct_start=0.1)
    for _ in range(epochs):
        model.train()
        for rows in fitted[torch.randperm(len(fitted))].tensor_split(steps):
            optimizer.zero_grad()
            (loss(rows) / weights[rows].sum()).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            checkpoints.append((float(sum(map(loss, held.split(BATCH)))), copy.deepcopy(model.state_dict())))
    model.load_state_dict(min(checkpoints, key=lambda checkpoint: checkpoint[0])[1])
    return model


def write_predictions(data: Path, task: str, path: Path, epochs: int = EPOCHS) -> None:
    """Train for the first fold of `task`, and write its predictions for that fold as CSV."""
    fold = task_folds(data, task)[0]
    model, heard = train(fold, epochs).requires_grad_(False), Heard(fold.test)
    features = torch.cat([model(*heard.take(rows)) for rows in torch.arange(len(fold.test)).split(BATCH)])
    cells = fold.task.cells(model.head.decide(features, _prompts(fold, fold.test)).numpy()).tolist()
    rows = [(scene, fold.name, cell) for scene, cell in zip(fold.test.scene_ids, cells, strict=True)]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("scene_id", "fold", "prediction"), *rows])
