from emma.tasks.registry import DeclaredTask  # noqa: F401
