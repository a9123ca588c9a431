from emma.datasets.dataset import Context, contexts  # noqa: F401
