"""From labelled recordings to the shards of one dataset."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from emma.datasets.generation import require_space
from emma.datasets.planning import complete_entry
from emma.datasets.shards import LabelExtractor, Row, scene_row, scenes_per_shard, shards_of
from emma.errors import CaptureError, UsageError
from emma.hashing import hash_json
from emma.metrics.base import Array
from emma.parallel import Progress, silent
from emma.primitives import Split
from emma.recordings.columns import IndexTasks
from emma.recordings.frames import common_axes, stored_order
from emma.recordings.windows import Peaks, Recording, blocks, check_peaks, screen
from emma.schemas.recipe import MAX_ANTENNAS, MAX_SAMPLES, MAX_SCENES, ArraySpec
from emma.schemas.release import GROUP_PREFIX, CaptureSource, DatasetEntry, FrameAxes
from emma.targets.classes import ClassTarget

REVISION = "import-1"

_NAMED = 20
_SEVERAL = "If a raw file holds several antennas, say so as in --axes sample,antenna=2,iq."
_REASONS = {"nan": "hold NaN or infinity", "idle": "are idle", "short": "are shorter than the window"}

log = logging.getLogger(__name__)


def write_dataset(
    staging: Path,
    name: str,
    recordings: Iterable[Recording],
    wanted: IndexTasks,
    window: int | None,
    squelch_db: float | None = None,
    array: Mapping[str, Any] | None = None,
    progress: Progress = silent,
    *,
    carriers: bool = True,
    frames: Mapping[str, Any] | None = None,
) -> DatasetEntry:
    """Cut recordings into scenes and write them, with the options of `import_captures`.

    Without `carriers`, no scene records its carrier frequency. `frames` holds stated fields of FrameAxes.
    """
    recordings = sorted(recordings, key=lambda recording: recording.key)
    axes = common_axes([recording.source for recording in recordings], frames or {})
    num_rx, bins = _antenna_count(recordings), axes.bins if axes else 1
    window, unit = _whole_window(recordings) if window is None else window, "frames" if axes else "samples"
    if not 1 <= window * bins <= MAX_SAMPLES:
        raise CaptureError(
            f"The window must be 1 to the limit of {MAX_SAMPLES // bins:,} {unit}, not {window:,}. "
            "Set --window."
        )
    geometry = None if array is None else _geometry(array, num_rx, recordings[0].source.name)
    kept, dropped, peaks = [], Counter[str](), Peaks()
    with progress("Reading recordings", len(recordings)) as advance:
        for recording in recordings:
            keep, lost = screen(recording.source, recording.spans, window * bins, squelch_db, peaks)
            kept.append((recording, keep))
            dropped.update(lost)
            advance(1)
    check_peaks(peaks)
    for reason, count in (+dropped).items():
        log.warning("Dropped %d windows that %s.", count, _REASONS[reason])
    if empty := [item.source.name for item, keep in kept if not keep.any()]:
        more = f" and {len(empty) - _NAMED} more" if len(empty) > _NAMED else ""
        log.warning("No scene came from %s%s.", ", ".join(sorted(empty)[:_NAMED]), more)
    counts = {split: sum(int(keep.sum()) for item, keep in kept if item.split is split) for split in Split}
    counts = {split: count for split, count in counts.items() if count}
    total = sum(counts.values())
    if not 0 < total <= MAX_SCENES:
        raise CaptureError(
            f"The recordings of {name} give {total} windows of {window} {unit}; check --window and --squelch."
        )
    _check_nothing_lost(kept, wanted)

    capture = CaptureSource(window=window, squelch_db=squelch_db, dropped=dropped)
    entry = _entry(name, recordings, geometry, capture, axes and axes.model_copy(update={"frames": window}))
    labels = sorted({label for task in wanted.tasks for label in task.spec.labels})
    entry = DatasetEntry.model_validate(dict(entry) | wanted.fields | {"labels": labels})
    require_space(staging, entry.scene_bytes * total)
    with progress("Writing scenes", total) as advance:
        for split, count in counts.items():
            own = [(item, keep) for item, keep in kept if item.split is split]
            rows = (row for item, keep in own for row in _rows(entry, item, keep, wanted.hold_out, carriers))
            for shard in shards_of(staging, entry, split, count):
                shard.write(islice(rows, shard.count))
                advance(shard.count)
    return complete_entry(staging, entry, counts)


def _whole_window(recordings: Sequence[Recording]) -> int:
    """The length of the scenes into which all files are divided."""
    first = recordings[0].source
    for source in (recording.source for recording in recordings):
        if source.window is None:
            unit = "frames" if source.frame else "samples"
            raise UsageError(
                f"Give --window, the {unit} in a scene: {source.name} is not divided into scenes."
            )
        if source.window != first.window:
            raise UsageError(f"Give --window: the scenes of {source.name} and {first.name} differ in length.")
    return first.window or 0


def _check_nothing_lost(kept: Sequence[tuple[Recording, Array]], wanted: IndexTasks) -> None:
    """Refuse to lose a whole class or group of the index, which would make it another task."""
    classes = [task.spec.label for task in wanted.tasks if isinstance(task.target, ClassTarget)]
    for column in (*classes, *(wanted.hold_out or ["group"])):
        left = {item.names.get(column) for item, keep in kept if keep.any()}
        for item, _ in kept:
            if (name := item.names.get(column)) and name not in left:
                raise CaptureError(
                    f"{item.where}: no scene came from {item.source.name}, nor from any other recording "
                    f"with the {column} '{name}'. Use a shorter --window, leave out --squelch or "
                    "--annotations, or remove those rows."
                )


def _geometry(array: Mapping[str, Any], num_rx: int, name: str) -> ArraySpec:
    if num_rx == 1:
        raise CaptureError(
            f"{name} has one antenna, to which --spacing does not apply. Leave it out. {_SEVERAL}"
        )
    if array.get("num_rx", num_rx) != num_rx:
        raise CaptureError(
            f"{name} has {num_rx} antennas, not {array['num_rx']}. Leave num_rx out of `array`."
        )
    return ArraySpec.build(**{**dict(array), "num_rx": num_rx})


def _antenna_count(recordings: Sequence[Recording]) -> int:
    first = recordings[0].source
    for other in recordings:
        if other.source.num_rx != first.num_rx:
            raise CaptureError(
                f"{other.where}: {other.source.name} has {other.source.num_rx} antennas, but "
                f"{first.name} has {first.num_rx}. Import them separately. {_SEVERAL}"
            )
    if first.num_rx > MAX_ANTENNAS:
        raise CaptureError(f"{first.name} has {first.num_rx} antennas, past the limit of {MAX_ANTENNAS}.")
    return first.num_rx


def _entry(
    name: str,
    recordings: Sequence[Recording],
    array: ArraySpec | None,
    capture: CaptureSource,
    axes: FrameAxes | None,
) -> DatasetEntry:
    sources = [recording.source for recording in recordings]
    if wide := [source for source in sources if not source.fits_float32]:
        log.warning(
            "%d recordings, such as %s, are wider than float32 and are rounded to it.",
            len(wide),
            wide[0].name,
        )
    adapters = "+".join(sorted({source.adapter for source in sources}))
    is_whole = all(source.fits_int16 for source in sources) and not (axes and axes.phase_detrended)
    entry = DatasetEntry(
        dataset_id=name,
        generator=adapters,
        commit=REVISION,
        config_hash=hash_json({"generator": adapters, "commit": REVISION, "window": capture.window}),
        capture=capture,
        array=array,
        num_rx=sources[0].num_rx,
        samples=capture.window * (axes.bins if axes else 1),
        frames=axes,
        dtype="int16" if is_whole else "float32",
        labels=[],
        shard_scenes=1,
    )
    entry.shard_scenes = scenes_per_shard(entry.scene_bytes)
    return entry


def scene_facts(recording: Recording, hold_out: Sequence[str]) -> dict[str, Any]:
    """The `scene` metadata that all of a recording's windows share."""
    names, source = recording.names, recording.source
    return {
        "group": names.get("group", names.get(hold_out[0]) if hold_out else None),
        "recording": names.get("recording", recording.key),
        "band": names.get("band"),
        "snr_db": recording.snr_db,
        "sample_rate_hz": source.sample_rate_hz,
        "adapter": source.adapter,
        "source_hashes": source.file_hashes,
        **{GROUP_PREFIX + column: names.get(column) for column in hold_out},
    }


def _rows(
    entry: DatasetEntry, recording: Recording, keep: Array, hold_out: Sequence[str], carriers: bool
) -> Iterator[Row]:
    labels, about, key = LabelExtractor.for_entry(entry), scene_facts(recording, hold_out), recording.key
    path = recording.path or Path(recording.source.name).name
    filing = {"dataset_id": entry.dataset_id, "split": recording.split.value, "source": path}
    boxed = [name for name, kind in entry.label_types.items() if kind == "boxes"]
    number, axes, read = 0, entry.frames, recording.source.frame
    detrend = bool(axes and read and axes.phase_detrended and not read.phase_detrended)
    for span, start, windows in blocks(recording.source, recording.spans, entry.samples):
        scene = {**about, **span.scene}
        stated_hz = scene.pop("carrier_hz", None) or recording.carrier_hz
        if carriers and (carrier_hz := stated_hz or span.stretch.carrier_hz or recording.source.carrier_hz):
            scene["carrier_hz"] = carrier_hz
        for offset in np.flatnonzero(keep[number : number + len(windows)]).tolist():
            iq = windows[offset] * 32768 if entry.dtype == "int16" else windows[offset]
            first = start + offset * entry.samples
            if axes:
                iq, first = stored_order(iq, axes, detrend), first // axes.bins
            boxes = dict.fromkeys(boxed, recording.boxes(first, entry.samples)) if recording.boxes else {}
            metadata = {"scene": {**scene, "start": first}, "emitters": [span.fields | boxes]}
            scene_id = f"{key}-{number + offset:08d}"
            yield {"scene_id": scene_id, **filing, **scene_row(entry, labels, number + offset, iq, metadata)}
        number += len(windows)
