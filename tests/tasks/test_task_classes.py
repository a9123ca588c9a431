"""Tasks and heads that other people write."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch import nn

from emma.datasets import EMMADataset
from emma.harness import Evaluator
from emma.metrics import MeanAngularError
from emma.primitives import OODAxis, Pillar, TaskID
from emma.tasks import LeaveOneEnvironmentOut, ReadoutHead, Task
from support import ROOT, edit_json, emma, install, read_json, shell


@pytest.mark.slow
def test_the_example_package_reaches_a_rescored_row(monkeypatch):
    shutil.copytree(ROOT / "plugins/example_task", "example")
    shell([sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", "./example"])
    monkeypatch.syspath_prepend("site")
    emma("generate example/bandwidth.yaml -o data")
    emma("eval --data data --backbone classical -o run")
    emma("write run -o bundles")
    emma("submit bundles --name c --submitter ada -o submission --data data --board board")
    emma("rescore submission --data data --board board --by bo -o audit")

    result = read_json("run/run.json")["scores"]["results"]["bandwidth"]
    assert (result["metric"], result["axis"]) == ("error in octaves", "waveform")
    scenes = pq.read_table(next(Path("data").glob("*/dev-*.parquet"))).drop(["iq"]).to_pylist()
    predicted = {row["scene_id"]: row for row in pq.read_table("bundles/bandwidth.parquet").to_pylist()}
    for waveform in ("qpsk", "gmsk", "ofdm"):
        ratios = [
            predicted[scene["scene_id"]][f"pred__{waveform}"] / scene["label__bandwidth_hz"]
            for scene in scenes
            if scene["label__waveform"] == waveform
        ]
        assert result["folds"][waveform] == pytest.approx(np.abs(np.log2(ratios)).mean())
    assert result["normalized"] > 0.3
    assert "bandwidth" in shell("emma eval --data data --backbone classical -o no", code=3).stderr


def test_a_built_in_id_stands_only_where_tasks_are_defined():
    pattern = re.compile("|".join(f"{task.value}|{task.name}" for task in TaskID))
    files = [path for path in (ROOT / "emma").rglob("*.*") if path.suffix in (".py", ".html")]
    homes = {str(path.relative_to(ROOT / "emma")) for path in files if pattern.search(path.read_text())}
    homes = {home for home in homes if not home.startswith("recordings/catalog/archives/")}
    assert homes == {"primitives.py", "schemas/built_in.py", "tasks/registry.py"}


def test_a_submission_cannot_make_a_task_load(chain):
    env = install("trap", "[emma.tasks]\ntrap = trap:Trap\n", "open('loaded', 'w')")
    edit_json("submission/submission.json", lambda it: it["prediction_bundles"][0].update(task_id="trap"))
    assert "trap" in shell("emma score submission --data data --board new", env=env, code=4).stderr
    assert not Path("loaded").exists()


class Slope(ReadoutHead):
    calls = 0

    def build(self, backbone):
        self.line = nn.Linear(backbone.encode(torch.zeros(4, 2, 256)).shape[-1], 1)

    def forward(self, representations):
        Slope.calls += 1
        return self.line(representations)[:, 0]


class WorstError(Task):
    id, pillar, ood_axis = TaskID.E_LOC_AOA, Pillar.LOCALIZATION, OODAxis.ENVIRONMENT
    metric, readout_protocol = MeanAngularError, Slope

    def build_head(self, backbone):
        head = Slope()
        head.build(backbone)
        return head

    def score(self, predictions, references):
        return float((predictions - references).abs().max())


class Oracle:
    """Gives a scene's angle, on a scale of its own."""

    def __init__(self):
        scenes = EMMADataset("data", split="all")
        self.angles = {scenes.iq(n).tobytes(): angle for n, angle in enumerate(scenes.labels("aoa_deg"))}

    def encode(self, iq):
        return torch.tensor([self.angles.get(iq.numpy().tobytes(), 0) / 7 + 3.0])


def test_a_task_and_head_written_from_the_contracts_alone_use_their_own_methods(fitted):
    run = Evaluator(Oracle(), WorstError(), LeaveOneEnvironmentOut(), data="data", cache=False).run()
    dev = EMMADataset("data", split="dev")
    order = np.argsort(dev.scene_ids)
    angles, places = dev.labels("aoa_deg")[order].astype(float), dev.column("environment")[order]
    for place, worst_deg in run.per_environment_metrics.items():
        errors = np.abs(run.predictions[place].numpy() - angles)
        assert worst_deg == pytest.approx(errors[places == place].max()) and worst_deg < 2
    assert Slope.calls > 100
    # The best constant lies in the middle of the range, and misses its ends by half of it.
    assert run.aggregator.floor == pytest.approx(60, abs=2)
