"""A scene: first its plan of place, hardware, emitters and channels, and then its samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from emma.datasets.generator import Scene
from emma.metrics.base import Array
from emma.primitives import Environment
from emma.schemas.recipe import ArraySpec
from emma_scenes.r1.clusters import Rays, draw_rays
from emma_scenes.r1.config import LINK_BANDWIDTH_HZ, SceneConfig
from emma_scenes.r1.dsp import Rng, add_noise, chosen_name, draw, mean_square, pick, ramp
from emma_scenes.r1.hardware import RECEIVERS_STREAM, Receiver, Transmitter, phase_noise, unit_stream
from emma_scenes.r1.propagation import Antennas, Channel, beam_labels, directions, millimetre_taps, window_for
from emma_scenes.r1.text import describe
from emma_scenes.r1.waveforms import SYNTHESIZERS, Baseband, Request, class_labels

_LIGHT_MPS = 299_792_458
USABLE_BAND = 0.9
_BLOCK_SAMPLES = 1 << 17


@dataclass(frozen=True)
class Setting:
    """What all emitters of a scene share."""

    rng: Rng
    environment: Environment
    carrier_hz: float
    speed_mps: float
    heading: Array
    """The unit vector of the receiver's motion, shape (3,)."""
    receiver: Receiver
    receiver_index: int
    session: int


@dataclass(frozen=True)
class Emitter:
    """One signal of a scene: what to synthesize, the hardware that sends it, and its way to the array."""

    record: dict[str, Any]
    """What the scene's metadata says of it, from which the labels are taken."""
    request: Request
    transmitter: Transmitter
    offset: float
    """Tuning, both oscillators' errors and the mean Doppler shift, in cycles per sample."""
    rays: Rays
    channel: Channel


@dataclass(frozen=True)
class Plan:
    """All that one scene is made from. Its labels describe the `targets`, which come strongest first."""

    setting: Setting
    targets: list[Emitter]
    interferers: list[Emitter]


class Planner:
    """Called with a seed, draws the Plan of a scene under `config`, as received by `array`."""

    def __init__(self, config: SceneConfig, array: ArraySpec) -> None:
        self.config = config
        self._antennas, self._num_rx = Antennas(np.array(array.positions())), array.num_rx
        self._known_receiver = lru_cache(maxsize=256)(self._unit_receiver)

    def __call__(self, seed: int) -> Plan:
        interference, rng = self.config.interference, np.random.Generator(np.random.SFC64(seed))
        setting = self._setting(rng)
        targets, interferers = self._targets(setting), []
        if rng.random() < interference.probability:
            snr_db = round(targets[0].record["snr_db"] - draw(rng, interference.sir_db, 2), 2)
            waveform = chosen_name(rng, pick(rng, interference.waveforms))
            interferers.append(self._emitter(setting, waveform, snr_db, None, is_target=False))
        return Plan(setting, targets, interferers)

    def _unit_receiver(self, index: int) -> Receiver:
        config = self.config.receivers
        return Receiver.drawn(config, unit_stream(RECEIVERS_STREAM, config.seed, index), self._num_rx)

    def _setting(self, rng: Rng) -> Setting:
        config = self.config
        environment, carrier_hz = pick(rng, config.environments), pick(rng, config.carriers_hz)
        speed_mps, heading_rad = draw(rng, config.speed_mps), draw(rng, (-math.pi, math.pi))
        index = int(rng.random() * config.receivers.count)
        session = int(rng.random() * config.receivers.sessions)
        if config.receivers.count:
            receiver = self._known_receiver(index)
        else:
            receiver = Receiver.drawn(config.receivers, rng, self._num_rx)
        heading = np.array([math.cos(heading_rad), math.sin(heading_rad), 0])
        return Setting(rng, environment, carrier_hz, speed_mps, heading, receiver, index, session)

    def _targets(self, setting: Setting) -> list[Emitter]:
        config, rng = self.config, setting.rng
        fewest, most = config.emitters
        if most == 1:
            waveform = chosen_name(rng, pick(rng, config.waveforms))
            return [self._emitter(setting, waveform, draw(rng, config.snr_db, 2), None, is_target=True)]
        # Several emitters use different waveforms, and each keeps to a slice of the band.
        count = fewest + int(rng.random() * (most - fewest + 1))
        levels_db = sorted((draw(rng, config.snr_db, 2) for _ in range(count)), reverse=True)
        choices, slots = rng.permutation(len(config.waveforms)), rng.permutation(most).tolist()
        edges = [USABLE_BAND * (slot / most - 0.5) for slot in range(most + 1)]
        targets = []
        for snr_db, choice, slot in zip(levels_db, choices, slots, strict=False):
            waveform = chosen_name(rng, config.waveforms[choice])
            targets.append(self._emitter(setting, waveform, snr_db, edges[slot : slot + 2], is_target=True))
        return targets

    def _transmitter(self, setting: Setting, is_target: bool) -> tuple[str | None, Transmitter]:
        config = self.config.transmitters
        if not (config.count and is_target):
            return None, Transmitter.drawn(config, setting.rng)
        index = int(setting.rng.random() * config.count)
        return f"tx{index:02d}", Transmitter.numbered(config, index, setting.receiver_index, setting.session)

    def _emitter(
        self, setting: Setting, waveform: str, snr_db: float, slot: list[float] | None, is_target: bool
    ) -> Emitter:
        config, rng, rate = self.config, setting.rng, self.config.sample_rate_hz
        aoa_deg, los = draw(rng, config.aoa_deg), rng.random() < config.los_probability
        rays = draw_rays(rng, setting.environment, los, setting.carrier_hz, aoa_deg)
        length, window = window_for(config.samples, rays, rate)

        bandwidth = draw_bandwidth(rng, waveform, config)
        roll_off = draw(rng, config.roll_off)
        request = Request(rng, length, window, rate, bandwidth, roll_off, config.preamble and is_target)
        if slot:
            tuning = draw(rng, (slot[0] + bandwidth / 2, slot[1] - bandwidth / 2), 6)
        else:
            tuning = draw(rng, tuning_range(config, bandwidth), 6)

        name, transmitter = self._transmitter(setting, is_target)
        error_ppm = transmitter.oscillator_ppm - setting.receiver.oscillator_ppm
        error_hz = round(error_ppm * 1e-6 * setting.carrier_hz, 1)

        towards = directions(rays)
        gains = self._antennas.ray_gains(rng, rays.power, towards) * setting.receiver.calibration[:, None]
        doppler = (setting.heading @ towards) * (setting.speed_mps * setting.carrier_hz / _LIGHT_MPS / rate)
        # The rays' common shift is applied exactly, which leaves the series only their differences.
        shift = round(float(rays.power @ doppler), 12)
        channel = Channel.of(rays, gains, doppler - shift, config.samples, rate)

        record = class_labels(waveform) | {
            "transmitter": name,
            "aoa_deg": aoa_deg,
            "los_flag": bool(rays.los),
            "snr_db": snr_db,
            "bandwidth_hz": round(bandwidth * rate, 1),
            "frequency_offset_hz": round((tuning + shift) * rate + error_hz, 1),
            "carrier_error_hz": error_hz,
            "k_factor_db": rays.k_factor_db,
            "delay_spread_ns": round(rays.delay_spread_ns, 1),
        }
        return Emitter(record, request, transmitter, tuning + error_hz / rate + shift, rays, channel)


def draw_bandwidth(rng: Rng, waveform: str, config: SceneConfig) -> float:
    """As a share of the sample rate. A link has its own, and takes no draw."""
    return LINK_BANDWIDTH_HZ.get(waveform, 0) / config.sample_rate_hz or draw(rng, config.bandwidth, 5)


def tuning_range(config: SceneConfig, bandwidth: float) -> tuple[float, float]:
    """A lone emitter's, narrowed to keep it within the band."""
    room = max(USABLE_BAND - bandwidth, 0) / 2
    low, high = (min(max(bound, -room), room) for bound in config.frequency_offset)
    return low, high


class Synthesizer:
    """Called with a seed, makes a scene under `config`, as received by `array`."""

    def __init__(self, config: SceneConfig, array: ArraySpec) -> None:
        self.config, self.plan = config, Planner(config, array)

    def __call__(self, seed: int) -> Scene:
        plan = self.plan(seed)
        return self._render(plan, basebands_of(plan))

    def scenes(self, seeds: Sequence[int]) -> Iterator[Scene]:
        """The scene of each of `seeds` in order, the same as from one call each."""
        for block in in_blocks(seeds, self.config.samples):
            plans = [self.plan(seed) for seed in block]
            basebands = [basebands_of(plan) for plan in plans]
            yield from [self._render(*parts) for parts in zip(plans, basebands, strict=True)]

    def _render(self, plan: Plan, basebands: list[Baseband]) -> Scene:
        config, setting, rng = self.config, plan.setting, plan.setting.rng
        receiver = setting.receiver
        jitter_turns = phase_noise(rng, receiver.phase_noise_deg, config.samples, config.sample_rate_hz)
        pairs = list(zip(plan.targets + plan.interferers, basebands, strict=True))
        parts, *others = (_arrival(emitter, baseband, jitter_turns) for emitter, baseband in pairs)
        for arrival in others:
            parts += arrival
        add_noise(rng, parts)
        iq, level_dbfs = receiver.digitize(rng, parts, config.adc)

        records = [emitter.record | baseband.parameters for emitter, baseband in pairs]
        emitters, interferers = records[: len(plan.targets)], records[len(plan.targets) :]
        about: dict[str, Any] = {
            "environment": setting.environment.value,
            "band": f"{setting.carrier_hz / 1e9:g}GHz",
            "carrier_hz": setting.carrier_hz,
            "sample_rate_hz": config.sample_rate_hz,
            "receiver": f"rx{setting.receiver_index:02d}" if config.receivers.count else None,
            "session": setting.session,
            "speed_mps": setting.speed_mps,
            "level_dbfs": level_dbfs,
            "snr_db": total_snr_db(emitters),
        }
        if config.beams:
            taps = millimetre_taps(rng, plan.targets[0].rays, config.beams, setting.carrier_hz)
            about |= beam_labels(taps, config.beams)
        if config.captions:
            about |= describe(rng, emitters, config)
        return Scene(iq, {"scene": about, "emitters": emitters, "interferers": interferers})


def basebands_of(plan: Plan) -> list[Baseband]:
    emitters = plan.targets + plan.interferers
    return [SYNTHESIZERS[emitter.record["waveform"]](emitter.request) for emitter in emitters]


def _arrival(emitter: Emitter, baseband: Baseband, receiver_jitter_turns: Array) -> Array:
    """An emitter at each antenna, I and Q in turn, on the scale where noise has unit variance in each."""
    request, transmitter = emitter.request, emitter.transmitter
    # The receiver's oscillator is shared by all antennas and slow beside the echoes, so it is
    # applied here, once, together with the transmitter's.
    phase_turns = phase_noise(
        request.rng, transmitter.phase_noise_deg, request.length, request.sample_rate_hz
    )
    phase_turns[request.window] -= receiver_jitter_turns
    phase_turns += ramp(request.length) * emitter.offset
    sent = transmitter.send(baseband.samples, baseband.duty, phase_turns)
    received = emitter.channel.apply(sent, request.window)
    # Scaling by the power that really arrived, fading included, is what makes the SNR label true.
    parts = received.view(np.float64)
    parts *= math.sqrt(10 ** (emitter.record["snr_db"] / 10) / mean_square(parts))
    return parts


def in_blocks(seeds: Sequence[int], samples: int) -> Iterator[Sequence[int]]:
    """Each stage runs over a block of scenes at a time, which keeps the CPU's caches warm."""
    size = max(_BLOCK_SAMPLES // max(samples, 4096), 1)
    return (seeds[start : start + size] for start in range(0, len(seeds), size))


def total_snr_db(records: list[dict[str, Any]]) -> float:
    return round(10 * math.log10(sum(10 ** (record["snr_db"] / 10) for record in records)), 2)
