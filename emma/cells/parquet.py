"""Parquet in memory. A stranger's 1 kB can unpack to gigabytes, so sizes are checked before reading."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from emma.cells.parquet_layout import check_pages, row_groups

FOOTER_LIMITS = {"thrift_string_size_limit": 1 << 20, "thrift_container_size_limit": 1 << 14}
UNREADABLE = (pa.ArrowException, OSError, UnicodeDecodeError)
"""What pyarrow raises for a damaged file."""
MAX_CELL_BYTES = 1 << 17
MAX_ITEMS = 1024
"""In a cell that is a list."""

_MAX_FIELDS = 8
_BATCH_ROWS, _BATCH_ROWS_OF_DICTS = 1024, 64
_BATCH_BYTES = 1 << 26
_MAX_VALUES = 1 << 23


def table_bytes(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return bytes(sink.getvalue())


def _cells(column: pa.Array) -> list[Any]:
    """The column as Python values, in which a text that the file stores once is one object."""
    if pa.types.is_dictionary(column.type):
        used = column.indices.drop_null().unique()
        words = dict(zip(used.to_pylist(), _cells(column.dictionary.take(used)), strict=True))
        return [words.get(code) for code in column.indices.to_pylist()]
    if pa.types.is_struct(column.type):
        names, fields = [field.name for field in column.type], map(_cells, column.flatten())
        return [dict(zip(names, values, strict=True)) for values in zip(*fields, strict=True)]
    if pa.types.is_nested(column.type):
        lengths = [None if cell.values is None else len(cell.values) for cell in column]
        if max(filter(None, lengths), default=0) > MAX_ITEMS:
            raise ValueError(f"a list has more than the limit of {MAX_ITEMS:,} items")
        items = iter(_cells(column.flatten()))
        cells: list[Any] = [
            None if length is None else [next(items) for _ in range(length)] for length in lengths
        ]
    else:
        cells = [cell.decode() if isinstance(cell, bytes) else cell for cell in column.to_pylist()]
    if max(map(_characters, cells), default=0) > MAX_CELL_BYTES:
        raise ValueError(f"a cell is longer than the limit of {MAX_CELL_BYTES:,} characters")
    return cells


def _characters(cell: Any) -> int:
    if isinstance(cell, dict):
        cell = [*cell, *cell.values()]
    if isinstance(cell, list):
        return sum(map(_characters, cell))
    return len(cell) if isinstance(cell, str) else 0


def read_records(data: bytes, names: Sequence[str], limit_bytes: int) -> Iterator[tuple[Any, ...]]:
    """Each row of a Parquet file, as the values, or the lists of values or flat dicts, in some columns.

    A damaged file raises one of `UNREADABLE`, and one that is past a limit ValueError with the reason.
    """
    file = pq.ParquetFile(pa.BufferReader(data), **FOOTER_LIMITS)
    metadata, schema, batch_rows = file.metadata, file.schema_arrow, _BATCH_ROWS
    for name in names:
        kind = schema.field(name).type
        is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
        items = [kind.value_type if is_list else kind]
        if is_list and pa.types.is_struct(items[0]) and 0 < items[0].num_fields <= _MAX_FIELDS:
            items, batch_rows = [field.type for field in items[0]], _BATCH_ROWS_OF_DICTS
        if any(pa.types.is_nested(item) or isinstance(item, pa.BaseExtensionType) for item in items):
            raise ValueError(f"{name} holds {str(kind)[:80]}, not values or lists of them")
        if pa.types.is_fixed_size_list(kind) and kind.list_size > MAX_ITEMS:
            raise ValueError(f"a list has more than the limit of {MAX_ITEMS:,} items")
    groups = row_groups(data, metadata.num_columns)
    chunks, texts = [], []
    for number in range(metadata.num_columns):
        leaf = file.schema.column(number)
        if not any(f"{leaf.path}.".startswith(f"{name}.") for name in names):
            continue
        own = [group.chunks[number] for group in groups]
        chunks += own
        if leaf.length > 64 or (leaf.max_repetition_level and sum(c.values for c in own) > _MAX_VALUES):
            raise ValueError(f"the cells of {leaf.path[:80]} are past the limit on their size")
        # Text stays in its dictionary, where one long value may stand for every row. pyarrow cannot keep
        # text that is stored as differences so, and there each value may be as long as its whole chunk.
        if leaf.physical_type == "BYTE_ARRAY":
            if not any(chunk.is_delta for chunk in own):
                texts.append(leaf.path)
                continue
            if leaf.max_repetition_level:
                raise ValueError("its lists of text have a delta encoding, which is not read")
            largest = max(check_pages(data, [chunk], limit_bytes) for chunk in own)
            batch_rows = min(batch_rows, max(_BATCH_BYTES // max(largest, 1), 1))
    if sum(chunk.unpacked for chunk in chunks) > limit_bytes:
        raise ValueError(f"it unpacks to more than the limit of {limit_bytes:,} bytes")
    check_pages(data, chunks, limit_bytes)
    file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=texts, **FOOTER_LIMITS)
    for batch in file.iter_batches(batch_rows, columns=names, use_threads=False):
        batch.validate(full=True)
        yield from zip(*(_cells(batch[name]) for name in names), strict=True)
