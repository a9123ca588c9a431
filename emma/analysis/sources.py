"""Reading runs, bundles, submissions and boards into the table of results."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from emma.analysis.results import (
    AVERAGE,
    Model,
    Posting,
    Result,
    Results,
    Setting,
    grouped,
    known_mean,
    only_probes,
)
from emma.datasets.release import Release
from emma.errors import EmmaError, HoldoutAccessError, IntegrityError, UsageError
from emma.files import StrPath
from emma.hashing import short
from emma.leaderboard import wording
from emma.leaderboard.rules import BoardState
from emma.leaderboard.store import LeaderboardStore
from emma.leaderboard.submissions import load_bundles, manifest_faults
from emma.metrics import METRICS
from emma.primitives import Track
from emma.recordings.catalog.declarations import seen_tasks
from emma.schemas.board import LeaderboardRow
from emma.schemas.built_in import built_in_spec
from emma.schemas.pretraining import joined
from emma.schemas.run import BundleSet, RunManifest, Submission, is_imported
from emma.schemas.scores import has_own_tracks, track_title, up_to_perfect
from emma.schemas.task import task_of
from emma.scoring import breakdowns, reading
from emma.scoring.bundles import Faults
from emma.scoring.scorer import with_tracks

_METRICS = {metric.name: metric for metric in METRICS.values()}


@dataclass(frozen=True)
class Source:
    """What is stored in the folder `path`: a run, or bundles, which have a `run` only if they name one."""

    path: Path
    manifest: RunManifest | BundleSet | Submission
    run: RunManifest | None
    keys: Mapping[str, str] = field(default_factory=dict)
    """`<task>.<axis>` for each task that was run under another axis than its ranked one; see `by_axis`."""

    @classmethod
    def open(cls, path: StrPath) -> "Source":
        """Read and check the manifest of a run, bundles or a submission."""
        folder = Path(path).parent if Path(path).is_file() else Path(path)
        if (folder / RunManifest.layout.manifest).exists() or not holds_bundles(folder):
            run = RunManifest.open(path)
            return cls(folder, run, _tracked(run, folder))
        manifest, faults = load_bundles(path).manifest, Faults()
        manifest_faults(manifest, faults)
        faults.raise_any()
        return cls(folder, manifest, _joined(manifest.runs) if manifest.runs else None)

    @property
    def is_run_folder(self) -> bool:
        return isinstance(self.manifest, RunManifest)

    @property
    def runs(self) -> Sequence[RunManifest]:
        """As they are stored, where `run` joins them."""
        return [self.manifest] if isinstance(self.manifest, RunManifest) else self.manifest.runs

    @property
    def pretrained_on(self) -> list[str] | None:
        own = joined(*(run.backbone.sources for run in self.runs if run.backbone))
        if isinstance(later := self.manifest, Submission):
            return joined(own, later.pretrained_on, generator=later.pretrained_on_generator)
        return own

    @property
    def name(self) -> str:
        if isinstance(self.manifest, Submission):
            return self.manifest.model_name
        run = self.run
        if run and run.backbone:
            return run.backbone.name
        # Outside predictions carry the name that `emma write` was given, or else only their regime.
        if run and run.regime != "frozen" and run.model_provenance != f"A {run.regime} model":
            return run.model_provenance
        return self.path.resolve().name

    @property
    def traits(self) -> Hashable | None:
        """All that defines the experiment but its head seed; None where the model cannot be identified."""
        run = self.run
        if not (run and run.backbone and run.backbone.certain):
            return None
        folds = {(task, result.axis, *result.folds) for task, result in run.all_results.items()}
        return (
            (run.data_release_hash, run.split, run.fitting_recipe),
            (run.backbone.pairing_key, run.regime, run.training_step),
            (frozenset((bundle.task_id, bundle.held_out) for bundle in run.bundles), frozenset(folds)),
        )

    def results(self) -> Iterator[Result]:
        """The run's lines, each with the score of its own head seed."""
        if not (run := self.run):
            return
        if run.scores and (ruled := run.scores.by_the_rules()).ood_avg is not None:
            by_seed = run.seed_scores.get(AVERAGE, {}) | {run.seed: ruled.ood_avg}
            yield Result(task=AVERAGE, score=ruled.ood_avg, interval=ruled.ood_avg_interval, by_seed=by_seed)
        for task, details in run.all_results.items():
            yield Result(
                task=self.keys.get(task, task),
                score=details.score,
                interval=details.interval,
                by_seed=run.seed_scores.get(task, {}) | {run.seed: details.score},
                details=details,
                sim_real_gap=details.real.gap if details.real else None,
                is_main=task not in run.secondary,
            )

    def track_means(self) -> Iterator[tuple[Track, Result]]:
        if not (self.run and (scores := self.run.scores) and has_own_tracks(scores.tracks, scores.complete)):
            return
        for track, own in scores.tracks.items():
            by_seed = self.run.seed_scores.get(track_title(track), {}) | {self.run.seed: own.mean}
            yield (
                track,
                Result(task=track_title(track), score=own.mean, interval=own.interval, by_seed=by_seed),
            )


def _tracked(run: RunManifest, folder: Path) -> RunManifest:
    """`run` with its tracks, which one from before format 4 gets if its release is still where it was."""
    if run.scores and run.data_path and not any(own.track for own in run.scores.results.values()):
        with suppress(EmmaError):
            if (
                release := Release.open(folder.resolve() / run.data_path)
            ).content_hash == run.data_release_hash:
                return run.model_copy(update={"scores": with_tracks(run.scores, release)})
    return run


def holds_bundles(folder: Path) -> bool:
    return any((folder / kind.layout.manifest).exists() for kind in (BundleSet, Submission))


def _joined(runs: Sequence[RunManifest]) -> RunManifest:
    """The runs of one set of bundles, each on other tasks, as one. None of them holds `ood_avg`."""
    first = runs[0]
    if len(runs) == 1:
        return first
    results = {task: result for run in runs if run.scores for task, result in run.scores.results.items()}
    tracks = {track: own for run in runs if run.scores for track, own in run.scores.tracks.items()}
    scores = {"results": results, "tracks": tracks, "complete": False}
    whole = {
        "bundles": [bundle for run in runs for bundle in run.bundles],
        "scores": first.scores and first.scores.model_copy(update=scores),
        "secondary": {task: result for run in runs for task, result in run.secondary.items()},
        "seed_scores": {task: scores for run in runs for task, scores in run.seed_scores.items()},
    }
    return first.model_copy(update=whole)


def by_axis(sources: Sequence[Source]) -> list[Source]:
    """`sources` with their `keys`, so that no two axes of a task share a name among them.

    Within a release, a task's plain name is left to one axis at most, even where no run says which is ranked.
    """
    ranked, unranked, unknown = (defaultdict[tuple[str, str], set[str]](set) for _ in range(3))
    held_out: list[dict[tuple[str, str], str]] = []
    for source in sources:
        held_out.append({})
        if not (source.run and (scores := source.run.scores)):
            continue
        # A manifest files a result under its task whatever was held out. The breakdowns do not.
        must_look = source.is_run_folder and not scores.complete
        named = set(breakdowns.read(source.path)["task"].to_pylist()) if must_look else set()
        for task, result in scores.results.items():
            place, axis = (source.run.data_release_hash, str(task)), str(result.axis)
            held_out[-1][place] = axis
            if scores.complete or task in named:
                ranked[place].add(axis)
            else:
                (unranked if f"{task}.{axis}" in named else unknown)[place].add(axis)

    def is_ranked(place: tuple[str, str], axis: str) -> bool:
        spec = built_in_spec(task_of(place[1]))
        candidates = {str(spec.ood_axis)} if spec else unknown[place]
        return {axis} == (ranked[place] or candidates - unranked[place])

    return [
        replace(source, keys={p[1]: f"{p[1]}.{axis}" for p, axis in own.items() if not is_ranked(p, axis)})
        for source, own in zip(sources, held_out, strict=True)
    ]


def _over_seeds(lines: Sequence[Result]) -> Result:
    """The mean of some runs' `lines` on one task. A run's own further seeds count too."""
    by_seed = {seed: score for line in lines for seed, score in line.by_seed.items()}
    mean, interval, details = fmean(by_seed.values()), None, lines[0].details
    if reaches := [[end - line.score for end in line.interval] for line in lines if line.interval]:
        interval = mean + fmean(low for low, _ in reaches), mean + fmean(high for _, high in reaches)
        if not details:
            interval = up_to_perfect(mean, interval)
        elif len(by_seed) > 1 and details.metric in _METRICS:
            interval = _METRICS[details.metric]().bounded(interval)
    if details:
        stored = [line.details for line in lines if line.details]
        names = ("score", "normalized", "in_distribution", "ood_gap")
        means = {name: known_mean(getattr(own, name) for own in stored) for name in names}
        folds = {fold: fmean(own.folds[fold] for own in stored) for fold in details.folds}
        details = details.model_copy(update={**means, "folds": folds})
    return replace(lines[0], score=mean, interval=interval, by_seed=by_seed, details=details)


def model_of(seeds: Sequence[Source]) -> Model:
    """The model whose head seeds these are."""
    manifest, run = seeds[0].manifest, seeds[0].run
    runs, backbone = [source.run for source in seeds if source.run], run.backbone if run else None
    lines = grouped((line for source in seeds for line in source.results()), lambda line: line.task)
    means = [own.scores.means for own in runs if own.scores and own.scores.means]
    tracks = grouped((pair for source in seeds for pair in source.track_means()), lambda pair: pair[0])
    declared = joined(*(source.pretrained_on for source in seeds))
    details = {task: own[0].details for task, own in lines.items() if own[0].details}
    return Model(
        name=seeds[0].name,
        setting=Setting(
            release_hash=manifest.data_release_hash,
            release_name=f"Release {short(manifest.data_release_hash, 8)}",
            split=manifest.split,
            regime=manifest.regime,
            is_quick=bool(run and run.quick),
            own_classes="".join(run.fitting_recipe.partition(", with ")[1:]) if run else "",
            is_real=bool(run and is_imported(run.generators)),
        ),
        results={task: _over_seeds(own) for task, own in lines.items()},
        means={name: fmean(own[name] for own in means) for name in means[0]} if means else {},
        tracks={track: _over_seeds([line for _, line in own]) for track, own in tracks.items()},
        fingerprint=backbone.pairing_key if backbone else None,
        pretrained_on=declared,
        seen=seen_tasks(declared, (own for source in seeds for own in source.runs), details),
        runs=runs,
        paths=[source.path for source in seeds],
    )


def group_seeds(sources: Iterable[Source]) -> Results:
    """The models among `sources`, in order. A seed that a model already has starts another model."""
    groups: dict[Hashable, list[Source]] = {}
    seen = Counter[Hashable]()
    for index, source in enumerate(sources):
        if source.run and (traits := source.traits):
            seen[traits, source.run.seed] += 1
            groups.setdefault((traits, seen[traits, source.run.seed]), []).append(source)
        else:
            groups[index] = [source]
    return Results(map(model_of, groups.values()))


def read_runs(paths: Sequence[StrPath], names: Sequence[str] = ()) -> Results:
    """The results of some runs, bundles or submissions.

    Without one of `names` for each, a model is named after its backbone, or its folder if backbones share a
    name.
    """
    models = group_seeds(by_axis([Source.open(path) for path in paths]))
    if names and len(names) != len(models):
        raise UsageError(
            f"--name is needed once for each of these {len(models)}, not {len(names)} times: "
            f"{', '.join(str(model.path) for model in models)}. "
            "Runs that differ only in head seed are one model."
        )
    if not names:
        names = [model.name for model in models]
        kinds = [(model.setting.regime, model.setting.is_real) for model in models]
        for instead in ([model.path.resolve().name for model in models], [str(m.path) for m in models]):
            counts = Counter(zip(names, kinds, strict=True))
            names = [instead[n] if counts[name, kinds[n]] > 1 else name for n, name in enumerate(names)]
    return Results(replace(model, name=name) for model, name in zip(models, names, strict=True))


def read_board(
    store: LeaderboardStore,
    state: BoardState,
    rows: Sequence[LeaderboardRow],
    releases: Mapping[str, Release],
) -> Results:
    """The results of a board's `rows`, as far as the public may see them. `releases` are by their hash."""
    by_id, models = {row.submission_id: row for row in rows}, []
    for row in rows:
        details, results = store.published_results(state, row), {}
        if row.ood_avg is not None:
            results[AVERAGE] = Result(task=AVERAGE, score=row.ood_avg, interval=row.ood_avg_interval)
        for task, score in row.task_scores.items():
            results[task] = Result(
                task=task,
                score=score,
                interval=row.task_intervals.get(task),
                details=details.get(task),
                sim_real_gap=row.sim_real_gaps.get(task),
            )
        submission = store.published_submission(state, row.submission_id)
        setting = board_setting(state, row.data_release_hash, releases.get(row.data_release_hash))
        model = Model(
            name=row.model,
            setting=replace(setting, split=row.split, regime=row.regime, is_real=is_imported(row.generators)),
            results=results,
            means=row.means,
            tracks={
                track: Result(task=track_title(track), score=own.mean, interval=own.interval)
                for track, own in wording.shown_tracks(row).items()
            },
            fingerprint=row.backbone_fingerprint,
            pretrained_on=row.pretrained_on,
            seen=row.seen,
            runs=submission.runs if submission else (),
            posting=Posting(
                row=row,
                remarks=wording.remarks(row, by_id),
                submission=submission,
                slices=store.published_breakdowns(state, row.submission_id),
            ),
        )
        models.append(model)
    return Results(models)


def board_setting(state: BoardState, release_hash: str, release: Release | None) -> Setting:
    """That of a board's frozen models on the dev split of a release."""
    name = release.manifest.release_id if release else f"Release {short(release_hash, 8)}"
    pin = state.ranked_releases.get(release_hash)
    return Setting(
        release_hash=release_hash,
        release_name=pin.name if pin else name,
        release=release,
        is_real=bool(release and is_imported(release.generators)),
    )


def open_predictions(
    path: StrPath, data: StrPath | None = None, *, partial: bool = False
) -> tuple[Release, list[reading.LoadedBundle]]:
    """The predictions of a run, bundles or a submission, checked against the release `data`.

    Without `data`, a run's release is looked for where it was when the run was made. Predictions on the
    holdout need the vault. Only `partial` admits a missing fold.
    """
    source, faults = Source.open(path), Faults()
    manifest = source.manifest
    bundles = manifest.bundles if isinstance(manifest, RunManifest) else manifest.prediction_bundles
    if not bundles:
        raise only_probes(source.path)
    made_on = manifest.data_path if isinstance(manifest, RunManifest) else None
    if data is None and made_on and (source.path.resolve() / made_on).exists():
        data = source.path.resolve() / made_on
    if data is None:
        raise UsageError(f"The release of {path} was not found; name it with --data.")
    release = reading.pick_release([Release.open(data)], manifest.split, manifest.data_release_hash)
    if release.content_hash != manifest.data_release_hash:
        raise IntegrityError(f"{path} was made on another release than {release.folder}.")
    if release.is_blind:
        raise HoldoutAccessError(f"{path} is on the holdout, so only the vault as --data can score it.")
    loaded = reading.load(bundles, source.path, release, None, faults, manifest.regime if partial else None)
    faults.raise_any()
    return release, loaded
