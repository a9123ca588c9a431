"""The deliberately blind backbones that the controls use."""

from functools import cache

import numpy as np
import torch

from emma.backbones.inputs.adapter import adapted
from emma.backbones.inputs.layouts import Input
from emma.backbones.loading import load_backbone
from emma.datasets.dataset import Context
from emma.metrics.base import Array


class Constant:
    """The same feature for every scene, so that a head can learn only the labels' distribution."""

    def encode(self, iq: torch.Tensor) -> torch.Tensor:
        return torch.ones(1)


class Power:
    """Received power, and nothing else."""

    def encode(self, iq: torch.Tensor) -> torch.Tensor:
        return (iq.double().square().mean() + 1e-30).log().float()[None]

    def encode_grid(self, iq: torch.Tensor) -> torch.Tensor:
        """The whole scene's throughout. That of each slice would show when a burst is on the air."""
        return self.encode(iq).expand(16, 1, 1)


class FirstAntenna:
    """The backbone `name`, shown only the first antenna, so that it has no phase differences to use."""

    def __init__(self, name: str) -> None:
        self.inner = load_backbone(name)

    def encode(self, iq: torch.Tensor, context: Context) -> torch.Tensor:
        model, wanted = self.inner.reader(context)
        *_, last = adapted(model, wanted or Input(), iq[None, :1], context, "of a control").values()
        return last[0]


class CarrierOffset:
    """The carrier's offset alone, from the line that a QPSK signal's fourth power has at four times it."""

    def encode(self, iq: torch.Tensor) -> torch.Tensor:
        """The offset as 61 soft steps over ±0.03 cycles per sample."""
        planes = iq.numpy().astype(np.float64)
        power = np.abs(np.fft.fft(np.square(np.square(planes[:, 0] + 1j * planes[:, 1])))) ** 2
        offset = np.fft.fftfreq(power.shape[1])[power.sum(axis=0).argmax()] / 4
        # Steps at many thresholds, so that the head can carve the one axis as finely as it needs.
        return torch.from_numpy(np.tanh((offset - np.linspace(-0.03, 0.03, 61)) / 0.001).astype(np.float32))


class OffsetAndLevel:
    """What a receiver's tuning and gain leave on a scene: the strongest frequency, and three levels."""

    def encode(self, iq: torch.Tensor, context: Context) -> torch.Tensor:
        """The offset, the mean power, and the power's 5th and 95th percentile, each also as soft steps."""
        planes = iq.numpy().astype(np.float64)
        # In frames, time runs within each bin. The step from bin to bin is a delay, which is no shortcut.
        series = (planes[:, 0] + 1j * planes[:, 1]).reshape(-1, context.frames or planes.shape[-1])
        spectrum = (np.abs(np.fft.fft(series)) ** 2).sum(axis=0)
        offset = np.fft.fftfreq(len(spectrum))[spectrum.argmax()]
        power = np.square(planes).sum(axis=1).mean(axis=0)
        # Rounded, so that standardizing does not magnify the last bits of a level that never varies.
        levels_db = np.round(10 * np.log10(np.r_[power.mean(), np.percentile(power, [5, 95])] + 1e-30), 2)
        steps = [
            (offset - np.linspace(-0.5, 0.5, 41)) / 0.025,
            *((level - np.arange(-90, 31, 3)) / 3 for level in levels_db),
        ]
        return torch.from_numpy(np.r_[offset, levels_db, np.tanh(steps).round(3).ravel()].astype(np.float32))


class Covariance:
    """The antennas' covariance, which shows where a signal comes from and nothing of what was sent."""

    def encode(self, iq: torch.Tensor) -> torch.Tensor:
        """The covariance without its noise and power, and waves across it."""
        planes = iq.numpy().astype(np.float64)
        signal = planes[:, 0] + 1j * planes[:, 1]
        covariance = signal @ signal.conj().T
        covariance -= np.linalg.eigvalsh(covariance)[0] * np.eye(len(signal))
        shape = (covariance.real + covariance.imag).ravel() / (np.linalg.norm(covariance) or 1)
        # Random Fourier features, with which even a linear head can pick out each place's small cluster.
        phases = shape @ _waves(len(shape))
        return torch.from_numpy(np.concatenate([shape, np.cos(phases), np.sin(phases)]).astype(np.float32))


@cache
def _waves(inputs: int) -> Array:
    return np.random.default_rng(0).standard_normal((inputs, 256)) * np.geomspace(2, 10, 256)
