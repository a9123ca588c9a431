"""Detection and novelty on recordings."""

import json

import numpy as np
import pandas as pd
import pytest
from sigmf import sigmffile

from capture_files import sigmf
from emma.datasets import EMMADataset
from emma.harness import task_folds
from support import emma, emma_json, noise, read_json, write
from wideband import SPECTRUM

IMPORT = "import index.csv --detect --window 1024 --fitting-recipe quick -o real"
TUNED = [{"core:sample_start": 0, "core:frequency": 915e6}]


def note(start, count, low_khz, high_khz, label, centre_hz=915e6):
    edges = {
        "core:freq_lower_edge": centre_hz + 1e3 * low_khz,
        "core:freq_upper_edge": centre_hz + 1e3 * high_khz,
    }
    return {"core:sample_start": start, "core:sample_count": count, "core:label": label, **edges}


def record(stem, notes, seed=0, captures=TUNED, length=4096):
    """Noise at 1 MS/s, with stronger noise in each box."""
    signal = 30 * noise(1, length, seed=seed)
    for own in notes:
        start, count = own["core:sample_start"], own["core:sample_count"]
        if "core:freq_lower_edge" in own and start + count <= length and count:
            hz = np.fft.fftfreq(count, 1e-6) + captures[0].get("core:frequency", 0)
            inside = (own["core:freq_lower_edge"] <= hz) & (hz < own.get("core:freq_upper_edge", 0))
            signal[0, start : start + count] += (
                np.fft.ifft(inside * noise(count, seed=seed + start), norm="ortho") * 600
            )
    return sigmf(stem, signal.round() / 32768, captures=captures, annotations=notes, sample_rate=1e6)


def labels(folder, dataset=None):
    scenes = EMMADataset(folder, dataset, "all")
    return dict(zip(scenes.column("iq_hash"), map(json.loads, scenes.labels("boxes")), strict=True))


def test_overlapping_boxes_reach_a_rescored_row_and_survive_an_export():
    rows = ["path,group"]
    for seed in range(8):
        notes = [
            note(256 * seed, 1536, -400, -100, "LoRa" if seed else "lora "),
            note(512, 3072, -125, 250, "fsk"),
        ]
        rows.append(f"{record(f'r{seed}', notes, seed)},site{seed % 2}")
    write("index.csv", "\n".join(rows))
    emma(IMPORT)
    assert [
        {"family": "LoRa", "start": 0.25, "stop": 1, "low": -0.4, "high": -0.1},
        {"family": "fsk", "start": 0.5, "stop": 1, "low": -0.125, "high": 0.25},
    ] in labels("real").values()
    result = emma_json("eval --data real --backbone {} -o run", SPECTRUM)["scores"]["results"]["boxes"]
    assert result["normalized"] > 0.5 and result["interval_over"] == "recordings"
    emma("write run -o bundles")
    emma("submit bundles --name spectrum --submitter me -o submission --data real --board board")
    emma("rescore submission --data real --board board --by bo -o audit")
    emma("verify real")
    emma("export real -o out")
    emma("import out/index.csv --detect --window 1024 -o again")
    assert labels("again") == labels("real")


def test_generated_boxes_survive_an_export_as_valid_sigmf(monitored):
    emma("export data -o out")
    emma("import out/EMMA-WIDE-v0.4.index.csv --task E-DET-BOX --window 8192 -o again")
    assert labels("again") == labels("data", "EMMA-WIDE-v0.4")
    for name in read_json("out/export.json")["files"]:
        if name.endswith("meta") and "WIDE" in name:
            sigmffile.fromfile(f"out/{name}").validate()


def test_edges_are_from_zero_without_a_frequency_and_follow_each_capture():
    retuned = [*TUNED, {"core:sample_start": 1024, "core:frequency": 915.1e6}]
    record(
        "a",
        [note(0, 1024, 100, 200, "x", 0), {"core:sample_start": 5, "core:sample_count": 0}],
        0,
        [{}],
        1024,
    )
    record("b", [note(512, 1024, 100, 200, "x")], 1, retuned, 2048)
    write("index.csv", "path,group\na.sigmf-meta,a\nb.sigmf-meta,b")
    emma(IMPORT)
    found = sorted((box["start"], box["stop"], box["low"]) for (box,) in labels("real").values())
    assert found == [(0, 0.5, 0), (0, 1, 0.1), (0.5, 1, 0.1)]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (note(64, 100, 200, 100, "odd"), "frequency edges swapped"),
        (note(64, 100, 500, 600, "odd"), "outside the recording, which runs from 914500000 to 915500000 Hz"),
        (note(64, 100, 100, 200, "odd", 0), "look like offsets from the centre"),
        (note(64, 5000, 100, 200, "odd"), "outside the recording, which has 4096 samples"),
        (note(64, 0, 100, 200, "odd"), "no length"),
        ({k: v for k, v in note(64, 9, 1, 2, "odd").items() if "upper" not in k}, "needs a number for both"),
    ],
)
def test_a_box_that_cannot_be_is_refused_by_name(bad, cause):
    write("index.csv", f"path,group\n{record('r', [note(0, 99, 0, 9, 'fine'), bad])},a")
    refused = " ".join(emma(IMPORT, code=3).stderr.split())
    assert cause in refused and "r.sigmf-meta, annotation 'odd' at sample 64" in refused


def index_of(*annotations, cells=("", "")):
    """An index of two recordings, each in a group of its own."""
    rows = [
        f"{record(f'r{seed}', notes, seed)},g{seed},{cell}"
        for seed, (notes, cell) in enumerate(zip(annotations, cells, strict=True))
    ]
    write("index.csv", "\n".join(["path,group,boxes", *rows]))


def imported_boxes():
    emma(IMPORT)
    return [box for own in labels("real").values() for box in own]


def named(**fields):
    box = note(0, 1024, 100, 200, "")
    del box["core:label"]
    return box | {f"core:{key}": value for key, value in fields.items()}


def test_a_box_is_cut_to_the_recorded_band():
    index_of([note(0, 1024, 300, 700, "x")], [note(0, 1024, -10_000, 10_000, "x")])
    assert {(box["low"], box["high"]) for box in imported_boxes()} == {(0.3, 0.5), (-0.5, 0.5)}


@pytest.mark.parametrize(
    "fields",
    [
        {"comment": "lora"},
        {"label": "", "description": "lora"},
        {"label": None, "comment": " lora ", "description": ""},
        {"label": "lora", "comment": "weak", "description": "on the roof"},
    ],
)
def test_boxes_and_classes_take_their_names_by_one_rule(fields):
    index_of([named(**fields)], [named(label="lora")])
    assert [box["family"] for box in imported_boxes()] == ["lora", "lora"]
    emma("import index.csv --task E-ID-AMC --window 1024 -o classes")
    assert list(EMMADataset("classes", split="all").labels("modulation")) == ["lora", "lora"]


@pytest.mark.parametrize("task", ["--detect", "--classify kind"])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"label": "null"}, "marks a missing value"),
        ({"comment": "weak", "description": "lora"}, "Put its name in core:label"),
    ],
)
def test_a_name_that_is_in_doubt_is_refused(fields, cause, task):
    index_of([named(**fields)], [named(label="lora")])
    assert cause in emma(f"import index.csv {task} --window 1024 -o real", code=3).stderr


def test_boxes_may_lack_names_only_if_all_do():
    index_of([named(label=None)], [named()])
    assert {box["family"] for box in imported_boxes()} == {"signal"}
    index_of([named(label=None)], [named(label="lora")])
    assert "has no name, though other boxes do" in emma(IMPORT, code=3).stderr


def test_nothing_counts_as_empty_unless_the_index_says_so():
    box, timed = named(label="lora"), {"core:sample_start": 9, "core:sample_count": 99, "core:label": "wifi"}
    index_of([box], [box, timed])
    assert "r1.sigmf-meta, annotation at sample 9 has no frequency edges" in emma(IMPORT, code=3).stderr
    index_of([box], [])
    assert "r1.sigmf-meta has no SigMF annotation" in emma(IMPORT, code=3).stderr
    index_of([box], [box], cells=("", "none"))
    assert "r1.sigmf-meta has some" in emma(IMPORT, code=3).stderr
    index_of([box], [], cells=("", "None"))
    assert len(imported_boxes()) == 1 and len(labels("real")) == 8
    emma("export real -o out")
    emma("import out/index.csv --detect --window 1024 -o again")
    assert labels("again") == labels("real")


def test_an_array_has_the_boxes_of_all_its_antennas():
    both, second = named(label="lora"), note(0, 512, -200, -100, "wifi")
    rows = [
        f"{record(f'r{seed}', notes, seed)},g{seed // 2},{seed // 2},{seed}"
        for seed, notes in enumerate([[both], [both, second]] * 2)
    ]
    write("index.csv", "\n".join(["path,group,recording,antenna", *rows]))
    assert [box["family"] for box in imported_boxes()] == ["wifi", "lora"] * 2


@pytest.mark.parametrize("saved", ["csv", "parquet", "parquet then csv"])
def test_boxes_are_read_as_pandas_saves_them(saved):
    notes = [note(0, 1536, 0, 250, "x"), note(512, 512, -250, 0, "y")]
    index_of(notes, notes)
    emma(IMPORT)
    rows = []
    for fold in task_folds("real", "boxes"):
        for scene, label in zip(fold.test.scene_ids, fold.test.labels("boxes"), strict=True):
            boxes = [
                {key: np.str_(value) if key == "family" else np.float32(value) for key, value in box.items()}
                for box in json.loads(label)
            ]
            for box in boxes[:1]:
                box["confidence"] = np.float64(0.9)
            rows.append({"scene_id": scene, "fold": fold.name, "prediction": boxes})
    table = pd.DataFrame(rows)
    table.to_parquet("boxes.parquet")
    (table if saved == "csv" else pd.read_parquet("boxes.parquet")).to_csv("boxes.csv")
    command = f"write --predictions boxes.{saved.split()[-1]} --data real --regime from-scratch -o out"
    assert "mean IoU 1.000" in emma(command).stdout


@pytest.mark.parametrize("has_split", [False, True])
def test_a_column_becomes_a_task_of_novelty_that_splits_no_recording(has_split):
    rows = ["path,group,device" + ",split" * has_split]
    for seed in range(12):
        path = record(f"r{seed}", [note(0, 4096, 250 * (seed % 3) - 400, 250 * (seed % 3) - 200, "x")], seed)
        rows.append(f"{path},lab,d{seed % 3}" + f",{'train' if seed < 6 else 'dev'}" * has_split)
    write("index.csv", "\n".join(rows))
    emma("import index.csv --novelty device --window 1024 -o real")
    for fold in task_folds("real", "new_device"):
        assert fold.name not in fold.labels and len(set(fold.test.labels("device"))) == 3
        assert not set(fold.train.column("recording")) & set(fold.test.column("recording"))
    assert emma_json("eval --data real --backbone {} -o run", SPECTRUM)["task_metrics"] == {"new_device": 1}
    emma("write run -o bundles")
    emma("submit bundles --name spectrum --submitter me -o submission --data real --board board")
    emma("verify real")
    emma("export real -o out")
