"""The position as a label, from an import to its score, in UTM metres."""

import csv
import json
import runpy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.optimize import minimize

from emma.analysis.controls import run_controls
from emma.analysis.plots import position_plot
from emma.analysis.query import query
from emma.datasets import EMMADataset
from emma.errors import CaptureError
from emma.harness import Probes, evaluate, task_folds
from emma.metrics.position import MeanDistance
from emma.readout.interface import Readout
from emma.readout.recipes import fitting_recipe
from emma.targets import TARGETS
from support import ROOT, brief_fits, emma, emma_json, read_json, write

UTM = np.array([500_000.123, 5_000_000.456, 80.0])
ROOMS = np.repeat(["hall", "lab", "yard"], [60, 80, 100])
IMPORT = "import set.npz --variable x --axes scene,antenna,frame,bin --column xy=xy --locate xy"
COLUMNS = "--column group=group --column split=split --column recording=recording"
WRITE = "write --predictions mine --regime from-scratch --data data -o bundles"
MODEL = """
    class Phases:
        def encode(self, iq):
            return iq[0, 1].atan2(iq[0, 0]).view(4, 4).mean(dim=1)[:3]
"""


def imported(coordinates=2):
    """Each coordinate, within a metre, sets the phase of one bin. Returns the places."""
    random, count = np.random.default_rng(0), len(ROOMS)
    offsets = random.uniform(0, 1, (count, 4))
    phases = offsets[:, None, None] + random.normal(0, 0.02, (count, 2, 4, 4))
    places = (UTM + offsets[:, :3])[:, :coordinates]
    splits, names = np.resize(["train", "dev"], count), np.arange(count)
    np.savez("set.npz", x=np.exp(1j * phases), xy=places, group=ROOMS, split=splits, recording=names)
    write("model.py", MODEL)
    emma(f"{IMPORT} {COLUMNS} -o data")
    return places


def least_mean_distance(places, weights=None):
    """By a general optimizer."""
    centred = places - places[0]

    def mean(point):
        return np.average(np.linalg.norm(centred - point, axis=1), weights=weights)

    return minimize(mean, centred.mean(axis=0), method="Nelder-Mead", tol=1e-11).fun


def true_places(scenes):
    return np.array([json.loads(cell) for cell in scenes.labels("xy")])


@pytest.mark.parametrize("origin", [0, UTM[:2]])
@pytest.mark.parametrize(
    ("places", "floor"),
    [
        ([(0, 0), (1, 0), (0, 1), (1, 1)], 0.5**0.5),
        ([(0, 0), (2, 0), (0, 2)], (8 + 4 * 3**0.5) ** 0.5 / 3),  # Fermat's point.
        ([(0, 0), (0, 0), (0, 0), (3, 4), (-4, 3)], 2),  # A place that holds most scenes.
        ([(-3, 0), (0, 0), (1, 0), (1, 0), (1, 0)], 1),  # The mean is a place, but not the median.
        ([(7, 7), (7, 7)], 0),
    ],
)
def test_the_floor_is_the_mean_distance_to_the_geometric_median(places, floor, origin):
    cells = np.array([json.dumps(place) for place in (np.array(places) + origin).tolist()], object)
    assert MeanDistance().floor(cells) == pytest.approx(floor, abs=1e-8)


def test_folds_weigh_equally_in_the_floor():
    places = np.random.default_rng(0).normal(size=(420, 2))
    groups = np.repeat(["a", "b", "c"], [360, 30, 30])
    places[360:] += 20
    cells, metric = np.array([json.dumps(place) for place in places.tolist()], object), MeanDistance()
    floor = metric.floor_by_fold(cells, groups, None, metric.floor(cells))
    assert floor == pytest.approx(least_mean_distance(places, np.where(groups == "a", 1, 12)))


@pytest.mark.parametrize("coordinates", [2, 3])
def test_the_score_equals_an_independent_calculation(coordinates):
    places = imported(coordinates)
    assert sorted(true_places(EMMADataset("data", split="all")).tolist()) == sorted(places.tolist())
    with brief_fits():
        emma("eval --data data --backbone model.py:Phases --jobs 1 -o run")
    dev, rows = EMMADataset("data", split="dev"), pq.read_table("run/xy.parquet").to_pylist()
    said, groups = {row["scene_id"]: row for row in rows}, dev.column("group")
    chosen = [
        json.loads(said[scene][f"pred__{own}"]) for scene, own in zip(dev.scene_ids, groups, strict=True)
    ]
    distances = np.sqrt(((chosen - true_places(dev)) ** 2).sum(axis=1))
    folds = [distances[groups == room] for room in set(groups)]

    result = read_json("run/run.json")["scores"]["results"]["xy"]
    assert result["metric"] == "mean distance (m)"
    assert result["score"] == pytest.approx(np.mean([own.mean() for own in folds]), abs=1e-12)
    assert result["score"] < 0.05  # The noise is 0.01 m, and single precision would lose 0.1 m.
    assert result["floor"] == pytest.approx(least_mean_distance(places), abs=1e-8)
    percentiles = np.mean([np.percentile(own, [50, 90]) for own in folds], axis=0)
    assert [result["extras"][name] for name in ("median_m", "percentile_90_m")] == pytest.approx(percentiles)

    sql = """SELECT avg(list_distance(prediction::DOUBLE[], label__xy::DOUBLE[])) AS metres
        FROM predictions JOIN scenes USING (scene_id) WHERE fold = "group" """
    assert query(sql, ["data", "run"])["metres"][0].as_py() == pytest.approx(distances.mean())
    bins = query("SELECT sum(scenes)::INT AS n FROM breakdowns WHERE \"by\" = 'error'", ["run"])
    assert bins["n"][0].as_py() == len(dev)
    with brief_fits():
        assert emma_json("replay run --data data --backbone model.py:Phases --jobs 1")["bit_exact"]


def test_every_head_and_probe_keeps_the_digits():
    imported()
    model = runpy.run_path("model.py")["Phases"]()
    probes = Probes(heads=["linear", "knn"], shots=[2, None])
    run = evaluate(model, "data", quick=True, jobs=1, probes=probes)
    errors_m = {(row.head, row.shots): row.score for row in run.probes}
    assert max(run.manifest.task_metrics["xy"], errors_m["linear", 2], errors_m["linear", None]) < 0.03
    assert errors_m["knn", None] < 0.13 < errors_m["knn", 2] < 0.35

    fold = task_folds("data", "xy")[0]
    places = true_places(fold.train)
    with brief_fits():
        head = Readout(fold.task.changed(recipe=fitting_recipe("heads-1"))).fit(places - UTM[:2], places)
    assert abs(head.predict(places - UTM[:2]) - places).mean() < 0.06


def test_the_null_controls_stay_at_the_floor():
    imported()
    with brief_fits():
        results = {own.control: own for own in run_controls("data", backbone="model.py:Phases", jobs=1)}
    for name in ("constant backbone", "shuffled labels", "power alone"):
        assert results[name].status == "pass" and abs(results[name].value) < 0.08
    assert results["margin over offset and level"].value > 0.8


def test_replay_notices_a_shift_far_from_the_origin():
    target = TARGETS["position"]
    places = UTM[:2] + np.array([[0, 0], [10, 0]])
    assert target.difference(target.cells(None, places), target.cells(None, places + 1)) > 0.1


@pytest.mark.parametrize(
    "spell",
    [list, tuple, np.array, np.ndarray.tolist, lambda xy: f"{xy[0]},{xy[1]}", lambda xy: repr(np.array(xy))],
)
def test_a_position_is_read_as_people_print_it(spell):
    assert TARGETS["position"].typed(str(spell(np.array([1.145, -2.0]))), "xy", "") == [1.145, -2]


@pytest.mark.parametrize(
    "text", ["1.5", "[1, 2, 3, 4]", "[1, NaN]", "[true, 1]", "[[1, 2]]", "[1, 1e999]", "1,5 2", "[1,5; 2]"]
)
def test_what_is_not_surely_a_position_is_refused(text):
    with pytest.raises(CaptureError, match=r"line 2: xy .* is not two or three finite numbers"):
        TARGETS["position"].typed(text, "xy", "line 2")


def test_outside_predictions_are_scored_compared_and_drawn(monkeypatch):
    imported()
    dev = EMMADataset("data", split="dev")
    places = true_places(dev)
    Path("mine").mkdir()

    def save(predictions):
        with open("mine/xy.csv", "w", newline="") as file:
            rows = zip(dev.scene_ids, dev.column("group"), predictions, strict=True)
            csv.writer(file).writerows([("scene_id", "fold", "prediction"), *rows])

    def score():
        emma(WRITE)
        return read_json("bundles/bundles.json")["runs"][0]["task_metrics"]["xy"]

    save([[1.0, 2.0, 3.0]] * len(dev))
    assert "not a list of 2 finite coordinates" in emma(WRITE, code=3).stderr
    save(places + np.array([3, 4]))
    assert score() == pytest.approx(5, abs=1e-7)
    Path("mine/xy.csv").unlink()
    Path("bundles").rename("far")
    near = (places + np.array([0.003, -0.004])).tolist()
    table = {"scene_id": list(dev.scene_ids), "fold": list(dev.column("group")), "prediction": near}
    pq.write_table(pa.table(table), "mine/xy.parquet")
    assert score() == pytest.approx(0.005, abs=1e-8)
    assert emma_json("compare far bundles --data data")[0]["difference"] == pytest.approx(-4.995)

    drawn = []
    monkeypatch.setattr(position_plot, "save_figure", lambda figure, path: drawn.append(figure))
    emma("inspect data --run far --plot errors.png")
    above, spread = drawn[0].axes
    shifts = [np.diff(line.get_xydata(), axis=0)[0] for line in above.lines[:-2]]
    np.testing.assert_allclose(shifts, np.tile([3, 4], (len(dev), 1)), atol=1e-7)
    np.testing.assert_allclose(spread.lines[-1].get_xdata(), 5)


def test_the_fine_tuning_example_predicts_positions():
    imported()
    write(
        "net.py",
        """
        import torch

        class Net(torch.nn.Module):
            input = {"layout": "frames"}

            def __init__(self):
                super().__init__()
                self.gain = torch.nn.Parameter(torch.ones(4))

            def forward(self, frames):
                return self.gain * (frames.angle().mean(dim=(1, 2)) - 0.5)
        """,
    )
    main = runpy.run_path(str(ROOT / "examples/fine_tune.py"))["main"]
    main(["data", "xy", "--backbone", "net.py:Net", "--steps", "80", "--learning-rate", "0.2", "-o", "mine"])
    emma(WRITE)
    assert read_json("bundles/bundles.json")["runs"][0]["task_metrics"]["xy"] < 0.03
