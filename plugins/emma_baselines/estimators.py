"""The features of `classical`: a scene's bands, how its antennas relate, and its beamformed signal."""

import math
from dataclasses import dataclass

import numpy as np

from emma.metrics.base import Array

TINY = 1e-9
MAX_BANDS = 3
_MAX_CELLS = 256
_MAX_PAIRED = 8
_GRID = 256
_SHARES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
_OVERSAMPLING = 2.25


@dataclass(frozen=True)
class Bands:
    """The spectrum in cells from the lowest frequency to the highest, and its bands, strongest first."""

    cells: Array
    """Shape (cells, antennas, bins in a cell)."""
    power: Array
    noise: float
    edges: list[tuple[int, int]]
    covariances: list[Array]

    @property
    def excess(self) -> Array:
        return np.maximum(self.power - self.noise, 0) + TINY


def find_bands(spectra: Array) -> Bands:
    antennas, samples = spectra.shape
    width = max(samples // _MAX_CELLS, 2)
    count = samples // width
    ordered = np.fft.fftshift(spectra, axes=1)[:, : count * width]
    cells = ordered.reshape(antennas, count, width).transpose(1, 0, 2)
    power = (cells.real**2 + cells.imag**2).mean(axis=(1, 2))
    smooth = np.convolve(np.pad(power, 2, mode="wrap"), np.full(5, 0.2), "valid")
    scatter = 1 / np.sqrt(5 * width * antennas)
    noise = float(np.sort(smooth)[count // 12]) * (1 + scatter) + TINY
    # Above the noise by more than it scatters, and not the skirt of a much stronger signal.
    occupied = smooth > max(noise * (1 + 3 * scatter), smooth.max() * 2e-3)
    changes = np.flatnonzero(np.diff(occupied, prepend=False, append=False)).tolist()
    runs: list[tuple[int, int]] = []
    for low, high in zip(changes[::2], changes[1::2], strict=True):
        if runs and low - runs[-1][1] <= 3:
            low = runs.pop()[0]
        runs.append((low, high))
    runs.sort(key=lambda run: -float((power[run[0] : run[1]] - noise).sum()))
    edges = runs[:MAX_BANDS] or [(0, count)]
    # In noise a wide signal breaks into scraps; then the whole spectrum says more than the best scrap.
    if (power[slice(*edges[0])] - noise).sum() < 0.25 * (power - noise).sum():
        edges = [(0, count), *edges[: MAX_BANDS - 1]]
    covariances = []
    for low, high in edges:
        bins = cells[low:high].transpose(1, 0, 2).reshape(antennas, -1)
        covariances.append(bins @ bins.conj().T / bins.shape[1] + TINY * np.eye(antennas))
    return Bands(cells, power, noise, edges, covariances)


def _coherence(matrix: Array) -> Array:
    scale = np.sqrt(matrix.diagonal().real)
    return matrix / np.outer(scale, scale)


def covariance(matrix: Array) -> Array:
    """Phase and coherence between antennas, and how nearly they form one plane wave."""
    coherence = _coherence(matrix)
    antennas = len(matrix)
    pairs = coherence[np.triu_indices(min(antennas, _MAX_PAIRED), 1)]
    lags = np.array([coherence.trace(-lag) for lag in range(antennas)]) / antennas
    turns = lags[1:_MAX_PAIRED] / (np.abs(lags[1:_MAX_PAIRED]) + TINY)
    beams = np.fft.fftshift(2 * np.fft.fft(lags, _GRID).real - 1) / antennas
    unit = pairs / (np.abs(pairs) + TINY)
    summary = [beams.argmax() / _GRID - 0.5, beams.max() / (np.abs(lags).sum() * 2 - 1) * antennas]
    return np.concatenate([unit.real, unit.imag, turns.real, turns.imag, summary if antennas > 1 else [0]])


def across_frequency(bands: Bands, weights: Array) -> Array:
    """Multipath: it spreads the eigenvalues, unbalances the antennas, and fades across the band."""
    matrix, (low, high) = bands.covariances[0], bands.edges[0]
    antennas = len(matrix)
    eigenvalues = np.linalg.eigvalsh(matrix)[::-1][:_MAX_PAIRED].clip(TINY)
    floor = min(eigenvalues[-1], bands.noise)
    signal = eigenvalues - floor + 0.02 * floor
    steps = range(1, min(antennas, _MAX_PAIRED))
    lags = np.abs([_coherence(matrix).trace(-lag) / (antennas - lag) for lag in steps])
    plane_wave = np.abs(np.fft.fft(weights, _GRID)).max() ** 2 / antennas

    pieces = np.array_split(bands.cells[low:high], min(8, high - low))
    local = np.array([np.einsum("cak,cbk->ab", piece, piece.conj()) / piece[:, 0].size for piece in pieces])
    values, vectors = np.linalg.eigh(local)
    strength = values[:, -1] + TINY
    share = strength / strength.sum()
    alike = np.abs(vectors[:, :, -1] @ weights) ** 2
    flat = np.abs(np.fft.fft(vectors[:, :, -1], 64)).max(axis=1) ** 2 / antennas
    levels = np.log(local.diagonal(axis1=1, axis2=2).real + TINY)
    imbalance, fading = np.abs(weights).std(), levels.std(axis=1) @ share
    shape = [1 - plane_wave, 1 - share @ alike, 1 - share @ flat, imbalance, fading]
    others = np.zeros((MAX_BANDS, 3))
    for row, other in zip(others, bands.covariances, strict=False):
        neighbours = _coherence(other).trace(-1) / antennas
        row[:] = neighbours.real, neighbours.imag, np.angle(neighbours) if antennas > 1 else 0
    spreads = [np.log(signal[1:] / signal[0]), np.log(eigenvalues / bands.noise)]
    return np.concatenate([*spreads, lags, np.log(np.abs(shape) + 1e-3), others.ravel()])


@dataclass(frozen=True)
class Narrowband:
    """The strongest band alone, moved to zero frequency and resampled."""

    spectrum: Array
    samples: Array
    rate: float
    """The new sample rate as a share of the old one."""
    centre: float
    width: float
    """Between the 10% and 90% points of its power, in cycles per new sample."""


def _quantiles(values: Array, shares: Array = _SHARES) -> Array:
    return np.sort(values)[(shares * len(values)).astype(np.intp)]


def _power_points(excess: Array) -> Array:
    """Where the running sum passes each share, in cells."""
    sums = np.concatenate([[0], np.cumsum(excess)]) / excess.sum()
    return np.interp(_SHARES, sums, np.arange(len(excess) + 1))


def spectrum(bands: Bands) -> Array:
    count, (low, high) = len(bands.power), bands.edges[0]
    level = np.log(bands.power / bands.power.mean().clip(TINY) + 1e-4)
    points = _power_points(bands.excess[low:high]) + low
    middle, width = points[3], points[-2] - points[1]
    around = np.interp(middle + width * np.linspace(-1.4, 1.4, 15), np.arange(count) + 0.5, level)
    listed = np.zeros((MAX_BANDS, 3))
    for row, (first, last) in zip(listed, bands.edges, strict=False):
        energy = bands.excess[first:last].sum() / (bands.noise * count)
        row[:] = math.log1p(30 * energy), (last - first) / count, (first + last) / count - 1
    halves = [half.sum() for half in np.array_split(bands.excess, 2)]
    whole = _power_points(bands.excess) / count
    tilt = (halves[1] - halves[0]) / sum(halves)
    parts = [
        _quantiles(level, np.linspace(0.03, 0.999, 10)),
        around - around.mean(),
        np.log(np.diff(points) / width),
        np.log(np.diff(whole)),
        listed.ravel(),
        [middle / count, math.log(width / count), math.log(bands.noise), tilt],
    ]
    return np.concatenate(parts)


def isolate(full: Array, bands: Bands) -> Narrowband:
    samples, cell = len(full), bands.cells.shape[2]
    low, high = bands.edges[0]
    points = _power_points(bands.excess[low:high])
    first, last = low * cell, high * cell
    wanted = max(_OVERSAMPLING * (last - first), 64)
    size = min(odd << max(math.ceil(math.log2(wanted / odd)), 0) for odd in (1, 3, 5))
    middle = (first + last) // 2
    spectrum = np.zeros(size, np.complex128)
    spectrum[np.arange(first, last) - middle] = np.fft.fftshift(full)[first:last]
    spectrum /= math.sqrt(np.vdot(spectrum, spectrum).real / size) + TINY
    centre, width = (middle - samples // 2) / samples, (points[-2] - points[1]) * cell / size
    return Narrowband(spectrum, np.fft.ifft(spectrum, norm="ortho"), size / samples, centre, width)


def envelope(signal: Array) -> Array:
    """How amplitude and instantaneous frequency are distributed, and how energy is spread in time."""
    power = signal.real**2 + signal.imag**2 + TINY
    power /= power.mean()
    ordered = np.sort(power)
    counts = (np.array([0, 0.003, 0.01, 0.03, 0.1, 0.3]) * len(power)).astype(np.intp)
    top = np.cumsum(ordered[::-1])[counts] / len(power)
    slow = power[: len(power) // 32 * 32].reshape(32, -1).mean(axis=1)
    arrival = np.diff(_power_points(power)) / len(power)
    step = signal[1:] * signal[:-1].conj()
    mean_step = step.sum()
    active = power[1:] * power[:-1] > 0.25
    turns = np.angle((step[active] if active.sum() > 8 else step) * mean_step.conjugate() + TINY)
    spread = math.sqrt(turns @ turns / len(turns)) + TINY
    roughness = np.sqrt(np.abs(turns[1:] - turns[:-1])).mean() ** 2 / spread
    steadiness = abs(mean_step) / (np.abs(step).sum() + TINY)
    parts = [
        np.sqrt(ordered[(_SHARES * len(power)).astype(np.intp)]),
        np.log(top),
        np.log(_quantiles(slow, _SHARES[::2]) + 1e-3),
        np.log(arrival),
        _quantiles(np.abs(turns)) / spread,
        np.log([power @ power / len(power), power**2 @ power / len(power), spread + 1e-3, roughness + 1e-3]),
        [active.mean(), steadiness, np.cbrt(turns**2 @ turns / len(turns)) / spread],
    ]
    return np.concatenate(parts)


def _line(values: Array, low: float, high: float) -> tuple[float, float, float]:
    """The strongest line of a real sequence between two frequencies: frequency, strength and prominence."""
    magnitude = np.abs(np.fft.rfft(values - values.mean())) / len(values)
    first = min(max(int(low * len(values)), 1), len(magnitude) - 2)
    part = magnitude[first : max(int(high * len(values)), first + 2)]
    peak = int(part.argmax())
    nearby = part[max(peak - 24, 0) : peak + 25].mean()
    return (first + peak) / len(values), float(part[peak]), float((part[peak] + TINY) / (nearby + TINY))


def periodicity(band: Narrowband) -> Array:
    """Symbol clocks in the envelope and the frequency, and repeats such as a cyclic prefix."""
    signal, size = band.samples, len(band.samples)
    step = signal[1:] * signal[:-1].conj()
    turns = np.angle(np.append(step, 0) + TINY)
    features, clipped = [], turns.clip(-4 * band.width, 4 * band.width)
    for values in (np.abs(signal) ** 2, np.abs(np.diff(clipped, append=0))):
        frequency, strength, prominence = _line(values, 0.2 * band.width, 2.5 * band.width)
        features.append(frequency / band.width)
        features += map(math.log, (frequency * band.rate, strength + 1e-4, prominence))
    for values in (np.abs(signal), clipped):
        profile = np.cumsum(np.abs(np.fft.rfft(values - values.mean())) ** 2 + TINY)
        marks = np.minimum(np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.8]) * band.width * size, len(profile) - 1)
        features += list(profile[marks.astype(np.intp)] / profile[-1])
    repeats = np.abs(np.fft.ifft(np.abs(band.spectrum) ** 2))[: size // 2]
    first = min(int(6 / band.width) + 1, size // 2 - 2)
    lag = first + int(repeats[first:].argmax())
    features += map(math.log, (repeats[lag] + 1e-3, repeats[first:].mean() + 1e-3))
    features += map(math.log, (lag / band.rate, lag * band.width))
    return np.array(features)


def _peak_offset(heights: Array) -> float:
    """Where the parabola through three neighbouring bins has its peak, counted from the middle one."""
    before, at, after = heights
    return float(0.5 * (before - after) / (before - 2 * at + after - TINY))


def _tone(values: Array) -> tuple[float, complex]:
    """The frequency of the strongest complex line, refined between bins, and its amplitude."""
    count = len(values)
    bins = np.fft.fft(values, 2 * count)
    peak = int(np.abs(bins).argmax())
    offset = _peak_offset(np.abs(bins[[peak - 1, peak, (peak + 1) % len(bins)]]))
    frequency = ((peak + offset) / len(bins) + 0.5) % 1 - 0.5
    return float(frequency), complex(values @ _turning(-frequency, count) / count)


def _turning(frequency: float, count: int) -> Array:
    steps = np.full(count, complex(math.cos(2 * math.pi * frequency), math.sin(2 * math.pi * frequency)))
    steps[0] = 1
    return np.cumprod(steps)


def cumulants(band: Narrowband) -> Array:
    """Cyclic moments of the samples, then cumulants of the symbols once clock and carrier are recovered."""
    signal, size = band.samples, len(band.samples)
    squared = signal * signal
    spectra = [band.spectrum * math.sqrt(size), *np.fft.fft([squared, squared * squared])]
    lines = np.concatenate([np.sort(np.abs(bins))[[-1, -3, -8]] / size for bins in spectra])

    power = np.abs(signal) ** 2
    coarse, _, _ = _line(power, 0.7 * band.width, 1.8 * band.width)
    nearby = np.fft.rfft(power - power.mean(), 2 * size)
    centre = min(round(2 * size * coarse), size - 2)
    centre += int(np.abs(nearby[centre - 1 : centre + 2]).argmax()) - 1
    refined = centre + float(np.clip(_peak_offset(np.abs(nearby[centre - 1 : centre + 2])), -1, 1))
    rate = max(refined / (2 * size), 8 / size)
    phase = float(np.angle((power - power.mean()) @ _turning(-rate, size) + TINY))
    instants = (np.arange(1, int(size * rate) - 1) - phase / (2 * math.pi)) / rate
    # The square root of the spectrum's own roll-off is unknown, so a mid-range matched filter stands in.
    taper = np.clip((np.abs(np.fft.fftfreq(size)) / rate - 0.325) / 0.35, 0, 1)
    matched = np.fft.ifft(band.spectrum * np.cos(np.pi / 2 * taper))
    symbols = _interpolate(matched, instants)
    symbols /= math.sqrt(np.vdot(symbols, symbols).real / len(symbols)) + TINY

    offset, fourth = _tone((symbols**2) ** 2)
    # The fourth power fixes the carrier up to a quarter turn, so only terms that survive one are kept.
    aligned = symbols * _turning(-offset / 4, len(symbols)) * np.exp(-0.25j * np.angle(-fourth + TINY))
    magnitude = np.abs(aligned) ** 2
    second = (aligned**2).mean()
    quartic = (aligned**2) ** 2
    bend = (quartic * (magnitude - 1)).mean()
    _, eighth = _tone((quartic / (magnitude + 0.1)) ** 2)
    carrier = band.centre + offset / 4 * rate * band.rate
    image, leak = second**2, aligned.mean() ** 4
    symbol_features = [
        (magnitude**2).mean() - 2,
        math.log(magnitude**2 @ magnitude / len(magnitude) + TINY),
        abs(fourth),
        abs(eighth),
        abs((quartic**2).mean()) ** 0.5,
        abs(_tone(symbols**2)[1]),
        abs(second.real),
        abs(second.imag),
        image.imag / (abs(second) + 1e-3),
        abs(leak) ** 0.25,
        bend.imag,
        math.log(rate * band.rate),
        math.tanh(20 * carrier),
        math.tanh(100 * carrier),
    ]
    return np.concatenate([np.log(lines + 1e-3), _quantiles(np.sqrt(magnitude)), symbol_features])


def _interpolate(signal: Array, instants: Array) -> Array:
    """Cubic Lagrange interpolation."""
    base = np.floor(instants).astype(np.intp)
    t = instants - base
    a, b, c, d = (signal.take(base + shift, mode="wrap") for shift in (-1, 0, 1, 2))
    return t * (t - 1) * ((t + 1) * d - (t - 2) * a) / 6 + (t + 1) * (t - 2) * ((t - 1) * b - t * c) / 2
