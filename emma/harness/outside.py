"""Bundles, from the predictions of a model that was trained outside EMMA. This does not import torch."""

import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emma.cells.parquet import FOOTER_LIMITS, UNREADABLE, read_records
from emma.cells.sheets import Sheet
from emma.cells.values import Names, Notation, clean, column_name
from emma.datasets.dataset import Data
from emma.datasets.release import Release
from emma.errors import InvalidInputError, PredictionSchemaError, UsageError, suggest
from emma.files import StrPath, read_limited
from emma.harness.runs import empty_run, open_public, save_bundles
from emma.outputs import require_apart
from emma.primitives import Split
from emma.schemas.run import TRAINED_REGIMES, BundleSet, Regime, bundle_hashes
from emma.schemas.task import task_order
from emma.scoring import bundles
from emma.scoring.bundles import MAX_FILE_BYTES, Bundle, Faults
from emma.scoring.frame import Coverage, ScoredScenes
from emma.scoring.scorer import score_all
from emma.targets.classes import ClassTarget
from emma.tasks.base import Task

_SPARE_ROWS = 1000


_Cells = dict[str, dict[str, Any]]
"""A file's predictions by fold and then by scene. One that is invalid is None."""
COLUMNS = ("scene_id", "fold", "prediction")
SUFFIXES = (".csv", ".parquet")

log = logging.getLogger(__name__)


class PredictionRow(NamedTuple):
    """One row, with each cell as text. An empty cell is the empty text."""

    where: str
    """`line 3` or `row 2`, for messages."""
    scene_id: str
    fold: str
    prediction: str


class PredictionFile(NamedTuple):
    """A file's rows, and how two of its columns write numbers."""

    rows: list[PredictionRow]
    folds: Notation
    predictions: Notation


def write_predictions(
    predictions: StrPath,
    data: Data,
    output: StrPath,
    *,
    regime: Regime,
    partial: bool = False,
    name: str | None = None,
    parameters: int | None = None,
) -> BundleSet:
    """Check and score a folder of predictions, and write bundles to `output`.

    The folder has a file `<task>.csv` or `<task>.parquet` for each task, with the columns `scene_id`, `fold`
    and `prediction`; one such file may be given in its place. Each fold predicts either the dev scenes that
    it held out or all of them. With `partial`, folds may be left out, and the result is then never ranked.
    `regime` is `fine-tuned` or `from-scratch`, and `parameters` counts the model's. One PredictionSchemaError
    lists every fault of the files.
    """
    if regime not in TRAINED_REGIMES:
        raise UsageError(
            f"The regime of outside predictions is {' or '.join(TRAINED_REGIMES)}, not '{regime}'. "
            "Frozen predictions come from `emma eval`."
        )
    release = open_public(data)
    require_apart(output, [predictions, release.folder])
    faults, files, parsed = Faults(), {}, []
    for key, path in _task_files(Path(predictions), release).items():
        frame = replace(ScoredScenes.of(release, key, Split.DEV), coverage=Coverage(regime))
        if read := _read(frame, path, partial, faults):
            frame, content = read[0], bundles.serialize(*read)
            # What is scored here is what a board will read from these bytes.
            if columns := bundles.parse(frame, content, path, faults):
                files[bundles.describe(frame, content, f"{key}.parquet")] = content
                parsed.append((frame, columns))
    faults.raise_any()
    scores = score_all(parsed)
    provenance = name or f"A {regime} model"
    run = empty_run(
        release, model_provenance=provenance, seed=0, regime=regime, parameters=parameters
    ).adding(
        {},
        bundles=list(files),
        prediction_bundle_hashes=bundle_hashes(files),
        scores=scores,
        task_metrics=scores.task_metrics,
    )
    return save_bundles([run.manifest], {bundle.rows: content for bundle, content in files.items()}, output)


def _task_files(source: Path, release: Release) -> dict[str, Path]:
    if not source.exists():
        raise InvalidInputError(f"{source} does not exist. Give the folder that holds the predictions.")
    tasks, found = release.manifest.tasks, dict[str, Path]()
    names = Names(map(str, tasks))
    for path in sorted(source.glob("*")) if source.is_dir() else [source]:
        # macOS and Office keep files of their own beside a document, under its extension.
        if path.suffix.lower() not in SUFFIXES or path.name.startswith((".", "~$")):
            continue
        if (key := names.find(path.stem)) is None:
            raise InvalidInputError(
                f"{path} is named after no task of {release.folder}; rename or move it. "
                f"{suggest(path.stem, tasks)}"
            )
        if found.setdefault(key, path) != path:
            raise InvalidInputError(f"{found[key]} and {path} both hold {key}; keep one.")
    if not found:
        raise InvalidInputError(
            f"{source} has no <task>.csv or <task>.parquet. The tasks are {', '.join(tasks) or 'none'}."
        )
    return {key: found[key] for key in sorted(found, key=task_order)}


def _read(frame: ScoredScenes, path: Path, partial: bool, faults: Faults) -> Bundle | None:
    """The frame with the file's coverage, and its columns; None if `faults` has grown."""
    before = len(faults.messages)
    try:
        file = read_predictions(path, 2 * len(frame.scenes) * len(frame.folds) + _SPARE_ROWS)
    except PredictionSchemaError as error:
        faults.add(str(error))
        return None
    cells = _by_fold(frame, file, path, faults)
    own = {fold: set(frame.scene_ids[frame.held_out(fold)]) for fold in frame.folds}
    held_out_only = all(scenes.keys() <= own[fold] for fold, scenes in cells.items())
    # A fold without dev scenes of its own has nothing to predict, so it is not missing.
    missing = [fold for fold in frame.folds if fold not in cells and (own[fold] or not held_out_only)]
    if missing and not partial:
        faults.add(
            f"{path} lacks the folds {', '.join(missing)}. Add them, or pass --partial for a row "
            "that is not ranked."
        )
    _check_scenes(frame, cells, own, path, faults)
    _check_indices(frame, cells, path, faults)
    if len(faults.messages) > before:
        return None
    frame = replace(frame, coverage=Coverage(frame.coverage.regime, tuple(missing), held_out_only))
    return frame, {
        fold: np.array([cells.get(fold, {}).get(scene) for scene in frame.scene_ids], object)
        for fold in frame.folds
    }


def _by_fold(frame: ScoredScenes, file: PredictionFile, path: Path, faults: Faults) -> _Cells:
    scenes, folds = Names(frame.scene_ids), Names(frame.folds, file.folds)
    classes = Names(frame.task.classes, file.predictions)
    read = cell_reader(frame.task, file.predictions, classes)
    cells: _Cells = {}
    counts, first = Counter[str](), dict[str, str]()

    def refuse(row: PredictionRow, fault: str, detail: str) -> None:
        counts[fault] += 1
        first.setdefault(fault, f"On {row.where}, {detail}")

    known_folds = ", ".join(frame.folds)[:300]
    dataset = f"{frame.scenes.dataset_id} in {frame.release.folder}"
    for row in file.rows:
        scene, fold = scenes.find(row.scene_id), folds.find(row.fold)
        if fold is None:
            refuse(row, "an unknown fold", f"'{row.fold[:100]}' is none of {known_folds}.")
        elif scene is None:
            refuse(row, "an unknown scene", f"'{row.scene_id[:200]}' is not a dev scene of {dataset}.")
        elif scene in cells.setdefault(fold, {}):
            refuse(row, "a repeated scene", f"fold {fold} predicts {scene} again; keep one row.")
        else:
            try:
                cells[fold][scene] = read(row.prediction)
            except ValueError as error:
                cells[fold][scene] = None
                refuse(row, "no valid prediction", f"{scene} has '{row.prediction[:60]}', which {error}")
    for fault, count in counts.items():
        faults.add(f"{path}: {count:,} {'rows have' if count > 1 else 'row has'} {fault}. {first[fault]}")
    for column, names in (("scene_id", scenes), ("fold", folds), ("prediction", classes)):
        if pairs := [f"'{text}' as '{name}'" for text, name in names.respelled.items()]:
            more = f", and {len(pairs) - 3:,} more" if pairs[3:] else ""
            shown = ", ".join(pairs[:3]) + more
            log.warning("%s: spellings of %s are taken as one: %s.", path, column, shown)
    return cells


def _check_indices(frame: ScoredScenes, cells: _Cells, path: Path, faults: Faults) -> None:
    """Where classes are named by integers, an index reads as another class, and only the labels show it."""
    by_index = {str(index): name for index, name in enumerate(frame.task.classes)}
    if not isinstance(frame.task.target, ClassTarget) or by_index.keys().isdisjoint(frame.task.classes):
        return
    labels = dict(zip(frame.scene_ids, frame.task.references(frame.scenes), strict=True))
    as_names = as_indices = 0
    for scenes in cells.values():
        for scene, cell in scenes.items():
            if cell in by_index and by_index[cell] != cell:
                as_names += labels[scene] == cell
                as_indices += labels[scene] == by_index[cell]
    # By chance, the two counts are seldom four standard deviations apart.
    if as_indices - as_names > 4 * math.sqrt(as_indices + as_names):
        index = next(index for index, name in by_index.items() if name != index)
        faults.add(
            f"{path} seems to hold indices of classes, which would be right {as_indices - as_names:,} times "
            f"more often. The class '{by_index[index]}' has index {index}, and a prediction is a class's "
            "name. Write `fold.task.cells(indices)`."
        )


def _check_scenes(
    frame: ScoredScenes, cells: _Cells, own: dict[str, set[str]], path: Path, faults: Faults
) -> None:
    """Either every fold predicts just its own scenes, or every fold predicts all."""
    everything = set(frame.scene_ids)
    for fold, scenes in cells.items():
        if lacking := own[fold] - scenes.keys():
            faults.add(
                f"{path}: fold {fold} lacks {len(lacking):,} of the {len(own[fold]):,} scenes "
                f"that it holds out (first: {min(lacking)})."
            )
    strays = [(fold, scene) for fold, scenes in cells.items() for scene in scenes.keys() - own[fold]]
    gaps = [
        (fold, scene) for fold, scenes in cells.items() for scene in everything - own[fold] - scenes.keys()
    ]
    if strays and gaps:
        (stray_fold, stray), (gap_fold, gap) = min(strays), min(gaps)
        faults.add(
            f"{path}: fold {stray_fold} predicts {stray}, which it does not hold out, but fold {gap_fold} "
            f"lacks {gap}. Give each fold only its own scenes (remove {len(strays):,} rows), "
            f"or all dev scenes (add {len(gaps):,})."
        )


def read_predictions(path: Path, most_rows: int) -> PredictionFile:
    """Read a CSV or Parquet file of up to 256 MB. Other columns than `COLUMNS` are ignored."""
    notation: Callable[[Iterable[str]], Notation] = Notation
    if path.suffix.lower() == ".csv":
        sheet = Sheet(path, COLUMNS, MAX_FILE_BYTES, PredictionSchemaError, "{path}, line {line}")
        found, notation = _csv_rows(sheet), sheet.notation
    else:
        found = _parquet_rows(path)
    rows = list(islice(found, most_rows + 1))
    if len(rows) > most_rows:
        raise PredictionSchemaError(
            f"{path} has over {most_rows:,} rows. Give at most one for each dev scene and fold."
        )
    if not rows:
        raise PredictionSchemaError(f"{path} holds no predictions. Fill it, or remove it.")
    return PredictionFile(rows, notation(row.fold for row in rows), notation(row.prediction for row in rows))


def _csv_rows(sheet: Sheet) -> Iterator[PredictionRow]:
    positions = [sheet.position(column) for column in COLUMNS]
    for line, cells in sheet.rows():
        if any(own := [cells[position] for position in positions]):
            yield PredictionRow(f"line {line}", *own)


def _text(cell: Any) -> str:
    # JSON spells a double so that it reads back exactly, and a flag or a list as a bundle does.
    if isinstance(cell, bool | float | list):
        return json.dumps(cell, default=str)
    return "" if cell is None else clean(str(cell))


def _parquet_rows(path: Path) -> Iterator[PredictionRow]:
    data, length = read_limited(path, MAX_FILE_BYTES), 0
    try:
        header = pq.ParquetFile(pa.BufferReader(data), **FOOTER_LIMITS).schema_arrow.names
        names = [column_name(cell) for cell in header]
        for column in COLUMNS:
            if names.count(column) != 1:
                raise PredictionSchemaError(
                    f"{path} {'repeats' if column in names else 'lacks'} the column {column}. It needs "
                    f"{', '.join(COLUMNS)}, once each, and has {', '.join(header)[:200]}."
                )
        records = read_records(data, [header[names.index(column)] for column in COLUMNS], MAX_FILE_BYTES)
        for number, record in enumerate(records, 1):
            cells = [_text(cell) for cell in record]
            if (length := length + sum(map(len, cells))) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_FILE_BYTES:,} bytes")
            yield PredictionRow(f"row {number}", *cells)
    except UNREADABLE as error:
        raise PredictionSchemaError(f"{path} is not readable Parquet: {str(error)[:200]}") from None
    except (ValueError, OverflowError) as error:
        raise PredictionSchemaError(
            f"{path} cannot hold predictions: {error}. Save one number, name or short list in each cell."
        ) from None


def cell_reader(task: Task, notation: Notation, classes: Names | None = None) -> Callable[[str], Any]:
    """A function from a prediction's text to its cell. It raises ValueError as `Target.spelled` does."""
    target, limit_bytes = task.target, task.target.max_prediction_bytes
    names = classes or Names(task.classes, notation)

    @cache
    def read(text: str) -> Any:
        if not text:
            raise ValueError("is empty.")
        cell = target.spelled(text, task, notation, names)
        if limit_bytes and len(cell.encode()) > limit_bytes:
            raise ValueError(f"is longer than {limit_bytes:,} bytes.")
        if limit_bytes and (reason := target.fault(task, cell)):
            raise ValueError(f"is {reason}.")
        return cell

    return read
