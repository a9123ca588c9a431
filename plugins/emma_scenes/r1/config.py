"""What a recipe can tell the generator. A pair of numbers is a range that each scene draws from uniformly."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from emma.primitives import Environment
from emma.schemas.base import Model
from emma.schemas.recipe import MAX_SAMPLES, ArraySpec

# fmt: off
Waveform = Literal[
    "ook", "4ask", "bpsk", "qpsk", "8psk", "16qam", "64qam", "16apsk", "2fsk", "4fsk", "gmsk",
    "ofdm", "css", "lfm", "am", "ssb", "fm",
    "droneid-like", "ocusync-control-like", "elrs-lora-like", "elrs-flrc-like", "frsky-like", "flysky-like",
    "dsmx-like", "fpv-video-like", "wifi-like", "bluetooth-like", "ook-remote-like", "fsk-remote-like",
]
# fmt: on
_Choice = Annotated[
    Annotated[Waveform, Tag("<one>")] | Annotated[list[Waveform], Field(min_length=1), Tag("<group>")],
    Discriminator(lambda value: "<group>" if isinstance(value, list) else "<one>"),
]

LINK_BANDWIDTH_HZ = {
    "droneid-like": 9.015e6,
    "ocusync-control-like": 1.095e6,
    "elrs-lora-like": 812.5e3,
    "elrs-flrc-like": 0.6e6,
    "frsky-like": 184e3,
    "flysky-like": 0.9e6,
    "dsmx-like": 1.2e6,
    "fpv-video-like": 10e6,
    "wifi-like": 16.56e6,
    "bluetooth-like": 1.1e6,
    "ook-remote-like": 10e3,
    "fsk-remote-like": 120e3,
}
PACKET_WAVEFORMS = ("bpsk", "qpsk", "8psk", "16qam", "64qam", "16apsk")


def _within(low: float, high: float) -> AfterValidator:
    def check(pair: tuple[float, float]) -> tuple[float, float]:
        if not low <= pair[0] <= pair[1] <= high:
            raise ValueError(f"give one number or [low, high], in order and between {low:g} and {high:g}")
        return pair

    return AfterValidator(check)


def as_pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


_WIDEN = BeforeValidator(as_pair, json_schema_input_type=float | tuple[float, float])
_Range = Annotated[tuple[float, float], _WIDEN]
_Decibels = Annotated[_Range, _within(-60, 80)]
_Level = Annotated[_Range, _within(-80, 20)]
_Jitter = Annotated[_Range, _within(0, 20)]


class Radios(Model):
    """A population of transmitters or receivers. With `ideal`, they have no impairments."""

    count: int = Field(default=0, ge=0, le=10_000)
    """How many units there are. 0 draws a new one for every scene."""
    ideal: bool = False
    seed: int = Field(default=1, ge=0, lt=2**32)
    """Which units they are."""


class Transmitters(Radios):
    """The transmitters' impairments. Each unit draws its own uniformly, within a range or ± a number."""

    iq_gain_db: float = Field(default=1.0, ge=0, le=6)
    iq_phase_deg: float = Field(default=5.0, ge=0, le=45)
    oscillator_ppm: float = Field(default=20.0, ge=0, le=500)
    phase_noise_deg: _Jitter = (0.5, 1.5)
    """Root mean square."""
    leakage_dbc: _Level = (-50.0, -35.0)
    amplifier_spread: float = Field(default=0.05, ge=0, le=0.5)
    """How far a unit's amplifier may be from Saleh's coefficients, as a share of each."""
    back_off_db: float = Field(default=15.0, ge=3, le=60)
    """How far the mean input power is below that which saturates the amplifier."""
    drift: float = Field(default=0.05, ge=0, le=1)
    """Standard deviation between sessions, as a share of each parameter's half-range."""


class Receivers(Radios):
    """The receivers' impairments. Each unit draws its own uniformly, within a range or ± a number.

    The two calibration errors are instead standard deviations, of each antenna's gain and phase.
    """

    iq_gain_db: float = Field(default=0.2, ge=0, le=6)
    iq_phase_deg: float = Field(default=1.3, ge=0, le=45)
    oscillator_ppm: float = Field(default=2.0, ge=0, le=500)
    phase_noise_deg: _Jitter = (0.5, 1.5)
    """Root mean square."""
    dc_dbfs: _Level = (-70.0, -55.0)
    calibration_gain_db: float = Field(default=0.3, ge=0, le=6)
    calibration_phase_deg: float = Field(default=3.0, ge=0, le=180)
    sessions: int = Field(default=4, ge=1, le=1000)
    """How many recording sessions each receiver has. Transmitters drift from one to the next."""


class Interference(Model):
    """One extra emitter that no label describes, present in a scene with this `probability`."""

    probability: float = Field(default=0.0, ge=0, le=1)
    sir_db: _Decibels = (5.0, 20.0)
    """The strongest target's power over the interferer's."""
    waveforms: list[_Choice] = Field(default=["qpsk", "gmsk", "ofdm", "fm"], min_length=1)


class Converter(Model):
    """The analogue-to-digital converter. Gain control sets a scene's total power to `level_dbfs`."""

    bits: int = Field(default=12, ge=4, le=16)
    level_dbfs: _Level = (-26.0, -14.0)


class Beams(Model):
    """A millimetre-wave linear array, whose best of `codebook` beams becomes a label of each scene."""

    carrier_hz: float = Field(default=28e9, ge=6e9, le=100e9)
    antennas: int = Field(default=32, ge=2, le=256)
    codebook: int = Field(default=32, ge=3, le=256)


class Captions(Model):
    """Adds questions with answers to each scene, and `references` captions that describe it."""

    references: int = Field(default=3, ge=1, le=10)


class SceneConfig(Model):
    """The settings of revision r1. A pair of numbers is a range that each scene draws from uniformly."""

    samples: int = Field(default=4096, ge=64, le=MAX_SAMPLES)
    """Complex samples per antenna."""
    sample_rate_hz: float = Field(default=20e6, ge=1e4, le=500e6)
    carriers_hz: list[Annotated[float, Field(ge=1e8, le=100e9)]] = Field(default=[3.5e9], min_length=1)
    environments: list[Environment] = Field(default=list(Environment)[:5], min_length=1)
    los_probability: float = Field(default=0.5, ge=0, le=1)
    speed_mps: Annotated[_Range, _within(0, 150)] = (0.0, 3.0)
    aoa_deg: Annotated[_Range, _within(-180, 180)] = (-60.0, 60.0)
    """The azimuth, from broadside, of the direct path or else of the strongest cluster."""
    snr_db: _Decibels = (-5.0, 25.0)
    """Each emitter's received power over the noise in the whole sampled band, averaged over antennas."""
    emitters: Annotated[tuple[int, int], _WIDEN, _within(1, 3)] = (1, 1)
    waveforms: list[_Choice] = Field(default=["qpsk"], min_length=1)
    """Entries are equally likely; an entry that is a list picks among its members."""
    bandwidth: Annotated[_Range, _within(0.002, 0.9)] = (0.15, 0.6)
    """As a share of the sample rate. Links have their own."""
    roll_off: Annotated[_Range, _within(0.05, 1)] = (0.2, 0.5)
    frequency_offset: Annotated[_Range, _within(-0.45, 0.45)] = (-0.1, 0.1)
    """A lone emitter's tuning, in cycles per sample, narrowed where needed to keep it within the band."""
    preamble: bool = False
    """Whether each target starts within the scene, with the same known symbols."""
    interference: Interference = Field(default_factory=Interference)
    transmitters: Transmitters = Field(default_factory=Transmitters)
    receivers: Receivers = Field(default_factory=Receivers)
    adc: Converter = Field(default_factory=Converter)
    beams: Beams | None = None
    captions: Captions | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        targets = _names(self.waveforms)
        interferers = _names(self.interference.waveforms) if self.interference.probability else []
        self._check_room(targets + interferers)
        if self.preamble and not set(targets) <= set(PACKET_WAVEFORMS):
            raise ValueError(f"a preamble goes with these waveforms only: {', '.join(PACKET_WAVEFORMS)}")
        if (self.captions or self.emitters[1] > 1) and set(targets) & set(LINK_BANDWIDTH_HZ):
            raise ValueError("captions and several emitters go with plain modulations, not with links")
        if self.emitters[1] > len(self.waveforms):
            raise ValueError("emitters in a scene differ in waveform, so list at least as many waveforms")
        if self.emitters[1] > 1 and self.bandwidth[1] > 0.9 / self.emitters[1]:
            raise ValueError(
                f"{self.emitters[1]} emitters fit only with a bandwidth up to {0.9 / self.emitters[1]:g}"
            )
        doppler_hz = self.speed_mps[1] * max(self.carriers_hz) / 299_792_458
        if doppler_hz * self.samples / self.sample_rate_hz > 1:
            raise ValueError("the Doppler shift turns more than once in a scene; lower speed_mps or samples")
        return self

    def _check_room(self, waveforms: list[str]) -> None:
        for name in waveforms:
            if (width_hz := LINK_BANDWIDTH_HZ.get(name, 0)) > 0.9 * self.sample_rate_hz:
                raise ValueError(f"{name} is {width_hz / 1e6:g} MHz wide; raise sample_rate_hz")
        if self.bandwidth[0] * self.samples < 8:
            raise ValueError("a scene this short holds too few symbols; raise samples or bandwidth")

    def check_array(self, array: ArraySpec) -> None:
        """Raises ValueError if the range `aoa_deg` aliases on `array`, or its scenes would be too large."""
        low, high = map(math.radians, self.aoa_deg)
        if array.geometry == "circular":
            reach = 2 * math.sin(min(high - low, math.pi) / 2)
        else:
            reach = math.sin(high) - math.sin(low) if max(-low, high) <= math.pi / 2 else math.inf
        # Two directions alias where neighbours' phases can differ by a whole turn, or front mirrors back.
        if array.num_rx > 1 and array.spacing_wavelengths * reach >= 1:
            raise ValueError(
                f"angles from {self.aoa_deg[0]:g} to {self.aoa_deg[1]:g} degrees alias on the array "
                f"{array.name}; narrow aoa_deg or reduce spacing_wavelengths"
            )
        if array.num_rx * self.samples > 4 * MAX_SAMPLES:
            raise ValueError(f"a scene holds at most {4 * MAX_SAMPLES:,} samples over all antennas")


def _names(choices: list[Any]) -> list[str]:
    return [name for choice in choices for name in (choice if isinstance(choice, list) else [choice])]
