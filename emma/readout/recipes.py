"""Every setting by which heads are built and fitted, as one frozen object per name. No torch."""

from dataclasses import dataclass, replace

from emma.errors import InvalidInputError, suggest


@dataclass(frozen=True)
class HeadSettings:
    """The size of one family of heads. A fit takes `epochs` passes, or `min_steps` steps if that is more."""

    hidden_dim: int
    epochs: int
    min_steps: int


@dataclass(frozen=True)
class CrossValidation:
    """How a head of classes, numbers or beams picks its linear model, and when it yields to a constant."""

    parts: int
    """The training scenes or recordings are dealt into this many. The network validates on the first."""
    enough_scenes: int
    """Parts are left out in turn until this many scenes have been, so a large fold needs only one."""
    linear_sigmas: float
    """The head is kept if its linear model beats the best constant by this many standard errors."""
    blend_sigmas: float
    """Or if the blend does by this many. It is more, as the blend was picked on the scenes that judge it."""


@dataclass(frozen=True)
class ShortFit:
    """What replaces the recipe's `batch` and its text heads' settings below `scenes` training scenes."""

    scenes: int
    batch: int
    captions: HeadSettings
    answers: HeadSettings


@dataclass(frozen=True)
class FittingRecipe:
    """A release names its recipe, and its scores hold under that one.

    The defaults are those of `heads-1`. Change a setting only under a new name.
    """

    name: str
    dense: HeadSettings = HeadSettings(hidden_dim=256, epochs=25, min_steps=250)
    """For the heads of classes, numbers and beams."""
    captions: HeadSettings = HeadSettings(hidden_dim=512, epochs=10, min_steps=600)
    answers: HeadSettings = HeadSettings(hidden_dim=512, epochs=15, min_steps=600)
    clip_sigmas: float = 6.0
    """Standardized features are clipped at this many standard deviations."""
    validation_share: float = 0.12
    """Of the training scenes or recordings, set aside to choose the best step and linear model."""
    min_validation_units: int = 20
    """If that share comes to fewer scenes or recordings than this, none are set aside."""
    batch: int = 128
    """The most scenes in one step."""
    learning_rate: float = 4e-3
    warm_up_share: float = 0.05
    """The share of the steps in which the rate rises to `learning_rate`. It then falls in a straight line."""
    weight_decay: float = 0.3
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-6
    """AdamW's, as are `weight_decay` and `betas`."""
    dropout: float = 0.2
    input_noise: float = 0.1
    """The noise added to the features in training, in standard deviations of each."""
    checkpoints: int = 10
    """About how many times in a fit the validation loss is measured."""
    huber_width: float = 0.1
    """Where the absolute error of a number is rounded off, as a share of the labels' spread."""
    penalties: tuple[float, ...] = (1e3, 1e1, 1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6)
    """Of the ridge and discriminant models, strongest first."""
    logistic_penalties: tuple[float, ...] = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
    logistic_steps: int = 20
    """Gradient steps at each of `logistic_penalties`."""
    blends: tuple[float, ...] = (0.0, 0.25, 0.5, 0.75, 1.0)
    """The shares of the network that are tried against the best linear model."""
    fallback_penalty: float = 1e-2
    fallback_blend: float = 0.5
    """With `fallback_penalty`, what is used where too few scenes are left to validate on."""
    decoder_width: int = 48
    """The size of a text head's state for the sentence or the question."""
    views: int = 8
    """How many sets of word logits a text head derives from a scene, and then chooses among."""
    max_words: int = 48
    """The longest caption that a head writes, in words and punctuation marks."""
    cross_validation: CrossValidation | None = None
    """None chooses the linear model on the network's validation scenes, and never gives way to a constant."""
    short_fit: ShortFit | None = None
    fits_in_span: bool = False
    """Whether EMMA's own heads work in the span of the training scenes, where features outnumber those."""
    is_closed_form: bool = False
    """Whether ridge regression stands in for every head, so that no other setting applies."""
    clips_ridge: bool = False
    """Whether that ridge regression clips its features at `clip_sigmas`, as every other head does."""
    boxes: HeadSettings = HeadSettings(hidden_dim=256, epochs=6, min_steps=400)
    """For the head of detection, whose examples are tokens."""

    def for_scenes(self, scenes: int) -> "FittingRecipe":
        """The settings that apply to a fold with this many training `scenes`."""
        short = self.short_fit
        if short is None or scenes >= short.scenes:
            return self
        return replace(self, batch=short.batch, captions=short.captions, answers=short.answers)


HEADS_1 = FittingRecipe("heads-1")
HEADS_2 = replace(
    HEADS_1,
    name="heads-2",
    cross_validation=CrossValidation(parts=8, enough_scenes=200, linear_sigmas=1.5, blend_sigmas=2.5),
    short_fit=ShortFit(
        scenes=1024,
        batch=64,
        captions=HeadSettings(hidden_dim=256, epochs=10, min_steps=200),
        answers=HeadSettings(hidden_dim=256, epochs=15, min_steps=300),
    ),
    fits_in_span=True,
)

QUICK_1 = replace(HEADS_2, name="quick", is_closed_form=True)
QUICK = replace(QUICK_1, name="quick-2", clips_ridge=True)

FITTING_RECIPES = {recipe.name: recipe for recipe in (HEADS_1, HEADS_2, QUICK_1, QUICK)}


def fitting_recipe(name: str) -> FittingRecipe:
    if name not in FITTING_RECIPES:
        raise InvalidInputError(f"This EMMA has no fitting recipe '{name}'. {suggest(name, FITTING_RECIPES)}")
    return FITTING_RECIPES[name]
