"""Null experiments that a sound dataset passes: each removes what a task claims to measure."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emma.analysis import control_features
from emma.backbones.cache import scratch_folder
from emma.backbones.encoding import BATCH_SIZE, Encoder
from emma.backbones.loading import load_backbone
from emma.backbones.spec import BackboneSource
from emma.datasets.dataset import Data, open_data
from emma.datasets.generation import generate
from emma.datasets.generator import load_generator
from emma.datasets.release import Release
from emma.datasets.shards import LABEL_PREFIX
from emma.datasets.sites import stored_in
from emma.harness.evaluation import require_public
from emma.harness.folds import Experiment, fit_folds, without_unfit_twins
from emma.hashing import derive_seed
from emma.metrics.base import Array
from emma.parallel import Pool, Progress, silent
from emma.primitives import Split
from emma.schemas.recipe import DatasetRecipe
from emma.schemas.task import task_of
from emma.scoring.frame import ScoredScenes
from emma.scoring.scorer import Scored, score

MARGIN = 0.05
"""How far above the floor a null control may score, normalized, beyond its sampling error."""
STANDARD_ERRORS = 2.5
SHORTCUT = "offset and level alone"

_FEATURES = control_features.__name__
"""Workers build a backbone from its name."""


@dataclass(frozen=True)
class ControlResult:
    """How one control came out on its subject, which is usually a task."""

    control: str
    subject: str
    value: float | None
    """A normalized score, 0 at the floor and 1 if perfect; for repeated I/Q, a count. None if skipped."""
    limit: float | None = None
    """The highest value that passes."""
    status: str = "report"
    """`pass`, `FAIL`, `report` for a figure without a limit, or `skipped`."""


class _Shuffled(Release):
    """A release whose labels are dealt to other scenes, within each split."""

    def columns(self, dataset_id: str, split: Split, names: Sequence[str]) -> list[Array]:
        stream = np.random.default_rng(derive_seed("shuffle", dataset_id, split))
        order = stream.permutation(self.part(dataset_id, split).count)
        cells = super().columns(dataset_id, split, names)
        return [
            column[order] if name.startswith(LABEL_PREFIX) else column
            for name, column in zip(names, cells, strict=True)
        ]


def run_controls(
    data: Data, *, backbone: str = "classical", jobs: int | None = None, progress: Progress = silent
) -> list[ControlResult]:
    """Run every control that applies to a public release, on its DEV split. A failure is a result.

    `backbone` is the capable model that the shuffled, one-antenna and ideal-transmitter controls use,
    and that is set against the shortcut on recordings.
    """
    release = open_data(data)
    require_public(Split.DEV, release)
    everyone, repeated = list(release.manifest.tasks), _repeated_iq(release)
    results = [
        ControlResult("repeated I/Q", "scenes", repeated, limit=0, status="FAIL" if repeated else "pass")
    ]
    if repeated:
        return [*results, ControlResult("all others", "folds would share samples", None, status="skipped")]

    def having(control: str) -> list[str]:
        return [key for key in everyone if control in release.task(key).controls]

    shuffled = _Shuffled(release.folder, release.stored)
    one_antenna = BackboneSource(f"{_FEATURES}:FirstAntenna", options={"name": backbone})
    with Pool(jobs) as pool:
        scored = partial(_scored, pool=pool, progress=progress)
        for name, model, scenes, tasks in (
            ("constant backbone", f"{_FEATURES}:Constant", release, everyone),
            ("shuffled labels", backbone, shuffled, everyone),
            ("power alone", f"{_FEATURES}:Power", release, everyone),
            ("one antenna", one_antenna, release, having("one antenna")),
        ):
            results += [_judged(name, item.frame.key, item) for item in scored(name, model, scenes, tasks)]

        name = "channel alone"
        for item in scored(name, f"{_FEATURES}:Covariance", release, having(name)):
            results.append(_judged(name, item.frame.key, item))
            # This model may well do better on the groups that it saw.
            if (gap := item.result.ood_gap) is not None:
                results.append(ControlResult(f"{name}: OOD gap", item.frame.key, gap))

        name = "ideal transmitters"
        for key in having(name):
            with scratch_folder({"backbone": "controls", "fingerprint": ""}) as folder:
                if recipe := _with_ideal_transmitters(release, key):
                    ideal = generate(recipe, folder / "ideal", jobs=jobs, progress=progress)
                    results += [
                        _judged(name, key, item) for item in scored(name, backbone, ideal, [task_of(key)])
                    ]
                else:
                    results.append(ControlResult(name, key, None, status="skipped"))

        name = "carrier offset alone"
        for item in scored(name, f"{_FEATURES}:CarrierOffset", release, having(name)):
            results.append(ControlResult(name, item.frame.key, item.normalized.value))

        # The shortcut's score, and how far above it and the floor the backbone's interval starts.
        recorded = [key for key in everyone if release.entry(release.plan(key).dataset_id).capture]
        blind = scored(SHORTCUT, f"{_FEATURES}:OffsetAndLevel", release, recorded)
        shortcut = {item.frame.key: item.normalized.value for item in blind}
        results += [ControlResult(SHORTCUT, key, value) for key, value in shortcut.items()]
        name = "margin over offset and level"
        for item in scored(name, backbone, release, recorded):
            if interval := item.normalized.interval:
                margin = interval[0] - max(shortcut[item.frame.key], 0)
                results.append(ControlResult(name, item.frame.key, margin))
    return results


def _repeated_iq(release: Release) -> int:
    """How many scenes' samples also stand in another split, or for recordings in another group."""
    sides: dict[str, set[object]] = {}
    for entry in release.manifest.datasets:
        for split in entry.parts:
            hashes, groups = release.columns(entry.dataset_id, split, ["iq_hash", "group"])
            for iq_hash, group in zip(hashes, groups, strict=True):
                sides.setdefault(iq_hash, set()).add((split, group))
    return sum(len(found) > 1 for found in sides.values())


def _scored(
    name: str, model: Any, release: Release, tasks: list[str], pool: Pool, progress: Progress
) -> list[Scored]:
    if not tasks:
        return []
    frames = [ScoredScenes.of(release, task, Split.DEV) for task in tasks]
    experiments = [Experiment(frame.all_scenes(), frame.protocol, [frame], seed=0) for frame in frames]

    def titled(title: str, total: int) -> Any:
        return progress(f"{name.capitalize()}: {title.lower()}", total)

    with Encoder(load_backbone(model), pool, True, BATCH_SIZE, titled) as encoder:
        outcomes = fit_folds(without_unfit_twins(experiments, encoder), encoder, pool, titled)
    return [score(*outcome.bundle) for outcome in outcomes]


def _judged(name: str, task: str, scored: Scored) -> ControlResult:
    value, limit = (
        scored.normalized.value,
        MARGIN + STANDARD_ERRORS * float(scored.normalized.replicates.std()),
    )
    return ControlResult(name, task, value, limit=limit, status="pass" if value <= limit else "FAIL")


def _with_ideal_transmitters(release: Release, key: str) -> DatasetRecipe | None:
    recipe = copy.deepcopy(release.entry(release.plan(key).dataset_id).recipe)
    if recipe is None:
        return None
    generator = load_generator(recipe.rfgen.generator, recipe.rfgen.commit)
    if (config := generator.without_transmitter_impairments(recipe.rfgen.config)) is None:
        return None
    recipe.rfgen.config = config
    return stored_in(recipe, release.folder)
