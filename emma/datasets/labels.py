from emma.datasets.shards import LABEL_PREFIX, LabelExtractor  # noqa: F401
