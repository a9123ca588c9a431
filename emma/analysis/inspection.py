"""What a release holds, and what one of its scenes looks like."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emma.analysis.sources import open_predictions
from emma.datasets.dataset import EMMADataset
from emma.datasets.release import Release
from emma.errors import InvalidInputError
from emma.files import StrPath
from emma.schemas.release import GROUP_PREFIX, SceneManifest
from emma.scoring.breakdowns import SNR_STEP_DB, snr_bins
from emma.scoring.scorer import out_of_fold
from emma.targets import TARGETS

log = logging.getLogger(__name__)


def count_scenes(release: Release) -> list[dict[str, Any]]:
    """For each dataset, how many scenes of each split have each class, group and SNR.

    A record holds `dataset`, `by`, `value` and a count per split; SNRs are binned, in dB. A blind pack gives
    only its totals.
    """
    rows = []
    for entry in release.manifest.datasets:
        scenes = EMMADataset(release, entry.dataset_id, "all")
        columns = {"scenes": np.full(len(scenes), "all", object)}
        if not release.is_blind:
            for name in entry.labels:
                if kind := entry.label_type(name):
                    for cells in TARGETS[kind].slices(scenes.labels(name)).values():
                        columns[name] = cells
            columns |= {name: scenes.column(name) for name in ("group", "environment", "band", "receiver")}
            columns |= {axis: scenes.column(GROUP_PREFIX + axis) for axis in entry.axes}
            columns["snr_db"] = snr_bins(scenes)
        splits = {split.value: scenes.in_split(split) for split in scenes.splits}
        for by, cells in columns.items():
            counts = {split: Counter(cells[inside].tolist()) for split, inside in splits.items()}
            for value in sorted(set(cells.tolist()) - {None}, key=_numbers_in_order):
                shown = f"{value} to {value + SNR_STEP_DB}" if by == "snr_db" else value
                by_split = {split: own[value] for split, own in counts.items()}
                rows.append({"dataset": entry.dataset_id, "by": by, "value": shown, **by_split})
        for name in (name for name, missing in entry.unlabelled.items() if missing):
            cells = scenes.labels(name)
            by_split = {
                split: sum(cell is None for cell in cells[inside]) for split, inside in splits.items()
            }
            rows.append({"dataset": entry.dataset_id, "by": name, "value": "(unlabelled)", **by_split})
    return rows


def _numbers_in_order(value: Any) -> tuple[int, str]:
    return (int(value), "") if str(value).lstrip("-").isdecimal() else (0, value)


@dataclass(frozen=True)
class InspectedScene:
    """One scene with its metadata, its labels in readable form, and what some runs predicted for it."""

    scenes: EMMADataset
    """A view of this one scene."""
    manifest: SceneManifest
    labels: dict[str, Any]
    predictions: dict[str, dict[str, Any]]
    """By run, then by task: what the head that never saw this scene's group said."""


def inspect_scene(release: Release, scene_id: str, runs: Sequence[StrPath] = ()) -> InspectedScene:
    """One scene, with the predictions that the folders `runs` hold for it."""
    views = [EMMADataset(release, name, "all") for name in release.manifest.recipes]
    found = next(
        (view.select(view.scene_ids == scene_id) for view in views if scene_id in view.scene_ids), None
    )
    if found is None:
        raise InvalidInputError(
            f"{release.folder} has no scene '{scene_id}'. Its ids look like {views[0].scene_ids[-1]}."
        )
    manifest = found.scene_manifest(0)
    cells = {name: found.labels(name)[0] for name in found.entry.labels}
    labels = {
        name: cell and TARGETS[found.entry.label_type(name) or "class"].shown(cell)
        for name, cell in cells.items()
    }
    predictions: dict[str, dict[str, Any]] = {}
    for run in runs:
        own = predictions.setdefault(str(run), {})
        _, bundles = open_predictions(run, release.folder)
        for item in bundles:
            scenes, folds, chosen = out_of_fold(item.frame, item.predictions)
            inside, is_shared = scenes.scene_ids == scene_id, item.frame.protocol.shares_scenes
            for fold, cell in zip(folds[inside], chosen[inside].tolist(), strict=True):
                key = f"{item.frame.key} without {fold}" if is_shared else item.frame.key
                own[key] = item.frame.task.parsed(cell)
        if not own:
            log.warning(
                "%s has no prediction for %s: a run predicts only the scenes that it scores.", run, scene_id
            )
    return InspectedScene(found, manifest, labels, predictions)
