"""A checkpoint is loaded whole or refused, and no code in it runs."""

import argparse
import collections
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from emma.errors import BackboneError
from emma.harness import BackboneSpec, load_backbone
from models import Lenient, Normed, Tiny
from support import MODELS, emma, emma_json


class AttributeDict(dict):
    pass


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load(saved, factory="Tiny", **options):
    torch.save(saved, "model.pt")
    return load_backbone(BackboneSpec(f"{MODELS}:{factory}", "model.pt", options)).model


FORMS = {
    "DataParallel": lambda state: prefixed("module.", state),
    "compiled and distributed": lambda state: {"model": prefixed("_orig_mod.module.", state)},
    "wrapped inside": lambda state: {key.replace(".", "._orig_mod."): value for key, value in state.items()},
    "arguments": lambda state: {"model": state, "args": argparse.Namespace(rate=1e-3, out=Path("x"))},
    "NumPy": lambda state: {"net": state, "best": np.float64(1), "rng": np.random.get_state()},
    "optimizer": lambda state: {"net": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
    "Lightning": lambda state: {
        "state_dict": prefixed("model.", state) | {"criterion.weight": torch.ones(2)},
        "hyper_parameters": AttributeDict(width=3),
        "history": collections.defaultdict(list, loss=[1.0]),
    },
    "with a classifier": lambda state: state | {"head.weight": torch.ones(2, 24)},
}


@pytest.mark.parametrize("form", FORMS)
def test_what_training_code_saves_is_loaded(form):
    state = Tiny().state_dict()
    torch.testing.assert_close(load(FORMS[form](state)).state_dict(), state, rtol=0, atol=0)


def test_an_adapter_takes_the_checkpoint_of_the_network_inside_it():
    state = Tiny().state_dict()
    assert torch.equal(load(state, "Wraps").net.layer.weight, state["layer.weight"])


REFUSALS = {
    "Missing: layer.bias": lambda state: {"layer.weight": state["layer.weight"]},
    "Left over: layer.extra": lambda state: state | {"layer.extra": torch.ones(1)},
    "size mismatch": lambda state: state | {"layer.bias": torch.ones(3)},
    "several sets of weights: teacher, student": lambda state: {"teacher": state, "student": state},
    "several sets of weights: a, b": lambda state: prefixed("a.", state) | prefixed("b.", state),
    "several sets of weights: model, ema": lambda state: {"model": state, "ema": Tiny().state_dict()},
    "several sets of weights: ema, model": lambda state: {"model": {"other": torch.ones(1)}, "ema": state},
    "holds no weights": lambda state: {"epoch": 3},
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_what_cannot_be_loaded_whole_is_refused(cause):
    with pytest.raises(BackboneError, match=cause):
        load(REFUSALS[cause](Tiny().state_dict()))


class Touches:
    def __reduce__(self):
        return subprocess.call, (["touch", "ran"],)


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_in_a_checkpoint_runs(zipped):
    torch.save(
        {"model": Tiny().state_dict(), "x": Touches()}, "model.pt", _use_new_zipfile_serialization=zipped
    )
    said = emma("backbone check {}:Tiny --checkpoint model.pt", MODELS, code=0 if zipped else 3).output
    assert not Path("ran").exists() and "weights_only" not in said and "x1b" not in said


@pytest.mark.parametrize(
    ("factory", "scale"), [("ignores_kwargs", 1), ("passes_kwargs_on", 1), ("reads_kwargs", 2)]
)
def test_a_factory_with_kwargs_gets_its_checkpoint_one_way_or_the_other(factory, scale):
    state = Lenient().state_dict()
    assert torch.equal(load(state, factory).layer.weight, scale * state["layer.weight"])


def test_a_factory_that_asks_for_the_checkpoint_and_loads_none_of_it_is_refused():
    with pytest.raises(BackboneError, match="does not load that file"):
        load(Tiny().state_dict(), "loads_nothing")


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "kind", ["spectral_norm", "weight_norm", "parametrizations.spectral_norm", "parametrizations.weight_norm"]
)
def test_normalized_layers_pass_with_a_checkpoint(kind):
    trained, iq = Normed(kind).eval(), torch.randn(4, 2, 64)
    assert torch.equal(load(trained.state_dict(), "Normed", kind=kind).eval().encode(iq), trained.encode(iq))
    report = emma_json("backbone check {}:Normed --option kind={} --checkpoint model.pt", MODELS, kind)
    assert report["certain"] and report["fingerprint"] == load_backbone(trained).identity.fingerprint
