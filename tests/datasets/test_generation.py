"""Releases: the same bytes everywhere, and whole or not there at all."""

import os
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import duckdb
import numpy as np
import pytest

from emma.datasets import EMMADataset, Release, SceneStream, dump_recipe, generate, load_recipe
from emma.datasets.generation import ShardJob
from emma.datasets.generator import load_generator
from emma.datasets.recipes import built_ins
from emma.errors import RecipeError, UsageError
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
    exit_code,
    flip_byte,
    forked,
    install,
    needs_x86,
    read_json,
    shell,
    small_recipe,
    write,
)

GOLDEN = ROOT / "tests" / "golden.json"
FULL = [name for suite in ("v0.2", "twins", "v0.3") for name in built_ins()[1][suite]]
ADDED = [f"EMMA-{name}-v0.4" for name in ("WIDE", "RX-AOA-circle5", "RX-DRONE-61")]
SHARD = Path("data/EMMA-LOC-mini/dev-00000.parquet")


def cautions(rfgen):
    return load_generator(rfgen.generator, rfgen.commit).cautions(rfgen)


def short_copy(name):
    splits = "splits: {train: {count: 48}, dev: {count: 16}}"
    return write(f"{name}.yaml", f"extends: {name}\n{splits}\n")


@pytest.fixture(scope="module")
def golden(once):
    """From a built-in recipe's name to the release of its short copy, which is not to be changed."""
    return lambda name: Release.open(once(name, lambda: generate(short_copy(name), "data", jobs=1)) / "data")


@pytest.mark.parametrize("name", FULL + ADDED)
def test_golden_hashes_hold_the_revision(golden, name):
    assert golden(name).content_hash == read_json(GOLDEN)["releases"][name]
    assert not cautions(load_recipe(name).rfgen)


@needs_x86
@pytest.mark.parametrize("suite", ["v0.2", "v0.3", "v0.4"])
def test_two_workers_on_another_cpu_without_sionna_give_the_golden_bytes(golden, suite):
    names = ADDED if suite == "v0.4" else built_ins()[1][suite]
    for module in ("sionna", "mitsuba", "drjit"):
        write(f"absent/{module}.py", "raise ImportError")
    path = os.pathsep.join([os.path.abspath("absent"), *sys.path])
    other = OTHER_CPU | {"PYTHONHASHSEED": "7", "PYTHONPATH": path}
    shell([EMMA, "generate", *map(short_copy, names), "--jobs", 2, "-o", "there"], env=other)
    there, here = Release.open("there"), {name: golden(name) for name in names}
    for name, release in here.items():
        assert contents(there.folder / name) == contents(release.folder / name)
        assert there.entry(name).plain() == release.entry(name).plain()
        assert contents(release.folder / "recipes").items() <= contents("there/recipes").items()
        plans = [plan for plan in there.manifest.tasks.values() if plan.dataset_id == name]
        assert plans == list(release.manifest.tasks.values())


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


def test_a_release_is_barely_larger_than_its_samples(golden):
    stored = sum(map(len, contents(golden("EMMA-LOC-v0.1").folder).values()))
    assert stored <= 1.05 * (48 + 16) * (4 * 2 * 4096 * 2)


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
def test_an_interrupted_generation_has_no_manifest_and_resumes(finished_chain, capfd, stop, code):
    def stopped_in_dev(job, rows=ShardJob.rows):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
        for number, row in enumerate(rows(job)):
            if (job.split, number) == ("dev", 40):
                signal.raise_signal(stop)
            yield row

    line = "generate {} --jobs 1 -o data", finished_chain / "data/recipes/EMMA-LOC-mini.yaml"
    with patch.object(ShardJob, "rows", stopped_in_dev):
        assert exit_code(forked(*line)) == code
    assert "Traceback" not in capfd.readouterr().err and not Path("data/release.json").exists()
    written = Path("data/.partial/EMMA-LOC-mini/train-00000.parquet").stat().st_mtime_ns
    emma(*line)
    assert Path("data/EMMA-LOC-mini/train-00000.parquet").stat().st_mtime_ns == written
    assert contents("data") == contents(finished_chain / "data")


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
        fitting_recipe: quick
        rfgen:
          array: {array}
          config:
            samples: 256
            snr_db: [-15, 25]
            carriers_hz: [28e9]
            waveforms: [lfm]
            environments: [rural_macro, free_space]
        splits: {{train: {{count: 120}}, dev: {{count: 60}}}}
        """,
    )
    emma("generate {} -o data", recipe)
    backbone = "classical --option features=covariance"
    run = emma_json(f"eval --data data --backbone {backbone} --task E-LOC-AOA -o run")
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


def test_the_smaller_built_in_recipes_draw_no_caution_either():
    settings = {name: load_recipe(name).rfgen for name in built_ins()[0]}
    checked = {settings[name].content_hash for name in FULL}
    assert not [name for name, own in settings.items() if own.content_hash not in checked and cautions(own)]


def test_a_dataset_with_train_and_dev_needs_its_split_named(chain):
    with pytest.raises(UsageError, match="split='train'"):
        EMMADataset("data")
    assert [len(EMMADataset("data", split=name)) for name in ("train", "all")] == [120, 180]


BARE = """
dataset_id: bare
version: v0.3
target_domain: sensing
task_id: E-LOC-AOA
splits: {train: {start: 0, count: 4}, dev: {start: 10, count: 4}}
label_extraction: {aoa_deg: "emitters[].aoa_deg"}
"""


@pytest.mark.parametrize(
    ("more", "lacking"),
    [
        ("rfgen: {}", "rfgen.commit .* and fitting_recipe"),
        ("rfgen: {commit: r1}", "name fitting_recipe"),
        ("rfgen: {}\nfitting_recipe: heads-2", "name rfgen.commit"),
    ],
)
def test_a_new_recipe_gets_neither_the_oldest_generator_nor_the_oldest_heads_unasked(more, lacking):
    recipe = write("bare.yaml", BARE + more)
    for make in (lambda: generate(recipe, "data"), lambda: SceneStream(recipe)):
        with pytest.raises(RecipeError, match=lacking):
            make()
    assert (load_recipe(recipe).rfgen.commit, Path("data").exists()) == ("r1", False)


def test_a_recipe_that_chose_the_oldest_heads_generates_again_from_its_stored_copy():
    named = "rfgen: {commit: r1, config: {samples: 64}}\nfitting_recipe: heads-1"
    first = generate(write("bare.yaml", BARE + named), "data")
    assert generate("data/recipes/bare.yaml", "again").content_hash == first.content_hash
