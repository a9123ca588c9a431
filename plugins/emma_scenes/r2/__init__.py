"""Revision r2: scenes at traced sites, each with its own receiver and traffic.

Its bytes are frozen, and so is all of this package, with what it imports from r1.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from emma.datasets.generator import Scene
from emma.errors import RecipeError
from emma.primitives import Split
from emma.schemas.recipe import RfgenRecipe
from emma.schemas.site import SitePin
from emma_scenes.r1 import Revision1
from emma_scenes.r1.config import SceneConfig
from emma_scenes.r2.config import ClusteredConfig, SiteConfig, is_clustered


def _as_r1(rfgen: RfgenRecipe) -> RfgenRecipe:
    if rfgen.sites:
        raise RecipeError("Clustered channels have no sites. Leave out rfgen.sites, or rfgen.config.channel.")
    return rfgen.model_copy(update={"config": {k: v for k, v in rfgen.config.items() if k != "channel"}})


class Revision2(Revision1):
    """The scenes of v0.3.

    With `channel: clustered` it gives those of r1, so that one release can hold both sorts of dataset.
    """

    revision = "r2"
    takes_sites = True
    _known_scenes = Path(__file__).with_name("known_scenes.json")
    _configs: tuple[type[SceneConfig], ...] = (SiteConfig, ClusteredConfig)

    def _parsed(self, config: dict[str, Any]) -> SceneConfig:
        return (ClusteredConfig if is_clustered(config) else SiteConfig).model_validate(config)

    def prepare(self, rfgen: RfgenRecipe) -> Callable[[int], Scene]:  # type: ignore[override]
        return lambda seed: next(self.scenes(rfgen, [seed]))

    def scenes(self, rfgen: RfgenRecipe, seeds: Sequence[int]) -> Iterator[Scene]:
        return self.scenes_in(rfgen, seeds, Split.TRAIN, {})

    def scenes_in(
        self, rfgen: RfgenRecipe, seeds: Sequence[int], split: Split, secret_sites: Mapping[str, SitePin]
    ) -> Iterator[Scene]:
        from emma_scenes.r2.scene import synthesizer

        if is_clustered(rfgen.config):
            return Revision1().scenes(_as_r1(rfgen), seeds)
        return synthesizer(rfgen, split, secret_sites).scenes(seeds)

    def cautions(self, rfgen: RfgenRecipe) -> Sequence[str]:
        from emma_scenes.r2.scene import synthesizer
        from emma_scenes.r2.site import uneven_angles

        if is_clustered(rfgen.config):
            return super().cautions(_as_r1(rfgen))
        made = synthesizer(rfgen, Split.TRAIN, {})
        own = [caution for site in made.sites for caution in site.cautions()]
        return [*own, *uneven_angles(made.sites, made.config)]

    def for_pretraining(self, config: dict[str, Any]) -> dict[str, Any]:
        # Train and dev share the fixed places.
        return super().for_pretraining(config) | ({} if is_clustered(config) else {"places": None})

    def config_schema(self) -> dict[str, Any]:
        schemas = [kind.model_json_schema() for kind in self._configs]
        parts = {name: part for schema in schemas for name, part in schema.pop("$defs").items()}
        return {"$defs": parts, "anyOf": schemas}
