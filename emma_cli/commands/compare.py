"""`emma compare`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emma_cli import options
from emma_cli.output import Destination, Table, p_value, with_interval

if TYPE_CHECKING:
    from emma.analysis.comparison import Comparison, Correction
    from emma.analysis.results import Result


@click.command(
    "compare",
    epilog=options.example("emma compare run-a run-b", "emma compare classical step-* --plot sweep.pdf"),
)
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN RUN...")
@options.data("Their release, if it has moved; for holdout runs, the vault.", required=False)
@click.option("--all-pairs", is_flag=True, help="Compare every two models, not each with the first.")
@click.option(
    "--correction",
    type=click.Choice(("holm", "none"), case_sensitive=False),
    help="For testing many rows at once. By default holm, or none for two runs.",
)
@options.plot("Also draw score against training step, as .pdf, .svg or .png.")
@options.tabular
def command(
    runs: tuple[Path, ...],
    data: Path | None,
    all_pairs: bool,
    correction: "Correction | None",
    plot: Path | None,
    destination: Destination,
) -> None:
    """Say whether models really differ, task by task.

    Differences are the second minus the first, with paired 95% intervals. Submissions can stand in for runs.
    Runs that differ only in head seed are one model, unless all do.
    """
    from emma.analysis.comparison import compare_many

    correction = correction or ("holm" if len(runs) > 2 else "none")
    rows = compare_many(runs, data, all_pairs=all_pairs, correction=correction)
    if plot:
        from emma.analysis.report import write_report

        write_report(runs, plot, figure="step")
    records = [_record(row, correction) for row in rows]
    is_one_pair = len({(id(row.first), id(row.second)) for row in rows}) == 1
    readable = [_readable(row, correction, is_one_pair) for row in rows]
    destination.emit(Table.of(records), readable=Table.of(readable))


def _record(row: "Comparison", correction: str) -> dict[str, Any]:
    record = asdict(row.difference)
    p = record.pop("p")
    record["low"], record["high"] = record.pop("interval") or (None, None)
    record |= {"p": p, "p_adjusted": row.p_adjusted, "correction": correction}
    for side, model, seeds in zip(("first", "second"), (row.first, row.second), row.seeds, strict=True):
        record |= {
            f"{side}_run": model.name,
            f"{side}_regime": model.setting.regime,
            f"{side}_seeds": len(seeds.by_seed) if seeds else len(model.paths),
            f"{side}_seed_mean": seeds.score if seeds else None,
            f"{side}_seed_sd": seeds.sd if seeds else None,
        }
    return record


def _score(value: float, seeds: "Result | None") -> str:
    text = with_interval(value, None)
    if not seeds or seeds.sd is None:
        return text
    spread = f"± {with_interval(seeds.sd, None)}"
    if math.isclose(seeds.score, value):
        return f"{text} {spread} ({len(seeds.by_seed)} seeds)"
    # A run keeps the predictions of only its first seed, and the test is of those.
    return f"{text} ({len(seeds.by_seed)} seeds: {with_interval(seeds.score, None)} {spread})"


def _readable(row: "Comparison", correction: str, is_one_pair: bool) -> dict[str, str]:
    own = row.difference
    first, second = _score(own.first, row.seeds[0]), _score(own.second, row.seeds[1])
    cells = {"task": own.task, f"first: {row.first.label}": first, f"second: {row.second.label}": second}
    if not is_one_pair:
        names = {"first": row.first.label, "second": row.second.label}
        cells = {**names, "task": own.task, "first's score": first, "second's score": second}
    cells["difference [95%]"] = with_interval(own.difference, own.interval)
    if correction == "holm":
        cells["p (Holm)"] = p_value(row.p_adjusted)
    return cells | {"verdict": own.verdict, "paired over": own.over}
