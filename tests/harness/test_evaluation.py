from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from emma.datasets import EMMADataset, Release, generate
from emma.errors import FoldError, UsageError
from emma.harness import evaluate
from emma.primitives import Split, TaskID
from emma.readout.fitting import Examples, fit_head
from emma.tasks import LeaveOneEnvironmentOut, TaskRegistry
from forgery import restate
from leaks import Leak
from stored_embeddings import Stored
from support import (
    MODELS,
    OTHER_CPU,
    ROOT,
    TINY,
    brief_fits,
    contents,
    emma,
    emma_json,
    flip_byte,
    needs_x86,
    read_json,
    shell,
    small_recipe,
    timeless,
)


def test_classical_is_clearly_above_the_floor_and_not_saturated(every_task):
    for task, result in read_json(every_task / "run/run.json")["scores"]["results"].items():
        ends = [(end - result["floor"]) / (result["ceiling"] - result["floor"]) for end in result["interval"]]
        assert min(ends) > 0 and result["normalized"] < 0.95, task


def test_a_run_of_four_tasks_has_the_mean_of_their_normalized_scores(every_task):
    tasks = TaskRegistry.list_tasks()
    run = evaluate(Stored(), every_task / "data", tasks, secondary=False, cache=False, quick=True)
    scores = run.manifest.scores.model_dump()
    floors = {
        "E-LOC-AOA": scores["results"]["E-LOC-AOA"]["floor"],
        "E-LOC-LOS": 1 / 2,
        "E-ID-DRONE": 1 / 9,
        "E-ID-FP": 1 / 4,
    }
    parts = [
        (np.mean(list(scores["results"][task]["folds"].values())) - floor) / ((task != "E-LOC-AOA") - floor)
        for task, floor in floors.items()
    ]
    assert scores["partial_avg"] == pytest.approx(np.mean(parts))
    assert scores["ood_avg"] is None and scores["sim_real_gap"] is None
    assert floors["E-LOC-AOA"] == pytest.approx(30, abs=1.5)


def test_task_order_job_count_and_cache_change_nothing(fitted):
    emma(
        "eval --data data --backbone {} --task e_loc_los --task E-LOC-AOA --no-cache --jobs 2 -o again", TINY
    )
    assert timeless("again") == timeless("run")
    emma("eval --data data --backbone {} --task E-LOC-LOS -o alone", TINY)
    assert contents("alone")["E-LOC-LOS.parquet"] == contents("run")["E-LOC-LOS.parquet"]


@brief_fits()
def test_seeds_add_a_spread_and_leave_the_main_score(fitted):
    first = evaluate(TINY, "data", ["E-LOC-AOA"]).manifest.task_metrics["E-LOC-AOA"]
    shown = emma("eval --data data --backbone {} --task E-LOC-AOA --seeds 3 -o many", TINY).stdout
    by_seed = read_json("many/run.json")["seed_scores"]["E-LOC-AOA"]
    other = emma_json("eval --data data --backbone {} --task E-LOC-AOA --seed 2 -o two", TINY)
    assert "over 3 head seeds" in shown and len(set(by_seed.values())) == 3
    assert (by_seed["0"], by_seed["2"]) == (first, other["task_metrics"]["E-LOC-AOA"])


def test_eval_prints_a_table_and_stores_breakdowns(chain):
    result = emma("eval --data data --backbone {} -o run", TINY)
    for words in (
        "worst fold",
        "in-distribution",
        "normalized",
        "E-LOC-LOS by band",
        "over dev scenes",
        "not measured",
    ):
        assert words in result.stdout
    assert "Fitting heads" in result.stderr
    rows = [row for row in pq.read_table("run/breakdowns.parquet").to_pylist() if row["task"] == "E-LOC-LOS"]
    for by in ("snr_db", "class", "line_of_sight"):
        assert sum(row["scenes"] for row in rows if row["by"] == by) == 60


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("--split holdout", 5, "HoldoutAccessError"),
        ("--task E-CH-BEAM", 5, "TaskNotReleased"),
        ("--task E-ID-FP", 3, "cannot score E-ID-FP"),
        ("--task E-LOC-AOX", 2, "E-LOC-AOA"),
        ("--split train", 3, "train"),
        ("--protocol unit", 3, "device"),
        ("--device cuda:99", 3, "no device"),
    ],
)
def test_a_refused_evaluation_leaves_the_earlier_run(chain, arguments, code, cause):
    before = contents("run")
    assert cause in emma(f"eval --data data --backbone {{}} {arguments} -o run", TINY, code=code).stderr
    assert contents("run") == before


def test_altered_samples_are_not_encoded(chain):
    flip_byte("data/EMMA-LOC-mini/dev-00000.parquet")
    assert "were altered" in emma("eval --data data --backbone {} --no-cache -o run", TINY, code=4).stderr


def test_a_fold_whose_classes_were_never_trained_is_refused():
    with pytest.raises(FoldError, match="missing from its training side"):
        evaluate(TINY, generate(small_recipe("DRONE", 8, 60), "data"))


def test_a_head_learns_nothing_from_its_held_out_group_or_from_dev(fitted):
    class LeaksOutsideTraining(Leak):
        """Knows the label everywhere but on the training side of the fold `urban_micro`."""

        def __init__(self):
            super().__init__(Release.open("data"), TaskID.E_LOC_AOA)
            fitted, _ = LeaveOneEnvironmentOut().split(EMMADataset("data", split="all"), "urban_micro")
            self.features[np.isin(self.keys, [int(h[7:22], 16) for h in fitted.column("iq_hash")]), -1] = 0
            self.features[:, :-1] = 0

    folds = evaluate(LeaksOutsideTraining(), "data", ["E-LOC-AOA"]).manifest.scores.results["E-LOC-AOA"].folds
    assert folds["urban_micro"] > 20 and folds["indoor_office"] < 2


def test_angles_all_round_the_circle_are_fitted_across_the_wrap():
    angles = np.random.default_rng(0).uniform(-180, 180, 600)
    features = np.column_stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))])
    task = TaskRegistry.get("E-LOC-AOA", "v0.1")
    assert task.score(fit_head(task, Examples.of(features, angles), None, 0).predict(features), angles) < 2


def test_compare_tells_a_better_model_from_an_equal_one(chain):
    evaluate(Leak(Release.open("data"), TaskID.E_LOC_LOS), "data", ["E-LOC-LOS"]).save("leak")
    better, _ = emma_json("compare run leak")
    assert (better["task"], better["verdict"]) == ("E-LOC-LOS", "second is better") and better["low"] > 0
    assert emma_json("compare leak run")[0]["verdict"] == "first is better"
    assert {(row["difference"], row["verdict"]) for row in emma_json("compare run submission")} == {
        (0, "not apart")
    }


def test_compare_refuses_runs_on_different_releases(fitted, finished_chain):
    assert "another release" in emma("compare run {}", finished_chain / "run", code=4).stderr


def test_thin_folds_get_a_warning(chain):
    assert (
        "fewer than 30 scenes" in emma("eval --data data --backbone {} --task E-LOC-AOA -o run", TINY).stderr
    )


def test_replay_is_bit_exact_and_encodes_afresh(chain, own_cache, monkeypatch):
    monkeypatch.setenv("ENCODE_LOG", "log")
    emma("eval --data data --backbone {}:Logged --task E-LOC-AOA -o logged", MODELS)
    Path("log").unlink()
    assert emma_json("replay logged --data data --backbone {}:Logged", MODELS)["bit_exact"]
    assert len(Path("log").read_text()) >= 180
    assert emma_json("replay submission --data data --backbone {}", TINY)["bit_exact"]


def test_fitted_heads_replay_bit_for_bit(fitted):
    assert emma_json("replay run --data data --backbone {}", TINY)["bit_exact"]


def test_replay_refuses_other_weights_and_other_scores(chain):
    emma("replay run --data data --backbone {} --option gain=2", TINY, code=4)
    restate("run/run.json", lambda run: run.task_metrics.update({"E-LOC-AOA": 1.0}))
    emma("replay run --data data --backbone {} -o replay", TINY, code=6)
    assert read_json("replay/replay.json")["agrees"] is False


@needs_x86
def test_classical_replays_on_another_cpu_and_without_torchs_compiler():
    generate(small_recipe(train=160, dev=40, fitting="heads-2", carriers_hz=[3.5e9]), "data")
    emma("eval --data data --backbone classical --task E-LOC-AOA -o run")
    env = OTHER_CPU | {"PYTHONPROFILEIMPORTTIME": "1"}
    imported = shell("emma replay run --data data --backbone classical -o replay", env=env).stderr
    assert "torch.utils.flop_counter" in imported and "torch._dynamo" not in imported
    assert max(read_json("replay/replay.json")["differences"].values()) <= 1e-6


@needs_x86
def test_classical_replays_on_another_cpu_when_its_antennas_are_copies():
    data = ROOT / "tests/formats/v3/wide"
    emma("eval --data {} --backbone classical --input antennas=2 --quick -o run", data)
    shell(f"emma replay run --data '{data}' --backbone classical -o replay", env=OTHER_CPU)
    assert max(read_json("replay/replay.json")["differences"].values()) <= 1e-6


def test_unlabelled_scenes_are_counted_and_left_out():
    recipe = small_recipe(emitters=[1, 2], bandwidth=0.3, train=160, dev=80)
    release = generate(recipe, "data")
    dev = EMMADataset(release, split=Split.DEV)
    alone = sum(len(dev.scene_manifest(index).emitters) == 1 for index in range(80))
    assert 0 < alone < 80 and release.manifest.datasets[0].unlabelled["aoa_deg"] >= 80 - alone
    assert evaluate(TINY, release, ["E-LOC-AOA"]).manifest.scores.results["E-LOC-AOA"].scenes == alone


def test_a_protocol_may_be_given_by_name(chain):
    for name, axis in (("environment", "environment"), ("band", "frequency_band")):
        assert evaluate(TINY, "data", ["E-LOC-LOS"], protocol=name).manifest.bundles[0].axis == axis
    with pytest.raises(UsageError, match="Did you mean 'environment'"):
        evaluate(TINY, "data", protocol="enviroment")


@pytest.mark.parametrize("task_id", TaskRegistry.list_tasks("v0.2"))
def test_a_task_gives_perfect_outputs_a_perfect_score(every_task, task_id):
    release = Release.open(every_task / "data")
    task = TaskRegistry.get(task_id, "v0.2").bound_to(release.plan(task_id))
    scenes = EMMADataset(release, task.plan.dataset_id, "dev")
    targets = decisions = task.targets(scenes)
    if task_id is TaskID.E_CH_BEAM:
        decisions = (targets[:, None] + [0, 5, 1]) % 8
    elif task_id is TaskID.E_S2T_CAP:
        decisions = targets[:, 1]
    cells = task.cells(decisions)
    for predictions in (torch.from_numpy(decisions), cells, [task.parsed(cell) for cell in cells]):
        for references in (torch.from_numpy(targets), task.references(scenes)):
            assert task.score(predictions, references) == task.plan.ceiling
    assert task.score(torch.from_numpy(decisions).roll(1, 0), task.references(scenes)) != task.plan.ceiling
