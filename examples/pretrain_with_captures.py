"""Pretrain a small network on your own unlabelled I/Q and on generated scenes, half and half.

    emma import captures --unlabelled --window 4096 -o pool
    python examples/pretrain_with_captures.py pool -o mixed.pt
    emma eval --data data --backbone examples/pretrain_with_captures.py:build --checkpoint mixed.pt -o mixed

The two halves of a scene must give embeddings that can be told from other scenes'. The checkpoint keeps
the stream's sources, so every run of the model declares them.
"""

import argparse
from itertools import islice

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from emma.datasets import SceneStream

BATCH = 32


class Net(nn.Module):
    """Takes any number of antennas and samples, since captures and generated scenes differ in both."""

    def __init__(self) -> None:
        super().__init__()
        self.pretrained_on = ["nothing"]
        self.layers = nn.Sequential(
            nn.Conv1d(2, 32, 9, stride=4, padding=4),
            nn.GELU(),
            nn.Conv1d(32, 64, 9, stride=4, padding=4),
            nn.GELU(),
        )

    def encode_batch(self, iq: torch.Tensor) -> torch.Tensor:
        iq = iq / (iq.std(dim=(1, 2, 3), keepdim=True) + 1e-12)
        return self.layers(iq.flatten(0, 1)).unflatten(0, iq.shape[:2]).mean(dim=(1, 3))

    def encode(self, iq: torch.Tensor) -> torch.Tensor:
        return self.encode_batch(iq[None])[0]


def build(checkpoint: str) -> Net:
    model, saved = Net(), torch.load(checkpoint, weights_only=True)
    model.load_state_dict(saved["weights"])
    model.pretrained_on = saved["pretrained_on"]
    return model


def train(stream: SceneStream, steps: int) -> Net:
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    for step, iq in enumerate(islice(DataLoader(stream, BATCH), steps)):
        first, second = (functional.normalize(model.encode_batch(half)) for half in iq.chunk(2, dim=-1))
        loss = functional.cross_entropy(first @ second.T / 0.1, torch.arange(BATCH))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pool", help="the folder that `emma import --unlabelled` wrote")
    parser.add_argument("--recipes", default="v0.3", help="a suite or a recipe")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("-o", "--output", required=True)
    arguments = parser.parse_args()
    stream = SceneStream(
        [arguments.recipes, arguments.pool], shares=[1, 1], batch_size=BATCH, mixed_shapes=True
    )
    weights = train(stream, arguments.steps).state_dict()
    torch.save({"weights": weights, "pretrained_on": stream.sources}, arguments.output)
