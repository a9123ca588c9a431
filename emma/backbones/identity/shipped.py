"""The baselines that ship with EMMA, whose code is identified by a declared revision and not by its text.

Their package holds `revisions.json`. Its `baselines` give each class a name and a revision, and its `sources`
the hash that stands for each file in the schemes that hash source. Those schemes leave out the methods,
keyword-only parameters and imports in `added`, which the hashed files did not have.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType
from typing import Any

from emma import plugins
from emma.errors import BackboneError
from emma.files import cache_root


@cache
def _package() -> tuple[Path, dict[str, Any]]:
    point, *_ = distribution("emma-bench").entry_points.select(group=plugins.BACKBONES)
    spec = find_spec(point.module.partition(".")[0])
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    return folder, json.loads((folder / "revisions.json").read_bytes())


def is_shipped(module: str | None) -> bool:
    """Whether a dotted name lies in the baselines' package."""
    return (module or "").partition(".")[0] == _package()[0].name


def is_shipped_file(file: Path) -> bool:
    return file.parent == _package()[0]


def revision_of(model: object) -> str | None:
    """The name and revision of `model`, such as `iq-base 1`. None for any other class, subclasses too."""
    declared = _package()[1]["baselines"].get(f"{type(model).__module__}.{type(model).__qualname__}")
    return declared and f"{declared['name']} {declared['revision']}"


def _declared(name: str) -> dict[str, Any]:
    return next((item for item in _package()[1]["baselines"].values() if item["name"] == name), {})


def earlier_defaults(name: str) -> dict[str, str]:
    """The options that make the baseline `name` what it was by default for some stored runs."""
    return dict(_declared(name).get("earlier_defaults", {}))


def weights_for(name: str) -> str | None:
    """The path of its makers' file, for a baseline that ships without its weights. It is downloaded once."""
    if not (file := _declared(name).get("weights")):
        return None
    import pooch

    try:
        return str(pooch.retrieve(file["url"], file["hash"], f"{name}.pth", cache_root() / "downloads"))
    except (OSError, ValueError) as error:
        raise BackboneError(
            f"{name} needs its makers' weights, which could not be downloaded ({type(error).__name__}). "
            f"Get {file['url']}, and give it with --checkpoint."
        ) from error


def pinned_hash(file: Path) -> str | None:
    """The hash that stands for `file`, if it is a baseline's source that has one."""
    return _package()[1]["sources"].get(file.name) if is_shipped_file(file) else None


def is_added(name: str, module: str) -> bool:
    """Whether a baseline's `module` defines or imports `name`, which its pinned source did not."""
    return is_shipped(module) and name in _package()[1]["added"]


def _less_added(owner: Any, members: Any) -> Any:
    if not (members and is_shipped(owner.__module__)):
        return members
    name, module = owner.__qualname__, owner.__module__
    return {key: item for key, item in members.items() if not is_added(f"{name}.{key}", module)} or None


def pinned_members(kind: type) -> Mapping[str, Any]:
    """What a class defines, less the methods that a baseline added."""
    return _less_added(kind, vars(kind)) or {}


def pinned_defaults(function: FunctionType) -> Mapping[str, Any] | None:
    """The defaults of keyword-only parameters, less those that a baseline added."""
    defaults: Mapping[str, Any] | None = _less_added(function, function.__kwdefaults__)
    return defaults
