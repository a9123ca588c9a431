"""Notes, withdrawals, and rows that repeat a backbone."""

from pathlib import Path

import pytest

from emma.datasets import generate
from emma.harness import evaluate
from support import TINY, contents, emma, emma_json, read_json, small_recipe

pytestmark = pytest.mark.usefixtures("chain")


def post(run, name, submitter="bo", data="data"):
    emma("write {} -o b", run)
    line = "submit b --name {} --submitter {} -o s-{} --data {} --board board"
    return emma_json(line, name, submitter, submitter, data)["submission_id"]


def rows():
    return {row["submission_id"]: row for row in emma_json("leaderboard board")}


def test_a_withdrawn_row_loses_its_rank_and_stays_in_the_ledger_with_its_reason():
    first, second = read_json("submission/submission.json")["submission_id"], post("run", "copy")
    ledger = Path("board/ledger.jsonl").read_bytes()
    emma("board withdraw {} --board board --reason 'Wrong weights.'", first[4:10])
    assert Path("board/ledger.jsonl").read_bytes().startswith(ledger)
    found = [(name, row["rank"], row["tied"], row["withdrawn"]) for name, row in rows().items()]
    assert found == [(second, 0, False, None), (first, 0, False, "Wrong weights.")]
    emma("report board -o page.html")
    for text in (emma("leaderboard board").stdout, Path("page.html").read_text()):
        assert "withdrawn: Wrong weights." in text
    assert emma_json("query 'SELECT withdrawn FROM leaderboard WHERE rank IS NULL OFFSET 1' board") == [
        {"withdrawn": "Wrong weights."}
    ]
    before = contents("board")
    emma("board withdraw {} --board board --reason 'Wrong weights.'", first)
    assert "already withdrawn" in emma("board withdraw {} --board board --reason Other", first, code=5).stderr
    assert "withdrawn" in emma("score submission --data data --board board").stdout
    assert contents("board") == before
    assert emma_json("rescore submission --data data --board board --by bo -o audit")["verdict"] == "agree"


def test_notes_stand_beside_a_row_that_keeps_its_rank():
    (name,) = rows()
    for reason in ("One.", "=Two.", "One."):
        emma("board note {} --board board --reason {}", name, reason)
    assert (rows()[name]["rank"], rows()[name]["steward_notes"]) == (1, ["One.", "=Two."])
    assert "steward's note: One." in emma("leaderboard board").stdout
    for arguments in ("sub-000000 --reason a", f"{name[:8]} --reason a", f"{name} --reason ' '"):
        emma(f"board note {arguments} --board board", code=3)


def test_a_row_with_anothers_fingerprint_says_so_unless_it_is_that_model_on_another_release():
    (first,) = rows()
    evaluate(TINY, "data", ["E-LOC-AOA"], seed=1).save("reseeded")
    evaluate(TINY, generate(small_recipe(dev=40), "other"), secondary=False).save("elsewhere")
    emma("eval --data data --backbone {} --option gain=2 --task E-LOC-AOA -o louder", TINY)
    expected = {
        first: None,
        post("reseeded", "tiny", "ada"): first,
        post("elsewhere", "tiny", "ada", "other"): None,
        post("louder", "louder"): None,
    }
    assert {name: row["same_backbone"] for name, row in rows().items()} == expected
    evaluate(TINY, generate(small_recipe(dev=30), "third"), secondary=False).save("renamed")
    renamed = post("renamed", "mine", "bo", "third")
    assert rows()[renamed]["same_backbone"] == first
    assert "same fingerprint as tiny by ada" in emma("leaderboard board").stdout
