"""Arrays behind HDF5's links, in other files, or in forms that EMMA does not read."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import capture_files as rec
from capture_files import read, samples
from emma.datasets import import_captures
from emma.errors import CaptureError
from support import write

SIGNAL = samples(2)


def saved(name, **items):
    Path(name).parent.mkdir(exist_ok=True)
    with h5py.File(name, "w") as file:
        for key, item in items.items():
            if isinstance(item, h5py.VirtualLayout):
                file.create_virtual_dataset(key, item)
            else:
                file[key] = item
    return name


@pytest.mark.parametrize(
    ("link", "variable"),
    [
        (h5py.SoftLink("/other"), "x"),
        (h5py.ExternalLink("part.h5", "iq"), "x"),
        (h5py.ExternalLink("part.h5", "/"), "x/iq"),
    ],
)
def test_a_linked_array_is_read_and_is_never_passed_over(link, variable):
    saved("sub/part.h5", iq=SIGNAL)
    path = saved("sub/rec.h5", x=link, other=SIGNAL, noise=samples(seed=1), loop=h5py.SoftLink("/"))
    assert np.array_equal(read(path, variable=variable), SIGNAL)
    with pytest.raises(CaptureError, match=f"holds noise, other, {variable}; name one"):
        read(path)


def test_an_only_array_needs_no_name_though_it_has_two():
    assert np.array_equal(read(saved("rec.h5", iq=SIGNAL, latest=h5py.SoftLink("/iq"))), SIGNAL)


def test_a_broken_link_is_named():
    path = saved("rec.h5", iq=h5py.ExternalLink("gone.h5", "x"), noise=SIGNAL)
    with pytest.raises(CaptureError, match="holds iq, noise; name one"):
        read(path)
    with pytest.raises(CaptureError, match=r"iq is a link to gone\.h5:x, which is missing"):
        read(path, variable="iq")


def test_equal_links_to_different_samples_are_different_recordings():
    for seed in (0, 1):
        saved(f"d{seed}/part.h5", iq=samples(seed=seed))
        saved(f"d{seed}/rec.h5", iq=h5py.ExternalLink("part.h5", "iq"))
    write("index.csv", "path,group,modulation\nd0/rec.h5,a,x\nd1/rec.h5,b,y\n")
    found = rec.joined(import_captures("index.csv", "real", "E-ID-AMC", 256)).astype(complex)
    assert {row.tobytes() for row in found.reshape(2, -1)} == {samples(seed=n).tobytes() for n in (0, 1)}


def virtual(name, *parts):
    layout = h5py.VirtualLayout(SIGNAL.shape, complex)
    for number, part in enumerate(parts):
        layout[number] = h5py.VirtualSource(part, "iq", SIGNAL.shape)[number]
    return saved(name, iq=layout)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (["a.h5", "gone.h5"], r"part gone\.h5:iq is missing"),
        (["a.h5", "renamed.h5"], r"part renamed\.h5:iq is missing"),
        (["a.h5", "inner.h5"], r"part gone\.h5:iq is missing"),
        (["a.h5", "short.h5"], r"part short\.h5:iq is cut short"),
        (["a.h5", "."], "its own part"),
        (["a.h5"], "do not fill its shape"),
    ],
)
def test_a_virtual_dataset_is_read_only_if_it_is_whole(parts, cause):
    saved("sub/a.h5", iq=SIGNAL)
    saved("sub/short.h5", iq=SIGNAL[:1])
    saved("sub/renamed.h5", x=SIGNAL)
    virtual("sub/inner.h5", "a.h5", "gone.h5")
    assert np.array_equal(read(virtual("sub/whole.h5", "a.h5", "/moved/from/a.h5")), SIGNAL)
    with pytest.raises(CaptureError, match=cause):
        read(virtual("sub/rec.h5", *parts))


def test_a_refused_virtual_dataset_leaves_no_handle_that_would_crash_hdf5_at_exit():
    with pytest.raises(CaptureError) as refusal:
        read(virtual("rec.h5", "gone.h5", "gone.h5"))
    held = [value for entry in refusal.traceback for value in entry.locals.values()]
    held += [cached for value in held for cached in getattr(value, "_cache_props", {}).values()]
    assert not any(isinstance(value, h5py.h5p.PropDCID) for value in held)


def test_external_storage_is_read_only_if_it_is_whole_and_the_right_file(monkeypatch):
    SIGNAL.tofile("iq.bin")
    with h5py.File("rec.h5", "w") as file:
        file.create_dataset("iq", SIGNAL.shape, complex, external="iq.bin")
    assert np.array_equal(read("rec.h5"), SIGNAL)
    os.truncate("iq.bin", 4096)
    with pytest.raises(CaptureError, match=r"iq\.bin, which is missing or cut short"):
        read("rec.h5")
    monkeypatch.chdir(write("elsewhere/iq.bin", "x" * SIGNAL.nbytes).parent)
    with pytest.raises(CaptureError, match="Run the command in that folder"):
        read("../rec.h5")


def test_a_missing_filter_is_named():
    with h5py.File("rec.h5", "w") as file:
        file.create_dataset("iq", (2, 256), complex, compression=511, allow_unknown_filter=True)
        file.create_dataset("fine", data=SIGNAL, compression="lzf", shuffle=True, fletcher32=True)
    assert np.array_equal(read("rec.h5", variable="fine"), SIGNAL)
    with pytest.raises(CaptureError, match="compressed with the HDF5 filter 511"):
        read("rec.h5", variable="iq")


def test_a_matlab_struct_for_each_record_is_named():
    savemat("old.mat", {"trace": np.array([(row,) for row in SIGNAL], [("csi", "O")])})
    with h5py.File("new.mat", "w") as file:
        file["#refs#/a/csi"] = SIGNAL
        file["cells"] = np.array([[file["#refs#/a"].ref] * 2], h5py.ref_dtype)
        file["cells"].attrs["MATLAB_class"] = np.bytes_("cell")
        file["trace/csi"] = np.array([[file["#refs#/a/csi"].ref] * 2], h5py.ref_dtype)
    for path, variable, cause in (
        ("old.mat", "trace", "struct array"),
        ("new.mat", "trace.csi", "struct array"),
        ("new.mat", "cells", "cell array of arrays or structs"),
    ):
        with pytest.raises(CaptureError, match=cause):
            read(path, variable=variable)


@pytest.mark.parametrize("values", [np.ones((4, 8, 3, 1), complex), np.ones((4, 8, 3, 3, 2))])
def test_an_array_with_too_many_axes_is_to_be_reshaped(values):
    with pytest.raises(CaptureError, match=r"at most three axes.*numpy\.reshape"):
        read(rec.npy(values), axes="scene,sample,antenna,antenna")
