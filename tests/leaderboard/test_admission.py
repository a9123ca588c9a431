"""A sealed board gains members."""

from pathlib import Path

import pytest

from forgery import entries, rechain, store
from sealing import SCORE, submit
from support import contents, emma, emma_json

pytestmark = pytest.mark.usefixtures("sealed")
ADMIT = "steward admit --board board --key steward.key --member stranger.key.pub"


def test_a_new_member_may_submit_from_a_signed_entry_on():
    emma(SCORE, submit("new", "stranger"), code=5)
    receipt = emma_json(ADMIT)["receipt"]
    assert receipt["signer"] == Path("steward.key.pub").read_text().strip()
    assert emma_json(ADMIT)["receipt"] == receipt
    emma(SCORE, "new")
    assert {row["submitter"] for row in emma_json("leaderboard board")} == {"guest", "stranger"}
    emma("ledger verify board --trust steward.key.pub")


def test_a_new_operator_still_needs_a_timely_preregistration():
    emma(f"{ADMIT} --operator stranger")
    assert "pre-registration" in emma(SCORE, submit("new", "stranger"), code=5).stderr


def test_an_admission_is_refused_and_changes_nothing():
    before = contents("board")
    for arguments, cause in {
        "--member stranger.key.pub --key guest.key": "Only a steward",
        "--member guest=stranger.key.pub --key steward.key": "on the roster already",
        "--member again=guest.key.pub --key steward.key": "is or was a member's",
        "--member a=stranger.key.pub --member b=stranger.key.pub --key steward.key": "is or was a member's",
        "--member second.key.pub --operator second --key steward.key": "cannot also be a steward",
        "--member stranger.key.pub --operator guest --key steward.key": "not among the new members",
    }.items():
        assert cause in emma(f"steward admit --board board {arguments}", code=5).stderr
    assert contents("board") == before
    emma("steward close --sealed vault --board board --key steward.key")
    assert "closed" in emma(ADMIT, code=5).stderr


def test_an_unsigned_admission_or_withdrawal_breaks_the_ledger():
    name = emma_json("leaderboard board")[0]["submission_id"]
    emma("board withdraw {} --board board --reason mine", name, code=5)
    for line in (ADMIT, f"board withdraw {name} --board board --reason mine --key steward.key"):
        emma(line)
        honest = entries("board")
        store(
            "board",
            [
                *honest[:-1],
                rechain([*entries("board")[:-1], honest[-1] | {"signer": None}])[-1] | {"signature": None},
            ],
        )
        assert "Only a steward" in emma("ledger verify board", code=4).stderr
        store("board", honest)
