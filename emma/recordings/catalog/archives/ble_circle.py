"""Bluetooth's constant tones at a circle of eight antennas, from four beacons around a square of 12 m.

The label is a beacon's angle from the line through the first and fifth antennas, so front and back count
alike. It follows from the makers' outdoor grid of 21 places. A scene is four packets with four rounds of the
antennas each. EMMA repairs an overflow in the logged phases, and takes out the tone's rotation. A recording
is one beacon at one place.

The set cannot tell you about amplitudes, because only phases were logged, or about rooms. The array's heading
is model-labelled: it lies a quarter turn from the makers' drawing. The beacons of one place can fall in
different splits.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emma.metrics.base import Array
from emma.recordings.catalog.dataset import Dataset, Numbers, Task
from emma.recordings.catalog.scenes import angle_fit, dealt, each_file, times
from emma.recordings.catalog.sources import Git, Row

_SCENES, _PACKETS, _ROUNDS, _ANTENNAS = 12, 4, 4, 8
_BEACONS = {1: (4, 4), 2: (0, 0), 4: (0, 4), 5: (4, 0)}
_SPACING_WAVELENGTHS = 0.371
_TURN = 402
"""The makers call the phases degrees, but they run from -201 to 201, which is 64 to the radian."""
_ADVANCES = 50, 35
"""The usual steps between a slot's three samples. The third is disturbed, and only helps with the repair."""


def _packets(path: Path, beacon: int) -> Array:
    """The logged phases, of shape (packets, slots, 3)."""
    table = np.loadtxt(path, delimiter=",")
    return table[table[:, 1] == beacon, 2:].astype(int).reshape(-1, 37, 3)[:, : _ROUNDS * _ANTENNAS]


def _repaired(logged: Array) -> Array:
    """Phases above 127 were logged 256 too low. Takes the reading of each slot that best fits the tone."""
    added = np.array(list(itertools.product((0, 256), repeat=3)))
    readings = logged[..., None, :] + added
    is_impossible = ((added > 0) & ((readings < 128) | (readings > _TURN // 2))).any(axis=-1)
    errors = np.abs((np.diff(readings) - _ADVANCES + _TURN // 2) % _TURN - _TURN // 2)
    costs = np.where(is_impossible, np.inf, 2 * errors[..., 0] + errors[..., 1])
    return np.asarray(logged + added[costs.argmin(axis=-1)])


def _scenes(path: Path, rows: Sequence[Row]) -> Array:
    # With whole numbers in the table, every product and sum is exact. It has eight steps to a logged unit.
    circle = np.round(2**12 * np.exp(2j * np.pi * np.arange(_ANTENNAS * _TURN) / (_ANTENNAS * _TURN)))
    coarse, scenes = circle[::_ANTENNAS], []
    for row in rows:
        logged = _packets(path, int(row["beacon"]))
        firsts = np.arange(_SCENES) * (len(logged) // _SCENES)
        phases = _repaired(logged[(firsts[:, None] + np.arange(_PACKETS)).ravel()])[..., :2]
        # Every beacon's offset in frequency adds between none and one turn in a round.
        per_round = coarse[(phases[:, _ANTENNAS:] - phases[:, :-_ANTENNAS]) % _TURN].sum(axis=(1, 2))
        turns = times(per_round[:, None], coarse.conj()).real.argmax(axis=1)
        steady = _ANTENNAS * phases - np.outer(turns, np.arange(_ROUNDS * _ANTENNAS))[..., None]
        rounds = circle[steady % len(circle)].reshape(_SCENES, -1, _ANTENNAS, 2)
        scenes.append(rounds.swapaxes(1, 2).reshape(_SCENES, _ANTENNAS, -1))
    return np.concatenate(scenes)


def _links(root: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(root.glob("data/mapSmall_*.csv")):
        x, y = int(path.stem[-3]), int(path.stem[-1])
        for beacon, (beacon_x, beacon_y) in _BEACONS.items():
            if len(_packets(path, beacon)) >= _SCENES * _PACKETS:
                yield {
                    "path": path,
                    "recording": f"x{x}y{y}-b{beacon}",
                    "grid_row": f"y{y}",
                    "beacon": beacon,
                    "angle_deg": round(math.degrees(math.atan2(x - beacon_x, abs(beacon_y - y))), 2),
                }


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """A beamformer."""
    azimuths, radius = np.radians(np.arange(360)), _SPACING_WAVELENGTHS / (2 * np.sin(np.pi / _ANTENNAS))
    steering = np.exp(-2j * np.pi * radius * np.cos(azimuths[:, None] - azimuths[:: 360 // _ANTENNAS]))
    strongest = [np.sum(np.abs(steering @ scene) ** 2, axis=1).argmax() for scene in scenes]
    return angle_fit(np.degrees(np.arcsin(np.sin(azimuths[strongest]))), labels["angle_deg"])


DATASET = Dataset(
    "ble-circle",
    summary="Bluetooth direction-finding tones outdoors at a circle of eight antennas, by angle",
    source=Git(
        "https://github.com/Byongho96/IQ-denoising", commit="e7ce17b5fa61259ddd5c863ef54f9c5dfae429a8"
    ),
    credit="Nuno Paulino; see doi:10.1109/CSNDSP54353.2022.9907908. The repository is a third party's copy.",
    licence="None stated",
    holds_out="Each of the grid's five rows.",
    tasks=[
        Task(
            "BLE-CIRCLE",
            "Bluetooth angle, circular array",
            Numbers("angle_deg", "degrees"),
            hold_out=["grid_row"],
            about="Find the angle from which a Bluetooth tone arrives at a circle of eight antennas.",
        )
    ],
    read=each_file(_scenes, "csv"),
    window=2 * _PACKETS * _ROUNDS,
    array={"geometry": "circular", "spacing_wavelengths": _SPACING_WAVELENGTHS},
    archive="ble-circle",
    split_at_random=True,
    signal="iq",
    derive=lambda root: dealt(_links(root), "grid_row", "angle_deg"),
    check=_check,
)
