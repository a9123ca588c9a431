"""Recordings in every supported format, written without EMMA."""

import json
import struct
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
from scipy import io
from scipy.io import wavfile

from emma.datasets import EMMADataset, Release
from emma.recordings.formats.readers import read_sources
from emma.recordings.formats.source import ReadOptions
from emma.recordings.windows import blocks, labelled
from support import emma, write


def samples(antennas=1, length=256, seed=0):
    """Complex values that eight bits hold exactly, shape (antennas, length)."""
    return (
        np.random.default_rng(seed)
        .integers(-128, 128, (antennas, length, 2))
        .astype(float)
        .view(complex)[..., 0]
        / 128
    )


def interleaved(signal, dtype):
    values, dtype = np.ascontiguousarray(signal.T).view(float), np.dtype(dtype)
    half = 1 if dtype.kind == "f" else 2 ** (8 * dtype.itemsize - 1)
    return (values * half + half * (dtype.kind == "u")).astype(dtype)


def sigmf(
    stem, signal, datatype="ci16_le", captures=({"core:sample_start": 0},), annotations=(), data=None, **about
):
    kind, bits, order = datatype[1], int(datatype[2:].split("_")[0]), ">" if datatype.endswith("be") else "<"
    about = {"datatype": datatype, "version": "1.2.0", "num_channels": len(signal), **about}
    meta = {
        "global": {f"core:{key}": value for key, value in about.items()},
        "captures": captures,
        "annotations": annotations,
    }
    path = write(f"{stem}.sigmf-meta", json.dumps(meta))
    target = path.with_name(about["dataset"]) if "dataset" in about else path.with_suffix(".sigmf-data")
    target.write_bytes(data or interleaved(signal, f"{order}{kind}{bits // 8}").tobytes())
    return str(path)


def archive(name, signal, **options):
    sigmf("inner/rec", signal, **options)
    files = sorted(Path("inner").iterdir())
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as zipped:
            for file in files:
                zipped.write(file)
    else:
        with tarfile.open(name, "w:" + name.split(".sigmf")[1].lstrip(".")) as tar:
            tar.add("inner")
    return name


def collection(signal):
    for number, row in enumerate(signal):
        sigmf(f"rx{number}", row[None])
    streams = [{"name": f"rx{number}", "hash": ""} for number in range(len(signal))]
    return str(write("all.sigmf-collection", json.dumps({"collection": {"core:streams": streams}})))


def raw(name, signal, dtype):
    interleaved(signal, dtype).tofile(name)
    return name


def wav(signal, dtype):
    wavfile.write("rec.wav", 48_000, interleaved(signal, dtype))
    return "rec.wav"


def npy(values, name="rec.npy"):
    np.save(name, values)
    return name


def npz(**arrays):
    np.savez_compressed("rec.npz", **arrays)
    return "rec.npz"


def matlab(values):
    io.savemat("rec.mat", {"other": np.ones(3), "iq": values})
    return "rec.mat"


def hdf5(values, name="rec.h5"):
    with h5py.File(name, "w") as file:
        file["other"], file["iq"] = np.ones(3), values
    return name


def matlab_73(signal):
    return hdf5(np.ascontiguousarray(signal.T).view([("real", float), ("imag", float)]), "rec.mat")


def saved(name, content):
    Path(name).write_bytes(content)
    return name


def source_of(path, **options):
    (source,) = read_sources(Path(path), ReadOptions(Path(), **options))
    return source


def read(path, window=64, **options):
    """The samples of one file's windows, without writing a release."""
    source = source_of(path, **options)
    planes = np.concatenate(
        [one for _, _, many in blocks(source, labelled(source, {}), window) for one in many], axis=-1
    )
    return planes[:, 0] + 1j * planes[:, 1]


def chunk(name, body, size=None):
    return name + struct.pack("<I", len(body) if size is None else size) + body


def riff(body, size=None):
    form = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 2, 12_000, 48_000, 4, 16))
    return saved("rec.wav", chunk(b"RIFF", b"WAVE" + form + body, size))


def imported(path, options="", window=64, code=0):
    """Import one recording. Returns the command's result, and the scenes as (antennas, samples)."""
    write("index.csv", f"path,group,modulation\n{path},a,ook\n")
    result = emma(f"import index.csv --task E-ID-AMC --window {window} -o real {options}", code=code)
    return result, None if code else joined("real")


def joined(release):
    scenes = EMMADataset(release)
    planes = np.concatenate([scenes.iq(index) for index in range(len(scenes))], axis=-1)
    return planes[:, 0] + 1j * planes[:, 1]


def frames_of(release):
    """The scenes of a release of frames, complex and of shape (scenes, antennas, frames, bins)."""
    (entry,), scenes = Release.open(release).manifest.datasets, EMMADataset(release)
    planes = np.stack([scenes.iq(index) for index in range(len(scenes))])
    values = planes[:, :, 0] + 1j * planes[:, :, 1]
    return values.reshape(*values.shape[:2], entry.frames.bins, entry.frames.frames).swapaxes(2, 3)


def _packed(fields):
    """Pairs of a value and its number of bits, with the lowest bit first."""
    number = length = 0
    for value, bits in fields:
        number, length = number | int(value) % (1 << bits) << length, length + bits
    return number.to_bytes(-(-length // 8), "little")


def intel_log(packets, order=(0, 1, 2), rate=0x100, gap_us=10_000, start_us=0):
    """`packets` has the shape (packets, 30, chains, streams), and `order` gives each chain's antenna."""
    log = b""
    for number, packet in enumerate(packets):
        rows = [[(0, 3), *((part, 8) for h in row.flat for part in (h.real, h.imag))] for row in packet]
        body, chosen = _packed(field for row in rows for field in row), _packed((n, 2) for n in order)[0]
        time_us = (start_us + number * gap_us) % 2**32
        head = struct.pack("<IH2xBB5xBHH", time_us, number, *packet.shape[1:], chosen, len(body), rate)
        log += struct.pack(">HB", 21 + len(body), 0xBB) + head + body
    return log


def atheros_log(packets, order="<"):
    """`packets` has the shape (packets, 56 or 114, antennas, streams)."""
    log = b""
    for number, packet in enumerate(packets):
        body = _packed((part, 10) for h in packet.flat for part in (h.imag, h.real))
        fields = (25 + len(body) + 5, number * 10_000, len(body), 2437, *packet.shape, 5)
        log += struct.pack(order + "HQHH4x3B4xH", *fields) + body + b"hello"
    return log


def nexmon_log(packets, chip=0x65):
    """`packets` has the shape (packets, 64 or 128 or 256, cores, streams), in the order of an FFT."""
    log = struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1)
    for number, packet in enumerate(packets):
        for core, stream in np.ndindex(packet.shape[1:]):
            place = core | stream << 3
            head = struct.pack("<HbB6sHHHH", 0x1111, -40, 8, b"sender", number, place, 0x1006, chip)
            values = packet[:, core, stream].astype(complex).view(float).astype("<i2").tobytes()
            body = bytes(6) + b"NEXMON" + bytes(30) + head + values
            log += struct.pack("<4I", 7, number * 10_000, len(body), len(body)) + body
    return log


def esp32_log(packets, secondary=0):
    """`packets` has the shape (packets, 64), as the chip orders them."""
    lines = ["type,role,mac,rssi", "I (512) wifi: connected"]
    for number, packet in enumerate(packets):
        head = f"CSI_DATA,AP,3C:71:BF:6D:2A:78,-73,11,1,0,0,1,1,0,0,0,0,-93,0,6,{secondary},{number * 10_000}"
        values = "".join(f"{h.imag:.0f} {h.real:.0f} " for h in packet)
        lines.append(f"{head},0,101,0,0,80.36,128,[{values}]")
    return "\n".join([*lines, ""]).encode()
