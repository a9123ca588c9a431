"""The four tasks of v0.4, from recipes to boards."""

import json
import runpy
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader

from emma.analysis.controls import run_controls
from emma.datasets import EMMADataset, Release, SceneStream, dump_recipe, generate
from emma.datasets.sites import built_in_sites
from emma.errors import RecipeError
from emma.harness import Evaluator, evaluate, task_folds
from emma.readout.recipes import FITTING_RECIPES, HEADS_2
from emma.sites import Pack
from emma.tasks import LeaveOneGroupOut
from leaks import Leak
from support import ROOT, TINY, emma, emma_json, read_json, write
from wideband import SPECTRUM, BoxLeak, Spectrum, new_tasks, small

NEW = ["E-DET-BOX", "E-ID-NEW", "E-RX-AOA", "E-RX-DRONE"]


def test_the_tasks_of_v03_keep_every_digit_and_their_cache(own_cache):
    old = [small("LOC-v0.3"), small("DRONE-v0.3", 120, 40)]
    before = evaluate(SPECTRUM, generate(old, "old")).manifest.scores.results
    cached = set(own_cache.rglob("*.npy"))
    release = generate([*old, small("WIDE-v0.4", 8, 8)], "new")
    assert release.generators == ["emma-scenes r3"] and release.manifest.version == "v0.4"
    assert evaluate(SPECTRUM, release, list(before)).manifest.scores.results == before
    assert set(own_cache.rglob("*.npy")) == cached
    emma("verify new --regenerate")


def test_a_recipe_whose_samples_would_change_is_not_moved_to_the_later_revision():
    with pytest.raises(RecipeError, match="one generator revision"):
        generate([small("LOC-v0.3", aoa_deg=[-89.9, 89.9]), small("WIDE-v0.4")], "data")


@pytest.mark.parametrize("task", NEW)
def test_a_backbone_that_leaks_the_label_solves_the_task(finished_new_tasks, monkeypatch, task):
    monkeypatch.setitem(FITTING_RECIPES, "quick", HEADS_2)
    release = Release.open(finished_new_tasks / "data")
    scenes = EMMADataset.of_task(release, task, "all")
    # Distances count every feature alike, so novelty has fewer of noise beside the label.
    leak = (
        BoxLeak(release)
        if task == "E-DET-BOX"
        else Leak(release, task, scenes, 2 if task == "E-ID-NEW" else 8)
    )
    assert evaluate(leak, release, [task], cache=False).manifest.scores.results[task].normalized >= 0.9


def test_the_null_controls_stay_at_the_floor(finished_new_tasks):
    results = run_controls(finished_new_tasks / "data", backbone=SPECTRUM)
    assert {item.status for item in results} == {"pass"}
    assert {(item.control, item.subject) for item in results} >= {
        *(
            (control, task)
            for control in ("constant backbone", "shuffled labels", "power alone")
            for task in NEW
        ),
        ("one antenna", "E-RX-AOA"),
    }


def test_a_fold_never_sees_its_links_or_its_radio(monitored):
    folds = task_folds("data", "E-ID-NEW")
    assert sorted(link for fold in folds for link in fold.name.split("+")) == sorted(
        set(folds[0].task.classes) - {"no-drone"}
    )
    table = pq.read_table("run/E-ID-NEW.parquet").sort_by("scene_id")
    areas = []
    for fold in folds:
        withheld, labels = fold.name.split("+"), fold.test.labels("drone_class")
        assert set(fold.labels) == set(fold.task.classes) - set(withheld) and len(labels) == 80
        areas.append(roc_auc_score(np.isin(labels, withheld), table[f"pred__{fold.name}"]))
    assert read_json("run/run.json")["task_metrics"]["E-ID-NEW"] == pytest.approx(np.mean(areas))
    antennas = {
        fold.name: ({len(iq) for iq, _ in fold.train}, {len(iq) for iq, _ in fold.test})
        for fold in task_folds("data", "E-RX-AOA")
    }
    assert antennas == {"circular-5-0.33-20MSps": ({2}, {5}), "linear-2-0.5-20MSps": ({5}, {2})}


def test_a_width_that_depends_on_the_array_is_told_to_use_input(monitored):
    command = "eval --data data --backbone classical --option antennas=null --task E-RX-AOA -o new"
    refused = emma(command, code=3).stderr
    assert "--input antennas=4" in refused and "circle5" in refused
    emma("eval --data data --backbone {} --input antennas=4 --task E-RX-AOA --task E-DET-BOX -o new", TINY)


def test_a_row_has_its_means_and_is_rescored_and_replayed(monitored):
    scores = read_json("run/run.json")["scores"]
    own = {task: result["normalized"] for task, result in scores["results"].items()}
    assert list(own) == ["E-ID-DRONE", *NEW] and scores["ood_avg"] == pytest.approx(
        np.mean(list(own.values()))
    )
    assert scores["means"] == pytest.approx(
        {
            "identity": (own["E-ID-DRONE"] + own["E-ID-NEW"]) / 2,
            "detection": own["E-DET-BOX"],
            "radio_transfer": (own["E-RX-AOA"] + own["E-RX-DRONE"]) / 2,
            "one_antenna": (sum(own.values()) - own["E-RX-AOA"]) / 4,
        }
    )
    emma("write run -o bundles")
    emma("submit bundles --name spectrum --submitter me -o submission --data data --board board")
    emma("rescore submission --data data --board board --by bo -o audit")
    assert emma_json("replay submission --data data --backbone {}", SPECTRUM)["bit_exact"]
    assert "one antenna" in emma("leaderboard board").stdout
    assert emma_json("leaderboard board")[0]["means"] == scores["means"]
    compared = {row["task"] for row in emma_json("compare run submission --data data")}
    assert compared == {*own, "signal track", "array track", "ood_avg"}
    emma("report board -o board.html")
    page = Path("board.html").read_text()
    assert all(text in page for text in ("share of boxes found", "ROC", "E-DET-BOX by class", "one antenna"))


def test_probes_embeddings_and_the_specifications_runner_take_the_new_tasks(monitored):
    emma(
        "eval --data data --backbone {} --head linear --head knn --shots 2 --probes-only -o probed", SPECTRUM
    )
    assert {row["task"] for row in emma_json("query 'FROM probes' probed")} >= set(NEW)
    assert emma_json("embed --data data --backbone {} -o out", SPECTRUM)["widths"]["EMMA-WIDE-v0.4"] == {
        "output": 18
    }
    release = Release.open("data")
    for key in NEW:
        task = release.task(key)
        run = Evaluator(Spectrum(), task, LeaveOneGroupOut(task.ood_axis), data=release).run()
        assert run.run_manifest.task_metrics[key] == pytest.approx(
            read_json("run/run.json")["task_metrics"][key]
        )


def test_inspect_draws_true_and_predicted_boxes(monitored):
    scenes = EMMADataset.of_task("data", "E-DET-BOX", "dev")
    busiest = max(range(len(scenes)), key=lambda index: len(scenes.labels("boxes")[index]))
    shown = emma_json("inspect data {} --run run --plot scene.svg", scenes.scene_ids[busiest])
    assert shown["labels"]["boxes"] == json.loads(scenes.labels("boxes")[busiest])
    assert shown["predictions"]["run"]["E-DET-BOX"]
    assert all(text in Path("scene.svg").read_text() for text in ("True boxes", "as run predicts"))


def test_an_energy_detector_is_an_outside_row_for_any_signal(monitored):
    runpy.run_path(str(ROOT / "examples/energy_detector.py"))["main"](["data", "-o", "predictions"])
    emma("write --predictions predictions --data data --regime from-scratch -o bundles")
    result = read_json("bundles/bundles.json")["runs"][0]["scores"]["results"]["E-DET-BOX"]
    assert result["score"] == 0 and result["extras"]["any_signal_iou"] > 0.3
    emma("submit bundles --name energy --submitter me -o submission --data data --board board")
    emma("rescore submission --data data --board board --by bo -o audit")


def written(task, predict, code=0):
    rows = [
        (scene, fold.name, predict(fold, about))
        for fold in task_folds("data", task)
        for scene, about in zip(fold.test.scene_ids, fold.task.references(fold.test), strict=True)
    ]
    write(f"own/{task}.csv", "scene_id,fold,prediction\n" + "".join(f'{a},{b},"{c}"\n' for a, b, c in rows))
    return emma("write --predictions own --data data --regime fine-tuned -o bundles", code=code)


def test_perfect_outside_predictions_score_1(monitored):
    def without_snr(fold, label):
        return [{key: value for key, value in box.items() if key != "snr_db"} for box in json.loads(label)]

    written("E-DET-BOX", without_snr)
    written("E-ID-NEW", lambda fold, label: int(label in fold.name.split("+")))
    written("E-RX-AOA", lambda fold, label: label)
    results = read_json("bundles/bundles.json")["runs"][0]["scores"]["results"]
    assert [result["normalized"] for result in results.values()] == pytest.approx([1, 1, 1])
    assert results["E-DET-BOX"]["extras"] == pytest.approx({"box_ap": 1, "box_ap_50": 1, "any_signal_iou": 1})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"start": 0.9}, "box 1 has start and stop swapped"),
        ({"low": 0.3}, "box 1 has low and high swapped"),
        ({"high": 0.6}, "box 1 lies outside the scene"),
        ({"start": -0.1}, "box 1 lies outside the scene"),
        ({"family": "radar"}, "unknown family 'radar'"),
        ({"stop": "late"}, "other than a finite number"),
        ({"colour": 1}, "just the keys"),
    ],
)
def test_a_bad_predicted_box_is_refused_by_name(monitored, change, cause):
    box = {"family": "WiFi", "start": 0.1, "stop": 0.5, "low": 0, "high": 0.2} | change
    refused = written("E-DET-BOX", lambda fold, label: [box], code=3).stderr
    assert cause in refused and "EMMA-WIDE-v0.4-215" in refused


def test_a_holdout_is_sealed_scored_closed_and_audited(monkeypatch):
    def other_site(kind, seed, name, **_):
        """Stands in for tracing."""
        pack = Pack.read(built_in_sites()[f"{kind}-2"])
        return Pack(pack.header.model_copy(update={"name": name, "seed": str(seed)}), pack.paths)

    monkeypatch.setattr("emma.datasets.holdout.trace_site", other_site)
    files = [write(f"{recipe.dataset_id}.yaml", dump_recipe(recipe)) for recipe in new_tasks()]
    board = "--board board --key key"
    emma("steward keygen -o key")
    emma(f"steward seal {' '.join(map(str, files))} --public data --sealed vault {board} --count 24")
    emma(f"steward unseal --sealed vault {board} -o blind")
    emma("predict --data data --blind blind --backbone {} -o run", SPECTRUM)
    emma("write run -o bundles")
    emma("validate bundles --data blind")
    emma("submit bundles --name spectrum --submitter me -o submission")
    row = emma_json(f"score submission --data vault {board}")["row"]
    assert row["rank"] == 1 and set(NEW) <= row["task_scores"].keys()
    assert len(row["means"]) == 4 and all(mean == round(mean, 3) for mean in row["means"].values())
    emma(f"steward close --sealed vault {board}")
    assert set(emma_json("audit board -o audit")["verdicts"].values()) == {"agree"}


def test_a_recipe_declares_both_kinds():
    recipe = small("WIDE-v0.4", 40, 24, emitters=[0, 1], waveforms=["qpsk", "fm", "tone-jammer"], traffic={})
    text = """
        extends: wide.yaml
        task_id: find
        label_extraction: {kind: "emitters[].class_name"}
        tasks:
          find: {kind: detection, label: boxes, hold_out: site}
          strange: {kind: novelty, label: kind%s}
        """
    write("wide.yaml", dump_recipe(recipe))
    emma("generate {} -o data", write("own.yaml", text % ""))
    results = emma_json("eval --data data --backbone {} -o run", SPECTRUM)["scores"]["results"]
    assert list(results["strange"]["folds"]) == ["fm", "qpsk", "tone-jammer"]
    assert list(results["find"]["folds"]) == ["office_floor-1", "suburb-1"]
    assert (
        "leave out its hold_out"
        in emma("generate {} -o no", write("no.yaml", text % ", hold_out: site"), code=3).stderr
    )


def test_a_stream_of_mixed_shapes_gives_each_batch_one():
    recipes = new_tasks()[::2]
    stream = SceneStream(recipes, labels=True, context=True, batch_size=4, mixed_shapes=True)
    batches = [batch for batch, _ in zip(DataLoader(stream, 4), range(16), strict=False)]
    assert {iq.shape[1:] for iq, _ in batches} == {(1, 2, 8192), (2, 2, 512), (1, 2, 512)}
    assert all((about["boxes"][0] != "") == (iq.shape[-1] == 8192) for iq, about in batches)
    with pytest.raises(RecipeError, match="mixed_shapes"):
        SceneStream(recipes)
