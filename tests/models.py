"""Small backbones for the tests: sound ones, and one for each way to break the contract."""

import os
import threading
import time
from operator import attrgetter
from pathlib import Path

import torch
from torch import nn


class Tiny(nn.Module):
    """The array's covariance through one layer."""

    def __init__(self, gain: float = 1.0):
        super().__init__()
        self.gain, self.layer = gain, nn.Linear(32, 24)

    def encode(self, iq):
        signal = torch.complex(iq[:, 0], iq[:, 1])
        covariance = signal @ signal.mH
        return self.gain * self.layer(torch.view_as_real(covariance / covariance.trace()).flatten())


class Logged(Tiny):
    """Adds a byte to a file for each scene. If asked, it takes its time, or stalls after the first shard."""

    def encode(self, iq):
        with open(os.environ["ENCODE_LOG"], "a") as file:
            file.write(".")
        time.sleep(float(os.environ.get("ENCODE_PAUSE_S", 0)))
        if os.path.exists(os.environ["ENCODE_LOG"] + ".stall") and any(
            Path(os.environ["EMMA_CACHE"]).rglob("*.npy")
        ):
            time.sleep(180)
        return super().encode(iq)


class Layered:
    """One layer of noise, and then the array's covariance. It logs each scene as `Logged` does."""

    def encode(self, iq):
        with open(os.environ["ENCODE_LOG"], "a") as file:
            file.write(".")
        signal = torch.complex(iq[:, 0], iq[:, 1])
        covariance = signal @ signal.mH
        return {
            "noise": (iq[0, 0, :8] * 12345.678).frac(),
            "array": torch.view_as_real(covariance / covariance.trace()).flatten(),
        }


class Batched(Tiny):
    def encode_batch(self, iq):
        return torch.stack([self.encode(scene) for scene in iq])


class Tokens(Tiny):
    def encode(self, iq):
        vector = super().encode(iq)
        return torch.stack([2 * vector, 0 * vector])


class WithDropout(Tiny):
    def encode(self, iq):
        return nn.functional.dropout(super().encode(iq), training=self.training)


class Chatty(Tiny):
    def encode(self, iq):
        print("encoding")
        return super().encode(iq)


class Opaque(Tiny):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class AlwaysRandom(Tiny):
    def encode(self, iq):
        return nn.functional.dropout(super().encode(iq), training=True)


class NormalizesOverBatch(Batched):
    def encode_batch(self, iq):
        rows = super().encode_batch(iq)
        return rows - rows.mean(dim=0)


class RemembersFirstScene(Tiny):
    """Repeats itself on one scene, but not when the scenes come in another order."""

    before = last = 0.0

    def encode(self, iq):
        if (mark := float(iq.sum())) != self.last:
            self.before, self.last = self.last, mark
        return super().encode(iq) + self.before


class ChangesInput(Tiny):
    def encode(self, iq):
        return super().encode(iq.mul_(2))


class Learns(Tiny):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def encode(self, iq):
        self.seen += 1
        return super().encode(iq)


class LateNaN(Tiny):
    """Fails on the one scene whose sum is `mark`."""

    def __init__(self, mark: float):
        super().__init__()
        self.mark = mark

    def encode(self, iq):
        return super().encode(iq) * (torch.nan if float(iq.sum()) == self.mark else 1)


class KeepsBatchAxis(Tiny):
    def encode(self, iq):
        return super().encode(iq)[None, None]


class TooWide:
    def encode(self, iq):
        return torch.zeros(8193)


class GivesList:
    def encode(self, iq):
        return [iq.flatten()]


class WantsOtherShape:
    def encode(self, iq):
        return iq.reshape(7, -1)


def differs_by_process():
    return Tiny(gain=float(os.getpid()))


class Switches(Tiny):
    """Does more than set a flag when it leaves training mode."""

    def __init__(self):
        super().__init__()
        self.noise = 1.0

    def train(self, mode=True):
        self.noise = float(mode)
        return super().train(mode)

    def encode(self, iq):
        return super().encode(iq) + self.noise * torch.randn(24)


class Transformer(nn.Module):
    def __init__(self, autocast=False, normalizes_batch=False):
        super().__init__()
        self.autocast, self.normalizes_batch = autocast, normalizes_batch
        self.layers = nn.Sequential(
            nn.Linear(64, 64), nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
        )
        self.to(torch.float32 if autocast else torch.bfloat16)

    def encode_batch(self, iq):
        patches = (10 * iq).reshape(len(iq), -1, 64).to(self.layers[0].weight.dtype)
        with torch.autocast("cpu", enabled=self.autocast):
            rows = self.layers(patches).mean(1).float()
        return rows + 0.02 * self.normalizes_batch * (rows.mean(0) - rows)

    def encode(self, iq):
        # One rounding step apart from the batch, as another kernel would be on some processors.
        return self.encode_batch(iq[None])[0] * (1 + 2**-7)


class Normed(Tiny):
    def __init__(self, kind: str):
        super().__init__()
        self.layer = attrgetter(kind)(nn.utils)(self.layer)


class Recurrent(nn.Module):
    def __init__(self, kind: str):
        super().__init__()
        self.layer = getattr(nn, kind)(8, 6)

    def encode(self, iq):
        return self.layer(iq.flatten(0, 1).T[:16])[0]


class Wraps(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Tiny()

    def encode(self, iq):
        return self.net.encode(iq)


class Lenient(Tiny):
    def __init__(self, **ignored):
        super().__init__()
        self.register_buffer("fixed", torch.eye(3))


def ignores_kwargs(**kwargs):
    return Lenient(**kwargs)


def passes_kwargs_on(**kwargs):
    return Tiny(**kwargs)


def reads_kwargs(**kwargs):
    model = Tiny()
    if "checkpoint" in kwargs:
        saved = torch.load(kwargs["checkpoint"])
        model.load_state_dict({key: 2 * saved[key] for key in model.state_dict()})
    return model


def loads_nothing(checkpoint=None):
    model = Tiny()
    if checkpoint:
        model.load_state_dict(
            {f"x.{key}": value for key, value in torch.load(checkpoint).items()}, strict=False
        )
    return model
