"""A weight that got no value is refused where it counts, whoever did the loading."""

import pytest
import torch

from emma.backbones import BackboneSource, TrainableBackbone, check_backbone, load_backbone
from emma.errors import BackboneError, UsageError
from support import emma, emma_json, read_json, write

MODEL = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm, self.head = nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)

    def encode(self, iq):
        embedding = self.norm(self.body(iq[:, 0, :8])).mean(0)
        return {"embedding": embedding, "logits": self.head(embedding)}


class Picky(Net):
    def encode(self, iq):
        assert iq.shape[-1] == 256
        return super().encode(iq)


def lenient(checkpoint, kind=Net):
    net = kind()
    net.load_state_dict(torch.load(checkpoint), strict=False)
    return net


def picky(checkpoint):
    return lenient(checkpoint, Picky)


def by_itself():
    return lenient("part.pt")


def by_merging():
    torch.manual_seed(1)
    net = Net()
    net.load_state_dict(net.state_dict() | torch.load("part.pt"))
    return net


def over_a_base(checkpoint):
    net = lenient("whole.pt")
    net.load_state_dict(torch.load(checkpoint), strict=False)
    return net
"""


@pytest.fixture(autouse=True)
def state(in_own_folder):
    scope = {}
    exec(write("model.py", MODEL).read_text(), scope)
    state = {key: value + torch.rand(value.shape) for key, value in scope["Net"]().state_dict().items()}
    torch.save(state, "whole.pt")
    torch.save(without(state, "head"), "part.pt")
    return state


def without(state, word):
    return {key: value for key, value in state.items() if word not in key}


@pytest.mark.parametrize(
    ("factory", "checkpoint"), [("lenient", "part.pt"), ("by_itself", None), ("by_merging", None)]
)
def test_a_missing_head_is_refused_only_where_its_output_is_scored(factory, checkpoint):
    source = BackboneSource(f"model.py:{factory}", checkpoint)
    for route in (load_backbone, check_backbone, TrainableBackbone):
        with pytest.raises(BackboneError, match=r"head\.bias, head\.weight\..* --untrained head$"):
            route(source)
    ranked = load_backbone(source, rank_layer="embedding")
    assert check_backbone(ranked, scenes=2).identity.not_from_checkpoint == ["head.bias", "head.weight"]


def test_statistics_that_stay_at_zero_and_one_count_as_missing(state):
    torch.save(without(state, "running"), "part.pt")
    with pytest.raises(BackboneError, match=r"norm\.running_mean, norm\.running_var"):
        load_backbone(BackboneSource("model.py:lenient", "part.pt"))


def test_a_checkpoint_may_go_over_loaded_weights_but_not_miss_its_own(state):
    tuned = {key: value + 1 for key, value in state.items() if "body" in key}
    torch.save(tuned, "tuned.pt")
    assert load_backbone(BackboneSource("model.py:over_a_base", "tuned.pt")).unloaded == []
    torch.save(tuned | {"classifier.weight": state["head.weight"] + 1}, "tuned.pt")
    with pytest.raises(BackboneError, match=r"depends on them: head\.weight\."):
        load_backbone(BackboneSource("model.py:over_a_base", "tuned.pt"))


def test_a_model_that_takes_only_the_datas_scenes_is_tried_on_those_and_so_are_probed_layers(chain):
    model = "--data data --backbone model.py:picky --checkpoint part.pt"
    assert "--untrained head" in emma(f"eval {model} -o new", code=3).stderr
    emma(f"embed {model} --rank-layer embedding -o out")
    assert (
        "--untrained head" in emma(f"embed {model} --rank-layer embedding --layer all -o out", code=3).stderr
    )


def test_a_part_that_is_named_as_untrained_stands_on_the_row_and_replays(chain, state):
    model = "--data data --backbone model.py:Net --checkpoint part.pt"
    assert "--untrained" in emma(f"eval {model} -o new", code=3).stderr
    emma(f"eval {model} --untrained head -o new")
    assert read_json("new/run.json")["backbone"]["untrained"] == ["head"]
    assert emma_json(f"replay new {model}")["bit_exact"]
    emma("write new -o more")
    emma("submit more --name half --submitter ada -o half --data data --board board")
    assert "untrained: head" in emma("leaderboard board").stdout
    loaded = load_backbone(BackboneSource("model.py:Net", "part.pt", untrained=("head",)))
    assert torch.equal(loaded.model.body.weight, state["body.weight"])
    with pytest.raises(UsageError, match="Did you mean 'head'"):
        load_backbone(BackboneSource("model.py:Net", "whole.pt", untrained=("haed",)))
