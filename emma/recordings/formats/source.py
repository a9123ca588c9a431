"""What every file format is read into: stretches of samples that can be fetched a block at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from emma.errors import CaptureError, suggest
from emma.metrics.base import Array
from emma.schemas.release import FrameAxes

_Item = TypeVar("_Item")

AXES = ("scene", "antenna", "iq", "sample", "frame", "bin")
RATE_TOLERANCE = 0.1
"""Packets keep no exact pace, so frame rates this close count as one."""


class OnDemand(Sequence[_Item]):
    """`count` items, each built by `make` from its number when it is asked for. Millions take no memory."""

    def __init__(self, count: int, make: Callable[[int], _Item]) -> None:
        self._numbers, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[_Item]:
        return map(self._make, self._numbers)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._numbers[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)


@dataclass(frozen=True)
class Stretch:
    """Samples recorded without a break. No window crosses from one stretch into the next."""

    length: int
    """In samples per antenna."""
    read: Callable[[int, int], Array]
    """(start, stop) to the stored values, shape (antennas, 2, stop - start)."""
    start: int = 0
    """Where it begins in the recording, in samples."""
    carrier_hz: float | None = None
    """Where the receiver was tuned meanwhile, if that is not the same for the whole recording."""


@dataclass(frozen=True)
class Annotation:
    """SigMF's `fields` on the samples from `start` up to `stop`, counted from the recording's first."""

    start: int
    stop: int
    fields: dict[str, Any]


@dataclass(frozen=True)
class Source:
    """One recording of `num_rx` antennas in any format, whose samples are read on demand."""

    adapter: str
    """The format: `sigmf`, `raw`, `wav`, `npy`, `hdf5`, `matlab`, or a kind of Wi-Fi log."""
    name: str
    """How messages refer to it. It enters no hash."""
    file_hashes: list[str]
    """The samples' file first, then any metadata."""
    num_rx: int
    dtype: np.dtype[Any]
    """The type in which the file stores I or Q alone."""
    stretches: Sequence[Stretch]
    member: str = ""
    """Which of the file's arrays this is."""
    sample_rate_hz: float | None = None
    annotations: list[Annotation] = field(default_factory=list)
    carrier_hz: float | None = None
    frame: FrameAxes | None = None
    """The axes of one frame, unless it holds I/Q. Its samples are then each frame's bins in turn."""
    window: int | None = None
    """The length of a scene, in samples or in frames, if the file is divided into scenes."""

    @property
    def fits_int16(self) -> bool:
        """Whether the samples are integers of at most 16 bits, which int16 holds without loss."""
        return self.dtype.kind in "iu" and self.dtype.itemsize <= 2

    @property
    def fits_float32(self) -> bool:
        """Whether float32 holds every value of the samples' type without rounding."""
        return self.dtype.itemsize <= (4 if self.dtype.kind == "f" else 2)


@dataclass(frozen=True)
class ReadOptions:
    """What a reader must be told where a file does not describe itself."""

    scratch: Path
    """An existing folder for unpacked copies, which must last as long as samples are read."""
    datatype: str | None = None
    """How a raw file stores samples, such as `cs16` or `cf32_le`. By default its extension decides."""
    variable: str | None = None
    """Which array of a MATLAB, HDF5 or .npz file holds the samples."""
    axes: str | None = None
    """The axes of an array or raw file in order, out of AXES.

    A size may follow a name, as in `sample,antenna=2,iq`.
    """
    packets: str | None = None
    """Which packets of a Wi-Fi log to keep, by words such as `3x2` or `20MHz`."""
    by_row: bool = False
    """Whether an array's rows are labelled one by one, so that its first axis counts scenes by default."""
    blocks: dict[object, tuple[int, Array]] = field(default_factory=dict, compare=False, repr=False)
    """The first number and the samples of the scenes last fetched from each array. All files share it."""
    tunings: bool = True
    """Whether sample rates and carriers are also taken from recorders' file names and from beside arrays."""


def full_scale(values: Array) -> Array:
    """Integer `values` as floats from -1 to 1, with the unsigned ones centred. Floats stay as they are."""
    if values.dtype.kind == "f":
        return values
    half = 1 << (8 * values.dtype.itemsize - 1)
    result: Array = values.astype(np.float32 if values.dtype.itemsize <= 2 else np.float64, order="C")
    if values.dtype.kind == "u":
        result -= half
    result /= half
    return result


def interleaved(
    path: Path, offset: int, dtype: np.dtype[Any], num_rx: int, length: int, start: int = 0
) -> Stretch:
    """A stretch of a file from the byte `offset` on, with I and Q of each antenna in turn.

    `length` is in samples, as is `start`, where the stretch begins in its recording.
    """

    def read(first: int, last: int) -> Array:
        count = (last - first) * num_rx * 2
        values = np.fromfile(path, dtype, count, offset=offset + first * num_rx * 2 * dtype.itemsize)
        if len(values) < count:
            raise CaptureError(f"{path} ends before its stated length.")
        return values.reshape(-1, num_rx, 2).transpose(1, 2, 0)

    return Stretch(length, read, start)


def parse_axes(text: str | None) -> dict[str, int | None]:
    """The axes in a text such as `sample,antenna=2,iq`, in order, with the sizes that it states."""
    axes: dict[str, int | None] = {}
    spaced = (text or "").lower().replace(",", " ")
    for word in re.sub(r"\s*=\s*", "=", spaced).split():
        axis, is_sized, size = word.partition("=")
        if axis not in AXES:
            raise CaptureError(f"--axes: unknown axis '{axis}'. {suggest(axis, AXES)}")
        if axis in axes:
            raise CaptureError(f"--axes must name each axis once, but has {axis} twice.")
        if is_sized and not re.fullmatch(r"[1-9][0-9]{0,14}", size):
            raise CaptureError(f"--axes: the size in '{word}' must be a count, as in antenna=2.")
        axes[axis] = int(size) if is_sized else None
    return axes
