"""Metrics, aggregation and intervals. They use NumPy and accept tensors."""

from emma.metrics import position
from emma.metrics.base import Aggregator, Metric, OODAvg
from emma.metrics.boxes import MeanIoU
from emma.metrics.captions import FactF1
from emma.metrics.classification import AUROC, BalancedAccuracy, ExactMatch, TopOneAccuracy, TopThreeAccuracy
from emma.metrics.numbers import MeanAbsoluteError, MeanAngularError

METRICS: dict[str, type[Metric]] = {
    metric.__name__: metric
    for metric in (
        MeanAbsoluteError,
        MeanAngularError,
        position.MeanDistance,
        BalancedAccuracy,
        TopOneAccuracy,
        TopThreeAccuracy,
        FactF1,
        ExactMatch,
        MeanIoU,
        AUROC,
    )
}
"""By `TaskSpec.metric_id`."""
