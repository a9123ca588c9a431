"""Bluetooth's constant tones outdoors, at twelve antennas 5 cm apart along the edge of a square.

The label is the azimuth that the maker set, from broadside. A scene is eight packets with four rounds of the
antennas each. The first four antennas form a horizontal side, and the others follow around the square. The
receiver switches between them, so EMMA takes out the tone's rotation, and the samples look simultaneous. A
recording is one log at one angle and height, from one of three sessions.

The set cannot tell you about rooms, other hardware or fine angles, because it has one outdoor link and nine
angles. Packets hop over the band, but `context` states its middle.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emma.metrics.base import Array
from emma.recordings.catalog.dataset import Dataset, Numbers, Task
from emma.recordings.catalog.scenes import angle_fit, dealt, each_file, times
from emma.recordings.catalog.sources import Git, Row

_PACKETS, _ROUNDS, _STEPS = 8, 4, 5760
_SAMPLES, _REFERENCE = 82, 8
"""A whole packet starts with samples of one antenna, 1 us apart. Then come slots 2 us apart, which repeat."""
_ANTENNAS = "205649A8DEC1"
"""The switch's code for each antenna, in order around the square. Two sessions visit each corner twice."""
_SPACING_WAVELENGTHS = 0.407


def _log(path: Path) -> tuple[str, Array]:
    """The antennas of one round, and the whole packets."""
    log = json.loads(path.read_bytes())
    whole = [record["IQ"] for record in log["Records"] if len(record["IQ"]) == _SAMPLES]
    return log["Header"]["Pattern"][1:], np.array(whole, float).view(complex).reshape(-1, _SAMPLES)


def _scenes(path: Path, rows: Sequence[Row]) -> Array:
    pattern, packets = _log(path)
    packets, cycle = packets[: len(packets) // _PACKETS * _PACKETS], len(pattern)
    # With whole numbers in the table, every product and sum is exact.
    back = np.round(2**12 * np.exp(-2j * np.pi * np.arange(_STEPS) / _STEPS))
    reference, slots = packets[:, :_REFERENCE], packets[:, _REFERENCE:]
    per_slot = times(reference[:, 2:], reference[:, :-2].conj()).sum(axis=1, keepdims=True)
    per_round = times(slots[:, cycle:], slots[:, :-cycle].conj()).sum(axis=1, keepdims=True)
    # The reference gives the turn between two slots roughly. A whole round gives it finely, but ambiguously.
    reach = _STEPS // cycle // 2
    near = times(per_slot, back).real.argmax(axis=1, keepdims=True) + np.arange(-reach, reach)
    best = times(per_round, back[near * cycle % _STEPS]).real.argmax(axis=1, keepdims=True)
    places = np.array([pattern.index(code) for code in _ANTENNAS]) + cycle * np.arange(_ROUNDS)[:, None]
    turns = np.take_along_axis(near, best, axis=1) * places.ravel()
    steady = times(slots[:, places.ravel()], back[turns % _STEPS])
    return steady.reshape(-1, _PACKETS * _ROUNDS, len(_ANTENNAS)).swapaxes(1, 2)


def _logs(root: Path) -> Iterator[dict[str, Any]]:
    folder = root / "logs/outdoor"
    listed = re.findall(r"(\d+) deg, (\w+) height - (log_(\S+)_\S+)", (folder / "info.md").read_text("utf-8"))
    for angle_deg, height, name, day in listed:
        path = folder / day / name
        if set(_log(path)[0]) == set(_ANTENNAS):
            yield {"path": path, "recording": path.stem, "height": height, "azimuth_deg": 90 - int(angle_deg)}


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """The phase step along the two horizontal sides."""
    steps = (scenes[:, [1, 2, 3, 8, 7, 6]] * scenes[:, [0, 1, 2, 9, 8, 7]].conj()).sum(axis=(1, 2))
    found = np.degrees(np.arcsin(np.clip(np.angle(steps) / (2 * np.pi * _SPACING_WAVELENGTHS), -1, 1)))
    return angle_fit(found, labels["azimuth_deg"])


DATASET = Dataset(
    "ble-square",
    summary="Bluetooth direction-finding tones outdoors at a square of twelve antennas, by azimuth",
    source=Git(
        "https://github.com/TraitorablePL/BLE_DirectionFinding",
        commit="67abc1ed5bdf1f177cb7ac8a95a59ce37f89c3e6",
    ),
    credit="Recorded by Daniel Stankiewicz.",
    licence="None stated",
    holds_out="Each of three heights.",
    tasks=[
        Task(
            "BLE-SQUARE",
            "Bluetooth angle, square array",
            Numbers("azimuth_deg", "degrees"),
            hold_out=["height"],
            about="Find the azimuth from which a Bluetooth tone arrives at a square of twelve antennas.",
        )
    ],
    read=each_file(_scenes, "json", carrier_hz=2.44e9),
    window=_PACKETS * _ROUNDS,
    archive="ble-square",
    split_at_random=True,
    signal="iq",
    derive=lambda root: dealt(_logs(root), "height", "azimuth_deg"),
    check=_check,
)
