"""Exports, real recordings and the sim-to-real gap."""

from pathlib import Path

import numpy as np
import pytest
import sigmf

from capture_files import raw, samples
from emma.datasets import EMMADataset, Release, dump_recipe, generate
from emma.harness import BackboneSpec, evaluate
from emma.primitives import Split, TaskID
from emma.scoring.frame import ScoredScenes
from emma.scoring.scorer import score
from support import (
    CAPTURES,
    TINY,
    emma,
    emma_json,
    needs_captures,
    read_json,
    small_recipe,
    write,
)


def labelled_samples(release):
    scenes = EMMADataset(release, split="all")
    columns = [scenes.labels(name) for name in scenes.entry.labels]
    return sorted(
        (scenes.iq(row).tobytes(), *(column[row] for column in columns)) for row in range(len(scenes))
    )


@pytest.mark.parametrize(
    ("name", "tasks"),
    [("LOC", "E-LOC-AOA E-LOC-LOS"), ("FP", "E-ID-FP"), ("BEAM", "E-CH-BEAM"), ("S2T", "E-S2T-CAP E-S2T-QA")],
)
def test_an_export_is_valid_sigmf_and_imports_to_the_same_samples_and_labels(name, tasks):
    generate(small_recipe(name, 10, 6), "data")
    emma("export data -o sigmf")
    total = 0
    for path in Path("sigmf").glob("*.sigmf-meta"):
        recording = sigmf.fromfile(path)
        recording.validate()
        total += recording.sample_count
    assert total == 16 * 256
    emma(f"import sigmf/index.csv --window 256 -o back --task {tasks.replace(' ', ' --task ')}")
    assert labelled_samples("back") == labelled_samples("data")


@pytest.fixture
def twins():
    """A synthetic release, and other scenes that come back as its counterpart through an export."""
    recipe = small_recipe(train=40, dev=30)
    recipe.real_capture_counterpart = "field"
    generate(recipe, "data")
    generate(small_recipe(train=16, dev=8, snr_db=-8), "noisy")
    emma("export noisy -o field")
    emma("import field/index.csv --task E-LOC-AOA --window 256 --spacing 0.5 -o real")
    return recipe


def test_the_gap_reaches_the_row_and_is_rescored(twins):
    result = emma_json("eval --data data --backbone {} --real real -o run", TINY)["scores"]["results"][
        "E-LOC-AOA"
    ]
    sql = """SELECT avg(abs(value - label__aoa_deg)) AS error
             FROM predictions JOIN scenes USING (scene_id) WHERE task LIKE '%.real'"""
    error_deg = emma_json("query {} run real", sql)[0]["error"]
    gap = 100 * (error_deg - result["score"]) / result["floor"]
    emma("write run -o bundles")
    emma("submit bundles --name m --submitter s -o submission")
    assert "--real" in emma("score submission --data data --board board", code=2).stderr
    assert emma_json("score submission --data data --real real --board board")["row"][
        "sim_real_gap"
    ] == pytest.approx(gap)
    emma("rescore submission --data data --real real --board board --by bo -o audit")
    assert emma_json("replay submission --data data --real real --backbone {}", TINY)["bit_exact"]
    assert f"{gap:+.1f}" in emma("leaderboard board").stdout
    emma("report board -o page.html")
    assert f"{gap:+.1f}" in Path("page.html").read_text()


def test_a_counterpart_that_does_not_match_is_refused_by_name(twins):
    def refusal(data="data"):
        return emma("eval --data {} --backbone classical --real real -o run", data, code=3).stderr

    emma("import field/index.csv --task E-LOC-AOA --window 256 --spacing 0.94 -o real")
    assert "geometry is linear-4-0.94 there and linear-4-0.5 here" in refusal()
    emma("import field/index.csv --task E-LOC-AOA --window 256 --name other -o real")
    assert "real_capture_counterpart field" in refusal()
    files = [raw(f"{n}.cs8", samples(seed=n), "i1") for n in (0, 1)]
    write("index.csv", f"path,group,aoa_deg,modulation\n{files[0]},a,1,ook\n{files[1]},b,9,morse\n")
    emma("import index.csv --task E-LOC-AOA --task E-ID-AMC --window 256 -o real")
    assert "antenna count is 1 there and 4 here" in refusal()
    single = small_recipe("AMC", 20, 20, waveforms=["ook", "fm"])
    single.rfgen.array.num_rx = 1
    emma("generate {} -o single", write("single.yaml", dump_recipe(single)))
    assert "classes are morse, ook there and fm, ook here" in refusal("single")


@needs_captures
@pytest.mark.parametrize(
    ("name", "options", "scenes"),
    [
        ("array-aoa", "--task E-LOC-AOA --window 128", 957),
        ("uwb-los", "--task E-LOC-LOS --window 1016", 960),
        ("ism-modulation", "--task E-ID-AMC --window 1024 --squelch 6", pytest.approx(5000, rel=0.05)),
    ],
)
def test_real_recordings_go_through_the_whole_chain(thinned, name, options, scenes):
    emma(f"import {{}} {options} --fitting-recipe quick -o real", CAPTURES / name / "index.csv")
    assert sum(thinned) == scenes
    emma("verify real")
    emma("eval --data real --backbone classical -o run")
    (result,) = read_json("run/run.json")["scores"]["results"].values()
    assert result["score"] <= 6 if name == "array-aoa" else result["score"] >= 0.70
    assert result["interval_over"] == "recordings" and result["in_distribution"] is None
    emma("write run -o bundles")
    emma("submit bundles --name classical --submitter me -o submission --data real --board board")
    emma("rescore submission --data real --board board --by bo -o audit")


@needs_captures
def test_covariance_features_fitted_on_the_twin_find_real_angles(thinned):
    emma("import {} --task E-LOC-AOA --window 128 --spacing 0.94 -o real", CAPTURES / "array-aoa/index.csv")
    backbone = BackboneSpec("classical", options={"features": "covariance"})
    splits = "splits: {train: {count: 400}, dev: {count: 20}}"
    twin = write("twin.yaml", f"extends: EMMA-TWIN-array-aoa\nfitting_recipe: quick\n{splits}")
    run = evaluate(backbone, generate(twin, "twin"), real=["real"])
    assert run.manifest.scores.results["E-LOC-AOA"].real.score <= 8
    assert np.isfinite(run.manifest.scores.sim_real_gap)


@pytest.mark.parametrize(
    ("task", "column", "labels", "constant"),
    [
        ("E-ID-AMC", "modulation", {"a": "wx", "b": "wy", "c": "wz"}, "w"),
        # The best constant for all scenes together is 0, and for the three groups alike it is 50.
        ("E-LOC-AOA", "aoa_deg", {"a": [0] * 20, "b": [50, 50], "c": [50, 50]}, 50.0),
    ],
)
def test_the_best_constant_is_at_the_floor_where_groups_differ_in_their_labels(
    task, column, labels, constant
):
    pairs = [(group, label) for group, own in labels.items() for label in own]
    rows = [
        f"{raw(f'{n}.cs8', samples(seed=n), 'i1')},{group},{label}" for n, (group, label) in enumerate(pairs)
    ]
    write("index.csv", "\n".join([f"path,group,{column}", *rows]))
    emma(f"import index.csv --task {task} --window 16 -o real")
    emma("verify real")
    frame = ScoredScenes.of(Release.open("real"), TaskID(task), Split.DEV)
    cells = np.full(len(frame.scenes), constant, object if column == "modulation" else float)
    assert score(frame, dict.fromkeys(frame.folds, cells)).result.normalized == pytest.approx(0, abs=1e-6)
