"""The ranked output and the axis of its features are found or named, and never guessed."""

from contextlib import nullcontext
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from shaped_models import save
from torch import nn

from emma.backbones import BackboneSource, TrainableBackbone, check_backbone, load_backbone
from emma.backbones.calls import encode_layers, noise_batch
from emma.backbones.loading import load_as_recorded
from emma.errors import BackboneError

FILES = ["net.pt2", "net.ts", *["net.onnx"] * bool(find_spec("onnx"))]
PIECE = {"layout": "channels", "antennas": 4, "samples": 4096}
EXAMPLE = (torch.zeros(1, 8, 4096),)


class Net(nn.Module):
    """Six channels at 64 positions, which `finish` then arranges."""

    def __init__(self, finish=lambda channels: channels, norm=False):
        super().__init__()
        self.conv, self.finish = nn.Conv1d(8, 6, 64, 64), finish
        self.norm = nn.BatchNorm1d(6) if norm else nn.Identity()

    def forward(self, batch):
        return self.finish(self.norm(self.conv(batch)).abs())


class Encodes(Net):
    def encode(self, iq):
        return self(iq.reshape(1, 8, -1))[0]


def checked(source, rank_layer=None, **settings):
    """The embedding of a scene of noise, after the checks."""
    backbone = load_backbone(source, rank_layer=rank_layer, input=settings)
    check_backbone(backbone, scenes=2)
    with backbone.frozen():
        return encode_layers(backbone, noise_batch(1), batched=True)[0][0]


def channel_means(net):
    return net.conv(noise_batch(1).iq.flatten(1, 2)).abs().mean(-1)[0].detach().numpy()


MAPS = {
    "channels first": (lambda c: c, "first"),
    "pooled to one position": (lambda c: c.mean(-1, keepdim=True), "first"),
    "a picture with its channels last": (lambda c: c.unflatten(-1, (-1, 8)).movedim(1, -1), "last"),
}


@pytest.mark.parametrize("route", ["module", *FILES])
@pytest.mark.parametrize("kind", MAPS)
def test_an_output_that_would_be_averaged_over_its_channels_is_refused_until_the_axis_is_named(route, kind):
    finish, axis = MAPS[kind]
    source = net = Net(finish).eval()
    if route != "module":
        save(net, source := route, EXAMPLE)
    with pytest.raises(BackboneError, match=f"--input feature_axis={axis} for 6"):
        checked(source, **PIECE)
    assert checked(source, **PIECE, feature_axis=axis) == pytest.approx(channel_means(net), abs=1e-5)


@pytest.mark.parametrize("finish", [lambda c: c, nn.AdaptiveAvgPool1d(5), nn.AdaptiveAvgPool1d(1)])
def test_an_encode_that_puts_its_channels_first_is_refused_too(finish):
    with pytest.raises(BackboneError, match="feature_axis=first"):
        checked(Encodes(finish))
    with pytest.raises(BackboneError, match="feature_axis=first"):
        TrainableBackbone(Encodes(finish))(noise_batch(2).iq)


def test_tokens_need_no_name_where_their_number_follows_the_input_or_encode_returns_them():
    net = Net(lambda c: c.mT).eval()
    save(net, "net.ts", EXAMPLE)
    assert checked("net.ts", **PIECE) == pytest.approx(channel_means(net), abs=1e-5)
    net = Encodes(lambda c: nn.functional.adaptive_avg_pool1d(c, 8).mT)
    assert checked(net) == pytest.approx(channel_means(net), abs=1e-5)


@dataclass
class LibraryOutput(dict):
    pass


@pytest.mark.parametrize("route", ["module", *FILES])
def test_of_several_outputs_whose_order_the_user_did_not_choose_one_must_be_named(route):
    def both(channels):
        if route != "module":
            return channels.mean(-1), channels[:, :2, 0]
        (output := LibraryOutput()).update(final=channels.mean(-1), logits=channels[:, :2, 0])
        return output

    source = net = Net(both).eval()
    if route != "module":
        save(net, source := route, EXAMPLE)
    with pytest.raises(BackboneError, match="several outputs") as refusal:
        checked(source, **PIECE)
    layer = str(refusal.value).rpartition("--rank-layer ")[2].rstrip(".")
    assert check_backbone(load_backbone(source, rank_layer=layer, input=PIECE), scenes=2).widths == {
        "noise": 6
    }


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_was_saved_in_training_mode_is_refused(name):
    net = Net(lambda c: c.mean(-1), norm=True)
    save(net.train(), name, EXAMPLE, keep_mode=True)
    with pytest.raises(BackboneError, match="training mode"):
        checked(name, **PIECE)
    save(net.eval(), name, EXAMPLE)
    assert len(checked(name, **PIECE)) == 6


@pytest.mark.parametrize("kind", ["Dropout", "BatchNormalization"])
@pytest.mark.parametrize("trains", [True, False])
def test_training_mode_is_found_as_torchs_dynamo_exporter_writes_it(kind, trains):
    """It switches dropout by a constant, and shows batch normalization's mode only in a note on the node."""
    onnx = pytest.importorskip("onnx")
    save(Net(lambda c: c.mean(-1)).eval(), "net.onnx", EXAMPLE)
    model = onnx.load("net.onnx")
    values = [np.float32(0.5), np.bool(trains)] if kind == "Dropout" else [np.ones(6, np.float32)] * 4
    more = [onnx.numpy_helper.from_array(np.array(value), f"val_{n}") for n, value in enumerate(values)]
    node = onnx.helper.make_node(kind, ["inner", *(item.name for item in more)], [model.graph.output[0].name])
    if kind == "BatchNormalization":
        operator = f"torch.ops.aten._native_batch_norm_legit_{'functional' if trains else 'no_training'}"
        node.metadata_props.add(
            key="pkg.torch.onnx.fx_node", value=f"call_function[target={operator}.default]"
        )
    model.graph.node[-1].output[0] = "inner"
    model.graph.node.append(node)
    model.graph.initializer.extend(more)
    onnx.save(model, "net.onnx")
    with pytest.raises(BackboneError, match="training mode") if trains else nullcontext():
        assert len(checked("net.onnx", **PIECE)) == 6


def test_a_stored_run_is_repeated_with_the_axis_that_it_took():
    net = Net().eval()
    save(net, "net.pt2", EXAMPLE)
    again = load_as_recorded(BackboneSource("net.pt2"), load_backbone("net.pt2").identity)
    assert check_backbone(again, scenes=2).widths == {"noise": 64}
