"""Six seconds of an Intel 5300's channel estimates at three antennas, while a person moves or keeps still.

The labels are the makers' eleven activities. A scene is 120 packets of all 30 subcarriers, with the first
antenna's phase removed. A recording is one repeat, and ten are drawn for each person, room and activity.
Lying and sitting were each cut from one long recording for each person and room, which stays in one split.
The files are among those of `wifi-activity`.

The set cannot tell you that a model sees motion, because every person used the same two rooms, and the static
channel gives away a posture. The check tells only three kinds of motion apart. Repeats were recorded back to
back, which widens the OOD gap.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emma.metrics.base import Array
from emma.recordings.catalog.archives import wifi_activity
from emma.recordings.catalog.dataset import Classes, Dataset, Task
from emma.recordings.catalog.scenes import Sampler, dealt, each_file, times, unit
from emma.recordings.catalog.sources import Row

_FIRST, _FRAMES = 40, 120
"""A file has 200 packets, and a single movement starts near their middle."""
_REPEATS = Sampler(quota=10, statement=None)


def _scene(path: Path, rows: Sequence[Row]) -> Array:
    from scipy.io import loadmat

    estimates = loadmat(path)["csi"].swapaxes(1, 2)[None, :, _FIRST : _FIRST + _FRAMES]
    # The cards share no clock, so each packet has a random phase, which is the same at all antennas.
    return times(estimates, unit(estimates[:, :1]).conj())


def _derive(root: Path) -> list[dict[str, Any]]:
    sessions = defaultdict(list)
    for row in wifi_activity.derive(root):
        sessions[f"{row['person']} {row['room']} {row['activity']}"].append(row)
    chosen = [rows[place] for name, rows in sessions.items() for place in _REPEATS.choose(len(rows), name)]
    return dealt(chosen, "person", "activity", "room")


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """How fast the channel changes, and when."""
    level = np.abs(scenes)
    level /= np.linalg.norm(level, axis=(1, 3), keepdims=True)
    change = np.abs(np.diff(level, axis=2)).mean(axis=(1, 3))
    still = np.isin(labels["activity"], ["lie", "sit"])
    steady = np.isin(labels["activity"], ["walk", "run", "wave", "jump"])
    moving, single = change.mean(axis=1), ~still & ~steady
    peaked = change[:, 50:90].mean(axis=1) / moving
    return (
        f"AUROC {np.mean(moving[~still, None] > moving[still]):.2f} for moving against keeping still; "
        f"{np.mean(peaked[single, None] > peaked[steady]):.2f} for one movement in mid-scene against "
        "repeated ones"
    )


DATASET = Dataset(
    "wifi-motion",
    summary="Whole Wi-Fi channel estimates over six seconds, by which of eleven things a person does",
    source=wifi_activity.DATASET.source,
    credit=wifi_activity.DATASET.credit,
    licence=wifi_activity.DATASET.licence,
    holds_out="Each of five people.",
    tasks=[
        Task(
            "WIFI-MOTION",
            "Wi-Fi activity from frames",
            Classes("activity"),
            hold_out=["person"],
            about="Name which of eleven things a person does, from six seconds of Wi-Fi channel estimates.",
        )
    ],
    read=each_file(_scene, "matlab"),
    window=_FRAMES,
    frames={"bins": 30, "bin_kind": "subcarrier", "frame_rate_hz": 20},
    archive="wifi",
    split_at_random=True,
    signal="channel",
    derive=_derive,
    check=_check,
)
