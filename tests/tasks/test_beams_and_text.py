"""Beams, captions and questions go through every command."""

import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from emma.datasets import EMMADataset, dump_recipe, generate
from emma.harness import evaluate
from emma.metrics.captions import stated_facts
from forgery import rewrite
from support import TINY, emma, emma_json, read_json, small_recipe, synthesizer, write

TASKS = ["E-CH-BEAM", "E-S2T-CAP", "E-S2T-QA"]


def test_the_three_tasks_go_through_every_command():
    for name in ("BEAM", "S2T"):
        write(f"{name}.yaml", dump_recipe(small_recipe(name, 60, 60)))
    emma("steward keygen -o key")
    emma("steward seal BEAM.yaml S2T.yaml --key key --public data --sealed vault --board board")
    emma("steward unseal --sealed vault --board board --key key -o blind")
    columns = pq.read_schema("blind/EMMA-S2T-mini/holdout-00000.parquet").names
    assert columns == ["scene_id", "iq_hash", "label__question", "iq", "tuning"]
    for command, blind, labels in (("eval", "", "data"), ("predict", "--blind blind", "vault")):
        emma(f"{command} --data data {blind} --backbone {{}} -o run", TINY)
        emma("write run -o bundles")
        assert list(emma_json("validate bundles --data data --data blind")["bundles"]) == TASKS
        assert pq.read_metadata("bundles/E-S2T-QA.parquet").num_rows == 60
        emma("submit bundles --name m --submitter s -o submission")
        assert emma_json("score submission --data {} --board board --key key", labels)["row"]["rank"] == 1
        emma("rescore submission --data {} --board board --by bo --key key -o audit", labels)
        assert emma_json(f"replay submission --data data {blind} --backbone {{}}", TINY)["bit_exact"]
        assert [row["task"] for row in emma_json("compare run submission --data {}", labels)] == [
            *TASKS,
            "ood_avg",
        ]
    emma("report board -o page.html")
    controls = emma_json("controls --data data --backbone emma.analysis.control_features:Power")
    assert {row["subject"] for row in controls} >= set(TASKS)
    rewrite(
        "bundles", lambda table: table.set_column(1, table.field(1), [["[99]"] * 60]), "E-CH-BEAM.parquet"
    )
    assert "beams below 32" in emma("validate bundles --data blind", code=3).stderr


def test_v02_leaves_a_v01_tasks_scenes_and_score_alone(chain):
    release = generate([small_recipe(carriers_hz=[2.44e9, 3.5e9]), small_recipe("BEAM", 8, 8)], "later")
    assert release.manifest.version == "v0.2"
    assert list(EMMADataset(release, "EMMA-LOC-mini", "all").column("content_hash")) == list(
        EMMADataset("data", split="all").column("content_hash")
    )
    assert (
        evaluate(TINY, release, ["E-LOC-AOA", "E-LOC-LOS"]).manifest.task_metrics
        == read_json("run/run.json")["task_metrics"]
    )


def test_secondary_figures_are_reported(every_task):
    results = read_json(every_task / "run/run.json")["scores"]["results"]
    beam = results["E-CH-BEAM"]
    assert beam["extras"]["top_3"] > beam["score"] and beam["extras"]["power_lost_db"] > 0
    scenes = EMMADataset(every_task / "data", "EMMA-S2T-mini", "dev").select(slice(5))
    task = scenes.release.task("E-S2T-CAP")
    assert task.extras(task.target.perfect(task.references(scenes)), scenes) == {"chrf": 100}
    assert not results["E-S2T-CAP"]["extras"]  # A quick look does without.


def test_inspect_shows_reference_and_predicted_text(every_task):
    command = ("inspect {} EMMA-S2T-mini-06500000 --run {}", every_task / "data", every_task / "run")
    scene = emma_json(*command)
    labels, (said,) = scene["labels"], scene["predictions"].values()
    assert len(labels["caption"]) == 3 and stated_facts(said["E-S2T-CAP"])
    assert len(said["E-S2T-QA"]) == len(labels["answer"]) == len(labels["question"]) == 4
    text = emma(*command).stdout
    assert YAML().load(text) == scene
    # Each sentence stands whole on its line, where grep finds it.
    assert all(sentence in text for sentence in (*labels["caption"], *labels["question"], said["E-S2T-CAP"]))


def test_inspect_says_why_a_training_scene_has_no_prediction(every_task):
    shown = emma("inspect {} EMMA-S2T-mini-06000000 --run {}", every_task / "data", every_task / "run")
    assert "only the scenes that it scores" in shown.stderr


def test_text_follows_the_realized_scene_and_answers_are_balanced():
    make = synthesizer(
        **{
            k: v
            for k, v in small_recipe("S2T").rfgen.config.items()
            if k in ("emitters", "waveforms", "bandwidth", "snr_db", "captions", "samples")
        }
    )
    present, wordings = [], set()
    for scene in make.scenes(range(600)):
        about, emitters = scene.metadata["scene"], scene.metadata["emitters"]
        (facts,) = set(map(stated_facts, about["captions"]))
        assert (0, "count", str(len(emitters))) in facts and about["answers"][1] == str(len(emitters))
        for number, emitter in enumerate(emitters, 1):
            side = "left" if emitter["aoa_deg"] >= 20 else "right" if emitter["aoa_deg"] < -20 else "ahead"
            assert {(number, "modulation", emitter["modulation"]), (number, "direction", side)} <= facts
        present.append(
            about["questions"][0].rstrip("?").split()[-1] in [item["modulation"] for item in emitters]
        )
        assert about["answers"][0] == ("yes" if present[-1] else "no")
        wordings.update(about["captions"])
    assert sum(present) / 600 == pytest.approx(0.5, abs=0.06) and len(wordings) > 1000
