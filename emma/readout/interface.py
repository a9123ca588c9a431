"""The one way in which anything is fitted on embeddings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from emma.errors import UsageError, suggest
from emma.metrics.base import Array
from emma.readout.examples import Examples
from emma.readout.fitting import FittableTask, fit_head
from emma.readout.heads import ClassificationHead
from emma.readout.probe_heads import NEIGHBOURS, LinearProbe, NeighbourProbe, ProbeHead, RidgeProbe
from emma.readout.tokens import Decide, Grids, Tiling, fit_detector
from emma.targets.base import ProbeScenes

HEADS = ("linear", "knn", "recipe")
_TOKENS, _PROBED_TOKENS = 1 << 15, 1 << 13
"""The most tokens that a head of detection is fitted on, and that a probe is."""


def _vectors(grids: Grids) -> Array:
    features = np.asarray(grids)
    return features if features.ndim == 2 else features.mean(axis=tuple(range(1, features.ndim - 1)))


@dataclass(frozen=True)
class Predictor:
    """A fitted readout. It takes features as `Readout.fit` does."""

    _decide: Callable[[Grids, Array | None], Array]
    _logits: Callable[[torch.Tensor], torch.Tensor] | None = None

    def predict(self, features: Grids, prompts: Array | None = None) -> Array:
        """Numbers in the label's unit, or indices of classes or words, which `Task.cells` spells out."""
        return self._decide(features, prompts)

    def confidences(self, features: Array) -> Array | None:
        """The probability of each scene's first choice, or None from a readout that has no probabilities."""
        if self._logits is None:
            return None
        return self._logits(torch.from_numpy(_vectors(features))).softmax(dim=-1).amax(dim=-1).numpy()


@dataclass(frozen=True)
class Readout:
    """Fits a task by its `recipe`, or with the probe `linear` or `knn`. Raises UsageError for others."""

    task: FittableTask
    head: str = "recipe"
    neighbours: int = NEIGHBOURS

    def __post_init__(self) -> None:
        if self.head not in HEADS:
            raise UsageError(f"Unknown head '{self.head}'. {suggest(self.head, HEADS)}")

    def fit(
        self,
        features: Grids,
        targets: Array,
        units: Array | None = None,
        seed: int = 0,
        *,
        prompts: Array | None = None,
        scaled_by: Grids | None = None,
    ) -> Predictor:
        """`features` has a vector per scene, or a grid of them. Only detection does not average that.

        `targets` and `prompts` come from the task's methods of those names. `units` names each scene's
        recording, which stays whole in validation. Features are standardized over `scaled_by`, or themselves.
        """
        if self.task.target.needs_grid:
            return self._detector(features, targets, units, seed)
        vectors = _vectors(features)
        pool = vectors if scaled_by is None else _vectors(scaled_by)
        return self._on_vectors(vectors, targets, units, seed, prompts, pool)

    @property
    def _probe(self) -> ProbeHead | None:
        """What stands in for the task's own head, if anything does."""
        if self.head != "recipe":
            return LinearProbe() if self.head == "linear" else NeighbourProbe(self.neighbours)
        if self.task.spec.withholds_classes:
            return NeighbourProbe()
        return RidgeProbe() if self.task.recipe.is_closed_form else None

    def _on_vectors(
        self,
        features: Array,
        targets: Array,
        units: Array | None,
        seed: int,
        prompts: Array | None,
        pool: Array,
    ) -> Predictor:
        if probe := self._probe:
            return self._probed(probe, features, targets, prompts, pool)
        head = fit_head(self.task, Examples.of(features, targets, prompts), units, seed, scaled_by=pool)
        return Predictor(
            lambda queries, asked: head.predict(_vectors(queries), asked),
            head if isinstance(head, ClassificationHead) else None,
        )

    def _detector(self, grids: Grids, boxes: Array, units: Array | None, seed: int) -> Predictor:
        tiling = Tiling.of(grids, self.task.size)
        by_token = replace(self, task=self.task.changed(token_cells=tiling.cells))

        def fit(tokens: Array, cover: Array, owners: Array) -> Decide:
            return by_token._on_vectors(tokens, cover, owners, seed, None, tokens).predict

        detect = fit_detector(
            grids, boxes, units, tiling, fit, _PROBED_TOKENS if self._probe else _TOKENS, seed
        )
        return Predictor(lambda queries, _: detect(queries))

    @property
    def _probe_sigmas(self) -> float:
        """Where a probe clips. A feature that hardly varies in training could otherwise be of any size."""
        recipe = self.task.recipe
        if self.head == "recipe" and (self.task.spec.withholds_classes or not recipe.clips_ridge):
            return np.inf  # Their scores are frozen, and a far scene is just what novelty looks for.
        return recipe.clip_sigmas

    def _probed(
        self, probe: ProbeHead, features: Array, targets: Array, prompts: Array | None, pool: Array
    ) -> Predictor:
        mean, spread = pool.mean(axis=0), pool.std(axis=0)
        spread[spread <= 1e-6 * np.abs(mean) + 1e-30] = np.inf

        def standardized(vectors: Array, asked: Array | None) -> ProbeScenes:
            sigmas = self._probe_sigmas
            return ProbeScenes(((vectors - mean) / spread).clip(-sigmas, sigmas), asked)

        training, target = standardized(features, prompts), self.task.target
        return Predictor(
            lambda queries, asked: target.probe(
                probe, training, targets, standardized(_vectors(queries), asked)
            )
        )
