"""Cutting a recording into windows, and deciding which to keep."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.metrics.base import Array
from emma.recordings.formats.source import Annotation, Source, Stretch, full_scale
from emma.recordings.levels import Peaks, check_centre, check_integers

_BLOCK_VALUES = 1 << 21
_IMPLAUSIBLE = 1e12
_PROBED_VALUES = 1 << 16
_NOISE_PERCENTILE = 10


@dataclass(frozen=True)
class Span:
    """The part of a stretch that windows are cut from, in samples from its beginning, with its labels."""

    stretch: Stretch
    start: int
    stop: int
    fields: dict[str, Any]
    scene: Mapping[str, Any] = field(default_factory=dict)
    """Where its `scene` metadata differs from its recording's, as in `group`, `recording` or `snr_db`."""


def spans_of(source: Source, annotations: list[Annotation] | None) -> list[Span]:
    """The parts of `source` that `annotations` cover, or with None its whole stretches.

    An annotation that crosses from one stretch into the next is split there.
    """
    if annotations is None:
        return [Span(stretch, 0, stretch.length, {}) for stretch in source.stretches]
    starts, spans = [stretch.start for stretch in source.stretches], []
    for note in annotations:
        first, last = max(bisect_right(starts, note.start) - 1, 0), bisect_right(starts, note.stop - 1)
        for stretch in source.stretches[first:last]:
            start, stop = max(note.start - stretch.start, 0), min(note.stop - stretch.start, stretch.length)
            if start < stop:
                spans.append(Span(stretch, start, stop, note.fields))
    return spans


def blocks(source: Source, spans: Iterable[Span], window: int) -> Iterator[tuple[Span, int, Array]]:
    """Yield (span, the block's first sample in the recording, adjacent windows), a block at a time.

    The windows have the shape (count, antennas, 2, window), with full scale at 1. What is left at the end of
    a span is dropped.
    """
    step = max(_BLOCK_VALUES // (2 * source.num_rx * window), 1) * window
    for span in spans:
        end = span.stop - (span.stop - span.start) % window
        for start in range(span.start, end, step):
            try:
                values = full_scale(span.stretch.read(start, min(start + step, end)))
            except OSError as error:
                raise CaptureError(f"{source.name} cannot be read: {error}") from error
            yield (
                span,
                span.stretch.start + start,
                values.reshape(source.num_rx, 2, -1, window).transpose(2, 0, 1, 3),
            )


def screen(
    source: Source,
    spans: Sequence[Span],
    window: int,
    squelch_db: float | None,
    peaks: Peaks | None = None,
) -> tuple[Array, Counter[str]]:
    """A mask of the windows to keep, in the order of `blocks`, and how many are dropped for each reason.

    One is `nan` if a value is not finite, and `idle` if it is all zeros or its power is no more than
    `squelch_db` above the noise, which is taken as the 10th percentile of the windows' powers. `short` counts
    the spans that end in part of a window. Samples that look like those of another type are refused, and
    `peaks` is brought up to date.
    """
    powers = bytearray()  # An array for each of millions of short spans would take far more.
    low, high, probed, wanted = np.inf, -np.inf, [], _PROBED_VALUES
    for _, _, windows in blocks(source, spans, window):
        with np.errstate(invalid="ignore", over="ignore"):
            if source.dtype.kind == "f" and np.any((np.abs(windows) > _IMPLAUSIBLE) & np.isfinite(windows)):
                raise CaptureError(
                    f"{source.name} has values above {_IMPLAUSIBLE:g}, so its datatype or byte order is "
                    f"probably not {source.dtype.name}."
                )
            powers += np.square(windows, dtype=np.float64).mean(axis=(1, 2, 3)).tobytes()
            low, high = (
                np.fmin.reduce(windows, None, initial=low),
                np.fmax.reduce(windows, None, initial=high),
            )
        if source.dtype.kind != "f" and wanted > 0:
            pairs = np.moveaxis(windows[:: max(windows.size // _PROBED_VALUES, 1)], 2, 0).reshape(2, -1)
            probed.append(pairs[:, :_PROBED_VALUES])
            wanted -= pairs.size
    if probed:
        check_centre(source, float(high))
        check_integers(source, np.hstack(probed))
    if peaks is not None and low <= high:
        peak = float(max(-low, high)), source.name
        peaks[source.dtype] = max(peaks.get(source.dtype, peak), peak)
    power = np.frombuffer(powers)
    finite = np.isfinite(power)
    threshold = 0.0
    if squelch_db is not None and finite.any():
        threshold = float(np.percentile(power[finite], _NOISE_PERCENTILE)) * 10 ** (squelch_db / 10)
    keep = finite & (power > threshold)
    dropped = Counter(
        nan=int((~finite).sum()),
        idle=int((finite & ~keep).sum()),
        short=sum((span.stop - span.start) % window > 0 for span in spans),
    )
    return keep, dropped
