"""Scores that cannot be compared share no column, panel or bold, and a figure draws what was asked for."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from test_papers import LOS, drawn, heights, probes, table_rows, task_score

from emma.analysis.run_results import by_axis
from emma.analysis.sources import Source
from emma.leaderboard import load_bundles
from emma.schemas.run import RunManifest
from forgery import entries, rechain, store
from restated import restate, scored
from support import TINY, emma, emma_json

BAND, SIGHT = f"{LOS}.frequency_band", "Line of sight"


@pytest.fixture(scope="session")
def finished_axes(once, finished_chain):
    def fill():
        shutil.copytree(finished_chain, ".", dirs_exist_ok=True)
        emma("eval --data data --backbone {} --protocol band -o banded", TINY)
        emma("write banded -o banded-bundles")
        emma("submit banded-bundles --name banded --submitter bo -o s --data data --board board")

    return once("axes", fill)


@pytest.fixture
def banded(finished_axes):
    """Adds the run `banded`, which holds out bands, with its bundles and its row, and gives its score."""
    shutil.copytree(finished_axes, ".", dirs_exist_ok=True)
    return task_score("banded")["score"]


def legend(axes):
    return [text.get_text() for text in axes.figure.legends[0].get_texts()]


def test_a_run_under_another_axis_stands_in_that_axis_s_column(banded):
    restate("banded", "best", name="best", results={LOS: scored(0.99, 0.01)})
    emma("report run best -o table.tex")
    assert r"Line of sight by\\band" in Path("table.tex").read_text()
    ours, theirs = (row[3:5] for row in table_rows("table.tex")[0])
    assert "mathbf" not in "".join(ours + theirs) and theirs[0] == "--" and theirs[1].startswith("$0.99")
    emma("report best --task {} -o alone.tex", LOS)
    assert r"Line of sight by\\band" in Path("alone.tex").read_text()


@pytest.mark.parametrize("paths", ["run banded", "run banded-bundles", "board"])
def test_a_page_keeps_the_axes_apart(banded, paths):
    emma(f"report {paths} -o page.html")
    table = re.search(': tasks"><table>.*?</table>', Path("page.html").read_text(), re.S)[0]
    titles, _, cells = (re.findall("<t[hd][^>]*>([^<]*)", row) for row in table.split("<tr>")[1:])
    shown = dict(zip(titles, cells, strict=True))
    assert (shown[SIGHT], shown[f"{SIGHT} by band"]) == ("\N{EN DASH}", f"{banded:.3f}")


def test_a_figure_keeps_the_axes_apart(banded):
    restate("banded", "sized", name="other", parameters=1000)
    panels = {
        axes.get_title().split("\n")[0]: axes for axes in drawn("report run sized --figure size -o s.svg")
    }
    assert len(panels[SIGHT].lines) == 1 and [banded] in heights(panels[f"{SIGHT} by band"])


@pytest.mark.parametrize("path", ["banded", "banded-bundles"])
def test_a_query_names_the_axis_in_every_view(banded, path):
    sql = " UNION ".join(f"SELECT task FROM {view}" for view in ("scores", "seeds", "folds", "predictions"))
    assert emma_json("query {} {}", sql, path) == [{"task": BAND}]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_board_keeps_the_axes_apart(banded, is_old):
    if is_old:
        records = entries("board")
        del records[-1]["body"]["other_axes"]
        store("board", rechain(records))
    assert emma_json("leaderboard board")[1]["task_scores"] == {BAND: banded}
    _, row = csv.DictReader(io.StringIO(emma("leaderboard board --format csv").stdout))
    assert (row[LOS], float(row[BAND])) == ("", banded)
    (row,) = emma_json("query {} board", "FROM leaderboard WHERE model = 'banded'")
    assert json.loads(row["task_scores"]) == {BAND: banded}
    assert emma_json("rescore s --data data --board board --by cy -o audit")["verdict"] == "agree"


def test_bundles_that_disagree_on_a_declared_task_s_axis_both_name_theirs(chain):
    def holding_out(axis):
        run = RunManifest.open("run")
        result = run.scores.results[LOS].model_copy(update={"axis": axis})
        run.scores = run.scores.model_copy(update={"results": {"mine": result}, "complete": False})
        return Source(Path("bundles"), load_bundles("bundles").manifest, run)

    def keys(*axes):
        return [source.keys for source in by_axis([holding_out(axis) for axis in axes])]

    assert keys("day", "day") == [{}, {}]
    assert keys("day", "room") == [{"mine": "mine.day"}, {"mine": "mine.room"}]


def test_a_task_class_s_own_score_shares_no_table_or_panel(chain):
    own = {"fitting_recipe": "heads-1, with Mine", "results": {LOS: {"ceiling": 100.0}}, "parameters": 9}
    emma("report run {} -o table.tex", restate("run", "own", name="own", **own))
    assert [len(table) for table in table_rows("table.tex")] == [1, 1]
    assert "with Mine" in Path("table.tex").read_text()
    assert "different measures" in emma("report run own --figure size -o size.svg", code=2).stderr


def test_a_run_without_the_layer_that_was_asked_for_is_left_out(chain):
    restate("run", "both", probes(), name="both")
    restate("run", "last", probes(["late"]), name="last")
    line = "report both last --figure shots --layer early -o shots.svg"
    (axes,) = drawn(line)
    assert (legend(axes), axes.get_xlabel()) == (["both, linear"], "shots (layer early)")
    assert re.search("last is left out.*'early'", emma(line).stderr)


def test_curves_at_different_layers_say_which(chain):
    restate("run", "both", probes(), name="both")
    restate("run", "first", probes(["early"]), name="first")
    (axes,) = drawn("report both first --figure shots -o shots.svg")
    assert legend(axes) == ["both at late, linear", "first at early, linear"]
    assert legend(drawn("report both first --figure layer -o l.svg")[0])[1] == "first at early, linear"


def test_a_layer_keeps_its_place_where_a_run_or_a_seed_skips_others(chain):
    restate("run", "last", probes(["c"]), name="all", seed=1)
    restate("run", "all", probes(["a", "b", "c"]), name="all")
    restate("run", "ends", probes(["a", "c"]), name="ends")
    (axes,) = drawn("report last all ends --figure layer -o layer.svg")
    assert [label.get_text() for label in axes.get_xticklabels()] == ["a", "b", "c"]
    assert [np.asarray(line.get_xdata()).tolist() for line in axes.lines] == [[1, 2, 3], [1, 3]]
