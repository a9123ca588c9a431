"""Tables, queries, pictures and pages."""

import csv
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from matplotlib.image import imread

from emma.analysis.query import VIEWS
from emma.analysis.words import task_title
from emma.scoring.probe_table import ProbeResult
from restated import restate
from support import TINY, edit_cell, emma, emma_json, read_json

pytestmark = pytest.mark.usefixtures("chain")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("name", "in_csv", "in_latex"),
    [
        ("<script>alert(1)</script>", None, r"\textless{}script\textgreater{}alert(1)"),
        ("=1+1", "'=1+1", "=1+1"),
        ("[bold]x", None, "{[}bold{]}x"),
        ("a_b & c", None, r"a\_b \& c"),
        ("\x1b[31mred", r"\x1b[31mred", r"\textbackslash{}x1b{[}31mred"),
    ],
)
def test_a_models_name_stays_text(name, in_csv, in_latex):
    said = emma("submit bundles --name {} --submitter {} -o new --data data --board board", name, name).output
    said += emma("rescore new --data data --board board --by {} -o audit", name).output
    shown = name.replace("\x1b", r"\x1b")
    for command in ("leaderboard board", "query 'SELECT model FROM leaderboard' board"):
        table = emma(command).stdout
        assert shown in table and "\x1b" not in table + said + Path("audit/rescoring.log").read_text()
        assert list(csv.DictReader(io.StringIO(emma(f"{command} --format csv").stdout)))[1]["model"] == (
            in_csv or name
        )
        assert in_latex in emma(f"{command} --format latex").stdout
        assert not re.search(r"(?<!\\)[<_]", emma(f"{command} --format markdown").stdout)
        assert emma_json(command)[1]["model"] == name
    emma("report board -o page.html")
    assert shown in Page("page.html").text and "script" not in Page("page.html").tags


def test_a_tasks_title_comes_from_its_record_or_else_from_its_name():
    titles = {
        ("E-LOC-AOA", "environment"): "Angle of arrival",
        ("WIFI-ACTIVITY", None): "Wi-Fi activity",
        ("range_m", "day"): "Range m",
        ("E-LOC-LOS.frequency_band", None): "Line of sight by band",
        ("E-LOC-LOS@roof.v2", "environment"): "Line of sight on roof.v2",
        ("E-LOC-LOS@roof.v2.day", "day"): "Line of sight on roof.v2 by day",
    }
    assert {key: task_title(*key) for key in titles} == titles


def test_every_view_is_fed_and_listed():
    restate("run", "probed", [ProbeResult("E-LOC-LOS", "knn", "output", 5, 0, 0.75, 0.5)])
    for view in VIEWS:
        assert emma_json("query {} data probed board", f"SELECT count(*) AS n FROM {view}")[0]["n"] > 0
    assert {row["view"] for row in emma_json("query --schema")} == set(VIEWS)


def test_a_query_over_the_views_recomputes_a_fold():
    sql = """SELECT avg(abs(value - label__aoa_deg)) AS error FROM predictions JOIN scenes USING (scene_id)
             WHERE task = 'E-LOC-AOA' AND fold = 'urban_micro' AND environment = fold"""
    expected = read_json("run/run.json")["scores"]["results"]["E-LOC-AOA"]["folds"]["urban_micro"]
    assert emma_json("query {} run data", sql) == [{"error": pytest.approx(expected)}]


def test_numbers_in_a_list_are_rounded_for_a_reader_and_whole_in_a_csv():
    sql = "SELECT [1 / 3, 2 / 3] AS place"
    assert emma("query {} run", sql).stdout.splitlines()[1] == "0.333333; 0.666667"
    assert f"{1 / 3}; {2 / 3}" in emma("query {} run --format csv", sql).stdout
    assert emma("query {} run", "SELECT [[1, 2], [3], NULL]").stdout.splitlines()[1] == "[1, 2]; [3]; None"


@pytest.mark.parametrize(
    "command", ["query 'SELECT * FROM scores' run", "leaderboard board", "compare run run", "inspect data"]
)
def test_a_files_name_chooses_its_format(command):
    for suffix in ("csv", "json", "parquet", "md", "tex"):
        emma(f"{command} -o out.{suffix}")
    count = len(json.loads(Path("out.json").read_text()))
    assert count == pq.read_table("out.parquet").num_rows == len(Path("out.csv").read_text().splitlines()) - 1
    assert (
        count
        == len(Path("out.md").read_text().splitlines()) - 2
        == Path("out.tex").read_text().count("\\\\\n") - 1
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("'SELEC 1'", "syntax"), ("'SELECT * FROM fold'", "folds"), ("'SELECT 1' .", "not a release")],
)
def test_a_bad_query_says_why(arguments, cause):
    assert cause in emma(f"query {arguments}", code=3).stderr


@pytest.mark.parametrize("subject", ["run", "board"])
def test_a_report_is_self_contained_and_whole(subject):
    emma("report {} -o page.html", subject)
    page, run = Page("page.html"), read_json("run/run.json")
    assert not page.attributes & {"src", "href"} and page.tags.count("svg") >= 3
    expected = (
        "Folds",
        "Confusion",
        "SNR",
        "share of scenes",
        "not measured",
        "emma-scenes r1",
        run["backbone"]["fingerprint"],
        f"{run['scores']['ood_avg']:.3f}",
    )
    assert [words for words in expected if words not in page.text] == []


def test_inspect_counts_scenes_and_draws_one():
    rows = emma_json("inspect data")
    for by in ("los_flag", "environment", "snr_db"):
        assert sum(row["train"] for row in rows if row["by"] == by) == 120
    assert "seed: 1500003" in emma("inspect data EMMA-LOC-mini-01500003 --plot scene.png").stdout
    crimson = (abs(imread("scene.png")[..., :3] - (220 / 255, 20 / 255, 60 / 255)) < 0.02).all(axis=-1)
    assert crimson.sum(axis=0).max() > 100  # The label's line.
    assert "has no scene" in emma("inspect data absent", code=3).stderr


def test_a_mean_over_some_tasks_is_never_shown_as_ood_avg():
    shown = emma("eval --data data --backbone {} --task E-LOC-AOA --seeds 2 -o part", TINY).stdout
    assert "mean of these tasks" in shown and not re.search(r"ood_avg (-?\d|over)", shown)
    whole = read_json("run/run.json")["scores"]["ood_avg"]
    part = read_json("part/run.json")["scores"]["results"]["E-LOC-AOA"]["normalized"]
    assert emma_json("query 'SELECT ood_avg, partial_avg FROM runs' run part") == [
        {"ood_avg": whole, "partial_avg": None},
        {"ood_avg": None, "partial_avg": part},
    ]
    assert [row["task"] for row in emma_json("compare run part")] == ["E-LOC-AOA", "mean of these tasks"]
    emma("write part -o bundles")
    emma("submit bundles --name part --submitter bo -o new --data data --board board")
    for command in ("leaderboard board", "query 'FROM leaderboard' board"):
        assert [row["ood_avg"] for row in emma_json(command)] == [whole, None]
    for subjects in ("part run", "board"):
        emma(f"report {subjects} -o page.html")
        assert f"{whole:.3f}" in Page("page.html").text and f"{part:.3f}" not in Page("page.html").text


@pytest.mark.parametrize(
    ("file", "column", "value"),
    [
        ("run/breakdowns.parquet", "score", 0.5),
        ("data/EMMA-LOC-mini/dev-00000.parquet", "label__aoa_deg", 0.5),
    ],
)
def test_a_query_shows_no_edited_file(file, column, value):
    edit_cell(Path(file), column, value)
    assert "altered" in emma("query 'SELECT 1' run data", code=4).stderr
