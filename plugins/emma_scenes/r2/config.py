"""What a recipe can tell revision r2. docs/reference/simulation.md gives the source of each size."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from emma.schemas.base import Model
from emma_scenes.r1.config import (
    LINK_BANDWIDTH_HZ,
    Interference,
    Receivers,
    SceneConfig,
    Waveform,
    _Decibels,
    _Range,
    _within,
)

_MAX_CLOCK_SLIP_SAMPLES = 5
_MAX_RELATIVE_BANDWIDTH = 0.1


class ClusteredConfig(SceneConfig):
    """The settings of r1, for a dataset without sites."""

    channel: Literal["clustered"]


def is_clustered(config: Mapping[str, Any]) -> bool:
    return bool(config.get("channel") == "clustered")


class SiteReceivers(Receivers):
    """The ranges from which each site draws its one receiver."""

    count: ClassVar[int] = 0  # type: ignore[misc]
    sessions: ClassVar[int] = 1  # type: ignore[misc]
    passband: Annotated[_Range, _within(0.1, 2)] = (0.75, 1.0)
    """The bandwidth that the analog filters are set to, as a share of the sample rate."""
    corner_error: float = Field(default=0.032, ge=0, le=0.5)
    """The share by which each antenna's filters may fall short of that."""
    ripple_db: float = Field(default=0.5, ge=0, le=10)
    """Of the digital filter, from peak to peak."""
    spurs: int = Field(default=3, ge=0, le=100)
    spur_db: _Decibels = (-20.0, -8.0)
    """A spur's power against that of the noise in 1 MHz."""
    noise_mismatch_db: float = Field(default=1.0, ge=0, le=10)
    """How far each antenna's noise floor may lie above or below the nominal one."""
    coupling: bool = True
    load_reflection: float = Field(default=0.316, ge=0, le=0.9)
    """The largest reflection coefficient of an antenna's 50-ohm load, which shapes the coupling."""


class Traffic(Model):
    """A site's `residents`: transmitters that keep their place, frequency and level, and are not labelled."""

    residents: int = Field(default=0, ge=0, le=16)
    waveforms: list[Waveform] = Field(default=["bluetooth-like", "fsk-remote-like"], min_length=1)
    occupancy: Annotated[_Range, _within(0, 1)] = (0.07, 0.34)
    """The share of the scenes in which a resident is on the air."""


class Places(Model):
    """Each transmitter keeps to `count` places per site, over `days`.

    The two Rician K-factors say how much of each path stays the same between days, and between packets.
    """

    count: int = Field(default=3, ge=1, le=100)
    days: int = Field(default=4, ge=1, le=100)
    day_k_db: float = Field(default=6.0, ge=-20, le=60)
    packet_k_db: float = Field(default=14.7, ge=-20, le=60)


class SiteConfig(SceneConfig):
    """The settings of scenes at traced sites."""

    # A site decides these, so a recipe cannot set them.
    environments: ClassVar[list] = []  # type: ignore[misc]
    speed_mps: ClassVar[tuple[float, float]] = (0, 0)  # type: ignore[misc]
    interference: ClassVar[Interference] = Interference()  # type: ignore[misc]

    channel: Literal["traced", "clustered"] = "traced"
    snr_db: _Decibels = (-15.0, 25.0)
    sectors: int = Field(default=3, ge=1, le=12)
    """How many arrays the mast carries, evenly around it, the first facing along x. A scene is from one."""
    element: Literal["sector", "isotropic"] = "sector"
    receivers: SiteReceivers = Field(default_factory=SiteReceivers)
    traffic: Traffic = Field(default_factory=Traffic)
    places: Places | None = None

    @property
    def slip_samples(self) -> float:
        """The most by which a transmitter's clock may slip against the receiver's within a scene."""
        ppm = sum(radio.oscillator_ppm for radio in (self.transmitters, self.receivers) if not radio.ideal)
        return ppm * 1e-6 * self.samples

    @model_validator(mode="after")
    def _check_sites(self) -> Self:
        for name in self.traffic.waveforms if self.traffic.residents else ():
            if LINK_BANDWIDTH_HZ.get(name, 0) > 0.9 * self.sample_rate_hz:
                raise ValueError(f"the traffic's {name} does not fit in the band; raise sample_rate_hz")
        if self.places and not (self.transmitters.count and self.emitters[1] == 1):
            raise ValueError("places go with one emitter per scene, and a transmitters.count")
        if self.sample_rate_hz > _MAX_RELATIVE_BANDWIDTH * min(self.carriers_hz):
            raise ValueError(
                "the array's phases hold for a tenth of the carrier at most; lower sample_rate_hz"
            )
        if self.slip_samples > _MAX_CLOCK_SLIP_SAMPLES:
            raise ValueError(
                f"the clocks would slip more than the limit of {_MAX_CLOCK_SLIP_SAMPLES} samples in a scene; "
                "lower samples or oscillator_ppm"
            )
        return self
