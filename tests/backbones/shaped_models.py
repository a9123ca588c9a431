"""Models that take one shape only."""

import warnings

import torch
from torch import nn


class FourAntennas(nn.Module):
    """As in the tutorial."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(8, 6, 8, stride=8), nn.GELU(), nn.AdaptiveAvgPool1d(1))

    def encode(self, iq):
        return self.layers(iq.flatten(0, 1) / iq.std()).squeeze(-1)


class OneByThousand(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.dense = nn.Conv1d(2, 4, 16, stride=16), nn.Linear(4 * 64, 6)

    def encode(self, iq):
        return self.dense(self.filters(iq.reshape(2, iq.shape[-1]) / iq.std()).abs().flatten())


class Plain(nn.Module):
    """Only `forward`, on a batch of shape (B, 4, 64): two antennas as channels."""

    def __init__(self):
        super().__init__()
        self.filters, self.dense = nn.Conv1d(4, 3, 8, stride=8), nn.Linear(24, 5)

    def forward(self, channels):
        return self.dense(self.filters(10 * channels).abs().flatten(1))


class Pictures:
    def encode(self, image):
        return nn.functional.conv2d(image, torch.ones(2, 3, 8, 8), stride=8).reshape(2 * 28 * 28)[:4]


def save(model, name, example=None, keep_mode=False, **options):
    """As the kind of file that the name's ending stands for. `options` are those of the ONNX exporter."""
    example = example or (torch.zeros(3, 4, 64),)
    with warnings.catch_warnings(action="ignore"):
        if name.endswith(".onnx"):
            if keep_mode:
                options |= {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
            torch.onnx.export(model, example, name, dynamo=False, input_names=["x"], **options)
        elif name.endswith(".pt2"):
            torch.export.save(torch.export.export(model, example), name)
        else:
            torch.jit.trace(model, example, check_trace=False).save(name)
