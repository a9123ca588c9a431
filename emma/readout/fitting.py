"""Fitting one head by a recipe that is the same for every backbone. It sees only one fold's training side."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from emma.errors import InvalidInputError
from emma.metrics.base import Array
from emma.metrics.intervals import unit_codes
from emma.readout.blending import blend, blend_across, span
from emma.readout.examples import DTYPE, Examples, FitRandomness, cross_splits, one_split
from emma.readout.heads import DenseHead, FittableHead, FrozenBackbone, ReadoutHead
from emma.readout.recipes import FittingRecipe
from emma.targets.base import BoundTask, Target


class FittableTask(BoundTask, Protocol):
    """What fitting reads of a task."""

    recipe: FittingRecipe
    target: Target

    def build_head(self, backbone: FrozenBackbone) -> ReadoutHead: ...
    def changed(self, **attributes: Any) -> Self: ...


def overrides_forward(head: FittableHead) -> bool:
    """Whether `head` overrides `forward` but inherits `decide`, which would then bypass that `forward`."""
    first = next(vars(kind) for kind in type(head).__mro__ if {"forward", "decide"} & vars(kind).keys())
    return "decide" not in first


class ForeignHead(FittableHead):
    """Runs a built head on standardized features. The task's target type gives the loss and the decisions."""

    def __init__(self, head: ReadoutHead, task: FittableTask) -> None:
        super().__init__(0)
        self.head, self._task, self.recipe, self.target_size = head, task, task.recipe, 1.0
        self._dtype = next((parameter.dtype for parameter in head.parameters()), torch.float32)

    def build_decoder(self, width: int) -> None:
        raise InvalidInputError("The head inside is already built.")

    def prepare(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        if targets.is_floating_point():
            self.target_size = float(targets.square().mean().sqrt()) or 1.0
        return targets, torch.from_numpy(self._task.target.weights(targets.numpy()))

    def _outputs(self, inputs: Tensor, prompts: Tensor | None, is_training: bool) -> Tensor:
        rows = inputs.shape[:1] if prompts is None else prompts.shape[:2]
        if prompts is not None:  # Each question is joined to the end of its scene's features, as for QAHead.
            inputs = torch.cat([inputs[:, None].expand(*rows, -1), prompts.to(DTYPE)], dim=-1).flatten(0, 1)
        outputs: Tensor = self.head.train(is_training)(inputs.to(self._dtype))
        task, shape = self._task, tuple(outputs.shape)
        if len(outputs) != len(inputs) or not task.target.fits(shape[1:], len(task.classes)):
            raise InvalidInputError(
                f"{type(self.head).__name__} gave shape {shape} for {len(inputs)} scenes of {task.spec.id}. "
                f"It must give {task.target.output.format(len(task.classes))} for each."
            )
        return outputs.to(DTYPE).unflatten(0, rows)

    def loss(
        self, inputs: Tensor, targets: Tensor, prompts: Tensor | None, noise: FitRandomness | None
    ) -> Tensor:
        outputs = self._outputs(inputs, prompts, noise is not None)
        return self._task.target.loss(outputs, targets, len(self._task.classes))

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        outputs = self._outputs(inputs, prompts, False)
        return self._task.target.decide(outputs, prompts, len(self._task.classes))

    def forward(self, representations: Tensor) -> Tensor:
        return self._outputs(self.scale(representations), None, False)


@dataclass(frozen=True)
class _WidthOnly:
    """Stands in for the backbone when a head is built: only the width matters by then."""

    output_dim: int

    def encode(self, iq: Tensor) -> Tensor:
        return torch.zeros(self.output_dim)


def fit_head(
    task: FittableTask, examples: Examples, units: Array | None, seed: int, *, scaled_by: Array | None = None
) -> FittableHead:
    """The task's head, fitted by the task's recipe.

    `units` names each scene's recording, which then stays whole on one side of the validation split.
    Features are standardized over the embeddings `scaled_by`, of shape (scenes, width), or else the examples.
    """
    pool = examples.inputs if scaled_by is None else torch.from_numpy(scaled_by).to(DTYPE)
    task = task.changed(recipe=task.recipe.for_scenes(len(examples)))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # For a head that draws its own weights and dropout.
        noise, backbone = FitRandomness(seed, task.recipe), _WidthOnly(examples.inputs.shape[1])
        built = task.build_head(backbone)
        if not isinstance(built, ReadoutHead):
            raise InvalidInputError(
                f"{task.spec.id}: build_head gave a {type(built).__name__}, not a ReadoutHead."
            )
        if not list(built.parameters()):
            built.build(backbone)
        if isinstance(built, FittableHead) and not overrides_forward(built):
            built.recipe = task.recipe
            is_wide = task.recipe.fits_in_span and len(examples) < backbone.output_dim
            in_span = is_wide and type(built).build is FittableHead.build  # Another may fix its own width.
            if in_span:
                built.build(_WidthOnly(len(examples)))
            _initialize(built, noise)
            return _fit(built, _prepare(built, examples, pool, in_span), units, noise)
        head = ForeignHead(built, task)
        return _fit(head, _prepare(head, examples, pool), units, noise)


def _fit(head: FittableHead, examples: Examples, units: Array | None, noise: FitRandomness) -> FittableHead:
    codes = torch.from_numpy(unit_codes(units, len(examples)))
    recipe, settings = head.recipe, head.recipe.cross_validation
    if (
        settings
        and isinstance(head, DenseHead)
        and (splits := cross_splits(examples.targets, codes, noise, settings))
    ):
        is_validated = len(codes[splits[0]].unique()) >= recipe.min_validation_units
        held = splits[0] & is_validated
        _train(head, examples.take(~held), examples.take(held), noise)
        blend_across(head, examples, codes, splits, settings, is_validated)
        return head.requires_grad_(False)
    held = one_split(examples.targets, codes, noise, recipe)
    training, validation = examples.take(~held), examples.take(held)
    if isinstance(head, ForeignHead):
        _train_foreign(head, training, validation, noise)
    else:
        _train(head, training, validation, noise)
    if isinstance(head, DenseHead):
        blend(head, training, validation)
    return head.requires_grad_(False)


def _initialize(head: FittableHead, noise: FitRandomness) -> None:
    tables = {id(module.weight) for module in head.modules() if isinstance(module, torch.nn.Embedding)}
    for parameter in head.parameters():
        bound = parameter.shape[1] ** -0.5 if parameter.ndim > 1 else 0
        if id(parameter) in tables:
            bound = 1
        parameter.data = (noise.uniform(*parameter.shape) * 2 - 1) * bound


def _prepare(head: FittableHead, examples: Examples, pool: Tensor, in_span: bool = False) -> Examples:
    """Standardize the inputs over `pool`, move them into their span if `in_span`, and weigh the classes."""
    head.mean, spread = pool.mean(dim=0), pool.std(dim=0)
    # A feature that moves only in float32's last bits is constant, and must not be blown up.
    head.gain = torch.where(spread > 1e-6 * head.mean.abs() + 1e-30, 1 / spread, 0)
    if in_span:
        head.basis = span(head.scale(examples.inputs))
    targets, weights = head.prepare(examples.targets)
    return replace(examples, inputs=head.scale(examples.inputs), targets=targets, weights=weights)


def _schedule(head: FittableHead, scenes: int) -> list[float]:
    """The learning rate at each step: a short rise, then a fall."""
    recipe, rise = head.recipe, head.recipe.warm_up_share
    steps = max(head.epochs * math.ceil(scenes / recipe.batch), head.min_steps)
    return [
        recipe.learning_rate * min((step + 1) / (rise * steps), (steps - step) / ((1 - rise) * steps))
        for step in range(steps)
    ]


@torch.no_grad()
def _judged_loss(head: FittableHead, data: Examples) -> float:
    """The weighted mean loss without noise, or infinity for a fit that has failed."""
    loss = float(data.mean(head.loss(data.inputs, data.targets, data.prompts, None)))
    return math.inf if math.isnan(loss) else loss


def _batches(examples: Examples, size: int, noise: FitRandomness) -> Iterator[Examples]:
    while True:
        for rows in noise.order(len(examples)).tensor_split(math.ceil(len(examples) / size)):
            yield examples.take(rows)


def _train(head: FittableHead, training: Examples, validation: Examples, noise: FitRandomness) -> None:
    """Fit the head in place to standardized inputs with AdamW, and keep the step that validates best."""
    recipe, rates = head.recipe, _schedule(head, len(training))
    parameters = [parameter for parameter in head.parameters() if parameter.requires_grad]
    # Without validation scenes nothing is copied, and the last step stays.
    least_loss, best = math.inf, [parameter.data for parameter in head.parameters()]
    every = max(len(rates) // recipe.checkpoints, 1)
    # The functional form, because building an optimizer object imports torch's compiler.
    means, squares = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    counts = [torch.zeros(()) for _ in parameters]
    for step, (rate, batch) in enumerate(zip(rates, _batches(training, recipe.batch, noise), strict=False)):
        with torch.enable_grad():
            loss = batch.mean(head.loss(noise.jitter(batch.inputs), batch.targets, batch.prompts, noise))
            slopes = torch.autograd.grad(loss, parameters, materialize_grads=True)
        gradients = [slope.contiguous() for slope in slopes]
        with torch.no_grad():
            adamw(
                list(parameters), gradients, means, squares, [], counts, fused=True, amsgrad=False,
                maximize=False, beta1=recipe.betas[0], beta2=recipe.betas[1], lr=rate,
                weight_decay=recipe.weight_decay, eps=recipe.epsilon,
            )  # fmt: skip
        is_due = len(validation) and (len(rates) - 1 - step) % every == 0
        if is_due and (judged := _judged_loss(head, validation)) < least_loss:
            least_loss, best = judged, [parameter.data.clone() for parameter in head.parameters()]
    for parameter, values in zip(head.parameters(), best, strict=True):
        parameter.data = values


def _train_foreign(head: ForeignHead, training: Examples, validation: Examples, noise: FitRandomness) -> None:
    """Such a head works in the label's own unit, which the recipe's step size knows nothing of."""
    if not any(parameter.requires_grad for parameter in head.parameters()):
        return
    recipe, start, fits = head.recipe, copy.deepcopy(head.state_dict()), []
    judged = validation if len(validation) else training
    size = head.target_size
    # A deep head needs small steps, and a single linear layer must carry its weights all the way to `size`.
    for pace in sorted({1.0, 8.0, size**0.5, size, 8 * size}):
        head.recipe = replace(
            recipe, learning_rate=recipe.learning_rate * pace, weight_decay=recipe.weight_decay / pace
        )
        head.load_state_dict(start)
        _train(head, training, validation, noise)
        fits.append((_judged_loss(head, judged), copy.deepcopy(head.state_dict())))
    head.load_state_dict(min(fits, key=lambda fit: fit[0])[1])
