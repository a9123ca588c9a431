"""The ways in which people load a checkpoint themselves, well and badly."""

import functools
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.last = nn.Conv1d(2, 4, 9, 8), nn.BatchNorm1d(4), nn.Linear(4, 3)
        self.register_buffer("window", torch.hann_window(4))

    def encode(self, iq):
        return self.last(self.norm(self.conv(iq)).mean(-1) * self.window)


class Adapter(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def encode(self, iq):
        return self.net.encode(iq)


class Unregistered(Adapter):
    def __init__(self):
        super().__init__()
        self.heads = [nn.Linear(3, 3)]


def _lenient(net, checkpoint):
    saved = torch.load(checkpoint, weights_only=False)
    net.load_state_dict(saved.get("model", saved), strict=False)
    return net


def required(checkpoint):
    return _lenient(Net(), checkpoint)


def unguarded(checkpoint=None):
    return required(checkpoint)


def guarded(checkpoint=None):
    return required(checkpoint) if checkpoint else Net()


def by_keywords(**options):
    return required(options["checkpoint"])


def seeds_itself(checkpoint):
    torch.manual_seed(5)
    return required(checkpoint)


def halved(checkpoint):
    return required(checkpoint).half().float()


class Remembers(Net):
    def __init__(self, checkpoint):
        super().__init__()
        self.path = checkpoint
        _lenient(self, checkpoint)


class Holds:
    def __init__(self, checkpoint):
        self.net = required(checkpoint)

    def encode(self, iq):
        return self.net.encode(iq)


_SHARED = Net()


def shared(checkpoint):
    return _lenient(_SHARED, checkpoint)


@functools.cache
def cached(checkpoint):
    return required(checkpoint)


def converts(checkpoint):
    net = Net()
    net.load_state_dict({key: 2 * value for key, value in load_file(checkpoint).items()})
    return net


def from_folder(checkpoint):
    net = Net()
    net.load_state_dict(load_file(f"{checkpoint}/model.safetensors"), strict=False)
    return net


def from_arrays(checkpoint):
    net = Net()
    net.load_state_dict(
        {key: torch.tensor(value) for key, value in np.load(checkpoint).items()}, strict=False
    )
    return net


def keeps_a_conversion(checkpoint):
    converted = Path(checkpoint).with_suffix(".converted")
    if not converted.exists():
        torch.save({key: 2 * value for key, value in torch.load(checkpoint).items()}, converted)
    return required(converted)


class ReadsLater:
    def __init__(self, checkpoint):
        self.path, self.mixing = checkpoint, torch.randn(3, 3)

    def encode(self, iq):
        return required(self.path).eval().encode(iq) @ self.mixing


class FinalFirst(nn.Module):
    def encode(self, iq):
        signal = torch.complex(iq[:, 0], iq[:, 1])
        covariance = signal @ signal.mH
        return {"final": torch.view_as_real(covariance / covariance.trace()).flatten(), "front": iq[0, 0, :6]}


class FinalFirstWithWeights(Net):
    def encode(self, iq):
        return {"final": super().encode(iq).flatten(), "front": iq[0, 0, :6]}
