"""Replies of a UHF RFID tag at a reader's two antennas, from 18 or 19 places at each of three distances.

The label is the angle from broadside, up to 16 degrees, from the makers' offset and distance. A scene is 32
successive reads at each antenna, as phasors of the reported level and phase. Their common phase would name
the place, so EMMA turns it at random. A recording is one place, with all its repeats on four channels. Each
antenna hears its own echo, so `context` states twice the true spacing.

The set cannot tell you about waveforms, or about angles in free space. The antennas take turns, and on one
side of broadside their phase difference hardly changes, so the ratio of their levels matters too.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emma.hashing import derive_seed
from emma.metrics.base import Array
from emma.recordings.catalog.dataset import Dataset, Numbers, Task
from emma.recordings.catalog.scenes import SEED, angle_fit, dealt, each_file
from emma.recordings.catalog.sources import Git, Row

_SCENES, _READS = 2, 32
_TAG = "000233b2ddd9014000000000"
"""The one that the makers move. Another stays where it is."""
_CARRIER_HZ, _SPACING_M = 866.6e6, 0.287
_WAVELENGTH_M = 299_792_458 / _CARRIER_HZ
_STEPS, _WEAKEST_DBM = 4096, -100
_CIRCLE = np.round(2**12 * np.exp(2j * np.pi * np.arange(_STEPS) / _STEPS))
_LEVELS = np.round(2**8 * 10 ** (np.arange(200) / 40))
"""Amplitudes in steps of half a decibel, from the weakest."""


def on_circle(turns: Array) -> Array:
    """The whole-numbered phasor that is nearest to each of these fractions of a turn."""
    return np.asarray(_CIRCLE[np.round(turns * _STEPS).astype(int) % _STEPS])


def phasors(level_dbm: Array, turns: Array) -> Array:
    """An RFID reader's reports as complex values. They are whole numbers, so every CPU gives the same."""
    return np.asarray(_LEVELS[np.round(2 * (level_dbm - _WEAKEST_DBM)).astype(int)] * on_circle(turns))


def _reads(path: Path) -> Array:
    """The level in dBm and the phase in degrees, by scene, antenna and read."""
    lines = [line.split(",\t") for line in path.read_text("ascii").splitlines() if _TAG in line]
    # In EMMA's arrays, the later antenna leads at a positive angle.
    antennas = [[cells[2:4] for cells in lines if cells[16] == antenna] for antenna in "21"]
    scenes = min(_SCENES, min(map(len, antennas)) // _READS)
    reads = np.array([own[: scenes * _READS] for own in antennas], float)
    return reads.reshape(2, scenes, _READS, 2).transpose(3, 1, 0, 2)


def _scenes(path: Path, rows: Sequence[Row]) -> Array:
    level_dbm, phase_deg = _reads(path)
    steps = [derive_seed(SEED, rows[0]["sha256"], str(scene)) % _STEPS for scene in range(len(phase_deg))]
    return phasors(level_dbm, phase_deg / 360 + np.array(steps)[:, None, None] / _STEPS)


def _derive(root: Path) -> list[dict[str, Any]]:
    def rows() -> Iterator[dict[str, Any]]:
        # The files of data/testing state no place.
        for path in sorted(root.glob("data/2025-07-09/*/*/*/*.csv")):
            _, _, distance_m, _, offset_m = path.stem.split("_")
            if _reads(path).size:
                yield {
                    "path": path,
                    "distance": f"{float(distance_m):.1f}m",
                    "recording": f"{float(distance_m):.1f}m{float(offset_m):+.3f}",
                    "angle_deg": round(math.degrees(math.atan2(float(offset_m), float(distance_m))), 2),
                }

    return dealt(rows(), "distance", "angle_deg")


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """The angle that the phase difference gives in free space."""
    # The measured steps run from -60 to 190 degrees, so they are wrapped at -90.
    step = np.angle(-1j * np.sum(scenes[:, 1] * scenes[:, 0].conj(), axis=1)) + np.pi / 2
    found = np.degrees(np.arcsin(step * _WAVELENGTH_M / (4 * np.pi * _SPACING_M)))
    return angle_fit(found, labels["angle_deg"])


DATASET = Dataset(
    "rfid-angles",
    summary="Replies of a UHF RFID tag at two antennas, by angle",
    source=Git(
        "https://github.com/Wireless-Information-Networking/Bayesian-Enhanced-AoA-Estimator",
        commit="5a71c592092abae8e8ec7ada6df9ebd40e15e610",
    ),
    credit="Recorded by Nedal Martínez Benelmekki (Wireless Information Networking Group, UAB).",
    licence="MIT",
    holds_out="Each of three distances.",
    tasks=[
        Task(
            "RFID-ANGLE",
            "RFID angle",
            Numbers("angle_deg", "degrees"),
            hold_out=["distance"],
            about="Find the angle of an RFID tag from its replies at two antennas.",
        )
    ],
    read=each_file(_scenes, "csv", carrier_hz=_CARRIER_HZ),
    window=_READS,
    array={"geometry": "linear", "spacing_wavelengths": round(2 * _SPACING_M / _WAVELENGTH_M, 3)},
    archive="rfid-angles",
    split_at_random=True,
    signal="channel",
    derive=_derive,
    check=_check,
)
