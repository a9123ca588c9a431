"""A self-contained HTML page for runs or a board, or a paper's tables, figure or method."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from emma import __version__
from emma.analysis import charts
from emma.analysis.latex_tables import latex_tables
from emma.analysis.method import describe_method
from emma.analysis.models import AVERAGE, EvaluatedModel, Summary, main_tasks, open_models
from emma.analysis.plots.figures import FORMATS
from emma.analysis.plots.paper_figures import FIGURES, Selection, write_figure
from emma.analysis.sim_and_real import Standing, side_by_side
from emma.analysis.templates import templates
from emma.errors import UsageError
from emma.files import StrPath
from emma.hashing import short
from emma.leaderboard import ledger, wording
from emma.leaderboard.ranking import MOST_LISTED
from emma.leaderboard.store import LeaderboardStore
from emma.outputs import require_suffix, write_editable, write_output
from emma.schemas.base import Interval
from emma.schemas.board import LeaderboardRow
from emma.schemas.run import Regime, is_imported
from emma.schemas.scores import TaskResult
from emma.text import as_latex


@dataclass(frozen=True)
class Entrant:
    """A run or a board's row, as far as the public may see it."""

    name: str
    track: str
    """The split and release. Only entrants on one track are compared."""
    scores: dict[str, tuple[float, Interval | None]]
    """Each task's score with its 95% interval, and `ood_avg` if no task is missing."""
    results: dict[str, TaskResult]
    """The details by task. Like `slices`, the breakdowns, they are empty while a board withholds them."""
    slices: list[dict[str, Any]]
    provenance: dict[str, str]
    row: LeaderboardRow | None = None
    gaps: dict[str, float] = field(default_factory=dict)
    """Each task's sim-to-real gap, in points."""
    regime: Regime = "frozen"
    """Each regime has a table of its own."""
    seeds: dict[str, Summary] = field(default_factory=dict)
    """The scores that are means over several head seeds."""
    main: frozenset[str] = frozenset()
    """The keys of its main results, which are charted even where they are not under the ranked axis."""
    notes: Sequence[str] = ()
    fingerprint: str | None = None
    """What a frozen backbone's entrants on different tracks share."""
    is_real: bool = False
    means: dict[str, float] = field(default_factory=dict)
    """By pillar, and for one antenna."""


def _from_model(model: EvaluatedModel) -> Entrant:
    model.require_predictions()
    run, means = model.run, [own.scores.means for own in model.runs if own.scores and own.scores.means]
    provenance = {
        "run": ", ".join(own.run_id for own in model.runs),
        "backbone": run.model_provenance,
        "fingerprint": run.backbone.fingerprint if run.backbone else "not stated",
        "pretrained on the generator": "yes" if model.is_pretrained_on_generator else "not stated",
        "data made by": ", ".join(run.generators),
        "regime": run.regime,
        "heads": run.regime == "frozen"
        and f"{run.fitting_recipe}, seed {', '.join(str(own.seed) for own in model.runs)}",
        "training step": run.training_step is not None and f"{run.training_step:,}",
        "parameters": run.parameters and f"{run.parameters:,}",
        "FLOPs per scene": run.flops_per_scene and f"{run.flops_per_scene:,}",
        "time per scene": run.seconds_per_scene and f"{run.seconds_per_scene * 1000:.3g} ms",
        "platform": ", ".join(f"{key} {value}" for key, value in run.platform.items()),
    }
    return Entrant(
        model.name,
        model.track + model.own_classes,
        {task: (summary.mean, summary.interval) for task, summary in model.scores.items()},
        model.results,
        model.slices,
        {key: str(value) for key, value in provenance.items() if value},
        gaps={task: result.real.gap for task, result in model.results.items() if result.real},
        regime=run.regime,
        seeds={task: summary for task, summary in model.scores.items() if summary.seeds > 1},
        main=frozenset(main_tasks([model])),
        fingerprint=run.backbone.pairing_key if run.backbone else None,
        is_real=model.is_real,
        means={name: fmean(own[name] for own in means) for name in means[0]} if means else {},
    )


def _from_board(store: LeaderboardStore) -> tuple[list[Entrant], str]:
    state, entrants = store.ledger.verify(), []
    rows = {row.submission_id: row for row in store.rows(state, most_listed=MOST_LISTED)}
    for row in rows.values():
        scores = {task: (value, row.task_intervals.get(task)) for task, value in row.task_scores.items()}
        if row.ood_avg is not None:
            scores = {"ood_avg": (row.ood_avg, row.ood_avg_interval), **scores}
        results = store.published_results(state, row)
        provenance = {
            "submission": row.submission_id,
            "submitter": row.submitter + (" (operator)" if row.operator else ""),
            "attempts": str(row.attempts),
            "fingerprint": row.backbone_fingerprint or "not stated",
            "pretrained on the generator": "yes" if row.pretrained_on_generator else "not stated",
            "data made by": ", ".join(row.generators),
            **({"input": row.input} if row.input else {}),
        }
        slices = store.published_breakdowns(state, row.submission_id)
        track = f"{row.split} split of {row.data_release_hash}"
        shown = scores, results, slices, provenance, row, row.sim_real_gaps, row.regime
        notes = wording.remarks(row, rows)
        paired = row.backbone_fingerprint if row.rank else None, is_imported(row.generators)
        entrants.append(
            Entrant(row.model, track, *shown, {}, frozenset(row.task_scores), notes, *paired, row.means)
        )
    status = "closed" if state.secret else "open"
    return (
        entrants,
        f"The board is {status}. Its ledger has {len(state.records)} entries "
        f"and ends in {state.entries[-1].hash}.",
    )


def write_report(
    paths: Sequence[StrPath],
    output: StrPath,
    *,
    figure: str | None = None,
    method: bool = False,
    names: Sequence[str] = (),
    chosen: Selection | None = None,
) -> None:
    """Write a report on one board, or on any number of runs, bundles or submissions.

    The name of `output` decides what it holds. For .tex that is tables; for .pdf, .svg and .png the `figure`,
    a key of `FIGURES`; for .txt, or .tex with `method`, a paragraph of method; and otherwise an HTML page.
    `names` are as for `open_models`, and `chosen` narrows a table or figure. A board gets only a page, which
    shows what its folder makes public.
    """
    chosen, output = chosen or Selection(), Path(output)
    kind = _kind(output, figure, method, chosen)
    boards = [path for path in paths if (Path(path) / ledger.FILE).exists()]
    if not paths or (boards and len(paths) > 1):
        raise UsageError("A report is of one board, or of one or more runs.")
    if boards:
        if kind != "page" or names:
            raise UsageError(
                f"{boards[0]} is a board, for which this command writes only an HTML page, under its rows' "
                "own names. Give runs, or use `emma leaderboard --format latex`."
            )
        write_output(output, _page(*_from_board(LeaderboardStore(boards[0])), is_board=True).encode())
        return
    models = open_models(paths, names)
    if figure:
        write_figure(models, figure, output, chosen)
    elif kind == "method":
        text = describe_method(models)
        lines = map(as_latex, text.splitlines()) if output.suffix.lower() == ".tex" else text.splitlines()
        write_editable(output.parent, output.name, "".join(f"{line}\n" for line in lines).encode())
    elif kind == "tables":
        write_editable(output.parent, output.name, latex_tables(models, chosen.tasks).encode())
    else:
        write_output(output, _page([_from_model(model) for model in models], "", is_board=False).encode())


def _kind(output: Path, figure: str | None, method: bool, chosen: Selection) -> str:
    suffix = output.suffix.lower().lstrip(".")
    kind = "figure" if suffix in FORMATS else {"tex": "tables", "txt": "method"}.get(suffix, "page")
    if kind == "page":
        require_suffix(output, "HTML, LaTeX, text, PDF, SVG or PNG")
    if method and suffix not in ("tex", "txt"):
        raise UsageError(f"{output}: the method is written to a .txt or .tex file.")
    if kind == "figure" and not figure:
        raise UsageError(
            f"{output}: this command writes a figure under that name. Choose --figure {'|'.join(FIGURES)}."
        )
    if figure and kind != "figure":
        raise UsageError(f"{output}: a figure's name ends in .pdf, .svg or .png.")
    kind = "method" if method else kind
    for option, is_given, applies, place in (
        ("--task", chosen.tasks, kind in ("figure", "tables"), "tables and figures"),
        ("--head", chosen.heads, figure in ("shots", "layer"), "--figure shots and --figure layer"),
        ("--layer", chosen.layer, figure == "shots", "--figure shots"),
        ("--shots", chosen.shots, figure == "layer", "--figure layer"),
    ):
        if is_given and not applies:
            raise UsageError(f"{option} applies only to {place}.")
    return kind


def _page(entrants: list[Entrant], note: str, is_board: bool) -> str:
    tracks: dict[str, list[Entrant]] = {}
    for entrant in entrants:
        tracks.setdefault(entrant.track, []).append(entrant)
    standings = [
        Standing(item.fingerprint, item.name, item.track, item.is_real, *item.scores[AVERAGE])
        for item in entrants
        if item.fingerprint and item.regime == "frozen" and AVERAGE in item.scores
    ]
    return (
        templates("emma.analysis")
        .get_template("report.html")
        .render(
            tracks=tracks,
            both=side_by_side(standings),
            main={task for entrant in entrants for task in entrant.main},
            note=note,
            is_board=is_board,
            version=__version__,
            charts=charts,
            wording=wording,
            short=short,
        )
    )
