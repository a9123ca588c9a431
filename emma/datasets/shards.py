"""The Parquet files that hold scenes: their names, their columns and labels, and their hashes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emma.errors import IntegrityError, RecipeError
from emma.files import atomic_path
from emma.hashing import PartsHash, canonical_json, hash_bytes, hash_parts
from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.recipe import DatasetRecipe, MetadataPath
from emma.schemas.release import (
    GROUP_PREFIX,
    LABEL_PREFIX,
    USUAL_LABEL_TYPES,
    DatasetEntry,
    Part,
    SceneManifest,
)
from emma.targets import TARGETS

SCENE_COLUMNS = ("environment", "band", "receiver", "group", "recording", "snr_db")
"""Copied from the `scene` container of the metadata, for folds and breakdowns."""
GROUP_SCENES = 32
"""Scenes per Parquet row group, which is the unit of reading."""
TUNING = "tuning"
"""A blind pack's column of sample rates and carriers, which its manifest hashes apart from the others."""

_UNHASHED = ("dataset_id", "split", "source", "metadata", "iq", TUNING)
_SHARD_BYTES = 16 << 20
_MAX_SHARD_SCENES = 1024

Row = dict[str, Any]


class LabelExtractor:
    """Reads labels from a scene's metadata, by a recipe's paths or others such as `emitters[].aoa_deg`."""

    def __init__(self, paths: DatasetRecipe | Mapping[str, MetadataPath]) -> None:
        self._types: Mapping[str, str] = USUAL_LABEL_TYPES
        self._axes: LabelExtractor | None = None
        self._paths: dict[str, tuple[str, str]] = {}
        for name, path in (paths.label_extraction if isinstance(paths, DatasetRecipe) else paths).items():
            if not (match := re.fullmatch(r"(\w+)\[\]\.(\w+)", path)):
                raise RecipeError(f"The path '{path}' of label {name} is not of the form container[].key.")
            self._paths[name] = (match[1], match[2])

    @classmethod
    def for_entry(cls, entry: DatasetEntry) -> Self:
        """The extractor that fills the label and group columns of the dataset `entry`.

        An import has no recipe, so its labels are read from each scene's single emitter.
        """
        extractor = cls(entry.recipe or {name: f"emitters[].{name}" for name in entry.labels})
        extractor._types, extractor._axes = {**USUAL_LABEL_TYPES, **entry.label_types}, cls(entry.axes)
        return extractor

    def extract(self, scene: SceneManifest | Mapping[str, Any]) -> dict[str, list[Any]]:
        """Each label's values in `scene`, which is a scene's manifest or its metadata.

        There is one value per element of the path's container, and none where the path does not resolve.
        """
        metadata = scene
        if isinstance(scene, SceneManifest):
            metadata = scene.metadata or scene.model_dump(include={"emitters"})
        assert isinstance(metadata, Mapping)
        labels = {}
        for name, (container, key) in self._paths.items():
            items = metadata.get(container, [])
            items = items if isinstance(items, list) else [items]
            labels[name] = [item[key] for item in items if item.get(key) is not None]
        return labels

    def cells(self, metadata: Mapping[str, Any]) -> dict[str, str | float | None]:
        """The columns of a scene's labels and of its groups on the dataset's own axes; None if unlabelled."""
        labels, groups = self.extract(metadata), self._axes.extract(metadata) if self._axes else {}
        cells = {LABEL_PREFIX + name: _cell(name, own, self._types.get(name)) for name, own in labels.items()}
        return cells | {GROUP_PREFIX + name: _cell(name, own, "class") for name, own in groups.items()}


def _cell(name: str, values: list[Any], kind: str | None) -> str | float | None:
    # A task needs exactly one target: with several, no single answer is right.
    if not values or (len(values) > 1 and kind):
        return None
    cell: str | float = TARGETS[kind or "class"].stored(name, values[0] if len(values) == 1 else values)
    return cell


def scenes_per_shard(scene_bytes: int) -> int:
    """How many scenes of `scene_bytes` bytes each go into one file: 16 MB of them, but 1 to 1,024."""
    return min(max(_SHARD_BYTES // scene_bytes, 1), _MAX_SHARD_SCENES)


def scene_hash(entry: DatasetEntry, seed: str, metadata: str, iq_hash: str) -> str:
    """A scene's `content_hash`. The seed is in decimal digits, and the metadata canonical JSON."""
    shape = f"{entry.dtype}:{entry.num_rx}x2x{entry.samples}"
    return hash_parts([entry.config_hash, seed, shape, metadata, iq_hash])


def derived_cells(labels: LabelExtractor, metadata: dict[str, Any]) -> Row:
    """The columns that follow from a scene's metadata."""
    return {name: metadata.get("scene", {}).get(name) for name in SCENE_COLUMNS} | labels.cells(metadata)


def scene_row(
    entry: DatasetEntry, labels: LabelExtractor, seed: int, iq: Array, metadata: dict[str, Any]
) -> Row:
    """Everything that is stored for one scene, except its id, dataset and split.

    `iq` has the shape (num_rx, 2, samples) and is cast to the entry's type without scaling.
    """
    samples = iq.astype(np.dtype(entry.dtype).newbyteorder("<"), copy=False).tobytes()
    text, iq_hash = canonical_json(metadata).decode(), hash_bytes(samples)
    return {
        "seed": str(seed),
        "content_hash": scene_hash(entry, str(seed), text, iq_hash),
        "iq_hash": iq_hash,
        **derived_cells(labels, metadata),
        "metadata": text,
        "iq": samples,
    }


def _column_type(name: str, entry: DatasetEntry) -> pa.DataType:
    if name == "iq":
        return pa.binary()
    if name.startswith(LABEL_PREFIX) and (kind := entry.label_type(name.removeprefix(LABEL_PREFIX))):
        return TARGETS[kind].arrow_type
    return pa.float64() if name == "snr_db" else pa.string()


@dataclass(frozen=True, slots=True)
class Shard:
    """A Parquet file with a scene per row. Reading a missing or damaged one raises IntegrityError."""

    path: Path
    count: int
    entry: DatasetEntry

    def write(self, rows: Iterable[Row], job: str = "") -> None:
        """Write the file atomically from at least one row.

        `job` is kept in the footer, so that a resumed generation can recognize its own work.
        """
        rows = iter(rows)
        group = list(islice(rows, GROUP_SCENES))
        entry = self.entry
        about = {"dtype": entry.dtype, "shape": f"{entry.num_rx},2,{entry.samples}", "job": job}
        schema = pa.schema([(name, _column_type(name, entry)) for name in group[0]], metadata=about)
        options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with atomic_path(self.path) as temporary, pq.ParquetWriter(temporary, schema, **options) as writer:
            while group:
                writer.write_table(pa.Table.from_pylist(group, schema))
                group = list(islice(rows, GROUP_SCENES))

    def holds(self, job: str) -> bool:
        """Whether the file exists, has all its rows, and was written under the name `job`."""
        try:
            with self._open() as file:
                return bool((file.schema_arrow.metadata or {}).get(b"job") == job.encode())
        except IntegrityError:
            return False

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.path) as file:
                if file.metadata.num_rows != self.count:
                    raise IntegrityError(
                        f"{self.path} holds {file.metadata.num_rows} scenes, not {self.count}."
                    )
                yield file
        except FileNotFoundError as error:
            raise IntegrityError(
                f"{self.path} is missing. Copy or generate the data again; a board holds only dev labels."
            ) from error
        except (OSError, pa.ArrowException, KeyError, UnicodeDecodeError) as error:
            raise IntegrityError(f"{self.path} is damaged: {error}") from error

    def read(self, columns: Sequence[str]) -> dict[str, list[Any]]:
        """The cells of each of `columns`, by name and in stored order. No hash is checked."""
        with self._open() as file:
            table = file.read(columns, use_threads=False)
            return {name: table[name].to_pylist() for name in columns}

    def table(self, columns: Sequence[str]) -> pa.Table:
        """Like `read`, in Arrow's types."""
        with self._open() as file:
            return file.read(columns, use_threads=False).select(columns)

    def metadata(self) -> list[str]:
        """Each scene's metadata as JSON text, checked against the scene's hash."""
        table = self.read(["seed", "metadata", "iq_hash", "content_hash"])
        for number, (seed, text, iq_hash, content_hash) in enumerate(zip(*table.values(), strict=True)):
            if scene_hash(self.entry, seed, text, iq_hash) != content_hash:
                raise IntegrityError(f"The metadata of scene {number} in {self.path} was altered.")
        return table["metadata"]

    def column_names(self) -> list[str]:
        with self._open() as file:
            return list(file.schema_arrow.names)

    def rows(self) -> Iterator[Row]:
        """Each scene with all its columns, the samples as bytes. No hash is checked."""
        with self._open() as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, use_threads=False).to_pylist()

    def signals(self, expected: Sequence[str], start: int = 0) -> Iterator[Array]:
        """Blocks of float32 I/Q, of shape (scenes, num_rx, 2, samples) and with full scale at 1.

        They run from the file's scene `start` on, and are checked against each `iq_hash` in `expected`.
        """
        shape = (self.entry.num_rx, 2, self.entry.samples)
        stored = np.dtype(self.entry.dtype).newbyteorder("<")
        scale = np.float32(1 / 32768 if self.entry.dtype == "int16" else 1)
        with self._open() as file:
            for first in range(start - start % GROUP_SCENES, start + len(expected), GROUP_SCENES):
                cells = file.read_row_group(first // GROUP_SCENES, ["iq"], use_threads=False)["iq"]
                wanted = range(max(first, start), min(first + GROUP_SCENES, start + len(expected)))
                block = np.empty((len(wanted), *shape), np.float32)
                for scene, index in zip(block, wanted, strict=True):
                    samples = memoryview(cells[index - first].as_buffer() or b"")
                    if hash_bytes(samples) != expected[index - start]:
                        raise IntegrityError(f"The samples of scene {index} in {self.path} were altered.")
                    np.multiply(np.frombuffer(samples, stored).reshape(shape), scale, out=scene)
                yield block


def shards_of(folder: Path, entry: DatasetEntry, split: Split, count: int) -> list[Shard]:
    """The files for `count` scenes of one split. They need not exist yet."""
    size = entry.shard_scenes
    return [
        Shard(folder / entry.dataset_id / f"{split}-{number:05d}.parquet", min(size, count - start), entry)
        for number, start in enumerate(range(0, count, size))
    ]


def hash_columns(shards: Sequence[Shard]) -> Part:
    """The hash of each column over all the shards. Samples and metadata enter through their own hashes."""
    running = {name: PartsHash() for name in shards[0].column_names() if name not in _UNHASHED}
    for shard in shards:
        for name, cells in shard.read(list(running)).items():
            running[name].extend(cells)
    columns = {name: running[name].value for name in sorted(running)}
    return Part(count=sum(shard.count for shard in shards), columns=columns)
