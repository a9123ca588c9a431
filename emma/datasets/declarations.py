from emma.datasets.recipes import describe_tasks  # noqa: F401
