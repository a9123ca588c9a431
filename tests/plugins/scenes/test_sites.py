"""Revision r2, measured from its samples and labels."""

from collections import defaultdict

import numpy as np
import pytest
from scipy import signal, stats

from emma.datasets import load_recipe
from emma.datasets.generator import load_generator
from emma.primitives import Split
from emma_scenes.r2.propagation import clocked_spectrum, mutual_impedance
from places import listener, written_site
from support import complex_samples

R2 = load_generator("emma-scenes", "r2")
NO_FAULTS = {"spurs": 0, "ripple_db": 0, "corner_error": 0, "noise_mismatch_db": 0, "coupling": False}


def metadata(name, split, count, **config):
    recipe = load_recipe(f"EMMA-{name}-v0.3")
    recipe.rfgen.config |= {"samples": 64, **config}
    scenes = R2.scenes_in(load_recipe(recipe).rfgen, range(count), split, {})
    return [scene.metadata["emitters"][0] | scene.metadata["scene"] for scene in scenes]


def spectrum(scenes, bins=256):
    rows = np.concatenate([complex_samples(scene) for scene in scenes])
    frequency, power = signal.welch(rows, nperseg=bins, return_onesided=False, detrend=False)
    return frequency, power.mean(axis=0)


def test_one_path_gives_the_phases_of_its_angle():
    scene = listener(written_site("one", (-80, 25, 0)))(0)
    rows = complex_samples(scene)
    steps = np.angle((rows[1:] * rows[:-1].conj()).sum(axis=1))
    assert steps == pytest.approx([np.pi * np.sin(np.radians(25))] * 3, abs=1e-3)
    assert scene.metadata["emitters"][0]["aoa_deg"] == pytest.approx(25, abs=0.003)


def test_an_echo_cuts_the_notches_of_its_delay():
    hear = listener(
        written_site("two", (-80, 0, 0), (-86.02, 0, 400)), waveforms=["qpsk"], bandwidth=0.8, roll_off=0.1
    )
    frequency, power = spectrum(map(hear, range(20)))
    inside = (abs(frequency) < 0.3) & (abs(frequency) > 0.06)
    expected = abs(1 + 0.5 * np.exp(-2j * np.pi * frequency * 20e6 * 400e-9)) ** 2
    assert np.std(10 * np.log10(power / expected)[inside]) < 0.3


def test_a_late_echo_does_not_wrap_round():
    # The packet starts inside the scene, and its tail would come round before it.
    site = written_site("late", (-80, 0, 0), (-80, 0, 100_000))
    scene = listener(site, samples=1024, waveforms=["qpsk"], preamble=True, snr_db=80, bandwidth=0.8)(1)
    power, start = abs(complex_samples(scene)[0]) ** 2, int(scene.metadata["emitters"][0]["burst_start"])
    assert start > 25 and power[: start - 20].mean() < 1e-3 * power[start:].mean()


def test_the_label_is_the_path_that_the_sector_hears_best():
    # 50 degrees off costs 12 (50 / 65)^2 = 7.1 dB.
    for weaker_db, aoa_deg in ((-86, 0), (-88, 50)):
        scene = listener(written_site("two", (-80, 50, 10), (weaker_db, 0, 20)), element="sector")(0)
        emitter = scene.metadata["emitters"][0]
        assert (round(emitter["aoa_deg"]), emitter["los_flag"]) == (aoa_deg, False)


@pytest.mark.parametrize("waveform", ["qpsk", "ofdm", "fm", "elrs-flrc-like", "bluetooth-like"])
def test_the_snr_in_the_samples_is_the_labels(waveform):
    hear = listener(written_site("one", (-80, 10, 0)), waveforms=[waveform], snr_db=3)
    for seed in range(3):
        rows = complex_samples(hear(seed))
        *noise, strongest = np.linalg.eigvalsh(rows @ rows.conj().T)
        assert 10 * np.log10((strongest / np.mean(noise) - 1) / 4) == pytest.approx(3, abs=0.3)


def test_the_noise_has_the_shape_of_the_analog_filters():
    hear = listener(written_site("one", (-80, 0, 0)), snr_db=-60, receivers=NO_FAULTS | {"passband": 0.5})
    frequency, power = spectrum(map(hear, range(10)))
    gain = [
        signal.freqs(*signal.butter(n, c * 0.25, analog=True), frequency)[1] for n, c in ((3, 1.4), (1, 2.5))
    ]
    error_db = 10 * np.log10(power / abs(gain[0] * gain[1]) ** 2)
    assert np.std(error_db[abs(frequency) > 0.01]) < 0.25


def test_a_spur_has_its_level_and_keeps_its_frequency_at_one_site():
    peaks = []
    for name in ("here", "there"):
        receivers = NO_FAULTS | {"spurs": 1, "spur_db": 0, "passband": 2}
        hear = listener(written_site(name, (-80, 0, 0)), snr_db=-60, receivers=receivers)
        spectra = [spectrum([hear(seed)])[1] for seed in range(4)]
        assert np.ptp([power.argmax() for power in spectra]) <= 1
        power = np.mean(spectra, axis=0)
        peaks.append(peak := power.argmax())
        # As strong as the noise in 1 MHz, which is 12.8 of these bins.
        assert (power[peak - 3 : peak + 4] / np.median(power) - 1).sum() == pytest.approx(12.8, rel=0.15)
    assert peaks[0] != peaks[1]


def test_dipoles_half_a_wavelength_apart_have_the_textbook_impedance():
    assert mutual_impedance(np.array([0.5]))[0] == pytest.approx(-12.5 - 29.9j, abs=0.06)


def test_coupling_is_calibrated_out_at_broadside_only():
    exact = NO_FAULTS | {"coupling": True, "calibration_gain_db": 0, "calibration_phase_deg": 0}
    spreads = []
    for angle_deg in (0, 50):
        rows = complex_samples(listener(written_site("one", (-80, angle_deg, 0)), receivers=exact)(0))
        spreads.append(np.ptp(10 * np.log10((abs(rows) ** 2).mean(axis=1))))
    assert spreads[0] < 0.1 and spreads[1] > 1


@pytest.mark.parametrize("ppm", [-20, 500])
def test_a_fast_clock_gives_the_pulses_early(ppm):
    def pulses(time):
        return sum(np.exp(-(((time - at) / 4) ** 2) + 1j * (time - at)) for at in (100, 4000))

    time = np.arange(4096.0)
    expected = pulses(2048 + (time - 2048) * (1 + ppm * 1e-6))
    error = abs(np.fft.ifft(clocked_spectrum(pulses(time), ppm)) - expected).max()
    assert error < 0.03 * abs(pulses(time) - expected).max()


def test_every_site_has_the_same_labels_and_dev_has_positions_of_its_own():
    train, dev = (metadata("LOC", split, 900) for split in (Split.TRAIN, Split.DEV))
    places = [{(row["site"], row["position"]) for row in rows} for rows in (train, dev)]
    assert not places[0] & places[1]
    sites = {row["site"] for row in dev}
    assert len(sites) == 12 and len({row["environment"] for row in dev}) == 6
    for site in sites:
        own = [row for row in train + dev if row["site"] == site]
        assert stats.binomtest(sum(row["los_flag"] for row in own), len(own)).pvalue > 1e-3
        assert stats.kstest([row["aoa_deg"] for row in own], stats.uniform(-60, 120).cdf).pvalue > 1e-3


def test_best_beams_are_balanced_and_follow_a_direct_path():
    rows = metadata("BEAM", Split.TRAIN, 700)
    assert stats.chisquare(np.bincount([row["beam"] for row in rows], minlength=32)[2:30]).pvalue > 1e-3
    far = [
        row for row in rows if row["los_flag"] and row["environment"] == "open_land" and row["range_m"] > 150
    ]
    assert np.median([abs(16 * np.sin(np.radians(row["aoa_deg"])) + 15.5 - row["beam"]) for row in far]) < 0.5


def test_a_transmitter_keeps_to_three_places_of_its_own_in_both_splits():
    places = defaultdict(set)
    for row in metadata("FP", Split.TRAIN, 750) + metadata("FP", Split.DEV, 750):
        places[row["receiver"], row["transmitter"]].add((row["site"], row["position"]))
    assert len(places) == 6 * 16 and max(map(len, places.values())) == 3
    assert len(set().union(*places.values())) == sum(map(len, places.values())) > 260


def test_a_fixed_places_channel_changes_more_between_days_than_between_packets():
    site = written_site("two", (-80, 0, 0), (-80, 30, 1))
    hear = listener(
        site, transmitters={"count": 1, "ideal": True}, places={"count": 1, "days": 12}, samples=256
    )
    days = defaultdict(list)
    for scene in map(hear, range(240)):
        # These two directions are orthogonal on four elements.
        beams = abs(np.array([[1, 1, 1, 1], [1, -1j, -1, 1j]]) @ complex_samples(scene)).mean(axis=1)
        days[scene.metadata["scene"]["day"]].append(np.log(beams[0] / beams[1]))
    # The log ratio of two Rician amplitudes has a variance near 1 / K.
    assert np.mean([np.var(day, ddof=1) for day in days.values()]) == pytest.approx(10**-1.47, rel=0.3)
    assert np.var([np.mean(day) for day in days.values()]) > 10**-1.47 * 2


def test_a_resident_keeps_its_frequency_and_is_on_the_air_for_its_share():
    traffic = {"residents": 1, "waveforms": ["fsk-remote-like"], "occupancy": 0.3}
    hear = listener(written_site("one", (-80, 0, 0)), traffic=traffic, snr_db=20, samples=1024)
    heard = [scene for scene in map(hear, range(150)) if scene.metadata["interferers"]]
    assert stats.binomtest(len(heard), 150, 0.3).pvalue > 0.01
    (offset_hz,) = {scene.metadata["interferers"][0]["frequency_offset_hz"] for scene in heard}
    frequency, power = spectrum(heard)
    assert frequency[power.argmax()] * 20e6 == pytest.approx(offset_hz, abs=100e3)
