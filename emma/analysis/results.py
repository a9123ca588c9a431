"""The table of results, with a line for each model and task. Reports, figures and pages are views of it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypeVar

from emma.analysis.words import task_title
from emma.datasets.release import Release
from emma.errors import InvalidInputError, UsageError, suggest
from emma.primitives import Split, Track
from emma.schemas.base import Interval
from emma.schemas.board import LeaderboardRow
from emma.schemas.built_in import built_in_spec
from emma.schemas.pretraining import Seen, holds_seen
from emma.schemas.run import Regime, RunManifest, Submission
from emma.schemas.scores import TaskResult, track_title
from emma.schemas.task import task_named, task_of
from emma.scoring import breakdowns
from emma.scoring.probe_table import ProbeResult, read_probes

AVERAGE = "ood_avg"
QUICK_MARK = " (quick, unranked)"
MIN_BIN_SCENES = 5
"""A scene on the very edge of a range has a bin to itself, and would draw a spike."""

Record = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The `items` by their `key`, both in the order in which they come."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def known_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


@dataclass(frozen=True, kw_only=True)
class Result:
    """One line: a model's score on a task, in the metric's unit, or its `ood_avg` or mean on a track."""

    task: str
    """`<task>` under its ranked axis, and `<task>.<axis>` under any other."""
    score: float
    interval: Interval | None
    """The 95% interval. That of a mean over runs is as wide as theirs are on average."""
    by_seed: dict[int, float] = field(default_factory=dict)
    details: TaskResult | None = None
    """Averaged over the stored runs. None for `ood_avg`, and while a board withholds them."""
    sim_real_gap: float | None = None
    is_main: bool = True
    """False for a second axis that a run scored beside the task's main one."""

    @property
    def sd(self) -> float | None:
        """The sample standard deviation over the head seeds; None with one seed."""
        return stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None

    @property
    def higher_is_better(self) -> bool:
        return not self.details or self.details.ceiling > self.details.floor

    @property
    def is_ranked(self) -> bool:
        """Whether it is a mean, or a task that counts in one."""
        if not self.details:
            return True
        # Scores without a track are too old to say that a twin does not count.
        if not self.details.track and "@EMMA-TWIN-" in self.task:
            return False
        spec = built_in_spec(task_of(self.task))
        is_counted = self.details.in_ood_avg and not self.details.unranked and (not spec or spec.in_ood_avg)
        return is_counted and not self.task.endswith(f".{self.details.axis}")

    @property
    def shortfall(self) -> str:
        """Words such as `2 of 5 folds` if the score lacks a fold, and otherwise none."""
        if not (self.details and self.details.missing_folds):
            return ""
        scored = len(self.details.folds)
        return f"{scored} of {scored + len(self.details.missing_folds)} folds"

    def normalize(self, value: float) -> float:
        """`value` on the scale from the best constant answer, 0, to a perfect one, 1."""
        floor, ceiling = (self.details.floor, self.details.ceiling) if self.details else (0, 1)
        # Rounded, so that equal scores stay tied whatever order their folds were summed in.
        return round((value - floor) / (ceiling - floor), 12)

    @property
    def normalized_interval(self) -> Interval | None:
        ends = [self.normalize(end) for end in self.interval or ()]
        return (min(ends), max(ends)) if ends else None

    def record(self) -> Record:
        """The line by column. One without details lacks theirs."""
        details = self.details
        return {
            **(dict(details) if details else {}),
            "task": self.task,
            "score": self.score,
            **ends(self.interval),
            "seeds": len(self.by_seed),
            "sd": self.sd,
            "real_score": details.real.score if details and details.real else None,
            "sim_real_gap": self.sim_real_gap,
        }


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What the models of one ranking share."""

    release_hash: str
    split: Split = Split.DEV
    regime: Regime = "frozen"
    is_quick: bool = False
    own_classes: str = ""
    """Words such as `, with MyTask` if a caller's classes replaced the release's heads or scores."""
    is_real: bool = field(default=False, compare=False)
    release_name: str = field(compare=False)
    release: Release | None = field(default=None, compare=False)
    """Only where a board holds it."""

    @property
    def scenes(self) -> str:
        """The split and release, and any quick look. Only scores on the same scenes can be compared."""
        return f"{self.split} split of {self.release_hash}{QUICK_MARK if self.is_quick else ''}"

    @property
    def title(self) -> str:
        holdout = ", holdout" if self.split is Split.HOLDOUT else ""
        regime = "" if self.regime == "frozen" else f", {self.regime} models"
        return self.release_name + holdout + regime + self.own_classes + (QUICK_MARK if self.is_quick else "")


@dataclass(frozen=True, kw_only=True)
class Posting:
    """What a board says of a model. A holdout's submission and slices are withheld until it closes."""

    row: LeaderboardRow
    remarks: list[str]
    submission: Submission | None
    slices: list[Record]


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """A board's row, or runs that differ only in head seed, with its lines of the table."""

    name: str
    setting: Setting
    results: dict[str, Result]
    """By task, with `ood_avg` first if no task is missing."""
    means: dict[str, float]
    """By pillar, and for one antenna."""
    tracks: dict[Track, Result] = field(default_factory=dict)
    """The mean on each track that the model completes, unless its release has only one."""
    fingerprint: str | None
    """What a backbone's results on different releases share."""
    pretrained_on: list[str] | None
    seen: dict[str, Seen]
    runs: Sequence[RunManifest] = ()
    paths: Sequence[Path] = ()
    """Where each head seed's predictions are: a run's folder, bundles or a submission."""
    posting: Posting | None = None
    reference: str = ""
    """Such as `ref:air-2/classical`, for a result that ships with EMMA."""

    def __post_init__(self) -> None:
        # The mark is part of the name, so that no table or figure can leave it out.
        if self.setting.is_quick:
            object.__setattr__(self, "name", self.name.removesuffix(QUICK_MARK) + QUICK_MARK)

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def address(self) -> str:
        """What a command takes for it."""
        return self.reference or str(self.path)

    @cached_property
    def lines(self) -> dict[str, Result]:
        """`ood_avg`, the tracks' means and the tasks, in that order and by name."""
        first = {name: line for name, line in self.results.items() if name == AVERAGE}
        return first | {line.task: line for line in self.tracks.values()} | self.results

    @property
    def run(self) -> RunManifest:
        """The first run, which stands for all in what they share."""
        if not self.runs:
            raise InvalidInputError(
                f"{self.path} names no run, and so holds no scores. "
                "Score it on a board with `emma score`, and report that."
            )
        return self.runs[0]

    @property
    def label(self) -> str:
        """The name, with the regime unless that is frozen."""
        return self.name if self.setting.regime == "frozen" else f"{self.name} ({self.setting.regime})"

    @property
    def variant(self) -> str:
        """The backbone's name with its options."""
        if not (backbone := self.run.backbone):
            return self.name
        return " ".join([backbone.name, *map("=".join, backbone.choices.items())])

    @property
    def details(self) -> dict[str, TaskResult]:
        return {task: result.details for task, result in self.results.items() if result.details}

    @property
    def is_over_archives(self) -> bool:
        """Whether the intervals of its means treat the archive as the unit."""
        return any(run.scores.by_archive for run in self.runs if run.scores)

    def has_seen(self, name: str) -> bool:
        """Whether the task of that name is seen, or for the name of a mean one of its tasks."""
        means = {AVERAGE: None} | {track_title(track): track for track in Track}
        tracks = {task: own.track for task, own in self.details.items()}
        if name not in means:
            return name in self.seen
        return holds_seen(self.seen, self.posting.row.task_tracks if self.posting else tracks, means[name])

    @property
    def _run_folders(self) -> list[Path]:
        return [path for path in self.paths if (path / RunManifest.layout.manifest).exists()]

    @cached_property
    def probes(self) -> list[ProbeResult]:
        """Those of all runs. The run with the most layers knows their order best, and comes first."""
        by_run = sorted(map(read_probes, self._run_folders), key=lambda rows: -len({r.layer for r in rows}))
        return [row for rows in by_run for row in rows]

    @cached_property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(row.layer for row in self.probes))

    @cached_property
    def slices(self) -> dict[tuple[str, str], list[Record]]:
        """The breakdowns, averaged over the runs, by task and by what they divide, such as `snr_db`."""
        tables = [breakdowns.read(folder).to_pylist() for folder in self._run_folders]
        rows = (row for table in tables for row in table)
        means = []
        for alike in grouped(rows, lambda r: (r["task"], r["by"], r["value"], r["predicted"])).values():
            scenes = sum(row["scenes"] for row in alike) / len(tables)
            means.append(alike[0] | {"scenes": scenes, "score": known_mean(row["score"] for row in alike)})
        return grouped(self.posting.slices if self.posting else means, lambda row: (row["task"], row["by"]))

    def against_snr(self, task: str, by: str = "snr_db") -> list[tuple[float, float]]:
        """The centre of each bin of SNR in dB, and its score. By `box_snr_db`, the share of boxes found."""
        rows = [row for row in self.slices.get((task, by), ()) if row["scenes"] >= MIN_BIN_SCENES]
        return sorted((float(row["value"]) + breakdowns.SNR_STEP_DB / 2, row["score"]) for row in rows)

    def require_predictions(self) -> None:
        if not self.run.bundles:
            raise only_probes(self.path)

    def require_scores(self) -> None:
        self.require_predictions()
        if not self.results:
            raise InvalidInputError(
                f"{self.path} was made on a blind pack, and so holds no scores. "
                "Once it is scored, `emma leaderboard` shows them."
            )


@dataclass(frozen=True)
class Selection:
    """What a report shows of the runs. Each default is all that they hold, except as noted."""

    figure: str | None = None
    """What a figure draws the score against."""
    method: bool = False
    """Whether a .tex file gets the paragraph of method, in place of tables."""
    by_track: bool = False
    """Whether a table has only `ood_avg` and the tracks' means."""
    names: Sequence[str] = ()
    """As for `read_runs`."""
    tasks: Sequence[str] = ()
    """Keys of tasks, or `ood_avg`. Secondary axes, `<task>.<axis>`, appear only if they are named."""
    heads: Sequence[str] = ()
    layer: str | None = None
    """For the figure of shots; by default the one that a model chose to be ranked on, or the last probed."""
    shots: int | None = None
    """For the figure of layers; by default the most labels that a model was probed with."""


class Results(tuple[Model, ...]):
    """Some models in their order. A selection of them is a table again."""

    @cached_property
    def columns(self) -> dict[str, dict[Model, Result]]:
        """The lines by task, with `ood_avg` first, and then by model."""
        columns: dict[str, dict[Model, Result]] = {}
        for model in self:
            for task, result in model.results.items():
                columns.setdefault(task, {})[model] = result
        return dict(sorted(columns.items(), key=lambda column: column[0] != AVERAGE))

    @cached_property
    def means(self) -> list[str]:
        """The names of `ood_avg` and of the tracks' means, where a model has them."""
        names = [AVERAGE, *map(track_title, Track)]
        return [name for name in names if any(name in model.lines for model in self)]

    def by(self, key: Callable[[Model], Key]) -> dict[Key, "Results"]:
        return {value: Results(models) for value, models in grouped(self, key).items()}

    @cached_property
    def rankings(self) -> dict[Setting, "Results"]:
        return self.by(lambda model: model.setting)

    def details(self, task: str) -> TaskResult | None:
        """The first model's that has any, for what all share: the metric, the axis and the floor."""
        return next((line.details for line in self.columns.get(task, {}).values() if line.details), None)

    def title(self, task: str) -> str:
        details = self.details(task)
        return task_title(task, details.axis if details else None, self[0].setting.release)

    def choose(
        self, asked: Sequence[str] = (), among: Iterable[str] = (), also: Iterable[str] = ()
    ) -> list[str]:
        """The tasks that were `asked` for, `among` some or all. By default, the main ones and `also` those.

        A task that is known only under other axes stands for those.
        """
        known, chosen = list(among or self.columns), []
        for task in (str(task_named(task)) for task in asked):
            keys = [task] if task in known else [key for key in known if key.rpartition(".")[0] == task]
            if not keys:
                raise UsageError(f"These runs have nothing to show here for '{task}'. {suggest(task, known)}")
            chosen += keys
        main = {*also, *(line.task for model in self for line in model.results.values() if line.is_main)}
        return list(dict.fromkeys(chosen)) or [task for task in known if task in main] or known

    def records(self) -> list[Record]:
        """The table in long form: each line by column, with those of its model."""
        records = []
        for model in self:
            backbone = model.runs[0].backbone if model.runs else None
            own = {"run_ids": [run.run_id for run in model.runs], "backbone": backbone and backbone.name}
            own["model"] = model.name
            records += [
                own | line.record() | {"seen": model.has_seen(task)} for task, line in model.results.items()
            ]
        return records

    def real_and_synthetic(self) -> list[list[tuple[Model, Model]]]:
        """For each real and each synthetic ranking of frozen backbones, the models with a place in both."""
        placed = Results(
            model
            for model in self
            if model.setting.regime == "frozen"
            and AVERAGE in model.results
            and not model.has_seen(AVERAGE)
            and (model.reference or not model.posting or model.posting.row.rank)
        )
        synthetic = [models for setting, models in placed.rankings.items() if not setting.is_real]
        real = [models for setting, models in placed.rankings.items() if setting.is_real]
        return [pairs for one in synthetic for other in real if (pairs := paired(other, one))]


def paired(first: Iterable[Model], second: Iterable[Model]) -> list[tuple[Model, Model]]:
    """Each model of `first` that is in `second` too, with its entry there. Of several, the earliest counts.

    Two entries are of one model if they have one name and submitter on a board, or else one fingerprint.
    """

    def identities(model: Model) -> list[Hashable]:
        posted_as = model.posting and (model.posting.row.submitter, model.name)
        return [identity for identity in (posted_as, model.fingerprint) if identity]

    known = {identity: model for model in reversed(list(second)) for identity in identities(model)}
    pairs: dict[Hashable, tuple[Model, Model]] = {}
    for model in first:
        if matches := [known[identity] for identity in identities(model) if identity in known]:
            pairs.setdefault(identities(model)[0], (model, matches[0]))
    return list(pairs.values())


def ends(interval: Interval | None, prefix: str = "") -> dict[str, float | None]:
    """An interval as the two columns `low` and `high`."""
    low, high = interval or (None, None)
    return {f"{prefix}low": low, f"{prefix}high": high}


def only_probes(path: Path) -> InvalidInputError:
    return InvalidInputError(
        f"{path} holds probes only. Read them with `emma query` or `emma report --figure shots|layer`, "
        "or run `emma eval` again without --probes-only."
    )
