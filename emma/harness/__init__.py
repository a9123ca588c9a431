"""Which folds, seeds and probes to run, and what a run stores."""

from typing import TYPE_CHECKING

from emma.lazy import exports

if TYPE_CHECKING:
    from emma.backbones.checks import check_backbone
    from emma.backbones.loading import load_backbone
    from emma.backbones.spec import BackboneSource, BackboneSpec
    from emma.harness.evaluation import evaluate, write_embeddings
    from emma.harness.evaluator import EvalRun, Evaluator, PredictionWriter, ProtocolRunner
    from emma.harness.folds import Fold, task_folds
    from emma.harness.outside import write_predictions
    from emma.harness.probes import Probes
    from emma.harness.replaying import replay
    from emma.harness.runs import write_bundles

__getattr__, __all__ = exports(__name__)
