"""The files that `torch.save` writes, read by torch's restricted reader, which runs no code from them."""

import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

MAX_EXPANSION = 20
"""How many times its own size a file may unpack to."""

_USUAL_NAMES = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
)
"""Allowed in torch's older format, for which torch cannot list the classes that a file names."""


class ChecksumError(ValueError):
    """A file's bytes are not those that were saved."""


class Skipped:
    """Stands in for an object whose state is of no use here, such as a NumPy array."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _AnyObject:
    """Becomes an OrderedDict, which takes both a dict's items and an object's attributes."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _AnyList:
    def __new__(cls, *arguments: Any) -> Any:
        return []


def _stand_in(name: str) -> Any:
    if name.startswith(("numpy.", "random.", "torch._C.")):
        return Skipped
    return _AnyList if name in ("collections.deque", "builtins.list") else _AnyObject


def named_classes(path: Path) -> list[str]:
    """The classes and functions in a file that torch's reader does not know."""
    if zipfile.is_zipfile(path):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return list(_USUAL_NAMES)


def check_zip(path: Path) -> None:
    """torch limits neither what a file unpacks to, nor does it compare the checksums."""
    with zipfile.ZipFile(path) as archive:
        records = archive.infolist()
        if sum(record.file_size for record in records) > MAX_EXPANSION * path.stat().st_size:
            raise ValueError(f"it unpacks to more than {MAX_EXPANSION} times its size")
        # torch can be told to compute no checksums.
        if any(record.CRC for record in records) and (damaged := archive.testzip()):
            raise ChecksumError(f"its record {damaged[:80]} fails its checksum")


def load(path: Path, mmap: bool = False) -> Any:
    """What was saved, with a stand-in for each object that is no tensor. Damage may raise anything."""
    stand_ins: list[Any] = [(_stand_in(name), name) for name in named_classes(path)]
    with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
