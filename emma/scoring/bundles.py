"""A bundle's Parquet bytes: writing them, and reading them from a stranger."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emma.cells.parquet import FOOTER_LIMITS, UNREADABLE, check_pages, row_groups, table_bytes
from emma.errors import EmmaError, IntegrityError, InvalidInputError, PredictionSchemaError
from emma.files import inside, read_limited
from emma.hashing import hash_bytes
from emma.metrics.base import Array
from emma.schemas.base import check_version
from emma.schemas.run import TRAINED_REGIMES, PredictionBundle
from emma.scoring.frame import Coverage, ScoredScenes

PREDICTION_PREFIX = "pred__"
BUNDLE_FORMAT = "1"
"""The format version in which a bundle's columns last changed. It is part of the bytes that are hashed."""
OUTSIDE_FORMAT = "2"
"""That of a bundle which is not frozen. It states its regime, and may leave out folds or other groups."""
MAX_ID_BYTES = 200
MAX_FILE_BYTES = 1 << 28
"""The limit where no release is at hand to give a tighter one."""

_SPARE_ROWS = 1000
_SPARE_BYTES = 1 << 17
_MAX_ROW_GROUPS = 1024
# Snappy expands at most about twentyfold, whatever a footer claims. Other codecs have no such bound.
_CODECS = ("UNCOMPRESSED", "SNAPPY")

Predictions = dict[str, Array]
"""Each fold's column, in the order of a frame's scenes. What its coverage leaves out is None or NaN."""
Bundle = tuple[ScoredScenes, Predictions]


@dataclass
class Faults:
    """Everything that is wrong with some bundles, so that it can be reported at once."""

    messages: list[str] = field(default_factory=list)
    altered: bool = False
    """Whether any fault is a hash that does not match, as opposed to a malformed file."""

    def add(self, message: str, *, altered: bool = False) -> None:
        self.messages.append(message)
        self.altered |= altered

    def error(self) -> EmmaError:
        """One error that lists every fault: IntegrityError if `altered`, or else PredictionSchemaError."""
        heading = [] if len(self.messages) == 1 else [f"{len(self.messages)} faults:"]
        kind = IntegrityError if self.altered else PredictionSchemaError
        return kind("\n  ".join([*heading, *self.messages]))

    def raise_any(self) -> None:
        if self.messages:
            raise self.error()


def describe(frame: ScoredScenes, data: bytes, rows: str) -> PredictionBundle:
    """A manifest's record of a bundle, whose file is named `rows`."""
    real = frame.scenes.release.content_hash if frame.is_real else None
    return PredictionBundle(
        frame.task.key, frame.split, rows, hash_bytes(data), axis=frame.axis, real_release_hash=real
    )


def _expected_metadata(frame: ScoredScenes) -> dict[str, str]:
    about = {
        "format_version": BUNDLE_FORMAT,
        "task_id": str(frame.task.key),
        "split": frame.split.value,
        "axis": str(frame.axis),
        "data_release_hash": frame.release.content_hash,
    }
    if frame.coverage.regime == "frozen":
        return about
    scenes = "held-out" if frame.coverage.held_out_only else "all"
    return about | {"format_version": OUTSIDE_FORMAT, "regime": frame.coverage.regime, "scenes": scenes}


def _stated_metadata(schema: pa.Schema) -> dict[str, str]:
    return {key.decode(): value.decode(errors="replace") for key, value in (schema.metadata or {}).items()}


def as_declared(frame: ScoredScenes, data: bytes) -> ScoredScenes:
    """`frame` with the coverage that the untrusted Parquet bytes `data` claim, which `parse` then checks.

    A file that states no regime, or that cannot be read, is held to the rules for a frozen one.
    """
    try:
        schema = pq.ParquetFile(pa.BufferReader(data), **FOOTER_LIMITS).schema_arrow
        stated, names = _stated_metadata(schema), set(schema.names)
    except UNREADABLE:
        return frame
    regime = next((name for name in TRAINED_REGIMES if name == stated.get("regime")), None)
    if regime is None or stated.get("format_version") != OUTSIDE_FORMAT:
        return frame
    missing = tuple(fold for fold in frame.folds if PREDICTION_PREFIX + fold not in names)
    missing = missing if len(missing) < len(frame.folds) else ()  # With no fold at all, all are lacking.
    return replace(frame, coverage=Coverage(regime, missing, stated.get("scenes") == "held-out"))


def serialize(frame: ScoredScenes, predictions: Mapping[str, Array]) -> bytes:
    """Parquet bytes with the scene ids and a column `pred__<fold>` per fold. Only `parse` validates them."""
    kind = frame.task.target.arrow_type
    columns = {"scene_id": pa.array(frame.scene_ids, pa.string())}
    columns |= {PREDICTION_PREFIX + fold: pa.array(predictions[fold], kind) for fold in sorted(predictions)}
    table = pa.table(columns, metadata=_expected_metadata(frame))
    return table_bytes(table, compression="none", write_statistics=False)


def size_limit(frame: ScoredScenes) -> int:
    """The most bytes that the file of a bundle for `frame` may have."""
    row_bytes = MAX_ID_BYTES + len(frame.folds) * (8 + (frame.task.target.max_prediction_bytes or 8))
    return _SPARE_BYTES + len(frame.scenes) * row_bytes


def read_bytes(
    bundle: PredictionBundle, folder: Path | None, limit_bytes: int, faults: Faults
) -> bytes | None:
    """A bundle's file, read once, so that the bytes that are hashed are the bytes that are scored.

    A file that is unreadable, too large or outside `folder` adds a fault and gives None. One with the wrong
    hash adds a fault but is still returned.
    """
    try:
        path = Path(bundle.rows) if folder is None else inside(folder, bundle.rows)
        data = read_limited(path, limit_bytes)
    except InvalidInputError as error:
        faults.add(str(error))
        return None
    if hash_bytes(data) != bundle.prediction_bundle_hash:
        faults.add(f"{path} was altered: its bytes do not give the recorded hash.", altered=True)
    return data


def parse(frame: ScoredScenes, data: bytes, name: object, faults: Faults) -> Predictions | None:
    """The predictions in untrusted Parquet bytes, in the frame's order; None if `faults` has grown."""
    before = len(faults.messages)
    try:
        columns = _read_columns(frame, data, name, faults)
    except UNREADABLE as error:
        faults.add(f"{name} is not readable Parquet: {str(error)[:200]}")
        return None
    ids = columns.pop("scene_id", None)
    if ids is not None:
        _check_scenes(frame, ids, name, faults)
    for column, cells in columns.items():
        if not frame.coverage.held_out_only:
            _check_cells(frame, cells, ids, f"{name}: {column}", faults)
        elif ids is not None:
            own = set(frame.scene_ids[frame.held_out(column.removeprefix(PREDICTION_PREFIX))])
            inside = np.array([scene in own for scene in ids], bool)
            _check_cells(frame, cells[inside], ids[inside], f"{name}: {column}", faults)
    if ids is None or len(faults.messages) > before:
        return None
    order = np.argsort(ids)
    return {column.removeprefix(PREDICTION_PREFIX): cells[order] for column, cells in columns.items()}


def to_predictions(frame: ScoredScenes, decisions: Mapping[str, Array]) -> Predictions:
    """Each fold's numbers, or indices of classes or words, as the cells of a bundle."""
    try:
        return {fold: frame.task.cells(values) for fold, values in decisions.items()}
    except (IndexError, TypeError, ValueError) as error:
        raise PredictionSchemaError(f"These are not predictions of {frame.task.key}: {error}") from error


def checked_bytes(frame: ScoredScenes, predictions: Predictions) -> bytes:
    """A bundle's Parquet bytes, after the checks that a submission gets."""
    for fold, cells in predictions.items():
        if cells.shape != (len(frame.scenes),):
            raise PredictionSchemaError(
                f"{frame.key}: fold {fold} has shape {cells.shape} for {len(frame.scenes)} scenes."
            )
    data, faults = serialize(frame, predictions), Faults()
    parse(frame, data, frame.key, faults)
    faults.raise_any()
    return data


def _read_columns(frame: ScoredScenes, data: bytes, name: object, faults: Faults) -> dict[str, Array]:
    cell_bytes = frame.task.target.max_prediction_bytes
    limits = {"scene_id": MAX_ID_BYTES} | {PREDICTION_PREFIX + fold: cell_bytes for fold in frame.folds}
    file = pq.ParquetFile(pa.BufferReader(data), **FOOTER_LIMITS)
    schema, metadata = file.schema_arrow, file.metadata
    stated = _stated_metadata(schema)
    if (version := stated.pop("format_version", "")[:9]).isdecimal():
        check_version({"format_version": int(version)}, name)
    for key, value in _expected_metadata(frame).items():
        if stated.get(key, value) != value:
            is_release = key == "data_release_hash"
            other = "another release" if is_release else f"another {key}"
            faults.add(
                f"{name} was written for {other}: {stated[key][:80]}, not {value}.", altered=is_release
            )

    if missing := [column for column in limits if column not in schema.names]:
        faults.add(f"{name} lacks the columns {_some(missing, 8)}.")
    counts = Counter(schema.names)
    if extra := [column for column, count in counts.items() if column not in limits or count > 1]:
        faults.add(f"{name} has the unexpected or repeated columns {_some(extra, 8)}.")
    usable = []
    for column in (column for column in limits if counts[column] == 1):
        kind = schema.field(column).type
        plain = kind.value_type if pa.types.is_dictionary(kind) else kind
        if plain in ((pa.string(), pa.large_string()) if limits[column] else (pa.float64(), pa.float32())):
            usable.append(column)
        else:
            wanted = "string" if limits[column] else "double"
            faults.add(f"{name}: {column} has type {str(kind)[:80]}, not {wanted}.")

    most_rows = 2 * len(frame.scenes) + _SPARE_ROWS
    if metadata.num_row_groups > _MAX_ROW_GROUPS:
        faults.add(f"{name} has more than the limit of {_MAX_ROW_GROUPS} row groups.")
        return {}
    groups = row_groups(data, metadata.num_columns)
    chunks = [chunk for group in groups for chunk in group.chunks]
    rows = max(metadata.num_rows, sum(group.rows for group in groups))
    if rows > most_rows or sum(chunk.values for chunk in chunks) > most_rows * metadata.num_columns:
        faults.add(f"{name} is oversized: it has {rows:,} rows for {len(frame.scenes):,} scenes.")
        return {}
    if sum(chunk.unpacked for chunk in chunks) > 2 * size_limit(frame):
        faults.add(f"{name} is oversized: it expands past the limit of {2 * size_limit(frame):,} bytes.")
        return {}
    if codecs := {chunk.codec for chunk in chunks} - set(_CODECS):
        faults.add(f"{name} is compressed with {_some(codecs)}; write it uncompressed or with Snappy.")
        return {}
    check_pages(data, chunks, 2 * size_limit(frame))

    # Text stays dictionary-encoded until its length is known: one long value may stand for every row.
    texts = [column for column in usable if limits[column]]
    file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=texts, **FOOTER_LIMITS)
    table, columns = file.read(usable, use_threads=False), {}
    for column in usable:
        cells = _expand(table[column], limits[column])
        if cells is None:
            faults.add(f"{name} is oversized: {column} has text longer than {limits[column]} bytes.")
        else:
            columns[column] = cells
    return columns


def _expand(column: pa.ChunkedArray, limit_bytes: int | None) -> Array | None:
    if limit_bytes is None:
        return np.array(column.to_pylist(), np.float64)
    cells: list[str | None] = []
    for chunk in column.chunks:
        words = chunk.dictionary.to_pylist()
        if any(len(word.encode()) > limit_bytes for word in words):
            return None
        chunk.validate(full=True)
        cells += [None if code is None else words[code] for code in chunk.indices.to_pylist()]
    return np.array(cells, object)


def _check_scenes(frame: ScoredScenes, ids: Array, name: object, faults: Faults) -> None:
    counts, expected = Counter(ids.tolist()), set(frame.scene_ids.tolist())
    if missing := expected - counts.keys():
        faults.add(f"{name} lacks {len(missing)} of {len(expected)} scenes (first: {min(missing)}).")
    if extra := counts.keys() - expected:
        faults.add(f"{name} has {len(extra)} extra scenes that are not in the release: {_some(extra)}.")
    if repeated := [scene for scene, count in counts.items() if count > 1]:
        faults.add(f"{name} repeats {len(repeated)} scenes: {_some(repeated)}.")


def _check_cells(frame: ScoredScenes, cells: Array, ids: Array | None, place: str, faults: Faults) -> None:
    for bad, what in frame.task.target.faults(frame.task, cells):
        if bad.any():
            row = int(bad.argmax())
            first = f"row {row}" if ids is None else ids[row]
            faults.add(f"{place} has {bad.sum()} {what} (first: {first}).")


def _some(items: Iterable[object], most: int = 3) -> str:
    names = sorted(str(item)[:60] for item in items)
    return ", ".join(f"'{name}'" for name in names[:most]) + (", ..." if len(names) > most else "")
