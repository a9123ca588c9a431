"""Where some runs place the scenes of a position task, and how far off they are."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from emma.analysis.plots.figures import COLOURS, drawable, save_figure
from emma.analysis.sources import open_predictions
from emma.errors import UsageError
from emma.metrics.position import distances_m, points
from emma.scoring.scorer import out_of_fold
from emma.targets.position import PositionTarget

_MAX_LINES, _MAX_NAMED = 300, 10


def plot_positions(data: Path, runs: Sequence[Path], path: Path) -> None:
    """For each run and position task, a map seen from above, and the distances in each held-out group."""
    shown = []
    for run in runs:
        _, bundles = open_predictions(run, data)
        if not (own := [item for item in bundles if isinstance(item.frame.task.target, PositionTarget)]):
            raise UsageError(f"{run} predicts no position. To draw one scene, give its SCENE_ID.")
        shown += [(run, item) for item in own]
    figure = Figure(figsize=(11, 4.6 * len(shown)), layout="constrained")
    for (run, item), row in zip(shown, figure.subfigures(len(shown), squeeze=False).flat, strict=True):
        scenes, folds, cells = out_of_fold(item.frame, item.predictions)
        references = item.frame.task.references(scenes)
        row.suptitle(drawable(f"{item.frame.key}, as {run} predicts", 100, 1), parse_math=False)
        above, spread = row.subplots(1, 2)

        true, predicted = points(references).T[:2], points(cells).T[:2]
        some = np.random.default_rng(0).permutation(len(cells))[:_MAX_LINES]
        above.plot(*np.stack([true[:, some], predicted[:, some]], axis=1), color="gray", lw=0.4, alpha=0.5)
        above.plot(*predicted[:, some], ".", color=COLOURS[1], markersize=4, label="predicted")
        above.plot(*true[:, some], "o", color=COLOURS[0], markersize=4, label="true")
        above.set(title=f"{len(some):,} of {len(cells):,} scenes", xlabel="x (m)", ylabel="y (m)")
        above.set_aspect("equal", adjustable="datalim")
        above.legend()

        errors_m = distances_m(cells, references)
        for fold in (names := sorted(set(folds))):
            label = f"held out: {drawable(fold, 30, 1)}" if len(names) <= _MAX_NAMED else None
            spread.ecdf(errors_m[folds == fold], linewidth=1, label=label)
        spread.ecdf(errors_m, color="black", linewidth=2, label="all scenes")
        spread.set(title="Distance from the true place", xlabel="distance (m)", ylabel="share of scenes")
        spread.grid(alpha=0.3)
        for text in spread.legend(loc="lower right").get_texts():
            text.set_parse_math(False)
    save_figure(figure, path)
