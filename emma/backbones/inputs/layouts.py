"""The arrangements in which a model may take its samples. They are frozen with the rule that names them.

Each takes float32 of shape (pieces, antennas, 2, samples).
"""

import torch
from torch.nn import functional

PICTURE_SIDE = 112
_FLOOR = 1e-5
"""The least power of a picture's cell, as a share of the mean."""


def at_least(signal: torch.Tensor, samples: int) -> torch.Tensor:
    """A shorter signal is repeated."""
    length = signal.shape[-1]
    return signal if length >= samples else signal[..., torch.arange(samples) % length]


def _at_unit_power(iq: torch.Tensor) -> torch.Tensor:
    """Complex samples. Receivers differ in gain, and an image or audio model has not learned to ignore it."""
    power = 2 * iq.square().mean(dim=(1, 2, 3), keepdim=True)
    return as_complex(iq / power.sqrt().clamp_min(1e-20))


def as_complex(iq: torch.Tensor) -> torch.Tensor:
    return torch.complex(iq[:, :, 0], iq[:, :, 1])


def spectrogram(iq: torch.Tensor, side: int = PICTURE_SIDE) -> torch.Tensor:
    """Shape (pieces, 3, side, side): frequency rises with the row, and time with the column.

    The first colour is power in tens of decibels. The others are twice the real and the imaginary part of
    the coherence between neighbouring antennas, since power alone does not show direction.
    """
    window = torch.hann_window(side, device=iq.device)
    frames = at_least(_at_unit_power(iq), side).unfold(-1, side, side // 2)
    cells = torch.fft.fft(frames * (window / window.norm()))
    power = (cells.real.square() + cells.imag.square()).mean(dim=1)
    cross = (cells[:, 1:] * cells[:, :-1].conj()).sum(dim=1) / max(iq.shape[1] - 1, 1)
    planes = torch.fft.fftshift(torch.stack([power, cross.real, cross.imag], dim=1), dim=-1)
    planes = functional.adaptive_avg_pool2d(planes, side).transpose(2, 3)
    power = planes[:, :1] + _FLOOR
    return torch.cat([power.log10(), 2 * planes[:, 1:] / power], dim=1).clamp(-3, 3)


def audio(iq: torch.Tensor) -> torch.Tensor:
    """The first antenna of a piece as a real signal of unit power, with two values for each sample.

    The band's lowest frequency becomes 0 and its highest the Nyquist frequency, so nothing is folded.
    """
    signal = _at_unit_power(iq[:, :1])[:, 0]
    spectrum = torch.fft.fftshift(torch.fft.fft(signal), dim=-1)
    return 2**0.5 * torch.fft.irfft(spectrum, 2 * signal.shape[-1])


LAYOUTS = {
    "iq": lambda iq: iq,
    "channels": lambda iq: iq.flatten(1, 2),
    "channels-last": lambda iq: iq.flatten(1, 2).transpose(1, 2).contiguous(),
    "complex": as_complex,
    "spectrogram": spectrogram,
    "audio": audio,
}
