"""Arrays of frames, and positions."""

import json
from itertools import permutations
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import io

from capture_files import frames_of, source_of
from emma.datasets import Release
from emma.primitives import Split
from emma.recordings.windows import blocks, labelled
from support import emma, write

AXES = ("scene", "antenna", "frame", "bin")
DELAY, DOPPLER, ANGLE = 3, 2, 1
"""In cycles over the 16 bins, the 8 frames and the 4 antennas."""
POINTS = np.array([[0.5, 1], [1.5, 2], [2.25, -3], [4, 1e-3], [1.125, 0], [7, 8]])
LOCATE = "--variable x --column xy=xy --column group=day --locate xy -o data"


def one_path():
    scene, antenna, frame, subcarrier = np.ogrid[1:7, :4, :8, :16]
    cycles = ANGLE * antenna / 4 + DOPPLER * frame / 8 - DELAY * subcarrier / 16
    return (scene * np.exp(2j * np.pi * cycles)).astype(np.complex64)


def saved(values, name="set.npz", **more):
    arrays = {"x": values, "xy": POINTS, "day": np.arange(6) % 2, **more}
    if name.endswith(".npz"):
        np.savez(name, **arrays)
    elif name.endswith(".mat"):
        io.savemat(name, arrays)
    else:
        with h5py.File(name, "w") as file:
            file.update(arrays)
    return name


def imported(values, axes="scene,antenna,frame,bin", options="", code=0):
    return emma(f"import {saved(values)} --axes {axes} {LOCATE} {options}", code=code)


def positions(label="xy", folder="data"):
    release = Release.open(folder)
    (cells,) = release.columns(release.manifest.datasets[0].dataset_id, Split.DEV, [f"label__{label}"])
    return sorted(json.loads(cell) for cell in cells)


@pytest.mark.parametrize("name", ["set.npz", "set.mat", "set.h5"])
def test_every_order_of_axes_gives_the_same_frames(name):
    for order in permutations(range(4)):
        saved(one_path().transpose(order), name)
        source = source_of(name, variable="x", axes=",".join(AXES[axis] for axis in order))
        planes = np.concatenate([windows for _, _, windows in blocks(source, labelled(source, {}), 128)])
        assert np.array_equal(planes[:, :, 0] + 1j * planes[:, :, 1], one_path().reshape(6, 4, 128))


PEAKS = """
import torch

class Peaks:
    def encode(self, frames):
        spectrum = torch.fft.ifft(torch.fft.fftn(frames, dim=(0, 1)), dim=2).abs()
        return torch.stack(torch.unravel_index(spectrum.argmax(), spectrum.shape)).float()
"""


@pytest.mark.parametrize(
    ("name", "order"), [("set.npz", (0, 1, 2, 3)), ("set.mat", (3, 2, 1, 0)), ("set.h5", (2, 0, 3, 1))]
)
def test_a_model_finds_the_paths_angle_doppler_and_delay_on_its_axes(name, order):
    write("peaks.py", PEAKS)
    saved(one_path().transpose(order), name)
    emma(f"import {name} --axes {','.join(AXES[axis] for axis in order)} {LOCATE}")
    emma("embed --data data --backbone peaks.py:Peaks --input layout=frames -o features")
    rows = pq.read_table("features/set.parquet")["embedding"].to_pylist()
    assert rows == [[ANGLE, DOPPLER, DELAY]] * 6


def test_a_release_states_its_axes_and_keeps_scenes_whole():
    imported(one_path(), options="--bins delay --bin-spacing 1e-9 --frame-rate 50")
    axes = Release.open("data").entry("set").frames
    assert (axes.frames, axes.bins, axes.bin_kind) == (8, 16, "delay")
    assert (axes.bin_spacing, axes.frame_rate_hz, axes.amplitudes_only) == (1e-9, 50, False)
    assert np.array_equal(frames_of("data"), one_path())
    assert positions() == sorted(POINTS.tolist())


def test_the_window_counts_frames():
    imported(one_path(), options="--window 3")
    halves = one_path()[:, :, :6].reshape(6, 4, 2, 3, 16).swapaxes(1, 2)
    assert np.array_equal(frames_of("data"), halves.reshape(12, 4, 3, 16))


def test_an_iq_axis_and_missing_axes():
    values = one_path()[:, 0, 0]
    imported(np.stack([values.real, values.imag], axis=1), "scene,iq,bin")
    assert np.array_equal(frames_of("data"), values[:, None, None])


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "f4"])
def test_amplitudes_keep_their_values(dtype):
    values = np.random.default_rng(0).integers(0, 120, (6, 2, 8, 16))
    imported(values.astype(dtype))
    assert Release.open("data").entry("set").frames.amplitudes_only
    assert np.array_equal(frames_of("data"), values)


@pytest.mark.parametrize(
    ("change", "axes", "options", "words"),
    [
        (np.array, "scene,frame,bin", "", "has 4 axes, of shape (6, 4, 8, 16), and --axes names 3"),
        (np.array, "scene,antenna,frame,bin,iq", "", "--axes names 5: scene,antenna,frame,bin,iq"),
        (np.array, "scene,antenna,frame,sample", "", "Name each once: bin"),
        (np.array, "scene,iq,frame,bin", "", "complex ones none"),
        (np.real, "scene,antenna,frame,bin", "", "negative values are no amplitudes"),
        (np.abs, "scene,antenna,frame,bin", "--bins subcarrier --detrend-phase", "needs complex values"),
        (np.array, "scene,antenna,frame,bin", "--bins range --detrend-phase", "--bins subcarrier"),
        (np.array, "scene,antenna,frame,bin", "--bin-spacing 2", "takes its unit from --bins"),
        (np.array, "scene,antenna,frame,bin", "--frame-rate inf", "above 0"),
        (np.array, "scene,antenna,frame,bin", "--window 9", "0 windows of 9 frames"),
        (lambda x: x[:, 0], "scene,antenna,sample", "--bins range", "--bins is for frames"),
        (lambda x: abs(x[:, 0]), "scene,antenna,sample", "", "real arrays need an iq axis"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(change, axes, options, words):
    assert words in " ".join(imported(change(one_path()), axes, options, code=(2, 3)).output.split())


def test_detrending_removes_each_frames_offsets_and_keeps_the_antennas_apart():
    phase, slope = np.random.default_rng(0).uniform(-3, 3, (2, 6, 1, 8, 1))
    values = one_path() * np.exp(1j * (phase + slope * np.arange(16)))
    imported(values.astype("c8"), options="--bins subcarrier --detrend-phase")
    assert Release.open("data").entry("set").frames.phase_detrended
    assert np.allclose(frames_of("data"), one_path()[:, :, :1, :1], atol=1e-4)


def listed(header, cells, delimiter=","):
    lines = [delimiter.join(["path", "group", header])]
    for number, cell in enumerate(cells):
        np.save(f"{number}.npy", one_path()[number])
        lines.append(delimiter.join([f"{number}.npy", "ab"[number % 2], cell]))
    Path("index.csv").write_text("\n".join(lines))
    return "import index.csv --axes antenna,frame,bin -o data --locate"


@pytest.mark.parametrize(
    ("header", "cells", "delimiter"),
    [
        ("xy", ["1.5 2.0", '"[-3.125, 4]"', '"(5, 6)"', '"7.0,8.25"'], ","),
        ("xy", ["1,5 2,0", '"-3,125; 4"', "[5 6]", "7 8,25"], ";"),
        ("x,y", ["1.5,2", "-3.125,4", "5,6", "7,8.25"], ","),
        ("x;y", ["1,5;2", "-3,125;4", "5;6", "7;8,25"], ";"),
    ],
)
def test_an_index_holds_a_position_in_one_cell_or_several(header, cells, delimiter):
    emma(f"{listed(header, cells, delimiter)} {header.replace(';', ',')}")
    assert positions(header.replace(delimiter, "_")) == [[-3.125, 4], [1.5, 2], [5, 6], [7, 8.25]]


@pytest.mark.parametrize(
    ("header", "cells", "option", "words"),
    [
        ("x;y", ["1,5;2", "3,5;4"], "x", "is one number"),
        ("x;y", ["1,5;2", "3,5;"], "x,y", "index.csv:3"),
        ("x;y", ["1,5;2", "3,5;4"], "x,z", "has no column z"),
        ("xy", ["1 2", "1 2 3 4"], "xy", "two or three"),
    ],
)
def test_half_a_position_is_refused(header, cells, option, words):
    assert words in emma(f"{listed(header, cells, ';')} {option}", code=(2, 3)).output


def test_three_arrays_make_one_position():
    saved(one_path(), a=POINTS[:, 0], b=POINTS[:, 1], c=np.arange(6))
    columns = "--column x=a --column y=b --column z=c --column group=day"
    emma(f"import set.npz --variable x --axes {','.join(AXES)} {columns} --locate x,y,z -o data")
    assert positions("x_y_z") == sorted(np.c_[POINTS, range(6)].tolist())


def test_sigmf_brings_frames_and_positions_back():
    values = np.random.default_rng(0).normal(size=(6, 2, 8, 16, 2)).astype("f4")
    imported(values, "scene,antenna,frame,bin,iq", "--bins subcarrier --frame-rate 50 --detrend-phase")
    emma("export data -o sigmf")
    emma("import sigmf/index.csv --locate xy --name set -o back")

    def scenes(folder):
        (cells,) = Release.open(folder).columns("set", Split.DEV, ["label__xy"])
        return {cell: frames.tobytes() for cell, frames in zip(cells, frames_of(folder), strict=True)}

    assert scenes("back") == scenes("data")
    assert Release.open("back").entry("set").frames == Release.open("data").entry("set").frames


def test_hugging_face_gets_frames_on_their_axes():
    imported(one_path(), options="--frame-rate 50")
    emma("export data --format huggingface --licence mit -o hub")
    table = pq.read_table("hub/set/dev-00000.parquet")
    planes = np.array(table["iq"].to_pylist(), "f4")
    assert np.array_equal(planes[:, :, 0] + 1j * planes[:, :, 1], one_path())
    assert [json.loads(cell) for cell in table["label__xy"].to_pylist()] == POINTS.tolist()
    assert "array4_d" in Path("hub/README.md").read_text()
    imported(planes, "scene,antenna,iq,frame,bin")
    assert np.array_equal(frames_of("data"), one_path())
