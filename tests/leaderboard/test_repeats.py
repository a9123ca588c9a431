"""Copies, withdrawn predictions, the labels themselves, and names that look alike."""

import csv
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from emma.text import name_key
from forgery import entries, rechain, restate, store
from sealing import SCORE
from support import TINY, emma, emma_json, read_json

pytestmark = pytest.mark.usefixtures("chain")


def scaled(factor, digits=12):
    return lambda scene: round(scene["label__aoa_deg"] * factor, digits)


def true_class(scene):
    return scene["label__los_flag"]


def post(name, angle, sight=lambda scene: "true", order=1, submitter="bo", code=0):
    """Put predictions on the board `own`, as a run of their own. Returns the submission's id."""
    scenes = pq.read_table("data/EMMA-LOC-mini/dev-00000.parquet").to_pylist()[::order]
    Path(name).mkdir()
    for task, predict in (("E-LOC-AOA", angle), ("E-LOC-LOS", sight)):
        with open(f"{name}/{task}.csv", "w", newline="") as file:
            lines = [(scene["scene_id"], scene["environment"], predict(scene)) for scene in scenes]
            csv.writer(file).writerows([("scene_id", "fold", "prediction"), *lines])
    emma(f"write --predictions {name} --data data --regime from-scratch --name {name} --parameters 1 -o b")
    emma(f"submit b --name {name} --submitter {{}} -o {name}/s --data data --board own", submitter, code=code)
    return read_json(f"{name}/s/submission.json")["submission_id"]


def column(name, board="own"):
    return {row["model"]: row[name] for row in emma_json("leaderboard {}", board)}


def test_copies_take_no_place_however_they_are_stored():
    post("best", scaled(0.7))
    post("reordered", scaled(0.7), order=-1, submitter="cy")
    post("single", lambda scene: float(np.float32(scaled(0.7)(scene))))
    post("rounded", scaled(0.7, digits=4), lambda scene: "false")
    post("next", scaled(0.69))
    assert column("rank") == {"best": 1, "next": 2, "reordered": 0, "single": 0, "rounded": 0}


def test_withdrawn_predictions_get_no_rank_in_any_form_and_a_withdrawn_copy_harms_nobody():
    first = post("first", scaled(0.7))
    post("before", scaled(0.7))
    emma("board withdraw {} --board own --reason 'Saw dev.'", first)
    post("rounded", scaled(0.7, digits=4), submitter="cy")
    post("again", scaled(0.7, digits=4), order=-1)
    post("half-new", scaled(0.7), true_class)
    post("honest", scaled(0.5))
    emma("board withdraw {} --board own --reason Taken.", post("thief", scaled(0.5)))
    assert {name: rank for name, rank in column("rank").items() if rank} == {"honest": 1}
    assert column("held")["again"] == "returned"


def test_a_stewards_replay_returns_the_rank_of_a_withdrawn_rows_predictions():
    emma("board withdraw {} --board board --reason Misnamed.", column("submission_id", "board")["tiny"])
    emma("submit bundles --name right --submitter ada -o s --data data --board board")
    assert column("rank", "board") == {"right": 0, "tiny": 0}
    emma("steward keygen -o steward.key")
    emma("replay s --data data --backbone {} -o replay", TINY)
    emma("steward attest replay --board board --key steward.key")
    assert column("rank", "board") == {"right": 1, "tiny": 0}


def test_the_labels_get_no_rank_and_a_perfect_class_is_noted():
    post("labels", scaled(1), true_class)
    post("blurred", scaled(0.995), true_class)
    post("angles", scaled(1, digits=2))
    post("classes", scaled(0.5), true_class)
    assert column("rank") == {"classes": 1, "labels": 0, "blurred": 0, "angles": 0}
    assert column("label_matches")["classes"] == ["E-LOC-LOS"]
    assert emma("leaderboard own").stdout.count("matches the public labels") == 4


def test_two_models_that_answer_with_one_constant_are_no_copies():
    post("one", lambda scene: 0)
    post("other", lambda scene: 0, submitter="cy")
    assert column("rank") == {"one": 1, "other": 1}
    assert column("same_predictions") == {"one": {}, "other": {}}


def test_rows_of_an_earlier_format_keep_their_ranks():
    emma("submit bundles --name copy --submitter bo -o s --data data --board board")
    records = entries("board")
    for record in records[1:]:
        del record["body"]["likeness"]
    store("board", rechain(records))
    assert column("rank", "board") == {"tiny": 1, "copy": 1}


def test_a_row_that_hides_its_likeness_disagrees():
    records = entries("board")
    records[1]["body"]["likeness"]["hashes"] = {}
    store("board", rechain(records))
    rescore = "rescore submission --data data --board board --by bo -o audit"
    assert "likeness.hashes" in emma(rescore, code=6).stderr


def test_withdrawn_holdout_predictions_get_no_rank_under_another_run(sealed):
    (row,) = emma_json("leaderboard board")
    emma("board withdraw {} --board board --key steward.key --reason Leaked.", row["submission_id"])
    restate("run/run.json", lambda run: setattr(run, "training_step", 1))
    emma("write run -o again")
    emma("submit again --name again --submitter guest --key guest.key -o s")
    emma(SCORE, "s")
    assert column("rank", "board") == {"again": 0, "tiny": 0}


@pytest.mark.parametrize(
    "name", ["Ada", "ada ", "\u0430da", "a\u200bda", "\uff41da", "a.d\u00e1", "\u0391DA"]
)
def test_a_name_that_looks_like_a_submitters_is_refused(name):
    line = "submit bundles --name new --submitter {} -o s --data data --board board"
    assert "looks like 'ada'" in emma(line, name, code=5).stderr
    assert column("attempts", "board") == {"tiny": 2}


def test_a_model_that_declared_nothing_is_not_said_to_be_free_of_the_generator():
    for subject in ("run", "board"):
        emma("report {} -o page.html", subject)
        text = re.sub("<[^>]+>", " ", Path("page.html").read_text())
        assert re.search(r"pretrained on:?\s+not stated", text)


def test_names_that_differ_stay_apart():
    names = ["ada", "adam", "lab-1", "lab-2", "\u738b", "\u674e", "\u0930\u093e\u092e", "\u0930\u094b\u092e"]
    assert len(set(map(name_key, names))) == len(names)


def test_a_roster_takes_no_names_that_look_alike(sealed):
    admit = "steward admit --member {}=stranger.key.pub --board board --key steward.key"
    assert "looks like 'guest'" in emma(admit, "gu\u0435st", code=5).stderr
    members = "--member lab=lab.key.pub --member 1ab=guest.key.pub"
    emma(f"steward seal recipe.yaml --key steward.key --public p --sealed v --board b {members}", code=5)
