"""What a model reads from outside itself, which its cached embeddings depend on and no walk can see."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from emma.backbones.identity.own_code import LIBRARY_FOLDERS
from emma.hashing import hash_file

_NO_DATA = (*LIBRARY_FOLDERS, "/proc/", "/sys/", "/dev/")
_CODE = (".py", ".pyc")
"""The fingerprint covers a model's code, and the cache's key the versions of its libraries."""

_notes: list[set[str]] = []


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _notes:
        return
    path, _, flags = arguments
    if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_CREAT):
        name = os.fsdecode(path)
        if not name.startswith(_NO_DATA) and not name.endswith(_CODE):
            _notes[-1].add(name)


@cache
def _listen() -> None:
    sys.addaudithook(_note)  # Python cannot remove one.


@contextmanager
def noting_reads(paths: set[str]) -> Iterator[None]:
    """Add to `paths` each file that Python opens for reading within the block, or tries to."""
    _listen()
    _notes.append(paths)
    try:
        yield
    finally:
        _notes.pop()


@lru_cache(maxsize=4096)
def _hash(path: str, *version: int) -> str:
    return hash_file(Path(path))


def file_hashes(paths: Iterable[str]) -> dict[str, str | None]:
    """The hash of each file as it is now, or None where there is none to read."""
    hashes: dict[str, str | None] = dict.fromkeys(sorted(paths))
    for path in hashes:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            status = os.stat(path)
            hashes[path] = _hash(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashes


def outside_state(opened: Iterable[str], texts: set[str]) -> list[str]:
    """The content of the `opened` files, and of each file and variable that one of a model's `texts` names.

    Names count because libraries in C, such as HDF5's, open files out of Python's sight.
    """
    files = file_hashes({*opened, *(text for text in texts if not text.startswith(_NO_DATA))})
    variables = [ascii([name, os.environ[name]]) for name in sorted(texts & set(os.environ))]
    return [*filter(None, files.values()), *variables]
