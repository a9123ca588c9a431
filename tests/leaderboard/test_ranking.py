"""Ranks, ties, and rows that repeat another's predictions."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from emma.leaderboard.ranking import mark_repeats, ranked
from emma.leaderboard.wording import not_apart_text, rank_text, repeat_notes
from emma.schemas.board import LeaderboardRow, LedgerEntry
from forgery import rewrite
from support import emma, emma_json


def row(name, average=0.5, interval=None, **fields):
    fields = {"task_scores": {}, "data_release_hash": "one", "sim_real_gap": None} | fields
    known = {"model": name, "submission_id": name, "ood_avg": average, "ood_avg_interval": interval}
    return LeaderboardRow(rank=0, submitter="ada", **known, **fields)


@pytest.mark.parametrize("seed", range(5))
def test_ranks_and_overlaps_are_those_of_comparing_every_pair(seed):
    draws = np.random.default_rng(seed).integers(0, [25, 4, 4], (40, 3)).tolist()
    rows = ranked([row(str(n), mid, (mid - down, mid + up)) for n, (mid, down, up) in enumerate(draws)])
    for own in rows:
        others, (low, high) = [other for other in rows if other is not own], own.ood_avg_interval
        near = {o.rank for o in others if o.ood_avg_interval[0] <= high and low <= o.ood_avg_interval[1]}
        assert own.rank == 1 + sum(other.ood_avg > own.ood_avg for other in others)
        assert (own.not_apart_from, own.not_apart_count) == (sorted(near), len(near))
        assert own.tied == any(other.ood_avg == own.ood_avg for other in others)


def test_a_tie_reads_as_one_and_many_ranks_are_counted():
    first, _, third = ranked([row("a", 0.5), row("b", 0.5), row("c", 0.4)])
    assert [(rank_text(own), not_apart_text(own)) for own in (first, third)] == [
        ("1 (tied)", "3"),
        ("3", "1"),
    ]
    best = ranked([row(str(n), n) for n in range(30)], most_listed=4)[0]
    assert (best.not_apart_from, not_apart_text(best)) == ([2, 3, 29, 30], "29 ranks from 2 to 30")


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_another_row_s_bundles_under_a_new_name_say_so(chain, is_rewritten):
    shutil.copytree("bundles", "taken")
    if is_rewritten:
        rewrite("taken", lambda table: table.take(np.arange(len(table))[::-1].copy()), compression="snappy")
    note = "same predictions as tiny by ada"
    assert note in emma("submit taken --name mine --submitter bo -o s --data data --board board").stderr
    original, copy = emma_json("leaderboard board")
    assert original["same_predictions"] == {}
    assert copy["same_predictions"] == dict.fromkeys(copy["task_scores"], original["submission_id"])
    emma("report board -o page.html")
    texts = [emma(f"leaderboard board --format {form}").stdout for form in ("table", "markdown", "latex")]
    for text in (*texts, Path("page.html").read_text()):
        assert (text.count(note), text.count("no rank, since an earlier row")) == (1, 1)
    sql = "SELECT same_predictions FROM leaderboard WHERE model = 'mine'"
    assert emma_json("query {} board", sql) == [{"same_predictions": [original["submission_id"]]}]


def notes(*rows):
    mark_repeats([(own, LedgerEntry.model_construct(files={}), None) for own in rows])
    return repeat_notes(rows[-1], {own.submission_id: own for own in rows})


def test_a_repeat_of_one_task_names_it_and_a_mere_tie_is_no_repeat():
    one = {"task_scores": {"x": 0.7, "y": 0.5}, "task_intervals": {"x": (0.6, 0.8), "y": (0.5, 0.5)}}
    assert notes(row("a", **one), row("b", **one), row("c", **one)) == ["same predictions as a by ada on x"]
    assert notes(row("a", **one), row("b", **one, data_release_hash="two")) == []
    assert notes(row("a", **one, rounded=True), row("b", **one, rounded=True)) == []
    perfect = {"task_scores": {"x": 0.999}, "task_intervals": {"x": (0.996, 1)}}
    assert notes(row("a", **perfect), row("b", **perfect)) == []
    sealed = one | {"rounded": True, "run_ids": ["run-1"]}
    assert notes(row("a", **sealed), row("b", **sealed)) == ["same predictions as a by ada"]
