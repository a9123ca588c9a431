"""`emma controls`."""

from dataclasses import asdict
from pathlib import Path

import click

from emma_cli import garbage, options
from emma_cli.output import Destination, Table, figure
from emma_cli.progress import progress


@click.command("controls", epilog=options.example("emma controls --data data"))
@options.data()
@click.option(
    "--backbone",
    default="classical",
    metavar="B",
    shell_complete=options.complete_backbone,
    help="The capable model that some controls blind; classical by default.",
)
@options.jobs
@options.tabular
def command(data: Path, backbone: str, jobs: int | None, destination: Destination) -> None:
    """Check that a release's tasks measure what they claim.

    Values are normalized scores, which a null control must keep within 0.05 of the floor plus its
    sampling error. A failure exits 3.
    """
    from emma.analysis.controls import run_controls
    from emma.errors import InvalidInputError

    garbage.collect_as_usual()
    results = run_controls(data, backbone=backbone, jobs=jobs, progress=progress)
    records = [asdict(result) for result in results]
    shown = [
        record | {key: figure(record[key]) for key in ("value", "limit") if not isinstance(record[key], int)}
        for record in records
    ]
    destination.emit(Table.of(records), readable=Table.of(shown))
    if failed := [f"{result.control} ({result.subject})" for result in results if result.status == "FAIL"]:
        raise InvalidInputError(f"{data} fails these controls: {', '.join(failed)}.")
