"""EMMA's scene generator, with a subpackage per revision.

It imports no NumPy, so reading recipes is quick.
"""

from pathlib import Path

from emma_scenes.r1 import Revision1
from emma_scenes.r2 import Revision2
from emma_scenes.r3 import Revision3

_V1 = ("LOC", "DRONE", "FP", "AMC")
_V2 = ("BEAM", "S2T")
_ARRAYS = ("line2", "line4", "line8", "circle5", "panel2x4")
_RATES = ("20", "25", "40", "61")
_V4 = ("WIDE", *(f"RX-AOA-{name}" for name in _ARRAYS), *(f"RX-DRONE-{name}" for name in _RATES))
_TWINS = ("EMMA-TWIN-array-aoa", "EMMA-TWIN-ism-modulation")


def _sited(size: str) -> list[str]:
    return [f"{stem}-{size}v0.3" for stem in (*(f"EMMA-{name}" for name in _V1 + _V2), *_TWINS)]


class EmmaScenes(Revision1):
    """The entry point. It is r1 itself, because a recipe that names no revision means r1 for good."""

    later_revisions = (Revision2(), Revision3())
    site_folder = Path(__file__).parent / "sites"
    recipe_folder = Path(__file__).parent / "recipes"
    suites = {
        "mini": [f"EMMA-{name}-mini" for name in _V1],
        "v0.1": [f"EMMA-{name}-v0.1" for name in _V1],
        "mini-v0.2": [f"EMMA-{name}-mini" for name in _V1 + _V2],
        "v0.2": [*(f"EMMA-{name}-v0.1" for name in _V1), *(f"EMMA-{name}-v0.2" for name in _V2)],
        "twins": _TWINS,
        "demo": [*(f"EMMA-{name}-mini-v0.3" for name in _V1), "EMMA-WIDE-mini-v0.4"],
        **{f"{size}v0.3": _sited(size) for size in ("mini-", "")},
        **{
            f"{size}v0.4": [*_sited(size), *(f"EMMA-{name}-{size}v0.4" for name in _V4)]
            for size in ("mini-", "")
        },
    }


GENERATOR = EmmaScenes()
