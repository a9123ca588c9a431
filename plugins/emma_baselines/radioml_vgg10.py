"""Xilinx's VGG10, trained with labels on RadioML 2018.01A. Its weights come from its makers."""

import hashlib
import io
import math
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

WINDOW = 1024
CLASSES = (
    *("OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK"),
    *("16APSK", "32APSK", "64APSK", "128APSK", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM"),
    *("AM-SSB-WC", "AM-SSB-SC", "AM-DSB-WC", "AM-DSB-SC", "FM", "GMSK", "OQPSK"),
)
"""In the order of the classifier's outputs."""

_BYTES, _SHA256 = 717_368, "ae99b02ffa2e0e9b5e4eb6e38a46fd74b0bf06c312b164345c1143dc9f6e541d"
_REMEDY = (
    "Download sandbox/notebooks/models/pretrained_VGG10_w8a8_20.pth from "
    "https://github.com/Xilinx/brevitas-radioml-challenge-21 (commit 9eef6a2), and give it with --checkpoint."
)
_LAYERS = {**{f"conv{n + 1}": 1 + 4 * n for n in range(7)}, "dense1": 30, "dense2": 33}
"""Each layer's place in the makers' Sequential. Its batch norm and its activation are the next two."""
_CLASSIFIER = 36
_LIMIT_KEY = "act_quant.fused_activation_quant_proxy.tensor_quant.scaling_impl.value"
_INPUT_RANGE = (-2.0, 2.0 * 127 / 128)
_BATCH_NORM_EPSILON = 1e-5
_WINDOWS_AT_ONCE = 64
"""This bounds the activations to some tens of MB, however long a scene is."""

Weights = Mapping[str, torch.Tensor]


def _eight_bit(weight: torch.Tensor) -> torch.Tensor:
    """The file holds unrounded weights. The network was trained, and is run, on 255 levels of them."""
    step = weight.abs().max() / 127
    return (weight / step).round() * step


class _Layer(nn.Module):
    """A convolution with its pooling, or a dense layer, with the batch norm folded into the weights."""

    def __init__(self, saved: Weights, place: int) -> None:
        super().__init__()
        gain, shift, mean, variance = (
            saved[f"{place + 1}.{name}"].double()
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gain / (variance + _BATCH_NORM_EPSILON).sqrt()
        weight = _eight_bit(saved[f"{place}.weight"]).double()
        weight = (weight * gain.reshape(-1, *[1] * (weight.ndim - 1))).float()
        if weight.ndim == 3:  # torch has its fast channels-last kernels only in two dimensions.
            weight = weight[:, :, None].contiguous(memory_format=torch.channels_last)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter((shift - mean * gain).float())
        self.limit = abs(float(saved[f"{place + 2}.{_LIMIT_KEY}"]))

    def forward(self, signal: torch.Tensor) -> torch.Tensor:
        if self.weight.ndim == 2:
            signal = functional.linear(signal.flatten(1), self.weight, self.bias)
        else:
            signal = functional.conv2d(signal, self.weight, self.bias, padding=(0, 1))
            signal = torch.maximum(signal[..., ::2], signal[..., 1::2])
        # Clipped, but not rounded to eight bits: rounding would turn a difference in the last bit between two
        # batch sizes or CPUs into a whole step.
        return signal.clamp(0, self.limit)


def _windows(iq: torch.Tensor) -> torch.Tensor:
    """(scenes, antennas, 2, samples) as (scenes, windows, 2, WINDOW), each window at unit mean power."""
    samples = iq.shape[-1]
    count = math.ceil(samples / WINDOW)
    # Windows overlap just enough to cover every sample. A shorter scene is repeated rather than padded,
    # since no RadioML frame falls silent.
    starts = [n * (samples - WINDOW) // max(count - 1, 1) for n in range(count)]
    if samples < WINDOW:
        iq = iq.repeat(1, 1, 1, math.ceil(WINDOW / samples))
    windows = torch.cat([iq[..., start : start + WINDOW] for start in starts], dim=1)
    level = torch.linalg.vector_norm(windows, dim=(2, 3), keepdim=True) / math.sqrt(WINDOW)
    return (windows / (level + 1e-20)).clamp(*_INPUT_RANGE)


class RadioMLVGG10(nn.Module):
    """Sees each antenna alone, in windows of 1,024 samples, and averages each layer over all of them.

    `checkpoint` is the path of the makers' file. Raises ValueError without it, or for any other file.
    """

    pretrained_on = ("radioml-2018",)

    def __init__(self, checkpoint: str | None = None) -> None:
        super().__init__()
        saved = _read(checkpoint)
        self.layers = nn.ModuleDict({name: _Layer(saved, place) for name, place in _LAYERS.items()})
        self.class_weight = nn.Parameter(_eight_bit(saved[f"{_CLASSIFIER}.weight"]))
        self.class_bias = nn.Parameter(saved[f"{_CLASSIFIER}.bias"])

    def encode_batch(self, iq: torch.Tensor) -> dict[str, torch.Tensor]:
        """`conv1` to `conv7`, `dense1` and `dense2` for each scene of `iq` (scenes, antennas, 2, samples)."""
        found: dict[str, list[torch.Tensor]] = {name: [] for name in self.layers}
        for part in _windows(iq).flatten(0, 1).split(_WINDOWS_AT_ONCE):
            signal = part[:, :, None].contiguous(memory_format=torch.channels_last)
            for name, layer in self.layers.items():
                signal = layer(signal)
                found[name].append(signal if signal.ndim == 2 else signal.mean(dim=(2, 3)))
        return {name: torch.cat(rows).unflatten(0, (len(iq), -1)).mean(dim=1) for name, rows in found.items()}

    def encode(self, iq: torch.Tensor) -> dict[str, torch.Tensor]:
        """The same layers for one scene `iq`, of shape (antennas, 2, samples)."""
        return {name: rows[0] for name, rows in self.encode_batch(iq[None]).items()}

    def logits(self, iq: torch.Tensor) -> torch.Tensor:
        """The makers' classifier on `iq` (scenes, antennas, 2, samples): a column for each of `CLASSES`."""
        return functional.linear(self.encode_batch(iq)["dense2"], self.class_weight, self.class_bias)


def _read(checkpoint: str | None) -> Weights:
    if not checkpoint:
        raise ValueError(f"radioml-vgg10 comes without its weights. {_REMEDY}")
    path = Path(checkpoint)
    # By hash, since a network trained at another bit width has the same keys and would be misread.
    content = path.read_bytes() if path.is_file() and path.stat().st_size == _BYTES else b""
    if hashlib.sha256(content).hexdigest() != _SHA256:
        raise ValueError(
            f"{path} is not the published VGG10, which has {_BYTES:,} bytes and the SHA-256 {_SHA256}. "
            f"{_REMEDY}"
        )
    saved: Weights = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    return saved
