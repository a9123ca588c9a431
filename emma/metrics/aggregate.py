from emma.metrics.base import OODAvg  # noqa: F401
