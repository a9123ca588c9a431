"""WAV files and raw files: the walk over chunks, the signatures of headers, and the text of --axes.

The first line of an input is the file's name, and after a space its axes. The rest is the file.
"""

import io
import struct
from pathlib import Path

import numpy as np
import soundfile

from emma.recordings.formats.readers import read_sources
from emma.recordings.formats.source import ReadOptions
from emma.recordings.windows import labelled, screen

_NAMES = ("a.wav", "a.cu8", "a.cs16", "a.cf32", "a.sc16q11", "g001_433.92M_250k.cu8")
_PAIRS = np.random.default_rng(0).integers(-2000, 2000, (48, 4)).astype("<i2")


def _chunk(name: bytes, body: bytes) -> bytes:
    return name + struct.pack("<I", len(body)) + body


def _wav(container: str, subtype: str, endian: str = "FILE") -> bytes:
    file = io.BytesIO()
    soundfile.write(file, _PAIRS, 48_000, subtype, endian, container)
    return file.getvalue()


def seeds(folder: Path) -> list[bytes]:
    """WAV files of each container, encoding and receiver's chunk, and raw files with and without a header."""
    samples = _PAIRS.tobytes()
    form, data = (
        _chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, 12_000, 48_000, 4, 16)),
        _chunk(b"data", samples),
    )
    bodies = (
        _chunk(b"auxi", bytes(32) + struct.pack("<I", 7_100_000)) + data,
        _chunk(b"auxi", '<SDR-XML-Root><Definition RadioCenterFreq="7100000"/>'.encode("utf-16-le")) + data,
        _chunk(b"rcvr", struct.pack("<II", 7_100_000, 0)) + data,
        2 * (_chunk(b"kiwi", bytes(10)) + data),
        _chunk(b"data", b"") + samples,
    )
    wavs = [
        *(_wav(kind, subtype) for kind in ("WAV", "WAVEX", "RF64", "W64") for subtype in ("PCM_24", "FLOAT")),
        _wav("WAV", "PCM_16", "BIG"),
        *(_chunk(b"RIFF", b"WAVE" + form + body) for body in bodies),
    ]
    headers = (b"", b'<?xml version="1.0"?><a/>', b"RATE=2000000\nFREQ=9e8\n", b"\x80\x02}q\x00(K\x01K\x02u")
    layouts = (b"sample,antenna=2,iq", b"iq,sample", b"scene,antenna=2,sample=16")
    return [
        *(b"a.wav\n" + wav for wav in wavs),
        *(b"%s\n%s" % (name.encode(), header + samples) for name in _NAMES[1:] for header in headers),
        *(b"a.cs16 %s\n%s" % (axes, samples) for axes in layouts),
    ]


def parse(data: bytes, folder: Path) -> None:
    """Read every window of the file that `data` describes, in the scratch `folder`."""
    line, _, content = data.partition(b"\n")
    name, _, axes = line.decode("latin1").partition(" ")
    path = folder / (name if name in _NAMES else _NAMES[0])
    path.write_bytes(content)
    try:
        for source in read_sources(path, ReadOptions(folder, axes=axes or None)):
            screen(source, labelled(source, {}), 8, None)
    finally:
        for file in folder.iterdir():
            file.unlink()
