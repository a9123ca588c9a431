"""Windows and labels from SigMF annotations."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from emma.cells.names import clean
from emma.errors import CaptureError
from emma.recordings.formats.source import Annotation, Source
from emma.recordings.windows import Span, spans_of

Parser = Callable[[str, str], Any]
"""From a cell's text, and its place for messages, to a label's value."""

_Band = tuple[float, float] | None
_ONE_LABEL = "and a scene has one label. Filter each signal into a recording of its own."

log = logging.getLogger(__name__)


def name_of(note: Annotation, where: str) -> str:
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
                text = name_of(note, where)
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
    return spans_of(source, sorted(notes, key=lambda note: (note.start, note.stop)))


def _band(note: Annotation) -> _Band:
    low, high = (note.fields.get(f"core:freq_{side}_edge") for side in ("lower", "upper"))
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
                    raise CaptureError(
                        f"{name}: the annotations '{other.fields[label]}' and '{note.fields[label]}' overlap "
                        f"in time{', though not in frequency,' * is_apart} from sample {note.start}. "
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
