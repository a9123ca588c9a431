"""RadioML 2016.10a.

The makers' generate_RML2016.10a.py pickles, in Python 2, a dictionary from (modulation, SNR) to a float32
array of shape (example, I or Q, sample).
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from emma.errors import CaptureError
from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.primitives import Split
from emma.recordings.catalog.dataset import Dataset, Reading, Request
from emma.recordings.catalog.pickles import is_float_array, load_plain
from emma.recordings.catalog.scenes import Sampler, example_source, only_file
from emma.recordings.catalog.sources import Supplied
from emma.recordings.formats.source import OnDemand, Source, Stretch
from emma.recordings.windows import Recording, Span
from emma.schemas.release import POOLED

_WINDOW, _EXAMPLES = 128, 220_000
_MODULATIONS = ("8PSK", "AM-DSB", "AM-SSB", "BPSK", "CPFSK", "GFSK", "PAM4", "QAM16", "QAM64", "QPSK", "WBFM")
_SNRS_DB = range(-20, 20, 2)

Cells = Mapping[tuple[str, float], tuple[Source, Array]]
"""By modulation and SNR in dB, a source of one stretch, and the ascending numbers of the examples in it."""

log = logging.getLogger(__name__)


def _examples(stretch: Stretch, window: int, rows: Array, modulation: str, cell: str) -> Sequence[Span]:
    def span(number: int) -> Span:
        row = int(rows[number])
        # Each example counts as a recording, so that validation splits and intervals draw single examples.
        labels, scene = {"modulation": modulation.lower()}, {"recording": f"{cell} {row}"}
        return Span(stretch, row * window, (row + 1) * window, labels, scene)

    return OnDemand(len(rows), span)


def split_cells(name: str, cells: Cells, window: int, published: int, everything: bool) -> Reading:
    """The cells as train and dev recordings: the last fifth of what is taken from each is dev.

    A warning says if the file has not the `published` number of examples.
    """
    sizes = [len(rows) for _, rows in cells.values()]
    sampler = Sampler.of(name, sizes, "modulation and SNR", everything)
    if min(max(sizes), sampler.quota) < 2:
        raise CaptureError(f"{name} has no two examples of one modulation and SNR, to fit on and to score.")
    if sum(sizes) != published:
        log.warning("%s has %s examples, and the makers' file %s.", name, f"{sum(sizes):,}", f"{published:,}")
    recordings = []
    for (modulation, snr_db), (source, rows) in cells.items():
        cell = f"{modulation} {snr_db:g}"
        chosen = rows[sampler.choose(len(rows), cell)]
        fitted = len(chosen) * 4 // 5
        for split, part in ((Split.TRAIN, chosen[:fitted]), (Split.DEV, chosen[fitted:])):
            if not len(part):
                continue
            own = replace(source, member=f"{cell} {split}")
            spans = _examples(source.stretches[0], window, part, modulation, cell)
            recordings.append(Recording(own, spans, {"group": POOLED}, split, snr_db=snr_db))
    return Reading(recordings, subsample=sampler.statement)


def _read(request: Request) -> Reading:
    path = only_file(request)
    content, hashes = load_plain(path), [hash_file(path)]

    def refuse(cause: str) -> CaptureError:
        return CaptureError(f"{path} is not RadioML 2016.10a: {cause}. Give RML2016.10a_dict.pkl.")

    if not isinstance(content, dict):
        raise refuse("it holds no dictionary")
    cells = {}
    for modulation, snr_db in product(_MODULATIONS, _SNRS_DB):
        # A copy that was saved again from Python 3 may have bytes for names.
        examples = content.get((modulation, snr_db), content.get((modulation.encode(), snr_db)))
        if not is_float_array(examples, (2, _WINDOW)):
            raise refuse(f"it has no examples of 2 x {_WINDOW} floats for {modulation} at {snr_db} dB")
        examples = np.asarray(examples)
        source = example_source("pickle", path, hashes, examples)
        cells[modulation, float(snr_db)] = source, np.arange(len(examples))
    if len(content) > len(cells):
        raise refuse(f"it has {len(content)} pairs of modulation and SNR, not {len(cells)}")
    if len({len(rows) for _, rows in cells.values()}) > 1:
        raise refuse("its modulations and SNRs differ in their numbers of examples")
    return split_cells(str(path), cells, _WINDOW, _EXAMPLES, request.everything)


DATASET = Dataset(
    "radioml-2016",
    summary="RadioML 2016.10a: 11 simulated modulations at 20 SNRs",
    source=Supplied(
        "https://www.deepsig.ai/datasets",
        ["RML2016.10a_dict.pkl", "RML2016.10a_dict.dat"],
        copies=["rml2016?10a*.pkl", "rml2016?10a*.dat"],
    ),
    credit="T. O'Shea and N. West, Radio Machine Learning Dataset Generation with GNU Radio (2016); DeepSig.",
    licence="CC BY-NC-SA 4.0",
    tasks=["E-ID-AMC"],
    holds_out="Nothing, so its score is in-distribution: a fifth of each modulation at each SNR is scored.",
    read=_read,
    window=_WINDOW,
)
