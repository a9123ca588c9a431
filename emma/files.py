"""Writing that leaves either the old output or the new one, and paths that stay in their folder."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath

from emma.errors import InvalidInputError, OutputError

StrPath = str | os.PathLike[str]

TEMPORARY_NAME = r"\.[0-9a-f]{32}\.tmp"
"""What `atomic_path` calls a file until it is whole."""
REFERENCE = "ref:"


def is_reference(path: StrPath) -> bool:
    """Whether `path` names results that ship with EMMA. A folder of that name wins."""
    return os.fspath(path).startswith(REFERENCE) and not os.path.exists(path)


def cache_root() -> Path:
    """The folder for EMMA's caches: `EMMA_CACHE` if that is set, or else `emma` in the user's cache."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("EMMA_CACHE") or user_cache_path("emma")).absolute()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` if the block succeeds. Any OSError becomes OutputError."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomic(path: Path, data: bytes, *, private: bool = False) -> None:
    """Replace a file so that a reader sees all of the old bytes or all of the new.

    Only its owner may read a `private` file. Nothing protects what is replaced, so a path that a user named
    goes to `emma.outputs.write_output` instead.
    """
    mode = 0o600 if private else 0o666
    with (
        atomic_path(path) as temporary,
        open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def read_limited(path: Path, limit_bytes: int) -> bytes:
    """A regular file's content, whose size is checked first. Any failure is an InvalidInputError."""
    try:
        if path.exists() and not path.is_file():
            raise InvalidInputError(f"{path} is not a regular file.")
        if path.stat().st_size > limit_bytes:
            raise InvalidInputError(f"{path} is larger than the limit of {limit_bytes:,} bytes.")
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from error


def inside(folder: Path, relative: str) -> Path:
    """`folder / relative` for an untrusted name, which may not lead out of the folder, even by a link."""
    as_windows = PureWindowsPath(relative)
    path = folder / relative
    if (
        "\0" in relative
        or as_windows.anchor
        or ".." in as_windows.parts
        or not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    ):
        raise InvalidInputError(f"The path {relative!r} leaves the folder {folder}.")
    return path
