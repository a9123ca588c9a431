"""Impulse responses of 36 ultra-wideband links in a furnished flat.

The labels are the makers' three classes: the direct path is clear, weakened or blocked. A scene is 256 taps
from just before the first path. A recording is one link, with 40 scenes, and the links are those whose logs
are under 4 MiB. The set cannot tell you which model is better, because only 18 links are scored.
"""

import csv
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from emma.metrics.base import Array
from emma.recordings.catalog.archives import uwb_los
from emma.recordings.catalog.dataset import Classes, Dataset, Task
from emma.recordings.catalog.scenes import each_file, in_turn
from emma.recordings.catalog.sources import Row

_FIRST_TAP, _WINDOW = 720, 256
"""The receiver puts the first path near tap 745."""
_CLASSES = {"LOS": "clear", "NLOS": "weakened", "NDP NLOS": "blocked"}
_MOST_BYTES = 4 << 20


def _scenes(path: Path, rows: Sequence[Row]) -> Array:
    taps = uwb_los.responses(path)[:, :, _FIRST_TAP : _FIRST_TAP + _WINDOW]
    return np.asarray(taps[:, :1] + 1j * taps[:, 1:])


def _listing(root: Path, name: str) -> dict[str, list[str]]:
    lines = (root / f"results/{name}.csv").read_text().splitlines()[1:]
    return {key: cells for key, *cells in csv.reader(lines)}


def _derive(root: Path) -> Iterator[dict[str, Any]]:
    labels, anchors, tags = (_listing(root, name) for name in ("labels", "anchors", "tags"))
    dealt = Counter[tuple[str, str]]()
    for link, (anchor, tag) in _listing(root, "pairs").items():
        log = root / f"results/{link}.log"
        if log.exists() and log.stat().st_size < _MOST_BYTES:
            group, kind = f"pair{(int(anchor) + 1) // 2}", _CLASSES[labels[link][0]]
            ranged_m = statistics.median(map(float, re.findall(r" Dist: (\S+) m", log.read_text("latin1"))))
            apart_m = math.dist(map(float, anchors[anchor]), map(float, tags[tag]))
            yield {
                "path": log,
                "anchors": group,
                "split": in_turn(dealt[group, kind] + int(group[-1])),
                "direct_path": kind,
                "excess_m": f"{ranged_m - apart_m:.2f}",
            }
            dealt[group, kind] += 1


def _check(rows: Sequence[Row], scenes: Array, labels: Mapping[str, Array]) -> str:
    """The radio's range less the surveyed one."""
    excess_m = {
        kind: np.median([float(row["excess_m"]) for row in rows if row["direct_path"] == kind])
        for kind in _CLASSES.values()
    }
    return "Median excess " + ", ".join(f"{value:.2f} m if {kind}" for kind, value in excess_m.items())


DATASET = Dataset(
    "uwb-path",
    summary="Channel impulse responses of 36 ultra-wideband links, by the state of the direct path",
    source=uwb_los.DATASET.source,
    credit="Recorded and labelled by Marcin Kolakowski (Kolakowski and Modelski, MIKON 2018; "
    "doi:10.5281/zenodo.4742391). EMMA takes 256 taps of 40 responses from 36 of the 57 links.",
    licence="CC BY 4.0",
    holds_out="Each of four pairs of anchors, all in one flat.",
    tasks=[
        Task(
            "UWB-PATH",
            "UWB direct path",
            Classes("direct_path"),
            hold_out=["anchors"],
            about="Say from an impulse response whether the direct path is clear, weakened or blocked.",
            unranked="its interval is wider than ±0.12 (rule 4), and not above the shortcut (rule 3)",
        )
    ],
    read=each_file(_scenes, "decaranging"),
    window=_WINDOW,
    archive="uwb",
    split_at_random=True,
    signal="channel",
    derive=_derive,
    check=_check,
)
