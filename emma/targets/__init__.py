"""Kinds of label. A file says all about its kind: cells, metric, head, probe and breakdowns.

A kind is found as a subclass of Target in a module here, or by its name in the entry points `emma.targets`.
"""

import pkgutil
from importlib import import_module

from emma import plugins
from emma.errors import DeclarationError, PluginError, suggest
from emma.targets.base import Target

_ENTRY_POINTS = "emma.targets"


class _Targets(dict[str, Target]):
    def __missing__(self, name: str) -> Target:
        found = plugins.load(_ENTRY_POINTS, name, PluginError)
        if not (isinstance(found, type) and issubclass(found, Target) and found.name == name):
            raise PluginError(f"The plugin '{name}' must be a subclass of emma.targets.Target of that name.")
        return self.setdefault(name, found())


TARGETS = _Targets(
    (kind.name, kind())
    for module in pkgutil.iter_modules(__path__)
    for kind in vars(import_module(f"{__name__}.{module.name}")).values()
    if isinstance(kind, type) and issubclass(kind, Target) and vars(kind).get("name")
)
"""By the name that a TaskSpec and a release's manifest give."""


def declared_kinds() -> dict[str, str]:
    """Each `kind` that a TaskDeclaration may have, with its name in `TARGETS`."""
    names = {name: name for name in plugins.installed(_ENTRY_POINTS)}
    for name, target in TARGETS.items():
        if declared_as := vars(type(target)).get("declared_as"):  # A subclass does not inherit it.
            names[declared_as] = name
    return names
