"""What the datasets' readers share: arrays as recordings, and the seeded subsample of a large dataset.

Scenes must have the same bytes on every CPU, but NumPy's complex product, `abs` and float sums round in many
ways. So readers use only sums of integers, and real products, quotients and square roots one at a time.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from emma.errors import CaptureError, DeclarationError, UsageError
from emma.hashing import PREFIX, derive_seed
from emma.metrics.base import Array
from emma.primitives import Split
from emma.recordings.catalog.dataset import Classes, Numbers, Position, Reading, Request
from emma.recordings.catalog.sources import Row
from emma.recordings.formats.source import OnDemand, Source, Stretch
from emma.recordings.windows import Recording, Span
from emma.schemas.recipe import MAX_SCENES
from emma.schemas.release import FrameAxes

SUBSAMPLE_SCENES = 25_000
SEED = 0
LEVEL = 0.125
"""The RMS of every scene's values, since a receiver's gain would tell its recordings apart."""
_PARSERS: dict[type, Callable[[str], Any]] = {
    Classes: str,
    Numbers: float,
    Position: lambda text: [float(part) for part in text.split()],
}

Cutter = Callable[[Path, Sequence[Row]], Array]
"""A file and its rows to its scenes, complex and of shape (scenes, antennas, samples).

Frames have the shape (scenes, antennas, frames, bins).
"""


def times(one: Array, other: Array) -> Array:
    real = one.real * other.real - one.imag * other.imag
    return np.asarray(real + 1j * (one.real * other.imag + one.imag * other.real))


def unit(values: Array) -> Array:
    """Each complex value at length 1. Zero stays zero."""
    length = np.sqrt(values.real * values.real + values.imag * values.imag)
    length[length == 0] = 1
    return np.asarray(values.real / length + 1j * (values.imag / length))


def _levelled(scene: Array) -> Array:
    planes = np.stack([scene.real, scene.imag], axis=1).astype(np.float64)
    rms = math.sqrt(math.fsum((planes * planes).ravel().data) / planes.size)
    return (planes * (LEVEL / (rms or 1))).astype(np.float32)


def example_source(
    adapter: str, path: Path, hashes: list[str], examples: Any, is_iq_last: bool = False, **fields: Any
) -> Source:
    """Scenes of one length, end to end, with further `fields` of a Source. Only whole ones can be read.

    `examples` is an array in memory or in HDF5, of shape (scenes, antennas, 2, samples). One antenna needs no
    axis, and I and Q may then come last.
    """
    window, num_rx = examples.shape[-2 if is_iq_last else -1], math.prod(examples.shape[1:-2])

    def read(start: int, stop: int) -> Array:
        block = examples[start // window : stop // window]
        planes = block.swapaxes(-1, -2) if is_iq_last else block
        return np.moveaxis(planes, 0, -2).reshape(num_rx, 2, -1)

    stretch = Stretch(len(examples) * window, read)
    return Source(adapter, str(path), hashes, num_rx, examples.dtype, [stretch], **fields)


def each_file(cut: Cutter, adapter: str, **tuning: Any) -> Callable[[Request], Reading]:
    """A reader that cuts each file once, into as many scenes for each of its rows in the table.

    The table has the columns `split`, those of the tasks and their groups, and `recording` unless each file
    is one. `adapter` names the files' format, and `tuning` may state `sample_rate_hz` and `carrier_hz`.
    """

    def recordings(request: Request, hold_out: Sequence[str]) -> Iterator[Recording]:
        dataset = request.dataset
        declared = [task.label for task in dataset.own_tasks]
        types = {label.column: _PARSERS[type(label)] for label in declared}
        frame = FrameAxes.build(frames=1, **dataset.frames) if dataset.frames else None
        shape = (dataset.window, frame.bins) if frame else (dataset.window,)
        for number, (path, rows) in enumerate(request.files.items(), 1):
            if missing := {"split", *types, *hold_out} - rows[0].keys():
                raise DeclarationError(f"{dataset.table} lacks the column {min(missing)}.")
            scenes = np.stack([_levelled(scene) for scene in cut(path, rows)])
            if scenes.shape[3:] != shape or len(scenes) % len(rows):
                raise DeclarationError(
                    f"{dataset.name} cuts {len(scenes)} scenes of {_sizes(scenes.shape[3:])} samples from "
                    f"{path}. Each of the file's {len(rows)} rows needs as many, of {_sizes(shape)} samples."
                )
            hashes = [PREFIX + rows[0]["sha256"]]
            scenes = scenes.reshape(*scenes.shape[:3], -1)
            source = example_source(adapter, path, hashes, scenes, member=dataset.name, frame=frame, **tuning)
            stretch, sides = source.stretches[0], defaultdict(list)
            step = stretch.length // len(rows)
            for place, row in enumerate(rows):
                side = tuple((name, row[name]) for name in ("split", "recording", *hold_out) if name in row)
                labels = {name: kind(row[name]) for name, kind in types.items()}
                sides[side].append(Span(stretch, place * step, (place + 1) * step, labels))
            for part, (side, spans) in enumerate(sides.items()):
                # Some of the makers' paths name people, so a scene is filed under its file's number.
                names, filed = dict(side), f"{dataset.name}/{number}"
                suffix = f"-{part}" if part else ""
                yield Recording(source, spans, names, Split(names["split"]), path=filed, part=suffix)

    def read(request: Request) -> Reading:
        hold_out = list(dict.fromkeys(axis for task in request.dataset.own_tasks for axis in task.hold_out))
        return Reading(recordings(request, hold_out), hold_out)

    return read


def _sizes(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def in_turn(number: int) -> str:
    """The split of a group's recording with this number."""
    return "dev" if number % 2 else "train"


def dealt(rows: Iterable[dict[str, Any]], *strata: str) -> list[dict[str, Any]]:
    """`rows` with a `split` for each `recording`, drawn at random within the columns `strata`.

    The recordings are sorted by their first row's `strata`, such as a group and then a label, and shuffled
    where those are equal. Of each two in that order, a seeded coin sends one to train and the other to dev.
    """
    rows, keys = list(rows), {}
    for row in reversed(rows):
        keys[row["recording"]] = [*(row[name] for name in strata), derive_seed(SEED, row["recording"])]
    order = sorted(keys, key=keys.__getitem__)
    splits = {
        name: in_turn(place + derive_seed(SEED, "coin", order[place - place % 2]))
        for place, name in enumerate(order)
    }
    return [row | {"split": splits[row["recording"]]} for row in rows]


def angle_fit(found_deg: Array, labels_deg: Array) -> str:
    """What an archive's check says of the angles that physics gives for its scenes."""
    true_deg = np.asarray(labels_deg, float)
    off_deg = np.median(np.abs(found_deg - true_deg))
    return f"Correlation {np.corrcoef(found_deg, true_deg)[0, 1]:.2f}; median error {off_deg:.1f} degrees"


def only_file(request: Request) -> Path:
    """The file of a dataset that has only one."""
    first, *others = request.files
    if others:
        raise UsageError(f"{first} and {others[0]} are files of the same entry. Give one with --from.")
    return first


@dataclass(frozen=True)
class Sampler:
    """Takes up to `quota` examples from each cell of a dataset, such as one modulation at one SNR."""

    quota: int
    statement: str | None
    """What the release records of the choice; None if every example is taken."""

    @classmethod
    def of(cls, name: str, sizes: Sequence[int], cell: str, everything: bool) -> Self:
        """Shares SUBSAMPLE_SCENES equally between cells of these sizes. `cell` says in words what one is."""
        filled, total = [size for size in sizes if size], sum(sizes)
        if not filled:
            raise CaptureError(f"{name} holds no examples.")
        if everything and total > MAX_SCENES:
            raise CaptureError(
                f"{name} has {total:,} scenes, past a dataset's limit of {MAX_SCENES:,}. "
                "Leave out --all, or give fewer files."
            )
        quota = math.ceil(SUBSAMPLE_SCENES / len(filled))
        if everything or quota >= max(filled):
            return cls(max(filled), None)
        taken = sum(min(size, quota) for size in filled)
        return cls(
            quota, f"{taken:,} of {total:,} examples: up to {quota:,} for each {cell}, with seed {SEED}"
        )

    def choose(self, size: int, cell: str) -> Array:
        """The ascending positions of the examples that are taken from the `size` of the named `cell`."""
        if size <= self.quota:
            return np.arange(size)
        # NumPy keeps a bit generator's stream from version to version, but not the results of `choice`.
        draws = np.random.PCG64(derive_seed(SEED, cell)).random_raw(size)
        return np.sort(np.argpartition(draws, self.quota)[: self.quota])

    def spans(self, source: Source, window: int, labels: dict[str, Any]) -> Sequence[Span]:
        """The windows that are taken from a source that is one cell. Neighbours are read as one span."""
        stretch = source.stretches[0]
        positions = self.choose(stretch.length // window, source.member)
        breaks = np.flatnonzero(np.diff(positions) > 1)
        starts = window * np.concatenate([positions[:1], positions[breaks + 1]])
        stops = window * (np.concatenate([positions[breaks], positions[-1:]]) + 1)
        return OnDemand(len(starts), lambda at: Span(stretch, int(starts[at]), int(stops[at]), labels))
