"""Small stand-ins for the repositories of air-1, in the makers' formats, with tables that list them."""

import csv
import hashlib
import json
from itertools import product
from pathlib import Path

import numpy as np
from scipy.io import savemat, wavfile

from emma.recordings.catalog.dataset import Dataset

SIDES = list(product("ab", ("train", "dev"), range(4)))
"""Each file's group, split and kind."""


def _place(repository, name):
    path = Path("makers", repository, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _noise(stream, *shape):
    return stream.normal(size=(*shape, 2)).view(complex)[..., 0]


def _ism(number, group, kind, stream):
    """Pulses of 64, 128, 256 or 512 samples, after 100 samples of silence."""
    time = np.arange(-100, 8192)
    signal = 80 * ((time >= 0) & (time // (64 << kind) % 2 == 0)) * np.exp(0.3j * time)
    path = _place("rtl_433_tests", f"tests/unit/01/gfile{number:03}.data")
    (128 + (signal + _noise(stream, len(time))).view(float)).astype("u1").tofile(path)
    labels = {"protocol": f"p{kind}", "line_code": ("ppm", "pwm")[kind % 2], "width_octaves": 8 + kind}
    return path, {"contributors": group, "starts": "100", **labels}


def _ble(number, group, kind, stream):
    """A plane wave, in packets that each have their own phase and are up to 60 kHz off."""
    row_deg, column_deg = 25 * kind - 40, 30 - 15 * kind
    sines = np.sin(np.radians([row_deg, column_deg]))
    steering = np.exp(2j * np.pi * 0.293 * (np.arange(16) % 4 * sines[0] + np.arange(16) // 4 * sines[1]))
    gains = np.r_[np.ones(8), np.resize(np.r_[np.outer(steering, [1, 0.5]).ravel(), 1], 74)]
    times_us = np.r_[0:8, 9 + 2 * np.arange(74)]
    turns = np.outer(stream.uniform(0.19, 0.31, 160), times_us) + stream.random((160, 1))
    packets = (100 * gains * np.exp(2j * np.pi * turns) + _noise(stream, 160, 82)).view(float).round()
    path = _place("Indoor-3d-Direct-Positioning", f"data/Room/IQ_P{number:02}.json")
    path.write_text("".join(json.dumps({"samples": row}) + "\n" for row in packets.astype(int).tolist()))
    return path, {"room": group, "receiver": f"r{kind % 2}", "row_deg": row_deg, "column_deg": column_deg}


def _wifi(number, group, kind, stream):
    """Subcarrier k has the magnitude k + 1, and antenna n leads the first by n / 2 + kind radians."""
    leads = np.exp(1j * np.array([0, 0.5 + kind, 1 + kind]))
    packets = np.exp(2j * np.pi * stream.random((30, 200))) * (1 + 1e-3 * stream.random(200))
    path = _place("CSI-data-for-human-activity-recognition", f"Processed Data/1/Ada_walk{number:02}.mat")
    savemat(path, {"csi": leads[:, None, None] * np.arange(1, 31)[:, None] * packets})
    return path, {"person": group, "room": f"r{kind // 2}", "recording": number, "activity": f"a{kind % 2}"}


def _ft8(number, group, kind, stream):
    """A tone at 1,047 Hz, and a stronger one at 1,250 Hz, which lies outside the scene's band."""
    time = np.arange(180_000) / 12_000
    audio = (30 << kind) * np.cos(2 * np.pi * 1047 * time) + 300 * np.cos(2 * np.pi * 1250 * time)
    path = _place("ft8_lib", f"test/wav/{number:02}.wav")
    wavfile.write(path, 12_000, (audio + stream.normal(0, 30, len(time))).astype("<i2"))
    return path, {"session": group, "middle": 90_000, "lowest_hz": 1000, "reported_db": 6 * kind}


def _uwb(number, group, kind, stream):
    """One path, at tap 745 plus the kind."""
    taps = stream.integers(-9, 9, (1016, 2))
    taps[745 + kind] = 3000, -4000
    path = _place("uwb-cirs-2018", f"results/{number:02}.log")
    path.write_text("RX OK WInd(0735)\nAccum Len 1016\n" + "".join(f"{i}, {q}\n" for i, q in taps))
    return path, {"anchors": group, "direct_path": ("clear", "blocked")[kind % 2]}


def use_tables(patch, folder):
    """Have the catalogue read the tables in `folder`, in place of those that it ships."""
    patch(
        Dataset,
        "rows",
        lambda self: list(csv.DictReader(Path(folder, f"{self.name}.csv").read_text().splitlines())),
    )


def write_makers():
    """Fill the folders `makers` and `tables`."""
    Path("tables").mkdir()
    sets = {
        "ism-signals": _ism,
        "ism-protocols": _ism,
        "ble-angles": _ble,
        "wifi-activity": _wifi,
        "ft8-snr": _ft8,
        "uwb-path": _uwb,
    }
    for name, write in sets.items():
        rows = []
        for number, (group, split, kind) in enumerate(SIDES):
            if name == "uwb-path" and kind > 1:
                continue
            path, cells = write(number, group, kind, np.random.default_rng(number))
            pin = {"path": "/".join(path.parts[2:]), "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
            rows.append(pin | {"split": split} | cells)
        with Path("tables", f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
