"""The channel and the array, against Sionna and against closed forms."""

import numpy as np
import pytest

from emma.primitives import Environment
from emma_scenes.r1.clusters import draw_rays
from emma_scenes.r1.propagation import Channel, millimetre_taps
from reference_channel import ENVIRONMENTS, emma_medians, sionna_medians
from support import complex_samples, noise, synthesizer

LIGHT_MPS = 299_792_458


@pytest.mark.parametrize("los", [True, False])
@pytest.mark.parametrize("environment", ENVIRONMENTS)
@pytest.mark.slow
def test_spreads_and_k_factor_match_sionna(environment, los):
    pytest.importorskip("sionna.phy")
    ours, theirs = (medians(environment, los, 3.5e9, 5000) for medians in (emma_medians, sionna_medians))
    assert ours[:2] == pytest.approx(theirs[:2], rel=0.10)
    assert ours[2] == pytest.approx(theirs[2], abs=1)


def music_deg(signal):
    _, vectors = np.linalg.eigh(signal @ signal.conj().T)
    best, reach = 0.0, 90.0
    for _ in range(4):
        grid = best + np.linspace(-reach, reach, 181)
        steering = np.exp(1j * np.pi * np.outer(np.arange(len(signal)), np.sin(np.radians(grid))))
        best, reach = grid[np.linalg.norm(vectors[:, :-1].conj().T @ steering, axis=0).argmin()], reach / 45
    return best


@pytest.mark.parametrize("snr_db", [0, 20])
def test_music_recovers_the_angle_near_the_cramer_rao_bound(snr_db):
    make, antennas, samples, snr, ratios = synthesizer(snr_db=snr_db), 4, 4096, 10 ** (snr_db / 10), []
    for seed in range(100):
        scene = make(seed)
        true_deg = scene.metadata["emitters"][0]["aoa_deg"]
        phase_variance = 6 / (samples * snr * antennas * (antennas**2 - 1))
        bound_deg = np.degrees(np.sqrt(phase_variance) / (np.pi * np.cos(np.radians(true_deg))))
        ratios.append((music_deg(complex_samples(scene)) - true_deg) / bound_deg)
    print(f"MUSIC at {snr_db} dB: {np.sqrt(np.mean(np.square(ratios))):.2f} times the bound")
    assert 0.8 < np.sqrt(np.mean(np.square(ratios))) < 1.5


@pytest.mark.parametrize(
    ("array", "expected_turns"),
    [
        ({"num_rx": 3, "spacing_wavelengths": 0.4}, [0, 0.2, 0.4]),
        ({"geometry": "rectangular", "rows": 2}, [0, 0.25, 0, 0.25]),
        ({"geometry": "circular", "num_rx": 6}, 0.5 * np.cos(np.radians(np.arange(6) * 60 - 30))),
    ],
)
def test_a_source_at_30_degrees_gives_each_element_its_geometric_phase(array, expected_turns):
    signal = complex_samples(synthesizer(array, aoa_deg=30, snr_db=60)(0))
    expected = np.exp(2j * np.pi * (np.array(expected_turns) - expected_turns[0]))
    assert signal @ signal[0].conj() / np.vdot(signal[0], signal[0]) == pytest.approx(expected, abs=1e-3)


def test_calibration_error_has_its_stated_size():
    receivers = {"calibration_phase_deg": 10, "calibration_gain_db": 1, "iq_gain_db": 0, "iq_phase_deg": 0}
    make = synthesizer(aoa_deg=0, snr_db=50, samples=256, receivers=receivers)
    signals = [complex_samples(make(seed)) for seed in range(250)]
    ratios = np.array([np.vdot(x[0], x[1]) / np.vdot(x[0], x[0]) for x in signals])
    assert np.degrees(np.angle(ratios)).std() == pytest.approx(10 * np.sqrt(2), rel=0.1)
    assert (20 * np.log10(abs(ratios))).std() == pytest.approx(np.sqrt(2), rel=0.1)


def test_the_channel_equals_a_sum_over_rays_each_delayed_and_doppler_shifted():
    rng, rate, window = np.random.default_rng(3), 20e6, slice(256, 1280)
    rays = draw_rays(rng, Environment.URBAN_MACRO, True, 3.5e9, 10.0)
    gains = noise(2, len(rays.power)) * np.sqrt(rays.power)
    doppler, signal = rng.uniform(-4e-4, 4e-4, len(rays.power)), noise(1536, seed=1)
    delayed = np.fft.ifft(
        np.fft.fft(signal) * np.exp(-2j * np.pi * np.outer(rays.delay_ns * 1e-9 * rate, np.fft.fftfreq(1536)))
    )
    expected = gains @ (delayed[:, window] * np.exp(2j * np.pi * np.outer(doppler, np.arange(-512, 512))))
    received = Channel.of(rays, gains, doppler, 1024, rate).apply(signal, window) / 1536
    assert np.mean(abs(received - expected) ** 2) < 3e-4 * np.mean(abs(expected) ** 2)


def test_doppler_shifts_the_carrier_by_up_to_speed_over_wavelength():
    make = synthesizer(waveforms=["am"], frequency_offset=0, speed_mps=50, sample_rate_hz=4e6, snr_db=60)
    shifts_hz = []
    for seed in range(60):
        phase = np.unwrap(np.angle(complex_samples(make(seed))[0]))
        shifts_hz.append(np.polyfit(np.arange(4096) / 4e6, phase, 1)[0] / (2 * np.pi))
    assert max(np.abs(shifts_hz)) == pytest.approx(50 * 3.5e9 / LIGHT_MPS, rel=0.03)


def test_without_line_of_sight_the_label_is_the_strongest_clusters_angle():
    make = synthesizer(environments=["urban_micro"], los_probability=0, samples=256)
    for seed in range(20):
        rays = make.plan(seed).targets[0].rays
        strongest = rays.azimuth_deg[rays.power == rays.power.max()]
        assert strongest.mean() == pytest.approx(make(seed).metadata["emitters"][0]["aoa_deg"], abs=1e-3)


def test_beam_labels_equal_a_brute_force_search(monkeypatch):
    def keeping(*arguments):
        channels.append(millimetre_taps(*arguments))
        return channels[-1]

    channels = []
    monkeypatch.setattr("emma_scenes.r1.scene.millimetre_taps", keeping)
    make = synthesizer(environments=["urban_micro", "indoor_office"], samples=256, beams={})
    binned = []
    for seed in range(60):
        metadata = make(seed).metadata
        powers = []
        for beam in range(32):
            weights = np.exp(1j * np.pi * np.arange(32) * (-1 + (beam + 0.5) / 16))
            powers.append(sum(abs(np.vdot(weights, tap)) ** 2 for tap in channels[-1].T))
        about, emitter = metadata["scene"], metadata["emitters"][0]
        assert about["beam"] == np.argmax(powers)
        assert about["beam_loss_db"] == pytest.approx(
            10 * np.log10(max(powers) / np.array(powers)), abs=0.006
        )
        binned.append(about["beam"] == int(16 * (np.sin(np.radians(emitter["aoa_deg"])) + 1)))
    assert 0.3 < np.mean(binned) < 0.9  # The geometry is shared, and the label is not a binned angle.
