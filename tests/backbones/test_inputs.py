"""The rule `fit-1` and its layouts, against closed forms."""

from pathlib import Path

import numpy as np
import pytest
import torch

from emma.backbones import load_backbone
from emma.backbones.calls import Batch, encode_layers
from emma.backbones.loading import load_as_recorded
from emma.datasets.dataset import Context
from emma.errors import UsageError
from emma.schemas.backbone import BackboneIdentity
from support import TINY, emma, emma_json, read_json

SHAPED = str(Path(__file__).with_name("shaped_models.py"))


class Echo:
    """Gives back its input, and keeps every piece that it was given."""

    def __init__(self):
        self.seen = []

    def encode(self, piece):
        self.seen.append(piece)
        return (torch.view_as_real(piece) if piece.is_complex() else piece).flatten()[:8192]


class BatchEcho(Echo):
    def encode_batch(self, pieces):
        return torch.stack([self.encode(piece) for piece in pieces])


def numbered(antennas, samples):
    """Each value says where it stood: 100 a + 10 for Q + n."""
    return (
        100.0 * torch.arange(antennas)[:, None, None] + 10 * torch.arange(2)[:, None] + torch.arange(samples)
    )


def embedded(model, scenes, contexts=None, **settings):
    batch = Batch(torch.stack(scenes), ["scene"] * len(scenes), contexts)
    return encode_layers(load_backbone(model, input=settings), batch, batched=True)[0]


def piece_of(scene, **settings):
    embedded(model := Echo(), [scene], **settings)
    return model.seen[0].numpy()


def tones(cycles_per_sample, steps_rad=(0,), samples=4096, level=0.01):
    phases = 2 * np.pi * cycles_per_sample * np.arange(samples) + np.array(steps_rad)[:, None]
    return torch.tensor(level * np.stack([np.cos(phases), np.sin(phases)], axis=1), dtype=torch.float32)


@pytest.mark.parametrize("kind", [Echo, BatchEcho])
@pytest.mark.parametrize(
    ("shape", "groups", "windows"),
    [
        ((2, 8), [[0, 1]], [range(8)]),
        ((4, 24), [[0, 1], [2, 3]], [range(8), range(8, 16), range(16, 24)]),
        ((3, 10), [[0, 1], [1, 2]], [range(8), range(2, 10)]),
        ((1, 3), [[0, 0]], [[0, 1, 2, 0, 1, 2, 0, 1]]),
    ],
)
def test_scenes_become_groups_and_windows_whose_embeddings_are_averaged(kind, shape, groups, windows):
    mean = 100 * np.mean(groups, axis=0)[:, None, None] + np.array([[0], [10]]) + np.mean(windows, axis=0)
    rows = embedded(kind(), [numbered(*shape), -numbered(*shape)], antennas=2, samples=8)
    assert rows == pytest.approx(np.stack([mean.ravel(), -mean.ravel()]))


def test_each_layout_puts_each_sample_in_its_place():
    scene, n = numbered(2, 8), np.arange(8)
    channels = np.stack([n, 10 + n, 100 + n, 110 + n])
    assert np.array_equal(piece_of(scene, layout="iq"), channels.reshape(2, 2, 8))
    assert np.array_equal(piece_of(scene, layout="channels"), channels)
    assert np.array_equal(piece_of(scene, layout="channels-last"), channels.T)
    assert np.array_equal(piece_of(scene, layout="complex"), channels[::2] + 1j * channels[1::2])


@pytest.mark.parametrize("cycles", [-3 / 8, 1 / 8])
def test_audio_is_the_band_moved_up_by_half_its_width_at_unit_power(cycles):
    expected = 2**0.5 * np.cos(2 * np.pi * (cycles + 0.5) / 2 * np.arange(128))
    assert piece_of(tones(cycles, (0, 1), 64), layout="audio") == pytest.approx(expected, abs=1e-4)


def test_audio_is_heard_from_every_antenna_but_in_a_run_that_names_the_first_rule():
    scene = torch.cat([tones(1 / 8, samples=64), tones(-3 / 8, samples=64)])
    each = [embedded(Echo(), [scene[n : n + 1]], layout="audio") for n in range(2)]
    for more in ({}, {"antennas": 2}):
        assert embedded(Echo(), [scene], layout="audio", **more) == pytest.approx(np.mean(each, 0), abs=1e-6)
    stored = BackboneIdentity(name="", fingerprint="", input={"rule": "fit-1", "layout": "audio"})
    again = load_as_recorded(Echo(), stored)
    assert np.array_equal(encode_layers(again, Batch(scene[None], ["a"]), batched=True)[0], each[0])
    assert load_backbone(Echo(), input={"layout": "audio"}).identity.input["rule"] == "fit-2"


@pytest.mark.parametrize("samples", [16, 4096])
def test_a_spectrogram_shows_a_tones_frequency_power_and_direction(samples):
    picture = piece_of(tones(-1 / 4, (0, 0.6, 1.2), samples), layout="spectrogram", size=32)
    assert picture.shape == (3, 32, 32)
    # Row 16 is the carrier. A Hann window is 1.5 bins wide in noise, so a tone has 32 / 1.5 of the mean.
    for plane, value in zip(picture, (np.log10(32 / 1.5), 2 * np.cos(0.6), 2 * np.sin(0.6)), strict=True):
        assert plane[8] == pytest.approx(value, abs=1e-3)
    assert picture[0, 12:] == pytest.approx(-3)


def test_each_group_is_told_the_positions_of_its_own_antennas():
    class Placed:
        def encode(self, iq, context):
            return torch.tensor(
                [
                    (iq[0, 0, 0] / 100 - context.positions_wavelengths[0][1]) ** 2,
                    len(context.positions_wavelengths),
                ]
            )

    context = Context(1e6, 1e9, tuple((0, y, 0) for y in range(4)))
    assert embedded(Placed(), [numbered(4, 8)], [context], antennas=2).tolist() == [[0, 2]]


def test_a_declared_input_applies_and_the_users_settings_go_over_it():
    model = Echo()
    model.input = {"antennas": 1, "samples": 8, "layout": "channels"}
    assert embedded(model, [numbered(2, 16)]).shape == (1, 16)
    assert embedded(model, [numbered(2, 16)], antennas=2).shape == (1, 32)
    model.input = {"tokens": 5}
    assert load_backbone(model).input is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"antenas": 4}, "antennas"),
        ({"antennas": 0}, "from 1 to 64"),
        ({"samples": "1,024"}, "whole number"),
        ({"samples": 10**12}, "1,048,576"),
        ({"antennas": 64, "samples": 1 << 20}, "4,194,304"),
        ({"layout": "image"}, "spectrogram"),
        ({"size": 64}, "side of a spectrogram"),
    ],
)
def test_a_setting_that_cannot_be_is_refused(settings, cause):
    with pytest.raises(UsageError, match=cause):
        load_backbone(Echo(), input=settings)


def test_the_input_is_in_the_fingerprint_the_row_and_the_replay(chain):
    emma("eval --data data --backbone {} --input samples=64 --task E-LOC-AOA -o cut", TINY)
    cut, whole = (read_json(f"{name}/run.json")["backbone"] for name in ("cut", "run"))
    assert cut["input"] == {"rule": "fit-1", "samples": "64", "layout": "iq"}
    assert "input" not in whole and cut["fingerprint"] != whole["fingerprint"]
    assert emma_json("replay cut --data data --backbone {}", TINY)["bit_exact"]
    assert (
        "other input" in emma("replay cut --data data --backbone {} --input samples=32", TINY, code=4).stderr
    )
    emma("write cut -o cut-bundles")
    emma("submit cut-bundles --name cut --submitter ada -o cut-submission --data data --board board")
    assert "input fit-1: layout=iq samples=64" in emma("leaderboard board").stdout


def test_check_shows_the_scene_its_pieces_and_the_layers():
    shown = emma(
        "backbone check {}:Plain --input antennas=2 --input samples=64 --input layout=channels", SHAPED
    )
    assert all(part in shown.stdout for part in ("(4, 2, 4096)", "128 pieces of (4, 64)", "output (5)"))


@pytest.mark.parametrize(
    ("model", "given", "hint"),
    [
        ("FourAntennas", "--input antennas=1", "--input antennas=4."),
        ("OneByThousand", "", "--input antennas=1 --input samples=1024."),
        ("Pictures", "", "--input layout=spectrogram --input size=224."),
    ],
)
def test_a_model_that_fails_on_a_shape_is_given_the_input_that_fits(model, given, hint):
    assert f"It runs with {hint}" in emma(f"backbone check {SHAPED}:{model} {given}", code=3).stderr
    emma(f"backbone check {SHAPED}:{model} {hint[:-1]}")


class OnlyDLPack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OnlyNumPy:
    def __init__(self, tensor):
        self.array = tensor.flip(-1).numpy()[..., ::-1]

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("settings", [{}, {"antennas": 1}])
@pytest.mark.parametrize("kind", [OnlyDLPack, OnlyNumPy])
def test_a_model_may_return_an_array_of_any_library(kind, settings):
    class Foreign:
        def encode(self, iq):
            return kind(iq[:, 0].clone())

    class Batched(Foreign):
        def encode_batch(self, iq):
            return {"last": kind(iq[:, :, 0].clone())}

    for model in (Foreign(), Batched()):
        assert embedded(model, [numbered(2, 3)], **settings).tolist() == [[50, 51, 52]]
