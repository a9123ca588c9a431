"""Bringing a scene to the rate at which a model was trained. The rate of frames is their frame rate."""

from dataclasses import replace
from fractions import Fraction

import torch

from emma.datasets.dataset import Context
from emma.errors import UsageError

_MOST_GROWTH = 16
_MOST_STEPS = 10_000
"""The filter has 20 taps for each step of a ratio. With this many, a rate is met to within 0.01%."""


def _own_rate_hz(context: Context) -> float:
    return (context.frame_rate_hz if context.frames else context.sample_rate_hz) or 0


def why_unchanged(rate_hz: float, context: Context) -> str | None:
    """The reason for which a scene passes as it is, if there is one."""
    if _own_rate_hz(context) <= 0:
        return "their rate is unknown"
    if context.frames == 1:
        return "they hold one frame"
    if rate_hz > _MOST_GROWTH * _own_rate_hz(context):
        return f"they would grow over {_MOST_GROWTH} times"
    return None


def _ratio(exact: Fraction) -> Fraction:
    if exact > 1:
        return 1 / _ratio(1 / exact)
    return exact.limit_denominator(max(_MOST_STEPS, round(1 / exact)))


def resampled(iq: torch.Tensor, rate_hz: float | None, context: Context) -> tuple[torch.Tensor, Context]:
    """Scenes of shape (scenes, antennas, 2, samples) at `rate_hz`, and their context with the new rate."""
    if not rate_hz or why_unchanged(rate_hz, context):
        return iq, context
    from scipy.signal import resample_poly

    own_hz, series = Fraction(_own_rate_hz(context)), iq.unflatten(-1, (context.bins or 1, -1))
    ratio = _ratio(Fraction(rate_hz) / own_hz)
    if ratio * series.shape[-1] < 1:
        raise UsageError(
            f"At --input sample_rate={rate_hz}, nothing is left of {series.shape[-1]:,} samples at "
            f"{float(own_hz):,.0f} Hz. Give the rate in hertz, as in 20e6."
        )
    # Most of a channel is constant, and zeros beyond its ends would look like movement.
    padding = "mean" if context.frames else "constant"
    values = resample_poly(series.detach().cpu().numpy(), *ratio.as_integer_ratio(), axis=-1, padtype=padding)
    new_hz = float(own_hz * ratio)
    if context.frames:
        context = replace(context, frames=values.shape[-1], frame_rate_hz=new_hz)
    return torch.from_numpy(values).flatten(-2).to(iq), replace(context, sample_rate_hz=new_hz)
