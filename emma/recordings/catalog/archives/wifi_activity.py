"""Ten seconds of an Intel 5300's channel estimates at three antennas, while a person moves or keeps still.

The labels are the makers'. Their check tells only three kinds of motion apart, and not sitting down from
standing up. A scene is 200 packets of four subcarriers, one after the other, with the first antenna's phase
removed. Lying and sitting were cut from one recording for each person and room, which stays whole. Files that
share a packet are left out, and so are twenty falls that may be two people's.

The set cannot tell you that a model sees motion. A new room costs far more than a new person, so heads
probably use the static channel. Repeats were recorded back to back, which widens the OOD gap and narrows the
interval. Train is the first half of each session, so the test of memorization leaves the set out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emma.metrics.base import Array
from emma.recordings.catalog.dataset import Classes, Dataset, Task
from emma.recordings.catalog.scenes import each_file, in_turn, times, unit
from emma.recordings.catalog.sources import Git, Row

_SUBCARRIERS, _PACKETS = [3, 11, 18, 26], 200
_ACTIVITIES = "lie sit run walk pick_up wave jump squat sit_down stand_up fall".split()  # noqa: SIM905
_SLICED = ("lie", "sit")
"""A session of these is one recording, which the makers cut into files."""


def _scene(path: Path, rows: Sequence[Row]) -> Array:
    from scipy.io import loadmat

    estimates = loadmat(path)["csi"][:, _SUBCARRIERS].reshape(1, 3, -1)
    # The cards share no clock, so each packet has a random phase, which is the same at all antennas.
    return times(estimates, unit(estimates[:, :1]).conj())


def derive(root: Path) -> Iterator[dict[str, Any]]:
    from scipy.io import loadmat

    sessions, packets, owners = defaultdict(list), {}, Counter[bytes]()
    for path in root.glob("Processed Data/*/*/*.mat"):
        person, repeat = re.findall(r"^(\w+)_\D+(\d+)$", path.stem)[0]
        sessions[path.parts[-3], int(path.parent.name), person].append((int(repeat), path))
        packets[path] = {packet.tobytes() for packet in loadmat(path)["csi"].transpose(2, 0, 1)}
        owners.update(packets[path])
    people, rooms = (sorted({key[part] for key in sessions}) for part in (2, 0))
    for (room, number, person), files in sessions.items():
        activity, who = _ACTIVITIES[number - 1], people.index(person) + 1
        # Each person fell ten times in a room. One has twenty there and another none, so whose are they?
        if activity == "fall" and len(files) > 10:
            continue
        for turn, (_, path) in enumerate(sorted(files)):
            if any(owners[packet] > 1 for packet in packets[path]):
                continue
            is_sliced = activity in _SLICED
            half = who + number + rooms.index(room) if is_sliced else 2 * turn // len(files)
            yield {
                "path": path,
                "person": f"person{who}",
                "room": room,
                "split": in_turn(half),
                "recording": f"{room}-{who}-{number}-{0 if is_sliced else turn}",
                "activity": activity,
            }


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """How fast the channel changes."""
    level = np.abs(scenes).reshape(len(scenes), -1, _PACKETS)
    change = np.abs(np.diff(level / np.linalg.norm(level, axis=1, keepdims=True))).mean(axis=1)
    still, steady = np.isin(labels["activity"], ["lie", "sit"]), np.isin(labels["activity"], ["walk", "run"])
    moving, brief = change.mean(axis=1), ~still & ~steady
    peaked = change[:, 70:130].mean(axis=1) / moving
    return (
        f"AUROC {np.mean(moving[steady, None] > moving[still]):.2f} for walking and running against keeping "
        f"still; {np.mean(peaked[brief, None] > peaked[~brief]):.2f} for one movement in mid-scene against "
        "those four"
    )


DATASET = Dataset(
    "wifi-activity",
    summary="Wi-Fi channel estimates over ten seconds, by which of eleven things a person does",
    source=Git(
        "https://github.com/qiang5love1314/CSI-data-for-human-activity-recognition",
        commit="63d39db2a3dcf84a221512b4a260c5d1c302a03a",
    ),
    credit="Recorded and labelled by S. Hu, J. Liu, C. Zhang, X. Zhu and L. Li (MSN 2024).",
    licence="None stated",
    holds_out="Each of five people (ranked), and each of two rooms.",
    tasks=[
        Task(
            "WIFI-ACTIVITY",
            "Wi-Fi activity",
            Classes("activity"),
            hold_out=["person", "room"],
            about="Name which of eleven things a person does, from ten seconds of Wi-Fi channel estimates.",
        )
    ],
    read=each_file(_scene, "matlab", sample_rate_hz=20),
    window=len(_SUBCARRIERS) * _PACKETS,
    archive="wifi",
    signal="channel",
    derive=derive,
    check=_check,
)
