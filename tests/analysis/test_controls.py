"""Each control passes on sound data, and fails on data that is given its fault."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from emma.analysis.controls import run_controls
from emma.datasets import EMMADataset, Scene, dump_recipe, generate, generation, load_recipe
from emma.errors import FoldError
from emma.harness import evaluate
from emma_scenes.r1.scene import Synthesizer
from support import TINY, brief_fits, emma, emma_json, small_recipe, write

COVARIANCE = "emma.analysis.control_features:Covariance"
"""Stands in for `classical`, which is slower, where the fault does not need it."""


@pytest.fixture
def plant(monkeypatch):
    """Pass every generated scene through a function."""
    monkeypatch.setattr(generation, "check_drift", lambda rfgen: None)
    original = Synthesizer.scenes

    def install(change):
        def scenes(self, seeds):
            return (
                change(scene, self, seed) for seed, scene in zip(seeds, original(self, seeds), strict=True)
            )

        monkeypatch.setattr(Synthesizer, "scenes", scenes)

    return install


def failures(release, backbone="classical"):
    results = run_controls(release, backbone=backbone)
    return {(result.control, result.subject) for result in results if result.status == "FAIL"}


def fingerprints(fitting="quick"):
    return small_recipe("FP", 120, 80, fitting, transmitters={"count": 4}, receivers={"count": 2}, snr_db=25)


@pytest.mark.parametrize("fits", [brief_fits, pytest.param(nullcontext, marks=pytest.mark.slow)])
def test_sound_data_passes_every_control(fits):
    recipes = [small_recipe(fitting="heads-2"), fingerprints("heads-2")]
    emma("generate {} {} -o data", *(write(f"{n}.yaml", dump_recipe(r)) for n, r in enumerate(recipes)))
    with fits():
        rows = emma_json("controls --data data")
    assert {row["control"]: row["status"] for row in rows} == {
        **dict.fromkeys(
            (
                "repeated I/Q",
                "constant backbone",
                "shuffled labels",
                "power alone",
                "one antenna",
                "channel alone",
                "ideal transmitters",
            ),
            "pass",
        ),
        "carrier offset alone": "report",
        "channel alone: OOD gap": "report",
    }
    assert all(abs(row["value"]) < 0.1 for row in rows if row["control"] == "constant backbone")


@brief_fits()
def test_a_constant_backbone_is_at_the_floor_on_every_task(every_task):
    run = evaluate(
        "emma.analysis.control_features:Constant", every_task / "data", secondary=False, cache=False
    )
    assert len(run.manifest.scores.results) == 8
    for task, result in run.manifest.scores.results.items():
        assert result.normalized <= 0.05, task


def test_a_level_that_follows_the_label_fails_power_alone(plant):
    plant(
        lambda scene, *_: replace(
            scene, iq=scene.iq // (1 if scene.metadata["emitters"][0]["los_flag"] else 8)
        )
    )
    generate(small_recipe(), "data")
    assert "power alone (E-LOC-LOS)" in emma("controls --data data --backbone {}", COVARIANCE, code=3).stderr


def test_an_angle_planted_in_the_waveform_fails_one_antenna(plant):
    def with_tone(scene, *_):
        phase = 2 * np.pi * scene.metadata["emitters"][0]["aoa_deg"] / 150 * np.arange(256)
        return replace(
            scene, iq=(scene.iq // 4 + 8000 * np.array([np.cos(phase), np.sin(phase)])).astype(np.int16)
        )

    plant(with_tone)
    assert failures(generate(small_recipe(), "data")) == {("one antenna", "E-LOC-AOA")}


def test_a_fingerprint_that_is_really_the_channel_fails_ideal_transmitters(plant):
    def from_own_direction(scene, *_):
        step = int(scene.metadata["emitters"][0]["transmitter"][2:]) - 1.5
        signal = (scene.iq[0, 0] + 1j * scene.iq[0, 1]) * np.exp(1j * step * np.arange(4))[:, None] / 2
        return replace(scene, iq=np.stack([signal.real, signal.imag], axis=1).astype(np.int16))

    plant(from_own_direction)
    assert ("ideal transmitters", "E-ID-FP") in failures(generate(fingerprints(), "data"), COVARIANCE)


def test_a_floor_that_a_constant_beats_fails_the_constant_and_shuffled_controls(plant):
    def narrower_in_dev(scene, _, seed):
        # The angle's prior in dev is not the one that the release's floor assumes.
        is_dev = seed >= 1_500_000
        scene.metadata["emitters"][0]["aoa_deg"] *= 0.1 if is_dev else 1
        return scene

    plant(narrower_in_dev)
    assert failures(generate(small_recipe(train=300, dev=100), "data"), COVARIANCE) >= {
        ("constant backbone", "E-LOC-AOA"),
        ("shuffled labels", "E-LOC-AOA"),
    }


def test_samples_on_both_sides_fail_the_control_and_are_refused_by_eval(plant):
    plant(lambda scene, make, seed: Scene(make(seed % 100).iq, scene.metadata))
    release = generate(small_recipe(), "data")
    assert failures(release) == {("repeated I/Q", "scenes")}
    with pytest.raises(FoldError, match="both its training and its scored side"):
        evaluate(TINY, release)


def test_transmitters_are_crossed_with_receivers_and_environments():
    recipe = load_recipe("EMMA-FP-mini")
    recipe.rfgen.config["samples"] = 256
    scenes = EMMADataset(generate(recipe, "data"), split="all")
    for column in ("receiver", "environment"):
        assert len(set(zip(scenes.labels("transmitter"), scenes.column(column), strict=True))) == 16 * 5


def test_the_shortcut_solves_a_label_that_is_only_a_carrier_offset_and_not_one_that_is_a_waveform():
    stream, time, lines = np.random.default_rng(0), np.arange(256), ["path,group,unit,sweep"]
    for number in range(96):
        unit, sweep = number % 2, number // 2 % 2
        phase = (0.2 * unit - 0.1) * time + 0.05 * np.sin(time / (2, 8)[sweep])
        signal = np.exp(2j * np.pi * phase) + 0.01 * stream.normal(size=512).view(complex)
        np.save(f"{number}.npy", signal * stream.uniform(0.1, 1))
        lines.append(f"{number}.npy,{number // 48},{unit},{sweep}")
    write("index.csv", "\n".join(lines))
    emma("import index.csv --classify unit --classify sweep --window 256 --fitting-recipe quick -o real")
    rows = emma_json("controls --data real")
    found = {(row["control"], row["subject"]): row["value"] for row in rows if row["status"] == "report"}
    assert found["offset and level alone", "unit"] == 1 and found["offset and level alone", "sweep"] < 0.3
    assert (
        found["margin over offset and level", "unit"]
        <= 0
        < 0.5
        < found["margin over offset and level", "sweep"]
    )
