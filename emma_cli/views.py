"""How releases, runs, rows and receipts read on a terminal."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

import click

from emma.primitives import Track
from emma_cli.output import Receipt, Table, figure, say, show, with_interval

if TYPE_CHECKING:
    from emma.datasets.release import Release
    from emma.leaderboard.store import Posted
    from emma.schemas import LeaderboardRow, RunManifest
    from emma.schemas.scores import Scores
    from emma.scoring.probe_table import ProbeResult

NOT_MEASURED = "not measured"
_SIGNALS = {None: "samples", "iq": "samples of I/Q", "channel": "channel estimates"}

log = logging.getLogger("emma")


def print_table(records: list[dict[str, Any]]) -> None:
    click.echo(Table.of(records).as_terminal(sys.stdout.isatty()), nl=False)


def release_lines(release: "Release") -> list[str]:
    """A summary of `release`: its id and hash, each dataset's sizes and tasks, and what made it."""
    manifest = release.manifest
    suite = "" if release.name == manifest.release_id else f"  {release.name}"
    lines = [f"{manifest.release_id}  {manifest.content_hash}{suite}"]
    for entry in manifest.datasets:
        name = entry.dataset_id
        sizes = ", ".join(f"{part.count:,} {split}" for split, part in release.parts(name).items())
        tasks = " ".join(task for task, plan in manifest.tasks.items() if name in plan.dataset_ids)
        unit = _SIGNALS[entry.capture.signal if entry.capture else None]
        axes = entry.frames
        shape = f"{axes.frames} frames x {axes.bins} bins" if axes else f"{entry.samples} {unit}"
        lines.append(f"  {name}: {sizes}; {entry.num_rx} x {shape}; {tasks or 'no task'}")
    return [*lines, f"Made by {', '.join(release.generators)} with NumPy {manifest.numpy_version}."]


def show_run(run: "RunManifest", as_json: bool) -> None:
    """Print the scores of `run`, or its whole manifest if `as_json`. An unscored run gets one line."""
    from emma.analysis.words import metric_text
    from emma.recordings.catalog.declarations import seen_tasks
    from emma.schemas.pretraining import holds_seen
    from emma.schemas.run import origin_text
    from emma.schemas.scores import has_own_tracks, track_title

    if as_json or run.scores is None:
        tasks = ", ".join(run.prediction_bundle_hashes)
        show(run, as_json, f"{run.run_id}: predicted {tasks} on the holdout.")
        return
    results, sources = run.all_results, run.backbone.sources if run.backbone else None
    seen, tracks = seen_tasks(sources, [run], results), {key: own.track for key, own in results.items()}
    records = []
    for key, result in results.items():
        task, _, axis = key.rpartition(".")
        record = {
            "task": f"{task} by {axis.removeprefix('frequency_')}" if task in results else key,
            "metric": metric_text(key, result.metric) if result.catalogue_name else result.metric,
            "score [95%]": with_interval(result.score, result.interval) + seen_mark(key in seen),
            "worst fold": f"{with_interval(result.folds[result.worst_fold], None)} {result.worst_fold}",
            "in-distribution": with_interval(result.in_distribution, None),
            "normalized": figure(result.normalized),
        }
        records.append(record)
    print_table(records)
    say("")
    for task, result in results.items():
        if result.extras:
            say(f"{task}: " + ", ".join(f"{name} {figure(value)}" for name, value in result.extras.items()))
        if result.unranked:
            say(f"{task} is not in ood_avg: {result.unranked}.")
        if real := result.real:
            score = with_interval(real.score, real.interval)
            say(f"{task} on real captures: {score}, gap {real.gap:+.1f} points")
    for name, by_seed in run.seed_scores.items():
        mean, spread = figure(fmean(by_seed.values())), stdev(by_seed.values())
        say(f"{name} over {len(by_seed)} head seeds: mean {mean}, standard deviation {spread:.3f}")
    if has_own_tracks(run.scores.tracks, run.scores.complete):
        for track, own in run.scores.tracks.items():
            mark = seen_mark(holds_seen(seen, tracks, track))
            say(f"{track_title(track)} {with_interval(own.mean, own.interval)}{mark}")
    overall = seen_mark(holds_seen(seen, tracks, None))
    units = " and ".join(sorted({result.interval_over for result in results.values()}))
    if run.scores.by_archive:
        units += " for a task and over archives for a mean"
    say(
        f"{_average(run.scores)}{overall}   sim-to-real gap: {_gap(run.scores.sim_real_gap)}",
        f"Intervals are over {run.split} {units}, with these heads. Data {origin_text(run.generators)}.",
    )
    if run.scores.means:
        say("Means: " + ", ".join(f"{mean_title(name)} {figure(v)}" for name, v in run.scores.means.items()))
    say(f"Pretrained on: {', '.join(sources) if sources else 'not stated. Declare it with --pretrained-on'}.")
    for task, test in run.memorization.items():
        if test.memorized:
            say(
                f"The model has memorized the train labels of {task}: the held-out groups' train scenes "
                f"score {test.train:.3f}, and their dev scenes {test.dev:.3f} (p = {test.p:.2g})."
            )
    if seen:
        say(f"The model has seen {', '.join(seen)}, so it gets no rank overall or on such a task's track.")
    if run.quick:
        say("Quick look, unranked: these scores compare only with those of other quick runs.")


def show_probes(results: Sequence["ProbeResult"]) -> None:
    """Print the normalized scores in `results`, if there are any, with a column for each number of shots."""
    rows: dict[tuple[str, str, str], dict[str, list[float]]] = {}
    for item in results:
        column = f"{item.shots}-shot" if item.shots else "all labels"
        rows.setdefault((item.task, item.head, item.layer), {}).setdefault(column, []).append(item.normalized)
    records = []
    for (task, head, layer), cells in rows.items():
        records.append({"task": task, "head": head, "layer": layer})
        for column, draws in cells.items():
            records[-1][column] = figure(fmean(draws)) + (f" ({stdev(draws):.3f})" if len(draws) > 1 else "")
    if records:
        has_repeats = any(item.repeat for item in results)
        say("Probes, normalized" + (": mean (standard deviation) over the draws" if has_repeats else ""))
        print_table(records)


def show_cost(run: "RunManifest") -> None:
    """Print on stderr what `run` recorded of its model's cost. The time would make stdout differ each run."""
    parts = [f"{run.parameters:,} parameters"] if run.parameters else []
    if run.flops_per_scene:
        parts.append(f"{float(f'{run.flops_per_scene / 1e6:.3g}'):,g} MFLOPs per scene")
    if run.seconds_per_scene:
        parts.append(f"{run.seconds_per_scene * 1e3:,.3g} ms per scene")
    log.info("The model takes %s.", ", ".join(parts))


def show_place(folder: Path, run: "RunManifest") -> None:
    """Print where the `run` in `folder` stands among the references, if its suite has any."""
    from emma.analysis.standings import Standings, with_references

    if run.scores and len(models := with_references(folder, run)) > 1:
        say("", *str(Standings(models)).splitlines())


def seen_mark(is_seen: bool) -> str:
    return " (seen)" if is_seen else ""


def mean_title(name: str) -> str:
    return name.replace("_", " ")


def _average(scores: "Scores") -> str:
    if scores.complete:
        return f"ood_avg {with_interval(scores.ood_avg, scores.ood_avg_interval)}"
    if {result.track for result in scores.results.values()} == scores.tracks.keys():
        return "no ood_avg, which needs all tracks"
    mean = with_interval(scores.partial_avg, scores.partial_avg_interval)
    return f"mean of these tasks (ood_avg needs all) {mean}"


def _gap(points: float | None) -> str:
    return NOT_MEASURED if points is None else f"{points:+.1f}"


def _track_cells(row: "LeaderboardRow") -> dict[str, str]:
    from emma.leaderboard.wording import place_text, shown_tracks
    from emma.schemas.scores import track_title

    cells = {}
    for track, own in shown_tracks(row).items():
        mean = with_interval(own.mean, own.interval, as_stored=row.rounded)
        cells[track_title(track)] = f"{mean}, {place_text(own)}"
    return cells


def standing(row: "LeaderboardRow", track: Track | None = None) -> dict[str, str]:
    """The cells of `row` in a leaderboard or in that of a `track`, by heading, apart from those of tasks."""
    from emma.leaderboard import wording

    means = {
        "ood_avg [95%]": with_interval(row.ood_avg, row.ood_avg_interval, as_stored=row.rounded),
        **_track_cells(row),
        **{mean_title(name): with_interval(v, None, as_stored=row.rounded) for name, v in row.means.items()},
    }
    if track:
        own = row.tracks[track]
        means = {f"{track} track [95%]": with_interval(own.mean, own.interval, as_stored=row.rounded)}
    details = [f"input {row.input}"] if row.input else []
    if row.attempts > 1:
        details.append(f"{row.attempts} attempts")
    return {
        "rank": str(row.rank or "unranked"),
        "model": row.model,
        "submitter": row.submitter,
        **means,
        "not apart from": ", ".join(map(str, row.not_apart_from)),
        "sim-to-real gap": _gap(row.sim_real_gap),
        "checks": "; ".join(wording.checks(row)),
        "notes": "; ".join([*wording.cautions(row, track), *details]),
    }


def task_column(task: str) -> str:
    """The heading of `task` in a leaderboard.

    A recipe may name a task like one of the table's other columns; such a name gets the prefix `task:`.
    """
    from emma.schemas import LeaderboardRow

    is_taken = task in LeaderboardRow.model_fields or task in ("checks", "notes", "track", "partial")
    return f"task:{task}" if is_taken or task.endswith(("_low", "_high")) else task


def task_cells(row: "LeaderboardRow", track: Track | None = None) -> dict[str, str]:
    """The score and interval of `row` on each task, as text by heading."""
    return {
        task_column(task): with_interval(value, row.task_intervals.get(task), as_stored=row.rounded)
        + (" (partial)" if task in row.missing_folds else "")
        + seen_mark(task in row.seen)
        for task, value in row.task_scores.items()
        if task in row.tasks_on(track)
    }


def show_posted(posted: "Posted", receipt: Receipt) -> None:
    from emma.leaderboard.wording import partial_text, standing_notes

    row = posted.row
    mean = with_interval(row.ood_avg, row.ood_avg_interval, as_stored=row.rounded)
    average = f"ood_avg {mean}" if row.complete else "no ood_avg, which needs all tasks"
    place = f"rank {row.rank}" if row.rank else "withdrawn" if row.withdrawn else "unranked"
    if row.tracks and not (row.rank or row.withdrawn):
        place += " overall"
    if row.regime != "frozen":
        place += f" among {row.regime} models"
    receipt.show(
        posted.receipt,
        {"submission_id": row.submission_id, "is_new": posted.is_new, "row": row},
        f"{row.submission_id} {'is on the board' if posted.is_new else 'was already on the board'}: "
        f"{place}, {partial_text(row) if row.partial else average}",
        *(f"  {note}" for note in standing_notes(row)),
        *(f"  {name}  {text}" for name, text in (_track_cells(row) | task_cells(row)).items()),
    )
