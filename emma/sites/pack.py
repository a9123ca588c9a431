"""A site's pack: a Parquet file with a row per path, all integers, and its header in the footer."""

import json
import math
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from emma.cells.parquet import check_pages, row_groups
from emma.errors import FormatVersionError, SiteError
from emma.files import StrPath, read_limited
from emma.hashing import hash_bytes
from emma.metrics.base import Array
from emma.schemas.base import MAX_MANIFEST_BYTES, dotted, explain
from emma.schemas.formats import check_version
from emma.schemas.site import MAX_PACK_BYTES, SiteHeader

TURN = 1 << 16
"""Phases and angles are stored in this many steps to the turn."""
ABSENT_CDB = -32_768
"""The gain that fills the rows of a position with fewer paths than the others."""

_HEADER = b"emma-site"
_TYPES = {
    "position": "int32",
    "band": "int8",
    "gain_cdb": "int16",
    "phase": "uint16",
    "delay_ps": "int32",
    "azimuth": "uint16",
    "elevation": "int16",
    "direct": "bool",
}
_MAX_ROW_BYTES = 48
"""Unpacked. A row has 18, and a writer may add a dictionary."""
_SPARE_BYTES = 1 << 20


class _Damage(ValueError):
    """A cause that the user is told."""


@dataclass(frozen=True)
class Paths:
    """Integer arrays of one shape, whose last axis runs over a position's paths from the strongest down.

    `gain_cdb` is in hundredths of a decibel between isotropic antennas, and `delay_ps` in picoseconds.
    `phase` is at the carrier. `azimuth`, from x towards y, and `elevation` say where a path comes from at the
    mast.
    """

    gain_cdb: Array
    phase: Array
    delay_ps: Array
    azimuth: Array
    elevation: Array
    direct: Array

    def __getitem__(self, index: object) -> "Paths":
        return Paths(*(values[index] for values in vars(self).values()))


@dataclass(frozen=True)
class Pack:
    """A traced site: its `header`, and its `paths` with the shape (bands, positions, paths)."""

    header: SiteHeader
    paths: Paths
    source: bytes | None = None
    """The file that it was read from."""

    @cached_property
    def data(self) -> bytes:
        """The content of its file."""
        if self.source:
            return self.source
        band, position, _ = places = np.nonzero(self.paths.gain_cdb != ABSENT_CDB)
        columns = {"position": position, "band": band, **vars(self.paths[places])}
        order = np.lexsort((band, position))  # A position's bands repeat its geometry, which then compresses.
        table = pa.table(
            {name: columns[name][order].astype(kind) for name, kind in _TYPES.items()},
            metadata={_HEADER: self.header.model_dump_json()},
        )
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink, table.schema, compression="zstd", compression_level=19, use_dictionary=False,
            store_schema=False,
        ) as writer:  # fmt: skip
            writer.write_table(table)
            writer.add_key_value_metadata(table.schema.metadata)
        return bytes(sink.getvalue())

    @cached_property
    def hash(self) -> str:
        """The SHA-256 of its file, which recipes pin."""
        return hash_bytes(self.data)

    @classmethod
    def read(cls, path: StrPath) -> Self:
        """The pack in a file. Raises SiteError if it is damaged."""
        data = read_limited(Path(path), MAX_PACK_BYTES)
        try:
            file = pq.ParquetFile(
                pa.BufferReader(data),
                thrift_string_size_limit=MAX_MANIFEST_BYTES,
                thrift_container_size_limit=1 << 14,
            )
            content = json.loads(file.metadata.metadata[_HEADER])
            check_version(content, path)
            header = SiteHeader.model_validate(content)
            _check_size_and_types(file, data, math.prod(_shape(header)))
            return cls(header, _unpacked(header, file.read(list(_TYPES), use_threads=False)), data)
        except FormatVersionError:
            raise
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
            raise SiteError(
                f"{path} is not a site's pack, or is damaged{_cause(error)}. Make one with `emma site trace`."
            ) from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        place, sentence = explain(error)[0]
        return f" ({dotted(place)}: {sentence})"[:300]
    return f" ({error})" if isinstance(error, _Damage) else ""


def _shape(header: SiteHeader) -> tuple[int, int, int]:
    return len(header.settings.bands_hz), len(header.positions_cm), header.settings.paths


def _check_size_and_types(file: pq.ParquetFile, data: bytes, most_rows: int) -> None:
    for name, kind in _TYPES.items():
        if file.schema_arrow.names.count(name) != 1 or file.schema_arrow.field(name).type != kind:
            raise _Damage(f"it needs one column {name}, of type {kind}")
    columns = file.metadata.num_columns
    chunks = [chunk for group in row_groups(data, columns) for chunk in group.chunks]
    if (rows := max(file.metadata.num_rows, sum(chunk.values for chunk in chunks) // columns)) > most_rows:
        raise _Damage(f"it holds more than the {most_rows:,} paths that its header has room for")
    try:
        check_pages(data, chunks, _MAX_ROW_BYTES * rows + _SPARE_BYTES)
    except pa.ArrowInvalid as error:
        raise _Damage("a page is broken, or would unpack to far more than its paths need") from error


def _unpacked(header: SiteHeader, table: pa.Table) -> Paths:
    for name in _TYPES:
        if table[name].null_count:
            raise _Damage(f"{name} has empty cells")
    columns, shape = {name: table[name].to_numpy() for name in _TYPES}, _shape(header)
    link = np.ravel_multi_index((columns["position"], columns["band"]), shape[1::-1])
    if (np.diff(link) < 0).any() or len(np.unique(link)) < shape[0] * shape[1]:
        raise _Damage("every position needs a path in every band, in order")
    if columns["gain_cdb"].min() == ABSENT_CDB:
        raise _Damage(f"a path has the gain {ABSENT_CDB}, which stands for no path")
    if columns["delay_ps"].min() < 0:
        raise _Damage("a delay is negative")
    places = columns["band"], columns["position"], np.arange(len(link)) - np.searchsorted(link, link)
    arrays = {field.name: np.zeros(shape, _TYPES[field.name]) for field in fields(Paths)}
    arrays["gain_cdb"][:] = ABSENT_CDB
    for name, array in arrays.items():
        array[places] = columns[name]
    return Paths(**arrays)
