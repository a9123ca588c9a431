"""Revision r1: a new clustered channel for every scene.

Its bytes are frozen, and so is all of this package.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from emma.datasets.generator import KnownScene, Scene, SceneGenerator
from emma.schemas.recipe import ArraySpec, RfgenRecipe
from emma_scenes.r1.config import SceneConfig

if TYPE_CHECKING:
    from emma_scenes.r1.scene import Synthesizer

_PRETRAINING_UNITS = 1_000_003
"""Added to the seed of the numbered transmitters, so that a stream has others than a release."""


class Revision1(SceneGenerator):
    """The scenes of v0.1 and v0.2."""

    revision = "r1"
    numpy_version = "2.4.6"
    _known_scenes = Path(__file__).with_name("known_scenes.json")

    def _parsed(self, config: dict[str, Any]) -> SceneConfig:
        return SceneConfig.model_validate(config)

    def resolve(self, config: dict[str, Any], array: ArraySpec) -> dict[str, Any]:
        resolved = self._parsed(config)
        resolved.check_array(array)
        return resolved.plain()

    def prepare(self, rfgen: RfgenRecipe) -> "Synthesizer":
        from emma_scenes.r1.scene import Synthesizer

        return Synthesizer(SceneConfig.model_validate(rfgen.config), rfgen.array)

    def scenes(self, rfgen: RfgenRecipe, seeds: Sequence[int]) -> Iterator[Scene]:
        return self.prepare(rfgen).scenes(seeds)

    def known_scenes(self) -> Sequence[KnownScene]:
        known = json.loads(self._known_scenes.read_bytes())
        return [KnownScene(RfgenRecipe(**item["rfgen"]), item["seed"], item["hash"]) for item in known]

    def cautions(self, rfgen: RfgenRecipe) -> Sequence[str]:
        from emma_scenes.r1.propagation import cautions

        return list(cautions(SceneConfig.model_validate(rfgen.config)))

    def config_schema(self) -> dict[str, Any]:
        return SceneConfig.model_json_schema()

    def for_pretraining(self, config: dict[str, Any]) -> dict[str, Any]:
        # Train and dev share the numbered transmitters that a seed gives.
        units = config["transmitters"]
        return config | {"transmitters": units | {"seed": (units["seed"] + _PRETRAINING_UNITS) % 2**32}}

    def without_transmitter_impairments(self, config: dict[str, Any]) -> dict[str, Any]:
        return {**config, "transmitters": {**config["transmitters"], "ideal": True}}
