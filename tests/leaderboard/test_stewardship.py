"""What can go wrong in the life of a board, and the way on from each."""

import shutil
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from emma.datasets import dump_recipe
from emma.harness import load_backbone
from emma.leaderboard.steward import preregister
from emma.schemas import ReplayLog, RunManifest
from forgery import entries, restate
from sealing import SCORE, prereg, submit
from support import (
    MODELS,
    ROOT,
    TINY,
    contents,
    edit_json,
    emma,
    emma_json,
    read_json,
    shell,
    small_recipe,
    write,
)

pytestmark = pytest.mark.usefixtures("sealed")

GIT = "git -c user.name=a -c user.email=a@example.org"
CLOSE = "steward close --sealed vault --board board --key {}.key"
RESCORE = "rescore submission --data vault --board board -o audit"
REPLAY = "replay submission --data data --blind blind -o replay --backbone"
ATTEST = "steward attest replay --board board --key second.key"
REKEY = "steward rekey --board board"


def row():
    return emma_json("leaderboard board")[0]


def test_on_a_signed_board_the_key_names_the_checker():
    assert "goes under that name" in emma(f"{RESCORE} --by second --key steward.key").stderr
    assert row()["rescored_by"] == ["steward"] == [read_json("audit/rescoring.json")["scored_by"]]
    emma(f"{RESCORE} --key second.key -o second")
    assert row()["rescored_by"] == ["steward", "second"]
    emma(RESCORE, code=2)


@pytest.mark.parametrize("other_bytes", [False, True])
def test_scoring_again_brings_back_what_a_restored_vault_lacks(monkeypatch, other_bytes):
    withheld, count = contents("vault/withheld"), len(entries("board"))
    shutil.rmtree("vault/withheld")
    assert "restores it" in emma(CLOSE, "steward", code=3).stderr
    if other_bytes:
        monkeypatch.setattr(pq, "write_table", partial(pq.write_table, compression="none"))
    assert not emma_json(SCORE, "submission")["is_new"]
    assert (contents("vault/withheld") != withheld) == other_bytes == (len(entries("board")) > count)
    assert row()["attempts"] == 1
    emma(f"{RESCORE} --by second")
    emma(CLOSE, "steward")
    assert list(emma_json("audit board --data data -o public")["verdicts"].values()) == ["agree"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda receipt: receipt["body"]["row"].update(ood_avg=0.99),
        lambda receipt: receipt.update(signature=None),
        lambda receipt: receipt.update(index=1),
    ],
)
def test_an_edited_receipt_does_not_verify(edit):
    edit_json("receipt.json", edit)
    assert "receipt was altered" in emma("ledger verify board --expect-head receipt.json", code=4).stderr


@pytest.mark.parametrize(
    ("backbone", "code", "problem"),
    [(f"{TINY} --option gain=2", 4, "other options"), (f"{MODELS}:Absent", 3, "did not run")],
)
def test_a_failed_replay_is_posted_and_unranks_the_row_until_one_passes(backbone, code, problem):
    assert row()["rank"] == 1
    emma(f"{REPLAY} {backbone}", code=code)
    assert problem in emma(ATTEST).stdout
    assert (row()["rank"], row()["disputed_by"]) == (0, ["second"])
    assert "unranked" in emma("leaderboard board").stdout
    emma(f"{REPLAY} {TINY}")
    emma(ATTEST)
    assert (row()["rank"], row()["disputed_by"], row()["replayed_by"]) == (1, [], ["second"])


def test_sealing_again_with_another_count_is_refused():
    seal = "steward seal recipe.yaml --key steward.key --public d --sealed v --board b"
    first = emma_json(f"{seal} --count 20")
    for other in ("--count 200", ""):
        assert "holds 20 scenes" in emma(f"{seal} {other}", code=3).stderr
    shutil.rmtree("d")
    assert emma_json(f"{seal} --count 20") == first


@pytest.mark.parametrize("root", [".", "board"])
def test_a_board_verifies_in_a_clone_whatever_rules_its_repository_has(root):
    Path("repository").mkdir()
    write(f"{root}/.gitattributes", "* text=auto eol=crlf")
    write(f"{root}/.gitignore", "*.log\n*.parquet\n*.key\nrelease/\nscores\n")
    shutil.copy("steward.key", "board/secret.key")
    emma(f"{RESCORE} --key second.key")
    emma(CLOSE, "steward")
    shell(f"cd {root} && {GIT} init -q && {GIT} add . && {GIT} commit -qm a")
    shell(f"{GIT} clone -q {root} repository")
    clone = Path("repository", "board" if root == "." else "")
    assert emma_json("ledger verify {}", clone) == emma_json("ledger verify board")
    assert not (clone / "secret.key").exists()


@pytest.mark.parametrize("merge", ["text", "union"])
def test_two_clones_that_both_grew_are_told_so(merge):
    shell(f"cd board && {GIT} init -q && {GIT} add . && {GIT} commit -qm a && {GIT} clone -q . ../clone")
    write("clone/.git/info/attributes", f"ledger.jsonl merge={merge}")
    for board in ("board", "clone"):
        emma("score {} --data vault --board {} --key steward.key", submit(f"s-{board}", name=board), board)
        shell(f"cd {board} && {GIT} add . && {GIT} commit -qm b")
    shell(f"cd clone && {GIT} pull --no-rebase --no-edit", code=int(merge == "text"))
    message = emma("leaderboard clone", code=4).stderr
    assert "both grew" in message and "fresh clone" in message


def test_a_members_new_key_keeps_the_quota_and_the_preregistration():
    for name in ("guest2", "lab2"):
        emma("steward keygen -o {}.key", name)
    change = f"{REKEY} --member guest=guest2.key.pub --member lab=lab2.key.pub --key second.key"
    assert emma_json(change) == emma_json(change)
    assert "not on it" in emma(SCORE, submit("old", name="old"), code=5).stderr
    for name, code in (("two", 0), ("three", 0), ("four", 5)):
        emma(SCORE, submit(name, key="guest2", name=name), code=code)
    assert "needs a pre-registration" in emma(SCORE, submit("bare", "lab", "lab2"), code=5).stderr
    assert emma_json(SCORE, submit("own", "lab", "lab2", extra=prereg("prereg")))["row"]["operator"]
    emma("ledger verify board --trust steward.key.pub --trust second.key.pub")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--member guest=stranger.key.pub --key guest.key", "Only a steward"),
        ("--member third=stranger.key.pub --key steward.key", "steward admit"),
        ("--steward third=stranger.key.pub --key steward.key", "none can be added"),
        ("--member guest=lab.key.pub --key steward.key", "is or was"),
        ("--member lab=second.key.pub --key steward.key", "cannot also be a steward"),
        ("--steward second=lab.key.pub --key steward.key", "cannot also be a steward"),
        ("--member guest=stranger.key.pub --sealed vault", "only a steward's key"),
    ],
)
def test_a_key_change_keeps_the_rules(arguments, cause):
    before = contents("board")
    assert cause in emma(f"{REKEY} {arguments}", code=5).stderr
    assert contents("board") == before


@pytest.mark.parametrize("signer", ["--key second.key", "--sealed vault"])
def test_a_steward_who_lost_a_key_goes_on_with_a_new_one(signer):
    emma(f"{RESCORE} --key steward.key")
    emma(f"{REKEY} --steward steward=stranger.key.pub {signer}")
    emma(CLOSE, "steward", code=5)
    emma(CLOSE, "stranger")
    assert row()["rescored_by"] == ["steward"]
    verify = "ledger verify board --trust steward.key.pub --trust second.key.pub"
    emma(verify, code=4)
    emma(f"{verify} --trust stranger.key.pub")
    emma(f"{REKEY} --steward second=guest.key.pub --sealed vault", code=5)  # Its secret is public by now.


@pytest.mark.parametrize("is_honest", [True, False])
def test_a_preregistration_of_the_first_scheme_is_honoured_and_checked(is_honest):
    # What `emma backbone check classical` printed at format version 1.
    first = RunManifest.load(ROOT / "tests/formats/v1/run").backbone
    assert first.scheme == "fingerprint-1"
    places = "--sealed v --board b --key steward.key"
    write("few.yaml", dump_recipe(small_recipe(train=12, dev=12)))
    emma(f"steward seal few.yaml --public d {places} --member lab.key.pub --operator lab")
    declared, _ = preregister("b", identity=first, seed=0, model_arch="", training_config="", key="lab.key")
    emma(f"steward unseal {places} -o blind")
    classical = "classical --option grid=false --option antennas=null"  # Its defaults at that time.
    model = "--data d --blind blind --backbone " + (classical if is_honest else "random-cnn")
    emma(f"predict {model} --task E-LOC-AOA -o run")
    assert load_backbone("classical").identity.fingerprint != first.fingerprint
    if not is_honest:
        restate(
            "run/run.json",
            lambda run: run.backbone.other_fingerprints.update({"fingerprint-1": first.fingerprint}),
        )
    emma("write run -o bundles")
    emma(
        "score {} --data v --board b --key steward.key", submit("s", "lab", extra=f"--prereg {declared.hash}")
    )
    emma(f"replay s {model} -o replay")
    assert emma_json("steward attest replay --board b --key steward.key")["agrees"] == is_honest
    if is_honest:
        ReplayLog.load("replay").model_copy(update={"fingerprint_unchecked": True}).save(Path("replay"))
        assert "cannot show" in emma("steward attest replay --board b --key steward.key", code=3).stderr
