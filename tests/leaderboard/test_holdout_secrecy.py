"""Nothing that a submitter can observe depends on the labels, but the score of a counted attempt."""

import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from emma.datasets import Release
from emma.datasets.shards import Shard, hash_columns
from emma.leaderboard import SigningKey
from emma.primitives import Split
from emma.schemas import Submission
from forgery import entries, sha256
from sealing import COUNT, SCORE, submit
from support import contents, edit_cell, emma, flip_byte, seeded

pytestmark = pytest.mark.usefixtures("sealed")

LOS = "E-LOC-LOS"
SCORES = ("task_scores", "task_intervals", "ood_avg", "ood_avg_interval", "tracks")


def relabel(vault):
    """Deal the labels to other scenes, and make every flag true."""
    release = Release.open(vault)
    (shard,) = release.shards("EMMA-LOC-mini", Split.HOLDOUT)
    table = pq.read_table(shard.path)
    changed = {
        "label__aoa_deg": table["label__aoa_deg"].to_pylist()[::-1],
        "label__los_flag": ["true"] * COUNT,
    }
    for name, cells in changed.items():
        table = table.set_column(table.column_names.index(name), table.field(name), [cells])
    pq.write_table(table, shard.path, row_group_size=32)
    release.stored.holdout["EMMA-LOC-mini"] = hash_columns([shard])
    release.stored.save(Path(vault))


def rewritten(folder, submission, change):
    bundle = next(item for item in submission.prediction_bundles if item.task_id == LOS)
    pq.write_table(change(pq.read_table(folder / bundle.rows)), folder / bundle.rows)
    text = submission.to_bytes().decode().replace(bundle.prediction_bundle_hash, sha256(folder / bundle.rows))
    return Submission.parse(text.encode(), "forged")


def forge(folder, name, signer, flags, stated, damage, is_mended):
    """A submission that predicts `flags` for line of sight, and claims the score `stated`."""
    shutil.copytree("submission", folder)

    def predict(table):
        cells = np.resize(flags, COUNT).tolist()
        table = table.set_column(1, table.field(1), [cells]).set_column(2, table.field(2), [cells])
        return table.slice(1) if damage == "short" else table

    submission = rewritten(folder, Submission.load(folder), predict)
    submission.model_name = name
    (run,) = submission.runs
    run.task_metrics = {} if stated is None else {LOS: stated}
    key = signer and SigningKey.load(f"{signer}.key")
    submission.submitter, submission.signer = signer or "guest", key and key.public
    if is_mended:
        run.run_id = run.compute_id()
        submission.submission_id = submission.compute_id()
    submission.signature = key and key.sign("submission", submission.content_hash)
    submission.save(folder)
    if damage == "flipped":
        flip_byte(folder / f"{LOS}.parquet")


def observed(world, folder):
    """Exit code, messages, ledger and receipt, without scores, times, and the hashes that cover them."""
    receipt = Path("new-receipt.json")
    receipt.unlink(missing_ok=True)
    for name in ("vault", "board"):
        Path(name).symlink_to(f"{world}/{name}")
    result = emma(f"{SCORE} --receipt {receipt}", folder, code=range(7))
    for name in ("vault", "board"):
        Path(name).unlink()
    ledger = entries(f"{world}/board")
    for entry in ledger:
        entry.update(
            timestamp=None, hash=None, previous=None, signature=None, withheld=list(entry["withheld"])
        )
        entry["body"].get("row", {}).update(dict.fromkeys(SCORES))
    said = re.sub(r"sha256:\w+|rank \d+|-?[\d.]+ \[.*?\]", "", result.stdout)
    return result.exit_code, said, result.stderr, receipt.exists(), ledger


ATTEMPTS = st.fixed_dictionaries(
    {
        "name": st.sampled_from("ab"),
        "signer": st.sampled_from(["guest"] * 4 + ["lab", "stranger", None]),
        "flags": st.sampled_from([["true"], ["false"], ["true", "false"], ["true"], ["perhaps"]]),
        # A constant scores 0.5 on one holdout, and 0 or 1 on the other: each guess is right on just one.
        "stated": st.sampled_from([None, None, None, 0.5, 1.0, 0.0]),
        "damage": st.sampled_from([None] * 6 + ["short", "flipped"]),
        "is_mended": st.sampled_from([True] * 7 + [False]),
    }
)
SOUND = {"name": "a", "signer": "guest", "flags": ["true"], "stated": None, "damage": None, "is_mended": True}
EACH_OUTCOME = [
    SOUND | change
    for change in (
        *({"stated": guess} for guess in (0.5, 1.0)),
        *({"signer": signer} for signer in ("lab", "stranger")),
        *({"damage": damage} for damage in ("short", "flipped")),
        {"flags": ["perhaps"]},
        {},
        {"flags": ["false"]},
        {"name": "b"},
    )
]


def test_two_holdouts_that_differ_in_their_labels_answer_alike(monkeypatch):
    # A real commitment would give each holdout another release hash, and so other submissions.
    sealed = Release.open("vault").manifest.datasets[0].recipe.splits[Split.HOLDOUT]
    monkeypatch.setattr("emma.datasets.release.commitment", lambda *_: sealed.commitment)
    Path("original").mkdir()
    for name in ("vault", "board"):
        shutil.move(name, "original")
    outcomes, differing = set(), []

    @seeded(6)
    @example(EACH_OUTCOME)
    @given(st.lists(ATTEMPTS, min_size=3, max_size=5))
    def answer_alike(attempts):
        for world in ("one", "other"):
            shutil.rmtree(world, ignore_errors=True)
            shutil.copytree("original", world)
        relabel("other/vault")
        for attempt in attempts:
            shutil.rmtree("attempt", ignore_errors=True)
            forge(Path("attempt"), **attempt)
            first = observed("one", "attempt")
            assert first == observed("other", "attempt")
            said = re.sub(r"warning: .* has the same .*, and its row says so\.\n", "", first[2])
            outcomes.add(said.partition(":")[0])
        rows = [
            [e["body"]["row"] for e in entries(f"{w}/board") if e["kind"] == "score"]
            for w in ("one", "other")
        ]
        differing.append(rows[0] != rows[1])

    answer_alike()
    assert any(differing)
    assert outcomes >= {"", "PolicyError", "PreRegistrationError", "IntegrityError", "PredictionSchemaError"}


def test_a_refusal_reads_nothing_but_the_ids(monkeypatch):
    for name in ("second", "third"):
        emma(SCORE, submit(name, name=name))
    forge(Path("guess"), "guess", "guest", ["true"], 0.5, None, True)
    read, original = set(), Shard.read
    monkeypatch.setattr(
        Shard, "read", lambda shard, columns: read.update(columns) or original(shard, columns)
    )
    assert "states no scores" in emma(SCORE, "guess", code=5).stderr
    assert "QuotaError" in emma(SCORE, submit("fourth", name="fourth"), code=5).stderr
    assert read == {"scene_id"}


def another_vault():
    shutil.rmtree("vault")
    emma("steward seal recipe.yaml --key steward.key --public d --sealed vault --board b --count 4")


HOLDOUT = Path("vault/EMMA-LOC-mini/holdout-00000.parquet")
STEWARDS_FAULTS = {
    "another vault": another_vault,
    "the public data": lambda: (shutil.rmtree("vault"), shutil.copytree("data", "vault")),
    "a missing shard": HOLDOUT.unlink,
    "a cut shard": lambda: HOLDOUT.write_bytes(HOLDOUT.read_bytes()[:999]),
    "a changed id": lambda: edit_cell(HOLDOUT, "scene_id", "0"),
    "a changed label": lambda: edit_cell(HOLDOUT, "label__aoa_deg", 0.0),
    "changed metadata": lambda: edit_cell(HOLDOUT, "metadata", "{}"),
}


@pytest.mark.parametrize("fault", STEWARDS_FAULTS)
def test_a_fault_on_the_stewards_side_records_nothing(fault):
    before = contents("board")
    STEWARDS_FAULTS[fault]()
    emma(SCORE, submit("new", name="new"), code=(4, 5))
    assert contents("board") == before


def test_the_wrong_release_on_an_open_board_records_nothing(finished_chain):
    shutil.copytree(finished_chain, "open")
    before = contents("open/board")
    emma("submit open/bundles --name new --submitter ada -o new")
    assert "Nothing was recorded" in emma("score new --data data --board open/board", code=4).stderr
    assert contents("open/board") == before
