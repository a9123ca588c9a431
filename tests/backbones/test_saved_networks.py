"""ONNX, `torch.export` and TorchScript files, as backbones."""

import io
import json
import zipfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from shaped_models import Plain, save

from emma.backbones import load_backbone
from emma.backbones.calls import encode_layers, noise_batch
from emma.backbones.inputs.layouts import stated_input
from emma.backbones.loading import seeded
from emma.backbones.published import libraries
from support import emma, emma_json

onnx = pytest.importorskip("onnx")

SHAPE = "--input antennas=2 --input samples=64 --input layout=channels"
FILES = {"net.onnx": "", "net.pt2": "", "net.ts": SHAPE}


def network(seed):
    with seeded(seed):
        return Plain().eval()


def embeddings(folder):
    return np.stack(pq.read_table(next(Path(folder).glob("*.parquet")))["embedding"].to_numpy())


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_modules_embeddings_and_is_cached_until_it_changes(chain, name):
    emma(
        f"embed --data data --backbone {Path(__file__).with_name('shaped_models.py')}:Plain {SHAPE} -o module"
    )
    save(network(0), name)
    command = f"embed --data data --backbone {name} {FILES[name]} -o file"
    assert "Encoding scenes: 180" in emma(command).stderr
    assert embeddings("file") == pytest.approx(embeddings("module"), abs=1e-4)
    again = emma(command).stderr
    assert "180 of 180 scenes come from the cache" in again and "Encoding" not in again
    save(network(1), name)
    assert "Encoding scenes: 180" in emma(command).stderr
    run = emma_json(f"eval --data data --backbone {name} {FILES[name]} --task E-LOC-AOA -o scored")
    assert run["parameters"] == (4 * 8 + 1) * 3 + (24 + 1) * 5
    Path(name).rename(f"moved-{name}")
    assert emma_json(f"replay scored --data data --backbone moved-{name}")["bit_exact"]


def test_weights_beside_an_onnx_file_are_in_its_fingerprint():
    found = []
    for seed in (0, 1):
        save_outside(seed)
        found.append((Path("net.onnx").read_bytes(), load_backbone("net.onnx").identity.fingerprint))
    assert found[0][0] == found[1][0] and found[0][1] != found[1][1]


def test_a_file_without_a_batch_axis_takes_one_piece_at_a_time():
    class Sums(torch.nn.Module):
        def forward(self, iq):
            return iq.sum(dim=(0, 2))

    save(Sums(), "net.onnx", (torch.zeros(4, 2, 128),))
    report = emma_json("backbone check net.onnx")
    assert (report["pieces"], report["widths"]) == ({"noise": "32 pieces of (4, 2, 128)"}, {"noise": 2})


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((4, 2, None), {"layout": "iq", "antennas": 4}),
        ((3, 2, 256), {"layout": "iq", "antennas": 3, "samples": 256}),
        ((2, 1024), {"layout": "channels", "antennas": 1, "samples": 1024}),
        ((128, 2), {"layout": "channels-last", "antennas": 1, "samples": 128}),
        ((3, 224, 224), {"layout": "spectrogram", "size": 224}),
        ((16000,), {"layout": "audio", "samples": 8000}),
    ],
)
def test_a_files_shape_states_its_input(shape, settings):
    assert stated_input(shape, False, None) == settings


@pytest.mark.parametrize("name", FILES)
def test_a_network_of_two_inputs_is_refused(name):
    class Masked(torch.nn.Module):
        def forward(self, iq, mask):
            return iq * mask

    save(Masked(), name, (torch.zeros(2, 8), torch.ones(2, 8)))
    assert "takes 2 inputs" in emma(f"backbone check {name}", code=3).stderr


def test_a_file_of_another_format_is_named_for_what_it_is():
    save(network(0), "script.pt")
    torch.save(network(0).state_dict(), "weights.pt")
    Path("script.onnx").write_bytes(Path("script.pt").read_bytes())
    Path("cut.ts").write_bytes(Path("script.pt").read_bytes()[:500])
    for name in ("page.onnx", "model.keras"):
        Path(name).write_text("<html>Not found</html>")
    for name, cause in {
        "weights.pt": "--checkpoint weights.pt",
        "script.onnx": "It is a TorchScript file",
        "cut.ts": "not a TorchScript file",
        "page.onnx": "not an ONNX file",
        "model.keras": "no ONNX, torch.export or TorchScript file",
        "absent.pt2": "does not exist",
    }.items():
        assert cause in emma(f"backbone check {name}", code=3).stderr
    emma(f"backbone check script.pt {SHAPE}")
    assert "cannot apply" in emma("backbone check script.pt --option width=3", code=2).stderr


@pytest.mark.parametrize(
    ("name", "extra"), [("net.onnx", "onnx"), ("timm:resnet18", "timm"), ("hf:a/b", "hf")]
)
def test_a_missing_library_is_named_with_its_extra(name, extra):
    Path("net.onnx").touch()
    with patch.object(libraries, "find_spec", return_value=None):
        assert f"pip install '.[{extra}]'" in emma(f"backbone check {name}", code=3).stderr


def on_noise(source):
    backbone = load_backbone(source)
    with backbone.frozen():
        return encode_layers(backbone, noise_batch(2), batched=True)[0]


def save_outside(seed, **options):
    save(network(seed), "whole.onnx")
    model = onnx.load("whole.onnx")
    if options:
        for weight in reversed(model.graph.initializer):
            model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [weight.name], value=weight))
        del model.graph.initializer[:]
    Path("net.data").unlink(missing_ok=True)
    onnx.save(model, "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0, **options)


def test_the_weights_of_constant_nodes_are_in_the_fingerprint_and_the_earlier_scheme_still_has_its_own():
    found = []
    for seed in (0, 1):
        save_outside(seed, convert_attribute=True)
        found.append(load_backbone("net.onnx").identify(["fingerprint-2"]).fingerprints)
    assert found[0]["fingerprint-3"] != found[1]["fingerprint-3"]
    assert found[0]["fingerprint-2"] == found[1]["fingerprint-2"]


def test_weights_behind_links_as_in_the_hubs_cache_are_the_same_model():
    save_outside(0)
    fingerprint, expected = load_backbone("net.onnx").identity.fingerprint, on_noise("net.onnx")
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    for number, name in enumerate(("net.onnx", "net.data")):
        Path("snapshot", name).symlink_to(".." / Path(name).rename(f"blobs/{number}"))
    assert load_backbone("snapshot/net.onnx").identity.fingerprint == fingerprint
    assert np.array_equal(on_noise("snapshot/net.onnx"), expected)


def test_a_dynamically_quantized_file_gets_one_piece_at_a_time():
    from onnxruntime.quantization import quantize_dynamic

    save(torch.nn.Linear(64, 5).eval(), "float.onnx", (torch.zeros(3, 64),), dynamic_axes={"x": {0: "batch"}})
    quantize_dynamic("float.onnx", "net.onnx")
    emma("backbone check net.onnx --input samples=32")
    save(torch.nn.Linear(64, 5).eval(), "float.onnx", (torch.zeros(3, 64),))
    quantize_dynamic("float.onnx", "net.onnx")
    assert "dynamically quantized" in emma("backbone check net.onnx", code=3).stderr


@pytest.mark.parametrize(
    ("shape", "layout", "arrange"),
    [
        ((2, 8, 1), "channels", lambda piece: piece[..., None]),
        ((8, 8, 3), "spectrogram", lambda piece: piece.permute(1, 2, 0)),
        ((1, 8, 8), "spectrogram", lambda piece: piece[:1]),
    ],
)
def test_the_shapes_of_keras_and_of_one_colour_are_filled(shape, layout, arrange):
    save(torch.nn.Flatten(), "net.onnx", (torch.zeros(1, *shape),))
    backbone = load_backbone("net.onnx")
    piece = torch.randn((3, 8, 8) if layout == "spectrogram" else (2, 8))
    assert backbone.input.layout == layout
    assert torch.equal(backbone.model.encode(piece)["output"], arrange(piece).flatten())


def test_a_shape_that_no_layout_has_is_named():
    save(torch.nn.Flatten(), "net.onnx", (torch.zeros(1, 5, 7, 9),))
    assert "(1, 5, 7, 9)" in emma("backbone check net.onnx", code=3).stderr


def test_an_export_keeps_to_the_limits_of_its_batch_and_runs_here_if_it_was_made_on_a_gpu():
    model, batch = network(0), torch.export.Dim("batch", min=3, max=10)
    program = torch.export.export(model, (torch.zeros(4, 4, 64),), dynamic_shapes=({0: batch},))
    torch.export.save(program, "here.pt2")
    with zipfile.ZipFile("here.pt2") as here, zipfile.ZipFile("gpu.pt2", "w") as gpu:
        for name in here.namelist():
            data = here.read(name)
            if name.endswith(".json"):
                text = json.dumps(json.loads(data))
                data = text.replace('"type": "cpu", "index": null', '"type": "cuda", "index": 0').encode()
            gpu.writestr(name, with_tensors_on_a_gpu(data) if data.startswith(b"PK") else data)
    assert Path("gpu.pt2").read_bytes().count(b"cuda") > 3
    for count in (1, 23):
        pieces = torch.randn(count, 4, 64)
        found = load_backbone("gpu.pt2").model.encode_batch(pieces)["output"]
        torch.testing.assert_close(found, model(pieces))


def with_tensors_on_a_gpu(data):
    saved, copy = torch.load(io.BytesIO(data), weights_only=False), io.BytesIO()
    with patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(saved, copy)
    return copy.getvalue()
