"""A self-contained HTML page for runs or a board, or a paper's tables, figure or method."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from emma.analysis.board_results import read_board
from emma.analysis.latex_tables import latex_tables
from emma.analysis.method import describe_method
from emma.analysis.plots import FORMATS
from emma.analysis.results import Selection
from emma.analysis.run_results import read_runs
from emma.analysis.standings import Standings
from emma.errors import UsageError
from emma.files import StrPath
from emma.leaderboard import ledger
from emma.leaderboard.ranking import MOST_LISTED
from emma.leaderboard.store import LeaderboardStore
from emma.outputs import require_suffix, write_editable, write_output
from emma.text import as_latex


def standings_of(paths: Sequence[StrPath], chosen: Selection) -> Standings:
    if any((Path(path) / ledger.FILE).exists() for path in paths):
        raise UsageError("`emma leaderboard` shows a board's places. For its page, give -o page.html.")
    if replace(chosen, names=(), by_track=False) != Selection():
        raise UsageError("These options choose what a file holds. Name one with -o.")
    return Standings(read_runs(paths, chosen.names))


def write_report(paths: Sequence[StrPath], output: Path, chosen: Selection) -> None:
    """Write a report on one board, or on any number of runs, bundles or submissions.

    The name of `output` decides what it holds. For .tex that is tables; for .pdf, .svg and .png a figure; for
    .txt a paragraph of method; and otherwise an HTML page. A board gets only a page, which shows what its
    folder makes public.
    """
    kind = _kind(output, chosen)
    boards = [path for path in paths if (Path(path) / ledger.FILE).exists()]
    if not paths or (boards and len(paths) > 1):
        raise UsageError("A report is of one board, or of one or more runs.")
    if boards:
        if kind != "page" or chosen.names:
            raise UsageError(
                f"{boards[0]} is a board, for which this command writes only an HTML page, under its rows' "
                "own names. Give runs, or use `emma leaderboard --format latex`."
            )
        write_output(output, _board_page(LeaderboardStore(boards[0])).encode())
        return
    models = read_runs(paths, chosen.names)
    if chosen.figure:
        from emma.analysis.plots.paper_figures import write_figure

        write_figure(models, chosen.figure, output, chosen)
    elif kind == "method":
        text = describe_method(models)
        lines = map(as_latex, text.splitlines()) if output.suffix.lower() == ".tex" else text.splitlines()
        write_editable(output.parent, output.name, "".join(f"{line}\n" for line in lines).encode())
    elif kind == "tables":
        write_editable(
            output.parent, output.name, latex_tables(models, chosen.tasks, chosen.by_track).encode()
        )
    else:
        from emma.analysis.page import results_page

        for model in models:
            model.require_predictions()
        write_output(output, results_page(models).encode())


def _board_page(store: LeaderboardStore) -> str:
    from emma.analysis.page import results_page

    state = store.ledger.verify()
    results = read_board(store, state, store.rows(state, most_listed=MOST_LISTED), releases={})
    status = "closed" if state.secret else "open"
    ending = f"Its ledger has {len(state.records)} entries and ends in {state.entries[-1].hash}."
    return results_page(results, board_note=f"The board is {status}. {ending}")


def _kind(output: Path, chosen: Selection) -> str:
    suffix, figure, method = output.suffix.lower().lstrip("."), chosen.figure, chosen.method
    kind = "figure" if suffix in FORMATS else {"tex": "tables", "txt": "method"}.get(suffix, "page")
    if kind == "page":
        require_suffix(output, "HTML, LaTeX, text, PDF, SVG or PNG")
    if method and suffix not in ("tex", "txt"):
        raise UsageError(f"{output}: the method is written to a .txt or .tex file.")
    if kind == "figure" and not figure:
        from emma.analysis.plots.paper_figures import FIGURES

        raise UsageError(
            f"{output}: this command writes a figure under that name. Choose --figure {'|'.join(FIGURES)}."
        )
    if figure and kind != "figure":
        raise UsageError(f"{output}: a figure's name ends in .pdf, .svg or .png.")
    kind = "method" if method else kind
    for option, is_given, applies, place in (
        ("--task", chosen.tasks, kind in ("figure", "tables"), "tables and figures"),
        ("--by-track", chosen.by_track, kind == "tables" and not chosen.tasks, "tables without --task"),
        ("--head", chosen.heads, figure in ("shots", "layer"), "--figure shots and --figure layer"),
        ("--layer", chosen.layer, figure == "shots", "--figure shots"),
        ("--shots", chosen.shots, figure == "layer", "--figure layer"),
    ):
        if is_given and not applies:
            raise UsageError(f"{option} applies only to {place}.")
    return kind
