"""A backbone of textbook estimators, with nothing learned."""

import numpy as np
import torch

from emma_baselines import array_features, signal_features
from emma_baselines.bands import find_bands

GROUPS = ("covariance", "spectrum", "envelope", "cumulants")
_MIN_SAMPLES = 64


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
            from emma_baselines.spectrum_grid import spectrum_grid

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
        bands = find_bands(spectra)
        strongest = bands.covariances[0]
        weights = np.linalg.eigh(strongest)[1][:, -1].conj()
        parts = []
        if "covariance" in self.groups:
            parts.append(array_features.covariance(strongest))
        if "spectrum" in self.groups:
            parts += [signal_features.spectrum(bands), array_features.across_frequency(bands, weights)]
        if "envelope" in self.groups or "cumulants" in self.groups:
            narrow = signal_features.isolate(weights @ spectra, bands)
            if "envelope" in self.groups:
                parts += [
                    signal_features.envelope(weights @ signal),
                    signal_features.envelope(narrow.samples),
                ]
                parts.append(signal_features.periodicity(narrow))
            if "cumulants" in self.groups:
                parts.append(signal_features.cumulants(narrow))
        return torch.from_numpy(np.concatenate(parts).astype(np.float32))
