"""examples/fine_tune.py on a backbone of the user's choice."""

import runpy
from pathlib import Path

import pytest
import torch

from emma.backbones import BackboneSource, TrainableBackbone
from emma.errors import BackboneError
from emma.harness import task_folds
from support import ROOT

SOURCE = BackboneSource(
    f"{Path(__file__).with_name('shaped_models.py')}:Plain",
    input={"antennas": 2, "samples": 64, "layout": "channels"},
)


@pytest.mark.parametrize(("lora", "rank"), [(0, 5), (1, 1)])
def test_full_tuning_moves_every_weight_and_lora_adds_an_update_of_its_rank(chain, lora, rank):
    example = runpy.run_path(str(ROOT / "examples/fine_tune.py"))
    fold = task_folds("data", "E-LOC-AOA")[0]
    model = example["train"](fold, 10, True, SOURCE, lora, 1e-2)
    before, after = TrainableBackbone(SOURCE).parts[0].dense, model.backbone.parts[0].dense
    assert torch.linalg.matrix_rank(after.weight - before.weight, atol=1e-5) == rank
    assert torch.equal(after.bias, before.bias) == bool(lora)
    assert len(example["predict"](model, fold)) == len(fold.test)


def test_a_backbone_without_weights_cannot_be_trained():
    with pytest.raises(BackboneError, match="no weights"):
        TrainableBackbone("classical")
