"""`heads-1` keeps its settings, and up with another library's heads."""

import dataclasses

import pytest
import torch

from emma.datasets import EMMADataset, generate
from emma.harness import load_backbone
from emma.primitives import TaskID
from emma.readout.fitting import Examples, fit_head
from emma.readout.recipes import HEADS_1
from emma.tasks import TaskRegistry
from reference_heads import tuned_predictions


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    """The scenes of `EMMA-LOC-mini`, and `classical`'s features of them."""
    scenes = EMMADataset(generate("EMMA-LOC-mini", tmp_path_factory.mktemp("located")), split="all")
    model = load_backbone("classical").model
    blocks = [block for shard in scenes.shards for block in shard.signals(shard.read(["iq_hash"])["iq_hash"])]
    features = torch.stack([model.encode(torch.from_numpy(iq)) for block in blocks for iq in block])
    return scenes, features.double().numpy()


@pytest.mark.parametrize("task_id", [TaskID.E_LOC_AOA, TaskID.E_LOC_LOS])
@pytest.mark.slow
def test_heads_keep_up_with_scikit_learn(located, task_id):
    scenes, features = located
    plan = scenes.release.plan(task_id)
    task = TaskRegistry.get(task_id, "v0.1").bound_to(plan)
    targets, metric = task.targets(scenes), task.metric()
    ours = fit_head(task, Examples.of(features[:600], targets[:600]), None, 0).predict(features[600:])
    theirs = tuned_predictions(features[:600], targets[:600], features[600:], metric).values()
    ours, *theirs = (
        (metric(said, targets[600:]) - plan.floor) / (plan.ceiling - plan.floor) for said in (ours, *theirs)
    )
    assert ours >= max(theirs) - 0.02


def test_every_setting_of_heads_1_is_as_released():
    # Scores alone would miss a setting that only a large release reaches, such as the epochs.
    assert dataclasses.astuple(HEADS_1) == (
        "heads-1", (256, 25, 250), (512, 10, 600), (512, 15, 600), 6, 0.12, 20, 128, 4e-3, 0.05, 0.3,
        (0.9, 0.999), 1e-6, 0.2, 0.1, 10, 0.1, (1e3, 10, 1, 0.1, 1e-2, 1e-3, 1e-4, 1e-6),
        (0.1, 1e-2, 1e-3, 1e-4, 1e-5), 20, (0, 0.25, 0.5, 0.75, 1), 1e-2, 0.5, 48, 8, 48, None, None, False,
        False, False, (256, 6, 400),
    )  # fmt: skip
