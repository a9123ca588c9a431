"""v0.3: the baselines' scores with their gaps, and what the sites are like."""

import json
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.evidence.real import counterparts
from benchmarks.evidence.store import V03_TASKS, emma, release, run
from benchmarks.sections import Rows
from emma.analysis.plots.site_plot import plot_sites
from emma.datasets.sites import built_in_sites
from emma.primitives import TaskID
from emma.schemas import RunManifest, TaskResult, built_in
from emma.scoring import breakdowns
from emma.sites import KINDS, Pack
from emma_cli.output import figure, with_interval

_SMALL_BASELINES = ("classical", "random-cnn", "iq-small")
BASELINES = (*_SMALL_BASELINES, "iq-base")
_GAP_TASKS = (TaskID.E_LOC_AOA, TaskID.E_LOC_LOS, TaskID.E_ID_DRONE, TaskID.E_ID_FP)
TITLES = {task: built_in.TASK_SPECS[task].title for task in V03_TASKS} | {
    TaskID.E_ID_AMC: "Modulation (nothing held out)"
}
_EXTRAS = {"top_3": "Top-3", "power_lost_db": "Power lost (dB)", "chrf": "chrF"}
_INDOORS = ("office_floor", "factory_hall")


def run_v03(backbone: str) -> Path:
    return run(release("v0.3"), backbone, *counterparts())


def _runs() -> dict[str, RunManifest]:
    return {f"`{backbone}`": RunManifest.load(run_v03(backbone)) for backbone in BASELINES}


def with_gap(result: TaskResult) -> str:
    return f"{result.normalized:.3f}" + ("" if result.ood_gap is None else f" ({result.ood_gap:+.3f})")


def baselines() -> Rows:
    """Normalized scores, each with its OOD gap. This also draws docs/images/gap.png."""
    tasks = (f"--task={task}" for task in _GAP_TASKS)
    emma("report", *map(run_v03, _SMALL_BASELINES), "--figure=gap", *tasks, "-o", "docs/images/gap.png")
    scores = {name: manifest.scores for name, manifest in _runs().items() if manifest.scores}
    yield {"Task": "`ood_avg` [95% interval]"} | {
        n: with_interval(s.ood_avg, s.ood_avg_interval) for n, s in scores.items()
    }
    for task, title in TITLES.items():
        yield {"Task": title} | {name: with_gap(own.results[task]) for name, own in scores.items()}
    yield {"Task": "Mean gap of the first four tasks"} | {
        name: figure(fmean(own.results[task].ood_gap for task in _GAP_TASKS)) for name, own in scores.items()
    }
    yield {"Task": "Sim-to-real gap"} | {name: figure(own.sim_real_gap) for name, own in scores.items()}


def by_site() -> Rows:
    """Each task's metric, and its value on each held-out group."""
    runs = _runs()
    for task in (*TITLES, "E-ID-FP.day"):
        for backbone, manifest in runs.items():
            result = manifest.all_results[task]
            folds = result.folds if len(result.folds) > 1 else {}
            yield (
                {"Task": task, "Backbone": backbone, "Score": with_interval(result.score, result.interval)}
                | {fold: figure(score) for fold, score in folds.items()}
                | {
                    title: figure(result.extras[key])
                    for key, title in _EXTRAS.items()
                    if key in result.extras
                }
            )
        yield {"Task": task, "Backbone": "Floor", "Score": figure(result.floor)}


def by_snr() -> Rows:
    """iq-base's metric in those bins of 5 dB that hold at least 30 scenes."""
    rows = breakdowns.read(run_v03("iq-base")).to_pylist()
    cells = {
        (row["task"], int(row["value"])): row["score"]
        for row in rows
        if row["task"] in TITLES and row["by"] == "snr_db" and row["scenes"] >= 30
    }
    edges_db = sorted({edge for _, edge in cells})
    for task in TITLES:
        digits = 1 if task == TaskID.E_LOC_AOA else 2
        yield {"From SNR (dB)": task} | {
            str(edge): f"{cells[task, edge]:.{digits}f}" if (task, edge) in cells else "" for edge in edges_db
        }


def controls() -> Rows:
    """The normalized scores of the eight tasks. A control that fails ends the section."""
    table: dict[str, dict[str, str]] = {}
    for row in json.loads(emma("controls", "--data", release("mini-v0.3"), "--json")):
        if row["subject"] in TITLES:
            name = row["control"][0].upper() + row["control"][1:]
            table.setdefault(name, {})[row["subject"]] = figure(row["value"])
    for name, cells in table.items():
        yield {"Control": name} | {task.split("-")[-1]: cells[task] for task in TITLES if task in cells}


def packs() -> Rows:
    """The share of the power that the built-in packs keep. This also draws docs/images/sites.png."""
    found = {name: Pack.read(path) for name, path in built_in_sites().items()}
    plot_sites([found[f"{kind}-1"] for kind in KINDS], Path("docs/images/sites.png"))
    headers = [pack.header for pack in found.values()]
    for name, indoors in (("Outdoors", False), ("Indoors", True)):
        kept = [share for own in headers if (own.kind in _INDOORS) == indoors for share in own.power_kept]
        yield {"Sites": name, "Power kept": f"{min(kept):.1%} to {max(kept):.1%}"}


def strongest_paths() -> Rows:
    """The median share of a position's power that its strongest path carries, in the lowest band."""
    direct, blocked = {"Path": "Direct"}, {"Path": "Blocked"}
    for kind in KINDS:
        paths = Pack.read(built_in_sites()[f"{kind}-1"]).paths[0]
        powers, is_direct = 10 ** (paths.gain_cdb / 1000), paths.direct.any(axis=-1)
        shares = powers.max(axis=-1) / powers.sum(axis=-1)
        direct[kind], blocked[kind] = (f"{np.median(shares[rows]):.2f}" for rows in (is_direct, ~is_direct))
    return direct, blocked
