"""One table as an index, as arrays, as a CSV beside an array and as predictions."""

import csv
import json
import unicodedata
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import capture_files as rec
from emma.datasets import EMMADataset, generate, import_captures
from emma.errors import CaptureError, PredictionSchemaError
from emma.harness.folds import task_folds
from emma.harness.outside import cell_reader, read_predictions, write_predictions
from emma.recordings.columns import index_tasks
from emma.recordings.formats.source import ReadOptions
from emma.recordings.importer import load_recordings
from emma.recordings.index import open_index
from emma.recordings.writing import scene_facts
from emma.schemas.release import TaskPlan
from support import ROOT, emma, seeded, small_recipe, write

COUNT = 6
WANTED = index_tasks([], "kind", "range_m", [])
COLUMNS = ("kind", "range_m", "group")


@pytest.fixture(autouse=True)
def samples(in_own_folder):
    rows = rec.samples(COUNT, 8).astype(np.complex64)
    np.save("x.npy", rows)
    for number, row in enumerate(rows):
        row.tofile(f"{number}.cf32")


def save(name, header, rows, delimiter=",", above="", encoding="utf-8", **dialect):
    with open(name, "w", newline="", encoding=encoding) as file:
        file.write(above)
        csv.writer(file, delimiter=delimiter, **dialect).writerows([header, *rows])
    return name


def loaded(source, arrays=None):
    index = open_index(Path(source), {}, arrays or {}, list(WANTED.parsers), [])
    found = load_recordings(index, WANTED, ReadOptions(Path(), by_row=bool(arrays)), False)
    return [
        (span.fields["kind"], span.fields["range_m"], (scene_facts(item, []) | span.scene)["group"])
        for item in sorted(found, key=lambda item: item.path)
        for span in item.spans
    ]


def as_index(table, **style):
    rows = [(f"{number}.cf32", *row) for number, row in enumerate(table)]
    return loaded(save("index.csv", ("path", *COLUMNS), rows, **style))


def as_tags(table, **style):
    save("tags.csv", COLUMNS, table, **style)
    return loaded("x.npy", {name: f"tags.csv:{name}" for name in COLUMNS})


def as_arrays(table):
    np.savez("y.npz", **dict(zip(COLUMNS, map(np.array, zip(*table, strict=True)), strict=True)))
    return loaded("x.npy", {name: f"y.npz:{name}" for name in COLUMNS})


def as_predictions(table, truth, parquet=False, **style):
    """Each column is read as `write` reads it, against the classes and folds of the `truth`."""
    columns = []
    for task, cells, true in zip(
        (*WANTED.tasks, WANTED.tasks[0]), zip(*table, strict=True), zip(*truth, strict=True), strict=True
    ):
        content = {"scene_id": ["s"] * COUNT, "fold": ["f"] * COUNT, "prediction": list(cells)}
        if parquet:
            pq.write_table(pa.table(content), name := "p.parquet")
        else:
            name = save("p.csv", content, zip(*content.values(), strict=True), **style)
        plan = TaskPlan(dataset_id="x", classes=sorted(set(map(str, true))), folds={}, floor=0, ceiling=1)
        file = read_predictions(Path(name), COUNT)
        read = cell_reader(task.bound_to(plan), file.predictions)
        columns.append([read(row.prediction) for row in file.rows])
    return list(zip(*columns, strict=True))


def outcome(route, *arguments, **style):
    try:
        return [(kind.lower(), value, group.lower()) for kind, value, group in route(*arguments, **style)]
    except (CaptureError, ValueError) as error:
        assert "ambiguous" in str(error)
        return None


def locale(point, group):
    return lambda value: f"{value:,}".translate({ord("."): point, ord(","): group})


MARKS = {
    ",": [(".", ""), (".", ","), (".", " "), (".", "'"), (",", "")],
    ";": [(",", ""), (",", "."), (",", "\u202f"), (".", "\u2019"), (".", "")],
    "\t": [(".", ""), (".", ","), (",", ""), (",", "\xa0")],
}
CASES = [str, str.upper, str.title, " {} ".format, partial(unicodedata.normalize, "NFD")]
CASES += [
    lambda name: name.replace(" ", "\xa0 "),
    lambda name: repr(np.str_(name)) if name.isascii() else name,
]
NAMES = [["qpsk", "16 qam", "müller"], ["true", "false"], [0, 2, 10], [530, 1145, 2024], [7, 1145, 2024000]]
VALUES = [
    [530, 980, 1145, -2024],
    [1145, 2024000, 7],
    [1.145, 2.024],
    [1.145, 0.5, 1145, 1234.25],
    [-12.5, 3],
]


@seeded(30)
@given(data=st.data())
def test_all_routes_give_the_true_table_or_all_refuse(data):
    def pick(options):
        return data.draw(st.sampled_from(options))

    delimiter = pick(list(MARKS))
    style = {
        "delimiter": delimiter,
        "above": pick(["", "Trial 2\n\n", f"sep={delimiter}\n"]),
        "encoding": pick(["utf-8", "utf-8-sig"]),
        "lineterminator": pick(["\n", "\r\n", "\r"]),
        "quoting": pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
    point, group = pick(MARKS[delimiter])
    as_float = pick([False, True]) and (point, delimiter) != (",", ",")
    number = locale(point, group)

    def name(value):
        return pick(CASES)(value) if isinstance(value, str) else number(float(value) if as_float else value)

    pools = pick(NAMES), pick(VALUES), pick(NAMES)
    truth = [tuple(pick(pool) for pool in pools) for _ in range(COUNT)]
    table = [(name(kind), number(value), name(fold)) for kind, value, fold in truth]
    expected = [(str(kind), value, str(fold)) for kind, value, fold in truth]

    outcomes = [outcome(as_index, table, **style), outcome(as_tags, table, **style)]
    outcomes.append(outcome(as_predictions, table, truth, **style))
    if delimiter == ",":
        outcomes += [outcome(as_arrays, table), outcome(as_predictions, table, truth, parquet=True)]
    assert outcomes in ([expected] * len(outcomes), [None] * len(outcomes))
    if not group and (point, delimiter) in ((".", ","), (",", ";")):
        assert outcomes[0] == expected
    assert outcome(as_arrays, truth) == outcome(as_predictions, truth, truth, parquet=True) == expected


@pytest.mark.parametrize("column", ["range_m", "snr_db", "sample_rate", "carrier_hz", "group"])
def test_thousands_are_refused_or_settled_in_every_column_of_numbers(column):
    def imported(cells, by_row):
        table = {"range_m": range(COUNT), "group": "aaabbb", column: cells * 3}
        paths = {} if by_row else {"path": [f"{number}.cf32" for number in range(COUNT)]}
        save("t.csv", [*table, *paths], zip(*table.values(), *paths.values(), strict=True))
        columns = {name: f"t.csv:{name}" for name in table if by_row}
        return import_captures(
            "x.npy" if by_row else "t.csv", "real", regress="range_m", window=8, columns=columns
        )

    for by_row in (False, True):
        with pytest.raises(CaptureError, match=f"{column} '48,000' is ambiguous"):
            imported(["48,000", "96000"], by_row)
        shard = next(imported(["48,000", "2,400,000"], by_row).folder.glob("*/*.parquet"))
        stored = map(json.loads, pq.read_table(shard)["metadata"].to_pylist())
        key = column.replace("_rate", "_rate_hz")
        assert {float((item["scene"] | item["emitters"][0])[key]) for item in stored} == {48e3, 2.4e6}


def test_a_settled_number_is_not_settled_again():
    rows = [(f"{n}.cf32", "ab"[n % 2], n, snr) for n, snr in enumerate(["1,145", "2.024,5"])]
    save("index.csv", ("path", "group", "range_m", "snr_db"), rows, ";")
    release = import_captures("index.csv", "real", regress="range_m", window=8)
    assert sorted(EMMADataset(release).column("snr_db")) == [1.145, 2024.5]


def test_names_are_one_across_the_arrays_of_several_files(caplog):
    for name, kind, group in (("a", "QPSK", "Roof"), ("b", "qpsk", "roof")):
        np.savez(name, x=rec.samples(3, 8, seed=ord(name)), y=[kind, "qpsk", "am"], g=[group, "roof", "lab"])
    write("index.csv", "path\na.npz\nb.npz\n")
    columns = {"kind": "y", "group": "g"}
    plan = import_captures(
        "index.csv", "real", window=8, classify="kind", variable="x", columns=columns
    ).plan("kind")
    assert (plan.classes, plan.folds) == (["am", "qpsk"], {"group": ["lab", "roof"]})
    assert "'QPSK' (a.npz:y, row 0) and 'qpsk' (a.npz:y, row 1) of kind are taken as one" in caplog.text


def test_names_are_one_across_annotations(caplog):
    for seed, labels in enumerate([("Wi-Fi", "lora"), ("wi-fi", "wi-fi")]):
        notes = [
            {"core:sample_start": 8 * n, "core:sample_count": 8, "core:label": x}
            for n, x in enumerate(labels)
        ]
        rec.sigmf(f"r{seed}", rec.samples(seed=seed), annotations=notes)
    write("index.csv", "path,group\nr0.sigmf-meta,a\nr1.sigmf-meta,b\n")
    assert import_captures("index.csv", "real", window=8, classify="kind").plan("kind").classes == [
        "lora",
        "wi-fi",
    ]
    assert "are taken as one" in caplog.text


TAGS = "idx, mode, snr\n" + "".join(f"{n}, {['am', 'fax'][n % 2]}, {n // 4}\n" for n in range(COUNT))
FROM_TAGS = "import x.npy --column mode={} --column group=tags.csv:SNR --classify mode --window 8 -o real"


def test_labels_come_from_a_csv_beside_an_array():
    write("tags.csv", TAGS.replace("3, fax", "3,"))
    emma(FROM_TAGS, "tags.csv:mode")
    assert list(EMMADataset("real").labels("mode")) == ["am", "fax", "am", None, "am", "fax"]
    assert list(EMMADataset("real").column("group")) == list("000011")


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        (TAGS, "tags.csv", "as in tags.csv:label"),
        (TAGS, "tags.csv:mod", "must be named mod. It starts with 'idx, mode, snr'"),
        (TAGS, "tag.csv:mode", "tag.csv is not a file"),
        (TAGS + "6, am, 1\n", "tags.csv:mode", "has 7 rows under its header, but x.npy has 6"),
        (
            TAGS.replace("0, am", "2, am").replace("\n2, am, 0\n3", "\n0, am, 0\n3"),
            "tags.csv:mode",
            "not in order",
        ),
        (TAGS.replace("fax", "#N/A", 1), "tags.csv:mode", "tags.csv:mode, row 1: mode is '#N/A'"),
    ],
)
def test_a_csv_that_does_not_fit_its_array_is_refused(text, place, cause):
    write("tags.csv", text)
    assert cause in emma(FROM_TAGS, place, code=3).stderr


def score(data, task, spell):
    folds = task_folds(data, task)
    rows = [
        (scene, fold.name, spell(label))
        for fold in folds
        for scene, label in zip(fold.test.scene_ids, fold.task.references(fold.test), strict=True)
    ]
    path = save(f"{task}.csv", ("scene_id", "fold", "prediction"), rows)
    return write_predictions(path, data, "out", regime="from-scratch").runs[0].task_metrics[task]


def test_lists_as_numpy_prints_them_score_as_perfect():
    generate(small_recipe("BEAM", 8, 8), "data")
    for spell in (np.array, lambda items: list(np.array(items)), lambda items: repr(np.array(items))):
        assert score("data", "E-CH-BEAM", lambda label, spell=spell: spell([int(label), 0])) == 1
        answers = ROOT / "tests/formats/v1/data", "E-S2T-QA"
        assert score(*answers, lambda label, spell=spell: spell(json.loads(label))) == 1
    with pytest.raises(PredictionSchemaError, match="ambiguous"):
        score("data", "E-CH-BEAM", lambda label: "1,002")


def test_a_respelled_prediction_is_taken_with_a_warning(caplog):
    np.savez("y.npz", y=["am", "fm", "am"] * 2, g=[0, 0, 0, 1, 1, 1])
    import_captures(
        "x.npy", "real", window=8, classify="kind", columns={"kind": "y.npz:y", "group": "y.npz:g"}
    )
    assert score("real", "kind", str.upper) == 1
    assert "are taken as one: 'AM' as 'am', 'FM' as 'fm'" in caplog.text
