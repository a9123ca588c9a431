"""A ranking as the site shows it: the board's rows, and beside them the references of its suite."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from typing import NamedTuple

from emma.analysis.results import AVERAGE, Model, Posting, Results, Setting, grouped
from emma.analysis.run_results import read_runs
from emma.analysis.words import SLICES, in_words
from emma.board.site.tasks import TaskSheet, task_sheets
from emma.files import REFERENCE
from emma.hashing import short
from emma.leaderboard import wording
from emma.leaderboard.ranking import not_apart
from emma.leaderboard.scorer import with_scores
from emma.metrics import BalancedAccuracy
from emma.primitives import Split, Track
from emma.references import shipped
from emma.schemas.board import UNRANKED, LeaderboardRow
from emma.schemas.pretraining import GENERATOR, NOTHING
from emma.schemas.release import POOLED
from emma.schemas.scores import TrackScore, track_title
from emma.schemas.suites import suite_of
from emma.scoring.estimates import weights_by_archive

MOST_COMPARED = 12
"""How many of the leading models the table of who beats whom has. All would grow as their square."""


def row_of(model: Model) -> LeaderboardRow:
    assert model.posting is not None
    return model.posting.row


def _as_row(reference: Model, setting: Setting) -> Model:
    """A reference with a row like a submission's, which no ledger holds and which has no rank."""
    run = reference.run
    assert run.scores and run.backbone
    row = LeaderboardRow(
        rank=UNRANKED,
        model=reference.name,
        submitter="",
        task_scores={},
        ood_avg=None,
        sim_real_gap=None,
        data_release_hash=setting.release_hash,
        submission_id=reference.reference.replace(":", "-").replace("/", "-"),
        generators=run.generators,
        backbone_fingerprint=run.backbone.fingerprint,
        pretrained_on=reference.pretrained_on,
        input=run.backbone.input_text,
        seen=reference.seen,
    )
    posting = Posting(
        row=with_scores(row, run.scores),
        remarks=wording.seen_notes(reference.seen),
        submission=None,
        slices=[piece for pieces in reference.slices.values() for piece in pieces],
    )
    results = {key: own for key, own in reference.results.items() if own.is_main}
    return replace(reference, setting=setting, results=results, posting=posting)


def _references(setting: Setting) -> list[Model]:
    suite = suite_of(setting.release_hash)
    if not (
        suite and shipped.references(suite) and setting.split is Split.DEV and setting.regime == "frozen"
    ):
        return []
    return [_as_row(model, setting) for model in read_runs([REFERENCE + suite])]


class Contest(NamedTuple):
    """The models with a place overall or on one track, best first."""

    means: dict[Model, TrackScore]
    level: list[Model]
    """Those that cannot be told from the best."""
    verdicts: dict[Model, dict[Model, str]]
    """For the leading models, whether each `wins` against another, `loses` or is `level`."""


def _contest(means: dict[Model, TrackScore]) -> Contest:
    models, verdicts = list(means), {}
    is_level = list(islice(not_apart(list(means.values())), MOST_COMPARED))
    for first, model in enumerate(models[:MOST_COMPARED]):
        verdicts[model] = {
            other: "level" if is_level[first][second] else "wins" if first < second else "loses"
            for second, other in enumerate(models[:MOST_COMPARED])
            if other is not model
        }
    level = list(compress(models[1:], is_level[0][1:]))
    return Contest(means, level, verdicts)


@dataclass(frozen=True, eq=False)
class Ranking:
    """The rows of one release, split and regime, in the ledger's order."""

    setting: Setting
    rows: Results

    @property
    def anchor(self) -> str:
        return f"{self.setting.split}-{short(self.setting.release_hash, 8)}-{self.setting.regime}"

    @cached_property
    def models(self) -> Results:
        """The references and the rows."""
        return Results([*_references(self.setting), *self.rows])

    @cached_property
    def standing(self) -> list[Model]:
        """All that are not withdrawn. Those with a place overall come first, by their score."""
        others = (model for model in self.models if not row_of(model).withdrawn)
        return list(dict.fromkeys([*self._placed(None), *others]))

    @cached_property
    def tasks(self) -> dict[str, TaskSheet]:
        return task_sheets(self.setting, self.models)

    @cached_property
    def archives(self) -> dict[str, list[TaskSheet]]:
        return grouped((own for own in self.tasks.values() if own.archive), lambda own: str(own.archive))

    @cached_property
    def tracks(self) -> list[Track]:
        """Those with a mean of their own."""
        return [track for track in Track if any(track in model.tracks for model in self.standing)]

    @cached_property
    def contests(self) -> dict[Track | None, Contest]:
        """Overall, which is None, and on each track, where a model has a place."""
        placed = {track: self._placed(track) for track in (None, *self.tracks)}
        return {track: _contest(means) for track, means in placed.items() if means}

    def _placed(self, track: Track | None) -> dict[Model, TrackScore]:
        """Ranked rows, and references that have seen no task. Of equal scores, a reference's comes first."""
        means = {}
        for model in self.models:
            if mean := row_of(model).mean_on(track):
                has_seen = model.has_seen(track_title(track) if track else AVERAGE)
                if row_of(model).place_on(track).rank or (model.reference and not has_seen):
                    means[model] = mean
        return dict(sorted(means.items(), key=lambda item: -item[1].mean))

    def best_on(self, key: str) -> list[Model]:
        """The models that have a task, best first."""
        sign = -1 if self.tasks[key].ceiling > self.tasks[key].floor else 1
        return sorted(
            (m for m in self.standing if key in m.results), key=lambda m: sign * m.results[key].score
        )

    def _mean(self, values: Mapping[str, float | None]) -> float | None:
        """Over the tasks that count and have a value, weighted as in `ood_avg`."""
        known = {key: value for key, value in values.items() if value is not None and self.tasks[key].counts}
        weights = weights_by_archive({key: self.tasks[key].archive for key in known})
        return sum(weights[key] * value for key, value in known.items()) if known else None

    def ood_gap(self, model: Model) -> float | None:
        gaps = {key: details.ood_gap for key, details in model.details.items()}
        return self._mean(gaps) if AVERAGE in model.results else None

    def on_archive(self, model: Model, archive: str) -> float | None:
        """None unless the model has every fold of every task of it that counts."""
        lines = [model.results.get(sheet.key) for sheet in self.archives[archive] if sheet.counts]
        scores = {
            own.task: own.details.normalized for own in lines if own and own.details and not own.shortfall
        }
        return self._mean(scores) if len(scores) == len(lines) else None


def what_it_saw(model: Model) -> list[str]:
    """The kinds of pretraining by which a reader can filter."""
    kinds = {own if own in (GENERATOR, NOTHING) else "other" for own in model.pretrained_on or ()}
    return [*sorted(kinds or ["unstated"]), "seen" if model.seen else "unseen"]


class Breakdown(NamedTuple):
    """A small table on a model's page."""

    by: str
    measure: str
    scores: dict[str, float]
    counts: dict[str, int] = {}
    mean: float | None = None
    """Only for held-out groups, whose mean is a score."""
    is_stated: bool = False
    """Whether it comes from the run, and was not scored by the board."""


def breakdowns(model: Model, key: str) -> list[Breakdown]:
    """A task's scores by each kind of held-out group, and then by slices of its scenes."""
    main, pooled = model.details[key], {}
    metric = in_words(main.metric)
    others = [own for run in model.runs for name, own in run.secondary.items() if name == f"{key}.{own.axis}"]
    held_out = [
        Breakdown(
            by=f"Held-out {own.axis.replace('_', ' ')}",
            measure=metric,
            scores=own.folds,
            mean=own.score,
            is_stated=own is not main,
        )
        for own in (main, *others)
        if POOLED not in own.folds
    ]
    for (task, by), pieces in model.slices.items():
        if task == key and len(scored := [own for own in pieces if own["score"] is not None]) > 1:
            title, measure = SLICES.get(by, (in_words(by), None))
            if by == "class" and main.metric == BalancedAccuracy.name:
                measure = "Share named right"
            scores = {own["value"]: own["score"] for own in scored}
            counts = {own["value"]: round(own["scenes"]) for own in scored}
            # Where a slice is the label itself, the table of classes replaces the same one before it.
            figures = (*sorted(scores.values()), *sorted(counts.values()))
            pooled[figures] = Breakdown(by=title, measure=measure or metric, scores=scores, counts=counts)
    return [*held_out, *pooled.values()]
