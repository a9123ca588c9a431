"""WAV files, whose channels are I and Q of each antenna in turn. soundfile decodes them.

It trusts the stated size of the first data chunk, so the chunks are walked here: a KiwiSDR writes many, and a
recorder that is stopped hard leaves the size at zero, or at what it last wrote down.
"""

import io
import logging
import re
import struct
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.recordings.formats.source import ReadOptions, Source, Stretch
from emma.recordings.formats.tuning import hertz, tuned_by_name

_READ_AS = {
    "PCM_U8": (1, "int16"),
    "PCM_16": (2, "int16"),
    "PCM_24": (3, "float32"),
    "PCM_32": (4, "int32"),
    "FLOAT": (4, "float32"),
    "DOUBLE": (8, "float64"),
}
"""For each of soundfile's encodings, the bytes of one value, and a type that holds it exactly."""
_COPY_BYTES = 1 << 22

_TRAILER_BYTES = 128
"""What may follow the last chunk without being samples: padding, or an ID3 tag."""
_KEPT_BYTES = 1 << 16
_KEPT = (b"fmt ", b"ds64", b"auxi", b"rcvr")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Container:
    header: struct.Struct
    """A chunk's name and size. The file itself opens with one."""
    first_chunk: int = 12
    alignment: int = 2
    counted: int = 0
    """The bytes of its header that a chunk's size includes."""


_CONTAINERS = {
    **dict.fromkeys((b"RIFF", b"RF64", b"BW64"), _Container(struct.Struct("<4sI"))),
    b"RIFX": _Container(struct.Struct(">4sI")),
    b"riff": _Container(struct.Struct("<4s12xQ"), 40, 8, 24),  # Wave64
}


@dataclass
class _Chunks:
    """What a walk over a WAV file's chunks found."""

    is_big_endian: bool
    bodies: dict[bytes, bytes] = field(default_factory=dict)
    """The chunks that describe the recording, by name."""
    data: list[tuple[int, int]] = field(default_factory=list)
    """The offset and size in bytes of each run of samples."""
    is_miscounted: bool = False
    """Whether the last run goes to the end of the file, against its stated size."""

    @property
    def carrier_hz(self) -> float | None:
        """Where the receiver was tuned, if a chunk says so."""
        auxi = self.bodies.get(b"auxi", b"")
        # SDR Console fills the chunk with XML, whose letters may each be followed by a zero byte.
        if b"<SDR-XML-Root" in (text := auxi.replace(b"\0", b"")) or b"<?xml" in text[:8]:
            found = re.search(rb'RadioCenterFreq="([\d.]{1,32})"', text)
            return hertz(found[1].decode()) if found else None
        # SpectraVue's layout, which most recorders follow, has two times first. Perseus writes `rcvr`.
        word = auxi[32:36] or self.bodies.get(b"rcvr", b"")[:4]
        return hertz(float(int.from_bytes(word, "little"))) if len(word) == 4 else None


def read_wav(path: Path, options: ReadOptions) -> list[Source]:
    import soundfile

    chunks = _walk(path)
    about = _format(path, chunks)
    width, dtype = _READ_AS[about.subtype]
    if chunks.is_miscounted:
        log.warning("%s: the header miscounts the samples, so they are read to the end of the file.", path)
    samples, offset = path, chunks.data[0][0]
    if len(chunks.data) > 1:
        samples, offset = _joined(path, chunks.data, options.scratch), 0
    layout = {"subtype": about.subtype, "channels": about.channels, "samplerate": about.samplerate}
    layout["endian"] = "BIG" if chunks.is_big_endian else "LITTLE"
    num_rx, frame = about.channels // 2, about.channels * width

    def read(start: int, stop: int) -> Array:
        stored = np.fromfile(samples, np.uint8, (stop - start) * frame, offset=offset + start * frame)
        if len(stored) < (stop - start) * frame:
            raise CaptureError(f"{path} ends before its stated length.")
        values, _ = soundfile.read(io.BytesIO(stored.data), dtype=dtype, format="RAW", **layout)
        return values.T.reshape(num_rx, 2, -1)

    stretches = [Stretch(sum(size for _, size in chunks.data) // frame, read)]
    source = Source("wav", str(path), [hash_file(path)], num_rx, np.dtype(dtype), stretches)
    source = replace(source, sample_rate_hz=about.samplerate, carrier_hz=chunks.carrier_hz)
    return [tuned_by_name(source, path)]


def _format(path: Path, chunks: _Chunks) -> Any:
    """What soundfile makes of the format chunk, which it is shown in a file without samples."""
    import soundfile

    name, order = (b"RIFX", ">") if chunks.is_big_endian else (b"RIFF", "<")
    form = chunks.bodies[b"fmt "]
    form += bytes(len(form) % 2)
    head = struct.pack(f"{order}4sI8sI", name, len(form) + 20, b"WAVEfmt ", len(form))
    code, channels, _, _, frame, bits = struct.unpack_from(f"{order}HHIIHH", form)
    way_out = "Record or convert it as plain PCM or floats."
    if code not in (1, 3, 0xFFFE):  # Integers, floats, or either of them under a longer name.
        raise CaptureError(f"{path} is compressed, with the WAV format code {code:#x}. {way_out}")
    if channels % 2:
        noun = "channel" if channels == 1 else "channels"
        raise CaptureError(
            f"{path} is not stereo, nor pairs of I and Q: it has {channels} {noun}. "
            "Record the baseband, with two channels for each antenna."
        )
    if (bits, frame) == (24, 4 * channels):
        raise CaptureError(f"{path} keeps 24-bit values in 32 bits, and does not say how. {way_out}")
    try:
        about = soundfile.info(io.BytesIO(head + form + b"data" + bytes(4)))
    except soundfile.LibsndfileError as error:
        raise CaptureError(f"{path} cannot be read as a WAV file: {error.error_string}") from error
    if about.subtype not in _READ_AS:
        raise CaptureError(f"{path} is compressed as {about.subtype_info}. {way_out}")
    return about


def _joined(path: Path, chunks: list[tuple[int, int]], scratch: Path) -> Path:
    with path.open("rb") as file, tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        for offset, size in chunks:
            file.seek(offset)
            for done in range(0, size, _COPY_BYTES):
                copy.write(file.read(min(_COPY_BYTES, size - done)))
    return Path(copy.name)


def _walk(path: Path) -> _Chunks:
    """The chunks of a RIFF, RIFX, RF64, BW64 or Wave64 file."""
    end = path.stat().st_size
    with path.open("rb") as file:
        opening = file.read(40)
        container = _CONTAINERS.get(opening[:4])
        if not container or b"wave" not in (opening[8:12].lower(), opening[24:28]):
            raise ValueError("it does not open as a WAV file does.")
        header, offset = container.header, container.first_chunk
        found = _Chunks(opening[:4] == b"RIFX")
        stated_end = header.size + header.unpack_from(opening)[1] - container.counted
        long_size, is_after_data = 0, False
        while offset + header.size <= end:
            file.seek(offset)
            name, size = header.unpack(file.read(header.size))
            size, offset = max(size - container.counted, 0), offset + header.size
            if name == b"data":
                size, long_size = long_size or size, 0
                found.data.append((offset, min(size, end - offset)))
                found.is_miscounted, is_after_data = size > end - offset, True
            elif not re.fullmatch(rb"[ -~]{4}", name) or size > end - offset:
                if is_after_data and end - sum(found.data[-1]) > header.size + _TRAILER_BYTES:
                    found.data[-1], found.is_miscounted = (found.data[-1][0], end - found.data[-1][0]), True
                break
            else:
                # Samples can look like a chunk, but then it lies past the end that the file states.
                is_after_data = is_after_data and offset > stated_end and name not in _KEPT
                if name in _KEPT:
                    body = found.bodies.setdefault(name, file.read(min(size, _KEPT_BYTES)))
                if name == b"ds64" and len(body) >= 16:
                    riff_size, long_size = struct.unpack_from("<QQ", body)
                    stated_end = header.size + riff_size
            offset += size + -size % container.alignment
    if b"fmt " not in found.bodies or not found.data:
        raise ValueError("it lacks the chunk of its format or of its samples. Is it cut short?")
    return found
