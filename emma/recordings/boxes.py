"""Boxes in time and frequency, between SigMF's annotations and a scene's label."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from emma.cells.names import Cell, check_name, unify
from emma.cells.numbers import Notation
from emma.errors import CaptureError
from emma.metrics.boxes import ANY_FAMILY
from emma.recordings.annotations import name_of
from emma.recordings.formats.source import Annotation, Source, Stretch
from emma.recordings.index import IndexRow
from emma.targets.boxes import MAX_TRUE_BOXES

UNNAMED = "signal"
"""The family of every box in an import whose annotations give no names."""
_EDGES = ("core:freq_lower_edge", "core:freq_upper_edge")
_DECIMALS = 7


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
        self._starts = np.array([stretch.start for stretch in source.stretches])
        self.boxes = [box for note in source.annotations if is_box(note) for box in self._parts(note)]
        self._times = np.array([(box.start, box.stop) for box in self.boxes], int).reshape(-1, 2)

    def _parts(self, note: Annotation) -> list[_Box]:
        """One box for each capture that the annotation reaches into, since each has its own carrier."""
        family = name_of(note, f"{self._source.name}, annotation at sample {note.start}")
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
        first, last = self._starts.searchsorted([note.start, note.stop - 1], side="right")
        parts, bands_hz = [], []
        for stretch in stretches[max(first - 1, 0) : last]:
            times = max(note.start, stretch.start), min(note.stop, stretch.start + stretch.length)
            if times[0] < times[1]:
                bands_hz.append(self._band_hz(stretch, where))
                if edges := _edges(low, high, *bands_hz[-1], where):
                    parts.append(_Box(*times, known | edges, where))
        if bands_hz and not parts:
            centre_hz, rate_hz = bands_hz[0]
            raise CaptureError(
                f"{where} runs from {low:.10g} to {high:.10g} Hz, outside the recording, which runs from "
                f"{centre_hz - rate_hz / 2:.10g} to {centre_hz + rate_hz / 2:.10g} Hz. Give the edges in Hz "
                "at RF, and the capture's centre as core:frequency."
            )
        return parts

    def _band_hz(self, stretch: Stretch, where: str) -> tuple[float, float]:
        """The centre and the width of what a capture holds."""
        if not self._rate_hz:
            raise CaptureError(
                f"{where} needs a sample rate. State core:sample_rate, or a column sample_rate."
            )
        # SigMF gives edges at RF, or from 0 where a capture states no frequency.
        return stretch.carrier_hz or self._source.carrier_hz or 0, self._rate_hz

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
    counts, places = (
        Counter(box.fields["family"] for box in every),
        {b.fields["family"]: b.where for b in every},
    )
    if "" in counts and (named := counts.keys() - {"", UNNAMED}):
        raise CaptureError(
            f"{places['']} has no name, though other boxes do, such as '{min(named)[:60]}'. "
            "Put its family in core:label."
        )
    cells = [
        Cell(check_name(name or UNNAMED, "family", places[name]), places[name], Notation(()), count)
        for name, count in counts.items()
    ]
    spelling = dict(zip(counts, unify(cells, "family"), strict=True))
    for own in recordings:
        own.boxes = [
            replace(box, fields=box.fields | {"family": spelling[box.fields["family"]]}) for box in own.boxes
        ]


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
