"""Whether backbones rank on real recordings as they do on synthetic scenes."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from scipy import stats

from emma.analysis.results import AVERAGE, Results, grouped, paired
from emma.analysis.run_results import group_seeds
from emma.analysis.sources import open_comparable
from emma.errors import InvalidInputError
from emma.files import StrPath
from emma.hashing import short
from emma.schemas.base import Interval
from emma.schemas.suites import suite_of
from emma.schemas.task import task_of, task_order

log = logging.getLogger(__name__)

_Z = float(stats.norm.ppf(0.975))
MIN_BACKBONES = 4
"""Three unrelated scores fall in the same order one time in six, so their tau says nothing."""


@dataclass(frozen=True)
class PairedScore:
    """One backbone's normalized scores on the two sides, each with the 95% interval of its run."""

    backbone: str
    """Its name and options; its run's folder, if those do not tell it from another."""
    fingerprint: str
    synthetic: float
    real: float
    synthetic_interval: Interval | None
    real_interval: Interval | None


@dataclass(frozen=True)
class Agreement:
    """How well the ranking on the synthetic `task` matches that on `real_task` of one imported release."""

    task: str
    """`ood_avg`, `<task>`, or `<task>@<dataset>` on any dataset but the task's first. So is `real_task`."""
    real_task: str
    real_release: str
    """The release's suite, or its folder's name when the runs were made, or else the start of its hash."""
    real_release_hash: str
    scores: tuple[PairedScore, ...]
    tau: float | None = None
    """Kendall's tau-b over `scores`: 1 for the same order, -1 for its reverse. If None, `note` says why."""
    interval: Interval | None = None
    """The 95% interval of `tau`, over the choice of backbones."""
    p: float | None = None
    """The two-sided p-value of unrelated rankings."""
    note: str = ""


def rank_agreement(paths: Sequence[StrPath], tasks: Sequence[str] = ()) -> list[Agreement]:
    """Kendall's tau between synthetic and real scores, for each pair of datasets that share a task.

    `paths` are runs of at least `MIN_BACKBONES` frozen backbones, in any order: on one synthetic release, and
    on one or more imported ones. They are paired by fingerprint, and runs that differ only in head seed count
    as their mean. A backbone with runs on one side only is left out with a warning. `tasks` are the synthetic
    release's tasks to keep, as `<task>` or `<task>@<dataset>`; by default all.

    A real release that shares no task with the synthetic one, such as `air-2`, is compared by `ood_avg`. So
    is any other if `tasks` has that name. With that name alone, the two releases may be of one kind, and the
    first run's stands for the synthetic one.
    """
    models = group_seeds(open_comparable(paths))
    synthetic, real = _sides(models, any_kind=list(tasks) == [AVERAGE])
    names = _paired_names(synthetic, real)
    ours, theirs = _columns(synthetic), _columns(real)
    rows = [
        _agreement(task, one, real_task, other, names)
        for task, one in ours
        for real_task, other in theirs
        if task_of(task) == task_of(real_task)
    ]
    shared = {row.real_release_hash for row in rows if row.task != AVERAGE}
    if AVERAGE not in tasks:
        rows = [row for row in rows if row.task != AVERAGE or row.real_release_hash not in shared]
    if not shared and all(len(row.scores) < 2 for row in rows):
        raise InvalidInputError(
            f"The two sides share no task: the synthetic runs have {', '.join(synthetic.choose())}, and the "
            f"real ones {', '.join(real.choose())}. Evaluate a task that both releases have, or all tasks of "
            "each for ood_avg."
        )
    chosen = synthetic.choose(tasks, among=[row.task for row in rows])
    rows = [row for row in rows if row.task in chosen]
    if (most := max(len(row.scores) for row in rows)) < MIN_BACKBONES:
        raise InvalidInputError(
            f"A ranking needs at least {MIN_BACKBONES} backbones with a synthetic and a real score on one "
            f"task, and these runs have {most}. Evaluate more on both releases; each --option makes another."
        )
    return rows


def _sides(models: Results, any_kind: bool) -> tuple[Results, Results]:
    for model in models:
        regime = model.setting.regime
        if regime != "frozen" or not model.run.backbone:
            what = "names no backbone" if regime == "frozen" else f"is of a {regime} model"
            raise InvalidInputError(
                f"{model.address} {what}. Only frozen backbones are the same model on both releases, so give "
                "only runs that `emma eval` made."
            )
        model.require_scores()
    releases = list(models.by(lambda model: model.setting.scenes).values())
    synthetic = [own for own in releases if not own[0].setting.is_real]
    if any_kind and len(releases) == 2 and len(synthetic) != 1:
        return releases[0], releases[1]
    if len(synthetic) in (0, len(releases)):
        raise InvalidInputError(
            f"None of these runs is on {'an imported' if synthetic else 'a synthetic'} release. Evaluate "
            "each backbone with such a release as --data too, and give the runs of both sides."
        )
    if len(synthetic) > 1:
        raise InvalidInputError(
            f"{synthetic[0][0].address} and {synthetic[1][0].address} are on different synthetic releases or "
            "splits, so their scores make no ranking. Give the runs of one at a time."
        )
    return synthetic[0], Results(model for model in models if model.setting.is_real)


def _paired_names(synthetic: Results, real: Results) -> dict[str, str]:
    """The shown name of each fingerprint that has runs on both sides."""
    both = {str(model.fingerprint): model for model, _ in paired(synthetic, real)}
    for side, lacking in ((synthetic, "real"), (real, "synthetic")):
        for model in side:
            if model.fingerprint not in both:
                message = "%s is left out: no %s run has a backbone with the same code, weights and options."
                log.warning(message, model.address, lacking)
    counts = Counter(model.variant for model in both.values())
    return {key: own.variant if counts[own.variant] == 1 else own.address for key, own in both.items()}


def _columns(side: Results) -> list[tuple[str, Results]]:
    """Each task under its main axis, with the models that have it, for each release in turn."""
    columns = []
    for task in sorted(side.choose(), key=task_order):
        for models in Results(side.columns[task]).by(lambda model: model.setting.scenes).values():
            axes = {model.details[task].axis: model.address for model in models if task != AVERAGE}
            if len(axes) > 1:
                held_out = " and ".join(f"{path} holds out {axis}" for axis, path in axes.items())
                raise InvalidInputError(
                    f"On {task}, {held_out}. Evaluate every backbone under the same --protocol."
                )
            for first, *others in grouped(models, lambda model: model.fingerprint).values():
                if others:
                    raise InvalidInputError(
                        f"{first.address} and {others[0].address} both score the same backbone on {task} of "
                        "one release, and it may count only once. Leave one of them out."
                    )
            columns.append((task, models))
    return columns


def _agreement(task: str, ours: Results, real_task: str, theirs: Results, names: dict[str, str]) -> Agreement:
    pairs = {one.fingerprint: (one, other) for one, other in paired(ours, theirs)}
    seen = [key for key, (one, other) in pairs.items() if one.has_seen(task) or other.has_seen(real_task)]
    scores = []
    for key in (key for key in names if key in pairs and key not in seen):
        one, other = pairs[key][0].results[task], pairs[key][1].results[real_task]
        score = PairedScore(
            backbone=names[key],
            fingerprint=key,
            synthetic=one.normalize(one.score),
            real=other.normalize(other.score),
            synthetic_interval=one.normalized_interval,
            real_interval=other.normalized_interval,
        )
        scores.append(score)
    synthetic, real = [score.synthetic for score in scores], [score.real for score in scores]
    tau, interval, p, notes = None, None, None, []
    if len(scores) < MIN_BACKBONES:
        notes.append(f"fewer than {MIN_BACKBONES} backbones")
    elif flat := [side for side, own in (("synthetic", synthetic), ("real", real)) if len(set(own)) == 1]:
        notes.append(f"no ranking: every backbone has the same {' and '.join(flat)} score")
    else:
        tau, interval, p = kendall_tau(synthetic, real)
    if lacking := [name for key, name in names.items() if key not in pairs]:
        notes.append(f"no pair of scores for {', '.join(lacking)}")
    if seen:
        notes.append(f"left out as seen: {', '.join(names[str(key)] for key in seen)}")
    run = theirs[0].run
    return Agreement(
        task=task,
        real_task=real_task,
        real_release=suite_of(run.data_release_hash)
        or PurePath(run.data_path or "").name
        or short(run.data_release_hash),
        real_release_hash=run.data_release_hash,
        scores=tuple(scores),
        tau=tau,
        interval=interval,
        p=p,
        note="; ".join(notes),
    )


def kendall_tau(first: Sequence[float], second: Sequence[float]) -> tuple[float, Interval, float]:
    """Tau-b between the paired values `first` and `second`, its 95% interval, and its two-sided p-value.

    Each side needs three or more values that are not all equal. The interval is built as Wilson's is for a
    proportion: it holds each t from which tau lies at most 1.96 standard errors, and half a step of its
    scale, away. The variance at t is that of unrelated rankings, times 1 - t^2. A bootstrap or Fisher's z
    would give a perfect order of five items an interval of no width.
    """
    result, count = stats.kendalltau(first, second), len(first)
    tau = round(float(result.statistic), 12)  # A perfect order otherwise gives 0.9999999999999999.
    (our_pairs, our_triples), (their_pairs, their_triples) = _sign_sums(first), _sign_sums(second)
    # The variance of tau-b over all permutations of one side, which allows for ties.
    shared = our_triples * their_triples / (our_pairs * their_pairs * (count - 2))
    reach = _Z**2 * (2 + 4 * shared) / (count * (count - 1))
    half_step = 2 / math.sqrt(our_pairs * their_pairs)

    def upper_end(value: float) -> float:
        value += half_step
        return (value + math.sqrt(reach * (1 + reach - value**2))) / (1 + reach) if value < 1 else 1.0

    return tau, (-upper_end(-tau), upper_end(tau)), float(result.pvalue)


def _sign_sums(values: Sequence[float]) -> tuple[float, float]:
    """With s the sign of a difference, the sums of s_ij^2, and of s_ij * s_ik for j other than k."""
    signs = np.sign(np.subtract.outer(values, values))
    pairs = float(np.square(signs).sum())
    return pairs, float(np.square(signs.sum(axis=1)).sum()) - pairs
