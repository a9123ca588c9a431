"""SigMF's annotations as labelled spans, and as boxes in time and frequency."""

import json
import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from emma.cells.values import Cell, Notation, check_name, clean, unify
from emma.errors import CaptureError
from emma.metrics.boxes import ANY_FAMILY
from emma.recordings.columns import Parser
from emma.recordings.formats.source import Annotation, Source, Stretch
from emma.recordings.index import IndexRow
from emma.recordings.windows import Span
from emma.targets.boxes import MAX_TRUE_BOXES

_Band = tuple[float, float] | None
_ONE_LABEL = "and a scene has one label. Filter each signal into a recording of its own."

UNNAMED = "signal"
"""The family of every box in an import whose annotations give no names."""
_EDGES = ("core:freq_lower_edge", "core:freq_upper_edge")
_DECIMALS = 7

log = logging.getLogger(__name__)


def _name_of(note: Annotation, where: str) -> str:
    """What an annotation calls its signal, as a class or as a box's family. Empty if it gives no name."""
    if label := _text(note.fields.get("core:label")):
        return label
    # inspectrum put names in core:description before SigMF had core:label, and others use core:comment.
    comment, description = (_text(note.fields.get(key)) for key in ("core:comment", "core:description"))
    if comment and description and comment != description:
        raise CaptureError(
            f"{where} has no core:label, and its core:comment '{comment[:60]}' differs from its "
            f"core:description '{description[:60]}'. Put its name in core:label."
        )
    return comment or description


def _text(value: Any) -> str:
    if value is None:
        return ""
    return clean(value) if isinstance(value, str) else json.dumps(value)


def annotated_spans(source: Source, typed: dict[str, Any], wanted: Mapping[str, Parser]) -> list[Span]:
    """The annotated parts of a source, with the labels `typed` in the index and those `wanted` of each.

    Samples that two annotations label differently are left out. It is an error if that takes all of a label's
    samples, or most of those of a signal that is apart in frequency.
    """
    notes, bands = [], []
    for note in sorted(source.annotations, key=lambda note: (note.start, note.stop)):
        where, labels = f"{source.name}, annotation at sample {note.start}", {}
        for name, parse in wanted.items():
            if f"emma:{name}" in note.fields or len(wanted) > 1:
                text = _text(note.fields.get(f"emma:{name}"))
            else:
                text = _name_of(note, where)
            if text:
                labels[name] = parse(text, where)
        notes.append(replace(note, fields=typed | labels))
        bands.append(_band(note))
    labelled, contested = _disjoint([note for note in notes if note.fields and note.start < note.stop])
    if contested and not labelled:
        raise CaptureError(f"{source.name}: every annotation overlaps one with another label, {_ONE_LABEL}")
    if contested:
        _check_losses(source.name, notes, bands, labelled)
        log.warning("%s: %d samples have two different labels, and are left out.", source.name, contested)
    notes = [*labelled, *(note for note in notes if not note.fields)]
    starts, spans = [stretch.start for stretch in source.stretches], []
    for note in sorted(notes, key=lambda note: (note.start, note.stop)):
        for stretch, start, stop in _pieces(note, source.stretches, starts):
            spans.append(Span(stretch, start - stretch.start, stop - stretch.start, note.fields))
    return spans


def _pieces(
    note: Annotation, stretches: Sequence[Stretch], starts: Sequence[int]
) -> Iterator[tuple[Stretch, int, int]]:
    """Each stretch that an annotation reaches into, with the recording's samples that they share."""
    first, last = bisect_right(starts, note.start), bisect_right(starts, note.stop - 1)
    for stretch in stretches[max(first - 1, 0) : last]:
        start, stop = max(note.start, stretch.start), min(note.stop, stretch.start + stretch.length)
        if start < stop:
            yield stretch, start, stop


def _band(note: Annotation) -> _Band:
    low, high = map(note.fields.get, _EDGES)
    return (low, high) if isinstance(low, int | float) and isinstance(high, int | float) else None


def _check_losses(name: str, notes: list[Annotation], bands: list[_Band], kept: list[Annotation]) -> None:
    """Refuse overlaps that leave a label out, or nearly, where only the parts `kept` of `notes` are used."""
    left, own = Counter[tuple[str, str]](), dict[tuple[str, str], list[Annotation]]()
    for part in kept:
        left.update({(label, str(value)): part.stop - part.start for label, value in part.fields.items()})
    for note in notes:
        for label, value in note.fields.items() if note.start < note.stop else ():
            own.setdefault((label, str(value)), []).append(replace(note, fields={label: value}))
    for (label, value), parts in own.items():
        total = sum(part.stop - part.start for part in _disjoint(parts)[0])
        if 2 * left[label, value] >= total:
            continue
        # In order of their starts, a note overlaps an earlier one if it overlaps the one that ends last.
        latest: dict[bool, tuple[Annotation, _Band]] = {}
        for note, band in zip(notes, bands, strict=True):
            if label not in note.fields or note.start >= note.stop:
                continue
            is_own = str(note.fields[label]) == value
            other, other_band = latest.get(not is_own, (None, None))
            if other and other.stop > note.start:
                is_apart = bool(
                    band and other_band and (band[1] <= other_band[0] or other_band[1] <= band[0])
                )
                if is_apart or not left[label, value]:
                    how = ", though not in frequency," if is_apart else ""
                    raise CaptureError(
                        f"{name}: the annotations '{other.fields[label]}' and '{note.fields[label]}' overlap "
                        f"in time{how} from sample {note.start}. "
                        f"Overlaps take {total - left[label, value]} of the {total} samples of '{value}', "
                        f"{_ONE_LABEL}"
                    )
            if is_own not in latest or note.stop > latest[is_own][0].stop:
                latest[is_own] = note, band


def _disjoint(notes: list[Annotation]) -> tuple[list[Annotation], int]:
    """The sorted `notes` with no sample covered twice, and the number of samples on which they disagree."""
    parts: list[Annotation] = []
    active: list[Annotation] = []
    waiting, contested = notes[::-1], 0
    for start, stop in pairwise(sorted({edge for note in notes for edge in (note.start, note.stop)})):
        active = [note for note in active if note.stop > start]
        continues = bool(active and parts and parts[-1].stop == start)
        while waiting and waiting[-1].start == start:
            active.append(waiting.pop())
        fields = {name: value for note in active for name, value in note.fields.items()}
        if any(fields[name] != value for note in active for name, value in note.fields.items()):
            contested += stop - start
        elif continues and parts[-1].fields == fields:
            parts[-1] = replace(parts[-1], stop=stop)
        elif active:
            parts.append(Annotation(start, stop, fields))
    return parts, contested


def is_box(note: Annotation) -> bool:
    return any(key in note.fields for key in _EDGES)


@dataclass(frozen=True)
class _Box:
    start: int
    stop: int
    """In samples of the recording."""
    fields: dict[str, Any]
    """As in a label, but for the times."""
    where: str


def _check_complete(source: Source, row: IndexRow, labels: Collection[str]) -> None:
    """What has no box counts as empty, so refuse a recording that may hold a signal without one."""
    has_boxes = any(map(is_box, source.annotations))
    is_said_empty = row.cells.get("boxes", "").lower() == "none"
    if is_said_empty and has_boxes:
        raise CaptureError(f"{row.where}: boxes is none, but {source.name} has some. Empty that cell.")
    if is_said_empty:
        return
    scene_keys = {f"emma:{name}" for name in ("scene_id", *labels)}
    for note in source.annotations:
        if not is_box(note) and note.start < note.stop and not scene_keys & note.fields.keys():
            raise CaptureError(
                f"{source.name}, annotation at sample {note.start} has no frequency edges, so its signal "
                f"would count as empty. Give it {' and '.join(_EDGES)}, or remove it if it marks no signal."
            )
    # EMMA's own export annotates each scene, and leaves out boxes only where there are none.
    if not has_boxes and not any("emma:scene_id" in note.fields for note in source.annotations):
        raise CaptureError(
            f"{row.where}: {source.name} has no SigMF annotation with frequency edges, so all of it would "
            "count as empty. Annotate its signals, or remove the row. If it holds no signal, add a column "
            "boxes to the index, and write none in this row."
        )


class RecordedBoxes:
    """The annotations of `source` that have frequency edges. Raises CaptureError for one that cannot be.

    `row` lists the source, and `labels` are those that other tasks take from its annotations.
    """

    def __init__(self, source: Source, row: IndexRow, labels: Collection[str]) -> None:
        _check_complete(source, row, labels)
        self._source, self._rate_hz = source, row.number("sample_rate") or source.sample_rate_hz
        self._starts = [stretch.start for stretch in source.stretches]
        self.boxes = [box for note in source.annotations if is_box(note) for box in self._parts(note)]
        self._times = np.array([(box.start, box.stop) for box in self.boxes], int).reshape(-1, 2)

    def _parts(self, note: Annotation) -> list[_Box]:
        """One box for each capture that the annotation reaches into, since each has its own carrier."""
        family = _name_of(note, f"{self._source.name}, annotation at sample {note.start}")
        where = f"{self._source.name}, annotation '{family[:60]}' at sample {note.start}"
        stretches, (low, high) = self._source.stretches, (note.fields.get(key, "") for key in _EDGES)
        end = stretches[-1].start + stretches[-1].length
        if not all(type(edge) in (int, float) and abs(edge) < 1e30 for edge in (low, high)):
            raise CaptureError(f"{where} needs a number for both {' and '.join(_EDGES)}.")
        if low >= high:
            how = "swapped" if low > high else "equal"
            raise CaptureError(f"{where} has its frequency edges {how}: {low:.10g} and {high:.10g} Hz.")
        if not 0 <= note.start < note.stop <= end:
            raise CaptureError(
                f"{where} ends at sample {note.stop}, so it has no length or lies outside the recording, "
                f"which has {end} samples."
            )
        if family.casefold() == ANY_FAMILY:
            raise CaptureError(f"{where}: only a prediction may name the family '{ANY_FAMILY}'. Rename it.")
        snr_db = note.fields.get("emma:snr_db")
        known = {"family": family} | ({"snr_db": snr_db} if type(snr_db) in (int, float) else {})
        parts, bands_hz = [], []
        for stretch, start, stop in _pieces(note, stretches, self._starts):
            # SigMF gives edges at RF, or from 0 where a capture states no frequency.
            centre_hz = stretch.carrier_hz or self._source.carrier_hz or 0
            if not self._rate_hz:
                raise CaptureError(
                    f"{where} needs a sample rate. State core:sample_rate, or a column sample_rate."
                )
            bands_hz.append((centre_hz, self._rate_hz))
            if edges := _edges(low, high, centre_hz, self._rate_hz, where):
                parts.append(_Box(start, stop, known | edges, where))
        if bands_hz and not parts:
            centre_hz, rate_hz = bands_hz[0]
            raise CaptureError(
                f"{where} runs from {low:.10g} to {high:.10g} Hz, outside the recording, which runs from "
                f"{centre_hz - rate_hz / 2:.10g} to {centre_hz + rate_hz / 2:.10g} Hz. Give the edges in Hz "
                "at RF, and the capture's centre as core:frequency."
            )
        return parts

    def within(self, start: int, samples: int) -> list[dict[str, Any]]:
        """The label of the scene that begins at the recording's sample `start`."""
        times = (self._times - start).clip(0, samples)
        rows = np.flatnonzero(times[:, 0] < times[:, 1])
        if len(rows) > MAX_TRUE_BOXES:
            raise CaptureError(
                f"{self._source.name} has {len(rows):,} boxes in the window at sample {start}, past the "
                f"limit of {MAX_TRUE_BOXES:,}. Use a shorter --window."
            )
        shares = (times[rows] / samples).tolist()
        boxes = (
            self.boxes[row].fields | {"start": round(first, _DECIMALS), "stop": round(last, _DECIMALS)}
            for row, (first, last) in zip(rows, shares, strict=True)
        )
        return sorted(boxes, key=itemgetter("start", "low", "stop", "high"))


def _edges(low_hz: float, high_hz: float, centre_hz: float, rate_hz: float, where: str) -> dict[str, float]:
    """A box's `low` and `high`, cut to the recorded band. Empty if none of the box lies in that band."""
    low, high = (round((edge - centre_hz) / rate_hz, _DECIMALS) + 0.0 for edge in (low_hz, high_hz))
    fits_as_offsets = low_hz < 0 or high_hz <= rate_hz / 2
    if centre_hz and fits_as_offsets and (low < -0.5 or high > 0.5):
        raise CaptureError(
            f"{where} has the edges {low_hz:.10g} and {high_hz:.10g} Hz, which look like offsets from the "
            f"centre. SigMF gives them at RF, so add the capture's core:frequency, {centre_hz:.10g}, to both."
        )
    if high <= -0.5 or low >= 0.5:
        return {}
    if low == high:  # Rounding must leave a width.
        low, high = low - 10.0**-_DECIMALS, high + 10.0**-_DECIMALS
    return {"low": max(low, -0.5), "high": min(high, 0.5)}


def respell_families(recordings: Sequence[RecordedBoxes]) -> None:
    """Give each family one spelling, in place and across all recordings."""
    every = [box for own in recordings for box in own.boxes]
    if not every:
        raise CaptureError(
            f"No annotation of these recordings has {' and '.join(_EDGES)}, so there is no box."
        )
    places = {box.fields["family"]: box.where for box in every}
    if "" in places and (named := places.keys() - {"", UNNAMED}):
        raise CaptureError(
            f"{places['']} has no name, though other boxes do, such as '{min(named)[:60]}'. "
            "Put its family in core:label."
        )
    spelling = _spellings([(box.fields["family"] or UNNAMED, box.where) for box in every], "family")
    for box in every:
        box.fields["family"] = spelling[box.fields["family"] or UNNAMED]


def respell_labels(files: Sequence[tuple[str, Sequence[Span]]], label: str) -> None:
    """Give each value of a label one spelling, in place and across the annotated spans of all files."""
    named = [
        (span.fields, span.fields[label], f"{name}, annotation at sample {span.stretch.start + span.start}")
        for name, spans in files
        for span in spans
        if isinstance(span.fields.get(label), str)
    ]
    spelling = _spellings([(text, where) for _, text, where in named], label)
    for fields, text, _ in named:
        fields[label] = spelling[text]


def _spellings(found: Sequence[tuple[str, str]], label: str) -> dict[str, str]:
    """The name for each text that is `found`, with its place, in annotations."""
    counts, first_places = Counter(text for text, _ in found), dict(reversed(found))
    cells = [
        Cell(check_name(text, label, first_places[text]), first_places[text], Notation(()), count)
        for text, count in counts.items()
    ]
    return dict(zip(counts, unify(cells, label), strict=True))


def as_annotations(
    label: str, start: int, samples: int, scene: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The boxes of a scene that begins at the sample `start` of a SigMF recording."""
    centre_hz, rate_hz = scene.get("carrier_hz", 0), scene.get("sample_rate_hz") or 1
    for box in sorted(json.loads(label), key=itemgetter("start")):
        first = min(round(box["start"] * samples), samples - 1)
        yield {
            "core:sample_start": start + first,
            "core:sample_count": max(round(box["stop"] * samples) - first, 1),
            **{
                key: centre_hz + box[edge] * rate_hz
                for key, edge in zip(_EDGES, ("low", "high"), strict=True)
            },
            "core:label": box["family"],
            **({"emma:snr_db": box["snr_db"]} if "snr_db" in box else {}),
        }
