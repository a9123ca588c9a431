"""The layouts in which a model may take its samples, and the rules that cut and repeat a scene to fit.

A layout takes float32 of shape (pieces, antennas, 2, samples). Layouts and rules are frozen: fingerprints
name the rule, so a change needs a new name. `fit-2` is `fit-1`, except that an audio model hears every
antenna and no padding, and that a hub model's maps may have their channels last. A model names it only where
it makes a difference, so that other fingerprints stay.

Frames reach every model by `frames-1`: in their shape in the layout `frames`, as one picture of the frames in
the layout `spectrogram`, and in all others as they are stored, which is each bin's series in turn.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import torch
from torch.nn import functional

from emma.datasets.dataset import Context
from emma.errors import BackboneError, UsageError, suggest

PICTURE_SIDE = 112
_FLOOR = 1e-5
"""The least power of a picture's cell, as a share of the mean."""
FIRST_RULE, RULE = "fit-1", "fit-2"
FRAMES_RULE = "frames-1"
_RANGES = {
    "antennas": (1, 64),
    "samples": (8, 1 << 20),
    "size": (8, 1024),
    "frames": (1, 1 << 20),
    "bins": (2, 1 << 16),
}
_MAX_RATE_HZ = 1e12
KEYS = (*_RANGES, "layout", "feature_axis", "sample_rate")
_MAX_PIECE_SAMPLES = 1 << 22
Shape = tuple[int | None, ...]
"""None stands for an axis of any length."""

_RANKS = {"iq": 3, "spectrogram": 3, "frames": 3, "channels": 2, "channels-last": 2, "complex": 2, "audio": 1}


def at_least(signal: torch.Tensor, samples: int) -> torch.Tensor:
    """A shorter signal is repeated."""
    length = signal.shape[-1]
    return signal if length >= samples else signal[..., torch.arange(samples) % length]


def _at_unit_power(iq: torch.Tensor) -> torch.Tensor:
    """Complex samples. Receivers differ in gain, and an image or audio model has not learned to ignore it."""
    power = 2 * iq.square().mean(dim=(1, 2, 3), keepdim=True)
    return as_complex(iq / power.sqrt().clamp_min(1e-20))


def as_complex(iq: torch.Tensor) -> torch.Tensor:
    return torch.complex(iq[:, :, 0], iq[:, :, 1])


def spectrogram(iq: torch.Tensor, side: int = PICTURE_SIDE) -> torch.Tensor:
    """Shape (pieces, 3, side, side): frequency rises with the row, and time with the column."""
    window = torch.hann_window(side, device=iq.device)
    frames = at_least(_at_unit_power(iq), side).unfold(-1, side, side // 2)
    cells = torch.fft.fft(frames * (window / window.norm()))
    return _picture(torch.fft.fftshift(_planes(cells), dim=-1), side)


def frames_picture(frames: torch.Tensor, side: int = PICTURE_SIDE) -> torch.Tensor:
    """Like `spectrogram`, of complex (pieces, antennas, frames, bins), with a bin for a frequency."""
    planes = _planes(frames)
    return _picture(planes / planes[:, :1].mean(dim=(2, 3), keepdim=True).clamp_min(1e-36), side)


def _planes(cells: torch.Tensor) -> torch.Tensor:
    """Power, and the product of neighbouring antennas, since power alone does not show direction."""
    power = (cells.real.square() + cells.imag.square()).mean(dim=1)
    cross = (cells[:, 1:] * cells[:, :-1].conj()).sum(dim=1) / max(cells.shape[1] - 1, 1)
    return torch.stack([power, cross.real, cross.imag], dim=1)


def _picture(planes: torch.Tensor, side: int) -> torch.Tensor:
    """The colours are power in tens of decibels, and twice the real and the imaginary coherence."""
    planes = functional.adaptive_avg_pool2d(planes, side).transpose(2, 3)
    power = planes[:, :1] + _FLOOR
    return torch.cat([power.log10(), 2 * planes[:, 1:] / power], dim=1).clamp(-3, 3)


def audio(iq: torch.Tensor) -> torch.Tensor:
    """The first antenna of a piece as a real signal of unit power, with two values for each sample.

    The band's lowest frequency becomes 0 and its highest the Nyquist frequency, so nothing is folded.
    """
    signal = _at_unit_power(iq[:, :1])[:, 0]
    spectrum = torch.fft.fftshift(torch.fft.fft(signal), dim=-1)
    return 2**0.5 * torch.fft.irfft(spectrum, 2 * signal.shape[-1])


LAYOUTS = {
    "iq": lambda iq: iq,
    "channels": lambda iq: iq.flatten(1, 2),
    "channels-last": lambda iq: iq.flatten(1, 2).transpose(1, 2).contiguous(),
    "complex": as_complex,
    "spectrogram": spectrogram,
    "audio": audio,
    "frames": lambda frames: frames,
}


def stretches(length: int, wanted: int | None) -> torch.Tensor:
    """Positions on an axis, a row for each run of `wanted` of them. Together the runs cover the axis.

    The last run ends with the axis, and so may overlap the one before. A shorter axis is repeated.
    """
    wanted = wanted or length
    starts = torch.arange(0, length, wanted).clamp_max(max(length - wanted, 0))
    return (starts[:, None] + torch.arange(wanted)) % length


def _cut(values: torch.Tensor, wanted: int | None) -> torch.Tensor:
    """Shape (scenes x stretches, ..., wanted), from (scenes, ..., any length)."""
    length, wanted = values.shape[-1], wanted or values.shape[-1]
    cut = values[..., stretches(length, wanted)] if length % wanted else values.unflatten(-1, (-1, wanted))
    return cut.movedim(-2, 1).flatten(0, 1)


def _with_bins(series: torch.Tensor, bins: int | None) -> torch.Tensor:
    """Linear interpolation of (..., bins, frames). The first bin and the last stay where they are."""
    if not bins or bins == (own := series.shape[-2]):
        return series
    places = torch.linspace(0, own - 1, bins, dtype=torch.float64)
    below, above = series[..., places.floor().long(), :], series[..., places.ceil().long(), :]
    return below + (above - below) * places.frac()[:, None].to(series.real)


def _rate_hz(value: Any) -> float | None:
    if value is None:
        return None
    with suppress(ValueError):
        if 0 < (rate_hz := float(str(value))) <= _MAX_RATE_HZ:
            return int(rate_hz) if rate_hz.is_integer() else rate_hz
    raise UsageError(f"The input's sample_rate must be a number of hertz, such as 20e6, not '{value}'.")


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
    frames: int | None = None
    bins: int | None = None
    sample_rate: float | None = None
    """In hertz. That of frames is their frame rate."""
    rule: str = FIRST_RULE

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From `--input` or a model's attribute `input`. Raises UsageError for a setting that cannot be."""
        for key in settings:
            if key not in (*KEYS, "rule"):
                raise UsageError(f"An input has no setting '{key}'. {suggest(str(key), KEYS)}")
        layout = _choice(settings, "layout", LAYOUTS) or "iq"
        rate_hz = _rate_hz(settings.get("sample_rate"))
        usual = RULE if layout in ("audio", "frames") or rate_hz else FIRST_RULE
        rule = _choice(settings, "rule", (FIRST_RULE, RULE)) or usual
        sizes = {key: _whole_number(key, settings[key]) for key in _RANGES if settings.get(key) is not None}
        if layout == "spectrogram":
            sizes.setdefault("size", PICTURE_SIDE)
        elif "size" in sizes:
            raise UsageError(f"The input's size is the side of a spectrogram, but its layout is {layout}.")
        if layout == "frames" and "samples" in sizes:
            raise UsageError("The layout frames has no samples. Cut it with --input frames=N.")
        if layout != "frames" and sizes.keys() & {"frames", "bins"}:
            raise UsageError(f"The layout {layout} has no frames or bins. Add --input layout=frames.")
        if layout == "audio" and rule == RULE:
            sizes["antennas"] = 1  # A sound has room for one, so each makes pieces of its own.
        if prod(size for key, size in sizes.items() if key != "size") > _MAX_PIECE_SAMPLES:
            raise UsageError(f"An input has at most {_MAX_PIECE_SAMPLES:,} samples over all its antennas.")
        axis = _choice(settings, "feature_axis", ("first", "last"))
        return cls(layout=layout, feature_axis=axis, sample_rate=rate_hz, rule=rule, **sizes)

    @property
    def settings(self) -> dict[str, str]:
        return {key: str(value) for key, value in vars(self).items() if value is not None and key != "rule"}

    @property
    def flags(self) -> str:
        """As a user would type it."""
        shown = [f"--input {key}={value}" for key, value in self.settings.items() if value != "iq"]
        return " ".join(shown) or "--input layout=iq"

    def require_kind(self, context: Context, scenes: str) -> None:
        if self.layout == "frames" and not context.frames:
            raise BackboneError(
                f"The model has the layout frames, but {scenes} holds I/Q. Give it channel estimates or "
                "radar sweeps, which `emma import --axes scene,antenna,frame,bin` stores as frames."
            )

    def windows(self, iq: torch.Tensor, context: Context) -> tuple[torch.Tensor, Context]:
        """The windows of scenes of shape (scenes, antennas, 2, any length), and the context of each.

        They have the shape (scenes x windows, antennas, 2, samples); or, where frames keep their axes,
        they are complex (scenes x windows, antennas, frames, bins).
        """
        self.require_kind(context, "its input")
        if not (context.frames and context.bins and self.layout in ("frames", "spectrogram")):
            if self.samples not in (None, iq.shape[-1]):  # A window of the series has no whole frames.
                context = replace(context, frames=None, bins=None)
            return _cut(iq, self.samples).contiguous(), context
        series = _with_bins(as_complex(iq).unflatten(-1, (context.bins, context.frames)), self.bins)
        windows = _cut(series, self.frames).transpose(2, 3).contiguous()
        spacing = context.bin_spacing
        if spacing and self.bins:
            spacing = spacing * (context.bins - 1) / (self.bins - 1) or None
        return windows, replace(context, frames=windows.shape[2], bins=windows.shape[3], bin_spacing=spacing)

    def arranged(self, windows: torch.Tensor) -> torch.Tensor:
        if self.size:
            return (frames_picture if windows.is_complex() else spectrogram)(windows, self.size)
        return LAYOUTS[self.layout](windows)


def input_of(model: Any, given: Mapping[str, Any]) -> Input | None:
    """What the user gave, over what the model declares. None if neither says anything."""
    own = dict(declared_by(model))
    if layout := _choice(given, "layout", LAYOUTS):
        unused = {"spectrogram": ("frames", "bins"), "frames": ("size", "samples")}
        for key in unused.get(layout, ("size", "frames", "bins")):
            own.pop(key, None)
    return Input.of(own | dict(given)) if own or given else None


def declared_by(model: Any) -> Mapping[str, Any]:
    """The model's own settings. An attribute `input` may as well be a layer, or a dict of something else."""
    found = getattr(model, "input", None)
    return found if isinstance(found, Mapping) and not found.keys().isdisjoint(KEYS) else {}


def _fits(shape: Shape, layout: str) -> bool:
    if layout == "iq":
        return shape[1] in (2, None)
    if layout == "spectrogram":
        return shape[0] in (3, None) and (shape[1] == shape[2] or None in shape[1:])
    pairs = {"channels": shape[0], "channels-last": shape[-1], "audio": shape[0]}.get(layout)
    return (pairs or 0) % 2 == 0


def _likely_layout(shape: Shape, is_complex: bool) -> str:
    if is_complex:
        return "frames" if len(shape) == 3 else "complex"
    if len(shape) == 3 and shape[0] == 3 and shape[1] != 2:
        return "spectrogram"
    if len(shape) == 2:
        # The channels are the shorter axis, or the only one that is fixed.
        first, second = (size or float("inf") for size in shape)
        return "channels" if first <= second else "channels-last"
    return "audio" if len(shape) == 1 else "iq"


def unusual_axes(shape: Shape) -> tuple[Shape, Callable[[torch.Tensor], torch.Tensor]]:
    """For a shape such as Keras's, the nearest that a layout has, and the way from that one's batches."""
    if len(shape) == 3:
        first, second, last = shape
        if first == 1 and second and second == last != 2:
            return (3, second, last), lambda pictures: pictures[:, :1]
        if last in (1, 3) and first == second != 2 and (first or last == 3):
            return (3, first, second), lambda pictures: pictures[:, :last].movedim(1, -1).contiguous()
        if last == 1:
            return (first, second), lambda pieces: pieces[..., None]
    return shape, lambda pieces: pieces


def stated_input(shape: Shape, is_complex: bool, layout: str | None) -> dict[str, Any]:
    """The settings for pieces of this shape, in the `layout` that the user named or else the likely one.

    Raises ValueError if that layout has no such pieces.
    """
    layout = layout or _likely_layout(shape, is_complex)
    if not shape:  # The file does not say.
        return {"layout": layout}
    if len(shape) != _RANKS[layout] or not _fits(shape, layout):
        raise ValueError(f"the layout {layout} has no such shape")
    if layout == "frames" and not is_complex:
        raise ValueError("the layout frames is complex, and the file takes real numbers")
    first, last = shape[0], shape[-1]
    sizes = {
        "iq": {"antennas": first, "samples": last},
        "complex": {"antennas": first, "samples": last},
        "channels": {"antennas": first and first // 2, "samples": last},
        "channels-last": {"antennas": last and last // 2, "samples": first},
        "spectrogram": {"size": last},
        "frames": dict(zip(("antennas", "frames", "bins"), shape, strict=False)),
        "audio": {"samples": last and last // 2},
    }
    return {"layout": layout} | {key: size for key, size in sizes[layout].items() if size}
