"""The test of whether a backbone was trained on the train labels."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import binom, hypergeom

from emma.datasets import Release, generate, load_recipe
from emma.harness import evaluate, replay
from emma.harness.memorization import LEVEL, _why_not_at_random
from emma.metrics.permutation import permutation_p
from emma.recordings.catalog import datasets
from emma.schemas.run import Memorization, RunManifest
from models import Tiny
from simulated_memorization import TASKS, honest_runs, marked_runs, trained_on_labels
from support import emma, read_json, small_recipe, write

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


def test_a_run_from_before_the_test_still_agrees_and_its_replay_has_the_mark(data, leaky):
    run = evaluate(leaky, data, [AOA], secondary=False)
    run.adding({}, memorization={}, scores=None, inputs={}).save("run")
    assert read_json("run/run.json")["format_version"] < 4
    log = replay("run", leaky, data)
    assert (log.memorized, log.bit_exact) == ([AOA], True)


def test_predictions_of_a_holdout_are_tested_on_the_public_splits(sealed):
    tests = RunManifest.open("run").memorization
    assert all(test.p > LEVEL for test in tests.values())
    assert set(tests) == {AOA, LOS}


def test_text_and_tasks_without_a_held_out_group_are_left_out(every_task):
    tests = RunManifest.open(every_task / "run").memorization
    reasons = {task: test.left_out for task, test in tests.items() if test.p is None}
    assert reasons.keys() == {"E-ID-AMC", "E-S2T-CAP", "E-S2T-QA"}
    assert "holds out no group" in reasons["E-ID-AMC"]


class Spectrum:
    def encode(self, iq):
        return torch.fft.fft(torch.complex(iq[0, 0], iq[0, 1])).abs()


@pytest.fixture
def easier_train():
    """An import whose dev recordings are much noisier, as those of another session may be."""
    rng, lines = np.random.default_rng(0), ["path,group,split,tone"]
    for number, (group, split, tone, _) in enumerate(product("ab", ("train", "dev"), (1, 2), range(10))):
        noise = rng.normal(0, 0.1 if split == "train" else 20, (16, 2)) @ [1, 1j]
        np.save(f"{number}.npy", (np.exp(2j * np.pi * tone * np.arange(16) / 16) + noise).astype("c8") / 100)
        lines.append(f"{number}.npy,{group},{split},t{tone}")
    write("index.csv", "\n".join(lines))
    emma("import index.csv --classify tone --window 16 -o data")
    return Release.open("data")


def test_an_import_is_left_out_so_that_an_easier_train_split_marks_nothing(easier_train):
    (test,) = evaluate(Spectrum(), easier_train, quick=True).manifest.memorization.values()
    assert not test.memorized and "not known to be split at random" in test.left_out


@pytest.mark.parametrize(("name", "is_tested"), [("ft8-snr", True), ("wifi-activity", False)])
def test_an_archive_is_tested_only_if_it_says_that_it_was_split_at_random(easier_train, name, is_tested):
    entry = easier_train.manifest.datasets[0].model_copy(update={"dataset_id": name})
    assert _why_not_at_random(entry)  # An import that only shares the name.
    entry.capture.source = datasets()[name].source.address
    assert (_why_not_at_random(entry) is None) == is_tested


def test_an_easier_train_split_would_be_marked_if_it_were_tested(easier_train, monkeypatch):
    monkeypatch.setattr("emma.harness.memorization._why_not_at_random", lambda entry: None)
    (test,) = evaluate(Spectrum(), easier_train, quick=True).manifest.memorization.values()
    assert test.memorized


def test_scenes_of_sites_are_left_out(data):
    entry = data.manifest.datasets[0].model_copy(update={"recipe": load_recipe("EMMA-LOC-mini-v0.3")})
    assert "own positions" in _why_not_at_random(entry)
