"""`emma eval --quick`: a score for every task, which no route can rank."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest

from emma.datasets import generate
from emma.schemas import RunManifest
from emma_cli import progress
from support import TINY, edit_json, emma, emma_json, read_json, small_recipe


def test_a_quick_look_fits_no_head_and_is_marked_wherever_it_is_shown():
    recipe = small_recipe(train=40, dev=20)
    recipe.fitting_recipe = "heads-2"
    generate(recipe, "data")
    with patch("emma.readout.interface.fit_head", side_effect=AssertionError):
        assert "Quick look, unranked" in emma("eval --data data --backbone {} --quick -o run", TINY).stdout
        assert emma_json("replay run --data data --backbone {}", TINY)["bit_exact"]
    run = read_json("run/run.json")
    assert (run["fitting_recipe"], run["format_version"]) == ("quick-2", 4)
    assert set(run["task_metrics"]) == {"E-LOC-AOA", "E-LOC-LOS"}
    emma("report run -o table.tex")
    assert "quick, unranked" in Path("table.tex").read_text()
    assert "without --quick" in emma("write run -o bundles", code=3).stderr


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("bundles/bundles.json", "submit bundles --name a --submitter b -o new"),
        ("submission/submission.json", "score submission --data data --board new"),
    ],
)
def test_a_quick_run_that_was_put_into_bundles_by_hand_is_refused(chain, file, command):
    run = RunManifest.load("run").repeatable().model_copy(update={"quick": True})
    run.run_id = run.compute_id()
    edit_json(file, lambda manifest: manifest.update(runs=[run.model_dump(mode="json")], format_version=3))
    assert "--quick" in emma(command, code=3).stderr


def test_a_log_says_how_much_time_is_left(capsys):
    clock = [0]
    with (
        patch.object(progress.time, "monotonic", lambda: clock[0]),
        progress.progress("Fitting", 10) as advance,
    ):
        clock[0] = 60
        advance(2)
    assert re.search(r"Fitting: 2 of 10, about 0:04:00 left", capsys.readouterr().err)
