"""What is scored is said, and can be chosen: the tensors, the set of weights and the layer."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from backbones.factories import FinalFirst, Net
from emma.datasets import EMMADataset
from emma.errors import BackboneError, UsageError
from emma.harness import BackboneSource, check_backbone, load_backbone
from support import emma, emma_json, read_json

FACTORIES = Path(__file__).with_name("factories.py")
LOADERS = [
    *("required", "unguarded", "guarded", "by_keywords", "seeds_itself", "halved"),
    *("Remembers", "Holds", "shared", "cached"),
]


def trained():
    net = Net()
    net.encode(torch.randn(4, 2, 64))  # Moves the running statistics.
    with torch.no_grad():
        for parameter in net.parameters():
            parameter += torch.randn_like(parameter)
    return net.state_dict()


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load(factory, saved=None, path="model.pt", **choices):
    if saved is not None:
        torch.save(saved, path)
    return load_backbone(BackboneSource(f"{FACTORIES}:{factory}", path, **choices))


def assert_has(backbone, state):
    torch.testing.assert_close(backbone.model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("factory", LOADERS)
def test_a_factory_that_loads_nothing_is_refused(factory):
    with pytest.raises(BackboneError, match=r"takes nothing from|got no value.*conv\.bias"):
        load(factory, {"model": prefixed("backbone.", trained()), "rng": np.random.get_state()})


@pytest.mark.parametrize("factory", LOADERS)
def test_a_factory_that_loads_a_part_is_refused_until_the_rest_is_named_as_untrained(factory):
    state, part = trained(), "net.last" if factory == "Holds" else "last"
    with pytest.raises(BackboneError, match=f"2 of the weights .* say so: --untrained {part}$"):
        load(factory, {key.replace("last", "final"): value for key, value in state.items()})
    backbone = load(factory, untrained=(part,))
    names = [name.removeprefix("net.") for name in backbone.identity.not_from_checkpoint]
    assert names == ["last.bias", "last.weight"] and backbone.identity.untrained == [part]
    net = getattr(backbone.model, "net", backbone.model)
    torch.testing.assert_close(net.conv.weight, state["conv.weight"], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("factory", [*LOADERS, "Net"])
def test_a_factory_that_loads_everything_gets_no_warning(factory, caplog):
    assert load(factory, trained()).identity.not_from_checkpoint == [] and not caplog.text


def test_weights_that_are_converted_on_the_way_count_as_loaded(caplog):
    save_file(state := trained(), "model.safetensors")
    assert_has(load("converts", path="model.safetensors"), {key: 2 * value for key, value in state.items()})
    assert not caplog.text
    with pytest.raises(UsageError, match="--weights cannot apply"):
        load("converts", path="model.safetensors", weights="/")


def test_a_conversion_that_is_kept_beside_the_checkpoint_is_followed_and_left_alone():
    state = trained()
    assert load("keeps_a_conversion", state).identity.not_from_checkpoint == []
    assert torch.equal(torch.load("model.converted")["conv.bias"], 2 * state["conv.bias"])


# Stored runs and pre-registrations have these fingerprints.
@pytest.mark.parametrize(("options", "is_hashed"), [({}, False), ({"pickle_protocol": 4}, True)])
def test_a_file_that_the_scheme_cannot_see_into_stays_in_the_fingerprint(options, is_hashed):
    state, prints = trained(), set()
    for epoch in (1, 2):
        torch.save({"model": state, "epoch": epoch}, "model.pt", **options)
        prints.add(load("required").identity.fingerprint)
    assert len(prints) == 1 + is_hashed


def test_a_model_that_reads_its_file_only_when_it_encodes_is_held_to_its_random_tensors():
    with pytest.raises(BackboneError, match="--untrained all"):
        load("ReadsLater", trained())
    assert load("ReadsLater", untrained=("mixing",)).identity.not_from_checkpoint == ["mixing"]


@pytest.mark.parametrize(("factory", "path"), [("from_folder", "hub"), ("from_arrays", "model.npz")])
def test_folders_and_foreign_formats_are_held_to_the_same_rule(factory, path):
    def absent(state):
        Path("hub").mkdir(exist_ok=True)
        Path("hub/config.json").write_text("{}")
        save_file(state, "hub/model.safetensors")
        np.savez("model.npz", **state)
        return load(factory, path=path, untrained=("all",)).identity.not_from_checkpoint

    state = trained()
    assert absent(state) == []
    assert absent({key: value for key, value in state.items() if key != "last.bias"}) == ["last.bias"]
    if factory == "from_arrays":  # Without the file's values, a fixed window could have come from it.
        state = {"window": state["window"]}
        assert "conv.weight" in absent(state)
    else:
        with pytest.raises(BackboneError, match="takes nothing"):
            absent(prefixed("x.", state))


def test_a_module_outside_the_state_dict_that_the_output_does_not_use_is_only_recorded():
    assert load("Unregistered", trained()).identity.not_from_checkpoint == ["heads.0.bias", "heads.0.weight"]


def test_a_misfit_names_the_keys_that_differ_and_not_those_behind_a_prefix():
    saved = {f"module.encoder.{key.replace('last', 'final')}": value for key, value in trained().items()}
    cause = "Missing: net.last.weight, net.last.bias. Left over: encoder.final.bias, encoder.final.weight."
    with pytest.raises(BackboneError, match=cause):
        load("Adapter", {"state_dict": saved})


def parameters(state):
    return {key: state[key] for key, _ in Net().named_parameters()}


SECOND_SETS = {
    "ema": lambda raw, other: {"model": raw, "ema": other},
    "ema/shadow_params": lambda raw, other: {
        "state_dict": raw,
        "ema": {"decay": 0.9, "shadow_params": list(parameters(other).values())},
    },
    "shadow": lambda raw, other: {"model": raw, "shadow": parameters(other)},
    "model/ema": lambda raw, other: {"model": raw | prefixed("ema.module.", other)},
    "model/model_ema": lambda raw, other: {
        "model": raw | {f"model_ema.{key.replace('.', '')}": item for key, item in parameters(other).items()}
    },
    "callbacks/0/a/b/average": lambda raw, other: {
        "model": raw,
        "callbacks": [{"a": {"b": {"average": other}}}],
    },
}


@pytest.mark.parametrize("name", SECOND_SETS)
@pytest.mark.parametrize("factory", ["Net", "required"])
def test_of_two_sets_the_user_or_the_factory_chooses(name, factory):
    raw, other = trained(), trained()
    saved = SECOND_SETS[name](raw, other)
    if factory == "required":
        saved = {key.replace("state_dict", "model"): value for key, value in saved.items()}
        usual = load(factory, saved)
    else:
        with pytest.raises(BackboneError, match=f"several sets of weights: .*, {name}. Choose one"):
            load(factory, saved)
        usual = load(factory, weights=next(iter(saved)))
    assert_has(usual, raw)
    chosen = load(factory, weights=name)
    is_whole = name in ("ema", "model/ema", "callbacks/0/a/b/average")
    assert_has(chosen, other if is_whole else raw | parameters(other))
    assert chosen.identity.weights == name and chosen.identity.fingerprint != usual.identity.fingerprint


def test_sets_with_nothing_to_choose_between_them_need_a_name():
    student, teacher = trained(), trained()
    with pytest.raises(BackboneError, match=r"student, teacher\. Choose one, as in --weights"):
        load("Net", {"student": student, "teacher": prefixed("module.", teacher)})
    assert_has(load("Net", weights="teacher"), teacher)
    with pytest.raises(UsageError, match="Did you mean 'teacher'"):
        load("Net", weights="teachr")
    with pytest.raises(BackboneError, match=r"weights: 0, 1\. Choose one"):
        load("Net", [student, teacher])
    assert_has(load("Net", weights="1"), teacher)
    with pytest.raises(UsageError, match="Give --checkpoint"):
        load("Net", path=None, weights="teacher")


def test_an_optimizers_moments_are_no_second_set(caplog):
    moments = {number: {"exp_avg": value} for number, value in enumerate(parameters(trained()).values())}
    load("Net", {"model": trained(), "optimizer": {"state": moments}})
    assert not caplog.text


def test_the_ranked_layer_is_printed_and_can_be_chosen():
    assert "Ranked layer: front" in emma("backbone check {}:FinalFirst", FACTORIES).stdout
    usual, chosen = (
        check_backbone(load_backbone(FinalFirst(), rank_layer=name), scenes=2) for name in (None, "final")
    )
    assert (usual.widths, chosen.widths) == ({"noise": 6}, {"noise": 32})
    assert usual.identity.fingerprint != chosen.identity.fingerprint
    assert "rank_layer" not in usual.identity.model_dump()
    assert (
        "Did you mean 'final'"
        in emma("backbone check {}:FinalFirst --rank-layer finale", FACTORIES, code=2).stderr
    )


def test_embed_writes_the_ranked_layer(chain):
    said = emma("embed --data data --backbone {}:FinalFirst --rank-layer final -j 1 -o out", FACTORIES).stderr
    scenes = EMMADataset("data", split="all")
    row = pq.read_table(next(Path("out").glob("*.parquet"))).slice(0, 1).to_pylist()[0]
    assert "Ranked layer: final (32 features)" in said and row["layer"] == "final"
    np.testing.assert_allclose(row["embedding"], FinalFirst().encode(scenes[0][0])["final"], atol=1e-6)


def test_a_run_stores_both_choices_and_replay_takes_them_from_it(chain):
    torch.save({"student": trained(), "teacher": trained()}, "model.pt")
    model = "--data data --backbone {}:FinalFirstWithWeights --checkpoint model.pt -j 1"
    said = emma(
        f"eval {model} --task E-LOC-LOS --rank-layer final --weights teacher -o new", FACTORIES
    ).stderr
    stored = read_json("new/run.json")
    assert "Ranked layer: final (12 features)" in said
    assert (stored["backbone"]["rank_layer"], stored["backbone"]["weights"]) == ("final", "teacher")
    assert emma_json(f"replay new {model}", FACTORIES)["bit_exact"]
    assert "other layer" in emma(f"replay new {model} --rank-layer front", FACTORIES, code=4).stderr
    assert "other weights" in emma(f"replay new {model} --weights student", FACTORIES, code=4).stderr
