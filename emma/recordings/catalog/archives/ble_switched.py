"""Bluetooth's constant tones at three antennas in a line, which one receiver samples in turn.

The label is the angle that the makers set, in steps of 10 degrees up to 60 on either side. A scene is two
packets, each with ten rounds of the antennas. EMMA takes out the tone's mean rotation, so the samples look
simultaneous. A recording is one angle in one session. In two of the sessions, the sender is SCuM, a chip
without a crystal, whose frequency wanders within a packet.

The set cannot tell you about small differences between models, because it has only 35 recordings. On the
desk, the phases at 40 degrees on either side do not follow the angle.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from emma.metrics.base import Array
from emma.recordings.catalog.archives.ble_angles import turn_between
from emma.recordings.catalog.dataset import Dataset, Numbers, Task
from emma.recordings.catalog.scenes import angle_fit, dealt, each_file, times, unit
from emma.recordings.catalog.sources import Git, Row

_SCENES, _PACKETS, _ROUNDS = 24, 2, 10
_REFERENCE, _CYCLE, _LENGTH = 8, 8, 88
"""Samples are 1 us apart. A packet starts at one antenna, and then stays 2 us at each of four in turn."""
_SETTLED = _REFERENCE + 1 + 2 * np.arange(3)[:, None] + _CYCLE * np.arange(_ROUNDS)
"""The second sample of each stay, at the three antennas that the makers use."""
_FULL_SCALE = 2**11
_CARRIER_HZ, _SPACING_WAVELENGTHS = 2.402e9, 0.3


def _packets(path: Path) -> Array:
    with np.load(path) as file:
        parts = np.stack([file["I_data"], file["Q_data"]], axis=-1)[:, :_LENGTH].astype(float)
    # A few packets were garbled on the serial line.
    parts = parts[np.abs(parts).max(axis=(1, 2)) <= _FULL_SCALE]
    # Some files hold the reference at length 1. Sums are exact once every value is a whole number.
    return np.asarray(np.round(256 * parts).view(complex)[..., 0])


def _turn_per_sample(packets: Array) -> Array:
    """The reference gives it roughly, and the turn over a whole cycle gives the rest."""
    rough = turn_between(packets[:, 1:_REFERENCE], packets[:, : _REFERENCE - 1])
    per_cycle = turn_between(
        *(packets[:, part].reshape(len(packets), -1) for part in (_SETTLED[:, 1:], _SETTLED[:, :-1]))
    )
    rest = reduce(times, [rough.conj()] * _CYCLE, per_cycle)
    for _ in range(3):
        rest = unit(1 + rest)  # This halves the angle.
    return times(rough, rest)


def _scenes(path: Path, rows: Sequence[Row]) -> Array:
    packets = _packets(path)
    count = min(_SCENES, len(packets) // _PACKETS)
    packets = packets[: count * _PACKETS]
    back = list(accumulate([_turn_per_sample(packets).conj()] * _LENGTH, times))
    steady = times(packets, np.stack(back, axis=1))[:, _SETTLED].reshape(
        count, _PACKETS, len(_SETTLED), _ROUNDS
    )
    return steady.swapaxes(1, 2).reshape(count, len(_SETTLED), -1)


def _derive(root: Path) -> list[dict[str, Any]]:
    sessions = {
        "steady-sender": root / "IQ_Raw_data",
        "scum-desk": root.with_name("scum_aoa") / "SCuM_ondesk_experiment",
        "scum-darkroom": root.with_name("scum_aoa") / "SCuM_darkroom_experiment",
    }

    def rows() -> Iterator[dict[str, Any]]:
        for session, folder in sessions.items():
            for path in sorted(folder.glob("*_data.npz")):
                angle = int(path.stem.removesuffix("_data"))
                yield {
                    "path": path,
                    "session": session,
                    "recording": f"{session}{angle:+}",
                    "angle_deg": angle,
                }

    return dealt(rows(), "session", "angle_deg")


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """The angle that the phase step between neighbouring antennas gives."""
    step = np.angle(np.sum(scenes[:, 1:] * scenes[:, :-1].conj(), axis=(1, 2)))
    found = np.degrees(np.arcsin(np.clip(step / (2 * np.pi * _SPACING_WAVELENGTHS), -1, 1)))
    return angle_fit(found, labels["angle_deg"])


DATASET = Dataset(
    "ble-switched",
    summary="Bluetooth direction-finding tones at three switched antennas, by angle",
    source=Git("https://github.com/mu-ji/CHW_AoA", commit="86b22ae9dad77f3441503d9e46a0d50146e45e52"),
    other_sources=[
        Git("https://github.com/mu-ji/scum_aoa", commit="15283b0fd9892977a97080a0b6d24cc8a775827b")
    ],
    credit="Recorded by GitHub user mu-ji.",
    licence="None stated",
    holds_out="Each of three sessions.",
    tasks=[
        Task(
            "BLE-SWITCHED",
            "Bluetooth angle, switched antennas",
            Numbers("angle_deg", "degrees"),
            hold_out=["session"],
            about="Find the angle from which a Bluetooth tone arrives at three antennas in a line.",
        )
    ],
    read=each_file(_scenes, "npz", carrier_hz=_CARRIER_HZ),
    window=_PACKETS * _ROUNDS,
    array={"geometry": "linear", "spacing_wavelengths": _SPACING_WAVELENGTHS},
    archive="ble-switched",
    split_at_random=True,
    signal="iq",
    derive=_derive,
    check=_check,
)
