"""`emma import`."""

from typing import Any

import click

from emma_cli import options
from emma_cli.output import show
from emma_cli.progress import progress
from emma_cli.views import release_lines


def _columns(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        name, _, place = pair.partition("=")
        if not (name and place) or name in columns:
            raise click.BadParameter(f"'{pair}': name each column once, with its array, as in modulation=Y.")
        columns[name] = place
    return columns


@click.command(
    "import",
    epilog=options.example(
        "emma import captures/index.csv --task E-ID-AMC --window 1024 --squelch 6 -o real",
        "emma import captures/index.csv --classify vendor --regress range_m --hold-out day --window 1024 "
        "-o own",
        "emma import set.h5 --variable X --column modulation=Y --column group=Z --classify modulation "
        "--window 1024 -o published",
        "emma import set.npz --variable x --axes scene,antenna,frame,bin --column xy=xy --column group=day "
        "--locate xy -o frames",
        "emma import captures --unlabelled --window 4096 -o pool",
    ),
)
@click.argument("index", type=options.PATH, metavar="INDEX.csv")
@click.option("--unlabelled", is_flag=True, help="Make scenes to pretrain on, with no labels or groups.")
@click.option(
    "--task",
    "tasks",
    type=options.TASK,
    multiple=True,
    help="A built-in or installed task whose labels to read. Repeatable.",
)
@click.option(
    "--classify", metavar="COLUMN", multiple=True, help="Make a task of a column of classes. Repeatable."
)
@click.option(
    "--regress", metavar="COLUMN", multiple=True, help="Make a task of a column of numbers. Repeatable."
)
@click.option(
    "--locate",
    metavar="COLUMN",
    multiple=True,
    help="Make a task of a column of positions, or of one column for each coordinate, as in x,y. Repeatable.",
)
@click.option("--detect", is_flag=True, help="Make a task of the boxes in SigMF annotations.")
@click.option(
    "--novelty",
    metavar="COLUMN",
    multiple=True,
    help="Make a task of flagging this column's classes as new. Repeatable.",
)
@click.option(
    "--hold-out",
    metavar="COLUMN",
    multiple=True,
    help="The column of groups, in place of group. Repeatable; the first is ranked.",
)
@click.option(
    "--window",
    type=click.IntRange(1),
    metavar="N",
    help="Samples or frames per scene. Without it, an array's scenes stay whole.",
)
@click.option(
    "--squelch",
    "squelch_db",
    type=float,
    metavar="DB",
    help="Keep windows this far above a file's tenth-percentile power.",
)
@click.option("--name", help="The dataset's id; the index's folder name by default.")
@click.option("--annotations", is_flag=True, help="Cut windows from SigMF annotations only.")
@click.option(
    "--datatype",
    help="For raw files whose names do not say: cu8, cs8, cs16, cf32, sc16q11 or SigMF's. "
    "For Wi-Fi logs: intel5300, atheros, nexmon or esp32.",
)
@click.option("--packets", metavar="WORDS", help="For Wi-Fi logs of mixed packets: those to keep, as in 3x2.")
@click.option("--variable", help="For MATLAB, HDF5 and .npz files: the array of samples.")
@click.option(
    "--column",
    "columns",
    metavar="COLUMN=ARRAY",
    multiple=True,
    callback=_columns,
    help="Fill a column, row by row, from a variable, array or CSV beside the samples. Repeatable.",
)
@click.option(
    "--axes",
    help="For arrays and raw files: their axes in order, from scene, antenna, sample and iq, or "
    "with frame and bin in place of sample. "
    "A raw file needs its number of antennas, as in sample,antenna=2,iq.",
)
@click.option("--bins", type=click.Choice(["subcarrier", "delay", "range"]), help="What a frame's bins are.")
@click.option("--bin-spacing", type=float, metavar="STEP", help="From bin to bin, in Hz, seconds or metres.")
@click.option("--frame-rate", "frame_rate_hz", type=float, metavar="HZ", help="Frames per second.")
@click.option("--detrend-phase", is_flag=True, help="Remove each frame's phase and timing offset.")
@click.option(
    "--spacing", type=float, metavar="WAVELENGTHS", help="The distance between neighbouring antennas."
)
@click.option(
    "--geometry",
    type=click.Choice(["linear", "circular", "rectangular"]),
    help="With --spacing; linear by default.",
)
@click.option("--rows", type=int, metavar="N", help="With --geometry rectangular.")
@click.option(
    "--fitting-recipe", default="heads-2", metavar="NAME", help="How heads are fitted; heads-2 by default."
)
@options.output("The release's folder.", "DATA")
@options.as_json
def command(
    spacing: float | None, geometry: str | None, rows: int | None, as_json: bool, **arguments: Any
) -> None:
    """Make a release from real recordings.

    The index has one line per recording, with the columns path, group and each task's label.
    With --column, a NumPy, MATLAB or HDF5 file may stand in its place, and with --unlabelled a folder.
    """
    from emma.recordings import import_captures

    if spacing is None and (geometry, rows) != (None, None):
        raise click.UsageError("--geometry and --rows go with --spacing.")
    stated = {"geometry": geometry, "rows": rows, "spacing_wavelengths": spacing}
    array = {name: value for name, value in stated.items() if value is not None} or None
    release = import_captures(array=array, progress=progress, **arguments)
    show(release.manifest, as_json, *release_lines(release))
