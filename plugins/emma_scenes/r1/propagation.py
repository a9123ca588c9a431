"""Rays onto an array, which is step 11 of TR 38.901; the best millimetre-wave beam; and where both fail."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from scipy import fft

from emma.metrics.base import Array
from emma_scenes.r1.clusters import RAYS, Rays, draw_rays
from emma_scenes.r1.config import LINK_BANDWIDTH_HZ, Beams, SceneConfig, _names
from emma_scenes.r1.dsp import Rng, phasor, quick_length, ramp

BLOCK = 64
_EDGE_SAMPLES = 32
"""Room for the tails of fractional delays and filters."""
_DOPPLER_ERROR_POWER = 1e-4
_SHADOWING_DB = 3.0
_SCATTER_LOSS_DB_PER_DECADE = 3.0
_DRAWS = 200
_TOLERATED_SHARE = 0.01
_LONGEST_ECHO_S = 50e-6


def directions(rays: Rays) -> Array:
    """Unit vectors towards the source of each of `rays`, shape (3, rays): x along broadside, z up."""
    azimuth, elevation = np.radians(rays.azimuth_deg), np.radians(rays.elevation_deg)
    level = np.cos(elevation)
    return np.array([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)])


class Antennas:
    """An array with elements at `positions_wavelengths`, shape (elements, 3).

    It is kept as the steps from each element to the next, of which a regular array has only one or two.
    """

    def __init__(self, positions_wavelengths: Array) -> None:
        steps, order = np.unique(
            np.diff(positions_wavelengths, axis=0).round(12), axis=0, return_inverse=True
        )
        self._phase_steps = 2 * np.pi * np.concatenate([positions_wavelengths[:1].round(12), steps])
        self._order = (order + 1).tolist()

    def ray_gains(self, rng: Rng, power: Array, towards: Array) -> Array:
        """The complex gain of each ray at each element, shape (elements, rays).

        `power` is each ray's linear power, and `towards` its unit vector, shape (3, rays). `rng` gives each
        ray a random phase.
        """
        phases = self._phase_steps @ towards
        phases[0] += 2 * np.pi * rng.random(len(power))
        turns = phasor(phases)
        gains = [turns[0] * np.sqrt(power)]
        for step in self._order:
            gains.append(gains[-1] * turns[step])
        return np.array(gains)


def padded_window(samples: int, echo_samples: float) -> tuple[int, slice]:
    """A quick FFT length, and the `samples` of it that no echo up to `echo_samples` late wraps into."""
    lead = math.ceil(echo_samples) + _EDGE_SAMPLES
    blocks = quick_length(-(-(lead + samples + _EDGE_SAMPLES) // (2 * BLOCK)))
    return blocks * 2 * BLOCK, slice(lead, lead + samples)


def window_for(samples: int, rays: Rays, sample_rate_hz: float) -> tuple[int, slice]:
    """The `padded_window` for `rays`. Echoes later than both `samples` and 1,024 samples do wrap."""
    return padded_window(samples, min(rays.delay_ns.max() * 1e-9 * sample_rate_hz, max(samples, 1024)))


def powers_of(base: Array, count: int) -> Array:
    """Shape (count, len(base))."""
    steps = np.empty((count, len(base)), np.complex128)
    steps[0], steps[1:] = 1, base
    return steps.cumprod(axis=0, out=steps)


def response(taps: Array, delays_samples: Array, length: int) -> Array:
    """The frequency response of `taps` with these `delays_samples`, on the bins of an FFT of `length`."""
    # Each path's response is the outer product of a coarse and a fine grid of frequencies.
    slope = delays_samples * (-2j * math.pi / length)
    half = powers_of(np.exp(slope * BLOCK), length // BLOCK // 2 + 1)
    coarse = taps[:, None, :] * np.concatenate([half[:-1], half[:0:-1].conj()])
    return (coarse.reshape(-1, len(slope)) @ powers_of(np.exp(slope), BLOCK).T).reshape(len(taps), length)


def _allowance(order: int) -> float:
    return _DOPPLER_ERROR_POWER * (2 * order + 1) * math.factorial(order) ** 2


@dataclass(frozen=True)
class Channel:
    """A multipath channel from one emitter to each element, which changes during the scene."""

    delays_samples: Array
    terms: list[Array]
    """The coefficients, each (elements, taps), of a polynomial in time from -1 to 1 over the scene."""

    @classmethod
    def of(cls, rays: Rays, gains: Array, doppler: Array, samples: int, sample_rate_hz: float) -> "Channel":
        """The channel of `rays` over a scene of `samples` at `sample_rate_hz`.

        `gains` has shape (elements, rays), and `doppler` is each ray's shift in cycles per sample.
        """
        # Every ray turns at its own Doppler rate: a Taylor series about the middle of the scene, with terms
        # until the power of the next one, averaged over rays and time, is negligible.
        turn, terms, starts = np.pi * samples * doppler, [gains], rays.tap_starts
        while round(float(rays.power @ turn ** (2 * len(terms))), 9) > _allowance(len(terms)):
            terms.append(terms[-1] * (1j * turn / len(terms)))
        return cls(
            rays.delay_ns[starts] * (1e-9 * sample_rate_hz),
            [np.add.reduceat(term, starts, axis=1) for term in terms],
        )

    def apply(self, signal: Array, window: slice) -> Array:
        """What each element receives of the complex `signal` within `window`, shape (elements, samples).

        The convolution is circular, so `signal` must be padded as `window_for` says. The result is not
        normalized: it carries a factor of `len(signal)`.
        """
        length, samples = len(signal), window.stop - window.start
        spectrum = fft.fft(signal)

        def through(taps: Array) -> Array:
            arrival = response(taps, self.delays_samples, length)
            arrival *= spectrum
            return fft.ifft(arrival, overwrite_x=True, norm="forward")[:, window]

        received = through(self.terms[-1])
        for term in self.terms[-2::-1]:
            received *= ramp(samples) * (2 / samples) - 1
            received += through(term)
        return received


@cache
def _line(antennas: int) -> Antennas:
    return Antennas(np.outer(np.arange(antennas), [0, 0.5, 0]))


def millimetre_taps(rng: Rng, rays: Rays, config: Beams, low_carrier_hz: float) -> Array:
    """The channel of the half-wavelength linear array in `config`, complex with shape (antennas, taps).

    Delays and angles are those of `rays`, which were drawn at `low_carrier_hz`. Phases and each cluster's
    shadowing are drawn anew from `rng`, and scattered paths lose more at the higher carrier than the direct
    one does.
    """
    scattered = len(rays.power) - rays.los
    loss_db = _SCATTER_LOSS_DB_PER_DECADE * np.log10(config.carrier_hz / low_carrier_hz)
    change_db = np.repeat(rng.standard_normal(scattered // RAYS) * _SHADOWING_DB - loss_db, RAYS)
    power = rays.power * 10 ** (np.concatenate([np.zeros(int(rays.los)), change_db]) / 10)
    gains = _line(config.antennas).ray_gains(rng, power, directions(rays))
    return np.add.reduceat(gains, rays.tap_starts, axis=1)


def beam_labels(taps: Array, config: Beams) -> dict[str, Any]:
    """The best `beam` in the codebook of `config`, and how far each beam is below it, as `beam_loss_db`.

    `taps` has shape (antennas, taps), and power is summed over taps, as a wide band does. Beams are evenly
    spaced in the sine of the angle.
    """
    sines = (2 * np.arange(config.codebook) + 1) / config.codebook - 1
    codebook = phasor(-np.pi * np.outer(sines, np.arange(config.antennas)))
    power = (np.abs(codebook @ taps) ** 2).sum(axis=1)
    loss_db = 10 * np.log10(power.max() / np.maximum(power, power.max() * 1e-9))
    return {"beam": int(loss_db.round(6).argmin()), "beam_loss_db": loss_db.round(2).tolist()}


def _wrapped_share(config: SceneConfig) -> float:
    """In the worst environment and state, the share of channels whose last echo is later than the padding."""
    rng, rate, shares = np.random.default_rng(0), config.sample_rate_hz, [0.0]
    if max(config.samples, 1024) / rate > _LONGEST_ECHO_S:
        return 0
    for environment, los in product(config.environments, (True, False)):
        if config.los_probability != (not los):
            draws = [draw_rays(rng, environment, los, min(config.carriers_hz), 0) for _ in range(_DRAWS)]
            late = [
                r.delay_ns.max() * 1e-9 * rate > window_for(config.samples, r, rate)[1].start for r in draws
            ]
            shares.append(sum(late) / _DRAWS)
    return max(shares)


def cautions(config: SceneConfig) -> Iterator[str]:
    """A sentence for each fault that the settings `config` run into."""
    if (share := _wrapped_share(config)) > _TOLERATED_SHARE:
        yield (
            f"at this sample rate, long echoes wrap round to the start of the scene in up to {share:.0%} of "
            "an environment's scenes. Raise samples, or lower sample_rate_hz."
        )
    plain_hz = config.bandwidth[1] * config.sample_rate_hz
    widest_hz = max(LINK_BANDWIDTH_HZ.get(name, plain_hz) for name in _names(config.waveforms))
    if widest_hz > min(config.carriers_hz) / 4:
        yield (
            f"a signal {widest_hz / 1e6:g} MHz wide on a carrier of {min(config.carriers_hz) / 1e6:g} MHz "
            "is not narrowband, as this revision's array and channel assume. Raise carriers_hz, or lower "
            "the bandwidth."
        )
