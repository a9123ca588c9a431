"""Readout heads. They compute in float64 with smooth activations, so that fits repeat across CPUs."""

from abc import ABCMeta, abstractmethod
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn import functional

from emma.metrics.base import Array
from emma.readout.examples import DTYPE, FitRandomness
from emma.readout.recipes import HEADS_1, FittingRecipe
from emma.targets.base import PADDING

_USUAL_INPUT = (4, 2, 4096)
_PREDICT_ROWS = 1024


@runtime_checkable
class FrozenBackbone(Protocol):
    """Any object with `encode`.

    Optional: `encode_batch(iq)` for a leading batch axis, `output_dim`, and `pretrained_on_generator`.
    """

    def encode(self, iq: Tensor) -> Tensor:
        """Embed one scene: `iq` is float32 of shape (antennas, 2, samples), I then Q, with full scale at 1.

        Return D real features, as shape (D,), or as (T, D), which is averaged over T.
        """
        ...


class _AlreadyAModule(ABCMeta):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **settings: Any) -> Any:
        # `class Head(nn.Module, ReadoutHead)` is natural to write, and Python would refuse that order.
        if any(isinstance(base, cls) for base in bases):
            bases = tuple(base for base in bases if base is not nn.Module)
        return super().__new__(cls, name, bases, namespace, **settings)


class ReadoutHead(nn.Module, metaclass=_AlreadyAModule):
    """What turns a backbone's representations into a task's outputs.

    A subclass needs only `build` and `forward` to be fitted.
    """

    recipe: FittingRecipe = HEADS_1
    """The settings that EMMA's own heads read. A task sets it before `build`."""

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        head = super().__new__(cls)
        nn.Module.__init__(head)  # The contract does not ask a subclass to call `super().__init__()`.
        return head

    @abstractmethod
    def build(self, backbone: FrozenBackbone) -> None:
        """Make the parameters, for the width that `backbone` gives as `output_dim` or from `encode`."""

    @abstractmethod
    def forward(self, representations: Tensor) -> Tensor:
        """Map `representations` of shape (scenes, width) to logits, or to numbers in the label's unit."""


def dense(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, dtype=DTYPE)


class _FromRecipe:
    """A setting of the head's family in its recipe, unless a subclass assigns its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, head: Any, kind: Any) -> Any:
        return getattr(getattr((kind if head is None else head).recipe, kind.family), self._name)


class FittableHead(ReadoutHead):
    """A head that a fitting recipe can train: input scaling, a hidden layer, and a decoder."""

    mean: Tensor
    gain: Tensor
    """One over each feature's standard deviation in training, or 0 for a constant feature."""
    basis: Tensor | None = None
    """Shape (width, scenes): maps features into the training scenes' span, if the layers are built for it."""
    family: ClassVar[str] = "dense"
    """Which of the recipe's head settings apply."""
    min_steps: ClassVar[int] = _FromRecipe()  # type: ignore[assignment]
    epochs: ClassVar[int] = _FromRecipe()  # type: ignore[assignment]

    def __init__(self, hidden_dim: int) -> None:
        super().__init__()
        self.hidden_dim = hidden_dim

    def build(self, backbone: FrozenBackbone) -> None:
        width = getattr(backbone, "output_dim", None)
        if width is None:
            noise = 0.1 * torch.randn(_USUAL_INPUT, generator=torch.Generator())
            with torch.no_grad():
                width = backbone.encode(noise).shape[-1]
        self.register_buffer("mean", torch.zeros(width, dtype=DTYPE))
        self.register_buffer("gain", torch.ones(width, dtype=DTYPE))
        self.hidden = dense(width, self.hidden_dim)
        self.build_decoder(width)

    @abstractmethod
    def build_decoder(self, width: int) -> None:
        """Make the layers that follow the hidden one, for embeddings of `width` features."""

    @abstractmethod
    def loss(
        self, inputs: Tensor, targets: Tensor, prompts: Tensor | None, noise: FitRandomness | None
    ) -> Tensor:
        """The loss of each scene, from scaled `inputs` of shape (scenes, width).

        `targets` are as `prepare` returns them, and `prompts` as `Task.prompts` does. `noise` drives dropout,
        and is None outside training.
        """

    @abstractmethod
    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        """Numbers in the label's unit, or class or word indices, from scaled `inputs` and any `prompts`."""

    def prepare(self, targets: Tensor, /) -> tuple[Tensor, Tensor]:
        """Adapt to the training `targets`. Returns them as `loss` takes them, and each scene's weight."""
        return targets, torch.ones(len(targets), dtype=DTYPE)

    def scale(self, representations: Tensor) -> Tensor:
        """Standardize `representations`, shape (..., width), as in training, and clip at `clip_sigmas`.

        A head with a `basis` then gives their coordinates in it.
        """
        limit = self.recipe.clip_sigmas
        scaled = ((representations.to(DTYPE) - self.mean) * self.gain).clamp_(-limit, limit)
        return scaled if self.basis is None else scaled @ self.basis

    def project(self, inputs: Tensor, noise: FitRandomness | None) -> Tensor:
        """The hidden layer on scaled `inputs`, shape (..., hidden_dim), with dropout if `noise` is given."""
        hidden = functional.silu(self.hidden(inputs))
        return noise.drop_out(hidden) if noise else hidden

    @torch.no_grad()
    def predict(self, representations: Array, prompts: Array | None = None) -> Array:
        """The array that `decide` gives for unscaled `representations` (scenes, width) and `prompts`."""
        blocks = torch.from_numpy(representations).split(_PREDICT_ROWS)
        asked = [None] * len(blocks) if prompts is None else torch.from_numpy(prompts).split(_PREDICT_ROWS)
        return torch.cat(
            [self.decide(self.scale(block), own) for block, own in zip(blocks, asked, strict=True)]
        ).numpy()


class DenseHead(FittableHead):
    """The sum of a linear map and a perceptron."""

    def __init__(self, outputs: int, hidden_dim: int) -> None:
        super().__init__(hidden_dim)
        self.outputs = outputs

    def build_decoder(self, width: int) -> None:
        self.output = dense(self.hidden_dim, self.outputs)
        self.linear = dense(width, self.outputs)

    def raw(self, inputs: Tensor, noise: FitRandomness | None = None) -> Tensor:
        """That sum on scaled `inputs`, shape (..., outputs), with dropout if `noise` is given."""
        total: Tensor = self.output(self.project(inputs, noise)) + self.linear(inputs)
        return total

    @abstractmethod
    def raw_loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        """The loss of each scene, from the outputs `raw` and the `targets` that `prepare` returned."""

    def loss(
        self, inputs: Tensor, targets: Tensor, prompts: Tensor | None, noise: FitRandomness | None
    ) -> Tensor:
        return self.raw_loss(self.raw(inputs, noise), targets)


class _NumberHead(DenseHead):
    def raw_loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        # A smooth absolute error: the metric rewards the median, which a squared error would miss.
        return ((raw - targets).square().sum(dim=-1) + self.recipe.huber_width**2).sqrt()

    def forward(self, representations: Tensor) -> Tensor:
        return self.decide(self.scale(representations), None)


class AngularRegressionHead(_NumberHead):
    """Gives an angle in degrees. Angles that span the circle are fitted as points on it."""

    def __init__(self, hidden_dim: int = 256) -> None:
        super().__init__(2, hidden_dim)
        self.centre_deg, self.spread_deg, self.is_circular = 0.0, 1.0, False

    def prepare(self, angles_deg: Tensor) -> tuple[Tensor, Tensor]:
        """A target is (cos, sin) if an angle is over 135 degrees from the mean, or (scaled offset, 0)."""
        radians = angles_deg.deg2rad()
        self.centre_deg = round(float(torch.atan2(radians.sin().mean(), radians.cos().mean()).rad2deg()))
        offsets = (angles_deg - self.centre_deg + 180) % 360 - 180
        self.is_circular = bool(offsets.abs().max() > 135)
        self.spread_deg = float(offsets.square().mean().sqrt()) or 1.0
        if self.is_circular:
            return super().prepare(torch.stack([radians.cos(), radians.sin()], dim=1))
        return super().prepare(functional.pad(offsets[:, None] / self.spread_deg, (0, 1)))

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        first, second = self.raw(inputs).unbind(-1)
        if self.is_circular:
            return torch.atan2(second, first).rad2deg()
        return self.centre_deg + self.spread_deg * first


class RegressionHead(_NumberHead):
    """Gives a number in the label's unit, or a point of several `outputs` whose error is its distance."""

    def __init__(self, hidden_dim: int = 256, *, outputs: int = 1) -> None:
        super().__init__(outputs, hidden_dim)
        self.centre, self.spread = torch.zeros(outputs, dtype=DTYPE), 1.0

    def prepare(self, values: Tensor) -> tuple[Tensor, Tensor]:
        self.centre = values.median(dim=0).values
        self.spread = float((values - self.centre).square().mean().sqrt()) or 1.0
        return super().prepare((values - self.centre).reshape(len(values), -1) / self.spread)

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        return (self.centre + self.spread * self.raw(inputs)).squeeze(-1)


class ClassificationHead(DenseHead):
    """Gives a logit for each class."""

    is_balanced: ClassVar[bool] = True
    """Whether classes weigh equally in the fit, as they do in balanced accuracy."""

    def __init__(self, num_classes: int, hidden_dim: int = 256) -> None:
        super().__init__(num_classes, hidden_dim)
        self.num_classes = num_classes

    def prepare(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        if not self.is_balanced:
            return super().prepare(targets)
        return targets, 1 / targets.bincount()[targets].to(DTYPE)

    def raw_loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(raw, targets, reduction="none")

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        return self.raw(inputs).argmax(dim=-1)

    def forward(self, representations: Tensor) -> Tensor:
        return self.raw(self.scale(representations))


class BeamPredictionHead(ClassificationHead):
    """Gives a logit for each beam, and decides on the best three, best first."""

    is_balanced = False

    def __init__(self, codebook_size: int, hidden_dim: int = 256) -> None:
        super().__init__(codebook_size, hidden_dim)
        self.codebook_size = codebook_size

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        return self.raw(inputs).argsort(dim=-1, descending=True, stable=True)[..., :3]


class DetectionHead(FittableHead):
    """Reads one token of a grid, and gives a logit for each family in each of the `cells` that it covers."""

    family = "boxes"

    def __init__(self, num_classes: int, cells: int = 1, hidden_dim: int = 256) -> None:
        super().__init__(hidden_dim)
        self.num_classes, self.cells = num_classes, cells

    def build_decoder(self, width: int) -> None:
        self.output = dense(self.hidden_dim, self.cells * self.num_classes)

    def loss(
        self, inputs: Tensor, targets: Tensor, prompts: Tensor | None, noise: FitRandomness | None
    ) -> Tensor:
        logits = self.output(self.project(inputs, noise))
        losses = functional.binary_cross_entropy_with_logits(logits, targets.to(DTYPE), reduction="none")
        return losses.sum(-1)

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        """The share of each cell that each family is expected to cover."""
        return torch.sigmoid(self.output(self.project(inputs, None)))

    def forward(self, representations: Tensor) -> Tensor:
        logits: Tensor = self.output(self.project(self.scale(representations), None))
        return logits


class CaptionHead(FittableHead):
    """Writes a caption from `vocab_size` words, one word at a time.

    A small GRU follows the sentence, and at each word chooses which of a few views of the scene to read.
    `hidden_dim` sizes the scene's projection. Index `vocab_size` marks a caption's start and end.
    """

    family = "captions"

    def __init__(self, vocab_size: int, hidden_dim: int = 512) -> None:
        super().__init__(hidden_dim)
        self.vocab_size = vocab_size

    def build_decoder(self, width: int) -> None:
        words, state = self.vocab_size + 1, self.recipe.decoder_width
        self.views = dense(self.hidden_dim + width, self.recipe.views * words)
        self.embedding = nn.Embedding(words, state, dtype=DTYPE)
        self.reader = nn.GRU(state, state, batch_first=True, dtype=DTYPE)
        self.attention = dense(state, self.recipe.views)
        self.grammar = dense(state, words)

    def _scene_views(self, inputs: Tensor, noise: FitRandomness | None) -> Tensor:
        views: Tensor = self.views(torch.cat([self.project(inputs, noise), inputs], dim=-1))
        return views.unflatten(-1, (self.recipe.views, -1))

    def _logits(self, views: Tensor, states: Tensor) -> Tensor:
        logits: Tensor = self.grammar(states) + (4 * self.attention(states)).softmax(dim=-1) @ views
        return logits

    def loss(
        self, inputs: Tensor, targets: Tensor, prompts: Tensor | None, noise: FitRandomness | None
    ) -> Tensor:
        reference = noise.below(targets.shape[1]) if noise else 0
        words = targets[:, reference]
        is_word = words != PADDING
        length = int(is_word.sum(dim=1).max()) + 1
        words = words.where(is_word, self.vocab_size)[:, :length]
        previous = functional.pad(words[:, :-1], (1, 0), value=self.vocab_size)
        logits = self._logits(self._scene_views(inputs, noise), self.reader(self.embedding(previous))[0])
        counted = functional.pad(is_word[:, : length - 1], (1, 0), value=True)
        losses = functional.cross_entropy(logits.flatten(0, 1), words.flatten(), reduction="none")
        return (losses.view_as(words) * counted).sum(dim=1)

    def _generate(self, inputs: Tensor) -> Tensor:
        views, state, steps = self._scene_views(inputs, None), None, []
        word = torch.full((len(inputs), 1), self.vocab_size)
        for _ in range(self.recipe.max_words):
            output, state = self.reader(self.embedding(word), state)
            steps.append(self._logits(views, output))
            word = steps[-1].argmax(dim=-1)
        return torch.cat(steps, dim=1)

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        words = self._generate(inputs).argmax(dim=-1)
        return words.where((words == self.vocab_size).cumsum(dim=1) == 0, PADDING)

    def forward(self, representations: Tensor) -> Tensor:
        """Word logits along the greedy caption of `representations`, shape (..., max_words, vocab_size)."""
        logits = self._generate(self.scale(representations).reshape(-1, representations.shape[-1]))
        words = logits[..., : self.vocab_size]
        return words.reshape(*representations.shape[:-1], *words.shape[1:])


class QAHead(FittableHead):
    """Answers each question about a scene with one of `vocab_size` answers.

    The question chooses which of a few views of the scene to read. `forward` takes the representation with
    the question's `question_dim` values joined to its end.
    """

    family = "answers"

    def __init__(self, vocab_size: int, hidden_dim: int = 512, *, question_dim: int = 0) -> None:
        super().__init__(hidden_dim)
        self.vocab_size, self.question_dim = vocab_size, question_dim

    def build_decoder(self, width: int) -> None:
        self.views = dense(self.hidden_dim + width, self.recipe.views * self.vocab_size)
        self.reader = dense(self.question_dim + 1, self.recipe.decoder_width)
        self.attention = dense(self.recipe.decoder_width, self.recipe.views)
        self.prior = dense(self.recipe.decoder_width, self.vocab_size)

    def _logits(self, inputs: Tensor, questions: Tensor, noise: FitRandomness | None) -> Tensor:
        scene = torch.cat([self.project(inputs, noise), inputs], dim=-1)
        views = self.views(scene).unflatten(-1, (self.recipe.views, -1))
        asked = torch.tanh(4 * self.reader(functional.pad(questions.to(DTYPE), (0, 1), value=1)))
        logits: Tensor = self.prior(asked) + (4 * self.attention(asked)).softmax(dim=-1) @ views
        return logits

    def loss(
        self, inputs: Tensor, targets: Tensor, prompts: Tensor | None, noise: FitRandomness | None
    ) -> Tensor:
        assert prompts is not None
        logits = self._logits(inputs, prompts, noise).transpose(1, 2)
        return functional.cross_entropy(logits, targets, ignore_index=PADDING, reduction="none").sum(dim=1)

    def decide(self, inputs: Tensor, prompts: Tensor | None) -> Tensor:
        assert prompts is not None
        return self._logits(inputs, prompts, None).argmax(dim=-1).where(prompts.bool().any(dim=-1), PADDING)

    def forward(self, representations: Tensor) -> Tensor:
        scene, question = representations.split([len(self.mean), self.question_dim], dim=-1)
        return self._logits(self.scale(scene), question.unsqueeze(-2), None).squeeze(-2)
