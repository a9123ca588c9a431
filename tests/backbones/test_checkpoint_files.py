"""Whatever torch or Hugging Face saves is read as torch reads it, and damage is refused by its cause."""

import argparse
import collections
import json
import random
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from emma.errors import BackboneError
from emma.harness import BackboneSource, load_backbone
from models import Tiny
from support import MODELS, TINY, write

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|quantize|TypedStorage)")


def loaded(path, factory=TINY, **choices):
    return load_backbone(BackboneSource(factory, str(path), **choices))


def assert_loads(path, state, **choices):
    torch.testing.assert_close(loaded(path, **choices).model.state_dict(), state, rtol=0, atol=0)


class Settings:
    pass


def with_parent(state):
    settings = Settings()
    settings.children = [{"parent": settings}]
    return {"model": state, "settings": settings}


def doubling(state, levels=200):
    branch = {"loss": torch.ones(())}
    for _ in range(levels):
        branch = {"left": branch, "right": branch}
    return {"model": state, "history": branch}


def as_module(state):
    model = Tiny()
    model.load_state_dict(state)
    model.register_buffer("scratch", torch.ones(2), persistent=False)
    return model


SOUND = {
    "a deque": lambda state: {"model": state, "losses": collections.deque([0.5], maxlen=9)},
    "NumPy": lambda state: {"model": state, "best": np.float64(0.3), "curve": np.ones(3)},
    "a list": lambda state: [state, {"epoch": 3}],
    "a whole module": as_module,
    "a module under a key": lambda state: {"model": torch.nn.DataParallel(as_module(state)), "epoch": 1},
    "six dicts": lambda state: {"a": {"b": {"c": {"d": {"e": state}}}}},
    "an object that names its parent": with_parent,
    "branches that double": doubling,
    "random states": lambda state: {"model": state, "rng": [random.getstate(), np.random.default_rng(0)]},
}


@pytest.mark.parametrize("form", SOUND)
def test_weights_are_found_whatever_is_around_them(form):
    state = Tiny().state_dict()
    torch.save(SOUND[form](state), "model.pt")
    assert_loads("model.pt", state)


def test_torchs_older_format_is_read_with_what_training_code_puts_in_it():
    state = Tiny().state_dict()
    saved = {"model": state, "args": argparse.Namespace(rate=1), "best": np.float64(1), "curve": np.ones(3)}
    torch.save(saved, "größe.pt", _use_new_zipfile_serialization=False)
    assert_loads("größe.pt", state)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "save",
    [
        lambda model: torch.jit.trace_module(model.layer, {"forward": torch.ones(32)}).save("model.pt"),
        lambda model: torch.save(model.state_dict(), "model.pt", pickle_protocol=4),
        lambda model: torch.save(model, "model.pt", _use_new_zipfile_serialization=False),
    ],
)
def test_a_form_that_torchs_restricted_reader_lacks_is_refused_with_the_way_to_save_it(save):
    save(Tiny())
    with pytest.raises(BackboneError, match=r"torch\.save\(model\.state_dict") as refusal:
        loaded("model.pt")
    assert "False" not in str(refusal.value)  # torch's own advice is to switch its guard off.


def test_a_file_saved_without_checksums_is_not_called_damaged():
    state = Tiny().state_dict()
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state, "model.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_loads("model.pt", state)


def sharded(state, stem="model", suffix="safetensors"):
    Path("hub").mkdir(exist_ok=True)
    places = {key: f"{stem}-0000{number}-of-00002.{suffix}" for number, key in enumerate(state, 1)}
    for key, name in places.items():
        (save_file if suffix == "safetensors" else torch.save)({key: state[key]}, f"hub/{name}")
    index = Path(f"hub/{stem}.{suffix}.index.json")
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return index


@pytest.mark.parametrize("names", [("model", "safetensors"), ("pytorch_model", "bin")])
def test_shards_load_by_folder_or_index_and_each_is_in_the_hash(names):
    hashes = set()
    for state in (Tiny().state_dict(), Tiny().state_dict()):
        for path in (sharded(state, *names), "hub"):
            assert_loads(path, state)
            hashes.add(loaded(path).identity.checkpoint_hash)
    assert len(hashes) == 4


def test_a_folder_with_a_second_model_needs_one_named():
    raw, averaged = Tiny().state_dict(), Tiny().state_dict()
    Path("hub").mkdir()
    save_file(raw, "hub/model.safetensors")
    torch.save(raw, "hub/pytorch_model.bin")
    torch.save({"state": {}}, "hub/optimizer.pt")
    assert_loads("hub", raw)
    torch.save(averaged, "hub/ema.pt")
    with pytest.raises(BackboneError, match=r"model\.safetensors, ema\.pt\. Choose one"):
        loaded("hub")
    assert_loads("hub", raw, weights="model.safetensors")
    assert_loads("hub", averaged, weights="ema.pt")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda index: Path("hub/model-00002-of-00002.safetensors").unlink(), "00002.safetensors, which its"),
        (lambda index: save_file({}, "hub/model-00002-of-00002.safetensors"), "places layer.bias in"),
        (lambda index: index.write_text('{"weight_map": {"a": "../b.pt"}}'), "in its own folder"),
        (lambda index: index.write_text("[" * 100_000), "no index of shards"),
        (lambda index: index.unlink(), "has no weights"),
        (
            lambda index: Path("hub/model.safetensors").write_text(
                "version https://git-lfs.github.com/spec/v1"
            ),
            "git lfs pull",
        ),
    ],
)
def test_a_folder_that_lacks_something_says_what(harm, cause):
    harm(sharded(Tiny().state_dict()))
    with pytest.raises(BackboneError, match=cause):
        loaded("hub")


@pytest.mark.parametrize("factory", [TINY, f"{MODELS}:reads_kwargs"])
def test_zeroed_bytes_are_refused_whoever_loads_them(factory):
    state = Tiny().state_dict()
    torch.save(state, "model.pt")
    data = Path("model.pt").read_bytes()
    Path("model.pt").write_bytes(data.replace(state["layer.bias"].numpy().tobytes()[8:24], bytes(16)))
    with pytest.raises(BackboneError, match="fails its checksum"):
        loaded("model.pt", factory)


def test_weights_in_a_dict_that_contains_itself_are_found():
    saved = {"net": Tiny().state_dict()}
    saved |= dict.fromkeys(range(500), saved)
    torch.save(saved, "model.pt")
    assert_loads("model.pt", saved["net"])


def test_a_module_whose_branches_double_is_refused(monkeypatch):
    monkeypatch.setattr("emma.backbones.checkpoints.weight_sets.MAX_NAME_CHARACTERS", 100_000)
    module = torch.nn.Linear(1, 1)
    for _ in range(30):
        module = torch.nn.Sequential(module, module)
    torch.save(module, "model.pt")
    with pytest.raises(BackboneError, match="repeats itself"):
        loaded("model.pt")


def test_a_zip_that_unpacks_to_far_more_is_refused():
    with zipfile.ZipFile("model.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(2_000_000))
    with pytest.raises(BackboneError, match="times its size"):
        loaded("model.pt")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_that_is_cut_short_is_refused(zipped):
    torch.save(Tiny().state_dict(), "model.pt", _use_new_zipfile_serialization=zipped)
    Path("model.pt").write_bytes(Path("model.pt").read_bytes()[:-40])
    with pytest.raises(BackboneError, match="is damaged"):
        loaded("model.pt")


@pytest.mark.filterwarnings("ignore")
def test_a_dynamically_quantized_model_gets_its_weights():
    write(
        "quantized.py",
        """
        import torch

        class Net(torch.nn.Sequential):
            def encode(self, iq):
                return self(iq[:1, 0, :8])

        def build():
            return torch.ao.quantization.quantize_dynamic(Net(torch.nn.Linear(8, 4)))
        """,
    )
    trained, iq = runpy.run_path("quantized.py")["build"](), torch.rand(1, 2, 8)
    torch.save(trained.state_dict(), "net.pt")
    assert torch.equal(
        load_backbone(BackboneSource("quantized.py:build", "net.pt")).model.encode(iq), trained.encode(iq)
    )
