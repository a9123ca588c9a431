"""What the site says of each task, from the records of its release and of the catalogue."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from emma.analysis.results import AVERAGE, Model, Results, Setting
from emma.analysis.words import task_title
from emma.datasets.release import Release
from emma.primitives import Track
from emma.recordings import catalog
from emma.recordings.catalog.dataset import Dataset
from emma.references.shipped import picture_of
from emma.schemas.built_in import built_in_spec
from emma.schemas.release import POOLED, DatasetEntry
from emma.schemas.suites import suite_of
from emma.schemas.task import task_of, task_order
from emma.scoring.estimates import weights_by_archive
from emma.scoring.scorer import track_of


@dataclass(frozen=True, kw_only=True)
class TaskSheet:
    key: str
    """As in `Model.results`."""
    title: str = ""
    about: str = ""
    metric: str
    unit: str = ""
    floor: float
    ceiling: float
    axis: str
    groups: list[str]
    """Those that are held out in turn; none if the score is in distribution."""
    track: Track | None
    archive: str | None
    counts: bool
    """Whether it is part of `ood_avg`."""
    weight: float | None = None
    """Its share of `ood_avg`, where that is known."""
    unranked: str | None
    """The rule of its suite that it failed."""
    dataset: Dataset | None
    """The catalogue's record of its recordings."""
    entries: Sequence[DatasetEntry] = ()
    """Its datasets, if the board holds the release."""
    picture: str = ""
    """A `data:` address."""


def _of_release(key: str, release: Release, datasets: Mapping[str, Dataset]) -> TaskSheet:
    name, _, other_axis = (key, "", "") if key in release.manifest.tasks else key.rpartition(".")
    task, plan = release.task(name), release.plan(name)
    axis, capture = other_axis or task.ood_axis, release.entry(plan.dataset_id).capture
    return TaskSheet(
        key=key,
        about=task.spec.about,
        metric=task.metric.name,
        unit=task.spec.unit,
        floor=plan.floor,
        ceiling=plan.ceiling,
        axis=str(axis),
        groups=[group for group in plan.folds.get(axis, ()) if group != POOLED],
        track=track_of(release, plan),
        archive=capture.archive if capture else None,
        counts=task.spec.in_ood_avg and not other_axis,
        unranked=capture.unranked.get(task.id) if capture else None,
        dataset=datasets.get(plan.dataset_id) if capture and capture.source else None,
        entries=[release.entry(own) for own in plan.dataset_ids],
    )


def _of_results(key: str, models: Results, datasets: Mapping[str, Dataset]) -> TaskSheet:
    result = next(own for own in models.columns[key].values() if own.details)
    details, spec = result.details, built_in_spec(task_of(key))
    assert details is not None
    return TaskSheet(
        key=key,
        about=spec.about if spec else "",
        metric=details.metric,
        unit=spec.unit if spec else "",
        floor=details.floor,
        ceiling=details.ceiling,
        axis=str(details.axis),
        groups=[group for group in (*details.folds, *details.missing_folds) if group != POOLED],
        track=details.track,
        archive=details.archive,
        counts=result.is_ranked,
        unranked=details.unranked,
        dataset=datasets.get(details.catalogue_name or ""),
    )


def _described(sheet: TaskSheet, setting: Setting) -> TaskSheet:
    """`sheet` with its words and picture. A picture is of the catalogue's recordings, or of a suite."""
    record = (
        next((t for t in sheet.dataset.own_tasks if t.name == sheet.key), None) if sheet.dataset else None
    )
    if record:
        sheet = replace(sheet, about=record.about, unit=record.unit)
    if (record or suite_of(setting.release_hash)) and (path := picture_of(sheet.key)).exists():
        sheet = replace(
            sheet, picture="data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()
        )
    return replace(sheet, title=task_title(sheet.key, sheet.axis, setting.release))


def _gives_average(weights: Mapping[str, float], model: Model) -> bool:
    if AVERAGE not in model.results or not weights.keys() <= model.details.keys():
        return False
    mean = sum(weight * model.details[key].normalized for key, weight in weights.items())
    return math.isclose(mean, model.results[AVERAGE].score, abs_tol=1e-9)


def task_sheets(setting: Setting, models: Results) -> dict[str, TaskSheet]:
    """By key, the release's tasks and any others that the `models` have. Those that count come first."""
    release, datasets = setting.release, catalog.datasets() if setting.is_real else {}
    keys = [str(key) for key in models.columns if key != AVERAGE]
    if release:
        keys = list(dict.fromkeys([*map(str, release.manifest.tasks), *keys]))
        sheets = [_of_release(key, release, datasets) for key in keys]
    else:
        sheets = [_of_results(key, models, datasets) for key in keys]
    weights = weights_by_archive({sheet.key: sheet.archive for sheet in sheets if sheet.counts})
    # Without the release, only a complete row shows that these are all the tasks that count.
    if release or any(_gives_average(weights, model) for model in models):
        sheets = [replace(sheet, weight=weights.get(sheet.key, 0)) for sheet in sheets]
    sheets.sort(key=lambda sheet: (not sheet.counts, sheet.archive or "", task_order(sheet.key)))
    return {sheet.key: _described(sheet, setting) for sheet in sheets}
