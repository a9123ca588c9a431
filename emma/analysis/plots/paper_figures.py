"""A paper's figures: score against shots, layer, SNR, size and step, the gap, and rank agreement."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING

from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emma.analysis.plots import figures
from emma.analysis.plots.figures import Panel, Point, XAxis, drawable, look, new_figure, save_figure
from emma.analysis.results import Model, Results, Selection, grouped
from emma.analysis.words import task_title
from emma.errors import InvalidInputError, UsageError, suggest
from emma.files import StrPath
from emma.metrics import METRICS
from emma.schemas.built_in import built_in_spec
from emma.schemas.task import task_of
from emma.scoring.probe_table import ProbeResult

if TYPE_CHECKING:
    from emma.analysis.agreement import Agreement

log = logging.getLogger(__name__)

MAX_PANELS = 12
_ONLY_LAYER = "output"
_NORMALIZED = "normalized score ↑"
_GAP_ROW_IN = 0.085
_Points = dict[Model, list[Point]]


def _measure(models: Results, task: str) -> str:
    if details := models.details(task):
        return f"{details.metric} {'↑' if details.ceiling > details.floor else '↓'}"
    spec = built_in_spec(task_of(task))
    if metric := spec and METRICS.get(spec.metric_id):
        return f"{metric.name} {'↑' if metric.higher_is_better else '↓'}"
    return _NORMALIZED  # A run of probes alone does not record the metric of a declared task.


def _shown_tasks(points: _Points, chosen: Selection, lack: str) -> list[str]:
    """The tasks to draw. A model without a point on any is said to `lack` something."""
    models = Results(points)
    having = dict.fromkeys(point.task for own in points.values() for point in own)
    if not having:
        raise InvalidInputError(f"There is nothing to draw: each of these runs {lack}.")
    in_order = [task for task in dict.fromkeys([*models.columns, *having]) if task in having]
    shown = models.choose(chosen.tasks, among=in_order, also=[row.task for m in models for row in m.probes])
    for model, own in points.items():
        if not any(point.task in shown for point in own):
            log.warning("%s is left out: for these tasks, it %s.", model.address, lack)
    return shown


def _draw(points: _Points, chosen: Selection, x_axis: XAxis, lack: str = "holds no scores") -> Figure:
    models, shown, panels = Results(points), _shown_tasks(points, chosen, lack), []
    if len(shown) > MAX_PANELS:
        raise UsageError(f"A figure holds {MAX_PANELS} tasks, not {len(shown)}. Choose some with --task.")
    for task in shown:
        drawn = [(model, point) for model, own in points.items() for point in own if point.task == task]
        stated = [(model.address, model.details[task]) for model, _ in drawn if task in model.details]
        paths = list({(own.metric, own.floor, own.ceiling): path for path, own in stated}.values())
        if len(paths) > 1:
            raise UsageError(
                f"{paths[0]} and {paths[1]} score {task} by different measures, so they cannot share a "
                "panel. Draw a figure for each, or choose other tasks with --task."
            )
        curves = grouped((point for _, point in drawn), lambda point: point.curve)
        curves = {label: sorted(own, key=lambda point: point.x or 0) for label, own in curves.items()}
        panels.append(Panel(models.title(task), _measure(models, task), curves))
    return figures.draw_panels(panels, x_axis)


def _label(model: Model, task: str) -> str:
    return f"{model.label}, some folds" if model.results[task].shortfall else model.label


def _scores_at(model: Model, x: float | None) -> list[Point]:
    """The ranked scores of `model` at `x`, or with None as levels across the panels."""
    points = []
    for task, own in model.results.items():
        curve = model.label if x is None else _label(model, task)
        points.append(Point(task, curve, x, own.score, bar=own.interval, note=own.shortfall))
    return points


def _probes(models: Results, chosen: Selection) -> tuple[dict[Model, list[ProbeResult]], str]:
    """Each model's probes under the chosen heads, and words for those heads."""
    rows = [row for model in models for row in model.probes]
    for option, known, asked in (
        ("head", {row.head for row in rows}, chosen.heads),
        ("layer", {row.layer for row in rows}, [chosen.layer] if chosen.layer else []),
    ):
        if rows and (unknown := [name for name in asked if name not in known]):
            raise UsageError(
                f"No run was probed with the {option} '{unknown[0]}'. {suggest(unknown[0], known)}"
            )
    probes = {m: [row for row in m.probes if not chosen.heads or row.head in chosen.heads] for m in models}
    return probes, f" by {' or '.join(chosen.heads)} heads" if chosen.heads else ""


def _probe_points(
    models: Results, name: str, placed: Iterable[tuple[float | None, ProbeResult]]
) -> list[Point]:
    """For each task, head and place, the mean over the draws, with their standard deviation."""
    points = []
    for (task, head, x), draws in grouped(placed, lambda item: (item[1].task, item[1].head, item[0])).items():
        is_normalized = _measure(models, task) == _NORMALIZED
        values = [row.normalized if is_normalized else row.score for _, row in draws]
        mean, spread = fmean(values), stdev(values) if len(values) > 1 else 0
        points.append(Point(task, f"{name}, {head}", x, mean, bar=(mean - spread, mean + spread)))
    return points


def _at_layer(model: Model, layer: str) -> str:
    return model.name if layer == _ONLY_LAYER else f"{model.name} at {layer}"


def _shots_figure(models: Results, chosen: Selection) -> Figure:
    probes, which = _probes(models, chosen)
    for model, own in probes.items():
        if own:
            ranked = model.run.backbone.rank_layer if model.run.backbone else None
            layer = chosen.layer or (ranked if ranked in model.layers else model.layers[-1])
            probes[model] = [row for row in own if row.layer == layer]
    which += f" at the layer '{chosen.layer}'" if chosen.layer else ""
    rows = [row for own in probes.values() for row in own]
    layers, tasks = {row.layer for row in rows}, {row.task for row in rows}
    ticks = {float(count): str(count) for count in sorted({row.shots for row in rows if row.shots})}
    if not ticks:
        raise InvalidInputError(
            f"Each of these runs has no few-shot probes{which}. Run `emma eval` with --shots 1,5,25."
        )
    everything = max(ticks) * max(3, (max(ticks) / min(ticks)) ** 0.35)
    if any(row.shots is None for row in rows):
        ticks[everything] = "all"
    points = {}
    for model, own in probes.items():
        if model.setting.regime == "frozen":
            name = _at_layer(model, own[0].layer) if own and len(layers) > 1 else model.name
            points[model] = _probe_points(models, name, [(row.shots or everything, row) for row in own])
        else:
            points[model] = [level for level in _scores_at(model, None) if level.task in tasks]
    is_shared = len(layers) == 1 and _ONLY_LAYER not in layers
    title = f"shots (layer {drawable(min(layers), 30, 1)})" if is_shared else "shots"
    return _draw(points, chosen, XAxis(title, "log", ticks, detached=everything), f"has no probes{which}")


def _layer_figure(models: Results, chosen: Selection) -> Figure:
    probes, which = _probes(models, chosen)
    if not (deep := [model for model in models if len(model.layers) > 1]):
        raise InvalidInputError(
            "None of these runs has probes of two layers. Run `emma eval` with --layer all."
        )
    counts = {row.shots for model in deep for row in probes[model]}
    shots = chosen.shots or max(counts, key=lambda count: count or math.inf, default=None)
    tasks = {row.task for model in deep for row in probes[model] if row.shots == shots}
    longest = max((model.layers for model in deep), key=len)
    # A model that was probed at only some of another's layers has them at the same places.
    is_named = all(model.layers == [name for name in longest if name in model.layers] for model in deep)
    stem = longest[0].rpartition(".")[0] + "."  # Such as `encoder.`, which may tell no layer apart.
    stem = stem if all(name.startswith(stem) for name in longest) else ""
    ticks = {float(x): name.removeprefix(stem) if is_named else str(x) for x, name in enumerate(longest, 1)}
    points = {}
    for model, own in probes.items():
        rows = [row for row in own if row.shots == shots and row.task in tasks]
        order = longest if is_named else model.layers
        if len(model.layers) == 1:
            points[model] = _probe_points(models, _at_layer(model, *model.layers), [(None, r) for r in rows])
        else:
            points[model] = _probe_points(models, model.name, [(order.index(r.layer) + 1, r) for r in rows])
    labels = f"{shots} shots" if shots else "all labels"
    x_axis = XAxis(f"layer (heads fitted with {labels})", ticks=ticks)
    return _draw(points, chosen, x_axis, f"has no probes{which} with {labels}")


def _snr_figure(models: Results, chosen: Selection) -> Figure:
    points = {
        model: [
            Point(task, _label(model, task), *xy) for task in model.results for xy in model.against_snr(task)
        ]
        for model in models
    }
    return _draw(points, chosen, XAxis("SNR (dB)"), "holds no scores by SNR")


def _size_figure(models: Results, chosen: Selection) -> Figure:
    sizes = [size for model in models if (size := model.run.parameters)]
    if not sizes:
        raise InvalidInputError(
            "None of these runs records a number of parameters. `emma eval` counts those of a torch module."
        )
    decades = range(math.floor(math.log10(min(sizes))), math.ceil(math.log10(max(sizes))) + 1)
    ticks = {10.0**power: f"{10 ** (power % 3)}{' kMBTP'[power // 3]}".strip() for power in decades}
    points = {model: _scores_at(model, model.run.parameters or None) for model in models}
    return _draw(points, chosen, XAxis("parameters", "log", ticks))


def _step_figure(models: Results, chosen: Selection) -> Figure:
    if len({model.run.training_step for model in models} - {None}) < 2:
        raise InvalidInputError(
            "These runs do not state two training steps. Give each checkpoint's to `emma eval` as --step N."
        )
    # The checkpoints of one training make one curve. Names that repeat were given to say which those are.
    if len({model.label for model in models}) == len(models):
        models = Results(m if m.run.training_step is None else replace(m, name=m.variant) for m in models)
    for first, *others in grouped(models, lambda model: (model.label, model.run.training_step)).values():
        if others:
            raise UsageError(
                f"{first.address} and {others[0].address} would be the same point of one curve. "
                "Use `emma report --figure step`, and give the runs of each training the same --name."
            )
    points = {model: _scores_at(model, model.run.training_step) for model in models}
    return _draw(points, chosen, XAxis("training step"))


def _gap_figure(models: Results, chosen: Selection) -> Figure:
    """For each task, a line per model from its score on seen groups, `x`, to its held-out one, `y`."""
    points = {
        model: [
            Point(task, model.label, x=own.normalized + own.ood_gap, y=own.normalized)
            for task, own in model.details.items()
            if own.ood_gap is not None
        ]
        for model in models
    }
    lack = "has no in-distribution score, which needs two folds whose heads each predict every scene"
    shown = _shown_tasks(points, chosen, lack)
    drawn = [lines for own in points.values() if (lines := [line for line in own if line.task in shown])]
    slots, legend = len(drawn) + 1, [(lines[0].curve, look(index)) for index, lines in enumerate(drawn)]
    figure = new_figure(0.6 + max(_GAP_ROW_IN * slots, 0.3) * len(shown), legend)
    axes = figure.subplots()
    for index, lines in enumerate(drawn):
        for line in lines:
            y = shown.index(line.task) - 0.5 + (index + 1) / slots
            axes.plot(
                [line.x or 0, line.y], [y, y], **look(index), markevery=[0], mfc="white", mew=0.7, ms=4.5
            )
            axes.plot([line.y], [y], **look(index), mew=0)
    for row in range(0, len(shown), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    axes.set_yticks(range(len(shown)), [drawable(models.title(task), 14, 3) for task in shown])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel="normalized score ↑\n○ seen     ● held out")
    axes.tick_params(left=False)
    axes.grid(axis="x")
    return figure


FIGURES = {
    "shots": _shots_figure,
    "layer": _layer_figure,
    "snr": _snr_figure,
    "size": _size_figure,
    "gap": _gap_figure,
    "step": _step_figure,
}


def write_figure(models: Results, kind: str, output: StrPath, chosen: Selection) -> None:
    """Draw one of `FIGURES` to a .pdf, .svg or .png file."""
    if other := next((model for model in models if model.setting.scenes != models[0].setting.scenes), None):
        raise UsageError(
            f"{models[0].address} and {other.address} are on different releases or splits, "
            "so their scores cannot share a figure. Draw one for each."
        )
    for model in models:
        if kind not in ("shots", "layer") or not model.runs:
            model.require_scores()
    with style.context(figures.PAPER_STYLE, after_reset=True):
        save_figure(FIGURES[kind](models, chosen), Path(output), figures.DOTS_PER_INCH)


def plot_agreement(rows: Sequence["Agreement"], output: StrPath, titles: Sequence[str] = ()) -> None:
    """Draw real against synthetic scores, in a panel for each row, by default under its task and release."""
    if not 0 < len(rows) <= MAX_PANELS:
        raise UsageError(
            f"A figure holds 1 to {MAX_PANELS} panels, not {len(rows)}. Give the runs of fewer real "
            "releases, or choose tasks with --task."
        )
    titles = titles or [
        f"{task_title(row.task)} against {row.real_task.partition('@')[2] or row.real_release}"
        for row in rows
    ]
    names = {score.fingerprint: score.backbone for row in rows for score in row.scores}
    columns = min(len(rows), 2)
    lines = math.ceil(len(rows) / columns)
    with style.context(figures.PAPER_STYLE, after_reset=True):
        legend = [(name, look(index) | {"linestyle": ""}) for index, name in enumerate(names.values())]
        figure = new_figure(2.8 if columns == 1 else 0.2 + 1.65 * lines, legend)
        for number, (row, title) in enumerate(zip(rows, titles, strict=True), start=1):
            axes = figure.add_subplot(lines, columns, number)
            _draw_agreement(axes, row, list(names))
            ends = ", ".join(f"{end:z.2f}" for end in row.interval or ())
            tau = "no τ" if row.tau is None else f"τ = {row.tau:z.2f} [{ends}]"
            axes.set_title(f"{drawable(title, 52 // columns, 3)}\n{tau}", fontsize=6.5)
        figure.supxlabel("normalized score on synthetic scenes")
        figure.supylabel("normalized score on real recordings")
        save_figure(figure, Path(output), figures.DOTS_PER_INCH)


def _draw_agreement(axes: Axes, row: "Agreement", fingerprints: list[str]) -> None:
    for score in row.scores:
        own = look(fingerprints.index(score.fingerprint))
        bar = {"color": own["color"], "linewidth": 0.6, "alpha": 0.6}
        if score.synthetic_interval:
            axes.plot(score.synthetic_interval, [score.real] * 2, **bar)
        if score.real_interval:
            axes.plot([score.synthetic] * 2, score.real_interval, **bar)
        axes.plot(score.synthetic, score.real, markersize=3.5, zorder=3, **own)
    axes.grid()
    axes.margins(0.08)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 4, 5, 10]))
