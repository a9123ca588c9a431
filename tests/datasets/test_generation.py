"""Releases: the same bytes everywhere, and whole or not there at all."""

import os
import shutil
import signal
import subprocess
import warnings
from pathlib import Path

import duckdb
import numpy as np
import pytest

from emma.datasets import EMMADataset, Release, dump_recipe, generate, load_recipe
from emma.datasets.generator import load_generator
from emma.datasets.recipes import built_ins
from emma_scenes.r1 import hardware, text
from support import (
    EMMA,
    OTHER_CPU,
    ROOT,
    contents,
    edit_cell,
    edit_json,
    emma,
    emma_json,
    flip_byte,
    install,
    needs_x86,
    read_json,
    shell,
    small_recipe,
    wait_until,
    write,
)

GOLDEN = ROOT / "tests" / "golden.json"
SHARD = Path("data/EMMA-LOC-mini/dev-00000.parquet")


def short_copy(name):
    splits = "splits: {train: {count: 48}, dev: {count: 16}}"
    return write(f"{name}.yaml", f"extends: {name}\n{splits}\n")


@pytest.mark.parametrize(
    "name", [name for suite in ("v0.2", "twins", "v0.3") for name in built_ins()[1][suite]]
)
def test_golden_hashes_hold_the_revision(name):
    assert generate(short_copy(name), "data").content_hash == read_json(GOLDEN)["releases"][name]


@needs_x86
@pytest.mark.slow
@pytest.mark.parametrize("suite", ["v0.2", "v0.3"])
def test_processes_job_counts_and_another_cpu_without_sionna_give_one_release(suite):
    recipes = [short_copy(name) for name in built_ins()[1][suite]]
    for module in ("sionna", "mitsuba", "drjit"):
        write(f"absent/{module}.py", "raise ImportError")
    other = OTHER_CPU | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.path.abspath("absent")}
    generate(recipes, "here", jobs=1)
    shell([EMMA, "generate", *recipes, "--jobs", 3, "-o", "there"], env=other)
    assert contents("there") == contents("here")


def test_the_words_of_captions_are_as_released():
    # Golden scenes would miss a word that is seldom drawn.
    words = [word for values in text.WORDS.values() for options in values.values() for word in options]
    assert " ".join(words) == (
        "ook 4ask bpsk qpsk 8psk 16qam 64qam 16apsk 2fsk 4fsk gmsk ofdm css lfm am ssb fm "
        "narrow narrowband wide wideband left ahead front right weak faint strong loud"
    )


def test_a_scene_depends_on_its_seed_and_configuration_alone():
    few, many = (EMMADataset(generate(small_recipe(train=n, dev=4), f"d{n}"), split="train") for n in (3, 70))
    assert list(few.column("content_hash")) == list(many.column("content_hash")[:3])
    assert len(set(many.column("iq_hash"))) == 70


def test_duckdb_reads_a_release_without_emma(chain):
    rows = duckdb.sql("SELECT iq, label__aoa_deg FROM 'data/*/dev-*.parquet' ORDER BY scene_id").fetchall()
    iq, labels = EMMADataset("data", split="dev")[5]
    assert np.array_equal(np.frombuffer(rows[5][0], "<i2").reshape(4, 2, 256) / 32768, iq)
    assert rows[5][1] == labels["aoa_deg"]


def test_a_release_is_barely_larger_than_its_samples(mini):
    stored = sum(path.stat().st_size for path in (mini / "data").rglob("*") if path.is_file())
    assert stored <= 1.05 * (4 * 1024) * (4 * 2 * 4096 * 2)


def test_drift_stops_generation_and_names_the_numpy_version(monkeypatch):
    monkeypatch.setattr(hardware, "_SALEH", (1.2, 4.0, 9.1))
    assert "numpy==2.4.6" in emma("generate mini -o data", code=4).stderr
    assert not Path("data").exists()


TAMPERINGS = {
    "sample": lambda: flip_byte(SHARD),
    "label": lambda: edit_cell(SHARD, "label__aoa_deg", 1.0),
    "group": lambda: edit_cell(SHARD, "environment", "rural_macro"),
    "id": lambda: edit_cell(SHARD, "scene_id", "other"),
    "metadata": lambda: edit_cell(SHARD, "metadata", "{}"),
    "anchor": lambda: edit_json("data/release.json", lambda m: m["tasks"]["E-LOC-AOA"].update(floor=40)),
    "revision": lambda: edit_json("data/release.json", lambda m: m.update(rfgen_commit="r9")),
    "recipes": lambda: edit_json("data/release.json", lambda m: m.update(recipes=[])),
    "assignments": lambda: edit_json("data/release.json", lambda m: m.update(split_assignments={"a": "dev"})),
    "missing shard": SHARD.unlink,
    "cut shard": lambda: os.truncate(SHARD, 1000),
    "extra shard": lambda: shutil.copy(SHARD, SHARD.with_name("dev-00001.parquet")),
    "recipe copy": lambda: write("data/recipes/EMMA-LOC-mini.yaml", "extends: EMMA-LOC-mini"),
}


@pytest.mark.parametrize("what", TAMPERINGS)
def test_verify_catches_any_change(chain, what):
    TAMPERINGS[what]()
    assert "IntegrityError" in emma("verify data", code=4).stderr


def test_a_moved_release_verifies_and_regenerates(chain):
    Path("data").rename("moved")
    assert emma_json("verify moved --regenerate")["scenes"] == 180


def test_output_replaces_its_own_kind_and_nothing_else(chain):
    other = write("other.yaml", dump_recipe(small_recipe("AMC", 4, 4)))
    emma("generate {} -o data", other)
    assert Release.open("data").manifest.recipes == ["EMMA-AMC-mini"] and not SHARD.parent.exists()
    write("data/notes.txt", "mine")
    before = contents("data")
    assert "notes.txt" in emma("generate {} -o data", other, code=3).stderr
    assert contents("data") == before


def test_too_little_disk_is_refused_before_any_work(chain, monkeypatch):
    before = contents("data")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 10**9))
    assert "needs 4.05 GB" in emma("generate v0.1 -o data", code=3).stderr
    assert contents("data") == before


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_generation_has_no_manifest_and_resumes(mini, stop, code):
    command = [EMMA, "generate", "EMMA-LOC-mini", "-o", "data"]
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    first = Path("data/.partial/EMMA-LOC-mini/train-00000.parquet")
    wait_until(first.exists)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1] and process.returncode == code
    assert not Path("data/release.json").exists()
    written = first.stat().st_mtime_ns
    emma("generate EMMA-LOC-mini -o data")
    assert Path("data/EMMA-LOC-mini/train-00000.parquet").stat().st_mtime_ns == written
    assert contents("data/EMMA-LOC-mini") == contents(mini / "data/EMMA-LOC-mini")


@pytest.mark.parametrize(
    "array",
    [
        "{geometry: circular, num_rx: 6, spacing_wavelengths: 0.4}",
        "{geometry: rectangular, num_rx: 8, rows: 2}",
    ],
)
def test_a_recipe_alone_changes_array_band_classes_and_environments(array):
    recipe = write(
        "mine.yaml",
        f"""
        extends: EMMA-LOC-mini
        rfgen:
          array: {array}
          config:
            samples: 256
            snr_db: [-15, 25]
            carriers_hz: [28e9]
            waveforms: [lfm]
            environments: [rural_macro, free_space]
        splits: {{train: {{count: 200}}, dev: {{count: 60}}}}
        """,
    )
    emma("generate {} -o data", recipe)
    run = emma_json("eval --data data --backbone classical --task E-LOC-AOA -o run")
    assert run["scores"]["results"]["E-LOC-AOA"]["normalized"] > 0.4


def test_a_second_generator_is_a_plugin():
    env = install(
        "tones",
        "[emma.generators]\ntones = tones:Tones\n",
        """
        import numpy as np
        from emma.datasets import Scene, SceneGenerator

        class Tones(SceneGenerator):
            revision = "1"

            def prepare(self, rfgen):
                def scene(seed):
                    iq = np.full((4, 2, 16), seed, np.int16)
                    return Scene(iq, {"scene": {}, "emitters": [{"modulation": "ab"[seed % 2]}]})
                return scene
        """,
    )
    recipe = write(
        "r.yaml",
        "extends: EMMA-AMC-mini\nrfgen: {generator: tones, config: null}\n"
        "splits: {train: {start: 0, count: 8}, dev: {start: 8, count: 4}}",
    )
    assert "Made by tones 1" in shell([EMMA, "generate", recipe, "-o", "data"], env=env).stdout
    assert emma_json("verify data")["scenes"] == 12


@pytest.mark.parametrize(
    ("config", "caution"),
    [
        ({"samples": 1024, "sample_rate_hz": 122.88e6, "environments": ["urban_macro"]}, "wrap round"),
        (
            {"sample_rate_hz": 500e6, "carriers_hz": [1e8], "bandwidth": 0.9},
            "450 MHz wide on a carrier of 100",
        ),
    ],
)
def test_r1_warns_where_it_is_unphysical(config, caution):
    recipe = write("r.yaml", dump_recipe(small_recipe(train=2, dev=2, **config)))
    assert caution in emma("generate {} -o data", recipe).stderr


def test_no_built_in_recipe_draws_a_caution():
    for recipe in map(load_recipe, built_ins()[0]):
        assert not load_generator(recipe.rfgen.generator, recipe.rfgen.commit).cautions(recipe.rfgen)


def test_a_dataset_without_a_split_warns_that_it_holds_dev(chain):
    with pytest.warns(UserWarning, match="train and dev together"):
        assert len(EMMADataset("data")) == 180
    with warnings.catch_warnings(action="error"):
        assert [len(EMMADataset("data", split=name)) for name in ("train", "all")] == [120, 180]
