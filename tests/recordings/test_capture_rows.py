"""Labels and groups from arrays beside the samples, one per row."""

import tracemalloc

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import capture_files as rec
from emma.datasets import EMMADataset, import_captures
from emma.errors import CaptureError
from support import emma, write

ROWS = rec.samples(6, 32).astype(np.complex64)
PLANES = np.stack([ROWS.real, ROWS.imag], -1)
NUMBERS, NAMES = np.array([2, 0, 1, 1, 0, 2]), ["qam16", "am", "fm", "fm", "am", "qam16"]
DAYS = np.array([-4, -4, -4, 10, 10, 10])


def hdf5(name="set.h5", **arrays):
    with h5py.File(name, "w") as file:
        file.update(arrays)
    return name


def matlab(**arrays):
    savemat("set.mat", arrays)
    return "set.mat"


def matlab_73(kind):
    """MATLAB reverses the axes, keeps text as UTF-16, and keeps a cell as a reference into #refs#."""

    def text(file, name, rows):
        file[name] = np.array([[ord(letter) for letter in row] for row in rows], "<u2").T
        file[name].attrs["MATLAB_class"] = np.bytes_("char")
        return file[name].ref

    with h5py.File("set.mat", "w", userblock_size=512) as file:
        file["X"], file["Z"] = PLANES.T, DAYS[None] * 1.0
        if kind == "char":
            text(file, "Y", [name.ljust(5) for name in NAMES])
        elif kind == "cell":
            file["Y"] = np.array(
                [[text(file, f"#refs#/{n}", [x]) for n, x in enumerate(NAMES)]], h5py.ref_dtype
            )
            file["Y"].attrs["MATLAB_class"] = np.bytes_("cell")
        else:
            file["Y"] = np.ones((1, 6), "<u4")
            file["Y"].attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_object_decode=3)
    return "set.mat"


def scenes_of(path, columns=(), **options):
    options = {"classify": "kind", "variable": "X", "window": 32, **options}
    columns = {"kind": "Y", "group": "Z", **dict(columns)}
    return EMMADataset(import_captures(path, "real", columns=columns, **options))


SETS = {
    "one-hot rows": (lambda: hdf5(X=PLANES, Y=np.eye(24, dtype=int)[NUMBERS], Z=DAYS[:, None]), NUMBERS),
    "one-hot columns": (lambda: hdf5(X=ROWS, Y=np.eye(3, dtype=bool)[NUMBERS].T, Z=DAYS), NUMBERS),
    "hdf5 text": (lambda: hdf5(X=PLANES.transpose(0, 2, 1), Y=NAMES, Z=DAYS.astype("S")), NAMES),
    "npz": (lambda: rec.npz(X=ROWS, Y=NAMES, Z=DAYS.astype("f4")), NAMES),
    "matlab doubles": (lambda: matlab(X=ROWS, Y=NUMBERS * 1.0, Z=DAYS[:, None] * 1.0), NUMBERS),
    "matlab char": (lambda: matlab(X=ROWS, Y=NAMES, Z=DAYS), NAMES),
    "matlab cell": (lambda: matlab(X=ROWS, Y=np.array(NAMES, object), Z=DAYS), NAMES),
    "matlab 7.3 char": (lambda: matlab_73("char"), NAMES),
    "matlab 7.3 cell": (lambda: matlab_73("cell"), NAMES),
}


@pytest.mark.parametrize("name", SETS)
def test_each_row_has_its_own_label_and_group_and_is_its_own_unit(name):
    make, labels = SETS[name]
    scenes = scenes_of(make())
    assert np.array_equal(rec.joined("real").reshape(6, 32), ROWS)
    assert list(scenes.labels("kind")) == [str(label) for label in labels]
    assert list(scenes.column("group")) == [str(day) for day in DAYS]
    assert len(set(scenes.column("recording"))) == 6


def test_the_command_reads_sibling_files_and_the_release_is_evaluated():
    for name, values in {"x.npy": ROWS, "y.npy": NUMBERS, "day.npy": DAYS}.items():
        rec.npy(values, name)
    columns = "--column modulation=y.npy --column day=day.npy --column snr_db=day.npy"
    task = "--classify modulation --hold-out day --fitting-recipe quick"
    emma(f"import x.npy {columns} {task} --window 16 -o real")
    scenes = EMMADataset("real")
    assert scenes.dataset_id == "x" and list(scenes.column("snr_db")) == list(DAYS.repeat(2))
    assert list(scenes.column("group")) == list(scenes.column("group__day")) == ["-4"] * 6 + ["10"] * 6
    assert len(set(scenes.column("recording"))) == 6
    emma("eval --data real --backbone classical --jobs 1 -o run")


def test_an_index_gives_what_whole_files_share():
    for name, part in (("mon", slice(3)), ("tue", slice(3, 6))):
        rec.npy(ROWS[part], f"{name}.npy")
        np.savez(f"{name}-truth.npz", metres=np.float32([0.1, 2.5, 7]) + (name == "tue"), other=[1])
    write("index.csv", "path,group\nmon.npy,mon\ntue.npy,tue\n")
    emma("import index.csv --column range_m={group}-truth.npz:metres --regress range_m --window 32 -o real")
    scenes = EMMADataset("real")
    found = {
        scenes.iq(n)[0, 0].tobytes(): pair
        for n, pair in enumerate(zip(scenes.column("group"), scenes.labels("range_m"), strict=True))
    }
    expected = [("mon", 0.1), ("mon", 2.5), ("mon", 7), ("tue", 1.1), ("tue", 3.5), ("tue", 8)]
    assert [found[row.real.tobytes()] for row in ROWS] == expected


def test_arrays_give_splits_and_recordings():
    path = hdf5(X=ROWS, Y=NAMES, Z=DAYS, S=["dev", "Train", "Train"] * 2, R=[1, 2, 2, 3, 4, 4])
    columns = {"modulation": "Y", "group": "Z", "split": "S", "recording": "R"}
    release = import_captures(path, "real", "E-ID-AMC", 32, variable="X", columns=columns)
    assert list(EMMADataset(release, split="dev").column("recording")) == ["1", "3"]
    assert list(EMMADataset(release, split="train").column("recording")) == ["2", "2", "4", "4"]


def test_a_row_without_a_value_is_unlabelled():
    scenes = scenes_of(hdf5(X=ROWS, Y=[1, 2, np.nan, 1, 2, 2], Z=DAYS))
    assert list(scenes.labels("kind")) == ["1", "2", None, "1", "2", "2"]


FAULTS = {
    "length": ({"Y": NUMBERS[:5]}, {}, r"set.h5:Y has shape \(5,\), but set.h5 has 6 rows"),
    "scenes last": ({"X": ROWS.T}, {}, "has 32 rows.*--axes"),
    "square": ({"X": ROWS[:, :6]}, {}, "which axis counts the scenes"),
    "one stream": ({"X": ROWS[0]}, {}, "no rows for --column"),
    "two hot": ({"Y": np.eye(6) + np.eye(6, k=4)}, {}, "set.h5:Y, row 0 has 6 values that are not one-hot"),
    "none hot": ({"Y": np.eye(6)[:, :4]}, {}, "set.h5:Y, row 4 has 4 values that are not one-hot"),
    "complex": ({"Y": ROWS[:, 0]}, {}, "not numbers or text"),
    "no group": ({"Z": [1, 1, 1, np.nan, 2, 2]}, {}, "set.h5:Z, row 3: group is empty"),
    "no array": ({}, {"kind": "W"}, "no variable 'W'; it holds X, Y, Z"),
    "no file": ({}, {"kind": "y.npy"}, "y.npy is not a file"),
    "split": ({}, {"split": "Z"}, "set.h5:Z, row 0: split must be train or dev"),
    "leak": ({}, {"recording": "Y"}, "row 3.*A recording belongs to one group"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_array_is_named(fault):
    arrays, columns, cause = FAULTS[fault]
    with pytest.raises(CaptureError, match=cause):
        scenes_of(hdf5(**{"X": ROWS, "Y": NUMBERS, "Z": DAYS, **arrays}), columns)


def test_labels_that_only_matlab_or_pickle_can_read_are_refused():
    with pytest.raises(CaptureError, match="Y is a MATLAB object"):
        scenes_of(matlab_73("categorical"))
    with pytest.raises(CaptureError, match="Y holds pickled Python objects"):
        scenes_of(rec.npz(X=ROWS, Y=np.array(NAMES, object), Z=DAYS))


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("set.h5 --column kind=Y", 3, "with --column group=ARRAY"),
        ("set.h5 --column kind=Y --column grup=Z", 2, "Did you mean 'group'?"),
        ("set.h5 --column kind", 2, "as in modulation=Y"),
        ("index.csv --axes scene,sample", 3, "give --column kind=ARRAY"),
        ("index.csv --column kind=Y --column group=Z", 3, "has a column group, and --column gives it too"),
    ],
)
def test_a_column_comes_from_exactly_one_place(line, code, cause):
    write("index.csv", f"path,group\n{hdf5(X=ROWS, Y=NUMBERS, Z=DAYS)},a\n")
    assert cause in emma(f"import {line} --variable X --classify kind --window 32 -o real", code=code).stderr


def test_rows_are_streamed_and_keep_their_labels_across_blocks(monkeypatch):
    monkeypatch.setattr("emma.recordings.rows._BLOCK_VALUES", 50)

    def peak_bytes(count):
        numbers = np.arange(count)
        rows = np.broadcast_to(numbers[:, None] + 1j, (count, 16384)).astype(np.complex64)
        path = hdf5(X=rows, Y=numbers % 7, Z=numbers % 2)
        tracemalloc.start()
        scenes = scenes_of(path, window=16384)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        for n in range(0, count, 37):
            assert (scenes.iq(n)[0, 0, -1], scenes.labels("kind")[n]) == (n, str(n % 7))
        return peak

    assert 1.2 * peak_bytes(70) > peak_bytes(210)
