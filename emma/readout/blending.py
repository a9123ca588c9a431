"""Choosing the linear model of a dense head, and how much of the trained network to mix with it.

A linear model is a matrix of shape (width + 1, outputs), whose last row is the bias. A path gives one for
each penalty, from the strongest to the weakest. `inputs` have shape (scenes, width), `weights` sum to one
over the scenes, and `classes` are indices below `count`.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from emma.readout.examples import Examples
from emma.readout.heads import ClassificationHead, DenseHead
from emma.readout.recipes import CrossValidation, FittingRecipe

Path = Iterator[tuple[float, Tensor]]
Models = Sequence[Tensor]
"""The same linear model, fitted once for each validation split."""


def apply(model: Tensor, inputs: Tensor) -> Tensor:
    return torch.addmm(model[-1], inputs, model[:-1])


def _spectrum(deviations: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh((deviations.T * weights) @ deviations)
    return values.clamp_min(0), vectors


def span(inputs: Tensor) -> Tensor:
    """A basis, shape (width, scenes), of the span of the rows of standardized `inputs` (scenes, width).

    It keeps their angles, and scales them to a variance near one. Of all such bases it is the one nearest to
    the rows themselves, which unlike a set of eigenvectors has no sign or order for a CPU to choose.
    """
    scenes, width = inputs.shape
    values, vectors = torch.linalg.eigh(inputs @ inputs.T / width)
    root = (vectors * (values.clamp_min(0) + 1e-6).rsqrt()) @ vectors.T
    return inputs.T @ (root * (scenes**0.5 / width))


def ridge(inputs: Tensor, targets: Tensor, weights: Tensor, recipe: FittingRecipe) -> Path:
    """Ridge regression on `targets` of shape (scenes, outputs)."""
    centre, level = weights @ inputs, weights @ targets
    values, vectors = _spectrum(inputs - centre, weights)
    moments = vectors.T @ (((inputs - centre).T * weights) @ targets)
    for penalty in recipe.penalties:
        slopes = vectors @ (moments / (values[:, None] + penalty))
        yield penalty, torch.cat([slopes, (level - centre @ slopes)[None]])


def discriminant(inputs: Tensor, classes: Tensor, weights: Tensor, count: int, recipe: FittingRecipe) -> Path:
    """Linear discriminant analysis, which finds a clean feature among many noisy ones at once."""
    member = functional.one_hot(classes, count) * weights[:, None]
    priors = member.sum(dim=0).clamp_min(1e-30)
    means = member.T @ inputs / priors[:, None]
    values, vectors = _spectrum(inputs - means[classes], weights)
    for penalty in recipe.penalties[:-1]:
        slopes = vectors @ (vectors.T @ means.T / (values[:, None] + penalty))
        yield penalty, torch.cat([slopes, (priors.log() - (means.T * slopes).sum(dim=0) / 2)[None]])


def logistic(inputs: Tensor, classes: Tensor, weights: Tensor, count: int, recipe: FittingRecipe) -> Path:
    """Multinomial logistic regression.

    Each model starts from the last, and takes a fixed number of accelerated steps, scaled by the inputs'
    covariance. There is no line search, so rounding cannot send two CPUs different ways.
    """
    design = functional.pad(inputs, (0, 1), value=1)
    values, vectors = _spectrum(design, weights)
    rotated, wanted = vectors.T @ design.T, functional.one_hot(classes, count).T.contiguous()
    model = inputs.new_zeros(count, len(rotated))
    for penalty in recipe.logistic_penalties:
        step, earlier = 1 / (values / min(count + 2, 6) + penalty), model
        for number in range(recipe.logistic_steps):
            ahead = model + number / (number + 3) * (model - earlier)
            errors = ((ahead @ rotated).softmax(dim=0) - wanted) * weights
            earlier, model = model, ahead - step * (errors @ rotated.T + penalty * ahead)
        yield penalty, vectors @ model.T


def _paths(head: DenseHead, data: Examples) -> list[Path]:
    arguments = (data.inputs, data.targets, data.weights / data.weights.sum())
    if isinstance(head, ClassificationHead):
        return [
            logistic(*arguments, head.outputs, head.recipe),
            discriminant(*arguments, head.outputs, head.recipe),
        ]
    return [ridge(*arguments, head.recipe)]


def _loss(head: DenseHead, raw: Tensor, data: Examples) -> float:
    # Rounded, so that a tie goes to the earlier model on every CPU.
    return round(float(data.mean(head.raw_loss(raw, data.targets))), 9)


def _best_linear(head: DenseHead, sides: Sequence[Examples], loss: Callable[[Models], float]) -> Models:
    """Follow each path of penalties on all the training `sides` in step, until `loss` turns upward."""
    candidates = []
    for paths in zip(*(_paths(head, side) for side in sides), strict=True):
        before = math.inf
        for fits in zip(*paths, strict=True):
            models = [model for _, model in fits]
            candidates.append((loss(models), models))
            if candidates[-1][0] > before + 1e-3:
                break
            before = candidates[-1][0]
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _best_share(head: DenseHead, model: Tensor, validation: Examples) -> tuple[float, Tensor]:
    """The network's share that validates best beside the linear `model`, and that blend's outputs."""
    network, linear = head.raw(validation.inputs), apply(model, validation.inputs)
    blends = [(share, share * network + (1 - share) * linear) for share in head.recipe.blends]
    return min(blends, key=lambda blend: _loss(head, blend[1], validation))


def _mix(head: DenseHead, model: Tensor, network_share: float) -> None:
    for parameter in (*head.output.parameters(), *head.linear.parameters()):
        parameter.mul_(network_share)
    head.linear.weight.add_(model[:-1].T, alpha=1 - network_share)
    head.linear.bias.add_(model[-1], alpha=1 - network_share)


@torch.no_grad()
def blend(head: DenseHead, training: Examples, validation: Examples) -> None:
    """Mix the trained head, in place, with the linear model that validates best, or else the fallback."""
    recipe = head.recipe
    if not len(validation):
        path = _paths(head, training)[0]
        model = next(model for penalty, model in path if penalty == recipe.fallback_penalty)
        _mix(head, model, recipe.fallback_blend)
        return
    (model,) = _best_linear(
        head, [training], lambda own: _loss(head, apply(own[0], validation.inputs), validation)
    )
    _mix(head, model, _best_share(head, model, validation)[0])


def _best_constant(head: DenseHead, data: Examples) -> Tensor:
    """The linear model without slopes that has the lowest loss on `data`."""
    model = data.inputs.new_zeros(data.inputs.shape[1] + 1, head.outputs)
    if isinstance(head, ClassificationHead):
        # A small count is added, so that a class that was never seen has a finite logit.
        model[-1] = (data.targets.bincount(data.weights / data.weights.mean(), head.outputs) + 1e-3).log()
        return model
    for _ in range(30):  # Weiszfeld's iteration for the median, under the head's smooth absolute error.
        pull = data.weights / head.raw_loss(model[-1], data.targets)
        model[-1] = pull @ data.targets / pull.sum()
    return model


def _beats(
    head: DenseHead, raw: Tensor, constant: Tensor, data: Examples, units: Tensor, sigmas: float
) -> bool:
    """Whether the outputs `raw` beat the `constant` ones by `sigmas` standard errors over whole `units`."""
    gains = head.raw_loss(constant, data.targets) - head.raw_loss(raw, data.targets)
    gain, weights = data.mean(gains), data.weights / data.weights.sum()
    return bool(gain > sigmas * units.bincount((gains - gain) * weights).norm() + 1e-9)


@torch.no_grad()
def blend_across(
    head: DenseHead,
    examples: Examples,
    units: Tensor,
    splits: Sequence[Tensor],
    settings: CrossValidation,
    is_validated: bool,
) -> None:
    """Mix the trained `head`, in place, with a cross-validated linear model, or make it a constant.

    `units` numbers the recording of each of `examples`, and each of `splits` masks the scenes that one fit
    leaves out. `is_validated` says that the network left out the first of them too. The head becomes the best
    constant unless it beats that by the margin in `settings`.
    """
    sides, held = [examples.take(~mask) for mask in splits], [examples.take(mask) for mask in splits]
    rows = torch.cat([mask.nonzero()[:, 0] for mask in splits])

    def outputs(models: Models) -> Tensor:
        return torch.cat([apply(m, own.inputs) for m, own in zip(models, held, strict=True)])

    pooled, constant = examples.take(rows), outputs([_best_constant(head, side) for side in sides])
    models = _best_linear(head, sides, lambda own: _loss(head, outputs(own), pooled))
    linear = outputs(models)
    # Where classes weigh equally, a guess scores as a constant does, so nothing is won by giving up.
    is_kept = isinstance(head, ClassificationHead) and head.is_balanced
    is_kept = is_kept or _beats(head, linear, constant, pooled, units[rows], settings.linear_sigmas)
    if is_validated:
        share, blended = _best_share(head, models[0], held[0])
        first = constant[: len(held[0])]
        is_kept = is_kept or _beats(head, blended, first, held[0], units[splits[0]], settings.blend_sigmas)
    else:  # Nothing vouches for the network, so it is trusted as far as the linear model explains the labels.
        left = _loss(head, linear, pooled) / max(_loss(head, constant, pooled), 1e-9)
        share = head.recipe.fallback_blend * max(1 - left, 0)
    if is_kept:
        _mix(head, torch.stack(list(models)).mean(dim=0), share)
    else:
        _mix(head, _best_constant(head, examples), 0)
