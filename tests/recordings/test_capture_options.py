"""An option reaches the files that it applies to, and is refused where there is none."""

from itertools import permutations, product
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile

import capture_files as rec
from capture_files import imported, interleaved, read, samples
from emma.datasets import import_captures
from emma.errors import CaptureError, UsageError
from support import emma, write

SIGNAL, THREE = samples(), samples(3)
FILES = {
    "raw": lambda: rec.raw("rec.cs16", SIGNAL, "<i2"),
    "wav": lambda: rec.wav(SIGNAL, "<i2"),
    "sigmf": lambda: rec.sigmf("rec", SIGNAL),
    "archive": lambda: rec.archive("rec.sigmf.gz", SIGNAL),
    "npy": lambda: rec.npy(SIGNAL),
    "npz": lambda: rec.npz(iq=SIGNAL),
    "mat": lambda: rec.matlab(SIGNAL),
    "h5": lambda: rec.hdf5(SIGNAL),
}
OPTIONS = {
    "datatype": ("cs16", "raw"),
    "variable": ("iq", "npz mat h5"),
    "axes": ("sample,iq", "raw npy npz mat h5"),
    "annotations": (True, "sigmf archive"),
    "columns": ({"snr_db": "snr.npy"}, "npy npz mat h5"),
}


def run(rows, header="", **options):
    write("index.csv", f"path,group,modulation{header}\n" + "\n".join(rows))
    return import_captures("index.csv", "real", "E-ID-AMC", 256, **options)


@pytest.mark.parametrize(
    ("option", "kind"),
    [pair for pair in product(OPTIONS, FILES) if pair[1] not in OPTIONS[pair[0]][1].split()],
)
def test_an_option_that_cannot_apply_is_refused_as_a_flag_and_as_a_cell(option, kind):
    path, value = FILES[kind](), OPTIONS[option][0]
    cause = f"{path} is .*, to which --{option.replace('columns', 'column')} does not apply"
    with pytest.raises(CaptureError, match=cause):
        run([f"{path},a,x"], **{option: value})
    if isinstance(value, str):
        with pytest.raises(CaptureError, match=f"{cause}.*index.csv:2"):
            run([f'{path},a,x,"{value}"'], f",{option}")
    assert not Path("real").exists()


def test_each_option_of_a_mixed_index_goes_to_its_own_files(caplog):
    signals = [samples(seed=seed) for seed in range(4)]
    paths = [
        rec.raw("rec.bin", signals[0], "<i2"),
        rec.wav(signals[1], "<i2"),
        rec.sigmf("rec", signals[2]),
        rec.hdf5(interleaved(signals[3], "<i2").T),
    ]
    options = {"datatype": "cs16", "variable": "iq", "axes": "iq,sample"}
    rows = [f"{path},a,x" for path in paths]
    with pytest.raises(CaptureError, match=r"or also for the raw file rec\.bin"):
        run(rows, **options)
    release = run([rows[0] + ',"sample,iq"', *rows[1:]], ",axes", **options)
    found = {row.tobytes() for row in rec.joined(release).astype(complex).reshape(4, -1)}
    assert found == {signal.tobytes() for signal in signals}
    assert "--axes is not applied to 2 of the files, such as rec.wav" in caplog.text


def test_an_option_that_every_file_overrides_is_refused():
    with pytest.raises(CaptureError, match="--datatype cu8 applies to no file"):
        run([f"{FILES['raw']()},a,x,cs16"], ",datatype", datatype="cu8")
    with pytest.raises(CaptureError, match="--datatype cf32 applies to no file"):
        run(["rec.cs16,a,x", f"{rec.raw('rec.cu8', SIGNAL, 'u1')},b,y"], datatype="cf32")


def test_a_geometry_must_fit_the_antennas():
    assert "one antenna, to which --spacing" in imported(FILES["raw"](), "--spacing 0.5", code=3)[0].stderr
    assert "go with --spacing" in imported("rec.cs16", "--geometry linear", code=2)[0].stderr
    with pytest.raises(CaptureError, match="has 3 antennas, not 4"):
        run([f"{rec.npy(THREE)},a,x"], array={"num_rx": 4})


def test_heads_1_says_that_it_records_no_carrier(caplog):
    run([f"{FILES['raw']()},a,x,9e8"], ",carrier_hz", fitting_recipe="heads-1")
    assert "not told the index's carrier_hz" in caplog.text
    with pytest.raises(UsageError, match="records no carrier"):
        run(["rec.npy,a,x"], columns={"carrier_hz": "hz.npy"}, fitting_recipe="heads-1")


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_raw_file_is_read_along_its_axes(order):
    (interleaved(THREE, "<i2").reshape(-1, 3, 2) // 16).transpose(order).tofile("rec.sc16q11")
    axes = ",".join(("sample", "antenna=3", "iq")[axis] for axis in order)
    assert np.array_equal(read("rec.sc16q11", axes=axes), THREE)


def test_a_raw_file_of_frames_gives_no_window_across_two():
    THREE.astype("<c8").reshape(3, 2, 128).transpose(1, 0, 2).tofile("rec.cf32")
    scenes = read("rec.cf32", 100, axes="scene,antenna=3,sample=128")
    assert np.array_equal(scenes, np.hstack([THREE[:, :100], THREE[:, 128:228]]))


def test_interleaved_raw_wav_and_array_files_are_the_same_antennas():
    signals = [samples(3, seed=seed) for seed in range(3)]
    soundfile.write("rec.wav", interleaved(signals[0], "<i2"), 48_000)
    rec.raw("rec.cs16", signals[1], "<i2")
    rec.npy(interleaved(signals[2], "<i2").reshape(-1, 3, 2))
    rows = [f"rec.{extension},a,x" for extension in ("wav", "cs16", "npy")]
    scenes = rec.joined(run(rows, axes="sample,antenna=3,iq", array={"spacing_wavelengths": 0.5}))
    found = {part.astype(complex).tobytes() for part in np.split(scenes, 3, axis=1)}
    assert found == {signal.tobytes() for signal in signals}


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ("sample,antenna,iq", "how many antennas.*--axes sample,antenna=2,iq"),
        ("nonsense", "unknown axis 'nonsense'"),
        ("sample,antenna=0,iq", "must be a count"),
        ("sample,sample", "sample twice"),
        ("sample,iq=3", "iq is 2 long"),
        ("scene,sample,iq", "sample=1024"),
        ("antenna=3,sample,iq", "do not fill the axes"),
        ("sample=128,iq", "do not fill the axes"),
    ],
)
def test_axes_that_do_not_settle_a_raw_file_are_refused(axes, cause):
    with pytest.raises(CaptureError, match=cause):
        read(FILES["raw"](), axes=axes)


def test_a_stated_size_must_be_an_arrays_own():
    with pytest.raises(CaptureError, match="must say antenna=3, not 2"):
        read(rec.npy(THREE), axes="antenna=2,sample")


def test_layouts_that_need_converting_say_how():
    with h5py.File("rec.h5", "w") as file:
        file["halves"] = np.hstack([THREE.real, THREE.imag])
        for number, row in enumerate(THREE):
            file[f"scenes/{number}"] = row
    with pytest.raises(CaptureError, match="first half plus 1j times its second"):
        read("rec.h5", variable="halves")
    with pytest.raises(CaptureError, match=r"'scenes' is a group of 3 arrays.*numpy\.stack"):
        read("rec.h5", variable="scenes")
    write("set.zarr/zarr.json", "{}")
    assert "does not read Zarr" in imported("set.zarr", code=3)[0].stderr
    assert "does not read Zarr" in emma("import set.zarr --classify x --window 64 -o real", code=3).stderr
