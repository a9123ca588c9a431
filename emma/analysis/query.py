"""SQL over releases, runs and boards, in an in-memory DuckDB."""

import glob
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emma import suites
from emma.analysis.results import AVERAGE, Model, Record, Result, ends
from emma.analysis.run_results import by_axis, group_seeds, model_of
from emma.analysis.sources import Source, holds_bundles, open_sources, release_at_hand
from emma.datasets.release import Release
from emma.datasets.shards import LABEL_PREFIX
from emma.errors import InvalidInputError
from emma.files import StrPath, is_reference
from emma.leaderboard import ledger
from emma.leaderboard.store import LeaderboardStore
from emma.primitives import Split, Track
from emma.schemas.release import USUAL_LABEL_TYPES
from emma.schemas.run import PredictionBundle, RunManifest
from emma.schemas.scores import TrackScore, track_title
from emma.scoring import breakdowns
from emma.scoring.bundles import MAX_FILE_BYTES, PREDICTION_PREFIX, Faults, read_bytes
from emma.scoring.frame import ScoredScenes
from emma.scoring.probe_table import read_probes
from emma.targets import TARGETS

_TASK_LABELS = {
    LABEL_PREFIX + label: "DOUBLE" if pa.types.is_floating(TARGETS[kind].arrow_type) else "VARCHAR"
    for label, kind in USUAL_LABEL_TYPES.items()
}
_OWNERS = "model VARCHAR, archive VARCHAR, track VARCHAR"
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
        "seconds_per_scene DOUBLE, training_step BIGINT, pretrained_on VARCHAR[], seen VARCHAR[], "
        "model VARCHAR"
    ),
    "scores": (
        "run_id VARCHAR, task VARCHAR, axis VARCHAR, metric VARCHAR, score DOUBLE, low DOUBLE, high DOUBLE, "
        "normalized DOUBLE, floor DOUBLE, in_distribution DOUBLE, ood_gap DOUBLE, real_score DOUBLE, "
        "sim_real_gap DOUBLE, track VARCHAR, archive VARCHAR, seen BOOLEAN, memorized BOOLEAN, model VARCHAR"
    ),
    "tracks": (
        "run_id VARCHAR, board VARCHAR, submission_id VARCHAR, model VARCHAR, track VARCHAR, mean DOUBLE, "
        "low DOUBLE, high DOUBLE, rank BIGINT, held VARCHAR, seen BOOLEAN"
    ),
    "seeds": (
        "run_ids VARCHAR[], backbone VARCHAR, task VARCHAR, seeds BIGINT, mean DOUBLE, sd DOUBLE, "
        "track VARCHAR, archive VARCHAR, seen BOOLEAN, model VARCHAR"
    ),
    "probes": (
        "run_id VARCHAR, task VARCHAR, head VARCHAR, layer VARCHAR, shots BIGINT, repeat BIGINT, "
        "score DOUBLE, normalized DOUBLE, " + _OWNERS
    ),
    "folds": (
        "run_id VARCHAR, task VARCHAR, fold VARCHAR, score DOUBLE, track VARCHAR, seen BOOLEAN, "
        "model VARCHAR, archive VARCHAR"
    ),
    "predictions": (
        "run_id VARCHAR, task VARCHAR, scene_id VARCHAR, fold VARCHAR, prediction VARCHAR, value DOUBLE, "
        "scored BOOLEAN, " + _OWNERS
    ),
    "breakdowns": (
        'run_id VARCHAR, task VARCHAR, "by" VARCHAR, value VARCHAR, predicted VARCHAR, scenes BIGINT, '
        "score DOUBLE, " + _OWNERS
    ),
    "leaderboard": (
        "board VARCHAR, rank BIGINT, model VARCHAR, submitter VARCHAR, split VARCHAR, ood_avg DOUBLE, "
        "low DOUBLE, high DOUBLE, sim_real_gap DOUBLE, task_scores VARCHAR, pretrained_on_generator BOOLEAN, "
        "rescored_by VARCHAR[], replayed_by VARCHAR[], disputed_by VARCHAR[], submission_id VARCHAR, "
        "run_ids VARCHAR[], data_release_hash VARCHAR, regime VARCHAR, same_predictions VARCHAR[], "
        "same_backbone VARCHAR, steward_notes VARCHAR[], withdrawn VARCHAR, held VARCHAR, "
        "label_matches VARCHAR[], untrained VARCHAR[], pretrained_on VARCHAR[], seen VARCHAR[], "
        "memorized VARCHAR[]"
    ),
    "ledger": (
        'board VARCHAR, "index" BIGINT, kind VARCHAR, timestamp VARCHAR, signer VARCHAR, hash VARCHAR, '
        "previous VARCHAR, body VARCHAR"
    ),
}
_PREDICTIONS = "* EXCLUDE (cell), cell::VARCHAR AS prediction, TRY_CAST(cell AS DOUBLE) AS value"
_BATCH_ROWS = 500_000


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
    scenes, sources, batches = ["SELECT * FROM _scenes"], list[Source](), _Batches(database)
    scored, references = _ScoredRows(), []
    for path in dict.fromkeys(map(Path, paths)):
        folder = path.parent if path.is_file() else path
        if (folder / ledger.FILE).exists():
            _add_board(batches, folder)
        elif (folder / RunManifest.layout.manifest).exists() or holds_bundles(folder):
            source = Source.open(folder)
            sources += [source] if source.is_run_folder else [replace(source, run=run) for run in source.runs]
        elif is_reference(path):
            references.append(path)
        elif _is_release(folder):
            release = Release.open(folder)
            scenes.append(_scene_select(release))
            scored.add(release)
        else:
            raise InvalidInputError(f"{path} is not a release, a run, bundles or a board.")
    _add_runs(batches, by_axis([*sources, *open_sources(references)]), scored)
    batches.flush()
    try:
        database.execute(f"CREATE VIEW scenes AS {' UNION ALL BY NAME '.join(scenes)}")
    except duckdb.Error as error:
        raise InvalidInputError(f"{error}\n`emma verify` checks a release's files.") from None
    return database


def _is_release(folder: Path) -> bool:
    if not folder.exists():
        return str(folder) in suites.members()
    return any((folder / name).exists() for name in ("release.json", "vault.json", "blind.json"))


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _scene_select(release: Release) -> str:
    shards = []
    for name in release.manifest.recipes:
        for split, part in release.parts(name).items():
            release.columns(name, split, list(part.columns))  # DuckDB reads the files, and checks no hash.
            shards += release.shards(name, split)
    files = ", ".join(_literal(glob.escape(str(shard.path.absolute()))) for shard in shards)
    source = f"read_parquet([{files}], union_by_name = true, hive_partitioning = false)"
    return f"SELECT * EXCLUDE (iq), {_literal(release.content_hash)} AS data_release_hash FROM {source}"


class _Batches:
    """Gathers tables for the views of `database`, since a statement costs more than a small run's rows."""

    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._database, self._rows = database, 0
        self._waiting: dict[tuple[str, pa.Schema], list[pa.Table]] = {}

    def add(self, view: str, table: pa.Table, **constants: str | None) -> None:
        for name, text in constants.items():
            table = table.append_column(name, pa.repeat(pa.scalar(text, pa.string()), len(table)))
        self._waiting.setdefault((view, table.schema.remove_metadata()), []).append(table)
        self._rows += len(table)
        if self._rows > _BATCH_ROWS:
            self.flush()

    def add_records(self, view: str, records: Iterable[Record]) -> None:
        """Add what the `records` have of the view's columns."""
        rows, columns = list(records), self._database.table(view).columns
        self.add(view, pa.table({name: [row.get(name) for row in rows] for name in columns}))

    def flush(self) -> None:
        for (view, _), tables in self._waiting.items():
            self._database.register("_incoming", pa.concat_tables(tables).combine_chunks())
            select = _PREDICTIONS if view == "predictions" else "*"
            self._database.execute(f"INSERT INTO {view} BY NAME SELECT {select} FROM _incoming")
            self._database.unregister("_incoming")
        self._waiting, self._rows = {}, 0


class _ScoredRows:
    """Which scenes each fold is scored on. Only a release with the labels can tell."""

    def __init__(self) -> None:
        self._releases: dict[tuple[str, bool], Release | None] = {}
        self._ids: dict[tuple[object, ...], dict[str, pa.Array]] = {}

    def add(self, release: Release) -> None:
        if not release.is_blind:
            self._releases[release.content_hash, bool(release.secret)] = release

    def ids(self, run: RunManifest, folder: Path, bundle: PredictionBundle) -> dict[str, pa.Array] | None:
        place = run.data_release_hash, run.split is Split.HOLDOUT
        release = self._releases[place] = self._releases.get(place) or release_at_hand(run, folder)
        real = self._releases.get((bundle.real_release_hash or "", False))
        if not release or release.is_blind or (bundle.real_release_hash and not real):
            return None
        if (key := (place, bundle.task_id, bundle.axis, bundle.real_release_hash)) not in self._ids:
            frame = ScoredScenes.of(release, bundle.task_id, run.split, bundle.axis, real)
            scenes = frame.scenes.labelled(*frame.task.spec.labels)
            # No head has seen a real counterpart, so each is scored on all of its scenes.
            inside = {
                fold: slice(None) if real else frame.protocol.scored(scenes, fold) for fold in frame.folds
            }
            self._ids[key] = {
                fold: pa.array(scenes.scene_ids[own], pa.string()) for fold, own in inside.items()
            }
        return self._ids[key]


def _add_predictions(batches: _Batches, model: Model, source: Source, scored: _ScoredRows) -> None:
    run, faults = model.run, Faults()
    files = [(bundle, read_bytes(bundle, source.path, MAX_FILE_BYTES, faults)) for bundle in run.bundles]
    faults.raise_any()
    try:
        for bundle, data in files:
            table, task = pq.ParquetFile(pa.BufferReader(data)).read(), str(bundle.task_id)
            key = f"{task}.real" if bundle.real_release_hash else source.keys.get(task, task)
            ids = scored.ids(run, source.path, bundle)
            for column in table.column_names[1:]:
                part = pa.table({"scene_id": table["scene_id"], "cell": table[column]}).drop_null()
                fold = column.removeprefix(PREDICTION_PREFIX)
                if ids and fold in ids:
                    part = part.append_column("scored", pc.is_in(part["scene_id"], ids[fold]))
                batches.add("predictions", part, task=key, fold=fold, **_owners(model, key))
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InvalidInputError(f"{source.path} holds an unreadable bundle: {error}") from None


def _add_runs(batches: _Batches, sources: Sequence[Source], scored: _ScoredRows) -> None:
    """A run that stands under several paths has a row of `runs` for each, and all else once."""
    once: dict[str, tuple[Model, Source]] = {}
    runs, scores, probes, tracks, slices = (list[Record]() for _ in range(5))
    for source in sources:
        model = model_of([source])
        runs.append(_run_record(model))
        if (source.is_run_folder and not source.reference) or model.run.run_id not in once:
            once[model.run.run_id] = model, source
    for run_id, (model, source) in once.items():
        run = model.run
        if not source.reference:
            _add_predictions(batches, model, source, scored)
        scores += [_score_record(model, line) for line in source.results() if line.task != AVERAGE]
        means = _track_records(run.scores.tracks if run.scores else {}, run_id=run_id, model=source.name)
        tracks += [own | {"seen": model.has_seen(track_title(own["track"]))} for own in means]
        if source.is_run_folder:
            slices += [_owners(model, row["task"]) | row for row in breakdowns.read(source.path).to_pylist()]
            probes += [_owners(model, row.task) | vars(row) for row in read_probes(source.path)]
    folds = (row | {"fold": fold, "score": score} for row in scores for fold, score in row["folds"].items())
    seeds = (row | {"mean": row["score"]} for row in group_seeds(own for _, own in once.values()).records())
    views = {
        "runs": runs,
        "scores": scores,
        "folds": folds,
        "seeds": seeds,
        "probes": probes,
        "tracks": tracks,
        "breakdowns": slices,
    }
    for view, records in views.items():
        batches.add_records(view, records)


def _owners(model: Model, task: str) -> Record:
    details = model.results[task].details if task in model.results else None
    places = {"archive": details.archive, "track": details.track} if details else {}
    return {"run_id": model.run.run_id, "model": model.name} | places


def _score_record(model: Model, line: Result) -> Record:
    record = line.record() | _owners(model, line.task) | {"seen": model.has_seen(line.task)}
    test = model.run.memorization.get(line.task.removesuffix(f".{record['axis']}"))
    return record | {"memorized": test.memorized if test and not test.left_out else None}


def _track_records(tracks: Mapping[Track, TrackScore], **owner: str) -> list[Record]:
    records = [owner | dict(own) | ends(own.interval) | {"track": track} for track, own in tracks.items()]
    return [own | {"rank": own.get("rank") or None, "seen": own.get("held") == "seen"} for own in records]


def _run_record(model: Model) -> Record:
    run, marks = (
        model.run,
        {"pretrained_on": model.pretrained_on, "seen": list(model.seen), "model": model.name},
    )
    record = dict(run) | marks | {"path": model.address, "backbone": None, "options": "{}"}
    if backbone := run.backbone:
        options = json.dumps(backbone.options)
        record |= {"backbone": backbone.name, "fingerprint": backbone.fingerprint, "options": options}
    if run.scores:
        scores = run.scores.by_the_rules()
        record |= dict(scores) | ends(scores.ood_avg_interval)
    return record


def _add_board(batches: _Batches, folder: Path) -> None:
    store, board, rows = LeaderboardStore(folder), {"board": str(folder)}, []
    state, tracks = store.ledger.read(), []
    for row in store.rows(state, most_listed=0):
        flat = {
            "rank": row.rank or None,
            "same_predictions": sorted(set(row.same_predictions.values())),
            "task_scores": json.dumps(row.task_scores),
            "seen": list(row.seen),
            "memorized": [task for task, why in row.seen.items() if why == "memorized"],
        }
        rows.append(board | dict(row) | flat | ends(row.ood_avg_interval))
        tracks += _track_records(row.tracks, **board, submission_id=row.submission_id, model=row.model)
    batches.add_records("leaderboard", rows)
    batches.add_records("tracks", tracks)
    batches.add_records(
        "ledger", (board | dict(own) | {"body": json.dumps(own.body)} for own in state.entries)
    )
