"""The one way in which anything is fitted on embeddings: by a task's own head, or by a probe."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax

from emma.errors import UsageError, suggest
from emma.metrics.base import Array
from emma.readout.examples import Examples
from emma.readout.fitting import FittableTask, fit_head
from emma.readout.heads import ClassificationHead
from emma.readout.tokens import Decide, Grids, Tiling, fit_detector
from emma.targets.base import ProbeScenes

RIDGE_PENALTIES = 10.0 ** np.arange(-2, 6)
NEIGHBOURS = 5
_JUDGED_OUTPUTS = 256
"""Of more outputs than this, an even choice picks the penalty."""
HEADS = ("linear", "knn", "recipe")
_TOKENS, _PROBED_TOKENS = 1 << 15, 1 << 13
"""The most tokens that a head of detection is fitted on, and that a probe is."""


class ProbeHead(ABC):
    """Answers for query scenes from training scenes. Features have the shape (scenes, width)."""

    @abstractmethod
    def class_scores(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array:
        """A score for each of `queries` and each class, the higher the likelier.

        `classes` gives each row of `features` an index from 0 up, with none unused, and `weights` its weight.
        """

    @abstractmethod
    def regress(self, features: Array, values: Array, queries: Array) -> Array:
        """A row for each of `queries`, like the rows of `values` (scenes, outputs) that `features` have."""

    def novelty(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array:
        """For each of `queries`, how unsure its first choice is: minus the log of that one's probability."""
        codes = np.unique(classes, return_inverse=True)[1]
        return -log_softmax(self.class_scores(features, codes, weights, queries), axis=1).max(axis=1)

    def rank(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array:
        """For each of `queries`, the `classes` of `features` by `class_scores` with `weights`, best first."""
        present, codes = np.unique(classes, return_inverse=True)
        return present[np.argsort(-self.class_scores(features, codes, weights, queries), kind="stable")]


def _principal(
    features: Array, weights: Array | None = None
) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Centred `features` on their principal axes, each axis's sum of squares, and that map for other scenes.

    A penalty on the weights' length does not notice the rotation. There are never more axes than scenes.
    With `weights`, each scene is scaled by the root of its own.
    """
    centre = features.mean(axis=0) if weights is None else weights @ features / weights.sum()
    centred = features - centre
    if weights is not None:
        centred *= np.sqrt(weights)[:, None]
    is_wide = centred.shape[1] > len(centred)
    squares, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    keep = squares > 1e-10 * max(squares[-1], 1e-30)
    squares, vectors = squares[keep], vectors[:, keep]
    axes = centred.T @ (vectors / np.sqrt(squares)) if is_wide else vectors
    return centred @ axes, squares, lambda others: (others - centre) @ axes


def _ridge(features: Array, values: Array, weights: Array) -> Callable[[Array], Array]:
    """Ridge regression at the penalty with the least leave-one-out error. The mean of `weights` is 1."""
    rotated, squares, rotate = _principal(features, weights)
    level = np.average(values, axis=0, weights=weights)
    centred = (values - level) * np.sqrt(weights)[:, None]
    shrinkage = 1 / (squares[:, None] + RIDGE_PENALTIES)
    moments, judged = rotated.T @ centred, slice(None, None, math.ceil(values.shape[1] / _JUDGED_OUTPUTS))
    slopes = shrinkage[:, :, None] * moments[:, None, judged]
    fitted = np.tensordot(rotated, slopes, 1)
    fitted -= centred[:, None, judged]
    leverage = weights[:, None] / len(values) + np.square(rotated, out=rotated) @ shrinkage
    errors = (np.einsum("spv,spv->sp", fitted, fitted) / np.maximum(1 - leverage, 1e-12) ** 2).sum(axis=0)
    best = moments * shrinkage[:, errors.argmin(), None]
    return lambda queries: rotate(queries) @ best + level


class LinearProbe(ProbeHead):
    """Logistic regression with scikit-learn's penalty `C=1`, and ridge regression tuned by leave-one-out."""

    def class_scores(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array:
        rotated, squares, rotate = _principal(features)
        wanted, weights = np.eye(classes.max() + 1)[classes], (weights / weights.mean())[:, None]
        if wanted.shape[1] == 1:
            return np.zeros((len(queries), 1))
        # With two classes, the usual model has one vector of weights: the difference of the two here.
        penalty = np.append(np.full(len(squares), 2.0 if wanted.shape[1] == 2 else 1.0), 0)[:, None]
        # Steps in these units meet a like curvature on every axis, so that few are needed.
        units = (np.append(squares, len(classes))[:, None] / (4 * wanted.shape[1]) + penalty) ** -0.5
        design = np.column_stack([rotated, np.ones(len(classes))])

        def loss(flat: Array) -> tuple[float, Array]:
            model = flat.reshape(len(units), -1) * units
            logs = log_softmax(design @ model, axis=1)
            slope = design.T @ (weights * (np.exp(logs) - wanted)) + penalty * model
            return (penalty * model**2).sum() / 2 - (weights * wanted * logs).sum(), (slope * units).ravel()

        start = np.zeros(len(units) * wanted.shape[1])
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 1000, "ftol": 1e-8})
        model = found.x.reshape(len(units), -1) * units
        return rotate(queries) @ model[:-1] + model[-1]

    def regress(self, features: Array, values: Array, queries: Array) -> Array:
        return _ridge(features, values, np.ones(len(values)))(queries)


class RidgeProbe(LinearProbe):
    """Ridge regression for classes too, so that nothing is iterated."""

    def class_scores(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array:
        return _ridge(features, np.eye(classes.max() + 1)[classes], weights / weights.mean())(queries)


class NeighbourProbe(ProbeHead):
    """A vote or mean of this many nearest `neighbours` by Euclidean distance, weighted by its inverse."""

    def __init__(self, neighbours: int = NEIGHBOURS) -> None:
        self.neighbours = neighbours

    def class_scores(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array:
        return self.regress(features, np.eye(classes.max() + 1)[classes], queries)

    def novelty(self, features: Array, classes: Array, weights: Array, queries: Array) -> Array:
        """The mean distance to the neighbours."""
        count = min(self.neighbours, len(features))
        nearest = (np.partition(squares, count - 1)[:, :count] for squares in _squares(features, queries))
        return np.concatenate([np.sqrt(np.sort(own).clip(0)).mean(axis=1) for own in nearest])

    def regress(self, features: Array, values: Array, queries: Array) -> Array:
        answers = []
        for squares in _squares(features, queries):
            nearest = np.argsort(squares, kind="stable")[:, : self.neighbours]
            closeness = np.take_along_axis(squares, nearest, 1).clip(1e-18) ** -0.5
            shares = closeness / closeness.sum(axis=1, keepdims=True)
            answers.append(np.einsum("qk,qkv->qv", shares, values[nearest]))
        return np.concatenate(answers)


def _squares(features: Array, queries: Array) -> Iterator[Array]:
    """The squared distances from a block of `queries` at a time to all of `features`."""
    lengths = (features**2).sum(axis=1)
    for block in np.array_split(queries, len(queries) // 256 + 1):
        yield (block**2).sum(axis=1)[:, None] - 2 * block @ features.T + lengths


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
        if probe := self._probe:
            return self._probed(probe, vectors, targets, prompts, pool)
        head = fit_head(self.task, Examples.of(vectors, targets, prompts), units, seed, scaled_by=pool)
        return Predictor(
            lambda queries, asked: head.predict(_vectors(queries), asked),
            head if isinstance(head, ClassificationHead) else None,
        )

    @property
    def _probe(self) -> ProbeHead | None:
        """What stands in for the task's own head, if anything does."""
        if self.head != "recipe":
            return LinearProbe() if self.head == "linear" else NeighbourProbe(self.neighbours)
        if self.task.spec.withholds_classes:
            return NeighbourProbe()
        return RidgeProbe() if self.task.recipe.is_closed_form else None

    def _detector(self, grids: Grids, boxes: Array, units: Array | None, seed: int) -> Predictor:
        tiling = Tiling.of(grids, self.task.size)
        by_token = self.task.changed(token_cells=tiling.cells)

        def fit(tokens: Array, cover: Array, owners: Array) -> Decide:
            if probe := self._probe:
                return self._probed(probe, tokens, cover, None, tokens).predict
            return fit_head(by_token, Examples.of(tokens, cover), owners, seed).predict

        most_tokens = _PROBED_TOKENS if self._probe else _TOKENS
        detect = fit_detector(grids, boxes, units, tiling, fit, most_tokens, seed)
        return Predictor(lambda queries, _: detect(queries))

    def _probed(
        self, probe: ProbeHead, features: Array, targets: Array, prompts: Array | None, pool: Array
    ) -> Predictor:
        mean, spread = pool.mean(axis=0), pool.std(axis=0)
        spread[spread <= 1e-6 * np.abs(mean) + 1e-30] = np.inf
        # A feature that hardly varies in training could be of any size, if it were not clipped.
        sigmas = self.task.recipe.clip_sigmas
        if self.head == "recipe" and (self.task.spec.withholds_classes or not self.task.recipe.clips_ridge):
            sigmas = np.inf  # Their scores are frozen, and a far scene is just what novelty looks for.

        def standardized(vectors: Array, asked: Array | None) -> ProbeScenes:
            return ProbeScenes(((vectors - mean) / spread).clip(-sigmas, sigmas), asked)

        def decide(queries: Grids, asked: Array | None) -> Array:
            return self.task.target.probe(probe, training, targets, standardized(_vectors(queries), asked))

        training = standardized(features, prompts)
        return Predictor(decide)
