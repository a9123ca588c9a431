"""The embedding cache: it hits when nothing changed, and only then."""

import os
import shutil
import signal
import tracemalloc
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from emma.backbones.encoding import Encoder
from emma.backbones.trials import Trial
from emma.datasets import EMMADataset, generate
from emma.harness import evaluate, load_backbone
from emma.parallel import Pool, silent
from models import Logged
from support import (
    MODELS,
    contents,
    emma,
    emma_json,
    exit_code,
    flip_byte,
    forked,
    small_recipe,
    timeless,
    wait_until,
    write,
)

SCENES = 180
PROBES = 11 + 2 * 16 + 1
"""The scenes of the contract's checks, of two timed batches, and of the FLOP count."""
SPOT_CHECKS = 2 * 4
EVAL = "eval --data data --backbone model.py:Logged --task E-LOC-AOA"

pytestmark = pytest.mark.usefixtures("chain", "own_cache")


@pytest.fixture(autouse=True)
def logged_model(monkeypatch, in_own_folder):
    monkeypatch.setenv("ENCODE_LOG", os.path.abspath("log"))
    shutil.copy(MODELS, "model.py")


def encoded(action, checks=PROBES + SPOT_CHECKS):
    """How many scenes an action encodes, apart from the few that the checks do."""
    log = write("log", "")
    action() if callable(action) else emma(action)
    return len(log.read_text()) - checks


def test_a_scene_is_encoded_once_for_all_tasks_folds_and_runs():
    assert encoded(f"{EVAL} --task E-LOC-LOS -o first") == SCENES
    assert encoded(f"{EVAL} --task E-LOC-LOS -o cached") == 0
    assert encoded(f"{EVAL} --task E-LOC-LOS --no-cache -o fresh", PROBES) == SCENES
    assert timeless("first") == timeless("cached") == timeless("fresh")


def test_one_weight_one_option_or_one_line_of_source_misses():
    state = Logged().state_dict()
    torch.save(state, "model.pt")
    command = f"{EVAL} --checkpoint model.pt -o new"
    assert (encoded(command), encoded(command)) == (SCENES, 0)
    state["layer.weight"][0, 0] = state["layer.weight"][0, 0].nextafter(torch.tensor(9.0))
    torch.save(state, "model.pt")
    assert encoded(command) == SCENES
    assert encoded(f"{command} --option gain=1.0") == SCENES
    write("model.py", Path("model.py").read_text() + "\nUNUSED = 1\n")
    assert encoded(command) == SCENES


def test_a_change_in_an_imported_helper_changes_the_fingerprint():
    write(
        "user.py",
        """
        class Model:
            def encode(self, iq):
                import helper_of_user
                return iq[0, 0, :4].clone()
        """,
    )
    prints = set()
    for text in ("A = 1", "A = 2"):
        write("helper_of_user.py", text)
        prints.add(load_backbone("user.py:Model").identity.fingerprint)
    assert len(prints) == 2


def test_an_object_changed_in_memory_misses():
    model = Logged()
    assert [encoded(lambda: evaluate(model, "data", ["E-LOC-AOA"])) for _ in range(2)] == [SCENES, 0]
    model.layer.bias.data[3] += 1
    assert encoded(lambda: evaluate(model, "data", ["E-LOC-AOA"])) == SCENES


def test_what_cannot_be_fingerprinted_is_not_kept():
    assert "not cached" in emma("eval --data data --backbone model.py:Opaque --task E-LOC-AOA -o new").stderr
    assert not list(Path("cache").rglob("*.npy"))


def test_a_damaged_file_is_encoded_again():
    emma(f"{EVAL} -o first")
    flip_byte(min(Path("cache").rglob("*.npy"), key=os.path.getsize))
    assert encoded(f"{EVAL} -o second") == 60
    assert timeless("first") == timeless("second")


def test_a_killed_run_resumes_from_its_finished_shards():
    stall = write("log.stall", "")
    process = forked(f"{EVAL} -o new")
    wait_until(lambda: list(Path("cache").rglob("*.npy")))
    process.kill()
    process.join()
    stall.unlink()
    assert not Path("new/run.json").exists()
    assert encoded(f"{EVAL} -o new") == 60
    assert contents("new")["E-LOC-AOA.parquet"] == contents("run")["E-LOC-AOA.parquet"]


def test_parallel_runs_share_a_cache():
    processes = [forked(f"{EVAL} -o {name}") for name in ("one", "two")]
    assert [exit_code(process) for process in processes] == [0, 0]
    assert timeless("one") == timeless("two")


def test_the_cache_is_listed_and_cleared():
    emma(f"{EVAL} -o new")
    emma("eval --data data --backbone model.py:Tiny --task E-LOC-AOA -o new")
    assert {(row["backbone"], row["shards"]) for row in emma_json("cache")} == {
        ("model.py:Logged", 2),
        ("model.py:Tiny", 2),
    }
    assert emma_json("cache clear model.py:Tiny")["freed_bytes"] > SCENES * 24 * 4
    assert [row["backbone"] for row in emma_json("cache list")] == ["model.py:Logged"]
    emma("cache clear")
    assert emma_json("cache") == []


@pytest.mark.slow
def test_embeddings_stream_to_disk():
    class Wide:
        def encode(self, iq):
            return iq.flatten().repeat(2)

    def peak_bytes(count):
        scenes = EMMADataset(
            generate(small_recipe(train=count, dev=1, samples=64, environments=["free_space"]), "wide"),
            split="all",
        )
        with Encoder(load_backbone(Wide()), Pool(1), False, 16, silent) as encoder:
            tracemalloc.start()
            encoder.encode([scenes])
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak

    assert peak_bytes(1024) * 1.3 > peak_bytes(4096)


def test_a_change_that_the_first_scenes_do_not_show_still_misses(monkeypatch):
    scenes = EMMADataset("data", split="all")
    powers = [float(iq.square().mean()) for iq, _ in scenes]
    # Only scenes louder than all of the first four are affected by the threshold.
    assert 0 < sum(power > max(powers[:4]) for power in powers) < SCENES
    write(
        "gate.py",
        """
        import os
        from model import Tiny
        class Gate(Tiny):
            def encode(self, iq):
                return super().encode(iq) * (iq.square().mean() < float(os.environ["THRESHOLD"]))
        """,
    )
    command = "eval --data data --backbone gate.py:Gate --task E-LOC-AOA -o new"
    monkeypatch.setenv("THRESHOLD", "9")
    before = emma_json(command)["task_metrics"]
    monkeypatch.setenv("THRESHOLD", str(max(powers[:4]) * 1.001))
    assert emma_json(command)["task_metrics"] == emma_json(f"{command} --no-cache")["task_metrics"] != before


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_run_without_the_cache_leaves_nothing_unlisted(stop, code):
    write("log.stall", "")
    process = forked(f"{EVAL} --no-cache -o new")
    wait_until(lambda: list(Path("cache").rglob("*.npy")))
    os.kill(process.pid, stop)
    assert exit_code(process) == code
    assert [row["shards"] for row in emma_json("cache list")] == ([1] if stop == signal.SIGKILL else [])
    emma("cache clear")
    assert contents("cache") == {}


def test_clearing_the_cache_leaves_what_emma_did_not_put_there():
    emma(f"{EVAL} -o new")
    folder = emma_json("cache")[0]["folder"]
    for name in ("cache/releases/notes.txt", "cache/embeddings-1/mine/a.npy", f"{folder}/notes.txt"):
        write(name, "mine")
    shutil.copytree("data", "cache/releases/v1")
    mine = {name for name in contents("cache") if "releases" in name or name.endswith(("txt", "/a.npy"))}
    EMMADataset(small_recipe(train=2, dev=2), split="dev")  # Generates a release into the cache.
    emma("cache clear")
    assert contents("cache").keys() == mine


READERS = {
    "by Python": 'float(open(f"{self.stem}.txt").read())',
    "by a library in C": 'float(load_file("gain.safetensors")["gain"])',
    "from a variable": 'float(os.environ["GAIN"])',
}


@pytest.mark.parametrize("reader", READERS)
def test_a_change_to_what_the_model_reads_for_a_single_scene_misses(reader, monkeypatch):
    rare = float(EMMADataset("data", split="all")[37][0].sum())
    write(
        "reads.py",
        f"""
        import os
        from safetensors.torch import load_file
        class Reads:
            stem = "gain"
            def encode(self, iq):
                return iq[0, 0, :4] * ({READERS[reader]} if float(iq.sum()) == {rare} else 1)
        """,
    )
    found = []
    for gain in (1, 1, 3):
        write("gain.txt", str(gain))
        save_file({"gain": torch.tensor(gain)}, "gain.safetensors")
        monkeypatch.setenv("GAIN", str(gain))
        said = emma("embed --data data --backbone reads.py:Reads -o out").stderr
        found.append((pq.read_table(next(Path("out").glob("*.parquet")))["embedding"][37].as_py(), said))
    assert "180 of 180 scenes come from the cache" in found[1][1]
    assert found[2][0] == pytest.approx([3 * value for value in found[0][0]])


def test_the_spot_check_has_a_scene_of_every_shard_and_context():
    class Told:
        def encode(self, iq, context):
            seen.add((float(iq.sum()), context.carrier_hz))
            return iq[0, 0, :4]

    carriers_hz, seen = [1e9 + 1e8 * step for step in range(8)], set()
    release = generate(small_recipe(train=40, dev=20, carriers_hz=carriers_hz), "many")
    Trial(release, "EMMA-LOC-mini", 16).behaviour(load_backbone(Told()), threads=1, spots=True)
    assert {carrier_hz for _, carrier_hz in seen} == set(carriers_hz)
    assert {float(iq.sum()) for iq, _ in EMMADataset(release, split="dev")} & {total for total, _ in seen}
