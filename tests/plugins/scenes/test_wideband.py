"""Revision r3, measured on its samples."""

import numpy as np
import pytest

from emma.datasets import load_recipe
from emma.datasets.generator import load_generator
from emma.errors import RecipeError
from emma_scenes.r3.synthesizers import reclocked
from support import complex_samples, write
from wideband import IDEAL, scenes_of, small

SIGNALS = [name for group in load_recipe("EMMA-WIDE-v0.4").rfgen.config["waveforms"] for name in group]
ONE = {"emitters": 1, "traffic": {}, "sites": ["city_centre-1"]}


def own_recipe(config, array="{num_rx: 1}"):
    text = f"""
        extends: EMMA-DRONE-mini-v0.3
        dataset_id: own
        rfgen: {{commit: r3, sites: [suburb-2], array: {array}, config: {{samples: 256, {config}}}}}
        """
    return load_recipe(write("own.yaml", text))


def narrowest(energy, share):
    """The fewest neighbouring places that hold this share of the `energy`."""
    sums = np.append(0, np.cumsum(energy))
    ends = sums.searchsorted(sums + share * sums[-1])
    return (ends - np.arange(len(sums)))[ends < len(sums)].min()


@pytest.mark.parametrize("name", [*SIGNALS, "qpsk"])
def test_a_box_holds_its_signals_energy_and_is_not_much_larger_than_that_needs(name):
    recipe = small("WIDE-v0.4", samples=32768, waveforms=[name], snr_db=80, **ONE, **IDEAL)
    for scene in scenes_of(recipe, 5):
        signal, held = complex_samples(scene)[0], 0
        for box in scene.metadata["scene"]["boxes"]:
            burst = signal[round(box["start"] * len(signal)) : round(box["stop"] * len(signal))]
            energy = np.abs(np.fft.fftshift(np.fft.fft(burst, 4 * len(signal)))) ** 2 / (4 * len(signal))
            low, high = (round((box[edge] + 0.5) * len(energy)) for edge in ("low", "high"))
            held += energy[low:high].sum()
            assert energy[low:high].sum() >= 0.95 * energy.sum()
            # A fade can leave most of the energy in a part of what was sent.
            assert high - low <= 2.2 * narrowest(energy, 0.95)
            assert len(burst) <= 1.2 * narrowest(np.abs(burst) ** 2, 0.95)
        assert held >= 0.95 * np.vdot(signal, signal).real


@pytest.mark.parametrize("name", ["noise-jammer", "elrs-flrc-like"])
def test_the_snr_is_that_of_a_burst_while_it_is_on_the_air(name):
    recipe = small("WIDE-v0.4", samples=65536, waveforms=[name], snr_db=10, **ONE, **IDEAL)
    for scene in scenes_of(recipe, 3):
        signal, (box, *others) = complex_samples(scene)[0], scene.metadata["scene"]["boxes"]
        noise = (
            np.percentile(np.abs(np.fft.fft(signal.reshape(-1, 64) * np.hanning(64))) ** 2, 2) / 0.0202 / 23.6
        )
        burst = signal[round(box["start"] * 65536) : round(box["stop"] * 65536)]
        measured_db = 10 * np.log10(np.mean(np.abs(burst) ** 2) / noise - 1)
        if not others and box["high"] - box["low"] < 0.3:
            assert measured_db == pytest.approx(10, abs=1.2)
            assert box["snr_db"] == pytest.approx(10 - 10 * np.log10(box["high"] - box["low"]), abs=0.1)


def test_links_keep_their_timing_and_their_channels():
    recipe = small(
        "WIDE-v0.4", samples=1 << 18, sample_rate_hz=100e6, waveforms=["elrs-flrc-like"], **ONE, **IDEAL
    )
    for scene in scenes_of(recipe, 4):
        boxes = scene.metadata["scene"]["boxes"]
        times_us = np.array([(box["start"], box["stop"]) for box in boxes]) * (1 << 18) / 100
        whole = times_us[(times_us[:, 0] > 0) & (times_us[:, 1] < 2621)]
        assert np.diff(whole).ravel() == pytest.approx(389, abs=2)
        assert all(min(abs(gap - 1000), abs(gap - 2000)) < 1 for gap in np.diff(whole[:, 0]))
        centres_mhz = 2440 + 50 * np.array([box["low"] + box["high"] for box in boxes])
        assert (centres_mhz - 2400.4 + 0.5) % 1 == pytest.approx(0.5, abs=0.08)


def test_scenes_hold_none_to_eight_emitters_and_each_has_a_box():
    scenes = [scene.metadata for scene in scenes_of(small("WIDE-v0.4", samples=2048), 90)]
    assert {len(scene["emitters"]) for scene in scenes} == set(range(9))
    assert any(emitter.get("resident") for scene in scenes for emitter in scene["emitters"])
    for scene in scenes:
        families = [box["family"] for box in scene["scene"]["boxes"]]
        assert all(families.count(own["family"]) for own in scene["emitters"])
        assert len(families) >= len(scene["emitters"]) and bool(families) == bool(scene["emitters"])


@pytest.mark.parametrize(
    "config", ["emitters: 0", "emitters: [2, 3]", "waveforms: [tone-jammer, qpsk]", "wideband: true"]
)
def test_a_recipe_that_r2_refuses_gives_wideband_scenes(config):
    (scene,) = scenes_of(own_recipe(config), 1)
    assert scene.iq.shape == (1, 2, 256) and "boxes" in scene.metadata["scene"]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("emitters: [3, 1], wideband: true", "in order"),
        ("emitters: 17", "16"),
        ("emitters: 0, captions: {}", "captions does not go with wideband"),
        ("emitters: 0, wideband: false", "between 1 and 3"),
        ("emitters: 0, sample_rate_hz: 5e6", "raise sample_rate_hz"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(config, cause):
    with pytest.raises(RecipeError, match=cause):
        own_recipe(config)


@pytest.mark.parametrize("kind", ["waveforms: [qpsk]", "emitters: 3"])
@pytest.mark.parametrize("samples", [64, 1 << 20])
def test_every_length_within_the_limits_is_made(kind, samples):
    recipe = own_recipe(kind + ", traffic: {residents: 0}")
    recipe.rfgen.config["samples"] = samples
    assert scenes_of(load_recipe(recipe), 1)[0].iq.shape == (1, 2, samples)


def test_a_fast_clock_raises_a_tones_frequency_by_as_much():
    time = np.arange(1 << 14) - (1 << 13)
    tone, error = 0.3125, 2e-3
    stretched = reclocked(np.exp(2j * np.pi * tone * time), error * 1e6)
    assert stretched == pytest.approx(np.exp(2j * np.pi * tone * (1 + error) * time), abs=1e-3)


@pytest.mark.parametrize(
    ("array", "low", "high", "element"),
    [
        ("{geometry: circular, num_rx: 6, spacing_wavelengths: 0.4}", -180, 180, ""),
        ("{num_rx: 4}", -89.9, 89.9, ""),
        ("{geometry: circular, num_rx: 6, spacing_wavelengths: 0.4}", 150, 150, "sectors: 1,"),
    ],
)
def test_the_angles_are_those_of_the_recipe_and_of_the_samples(array, low, high, element):
    clean = (
        "waveforms: [qpsk], snr_db: 40, traffic: {residents: 0}, receivers: {ideal: true}, los_probability: 1"
    )
    recipe = own_recipe(f"aoa_deg: [{low}, {high}], {element} {clean}", array)
    scenes = scenes_of(recipe, 180)
    labels = np.array([scene.metadata["emitters"][0]["aoa_deg"] for scene in scenes])
    assert low <= labels.min() and labels.max() <= high
    assert low == high or np.histogram(labels, 6, (low, high))[0].min() >= 15
    scan = np.radians(np.arange(min(low, -90), max(high, 90) + 30 * (low == high)))
    towards = np.array([np.cos(scan), np.sin(scan), 0 * scan])
    steering = np.exp(2j * np.pi * np.array(recipe.rfgen.array.positions()) @ towards)
    found = [
        np.degrees(scan[np.linalg.norm(steering.conj().T @ complex_samples(s), axis=1).argmax()])
        for s in scenes
    ]
    assert np.median(np.abs((found - labels + 180) % 360 - 180)) < 4
    assert not load_generator("emma-scenes", "r3").cautions(recipe.rfgen)
