"""A task's score within slices of its scenes, and the raw material of its error plots."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emma.cells.parquet import table_bytes
from emma.datasets.dataset import EMMADataset
from emma.errors import InvalidInputError
from emma.metrics.base import Array
from emma.scoring.bundles import BUNDLE_FORMAT, Bundle, Predictions
from emma.scoring.frame import ScoredScenes
from emma.scoring.scorer import out_of_fold
from emma.targets.base import SNR_STEP_DB as SNR_STEP_DB
from emma.tasks.measures import measure

FILE = "breakdowns.parquet"
SCHEMA = pa.schema(
    [
        ("task", pa.string()),
        ("by", pa.string()),
        ("value", pa.string()),
        ("predicted", pa.string()),
        ("scenes", pa.int64()),
        ("score", pa.float64()),
    ],
    metadata={"format_version": BUNDLE_FORMAT},
)


def snr_bins(scenes: EMMADataset) -> Array:
    """For each of `scenes`, the lower edge of its 5 dB bin of SNR, in dB; None where the SNR is unknown."""
    ratios_db = scenes.column("snr_db")
    edges = [None if snr is None else math.floor(snr / SNR_STEP_DB) * SNR_STEP_DB for snr in ratios_db]
    return np.array(edges, object)


def _line_of_sight(scenes: EMMADataset) -> Array:
    def flag(text: str) -> str | None:
        value = (json.loads(text).get("emitters") or [{}])[0].get("los_flag")
        return None if value is None else json.dumps(value)

    flags = [flag(text) for shard in scenes.shards for text in shard.metadata()]
    return np.array(flags, object)[scenes.rows]


def breakdown(frame: ScoredScenes, predictions: Predictions) -> Iterator[dict[str, Any]]:
    """Yield rows of `SCHEMA`: the score of `predictions` on `frame` by SNR, line of sight and class.

    Counts of confusions or of errors follow. Scenes are pooled over folds, each with the prediction of the
    head that held its group out.
    """
    task = frame.task
    scenes, folds, chosen = out_of_fold(frame, predictions)
    references = task.references(scenes)
    for fold in predictions:
        references[folds == fold] = frame.protocol.truth(references[folds == fold], fold)
    chosen = task.target.pooled(chosen, references, folds)
    scores = measure(task, chosen, references)
    slices = task.target.slices(references)
    # A scene with many signals has no one SNR or line of sight, so its boxes are counted one by one.
    if not task.target.needs_grid:
        slices = {"snr_db": snr_bins(scenes), "line_of_sight": _line_of_sight(scenes), **slices}
    for by, values in slices.items():
        for value in sorted(set(values.tolist()) - {None}):
            inside = values == value
            if not math.isnan(score := scores.of(inside)):
                count = int(inside.sum())
                yield {"task": frame.key, "by": by, "value": str(value), "scenes": count, "score": score}
    yield from ({"task": frame.key, **row} for row in task.target.tallies(task, chosen, references))


def serialize(bundles: Iterable[Bundle]) -> bytes:
    """The breakdowns of `bundles`, pairs of scenes and predictions, as Parquet. Real scenes are left out."""
    rows = [
        row for frame, predictions in bundles if not frame.is_real for row in breakdown(frame, predictions)
    ]
    return table_bytes(pa.Table.from_pylist(rows, SCHEMA))


def read(source: Path | bytes) -> pa.Table:
    """The table in a run's folder, or in the file's bytes. A run on a blind pack reads as empty."""
    if isinstance(source, Path) and not (source / FILE).exists():
        return SCHEMA.empty_table()
    file, name = (source / FILE, source) if isinstance(source, Path) else (pa.BufferReader(source), "a row")
    try:
        return pq.ParquetFile(file).read().cast(SCHEMA)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InvalidInputError(f"{FILE} of {name} is damaged: {error}") from None
