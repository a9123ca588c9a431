"""The models behind some runs. Runs that differ only in head seed are one model."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from emma.analysis.axes import axis_keys
from emma.analysis.charts import secondary_of
from emma.errors import InvalidInputError, UsageError, suggest
from emma.files import StrPath
from emma.leaderboard.validator import load_bundles, manifest_faults
from emma.metrics import METRICS
from emma.schemas.base import Interval
from emma.schemas.run import BundleSet, Regime, RunManifest, Submission, is_imported
from emma.schemas.scores import TaskResult
from emma.schemas.task import task_named
from emma.scoring import breakdowns
from emma.scoring.bundles import Faults
from emma.scoring.probe_table import ProbeResult, read_probes

AVERAGE = "ood_avg"
_QUICK_MARK = " (quick, unranked)"
_METRICS = {metric.name: metric for metric in METRICS.values()}


@dataclass(frozen=True)
class Source:
    """What is stored at `path`: a `run`'s folder, or bundles, which have a `run` only if they name one."""

    path: Path
    run: RunManifest | None
    name: str
    is_run_folder: bool
    keys: Mapping[str, str] = field(default_factory=dict, compare=False)
    """`<task>.<axis>` for each task that was run under another axis than its ranked one; see `by_axis`."""

    @classmethod
    def open(cls, path: StrPath) -> "Source":
        """Read and check the manifest of a run, bundles or a submission."""
        path = Path(path)
        folder = path.parent if path.is_file() else path
        if (folder / RunManifest.layout.manifest).exists() or not holds_bundles(folder):
            run = RunManifest.open(path)
            return cls(folder, run, _name(run, folder), True)
        manifest = _checked_bundles(path)
        joined = _joined(manifest.runs) if manifest.runs else None
        name = manifest.model_name if isinstance(manifest, Submission) else _name(joined, folder)
        return cls(folder, joined, name, False)

    @classmethod
    def each_run(cls, folder: Path) -> list["Source"]:
        """One source for each run that a folder of bundles or a submission names."""
        return [cls(folder, run, folder.name, False) for run in _checked_bundles(folder).runs]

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


def by_axis(sources: Iterable[Source]) -> list[Source]:
    """`sources` with their `keys`, so that no two axes of a task share a name among them."""
    listed = list(sources)
    keys = axis_keys([(source.run, source.path if source.is_run_folder else None) for source in listed])
    return [replace(source, keys=own) for source, own in zip(listed, keys, strict=True)]


def holds_bundles(folder: Path) -> bool:
    return any((folder / kind.layout.manifest).exists() for kind in (BundleSet, Submission))


def _name(run: RunManifest | None, folder: Path) -> str:
    if run and run.backbone:
        return run.backbone.name
    # Outside predictions carry the name that `emma write` was given, or else only their regime.
    is_named = run and run.regime != "frozen" and run.model_provenance != f"A {run.regime} model"
    return run.model_provenance if run and is_named else folder.resolve().name


def _checked_bundles(path: Path) -> BundleSet | Submission:
    manifest, faults = load_bundles(path).manifest, Faults()
    manifest_faults(manifest, faults)
    faults.raise_any()
    return manifest


def _joined(runs: Sequence[RunManifest]) -> RunManifest:
    """The runs of one set of bundles, each on other tasks, as one. None of them holds `ood_avg`."""
    first = runs[0]
    if len(runs) == 1:
        return first
    results = {task: result for run in runs if run.scores for task, result in run.scores.results.items()}
    whole = {
        "bundles": [bundle for run in runs for bundle in run.bundles],
        "scores": first.scores and first.scores.model_copy(update={"results": results, "complete": False}),
        "secondary": {task: result for run in runs for task, result in run.secondary.items()},
        "seed_scores": {task: scores for run in runs for task, scores in run.seed_scores.items()},
    }
    return first.model_copy(update=whole)


@dataclass(frozen=True)
class Summary:
    """One score of a model over its head seeds, in the metric's unit."""

    mean: float
    interval: Interval | None
    """About `mean`, and as wide as the stored runs' 95% intervals are on average."""
    seeds: int
    sd: float | None
    """The sample standard deviation over the seeds; None with one seed."""


@dataclass(frozen=True)
class EvaluatedModel:
    """A model under its shown name, with a source for each head seed that was run on its own."""

    name: str
    sources: tuple[Source, ...]

    def __post_init__(self) -> None:
        # The mark is part of the name, so that no table or figure can leave it out.
        if self.runs and self.run.quick:
            object.__setattr__(self, "name", self.name.removesuffix(_QUICK_MARK) + _QUICK_MARK)

    @property
    def runs(self) -> list[RunManifest]:
        """The manifests of the sources that have one."""
        return [source.run for source in self.sources if source.run]

    @property
    def run(self) -> RunManifest:
        """The first run, which stands for all in what they share."""
        if not self.runs:
            raise InvalidInputError(
                f"{self.sources[0].path} names no run, and so holds no scores. "
                "Score it on a board with `emma score`, and report that."
            )
        return self.runs[0]

    @property
    def regime(self) -> Regime:
        """How the model met the tasks' labels."""
        return self.run.regime if self.runs else "frozen"

    @property
    def label(self) -> str:
        """The name, with the regime unless that is frozen."""
        return self.name if self.regime == "frozen" else f"{self.name} ({self.regime})"

    @property
    def is_pretrained_on_generator(self) -> bool:
        """Whether its pretraining may have seen the held-out environments."""
        return bool(self.run.backbone and self.run.backbone.pretrained_on_generator)

    @property
    def track(self) -> str:
        """The split and release, and any quick look. Only scores on one track can be compared."""
        return f"{self.run.split} split of {self.run.data_release_hash}" + _QUICK_MARK * self.run.quick

    @property
    def is_real(self) -> bool:
        """Whether it was scored on recordings."""
        return bool(self.runs) and is_imported(self.run.generators)

    @property
    def own_classes(self) -> str:
        """Words such as `, with MyTask` if a caller's classes replaced the release's heads or scores."""
        return "".join(self.run.fitting_recipe.partition(", with ")[1:])

    def key_of(self, task: str) -> str:
        """The key in `scores` and `results` of what the runs store as `task`."""
        return self.sources[0].keys.get(task, str(task))

    @cached_property
    def scores(self) -> dict[str, Summary]:
        """By task, with `ood_avg` first if no task is missing. A run's own `seed_scores` count as seeds."""
        by_seed: dict[str, dict[int, float]] = {}
        reaches: dict[str, list[Interval]] = {}
        for run in self.runs:
            for task, (value, interval) in _stored_scores(run).items():
                key = self.key_of(task)
                by_seed.setdefault(key, {}).update(run.seed_scores.get(task, {}) | {run.seed: value})
                if interval:
                    reaches.setdefault(key, []).append((interval[0] - value, interval[1] - value))
        summaries = {}
        for task, values in by_seed.items():
            mean, own = fmean(values.values()), reaches.get(task)
            interval = (mean + fmean(r[0] for r in own), mean + fmean(r[1] for r in own)) if own else None
            sd = stdev(values.values()) if len(values) > 1 else None
            if sd and task in self.results and (metric := _METRICS.get(self.results[task].metric)):
                interval = metric().bounded(interval)
            elif interval and task == AVERAGE:
                interval = interval[0], min(interval[1], max(mean, 1.0))
            summaries[task] = Summary(mean, interval, len(values), sd)
        return summaries

    @cached_property
    def results(self) -> dict[str, TaskResult]:
        """Each task's details, with the scores and folds averaged over the stored runs."""
        return {
            self.key_of(task): _mean_result([run.all_results[task] for run in self.runs])
            for task in self.run.all_results
        }

    @cached_property
    def slices(self) -> list[dict[str, Any]]:
        """The rows of the runs' breakdowns, averaged over the runs."""
        tables = [breakdowns.read(source.path).to_pylist() for source in self.sources if source.is_run_folder]
        alike: dict[tuple[str, ...], list[dict[str, Any]]] = {}
        for row in (row for table in tables for row in table):
            alike.setdefault((row["task"], row["by"], row["value"], row["predicted"]), []).append(row)
        return [
            rows[0]
            | {
                "scenes": sum(row["scenes"] for row in rows) / len(tables),
                "score": _mean(row["score"] for row in rows),
            }
            for rows in alike.values()
        ]

    @cached_property
    def probes_by_run(self) -> list[list[ProbeResult]]:
        """The probes of each of its runs that has a folder."""
        return [read_probes(source.path) for source in self.sources if source.is_run_folder]

    @property
    def probes(self) -> list[ProbeResult]:
        """The probes of all its runs."""
        return [row for rows in self.probes_by_run for row in rows]

    def shortfall(self, task: str) -> str:
        """Words such as `2 of 5 folds` if the score on `task` lacks a fold, and otherwise none."""
        result = self.results.get(task)
        if not (result and result.missing_folds):
            return ""
        return f"{len(result.folds)} of {len(result.folds) + len(result.missing_folds)} folds"

    def require_predictions(self) -> None:
        require_predictions(self.run, self.sources[0].path)

    def require_scores(self) -> None:
        self.require_predictions()
        if not self.scores:
            raise InvalidInputError(
                f"{self.sources[0].path} was made on a blind pack, and so holds no scores. "
                "Once it is scored, `emma leaderboard` shows them."
            )


def require_predictions(run: RunManifest, path: StrPath) -> None:
    if not run.bundles:
        raise InvalidInputError(
            f"{path} holds probes only. Read them with `emma query` or `emma report --figure shots|layer`, "
            "or run `emma eval` again without --probes-only."
        )


def _stored_scores(run: RunManifest) -> dict[str, tuple[float, Interval | None]]:
    scores = {task: (result.score, result.interval) for task, result in run.all_results.items()}
    if run.scores and (ruled := run.scores.by_the_rules()).ood_avg is not None:
        return {AVERAGE: (ruled.ood_avg, ruled.ood_avg_interval), **scores}
    return scores


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _mean_result(results: Sequence[TaskResult]) -> TaskResult:
    means = {
        name: _mean(getattr(result, name) for result in results)
        for name in ("score", "normalized", "in_distribution", "ood_gap")
    }
    folds = {fold: fmean(result.folds[fold] for result in results) for fold in results[0].folds}
    return results[0].model_copy(update={**means, "folds": folds})


def group_seeds(sources: Iterable[Source]) -> list[EvaluatedModel]:
    """The models among `sources`, in order. A seed that a model already has starts another model."""
    groups: dict[Hashable, list[Source]] = {}
    seen = Counter[Hashable]()
    for index, source in enumerate(sources):
        if source.run and (traits := source.traits):
            seen[traits, source.run.seed] += 1
            groups.setdefault((traits, seen[traits, source.run.seed]), []).append(source)
        else:
            groups[index] = [source]
    return [EvaluatedModel(group[0].name, tuple(group)) for group in groups.values()]


def open_models(paths: Sequence[StrPath], names: Sequence[str] = ()) -> list[EvaluatedModel]:
    """The models of some runs, bundles or submissions.

    Without one of `names` for each, a model is named after its backbone, or its folder if backbones share a
    name.
    """
    models = group_seeds(by_axis(map(Source.open, paths)))
    if names and len(names) != len(models):
        raise UsageError(
            f"--name is needed once for each of these {len(models)}, not {len(names)} times: "
            f"{', '.join(str(model.sources[0].path) for model in models)}. "
            "Runs that differ only in head seed are one model."
        )
    if not names:
        names = [model.name for model in models]
        folders = [model.sources[0].path for model in models]
        for instead in ([folder.resolve().name for folder in folders], list(map(str, folders))):
            keys = [(name, model.regime, model.is_real) for name, model in zip(names, models, strict=True)]
            counts = Counter(keys)
            names = [other if counts[key] > 1 else key[0] for key, other in zip(keys, instead, strict=True)]
    return [replace(model, name=name) for model, name in zip(models, names, strict=True)]


def main_tasks(models: Iterable[EvaluatedModel]) -> set[str]:
    """The keys under which one of `models` has its main result on a task, whichever the axis."""
    return {model.key_of(task) for model in models if model.run.scores for task in model.run.scores.results}


def choose_tasks(known: Sequence[str], asked: Sequence[str], main: Collection[str] = ()) -> list[str]:
    """The tasks that were asked for, or else all that are known but secondary axes outside `main`.

    A task that is known only under other axes stands for those.
    """
    chosen = []
    for task in (str(task_named(task)) for task in asked):
        if not (
            keys := [task] if task in known else [key for key in known if key.rpartition(".")[0] == task]
        ):
            raise UsageError(f"These runs have nothing to show here for '{task}'. {suggest(task, known)}")
        chosen += keys
    hidden = secondary_of(known) - set(main)
    return list(dict.fromkeys(chosen)) or [task for task in known if task not in hidden]
