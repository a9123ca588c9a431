"""`--input sample_rate=`, against tones of known frequency."""

import numpy as np
import pytest
import torch

from emma.backbones import load_backbone
from emma.backbones.calls import Batch, encode_layers
from emma.datasets.dataset import Context
from emma.errors import UsageError
from support import emma, noise, read_json, write

SAMPLES = 20_000


class Counter:
    """A tone's frequency in cycles a sample, the length, and the rate that it is told."""

    def encode(self, iq, context):
        signal = torch.complex(iq[0, 0], iq[0, 1]).cdouble()
        cycles = (signal[1:] * signal[:-1].conj()).sum().angle().item() / (2 * np.pi)
        return np.array([cycles, len(signal), context.sample_rate_hz or 0])


class Untold:
    """It takes whole batches and no context, so EMMA alone must keep the rates apart."""

    def encode_batch(self, iq):
        return np.stack([Counter().encode(scene, Context()) for scene in iq])


def measured(model, rates_hz, wanted_hz, tone_hz=-7000):
    tones = np.exp(
        2j * np.pi * tone_hz * np.arange(SAMPLES) / np.array([r or 1e6 for r in rates_hz])[:, None]
    )
    iq = torch.tensor(np.stack([tones.real, tones.imag], axis=1)[:, None], dtype=torch.float32)
    batch = Batch(iq, ["a"] * len(iq), [Context(rate) for rate in rates_hz])
    return encode_layers(load_backbone(model, input={"sample_rate": wanted_hz}), batch, batched=True)[0].T


@pytest.mark.parametrize("kind", [Counter, Untold])
def test_a_tone_keeps_its_frequency_in_hertz(kind):
    rates_hz = np.array([62_500, 250e3, 1e6, 2.048e6, 1e7 / 3, 1_234_567.8, 250e3])
    cycles, lengths, told_hz = measured(kind(), rates_hz.tolist(), "1e6")
    assert cycles * 1e6 == pytest.approx(-7000, rel=1e-3)
    assert lengths == pytest.approx(SAMPLES * 1e6 / rates_hz, abs=1)
    assert told_hz == pytest.approx(1e6 if kind is Counter else 0, rel=1e-4)


def test_a_scene_of_unknown_or_far_lower_rate_passes_as_it_is():
    cycles, lengths, told_hz = measured(Counter(), [None, 62_499], 1e6)
    assert cycles == pytest.approx([-7000 / 1e6, -7000 / 62_499], rel=1e-5)
    assert (lengths.tolist(), told_hz.tolist()) == ([SAMPLES] * 2, [0, 62_499])


@pytest.mark.parametrize("rate", ["20MHz", "0", "-1", "nan", "inf", "20"])
def test_a_rate_that_cannot_be_meant_is_refused(rate):
    with pytest.raises(UsageError, match="hertz"):
        measured(Counter(), [20e6], rate)


def test_the_run_says_which_scenes_were_resampled():
    lines = ["path,group,kind,sample_rate"]
    for number in range(36):
        name, rate_hz = f"take{number}.cf32", [250_000, 50_000, ""][number % 3]
        noise(64, seed=number).astype(np.complex64).tofile(name)
        lines.append(f"{name},{number // 3 % 3},{number // 9 % 2},{rate_hz}")
    write("index.csv", "\n".join(lines))
    emma("import index.csv --classify kind --window 64 --name set -o data")
    said = emma(
        "eval --data data --backbone classical --input sample_rate=1e6 --quick --jobs 1 -o run"
    ).stderr
    for fate in ("are resampled to 1,000,000 Hz", "rate is unknown", "would grow over 16 times"):
        assert fate in said
    assert said.count("12 of 36 scenes") == 3
    assert read_json("run/run.json")["inputs"]["set"] in said
