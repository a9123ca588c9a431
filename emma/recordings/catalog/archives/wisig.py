"""One of the compact subsets of WiSig.

The makers' data_utilities.py pickles a dictionary whose `data` is nested lists, indexed by transmitter,
receiver, day and equalization. Each item is an array of shape (packet, sample, I or Q), which may be empty.
"""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from emma.cells.values import MAX_NAME_LENGTH
from emma.errors import CaptureError
from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.recordings.catalog.dataset import Dataset, Reading, Request
from emma.recordings.catalog.pickles import is_float_array, load_plain
from emma.recordings.catalog.scenes import Sampler, example_source, only_file
from emma.recordings.catalog.sources import Supplied
from emma.recordings.windows import Recording

_WINDOW, _TUNING = 256, {"sample_rate_hz": 25e6, "carrier_hz": 2462e6}
_NAME_LISTS = ("tx_list", "rx_list", "capture_date_list")
_MAX_CELLS = 1 << 20
"""All of WiSig has 174 transmitters, 41 receivers and 4 days."""


def _refusal(path: Path, cause: str) -> CaptureError:
    return CaptureError(f"{path} is not a compact WiSig subset: {cause}. Give one such as ManySig.pkl.")


def _names(path: Path, content: dict[str, Any], key: str) -> list[str]:
    names = content.get(key)
    is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not names or not is_text or len(set(names)) < len(names):
        raise _refusal(path, f"it has no {key} of distinct names")
    if not all(name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH for name in names):
        raise _refusal(path, f"a name in {key} is not 1 to {MAX_NAME_LENGTH} printable characters")
    return list(names)


def _cells(path: Path) -> dict[tuple[str, str, str], Array]:
    """The packets as they were received, by transmitter, receiver and day, where there are any."""
    content = load_plain(path)
    if not isinstance(content, dict):
        raise _refusal(path, "it holds no dictionary")
    axes = [_names(path, content, key) for key in _NAME_LISTS]
    if len(axes[0]) * len(axes[1]) * len(axes[2]) > _MAX_CELLS:
        raise _refusal(path, f"it lists over {_MAX_CELLS:,} combinations of transmitter, receiver and day")
    kinds = content.get("equalized_list")
    if not (isinstance(kinds, list) and all(isinstance(kind, int) for kind in kinds) and 0 in kinds):
        raise _refusal(path, "its equalized_list has no 0, which marks the packets as they were received")
    cells = {}
    for (tx, transmitter), (rx, receiver), (date, day) in product(*map(enumerate, axes)):
        try:
            packets = content["data"][tx][rx][date][kinds.index(0)]
        except (LookupError, TypeError):
            packets = None
        if isinstance(packets, list) and not packets:  # A receiver that was not recording on that day.
            continue
        if not is_float_array(packets, (_WINDOW, 2)):
            raise _refusal(path, f"it has no packets of {_WINDOW} x 2 floats at data[{tx}][{rx}][{date}]")
        if len(packets):
            cells[transmitter, receiver, day] = np.asarray(packets)
    return cells


def _read(request: Request) -> Reading:
    path = only_file(request)
    cells, hashes = _cells(path), [hash_file(path)]
    sizes = [len(packets) for packets in cells.values()]
    sampler = Sampler.of(str(path), sizes, "transmitter, receiver and day", request.everything)
    hold_out = [axis for at, axis in ((1, "receiver"), (2, "day")) if len({key[at] for key in cells}) > 1]
    if not hold_out:
        raise CaptureError(
            f"{path} has one receiver on one day, so nothing can be held out. Give a larger set."
        )
    recordings = []
    for (transmitter, receiver, day), packets in cells.items():
        cell = f"{transmitter} {receiver} {day}"
        source = example_source("pickle", path, hashes, packets, is_iq_last=True, member=cell, **_TUNING)
        spans = sampler.spans(source, _WINDOW, {"transmitter": transmitter})
        recordings.append(Recording(source, spans, {"receiver": receiver, "day": day}))
    return Reading(recordings, hold_out, sampler.statement)


DATASET = Dataset(
    "wisig",
    summary="WiSig: the preambles of Wi-Fi transmitters, on many receivers and up to four days",
    source=Supplied(
        "https://cores.ee.ucla.edu/downloads/datasets/wisig",
        ["ManySig.pkl", "ManyRx.pkl", "ManyTx.pkl", "SingleDay.pkl"],
        copies=["manysig*.pkl", "many[rt]x*.pkl", "singleday*.pkl"],
    ),
    credit="S. Hanna, S. Karunaratne and D. Cabric, WiSig: A Large-Scale WiFi Signal Dataset for Receiver "
    "and Channel Agnostic RF Fingerprinting (IEEE Access, 2022).",
    licence="CC BY-NC-SA 4.0",
    tasks=["E-ID-FP"],
    holds_out="Each receiver, which is ranked, and each day.",
    read=_read,
    window=_WINDOW,
)
