"""A model runs on the tracks that it can take, and is ranked on each that it completes."""

import csv
import hashlib
import io
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from emma.datasets import dump_recipe
from emma.errors import UsageError
from emma.harness import evaluate, task_folds
from emma.schemas import ArraySpec, Scores
from forgery import entries, rechain, restate, sha256, store
from support import ROOT, brief_fits, emma, emma_json, install, noise, read_json, small_recipe, write

ARCHIVE = '''"""Tones in two rooms."""

import numpy as np

from emma.recordings.catalog.dataset import Dataset, Numbers, Task
from emma.recordings.catalog.scenes import each_file
from emma.recordings.catalog.sources import Url

DATASET = Dataset(
    "{name}",
    summary="Tones, by pitch",
    source=Url("http://127.0.0.1/{name}.npy", sha256="{sha256}"),
    credit="Made for a test.",
    licence="CC0",
    holds_out="Each room.",
    tasks=[Task("{task}", "Pitch", Numbers("pitch", "bins"), hold_out=["room"], about="Find the tone.")],
    read=each_file(lambda path, rows: np.load(path), "npy"),
    window=16,
    {more}
)
'''
DATASETS = {
    "one": ((1, 16), ""),
    "two": ((1, 16), 'archive="pair",'),
    "three": ((1, 16), 'archive="pair",'),
    "several": ((2, 16), ""),
    "channel": ((2, 16, 4), 'frames={"bins": 4},'),
}
"""The shape of each one's scenes, and what more it declares. Its task has its name in capitals."""
SIDES = [(room, split, pitch) for room in "ab" for split in ("train", "dev") for pitch in [1, 2, 4, 7] * 2]
CHANNEL_MODEL = """
    import torch

    class Doppler:
        def encode(self, frames):
            return torch.fft.fft(frames, dim=1).abs().mean((0, 2))
"""
TUTORIAL = "--backbone model.py:build --input antennas=4"
FRAMES = "--backbone doppler.py:Doppler --input layout=frames"


def _make_release():
    for number, (name, (shape, more)) in enumerate(DATASETS.items()):
        tones = np.exp(2j * np.pi * np.outer([pitch for _, _, pitch in SIDES], np.arange(16)) / 16)
        tones = tones.reshape(len(SIDES), 1, 16, *[1] * (len(shape) - 2))
        Path("makers").mkdir(exist_ok=True)
        np.save(f"makers/{name}.npy", tones + noise(len(SIDES), *shape, seed=number))
        digest = hashlib.sha256(Path(f"makers/{name}.npy").read_bytes()).hexdigest()
        module = ARCHIVE.format(name=name, task=name.upper(), sha256=digest, more=more)
        install(f"tones_{name}", f"[emma.archives]\n{name} = tones_{name}\n", module)
        lines = [f"{room},{split},{pitch},{n}\n" for n, (room, split, pitch) in enumerate(SIDES)]
        write(f"site/tones_{name}.csv", "room,split,pitch,recording\n" + "".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path("site").resolve())
        emma(f"catalog get {' '.join(DATASETS)} --from makers -o data")
    for name in DATASETS:
        del sys.modules[f"tones_{name}"]


def _fill():
    _make_release()
    write("model.py", re.search(r"# model\.py\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)[1])
    write("doppler.py", CHANNEL_MODEL)
    emma("board init board --data data")
    for name, model in (("tutorial", f"{TUTORIAL} --untrained all"), ("doppler", FRAMES)):
        with brief_fits():
            write(f"{name}.txt", emma(f"eval --data data {model} --seeds 2 -j 1 -o {name}").output)
        emma(f"write {name} -o bundles")
        emma(f"submit bundles --name {name} --submitter me -o {name}-submission --data data --board board")


@pytest.fixture
def ranked(once, tmp_path):
    """A release with each track as `data`, the runs `tutorial` and `doppler`, and both on `board`."""
    shutil.copytree(once("tracks", _fill), tmp_path, dirs_exist_ok=True)


def ranks(track=None, board="board"):
    rows = emma_json(f"leaderboard {board}" + (f" --track {track}" if track else ""))
    return {row["model"]: row["rank"] for row in rows}


def by_error():
    """The two models' places on the one task of frames."""
    names = sorted(
        ("tutorial", "doppler"), key=lambda n: read_json(f"{n}/run.json")["task_metrics"]["CHANNEL"]
    )
    return {name: place for place, name in enumerate(names, 1)}


def post(name, **misses):
    """Put a row on the board `own` that misses each named dataset's labels by about so many bins."""
    for dataset, miss in misses.items():
        scenes = pq.read_table(f"data/{dataset}/dev-00000.parquet").to_pylist()
        errors = miss * np.resize([0.5, 1.5], len(scenes))
        lines = [
            f"{scene['scene_id']},{scene['group__room']},{scene['label__pitch'] + error}\n"
            for scene, error in zip(scenes, errors, strict=True)
        ]
        write(f"{name}/{dataset.upper()}.csv", "scene_id,fold,prediction\n" + "".join(lines))
    emma(f"write --predictions {name} --data data --regime from-scratch --name {name} -o b")
    posted = emma_json(f"submit b --name {name} --submitter bo -o {name}/s --data data --board own")
    return posted["row"]


def test_a_channel_model_is_ranked_on_its_track_and_the_tutorial_s_on_all_three(ranked):
    assert ranks() == {"tutorial": 1, "doppler": 0}
    assert ranks("signal") == ranks("array") == {"tutorial": 1}
    assert list(ranks("frames").items()) == list(by_error().items())
    assert [row["ood_avg"] is None for row in emma_json("leaderboard board")] == [False, True]
    said = Path("doppler.txt").read_text()
    assert "signal is left out: ONE, THREE, TWO" in said and "array is left out: SEVERAL" in said
    assert re.search(r"^frames track [\d.]+ \[", said, re.M) and "no ood_avg" in said
    assert (
        emma_json("rescore doppler-submission --data data --board board --by bo -o audit")["ood_avg"] is None
    )


def test_every_view_shows_the_tracks(ranked):
    mean = read_json("doppler/run.json")["scores"]["results"]["CHANNEL"]["normalized"]
    rank = by_error()["doppler"]
    assert re.search(rf"{mean:.3f} \[.*\], rank {rank}", emma("leaderboard board").stdout)
    table = emma("leaderboard board --track frames --format markdown").stdout
    assert "frames track" in table and "ood_avg" not in table and "SEVERAL" not in table
    cells = list(csv.DictReader(io.StringIO(emma("leaderboard board --format csv").stdout)))
    assert {row["model"]: int(row["track:frames_rank"]) for row in cells} == by_error()
    compared = emma_json("compare tutorial doppler")
    assert [row["task"] for row in compared] == ["CHANNEL", "frames track"]
    assert compared[1]["second"] == pytest.approx(mean) and compared[1]["second_seeds"] == 2
    assert [row["task"] for row in emma_json("compare tutorial tutorial-submission")][-4:] == [
        *("signal track", "array track", "frames track", "ood_avg")
    ]
    sql = "SELECT rank, mean FROM tracks WHERE model LIKE '%oppler%' ORDER BY rank"
    assert emma_json("query {} board doppler", sql) == [
        {"rank": rank, "mean": mean},
        {"rank": None, "mean": mean},
    ]
    tasks = emma_json("query 'SELECT task, track FROM scores' tutorial")
    assert {row["task"]: row["track"] for row in tasks if row["track"] != "signal"} == {
        "SEVERAL": "array",
        "CHANNEL": "frames",
    }
    emma("report board -o board.html")
    emma("report tutorial doppler -o runs.html")
    emma("board update board")
    for page in ("board.html", "runs.html", "board/site/index.html", *Path("board/site/models").iterdir()):
        assert "Frames track" in Path(page).read_text()


def test_tracks_are_chosen_and_refused_by_name(ranked):
    run = emma_json(f"eval --data data {TUTORIAL} --untrained all --track array --quick -o run")
    assert (list(run["task_metrics"]), list(run["scores"]["tracks"])) == (["SEVERAL"], ["array"])
    assert list(emma_json(f"embed --data data {FRAMES} -o embedded")["files"]) == ["channel"]
    assert list(emma_json("embed --data data --backbone classical --track array -o embedded")["files"]) == [
        "several"
    ]
    with brief_fits():
        replay = f"replay tutorial --data data {TUTORIAL} --untrained all -j 1 --track array"
        assert list(emma_json(replay)["differences"]) == ["SEVERAL", "SEVERAL score"]
    assert "whole row" in emma(f"{replay} -o replay", code=2).stderr
    for arguments, code, cause in (
        (f"{FRAMES} --track array", 2, "only on the track frames. Leave out --track array"),
        (f"{FRAMES} --task ONE", 2, "ONE is on the track signal"),
        ("--backbone classical --track array --task ONE", 2, "ONE is on the track signal"),
        ("--backbone classical --track array --track frames --task SEVERAL", 3, "only of: array"),
    ):
        assert cause in emma(f"eval --data data {arguments} -o run", code=code).stderr
    with pytest.raises(UsageError, match="Unknown track 'arrays'"):
        evaluate("classical", "data", tracks="arrays")


def test_a_task_of_frames_is_listed_and_trained_on_as_such(ranked):
    assert {row["task"]: row["track"] for row in emma_json("task list --data data")}["CHANNEL"] == "frames"
    assert task_folds("data", "CHANNEL")[0].examples[0][0].shape == (2, 16, 4)


def test_a_track_s_mean_counts_an_archive_once_and_needs_every_task(ranked):
    # The best constant misses the pitches 1, 2, 4 and 7 by 2 on average.
    row = post("signal", one=0.2, two=0.6, three=1.0)
    assert row["tracks"]["signal"]["mean"] == pytest.approx((0.9 + (0.7 + 0.5) / 2) / 2)
    low, high = row["tracks"]["signal"]["interval"]
    assert low < 0.75 < high and row["ood_avg"] is None
    assert list(post("most", one=0.3, two=0.7, several=0.4)["tracks"]) == ["array"]


def test_what_takes_a_rank_away_takes_it_on_a_track(ranked):
    post("first", several=0.4)
    post("borrower", several=0.4, channel=0.6)
    post("labels", channel=0.01)
    emma("board withdraw {} --board own --reason Wrong.", post("withdrawn", channel=0.2)["submission_id"])
    post("again", channel=0.2)
    assert ranks("array", "own") == {"first": 1, "borrower": 0}
    assert ranks("frames", "own") == {"borrower": 1, "labels": 0, "again": 0, "withdrawn": 0}
    held = emma_json("query 'SELECT model, held FROM tracks WHERE held NOTNULL' own")
    assert [tuple(row.values()) for row in held] == [
        ("borrower", "copy"),
        ("labels", "labels"),
        ("again", "returned"),
    ]
    assert "array track: no rank, since an earlier row holds it" in emma("leaderboard own").stdout
    emma("score tutorial-submission --data data --board own")
    assert ranks("array", "own") == {"tutorial": 1, "first": 1, "borrower": 0}


def test_a_run_and_a_row_from_before_tracks_get_them_from_their_release(ranked):
    means = {row["track"]: row["mean"] for row in emma_json("query 'FROM tracks' tutorial")}
    restate("tutorial/run.json", lambda run: setattr(run, "scores", run.scores.without_tracks()))
    records = entries("board")
    for record in (own for own in records if own["kind"] == "score"):
        row = record["body"]["row"]
        del row["tracks"], row["task_tracks"], record["body"]["likeness"]
        file = Path("board", name := f"scores/{row['submission_id']}.json")
        file.write_bytes(Scores.parse(file.read_bytes(), file).without_tracks().to_bytes())
        record["files"][name] = sha256(file)
    store("board", rechain(records))
    assert {row["track"]: row["mean"] for row in emma_json("query 'FROM tracks' tutorial")} == means
    assert (ranks(), ranks("frames")) == ({"tutorial": 1, "doppler": 0}, by_error())
    emma("rescore tutorial-submission --data data --board board --by bo -o audit")


def test_a_holdout_rounds_a_track_s_mean_and_counts_it_against_the_quota():
    single = small_recipe("DRONE", train=60, dev=30)
    single.rfgen.array = ArraySpec(num_rx=1)
    write("signal.yaml", dump_recipe(single))
    write("array.yaml", dump_recipe(small_recipe(train=60, dev=30)))
    folders = "--key steward.key --sealed vault --board board"
    emma("steward keygen -o steward.key")
    emma(f"steward seal signal.yaml array.yaml {folders} --public data --quota 1")
    emma(f"steward unseal {folders} -o blind")
    for track, code in (("signal", 0), ("array", 5)):
        emma(f"predict --data data --blind blind --backbone classical --track {track} -o run")
        emma("write run -o bundles")
        emma(f"submit bundles --name {track} --submitter me -o {track}")
        emma(f"score {track} --data vault --board board --key steward.key", code=code)
    coarse = emma_json("leaderboard board")[0]["tracks"]["signal"]
    emma(f"steward close {folders}")
    exact = emma_json("leaderboard board")[0]["tracks"]["signal"]
    assert coarse["rank"] == 1 and coarse["mean"] == round(exact["mean"], 2) != exact["mean"]
    assert all(end == round(end, 2) for end in coarse["interval"])


def test_a_release_with_one_track_says_nothing_twice(chain):
    emma("report board -o board.html")
    for text in (emma("leaderboard board").stdout, emma("compare run submission").stdout):
        assert "ood_avg" in text and "track" not in text
    assert "Array track" not in Path("board.html").read_text()
    assert (ranks("array"), ranks("frames")) == ({"tiny": 1}, {})
    write("doppler.py", CHANNEL_MODEL)
    assert "only of: array" in emma(f"eval --data data {FRAMES} -o none", code=3).stderr
