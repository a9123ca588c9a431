"""Random draws, noise, and the signal-processing pieces that waveforms, hardware and channels share."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from emma.metrics.base import Array

Rng = np.random.Generator
Item = TypeVar("Item")

_TONE_BLOCK = 64
_CONTROL_STEPS = 4096
_TABLE_BITS = 10
_TABLE = np.arange(1 << _TABLE_BITS)
_COARSE = np.exp(2j * np.pi * _TABLE / len(_TABLE))
_FINE = np.exp(2j * np.pi * _TABLE / len(_TABLE) ** 2)
_CELLS = 1 << 16
_TAIL_CELLS = 32
"""On each side, beyond 3.3 standard deviations. Elsewhere neighbouring cells are under 0.01 apart."""

_quantile = NormalDist().inv_cdf


def phasor(phase_rad: Array) -> Array:
    """Complex numbers of magnitude 1 at the angles `phase_rad`."""
    return np.exp(1j * phase_rad)


def oscillator(phase_turns: Array) -> Array:
    """Like `phasor` for a long signal, with `phase_turns` in cycles rather than radians.

    The values come from two tables: a 20-bit phase, whose error is 115 dB down.
    """
    word = np.rint(phase_turns * len(_TABLE) ** 2).astype(np.intp)
    mask = len(_TABLE) - 1
    return _COARSE.take((word >> _TABLE_BITS) & mask, mode="clip") * _FINE.take(word & mask, mode="clip")


def quick_length(least: int, primes: int = 2 * 3 * 5 * 7 * 11) -> int:
    """The first length from `least` on whose prime factors all divide `primes`, which FFTs are quick at."""
    while pow(primes, 24, least):
        least += 1
    return least


def pick(rng: Rng, items: Sequence[Item]) -> Item:
    """One of `items`, each equally likely, for exactly one draw from `rng`."""
    return items[int(rng.random() * len(items))]


def chosen_name(rng: Rng, choice: Any) -> str:
    return str(pick(rng, choice) if isinstance(choice, list) else choice)


def choices(rng: Rng, options: int, shape: int | tuple[int, ...]) -> Array:
    """An array of `shape`, drawn uniformly by `rng` from the whole numbers below `options`."""
    return (rng.random(shape) * options).astype(np.intp)


@lru_cache(maxsize=32)
def ramp(length: int) -> Array:
    """The floats from 0 to `length` - 1. The array is shared between callers, so it is read-only."""
    values = np.arange(length, dtype=np.float64)
    values.flags.writeable = False
    return values


def tone(cycles_per_sample: float, length: int, phase_rad: float = 0.0) -> Array:
    """`length` samples of a complex exponential at `cycles_per_sample`, starting at `phase_rad`.

    It is the outer product of a coarse and a fine one, which spares most of the sines.
    """
    step = 2j * math.pi * cycles_per_sample
    coarse = np.exp(ramp(-(-length // _TONE_BLOCK)) * (step * _TONE_BLOCK) + 1j * phase_rad)
    return (coarse[:, None] * np.exp(ramp(_TONE_BLOCK) * step)).ravel()[:length]


def mean_power(signal: Array) -> float:
    """The mean squared magnitude of `signal`, over all its elements."""
    return float(np.vdot(signal, signal).real) / signal.size


def mean_square(parts: Array) -> float:
    return float(np.vecdot(parts, parts).sum()) / parts.size


def frequency_modulate(message: Array, peak_cycles_per_sample: float) -> Array:
    """A signal of magnitude 1 whose frequency is the real `message` times `peak_cycles_per_sample`."""
    # The message is quantized like an oscillator's control word. Its sum is then exact, so last-bit
    # differences between CPUs cannot pile up in the phase.
    steps = np.cumsum(np.rint(message * _CONTROL_STEPS))
    return oscillator(steps * (peak_cycles_per_sample / _CONTROL_STEPS))


def lowpass_noise(rng: Rng, length: int, cutoff: float, *, one_sided: bool = False) -> Array:
    """`length` samples of unit-power Gaussian noise from `rng`, up to `cutoff` cycles per sample.

    The noise is real, or analytic if `one_sided`.
    """
    bins = max(int(cutoff * length), 2)
    spectrum = np.zeros(length, np.complex128)
    spectrum[1 : bins + 1] = rng.standard_normal(2 * bins).view(np.complex128)
    noise = np.fft.ifft(spectrum) if one_sided else np.fft.irfft(spectrum[: length // 2 + 1], length)
    return noise / math.sqrt(mean_power(noise))


def draw(rng: Rng, bounds: tuple[float, float], decimals: int = 3) -> float:
    """A uniform draw by `rng` within `bounds`, rounded to `decimals` places.

    Rounding keeps last-bit differences between CPUs out of whatever is stored or branched on.
    """
    scale = 10.0**decimals
    return round((bounds[0] + (bounds[1] - bounds[0]) * rng.random()) * scale) / scale


@cache
def _table() -> Array:
    """Equally likely values, in pairs of opposite sign from the tails inwards."""
    half = np.array([_quantile((cell + 0.5) / _CELLS) for cell in range(_CELLS // 2)]).round(5)
    return np.column_stack([half, -half]).ravel().astype(np.float32)  # Half the size, to stay in cache.


def add_noise(rng: Rng, parts: Array) -> None:
    """Add Gaussian noise of unit variance from `rng` to every element of the real array `parts`, in place."""
    words = rng.bit_generator.random_raw(-(-parts.size // 4))
    cells = words.astype("<u8", copy=False).view("<u2")[: parts.size]
    values = _table().take(cells, mode="wrap")
    tails = (cells < 2 * _TAIL_CELLS).nonzero()[0]
    shares = (1 - rng.random(len(tails))) * (_TAIL_CELLS / _CELLS)
    values[tails] = np.copysign(list(map(_quantile, shares.tolist())), values[tails])
    parts += values.reshape(parts.shape)
