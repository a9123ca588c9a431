"""From a model to its place among the references, on a small suite under the name air-2."""

import re
import shutil
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

import emma as door
from stand_in_suite import FEATURES, REFERENCES
from support import emma, emma_json, read_json, shell, write

_FIGURES = ("task", "first", "second", "difference", "low", "high", "p", "verdict", "share", "first_wins")


def scores_of(run):
    return read_json(run / "run.json")["scores"]


def verdicts(wide, subject):
    """By reference, what scipy's paired test over the archives says of `subject` against it."""
    means = {name: list(scores_of(wide / name)["by_archive"].values()) for name in REFERENCES}
    tests = {name: stats.ttest_rel(means[subject], own) for name, own in means.items() if name != subject}
    return {name: np.sign(own.statistic) * (own.pvalue < 0.05) for name, own in tests.items()} | {subject: 0}


def test_eval_ends_with_the_place_and_says_whom_the_model_beats(wide):
    printed = emma(f"eval --data air-2 --backbone {FEATURES}:Covariance -o run").stdout
    means = [scores_of(wide / name)["ood_avg"] for name in REFERENCES]
    place = 1 + sum(mean > scores_of(Path("run"))["ood_avg"] for mean in means)
    sentences = printed.splitlines()[-2]
    assert f"takes place {place} of 4 overall." in sentences
    for name, sign in verdicts(wide, "random-kernels").items():
        verb = {1: "beats", -1: "loses to", 0: "cannot be told from"}[sign]
        assert re.search(rf"It {verb} [^.]*\b{name}\b", sentences)
    assert "over archives" in printed.splitlines()[-1]
    assert "Data imported from recordings." in printed and "mean absolute error (dB)" in printed


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ("--track array", "takes place 1 of 4 on the array track"),
        ("--task FT8-SNR", "has no place, which needs every task of a track"),
        ("--pretrained-on ft8-snr", "has seen a task, so it has no place overall"),
        ("--task FT8-SNR --quick", "Quick look, unranked"),
    ],
)
def test_a_run_gets_only_the_places_that_it_has_earned(wide, options, ending):
    printed = emma(f"eval --data air-2 --backbone {FEATURES}:Covariance {options} -o run").stdout
    assert ending in printed and not re.search(r"place \d of \d overall", printed)


def test_a_reference_compares_to_the_digit_as_its_own_run_does(wide):
    def rows(*runs):
        return [[row[name] for name in _FIGURES] for row in emma_json("compare {} {}", *runs)]

    own = rows(wide / "levels", wide / "random-kernels")
    assert rows(wide / "levels", "ref:air-2/random-kernels") == own
    assert rows("ref:air-2/levels", wide / "random-kernels") == own
    assert rows("ref:air-2/levels", "ref:air-2/random-kernels") == own
    against_all = emma_json("compare {} ref:air-2", wide / "levels")
    assert {row["second_run"] for row in against_all} == {f"ref:air-2/{name}" for name in REFERENCES}
    assert {row["correction"] for row in against_all} == {"holm"}


def test_compare_ranks_the_tasks_by_their_share_of_the_difference(wide):
    first, second = (scores_of(wide / name) for name in ("levels", "random-kernels"))
    shares = {
        row["task"]: row["share"] for row in emma_json("compare ref:air-2/levels ref:air-2/random-kernels")
    }
    gain = second["results"]["BLE-ROW"]["normalized"] - first["results"]["BLE-ROW"]["normalized"]
    # It is one of two tasks of one of four archives.
    assert shares["BLE-ROW"] == pytest.approx(gain / 8 / (second["ood_avg"] - first["ood_avg"]))
    ranked = sorted((task for task in shares if shares[task] is not None), key=lambda task: -shares[task])
    assert sum(shares[task] for task in ranked) == pytest.approx(1) and "UWB-PATH" not in ranked
    lines = emma("compare ref:air-2/levels ref:air-2/random-kernels").stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines][: len(ranked)] == ranked


@pytest.mark.parametrize(
    "line", ["compare run ref:air-2/levels", "report run ref:air-2", "report ref:air-2 run -o table.tex"]
)
def test_a_reference_is_refused_beside_a_run_on_another_release(wide, chain, line):
    assert "Evaluate with --data air-2" in emma(line, code=4).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("report ref:air-3", "ships no results for 'air-3'"),
        ("report ref:air-2/level", "Did you mean"),
        ("inspect --run ref:air-2/levels --worst 1", "holds scores, and no predictions"),
        ("submit ref:air-2/levels --name m --submitter s -o submission", "holds scores, and no predictions"),
        ("write ref:air-2/levels -o bundles", "holds scores, and no predictions"),
        ("validate ref:air-2/levels --data air-2", "holds scores, and no predictions"),
        ("replay ref:air-2/levels --data air-2 --backbone classical", "holds scores, and no predictions"),
        ("verify ref:air-2", "holds scores, and no predictions or scenes"),
        ("report air-2", "Its references are ref:air-2."),
        ("compare ref:air-2/levels", "at least two"),
        ("report ref:air-2 --figure snr", "Name one with -o"),
    ],
)
def test_a_wrong_reference_is_refused_by_name(wide, line, cause):
    assert cause in emma(line, code=2).stderr


def test_a_reference_that_is_named_twice_counts_once(wide):
    twice = "ref:air-2/levels ref:air-2"
    assert emma_json(f"report {twice}") == emma_json("report ref:air-2")
    assert emma_json("query {} " + twice, "SELECT count(*) AS n FROM runs") == [{"n": len(REFERENCES)}]
    pairs = {(row["first_run"], row["second_run"]) for row in emma_json(f"compare {twice}")}
    assert pairs == {("ref:air-2/levels", f"ref:air-2/{name}") for name in REFERENCES if name != "levels"}


def test_the_table_names_the_suite_and_marks_units_ranks_and_significance(wide):
    emma("report {} ref:air-2 --name Ours -o table.tex", wide / "random-kernels")
    text = Path("table.tex").read_text()
    rows = {cells[0]: cells[1:] for cells in (line.split(" & ") for line in text.splitlines())}
    assert "EMMA air-2 (release" in text and "Tasks of the array track" in text
    assert any("FT8 signal report" in label and "(dB)" in label for label in rows)
    ((label, unranked),) = [row for row in rows.items() if "UWB" in row[0]]
    assert r"\S" in label and "mathbf" not in "".join(unranked)
    names = [name.removesuffix(r" \\") for name in rows[""]]
    cells = dict(zip(names, next(row for label, row in rows.items() if label.startswith("ood")), strict=True))
    for name, sign in verdicts(wide, "random-kernels").items():
        assert re.findall(r"\^\{([+-])\}", cells[name]) == {1: ["-"], -1: ["+"], 0: []}[sign]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_two_lines_of_python_give_a_table_that_compiles_and_a_short_one_that_fits_a_column(wide):
    run = door.evaluate(f"{FEATURES}:Covariance", "air-2")
    table = run.table("long.tex")
    table.save("short.tex", by_track=True)
    assert repr(run).endswith(f"on air-2: ood_avg {scores_of(wide / 'random-kernels')['ood_avg']:.3f}>")
    assert [row["model"] for row in table if row["is_reference"]] == [
        row["model"] for row in door.load_results("air-2")
    ]
    assert "<table>" in run._repr_html_() and "takes place" in repr(table)
    assert r"\begin{table}" in Path("short.tex").read_text() and "FT8" not in Path("short.tex").read_text()
    preamble = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
    write("paper.tex", preamble + r"\begin{document}Text.\input{long}\input{short}\end{document}")
    log = shell("pdflatex -halt-on-error -interaction=nonstopmode -no-shell-escape paper").stdout
    assert "Overfull" not in log


def test_a_name_stays_text_in_a_notebook(wide):
    run = door.evaluate(f"{FEATURES}:Constant", "air-2", ["FT8-SNR"])
    run = run.adding({}, backbone=run.manifest.backbone.model_copy(update={"name": "<script>x"}))
    assert "<script>" not in run._repr_html_() and "&lt;script&gt;x" in run._repr_html_()


def test_the_method_gives_the_suite_input_layer_and_pretraining(wide):
    write(
        "two.py",
        "class Two:\n    def encode(self, iq):\n        return {'a': iq.mean()[None], 'b': iq.std()[None]}",
    )
    model = "--backbone two.py:Two --input samples=64 --pretrained-on speech"
    emma(f"eval --data air-2 {model} --task FT8-SNR -o run")
    emma("report run ref:air-2 -o method.txt")
    (paragraph,) = Path("method.txt").read_text().splitlines()
    for words in ("the suite air-2", "samples=64", "ranked layer was 'b'", "pretrained on speech", "in dB"):
        assert words in paragraph


def test_a_run_is_validated_and_submitted_as_its_bundles_are(wide):
    emma("write {} -o bundles", wide / "levels")
    emma("validate {} --data air-2", wide / "levels")
    ids = [
        emma_json("submit {} --name m --submitter s -o submission", subject)["submission_id"]
        for subject in ("bundles", wide / "levels")
    ]
    assert ids[0] == ids[1]
    emma(f"eval --data air-2 --backbone {FEATURES}:Constant --task FT8-SNR --quick -o quick")
    assert "quick look" in emma("submit quick --name m --submitter s -o other", code=3).stderr


def test_the_scored_predictions_give_each_tasks_score(wide):
    sql = """SELECT avg(abs(value - label__row_deg)) AS error FROM predictions JOIN scenes USING (scene_id)
        WHERE task = 'BLE-ROW' AND scored AND archive = 'ble' GROUP BY fold"""
    errors = [row["error"] for row in emma_json("query {} {} air-2", sql, wide / "levels")]
    assert fmean(errors) == pytest.approx(scores_of(wide / "levels")["results"]["BLE-ROW"]["score"])


def test_every_kind_of_task_says_which_predictions_are_scored(every_task):
    sql = """SELECT task, count(*) FILTER (scored) AS n, count(*) = count(scored) AS known
        FROM predictions GROUP BY 1"""
    results = scores_of(every_task / "run")["results"]
    rows = emma_json("query {} {}", sql, every_task / "run")
    assert {row["task"]: (row["n"], row["known"]) for row in rows} == {
        task: (own["scenes"], True) for task, own in results.items()
    }


def test_the_worst_scenes_are_those_with_the_largest_errors(wide):
    sql = """SELECT abs(value - label__row_deg) AS error FROM predictions JOIN scenes USING (scene_id)
        WHERE task = 'BLE-ROW' AND scored ORDER BY 1 DESC LIMIT 4"""
    errors = [row["error"] for row in emma_json("query {} {} air-2", sql, wide / "levels")]
    worst = emma_json("inspect --run {} --worst 4 --task BLE-ROW", wide / "levels")
    assert [row["score"] for row in worst] == pytest.approx(errors)
    assert [abs(row["label"] - row["prediction"]) for row in worst] == pytest.approx(errors)


def test_the_worst_scenes_are_drawn_from_each_task_in_turn(every_task):
    worst = emma_json("inspect --run {} --worst 8 --plot worst.svg", every_task / "run")
    results = scores_of(every_task / "run")["results"]
    assert [row["task"] for row in worst] == sorted(results, key=lambda task: results[task]["normalized"])
    assert all(row["scene_id"] in Path("worst.svg").read_text() for row in worst)
