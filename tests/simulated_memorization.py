"""Backbones that saw the train labels, and runs of honest ones, to count how often the test marks each."""

import copy

import numpy as np
import torch
from torch import nn

from emma.datasets import EMMADataset
from emma.harness.memorization import LEVEL, corrected_p

TASKS = 6


class SmallCnn(nn.Module):
    def __init__(self, antennas, samples):
        super().__init__()
        stride = max(samples // 512, 1)
        layers = [nn.Conv1d(2 * antennas, 32, 2 * stride + 1, stride), nn.BatchNorm1d(32), nn.ReLU()]
        for width in (32, 64, 64):
            layers += [nn.Conv1d(width, 64, 5, 4, padding=2), nn.BatchNorm1d(64), nn.ReLU()]
        self.layers = nn.Sequential(*layers)

    def forward(self, scenes):
        return self.layers(scenes.flatten(1, 2)).mean(dim=-1)

    def encode(self, iq):
        return self(iq[None])[0]


def trained_on_labels(release, key, steps, seed=0):
    """A small CNN after each of these numbers of `steps` on the task's whole train split."""
    torch.manual_seed(seed)
    task, scenes = release.task(key), EMMADataset.of_task(release, key, "train")
    iq = torch.from_numpy(np.stack([scenes.iq(index) for index in range(len(scenes))]))
    targets, loss = torch.from_numpy(task.targets(scenes)), nn.CrossEntropyLoss()
    if targets.is_floating_point():
        targets, loss = ((targets - targets.mean()) / targets.std()).float()[:, None], nn.MSELoss()
    model, head = SmallCnn(iq.shape[1], iq.shape[-1]), nn.Linear(64, len(task.classes) or 1)
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], lr=3e-3)
    for step in range(1, max(steps) + 1):
        batch = torch.randint(len(iq), (32,))
        optimizer.zero_grad()
        loss(head(model(iq[batch])), targets[batch]).backward()
        optimizer.step()
        if step in steps:
            yield step, copy.deepcopy(model).eval()


def _honest_task(rng, is_number, recordings):
    """Scenes of one recording score alike, and the easy classes have more of their recordings in train."""
    strata, ease = rng.integers(12, size=recordings), rng.uniform(0.1, 0.9, 12)
    is_train = rng.random(recordings) < 0.25 + 0.5 * ease[strata]
    skill = rng.beta(ease[strata], 1 - ease[strata])
    units = np.repeat(np.arange(recordings), rng.integers(1, 10, recordings))
    if is_number:
        scores = -np.abs(rng.standard_t(3, len(units))) * (1.1 - skill[units])
    else:
        scores = (rng.random(len(units)) < skill[units]).astype(float)
    return scores, is_train[units], units, strata[units]


def honest_runs(count, recordings=120):
    """The corrected p-values of `count` runs, shape (runs, TASKS). Each has a new split."""
    rng = np.random.default_rng(0)
    tasks = (_honest_task(rng, number % 2, recordings) for number in range(count * TASKS))
    return np.reshape([corrected_p(*task, TASKS, seed) for seed, task in enumerate(tasks)], (count, TASKS))


def marked_runs(p_values):
    return int((p_values.min(axis=1) <= LEVEL).sum())
