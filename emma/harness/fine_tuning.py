from emma.harness.folds import Fold, task_folds  # noqa: F401
