"""Entry points, listed without importing them and loaded one at a time."""

import os
import sys
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from emma.errors import EmmaError, suggest

GENERATORS = "emma.generators"
BACKBONES = "emma.backbones"
TASKS = "emma.tasks"
ARCHIVES = "emma.archives"


@lru_cache(maxsize=8)
def _scan(group: str, *state: object) -> list[EntryPoint]:
    return sorted(entry_points(group=group), key=lambda point: point.name)


def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of `group`, such as `emma.backbones`, by name and in order. None is imported."""
    # A scan opens every installed package, so it is repeated only after a change to a folder of the path.
    state = [
        (path, os.stat(path).st_mtime_ns) for path in map(os.path.abspath, sys.path) if os.path.exists(path)
    ]
    return {point.name: point for point in _scan(group, *state)}


def load(group: str, name: str, error: type[EmmaError]) -> Any:
    """Import the object that is registered under a name. Any failure is raised as `error`."""
    points = installed(group)
    if name not in points:
        raise error(f"Nothing named '{name}' is installed in {group}. {suggest(name, points)}")
    try:
        return points[name].load()
    except Exception as cause:
        raise error(
            f"The plugin '{name}' ({points[name].value}) failed to import: {type(cause).__name__}: {cause}"
        ) from cause
