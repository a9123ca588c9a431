"""SQL over releases, runs and boards, in an in-memory DuckDB."""

import glob
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from emma.analysis.models import Source, by_axis, group_seeds, holds_bundles
from emma.datasets.labels import LABEL_PREFIX
from emma.datasets.release import Release
from emma.errors import InvalidInputError
from emma.files import StrPath
from emma.leaderboard import ledger
from emma.leaderboard.store import LeaderboardStore
from emma.schemas.release import USUAL_LABEL_TYPES
from emma.schemas.run import PROBES_FILE, RunManifest
from emma.scoring import breakdowns
from emma.scoring.bundles import MAX_FILE_BYTES, PREDICTION_PREFIX, Faults, read_bytes
from emma.scoring.probe_table import read_probes
from emma.targets import TARGETS

_TASK_LABELS = {
    LABEL_PREFIX + label: "DOUBLE" if pa.types.is_floating(TARGETS[kind].arrow_type) else "VARCHAR"
    for label, kind in USUAL_LABEL_TYPES.items()
}
VIEWS = {
    "scenes": (
        "scene_id VARCHAR, dataset_id VARCHAR, split VARCHAR, data_release_hash VARCHAR, seed VARCHAR, "
        "content_hash VARCHAR, iq_hash VARCHAR, environment VARCHAR, band VARCHAR, receiver VARCHAR, "
        '"group" VARCHAR, recording VARCHAR, source VARCHAR, snr_db DOUBLE, metadata VARCHAR, '
        + ", ".join(f"{name} {kind}" for name, kind in _TASK_LABELS.items())
    ),
    "runs": (
        "run_id VARCHAR, path VARCHAR, backbone VARCHAR, fingerprint VARCHAR, options VARCHAR, seed BIGINT, "
        "split VARCHAR, data_release_hash VARCHAR, ood_avg DOUBLE, low DOUBLE, high DOUBLE, "
        "sim_real_gap DOUBLE, partial_avg DOUBLE, regime VARCHAR, parameters BIGINT, flops_per_scene BIGINT, "
        "seconds_per_scene DOUBLE, training_step BIGINT"
    ),
    "scores": (
        "run_id VARCHAR, task VARCHAR, axis VARCHAR, metric VARCHAR, score DOUBLE, low DOUBLE, high DOUBLE, "
        "normalized DOUBLE, floor DOUBLE, in_distribution DOUBLE, ood_gap DOUBLE, real_score DOUBLE, "
        "sim_real_gap DOUBLE"
    ),
    "seeds": "run_ids VARCHAR[], backbone VARCHAR, task VARCHAR, seeds BIGINT, mean DOUBLE, sd DOUBLE",
    "probes": (
        "run_id VARCHAR, task VARCHAR, head VARCHAR, layer VARCHAR, shots BIGINT, repeat BIGINT, "
        "score DOUBLE, normalized DOUBLE"
    ),
    "folds": "run_id VARCHAR, task VARCHAR, fold VARCHAR, score DOUBLE",
    "predictions": (
        "run_id VARCHAR, task VARCHAR, scene_id VARCHAR, fold VARCHAR, prediction VARCHAR, value DOUBLE"
    ),
    "breakdowns": (
        'run_id VARCHAR, task VARCHAR, "by" VARCHAR, value VARCHAR, predicted VARCHAR, scenes BIGINT, '
        "score DOUBLE"
    ),
    "leaderboard": (
        "board VARCHAR, rank BIGINT, model VARCHAR, submitter VARCHAR, split VARCHAR, ood_avg DOUBLE, "
        "low DOUBLE, high DOUBLE, sim_real_gap DOUBLE, task_scores VARCHAR, pretrained_on_generator BOOLEAN, "
        "rescored_by VARCHAR[], replayed_by VARCHAR[], disputed_by VARCHAR[], submission_id VARCHAR, "
        "run_ids VARCHAR[], data_release_hash VARCHAR, regime VARCHAR, same_predictions VARCHAR[], "
        "same_backbone VARCHAR, steward_notes VARCHAR[], withdrawn VARCHAR, held VARCHAR, "
        "label_matches VARCHAR[], untrained VARCHAR[]"
    ),
    "ledger": (
        'board VARCHAR, "index" BIGINT, kind VARCHAR, timestamp VARCHAR, signer VARCHAR, hash VARCHAR, '
        "previous VARCHAR, body VARCHAR"
    ),
}
_LATER_ROW_FIELDS = (
    "regime",
    "same_backbone",
    "steward_notes",
    "withdrawn",
    "held",
    "label_matches",
    "untrained",
)
"""A row leaves these out of its JSON while they have their defaults."""
_RUN_FIELDS = ("regime", "parameters", "flops_per_scene", "seconds_per_scene", "training_step")
_PREDICTIONS = "* EXCLUDE (cell), cell::VARCHAR AS prediction, TRY_CAST(cell AS DOUBLE) AS value"
_BATCH_ROWS = 500_000

Rows = Iterator[tuple[str, dict[str, Any]]]


def query(sql: str, paths: Sequence[StrPath] = ()) -> pa.Table:
    """Run a DuckDB statement over releases, runs and boards. A view that no path feeds is empty."""
    with connect(paths) as database:
        try:
            result = database.sql(sql)
            return pa.table({}) if result is None else pa.table(result)
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise InvalidInputError(f"{error}\n`emma query --schema` lists the views.") from None


def schema() -> pa.Table:
    """A row for each column that a query can use: its `view`, `column` and SQL `type`."""
    return query(
        "SELECT table_name AS view, column_name AS column, data_type AS type FROM information_schema.columns "
        "WHERE table_name NOT LIKE '\\_%' ESCAPE '\\' ORDER BY table_name, ordinal_position"
    )


def connect(paths: Sequence[StrPath]) -> duckdb.DuckDBPyConnection:
    """An in-memory database whose views hold some releases, runs and boards. The caller closes it."""
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for view, columns in VIEWS.items():
        database.execute(f"CREATE TABLE {'_scenes' if view == 'scenes' else view} ({columns})")
    scenes, sources, boards = ["SELECT * FROM _scenes"], list[Source](), []
    for path in dict.fromkeys(map(Path, paths)):
        folder = path.parent if path.is_file() else path
        if (folder / ledger.FILE).exists():
            boards.append(_board_rows(folder))
        elif (folder / RunManifest.layout.manifest).exists():
            sources.append(Source.open(folder))
        elif holds_bundles(folder):
            sources += Source.each_run(folder)
        elif any((folder / name).exists() for name in ("release.json", "vault.json", "blind.json")):
            scenes.append(_scene_select(Release.open(folder)))
        else:
            raise InvalidInputError(f"{path} is not a release, a run, bundles or a board.")
    batches, seen = _Batches(database), dict[str, Source]()
    tables: dict[str, list[dict[str, Any]]] = {view: [] for view in VIEWS}
    for view, row in chain(*boards, *(_new_run_rows(batches, source, seen) for source in by_axis(sources))):
        tables[view].append(row)
    tables["seeds"] = list(_seed_records(seen.values()))
    for view, records in tables.items():
        if records:
            batches.add(view, pa.Table.from_pylist(records))
    batches.flush()
    try:
        database.execute(f"CREATE VIEW scenes AS {' UNION ALL BY NAME '.join(scenes)}")
    except duckdb.Error as error:
        raise InvalidInputError(f"{error}\n`emma verify` checks a release's files.") from None
    return database


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _scene_select(release: Release) -> str:
    for name in release.manifest.recipes:
        for split, part in release.parts(name).items():
            release.columns(name, split, list(part.columns))  # DuckDB reads the files, and checks no hash.
    shards = [
        shard
        for name in release.manifest.recipes
        for split in release.parts(name)
        for shard in release.shards(name, split)
    ]
    files = ", ".join(_literal(glob.escape(str(shard.path.absolute()))) for shard in shards)
    source = f"read_parquet([{files}], union_by_name = true, hive_partitioning = false)"
    return f"SELECT * EXCLUDE (iq), {_literal(release.content_hash)} AS data_release_hash FROM {source}"


class _Batches:
    """Gathers tables for the views of `database`, since a statement costs more than a small run's rows."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database, self._rows = database, 0
        self._waiting: dict[tuple[str, pa.Schema], list[pa.Table]] = {}

    def add(self, view: str, table: pa.Table, **constants: str) -> None:
        for name, text in constants.items():
            table = table.append_column(name, pa.repeat(pa.scalar(text, pa.string()), len(table)))
        self._waiting.setdefault((view, table.schema.remove_metadata()), []).append(table)
        self._rows += len(table)
        if self._rows > _BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        for (view, _), tables in self._waiting.items():
            self._database.register("_incoming", pa.concat_tables(tables).combine_chunks())
            select = _PREDICTIONS if view == "predictions" else "*"
            self._database.execute(f"INSERT INTO {view} BY NAME SELECT {select} FROM _incoming")
            self._database.unregister("_incoming")
        self._waiting, self._rows = {}, 0


def _add_predictions(batches: _Batches, run: RunManifest, source: Source) -> None:
    faults = Faults()
    files = [(bundle, read_bytes(bundle, source.path, MAX_FILE_BYTES, faults)) for bundle in run.bundles]
    faults.raise_any()
    try:
        for bundle, data in files:
            table, task = pq.ParquetFile(pa.BufferReader(data)).read(), str(bundle.task_id)
            key = f"{task}.real" if bundle.real_release_hash else source.keys.get(task, task)
            for column in table.column_names[1:]:
                part = pa.table({"scene_id": table["scene_id"], "cell": table[column]}).drop_null()
                fold = column.removeprefix(PREDICTION_PREFIX)
                batches.add("predictions", part, run_id=run.run_id, task=key, fold=fold)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InvalidInputError(f"{source.path} holds an unreadable bundle: {error}") from None


def _new_run_rows(batches: _Batches, source: Source, seen: dict[str, Source]) -> Rows:
    """A run that was `seen` under another path adds only its row of `runs`."""
    run = source.run
    assert run is not None
    is_new = run.run_id not in seen
    if is_new:
        _add_predictions(batches, run, source)
    yield from (row for row in _run_rows(run, source) if is_new or row[0] == "runs")
    if source.is_run_folder and (is_new or not seen[run.run_id].is_run_folder):
        batches.add("breakdowns", breakdowns.read(source.path), run_id=run.run_id)
        probes = read_probes(source.path) if PROBES_FILE in run.other_files else []
        yield from (("probes", {"run_id": run.run_id, **asdict(row)}) for row in probes)
        seen[run.run_id] = source
    seen.setdefault(run.run_id, source)


def _seed_records(sources: Iterable[Source]) -> Iterator[dict[str, Any]]:
    for model in group_seeds(sources):
        backbone = model.run.backbone
        own = {"run_ids": [run.run_id for run in model.runs], "backbone": backbone.name if backbone else None}
        for task, summary in model.scores.items():
            yield own | {"task": task, "seeds": summary.seeds, "mean": summary.mean, "sd": summary.sd}


def _ends(interval: tuple[float, float] | None) -> dict[str, float | None]:
    return {"low": interval[0], "high": interval[1]} if interval else {"low": None, "high": None}


def _run_rows(run: RunManifest, source: Source) -> Rows:
    scores, backbone = run.scores and run.scores.by_the_rules(), run.backbone
    yield "runs", {
        "run_id": run.run_id,
        "path": str(source.path),
        "backbone": backbone.name if backbone else None,
        "fingerprint": backbone.fingerprint if backbone else None,
        "options": json.dumps(backbone.options if backbone else {}),
        "seed": run.seed,
        "split": run.split.value,
        "data_release_hash": run.data_release_hash,
        "ood_avg": scores.ood_avg if scores else None,
        "partial_avg": scores.partial_avg if scores else None,
        "sim_real_gap": scores.sim_real_gap if scores else None,
        **_ends(scores.ood_avg_interval if scores else None),
        **{name: getattr(run, name) for name in _RUN_FIELDS},
    }  # fmt: skip
    for task, result in run.all_results.items():
        own = {"run_id": run.run_id, "task": source.keys.get(task, task)}
        figures = result.model_dump(
            mode="json",
            include={"axis", "metric", "score", "normalized", "floor", "in_distribution", "ood_gap"},
        )
        real = {
            "real_score": result.real.score if result.real else None,
            "sim_real_gap": result.real.gap if result.real else None,
        }
        yield "scores", own | figures | real | _ends(result.interval)
        for fold, value in result.folds.items():
            yield "folds", own | {"fold": fold, "score": value}


def _board_rows(folder: Path) -> Rows:
    store, board = LeaderboardStore(folder), {"board": str(folder)}
    state = store.ledger.read()
    columns = {column.split()[0] for column in VIEWS["leaderboard"].split(", ")}
    for row in store.rows(state, most_listed=0):
        changed = {
            "rank": row.rank or None,
            **{name: getattr(row, name) for name in _LATER_ROW_FIELDS},
            "same_predictions": sorted(set(row.same_predictions.values())),
            "task_scores": json.dumps(row.task_scores),
            **_ends(row.ood_avg_interval),
        }
        yield "leaderboard", board | row.model_dump(mode="json", include=columns) | changed
    for entry in state.entries:
        fields = entry.model_dump(include={"index", "kind", "timestamp", "signer", "hash", "previous"})
        yield "ledger", board | fields | {"body": json.dumps(entry.body)}
