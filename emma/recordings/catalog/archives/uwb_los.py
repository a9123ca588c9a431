"""Ultra-wideband channel impulse responses, with and without a line of sight.

Each set of links has two of each of the makers' classes LOS, NDP NLOS and NLOS, from their labels.csv.
"""

import re
from pathlib import Path

import numpy as np

from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.recordings.catalog.dataset import Dataset, Reading, Request
from emma.recordings.catalog.scenes import example_source
from emma.recordings.catalog.sources import Git
from emma.recordings.windows import Recording, labelled

_WINDOW, _RESPONSES_PER_LINK = 1016, 40
# The log also has the responses of frames that were received with errors, which the makers leave out too.
_RESPONSE = re.compile(rf"^RX OK.*\nAccum Len {_WINDOW}\n((?:-?\d+, *-?\d+\n){{{_WINDOW}}})", re.MULTILINE)


def responses(path: Path) -> Array:
    """Evenly spaced impulse responses of one log, of shape (responses, 2, taps)."""
    texts = _RESPONSE.findall(path.read_text("latin1"))
    chosen = np.linspace(0, len(texts) - 1, _RESPONSES_PER_LINK).round().astype(int)
    return np.stack([np.loadtxt(texts[index].splitlines(), np.float32, delimiter=",").T for index in chosen])


def _read(request: Request) -> Reading:
    recordings = []
    for path, (row,) in request.files.items():
        source = example_source("decaranging", path, [hash_file(path)], responses(path))
        recordings.append(Recording(source, labelled(source, {"los_flag": row["los_flag"] == "true"}), row))
    return Reading(recordings)


DATASET = Dataset(
    "uwb-los",
    summary="Channel impulse responses of 24 ultra-wideband links in a furnished flat",
    source=Git(
        "https://github.com/marckolak/uwb-cirs-2018", commit="371b8933aa5ba32d4a4187a946e48be227e9adba"
    ),
    credit="Recorded and labelled by Marcin Kolakowski (Kolakowski and Modelski, MIKON 2018; "
    "doi:10.5281/zenodo.4742391). EMMA takes 40 evenly spaced responses from 24 of the 57 links, and merges "
    "the two classes without a line of sight.",
    licence="CC BY 4.0",
    tasks=["E-LOC-LOS"],
    holds_out="Each of four sets of six links. All are in one flat, so in site it is in-distribution.",
    read=_read,
    window=_WINDOW,
)
