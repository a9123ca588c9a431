"""A number that says how new a scene's class is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emma.metrics.base import Array
from emma.metrics.classification import AUROC, KNOWN, Ranking
from emma.primitives import Pillar
from emma.targets.base import BoundTask, Learner, ProbeScenes, Row
from emma.targets.classes import ClassTarget
from emma.targets.numbers import NumberTarget

_FALSE_ALARMS = np.r_[0:10, 10:101:5] / 100
_CLASSES = ClassTarget()


class NoveltyTarget(NumberTarget):
    """A label is a class's name. A prediction is any number, the higher the likelier that the class is new.

    A fold is scored against references in which the known classes are blank.
    """

    name = "novelty"
    declared_as = "novelty"
    metric = AUROC
    head = "ClassificationHead"
    pillar = Pillar.IDENTITY
    withholds_classes = True

    def typed(self, text: str, name: str, where: str) -> Any:
        return _CLASSES.typed(text, name, where)

    def tallies(self, task: BoundTask, cells: Array, references: Array) -> Iterator[Row]:
        ranking = Ranking(cells, references)
        for name in sorted(set(references.tolist()) - {KNOWN}):
            own = references == name
            area = float(ranking.area(1.0 * (own | ~ranking.is_new)))
            yield {"by": "class", "value": name, "scenes": int(own.sum()), "score": area}
        for share, rate in zip(_FALSE_ALARMS, ranking.detection_rates(_FALSE_ALARMS), strict=True):
            yield {"by": "false_alarms", "value": f"{share:g}", "scenes": len(cells), "score": float(rate)}

    def extras(self, cells: Array, references: Array) -> dict[str, float]:
        (rate,) = Ranking(cells, references).detection_rates(np.array([0.05]))
        return {"detected_at_5_percent": float(rate)}

    def pooled(self, cells: Array, references: Array, folds: Array) -> Array:
        """Each fold has a scale of its own, so a score becomes its rank among that fold's known scenes."""
        ranks = np.empty(len(cells))
        for fold in set(folds.tolist()):
            own = folds == fold
            known = np.sort(cells[own & (references == KNOWN)])
            places = known.searchsorted(cells[own], "left") + known.searchsorted(cells[own], "right")
            ranks[own] = places / (2 * len(known))
        return ranks

    def required_classes(self, references: Array) -> set[str]:
        return _CLASSES.required_classes(references)

    def head_arguments(self, task: BoundTask) -> dict[str, Any]:
        return _CLASSES.head_arguments(task)

    def targets(self, task: BoundTask, references: Array) -> Array:
        return _CLASSES.targets(task, references)

    def strata(self, targets: Array) -> Array:
        return targets

    def probe(self, head: Learner, training: ProbeScenes, targets: Array, queries: ProbeScenes) -> Array:
        return head.novelty(training.features, targets, _CLASSES.weights(targets), queries.features)
