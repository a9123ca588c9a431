"""The order of imported classes, and scoring thousands of them."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

import capture_files as rec
from emma.datasets import import_captures
from emma.harness.folds import task_folds
from emma.metrics import BalancedAccuracy, intervals
from emma.tasks.measures import measure
from emma.tasks.registry import build_task
from support import emma, write

WRITE = "write --predictions {} --data real --regime from-scratch -o out"


def imported(label, **task):
    numbers = np.arange(24)
    np.savez("x.npz", x=rec.samples(24, 8), y=np.eye(12)[numbers % 12], g=numbers // 12)
    return import_captures(
        "x.npz", "real", window=8, variable="x", columns={label: "y", "group": "g"}, **task
    )


def write_indices(task, code=0, spell=lambda task, indices: indices):
    rows = [
        f"{scene},{fold.name},{index}"
        for fold in task_folds("real", task)
        for scene, index in zip(
            fold.test.scene_ids, spell(fold.task, fold.task.targets(fold.test)), strict=True
        )
    ]
    return emma(WRITE, write(f"{task}.csv", "\n".join(["scene_id,fold,prediction", *rows])), code=code)


@pytest.mark.parametrize(("task", "option"), [("transmitter", "classify"), ("E-ID-FP", "tasks")])
def test_integer_classes_of_a_new_import_are_their_own_indices(task, option):
    assert imported("transmitter", **{option: task}).plan(task).classes == [str(n) for n in range(12)]
    result = write_indices(task)
    assert "balanced accuracy 1.000" in result.stdout and "has index" not in result.stderr
    emma("verify real")


def test_a_release_stored_in_text_order_verifies_and_takes_names_but_not_indices():
    with patch("emma.datasets.planning.class_order", sorted):
        assert imported("device", classify="device").plan("device").classes[:4] == ["0", "1", "10", "11"]
    emma("verify real")
    assert "The class '10' has index 2" in write_indices("device", code=3).stderr
    named = write_indices("device", spell=lambda task, indices: task.cells(indices))
    assert "balanced accuracy 1.000" in named.stdout


def guesses(classes):
    rng = np.random.default_rng(0)
    true = np.arange(2 * classes) % classes
    guessed = np.where(rng.random(len(true)) < 0.7, true, rng.permutation(true))
    return guessed.astype(str).astype(object), true.astype(str).astype(object)


@pytest.mark.parametrize("units", [None, np.arange(600) // 7])
def test_sparse_statistics_give_the_same_bits_as_the_metrics_own(units):
    metric, scores = BalancedAccuracy(), measure(build_task("E-ID-FP"), *guesses(300))
    totals = intervals.unit_totals(metric.statistics(*guesses(300)), units)
    assert scores.of() == metric.compute(*guesses(300))
    assert np.array_equal(scores.replicates(units, "s"), intervals.resample(metric, totals, "s"))


def test_thousands_of_classes_are_scored_in_little_memory():
    guessed, true = guesses(4096)
    tracemalloc.start()
    scores = measure(build_task("E-ID-FP"), guessed, true)
    scores.replicates(np.arange(len(true)) % 5, "s")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert scores.of() == pytest.approx(balanced_accuracy_score(true.astype(int), guessed.astype(int)))
