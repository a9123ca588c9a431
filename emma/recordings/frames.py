"""The axes of an import's frames, and their way into the stored order."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emma.errors import CaptureError, UsageError
from emma.metrics.base import Array
from emma.recordings.formats.source import RATE_TOLERANCE, Source
from emma.schemas.release import FrameAxes

_FLAGS = {
    "bin_kind": "--bins",
    "bin_spacing": "--bin-spacing",
    "frame_rate_hz": "--frame-rate",
    "phase_detrended": "--detrend-phase",
}


def common_axes(sources: Sequence[Source], stated: Mapping[str, Any]) -> FrameAxes | None:
    """The axes of one frame of all the `sources`, with the fields that the user `stated`. None for I/Q."""
    first, stated = sources[0], {name: value for name, value in stated.items() if value is not None}
    forms = [source.frame and source.frame.model_dump(exclude={"frame_rate_hz"}) for source in sources]
    for source, form in zip(sources, forms, strict=True):
        if form != forms[0]:
            raise CaptureError(
                f"{source.name} holds {_described(source.frame)}, but {first.name} "
                f"{_described(first.frame)}. Import them separately."
            )
    if not forms[0]:
        if stated:
            raise UsageError(
                f"{_FLAGS[min(stated)]} is for frames, but {first.name} is read as I/Q. Name the axes frame "
                "and bin in --axes, or leave the option out."
            )
        return None
    for name in ("bin_spacing", "frame_rate_hz"):
        if not 0 < stated.get(name, 1) < math.inf:
            raise UsageError(f"{_FLAGS[name]} must be a number above 0.")
    rates = [source.frame.frame_rate_hz or 0 for source in sources if source.frame]
    is_steady = 0 < max(rates) <= min(rates) * (1 + RATE_TOLERANCE)
    rate_hz = statistics.median(rates) if is_steady else None
    axes = FrameAxes.build(**{**forms[0], "frame_rate_hz": rate_hz, **stated})
    if forms[0]["bin_kind"] not in (None, axes.bin_kind):
        raise UsageError(f"{first.name} holds {_described(first.frame)}, so leave out --bins.")
    if axes.bin_spacing and not axes.bin_kind:
        raise UsageError("--bin-spacing takes its unit from --bins, so give that too.")
    if axes.phase_detrended and (axes.amplitudes_only or axes.bin_kind != "subcarrier" or axes.bins < 3):
        raise UsageError("--detrend-phase needs complex values on three or more bins, and --bins subcarrier.")
    return axes


def _described(axes: FrameAxes | None) -> str:
    if axes is None:
        return "I/Q"
    values = (
        "amplitudes" if axes.amplitudes_only else "detrended values" if axes.phase_detrended else "values"
    )
    spacing = f", {axes.bin_spacing:g} apart" if axes.bin_spacing else ""
    return f"{values} on {axes.bins} {axes.bin_kind or 'bin'}s{spacing}"


def stored_order(scene: Array, axes: FrameAxes, detrend: bool) -> Array:
    """From (antennas, 2, samples) with each frame in turn, to the same with each bin's series in turn."""
    planes = scene.reshape(len(scene), 2, axes.frames, axes.bins)
    if detrend:
        values = detrended(planes[:, 0] + 1j * planes[:, 1], np.array(axes.subcarriers or range(axes.bins)))
        planes = np.stack([values.real, values.imag], axis=1)
    return planes.swapaxes(2, 3).reshape(scene.shape)


def detrended(values: Array, subcarriers: Array) -> Array:
    """Complex (antennas, frames, bins), without each frame's phase and its slope over the `subcarriers`.

    All antennas are turned alike, which keeps their differences. The slope comes from the neighbours that
    lie the usual step apart, so no phase is unwrapped. The first antenna with a signal gives the phase.
    """
    steps = np.diff(subcarriers)
    usual = statistics.mode(steps.tolist())
    turns = (values[..., 1:] * values[..., :-1].conj())[..., steps == usual].sum(axis=(0, 2))
    level = values * np.exp(-1j * np.outer(np.angle(turns) / usual, subcarriers))
    reference = level[values.any(axis=(1, 2)).argmax()]
    return np.asarray(level * np.exp(-1j * np.angle(reference.sum(axis=-1, keepdims=True))))
