"""The files of a checkpoint: one file, an index and its shards, or a folder as Hugging Face saves it.

What `torch.save` wrote is read by torch's restricted reader, which runs no code from it.
"""

import json
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from emma.errors import BackboneError
from emma.files import read_limited
from emma.hashing import hash_file, hash_json

MAX_EXPANSION = 20
"""How many times its own size a file may unpack to."""

_USUAL_NAMES = (
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
)
"""Allowed in torch's older format, for which torch cannot list the classes that a file names."""
REMEDY = (
    "Save the model's state_dict(), or give the factory a `checkpoint` parameter and load the file there."
)

_INDEX = ".index.json"
_MAX_INDEX_BYTES = 64 << 20
USUAL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""In the order in which transformers looks for them."""
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", _INDEX)
_NO_WEIGHTS = re.compile(r"(optimizer|scheduler|scaler|rng_state|random_states|training_args)[._]|\.")
_SETTINGS = (".json", ".yaml", ".yml")
NOTES = (*_SETTINGS, ".md", ".txt", ".py")
_SHARD = re.compile(r"-\d+-of-\d+\.")


class ChecksumError(ValueError):
    """A file's bytes are not those that were saved."""


class _Skipped:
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
        return _Skipped
    return _AnyList if name in ("collections.deque", "builtins.list") else _AnyObject


def named_classes(path: Path) -> list[str]:
    """The classes and functions in a file that torch's reader does not know."""
    if zipfile.is_zipfile(path):
        return torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return list(_USUAL_NAMES)


def _check_zip(path: Path) -> None:
    """torch limits neither what a file unpacks to, nor does it compare the checksums."""
    with zipfile.ZipFile(path) as archive:
        records = archive.infolist()
        if sum(record.file_size for record in records) > MAX_EXPANSION * path.stat().st_size:
            raise ValueError(f"it unpacks to more than {MAX_EXPANSION} times its size")
        # torch can be told to compute no checksums.
        if any(record.CRC for record in records) and (damaged := archive.testzip()):
            raise ChecksumError(f"its record {damaged[:80]} fails its checksum")


def load_torch(path: Path, mmap: bool = False, stand_ins: Mapping[str, Any] | None = None) -> Any:
    """What was saved, with a stand-in for each object that is no tensor. Damage may raise anything."""
    stand_ins = stand_ins or {name: _stand_in(name) for name in named_classes(path)}
    allowed: list[Any] = [(kind, name) for name, kind in stand_ins.items()]
    with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)


def read_as_fingerprinted(path: Path) -> Any:
    """What `fingerprint-2` sees of a file. Seeing more would change the fingerprints of stored runs."""
    if path.suffix == ".safetensors":
        return load_file(path)
    names = named_classes(path) if zipfile.is_zipfile(path) else ["argparse.Namespace"]
    dicts = {name: _AnyObject for name in names if name.lower().endswith(("dict", "munch", "node"))}
    return load_torch(path, stand_ins=dict.fromkeys(names, _Skipped) | dicts)


def some(names: list[str], count: int = 3) -> str:
    """The first `count` of `names` for a message, and how many more there are."""
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")


def is_safetensors(path: Path) -> bool:
    """Such a file has the length of its header in eight bytes, and then that header in JSON."""
    with path.open("rb") as file:
        return file.read(9).endswith(b"{")


def read_file(path: Path) -> Any:
    """What a safetensors or torch file holds."""
    if not path.is_file():
        raise BackboneError(f"The checkpoint {path} is missing, or is not a regular file.")
    try:
        if is_safetensors(path):
            return load_file(path)
        if zipfile.is_zipfile(path):
            _check_zip(path)
        return load_torch(path)
    except Exception as error:  # Neither zipfile nor torch sets a limit on what damaged input raises.
        if path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
            raise BackboneError(
                f"{path} is a Git LFS pointer, not the weights. Fetch them with `git lfs pull`."
            ) from None
        # torch wraps its reader's own words in advice to switch that reader off.
        first = error.__context__ if "weights_only" in str(error) and error.__context__ else error
        cause = " ".join(str(first).split()).partition(". ")[0][:200].rstrip(".") or type(first).__name__
        raise BackboneError(
            f"The checkpoint {path} is damaged, or is not in a form that EMMA reads: {cause}. Copy it again; "
            "or save it with torch.save(model.state_dict(), path), in torch's default format and protocol; "
            "or give the factory a `checkpoint` parameter and load the file there."
        ) from error


def _weight_map(index: Path) -> dict[str, str]:
    """The name of the shard that holds each tensor."""
    try:
        places = json.loads(read_limited(index, _MAX_INDEX_BYTES))["weight_map"]
        if all(re.fullmatch(r"[^/\\\0]{1,250}", name) and name.isprintable() for name in places.values()):
            return dict(places)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise BackboneError(f"{index} is no index of shards: its `weight_map` must name files in its own folder.")


def _is_index(path: Path) -> bool:
    return path.name.endswith(_INDEX) and path.is_file()


def files_of(path: Path) -> list[Path]:
    """Every file of a checkpoint, apart from its index."""
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if file.is_file())
    if not _is_index(path):
        return [path]
    shards = [path.parent / name for name in sorted(set(_weight_map(path).values()))]
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise BackboneError(f"{path} names {some(missing)}, which its folder lacks. Copy every shard.")
    return shards


def may_hold_weights(path: Path) -> list[Path]:
    """A checkpoint's files, without a folder's notes, settings and optimizer."""
    if not path.is_dir():
        return files_of(path)
    files = [file for file in files_of(path) if file.suffix not in NOTES]
    return [file for file in files if not any(map(_NO_WEIGHTS.match, file.relative_to(path).parts))]


def weight_files(folder: Path) -> list[str]:
    """The names of the files in `folder` that may each hold a model, with the usual ones first."""
    names = [file.name for file in sorted(folder.iterdir()) if file.name.endswith(_WEIGHTS)]
    names = [name for name in names if not _NO_WEIGHTS.match(name) and not _SHARD.search(name)]
    return [*(name for name in USUAL_FILES if name in names), *(n for n in names if n not in USUAL_FILES)]


def usual_file(folder: Path) -> Path:
    """The file or index that holds a folder's model, if that is clear."""
    names = weight_files(folder)
    if len(names) == 1 or (names and names[0] in USUAL_FILES):
        return folder / names[0]
    if names:
        raise BackboneError(f"The folder {folder} holds {some(names, 10)}. Choose one with --weights.")
    raise BackboneError(
        f"The folder {folder} has no weights, such as {' or '.join(USUAL_FILES[:3])}. Give the file itself."
    )


def read(path: Path) -> Any:
    """What was saved in a file, or in the shards of an index."""
    if not _is_index(path):
        return read_file(path)
    shards, joined = {file.name: read_file(file) for file in files_of(path)}, {}
    for key, name in _weight_map(path).items():
        if not isinstance(shards[name], dict) or not isinstance(shards[name].get(key), torch.Tensor):
            raise BackboneError(
                f"{path} places {key[:200]} in {name}, which lacks it. Copy the shards again."
            )
        joined[key] = shards[name][key]
    return joined


def hash_files(folder: Path, files: list[Path]) -> str:
    return hash_json({file.relative_to(folder).as_posix(): hash_file(file) for file in files})


def hash_checkpoint(path: Path) -> str:
    """Of a folder, only the weights and the settings beside them count, so two downloads have one hash."""
    if path.is_file():
        return hash_file(path)
    settings = [file for file in path.glob("[!.]*") if file.suffix in _SETTINGS and file.is_file()]
    return hash_files(path, [*may_hold_weights(path), *settings])


def hash_all(path: Path) -> str:
    """The hash of a file, or of every file in a folder, as the schemes before `fingerprint-3` take it."""
    return hash_file(path) if path.is_file() else hash_files(path, files_of(path))


def hash_with_shards(path: Path, own_hash: str) -> str:
    """A checkpoint's own hash, joined with those of its shards if it is their index."""
    try:
        shards = {file.name: hash_file(file) for file in files_of(path)} if _is_index(path) else {}
    except BackboneError:  # It is in a format of the factory's own.
        return own_hash
    return hash_json([own_hash, shards]) if shards else own_hash
