"""A backbone of textbook estimators, with nothing learned, and its grid over time and frequency."""

import numpy as np
import torch
from scipy import ndimage

from emma_baselines import estimators, frame_estimators

GROUPS = ("covariance", "spectrum", "envelope", "cumulants")
_MIN_SAMPLES = 64
_TIMES, _FREQUENCIES, _BINS_PER_CELL = 32, 64, 4
_NOISE_PERCENTILE = 10


class Classical:
    """Array covariance, spectrum, envelope and cumulant features, for any antenna count and length.

    `features` picks groups, as in `--option features=covariance,spectrum`. No feature depends on the
    scene's gain or carrier phase. With `grid`, detection reads features of each cell of a spectrogram. The
    number of features follows that of antennas, so a head across radios gets groups of `antennas`.
    """

    def __init__(
        self, features: str = ",".join(GROUPS), *, grid: bool = True, antennas: int | None = 4
    ) -> None:
        if antennas:
            self.input_across_radios = {"antennas": antennas}
        if grid:
            self.encode_grid = spectrum_grid
        self.groups = tuple(name.strip() for name in features.split(","))
        if not set(self.groups) <= set(GROUPS):
            raise ValueError(f"features takes a comma-separated choice of {', '.join(GROUPS)}")

    def encode(self, iq: torch.Tensor) -> torch.Tensor:
        planes = iq.detach().cpu().numpy()
        signal = np.zeros((len(planes), max(planes.shape[-1], _MIN_SAMPLES)), np.complex128)
        signal.real[:, : planes.shape[-1]], signal.imag[:, : planes.shape[-1]] = planes[:, 0], planes[:, 1]
        signal /= np.sqrt(np.vdot(signal, signal).real / signal.size) or 1
        spectra = np.fft.fft(signal, norm="ortho")
        bands = estimators.find_bands(spectra)
        strongest = bands.covariances[0]
        weights = np.linalg.eigh(strongest)[1][:, -1].conj()
        parts = []
        if "covariance" in self.groups:
            parts.append(estimators.covariance(strongest))
        if "spectrum" in self.groups:
            parts += [estimators.spectrum(bands), estimators.across_frequency(bands, weights)]
        if "envelope" in self.groups or "cumulants" in self.groups:
            narrow = estimators.isolate(weights @ spectra, bands)
            if "envelope" in self.groups:
                parts += map(estimators.envelope, (weights @ signal, narrow.samples))
                parts.append(estimators.periodicity(narrow))
            if "cumulants" in self.groups:
                parts.append(estimators.cumulants(narrow))
        return torch.from_numpy(np.concatenate(parts).astype(np.float32))

    def encode_frames(self, frames: torch.Tensor) -> torch.Tensor:
        values = frames.detach().cpu().numpy().astype(np.complex128)
        values /= np.sqrt(np.vdot(values, values).real / values.size) or 1
        by_group = {
            "covariance": frame_estimators.across_antennas,
            "spectrum": frame_estimators.delay_and_doppler,
            "envelope": frame_estimators.amplitude,
            "cumulants": frame_estimators.moments,
        }
        parts = [estimate(values) for name, estimate in by_group.items() if name in self.groups]
        return torch.from_numpy(np.concatenate(parts).astype(np.float32))


def _levels(iq: torch.Tensor) -> np.ndarray:
    """Power, with the shape (time, frames of a cell, frequency, bins of a cell)."""
    planes, size = iq.detach().cpu().numpy().astype(np.float64), _FREQUENCIES * _BINS_PER_CELL
    signal = planes[:, 0] + 1j * planes[:, 1]
    signal = np.pad(signal, ((0, 0), (0, max(size - signal.shape[1], 0))))
    frames = _TIMES * max(signal.shape[1] // (size * _TIMES), 1)
    starts = np.arange(frames) * (signal.shape[1] - size) // (frames - 1)
    spectra = np.fft.fft(signal[:, starts[:, None] + np.arange(size)] * np.hanning(size))
    power = np.fft.fftshift((spectra.real**2 + spectra.imag**2).mean(axis=0), axes=-1)
    return (power / (power.mean() or 1) + 1e-9).reshape(_TIMES, -1, _FREQUENCIES, _BINS_PER_CELL)


def spectrum_grid(iq: torch.Tensor) -> torch.Tensor:
    """Shape (32, 64, 32): a cell's level and texture, and the levels round it in time and in frequency."""
    power = _levels(iq)
    mean = power.mean(axis=(1, 3))
    noise = np.percentile(mean, _NOISE_PERCENTILE)
    level = np.log(mean / noise)
    by_frame, by_bin = (np.log(power.mean(axis=axis) / noise) for axis in (3, 1))
    parts = [
        level,
        by_frame.std(axis=1),
        by_bin.std(axis=2),
        np.log(power).mean(axis=(1, 3)) - np.log(mean),
        *(by_frame[:, end] for end in (0, -1)),
        *(by_bin[..., end] for end in (0, -1)),
    ]
    # A signal's width and length show in how the level falls off on each side.
    for axis, reaches in ((0, (1, 3, 9)), (1, (1, 2, 4, 8, 16))):
        for reach in reaches:
            before = np.r_[np.ones(reach), np.zeros(reach + 1)]
            for side in (before, before[::-1]):
                parts.append(ndimage.correlate1d(level, side / reach, axis, mode="nearest"))
    for axis in (0, 1):
        summaries = (level.mean(axis), level.std(axis), level.min(axis), level.max(axis))
        parts += [np.broadcast_to(np.expand_dims(summary, axis), level.shape) for summary in summaries]
    return torch.from_numpy(np.stack(parts, axis=-1).astype(np.float32))
