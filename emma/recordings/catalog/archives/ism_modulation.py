"""Sensors and remote controls, keyed on and off or in frequency.

Each set of devices has one that uses FSK. A scene is kept if it is at least 6 dB above its file's noise.
"""

import numpy as np

from emma.hashing import hash_file
from emma.recordings.catalog.dataset import Dataset, Reading, Request
from emma.recordings.catalog.sources import Git
from emma.recordings.formats.source import Source, interleaved
from emma.recordings.windows import Recording, labelled


def _read(request: Request) -> Reading:
    recordings, dtype = [], np.dtype("u1")
    for path, (row,) in request.files.items():
        stretch = interleaved(path, 0, dtype, 1, path.stat().st_size // 2)
        source = Source("raw", str(path), [hash_file(path)], 1, dtype, [stretch], sample_rate_hz=250e3)
        spans = labelled(source, {"modulation": row["modulation"]})
        recordings.append(Recording(source, spans, row, path=row["path"]))
    return Reading(recordings)


DATASET = Dataset(
    "ism-modulation",
    summary="OOK and FSK bursts of nine kinds of sensor and remote control, from RTL-SDR dongles",
    source=Git("https://github.com/foldynl/rtl_433_tests", commit="aec4129a558a9de523b661707fbeb3511f1448db"),
    credit="Recorded by the rtl_433 contributors. The modulations come from rtl_433's decoders and its "
    "contributors' notes; that of honda_remote is model-labelled from plots.",
    licence="None stated",
    tasks=["E-ID-AMC"],
    holds_out="Each of three sets of three kinds of device.",
    read=_read,
    window=1024,
    squelch_db=6,
)
