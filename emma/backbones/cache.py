"""Embeddings on disk: one file per shard, named by everything that decides its bits.

Files appear by rename and end in their own checksum, so parallel and killed runs need no locks.
"""

import hashlib
import io
import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from emma import artifacts
from emma.backbones.identity.own_code import file_hashes
from emma.errors import OutputError
from emma.files import TEMPORARY_NAME, atomic_path, cache_root, write_atomic
from emma.metrics.base import Array

_ABOUT = "about.json"
_OWN_FILES = rf"about\.json|[0-9a-f]{{32}}\.npy|{TEMPORARY_NAME}"
_OWN_FOLDERS = r"(once-)?[0-9a-f]{32}|once-\w{8}"
"""Format 1 left `once-` and eight characters behind when it was terminated."""
_CHECKSUM_BYTES = 32


def embeddings_root() -> Path:
    """The folder for embeddings, under `EMMA_CACHE` or else the user's cache folder. It may not exist yet."""
    return cache_root() / "embeddings-1"


def label_folder(folder: Path, about: dict[str, str]) -> None:
    """Note whose embeddings the folder holds: `about` has their `backbone` and `fingerprint`."""
    if not (folder / _ABOUT).exists():
        write_atomic(folder / _ABOUT, json.dumps(about).encode())


def store(path: Path, rows: Array, opened: Iterable[str]) -> None:
    """Write embeddings of shape (scenes, width), the hashes of the `opened` files, and a checksum."""
    buffer = io.BytesIO()
    np.save(buffer, rows)
    buffer.write(b"\n" + json.dumps(file_hashes(opened)).encode())
    with atomic_path(path) as temporary:
        temporary.write_bytes(buffer.getvalue() + hashlib.sha256(buffer.getvalue()).digest())


def is_stored(path: Path) -> bool:
    """Whether the file can be read and matches its checksum, and rests on no file that has changed since."""
    try:
        data = path.read_bytes()
    except OSError:
        return False
    content, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        return False
    opened = json.loads(content[content.rindex(b"\n") :])
    return bool(opened == file_hashes(opened))


@dataclass(frozen=True)
class Embeddings:
    """Some rows of a dataset's files. Small enough to send to a worker, which reads the files itself."""

    files: Sequence[Path]
    """One for each shard of the dataset, in stored order."""
    width: int
    """The number of features in an embedding."""
    rows: Array
    """The positions of the wanted scenes, counted through all of `files`."""
    first: int = 0
    """The column at which the layer starts. A file holds all of a model's layers side by side."""
    cells: tuple[int, ...] = ()
    """If each scene has a grid, its size in time and in frequency."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.cells, self.width)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, keep: Array | slice) -> "Embeddings":
        return replace(self, rows=self.rows[keep])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._read(self.shape, lambda stored: stored)

    def load(self) -> Array:
        """The rows, as float64 of shape (scenes, width). A grid gives its mean."""
        axes = tuple(range(1, 1 + len(self.cells)))
        return self._read((len(self), self.width), lambda stored: stored.mean(axes) if axes else stored)

    def for_readout(self) -> "Array | Embeddings":
        """Vectors in memory. Grids stay on disk, and a readout takes them a few scenes at a time."""
        return self if self.cells else self.load()

    def _read(self, shape: tuple[int, ...], reduce: Callable[[Array], Array]) -> Array:
        result, start = np.empty(shape), 0
        for file in self.files:
            if start > self.rows.max(initial=-1):
                break
            try:
                stored = np.load(file, mmap_mode="r")
            except OSError as error:
                raise OutputError(
                    f"{file} is gone. The cache was cleared, or workers do not share it."
                ) from error
            inside = (self.rows >= start) & (self.rows < start + len(stored))
            columns = slice(self.first, self.first + self.width)
            result[inside] = reduce(stored[self.rows[inside] - start, ..., columns])
            start += len(stored)
        return result


@contextmanager
def scratch_folder(about: dict[str, str]) -> Iterator[Path]:
    """A folder for the length of the block, labelled so that it can be listed and cleared after a kill."""
    folder = embeddings_root() / f"once-{uuid.uuid4().hex}"
    try:
        try:
            label_folder(folder, about)
        except OutputError as error:
            raise OutputError(f"{error} Set EMMA_CACHE to another folder.") from error
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _own_files(folder: Path) -> list[Path]:
    """What EMMA put in one of the cache's folders. A user's own file there is left alone."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    if folder.name.startswith("once-"):
        return files
    is_listed = artifacts.listing(folder / "release.json")
    names = {path.relative_to(folder).as_posix(): path for path in files}
    return [path for name, path in names.items() if re.fullmatch(_OWN_FILES, name) or is_listed(name)]


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("*") if re.fullmatch(_OWN_FOLDERS, path.name))


def entries() -> list[dict[str, Any]]:
    """What the cache holds: for each folder its `backbone`, `fingerprint`, `shards`, `bytes` and `folder`."""
    found = []
    for folder in _folders(embeddings_root()):
        about = artifacts.opening_bytes(folder / _ABOUT) or b'{"backbone": "unknown", "fingerprint": ""}'
        files = [file for file in _own_files(folder) if file.name != _ABOUT]
        size = sum(file.stat().st_size for file in files)
        shards = sum(file.suffix == ".npy" for file in files)
        if files or (folder / _ABOUT).exists():
            found.append(json.loads(about) | {"shards": shards, "bytes": size, "folder": str(folder)})
    return found


def clear(backbone: str | None = None) -> int:
    """Remove everything, or the entries of one `backbone` by name or fingerprint. Returns the bytes freed."""
    if backbone is None:
        folders = [*_folders(embeddings_root()), *_folders(cache_root() / "releases")]
    else:
        prefix = "sha256:" + backbone.removeprefix("sha256:")
        folders = [
            Path(entry["folder"])
            for entry in entries()
            if entry["backbone"] == backbone or entry["fingerprint"].startswith(prefix)
        ]
    freed = 0
    for folder in folders:
        for file in _own_files(folder):
            with suppress(FileNotFoundError):
                freed += file.stat().st_size
                file.unlink()
        for empty in [*sorted(folder.rglob("*"), reverse=True), folder]:
            with suppress(OSError):
                empty.rmdir()
    return freed
