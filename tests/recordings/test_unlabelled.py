"""Importing captures that have no labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from capture_files import collection, raw, samples, sigmf
from emma.datasets import EMMADataset
from support import emma, write

IMPORT = "import {} --unlabelled --window 256 -o pool"


def imported(folder="pool", split="train"):
    """Each scene's complex samples, as bytes."""
    return sorted((iq[:, 0] + 1j * iq[:, 1]).numpy().tobytes() for iq, _ in EMMADataset(folder, split=split))


def scenes(*seeds, antennas=1):
    return sorted(samples(antennas, seed=seed).astype("c8").tobytes() for seed in seeds)


@pytest.fixture
def captures():
    sigmf("my captures/roof/pair", samples(seed=0))
    sigmf("my captures/roof/named", samples(seed=1), dataset="named.cs16")
    raw("my captures/roof/loose.CS8", samples(seed=2), "i1")
    shutil.copy("my captures/roof/loose.CS8", "my captures/copy.cs8")
    np.save("my captures/array.npy", samples(seed=3))
    raw("my captures/untyped.bin", samples(seed=4), "i1")
    for name in ("README.md", "LICENSE", "plot.png", ".DS_Store", "roof/._loose.cs8", ".trash/old.cs8"):
        write(f"my captures/{name}", "No samples.\n")
    return "my captures"


def test_a_folder_gives_each_capture_once_and_says_what_it_skipped(captures):
    result = emma(IMPORT, captures)
    assert imported() == scenes(0, 1, 2, 3) and "my-captures: 4 train" in result.stdout
    assert "Skipped 4 files that are not named as captures (.bin, .md, .png, LICENSE)" in result.stderr
    emma(f"{IMPORT} --datatype cs8", captures)
    assert imported() == scenes(0, 1, 2, 3, 4)


def test_a_collections_recordings_are_its_antennas_and_nothing_else():
    collection(samples(3))
    for _ in range(2):  # The second time, the folder holds the release.
        emma(IMPORT, ".")
        assert imported() == scenes(0, antennas=3)


def test_an_index_needs_only_paths_and_its_dev_rows_stay_dev(captures):
    emma(IMPORT, write(f"{captures}/index.csv", "path\narray.npy\nroof/pair.sigmf-meta\n"))
    assert imported() == scenes(0, 3)
    emma(IMPORT, write(f"{captures}/index.csv", "path,split,device\narray.npy,dev,a\ncopy.cs8,train,\n"))
    assert (imported(), imported(split="dev")) == (scenes(2), scenes(3))
    assert EMMADataset("pool", split="train")[0][1].keys() == {"scene_id"}


def test_an_unlabelled_release_verifies_and_survives_an_export(captures):
    emma(IMPORT, captures)
    emma("verify pool")
    emma("export pool -o sigmf")
    emma("import sigmf --unlabelled --window 256 -o back")
    assert imported("back") == scenes(0, 1, 2, 3)


@pytest.mark.parametrize("options", ["", "--task E-ID-AMC"])
def test_eval_says_why_it_has_nothing_to_score(captures, options):
    emma(IMPORT, captures)
    result = emma(f"eval --data pool --backbone classical {options} -o run", code=3)
    assert "imported with --unlabelled, so it has nothing to score" in result.stderr


def test_what_cannot_be_imported_is_refused_with_the_way_out(captures):
    assert "Leave out the options" in emma(f"{IMPORT} --classify device", captures, code=2).stderr
    assert "give --unlabelled" in emma("import {} --window 256 -o pool", captures, code=2).stderr
    assert "need --datatype" in emma(IMPORT, write("other/only.bin", "x").parent, code=3).stderr
    write(f"{captures}/broken.sigmf-meta", "{")
    assert "broken.sigmf-meta cannot be read" in emma(IMPORT, captures, code=3).stderr
    assert not Path("pool").exists()
