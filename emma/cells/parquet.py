"""Parquet in memory. A stranger's 1 kB can unpack to gigabytes, so sizes are checked before reading.

pyarrow shows no page headers, and ends the process when it is asked about a damaged chunk of the footer. So
both are parsed here. Field ids are those of parquet.thrift, and the encoding is Thrift's compact protocol.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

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

MAX_FOOTER_BYTES = 8 << 20

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = *range(1, 10), 12
_BITS = {_I16: 16, _I32: 32, _I64: 64}
_CODECS = ("UNCOMPRESSED", "SNAPPY", "GZIP", "LZO", "BROTLI", "LZ4", "ZSTD", "LZ4_RAW")
_DELTA_TEXT = (6, 7)
_DICTIONARY_PAGE = 2
_DETAILS = {0: 5, _DICTIONARY_PAGE: 7, 3: 8}
"""By a page's type, the field of its header that starts with its number of values."""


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


class Chunk(NamedTuple):
    """One column of one row group, as the footer describes it. Sizes are in bytes."""

    start: int
    packed: int
    unpacked: int
    values: int
    codec: str
    is_delta: bool
    """Whether it stores text as differences."""


class RowGroup(NamedTuple):
    rows: int
    chunks: list[Chunk]


def _damaged() -> pa.ArrowInvalid:
    return pa.ArrowInvalid("its footer or a page's header is damaged.")


def _byte(stream: io.BytesIO) -> int:
    if not (byte := stream.read(1)):
        raise _damaged()
    return byte[0]


def _varint(stream: io.BytesIO, bits: int) -> int:
    value = 0
    for shift in range(0, bits, 7):
        value |= ((byte := _byte(stream)) & 127) << shift
        if byte < 128 and not value >> bits:
            return value
    raise _damaged()


def _value(stream: io.BytesIO, kind: int, depth: int) -> Any:
    """A struct is a dict by field id and type, since Thrift skips a field of another type than it expects."""
    if kind in _BITS:
        return ((value := _varint(stream, _BITS[kind])) >> 1) ^ -(value & 1)
    if kind in (_TRUE, _FALSE, _BYTE):
        return _byte(stream)
    if kind in (_DOUBLE, _BINARY):
        stream.seek(8 if kind == _DOUBLE else _varint(stream, 32), io.SEEK_CUR)
        return None
    if depth > 16 or kind not in (_LIST, _STRUCT):
        raise _damaged()
    if kind == _LIST:
        count, kind = divmod(_byte(stream), 16)
        return [_value(stream, kind, depth + 1) for _ in range(count if count < 15 else _varint(stream, 32))]
    fields: dict[tuple[int, int], Any] = {}
    number = 0
    while head := _byte(stream):
        step, kind = divmod(head, 16)
        number = number + step if step else _value(stream, _I16, depth)
        if (number, kind) in fields or number >= 1 << 15:
            raise _damaged()
        fields[number, kind] = kind == _TRUE if kind in (_TRUE, _FALSE) else _value(stream, kind, depth + 1)
    return fields


def _chunk(about: dict[tuple[int, int], Any]) -> Chunk:
    start, dictionary = about[9, _I64], about.get((11, _I64), 0)
    if 0 < dictionary < start:
        start = dictionary
    codec, values, unpacked, packed = about[4, _I32], about[5, _I64], about[6, _I64], about[7, _I64]
    if min(start, codec, values, unpacked, packed) < 0:
        raise _damaged()
    is_delta = any(code in _DELTA_TEXT for code in about[2, _LIST])
    return Chunk(start, packed, unpacked, values, _CODECS[codec], is_delta)


def row_groups(data: bytes, columns: int) -> list[RowGroup]:
    """The row groups that the footer states, for a schema with this many leaves."""
    if (length := int.from_bytes(data[-8:-4], "little")) > MAX_FOOTER_BYTES:
        raise pa.ArrowInvalid(f"its footer is past the limit of {MAX_FOOTER_BYTES:,} bytes.")
    try:
        groups = [
            RowGroup(group[3, _I64], [_chunk(column[3, _STRUCT]) for column in group[1, _LIST]])
            for group in _value(io.BytesIO(data[-8 - length : -8]), _STRUCT, 0)[4, _LIST]
        ]
    except (LookupError, TypeError):
        raise _damaged() from None
    is_short = sum(chunk.packed for group in groups for chunk in group.chunks) > len(data)
    if is_short or any(group.rows < 0 or len(group.chunks) != columns for group in groups):
        raise _damaged()
    return groups


def check_pages(data: bytes, chunks: Iterable[Chunk], limit_bytes: int) -> int:
    """The number of bytes that these chunks unpack to; ArrowInvalid if past the limit or the footer.

    pyarrow sizes its buffers by each page's own header, so a limit on the footer alone bounds nothing.
    """
    stream, size = io.BytesIO(data), 0
    for chunk in chunks:
        stream.seek(min(chunk.start, len(data)))
        values = chunk.values
        while values > 0:
            header = _value(stream, _STRUCT, 0)
            try:
                kind, unpacked, packed = header[1, _I32], header[2, _I32], header[3, _I32]
                count = header[_DETAILS[kind], _STRUCT][1, _I32]
            except KeyError:
                raise _damaged() from None
            if min(unpacked, packed, count) < 0:
                raise _damaged()
            if stream.seek(packed, io.SEEK_CUR) > chunk.start + chunk.packed:
                raise _damaged()
            # An uncompressed page is taken at its stored size, whatever else it states.
            size += max(unpacked, packed)
            values -= 0 if kind == _DICTIONARY_PAGE else count
            if size > limit_bytes or values < 0 or (kind == _DICTIONARY_PAGE and count > max(unpacked, 1)):
                raise pa.ArrowInvalid("a page holds more than the footer says.")
    return size
