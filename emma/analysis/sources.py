"""Opening runs, bundles, submissions and references, and finding the release that they were made on."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from emma.analysis.results import AVERAGE, Result, only_probes
from emma.datasets.dataset import Data
from emma.datasets.release import Release
from emma.errors import EmmaError, HoldoutAccessError, IntegrityError, UsageError
from emma.files import REFERENCE, StrPath, is_reference
from emma.leaderboard.submissions import load_bundles, manifest_faults
from emma.primitives import Split, Track
from emma.references import shipped
from emma.schemas.pretraining import joined
from emma.schemas.run import BundleSet, RunManifest, Submission
from emma.schemas.scores import has_own_tracks, track_title
from emma.schemas.suites import release_name, suite_of
from emma.scoring import reading
from emma.scoring.bundles import Faults
from emma.scoring.scorer import with_tracks


@dataclass(frozen=True)
class Source:
    """What is stored in the folder `path`: a run, or bundles, which have a `run` only if they name one."""

    path: Path
    manifest: RunManifest | BundleSet | Submission
    run: RunManifest | None
    keys: Mapping[str, str] = field(default_factory=dict)
    """`<task>.<axis>` for each task that was run under another axis than its ranked one; see `by_axis`."""
    reference: str = ""
    """Such as `ref:air-2/classical`, for a result that ships with EMMA."""

    @classmethod
    def open(cls, path: StrPath) -> "Source":
        """Read and check the manifest of a run, bundles or a submission."""
        if not Path(path).exists() and (name := Path(path).as_posix()) in shipped.suites():
            raise UsageError(f"{name} is a suite, and no run. Its references are {REFERENCE}{name}.")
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
        if self.reference:
            return self.path.name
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
        if self.reference or not (run and run.backbone and run.backbone.certain):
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


def open_sources(paths: Iterable[StrPath]) -> list[Source]:
    """What `paths` hold. `ref:SUITE` stands for that suite's references, best first. None comes twice."""
    sources: list[Source] = []
    for path in paths:
        if not is_reference(path):
            sources.append(Source.open(path))
            continue
        known = {own.reference for own in sources}
        folders = {name: folder for name, folder in shipped.named(path).items() if name not in known}
        runs = [(RunManifest.open(folder), folder, name) for name, folder in folders.items()]
        runs.sort(key=lambda item: -((item[0].scores and item[0].scores.ood_avg) or 0))
        sources += [Source(folder, run, run, reference=name) for run, folder, name in runs]
    return sources


def open_comparable(paths: Iterable[StrPath]) -> list[Source]:
    """Like `open_sources`, but where runs stand beside references, both must be on the same releases."""
    sources = open_sources(paths)
    ours = {own.manifest.data_release_hash: own for own in sources if not own.reference}
    theirs = {own.manifest.data_release_hash: own for own in sources if own.reference}
    if ours and theirs and ours.keys() != theirs.keys():
        run = next((ours[key] for key in ours if key not in theirs), None) or next(iter(ours.values()))
        release = next((key for key in theirs if key not in ours), None) or next(iter(theirs))
        raise IntegrityError(
            f"{run.path} was made on {release_name(run.manifest.data_release_hash)}, and "
            f"{theirs[release].reference} on another release, so their scores cannot stand side by side. "
            f"Evaluate with --data {release_name(release)}, or leave one of them out."
        )
    return sources


def _places(manifest: RunManifest | BundleSet | Submission, folder: Path) -> Iterator[Path]:
    if isinstance(manifest, RunManifest) and manifest.data_path:
        yield folder.resolve() / manifest.data_path
    if manifest.split is Split.DEV and (suite := suite_of(manifest.data_release_hash)):
        from emma.suites import cached

        yield cached(suite)


def release_at_hand(manifest: RunManifest | BundleSet | Submission, folder: Path) -> Release | None:
    """The release of what `folder` holds, if that is still where it was, or is a suite in the cache."""
    for place in _places(manifest, folder):
        with suppress(EmmaError):
            if (release := Release.open(place)).content_hash == manifest.data_release_hash:
                return release
    return None


def _tracked(run: RunManifest, folder: Path) -> RunManifest:
    """`run` with its tracks, which one from before format 4 gets if its release is at hand."""
    lacks_tracks = run.scores and not any(own.track for own in run.scores.results.values())
    if run.scores and lacks_tracks and (release := release_at_hand(run, folder)):
        with suppress(EmmaError):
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


def open_predictions(
    path: StrPath, data: Data = None, *, partial: bool = False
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
    data = data or release_at_hand(manifest, source.path)
    data = data or next((place for place in _places(manifest, source.path) if place.exists()), None)
    if data is None:
        suite = suite_of(manifest.data_release_hash)
        raise UsageError(
            f"The release of {path} was not found; name it with --data{f' {suite}' if suite else ''}."
        )
    release = reading.pick_release([Release.open(data)], manifest.split, manifest.data_release_hash)
    if release.content_hash != manifest.data_release_hash:
        raise IntegrityError(f"{path} was made on another release than {release.folder}.")
    if release.is_blind:
        raise HoldoutAccessError(f"{path} is on the holdout, so only the vault as --data can score it.")
    loaded = reading.load(bundles, source.path, release, None, faults, manifest.regime if partial else None)
    faults.raise_any()
    return release, loaded
