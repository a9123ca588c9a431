"""A twin imitates real recordings, in their shape. It never decides whether a row is ranked."""

import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from emma.datasets import Release, generate, load_recipe
from emma.primitives import Split
from emma.schemas import SeedRange
from forgery import restate
from support import TINY, emma, emma_json, read_json, small_recipe

TWIN = "EMMA-TWIN-ism-modulation-v0.3"
KEY = f"E-ID-AMC@{TWIN}"


def small_twin(name, like):
    twin = load_recipe(name)
    twin.splits = {Split.TRAIN: SeedRange(9000, 9023, 24), Split.DEV: SeedRange(9100, 9111, 12)}
    twin.version, twin.fitting_recipe, twin.rfgen.commit = like.version, like.fitting_recipe, "r1"
    twin.rfgen.config = load_recipe(name.removesuffix("-v0.3")).rfgen.config
    return twin


@pytest.fixture(autouse=True)
def evaluated(once, tmp_path):
    def fill():
        main = small_recipe("AMC", 24, 12, waveforms=["bpsk", "qpsk"])
        generate([small_recipe("LOC", 24, 12), main, small_twin(TWIN, main)], "data")
        notices = emma("eval --data data --backbone {} -o run", TINY).stderr
        assert f"The twin {TWIN} (1 x 1024) is left out" in notices
        emma("write run -o bundles")

    shutil.copytree(once("twins", fill), tmp_path, dirs_exist_ok=True)


def test_a_model_for_four_antennas_is_ranked_without_the_twin_of_one():
    assert set(read_json("run/run.json")["task_metrics"]) == {"E-LOC-AOA", "E-LOC-LOS", "E-ID-AMC"}
    emma("submit bundles --name tiny --submitter ada -o submission --data data --board board")
    assert [row["rank"] for row in emma_json("query 'FROM leaderboard' board")] == [1]
    emma("rescore submission --data data --board board --by bob -o audit")
    assert emma_json("replay submission --data data --backbone {}", TINY)["bit_exact"]


def test_a_row_that_was_posted_as_lacking_its_twin_still_rescores():
    with patch.object(Release, "is_twin", return_value=False):
        emma("submit bundles --name tiny --submitter ada -o submission --data data --board board")
    assert "lacks a task" in emma("leaderboard board").stdout
    emma("rescore submission --data data --board board --by bob -o audit")


@pytest.mark.parametrize(
    "command", ["backbone check {} --data data", "embed --data data --backbone {} -o out"]
)
def test_other_commands_pass_over_the_twin_with_a_notice(command):
    assert "is left out" in emma(command, TINY).stderr


def test_a_twin_that_is_asked_for_by_name_must_work():
    refused = emma("eval --data data --backbone {} --task E-ID-AMC --task {} -o new", TINY, KEY, code=3)
    assert "(1, 2, 1024)" in refused.stderr


@pytest.mark.parametrize("release", ["angles", "moved"])
def test_a_table_marks_the_twin_of_a_run_from_before_format_4_as_unranked(release):
    main, twin = small_recipe("LOC", 24, 12), "EMMA-TWIN-array-aoa-v0.3"
    generate([main, small_twin(twin, main)], "angles")
    emma("eval --data angles --backbone classical --task E-LOC-AOA -o old")
    restate("old/run.json", lambda run: setattr(run, "scores", run.scores.without_tracks()))
    Path("angles").rename(release)
    emma("report old -o table.tex")
    (header,) = [line for line in Path("table.tex").read_text().splitlines() if "Angle of arrival" in line]
    assert [r"\S" in cell for cell in header.split(" & ") if "Angle" in cell] == [False, True]
