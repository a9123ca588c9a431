"""Signals and noise, measured from the stored samples by receivers written here."""

from typing import get_args

import numpy as np
import pytest
from scipy import special, stats

from emma_scenes.r1.config import LINK_BANDWIDTH_HZ, Waveform
from emma_scenes.r1.dsp import add_noise
from emma_scenes.r1.scene import basebands_of
from emma_scenes.r1.waveforms import CONSTELLATIONS
from reference_channel import ENVIRONMENTS
from support import complex_samples, synthesizer


def one_emitter(seed, waveform, **config):
    """Samples at zero frequency, the manifest's record, what was sent, and the window's start in it."""
    make = synthesizer({"num_rx": 1}, waveforms=[waveform], **{"snr_db": 40, **config})
    scene, plan = make(seed), make.plan(seed)
    record, (signal,) = scene.metadata["emitters"][0], complex_samples(scene)
    signal *= np.exp(-2j * np.pi * record["frequency_offset_hz"] / 20e6 * np.arange(len(signal)))
    return signal, record, basebands_of(plan)[0].symbols, plan.targets[0].request.window.start


@pytest.mark.parametrize("waveform", get_args(Waveform))
def test_snr_measured_from_the_samples_matches_the_manifest(waveform):
    make = synthesizer(waveforms=[waveform], snr_db=[-5, 25], transmitters={}, adc={})
    for seed in range(3):
        scene = make(seed)
        signal = complex_samples(scene)
        # One plane wave fills one eigenvalue, so the other three measure the noise.
        *quiet, loud = np.linalg.eigvalsh(signal @ signal.conj().T)
        measured_db = 10 * np.log10((loud / np.mean(quiet) - 1) / 4)
        assert measured_db == pytest.approx(scene.metadata["emitters"][0]["snr_db"], abs=0.5)


def test_snr_holds_through_fading_and_every_impairment():
    config = {"transmitters": {}, "receivers": {}, "adc": {}, "speed_mps": [0, 20], "frequency_offset": 0}
    make = synthesizer(environments=ENVIRONMENTS, snr_db=[0, 15], bandwidth=0.2, **config)
    for seed in range(40):
        scene = make(seed)
        power = abs(np.fft.fft(complex_samples(scene) * np.kaiser(4096, 1))) ** 2
        floor = power[:, abs(np.fft.fftfreq(4096)) > 0.3].mean()
        measured_db = 10 * np.log10(power.mean() / floor - 1)
        assert measured_db == pytest.approx(scene.metadata["scene"]["snr_db"], abs=0.5)


def test_noise_is_white_and_gaussian_into_its_tails():
    values = np.zeros((4, 2_000_000))
    add_noise(np.random.default_rng(0), values)
    values = values.ravel()
    assert stats.kstest(values[:200_000], "norm").pvalue > 0.01
    assert values.var() == pytest.approx(1, abs=2e-3)
    for sigmas in (3, 3.5, 4, 4.5):
        expected = 2 * stats.norm.sf(sigmas) * len(values)
        assert (abs(values) > sigmas).sum() == pytest.approx(expected, abs=4 * np.sqrt(expected))
    assert max(abs(values[lag:] @ values[:-lag]) for lag in range(1, 9)) < 4 * np.sqrt(len(values))


def matched_symbols(signal, record, sent, start, points):
    """A root-raised-cosine filter read at the symbol instants, with the gain and phase taken out."""
    period, roll_off, frequency = record["symbol_period"], record["roll_off"], np.fft.fftfreq(len(signal))
    cosine = 0.5 + 0.5 * np.cos(np.pi * np.clip((abs(frequency) * period - 0.5) / roll_off + 0.5, 0, 1))
    instants = np.arange(len(sent)) * period + record["timing"] - start
    inner = (instants > 20 * period) & (instants < len(signal) - 20 * period)
    kept = cosine > 0
    filtered = (np.fft.fft(signal) * np.sqrt(cosine))[kept]
    symbols = np.exp(2j * np.pi * np.outer(instants[inner], frequency[kept])) @ filtered
    ideal = points[sent[inner]]
    return symbols * np.vdot(ideal, ideal) / np.vdot(ideal, symbols), sent[inner]


@pytest.mark.parametrize("waveform", CONSTELLATIONS)
def test_linear_modulations_demodulate(waveform):
    points = CONSTELLATIONS[waveform]
    assert len(set(points)) == {"ook": 2, "bpsk": 2, "qpsk": 4}.get(waveform) or waveform.startswith(
        str(len(set(points)))
    )
    symbols, sent = matched_symbols(*one_emitter(1, waveform), points)
    assert len(sent) > 300
    assert (abs(symbols[:, None] - points).argmin(axis=1) == sent).all()


@pytest.mark.parametrize("snr_db", [-3, 1, 4])
def test_qpsk_bit_errors_follow_the_closed_form(snr_db):
    wrong = expected = 0
    for seed in range(16):
        signal, record, sent, start = one_emitter(seed, "qpsk", snr_db=snr_db, bandwidth=0.6, samples=768)
        symbols, sent = matched_symbols(signal, record, sent, start, CONSTELLATIONS["qpsk"])
        wrong += (symbols.view(float) * CONSTELLATIONS["qpsk"][sent].view(float) < 0).sum()
        bit_energy = 10 ** (snr_db / 10) * record["symbol_period"] / 2
        expected += len(sent) * special.erfc(np.sqrt(bit_energy))
    print(f"QPSK at {snr_db} dB: {wrong} bit errors, {expected:.0f} expected")
    assert wrong == pytest.approx(expected, abs=3.5 * np.sqrt(expected))


@pytest.mark.parametrize("waveform", [name for name in LINK_BANDWIDTH_HZ if "remote" not in name])
def test_links_occupy_their_stated_bandwidth(waveform):
    widths_hz = []
    for seed in range(5):
        power = np.fft.fftshift(abs(np.fft.fft(one_emitter(seed, waveform, samples=16384)[0])) ** 2)
        low, high = np.searchsorted(np.cumsum(power) / power.sum(), [0.01, 0.99])
        widths_hz.append((high - low) / 16384 * 20e6)
    # For FSK the stated width is Carson's, which is generous.
    assert 0.55 < np.median(widths_hz) / LINK_BANDWIDTH_HZ[waveform] < 1.25


@pytest.mark.parametrize(("waveform", "levels"), [("2fsk", 2), ("4fsk", 4), ("gmsk", 2)])
def test_frequency_keying_demodulates(waveform, levels):
    signal, record, sent, start = one_emitter(0, waveform, bandwidth=0.15, snr_db=60)
    period = record["symbol_period"]
    centres = (np.arange(len(sent)) - 0.5) * period + record["timing"] - start
    inner = (centres > period) & (centres < len(signal) - period)
    steps = np.angle(signal[1:] * signal[:-1].conj())[(centres[inner] - 1).round().astype(int)]
    level = steps / (np.pi * record["modulation_index"] / period)
    assert inner.sum() > 10
    assert (np.clip(np.rint((level + levels - 1) / 2), 0, levels - 1) == sent[inner]).all()


def test_ofdm_demodulates():
    signal, record, sent, start = one_emitter(2, "ofdm")
    size, span, half = record["fft_size"], record["fft_size"] + record["prefix"], record["carriers"] // 2
    firsts = np.arange(len(sent)) * span + record["prefix"] + record["timing"] - start
    whole = (firsts >= 0) & (firsts + size <= len(signal))
    grid = np.fft.fft([signal[first : first + size] for first in firsts[whole]])[
        :, np.r_[-half:0, 1 : half + 1]
    ]
    ideal = CONSTELLATIONS["qpsk"][sent[whole]]
    assert whole.sum() > 3
    assert abs(grid * np.vdot(ideal, ideal) / np.vdot(ideal, grid) - ideal).max() < 0.2


def test_chirp_spread_spectrum_demodulates():
    signal, record, sent, start = one_emitter(3, "css", bandwidth=0.5)
    period, chips = round(record["symbol_period"]), 2 ** record["spreading_factor"]
    decided = []
    for number, symbol in enumerate(sent):
        first = int(np.ceil((number - 1) * period + record["timing"] - start))
        if 0 <= first <= len(signal) - period:
            time = (np.arange(period) + first + start - record["timing"]) % period
            sweeps = (time / period + np.arange(chips)[:, None] / chips) % 1 - 0.5
            references = np.exp(-2j * np.pi * np.cumsum(sweeps, axis=1) * chips / period)
            decided.append(abs(references @ signal[first : first + period]).argmax() == symbol)
    assert len(decided) > 5 and all(decided)


def test_packets_begin_with_the_same_preamble():
    starts = []
    for seed in (1, 2):
        signal, record, _, _ = one_emitter(seed, "qpsk", preamble=True)
        first = round(record["burst_start"])
        assert np.mean(abs(signal[: first // 2]) ** 2) < 0.01 * np.mean(abs(signal[first:]) ** 2)
        period, time = record["symbol_period"], np.arange(len(signal))
        fine = np.fft.ifft(np.insert(np.fft.fft(signal), 2048, np.zeros(7 * 4096)))
        starts.append(fine[np.rint(8 * (record["burst_start"] + period * time[:128])).astype(int)])
    assert abs(np.vdot(*starts)) > 0.95 * np.prod(np.linalg.norm(starts, axis=1))


def test_a_transmitter_keeps_its_oscillator_and_meets_every_receiver():
    config = {"transmitters": {"count": 16}, "receivers": {"count": 5}, "samples": 64, "bandwidth": 0.5}
    make, errors_ppm = synthesizer(**config), {}
    for scene in make.scenes(range(800)):
        emitter = scene.metadata["emitters"][0]
        pair = emitter["transmitter"], scene.metadata["scene"]["receiver"]
        errors_ppm.setdefault(pair, []).append(emitter["carrier_error_hz"] / 3500)
    assert len(errors_ppm) == 16 * 5
    drift_ppm = np.mean([np.std(values) for values in errors_ppm.values()])
    assert 0 < drift_ppm < 0.2 * np.std([np.mean(values) for values in errors_ppm.values()])


def test_an_interferer_is_received_and_kept_out_of_the_labels():
    scene = synthesizer(interference={"probability": 1, "sir_db": 6}, snr_db=20)(4)
    (target,), (other,) = scene.metadata["emitters"], scene.metadata["interferers"]
    signal = complex_samples(scene)
    values = np.linalg.eigvalsh(signal @ signal.conj().T)
    assert target["snr_db"] - other["snr_db"] == pytest.approx(6)
    assert values.mean() / values[:2].mean() - 1 == pytest.approx(10**2 + 10**1.4, rel=0.06)
