"""Package exports that load on first use, so that scoring and `--help` never pay for torch."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def exports(package: str, **others: str) -> tuple[Callable[[str], Any], list[str]]:
    """The `__getattr__` and `__all__` of a package, from the imports under its `if TYPE_CHECKING`.

    `others` are further names, each with the module that provides it.
    """
    homes = dict(others)
    for block in ast.parse(Path(str(sys.modules[package].__file__)).read_bytes()).body:
        if isinstance(block, ast.If):
            for node in block.body:
                if isinstance(node, ast.ImportFrom):
                    homes |= {item.name: str(node.module) for item in node.names}

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(homes[name]), name)

    return load, sorted(homes)
