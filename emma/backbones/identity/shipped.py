"""The baselines that ship with EMMA, whose code is identified by a declared revision and not by its text.

Their package holds `revisions.json`, which gives each class a name and a revision.
"""

import json
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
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
    declared = _package()[1].get(f"{type(model).__module__}.{type(model).__qualname__}")
    return declared and f"{declared['name']} {declared['revision']}"


def _declared(name: str) -> dict[str, Any]:
    return next((item for item in _package()[1].values() if item["name"] == name), {})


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
