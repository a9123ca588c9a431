"""Files as recorders really write them are read right, or refused by name."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import tarfile
import wave
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import capture_files as rec
from capture_files import chunk, imported, interleaved, read, riff, samples, saved, sigmf
from emma.datasets import EMMADataset, import_captures
from emma.datasets.dataset import contexts
from emma.errors import CaptureError
from support import emma, read_json, write

SIGNAL = samples()
PAIRS = interleaved(SIGNAL, "<i2")
GQRX = "gqrx_20250301_081500_145800000_960000_fc.raw"


def wav_24_bit(signal):
    with wave.open("rec.wav", "wb") as file:
        file.setparams((2, 3, 12_000, 0, "NONE", ""))
        file.writeframes(interleaved(signal, "<i4").view("u1").reshape(-1, 4)[:, 1:].tobytes())
    return "rec.wav"


def test_wav_of_24_bits_keeps_every_bit():
    signal = SIGNAL + (1 + 3j) / 2**23
    assert np.array_equal(imported(wav_24_bit(signal))[1], signal)


def test_wav_data_chunks_are_joined_in_order():
    parts = [chunk(b"kiwi", bytes(10)) + chunk(b"data", part.tobytes()) for part in np.split(PAIRS, 8)]
    assert np.array_equal(read(riff(b"".join(parts))), SIGNAL)


@pytest.mark.parametrize(
    ("riff_size", "data_size"), [(8, 0), (0, 0), (36, 0), (436, 400), (9036, 9000), (2**32 - 1, 2**32 - 1)]
)
def test_wav_that_was_never_closed_is_read_to_its_end(riff_size, data_size, caplog):
    assert np.array_equal(read(riff(chunk(b"data", PAIRS.tobytes(), data_size), riff_size)), SIGNAL)
    assert "rec.wav: the header miscounts" in caplog.text


def test_wav_chunks_after_the_samples_are_not_samples(caplog):
    assert np.array_equal(read(riff(chunk(b"data", PAIRS.tobytes()) + chunk(b"auxi", b"x" * 600))), SIGNAL)
    assert not caplog.text


@pytest.mark.parametrize(
    ("datatype", "stored"),
    [
        ("complex64", SIGNAL.astype("<c8")),
        ("complex128", SIGNAL.astype("<c16")),
        ("SC16Q11", PAIRS // 16),
        ("cs16_be", PAIRS.astype(">i2")),
    ],
)
def test_other_names_of_datatypes(datatype, stored):
    assert np.array_equal(read(saved("rec.bin", stored.tobytes()), datatype=datatype), SIGNAL)


@pytest.mark.parametrize("datatype", ["complex32", "cs12", "sc16q12", "float32", "cf8", "c16"])
def test_a_datatype_is_never_guessed_from_its_letters(datatype):
    with pytest.raises(CaptureError, match=f"'{datatype}' is not a SigMF datatype"):
        read(saved("rec.bin", PAIRS.tobytes()), datatype=datatype)


def test_datatype_is_for_the_files_whose_names_state_none():
    other = samples(seed=1)
    rows = f"{rec.raw('a.dat', SIGNAL, '<i2')},a,x\n{rec.raw('b.cu8', other, 'u1')},b,y\n"
    write("index.csv", "path,group,modulation\n" + rows)
    result = emma("import index.csv --task E-ID-AMC --window 256 --datatype cs16 -o real")
    assert {row.tobytes() for row in rec.joined("real").astype(complex).reshape(2, -1)} == {
        SIGNAL.tobytes(),
        other.tobytes(),
    }
    assert "such as b.cu8 are read as their names say" in result.stderr


def test_datatype_overrides_a_name_if_it_can_mean_no_other_file():
    result, scenes = imported(rec.raw("rec.cs16", SIGNAL, ">i2"), "--datatype ci16_be")
    assert np.array_equal(scenes, SIGNAL) and "its name says ci16_le" in result.stderr


def test_a_gqrx_name_gives_the_type_the_rate_and_the_carrier():
    assert np.array_equal(imported(rec.raw(GQRX, SIGNAL, "<f4"))[1], SIGNAL)
    context = contexts(EMMADataset("real"))[0]
    assert (context.sample_rate_hz, context.carrier_hz) == (960_000, 145_800_000)


def tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.add(saved("inner.cs16", PAIRS.tobytes()))
    return buffer.getvalue()


def sdriq():
    header = struct.pack("<IQQII", 250_000, 868_300_000, 1_650_000_000_000, 16, 0)
    return header + struct.pack("<I", zlib.crc32(header)) + PAIRS.tobytes()


FOREIGN = {
    **{f"pickle {n}": lambda n=n: pickle.dumps({("BPSK", 2): SIGNAL}, n) for n in (0, 2, 5)},
    "gzip": lambda: gzip.compress(PAIRS.tobytes()),
    "bzip2": lambda: bz2.compress(PAIRS.tobytes()),
    "xz": lambda: lzma.compress(PAIRS.tobytes()),
    "tar": tar,
    "zip": lambda: Path(rec.npz(iq=SIGNAL)).read_bytes(),
    "HDF5": lambda: Path(rec.hdf5(SIGNAL)).read_bytes(),
    "MATLAB": lambda: Path(rec.matlab(SIGNAL)).read_bytes(),
    "NumPy": lambda: Path(rec.npy(SIGNAL)).read_bytes(),
    "WAV": lambda: Path(rec.wav(SIGNAL, "<i2")).read_bytes(),
    "SDRangel": sdriq,
    "MIDAS": lambda: b"BLUEEEEIIEEE".ljust(512, b"\0") + PAIRS.tobytes(),
    "GNU": lambda: b"\x07\x07\x02\x00\x04strt".ljust(171, b"\x06") + PAIRS.tobytes(),
    "text": lambda: "".join(f"{i},{q}\r\n" for i, q in PAIRS).encode(),
    **{
        f"packet {magic:x} {order}": lambda magic=magic, order=order: (
            struct.pack(f"{order}IHH16x", magic, 2, 4) + PAIRS.tobytes()
        )
        for magic in (0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34)
        for order in "<>"
    },
    **{
        f"packet pcapng {order}": lambda order=order: (
            struct.pack(f"{order}III16x", 0x0A0D0D0A, 28, 0x1A2B3C4D) + PAIRS.tobytes()
        )
        for order in "<>"
    },
    "LFS": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 4\n",
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_another_format_is_never_read_as_raw_samples(kind):
    content = FOREIGN[kind]()
    for name, datatype in (("rec.dat", None), ("rec.dat", "cs16"), ("rec.cu8", None)):
        with pytest.raises(CaptureError, match=f"{name} is .*{kind.split()[0]}") as refusal:
            read(saved(name, content), datatype=datatype)
        assert "--datatype" not in str(refusal.value)
    with pytest.raises(CaptureError, match=f"its data is .*{kind.split()[0]}"):
        read(sigmf("rec", SIGNAL, data=content))


@pytest.mark.parametrize("name", ["rec.npy", "rec.npz", "rec.mat", "rec.h5"])
def test_a_pickle_is_named_under_any_extension(name):
    with pytest.raises(CaptureError, match="it is a Python pickle"):
        read(saved(name, pickle.dumps({"iq": SIGNAL})))


def test_samples_that_open_and_end_like_a_pickle_are_samples():
    content = b"\x80\x02" + PAIRS.tobytes()[2:-1] + b"."
    assert np.array_equal(read(saved("rec.cs16", content))[:, 1:-1], SIGNAL[:, 1:-1])


def digital_rf(pairs, runs):
    with h5py.File("rf@1.000.h5", "w") as file:
        file["rf_data"] = pairs.view([("r", "<i2"), ("i", "<i2")])
        file["rf_data_index"] = np.array(runs, "<u8")
    return "rf@1.000.h5"


def test_digital_rf_is_refused_if_it_has_a_gap_or_fill():
    assert np.array_equal(read(digital_rf(PAIRS, [[7000, 0]])), SIGNAL)
    filled = np.vstack([PAIRS, np.full((40, 2), -32768, "<i2"), PAIRS])
    for pairs, runs in ((PAIRS, [[7000, 0], [9000, 100]]), (filled, [[7000, 0]])):
        with pytest.raises(CaptureError, match="Digital RF file with gaps"):
            read(digital_rf(pairs, runs), variable="rf_data")


@pytest.mark.parametrize("names", ["q i", "Q I", "i r", "imag real", "im re", "quadrature in_phase"])
def test_a_compound_is_read_by_the_names_of_its_fields(names):
    for order in (1, -1):
        values = PAIRS[:, ::-order].copy().view([(name, "<i2") for name in names.split()[::order]])
        assert np.array_equal(read(rec.hdf5(values), variable="iq"), SIGNAL)


def test_a_compound_is_refused_unless_its_fields_are_i_and_q_or_unnamed():
    assert np.array_equal(read(rec.npy(PAIRS.view("<i2,<i2"))), SIGNAL)
    for one, other in (("mag", "phase"), ("sin", "cos")):
        with pytest.raises(CaptureError, match=f"holds {one} and {other}"):
            read(rec.npy(PAIRS.view([(one, "<i2"), (other, "<i2")])))


def with_class(values, code):
    """A MATLAB 5 file whose one variable is stored as `values`, but declared with the class `code`."""
    savemat("rec.mat", {"iq": values})
    content = bytearray(Path("rec.mat").read_bytes())
    content[144] = code  # The first byte of the array's flags, after the header and two tags.
    return saved("rec.mat", content)


def test_a_matlab_array_is_scaled_by_its_class_and_not_by_how_it_is_stored():
    double, int16 = 6, 10
    assert np.array_equal(read(with_class(PAIRS, double), axes="sample,iq"), SIGNAL * 32768)
    assert np.array_equal(read(with_class(PAIRS, int16), axes="sample,iq"), SIGNAL)
    assert np.array_equal(read(with_class(SIGNAL * 32768, int16)), SIGNAL)


@pytest.mark.parametrize(
    ("shape", "hint"),
    [
        ((300, 2), "--axes sample,iq."),
        ((2, 300), "--axes iq,sample."),
        ((90, 2, 128), "--axes scene,iq,sample."),
        ((16, 128, 2), "--axes antenna,sample,iq or scene,sample,iq."),
        ((16, 128), "no axis of 2"),
    ],
)
def test_the_hint_for_axes_fits_the_shape(shape, hint):
    with pytest.raises(CaptureError, match=hint):
        read(rec.npy(np.ones(shape)))


def test_sigmf_floats_labelled_as_doubles_are_refused():
    with pytest.raises(CaptureError, match=r"look like cf32_le.*core:datatype"):
        read(sigmf("rec", SIGNAL, "cf64_le", data=SIGNAL.astype("<c8").tobytes()))
    assert np.array_equal(read(sigmf("rec", SIGNAL / 3, "cf64_le")), SIGNAL / 3)


def test_sigmf_metadata_inside_a_wrapper():
    path = sigmf("rec", SIGNAL, "cf32")
    write(path, json.dumps({"version": "0.0.1", "_metadata": read_json(path)}))
    assert np.array_equal(read(path), SIGNAL)


def test_sigmf_collection_without_its_outer_key():
    path = rec.collection(samples(5))
    write(path, json.dumps(read_json(path)["collection"]))
    assert np.array_equal(read(path), samples(5))


def test_sigmf_recordings_outside_an_archives_collection_are_refused():
    rec.collection(samples(2))
    sigmf("spare", SIGNAL)
    with tarfile.open("all.sigmf", "w") as archive:
        for path in Path().glob("*.sigmf-*"):
            archive.add(path)
    with pytest.raises(CaptureError, match=r"spare\.sigmf-meta are not in all\.sigmf-collection"):
        read("all.sigmf")


def test_sigmf_captures_past_the_end_are_ignored():
    captures = [{"core:sample_start": 0}, {"core:sample_start": 900, "core:header_bytes": 8}]
    assert np.array_equal(read(sigmf("rec", SIGNAL, captures=captures)), SIGNAL)


def tuned(*carriers_hz):
    return [{"core:sample_start": 100 * n, "core:frequency": hz} for n, hz in enumerate(carriers_hz)]


def test_sigmf_captures_with_equal_metadata_are_one():
    apart = np.hstack([SIGNAL[:, :64], SIGNAL[:, 100:228]])
    assert np.array_equal(read(sigmf("rec", SIGNAL, captures=tuned(9e8, 9e8))), SIGNAL)
    assert np.array_equal(read(sigmf("rec", SIGNAL, captures=tuned(9e8, 8e8))), apart)
    assert np.array_equal(read(sigmf("rec", SIGNAL, captures=tuned(9e8, 9e8), recorder="EMMA 1")), apart)


@pytest.mark.parametrize(
    ("cell", "recipe", "expected"),
    [("", "heads-2", [9e8, 8e8, 8e8]), ("2.4e9", "heads-2", [2.4e9] * 3), ("2 GHz", "heads-1", [None] * 3)],
)
def test_a_backbone_is_told_the_carrier(cell, recipe, expected):
    path = sigmf("rec", SIGNAL, captures=tuned(9e8, 8e8))
    write("index.csv", f"path,group,modulation,carrier_hz\n{path},a,x,{cell}\n")
    release = import_captures("index.csv", "real", "E-ID-AMC", 64, fitting_recipe=recipe)
    assert [context.carrier_hz for context in contexts(EMMADataset(release))] == expected


def annotated(*notes, field="core:label"):
    notes = [{"core:sample_start": a, "core:sample_count": b - a, field: label} for a, b, label in notes]
    write("index.csv", f"path,group\n{sigmf('rec', SIGNAL, annotations=notes)},a\n")
    release = import_captures("index.csv", "real", "E-ID-AMC", 64)
    return list(EMMADataset(release).labels("modulation")), rec.joined(release)


def test_sigmf_labels_in_descriptions():
    assert annotated((0, 64, "am"), (64, 192, "fm"), field="core:description")[0] == ["am", "fm", "fm"]
    with pytest.raises(CaptureError, match=r"rec.sigmf-meta has the field emma:modulation or core:label"):
        annotated((0, 64, "am"), field="other:kind")


def test_sigmf_samples_with_two_labels_are_left_out(caplog):
    labels, scenes = annotated((0, 128, "am"), (64, 256, "fm"))
    assert labels == ["am", "fm", "fm"] and "64 samples have two different labels" in caplog.text
    assert np.array_equal(scenes, np.hstack([SIGNAL[:, :64], SIGNAL[:, 128:]]))
    with pytest.raises(CaptureError, match="every annotation overlaps"):
        annotated((0, 256, "am"), (0, 256, "fm"))


def test_sigmf_samples_annotated_twice_alike_are_used_once():
    assert np.array_equal(annotated((0, 200, "am"), (30, 256, "am"))[1], SIGNAL)


@pytest.mark.parametrize(
    ("cells", "code", "said"),
    [("a,x", 0, "No scene came from b.sigmf-meta."), ("a,y", 3, "modulation 'y'"), ("b,x", 3, "group 'b'")],
)
def test_a_recording_may_give_no_scene_but_a_class_or_group_may_not(cells, code, said):
    paths = sigmf("a", SIGNAL, annotations=[{"core:sample_start": 0}]), sigmf("b", samples(seed=1))
    write("index.csv", "path,group,modulation\n{},a,x\n{},{}\n".format(*paths, cells))
    assert (
        said in emma("import index.csv --task E-ID-AMC --window 64 --annotations -o real", code=code).stderr
    )


def test_one_group_is_named_as_the_reason_that_nothing_can_be_fitted():
    annotated((0, 128, "am"), (128, 256, "fm"))
    notice = emma("import index.csv --task E-ID-AMC --window 64 -o real").stderr
    assert "every scene is in the group 'a'" in notice and "or a split column" in notice
    assert "another group" in emma("eval --data real --backbone classical -o run", code=(3, 4, 5)).stderr
