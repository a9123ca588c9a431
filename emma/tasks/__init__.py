"""The backbone protocol, readout heads, tasks and out-of-distribution protocols."""

from typing import TYPE_CHECKING

from emma.lazy import exports

if TYPE_CHECKING:
    from emma.readout.heads import (
        AngularRegressionHead,
        BeamPredictionHead,
        CaptionHead,
        ClassificationHead,
        DetectionHead,
        FrozenBackbone,
        QAHead,
        ReadoutHead,
        RegressionHead,
    )
    from emma.tasks.base import StandardTask, Task
    from emma.tasks.protocols import (
        LeaveClassesOut,
        LeaveOneBandOut,
        LeaveOneEnvironmentOut,
        LeaveOneGroupOut,
        LeaveOneUnitOut,
        OODProtocol,
        Pooled,
    )
    from emma.tasks.registry import TaskRegistry

__getattr__, __all__ = exports(__name__)
