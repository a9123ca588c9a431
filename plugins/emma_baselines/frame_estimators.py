"""The features of `classical` on frames, which are complex (antennas, frames, bins) at unit power.

Their number follows only that of the antennas. Many receivers give each frame a phase and a timing of its
own, so most features rest on amplitudes, or on products within a frame.
"""

import numpy as np

from emma.metrics.base import Array
from emma_baselines.estimators import TINY, covariance

_FLOOR = 1e-5
_EIGHTHS, _BINS = np.linspace(0, 1, 9), np.linspace(0, 1, 33)
_STEPS = np.linspace(-1, 1, 26)
_FINE_AT_ZERO = (1 + _STEPS * np.abs(_STEPS)) / 2
"""The edges of a centred spectrum's cells. Most delays and movements are small."""


def _cells(values: Array, edges: Array) -> Array:
    """The means of a series between edges, which are shares of its length."""
    places = edges * len(values)
    return np.diff(np.interp(places, np.arange(len(values) + 1), np.r_[0, values.cumsum()])) / np.diff(places)


def _levels(power: Array, edges: Array) -> Array:
    return np.log10(_cells(power, edges) + _FLOOR)


def _profile(power: Array, edges: Array) -> Array:
    """Levels in cells, and then the centroid, the spread and the peak's place, as shares of the length."""
    places, shares = np.arange(len(power)) / len(power), (power + TINY) / (power + TINY).sum()
    centre, peak = shares @ places, shares**8 @ places / (shares**8).sum()
    return np.r_[_levels(power, edges), centre, np.sqrt(shares @ (places - centre) ** 2), peak]


def _spectrum(series: Array) -> Array:
    """The profile of the mean spectrum along the last axis, with zero in the middle."""
    window = np.hanning(series.shape[-1] + 2)[1:-1]
    power = np.abs(np.fft.fft(series * window / np.linalg.norm(window))) ** 2
    return _profile(np.fft.fftshift(power.mean(axis=(0, 1))), _FINE_AT_ZERO)


def _moving(values: Array) -> Array:
    """Each bin's series without its mean, as (antennas, bins, frames)."""
    return (values - values.mean(axis=1, keepdims=True)).transpose(0, 2, 1)


def across_antennas(frames: Array) -> Array:
    """The direction of the whole channel, and the coherence of neighbours in each eighth of the bins."""
    series = frames.reshape(len(frames), -1)
    matrix = series @ series.conj().T + TINY * np.eye(len(frames))
    cross = (frames[1:] * frames[:-1].conj()).sum(axis=0).mean(axis=0) / len(frames)
    return np.r_[covariance(matrix), _cells(cross.real, _EIGHTHS), _cells(cross.imag, _EIGHTHS)]


def delay_and_doppler(frames: Array) -> Array:
    """Spectra across bins and across frames: of the values, of their amplitudes, and between antennas."""
    amplitudes, cross = np.abs(frames), frames * np.roll(frames, 1, axis=0).conj()
    ripple = amplitudes - amplitudes.mean(axis=2, keepdims=True)
    series = (frames.conj(), ripple, _moving(frames), _moving(amplitudes), _moving(cross))
    return np.concatenate([_spectrum(values) for values in series])


def amplitude(frames: Array) -> Array:
    """Each antenna's power over the bins; and where, and when, the amplitudes change."""
    amplitudes = np.abs(frames)
    change = (_moving(amplitudes) ** 2).mean(axis=0)
    speed = (np.diff(amplitudes, axis=1, prepend=amplitudes[:, :1]) ** 2).mean(axis=(0, 2))
    over_bins = [*(amplitudes**2).mean(axis=1), change.mean(axis=1)]
    over_time = [(amplitudes**2).mean(axis=(0, 2)), change.mean(axis=0), speed]
    profiles = [_profile(power, _BINS) for power in over_bins]
    return np.concatenate(profiles + [_profile(power, _EIGHTHS) for power in over_time])


def moments(frames: Array) -> Array:
    """The spread, skew and kurtosis of the amplitudes, and of their changes."""
    found = []
    for values in (np.abs(frames) - np.abs(frames).mean(), _moving(np.abs(frames))):
        power = np.mean(values**2) + _FLOOR
        found += [np.log10(power), np.mean(values**3) / power**1.5, np.log1p(np.mean(values**4) / power**2)]
    return np.array(found)
