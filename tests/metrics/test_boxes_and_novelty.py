"""The metrics of detection and of novelty, against other libraries and closed forms."""

import json

import numpy as np
import pytest
from sklearn.metrics import jaccard_score, roc_auc_score, roc_curve

from emma.metrics import AUROC, MeanIoU
from emma.metrics.boxes import any_signal_iou, average_precision
from emma.metrics.classification import Ranking
from emma.tasks import TaskRegistry
from emma.tasks.measures import measure
from wideband import raster

FAMILIES = ["a", "b", "c"]


def box(family, start, stop, low, high, **rest):
    return {"family": family, "start": start, "stop": stop, "low": low, "high": high, **rest}


def cells(scenes):
    return np.array([json.dumps(boxes) for boxes in scenes], object)


def scenes_and_guesses(seed):
    """Edges lie on a grid of 64, so that a raster is exact."""
    rng, truths, guesses = np.random.default_rng(seed), [], []
    for _ in range(30):
        corners = [
            (rng.choice(FAMILIES), *rng.integers(2, 40, 2), *rng.integers(6, 20, 2))
            for _ in range(rng.integers(6))
        ]
        edges = [(str(name), np.array([t, t + dt, f - 32, f + df - 32])) for name, t, f, dt, df in corners]
        truths.append([box(name, *own / 64) for name, own in edges])
        guesses.append(
            [
                box(
                    name if rng.random() < 0.8 else "a",
                    *(own + rng.integers(-2, 3, 4)) / 64,
                    confidence=rng.random(),
                )
                for name, own in edges * 2
                if rng.random() < 0.6
            ]
        )
    return truths, guesses


def coco_precisions(guesses, truths):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def records(scenes):
        return [
            {
                "image_id": number,
                "category_id": FAMILIES.index(own["family"]) + 1,
                "bbox": [own["start"], own["low"], own["stop"] - own["start"], own["high"] - own["low"]],
                "score": own.get("confidence"),
            }
            for number, boxes in enumerate(scenes)
            for own in boxes
        ]

    true = COCO()
    true.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(truths))],
        "categories": [{"id": number} for number in (1, 2, 3)],
        "annotations": [own | {"id": n, "iscrowd": 0, "area": 1} for n, own in enumerate(records(truths), 1)],
    }
    true.createIndex()
    theirs = COCOeval(true, true.loadRes(records(guesses)), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    return pytest.approx(theirs.stats[:3], abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_box_ap_is_that_of_pycocotools(seed):
    truths, guesses = scenes_and_guesses(seed)
    ours = average_precision(cells(guesses), cells(truths))
    assert 0.1 < ours.mean() < 0.9 and (ours.mean(), ours[0], ours[5]) == coco_precisions(guesses, truths)


def test_tied_overlaps_go_as_in_pycocotools_with_the_true_boxes_reversed():
    halves = [box("a", 0, 0.5, 0, 0.5), box("a", 0.5, 1, 0, 0.5)]
    guesses = [[box("a", 0, 1, 0, 0.5, confidence=0.9), halves[0] | {"confidence": 0.8}]]
    ours = average_precision(cells(guesses), cells([halves]))
    assert (ours.mean(), ours[0], ours[5]) == coco_precisions(guesses, [halves[::-1]])
    assert (ours.mean(), ours[0], ours[5]) != coco_precisions(guesses, [halves])


def test_iou_is_scikit_learns_on_a_raster():
    truths, guesses = scenes_and_guesses(0)
    true, guessed = (
        np.array([raster(own, FAMILIES, 64, 64) for own in s]).reshape(-1, 3) for s in (truths, guesses)
    )
    assert MeanIoU()(cells(guesses), cells(truths)) == pytest.approx(
        jaccard_score(true, guessed, average="macro")
    )
    assert any_signal_iou(cells(guesses), cells(truths)) == pytest.approx(
        jaccard_score(true.any(1), guessed.any(1))
    )


def test_the_floor_is_the_iou_of_the_best_fixed_region():
    """Half the scenes have the lower half of the band, and one of those a quarter more."""
    labels = cells([[box("a", 0, 1, -0.5, 0)], [box("a", 0, 1, -0.5, 0.25)], [], []])
    assert MeanIoU().floor(labels) == pytest.approx(1 / (4 * 0.5 + 0.25))


@pytest.mark.parametrize("levels", [4, 1000])
def test_auroc_and_its_curve_are_scikit_learns_with_ties_and_weights(levels):
    rng = np.random.default_rng(0)
    is_new, weights = rng.random(300) < 0.3, rng.integers(3, size=300)
    scores = np.round(levels * (rng.random(300) + 0.3 * is_new))
    assert AUROC()(scores, is_new) == pytest.approx(roc_auc_score(is_new, scores))
    ranking = Ranking(scores, np.where(is_new, "new", "").astype(object))
    assert ranking.area(weights) == pytest.approx(roc_auc_score(is_new, scores, sample_weight=weights))
    shares = np.array([0.05, 0.31, 1])
    assert ranking.detection_rates(shares) == pytest.approx(np.interp(shares, *roc_curve(is_new, scores)[:2]))


def test_the_standard_error_of_auroc_is_that_of_mann_and_whitney():
    is_new, scores = np.arange(400) < 100, np.random.default_rng(0).random(400)
    replicates = measure(TaskRegistry.get("E-ID-NEW", "v0.4"), scores, is_new).replicates(None, "stream")
    assert replicates.std() == pytest.approx((401 / (12 * 100 * 300)) ** 0.5, rel=0.1)
