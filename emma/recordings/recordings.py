"""From index rows to labelled recordings, each in one group and one split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from emma.cells.names import check_name
from emma.errors import CaptureError, InvalidInputError, suggest
from emma.primitives import Split
from emma.recordings.annotations import Parser, annotated_spans
from emma.recordings.boxes import RecordedBoxes, is_box, respell_families
from emma.recordings.formats.readers import as_antennas, read_sources
from emma.recordings.formats.source import OnDemand, ReadOptions, Source
from emma.recordings.index import IndexRow, carrier_of, split_of
from emma.recordings.listing import array_columns, assign_datatype, holds_arrays, list_files
from emma.recordings.rows import memberships, row_spans
from emma.recordings.spelling import respell_annotations, respell_arrays, respell_index
from emma.recordings.windows import Span
from emma.schemas.release import GROUP_PREFIX
from emma.schemas.task import TaskSpec
from emma.targets import TARGETS
from emma.tasks.base import Task
from emma.tasks.registry import build_task

_NUMBERS = ("snr_db", "sample_rate", "carrier_hz", "antenna")


@dataclass(frozen=True)
class Recording:
    """A source of samples with its row of the index, and the spans to cut scenes from."""

    key: str
    """Derived from the content, so that no path enters a scene id."""
    row: IndexRow
    source: Source
    split: Split
    spans: Sequence[Span]
    """Each span's `fields` are its labels."""
    hold_out: Sequence[str] = ()
    """The index's columns of groups, if the import names its own."""
    boxes: RecordedBoxes | None = None
    """Its signals in time and frequency, if a task asks for those."""

    @property
    def scene_fields(self) -> dict[str, Any]:
        """The `scene` metadata that all its windows share. The index's sample rate overrides the file's."""
        return {
            "group": self.row.cells.get("group"),
            "recording": self.row.cells.get("recording", self.key),
            "band": self.row.cells.get("band"),
            "snr_db": self.row.number("snr_db"),
            "sample_rate_hz": self.row.number("sample_rate") or self.source.sample_rate_hz,
            "adapter": self.source.adapter,
            "source_hashes": self.source.file_hashes,
            **{GROUP_PREFIX + column: self.row.cells.get(column) for column in self.hold_out},
        }

    @property
    def carrier_hz(self) -> float | None:
        """The carrier that the index states, over any in the file."""
        text = self.row.cells.get("carrier_hz")
        return carrier_of(text, self.row.where) if text else None


def load_recordings(
    index: Path,
    specs: Sequence[Task | TaskSpec],
    options: ReadOptions,
    annotations: bool,
    hold_out: Sequence[str] = (),
    arrays: Mapping[str, str] | None = None,
) -> list[Recording]:
    """The recordings that an index lists, labelled for some tasks.

    With `annotations`, only annotated stretches count. `hold_out` names the columns of groups, if they are
    others than `group`. `arrays` says which array beside the samples fills a column, row by row, and `index`
    may then be the file of samples itself.
    """
    arrays = arrays or {}
    tasks = [item if isinstance(item, Task) else build_task(item.id) for item in specs]
    detects = any(task.target.needs_grid for task in tasks)
    kinds = _parsers([task for task in tasks if not task.target.needs_grid])
    measured = [
        task.spec.label for task in tasks if task.spec.label_types[task.spec.label] in ("number", "angle")
    ]
    names = ["group", "band", "recording", *hold_out, *(label for label in kinds if label not in measured)]
    numbers = [*measured, *_NUMBERS]
    columns, rows = list_files(index, arrays, [*kinds], hold_out)
    sides = ("group", "split", *hold_out)
    respell_index(rows, names, numbers)
    assign_datatype(rows, options.datatype)
    options = replace(options, datatype=None, by_row=bool(arrays))
    wanted = {label: parse for label, parse in kinds.items() if label not in (*columns, *arrays)}
    found, annotated = [], list[tuple[str, list[Span]]]()
    claimed: dict[tuple[str, ...], IndexRow] = {}
    for members in _by_recording(rows, hold_out):
        row = members[0]
        for other in members[1:]:
            for column in (*sides, *kinds):
                if other.cells.get(column) != row.cells.get(column):
                    raise CaptureError(
                        f"{other.where}: {column} differs from {row.where}, the same recording."
                    )
            for column in ("sample_rate", "carrier_hz"):  # The first antenna alone may state these.
                if other.number(column) not in (None, row.number(column)):
                    raise CaptureError(
                        f"{other.where}: {column} differs from {row.where}, the same recording."
                    )
        split = split_of(row.cells.get("split", "" if "split" in columns else "dev"), row.where)
        typed = {name: kinds[name](row.cells[name], row.where) for name in kinds if name in row.cells}
        for name in typed:
            check_name(row.cells[name], name, row.where)
        read = [_read(index, member, options) for member in members]
        for member, sources in zip(members, read, strict=True):
            for source in sources:
                # Other metadata does not make SigMF's samples another recording.
                hashes = source.file_hashes[:1] if source.adapter == "sigmf" else source.file_hashes
                _claim(claimed, (*hashes, source.member), member, sides, again=False)
        for source in (
            read[0] if len(read) == 1 else [as_antennas([item for items in read for item in items])]
        ):
            boxes = None
            if detects:
                boxes = RecordedBoxes(source, row, wanted)
                source = replace(
                    source, annotations=[note for note in source.annotations if not is_box(note)]
                )
            if wanted and not source.annotations:
                label = next(iter(wanted))
                raise CaptureError(
                    f"{index} has no column {label}, and {source.name} has no annotations to take it from. "
                    + (
                        f"If an array holds it, give --column {label}=ARRAY. "
                        if holds_arrays(row.path)
                        else ""
                    )
                    + suggest(label, columns)
                )
            values = array_columns(index, row, arrays, len(source.stretches), options.scratch)
            spans = _whole_spans(source, typed)
            if not values and (wanted or annotations):
                spans = annotated_spans(source, typed, wanted)
                annotated.append((source.name, spans))
            found.append((Recording(source.key, row, source, split, spans, hold_out, boxes), typed, values))
    if detects:
        respell_families([item.boxes for item, _, _ in found if item.boxes])
    respell_arrays([values for _, _, values in found], names, numbers)
    respell_annotations(annotated, [label for label in wanted if label not in measured])
    recordings = []
    for item, typed, values in found:
        for member in memberships(item.row, values, sides):
            _claim(claimed, (member.cells["recording"],), member, sides, again=True)
        if not values:
            recordings.append(item)
            continue
        for part, spans in row_spans(
            item.key, item.row, item.source, values, typed, kinds, hold_out, item.split
        ):
            recordings.append(replace(item, key=f"{item.key}-{part}", split=part, spans=spans))
    for label in wanted:
        if not any(label in span.fields for recording in recordings for span in recording.spans):
            raise CaptureError(
                f"{index} has no column {label}, and no annotation of {recordings[0].source.name} has the "
                f"field emma:{label}{' or core:label' if len(wanted) == 1 else ''}."
            )
    return sorted(recordings, key=lambda recording: recording.key)


def _by_recording(rows: list[IndexRow], hold_out: Sequence[str]) -> list[list[IndexRow]]:
    """Rows with an `antenna` number and the same `recording` are one array."""
    arrays: dict[str, list[IndexRow]] = defaultdict(list)
    for row in rows:
        for column in ("group", "band", *hold_out):
            check_name(row.cells.get(column, ""), column, row.where, is_group=True)
        check_name(row.cells.get("recording", ""), "recording", row.where)
        if "antenna" in row.cells:
            if "recording" not in row.cells:
                raise CaptureError(
                    f"{row.where}: a row with an antenna needs a recording to say which array it joins."
                )
            arrays[row.cells["recording"]].append(row)
    for members in arrays.values():
        members.sort(key=lambda row: row.number("antenna") or 0)
        for one, other in pairwise(members):
            if one.number("antenna") == other.number("antenna"):
                raise CaptureError(f"{other.where}: this antenna is already listed at {one.where}.")
    return [*arrays.values(), *([row] for row in rows if "antenna" not in row.cells)]


def _read(index: Path, row: IndexRow, options: ReadOptions) -> list[Source]:
    own = {name: row.cells[name] for name in ("datatype", "variable", "axes") if name in row.cells}
    try:
        return read_sources(index.parent / row.path, replace(options, **own))  # type: ignore[arg-type]
    except InvalidInputError as error:
        raise CaptureError(f"{row.where}: {error}") from error


def _claim(
    claimed: dict[tuple[str, ...], IndexRow],
    identity: tuple[str, ...],
    row: IndexRow,
    sides: Sequence[str],
    again: bool,
) -> None:
    earlier = claimed.setdefault(identity, row)
    for column in reversed(sides):
        mine, theirs = (item.cells.get(column, "") for item in (row, earlier))
        if mine.casefold() != theirs.casefold():
            raise CaptureError(
                f"{row.where}: {row.cells['path']} is the same recording as at {earlier.where}, "
                f"but in {column} "
                f"'{mine}', not '{theirs}'. A recording belongs to one {column}, "
                "or it would leak across folds."
            )
    if earlier is not row and not again:
        raise CaptureError(f"{row.where}: {row.cells['path']} repeats the samples listed at {earlier.where}.")


def _parsers(tasks: Sequence[Task]) -> dict[str, Parser]:
    parsers: dict[str, Parser] = {}
    for task in tasks:
        for label, kind in task.spec.label_types.items():
            parsers[label] = (
                task.typed_label if label == task.spec.label else partial(_side_label, label, kind)
            )
    return parsers


def _side_label(name: str, kind: str, text: str, where: str) -> Any:
    return TARGETS[kind].typed(text, name, where)


def _whole_spans(source: Source, typed: dict[str, Any]) -> Sequence[Span]:
    def span(number: int) -> Span:
        stretch = source.stretches[number]
        return Span(stretch, 0, stretch.length, typed)

    return OnDemand(len(source.stretches), span)
