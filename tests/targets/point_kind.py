"""A kind of label in one file: a point in the plane, scored by its distance."""

import json

import numpy as np

from emma.metrics.base import Metric, per_scene
from emma.targets import Target


def points(cells):
    return np.array([json.loads(cell) for cell in cells], float)


class MeanDistance(Metric):
    name, ceiling, worst, higher_is_better = "mean distance", 0.0, np.inf, False

    def statistics(self, predictions, references):
        return per_scene(np.linalg.norm(points(predictions) - points(references), axis=1))

    def floor(self, references, prompts=None):
        true = points(references)
        return float(np.linalg.norm(true - true.mean(axis=0), axis=1).mean())


class PointTarget(Target):
    name, metric, head = "point", MeanDistance, "RegressionHead"

    def stored(self, name, value):
        """The point that lies ten metres off in the direction `value`."""
        return json.dumps([round(10 * part(np.radians(value)), 6) for part in (np.cos, np.sin)])

    def typed(self, text, name, where):
        return float(text)

    def head_arguments(self, task):
        return {"outputs": 2}

    def targets(self, task, references):
        return points(references)

    def probe(self, head, training, targets, queries):
        return head.regress(training.features, targets, queries.features)

    def decide(self, outputs, prompts, size):
        return outputs

    def cells(self, task, decisions):
        return np.array([json.dumps(point) for point in decisions.tolist()], object)

    def spelled(self, text, task, notation, classes):
        if text.count("/") != 1:
            raise ValueError("is not x/y.")
        return json.dumps([float(part) for part in text.split("/")])
