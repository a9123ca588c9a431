"""The rules by which any scene is cut and repeated into pieces of the shape that a model takes.

They are frozen: fingerprints name them, so a change needs a new name. `fit-2` is `fit-1`, except that an
audio model hears every antenna and no padding, and that a hub model's maps may have their channels last. A
model names it only where it makes a difference, so that other fingerprints stay.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch

from emma.backbones.inputs.layouts import LAYOUTS, PICTURE_SIDE, spectrogram
from emma.errors import UsageError, suggest

FIRST_RULE, RULE = "fit-1", "fit-2"
_RANGES = {"antennas": (1, 64), "samples": (8, 1 << 20), "size": (8, 1024)}
KEYS = ("antennas", "samples", "layout", "size", "feature_axis")
_MAX_PIECE_SAMPLES = 1 << 22


def stretches(length: int, wanted: int | None) -> torch.Tensor:
    """Positions on an axis, a row for each run of `wanted` of them. Together the runs cover the axis.

    The last run ends with the axis, and so may overlap the one before. A shorter axis is repeated.
    """
    wanted = wanted or length
    starts = torch.arange(0, length, wanted).clamp_max(max(length - wanted, 0))
    return (starts[:, None] + torch.arange(wanted)) % length


def _whole_number(key: str, value: Any) -> int:
    low, high = _RANGES[key]
    text = str(value).strip()
    if not (text.isdecimal() and len(text) < 10 and low <= int(text) <= high):
        raise UsageError(f"The input's {key} must be a whole number from {low} to {high:,}, not '{value}'.")
    return int(text)


def _choice(settings: Mapping[str, Any], key: str, known: Collection[str]) -> str | None:
    if not (value := settings.get(key)):
        return None
    if (name := str(value).strip().lower()) not in known:
        raise UsageError(f"There is no input {key} '{name}'. {suggest(name, known)}")
    return name


@dataclass(frozen=True)
class Input:
    """What a model takes. An axis that is None reaches it as the scene has it."""

    antennas: int | None = None
    samples: int | None = None
    layout: str = "iq"
    size: int | None = None
    """The side of a spectrogram, in cells."""
    feature_axis: str | None = None
    """`first` or `last`: the axis of an output that is kept, while the others are averaged."""
    rule: str = FIRST_RULE

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From `--input` or a model's attribute `input`. Raises UsageError for a setting that cannot be."""
        for key in settings:
            if key not in (*KEYS, "rule"):
                raise UsageError(f"An input has no setting '{key}'. {suggest(str(key), KEYS)}")
        layout = _choice(settings, "layout", LAYOUTS) or "iq"
        rule = _choice(settings, "rule", (FIRST_RULE, RULE)) or (RULE if layout == "audio" else FIRST_RULE)
        sizes = {key: _whole_number(key, settings[key]) for key in _RANGES if settings.get(key) is not None}
        if layout == "spectrogram":
            sizes.setdefault("size", PICTURE_SIDE)
        elif "size" in sizes:
            raise UsageError(f"The input's size is the side of a spectrogram, but its layout is {layout}.")
        if layout == "audio" and rule == RULE:
            sizes["antennas"] = 1  # A sound has room for one, so each makes pieces of its own.
        if sizes.get("antennas", 1) * sizes.get("samples", 1) > _MAX_PIECE_SAMPLES:
            raise UsageError(f"An input has at most {_MAX_PIECE_SAMPLES:,} samples over all its antennas.")
        axis = _choice(settings, "feature_axis", ("first", "last"))
        return cls(layout=layout, feature_axis=axis, rule=rule, **sizes)

    @property
    def settings(self) -> dict[str, str]:
        return {key: str(value) for key, value in vars(self).items() if value is not None and key != "rule"}

    @property
    def flags(self) -> str:
        """As a user would type it."""
        shown = [f"--input {key}={value}" for key, value in self.settings.items() if value != "iq"]
        return " ".join(shown) or "--input layout=iq"

    def windows(self, iq: torch.Tensor) -> torch.Tensor:
        """Shape (scenes x windows, antennas, 2, samples), from (scenes, antennas, 2, any length)."""
        length, wanted = iq.shape[-1], self.samples or iq.shape[-1]
        cut = iq[..., stretches(length, wanted)] if length % wanted else iq.unflatten(-1, (-1, wanted))
        return cut.permute(0, 3, 1, 2, 4).flatten(0, 1).contiguous()

    def arranged(self, windows: torch.Tensor) -> torch.Tensor:
        return spectrogram(windows, self.size) if self.size else LAYOUTS[self.layout](windows)

    def described(self, antennas: int, samples: int) -> str:
        """What becomes of a scene of this shape, such as `4 pieces of (1, 2, 1024)`."""
        count = len(stretches(antennas, self.antennas)) * len(stretches(samples, self.samples))
        piece = self.arranged(torch.ones(1, self.antennas or antennas, 2, self.samples or samples))[0]
        kind = ", complex" if piece.is_complex() else ""
        return f"{count} piece{'s' * (count > 1)} of {tuple(piece.shape)}{kind}"


def input_of(model: Any, given: Mapping[str, Any]) -> Input | None:
    """What the user gave, over what the model declares. None if neither says anything."""
    own = dict(declared_by(model))
    if "layout" in given and Input.of({"layout": given["layout"]}).size is None:
        own.pop("size", None)
    return Input.of(own | dict(given)) if own or given else None


def declared_by(model: Any) -> Mapping[str, Any]:
    """The model's own settings. An attribute `input` may as well be a layer, or a dict of something else."""
    found = getattr(model, "input", None)
    return found if isinstance(found, Mapping) and not found.keys().isdisjoint(KEYS) else {}
