"""Every readout behind `Readout.fit`, on features whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import StandardScaler

from emma.datasets import load_recipes
from emma.errors import UsageError
from emma.readout import Readout
from emma.readout.recipes import HEADS_1, HEADS_2, QUICK, HeadSettings
from emma.tasks import TaskRegistry
from emma.tasks.registry import DeclaredTask

BRIEF = HeadSettings(hidden_dim=8, epochs=0, min_steps=10)
READOUTS = {
    "heads-1": (replace(HEADS_1, dense=BRIEF), "recipe"),
    "heads-2": (replace(HEADS_2, dense=BRIEF), "recipe"),
    "quick": (QUICK, "recipe"),
    "linear": (HEADS_2, "linear"),
    "knn": (HEADS_2, "knn"),
}


def classifier(name):
    recipe, head = READOUTS[name]
    return Readout(TaskRegistry.get("E-LOC-LOS", "v0.1").changed(recipe=recipe), head)


def two_clouds(count, seed, apart=8, share=0.5):
    rng = np.random.default_rng(seed)
    classes = (rng.random(count) < share).astype(int)
    return rng.normal(size=(count, 3)) + apart * (classes[:, None] - 0.5), classes


@pytest.mark.parametrize("name", READOUTS)
def test_each_readout_separates_two_clouds_given_as_vectors_or_as_grids(name):
    (features, classes), (queries, truth) = two_clouds(200, 0), two_clouds(50, 1)
    assert classifier(name).fit(features, classes, None, 0).predict(queries).tolist() == truth.tolist()
    # Each cell is far from its scene's vector, and the cells' mean is that vector.
    swing = 100 * np.array([[1, -1], [-1, 1]])[None, :, :, None]
    predictor = classifier(name).fit(features[:, None, None] + swing, classes, None, 0)
    assert predictor.predict(queries[:, None, None] - swing).tolist() == truth.tolist()


def test_confidence_is_a_half_between_two_classes_and_one_within_either():
    features, classes = two_clouds(400, 0, apart=2)
    queries = np.array([[0.0] * 3, [3.0] * 3, [-3.0] * 3])
    assert classifier("heads-2").fit(features, classes).confidences(queries) == pytest.approx(
        [0.5, 1, 1], abs=0.15
    )
    assert classifier("knn").fit(features, classes).confidences(queries) is None


def test_quick_is_scikit_learns_ridge_tuned_by_leave_one_out():
    rng = np.random.default_rng(0)
    features, queries = rng.normal(size=(60, 20)) * np.arange(1, 21), rng.normal(size=(10, 20))
    values = features[:, 3] + 5 * rng.normal(size=60)
    scaler = StandardScaler().fit(features)
    ridge = RidgeCV(10.0 ** np.arange(-2, 6)).fit(scaler.transform(features), values)
    ours = Readout(DeclaredTask("range", "regression").changed(recipe=QUICK)).fit(features, values)
    assert ours.predict(queries) == pytest.approx(ridge.predict(scaler.transform(queries)))


def test_quick_weighs_a_rare_class_like_a_common_one():
    features, classes = two_clouds(4000, 0, apart=1, share=0.05)
    queries, truth = two_clouds(4000, 1, apart=1)
    right = classifier("quick").fit(features, classes).predict(queries) == truth
    # Means that are sqrt(3) deviations apart allow 0.807 on each class.
    assert [right[truth == side].mean() for side in (0, 1)] == pytest.approx([0.807, 0.807], abs=0.05)


def test_no_built_in_suite_is_fitted_by_quick():
    suites = ("demo", "mini", "v0.1", "v0.2", "mini-v0.3", "v0.3")
    assert {recipe.fitting_recipe for suite in suites for recipe in load_recipes([suite])} == {
        "heads-1",
        "heads-2",
    }


def test_an_unknown_head_is_named():
    with pytest.raises(UsageError, match="linear"):
        Readout(DeclaredTask("range", "regression"), "lineal")


@pytest.mark.parametrize(("recipe", "head"), [(QUICK, "recipe"), (HEADS_2, "linear")])
def test_a_feature_that_hardly_varied_in_training_cannot_send_a_prediction_far_off(recipe, head):
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 10, 80)
    features = np.column_stack([values + rng.normal(size=80), 1e-9 * (values + rng.normal(size=80))])
    fitted = Readout(DeclaredTask("range", "regression").changed(recipe=recipe), head).fit(features, values)
    at_six_deviations = features[:, 1].mean() + 6 * features[:, 1].std()
    far, clipped = fitted.predict(np.array([[5, 1.0], [5, at_six_deviations]]))
    assert far == pytest.approx(clipped) and far < 20
