"""From an index of recordings to a release."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from emma.cells.values import check_name, column_name
from emma.datasets.planning import assemble
from emma.datasets.release import Release
from emma.errors import CaptureError, InvalidInputError, UsageError, suggest
from emma.files import StrPath
from emma.parallel import Progress, silent
from emma.primitives import OODAxis, Split
from emma.readout import recipes as fitting_recipes
from emma.recordings.annotations import (
    RecordedBoxes,
    annotated_spans,
    is_box,
    respell_families,
    respell_labels,
)
from emma.recordings.columns import IndexTasks, Names, index_tasks
from emma.recordings.formats.readers import PER_FILE, as_antennas, read_sources
from emma.recordings.formats.source import ReadOptions, Source
from emma.recordings.formats.wifi_logs import LOGS
from emma.recordings.index import (
    Index,
    IndexRow,
    carrier_of,
    holds_arrays,
    open_index,
    respell_index,
    split_of,
)
from emma.recordings.rows import (
    array_columns,
    by_split,
    join_arrays,
    memberships,
    respell_arrays,
    spell_positions,
)
from emma.recordings.windows import Recording, labelled
from emma.recordings.writing import write_dataset
from emma.schemas.release import DataReleaseManifest

FITTING_RECIPE = "heads-2"
"""What a new import names. A stored one keeps its own."""

_NUMBERS = ("snr_db", "sample_rate", "carrier_hz", "antenna")
_Claims = dict[tuple[str, ...], IndexRow]
"""The first row that listed some samples, or named a recording."""

log = logging.getLogger(__name__)


def import_captures(
    index: StrPath,
    output: StrPath,
    tasks: Names = (),
    window: int | None = None,
    *,
    unlabelled: bool = False,
    classify: Names = (),
    regress: Names = (),
    locate: Names = (),
    detect: bool = False,
    novelty: Names = (),
    hold_out: Names = (),
    squelch_db: float | None = None,
    name: str | None = None,
    array: Mapping[str, Any] | None = None,
    annotations: bool = False,
    datatype: str | None = None,
    variable: str | None = None,
    axes: str | None = None,
    packets: str | None = None,
    bins: str | None = None,
    bin_spacing: float | None = None,
    frame_rate_hz: float | None = None,
    detrend_phase: bool = False,
    columns: Mapping[str, str] | None = None,
    fitting_recipe: str = FITTING_RECIPE,
    progress: Progress = silent,
) -> Release:
    """Cut the recordings that the CSV file `index` lists into scenes, as a release in the folder `output`.

    A scene is `window` samples or frames long, and an array's stays whole without that. `tasks` are ids of
    existing tasks. Each column in `classify`, `regress` or `locate` becomes a task of its own name, and
    `hold_out` names the columns of groups, `group` by default. `locate` also takes columns as in `x,y`.
    `detect` makes the task `boxes`, from SigMF's frequency edges, and each column in `novelty` a task
    `new_<column>` that withholds its classes.
    Windows less than `squelch_db` above a file's noise are dropped, and with `annotations` all outside SigMF
    annotations.

    An `unlabelled` import has no tasks, and is for a SceneStream. `index` may then be a folder of captures.

    `name` is the dataset's id, by default that of the index's folder. `array` holds the fields of an
    ArraySpec but `num_rx`. `datatype`, `variable`, `axes` and `packets` are as in ReadOptions. Each goes to
    the files that it applies to, and is refused if there is none. `bins`, `bin_spacing`, `frame_rate_hz` and
    `detrend_phase` go into the FrameAxes of frames.

    `columns` fills columns from arrays beside the samples, one value per row, as in `{"modulation": "Y"}`.
    Each is a variable of the same file, a file in the same folder, or `file:variable`. `index` may then be
    the file of samples itself, after which the dataset is named.
    """
    if squelch_db is not None and not (math.isfinite(squelch_db) and abs(squelch_db) <= 200):
        raise UsageError("The squelch must be between -200 and 200 dB.")
    fitting_recipes.fitting_recipe(fitting_recipe)
    asked = (tasks, classify, regress, hold_out, detect, novelty, locate)
    if unlabelled and any(asked):
        raise UsageError("--unlabelled makes no task and holds nothing out. Leave out the options that do.")
    wanted = IndexTasks([], [], {}) if unlabelled else index_tasks(*asked)
    arrays = {column_name(header): place for header, place in (columns or {}).items()}
    if arrays and annotations:
        raise UsageError("--annotations is for SigMF files, and --column for arrays. Give one of them.")
    if annotations and wanted.detects:
        raise UsageError("--detect reads whole recordings, and --annotations only parts. Give one of them.")
    # Imports that name heads-1 were first made without carriers, and keep their content hashes.
    carriers = fitting_recipe != "heads-1"
    if "carrier_hz" in arrays and not (carriers or "carrier_hz" in wanted.parsers):
        raise UsageError(
            "An import with --fitting-recipe heads-1 records no carrier, so leave out that --column."
        )
    given = {"datatype": datatype, "variable": variable, "axes": axes, "annotations": annotations}
    frames = {"bin_kind": bins, "bin_spacing": bin_spacing, "frame_rate_hz": frame_rate_hz}
    frames["phase_detrended"] = detrend_phase or None
    labels = [column for label in wanted.parsers for column in wanted.positions.get(label, [label])]
    listed = open_index(Path(index), given, arrays, labels, wanted.hold_out, unlabelled)
    name = name or (listed.path.stem if holds_arrays(listed.path) else listed.folder.resolve().name)
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")[:100] or "captures"
    with (
        DataReleaseManifest.layout.replace(output, [index]) as staging,
        TemporaryDirectory(dir=staging) as scratch,
    ):
        for stale in staging.glob("*/*.parquet"):
            stale.unlink()
        options = ReadOptions(Path(scratch), by_row=bool(arrays), tunings=carriers, packets=packets)
        recordings = load_recordings(listed, wanted, options, annotations)
        if packets and not any(recording.source.adapter in LOGS for recording in recordings):
            raise UsageError("--packets is for Wi-Fi logs, and this import has none. Leave it out.")
        if not carriers and any("carrier_hz" in row.cells for row in listed.rows):
            log.warning("With --fitting-recipe heads-1, a backbone is not told the index's carrier_hz.")
        entry = write_dataset(
            staging,
            name,
            recordings,
            wanted,
            window,
            squelch_db,
            array,
            progress,
            carriers=carriers,
            frames=frames,
        )
        if packets and entry.capture:
            entry.capture.subsample = f"the packets of {packets}"
        manifest = assemble(staging, [entry], wanted.version, fitting_recipe)
        manifest.save(staging)
    for key, plan in manifest.tasks.items():
        axis, groups = next(iter(plan.folds.items()))
        if len(groups) == 1 and not plan.withheld and (column := entry.group_column(axis)):
            log.warning(
                "%s cannot be evaluated on this release alone: every scene is in the %s '%s', so holding "
                "that out leaves nothing to fit on. Add another%s.",
                *(key, column, groups[0], ", or a split column" if axis == OODAxis.SNR_REGIME else ""),
            )
    return Release.open(output)


def load_recordings(
    index: Index, wanted: IndexTasks, options: ReadOptions, annotations: bool
) -> list[Recording]:
    """The recordings that an index lists. With `annotations`, only annotated parts count."""
    parsers, sides = wanted.parsers, ("group", "split", *wanted.hold_out)
    specs = [task.spec for task in wanted.tasks]
    measured = [spec.label for spec in specs if spec.label_types[spec.label] in ("number", "angle")]
    joined = {label: columns for label, columns in wanted.positions.items() if len(columns) > 1}
    measured += [column for columns in joined.values() for column in columns]
    names = [
        "group",
        "band",
        "recording",
        *wanted.hold_out,
        *(label for label in parsers if label not in (*measured, *wanted.positions)),
    ]
    numbers = [*measured, *_NUMBERS]
    respell_index(index.rows, names, numbers)
    spell_positions(index, wanted.positions)
    # What neither the index nor an array holds comes from annotations.
    held = (*index.columns, *index.arrays, *joined)
    noted = {label: parse for label, parse in parsers.items() if label not in held}
    found, annotated, boxed, claimed = [], [], [], _Claims()
    usual_split = "dev" if wanted.tasks else "train"
    for members in _by_recording(index.rows, wanted.hold_out):
        row = _first_antenna(members, (*sides, *parsers))
        split = split_of(row.cells.get("split", "" if "split" in index.columns else usual_split), row.where)
        typed = {name: parsers[name](row.cells[name], row.where) for name in parsers if name in row.cells}
        for name in typed:
            check_name(row.cells[name], name, row.where)
        for source in _sources(index, members, options, claimed, sides):
            recording = _listed(row, source, typed, split, options.tunings)
            if wanted.detects:
                boxed.append(RecordedBoxes(recording.source, row, noted))
                recording = replace(recording, boxes=boxed[-1].within)
                source = replace(
                    source, annotations=[note for note in source.annotations if not is_box(note)]
                )
            if noted and not source.annotations:
                raise _no_label(index, row, source, next(iter(noted)))
            values = array_columns(index, row, len(source.stretches), options.scratch, wanted.positions)
            if not values and (noted or annotations):
                recording = replace(recording, spans=annotated_spans(source, typed, noted))
                annotated.append((source.name, recording.spans))
            found.append((recording, row, values))
    if boxed:
        respell_families(boxed)
    respell_arrays([values for _, _, values in found], names, numbers)
    for label in noted:
        if label not in (*measured, *wanted.positions):
            respell_labels(annotated, label)
    recordings: list[Recording] = []
    for recording, row, values in found:
        values |= {label: join_arrays(values, own) for label, own in joined.items() if own[0] in values}
        for member in memberships(row, values, sides):
            _claim(claimed, (member.cells["recording"],), member, sides, again=True)
        recordings += by_split(recording, row, values, wanted) if values else [recording]
    for label in noted:
        if not any(label in span.fields for recording in recordings for span in recording.spans):
            raise CaptureError(
                f"{index.path} has no column {label}, and no annotation of {recordings[0].source.name} has "
                f"the field emma:{label}{' or core:label' if len(noted) == 1 else ''}."
            )
    return recordings


def _listed(row: IndexRow, source: Source, labels: dict[str, Any], split: Split, tunings: bool) -> Recording:
    """All of a source as its row describes it. The index's sample rate overrides the file's."""
    carrier = row.cells.get("carrier_hz") if tunings else None
    return Recording(
        replace(source, sample_rate_hz=row.number("sample_rate") or source.sample_rate_hz),
        labelled(source, labels),
        row.cells,
        split,
        path=row.cells["path"],
        where=row.where,
        snr_db=row.number("snr_db"),
        carrier_hz=carrier_of(carrier, row.where) if carrier else None,
    )


def _no_label(index: Index, row: IndexRow, source: Source, label: str) -> CaptureError:
    hint = f"If an array holds it, give --column {label}=ARRAY. " if holds_arrays(row.path) else ""
    return CaptureError(
        f"{index.path} has no column {label}, and {source.name} has no annotations to take it from. "
        f"{hint}{suggest(label, index.columns)}"
    )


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


def _first_antenna(members: Sequence[IndexRow], shared: Sequence[str]) -> IndexRow:
    """The row that speaks for an array. All must agree in the `shared` columns, and in any stated tuning."""
    row = members[0]
    for other in members[1:]:
        differing = [column for column in shared if other.cells.get(column) != row.cells.get(column)]
        differing += [
            key for key in ("sample_rate", "carrier_hz") if other.number(key) not in (None, row.number(key))
        ]
        if differing:
            raise CaptureError(f"{other.where}: {differing[0]} differs from {row.where}, the same recording.")
    return row


def _sources(
    index: Index, members: Sequence[IndexRow], options: ReadOptions, claimed: _Claims, sides: Sequence[str]
) -> list[Source]:
    """The recordings in one listed file, or the one array of several."""
    sources = []
    for row in members:
        own: dict[str, Any] = {name: row.cells.get(name) for name in PER_FILE}
        try:
            read = read_sources(index.folder / row.path, replace(options, **own))
        except InvalidInputError as error:
            raise CaptureError(f"{row.where}: {error}") from error
        for source in read:
            # Other metadata does not make SigMF's samples another recording.
            hashes = source.file_hashes[:1] if source.adapter == "sigmf" else source.file_hashes
            if index.path.is_dir():
                # A folder may hold copies, and it holds a collection's recordings beside the collection.
                if (hashes[0], source.member) in claimed:
                    continue
                claimed.update({(digest, source.member): row for digest in source.file_hashes})
            _claim(claimed, (*hashes, source.member), row, sides, again=False)
            sources.append(source)
    return sources if len(members) == 1 else [as_antennas(sources)]


def _claim(
    claimed: _Claims, identity: tuple[str, ...], row: IndexRow, sides: Sequence[str], again: bool
) -> None:
    earlier = claimed.setdefault(identity, row)
    for column in reversed(sides):
        mine, theirs = (item.cells.get(column, "") for item in (row, earlier))
        if mine.casefold() != theirs.casefold():
            raise CaptureError(
                f"{row.where}: {row.cells['path']} is the same recording as at {earlier.where}, "
                f"but in {column} '{mine}', not '{theirs}'. A recording belongs to one {column}, "
                "or it would leak across folds."
            )
    if earlier is not row and not again:
        raise CaptureError(f"{row.where}: {row.cells['path']} repeats the samples listed at {earlier.where}.")
