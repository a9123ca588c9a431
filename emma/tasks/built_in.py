from emma.tasks.registry import TASKS  # noqa: F401
