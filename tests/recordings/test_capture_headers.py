"""No sample is lost to a header, no header becomes samples, and what a file says of its receiver is kept."""

import json
import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
from scipy.io import savemat

import capture_files as rec
from capture_files import chunk, imported, interleaved, read, riff, samples, saved, source_of
from emma.datasets import EMMADataset, import_captures
from emma.datasets.dataset import contexts
from emma.errors import CaptureError
from emma.recordings.formats.readers import as_antennas
from emma.recordings.formats.signatures import recognise
from support import write

SIGNAL = samples()
PAIRS = interleaved(SIGNAL, "<i2")
CONTAINERS = {
    "RIFF": ({"format": "WAVEX"}, b"data", 4, "<I", 0),
    "RIFX": ({"format": "WAV", "endian": "BIG"}, b"data", 4, ">I", 0),
    "RF64": ({"format": "RF64"}, b"ds64", 16, "<Q", 0),
    "BW64": ({"format": "RF64"}, b"ds64", 16, "<Q", 0),
    "riff": ({"format": "W64"}, b"data", 16, "<Q", 24),
}
"""How soundfile writes each, and where it keeps the size: after which name, as what, and plus how much."""


@pytest.mark.parametrize("stated", [None, 0, 400, 1 << 20])
@pytest.mark.parametrize("opening", CONTAINERS)
def test_every_wav_container_is_read_to_its_end(opening, stated, caplog):
    (options, name, offset, code, extra), signal = CONTAINERS[opening], samples(2)
    soundfile.write("rec.wav", interleaved(signal, "<i2"), 48_000, "PCM_24", **options)
    content = bytearray(opening.encode() + Path("rec.wav").read_bytes()[4:])
    if stated is not None:
        struct.pack_into(code, content, content.index(name) + offset, stated + extra)
    assert np.array_equal(read(saved("rec.wav", content)), signal)
    assert ("the header miscounts" in caplog.text) == (stated is not None)


def test_a_chunk_after_the_samples_of_rf64_is_not_samples(caplog):
    soundfile.write("rec.wav", PAIRS, 48_000, format="RF64")
    assert np.array_equal(
        read(saved("rec.wav", Path("rec.wav").read_bytes() + chunk(b"LIST", bytes(600)))), SIGNAL
    )
    assert not caplog.text


def test_samples_that_look_like_a_chunk_do_not_end_a_wav_that_was_never_closed():
    body = chunk(b"~~}~", bytes(8)) + PAIRS.tobytes()[16:]
    assert np.array_equal(read(riff(chunk(b"data", body, 0), 36))[:, 4:], SIGNAL[:, 4:])


@pytest.mark.parametrize(
    ("channels", "subtype", "cause"),
    [(1, "PCM_16", "1 channel"), (3, "PCM_16", "3 channels"), (2, "ULAW", "compressed")],
)
def test_a_wav_without_plain_pairs_is_refused(channels, subtype, cause):
    soundfile.write("rec.wav", np.zeros((256, channels)), 48_000, subtype)
    with pytest.raises(CaptureError, match=cause):
        read("rec.wav")


HEADERS = {
    "xml": b'<?xml version="1.0"?><Recording/>'.ljust(512, b"\0"),
    "utf-16": '<?xml version="1.0"?>\n<Recording rate="2000000"/>'.encode("utf-16"),
    "bare xml": b'<Capture rate="2000000"/>',
    "json": json.dumps({"rate": 2e6}).encode(),
    "keys": b"RATE=2000000\r\nFREQ=9e8\r\n",
    "prose": b"Recorded with the roof antenna\n",
    "long": b"rate: 2000000\n".ljust(8192),
    "siq": b"RSASIQHT:1024,1\r\n".ljust(1024),
    "tiq": b'<DataFile offset="000005000">\n'.ljust(5000),
    "kraken": struct.pack("<II16s", 0x2BF7B95A, 3, b"k5").ljust(1024, b"\0"),
}


@pytest.mark.parametrize("kind", HEADERS)
def test_a_header_before_raw_samples_is_named(kind):
    with pytest.raises(CaptureError, match=r"rec.bin is .* header.*, not raw samples"):
        read(saved("rec.bin", HEADERS[kind] + PAIRS.tobytes()), datatype="cs16")


def test_sigmf_metadata_gets_past_a_header():
    header = HEADERS["xml"]
    captures = [{"core:sample_start": 0, "core:header_bytes": len(header)}]
    path = rec.sigmf("rec", SIGNAL, captures=captures, dataset="rec.uff", data=header + PAIRS.tobytes())
    assert np.array_equal(read(path), SIGNAL)


def test_samples_that_are_printable_for_a_while_are_no_header():
    rng = np.random.default_rng(0)
    for _ in range(500):
        tone = rng.uniform(0, 1) * np.exp(
            2j * np.pi * (rng.random() + 10 ** rng.uniform(-3, -1) * np.arange(1024))
        )
        signal = tone + 10 ** rng.uniform(-2.5, -0.7) * rng.normal(size=2048).view(complex)
        for dtype in ("u1", "i1", "<i2"):
            path = rec.raw("rec.bin", np.clip(signal.view(float), -1, 0.99).view(complex)[None], dtype)
            assert recognise(Path(path)) is None


def with_chunk(name, body, is_last=False):
    parts = [chunk(name, body), chunk(b"data", PAIRS.tobytes())]
    return riff(b"".join(parts[::-1] if is_last else parts))


def with_attributes(on_array, on_file):
    with h5py.File("rec.h5", "w") as file:
        file["rx/iq"], file["tx/fc"] = SIGNAL, 5e9
        file["rx/iq"].attrs.update(on_array)
        file.attrs.update(on_file)
    return "rec.h5"


def renamed(path, name):
    return Path(path).rename(name)


AUXI = bytes(32) + struct.pack("<II", 14_074_000, 12_000) + bytes(28)
XML = '<?xml version="1.0"?><SDR-XML-Root><Definition RadioCenterFreq="10489750000"/></SDR-XML-Root>'
TUNED = {
    "auxi": (lambda: with_chunk(b"auxi", AUXI), 12_000, 14_074_000),
    "auxi last": (lambda: with_chunk(b"auxi", AUXI, is_last=True), 12_000, 14_074_000),
    "auxi empty": (lambda: with_chunk(b"auxi", bytes(68)), 12_000, None),
    "auxi xml": (lambda: with_chunk(b"auxi", XML.encode("utf-16-le")), 12_000, 10_489_750_000),
    "rcvr": (lambda: with_chunk(b"rcvr", struct.pack("<I28x", 999_000)), 12_000, 999_000),
    **{
        name: (lambda name=name: renamed(rec.wav(SIGNAL, "<i2"), name), 48_000, 7_074_000)
        for name in (
            "SDRSharp_20240101_120000Z_7074000Hz_IQ.wav",
            "HDSDR_20240101_120000Z_7074kHz_RF.wav",
            "baseband_7074000Hz_12-00-00_01-01-2024.wav",
            "20240101T120000Z_7074000_iq.wav",
        )
    },
    "rtl_433": (lambda: rec.raw("g007_868.28M_1024k.cu8", SIGNAL, "u1"), 1_024_000, 868_280_000),
    "any name": (lambda: rec.raw("lte_20MHz.cu8", SIGNAL, "u1"), None, None),
    "sigmf": (lambda: rec.sigmf("rec", SIGNAL, sample_rate="2e6", frequency=9e8), 2e6, 9e8),
    "npz": (lambda: rec.npz(iq=SIGNAL, sample_rate=2_000_000, center_freq=9e8), 2e6, 9e8),
    "matlab": (
        lambda: savemat("rec.mat", {"rx": {"iq": SIGNAL, "Fs": 2e6}, "fc": 9e8}) or "rec.mat",
        2e6,
        9e8,
    ),
    "keysight": (
        lambda: savemat("rec.mat", {"Y": SIGNAL, "XDelta": 1 / 3e6, "InputCenter": 9e8}) or "rec.mat",
        3e6,
        9e8,
    ),
    "fraction": (
        lambda: with_attributes({"sample_rate_numerator": 10**7, "sample_rate_denominator": 4}, {}),
        2.5e6,
        None,
    ),
    "hdf5": (lambda: with_attributes({"RF carrier frequency (Hz)": 9e8}, {"fs": [2e6]}), 2e6, 9e8),
}
VARIABLES = {"npz": "iq", "matlab": "rx/iq", "hdf5": "rx/iq", "keysight": "Y", "fraction": "rx/iq"}


@pytest.mark.parametrize("kind", TUNED)
def test_what_a_file_says_of_its_receiver_is_kept(kind):
    make, *expected = TUNED[kind]
    source = source_of(make(), variable=VARIABLES.get(kind))
    assert [source.sample_rate_hz, source.carrier_hz] == expected


def test_a_backbone_is_told_the_carrier_of_a_wav():
    assert np.array_equal(imported(with_chunk(b"auxi", AUXI))[1], SIGNAL)
    assert {context.carrier_hz for context in contexts(EMMADataset("real"))} == {14_074_000}


@pytest.mark.parametrize(
    "stated", [{"fc": 915.0}, {"fc": 1e5}, {"fc": "high"}, {"fc": 9e8, "center_freq": 8e8}]
)
def test_a_carrier_that_is_in_doubt_is_named_and_not_taken(stated, caplog):
    source = source_of(with_attributes(stated, {"fs": 2e6}), variable="rx/iq")
    assert source.carrier_hz is None and "The column carrier_hz gives it" in caplog.text


def test_an_array_keeps_the_settings_of_any_of_its_antennas_unless_they_differ():
    names = ("a.cu8", "g001_433.92M_250k.cu8", "g001_433.92M_1000k.cu8")
    sources = [source_of(rec.raw(name, SIGNAL, "u1")) for name in names]
    array = as_antennas(sources[:2])
    assert (array.sample_rate_hz, array.carrier_hz) == (250_000, 433_920_000)
    with pytest.raises(CaptureError, match="differ in sample rate, 1000000 and 250000 Hz"):
        as_antennas(sources)
    tuned = [source_of(rec.sigmf(f"r{hz}", SIGNAL, captures=[{"core:frequency": hz}])) for hz in (9e8, 8e8)]
    with pytest.raises(CaptureError, match="differ in carrier"):
        as_antennas(tuned)


@pytest.mark.parametrize("factor", [1, 4, 1 << 16])
def test_counts_in_64_bits_have_the_full_scale_of_16(factor):
    result, scenes = imported(rec.npy(PAIRS.astype(np.int64) * factor), "--axes sample,iq")
    assert np.array_equal(scenes, SIGNAL * factor) and ("rounded" in result.stderr) == (factor > 4)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (PAIRS.astype("i4"), "stay below 3e-05 of the full scale of int32"),
        (PAIRS * 1e-20, "stay below 1e-10"),
        ((PAIRS // 16 + 2048).astype("u2"), "only the bottom of uint16"),
        ((PAIRS // 16 + 2048).astype("u8"), "only the bottom of uint64"),
    ],
)
def test_counts_that_are_lost_in_their_type_are_refused(values, cause):
    assert cause in imported(rec.npy(values), "--axes sample,iq", code=3)[0].stderr


def test_one_faint_recording_among_others_is_kept():
    paths = rec.npy(SIGNAL * 1e-12, "faint.npy"), rec.npy(SIGNAL)
    write("index.csv", "path,group,modulation\n{},a,x\n{},b,y\n".format(*paths))
    assert len(EMMADataset(import_captures("index.csv", "real", "E-ID-AMC", 256), split="all")) == 2


def boxed(*boxes):
    keys = ("label", "sample_start", "sample_count", "freq_lower_edge", "freq_upper_edge")
    notes = [{f"core:{key}": value for key, value in zip(keys, box, strict=False)} for box in boxes]
    write("index.csv", f"path,group\n{rec.sigmf('rec', SIGNAL, annotations=notes)},a\n")
    return import_captures("index.csv", "real", "E-ID-AMC", 16)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        (
            [("fm", 0, 256, 1, 2), ("ook", 64, 32, 3, 4)],
            "'fm' and 'ook' overlap in time, though not in frequency, from sample 64",
        ),
        (
            [("fm", 0, 200, 1, 2), ("ook", 64, 96, 3, 4), ("ook", 224, 32, 3, 4)],
            "96 of the 128 samples of 'ook'",
        ),
        ([("fm", 0, 256), ("ook", 64, 32)], "overlap in time from sample 64.*32 of the 32 samples of 'ook'"),
    ],
)
def test_overlaps_that_would_lose_a_label_are_refused(boxes, cause):
    with pytest.raises(CaptureError, match=cause):
        boxed(*boxes)


def test_a_slight_overlap_only_loses_its_own_samples():
    labels = EMMADataset(boxed(("fm", 0, 144, 1, 2), ("ook", 128, 128, 3, 4))).labels("modulation")
    assert list(labels) == ["fm"] * 8 + ["ook"] * 7
