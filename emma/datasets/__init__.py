"""Recipes, releases and their scenes."""

from typing import TYPE_CHECKING

from emma.lazy import exports

if TYPE_CHECKING:
    from emma.datasets.dataset import EMMADataset
    from emma.datasets.generation import generate
    from emma.datasets.generator import KnownScene, Scene, SceneGenerator
    from emma.datasets.recipes import dump_recipe, load_recipe, load_recipes
    from emma.datasets.release import Release
    from emma.datasets.shards import LabelExtractor
    from emma.datasets.stream import SceneStream
    from emma.datasets.verification import verify

# A released manual shows these four here, though they belong to the layer above.
_RECORDINGS = ("export_sigmf", "get_catalog", "import_captures", "list_catalog")

__getattr__, __all__ = exports(__name__, **dict.fromkeys(_RECORDINGS, "emma.recordings"))
