"""What holds for every dataset of the catalogue, and for one that another package adds."""

import hashlib
import json
import os
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from benchmarks.archives import PAGE, derived_table, with_datasheets
from emma.datasets import EMMADataset
from emma.recordings.catalog import SUITES, archive_tasks, datasets
from emma.recordings.catalog.dataset import Position, Task
from emma.recordings.catalog.getting import get_catalog
from emma.recordings.catalog.scenes import each_file
from emma.recordings.catalog.sources import Git, Supplied, Url
from support import contents, emma, emma_json, shell, write

MODULE = '''"""Tones in two rooms."""

import numpy as np

from emma.recordings.catalog.dataset import Dataset, Numbers, Task
from emma.recordings.catalog.scenes import each_file
from emma.recordings.catalog.sources import Url

DATASET = Dataset(
    "tones",
    summary="Tones, by pitch",
    source=Url("{address}", sha256="{sha256}"),
    credit="Made for a test.",
    licence="CC0",
    holds_out="Each room.",
    tasks=[Task("PITCH", "Pitch", Numbers("bin", "bins"), hold_out=["room"], about="Find the tone.")],
    read=each_file(lambda path, rows: np.load(path), "npy"),
    window=32,
)
'''
SIDES = [(room, split, pitch) for room in "ab" for split in ("train", "dev") for pitch in (1, 2, 5)]


@pytest.mark.parametrize("name", datasets())
def test_a_dataset_is_described_and_its_table_keeps_each_recording_on_one_side(name):
    dataset = datasets()[name]
    assert dataset.table.stem == name.replace("-", "_") and f"### {name}\n" in PAGE.read_text()
    assert all([dataset.notes, dataset.summary, dataset.credit, dataset.licence, dataset.task_names])
    assert all(task.title and task.about.endswith(".") for task in dataset.own_tasks)
    if any(name in members for members in SUITES.values()):
        assert dataset.derive and dataset.check.__doc__ and dataset.archive
    rows, axes = dataset.rows(), sorted({axis for task in dataset.own_tasks for axis in task.hold_out})
    assert rows or isinstance(dataset.source, Supplied)
    assert [row["path"] for row in rows] == sorted(row["path"] for row in rows)
    assert len({row["sha256"] for row in rows}) == len({row["path"] for row in rows})
    sides = defaultdict(set)
    for row in rows:
        sides[row.get("recording", row["sha256"])].add(
            tuple(row.get(key) for key in ("split", "group", *axes))
        )
    assert all(len(found) == 1 for found in sides.values())
    for axis in axes:
        assert len({(row[axis], row["split"]) for row in rows}) == 2 * len({row[axis] for row in rows}) > 2


def test_the_datasheets_are_those_of_the_modules():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_datasheets(page), "Run python -m benchmarks.archives"


@pytest.mark.slow
@pytest.mark.skipif("MAKERS" not in os.environ, reason="MAKERS names no copies of the makers' repositories")
@pytest.mark.parametrize("name", [name for name, dataset in datasets().items() if dataset.derive])
def test_a_shipped_table_is_the_one_that_its_module_derives(name):
    dataset = datasets()[name]
    assert isinstance(dataset.source, Git)
    copy = Path(os.environ["MAKERS"], dataset.source.name.split("/")[1])
    if not (copy / ".git").exists() or (dataset.archive == "ism" and not copy.with_name("rtl_433").exists()):
        pytest.skip("Deriving a table needs a whole clone, and for ISM rtl_433 with its source.")
    assert derived_table(dataset, copy) == dataset.table.read_text(encoding="utf-8")


def test_the_tasks_words_need_neither_torch_nor_the_readers_libraries():
    script = "import sys, emma.recordings.catalog as c; print(c.archive_tasks()['FT8-SNR'].unit)\n"
    script += "assert not {'torch', 'scipy', 'h5py', 'pyarrow', 'pooch'} & set(sys.modules)"
    assert shell([sys.executable, "-c", script]).stdout.strip() == "dB"


@pytest.fixture
def add_tones(server, monkeypatch):
    """Installs a package of one module and its table, whose one file the server has."""
    file = Path("makers/project/tones.npy")
    file.parent.mkdir(parents=True)
    pitches = np.array([pitch for _, _, pitch in SIDES])[:, None, None]
    np.save(file, np.exp(2j * np.pi * pitches * np.arange(32) / 32 + 1j * np.arange(12)[:, None, None]))
    address = f"http://127.0.0.1:{server.server_port}/owner/project/files/tones.npy"
    module = MODULE.format(address=address, sha256=hashlib.sha256(file.read_bytes()).hexdigest())

    def install(old="", new=""):
        write("site/my_tones.py", module.replace(old, new))
        lines = [f"{room},{split},{pitch},{number}\n" for number, (room, split, pitch) in enumerate(SIDES)]
        write("site/my_tones.csv", "room,split,bin,recording\n" + "".join(lines))
        write("site/my_tones-1.dist-info/METADATA", "Name: my-tones\nVersion: 1\n")
        write("site/my_tones-1.dist-info/entry_points.txt", "[emma.archives]\ntones = my_tones\n")
        monkeypatch.syspath_prepend(Path("site").resolve())

    yield install
    sys.modules.pop("my_tones", None)


def test_another_package_adds_an_archive_with_one_module_and_its_table(add_tones, server):
    add_tones()
    assert (archive_tasks()["PITCH"].title, archive_tasks()["PITCH"].unit) == ("Pitch", "bins")
    assert "tones: Tones, by pitch" in emma("catalog list").stdout
    manifest = emma_json("catalog get tones -o downloaded")
    assert manifest["tasks"]["PITCH"]["folds"] == {"room": ["a", "b"]}
    for split in ("train", "dev"):
        scenes = EMMADataset("downloaded", "tones", split)
        peaks = [np.abs(np.fft.fft([1, 1j] @ scenes.iq(row)[0])).argmax() for row in range(len(scenes))]
        assert peaks == list(scenes.labels("bin")) and sorted(peaks) == [1, 1, 2, 2, 5, 5]
    emma("catalog get tones --from makers -o copied")
    emma("catalog get tones --from makers/project/tones.npy -o single")
    assert contents("copied") == contents("single") == contents("downloaded") and len(server.asked) == 1
    write("makers/project/tones.npy", "other")
    assert "not the pinned file" in emma("catalog get tones --from makers -o copied", code=4).stderr


def test_an_archive_states_frames_and_a_position(tmp_path):
    values = np.exp(1j * np.random.default_rng(0).uniform(0, 6, (8, 2, 4, 3)))
    np.save("scenes.npy", values)
    sides = [(room, split, x) for room in "ab" for split in ("train", "dev") for x in (1, 2)]
    lines = [f"{room},{split},{x}.5 -3,{number}\n" for number, (room, split, x) in enumerate(sides)]
    write("places.csv", "room,split,xy,recording\n" + "".join(lines))
    places = replace(
        datasets()["uwb-los"],
        name="places",
        source=Url(
            "https://example.org/scenes.npy", hashlib.sha256(Path("scenes.npy").read_bytes()).hexdigest()
        ),
        tasks=[Task("PLACE", "Place", Position("xy"), hold_out=["room"], about="Find it.")],
        read=each_file(lambda path, rows: np.load(path), "npy"),
        window=4,
        frames={"bins": 3, "bin_kind": "range"},
        table=tmp_path / "places.csv",
    )
    with patch("emma.recordings.catalog.getting.datasets", lambda: {"places": places}):
        get_catalog("places", "real", "scenes.npy")
    scenes = EMMADataset("real", places.name, "dev")
    for row in range(4):
        number = int(scenes.column("recording")[row])
        assert np.allclose(scenes.frames(row), values[number] * 0.125 * 2**0.5)
        assert json.loads(scenes.labels("xy")[row]) == [sides[number][2] + 0.5, -3]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"tones",', '"wisig",', "the catalogue already has wisig"),
        ("DATASET =", "OTHER =", "no module with a DATASET"),
        ('["room"]', '["day"]', "my_tones.csv lacks the column day"),
        ("window=32", "window=16", "cuts 12 scenes of 32 samples"),
        ("np.load(path)", "np.load(path)[1:]", "cuts 11 scenes"),
    ],
)
def test_a_wrong_archive_is_refused_by_name(add_tones, old, new, cause):
    add_tones(old, new)
    assert cause in emma("catalog get tones -o real", code=3).stderr
    assert not Path("real").exists()
