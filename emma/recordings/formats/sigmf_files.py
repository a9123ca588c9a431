"""SigMF pairs, archives and collections.

The sigmf package reads the metadata. Its sample reader is not used: it returns each capture's header
bytes as samples, and loads compressed archives whole.
"""

import hashlib
import json
import logging
import shutil
import tarfile
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from emma.errors import CaptureError
from emma.files import read_limited
from emma.hashing import PREFIX, hash_bytes
from emma.recordings.formats.signatures import check_bytes, component_type, recognise_bytes
from emma.recordings.formats.source import Annotation, Source, Stretch, interleaved
from emma.recordings.formats.tuning import hertz
from emma.schemas.release import FrameAxes

_MAX_META_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 22
_BREAKS = ("core:datetime", "core:global_index", "core:header_bytes", "core:length")
"""Fields that place a capture by themselves, so that equal values do not make two captures one."""

log = logging.getLogger(__name__)


class _Bytes(NamedTuple):
    path: Path
    offset: int
    size: int


def read_pair(path: Path) -> Source:
    """The recording of a SigMF pair, given either of its files."""
    meta = path.with_suffix(".sigmf-meta")

    def find(file: Path) -> _Bytes | None:
        return _Bytes(file, 0, file.stat().st_size) if file.is_file() else None

    return _source(str(meta), meta, read_limited(meta, _MAX_META_BYTES), find)


def read_collection(path: Path) -> list[Source]:
    """The recordings that a collection names, in its order and from its folder."""
    streams = _streams(read_limited(path, _MAX_META_BYTES))
    return [read_pair(path.with_name(f"{name}.sigmf-meta")) for name in streams]


def _streams(collection: bytes) -> list[str]:
    content = json.loads(collection)
    streams = content.get("collection", content)["core:streams"]  # A KrakenSDR recorder omits the outer key.
    return [stream["name"] if isinstance(stream, dict) else stream[0] for stream in streams]


def read_archive(path: Path, scratch: Path) -> tuple[list[Source], bool]:
    """The recordings in an archive, and whether a collection makes them one array."""
    members: dict[Path, _Bytes] = {}

    def unpack(name: str, stream: IO[bytes] | None) -> None:
        assert stream is not None
        with stream, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
            shutil.copyfileobj(stream, copy, _CHUNK_BYTES)
            members[Path(name)] = _Bytes(Path(copy.name), 0, copy.tell())

    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for name in zipped.namelist():
                unpack(name, zipped.open(name))
    else:
        is_plain = path.suffix.lower() == ".sigmf"
        with tarfile.open(path, "r:" if is_plain else "r|*") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                if is_plain and not member.issparse():
                    members[Path(member.name)] = _Bytes(path, member.offset_data, member.size)
                else:
                    unpack(member.name, archive.extractfile(member))

    def text(name: Path) -> bytes:
        file, offset, size = members[name]
        return np.fromfile(file, np.uint8, min(size, _MAX_META_BYTES), offset=offset).tobytes()

    def source(meta: Path) -> Source:
        return _source(f"{path}:{meta.as_posix()}", meta, text(meta), members.get)

    names = sorted(name for name in members if not name.name.startswith("._"))  # macOS adds such files.
    metas = [name for name in names if name.suffix == ".sigmf-meta"]
    if not metas:
        raise CaptureError(f"{path} holds no .sigmf-meta file.")
    for collection in (name for name in names if name.suffix == ".sigmf-collection"):
        by_name = {meta.stem: meta for meta in metas}
        streams = [by_name[stream] for stream in _streams(text(collection))]
        if others := [str(meta) for meta in metas if meta not in streams]:
            raise CaptureError(
                f"{path}: {', '.join(others)} are not in {collection.name}, and would be left out. "
                "Unpack the archive, and list its collections and recordings in the index."
            )
        return [source(meta) for meta in streams], True
    return [source(meta) for meta in metas], False


def _source(name: str, meta: Path, text: bytes, find: Callable[[Path], _Bytes | None]) -> Source:
    from sigmf import SigMFFile

    content = json.loads(text)
    with warnings.catch_warnings(action="ignore"):
        # The ORACLE set's converter saved the sigmf package's whole object, with the metadata inside.
        metadata = SigMFFile(metadata=content.get("_metadata", content), skip_checksum=True)
    about = metadata.get_global_info()
    dtype = component_type(about["core:datatype"], name)
    num_rx = int(about.get("core:num_channels", 1))
    if num_rx < 1:
        raise CaptureError(f"{name}: core:num_channels must be at least 1.")
    # `core:dataset` names a file beside the metadata, wherever the command is run.
    file = meta.with_name(about.get("core:dataset") or f"{meta.stem}.sigmf-data")
    if not (data := find(file)):
        raise CaptureError(f"{name} has no samples: {file.name} is missing.")
    first_index = int(about.get("core:offset", 0))
    size = data.size - int(about.get("core:trailing_bytes", 0))
    captures, samples = metadata.get_captures() or [{}], _Bytes(data.path, data.offset, size)
    header = int(captures[0].get("core:header_bytes", 0))
    is_from_start = not header and int(captures[0].get("core:sample_start", 0)) <= first_index
    if is_from_start and (found := recognise_bytes(data.path, data.offset, size)):
        raise CaptureError(f"{name}: its data is {found[0]}, not plain samples. {found[1]}")
    stretches = _stretches(name, captures, first_index, samples, dtype, num_rx)
    check_bytes(name, data.path, data.offset + header, max(size - header, 0), dtype, "core:datatype")
    annotations = []
    for fields in metadata.get_annotations():
        start = int(fields.get("core:sample_start", first_index)) - first_index
        if (count := fields.get("core:sample_count")) is not None:
            stop = start + int(count)
        else:  # It lasts to the end of its capture.
            ends = (item.start + item.length for item in stretches)
            stop = next((end for end in ends if end > start), start)
        annotations.append(Annotation(start, stop, fields))
    # Each capture of EMMA's own export is a scene, which has nothing to do with the one before.
    if not str(about.get("core:recorder")).startswith("EMMA "):
        stretches = _joined(captures, stretches)
    hashes = [_hash(name, data, about.get("core:sha512")), hash_bytes(text)]
    # The carrier belongs in a capture, but some writers state it once for the whole recording.
    rate_hz, carrier_hz = hertz(about.get("core:sample_rate")), hertz(about.get("core:frequency"))
    source = Source("sigmf", name, hashes, num_rx, dtype, stretches, annotations=annotations)
    source = replace(source, sample_rate_hz=rate_hz, carrier_hz=carrier_hz)
    if "emma:frames" not in about:
        return source
    axes = FrameAxes.build(**about["emma:frames"])
    starts = [stretch.start for stretch in stretches] + [note.start for note in annotations]
    if any(start % axes.bins for start in starts):
        raise CaptureError(f"{name}: a capture or annotation begins within a frame of {axes.bins} bins.")
    return replace(source, frame=axes.model_copy(update={"frames": 1}), window=axes.frames)


def _stretches(
    name: str,
    captures: list[dict[str, Any]],
    first_index: int,
    data: _Bytes,
    dtype: np.dtype[Any],
    num_rx: int,
) -> list[Stretch]:
    sample_bytes = 2 * num_rx * dtype.itemsize
    headers = [int(capture.get("core:header_bytes", 0)) for capture in captures]
    starts: list[int] = []
    for number, capture in enumerate(captures):
        if "core:sample_start" in capture:
            starts.append(max(int(capture["core:sample_start"]) - first_index, 0))
        elif number == 0:
            starts.append(0)
        elif "core:length" in captures[number - 1]:  # SDRangel states lengths in place of starts.
            starts.append(starts[-1] + int(captures[number - 1]["core:length"]))
        else:
            raise CaptureError(
                f"{name}: capture {number} lacks core:sample_start, so its boundary is unknown."
            )
    if starts != sorted(starts) or min(headers) < 0:
        raise CaptureError(f"{name}: the captures are out of order, or core:header_bytes is negative.")
    # SigMF says to ignore captures that start past the end, as those of a shortened file do.
    ends = (start * sample_bytes + skip for start, skip in zip(starts, accumulate(headers), strict=True))
    count = sum(end <= data.size for end in ends)
    if not count:
        raise CaptureError(f"{name}: every capture starts past the end of the samples.")
    if count < len(starts):
        log.warning("%s: %d captures start past the end of the samples.", name, len(starts) - count)
    total, spare = divmod(data.size - sum(headers[:count]), sample_bytes)
    if spare:
        raise CaptureError(
            f"{name}: the data has {spare} bytes more than fill whole samples. If it has a header, state its "
            "size as the capture's core:header_bytes, or I and Q may be swapped. If it was only cut short, "
            f"add {spare} to core:trailing_bytes. Otherwise correct core:datatype or core:num_channels."
        )
    stops = [min(stop, total) for stop in (*starts[1:], total)]
    if starts[0] > 0:
        log.warning("%s: no capture covers the first %d samples; they are left out.", name, starts[0])
    stretches, skipped = [], data.offset
    for capture, start, stop, header in zip(captures[:count], starts, stops, headers, strict=False):
        skipped += header
        stretch = interleaved(data.path, skipped + start * sample_bytes, dtype, num_rx, stop - start, start)
        stretches.append(replace(stretch, carrier_hz=hertz(capture.get("core:frequency"))))
    return stretches


def _joined(captures: list[dict[str, Any]], stretches: list[Stretch]) -> list[Stretch]:
    """SigMF says that consecutive captures with equal metadata are one."""
    joined: list[Stretch] = []
    previous = None
    for capture, stretch in zip(captures, stretches, strict=False):
        fields = {key: value for key, value in capture.items() if key != "core:sample_start"}
        if fields == previous and not any(fields.get(key) for key in _BREAKS):
            joined[-1] = replace(joined[-1], length=joined[-1].length + stretch.length)
        else:
            joined.append(stretch)
        previous = fields
    return joined


def _hash(name: str, data: _Bytes, sha512: str | None) -> str:
    ours, theirs = hashlib.sha256(), hashlib.sha512()
    with data.path.open("rb") as file:
        file.seek(data.offset)
        for done in range(0, data.size, _CHUNK_BYTES):
            chunk = file.read(min(_CHUNK_BYTES, data.size - done))
            ours.update(chunk)
            if sha512:
                theirs.update(chunk)
    if sha512 and theirs.hexdigest() != sha512.lower():
        raise CaptureError(f"{name}: the samples do not match core:sha512. The file is damaged or cut short.")
    return PREFIX + ours.hexdigest()
