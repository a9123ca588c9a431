"""What the RadioML datasets share: simulated examples by modulation and SNR, with no group to hold out."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from emma.errors import CaptureError
from emma.metrics.base import Array
from emma.primitives import Split
from emma.recordings.catalog.dataset import Reading
from emma.recordings.catalog.scenes import Sampler
from emma.recordings.formats.source import OnDemand, Source, Stretch
from emma.recordings.windows import Recording, Span
from emma.schemas.release import POOLED

SOURCE = "https://www.deepsig.ai/datasets"
LICENCE = "CC BY-NC-SA 4.0"
HOLDS_OUT = "Nothing, so its score is in-distribution: a fifth of each modulation at each SNR is scored."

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
