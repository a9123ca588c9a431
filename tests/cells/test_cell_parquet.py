"""Parquet files that are small on disk and huge in memory, and sound ones in every encoding."""

import tracemalloc
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emma.cells.parquet import read_records, row_groups
from emma.errors import PredictionSchemaError
from emma.harness.outside import read_predictions
from forgery import rehash
from support import emma


def read_rows(path, most_rows):
    return read_predictions(path, most_rows).rows


def saved(cells, **options):
    table = pa.table({"scene_id": ["s"] * len(cells), "fold": ["f"] * len(cells), "prediction": cells})
    pq.write_table(
        table, "p.parquet", **{"compression": "zstd", "dictionary_pagesize_limit": 1 << 30} | options
    )
    return Path("p.parquet")


def repeated(value, count, kind=None):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), pa.array([value], kind))


def one_list(items):
    return pa.ListArray.from_arrays([0, len(items)], items)


BOMBS = {
    "one long text for every row": lambda: repeated("1" * 1_000_000, 1024),
    "long bytes": lambda: repeated(b"1" * 1_000_000, 1024),
    "wide bytes": lambda: repeated(b"1" * 1000, 8, pa.binary(1000)),
    "a list of one long text": lambda: one_list(repeated("1" * 100_000, 1000)),
    "a long list": lambda: one_list(pa.nulls(200_000, pa.int8())),
    "dicts of one long text": lambda: one_list(
        pa.StructArray.from_arrays([repeated("1" * 100_000, 1000)], ["family"])
    ),
    "dicts of lists": lambda: pa.array([[{"start": [1]}]]),
    "lists of lists": lambda: pa.array([[[1]]]),
}


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("bomb", BOMBS)
def test_a_file_that_would_fill_the_memory_is_refused(bomb, store_schema):
    path, pool = saved(BOMBS[bomb](), store_schema=store_schema), pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    tracemalloc.start()
    with pytest.raises(PredictionSchemaError, match=r"p\.parquet cannot hold predictions"):
        read_rows(path, 2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pool.total_bytes_allocated() - before < 50e6


def understated(path, column):
    """The footer's size of that column's first chunk becomes 1 byte, in a varint of the same length."""
    data, size = (
        path.read_bytes(),
        2 * pq.read_metadata(path).row_group(0).column(column).total_uncompressed_size,
    )
    digits = [size >> shift & 127 for shift in range(0, size.bit_length(), 7)]
    true, false = (
        bytes([0x16, *(d | 128 for d in x[:-1]), x[-1]]) for x in (digits, [2] + [0] * len(digits[1:]))
    )
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    path.write_bytes(data[:footer] + data[footer:].replace(true, false))
    assert pq.read_metadata(path).row_group(0).column(column).total_uncompressed_size == 1


def test_a_footer_that_understates_its_pages_is_refused(chain):
    understated(path := saved(["1" * 5000]), 2)
    with pytest.raises(pa.ArrowInvalid, match="a page holds more than the footer says"):
        list(read_records(path.read_bytes(), ["prediction"], 4000))
    table = pq.read_table(path := Path("bundles/E-LOC-LOS.parquet"))
    ids = [["x" * 1_000_000] + ["y"] * (len(table) - 1)]
    pq.write_table(table.set_column(0, "scene_id", ids), path, write_statistics=False)
    understated(path, 0)
    rehash("bundles", "E-LOC-LOS.parquet")
    assert (
        "a page holds more than the footer says" in emma("validate bundles --data data", code=(3, 4)).output
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"data_page_version": "2.0", "write_page_checksum": True, "row_group_size": 2},
        {"compression": "none", "use_dictionary": False, "data_page_size": 1, "write_batch_size": 1},
        {"use_dictionary": False, "column_encoding": {"scene_id": "DELTA_BYTE_ARRAY"}},
        {"use_dictionary": False, "column_encoding": {"fold": "DELTA_LENGTH_BYTE_ARRAY"}},
    ],
)
def test_sound_files_are_read_in_every_encoding(options):
    for cells, texts in [
        (["am", None, "fm"], ["am", "", "fm"]),
        (pa.array(["am", "fm", "am"], pa.large_string()), ["am", "fm", "am"]),
        (pa.array([None, None, None], pa.string()), ["", "", ""]),
        ([1.5, -2.0, None], ["1.5", "-2.0", ""]),
        ([["a", "b"], None, []], ['["a", "b"]', "", "[]"]),
        (pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)), ["[1, 2]", "[3, 4]", "[5, 6]"]),
    ]:
        assert [row[1:] for row in read_rows(saved(cells, **options), 9)] == [
            ("s", "f", text) for text in texts
        ]


@pytest.mark.parametrize("version", ["V1", "V2"])
def test_a_file_from_another_writer_is_read(version):
    query = "SELECT 's' || n AS scene_id, 'f' AS fold, [n, 1] AS prediction FROM range(50) AS t(n)"
    duckdb.sql(f"COPY ({query}) TO 'p.parquet' (PARQUET_VERSION {version})")
    assert [row[1:] for row in read_rows(Path("p.parquet"), 99)] == [
        (f"s{n}", "f", f"[{n}, 1]") for n in range(50)
    ]


def test_the_footer_is_read_as_pyarrow_reads_it():
    path = saved([[1.5], None, []] * 9, row_group_size=1)
    theirs = pq.read_metadata(path).to_dict()["row_groups"]
    keys = ("total_compressed_size", "total_uncompressed_size", "num_values", "compression")
    assert [
        (rows, [chunk[1:5] for chunk in chunks]) for rows, chunks in row_groups(path.read_bytes(), 3)
    ] == [
        (group["num_rows"], [tuple(map(chunk.get, keys)) for chunk in group["columns"]]) for group in theirs
    ]


def required(path):
    """Declares `scene_id` required, against its statistics. pyarrow aborts if asked about such a chunk."""
    data = path.read_bytes()
    path.write_bytes(data.replace(b"\x25\x02\x18\x08scene_id", b"\x25\x00\x18\x08scene_id"))
    return path


def test_a_footer_that_contradicts_itself_does_not_end_the_process(chain):
    with pytest.raises(PredictionSchemaError, match="not readable Parquet"):
        read_rows(required(saved([1.5])), 9)
    pq.write_table(pq.read_table(path := Path("bundles/E-LOC-LOS.parquet")), path)
    rehash("bundles", required(path).name)
    assert "not readable Parquet" in emma("validate bundles --data data", code=(3, 4)).output
