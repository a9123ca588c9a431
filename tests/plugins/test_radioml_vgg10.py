"""The published RadioML classifier as a backbone."""

import math
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch

from emma.backbones import BackboneSource, load_backbone
from emma.backbones.identity import shipped
from emma_baselines.radioml_vgg10 import CLASSES, RadioMLVGG10
from support import ROOT, emma, emma_json, flip_byte, noise, write

CHECKPOINT = ROOT.parent / "shared" / "models" / "radioml-vgg10.pth"
needs_weights = pytest.mark.skipif(not CHECKPOINT.is_file(), reason="the weights are not in ../shared")
SOURCE = "github.com/Xilinx/brevitas-radioml-challenge-21"


@pytest.fixture
def model():
    return RadioMLVGG10(str(CHECKPOINT)).requires_grad_(False)


def planes(signal):
    return torch.from_numpy(np.stack([signal.real, signal.imag], axis=-2)).float()


def psk(order, scenes=200, samples=1024):
    """One antenna at 30 dB, with 8 samples per symbol, a root-raised cosine of 0.35, any phase and gain."""
    rng, impulses = np.random.default_rng(order), np.zeros((scenes, 1, samples), complex)
    impulses[..., ::8] = np.exp(2j * np.pi * rng.integers(order, size=(scenes, 1, samples // 8)) / order)
    pulse = np.cos(np.pi / 2 * np.clip((8 * np.abs(np.fft.fftfreq(samples)) - 0.325) / 0.35, 0, 1))
    signal = np.fft.ifft(np.fft.fft(impulses) * pulse)
    signal = signal / signal.std() + noise(*signal.shape) * math.sqrt(1e-3 / 2)
    return planes(
        signal * np.exp(rng.uniform(-8, 0, (scenes, 1, 1)) + 2j * np.pi * rng.random((scenes, 1, 1)))
    )


def share(model, iq, name):
    return np.mean([CLASSES[index] == name for index in model.logits(iq).argmax(dim=1)])


@needs_weights
def test_its_classifier_names_bpsk_and_qpsk(model):
    assert share(model, psk(2), "BPSK") == 1
    assert share(model, psk(4), "QPSK") == pytest.approx(0.91, abs=0.04)  # Two standard errors of 200.


@needs_weights
def test_without_the_learned_limits_qpsk_is_not_recognized(model):
    for layer in model.layers.values():
        layer.limit = math.inf
    assert share(model, psk(4, 50), "8PSK") > 0.5


@needs_weights
@pytest.mark.parametrize("samples", [128, 1016, 2504])
def test_scenes_of_other_lengths_are_still_recognized(model, samples):
    assert share(model, psk(2, 20, samples), "BPSK") >= 0.9


@needs_weights
def test_a_scene_is_the_mean_of_its_antennas_windows(model):
    iq = planes(noise(3, 2048))
    alone = [model.encode(window[None]) for antenna in iq for window in antenna.split(1024, dim=-1)]
    layers = model.encode(iq)
    assert list(layers)[-1] == "dense2" and layers["dense2"].shape == (128,)
    for name, value in layers.items():
        assert torch.allclose(value, torch.stack([own[name] for own in alone]).mean(dim=0), atol=1e-4)


@needs_weights
def test_it_takes_any_array_and_length_and_can_be_cached(chain, model):
    assert emma_json("backbone check radioml-vgg10 --checkpoint {} --data data", CHECKPOINT)["certain"]
    for shape in ((1, 2, 1), (4, 2, 16), (16, 2, 5000)):
        for iq in (torch.randn(shape), torch.zeros(shape)):
            assert model.encode(iq)["dense2"].isfinite().all()


@needs_weights
def test_its_name_alone_downloads_the_makers_file_once(own_cache, monkeypatch):
    weights = shipped._declared("radioml-vgg10")["weights"]
    assert "Xilinx/brevitas-radioml-challenge-21/9eef6a2" in weights["url"]
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setitem(weights, "url", f"http://127.0.0.1:{server.server_port}/net.pth")
        assert "--checkpoint" in emma("backbone check radioml-vgg10", code=3).stderr
        shutil.copy(CHECKPOINT, "net.pth")
        load_backbone("radioml-vgg10")
        server.shutdown()
    given = load_backbone(BackboneSource("radioml-vgg10", "net.pth"))
    assert load_backbone("radioml-vgg10").identity == given.identity


@pytest.mark.parametrize(
    ("given", "cause"),
    [("page.pth", "page.pth is not"), ("folder", "folder is not")],
)
def test_a_wrong_checkpoint_says_where_to_get_it(chain, given, cause):
    write("page.pth", "<!DOCTYPE html>")
    write("folder/file", "")
    refusal = emma(f"backbone check radioml-vgg10 --data data --checkpoint {given}", code=range(1, 20)).stderr
    assert "BackboneError" in refusal and cause in refusal and SOURCE in refusal


@needs_weights
def test_other_weights_of_the_same_shape_are_refused():
    flip_byte(shutil.copyfile(CHECKPOINT, "other.pth"))
    with pytest.raises(ValueError, match="is not the published VGG10"):
        RadioMLVGG10("other.pth")
