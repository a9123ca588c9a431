"""Cutting a recording into windows, deciding which to keep, and refusing samples of another type."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.hashing import hash_parts, short
from emma.metrics.base import Array
from emma.primitives import Split
from emma.recordings.formats.source import OnDemand, Source, Stretch, full_scale

_BLOCK_VALUES = 1 << 21
_IMPLAUSIBLE = 1e12
_PROBED_VALUES = 1 << 16
_NOISE_PERCENTILE = 10

Peaks = dict[np.dtype[Any], tuple[float, str]]
"""For each type of samples in an import, the largest value and the name of its recording."""

_AS_FLOATS = "as floats, with 0 in the middle and full scale at 1."
_FAINT_FLOAT, _FAINT_INTEGER = 1e-10, 2.0**-15
"""The second is 16-bit counts that were saved as 32-bit integers."""


@dataclass(frozen=True)
class Span:
    """The part of a stretch that windows are cut from, in samples from its beginning, with its labels."""

    stretch: Stretch
    start: int
    stop: int
    fields: dict[str, Any]
    scene: Mapping[str, Any] = field(default_factory=dict)
    """Where its `scene` metadata differs from its recording's, as in `group`, `recording` or `snr_db`."""


@dataclass(frozen=True)
class Recording:
    """A source of samples in one split, with the spans to cut scenes from."""

    source: Source
    spans: Sequence[Span]
    names: Mapping[str, str]
    """By column: its groups, and any `recording`, `band` or class. `group` defaults to the ranked group."""
    split: Split = Split.DEV
    path: str = ""
    """What its scenes are filed under, if not the name of its file."""
    where: str = "The catalogue"
    """The line that lists it, for messages."""
    part: str = ""
    """Tells apart the recordings of one source."""
    snr_db: float | None = None
    carrier_hz: float | None = None
    """Stated by the user, over any in the file."""
    boxes: Callable[[int, int], list[dict[str, Any]]] | None = None
    """From a scene's first sample and length to its signals in time and frequency, if a task asks."""

    @property
    def key(self) -> str:
        """Derived from the content, so that no path enters a scene id."""
        return short(hash_parts([*self.source.file_hashes, self.source.member]), 16) + self.part


def labelled(source: Source, labels: dict[str, Any]) -> Sequence[Span]:
    """A span for each whole stretch of a source, under the same `labels`."""

    def span(number: int) -> Span:
        stretch = source.stretches[number]
        return Span(stretch, 0, stretch.length, labels)

    return OnDemand(len(source.stretches), span)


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
        _check_centre(source, float(high))
        _check_integers(source, np.hstack(probed))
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


def _check_integers(source: Source, pairs: Array) -> None:
    """Refuse integers of another sign, width or byte order. `pairs` are some of them, of shape (2, count)."""
    bits, is_signed = 8 * source.dtype.itemsize, source.dtype.kind == "i"
    kind, other_kind = ("i", "u") if is_signed else ("u", "i")
    if _lie_at_both_ends(pairs):
        other = f"c{other_kind}{bits}" + ("_le" if bits > 8 else "")
        cause = f"lie at the ends of their range, as {'unsigned' if is_signed else 'signed'} ones would"
    elif bits == 8 and _are_low_and_high_bytes(pairs[0], pairs[1]):
        other, cause = f"c{kind}16_le", "look like the low and high bytes of 16-bit ones"
    elif bits > 8 and _are_swapped(pairs, bits):
        other = f"c{kind}{bits}_{'le' if source.dtype.byteorder == '>' else 'be'}"
        cause = "look like those of the other byte order"
    else:
        return
    raise CaptureError(
        f"{source.name}: read as {source.dtype.name}, the samples {cause}. Their datatype is probably "
        f"{other}: give that as --datatype or core:datatype. If it is not, save them {_AS_FLOATS}"
    )


def _lie_at_both_ends(values: Array) -> bool:
    """The other sign swaps the middle of the range with its ends. A loud tone has a ratio of 4 at most."""
    # Clipping piles samples on the two outermost values, which the other sign puts at and just below 0.
    inner = values[(values.min() < values) & (values < values.max()) & ((values > 0) | (values < -1 / 128))]
    ends, middle = np.sum(np.abs(inner) > 7 / 8), np.sum(np.abs(inner) < 1 / 8)
    # Loud symbols may leave the middle empty too, but they do not reach the very ends.
    return bool(ends > 10 * (middle + 3) and np.sum(np.abs(inner) > 31 / 32) > ends / 8)


def _are_low_and_high_bytes(low: Array, high: Array) -> bool:
    """A strong sample's low byte takes all values equally often, and a weak one's high byte is its sign."""

    def unevenness(values: Array) -> float:
        return float(abs(np.exp(1j * np.pi * values.astype(np.float64)).mean()))

    if low.size < 1024:
        return False
    if unevenness(high) > 0.35 and all(unevenness(factor * low) < 0.1 for factor in (1, 2, 3)):
        return True
    follows_sign = (high[low > 0] == 0, high[low < -1 / 128] == -1 / 128)
    return all(len(side) >= 100 and side.mean() > 0.6 for side in follows_sign)


def _are_swapped(values: Array, bits: int) -> bool:
    low_bytes = (values * 2.0 ** (bits - 8) + 1) % 2 - 1
    # Samples of fewer bits that were shifted or scaled up have nothing in their low byte.
    is_widened = not low_bytes.any() or len(np.unique(values)) <= 256
    return not is_widened and _are_low_and_high_bytes(values, low_bytes)


def _check_centre(source: Source, highest: float) -> None:
    """Refuse unsigned counts of fewer bits than their type, which would be read as a large offset."""
    if source.dtype.kind == "u" and highest < -0.5:
        raise CaptureError(
            f"{source.name}: the samples use only the bottom of {source.dtype.name}, whose middle is taken "
            f"as 0. If they are counts of fewer bits, save them {_AS_FLOATS}"
        )


def check_peaks(peaks: Peaks) -> None:
    """Refuse a type whose recordings are all so faint that a model may take them for silence."""
    for dtype, (peak, name) in peaks.items():
        faint = _FAINT_FLOAT if dtype.kind == "f" else _FAINT_INTEGER
        if dtype.itemsize > 2 and 0 < peak <= faint:
            raise CaptureError(
                f"{name} and all other recordings of its type stay below {faint:.0e} of the full scale of "
                f"{dtype.name}, which a model may take for silence. Correct the datatype, or save them "
                f"{_AS_FLOATS}"
            )
