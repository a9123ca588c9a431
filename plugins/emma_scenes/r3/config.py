"""What a recipe can tell revision r3. docs/reference/simulation.md gives the source of each size."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from emma.schemas.recipe import MAX_SAMPLES
from emma_scenes.r1.config import LINK_BANDWIDTH_HZ, SceneConfig, Waveform, as_pair
from emma_scenes.r2.config import ClusteredConfig, SiteConfig, is_clustered

MAX_EMITTERS = 16
JAMMERS = ("tone-jammer", "swept-jammer", "pulsed-jammer", "noise-jammer")
_MOST_IN_R2 = 3

Signal = Literal[Waveform, "tone-jammer", "swept-jammer", "pulsed-jammer", "noise-jammer"]


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


_Count = Annotated[int, Field(ge=0, le=MAX_EMITTERS)]
_Counts = Annotated[
    tuple[_Count, _Count], BeforeValidator(as_pair, json_schema_input_type=int | tuple[int, int])
]
_Offset = Annotated[float, Field(ge=-0.45, le=0.45)]
_Offsets = Annotated[
    tuple[_Offset, _Offset], BeforeValidator(as_pair, json_schema_input_type=float | tuple[float, float])
]
_Group = Annotated[
    list[Signal], Field(min_length=1), BeforeValidator(_as_list, json_schema_input_type=Signal | list[Signal])
]


class NarrowbandConfig(SiteConfig):
    """The settings of r2, without its limit on how far the clocks slip."""

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
        # Of r2's checks, only that limit reads the length.
        SiteConfig._check_sites(self.model_copy(update={"samples": 1}))  # type: ignore[operator]
        return self


class WidebandConfig(NarrowbandConfig):
    """The settings of scenes in which each emitter keeps its own timing, and each burst has a box."""

    wideband: Literal[True] = True
    samples: int = Field(default=65536, ge=64, le=MAX_SAMPLES)
    carriers_hz: list[Annotated[float, Field(ge=1e8, le=100e9)]] = Field(default=[2.44e9], min_length=1)
    emitters: _Counts = (0, 8)
    """How many are on the air, residents included."""
    waveforms: list[_Group] = Field(  # type: ignore[assignment]
        default=[["wifi-like"], ["bluetooth-like"]], min_length=1
    )
    """Entries are equally likely; an entry that is a list picks among its members."""
    frequency_offset: _Offsets = (-0.45, 0.45)
    """The tuning of a signal that has no channels of its own, in cycles per sample."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("emitters", "frequency_offset"):
            if getattr(self, name)[0] > getattr(self, name)[1]:
                raise ValueError(f"give {name} as [low, high], in order")
        for name in ("preamble", "places", "beams", "captions"):
            if getattr(self, name):
                raise ValueError(f"{name} does not go with wideband scenes; leave it out")
        self._check_room([name for group in self.waveforms for name in group])
        return self


def _numbers(value: Any) -> list[float]:
    return [item for item in _as_list(value) if isinstance(item, int | float)]


def _needs_wideband(config: Mapping[str, Any]) -> bool:
    """Whether it asks for what only wideband scenes have: no emitter, many, several links, or a jammer."""
    counts = _numbers(config.get("emitters")) or [1]
    names = [str(name) for group in _as_list(config.get("waveforms", [])) for name in _as_list(group)]
    most = 1 if LINK_BANDWIDTH_HZ.keys() & names else _MOST_IN_R2
    return min(counts) < 1 or max(counts) > most or any(name in JAMMERS for name in names)


def parsed(config: Mapping[str, Any]) -> SceneConfig:
    """The settings in `config`, in the class that they call for."""
    if is_clustered(config):
        return ClusteredConfig.model_validate(config)
    own = dict(config)
    if any(abs(angle_deg) > 90 for angle_deg in _numbers(own.get("aoa_deg"))):
        own.setdefault("element", "isotropic")  # A sector's element hears next to nothing from behind.
    if own.pop("wideband", None) if "wideband" in own else _needs_wideband(own):
        return WidebandConfig.model_validate(own | {"wideband": config.get("wideband", True)})
    return NarrowbandConfig.model_validate(own)
