"""From stored frames to a model: the layout `frames`, and the rule for every other model."""

import numpy as np
import pytest
import torch

from emma.backbones import TrainableBackbone, check_backbone, load_backbone
from emma.backbones.calls import Batch, encode_layers
from emma.datasets import EMMADataset
from emma.datasets.dataset import Context, contexts, shared_context
from emma.errors import BackboneError, UsageError
from emma.harness.folds import Resources
from support import emma, noise

ANTENNAS, FRAMES, BINS = 4, 16, 32
DELAY_S, DOPPLER_HZ, ANGLE_DEG = 500e-9, 25, 30
STATED = "--bins subcarrier --bin-spacing 312500 --frame-rate 100 --spacing 0.5"


class Keeps:
    def __init__(self):
        self.seen = []

    def encode(self, piece, context):
        self.seen.append((piece.numpy(), context))
        return piece.abs().mean()[None]


class Net(torch.nn.Module):
    input = {"layout": "frames", "antennas": 2, "frames": 8, "bins": 12}

    def __init__(self):
        super().__init__()
        self.dense = torch.nn.Linear(12, 5)

    def forward(self, frames):
        return self.dense(frames.real[:, 1, 3])


def one_path():
    antenna, frame, bin_ = np.ogrid[:ANTENNAS, :FRAMES, :BINS]
    turns = (
        0.5 * np.sin(np.radians(ANGLE_DEG)) * antenna + DOPPLER_HZ * frame / 100 - DELAY_S * 312.5e3 * bin_
    )
    return np.exp(2j * np.pi * turns)


def stored(scenes, folder="data", axes="scene,antenna,frame,bin", more=""):
    number = np.arange(len(scenes))
    np.savez("set.npz", x=scenes.astype(np.complex64), day=number % 3, kind=number // 3 % 2)
    labels = "--column group=day --column kind=kind --classify kind --name set"
    emma(f"import set.npz --variable x --axes {axes} {labels} {more} -o {folder}")
    return EMMADataset(folder, split="all")


def pieces(frames, told=None, /, **settings):
    """What a model is given of one scene, which is stored as each bin's series in turn."""
    series = frames.transpose(0, 2, 1).reshape(len(frames), -1)
    iq = torch.tensor(np.stack([series.real, series.imag], axis=1), dtype=torch.float32)
    context = Context(kind="frames", frames=frames.shape[1], bins=frames.shape[2], **told or {})
    model = Keeps()
    encode_layers(load_backbone(model, input=settings), Batch(iq[None], ["a"], [context]), batched=True)
    return model.seen


def embeddings(model, scenes, **settings):
    with Resources(jobs=1).open(load_backbone(model, input=settings)) as (encoder, _):
        encoder.encode([scenes])
        return encoder.embeddings(scenes).load(), encoder.inputs


class Measures:
    """The delay, Doppler and angle of the strongest path, from its input and `context` alone."""

    input = {"layout": "frames"}

    def encode(self, frames, context):
        assert frames.dtype == torch.complex64 and frames.shape == (4, context.frames, context.bins)
        assert (context.kind, context.bin_kind, context.amplitudes_only) == ("frames", "subcarrier", False)
        across, later, higher = (
            (steps[1:] * steps[:-1].conj()).sum().angle() / (2 * np.pi)
            for steps in (frames.movedim(axis, 0) for axis in range(3))
        )
        angle = (across / context.positions_wavelengths[1][1]).asin().rad2deg()
        return torch.stack([-higher / context.bin_spacing, later * context.frame_rate_hz, angle])


@pytest.mark.parametrize("settings", [{}, {"frames": 6}, {"bins": 63}])
def test_one_path_has_its_delay_doppler_and_angle_on_the_right_axes(settings):
    scenes = stored(one_path() * noise(30, 1, 1, 1), more=STATED)
    rows, inputs = embeddings(Measures(), scenes, **settings)
    assert rows == pytest.approx(np.tile([DELAY_S, DOPPLER_HZ, ANGLE_DEG], (30, 1)), rel=1e-4)
    assert inputs == {"set": "frames go in as frames (frames-1)"}
    frames = scenes.frames(0)
    assert frames.dtype == np.complex64 and frames / frames[0, 0, 0] == pytest.approx(one_path(), abs=1e-4)


@pytest.mark.parametrize(("count", "windows"), [(3, [[0, 1, 2], [2, 3, 4]]), (7, [[0, 1, 2, 3, 4, 0, 1]])])
def test_frames_are_cut_and_repeated(count, windows):
    frames = noise(2, 5, 6)
    for (piece, context), window in zip(pieces(frames, layout="frames", frames=count), windows, strict=True):
        assert piece == pytest.approx(frames[:, window], abs=1e-6) and context.frames == count


@pytest.mark.parametrize(("own", "wanted", "spacing"), [(7, 13, 5), (7, 5, 15), (1, 3, None)])
def test_bins_are_interpolated(own, wanted, spacing):
    frames = noise(1, 1, own)
    ((piece, context),) = pieces(frames, {"bin_spacing": 10}, layout="frames", bins=wanted)
    expected = np.interp(np.linspace(0, own - 1, wanted), range(own), frames[0, 0])
    assert piece[0, 0] == pytest.approx(expected, abs=1e-6)
    assert (context.bins, context.bin_spacing) == (wanted, spacing)


def test_a_picture_has_a_row_for_each_bin_and_a_column_for_each_frame():
    frames = noise(1, 8, 4) * np.exp(0.5j * np.arange(2))[:, None, None]
    ((picture, _),) = pieces(frames, layout="spectrogram", size=8, samples=8)
    power = np.abs(frames[0].T.repeat(2, axis=0)) ** 2
    assert picture[0] == pytest.approx(np.log10(power / power.mean()), abs=0.01)
    assert picture[1] + 1j * picture[2] == pytest.approx(np.full((8, 8), 2 * np.exp(0.5j)), abs=0.02)


def test_other_models_get_each_bins_series_in_turn():
    frames = noise(1, 4, 6)
    seen = pieces(frames, layout="complex", samples=12)
    assert np.concatenate([piece[0] for piece, _ in seen]) == pytest.approx(frames[0].T.ravel(), abs=1e-6)
    assert [(context.kind, context.frames) for _, context in seen] == [("frames", None)] * 2


def test_the_frame_rate_is_the_rate_of_frames():
    frames = 3 + np.exp(2j * np.pi * 10 * np.arange(200) / 100)[:, None] * np.array([[[1, -1]]])
    ((piece, context),) = pieces(frames, {"frame_rate_hz": 100}, layout="frames", sample_rate=250)
    expected = 3 + np.exp(2j * np.pi * 10 * np.arange(500) / 250)[:, None] * np.array([1, -1])
    assert piece[0, 30:-30] == pytest.approx(expected[30:-30], abs=0.01)
    assert (context.frames, context.frame_rate_hz) == (500, 250)


class Constant:
    """Its trials cannot tell two datasets apart, so the cache must."""

    input = {"layout": "spectrogram", "size": 8}

    def encode(self, picture):
        return torch.zeros(1)


def test_the_cache_tells_the_same_bytes_apart_by_their_axes():
    series = noise(30, 1, 64)
    shapes = {"a": (30, 1, 4, 16), "b": (30, 1, 16, 4)}
    views = [stored(series.reshape(shape), name, "scene,antenna,bin,frame") for name, shape in shapes.items()]
    views.append(stored(series, "c", "scene,antenna,sample"))
    assert len({frozenset(view.column("iq_hash")) for view in views}) == 1
    with Resources(jobs=1).open(load_backbone(Constant())) as (encoder, _):
        encoder.encode(views)
        assert len({tuple(encoder.embeddings(view).files) for view in views}) == 3


def test_iq_is_refused_by_name():
    scenes = stored(noise(30, 2, 64), axes="scene,antenna,sample")
    assert contexts(scenes)[0].kind == "iq" and load_backbone(Net()).tracks == ["frames"]
    for route in (lambda: embeddings(Net(), scenes), lambda: check_backbone(Net(), "data")):
        with pytest.raises(BackboneError, match="layout frames, but set holds I/Q"):
            route()
    with pytest.raises(UsageError, match="layout frames, but got I/Q"):
        TrainableBackbone(Net())(scenes[0][0][None])
    with pytest.raises(UsageError, match="set holds I/Q"):
        scenes.frames(0)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [({"bins": 8}, "--input layout=frames"), ({"layout": "frames", "samples": 8}, "--input frames=N")],
)
def test_a_size_of_another_layout_is_refused(settings, remedy):
    with pytest.raises(UsageError, match=remedy):
        load_backbone(Keeps(), input=settings)


def test_a_model_of_frames_is_checked_costed_and_trained():
    scenes, net = stored(noise(30, 4, 16, 20)), Net()
    assert check_backbone(net).pieces == {"noise": "16 pieces of (2, 8, 12), complex"}
    report = check_backbone(net, "data")
    assert (report.shapes, report.pieces) == (
        {"set": (4, 16, 20)},
        {"set": "4 pieces of (2, 8, 12), complex"},
    )
    with Resources(jobs=1).open(load_backbone(net)) as (encoder, _):
        assert encoder.cost(scenes).flops_per_scene == 4 * 2 * 12 * 5
    rows = TrainableBackbone(net)(torch.from_numpy(np.stack([scenes.frames(0), scenes.frames(1)])))
    assert rows.detach().numpy() == pytest.approx(embeddings(net, scenes)[0][:2], abs=1e-6)
    rows.sum().backward()
    assert net.dense.bias.grad.tolist() == [2] * 5


def test_a_model_that_fails_on_the_bins_is_told_their_number():
    net = Net()
    net.input = {"layout": "frames"}
    with pytest.raises(BackboneError, match="runs with --input layout=frames --input bins=12"):
        check_backbone(net)


def test_a_frame_rate_that_is_a_label_is_withheld():
    entry = stored(noise(30, 4, 4, 4), more=STATED).entry
    context = shared_context(entry.model_copy(update={"labels": ["frame_rate"]}))
    assert (context.frame_rate_hz, context.bin_spacing) == (None, 312_500)


def test_a_saved_network_with_a_complex_input_of_three_axes_takes_frames():
    example = torch.zeros(1, 1, 12, 12, dtype=torch.complex64)
    torch.export.save(torch.export.export(Flat().eval(), (example,)), "net.pt2")
    assert check_backbone("net.pt2").pieces == {"noise": "24 pieces of (1, 12, 12), complex"}


class Flat(torch.nn.Module):
    def forward(self, frames):
        return frames.abs().flatten(1)
