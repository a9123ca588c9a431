"""Revision r3: the scenes of r2 at any angle and length, and wideband scenes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from emma.datasets.generator import Scene
from emma.primitives import Split
from emma.schemas.recipe import RfgenRecipe
from emma.schemas.site import SitePin
from emma_scenes.r1.config import SceneConfig
from emma_scenes.r2 import Revision2
from emma_scenes.r2.config import ClusteredConfig, is_clustered
from emma_scenes.r3.config import NarrowbandConfig, WidebandConfig, parsed


class Revision3(Revision2):
    """The scenes of v0.4. Where r2 gives what a recipe asks for, this gives r2's samples."""

    revision = "r3"
    continues = "r2"
    _known_scenes = Path(__file__).with_name("known_scenes.json")
    _configs = (NarrowbandConfig, WidebandConfig, ClusteredConfig)

    def _parsed(self, config: dict[str, Any]) -> SceneConfig:
        return parsed(config)

    def repeats(self, rfgen: RfgenRecipe) -> bool:
        from emma_scenes.r3.synthesizers import needs_turning

        return is_clustered(rfgen.config) or not needs_turning(rfgen)

    def scenes_in(
        self, rfgen: RfgenRecipe, seeds: Sequence[int], split: Split, secret_sites: Mapping[str, SitePin]
    ) -> Iterator[Scene]:
        from emma_scenes.r3.synthesizers import synthesizer

        if is_clustered(rfgen.config):
            scenes = super().scenes_in(rfgen, seeds, split, secret_sites)
        else:
            scenes = synthesizer(rfgen, split, secret_sites).scenes(seeds)
        radio = f"{rfgen.array.name}-{parsed(rfgen.config).sample_rate_hz / 1e6:g}MSps"
        return (
            Scene(scene.iq, scene.metadata | {"scene": scene.metadata["scene"] | {"radio": radio}})
            for scene in scenes
        )

    def cautions(self, rfgen: RfgenRecipe) -> Sequence[str]:
        from emma_scenes.r3.synthesizers import synthesizer

        if is_clustered(rfgen.config):
            return super().cautions(rfgen)
        return [caution for site in synthesizer(rfgen, Split.TRAIN, {}).sites for caution in site.cautions()]
