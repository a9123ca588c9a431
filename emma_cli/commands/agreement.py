"""`emma agreement`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emma_cli import options
from emma_cli.output import Destination, Table, p_value, with_interval

if TYPE_CHECKING:
    from emma.analysis.agreement import Agreement


@click.command("agreement", epilog=options.example("emma agreement synthetic/* real/* --plot agreement.pdf"))
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@click.option(
    "--task", "tasks", metavar="TASK", multiple=True, help="Only this task, or ood_avg. Repeatable."
)
@click.option("--scores", is_flag=True, help="List each backbone's two normalized scores instead.")
@options.plot("Also draw real against synthetic scores, as .pdf, .svg or .png.")
@options.tabular
def command(
    runs: tuple[Path, ...], tasks: tuple[str, ...], scores: bool, plot: Path | None, destination: Destination
) -> None:
    """Say whether synthetic scores rank backbones as real ones do.

    Give the runs of four or more backbones on one synthetic release and on imported ones, in any order. Each
    row has Kendall's tau for one task, with a 95% interval over the choice of backbones. Releases that share
    no task, such as v0.3 and air-1, are compared by ood_avg.
    """
    from emma.analysis.agreement import rank_agreement

    rows = rank_agreement(runs, tasks)
    if plot:
        from emma.analysis.plots.paper_figures import plot_agreement

        plot_agreement(rows, plot)
    records, readable = _scores(rows) if scores else (list(map(_record, rows)), list(map(_readable, rows)))
    destination.emit(Table.of(records), readable=Table.of(readable))


def _datasets(row: "Agreement") -> dict[str, Any]:
    return {"task": row.task, "real task": row.real_task, "real release": row.real_release}


def _keys(row: "Agreement") -> dict[str, Any]:
    return {name: getattr(row, name) for name in ("task", "real_task", "real_release", "real_release_hash")}


def _record(row: "Agreement") -> dict[str, Any]:
    low, high = row.interval or (None, None)
    figures = {"backbones": len(row.scores), "tau": row.tau, "low": low, "high": high, "p": row.p}
    return _keys(row) | figures | {"note": row.note}


def _readable(row: "Agreement") -> dict[str, Any]:
    cells = {
        "backbones": len(row.scores),
        "tau [95%]": with_interval(row.tau, row.interval),
        "p": p_value(row.p),
    }
    return _datasets(row) | cells | ({"note": row.note} if row.note else {})


def _scores(rows: "list[Agreement]") -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    records, readable = [], []
    for row in rows:
        for score in row.scores:
            record, cells = _keys(row) | asdict(score), _datasets(row) | {"backbone": score.backbone}
            for side in ("synthetic", "real"):
                interval = record.pop(f"{side}_interval")
                record[f"{side}_low"], record[f"{side}_high"] = interval or (None, None)
                cells[f"{side} [95%]"] = with_interval(record[side], interval)
            records.append(record)
            readable.append(cells)
    return records, readable
