"""Whatever is done to a recipe, a manifest, a bundle or a recording, it is refused or read as it stands."""

import copy
import csv
import json
import re
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capture_files import interleaved, joined, samples, sigmf
from emma.leaderboard import SubmissionValidator
from forgery import AOA, entries, rechain, rehash, rewrite, store
from support import emma, emma_json, read_json, seeded, small_recipe, write

HANDLED = (0, 2, 3, 4, 5, 6)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.sampled_from(
        [0, 1, -1, 2, 3, 0.5, 1e-300, 1e308, 2**53, 2**70, "", "..", "a\0", "\ud800", "holdout", "E-ID-FP"]
    )
    | st.floats()
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def places(value, place=()):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (*place, key)
        yield from places(value[key], (*place, key))


def mutated(content, data):
    """One value replaced or removed."""
    content = parent = copy.deepcopy(content)
    *path, last = data.draw(st.sampled_from(list(places(content))))
    for key in path:
        parent = parent[key]
    if data.draw(st.integers(0, 4)):
        parent[last] = data.draw(VALUES)
    else:
        del parent[last]
    return content


@contextmanager
def restored(*paths):
    before = {path: Path(path).read_bytes() for path in paths}
    try:
        yield
    finally:
        for path, content in before.items():
            Path(path).write_bytes(content)


def answer(line):
    """What a command prints as JSON, or None if it refuses."""
    result = emma(f"{line} --json", code=HANDLED)
    return None if result.exit_code else json.loads(result.stdout)


def assert_kept(written, read):
    """`read` may add defaults to what was `written`, and spell one number as a range, but changes nothing."""
    if isinstance(written, dict):
        for key, value in written.items():
            if value is not None and key != "format_version":
                assert_kept(value, read[key])
    elif isinstance(read, list) and not isinstance(written, list):
        assert read in ([written], [written, written])
    else:
        assert read == written


@cache
def plain_recipe(name):
    return small_recipe(name, 3, 2).plain()


@pytest.mark.parametrize("name", ["LOC", "S2T"])
@seeded(20)
@given(data=st.data())
def test_a_recipe_keeps_every_value_that_it_was_given(name, data):
    recipe = mutated(plain_recipe(name), data)
    write("r.yaml", json.dumps(recipe))
    if (shown := answer("recipe show r.yaml")) is None:
        return
    assert_kept(recipe, shown)
    write("again.yaml", emma("recipe show r.yaml").stdout)
    assert emma_json("recipe show again.yaml") == shown
    counts = {split: seeds["count"] for split, seeds in shown["splits"].items()}
    if sum(counts.values()) < 9 and answer("generate r.yaml -o data"):
        stored = pq.read_table(list(Path("data").glob("*/*.parquet")), columns=["split"])["split"].to_pylist()
        assert {split: stored.count(split) for split in counts} == counts


def whole(printed):
    return printed


def cells(*keys):
    return lambda rows: [[row[key] for key in keys] for row in rows]


def prediction_hashes(manifest):
    return [bundle["prediction_bundle_hash"] for bundle in manifest["prediction_bundles"]]


def intervals_on_page(printed):
    return re.findall(r"-?\d+\.\d+ to -?\d+\.\d+", Path(printed["path"]).read_text())


FIGURES = {
    "data/release.json": {"verify data": whole, "inspect data": whole, "validate bundles --data data": whole},
    "run/run.json": {
        "write run -o out": prediction_hashes,
        "report run -o out.html": intervals_on_page,
        "compare run run": cells("task", "first", "difference"),
        "query 'FROM scores' run": cells("task", "score", "low", "high", "normalized"),
    },
    "bundles/bundles.json": {
        "validate bundles --data data": whole,
        "submit bundles --name a --submitter b -o out": prediction_hashes,
    },
    "submission/submission.json": {
        "score submission --data data --board board": lambda posted: posted["row"]["task_scores"],
        "rescore submission --data data --board board --by c -o out": lambda record: record["scores"],
    },
}
"""For each manifest, the commands that read it, each with the part of its answer that no edit may change."""


@pytest.mark.parametrize("file", FIGURES)
def test_an_edited_manifest_changes_no_figure(chain, file):
    before = {line: figures(emma_json(line)) for line, figures in FIGURES[file].items()}
    assert all(before.values())

    @seeded(20)
    @given(data=st.data())
    def check(data):
        with restored(file):
            write(file, json.dumps(mutated(read_json(file), data)))
            for line, figures in FIGURES[file].items():
                if (printed := answer(line)) is not None:
                    assert figures(printed) == before[line], line

    check()


@seeded(20)
@given(data=st.data())
def test_a_board_shows_what_its_ledger_says(chain, data):
    with restored("board/ledger.jsonl"):
        records = mutated(entries("board"), data)
        try:
            store("board", rechain(records))
        except (ValueError, TypeError):
            store("board", records)
        stored = entries("board")
        if verified := answer("ledger verify board"):
            assert (verified["entries"], verified["head"]) == (len(stored), stored[-1]["hash"])
        assert answer("ledger show board") in (None, stored)
        if (rows := answer("leaderboard board")) is not None:
            posted = [entry["body"]["row"] for entry in stored if entry["kind"] == "score"]
            figures = cells("model", "submitter", "task_scores")
            assert figures(rows) == figures(posted)
        emma("report board -o out.html", code=HANDLED)


def damaged(content, data):
    content = bytearray(content)
    for position, replacement in data.draw(
        st.lists(st.tuples(st.integers(0, len(content)), st.binary(max_size=2)), min_size=1, max_size=3)
    ):
        content[position : position + 1] = replacement
    return bytes(content)


def assert_read_as(table, name):
    expected = {row["scene_id"]: row for row in table.to_pylist()}
    bundles = SubmissionValidator("data").validate("bundles").bundles
    (read,) = [item for item in bundles if item.bundle.rows == name]
    for fold, predictions in read.predictions.items():
        assert list(predictions) == [expected[scene][f"pred__{fold}"] for scene in read.frame.scene_ids]


@pytest.mark.parametrize("name", [AOA, "E-LOC-LOS.parquet"])
@seeded(25)
@given(data=st.data())
def test_a_damaged_bundle_is_read_as_arrow_reads_it(chain, name, data):
    path = Path("bundles") / name
    with restored(path, "bundles/bundles.json"):
        path.write_bytes(damaged(path.read_bytes(), data))
        rehash("bundles", name)
        if answer("validate bundles --data data") is None:
            return
        assert_read_as(pq.read_table(path), name)


@seeded(10)
@given(data=st.data())
def test_predictions_come_back_in_any_order_and_encoding(chain, data):
    table = pq.read_table(f"bundles/{AOA}")
    table = table.take(data.draw(st.permutations(range(len(table)))))
    angles_deg = data.draw(st.lists(st.floats(-90, 90), min_size=len(table), max_size=len(table)))
    table = table.set_column(1, table.field(1), pa.array(angles_deg, table.field(1).type))
    encoding = {
        "compression": data.draw(st.sampled_from(["none", "snappy"])),
        "use_dictionary": data.draw(st.booleans()),
        "row_group_size": data.draw(st.integers(1, len(table))),
    }
    with restored(f"bundles/{AOA}", "bundles/bundles.json"):
        rewrite("bundles", lambda _: table, **encoding)
        assert_read_as(table, AOA)


IMPORT = "import index.csv --task E-ID-AMC --window 64 -o real"
INDEX = "path,group,split\na.sigmf-meta,1,dev\n"
DATATYPES = {"ci8": "i1", "cu8": "u1", "ci16_le": "<i2", "ci16_be": ">i2", "cu16_le": "<u2", "cf32_be": ">f4"}


def imported_cells(*columns):
    rows = pq.read_table(list(Path("real").glob("*/*.parquet")), columns=list(columns)).to_pylist()
    return cells(*columns)(rows)


@seeded(20)
@given(
    datatype=st.sampled_from(list(DATATYPES)),
    antennas=st.integers(1, 3),
    header_bytes=st.integers(0, 9),
    start=st.integers(0, 100),
    count=st.integers(64, 150),
    label=st.sampled_from(["ook", "16qam", "007", "1e3", "a b", "ω"]),
)
def test_a_recordings_samples_and_label_come_back(datatype, antennas, header_bytes, start, count, label):
    signal = samples(antennas)
    sigmf(
        "a",
        signal,
        datatype,
        captures=[{"core:sample_start": 0, "core:header_bytes": header_bytes}],
        annotations=[{"core:sample_start": start, "core:sample_count": count, "core:label": label}],
        data=b"\x7f" * header_bytes + interleaved(signal, DATATYPES[datatype]).tobytes(),
    )
    write("index.csv", INDEX)
    emma(IMPORT)
    windows = count // 64
    assert np.array_equal(joined("real"), signal[:, start : start + 64 * windows])
    assert imported_cells("label__modulation") == [[label]] * windows


def annotated_recording():
    notes = [{"core:sample_start": 0, "core:sample_count": 64, "core:label": "ook"}]
    captures = [{"core:sample_start": 0, "core:header_bytes": 0}]
    return sigmf("a", samples(2), annotations=notes, captures=captures, sample_rate=1e6, offset=0)


@seeded(20)
@given(data=st.data())
def test_a_damaged_index_is_read_as_csv_reads_it(data):
    annotated_recording()
    Path("index.csv").write_bytes(damaged(INDEX.encode(), data))
    if answer(IMPORT) is None:
        return
    (row,) = csv.DictReader(Path("index.csv").read_text().splitlines())
    row = {key.strip().lower(): value.strip() for key, value in row.items()}
    assert imported_cells("source", "group") == [[row["path"], row["group"]]]
    assert np.array_equal(joined("real"), samples(2)[:, :64])


@seeded(30)
@given(data=st.data())
def test_edited_sigmf_metadata_chooses_the_samples_that_it_names(data):
    file = annotated_recording()
    meta = mutated(read_json(file), data)
    write(file, json.dumps(meta))
    write("index.csv", INDEX)
    if answer(IMPORT) is None:
        return
    about, note = (
        {k: v for k, v in part.items() if v is not None} for part in (meta["global"], *meta["annotations"])
    )
    header_bytes = sum(capture.get("core:header_bytes") or 0 for capture in meta.get("captures") or [])
    values = np.frombuffer(Path("a.sigmf-data").read_bytes(), "<i2", offset=header_bytes) / 2**15
    signal = values.view(complex).reshape(-1, about.get("core:num_channels", 1)).T
    start = note.get("core:sample_start", 0) - about.get("core:offset", 0)
    count = note.get("core:sample_count", signal.shape[1] - start)
    assert np.array_equal(joined("real"), signal[:, start : start + count // 64 * 64])
