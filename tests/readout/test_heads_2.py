"""What `heads-2` adds: it is safe on few scenes, and cheap on many features."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.metrics import balanced_accuracy_score

from emma.primitives import TaskID
from emma.readout.blending import span
from emma.readout.examples import FitRandomness, cross_splits
from emma.readout.fitting import Examples, fit_head
from emma.readout.heads import (
    AngularRegressionHead,
    BeamPredictionHead,
    CaptionHead,
    ClassificationHead,
    QAHead,
    ReadoutHead,
    RegressionHead,
)
from emma.readout.recipes import HEADS_1, HEADS_2, HeadSettings, fitting_recipe
from emma.targets.base import PADDING
from emma.tasks import TaskRegistry

# The same choices around a smaller network, which still learns 500 scenes of noise by heart.
SMALL = dataclasses.replace(HEADS_2, dense=HeadSettings(32, 1, 30), learning_rate=0.03, short_fit=None)
BEAM_SHARES = np.array([0.4, 0.15, 0.15, 0.1, 0.05, 0.05, 0.05, 0.05])


def fit(head, features, targets, *, prompts=None, units=None, seed=0, recipe=HEADS_2):
    task = TaskRegistry.get(TaskID.E_LOC_AOA, "v0.1").changed(recipe=recipe, build_head=lambda _: head)
    return fit_head(task, Examples.of(features, targets, prompts), units, seed)


def number_score(said, true):
    return 1 - np.abs(said - true).mean() / np.abs(np.median(true) - true).mean()


def beam_score(said, true):
    floor = np.bincount(true).max() / len(true)
    return ((said[:, 0] == true).mean() - floor) / (1 - floor)


KINDS = {
    "angle": (AngularRegressionHead, lambda rng, n: rng.uniform(-60, 60, n), number_score),
    "number": (RegressionHead, lambda rng, n: rng.exponential(5, n), number_score),
    "class": (
        lambda width: ClassificationHead(3, width),
        lambda rng, n: rng.choice(3, n, p=[0.6, 0.25, 0.15]),
        lambda said, true: balanced_accuracy_score(true, said, adjusted=True),
    ),
    "beam": (
        lambda width: BeamPredictionHead(8, width),
        lambda rng, n: rng.choice(8, n, p=BEAM_SHARES),
        beam_score,
    ),
}


def score_on_noise(kind, scenes, seed, recipe=SMALL, width=64):
    (make, draw, score), rng = KINDS[kind], np.random.default_rng([seed, scenes])
    features, labels = rng.normal(size=(scenes + 2000, width)), draw(rng, scenes + 2000)
    head = fit(make(recipe.dense.hidden_dim), features[:scenes], labels[:scenes], seed=seed, recipe=recipe)
    return score(head.predict(features[scenes:]), labels[scenes:])


@pytest.mark.parametrize("scenes", [50, 150, 500])
@pytest.mark.parametrize("kind", KINDS)
def test_noise_scores_no_worse_than_a_constant(kind, scenes):
    assert np.mean([score_on_noise(kind, scenes, seed) for seed in range(10)]) >= -0.03


def wide(scenes, width=3000):
    """Features that mix four causes, and the first cause."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(scenes, 4))
    return causes @ rng.normal(size=(4, width)) + rng.normal(size=(scenes, width)), causes[:, 0]


@pytest.mark.parametrize("scenes", [50, 200])
def test_a_number_is_found_among_more_features_than_scenes(scenes):
    features, cause = wide(scenes + 200)
    head = fit(RegressionHead(), features[:scenes], cause[:scenes])
    assert number_score(head.predict(features[scenes:]), cause[scenes:]) > 0.85
    assert sum(parameter.numel() for parameter in head.parameters()) < 300 * scenes


def test_captions_and_answers_are_found_among_more_features_than_scenes():
    features, cause = wide(200, 500)
    word, prompts = (cause > 0).astype(np.int64), np.ones((200, 1, 1), np.uint8)
    captions = np.stack([np.full(200, 2), word, np.full(200, PADDING)], axis=1)[:, None]
    writer = fit(CaptionHead(3, 32), features[:100], captions[:100])
    assert (writer.predict(features[100:])[:, :3] == captions[100:, 0]).all(axis=1).mean() > 0.9
    answerer = fit(QAHead(2, 32, question_dim=1), features[:100], word[:100, None], prompts=prompts[:100])
    assert (answerer.predict(features[100:], prompts[100:])[:, 0] == word[100:]).mean() > 0.9


def test_a_foreign_head_gets_every_feature():
    class Line(ReadoutHead):
        def build(self, backbone):
            self.layer = torch.nn.Linear(300, 1)

        def forward(self, representations):
            return self.layer(representations)[..., 0]

    features, cause = wide(400, 300)
    head = fit(Line(), features[:200], 20 * cause[:200])
    assert number_score(head.predict(features[200:]), 20 * cause[200:]) > 0.7


def test_a_signal_that_no_linear_model_sees_is_kept():
    features = np.random.default_rng(0).normal(size=(900, 4))
    labels = np.abs(features[:, 0])
    head = fit(RegressionHead(), features[:600], labels[:600])
    assert number_score(head.predict(features[600:]), labels[600:]) > 0.5


def test_labels_that_only_name_the_recording_mostly_give_a_constant():
    def is_constant(seed, units):
        rng, recordings = np.random.default_rng(seed), np.arange(400) // 10
        features = rng.normal(size=(40, 64))[recordings] + 0.01 * rng.normal(size=(400, 64))
        labels = rng.normal(size=40)[recordings]
        head = fit(RegressionHead(32), features, labels, units=units, seed=seed, recipe=SMALL)
        return np.ptp(head.predict(features)) == 0

    assert sum(is_constant(seed, np.arange(400) // 10) for seed in range(10)) >= 7
    assert not is_constant(0, None)  # Split by scene, the same labels look learnable.


def test_splits_keep_recordings_whole_and_never_take_a_classes_only_one():
    units = torch.arange(120) // 4
    classes = torch.where(units == 0, 2, units % 2)
    counts = torch.stack(cross_splits(classes, units, FitRandomness(0), HEADS_2.cross_validation)).long()
    assert counts.sum(dim=0).tolist() == [0] * 4 + [1] * 116
    assert set(counts.view(-1, 30, 4).sum(dim=-1).flatten().tolist()) == {0, 4}


@pytest.mark.parametrize("units", [None, np.zeros(2)])
def test_two_scenes_with_constant_features_can_be_fitted(units):
    head = fit(RegressionHead(), np.ones((2, 5)), np.array([1.0, 3.0]), units=units, recipe=SMALL)
    assert head.predict(np.ones((1, 5))) == pytest.approx(2, abs=1)


def test_the_span_keeps_the_distances_between_scenes():
    inputs = torch.from_numpy(np.random.default_rng(0).normal(size=(20, 500)))
    assert pdist(inputs @ span(inputs)) == pytest.approx(pdist(inputs) * 0.2, rel=1e-5)


def test_rounding_in_the_features_does_not_grow():
    features, cause = wide(300, 400)
    nudged = features * (1 + 1e-14 * np.random.default_rng(1).normal(size=features.shape))
    first, second = (fit(RegressionHead(), own[:200], cause[:200]) for own in (features, nudged))
    assert first.predict(features[200:]) == pytest.approx(second.predict(features[200:]), abs=1e-7)


def test_every_setting_of_heads_2_is_as_released():
    settings = dataclasses.astuple(fitting_recipe("heads-2"))
    assert settings[1:-6] == dataclasses.astuple(HEADS_1)[1:-6]
    assert settings[-6:-4] == ((8, 200, 1.5, 2.5), (1024, 64, (256, 10, 200), (256, 15, 300)))
    assert settings[-4:] == (True, False, False, (256, 6, 400))
