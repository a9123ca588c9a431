"""Transmitters and receivers. docs/reference/simulation.md gives the source of each size."""

import cmath
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from emma.metrics.base import Array
from emma_scenes.r1.config import Converter, Receivers, Transmitters
from emma_scenes.r1.dsp import Rng, draw, mean_power, mean_square, oscillator, ramp

_SALEH = (1.1517, 4.0033, 9.1040)
"""Saleh's fit to a measured amplifier: beta of AM/AM, then alpha and beta of AM/PM."""
_LOOP_BANDWIDTH_HZ = 100e3
TRANSMITTER_TRAITS = 9
TRANSMITTERS_STREAM, DRIFT_STREAM, RECEIVERS_STREAM = range(3)


def unit_stream(*identity: int) -> Rng:
    """The random stream of the piece of hardware that `identity` names, which is the same in every scene."""
    return np.random.Generator(np.random.PCG64(list(identity)))


def _between(bounds: tuple[float, float], trait: float) -> float:
    return round((bounds[0] + bounds[1]) / 2 + trait * (bounds[1] - bounds[0]) / 2, 4)


@cache
def _cross_fade(samples: int) -> Array:
    return np.array([samples - ramp(samples), ramp(samples)]) / samples


def phase_noise(rng: Rng, rms_deg: float, length: int, sample_rate_hz: float) -> Array:
    """`length` samples of a synthesizer's phase error, in turns, drawn from `rng` at `sample_rate_hz`.

    Its root mean square is `rms_deg`. Its spectrum is flat within a loop bandwidth of 100 kHz, and falls
    beyond.
    """
    spacing = max(round(sample_rate_hz / (2 * _LOOP_BANDWIDTH_HZ)), 1)
    # Linear interpolation keeps about two thirds of the knots' variance.
    kept = (2 + 1 / spacing**2) / 3
    knots = rng.standard_normal(length // spacing + 2) * (rms_deg / 360 / math.sqrt(kept))
    return (np.array([knots[:-1], knots[1:]]).T @ _cross_fade(spacing)).ravel()[:length]


@dataclass(frozen=True)
class Transmitter:
    """One transmitter's impairments. The defaults make an ideal one."""

    iq_gain_db: float = 0.0
    iq_phase_deg: float = 0.0
    oscillator_ppm: float = 0.0
    phase_noise_deg: float = 0.0
    leakage: complex = 0j
    """The carrier's complex amplitude, beside a signal of unit power."""
    amplifier: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Saleh's coefficients for unit input power: beta of AM/AM, then alpha and beta of AM/PM."""

    @classmethod
    def from_traits(cls, config: Transmitters, traits: Array) -> "Transmitter":
        """The unit that `traits` place within each range of `config`, from -1 at one end to 1 at the other.

        There are nine: I/Q gain, I/Q phase, oscillator error, phase noise, the leakage's level and phase, and
        the amplifier's three coefficients.
        """
        if config.ideal:
            return cls()
        gain, skew, offset, jitter, leakage, leakage_turn, *amplifier = traits.tolist()
        # With unit input power, the amplifier runs `back_off_db` below the input that saturates it.
        drive = 10 ** (-config.back_off_db / 10) / _SALEH[0]
        factors = [1 + config.amplifier_spread * trait for trait in amplifier]
        return cls(
            round(gain * config.iq_gain_db, 4),
            round(skew * config.iq_phase_deg, 4),
            round(offset * config.oscillator_ppm, 4),
            max(_between(config.phase_noise_deg, jitter), 0),
            cmath.rect(10 ** (_between(config.leakage_dbc, leakage) / 20), math.pi * leakage_turn),
            tuple(drive * c * factor for c, factor in zip(_SALEH, factors, strict=True)),
        )

    @classmethod
    def drawn(cls, config: Transmitters, rng: Rng) -> "Transmitter":
        return cls.from_traits(config, 2 * rng.random(TRANSMITTER_TRAITS) - 1)

    @classmethod
    def numbered(cls, config: Transmitters, unit: int, *session: int) -> "Transmitter":
        """A numbered unit is the same one everywhere, and drifts a little from one `session` to the next."""
        traits = unit_stream(TRANSMITTERS_STREAM, config.seed, unit).uniform(-1, 1, TRANSMITTER_TRAITS)
        drift = unit_stream(DRIFT_STREAM, config.seed, unit, *session).standard_normal(TRANSMITTER_TRAITS)
        return cls.from_traits(config, traits + config.drift * drift)

    def send(self, baseband: Array, duty: float, phase_turns: Array) -> Array:
        """The complex `baseband` after the quadrature modulator, the oscillator and the amplifier.

        It is first scaled to unit power during its burst, which fills the share `duty` of the samples.
        `phase_turns` is the oscillator's phase at each sample.
        """
        scale = math.sqrt(duty / mean_power(baseband))
        gain, skew = 10 ** (self.iq_gain_db / 40), math.radians(self.iq_phase_deg) / 2
        in_phase, quadrature = scale * gain * cmath.exp(1j * skew), scale / gain * cmath.exp(-1j * skew)
        signal = baseband * ((in_phase + quadrature) / 2)
        signal += baseband.conj() * ((in_phase - quadrature) / 2)
        signal += self.leakage
        power = signal.real**2 + signal.imag**2
        compression, rotation, rotation_limit = self.amplifier
        signal *= oscillator(rotation / (2 * math.pi) * power / (1 + rotation_limit * power) + phase_turns)
        signal *= 1 / (1 + compression * power)
        return signal


@dataclass(frozen=True)
class Receiver:
    """One receiver's impairments. All its antennas share one oscillator."""

    oscillator_ppm: float
    phase_noise_deg: float
    calibration: Array
    """Each antenna's complex gain error."""
    mixers: Array
    """Each antenna's 2x2 map from ideal I and Q to its own."""
    dc: Array
    """Each antenna's offset in I and Q as a share of full scale, shape (antennas, 2, 1)."""

    @classmethod
    def drawn(cls, config: Receivers, rng: Rng, antennas: int) -> "Receiver":
        """A receiver with this many `antennas`, drawn by `rng` from the population `config`."""
        live = 0.0 if config.ideal else 1.0
        offset_ppm = draw(rng, (-config.oscillator_ppm, config.oscillator_ppm))
        jitter_deg, dc_level = draw(rng, config.phase_noise_deg), 10 ** (draw(rng, config.dc_dbfs) / 20)
        errors = (rng.standard_normal((antennas, 2)) * live).tolist()
        traits = ((2 * rng.random((antennas, 3)) - 1) * live).tolist()
        calibration, dc = [], []
        mixers: list[float] = []
        for (gain_error, phase_error), (gain_trait, skew_trait, dc_turn) in zip(errors, traits, strict=True):
            size = 10 ** (gain_error * config.calibration_gain_db / 20)
            calibration.append(cmath.rect(size, math.radians(phase_error * config.calibration_phase_deg)))
            gain = 10 ** (gain_trait * config.iq_gain_db / 40)
            skew = math.radians(skew_trait * config.iq_phase_deg)
            mixers += (gain, 0, math.sin(skew) / gain, math.cos(skew) / gain)
            dc.append(cmath.rect(live * dc_level, math.pi * dc_turn))
        return cls(
            offset_ppm * live,
            jitter_deg * live,
            np.array(calibration),
            np.array(mixers).reshape(antennas, 2, 2),
            np.array(dc).view(np.float64).reshape(antennas, 2, 1),
        )

    def digitize(self, rng: Rng, parts: Array, converter: Converter) -> tuple[Array, float]:
        """The output of `converter` as int16 (antennas, 2, samples), and its level in dBFS.

        `parts` holds I and Q in turn, shape (antennas, 2 * samples). The converter's bits are at the top of
        each word, and anything beyond its full scale clips.
        """
        # Gain control sets the total to a random level, so that received power carries no label.
        level_dbfs = draw(rng, converter.level_dbfs, 2)
        gain = 10 ** (level_dbfs / 20) / math.sqrt(2 * mean_square(parts))
        full_scale = 1 << (converter.bits - 1)
        planes = parts.reshape(len(parts), -1, 2).transpose(0, 2, 1)
        counts = (self.mixers * (gain * full_scale)) @ planes
        # In offset binary, as a converter counts: cutting off the fraction then rounds to the nearest.
        counts += (self.dc + 1) * full_scale + 0.5
        words = counts.clip(0, 2 * full_scale - 1, out=counts).astype(np.uint16)
        words *= 1 << (16 - converter.bits)
        words ^= 1 << 15
        return words.view(np.int16), level_dbfs
