"""A scene: first its plan of site, sector and who is on the air, and then its samples."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from emma.datasets.generator import Scene
from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.recipe import RfgenRecipe
from emma.schemas.site import SitePin
from emma_scenes.r1.dsp import Rng, chosen_name, draw, mean_power, mean_square, pick, ramp
from emma_scenes.r1.hardware import Transmitter, phase_noise
from emma_scenes.r1.propagation import beam_labels, response
from emma_scenes.r1.scene import (
    USABLE_BAND,
    draw_bandwidth,
    in_blocks,
    total_snr_db,
    tuning_range,
)
from emma_scenes.r1.text import describe
from emma_scenes.r1.waveforms import SYNTHESIZERS, Baseband, Request, class_labels
from emma_scenes.r2.config import SiteConfig
from emma_scenes.r2.propagation import Link, clocked_spectrum
from emma_scenes.r2.site import DAYS, Site, load_sites

_KEPT = 16
"""Enough for a stream of all of v0.4, which takes turns among its recipes."""
Made = TypeVar("Made")
Maker = Callable[[RfgenRecipe, Split, Mapping[str, SitePin]], Made]


@dataclass(frozen=True)
class Emitter:
    """One signal: its metadata `record`, the `request` for its waveform, its `transmitter` and its `link`.

    `offset` is its frequency in cycles per sample, and `error_ppm` its clock against the receiver's.
    """

    record: dict[str, Any]
    request: Request
    transmitter: Transmitter
    link: Link
    offset: float
    error_ppm: float


@dataclass
class Plan:
    """A scene to be rendered. `rng` goes on to draw its symbols and noise. The strongest target is first."""

    config: SiteConfig
    rng: Rng
    site: Site
    carrier_hz: float
    day: int
    sector: int = 0
    targets: list[Emitter] = field(default_factory=list)
    residents: list[Emitter] = field(default_factory=list)

    def basebands(self) -> list[Baseband]:
        return [SYNTHESIZERS[item.record["waveform"]](item.request) for item in self.targets + self.residents]


def plan_scene(config: SiteConfig, sites: Sequence[Site], seed: int) -> Plan:
    """The plan that `seed` gives under `config`, at one of `sites`."""
    rng = np.random.Generator(np.random.SFC64(seed))
    days = config.places.days if config.places else 1
    plan = Plan(config, rng, pick(rng, sites), pick(rng, config.carriers_hz), int(rng.random() * days))
    fewest, most = config.emitters
    if most == 1:
        _add_target(plan, pick(rng, config.waveforms), draw(rng, config.snr_db, 2), None)
    else:
        # Several emitters use different waveforms, and each keeps to a slice of the band.
        levels_db = [draw(rng, config.snr_db, 2) for _ in range(pick(rng, range(fewest, most + 1)))]
        choices, slots = rng.permutation(len(config.waveforms)), rng.permutation(most).tolist()
        for snr_db, choice, slot in zip(sorted(levels_db, reverse=True), choices, slots, strict=False):
            _add_target(plan, config.waveforms[choice], snr_db, USABLE_BAND * ((slot + 0.5) / most - 0.5))
    for resident in plan.site.residents:
        if rng.random() < resident.occupancy:
            record = plan.site.resident_record(resident, plan.carrier_hz, plan.sector)
            own = resident.waveform, resident.bandwidth, resident.tuning, resident.transmitter
            plan.residents.append(_emitter(plan, *own, record))
    return plan


def _add_target(plan: Plan, choice: Any, snr_db: float, slot_centre: float | None) -> None:
    config, rng, site = plan.config, plan.rng, plan.site
    waveform = chosen_name(rng, choice)
    bandwidth = draw_bandwidth(rng, waveform, config)
    if slot_centre is None:
        low, high = tuning_range(config, bandwidth)
    else:
        room = (USABLE_BAND / config.emitters[1] - bandwidth) / 2
        low, high = slot_centre - room, slot_centre + room
    unit = int(rng.random() * config.transmitters.count)
    if config.places:
        spot = pick(rng, site.places[unit])
    else:
        spot = site.coverage[plan.carrier_hz].draw(rng, plan.sector if plan.targets else None)
    plan.sector, record = spot.sector, class_labels(waveform) | site.record_of(unit, spot, snr_db)
    del record["waveform"]  # It is stored further on, where residents have it too.
    tuning, units = draw(rng, (low, high), 6), config.transmitters
    transmitter = (
        Transmitter.numbered(units, unit, plan.day) if units.count else Transmitter.drawn(units, rng)
    )
    emitter = _emitter(plan, waveform, bandwidth, tuning, transmitter, record)
    gains = emitter.link.gains
    if config.places:
        gains = _faded(gains, site.stream(DAYS, spot.position, plan.day), config.places.day_k_db)
        gains = _faded(gains, rng, config.places.packet_k_db)
        emitter = replace(emitter, link=replace(emitter.link, gains=gains))
    plan.targets.append(emitter)


def _faded(gains: Array, rng: Rng, k_db: float) -> Array:
    scattered = 1 / (1 + 10 ** (k_db / 10))
    change = rng.standard_normal(2 * len(gains)).view(np.complex128) * math.sqrt(scattered / 2)
    return gains * (math.sqrt(1 - scattered) + change)


def _emitter(
    plan: Plan,
    waveform: str,
    bandwidth: float,
    tuning: float,
    transmitter: Transmitter,
    record: dict[str, Any],
) -> Emitter:
    config, site, rate = plan.config, plan.site, plan.config.sample_rate_hz
    has_preamble = config.preamble and "family" in record
    roll_off = draw(plan.rng, config.roll_off)
    request = Request(plan.rng, site.length, site.window, rate, bandwidth, roll_off, has_preamble)
    error_ppm, error_hz = site.clock_error(transmitter, plan.carrier_hz)
    link = site.link(site.paths[plan.carrier_hz][record["position"]], plan.sector)
    record = record | {
        "waveform": waveform,
        "bandwidth_hz": round(bandwidth * rate, 1),
        "frequency_offset_hz": round(tuning * rate + error_hz, 1),
        "carrier_error_hz": error_hz,
    }
    return Emitter(record, request, transmitter, link, tuning + error_hz / rate, error_ppm)


@dataclass(frozen=True)
class Synthesizer:
    """The scenes under `config` at some `sites`."""

    config: SiteConfig
    sites: list[Site]

    def scenes(self, seeds: Sequence[int]) -> Iterator[Scene]:
        for block in in_blocks(seeds, self.config.samples):
            plans = [plan_scene(self.config, self.sites, seed) for seed in block]
            basebands = [plan.basebands() for plan in plans]
            yield from [self._render(*parts) for parts in zip(plans, basebands, strict=True)]

    def _render(self, plan: Plan, basebands: list[Baseband]) -> Scene:
        config, rng, site, converter = self.config, plan.rng, plan.site, plan.site.receiver.converter
        jitter_turns = phase_noise(rng, converter.phase_noise_deg, config.samples, config.sample_rate_hz)
        pairs = list(zip(plan.targets + plan.residents, basebands, strict=True))
        spectrum = self._arrival(site, *pairs[0], jitter_turns)
        for emitter, baseband in pairs[1:]:
            spectrum += self._arrival(site, emitter, baseband, jitter_turns)
        parts = site.receiver.hear(rng, spectrum, site.window)
        iq, level_dbfs = converter.digitize(rng, parts, config.adc)

        records = [emitter.record | baseband.parameters for emitter, baseband in pairs]
        emitters, residents = records[: len(plan.targets)], records[len(plan.targets) :]
        about = self._about(plan, emitters) | {"level_dbfs": level_dbfs}
        return Scene(iq, {"scene": about, "emitters": emitters, "interferers": residents})

    def _arrival(self, site: Site, emitter: Emitter, baseband: Baseband, jitter_turns: Array) -> Array:
        """An emitter's spectrum at each antenna, on the scale where noise has unit variance in I and in Q."""
        rng, rate, link = emitter.request.rng, self.config.sample_rate_hz, emitter.link
        # The receiver's oscillator is slow beside the echoes, so its noise is applied with the transmitter's.
        phase_turns = phase_noise(rng, emitter.transmitter.phase_noise_deg, site.length, rate)
        phase_turns[site.window] -= jitter_turns
        phase_turns += ramp(site.length) * emitter.offset
        sent = emitter.transmitter.send(baseband.samples, baseband.duty, phase_turns)
        taps = site.receiver.coupling @ link.taps(site.elements)
        arrival = response(taps, link.delays_s * rate, site.length)
        arrival *= clocked_spectrum(sent, emitter.error_ppm)
        # Scaling by the power that really arrives, fading included, is what makes the SNR label true.
        parts = arrival.view(np.float64)
        power = mean_square(parts) * mean_power(sent[site.window]) / mean_power(sent)
        parts *= math.sqrt(10 ** (emitter.record["snr_db"] / 10) / power)
        return arrival

    def _about(self, plan: Plan, emitters: list[dict[str, Any]]) -> dict[str, Any]:
        config, site = self.config, plan.site
        about = site.about(plan.carrier_hz, plan.sector) | {"snr_db": total_snr_db(emitters)}
        if config.places:
            about["day"] = f"day{plan.day + 1}"
        if config.beams and site.millimetre_paths:
            paths = site.millimetre_paths[emitters[0]["position"]]
            line = np.outer(np.arange(config.beams.antennas), [0, 0.5, 0])
            about |= beam_labels(site.link(paths, plan.sector).taps(line), config.beams)
        if config.captions:
            about |= describe(plan.rng, emitters, config)
        return about


def keeping_recent(make: Maker[Made]) -> Maker[Made]:
    """Each shard asks for a synthesizer, and its sites take long to prepare."""
    recent: dict[tuple[str, ...], Made] = {}

    def kept(rfgen: RfgenRecipe, split: Split, secret: Mapping[str, SitePin]) -> Made:
        key = (rfgen.model_dump_json(), split, *(f"{name} {pin.hash}" for name, pin in secret.items()))
        found = recent.pop(key, None) or make(rfgen, split, secret)
        if len(recent) >= _KEPT:
            del recent[next(iter(recent))]
        return recent.setdefault(key, found)

    return kept


@keeping_recent
def synthesizer(rfgen: RfgenRecipe, split: Split, secret: Mapping[str, SitePin]) -> Synthesizer:
    config = SiteConfig.model_validate(rfgen.config)
    return Synthesizer(config, load_sites(rfgen, config, split, secret))
