"""What each kind of emitter sends, and when and where. docs/reference/simulation.md gives the sources."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, cycle, islice, repeat

import numpy as np
from scipy import fft

from emma.metrics.base import Array
from emma_scenes.r1.config import LINK_BANDWIDTH_HZ
from emma_scenes.r1.dsp import Rng, draw, frequency_modulate, pick, quick_length, ramp
from emma_scenes.r1.waveforms import LINKS, MODULATIONS, Request, chirp_symbols
from emma_scenes.r3.config import JAMMERS, WidebandConfig

BAND_CENTRE_MHZ = 2440
LORA_MODES_US = {1507: (5, 2000, 4), 2374: (5, 3003, 4), 3300: (6, 4000, 4), 5871: (7, 6666, 4),
                 7605: (7, 10_000, 4), 10_798: (8, 20_000, 2)}  # fmt: skip
"""By a packet's time on the air: its spreading factor, its period, and the packets on one channel."""

Packet = tuple[float, float, bool]
"""Its length and the time until the next one starts, in microseconds, and whether that one hops."""
_FAMILIES = {
    **{name: "drone-control" for name, link in LINKS.items() if link.family == "drone-rf"},
    **dict.fromkeys(("droneid-like", "fpv-video-like"), "drone-downlink"),
    "wifi-like": "wifi",
    "bluetooth-like": "bluetooth",
    **dict.fromkeys(("ook-remote-like", "fsk-remote-like"), "remote"),
    **dict.fromkeys(JAMMERS, "jammer"),
}

Builder = Callable[[Request, float], Array]
"""The samples that a Request asks for, of a burst that is so many microseconds long."""


@dataclass(frozen=True)
class Timing:
    """What one emitter sends. Without `packets` it never stops, and without channels it tunes freely."""

    packets: Iterator[Packet] | None = None
    channels_mhz: Sequence[float] = ()


def _grid(first_mhz: float, step_mhz: float, channels: int) -> list[float]:
    return [round(first_mhz + step_mhz * number, 4) for number in range(channels)]


def _regular(rng: Rng, length_us: float, period_us: float, per_hop: int = 1) -> Iterator[Packet]:
    packets = ((length_us, period_us, number % per_hop == 0) for number in count())
    return islice(packets, pick(rng, range(per_hop)), None)


def _some(rng: Rng, channels_mhz: list[float], used: int) -> list[float]:
    """The channels that one transmitter is bound to."""
    return [channels_mhz[number] for number in rng.permutation(len(channels_mhz))[:used]]


def _lora(rng: Rng) -> Timing:
    length_us = pick(rng, list(LORA_MODES_US))
    return Timing(_regular(rng, length_us, *LORA_MODES_US[length_us][1:]), _grid(2400.4, 1, 80))


def _dsmx(rng: Rng) -> Timing:
    length_us, frame_us = draw(rng, (1020, 1600), 0), pick(rng, (11_000, 22_000))
    pair = [(length_us, 4010, True), (length_us, frame_us - 4010, True)]
    channels_mhz = _some(rng, _grid(pick(rng, (2403, 2404)), 2, 36), 23)
    return Timing(islice(cycle(pair), pick(rng, (0, 1)), None), channels_mhz)


def _wifi(rng: Rng) -> Timing:
    """802.11g frames of one station, which waits for each acknowledgement, a backoff, and its next frame."""
    rate_mbps, idle_us = pick(rng, (6, 9, 12, 18, 24, 36, 48, 54)), draw(rng, (0, 2000), 0)

    def length_us(size_bytes: float, rate_mbps: int) -> int:
        return 20 + 4 * math.ceil((22 + 8 * size_bytes) / (4 * rate_mbps))

    answer_us = 6 + 10 + length_us(14, max(rate for rate in (6, 12, 24) if rate <= rate_mbps)) + 6

    def frames() -> Iterator[Packet]:
        while True:
            frame_us = length_us(pick(rng, (1500, draw(rng, (200, 1500), 0))), rate_mbps)
            wait_us = 28 + 9 * pick(rng, range(16)) + draw(rng, (0, 2 * idle_us), 0)
            yield frame_us, frame_us + answer_us + wait_us, False

    return Timing(frames(), _grid(2412, 5, 13))


def _bluetooth(rng: Rng) -> Timing:
    """One side of a link, which leaves room for each reply: basic rate, or one event of Low Energy."""
    if rng.random() < 0.5:
        length_us, slots = pick(rng, ((366, 1), (1622, 3), (2870, 5)))
        return Timing(_regular(rng, length_us, 625 * (slots + 1)), _grid(2402, 1, 79))
    length_us = pick(rng, (80, 328, 2120))
    return Timing(repeat((length_us, length_us + 150 + 80 + 150, False)), _grid(2402, 2, 40))


def _pulses(rng: Rng) -> Timing:
    return Timing(repeat((200, round(200 / draw(rng, (0.2, 0.5))), False)))


TIMINGS: dict[str, Callable[[Rng], Timing]] = {
    "droneid-like": lambda rng: Timing(_regular(rng, 643, 600_000), _grid(2399.5, 15, 5)),
    "ocusync-control-like": lambda rng: Timing(
        _regular(rng, draw(rng, (500, 520), 0), draw(rng, (4000, 6000), 0)), _grid(2402, 2, 40)
    ),
    "elrs-lora-like": _lora,
    "elrs-flrc-like": lambda rng: Timing(
        _regular(rng, 389, pick(rng, (1000, 2000)), 2), _grid(2400.4, 1, 80)
    ),
    "frsky-like": lambda rng: Timing(_regular(rng, 4300, 9000), _grid(2404, 1.49965, 47)),
    "flysky-like": lambda rng: Timing(
        _regular(rng, 1250, 3850), _some(rng, _grid(pick(rng, (2400.5, 2401)), 1, 84), 16)
    ),
    "dsmx-like": _dsmx,
    "fpv-video-like": lambda rng: Timing(
        None, (2410, 2430, 2450, 2470, 2414, 2432, 2468, 2411, 2433, 2453, 2473)
    ),
    "wifi-like": _wifi,
    "bluetooth-like": _bluetooth,
    "pulsed-jammer": _pulses,
}
"""Any other signal is on the air throughout."""


@dataclass(frozen=True)
class Burst:
    """In microseconds from the start of the scene. Bursts with one number `hop` share a channel."""

    start_us: float
    length_us: float
    hop: int


def bursts(rng: Rng, packets: Iterator[Packet], scene_us: float, least_us: float) -> list[Burst]:
    """Those of which at least `least_us` fall within a scene. One is sure to, and its `hop` is 0."""
    sent, time_us, hop = list[Burst](), 0.0, 0
    anchor: Burst | None = None
    for length_us, period_us, hops in packets:
        sent.append(Burst(time_us, length_us, hop))
        if anchor is None and time_us >= scene_us:
            anchor = sent[-1]
        time_us, hop = time_us + period_us, hop + hops
        if anchor and time_us > anchor.start_us + anchor.length_us + scene_us:
            break
    assert anchor
    least_us = min(least_us, anchor.length_us, scene_us)
    shift_us = draw(rng, (least_us - anchor.length_us, scene_us - least_us)) - anchor.start_us
    moved = (Burst(item.start_us + shift_us, item.length_us, item.hop - anchor.hop) for item in sent)
    return [
        item
        for item in moved
        if min(item.start_us + item.length_us, scene_us) - max(item.start_us, 0) > 0.99 * least_us
    ]


@dataclass(frozen=True)
class Signal:
    family: str
    bandwidth: float
    """In cycles per sample."""
    build: Builder
    is_tuned: bool = True
    """If not, `build` gives the signal at its place in the band."""


def _noise(request: Request, length_us: float) -> Array:
    size = quick_length(request.length, 2 * 3 * 5)
    half = min(max(round(request.bandwidth * size / 2), 1), size // 2)
    spectrum = np.zeros(size, np.complex128)
    spectrum[:half], spectrum[-half:] = request.rng.standard_normal((2, 2 * half)).view(np.complex128)
    return fft.ifft(spectrum, overwrite_x=True)[: request.length]


def _sweep(rng: Rng, config: WidebandConfig) -> Signal:
    """A sawtooth that is often wider than the band, and is heard while it crosses that."""
    width = draw(rng, (18.75e6, 40.03e6), 0) / config.sample_rate_hz
    period = draw(rng, (10.42e-6, 37.1e-6), 8) * config.sample_rate_hz
    period, phase = max(min(period, config.samples / 2), 8), rng.random()
    width = min(width, period / 2)  # A faster sweep would cross the band between two samples.
    end = draw(rng, config.frequency_offset, 6)  # From here it runs towards the farther edge of the band.
    lowest = end if end < 0 else end - width

    def build(request: Request, length_us: float) -> Array:
        turns = ramp(request.length) / period + phase
        frequency = lowest + width * (turns - np.floor(turns))
        return frequency_modulate(frequency, 1) * (np.abs(frequency) < 0.5)

    return Signal("jammer", min(lowest + width, 0.5) - max(lowest, -0.5), build, is_tuned=False)


def _lora_burst(request: Request, length_us: float) -> Array:
    return chirp_symbols(request, request.bandwidth, LORA_MODES_US[round(length_us)][0]).samples


def _link_burst(name: str, request: Request, length_us: float) -> Array:
    return LINKS[name].build(request).samples


def signal_of(rng: Rng, name: str, config: WidebandConfig, bandwidth: float | None = None) -> Signal:
    """One emitter's signal. `bandwidth` is that of a plain modulation, which is otherwise drawn."""
    family, rate_hz = _FAMILIES.get(name, "comms"), config.sample_rate_hz
    if name == "swept-jammer":
        return _sweep(rng, config)
    if name == "tone-jammer":
        return Signal(family, 0, lambda request, _: np.ones(request.length, np.complex128))
    if name in JAMMERS:
        return Signal(family, min(draw(rng, (2.05e6, 20.03e6), 0) / rate_hz, 1), _noise)
    if name in LINKS:
        build = _lora_burst if name == "elrs-lora-like" else partial(_link_burst, name)
        return Signal(family, LINK_BANDWIDTH_HZ[name] / rate_hz, build)

    def plain(request: Request, length_us: float) -> Array:
        return MODULATIONS[name](replace(request, window=slice(0, request.length))).samples

    return Signal(family, bandwidth or draw(rng, config.bandwidth, 5), plain)
