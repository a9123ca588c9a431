"""A pretrained image model that looks at one spectrogram per scene."""

import torch
from torch import nn
from torch.nn import functional

from emma_baselines.random_cnn import fixed_antennas

_SIDE = 112
_RANGE_DB = 25


class SpectrogramViT(nn.Module):
    """Red is power. Green and blue are the coherence between neighbouring antennas, so direction shows."""

    pretrained_on = ("images",)

    def __init__(self, model: str = "facebook/dinov2-small") -> None:
        super().__init__()
        from emma.backbones.published.libraries import library

        transformers = library("transformers")
        transformers.logging.disable_progress_bar()
        commit = "ed25f3a31f01632728cabb09d1542f84ab7b0056" if model == "facebook/dinov2-small" else None
        self.model = transformers.AutoModel.from_pretrained(model, revision=commit)

    @staticmethod
    def picture(iq: torch.Tensor) -> torch.Tensor:
        iq = fixed_antennas(iq, iq.shape[1], 1)
        signal = torch.complex(iq[:, :, 0], iq[:, :, 1])
        hop = max(-(-(signal.shape[-1] - _SIDE) // (_SIDE - 1)), 1)
        padded = functional.pad(signal, (0, _SIDE + hop * (_SIDE - 1) - signal.shape[-1]))
        frames = padded.unfold(-1, _SIDE, hop)
        window = torch.hann_window(_SIDE, device=iq.device)
        cells = torch.fft.fftshift(torch.fft.fft(frames * window, norm="ortho"), dim=-1)
        power = (cells.real**2 + cells.imag**2).mean(dim=1) + 1e-5
        cross = (cells[:, 1:] * cells[:, :-1].conj()).sum(dim=1) / (power * iq.shape[1])
        colours = torch.stack([(10 * power.log10() + 10) / _RANGE_DB, cross.real, cross.imag], dim=1)
        return 2 * colours.clamp(-1, 1)

    def encode_batch(self, iq: torch.Tensor) -> torch.Tensor:
        return self._pooled(self.picture(iq))

    def encode_frames(self, frames: torch.Tensor) -> torch.Tensor:
        from emma.backbones.inputs.layouts import frames_picture

        return self._pooled(frames_picture(frames[None], _SIDE))[0]

    def _pooled(self, pictures: torch.Tensor) -> torch.Tensor:
        tokens = self.model(pixel_values=pictures).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def encode(self, iq: torch.Tensor) -> torch.Tensor:
        return self.encode_batch(iq[None])[0]

    def encode_grid(self, iq: torch.Tensor) -> torch.Tensor:
        """Its patches, of a picture whose cells are means over the whole scene."""
        from emma.backbones.inputs.layouts import spectrogram

        patches = self.model(pixel_values=spectrogram(iq[None], 224)).last_hidden_state[0]
        side = 224 // self.model.config.patch_size
        grid: torch.Tensor = patches[-side * side :].unflatten(0, (side, side))
        return grid.transpose(0, 1)
