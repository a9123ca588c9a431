"""How tables, pages, queries and imports grow with the number of rows, runs or scenes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from benchmarks import measure
from benchmarks.evidence.store import FOLDER, emma
from benchmarks.sections import Rows
from crowds import many_rows, many_runs
from emma.leaderboard import create_submission

_RECIPE = """
extends: EMMA-LOC-mini
rfgen: {config: {samples: 256, environments: [indoor_office, urban_micro]}}
splits: {train: {start: 0, count: 120, stop: null}, dev: {start: 1000, count: 60, stop: null}}
"""


def _commands(board: Path, runs: Sequence[Path]) -> dict[str, tuple[tuple[object, ...], str]]:
    """By name, the arguments and the suffix of the output."""
    return {
        "leaderboard, text": (("leaderboard", board), "txt"),
        "leaderboard, CSV": (("leaderboard", board), "csv"),
        "leaderboard, JSON": (("leaderboard", board), "json"),
        "report of a board, HTML": (("report", board), "html"),
        "query of a board": (("query", "FROM leaderboard", board), "csv"),
        "report of runs, LaTeX": (("report", *runs), "tex"),
        "report of runs, HTML": (("report", *runs), "html"),
        "query of runs": (("query", "FROM scores", *runs), "csv"),
    }


def _small_bundles(folder: Path) -> tuple[Path, Path, Path]:
    """A release, a run on it, and the run's bundles."""
    recipe, data, run, bundles = (folder / own for own in ("r.yaml", *"abc"))
    recipe.write_text(_RECIPE)
    emma("generate", recipe, "-o", data)
    emma("eval", "--data", data, "--backbone", "classical", "-o", run)
    emma("write", run, "-o", bundles)
    return data, run, bundles


def board_scaling(counts: tuple[int, int] = (50, 500)) -> Rows:
    """Whole commands on an inbox of that many submissions, which all repeat one small run."""
    steps = {"check": "check", "update": "update", "update, with nothing new": "update"}
    times_s: dict[str, list[float]] = {step: [] for step in steps}
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        data, _, bundles = _small_bundles(Path(name))
        for count in counts:
            emma("board", "init", board := Path(name, str(count)), "--data", data)
            for number in map(str, range(count)):
                create_submission(bundles, board / "inbox" / number, name=number, submitter="me")
            for step, command in steps.items():
                times_s[step].append(measure.emma("board", command, board).wall_s)
    for step, own in times_s.items():
        cells = {f"{count} rows (s)": f"{time_s:.1f}" for count, time_s in zip(counts, own, strict=True)}
        yield {"`emma board`": step, **cells, "Ratio": f"{own[1] / own[0]:.1f}"}


def scaling(counts: tuple[int, int] = (500, 5000)) -> Rows:
    """Whole commands, on copies of one small run and of its row. No two rows are apart."""
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        folder = Path(name)
        (data, run, bundles), submission, board = _small_bundles(folder), folder / "d", folder / "e"
        emma(
            "submit",
            bundles,
            "--name=one",
            "--submitter=me",
            "-o",
            submission,
            "--data",
            data,
            "--board",
            board,
        )
        runs = many_runs(run, folder / "runs", counts[1])
        sizes = [_commands(many_rows(board, folder / str(count), count), runs[:count]) for count in counts]
        for command in sizes[0]:
            times_s, lengths = [], []
            for arguments, suffix in (size[command] for size in sizes):
                output = folder / f"output.{suffix}"
                times_s.append(measure.emma(*arguments, "-o", output).cpu_s)
                lengths.append(output.stat().st_size)
            yield {
                "Command": command,
                **{f"{count:,} (CPU s)": f"{own:.1f}" for count, own in zip(counts, times_s, strict=True)},
                "Time ratio": f"{times_s[1] / times_s[0]:.1f}",
                "Output ratio": f"{lengths[1] / lengths[0]:.1f}",
            }


def import_scaling(counts: tuple[int, int] = (5_000, 50_000)) -> Rows:
    """Whole imports of an HDF5 file of frames, of 3 antennas, 32 frames and 30 bins, with their positions."""
    rng, costs = np.random.default_rng(0), []
    block = rng.normal(size=(500, 3, 32, 60)).astype(np.float32).view(np.complex64)
    with tempfile.TemporaryDirectory(dir=FOLDER) as name:
        for count in counts:
            with h5py.File(path := Path(name, "set.h5"), "w") as file:
                file.update(xy=rng.uniform(0, 10, (count, 2)), day=np.arange(count) % 4)
                scenes = file.create_dataset("x", (count, *block.shape[1:]), block.dtype)
                for start in range(0, count, len(block)):
                    scenes[start : start + len(block)] = block[: count - start]
            options = (
                "--variable x --axes scene,antenna,frame,bin --column xy=xy --column group=day --locate xy"
            )
            costs.append(measure.emma("import", path, *options.split(), "-o", Path(name, str(count))))
    measures = {"Time (s)": [cost.wall_s for cost in costs], "Memory (MB)": [cost.peak_mb for cost in costs]}
    for title, own in measures.items():
        cells = {f"{count:,} scenes": f"{value:.1f}" for count, value in zip(counts, own, strict=True)}
        yield {"`emma import`": title, **cells, "Ratio": f"{own[1] / own[0]:.2f}"}
