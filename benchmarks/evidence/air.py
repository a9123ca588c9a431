"""Scores on `air-1`: its rules 3 and 4, the reference backbones, and how far its ranking can be trusted."""

import json
from functools import cache
from itertools import combinations
from statistics import fmean

from benchmarks.evidence.air_labels import air_1
from benchmarks.evidence.backbones import FAMILIES, reference_run
from benchmarks.evidence.store import FOLDER, emma, release
from benchmarks.sections import Rows
from emma.analysis.agreement import kendall_tau
from emma.analysis.controls import SHORTCUT
from emma.metrics.base import OODAvg
from emma.schemas import RunManifest
from emma.schemas.scores import TaskResult
from emma_cli.output import figure, with_interval

_BASELINES = ("classical", "random-cnn", "iq-small", "iq-base")
_HIGHEST, _WIDEST = 0.9, 0.12


@cache
def _run(name: str) -> RunManifest:
    return reference_run(air_1(), name, "--seeds=3")


def _controls() -> list[dict]:
    path = FOLDER / "air-1-controls.json"
    if not path.exists():
        path.write_text(emma("controls", "--data", air_1(), "--json"))
    return json.loads(path.read_text())


def _interval(result: TaskResult) -> tuple[float, float]:
    low, high = sorted(map(OODAvg(result.floor, result.ceiling).normalize, result.interval))
    return low, high


def air_rules() -> Rows:
    """Stops if the release ranks another set of tasks than the rules do."""
    shortcuts = {row["subject"]: row["value"] for row in _controls() if row["control"] == SHORTCUT}
    for task, shortcut in shortcuts.items():
        best = max(_BASELINES, key=lambda name: _run(name).scores.results[task].normalized)
        result = _run(best).scores.results[task]
        low, high = _interval(result)
        holds = {3: low > max(shortcut, 0), 4: result.normalized <= _HIGHEST and (high - low) / 2 <= _WIDEST}
        failed = [f"rule {rule}" for rule, is_held in holds.items() if not is_held]
        if bool(failed) != bool(result.unranked):
            raise SystemExit(f"{task} fails {failed}, but the release says: {result.unranked}")
        yield {
            "Task": task,
            "Best baseline": f"`{best}`",
            "Its score": f"{result.normalized:.3f} ± {(high - low) / 2:.3f}",
            "Shortcut": figure(shortcut),
            "Ranked": f"No: {' and '.join(failed)}" if failed else "Yes",
        }


def air_controls() -> Rows:
    """The controls that have a limit. One that fails stops the section."""
    table: dict[str, dict[str, str]] = {}
    for row in _controls():
        if row["status"] == "pass" and row["subject"] != "scenes":
            table.setdefault(row["control"].capitalize(), {})[row["subject"]] = figure(row["value"])
    return [{"Control": name, **values} for name, values in table.items()]


def _by_archive(results: dict[str, TaskResult], field: str = "normalized") -> dict[str, float]:
    ranked = [result for result in results.values() if not result.unranked]
    archives = dict.fromkeys(result.archive for result in ranked)
    return {name: fmean(getattr(own, field) for own in ranked if own.archive == name) for name in archives}


def air_scores() -> Rows:
    """Normalized, with the OOD gap. Its mean is taken as `ood_avg` is."""
    for name in sorted(FAMILIES, key=lambda name: -_run(name).scores.ood_avg):
        scores = _run(name).scores
        gap = fmean(_by_archive(scores.results, "ood_gap").values())
        yield {
            "Backbone": f"`{name}`",
            "`ood_avg`": f"{scores.ood_avg:.3f} ({gap:+.2f})",
            **{task: f"{own.normalized:z.2f} ({own.ood_gap:+z.2f})" for task, own in scores.results.items()},
        }


def both_suites() -> Rows:
    """Each reference backbone's `ood_avg`, in the order of `air-1`."""
    suites = {
        "`air-1`": {name: _run(name).scores for name in FAMILIES},
        "`mini-v0.3`": {name: reference_run(release("mini-v0.3"), name).scores for name in FAMILIES},
    }
    for name in sorted(FAMILIES, key=lambda name: -_run(name).scores.ood_avg):
        row = {"Backbone": f"`{name}`"}
        for kind, (suite, scores) in zip(("Real", "Synthetic"), suites.items(), strict=True):
            own = scores[name]
            row[f"{kind}: {suite}"] = with_interval(own.ood_avg, own.ood_avg_interval)
            row[f"{kind} place"] = 1 + sum(other.ood_avg > own.ood_avg for other in scores.values())
        yield row


def air_agreement() -> Rows:
    """Kendall's tau between two rankings of the reference backbones."""
    runs = [_run(name) for name in FAMILIES]
    synthetic = [reference_run(release("mini-v0.3"), name).scores.ood_avg for name in FAMILIES]
    pairs = {"`mini-v0.3` and `air-1`": (synthetic, [run.scores.ood_avg for run in runs])}
    means = [_by_archive(run.scores.results) for run in runs]
    first, *others = means[0]
    for partners in combinations(others, len(means[0]) // 2 - (len(means[0]) + 1) % 2):
        halves = [first, *partners], [name for name in others if name not in partners]
        title = ", and ".join(" with ".join(f"`{name}`" for name in half) for half in halves)
        pairs[f"The archives {title}"] = [
            [fmean(own[name] for name in half) for own in means] for half in halves
        ]
    for seeds in combinations(runs[0].seed_scores["ood_avg"], 2):
        by_seed = [[run.seed_scores["ood_avg"][seed] for run in runs] for seed in seeds]
        pairs[f"Head seeds {seeds[0]} and {seeds[1]}"] = by_seed
    for title, (one, other) in pairs.items():
        tau, interval, _ = kendall_tau(one, other)
        yield {"Rankings from": title, "Tau": with_interval(tau, interval)}
