"""A wideband scene: who is on the air in which bursts, and then its samples and the box of each burst.

The bursts of one emitter on one channel are a track. It is made at a fraction of the sample rate, and its
spectrum is laid into the scene's, so that what lies beyond the band is cut off and never folded in.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import fft

from emma.datasets.generator import Scene
from emma.metrics.base import Array
from emma_scenes.r1.dsp import Rng, draw, pick, quick_length, ramp
from emma_scenes.r1.hardware import (
    TRANSMITTER_TRAITS,
    TRANSMITTERS_STREAM,
    Transmitter,
    phase_noise,
    unit_stream,
)
from emma_scenes.r1.propagation import BLOCK, powers_of
from emma_scenes.r1.scene import total_snr_db
from emma_scenes.r1.waveforms import Request, class_labels
from emma_scenes.r2.propagation import Link
from emma_scenes.r2.site import Resident, Site, Spot
from emma_scenes.r3.config import JAMMERS, WidebandConfig
from emma_scenes.r3.signals import BAND_CENTRE_MHZ, TIMINGS, Burst, Signal, Timing, bursts, signal_of

_LEAST_US = 30
_LEAST_IN_BAND = 0.25
"""A burst with less of its length or its width in the scene is left off the air, so no box is a sliver."""
_BAND_HALF_MHZ = 45
"""Further than this from the middle of the 2.4 GHz band, a link's channels are moved to the carrier."""
_OVERSAMPLING = 4
_MOST_THINNING = 16
_OUTSIDE_SHARE = 0.015
"""Of a burst's energy lies below its box, and as much above."""


@dataclass(frozen=True)
class Emitter:
    record: dict[str, Any]
    signal: Signal
    transmitter: Transmitter
    link: Link
    roll_off: float
    tracks: dict[float, list[Burst]]
    """Its bursts by their tuning, in cycles per sample and with the oscillators' error."""


@dataclass
class Plan:
    """`rng` goes on to draw the symbols and the noise. The `emitters` come strongest first."""

    config: WidebandConfig
    rng: Rng
    site: Site
    carrier_hz: float
    sector: int
    emitters: list[Emitter] = field(default_factory=list)


def plan_scene(config: WidebandConfig, sites: list[Site], seed: int) -> Plan:
    rng = np.random.Generator(np.random.SFC64(seed))
    site, carrier_hz = pick(rng, sites), pick(rng, config.carriers_hz)
    coverage, count = site.coverage[carrier_hz], pick(rng, range(config.emitters[0], config.emitters[1] + 1))
    first = coverage.draw(rng)
    plan = Plan(config, rng, site, carrier_hz, first.sector)
    for resident in [item for item in site.residents if rng.random() < item.occupancy][:count]:
        plan.emitters.append(_resident(plan, resident))
    for number in range(count - len(plan.emitters)):
        plan.emitters.append(_visitor(plan, coverage.draw(rng, plan.sector) if number else first))
    plan.emitters.sort(key=lambda emitter: -emitter.record["snr_db"])
    return plan


def _resident(plan: Plan, resident: Resident) -> Emitter:
    record = {"resident": True} | plan.site.resident_record(resident, plan.carrier_hz, plan.sector)
    signal = signal_of(plan.rng, resident.waveform, plan.config, resident.bandwidth)
    return _emitter(plan, resident.waveform, signal, resident.transmitter, record, resident.tuning)


def _visitor(plan: Plan, spot: Spot) -> Emitter:
    config, rng, units = plan.config, plan.rng, plan.config.transmitters
    name, unit = pick(rng, pick(rng, config.waveforms)), int(rng.random() * units.count)
    stream = unit_stream(TRANSMITTERS_STREAM, units.seed, unit) if units.count else rng
    record = plan.site.record_of(unit, spot, draw(rng, config.snr_db, 2))
    transmitter = Transmitter.from_traits(units, stream.uniform(-1, 1, TRANSMITTER_TRAITS))
    return _emitter(plan, name, signal_of(rng, name, config), transmitter, record, None)


def _emitter(
    plan: Plan,
    name: str,
    signal: Signal,
    transmitter: Transmitter,
    record: dict[str, Any],
    home: float | None,
) -> Emitter:
    config, site = plan.config, plan.site
    _, error_hz = site.clock_error(transmitter, plan.carrier_hz)
    error = error_hz / config.sample_rate_hz
    record = record | class_labels(name) | {"family": signal.family}
    if name in JAMMERS:
        record["modulation"] = None
    record["bandwidth_hz"] = round(signal.bandwidth * config.sample_rate_hz, 1)
    record["carrier_error_hz"] = error_hz
    link = site.link(site.paths[plan.carrier_hz][record["position"]], plan.sector)
    roll_off = draw(plan.rng, config.roll_off)
    tracks = {tuning + error: own for tuning, own in _tracks(plan, name, signal, home).items()}
    return Emitter(record, signal, transmitter, link, roll_off, tracks)


def _tracks(plan: Plan, name: str, signal: Signal, home: float | None) -> dict[float, list[Burst]]:
    """The bursts within the band, of which there is at least one. A resident stays nearest to its `home`."""
    config, rng, rate_mhz = plan.config, plan.rng, plan.config.sample_rate_hz / 1e6
    timing, scene_us = TIMINGS[name](rng) if name in TIMINGS else Timing(), config.samples / rate_mhz
    margin_us = plan.site.length / rate_mhz
    sent = [Burst(-margin_us, 3 * margin_us, 0)]
    if timing.packets:
        sent = bursts(rng, timing.packets, scene_us, max(_LEAST_US, 32 / rate_mhz))

    centre_mhz = plan.carrier_hz / 1e6
    centre_mhz = centre_mhz if abs(centre_mhz - BAND_CENTRE_MHZ) <= _BAND_HALF_MHZ else BAND_CENTRE_MHZ
    channels = [round((channel - centre_mhz) / rate_mhz, 9) for channel in timing.channels_mhz]
    heard = [item for item in channels if abs(item) < 0.5 + (0.5 - _LEAST_IN_BAND) * signal.bandwidth]
    if not signal.is_tuned:
        first = 0.0
    elif not heard:
        first = draw(rng, config.frequency_offset, 6) if home is None else home
    elif home is None or any(burst.hop for burst in sent):
        first = pick(rng, heard)
    else:
        first = min(heard, key=lambda channel: abs(channel - home))

    tunings, tracks = {0: first}, dict[float, list[Burst]]()
    for burst in sent:
        if burst.hop not in tunings:
            tunings[burst.hop] = pick(rng, channels)
        if not burst.hop or tunings[burst.hop] in heard:
            tracks.setdefault(tunings[burst.hop], []).append(burst)
    return tracks


@dataclass(frozen=True)
class _Track:
    """What arrives at each antenna on the bins from `first_bin` up, where bin 0 is the carrier."""

    first_bin: int
    arrival: Array
    samples_on_air: int
    boxes: list[dict[str, Any]]

    @property
    def energy(self) -> float:
        return float(np.vdot(self.arrival, self.arrival).real)


@dataclass(frozen=True)
class Wideband:
    config: WidebandConfig
    sites: list[Site]

    def scenes(self, seeds: Sequence[int]) -> Iterator[Scene]:
        return (self._render(plan_scene(self.config, self.sites, seed)) for seed in seeds)

    def _render(self, plan: Plan) -> Scene:
        config, rng, site, converter = self.config, plan.rng, plan.site, plan.site.receiver.converter
        jitter_turns = phase_noise(rng, converter.phase_noise_deg, site.length, config.sample_rate_hz)
        spectrum, boxes = np.zeros((len(site.elements), site.length), np.complex128), []
        for emitter in plan.emitters:
            taps = site.receiver.coupling @ emitter.link.taps(site.elements)
            tracks = [_track(plan, emitter, taps, *item, jitter_turns) for item in emitter.tracks.items()]
            # Scaling by the energy that really arrives, fading included, is what makes the SNR label true.
            noise = 2 * len(taps)
            power = sum(track.energy for track in tracks) / sum(track.samples_on_air for track in tracks)
            gain = 10 ** (emitter.record["snr_db"] / 10) * noise / power
            for track in tracks:
                start = track.first_bin + site.length // 2
                spectrum[:, start : start + track.arrival.shape[1]] += track.arrival * math.sqrt(gain)
                snr = gain * track.energy / track.samples_on_air / noise
                for box in track.boxes:
                    snr_db = round(10 * math.log10(snr / (box["high"] - box["low"])), 1)
                    boxes.append(box | {"snr_db": snr_db})
        parts = site.receiver.hear(rng, fft.ifftshift(spectrum, axes=1), site.window)
        iq, level_dbfs = converter.digitize(rng, parts, config.adc)

        records = [emitter.record for emitter in plan.emitters]
        about = site.about(plan.carrier_hz, plan.sector) | {
            "snr_db": total_snr_db(records) if records else None,
            "level_dbfs": level_dbfs,
            "emitter_count": len(records),
            "boxes": sorted(boxes, key=itemgetter("start", "low", "stop", "high")),
        }
        return Scene(iq, {"scene": about, "emitters": records})


def _thinning(bandwidth: float, samples: int) -> int:
    """By how much a signal's sample rate may be lower than the scene's."""
    step = _MOST_THINNING
    while step > 1 and (bandwidth * step * _OVERSAMPLING > 1 or samples < 64 * step):
        step //= 2
    return step


def _response(taps: Array, delays_samples: Array, first_bin: int, bins: int, length: int) -> Array:
    """The frequency response of `taps` on these bins of an FFT of `length`."""
    # Each path's response is the outer product of a coarse and a fine grid of frequencies.
    slope = delays_samples * (-2j * math.pi / length)
    steps = powers_of(np.exp(slope * BLOCK), -(-bins // BLOCK))
    coarse = (taps * np.exp(slope * first_bin))[:, None] * steps
    fine = powers_of(np.exp(slope), BLOCK)
    return (coarse.reshape(-1, len(slope)) @ fine.T).reshape(len(taps), -1)[:, :bins]


def _track(
    plan: Plan, emitter: Emitter, taps: Array, tuning: float, bursts: list[Burst], jitter_turns: Array
) -> _Track:
    config, site, signal = plan.config, plan.site, emitter.signal
    step = _thinning(signal.bandwidth if signal.is_tuned else 1, config.samples)
    size, rate_hz, centre = site.length // step, config.sample_rate_hz / step, round(tuning * site.length)
    bins = range(max(centre - size // 2, -site.length // 2), min(centre + size // 2, site.length // 2))
    delays = emitter.link.delays_s * config.sample_rate_hz
    response = _response(taps, delays, bins.start, len(bins), site.length)
    strengths = (np.abs(taps) ** 2).sum(axis=0)
    echo = float(strengths @ delays / strengths.sum())

    sent, on_air, boxes = np.zeros(size, np.complex128), 0, []
    seen = range(-(-site.window.start // step), site.window.stop // step)
    for burst in bursts:
        start = round(site.window.start / step + burst.start_us * 1e-6 * rate_hz)
        first, last = max(start, 0), min(start + round(burst.length_us * 1e-6 * rate_hz), size)
        skipped = first - start if burst.length_us * 1e-6 * rate_hz < 2 * size else 0
        request = Request(
            plan.rng, last - first, slice(skipped, skipped + last - first), rate_hz,
            signal.bandwidth * step, emitter.roll_off,
        )  # fmt: skip
        phase_turns = phase_noise(plan.rng, emitter.transmitter.phase_noise_deg, last - first, rate_hz)
        phase_turns -= jitter_turns[first * step : last * step : step]
        phase_turns += ramp(size)[first:last] * ((tuning - centre / site.length) * step) + plan.rng.random()
        sent[first:last] = emitter.transmitter.send(signal.build(request, burst.length_us), 1, phase_turns)
        on_air += (last - first) * step
        low, high = _edges(sent[max(first, seen.start) : min(last, seen.stop)], size, centre, bins, response)
        begin, end = (
            min(max((edge - site.window.start) / config.samples, 0), 1)
            for edge in (first * step, last * step + round(echo))
        )
        edges = {"start": begin, "stop": end, "low": low / site.length, "high": high / site.length}
        boxes.append({"family": signal.family} | {name: round(edge, 7) for name, edge in edges.items()})
    own = fft.fftshift(fft.fft(sent, overwrite_x=True))[bins.start - centre + size // 2 :][: len(bins)]
    return _Track(bins.start, response * own, on_air, boxes)


def _edges(burst: Array, size: int, centre: int, bins: range, response: Array) -> tuple[float, float]:
    """The bins between which the `burst` has its energy, as it was sent and as the `response` leaves it."""
    # Padding resolves a line as narrow as a tone's.
    length = quick_length(len(burst) * (4 if len(burst) < 8192 else 1), 2 * 3 * 5)
    spectrum = fft.fftshift(fft.fft(burst, length))
    places = centre + (ramp(length) - length // 2) * (size / length)
    inside = slice(*places.searchsorted([bins.start, bins.stop - 1]))
    places, sent = places[inside], spectrum.real[inside] ** 2 + spectrum.imag[inside] ** 2
    heard = response.take((places - bins.start).astype(np.intp), axis=1)
    ends = []
    for energy in (sent, sent * (heard.real**2 + heard.imag**2).sum(axis=0)):
        sums = np.cumsum(energy)
        ends += places[sums.searchsorted(sums[-1] * np.array([_OUTSIDE_SHARE, 1 - _OUTSIDE_SHARE]))].tolist()
    half = size / length / 2
    return max(min(ends) - half, bins.start), min(max(ends) + half, bins.stop)
