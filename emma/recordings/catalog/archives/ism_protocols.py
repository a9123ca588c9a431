"""Those files of `ism-signals` whose protocol both of two sets of contributors recorded twice or more.

That leaves 15 protocols. The PT2262 family counts as one, and so do Nexa and its clones. The two datasets
share recordings, which the interval of `ood_avg` treats as independent.
"""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from emma.recordings.catalog.archives import ism_signals
from emma.recordings.catalog.dataset import Classes, Task

_WINDOW = 8192


def _shared_protocols(files: list[ism_signals.File], sets: dict[int, int]) -> dict[str, int]:
    """The protocols with a train and a dev file in both sets, each with its files in the smaller set."""
    counts = Counter((file.decoder.protocol, sets[file.contributor]) for file in files)
    smaller = {protocol: min(counts[protocol, 0], counts[protocol, 1]) for protocol, _ in counts}
    return {protocol: count for protocol, count in smaller.items() if count >= 2}


def _derive(root: Path) -> Iterator[dict[str, Any]]:
    """Two sets of contributors that share as many protocols as a seeded search finds, and then files."""
    files = ism_signals.decoded(root)
    stream, contributors = random.Random(0), sorted({file.contributor for file in files})
    sets, best = dict.fromkeys(contributors, 0), (0, 0)
    for _ in range(5000):
        tried = {number: side ^ (stream.random() < 0.05) for number, side in sets.items()}
        shared = _shared_protocols(files, tried)
        if (worth := (len(shared), sum(shared.values()))) >= best:
            sets, best = tried, worth
    shared = _shared_protocols(files, sets)
    return ism_signals.table_rows(
        [file for file in files if file.decoder.protocol in shared], sets, _WINDOW, 3
    )


DATASET = replace(
    ism_signals.DATASET,
    name="ism-protocols",
    summary="Bursts of the sensors and remote controls that several people recorded, by protocol",
    holds_out="Each of two sets of contributors, both of which recorded every protocol.",
    tasks=[
        Task(
            "ISM-PROTOCOL",
            "ISM protocol",
            Classes("protocol"),
            hold_out=["contributors"],
            about="Name which of 15 protocols a sensor or remote control speaks.",
        )
    ],
    read=ism_signals.reader(_WINDOW),
    window=_WINDOW,
    derive=_derive,
)
