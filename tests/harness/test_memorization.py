"""The test of whether a backbone was trained on the train labels."""

import numpy as np
import pytest
from scipy.stats import binom, hypergeom

from emma.datasets import Release, generate
from emma.harness import evaluate, replay
from emma.metrics.permutation import permutation_p
from emma.schemas.run import Memorization
from models import Tiny
from simulated_memorization import TASKS, honest_runs, marked_runs, trained_on_labels
from support import small_recipe

LOS, AOA = "E-LOC-LOS", "E-LOC-AOA"


@pytest.fixture(scope="module")
def data(once):
    return Release.open(
        once("memorized", lambda: generate(small_recipe(dev=120, samples=64), "data")) / "data"
    )


@pytest.fixture(scope="module")
def leaky(data):
    return dict(trained_on_labels(data, AOA, [100]))[100]


def test_with_single_scenes_in_one_stratum_it_is_fishers_exact_test():
    hits, is_train = np.repeat([1.0, 0, 1, 0], [16, 4, 7, 13]), np.arange(40) < 20
    p = permutation_p(hits, is_train, np.arange(40), np.zeros(40), 10_000, seed=0)
    assert p == pytest.approx(hypergeom.sf(15, 40, 23, 20), rel=0.5)


def test_a_recording_counts_once_however_many_scenes_it_has():
    units = np.repeat(np.arange(4), 50)
    p = permutation_p((units < 2) * 1.0, units < 2, units, np.zeros(200), 10_000, seed=0)
    assert p == pytest.approx(1 / 6, rel=0.5)


def test_an_easy_class_that_is_commoner_in_train_is_no_evidence():
    is_easy, is_train = np.arange(200) < 100, np.arange(200) % 100 < np.repeat([90, 10], 100)
    assert permutation_p(is_easy * 1.0, is_train, np.arange(200), is_easy, 1000, seed=0) == 1


def test_honest_runs_are_seldom_marked_and_their_p_values_are_uniform():
    p_values = honest_runs(100, recordings=60)
    assert marked_runs(p_values) <= binom.ppf(0.99, 100, 0.005)
    assert np.mean(p_values / TASKS <= 0.1) == pytest.approx(0.1, abs=0.04)


def test_a_backbone_that_was_trained_on_the_train_labels_is_marked_whatever_else_is_run(data, leaky):
    run = evaluate(leaky, data, quick=True).manifest
    test = run.memorization[AOA]
    assert test.memorized
    assert test.train > test.dev == pytest.approx(run.scores.results[AOA].normalized)
    assert evaluate(leaky, data, [AOA], quick=True, secondary=False).manifest.memorization == {AOA: test}


def test_an_honest_backbone_is_tested_and_not_marked(data):
    tests = evaluate(Tiny(), data, secondary=False).manifest.memorization
    assert {task: (own.memorized, own.left_out) for task, own in tests.items()} == dict.fromkeys(
        (AOA, LOS), (False, None)
    )


@pytest.mark.parametrize("edited", [None, {}, {AOA: Memorization(p=0.5)}])
def test_a_replay_finds_the_mark_and_fails_if_it_was_edited_away(data, leaky, edited):
    run = evaluate(leaky, data, [AOA], secondary=False)
    (run if edited is None else run.adding({}, memorization=edited)).save("run")
    log = replay("run", leaky, data)
    assert (log.memorized, log.agrees) == ([AOA], edited is None)
