"""A release as SigMF recordings, with an index that `emma import` reads back."""

import csv
import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from emma import __version__
from emma.datasets.generation import require_space
from emma.datasets.release import Release
from emma.datasets.shards import LABEL_PREFIX, Row
from emma.datasets.verification import verify
from emma.errors import HoldoutAccessError
from emma.files import StrPath
from emma.recordings.annotations import as_annotations
from emma.schemas.release import DataReleaseManifest, DatasetEntry, ExportManifest
from emma.text import as_text_cell


@dataclass
class _Recording:
    """One group of one split. Each scene is a capture, with an annotation that holds its labels."""

    stem: Path
    entry: DatasetEntry
    main_label: str
    data: BinaryIO
    digest: Any = field(default_factory=hashlib.sha512)
    captures: list[dict[str, Any]] = field(default_factory=list)
    annotations: list[dict[str, Any]] = field(default_factory=list)
    sample_rates: set[float | None] = field(default_factory=set)

    def add(self, row: Row) -> None:
        entry, scene = self.entry, json.loads(row["metadata"]).get("scene", {})
        planes = np.frombuffer(row["iq"], np.dtype(entry.dtype).newbyteorder("<")).reshape(
            entry.num_rx, 2, -1
        )
        if entry.frames:  # SigMF's samples follow in time, so each frame's bins go together.
            planes = entry.frames.unflattened(planes).reshape(planes.shape)
        samples = planes.transpose(2, 0, 1).tobytes()
        self.data.write(samples)
        self.digest.update(samples)
        self.sample_rates.add(scene.get("sample_rate_hz"))
        start = {"core:sample_start": len(self.captures) * entry.samples}
        self.captures.append(
            start | ({"core:frequency": scene["carrier_hz"]} if "carrier_hz" in scene else {})
        )
        labels = {f"emma:{name}": row[LABEL_PREFIX + name] for name in entry.labels}
        # Boxes become annotations of their own. Of several such labels, SigMF can hold only one.
        boxed = [labels.pop(f"emma:{name}") for name, kind in entry.label_types.items() if kind == "boxes"][
            :1
        ]
        shown = labels.get(f"emma:{self.main_label}")
        # A missing label stays as null, or an import would take core:label in its place.
        fields = {"emma:scene_id": row["scene_id"], **labels}
        if shown is not None:
            fields = {"core:label": str(shown), **fields}
        self.annotations.append({**start, "core:sample_count": entry.samples, **fields})
        for label in filter(None, boxed):
            self.annotations += as_annotations(label, start["core:sample_start"], entry.samples, scene)

    def finish(self) -> None:
        import sigmf

        about = {
            "core:datatype": "ci16_le" if self.entry.dtype == "int16" else "cf32_le",
            "core:version": sigmf.__specification__,
            "core:num_channels": self.entry.num_rx,
            "core:sha512": self.digest.hexdigest(),
            "core:recorder": f"EMMA {__version__}",
            "core:description": f"{self.entry.dataset_id}, from {self.entry.generator} {self.entry.commit}",
            "core:extensions": [{"name": "emma", "version": "1.0.0", "optional": True}],
        }
        if len(self.sample_rates) == 1 and (rate := next(iter(self.sample_rates))):
            about["core:sample_rate"] = rate
        if self.entry.frames:
            about["emma:frames"] = self.entry.frames.plain()
        content = {"global": about, "captures": self.captures, "annotations": self.annotations}
        Path(f"{self.stem}.sigmf-meta").write_text(json.dumps(content, indent=1) + "\n")


def open_public(data: StrPath | Release) -> Release:
    release = Release.open(data)
    if not isinstance(release.stored, DataReleaseManifest):
        raise HoldoutAccessError(f"{release.folder} holds the holdout, which is not exported.")
    return release


@contextmanager
def exporting(release: Release, output: StrPath) -> Iterator[Path]:
    """Yield the staging folder of an export, once there is room for it and the release is verified."""
    entries = release.manifest.datasets
    with ExportManifest.layout.replace(output, [release.folder]) as staging:
        require_space(staging, sum(e.scene_bytes * part.count for e in entries for part in e.parts.values()))
        verify(release, jobs=1)
        yield staging


def export_sigmf(data: StrPath | Release, output: StrPath) -> ExportManifest:
    """Write a public release to the folder `output` as SigMF, with an index for each dataset.

    Each group of each split becomes one recording, in which a scene is a capture with its labels in an
    annotation.
    """
    release = open_public(data)
    entries = release.manifest.datasets
    names = {e.dataset_id: "index.csv" if len(entries) == 1 else f"{e.dataset_id}.index.csv" for e in entries}
    manifest = ExportManifest(data_release_hash=release.content_hash, indexes=names)
    with exporting(release, output) as staging:
        for entry in entries:
            _export(release, entry, staging / names[entry.dataset_id])
        manifest.files = sorted(path.name for path in staging.glob("*.sigmf-*"))
        manifest.save(staging)
    return manifest


def _export(release: Release, entry: DatasetEntry, index: Path) -> None:
    specs = [
        release.task(key).spec
        for key, plan in release.manifest.tasks.items()
        if entry.dataset_id in plan.dataset_ids
    ]
    axes = (spec.ood_axis for spec in specs if not spec.withholds_classes)
    column = next(map(entry.group_column, axes), None) or ("group" if entry.capture else "environment")
    main_label = specs[0].label if specs else next(iter(entry.labels), "")
    has_boxes = "boxes" in entry.label_types.values()
    recordings: dict[tuple[str, str, float | None], _Recording] = {}
    with ExitStack() as files:
        for split in entry.parts:
            for row in (row for shard in release.shards(entry.dataset_id, split) for row in shard.rows()):
                # A recording has one sample rate, which a box's edges are read by.
                rate_hz = json.loads(row["metadata"])["scene"].get("sample_rate_hz") if has_boxes else None
                key = (row[column] or "all", split.value, rate_hz)
                if key not in recordings:
                    group = re.sub(r"[^\w-]+", "-", key[0])[:40]
                    stem = index.with_name(f"{entry.dataset_id}-{len(recordings):02d}-{split}-{group}")
                    data = files.enter_context(open(f"{stem}.sigmf-data", "wb"))
                    recordings[key] = _Recording(stem, entry, main_label, data)
                recordings[key].add(row)
    with index.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "group", "split"])
        for (group, split_name, _), recording in recordings.items():
            recording.finish()
            writer.writerow([f"{recording.stem.name}.sigmf-meta", as_text_cell(group), split_name])
