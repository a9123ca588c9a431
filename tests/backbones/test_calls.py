"""What a backbone is told, which layers it may return, and what it costs."""

import pytest
import torch
from torch import nn

from emma.backbones.calls import Batch
from emma.backbones.trials import measure_cost
from emma.datasets import EMMADataset, generate
from emma.datasets.dataset import contexts
from emma.errors import BackboneError, HoldoutAccessError
from emma.harness import check_backbone, evaluate, load_backbone
from emma.harness.folds import Resources
from emma.schemas import RunManifest
from support import TINY, edit_cell, edit_json, emma, small_recipe


class Told:
    def encode(self, iq, context):
        assert set(context) >= {"sample_rate_hz", "carrier_hz", "positions_wavelengths"}
        spacing = context.positions_wavelengths[1][1]
        return torch.tensor([context["carrier_hz"], context.sample_rate_hz, spacing], dtype=torch.float64)


class ToldInBatches(Told):
    def encode_batch(self, iq, *, context=None):
        return {"output": self.encode(iq[0], context).expand(len(iq), -1)}


def encoded(model, scenes):
    with Resources(jobs=1).open(load_backbone(model)) as (encoder, _):
        encoder.encode([scenes])
        return encoder.embeddings(scenes).load().tolist()


@pytest.mark.parametrize("model", [Told(), ToldInBatches()], ids=["encode", "encode_batch"])
def test_each_scene_comes_with_its_own_carrier(finished_chain, model):
    scenes = EMMADataset(finished_chain / "data", split="all")
    carriers_hz = [1e9 * float(band.removesuffix("GHz")) for band in scenes.column("band")]
    assert set(carriers_hz) == {2.44e9, 3.5e9}
    assert encoded(model, scenes) == [[carrier_hz, 20e6, 0.5] for carrier_hz in carriers_hz]


def test_a_carrier_that_is_a_label_is_withheld():
    recipe = small_recipe(train=20, dev=20)
    recipe.label_extraction["tuned"] = "scene[].band"
    (context,) = set(contexts(EMMADataset(generate(recipe, "data"), split="dev")))
    assert (context.carrier_hz, context.sample_rate_hz) == (None, 20e6)


def test_a_blind_pack_tells_what_the_vault_would(sealed):
    vault, blind = (EMMADataset(folder, split="holdout") for folder in ("vault", "blind"))
    assert encoded(Told(), blind) == encoded(Told(), vault)
    edit_cell(blind.shards[0].path, "tuning", "{}")
    assert "tuning" in emma("verify blind", code=4).stderr
    edit_json("blind/blind.json", lambda manifest: manifest.pop("tuning_hashes"))
    with pytest.raises(HoldoutAccessError, match="unseal"):
        evaluate(Told(), "data", blind="blind")


class Gives:
    def __init__(self, one, batch=None):
        self.encode = one
        if batch:
            self.encode_batch = batch


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Gives(lambda iq: {}), "0 layers"),
        (Gives(lambda iq: dict.fromkeys(range(65), iq[0, 0])), "65 layers"),
        (Gives(lambda iq: {"a": iq[0, 0], "b": None}), "layer b, gave a NoneType"),
        (Gives(lambda iq: {"a": iq[0, 0] / 0, "b": iq[0, 0]}), "layer a, gave NaN"),
        (Gives(lambda iq: {"a": iq[0, 0]}, lambda iq: {"b": iq[:, 0, 0]}), "the layers b and others a"),
        (Gives(lambda iq: {"a": iq[0, 0]}, lambda iq: {"a": iq[1:, 0, 0]}), "3 rows for 4 scenes"),
        (
            Gives(
                lambda iq: {"small": iq[0, 0], "large": 1e9 * iq[0, 0]},
                lambda iq: {"small": iq[:, 0, 0] - iq[:, 0, 0].mean(0), "large": 1e9 * iq[:, 0, 0]},
            ),
            "depends on its batch",
        ),
    ],
)
def test_every_layer_is_held_to_the_contract(model, cause):
    with pytest.raises(BackboneError, match=cause):
        check_backbone(model, scenes=4)


class Sequence(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = self.alias = layer

    def encode(self, iq):
        output = self.layer(iq.reshape(1, 10, 8))
        return (output[0] if isinstance(output, tuple) else output)[0]


# A product of (n, k) by (k, m) takes 2nkm operations, and there are 10 steps of 8 features.
@pytest.mark.parametrize(
    ("layer", "parameters", "flops"),
    [
        (nn.Linear(8, 3), 27, 2 * 10 * 8 * 3),
        (nn.LSTM(8, 5, batch_first=True), 20 * (8 + 5 + 2), 2 * 10 * 20 * (8 + 5)),
        (
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            4 * 72 + 144 + 136 + 32,
            2 * 10 * (4 * 64 + 2 * 128) + 2 * 2 * 10 * 10 * 8,
        ),
    ],
    ids=["linear", "lstm", "attention"],
)
def test_parameters_and_flops_are_those_of_the_closed_form(layer, parameters, flops):
    backbone = load_backbone(Sequence(layer))
    with backbone.frozen():
        cost = measure_cost(backbone, Batch(torch.ones(2, 4, 2, 10), ["a", "b"]))
    assert (cost.parameters, cost.flops_per_scene) == (parameters, flops)
    assert torch.backends.mkldnn.enabled and torch.backends.mha.get_fastpath_enabled()


def test_a_runs_time_is_in_no_hash_and_its_size_is(chain):
    emma("eval --data data --backbone {} --step 300 -o new", TINY)
    run = RunManifest.open("new")
    assert (run.parameters, run.training_step) == (33 * 24, 300) and run.seconds_per_scene > 0
    edit_json("new/run.json", lambda manifest: manifest.update(seconds_per_scene=9.0))
    assert RunManifest.open("new").run_id == run.run_id
    edit_json("new/run.json", lambda manifest: manifest.update(parameters=1))
    emma("write new -o other", code=4)
