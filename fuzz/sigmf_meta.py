"""SigMF's metadata: captures, annotations and boxes. An input's first byte picks labels or boxes."""

import json
from pathlib import Path

import numpy as np

from emma.recordings.columns import index_tasks
from emma.recordings.formats.source import ReadOptions
from emma.recordings.importer import load_recordings
from emma.recordings.index import open_index
from emma.recordings.windows import blocks

_WANTED = (index_tasks([], "kind", [], []), index_tasks([], [], [], [], detect=True))
_SAMPLES = np.random.default_rng(0).integers(-2000, 2000, (64, 2)).astype("<i2").tobytes()


def seeds(folder: Path) -> list[bytes]:
    """One capture or two, under annotations that overlap."""
    about = {"core:datatype": "ci16_le", "core:version": "1.0.0", "core:sample_rate": 1e6, "core:offset": 0}
    first = {"core:sample_start": 0, "core:frequency": 1e9}
    second = {"core:sample_start": 32, "core:frequency": 1e9 + 1e5, "core:header_bytes": 4}
    edges = {"core:freq_lower_edge": 1e9 - 1e5, "core:freq_upper_edge": 1e9 + 2e5}
    notes = [
        {"core:sample_start": 0, "core:sample_count": 40, "core:label": "a", "emma:snr_db": 3, **edges},
        {"core:sample_start": 36, "core:comment": "B", "emma:kind": "b", **edges},
    ]
    return [
        route + json.dumps({"global": about, "captures": captures, "annotations": notes}).encode()
        for route in (b"\0", b"\1")
        for captures in ([first], [first, second])
    ]


def parse(data: bytes, folder: Path) -> None:
    """Read every window of a recording with the metadata `data`, as `emma import` would."""
    wanted = _WANTED[data[0] % 2 if data else 0]
    (folder / "a.sigmf-meta").write_bytes(data[1:])
    (folder / "a.sigmf-data").write_bytes(_SAMPLES)
    (folder / "index.csv").write_text("path,group\na.sigmf-meta,x\n")
    index = open_index(folder / "index.csv", {}, {}, list(wanted.parsers), [])
    for recording in load_recordings(index, wanted, ReadOptions(folder), annotations=False):
        for _, start, _ in blocks(recording.source, recording.spans, 8):
            if recording.boxes:
                recording.boxes(start, 8)
