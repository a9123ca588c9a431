"""The sets that the user gets from their makers, in files laid out as the makers' own code writes them."""

import hashlib
import json
import os
import pickle
import shutil
from collections import Counter
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest

from emma.datasets import EMMADataset, get_catalog
from emma.errors import CaptureError
from emma.primitives import Split
from emma.recordings.catalog import scenes as sampling
from emma.recordings.catalog.pickles import load_plain
from support import brief_fits, emma, emma_json, write

MODULATIONS_2016 = (
    "BPSK",
    "QPSK",
    "8PSK",
    "PAM4",
    "QAM16",
    "QAM64",
    "GFSK",
    "CPFSK",
    "WBFM",
    "AM-DSB",
    "AM-SSB",
)
RML_2016, RML_2018, ORACLE = "RML2016.10a_dict.pkl", "GOLD_XYZ_OSC.0001_1024.hdf5", "KRI-16Devices-RawData"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def found(release, *columns):
    """From each scene's samples, as the bytes of (I or Q, sample), to its cells in `columns`."""
    scenes = EMMADataset(release, split="all")
    splits = np.where(scenes.in_split(Split.TRAIN), "train", "dev")
    cells = zip(
        *((splits if name == "split" else scenes.column(name)).tolist() for name in columns), strict=True
    )
    result = {scenes.iq(row).tobytes(): own for row, own in enumerate(cells)}
    assert len(result) == len(scenes)
    return result


def key(planes):
    return np.ascontiguousarray(planes, np.float32).tobytes()


def python_2_pickle(dataset):
    """What cPickle.dump writes for a dictionary of float32 arrays: protocol 0, with bytes as `str`."""
    text = "(d"
    for (modulation, snr), array in dataset.items():
        shape = "".join(f"I{size}\n" for size in array.shape)
        text += (
            f"(S'{modulation}'\nI{snr}\ntcnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
            f"(I1\n({shape}tcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
            f"I00\nS{repr(array.tobytes())[1:]}\ntbs"
        )
    return f"{text}.".encode()


def radioml_2016(count=2):
    keys = list(product(MODULATIONS_2016, range(-20, 20, 2)))
    return dict(zip(keys, noise(len(keys), count, 2, 128), strict=True))


def radioml_2018(path=RML_2018, columns=(0, 3, 23), count=10, order=slice(None)):
    cells = np.repeat(list(product(columns, (-20, 30))), count, axis=0)[order]
    samples = noise(len(cells), 1024, 2)[order]
    with h5py.File(path, "w") as file:
        file.update(X=samples, Y=np.eye(24, dtype=np.int64)[cells[:, 0]], Z=cells[:, 1:])
    return samples, cells


def wisig(path="ManySig.pkl", days=("2021_03_01", "2021_03_08"), equalized=(0, 1)):
    dataset = {
        "tx_list": ["14-10", "14-7"],
        "rx_list": ["1-1", "1-19", "14-7"],
        "capture_date_list": list(days),
        "equalized_list": list(equalized),
        "max_sig": 4,
    }
    packets = noise(2, 3, len(days), len(equalized), 4, 256, 2).astype(float)
    dataset["data"] = [[[list(day) for day in receiver] for receiver in sender] for sender in packets]
    dataset["data"][1][2][0] = [np.zeros((0, 256, 2)) for _ in equalized]
    Path(path).write_bytes(pickle.dumps(dataset, 3))
    return dataset


def oracle(width="<f8", distances=("2ft", "62ft")):
    expected = {}
    for seed, (serial, distance, run) in enumerate(product(("3123D7B", "3124E4A"), distances, (1, 2))):
        path, samples = (
            Path(ORACLE, distance, f"WiFi_air_X310_{serial}_{distance}_run{run}"),
            noise(700, 2, seed=seed),
        )
        metadata = {
            "global": {"core:datatype": "cf32", "core:sample_rate": 5e6, "core:version": "0.02"},
            "captures": [{"core:sample_start": 0, "frequency": 2450000000}],
            "annotations": [{"core:sample_start": 0, "core:sample_count": len(samples)}],
        }
        write(f"{path}.sigmf-meta", json.dumps({"data_file": f"/media/{path}", "_metadata": metadata}))
        samples.astype(width).tofile(f"{path}.sigmf-data")
        expected |= {key(window.T): (serial, distance) for window in samples[:640].reshape(5, 128, 2)}
    return expected


def refusal(name, source, code=3, options=""):
    text = emma(f"catalog get {name} --from {source} {options} -o real", code=code).stderr
    assert not Path("real").exists()
    return text


def test_radioml_2016_is_read_from_python_2s_pickle():
    dataset = radioml_2016()
    Path("renamed").write_bytes(data := python_2_pickle(dataset))
    assert np.array_equal(pickle.loads(data, encoding="latin1")["WBFM", 4], dataset["WBFM", 4])
    result = emma("catalog get radioml-2016 --from renamed -o real")
    assert (
        "in-distribution" in result.stdout and "440 examples, and the makers' file 220,000" in result.stderr
    )
    assert found("real", "label__modulation", "snr_db", "split") == {
        key(example): (modulation.lower(), snr, split)
        for (modulation, snr), examples in dataset.items()
        for example, split in zip(examples, ("train", "dev"), strict=True)
    }
    assert EMMADataset("real", split="dev").entry.capture.file_hashes == [
        f"sha256:{hashlib.sha256(data).hexdigest()}"
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cells: {key: cells[key] for key in cells if key[0] != "AM-SSB"}, "for AM-SSB at -20 dB"),
        (lambda cells: cells | {("BPSK", 0): noise(3, 2, 128)}, "differ in their numbers"),
        (lambda cells: cells | {("BPSK", 0): noise(2, 128, 2)}, "for BPSK at 0 dB"),
        (lambda cells: cells | {("OOK", 0): noise(2, 2, 128)}, "221 pairs"),
        (lambda cells: list(cells), "no dictionary"),
    ],
    ids=["2016.10b", "2016.04c", "transposed", "extended", "list"],
)
def test_a_relative_of_radioml_2016_is_refused(change, cause):
    Path(RML_2016).write_bytes(pickle.dumps(change(radioml_2016())))
    assert cause in refusal("radioml-2016", RML_2016)


@pytest.mark.parametrize("order", [slice(None), np.random.default_rng(0).permutation(60)])
def test_radioml_2018_takes_the_papers_order_of_classes_and_not_that_of_classes_txt(order):
    samples, cells = radioml_2018(order=order)
    write("classes.txt", "classes = ['32PSK', '16APSK', '32QAM', 'FM']")
    names = {0: "ook", 3: "bpsk", 23: "oqpsk"}
    release = get_catalog("radioml-2018", "real", RML_2018)
    assert found(release, "label__modulation", "snr_db") == {
        key(example.T): (names[column], snr) for example, (column, snr) in zip(samples, cells, strict=True)
    }
    sizes = Counter(found(release, "split", "label__modulation", "snr_db").values())
    assert {(split, size) for (split, *_), size in sizes.items()} == {("train", 8), ("dev", 2)}


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("X", noise(60, 2, 1024), "no array X"),
        ("Y", np.zeros((60, 24)), "row 0 of Y"),
        ("Y", np.eye(24)[[0] * 59], "each of the 60 rows"),
        ("Z", np.full((60, 1), np.nan), "even SNRs"),
    ],
)
def test_another_hdf5_layout_is_refused(name, values, cause):
    radioml_2018()
    with h5py.File(RML_2018, "a") as file:
        del file[name]
        file[name] = values
    assert cause in refusal("radioml-2018", RML_2018)


def test_a_file_of_another_entry_a_cut_one_and_an_archive_are_refused():
    wisig(), radioml_2018()
    assert "not RadioML 2016.10a" in refusal("radioml-2016", "ManySig.pkl")
    assert "does not open as HDF5" in refusal("radioml-2018", "ManySig.pkl")
    assert "not named like ORACLE's" in refusal("oracle", RML_2018)
    assert "cannot be read as a pickle" in refusal("wisig", RML_2018)
    assert "Unpack it" in refusal("wisig", write("ManySig.pkl.zip", "PK"))
    assert "Give one with --from" in refusal(
        "wisig", "ManySig.pkl", 2, f"--from {shutil.copy('ManySig.pkl', 'b')}"
    )
    for name, path in (("wisig", "ManySig.pkl"), ("radioml-2018", RML_2018)):
        os.truncate(path, 50_000)
        assert "unpacked and whole" in refusal(name, path)


@pytest.mark.parametrize(
    ("days", "equalized", "axes"), [("ab", (0, 1), ["receiver", "day"]), ("a", (1, 0), ["receiver"])]
)
def test_wisig_gives_the_packets_that_are_not_equalized(days, equalized, axes):
    dataset = wisig(days=days, equalized=equalized)
    release = get_catalog("wisig", "real", ["ManySig.pkl"])
    expected = {
        key(packet.T): (dataset["tx_list"][tx], dataset["rx_list"][rx], days[day])[: 1 + len(axes)]
        for tx, rx, day in np.ndindex(2, 3, len(days))
        for packet in dataset["data"][tx][rx][day][equalized.index(0)]
    }
    assert found(release, "label__transmitter", *(f"group__{axis}" for axis in axes)) == expected
    assert release.task("E-ID-FP").ood_axis == "receiver" and set(release.plan("E-ID-FP").folds) == set(axes)


def test_wisig_with_equalized_packets_alone_is_refused():
    wisig(equalized=[1])
    assert "equalized_list has no 0" in refusal("wisig", "ManySig.pkl")


@pytest.mark.parametrize("width", ["<f8", "<f4"])
def test_oracle_is_read_at_its_true_width_though_it_says_cf32(width):
    expected = oracle(width)
    release = get_catalog("oracle", "real", ORACLE)
    assert found(release, "label__transmitter", "group__distance") == expected
    assert release.plan("E-ID-FP").folds == {"distance": ["2ft", "62ft"]}


def test_a_damaged_or_partial_oracle_is_refused():
    oracle()
    assert "at one distance" in refusal("oracle", f"{ORACLE}/2ft")
    assert "the same recording" in refusal(
        "oracle", ORACLE, options=f"--from {shutil.copytree(ORACLE, 'copy')}"
    )
    path = next(Path(ORACLE).rglob("*.sigmf-data"))
    os.truncate(path, 1600)
    assert "has 1,600 bytes, and its 700 samples take 11,200" in refusal("oracle", ORACLE)
    path.with_suffix(".sigmf-meta").write_text("[]")
    assert "is not ORACLE's metadata" in refusal("oracle", ORACLE)


def test_a_subsample_is_even_stated_and_repeatable_and_all_takes_the_rest(monkeypatch):
    monkeypatch.setattr(sampling, "SUBSAMPLE_SCENES", 24)
    expected = oracle()
    assert (
        "24 of 40 examples: up to 3 for each recording, with seed 0"
        in emma(f"catalog get oracle --from {ORACLE} -o a").stdout
    )
    some = found("a", "label__transmitter", "group__distance")
    assert some.items() < expected.items() and set(Counter(some.values()).values()) == {6}
    sql = "SELECT DISTINCT metadata->>'$.scene.start' AS start FROM scenes"
    assert len(emma_json("query {} a", sql)) == 5  # Not merely each file's first windows.
    shutil.move(ORACLE, "moved")
    again = get_catalog("oracle", "b", ["moved/62ft", "moved/2ft"])
    assert again.content_hash == EMMADataset("a").release.content_hash
    emma("catalog get oracle --from moved --all -o c")
    assert found("c", "label__transmitter", "group__distance") == expected
    assert EMMADataset("c").entry.capture.subsample is None
    monkeypatch.setattr(sampling, "MAX_SCENES", 39)
    assert "40 scenes, past a dataset's limit of 39" in refusal("oracle", "moved", options="--all")


@brief_fits()
def test_several_sets_make_one_release_that_runs_to_a_rescored_row():
    wisig(), oracle(), radioml_2018()
    emma(
        f"catalog get wisig oracle radioml-2018 --from {ORACLE} --from ManySig.pkl --from {RML_2018} -o real"
    )
    emma("verify real")
    run = emma_json("eval --data real --backbone classical --option features=spectrum -o run")
    results = run["scores"]["results"]
    assert {task: set(result["folds"]) for task, result in results.items()} == {
        "E-ID-AMC": {"all"},
        "E-ID-FP": {"2ft", "62ft"},
        "E-ID-FP@wisig": {"1-1", "1-19", "14-7"},
    }
    emma("write run -o bundles")
    emma("submit bundles --name m --submitter s -o submission --data real --board board")
    emma("rescore submission --data real --board board --by bo -o audit")


@pytest.mark.parametrize("protocol", range(6))
def test_plain_containers_and_arrays_open_in_every_protocol(protocol):
    values = noise(2, 3, 4)
    arrays = [
        values,
        values.T,
        values.transpose(1, 0, 2),
        values.astype(">f8"),
        np.zeros((0, 2)),
        values * 1j,
    ]
    plain = {("a", 1): [None, 2.5, b"\xff", np.int64(3), np.str_("name")]}
    Path("file").write_bytes(pickle.dumps((plain, arrays), protocol))
    own_plain, own_arrays = load_plain(Path("file"))
    assert own_plain == plain
    assert all(np.array_equal(own, array) for own, array in zip(own_arrays, arrays, strict=True))


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "content",
    [
        Call(os.mkdir, "ran"),
        Call(np.save, "ran", 1),
        Call(np.ndarray, (1,), "O"),
        np.array([None], object),
        np.zeros(1, [("field", object)]),
        Path("ran"),
    ],
    ids=["mkdir", "save", "ndarray", "objects", "record", "path"],
)
def test_anything_else_in_a_pickle_is_refused_and_never_runs(content):
    Path("file").write_bytes(pickle.dumps({"data": [content]}))
    with pytest.raises(CaptureError, match="Nothing in it was run"):
        load_plain(Path("file"))
    assert os.listdir() == ["file"]
