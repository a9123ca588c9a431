"""Modulations, and imitations of real links, whose parameters and sources docs/datasheets.md lists.

A modulation takes its occupied bandwidth, so that bandwidth does not give the class away. Rates and
bandwidths are in cycles per sample.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import fft

from emma.metrics.base import Array
from emma_scenes.r1.dsp import (
    Rng,
    choices,
    draw,
    frequency_modulate,
    lowpass_noise,
    phasor,
    quick_length,
    ramp,
    tone,
)


@dataclass(frozen=True)
class Request:
    """What a waveform is asked for: `length` samples, with everything random drawn from `rng`."""

    rng: Rng
    length: int
    window: slice
    """The part of `length` that the scene keeps; the rest lets echoes settle."""
    sample_rate_hz: float
    bandwidth: float
    """The occupied bandwidth, in cycles per sample."""
    roll_off: float
    preamble: bool = False


@dataclass(frozen=True)
class Baseband:
    """A waveform's complex `samples` at any scale, and the drawn `parameters` for the scene's metadata."""

    samples: Array
    parameters: dict[str, Any] = field(default_factory=dict)
    symbols: Array | None = None
    """What was sent, as indices, for checking a demodulator."""
    duty: float = 1.0
    """The share of the samples that a burst fills."""


def _ring(points: int, radius: float = 1.0, turn: float = 0.0) -> Array:
    return radius * phasor(2 * np.pi * (np.arange(points) + turn) / points)


def _square(side: int) -> Array:
    levels = np.arange(1 - side, side, 2)
    return (levels[:, None] + 1j * levels).ravel()


CONSTELLATIONS = {
    "ook": np.array([0, 1], np.complex128),
    "4ask": np.arange(4).astype(np.complex128),
    "bpsk": np.array([1, -1], np.complex128),
    "qpsk": _square(2),
    "8psk": _ring(8),
    "16qam": _square(4),
    "64qam": _square(8),
    "16apsk": np.concatenate([_ring(4, 1, 0.5), _ring(12, 2.85, 0.5)]),
}
_UNIT_POWER = {
    name: points / math.sqrt(np.mean(np.abs(points) ** 2)) for name, points in CONSTELLATIONS.items()
}
_COUNT_PRIMES = math.prod((2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31))
"""Symbol counts with no larger factor lie a fraction of a percent apart."""
PREAMBLE = np.tile(_square(2)[[0, 3, 1, 1, 2, 0, 0, 2, 3, 3, 0, 1, 3, 2, 1, 2]], 8) / math.sqrt(2)


def shape_pulses(symbols: Array, length: int, roll_off: float, delay_samples: float) -> Array:
    """`symbols` as root-raised-cosine pulses of `roll_off`, spread evenly over `length` samples.

    The first pulse peaks at `delay_samples`, and the signal wraps round. It is exact at any fractional rate.
    """
    count = len(symbols)
    edge = min(int(count * (1 + roll_off) / 2), length // 2 - 1)
    corner = count * (1 - roll_off) / 2
    flat, response = math.ceil(corner), tone(-delay_samples / length, edge + 1)
    response[flat:] *= np.cos((np.arange(flat, edge + 1) - corner) * (math.pi / 2 / count / roll_off))
    bins = np.fft.fft(symbols)
    spectrum = np.zeros(length, np.complex128)
    upper, lower = min(edge + 1, count), response[edge:0:-1].conj()
    spectrum[:upper] = bins[:upper] * response[:upper]
    spectrum[length - edge :] = bins[count - edge :] * lower
    return fft.ifft(spectrum, overwrite_x=True)


def linear(name: str, request: Request) -> Baseband:
    """Random symbols of the constellation `name`, in root-raised-cosine pulses, as `request` asks."""
    rng, points = request.rng, _UNIT_POWER[name]
    wanted = max(round(request.length * request.bandwidth / (1 + request.roll_off)), 4)
    count = quick_length(wanted, _COUNT_PRIMES)
    period = request.length / count
    indices = choices(rng, len(points), count)
    symbols = points.take(indices)
    parameters = {
        "symbol_period": round(period, 9),
        "roll_off": request.roll_off,
        "timing": draw(rng, (0, period)),
    }
    if request.preamble:
        window = request.window
        first = math.ceil((window.start + draw(rng, (0.01, 0.06)) * (window.stop - window.start)) / period)
        symbols[:first] = 0
        symbols[first : first + len(PREAMBLE)] = PREAMBLE[: max(count - first, 0)]
        parameters["burst_start"] = round(first * period + parameters["timing"] - window.start, 3)
    samples = shape_pulses(symbols, request.length, request.roll_off, parameters["timing"])
    return Baseband(samples, parameters, indices)


def _symbol_clock(request: Request, period: float) -> tuple[Array, Array, float]:
    """For each sample: the number of its symbol and the time within it; and the clock's offset."""
    timing = draw(request.rng, (0, period))
    time = ramp(request.length) + (period - timing)
    number = (time / period).astype(np.intp)
    return number, time - number * period, timing


def fsk(
    request: Request,
    rate: float,
    index: float,
    levels: int = 2,
    bt: float | None = None,
    data: Array | None = None,
) -> Baseband:
    """Continuous-phase FSK for `request`, at `rate` symbols per sample, on `levels` tones.

    `index` is the modulation index, and `bt` the bandwidth-time product of a Gaussian filter, if any. `data`
    are the symbols as whole numbers below `levels`, repeated as needed; by default they are random.
    """
    period = round(1 / rate, 6)
    number, _, timing = _symbol_clock(request, period)
    count = number[-1] + 1
    symbols = choices(request.rng, levels, count) if data is None else np.resize(data, count)
    message = (2.0 * symbols - (levels - 1))[number]
    if bt:
        sigma = period * math.sqrt(math.log(2)) / (2 * math.pi * bt)
        reach = min(math.ceil(4 * sigma), (request.length - 1) // 2)
        pulse = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
        message = np.convolve(message, pulse / pulse.sum(), "same")
    parameters = {"symbol_period": period, "modulation_index": index, "timing": timing}
    return Baseband(frequency_modulate(message, index / (2 * period)), parameters, symbols)


def _plain_fsk(levels: int, request: Request) -> Baseband:
    index = draw(request.rng, (0.7, 1.5))
    return fsk(request, request.bandwidth / (1 + index * (levels - 1)), index, levels)


def _gmsk(request: Request) -> Baseband:
    return fsk(request, request.bandwidth, 0.5, bt=draw(request.rng, (0.3, 0.5)))


def ofdm_symbols(grid: Array, size: int, prefixes: list[int]) -> Array:
    """The samples of `grid`, shape (symbols, carriers), which is centred on an empty DC carrier.

    `size` is the FFT's length, and `prefixes` holds each symbol's cyclic prefix, in samples.
    """
    half = grid.shape[1] // 2
    spectrum = np.zeros((len(grid), size), np.complex128)
    spectrum[:, 1 : grid.shape[1] - half + 1], spectrum[:, size - half :] = grid[:, half:], grid[:, :half]
    bodies = np.fft.ifft(spectrum)
    longest = max(prefixes)
    framed = np.concatenate([bodies[:, size - longest :], bodies], axis=1)
    if min(prefixes) == longest:
        return framed.ravel()
    return np.concatenate([row[longest - prefix :] for row, prefix in zip(framed, prefixes, strict=True)])


def _ofdm(request: Request) -> Baseband:
    rng = request.rng
    carriers = 16 << int(rng.random() * (3 if request.length >= 1024 else 1))
    size = max(round(carriers / request.bandwidth), carriers + 2)
    prefix = max(size >> int(2 + 2 * rng.random()), 1)
    count, skip = request.length // (size + prefix) + 2, int(rng.random() * (size + prefix))
    symbols = choices(rng, 4, (count, carriers))
    samples = ofdm_symbols(CONSTELLATIONS["qpsk"][symbols], size, [prefix] * count)
    parameters = {"fft_size": size, "prefix": prefix, "carriers": carriers, "timing": -skip}
    return Baseband(samples[skip : skip + request.length], parameters, symbols)


def chirp_symbols(request: Request, bandwidth: float, spreading: int) -> Baseband:
    """Chirp spread spectrum for `request`, over `bandwidth` cycles per sample.

    Each symbol carries `spreading` bits, as a rising sweep that starts at its own frequency and wraps.
    """
    chips = 1 << spreading
    period = round(chips / bandwidth, 6)
    number, time, timing = _symbol_clock(request, period)
    symbols = request.rng.integers(chips, size=number[-1] + 1)
    sweep = (time / period + symbols[number] / chips) % 1 - 0.5
    parameters = {"symbol_period": period, "spreading_factor": spreading, "timing": timing}
    return Baseband(frequency_modulate(sweep, chips / period), parameters, symbols)


def _lfm(request: Request) -> Baseband:
    period = draw(request.rng, (0.05, 0.3)) * request.length
    sweep = (_symbol_clock(request, period)[1] / period - 0.5) * (1 if request.rng.random() < 0.5 else -1)
    return Baseband(frequency_modulate(sweep, request.bandwidth), {"sweep_period": round(period, 3)})


def _am(request: Request) -> Baseband:
    depth = draw(request.rng, (0.5, 1.0))
    message = np.clip(lowpass_noise(request.rng, request.length, request.bandwidth / 2) / 2.5, -1, 1)
    return Baseband((1 + depth * message).astype(np.complex128), {"depth": depth})


def _ssb(request: Request) -> Baseband:
    sideband = lowpass_noise(request.rng, request.length, request.bandwidth, one_sided=True)
    # Like speech, the message swells and fades; a stationary one could not be told from noise.
    syllables = np.abs(lowpass_noise(request.rng, request.length, request.bandwidth / 100))
    return Baseband(sideband * syllables * tone(-request.bandwidth / 2, request.length))


def _fm(request: Request) -> Baseband:
    ratio = draw(request.rng, (2, 5))
    top = request.bandwidth / (2 * (ratio + 1))  # Carson's rule.
    message = lowpass_noise(request.rng, request.length, top) / 2.5
    return Baseband(frequency_modulate(message, ratio * top), {"deviation_ratio": ratio})


MODULATIONS: dict[str, Callable[[Request], Baseband]] = {
    **{name: partial(linear, name) for name in CONSTELLATIONS},
    "2fsk": partial(_plain_fsk, 2),
    "4fsk": partial(_plain_fsk, 4),
    "gmsk": _gmsk,
    "ofdm": _ofdm,
    "css": lambda request: chirp_symbols(request, request.bandwidth, int(request.rng.integers(5, 9))),
    "lfm": _lfm,
    "am": _am,
    "ssb": _ssb,
    "fm": _fm,
}


@dataclass(frozen=True)
class Link:
    """A kind of radio link, such as a drone's control signal. Calling it with a Request gives a Baseband."""

    family: str
    modulation: str
    burst_s: tuple[float, float] | None
    """The shortest and longest burst; None for a continuous signal."""
    build: Callable[[Request], Baseband]
    """Makes the samples within a burst."""

    def __call__(self, request: Request) -> Baseband:
        """One burst, placed so that it fills at least half of the scene or lies in it by half."""
        if self.burst_s is None:
            return self.build(request)
        window = request.window
        burst = round(draw(request.rng, self.burst_s, 7) * request.sample_rate_hz)
        overlap = min(burst, window.stop - window.start) // 2
        start = int(request.rng.integers(window.start + overlap - burst, window.stop - overlap + 1))
        first, last = max(start, 0), min(start + burst, request.length)
        # Builders read `window` as the part of the burst that is wanted.
        part = self.build(replace(request, length=last - first, window=slice(first - start, last - start)))
        samples = np.zeros(request.length, np.complex128)
        samples[first:last] = part.samples
        parameters = {"burst_start": start - window.start, "burst_samples": burst}
        return Baseband(samples, parameters, duty=(last - first) / request.length)


def _qpsk_grid(request: Request, symbols: int, carriers: int) -> Array:
    return CONSTELLATIONS["qpsk"][request.rng.integers(4, size=(symbols, carriers))] / math.sqrt(2)


def _frame(request: Request, grid: Array, spacing_hz: float, prefixes: list[float]) -> Baseband:
    size = round(request.sample_rate_hz / spacing_hz)
    frame = ofdm_symbols(grid, size, [max(round(share * size), 1) for share in prefixes])
    return Baseband(frame.take(np.arange(request.window.start, request.window.stop), mode="wrap"))


def _drone_id(request: Request) -> Baseband:
    grid, n = _qpsk_grid(request, 9, 600), np.delete(np.arange(601), 300)
    for symbol, root in ((3, 600), (5, 147)):
        grid[symbol] = phasor(-np.pi * (root * n * (n + 1) % 1202) / 601)
    return _frame(request, grid, 15e3, [80 / 1024, *[72 / 1024] * 7, 80 / 1024])


def _ocusync_control(request: Request) -> Baseband:
    return _frame(request, _qpsk_grid(request, 8, 72), 15e3, [72 / 1024] * 8)


def _wifi(request: Request) -> Baseband:
    count = math.ceil(request.window.stop / request.sample_rate_hz / 4e-6) + 4
    grid = _qpsk_grid(request, count, 52)
    grid[:2] = 2 * grid[0] * ((np.r_[-26:0, 1:27] % 4) == 0)  # Short training: every fourth carrier.
    return _frame(request, grid, 312.5e3, [0.25] * count)


def _gfsk(bit_rate: float, index: tuple[float, float], bt: float) -> Callable[[Request], Baseband]:
    return lambda request: fsk(request, bit_rate / request.sample_rate_hz, draw(request.rng, index), bt=bt)


def _lora(request: Request) -> Baseband:
    return chirp_symbols(request, 812.5e3 / request.sample_rate_hz, int(request.rng.integers(5, 9)))


def _dsss(request: Request) -> Baseband:
    code = request.rng.integers(2, size=64)
    bits = request.rng.integers(2, size=int(request.length * 1e6 / request.sample_rate_hz) // 64 + 2)
    return fsk(request, 1e6 / request.sample_rate_hz, 0.5, bt=0.5, data=(bits[:, None] ^ code).ravel())


def _video(request: Request) -> Baseband:
    rng, rate = request.rng, request.sample_rate_hz
    line = (ramp(request.length) * (15_734 / rate) + draw(rng, (0, 1))) % 1
    profile = np.interp(line, np.linspace(0, 1, 24), rng.random(24))
    picture = np.clip(profile + 0.08 * lowpass_noise(rng, request.length, 2e6 / rate), 0, 1)
    composite = np.where(line < 0.074, -0.4, np.where(line < 0.17, 0.0, picture))  # Sync, blanking, picture.
    return Baseband(frequency_modulate((composite - 0.3) / 0.7, draw(rng, (2e6, 4e6), 0) / rate))


def _ook_remote(request: Request) -> Baseband:
    rng = request.rng
    unit = max(draw(rng, (200e-6, 1000e-6), 6) * request.sample_rate_hz, 2)
    # Pulse-width and pulse-position codes: pulses of one or two units, gaps of one to four.
    runs = rng.integers([1, 1], [3, 5], size=(int(request.length / unit) + 4, 2)).ravel()
    edges = np.cumsum(runs) * unit - draw(rng, (0, unit))
    # The first pulse starts with the scene, so that no scene is all gap.
    position = np.searchsorted(edges, ramp(request.length) - request.window.start, side="right")
    return Baseband((position % 2 == 0).astype(np.complex128))


def _fsk_remote(request: Request) -> Baseband:
    bit_rate, deviation_hz = draw(request.rng, (2e3, 20e3), 0), draw(request.rng, (10e3, 50e3), 0)
    return fsk(request, bit_rate / request.sample_rate_hz, 2 * deviation_hz / bit_rate)


LINKS = {
    "droneid-like": Link("drone-rf", "ofdm", (643e-6, 643e-6), _drone_id),
    "ocusync-control-like": Link("drone-rf", "ofdm", (500e-6, 520e-6), _ocusync_control),
    "elrs-lora-like": Link("drone-rf", "css", (1.5e-3, 10.8e-3), _lora),
    "elrs-flrc-like": Link("drone-rf", "gmsk", (389e-6, 389e-6), _gfsk(650e3, (0.5, 0.5), 1.0)),
    "frsky-like": Link("drone-rf", "gfsk", (4.3e-3, 4.3e-3), _gfsk(70e3, (1.63, 1.63), 0.5)),
    "flysky-like": Link("drone-rf", "gfsk", (0.7e-3, 1.4e-3), _gfsk(500e3, (0.7, 0.8), 0.5)),
    "dsmx-like": Link("drone-rf", "dsss", (1e-3, 1.5e-3), _dsss),
    "fpv-video-like": Link("drone-rf", "fm", None, _video),
    "wifi-like": Link("comms", "ofdm", (100e-6, 1.5e-3), _wifi),
    "bluetooth-like": Link("comms", "gfsk", (128e-6, 2.1e-3), _gfsk(1e6, (0.28, 0.55), 0.5)),
    "ook-remote-like": Link("ism", "ook", None, _ook_remote),
    "fsk-remote-like": Link("ism", "fsk", (5e-3, 50e-3), _fsk_remote),
}
SYNTHESIZERS: dict[str, Callable[[Request], Baseband]] = {**MODULATIONS, **LINKS}


def class_labels(waveform: str) -> dict[str, Any]:
    """What an emitter's record says of its waveform."""
    link = LINKS.get(waveform)
    return {
        "family": link.family if link else "comms",
        "class_name": waveform,
        "waveform": waveform,
        "modulation": link.modulation if link else waveform,
        "drone_class": waveform if link and link.family == "drone-rf" else "no-drone",
    }
