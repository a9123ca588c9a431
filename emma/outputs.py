"""The one rule for outputs, and the writers that keep it.

An output never replaces or deletes a key, a vault, a ledger, a file of another artifact, or an input of the
same command. In an output folder, only what that folder's manifest lists is EMMA's to delete, and only if it
is not another person's work. A text that users edit is replaced only while it is as EMMA wrote it.
"""

import hashlib
import json
import logging
import mimetypes
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from emma import artifacts
from emma.errors import OutputError, UsageError
from emma.files import StrPath, is_reference, write_atomic

STAGING = ".partial"
_LOCK = ".lock"
_CLAIM = ".emma"
"""Marks a staging folder as EMMA's. It names the files being swapped, while no manifest lists them."""
DESKTOP_LITTER = {".DS_Store", "Thumbs.db"}
_EDITABLE = re.compile(r".+\.(md|yaml|csv|sigmf-meta)|croissant\.json")
"""The files of an output folder that users are expected to edit."""
_SET_ASIDE = ".emma-replaced"

log = logging.getLogger(__name__)


def _resolved(path: StrPath) -> Path:
    return Path(os.path.realpath(path))


def require_apart(output: StrPath, inputs: Iterable[StrPath]) -> None:
    """Refuse an output that is one of the inputs, or holds one."""
    for given in inputs:
        if _resolved(given).is_relative_to(_resolved(output)):
            raise OutputError(
                f"{given} is an input of this command, and writing {output} would replace it. "
                "Choose another output, or move the input."
            )


def require_suffix(path: Path, format: str) -> None:
    """Raises UsageError if `path` is named as a PDF, picture or the like, when `format` is written."""
    promised = mimetypes.guess_type(path.name)[0] or ""
    is_document = promised.startswith(("image/", "application/vnd.")) or promised == "application/pdf"
    if is_document or path.suffix.lower() in (".xlsx", ".docx"):
        raise UsageError(f"{path}: this command writes {format}, not {path.suffix}. Choose another name.")


def _is_stream(path: Path) -> bool:
    # /dev/stdout may lead to a regular file, which the shell has opened and which must not be swapped.
    is_descriptor = os.path.dirname(os.path.abspath(path)) in ("/dev", "/dev/fd", "/proc/self/fd")
    return path.exists() and not path.is_dir() and (is_descriptor or not path.is_file())


def require_replaceable(path: Path, *, own: bytes | None = None, manifest: Path | None = None) -> None:
    """Raises OutputError unless a file may be written at `path`.

    `own` is a pattern for how the command's earlier output starts; with it, nothing else is replaced.
    `manifest` is that of the artifact that is being written, whose own files may be replaced.
    """
    if _is_stream(path):
        return
    try:
        if path.is_dir():
            raise OutputError(f"{path} is a folder; this output is a file.")
        if holder := artifacts.owner(_resolved(path), apart_from=manifest and _resolved(manifest)):
            raise OutputError(f"{path} belongs to {holder}, and is never replaced. Choose another output.")
        start = artifacts.opening_bytes(path)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}.") from error
    if not start or path == manifest or (own and re.match(own, start)):
        return
    if kind := artifacts.kind_of(start):
        raise OutputError(f"{path} is {kind}, and is never replaced. Choose another output.")
    if own:
        raise OutputError(f"{path} holds something that this command did not write. Choose another file.")


def write_output(path: StrPath, data: bytes, *, own: bytes | None = None) -> None:
    """Write to a path that a user named: atomically, through a link, or into a pipe or device.

    `own` is as for `require_replaceable`.
    """
    path = Path(path)
    require_replaceable(path, own=own)
    if _is_stream(path):
        with path.open("ab") as stream:
            stream.write(data)
    else:
        write_atomic(_resolved(path) if path.is_symlink() else path, data)


def _digest(text: bytes) -> str:
    # git may change line endings, which is no edit.
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()


def _written(folder: Path, name: str) -> set[str]:
    """The hashes of all that EMMA has written under `name`."""
    lines = os.fsdecode(artifacts.opening_bytes(folder / artifacts.WRITTEN)).splitlines()
    return {line.partition(" ")[0] for line in lines if line.partition(" ")[2] == name}


def _record(folder: Path, name: str, text: bytes) -> None:
    if _digest(text) not in _written(folder, name):
        with (folder / artifacts.WRITTEN).open("ab") as record:
            record.write(os.fsencode(f"{_digest(text)} {name}\n"))


def is_edited(folder: Path, name: str) -> bool:
    """Whether the file `name` has changed since EMMA wrote it into `folder`."""
    written, path = _written(folder, name), folder / name
    return bool(written) and path.is_file() and _digest(path.read_bytes()) not in written


def _require_unedited(folder: Path, name: str) -> None:
    if is_edited(folder, name):
        raise OutputError(
            f"{folder / name} was edited after EMMA wrote it, and this command would erase the edits. "
            "Choose another output, or move that file away."
        )


def _set_aside_unrecorded(folder: Path, name: str, new: bytes) -> None:
    """Keep a copy of a file that is about to be replaced, if no record can tell whether it was edited."""
    path = folder / name
    if path.is_file() and not _written(folder, name) and (old := path.read_bytes()) not in (b"", new):
        copy = folder / _SET_ASIDE / f"{path.name}.{_digest(old)[:8]}"
        write_atomic(copy, old)
        log.info("%s may have been edited, so it is kept as %s.", path, copy)


def write_editable(folder: Path, name: str, text: bytes) -> None:
    """Like `write_output`, for a text that users edit. `folder` keeps the record of what was written."""
    path = folder / name
    if _is_stream(path):
        write_output(path, text)
        return
    require_replaceable(path)
    _require_unedited(folder, name)
    _set_aside_unrecorded(folder, name, text)
    write_output(path, text)
    _record(folder, name, text)


@dataclass(frozen=True)
class Layout:
    """One kind of output folder.

    `manifest` is its manifest's name. A `private` folder is for its owner's eyes only. A `resumable` one
    keeps its staged files when interrupted. Nobody edits the texts of a `derived` one, so they are not kept.
    """

    manifest: str
    private: bool = False
    resumable: bool = False
    derived: bool = False

    def _is_editable(self, name: str) -> bool:
        return not self.derived and bool(_EDITABLE.fullmatch(name))

    def locate(self, path: StrPath) -> Path:
        """The manifest's path, where `path` is either the folder or the manifest itself."""
        if is_reference(path):
            raise UsageError(
                f"{path} holds scores, and no predictions or scenes. `emma report`, `compare`, `agreement` "
                "and `query` take it. Here, give a folder that you made."
            )
        path = Path(path)
        return path if path.is_file() else path / self.manifest

    def check(self, folder: Path) -> list[Path]:
        """The earlier output in `folder`. Raises OutputError if the folder holds anything else."""
        if folder.exists() and not folder.is_dir():
            raise OutputError(f"{folder} is a file; the output must be a folder.")
        manifest, claim = _resolved(folder) / self.manifest, folder / STAGING / _CLAIM
        if holder := artifacts.owner(manifest, apart_from=manifest):
            raise OutputError(f"{folder} belongs to {holder}, and is never replaced. Choose another output.")
        is_listed, found = artifacts.listing(manifest), []
        in_swap = json.loads(artifacts.opening_bytes(claim) or b"[]")
        for path in folder.rglob("*"):
            name = path.relative_to(folder).as_posix()
            is_staged = name == f"{STAGING}/{_LOCK}" or (name.startswith(f"{STAGING}/") and claim.exists())
            is_folder = path.is_dir() and not path.is_symlink()
            if is_staged or is_folder or path.name in DESKTOP_LITTER or name.startswith(f"{_SET_ASIDE}/"):
                continue
            if not (is_listed(name) or name in in_swap):
                raise OutputError(
                    f"{folder} holds {name}, which this command did not write. "
                    "Choose a new or empty folder, or move that file."
                )
            if self._is_editable(name) and name not in in_swap:
                _require_unedited(folder, name)
            found.append(path)
        return found

    @contextmanager
    def replace(self, folder: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
        """Yield a staging folder whose content replaces the earlier output, manifest last, and no input."""
        from filelock import FileLock, Timeout

        folder = Path(folder)
        staging = folder / STAGING
        require_apart(folder, inputs)
        self.check(folder)
        is_new, is_cleared = not folder.exists(), False
        try:
            staging.mkdir(parents=True, exist_ok=True)
            if self.private:
                folder.chmod(0o700)
            with FileLock(staging / _LOCK, timeout=0):
                (staging / _CLAIM).touch()
                keep = False
                try:
                    if not self.resumable:
                        _empty(staging)
                    yield staging
                    self._commit(staging, folder)
                except (KeyboardInterrupt, OutputError):
                    keep = self.resumable and any(staging.glob("[!.]*"))
                    raise
                finally:
                    if not keep and not (staging / _CLAIM).stat().st_size:
                        _empty(staging)
                        (staging / _CLAIM).unlink()
                        is_cleared = True
        except Timeout as error:
            raise OutputError(f"Another command is writing {folder}.") from error
        except OSError as error:
            raise OutputError(f"Cannot write {folder}: {error.strerror or error}.") from error
        finally:
            # Only now that the lock is closed: NFS keeps a deleted file that is still open, under a new name.
            if is_cleared:
                with suppress(OSError):
                    (staging / _LOCK).unlink(missing_ok=True)
                    staging.rmdir()
                    if is_new:
                        folder.rmdir()

    def _commit(self, staging: Path, folder: Path) -> None:
        earlier, is_listed = self.check(folder), artifacts.listing(staging / self.manifest)
        author = artifacts.author(folder / self.manifest)
        if author not in (None, artifacts.author(staging / self.manifest)):
            raise OutputError(
                f"{folder} holds the work of '{author}', which only they replace. Choose another folder."
            )
        replaced = [path.relative_to(folder).as_posix() for path in earlier]
        for name in filter(self._is_editable, replaced):
            _set_aside_unrecorded(folder, name, artifacts.opening_bytes(staging / name))
        for name in filter(self._is_editable, _files_in(staging)):
            _record(staging, name, (staging / name).read_bytes())
        names = [name for name in _files_in(staging) if is_listed(name) and name != self.manifest]
        names.append(self.manifest)
        write_atomic(staging / _CLAIM, json.dumps([*names, *replaced]).encode())
        (folder / self.manifest).unlink(missing_ok=True)
        for path in earlier:
            path.unlink(missing_ok=True)
            if path.parent != folder and not any(path.parent.iterdir()):
                path.parent.rmdir()
        for name in names:
            target = folder / name
            target.parent.mkdir(mode=0o700 if self.private else 0o777, exist_ok=True)
            if self.private:
                (staging / name).chmod(0o600)
            (staging / name).replace(target)
        os.truncate(staging / _CLAIM, 0)


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _empty(staging: Path) -> None:
    for path in staging.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name not in (_LOCK, _CLAIM):
            path.unlink()
