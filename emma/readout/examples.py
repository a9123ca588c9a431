"""The scenes of one fit as tensors, the fit's random draws, and the scenes that it sets aside."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from emma.metrics.base import Array
from emma.readout.recipes import HEADS_1, CrossValidation, FittingRecipe

DTYPE = torch.float64
_BANK = 1 << 16


@dataclass(frozen=True)
class Examples:
    """The scenes that a head is fitted or validated on, as tensors with one row per scene."""

    inputs: Tensor
    """The embeddings, float64 of shape (scenes, width)."""
    targets: Tensor
    """The labels as numbers, as `Task.targets` or a head's `prepare` gives them."""
    prompts: Tensor | None
    """The questions as bags of words, shape (scenes, prompts, words); None for a task that asks none."""
    weights: Tensor
    """How much each scene counts in the loss. Only their ratios matter."""

    @classmethod
    def of(cls, features: Array, targets: Array, prompts: Array | None = None) -> "Examples":
        """Examples of equal weight."""
        asked = None if prompts is None else torch.from_numpy(prompts)
        weights = torch.ones(len(features), dtype=DTYPE)
        return cls(torch.from_numpy(features).to(DTYPE), torch.from_numpy(targets), asked, weights)

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Tensor) -> "Examples":
        prompts = None if self.prompts is None else self.prompts[rows]
        return Examples(self.inputs[rows], self.targets[rows], prompts, self.weights[rows])

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean of `values`, which has one number per scene."""
        return values @ self.weights / self.weights.sum()


class FitRandomness:
    """The draws of one fit.

    All derive from uniform draws, which repeat on every CPU. Dropout masks and input noise are random
    stretches of a bank that is drawn beforehand, since drawing them afresh costs a fifth of a step.
    """

    def __init__(self, seed: int, recipe: FittingRecipe = HEADS_1) -> None:
        self._recipe = recipe
        self.generator = torch.Generator().manual_seed(seed)
        self._banks: dict[str, Tensor] = {}

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=torch.float64, generator=self.generator)

    def below(self, count: int) -> int:
        return int(torch.randint(count, (), generator=self.generator))

    def order(self, count: int) -> Tensor:
        return torch.randperm(count, generator=self.generator)

    def drop_out(self, hidden: Tensor) -> Tensor:
        """`hidden` with the recipe's share of entries zeroed, and the rest scaled up to keep the mean."""
        return hidden * self._stretch("mask", hidden)

    def jitter(self, inputs: Tensor) -> Tensor:
        """`inputs` plus uniform noise whose standard deviation is the recipe's `input_noise`."""
        return inputs + self._stretch("jitter", inputs)

    def _stretch(self, kind: str, like: Tensor) -> Tensor:
        size = like.numel()
        if len(self._banks.get(kind, ())) < size + _BANK // 2:
            dropout, input_noise = self._recipe.dropout, self._recipe.input_noise
            draws = self.uniform(size + _BANK)
            masks = (draws >= dropout).double() / (1 - dropout)
            self._banks[kind] = masks if kind == "mask" else (draws - 0.5) * (input_noise * math.sqrt(12))
        start = self.below(len(self._banks[kind]) - size)
        return self._banks[kind][start : start + size].view(like.shape)


def _shuffled_strata(targets: Tensor, units: Tensor, noise: FitRandomness) -> list[Array]:
    """`units` numbers each scene's recording, which stays whole. Each class is split on its own."""
    is_class = targets.ndim == 1 and not targets.is_floating_point()
    strata = np.zeros(int(units.max()) + 1, np.int64)
    strata[units.numpy()] = targets.numpy() if is_class else 0
    order = noise.order(len(strata)).numpy()
    return [order[strata[order] == stratum] for stratum in np.unique(strata)]


def one_split(targets: Tensor, units: Tensor, noise: FitRandomness, recipe: FittingRecipe) -> Tensor:
    """A mask of the scenes to set aside: never a class's only unit, and none where too few would decide."""
    held = np.zeros(int(units.max()) + 1, bool)
    for members in _shuffled_strata(targets, units, noise):
        held[members[: min(math.ceil(recipe.validation_share * len(members)), len(members) - 1)]] = True
    return torch.from_numpy(held & (held.sum() >= recipe.min_validation_units))[units]


def cross_splits(
    targets: Tensor, units: Tensor, noise: FitRandomness, settings: CrossValidation
) -> list[Tensor]:
    """Masks of disjoint parts. A class's only unit is in no part, so the list may be empty."""
    dealt = [int(unit) for own in _shuffled_strata(targets, units, noise) if len(own) > 1 for unit in own]
    splits: list[Tensor] = []
    for part in range(min(settings.parts, len(dealt))):
        splits.append(torch.isin(units, torch.tensor(dealt[part :: settings.parts])))
        if sum(int(mask.sum()) for mask in splits) >= settings.enough_scenes:
            break
    return splits
