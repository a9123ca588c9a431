"""A kind of label that another package brings, in the one file `point_kind.py`."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from emma.datasets import EMMADataset
from emma.harness import Probes, evaluate
from emma.targets import TARGETS
from support import brief_fits, emma, install, read_json, shell, write

RECIPE = """
    dataset_id: places
    version: v0.1
    fitting_recipe: heads-2
    target_domain: sensing
    rfgen:
      config: {samples: 256, environments: [indoor_office, urban_micro]}
    splits: {train: {start: 0, count: 80}, dev: {start: 1000, count: 40}}
    label_extraction: {place: "emitters[].aoa_deg", angle: "emitters[].aoa_deg"}
    tasks:
      place: {kind: point, hold_out: environment}
"""


TASK = """
from emma.tasks.registry import DeclaredTask

class Place(DeclaredTask):
    id = "spot"

    def __init__(self):
        super().__init__("spot", "point")
"""


def true_points(scenes):
    radians = np.radians(scenes.labels("angle").astype(float))
    return 10 * np.column_stack([np.cos(radians), np.sin(radians)])


class Oracle:
    """Gives a scene's point, on a scale of its own."""

    def __init__(self):
        scenes = EMMADataset("data", split="all")
        self.points = {scenes.iq(n).tobytes(): point for n, point in enumerate(true_points(scenes))}

    def encode(self, iq):
        return self.points.get(iq.numpy().tobytes(), np.zeros(2)) / 7 + 3


@pytest.fixture
def installed(monkeypatch):
    source = Path(__file__).with_name("point_kind.py").read_text() + TASK
    entry_points = "[emma.targets]\npoint = point_kind:PointTarget\n[emma.tasks]\nspot = point_kind:Place\n"
    install("point_kind", entry_points, source)
    monkeypatch.syspath_prepend("site")
    yield
    del TARGETS["point"]


@pytest.fixture
def generated(installed):
    write("places.yaml", RECIPE)
    emma("generate places.yaml --jobs 1 -o data")


def by_fold(dev, distances):
    places = dev.column("environment")
    return {place: distances(place)[places == place].mean() for place in set(places)}


def test_its_metric_floor_heads_and_probes_score_a_declared_task(generated):
    every, dev = (EMMADataset("data", split=split) for split in ("all", "dev"))
    with brief_fits():
        run = evaluate(Oracle(), "data", cache=False, jobs=1, probes=Probes(heads=["linear", "knn"]))
    quick = evaluate(Oracle(), "data", cache=False, jobs=1, quick=True)
    run.save("run")
    rows = {row["scene_id"]: row for row in pq.read_table("run/place.parquet").to_pylist()}

    def distances(fold):
        predicted = [json.loads(rows[scene][f"pred__{fold}"]) for scene in dev.scene_ids]
        return np.linalg.norm(predicted - true_points(dev), axis=1)

    result, points = run.manifest.scores.results["place"], true_points(every)
    assert result.metric == "mean distance"
    assert result.folds == pytest.approx(by_fold(dev, distances), abs=1e-5)
    assert result.floor == pytest.approx(np.linalg.norm(points - points.mean(axis=0), axis=1).mean())
    others = [quick.manifest.scores.results["place"], *run.probes]
    assert len(others) == 3 and min(item.normalized for item in (result, *others)) > 0.9

    emma("write run -o bundles")
    assert "point" in shell("emma validate bundles --data data", code=3).stderr


def test_outside_predictions_are_read_in_its_own_spelling(generated):
    dev = EMMADataset("data", split="dev")
    rows = [
        f"{scene},{fold},8/1" for scene, fold in zip(dev.scene_ids, dev.column("environment"), strict=True)
    ]
    command = "write --predictions mine --regime from-scratch --data data -o bundles"
    write("mine/place.csv", "\n".join(["scene_id,fold,prediction", *rows]))
    emma(command)
    folds = read_json("bundles/bundles.json")["runs"][0]["scores"]["results"]["place"]["folds"]
    assert folds == pytest.approx(by_fold(dev, lambda _: np.linalg.norm(true_points(dev) - (8, 1), axis=1)))

    write("mine/place.csv", "\n".join(["scene_id,fold,prediction", rows[0][:-2], *rows[1:]]))
    assert "is not x/y" in emma(command, code=3).stderr


def test_an_installed_task_imports_it(installed):
    samples = np.exp(2j * np.pi * np.random.default_rng(0).random((8, 64)))
    np.savez("set.npz", x=samples, spot=[0, 90] * 4, day=np.arange(8) // 4)
    columns = "--column spot=spot --column group=day"
    emma(f"import set.npz --variable x --axes scene,sample {columns} --task spot -o data")
    cells = EMMADataset("data", split="all").labels("spot")
    assert sorted(map(json.loads, cells)) == [[0, 10]] * 4 + [[10, 0]] * 4


def test_an_unknown_kind_gets_a_suggestion():
    write("places.yaml", RECIPE.replace("point", "regresion"))
    assert "Did you mean 'regression'" in emma("generate places.yaml -o data", code=3).stderr
