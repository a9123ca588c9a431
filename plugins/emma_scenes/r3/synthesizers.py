"""The synthesizer that settings call for: the wideband one, or r2's with clocks that may slip further."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import fft

from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.recipe import RfgenRecipe
from emma.schemas.site import SitePin
from emma_scenes.r1.waveforms import Baseband
from emma_scenes.r2.scene import Emitter, Plan, Synthesizer, keeping_recent
from emma_scenes.r2.site import Site
from emma_scenes.r3.config import WidebandConfig
from emma_scenes.r3.sites import facing, sites_of
from emma_scenes.r3.wideband import Wideband

_SERIES_SLIP_SAMPLES = 5
"""Up to here r2's series about the middle of a scene converges."""
_TERMS = 7
"""What is left out is under 0.5% at the very edge of the band."""


def reclocked(signal: Array, error_ppm: float) -> Array:
    """The periodic `signal` when its clock runs `error_ppm` fast, so that it slips about its middle sample.

    Whole samples of slip are looked up, and the fraction that is left is summed as a Taylor series.
    """
    slip = (np.arange(len(signal)) - len(signal) / 2) * (error_ppm * 1e-6)
    whole = np.rint(slip)
    places, fraction = np.arange(len(signal)) + whole.astype(int), slip - whole
    spectrum, turn = fft.fft(signal), fft.fftfreq(len(signal)) * (2j * math.pi)
    result, factor = signal.take(places, mode="wrap"), np.ones(len(signal))
    for order in range(1, _TERMS):
        spectrum *= turn
        factor *= fraction / order
        result += factor * fft.ifft(spectrum).take(places, mode="wrap")
    return result


class Narrowband(Synthesizer):
    def _arrival(self, site: Site, emitter: Emitter, baseband: Baseband, jitter_turns: Array) -> Array:
        if self.config.slip_samples > _SERIES_SLIP_SAMPLES:
            baseband = replace(baseband, samples=reclocked(baseband.samples, emitter.error_ppm))
            emitter = replace(emitter, error_ppm=0)
        return super()._arrival(site, emitter, baseband, jitter_turns)

    def _about(self, plan: Plan, emitters: list[dict[str, Any]]) -> dict[str, Any]:
        about = super()._about(plan, emitters)
        return facing(self.config, about.pop("sector")) | about


@keeping_recent
def synthesizer(rfgen: RfgenRecipe, split: Split, secret: Mapping[str, SitePin]) -> Narrowband | Wideband:
    config, sites = sites_of(rfgen, split, secret)
    return Wideband(config, sites) if isinstance(config, WidebandConfig) else Narrowband(config, sites)
