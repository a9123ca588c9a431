"""Each figure of a result, from predictions whose errors are known."""

from unittest.mock import patch

import numpy as np
import pytest

from emma.datasets import Release
from emma.harness import evaluate
from emma.primitives import Split
from emma.schemas import RunManifest
from emma.schemas.scores import Scores
from emma.scoring.frame import ScoredScenes
from emma.scoring.scorer import score
from forgery import entries
from support import TINY, emma

OFFICE, STREET = "indoor_office", "urban_micro"


def scored(task, answer):
    """`answer` gives a head's prediction from a label, the group that the head missed, and the scene's."""
    frame = ScoredScenes.of(Release.open("data"), task, Split.DEV)
    scenes = list(zip(frame.task.references(frame.scenes), frame.scenes.column("environment"), strict=True))
    cells = {fold: [answer(label, fold, group) for label, group in scenes] for fold in frame.folds}
    kind = float if task == "E-LOC-AOA" else object
    return score(frame, {fold: np.array(column, kind) for fold, column in cells.items()}).result


def test_errors_give_the_score_the_seen_score_the_gap_and_the_worst_fold(chain):
    error_deg = {(OFFICE, OFFICE): 8, (STREET, STREET): 12, (OFFICE, STREET): 1, (STREET, OFFICE): 3}
    result = scored("E-LOC-AOA", lambda angle, fold, group: angle + error_deg[fold, group])
    assert result.folds == pytest.approx({OFFICE: 8, STREET: 12})
    assert (result.score, result.in_distribution) == pytest.approx((10, 2))
    assert result.ood_gap == pytest.approx(8 / result.floor) and result.floor > 0
    assert result.worst_fold == STREET


def test_the_worst_fold_of_an_accuracy_is_its_lowest(chain):
    result = scored("E-LOC-LOS", lambda flag, fold, group: "true" if fold == group == OFFICE else flag)
    assert result.folds == {OFFICE: 0.5, STREET: 1}
    assert (result.in_distribution, result.ood_gap, result.worst_fold) == (1, 0.5, OFFICE)


def test_in_python_too_a_run_that_lacks_a_task_has_no_ood_avg(chain):
    scores = evaluate(TINY, "data", ["E-LOC-AOA"]).manifest.scores
    assert (scores.ood_avg, scores.ood_avg_interval) == (None, None)
    assert scores.partial_avg == scores.results["E-LOC-AOA"].normalized


def test_the_interval_of_ood_avg_ends_at_a_perfect_score(chain):
    wide = RunManifest.open("run").scores.model_copy(
        update={"ood_avg": 0.9, "ood_avg_interval": (-0.56, 2.36)}
    )
    assert wide.by_the_rules().ood_avg_interval == (-0.56, 1)
    with patch("emma.metrics.intervals.interval", return_value=(-0.56, 2.36)):
        assert evaluate(TINY, "data").manifest.scores.ood_avg_interval == (-0.56, 1)


@pytest.mark.parametrize("tasks", [[], ["E-LOC-AOA"]])
def test_a_row_that_was_posted_without_those_rules_still_re_scores(chain, tasks):
    with patch("emma.metrics.intervals.interval", return_value=(-0.56, 2.36)):
        with patch.object(Scores, "by_the_rules", lambda scores: scores):
            evaluate(TINY, "data", tasks).save("old")
            emma("write old -o more")
            emma("submit more --name n --submitter ada -o posted --data data --board other")
        assert entries("other")[-1]["body"]["row"]["ood_avg_interval"] == [-0.56, 2.36]
        emma("rescore posted --data data --board other --by bo -o audit")
