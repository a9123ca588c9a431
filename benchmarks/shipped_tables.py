"""The manual's tables that follow from the shipped results alone. A test computes them again."""

from functools import cache
from itertools import combinations
from statistics import fmean

import numpy as np
from scipy import stats

from benchmarks.sections import Rows
from emma.analysis.agreement import kendall_tau
from emma.analysis.comparison import LEVEL, Difference
from emma.analysis.sources import open_sources
from emma.primitives import TaskID
from emma.references.shipped import references
from emma.schemas import TASK_SPECS, Scores, TaskResult
from emma.scoring import breakdowns
from emma.scoring.estimates import Estimate
from emma_cli.output import figure, with_interval

_DRAWS = 500
_EXTRAS = {
    "top_3": "Top-3",
    "power_lost_db": "Power lost (dB)",
    "chrf": "chrF",
    "box_ap": "Box AP",
    "any_signal_iou": "Any signal",
    "detected_at_5_percent": "Detected at 5%",
}


@cache
def shipped_scores(suite: str) -> dict[str, Scores]:
    """By the name of a reference, best first."""
    return {source.name: source.run.scores for source in open_sources([f"ref:{suite}"])}


def extras(result: TaskResult) -> dict[str, str]:
    return {title: figure(result.extras[key]) for key, title in _EXTRAS.items() if key in result.extras}


def _with_gap(result: TaskResult) -> str:
    return f"{result.normalized:z.2f}" + ("" if result.ood_gap is None else f" ({result.ood_gap:+z.2f})")


def _apart(one: Scores, other: Scores) -> bool:
    means = (Estimate.over_archives(own.by_archive) for own in (one, other))
    return Difference.between("ood_avg", *means, higher_is_better=True, over="archives").p < LEVEL


def both_suites() -> Rows:
    real, synthetic = shipped_scores("air-2"), shipped_scores("mini-v0.4")
    for place, (name, own) in enumerate(real.items(), 1):
        near = [
            str(number)
            for number, other in enumerate(real.values(), 1)
            if other is not own and not _apart(own, other)
        ]
        yield {
            "Place": place,
            "Backbone": f"`{name}`",
            "Real: `air-2`": with_interval(own.ood_avg, own.ood_avg_interval),
            "Not apart from": ", ".join(near),
            **{track.capitalize(): figure(mean.mean) for track, mean in own.tracks.items()},
            "Synthetic: `mini-v0.4`": with_interval(
                synthetic[name].ood_avg, synthetic[name].ood_avg_interval
            ),
        }


def _by_task(suite: str) -> Rows:
    scores = {f"`{name}`": own for name, own in shipped_scores(suite).items()}
    first = next(iter(scores.values()))
    for task, result in first.results.items():
        cells = {name: f"{own.results[task].normalized:z.2f}" for name, own in scores.items()}
        gaps = [own.results[task].ood_gap for own in scores.values()]
        gap = None if None in gaps else f"{fmean(gaps):+z.2f}"
        yield {"Task": task + (" (unranked)" if result.unranked else ""), **cells, "Mean OOD gap": gap}


def air_scores() -> Rows:
    return _by_task("air-2")


def mini_scores() -> Rows:
    return _by_task("mini-v0.4")


def air_agreement() -> Rows:
    """How far the order of the references on `air-2` can be trusted."""
    scores = shipped_scores("air-2")
    means = np.array([list(own.by_archive.values()) for own in scores.values()])
    count, rng, taus = means.shape[1], np.random.default_rng(0), []
    for _ in range(_DRAWS):
        order = rng.random(count).argsort()
        halves = order[: count // 2], order[count // 2 :]
        taus.append(stats.kendalltau(*(means[:, half].mean(axis=1) for half in halves)).statistic)
    yield {
        "Measure": f"Mean tau between two random halves of the {count} archives, over {_DRAWS} draws",
        "Result": figure(fmean(taus)),
    }
    apart = [_apart(*pair) for pair in combinations(scores.values(), 2)]
    yield {
        "Measure": "Pairs of backbones that are apart, uncorrected",
        "Result": f"{sum(apart)} of {len(apart)}",
    }
    synthetic = [shipped_scores("mini-v0.4")[name].ood_avg for name in scores]
    tau, interval, _ = kendall_tau(synthetic, [own.ood_avg for own in scores.values()])
    yield {"Measure": "Tau against `mini-v0.4`", "Result": with_interval(tau, interval)}


def all_baselines() -> Rows:
    """On `v0.4`, without its twins."""
    scores = {f"`{name}`": own for name, own in shipped_scores("v0.4").items()}
    yield {"Task": "`ood_avg`"} | {
        name: with_interval(own.ood_avg, own.ood_avg_interval) for name, own in scores.items()
    }
    for task in filter(TASK_SPECS.get, next(iter(scores.values())).results):
        cells = {name: _with_gap(own.results[task]) for name, own in scores.items()}
        yield {"Task": TASK_SPECS[task].title, **cells}
    yield {"Task": "Sim-to-real gap"} | {name: figure(own.sim_real_gap) for name, own in scores.items()}


def by_group() -> Rows:
    """Each task's metric on `v0.4`, and its value on each held-out group."""
    runs = {source.name: source.run.all_results for source in open_sources(["ref:v0.4"])}
    for task in (*filter(TASK_SPECS.get, next(iter(runs.values()))), "E-ID-FP.day"):
        for name, results in runs.items():
            own = results[task]
            folds = {fold: figure(score) for fold, score in own.folds.items() if len(own.folds) > 1}
            score = with_interval(own.score, own.interval)
            yield {"Task": task, "Backbone": f"`{name}`", "Score": score, **folds, **extras(own)}
        yield {"Task": task, "Backbone": "Floor", "Score": figure(own.floor)}


def by_snr() -> Rows:
    """iq-base's metric on `v0.4`, in those bins of 5 dB that hold at least 30 scenes."""
    cells = {
        (row["task"], int(row["value"])): row["score"]
        for row in breakdowns.read(references("v0.4")["iq-base"]).to_pylist()
        if row["task"] in TASK_SPECS and row["by"] == "snr_db" and row["scenes"] >= 30
    }
    edges_db = sorted({edge for _, edge in cells})
    for task in dict.fromkeys(task for task, _ in cells):
        digits = 1 if task in (TaskID.E_LOC_AOA, TaskID.E_RX_AOA) else 2
        yield {"From SNR (dB)": task} | {
            str(edge): f"{cells[task, edge]:.{digits}f}" if (task, edge) in cells else "" for edge in edges_db
        }


SECTIONS = [both_suites, air_scores, mini_scores, air_agreement, all_baselines, by_group, by_snr]
