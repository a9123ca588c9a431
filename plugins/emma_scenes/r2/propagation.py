"""Traced paths onto an array, and through a receiver with a passband, spurs, a noise floor and coupling."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft, special

from emma.metrics.base import Array
from emma.sites.pack import ABSENT_CDB, TURN, Paths
from emma_scenes.r1.dsp import Rng, add_noise, draw, phasor
from emma_scenes.r1.hardware import Receiver
from emma_scenes.r2.config import SiteConfig, SiteReceivers

_CLOCK_ERROR = 0.015
"""The size of the first term that the clock's series leaves out, at the very edge of the band and scene."""
_DIPOLE_OHMS = 73.08 + 42.52j
_LOAD_OHMS = 50


def arrival_deg(paths: Paths, heading_turns: float) -> tuple[Array, Array]:
    """The azimuth from broadside and elevation of `paths`, at an array facing `heading_turns` from x."""
    azimuth_deg = (paths.azimuth * (360 / TURN) + (180 - 360 * heading_turns)) % 360 - 180
    return azimuth_deg, paths.elevation * (360 / TURN)


def heard_db(paths: Paths, heading_turns: float, element: str) -> Array:
    """The gain of `paths` through an `element` that faces `heading_turns`.

    A `sector` element has the pattern of 3GPP TR 38.901, table 7.3-1: 65 degrees wide, and 30 dB down behind.
    """
    if element == "isotropic":
        return paths.gain_cdb / 100
    azimuth_deg, elevation_deg = arrival_deg(paths, heading_turns)
    return paths.gain_cdb / 100 - np.minimum((azimuth_deg**2 + elevation_deg**2) * (12 / 65**2), 30)


@dataclass(frozen=True)
class Link:
    """One position as an array hears it.

    Each path has a complex gain, a unit vector `towards` its source, and a delay after the first path.
    """

    gains: Array
    towards: Array
    delays_s: Array

    @classmethod
    def of(cls, paths: Paths, heading_turns: float, element: str) -> "Link":
        """From a position's `paths` in one band, for an `element` that faces `heading_turns` from x."""
        if paths.gain_cdb[-1] == ABSENT_CDB:
            paths = paths[: np.count_nonzero(paths.gain_cdb != ABSENT_CDB)]
        azimuth, elevation = np.exp(np.array(arrival_deg(paths, heading_turns)) * (1j * math.pi / 180))
        nepers = heard_db(paths, heading_turns, element) * (math.log(10) / 20)
        return cls(
            np.exp(nepers + paths.phase * (2j * math.pi / TURN)),
            np.array([elevation.real * azimuth.real, elevation.real * azimuth.imag, elevation.imag]),
            (paths.delay_ps - paths.delay_ps.min()) * 1e-12,
        )

    def taps(self, positions_wavelengths: Array) -> Array:
        """Each path at the elements in `positions_wavelengths`, with the shape (elements, paths)."""
        return np.exp((2j * math.pi) * (positions_wavelengths @ self.towards)) * self.gains


@lru_cache(maxsize=16)
def _axes(length: int) -> tuple[Array, Array]:
    """Time from the middle in samples, and j times each bin's angular frequency."""
    return (np.arange(length) - length / 2).astype(np.complex128), fft.fftfreq(length) * (2j * math.pi)


def clocked_spectrum(signal: Array, error_ppm: float) -> Array:
    """The FFT of `signal` when its clock runs `error_ppm` fast, so that it slips about its middle sample.

    A fast clock widens the spectrum. That is summed as a Taylor series, which seldom needs a third term.
    """
    (time, turn), error, terms = _axes(len(signal)), error_ppm * 1e-6, 1
    while (math.pi * abs(error) * len(signal) / 2) ** terms / math.factorial(terms) > _CLOCK_ERROR:
        terms += 1
    moments = np.empty((terms, len(signal)), np.complex128)
    moments[0] = signal
    for order in range(1, terms):
        np.multiply(moments[order - 1], time, out=moments[order])
    moments = fft.fft(moments, overwrite_x=True)
    for order in range(terms - 1, 0, -1):
        moments[order] *= turn
        moments[order] *= error / order
        moments[order - 1] += moments[order]
    return moments[0]


def mutual_impedance(distance_wavelengths: Array) -> Array:
    """In ohms, between thin half-wave dipoles that stand side by side at `distance_wavelengths`."""
    diagonal = np.hypot(distance_wavelengths, 0.5)
    lengths = np.array([distance_wavelengths, diagonal + 0.5, diagonal - 0.5])
    sines, cosines = special.sici(2 * np.pi * lengths)
    return 30 * np.tensordot([2, -1, -1], cosines - 1j * sines, 1)


def coupling(positions_wavelengths: Array, reflections: Array) -> Array:
    """The matrix from the voltages that lone elements would give to those of the array.

    The elements stand at `positions_wavelengths`, and their loads have these complex `reflections`. The array
    is calibrated on a source at broadside, which leaves the errors that depend on the angle.
    """
    distances = np.linalg.norm(positions_wavelengths[:, None] - positions_wavelengths, axis=2)
    impedance = mutual_impedance(distances + np.eye(len(distances)))
    np.fill_diagonal(impedance, _DIPOLE_OHMS + _LOAD_OHMS * (1 + reflections) / (1 - reflections))
    matrix, broadside = np.linalg.inv(impedance), phasor(2 * np.pi * positions_wavelengths[:, 0])
    return (matrix * (broadside / (matrix @ broadside))[:, None]).round(9)


def _passband(config: SiteReceivers, rng: Rng, antennas: int, length: int) -> Array:
    """The AD9361's: a third-order Butterworth at 1.4 times half the bandwidth, and one pole at 2.5 times."""
    frequency = fft.fftfreq(length)
    edge = draw(rng, config.passband) / 2 * (1 - config.corner_error * rng.random((antennas, 1)))
    s = 1j * frequency / (1.4 * edge)
    analog = 1 / ((1 + s) * (1 + s + s * s) * (1 + 1j * frequency / (2.5 * edge)))
    ripple_db = config.ripple_db / 2 * np.cos(2 * np.pi * int(4 + 13 * rng.random()) * frequency)
    return analog * 10 ** (ripple_db / 20)


@dataclass(frozen=True)
class SiteReceiver:
    """One receiver, from the antennas' terminals to its `converter`'s mixers, oscillator and offsets.

    `coupling` acts on the antennas' signals, and leaves them on the scale of each one's own noise floor.
    `passband` is each antenna's response, and `spurs` are what it hears on the FFT bins `spur_bins`.
    """

    converter: Receiver
    coupling: Array
    passband: Array
    spur_bins: Array
    spurs: Array

    @classmethod
    def drawn(cls, config: SiteConfig, rng: Rng, positions_wavelengths: Array, length: int) -> "SiteReceiver":
        """The unit that `rng` draws under `config`, for `positions_wavelengths` and FFTs of `length`."""
        own, antennas = config.receivers, len(positions_wavelengths)
        converter = Receiver.drawn(own, rng, antennas)
        if own.ideal:
            no_spurs = np.zeros(0, int), np.zeros((antennas, 0))
            return cls(converter, np.eye(antennas), np.ones((1, 1)), *no_spurs)
        floor = 10 ** (own.noise_mismatch_db * (2 * rng.random((antennas, 1)) - 1) / 20)
        reflections = own.load_reflection * rng.random(antennas) * phasor(2 * np.pi * rng.random(antennas))
        matrix = coupling(positions_wavelengths, reflections) if own.coupling else np.eye(antennas)
        passband = _passband(own, rng, antennas, length) * floor
        bins = np.array([round(draw(rng, (-0.45, 0.45), 6) * length) for _ in range(own.spurs)], int)
        levels = np.array([10 ** (draw(rng, own.spur_db) / 10) for _ in bins])
        # Noise has the power 2 over the whole band, and an FFT gathers a tone's power in one bin.
        sizes = np.sqrt(levels * (2e6 / config.sample_rate_hz * length))
        spurs = sizes * phasor(2 * np.pi * rng.random((antennas, len(bins)))) / floor
        return cls(converter, converter.calibration[:, None] * matrix / floor, passband, bins, spurs)

    def hear(self, rng: Rng, spectrum: Array, window: slice) -> Array:
        """The `window` of each antenna's signal, I and Q in turn, from the `spectrum` that arrives.

        The spectrum is overwritten. `rng` draws the noise, which has unit variance in I and in Q.
        """
        add_noise(rng, spectrum.view(np.float64))
        spectrum[:, self.spur_bins] += self.spurs * phasor(2 * math.pi * rng.random(len(self.spur_bins)))
        spectrum *= self.passband
        return fft.ifft(spectrum, overwrite_x=True, norm="ortho")[:, window].view(np.float64)
