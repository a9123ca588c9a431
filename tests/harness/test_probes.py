"""Probes: heads, shots and layers from one pass."""

from itertools import product
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

from emma.datasets import EMMADataset, Release, generate
from emma.harness import Probes, evaluate
from emma.harness.probes import shot_numbers
from emma.readout.fitting import fit_head
from emma.readout.interface import LinearProbe, NeighbourProbe
from emma.schemas import RunManifest
from emma.scoring.probe_table import read_probes
from emma.targets.base import ProbeScenes
from emma.tasks import TaskRegistry
from stored_embeddings import STORED, Stored
from support import MODELS, TINY, brief_fits, emma, small_recipe

LAYERED = f"{MODELS}:Layered"


def test_one_command_gives_heads_by_layers_by_shots_and_encodes_each_scene_once(monkeypatch):
    generate(small_recipe(train=300, dev=300, snr_db=[10, 25]), "data")
    monkeypatch.setenv("ENCODE_LOG", "log")
    line = "eval --data data --backbone {} --task E-LOC-AOA --no-cache --batch-size 2 "
    emma(line + "-o plain", LAYERED)
    plain = Path("log").stat().st_size
    shown = emma(line + "--head linear --head knn --layer all --shots 5,all --repeats 2 -o run", LAYERED)
    # The checks and the cost take a few scenes besides.
    assert 600 < plain <= Path("log").stat().st_size - plain < 600 + 20
    rows = read_probes("run")
    draws = [(5, 0), (5, 1), (None, 0)]
    assert [(row.layer, row.head, (row.shots, row.repeat)) for row in rows] == list(
        product(["noise", "array"], ["linear", "knn"], draws)
    )
    assert all(row.normalized > 0.2 if row.layer == "array" else row.normalized < 0.05 for row in rows)
    assert "5-shot" in shown.stdout and "all labels" in shown.stdout
    # The ranked recipe reads the last layer, whatever is probed beside it.
    run = RunManifest.open("run")
    assert run.task_metrics == RunManifest.open("plain").task_metrics
    assert run.scores.results["E-LOC-AOA"].normalized > 0.2


def scikit_learn_score(task, head, shots, folder, release):
    """From `emma embed`'s file and the documented settings."""
    plan = release.plan(task)
    scenes = EMMADataset(release, plan.dataset_id, "all")
    table = pq.read_table(folder / f"{plan.dataset_id}.parquet").to_pydict()
    assert table["scene_id"] == scenes.scene_ids.tolist()
    features, is_train = np.array(table["embedding"]), np.array(table["split"]) == "train"
    bound = release.task(task)
    labels, groups, scores = bound.targets(scenes), scenes.column("environment"), []
    for fold in plan.folds["environment"]:
        fitted, scored = np.flatnonzero(is_train & (groups != fold)), ~is_train & (groups == fold)
        x = StandardScaler().fit(features[fitted]).transform(features)
        if shots:
            fitted = fitted[shot_numbers(bound, labels[fitted], fold, 0, release.content_hash) <= shots]
        if task == "E-LOC-AOA":
            model = (
                RidgeCV(np.logspace(-2, 5, 8))
                if head == "linear"
                else KNeighborsRegressor(weights="distance")
            )
            points = np.exp(1j * np.radians(labels))
            found = model.fit(x[fitted], np.c_[points.real, points.imag][fitted]).predict(x[scored]) @ [1, 1j]
            scores.append(np.abs(np.angle(found / points[scored], deg=True)).mean())
        else:
            linear = LogisticRegression(class_weight="balanced", max_iter=2000, tol=1e-6)
            model = linear if head == "linear" else KNeighborsClassifier(weights="distance")
            found = model.fit(x[fitted], labels[fitted]).predict(x[scored])
            scores.append(balanced_accuracy_score(labels[scored], found))
    return (fmean(scores) - plan.floor) / (plan.ceiling - plan.floor)


@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_probes_agree_with_scikit_learn(every_task):
    release, tasks = Release.open(every_task / "data"), ["E-LOC-AOA", "E-LOC-LOS", "E-ID-DRONE"]
    emma("embed --data {} --backbone {} --no-cache -o embeddings", release.folder, STORED)
    emma(
        "eval --data {} --backbone {} --no-cache --probes-only --head linear,knn --shots 5,all -o run"
        + "".join(f" --task {task}" for task in tasks),
        release.folder,
        STORED,
    )
    gaps = [
        abs(row.normalized - scikit_learn_score(row.task, row.head, row.shots, Path("embeddings"), release))
        for row in read_probes("run")
    ]
    assert len(gaps) == 12 and max(gaps) <= 0.01
    assert RunManifest.open("run").scores is None and not list(Path("run").glob("E-*"))


@pytest.mark.parametrize(
    ("task", "targets", "per_shot"),
    [
        ("E-LOC-LOS", np.arange(400) % 2, 2),
        ("E-LOC-AOA", np.linspace(-60, 60, 400), 10),
        ("E-LOC-AOA", (np.linspace(150, 210, 400) + 180) % 360 - 180, 10),
        ("E-S2T-CAP", np.zeros((400, 1, 3), int), 10),
    ],
)
def test_a_shot_is_a_scene_per_class_or_tenth_or_ten_scenes_of_text(task, targets, per_shot):
    task = TaskRegistry.get(task, "v0.2")
    numbers = shot_numbers(task, targets, "a", 0, "release")
    assert [(numbers <= shots).sum() for shots in (1, 5, 25)] == [per_shot, 5 * per_shot, 25 * per_shot]
    if per_shot == 10 and targets.ndim == 1:
        assert (np.flatnonzero(numbers == 1) // 40).tolist() == list(range(10))
    for other in (("b", 0, "release"), ("a", 1, "release"), ("a", 0, "other")):
        assert (shot_numbers(task, targets, *other) != numbers).any()


def test_draws_depend_on_neither_the_model_nor_the_seed_nor_the_other_shots(chain):
    emma("eval --data data --backbone {} --probes-only --shots 3 -o one", TINY)
    emma("eval --data data --backbone {} --option gain=4 --seed 7 --probes-only --shots 1,3 -o two", TINY)
    assert read_probes("one") == [row for row in read_probes("two") if row.shots == 3]


@brief_fits()
def test_the_recipe_with_few_shots_is_standardized_over_the_whole_fold(fitted):
    fits = []

    def recording(task, examples, *arguments, **options):
        fits.append((examples.inputs.numpy(), head := fit_head(task, examples, *arguments, **options)))
        return head

    with patch("emma.readout.interface.fit_head", recording):
        probes = Probes(["recipe"], [1, None], only=True)
        evaluate(TINY, "data", ["E-LOC-LOS"], probes=probes, jobs=1)
    (shots, head), (fold, _), *_ = fits
    expected = StandardScaler().fit(fold).transform(shots) * np.sqrt(1 - 1 / len(fold))
    scaled = (torch.from_numpy(shots) - head.mean) * head.gain
    assert len(shots) == 2 and scaled.numpy() == pytest.approx(expected, abs=1e-6)


def test_the_recipe_as_a_probe_gives_the_ranked_score(fitted):
    emma(
        "eval --data data --backbone {} --task E-LOC-AOA --probes-only --head recipe --shots 1,all -o probed",
        TINY,
    )
    whole = {row.task: row.score for row in read_probes("probed") if row.shots is None}
    assert whole == {"E-LOC-AOA": pytest.approx(RunManifest.open("run").task_metrics["E-LOC-AOA"])}
    assert {row.head for row in read_probes("probed")} == {"heads-2"}


@pytest.mark.parametrize("head", [LinearProbe(), NeighbourProbe(1)], ids=["linear", "knn"])
def test_a_probe_gives_captions_answers_and_beams_that_the_features_spell_out(head):
    kinds = np.arange(60) % 4
    features, prompts = np.eye(4)[kinds], np.tile(np.eye(2, dtype=np.uint8), (60, 1, 1))
    prompts[::2, 1] = 0
    captions = np.array([[0, 1, -1, -1], [0, 2, -1, -1], [3, 1, 2, -1], [3, 3, -1, -1]])[kinds]
    answers = np.c_[kinds, np.where(np.arange(60) % 2, 7 - kinds, -1)]

    def decided(task, targets, asked=None):
        scenes = ProbeScenes(features, asked)
        return TaskRegistry.get(task, "v0.2").target.probe(head, scenes, targets, scenes)

    assert (decided("E-S2T-CAP", captions[:, None]) == captions).all()
    assert (decided("E-S2T-QA", answers, prompts) == answers).all()
    assert (decided("E-CH-BEAM", 5 * kinds)[:, 0] == 5 * kinds).all()


def test_text_and_beam_tasks_are_probed_above_their_floors(every_task):
    probes = Probes(["linear", "knn"], [1, None], only=True)
    rows = evaluate(
        Stored(), every_task / "data", ["E-CH-BEAM", "E-S2T-CAP", "E-S2T-QA"], probes=probes, cache=False
    ).probes
    assert len(rows) == 12
    assert all(row.normalized > 0 for row in rows if (row.head, row.shots) == ("linear", None))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--head linaer", "Unknown head 'linaer'"),
        ("--shots 0", "from 1"),
        ("--shots 1,x", "list of counts"),
        ("--repeats 3", "needs --shots"),
        ("--layer nosie", "no layer 'nosie'"),
        ("--probes-only --seeds 2", "--probes-only skips"),
        ("--step -1", "training step"),
    ],
)
def test_a_bad_probe_is_refused_by_its_cause_before_encoding(chain, options, cause):
    refusal = emma(
        f"eval --data data --backbone {{}} {options} --no-cache -o new",
        LAYERED,
        code=2,
        env={"ENCODE_LOG": "log"},
    )
    assert cause in refusal.stderr and not Path("new").exists()
    assert not Path("log").exists() or Path("log").stat().st_size < 20


def test_embed_writes_each_layer_of_each_scene(chain, monkeypatch):
    from models import Layered

    monkeypatch.setenv("ENCODE_LOG", "log")
    for _ in range(2):
        emma("embed --data data --backbone {} --layer all -o out", LAYERED)
    rows = pq.read_table("out/EMMA-LOC-mini.parquet").to_pylist()
    found = {(row["scene_id"], row["layer"]): row["embedding"] for row in rows}
    scenes = EMMADataset("data", split="all")
    assert len(found) == len(rows) == 2 * len(scenes)
    for iq, labels in scenes:
        for layer, vector in Layered().encode(iq).items():
            assert found[labels["scene_id"], layer] == pytest.approx(vector.numpy(), abs=1e-6)
