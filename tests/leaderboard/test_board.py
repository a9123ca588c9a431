"""An open board on DEV: ranks and re-scoring."""

from pathlib import Path

import pytest

from emma.datasets import Release, generate
from emma.harness import evaluate
from emma.primitives import TaskID
from forgery import entries, rechain, restate, sha256, store
from leaks import Leak
from support import TINY, contents, edit_cell, edit_json, emma, emma_json, read_json, shell, small_recipe

pytestmark = pytest.mark.usefixtures("chain")
RESCORE = "rescore submission --data data --board board --by bo -o audit"


def post(run, name, data="data"):
    emma("write {} -o b", run)
    emma("submit b --name {} --submitter bo -o s --data {} --board board", name, data)


def test_ranks_follow_ood_avg_and_never_mix_releases():
    evaluate(Leak(Release.open("data"), TaskID.E_LOC_AOA), "data", secondary=False).save("leak")
    evaluate(TINY, "data", ["E-LOC-AOA"]).save("partial")
    evaluate(TINY, generate(small_recipe(dev=40), "other"), secondary=False).save("elsewhere")
    for arguments in (
        ("leak", "leak"),
        ("partial", "partial"),
        ("run", "twin"),
        ("elsewhere", "elsewhere", "other"),
    ):
        post(*arguments)
    rows = {row["model"]: row for row in emma_json("leaderboard board")}
    assert {name: row["rank"] for name, row in rows.items()} == {
        "leak": 1,
        "tiny": 2,
        "twin": 0,
        "partial": 0,
        "elsewhere": 1,
    }
    assert rows["twin"]["held"] == "copy" and rows["elsewhere"]["not_apart_from"] == []
    assert "unranked" in emma("leaderboard board").stdout


def test_rescoring_recomputes_the_row_and_is_shown_on_it():
    emma(RESCORE)
    log, run = read_json("audit/rescoring.json"), read_json("run/run.json")
    assert (log["verdict"], log["scores"], log["ood_avg"]) == (
        "agree",
        run["task_metrics"],
        run["scores"]["ood_avg"],
    )
    assert "re-scored by bo" in emma("leaderboard board").stdout


def test_the_same_submission_and_the_same_check_again_change_nothing():
    emma(RESCORE)
    before = contents("board")
    emma("submit bundles --name tiny --submitter ada -o again --data data --board board")
    emma(RESCORE)
    assert contents("board") == before and contents("again") == contents("submission")


def test_a_bent_score_on_a_rebuilt_ledger_disagrees_and_is_marked():
    records = entries("board")
    records[1]["body"]["row"]["ood_avg"] += 1e-4
    store("board", rechain(records))
    emma(RESCORE, code=6)
    log = read_json("audit/rescoring.json")
    assert log["verdict"] == "disagree" and list(log["differences"]) == ["row.ood_avg"]
    assert "DISPUTED by bo" in emma("leaderboard board").stdout


def test_a_bent_score_file_disagrees_even_with_its_hash_mended():
    (path,) = Path("board/scores").glob("*.json")
    edit_json(path, lambda scores: scores["results"]["E-LOC-LOS"].update(score=0.99))
    emma("ledger verify board", code=4)
    records = entries("board")
    records[1]["files"][f"scores/{path.name}"] = sha256(path)
    store("board", rechain(records))
    assert "E-LOC-LOS.score" in emma(RESCORE, code=6).stderr


def test_a_run_that_overstates_its_score_is_not_posted():
    restate("run/run.json", lambda run: run.task_metrics.update({"E-LOC-LOS": 0.99}))
    emma("write run -o b")
    emma("submit b --name liar --submitter bo -o s --data data --board board", code=6)
    assert [row["model"] for row in emma_json("leaderboard board")] == ["tiny"]


@pytest.mark.parametrize(
    "tamper",
    [
        lambda: edit_cell(Path("data/EMMA-LOC-mini/dev-00000.parquet"), "label__aoa_deg", 0.0),
        lambda: edit_json("data/release.json", lambda m: m["tasks"]["E-LOC-AOA"].update(floor=60)),
        lambda: edit_json("submission/submission.json", lambda m: m.update(model_name="better")),
    ],
)
def test_a_changed_label_anchor_or_name_is_tampering(tamper):
    tamper()
    emma(RESCORE, code=4)
    assert read_json("audit/rescoring.json")["verdict"] == "tampered"


def test_a_board_survives_git_with_line_ending_conversion():
    git = "git -c user.name=a -c user.email=a@example.org -c core.autocrlf=true"
    shell(f"cd board && {git} init -q && {git} add . && {git} commit -qm board && {git} clone -q . ../clone")
    assert emma_json("ledger verify clone") == emma_json("ledger verify board")
    assert emma_json("rescore submission --data data --board clone --by bo -o audit")["verdict"] == "agree"


def test_a_board_is_not_started_among_other_files():
    assert "empty folder" in emma("score submission --data data --board run", code=3).stderr
