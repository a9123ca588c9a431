"""NumPy, MATLAB and HDF5 arrays as recordings."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from emma.errors import CaptureError
from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.recordings.formats.containers import StoredArray, open_array
from emma.recordings.formats.source import AXES, OnDemand, ReadOptions, Source, Stretch, parse_axes
from emma.recordings.formats.tuning import setting_of, tuned_by_values
from emma.schemas.recipe import MAX_ANTENNAS
from emma.schemas.release import FrameAxes

_USUAL = {1: ["sample"], 2: ["antenna", "sample"], 3: ["scene", "antenna", "sample"]}
_BLOCK_BYTES = 1 << 20
_KEPT_BYTES = 128 << 20
_FILL_RUN = 16


def read_array(path: Path, options: ReadOptions) -> list[Source]:
    """The variable that `options` names. An only array needs no name."""
    runs = 0
    if path.suffix.lower() in (".h5", ".hdf5"):
        with h5py.File(path) as file:
            runs = len(file["rf_data_index"]) if "rf_data" in file and "rf_data_index" in file else 0
    stored = open_array(path, options.variable or ("rf_data" if runs else None), options.scratch)
    if runs > 1 or (runs and _has_fill(stored)):
        raise CaptureError(
            f"{path} is a Digital RF file with gaps, which EMMA does not read. "
            "Save each continuous block with the digital_rf package, as a NumPy array."
        )
    source = array_source(path, stored, options)
    if not options.tunings:
        return [source]
    settings = _settings(path, stored, options.scratch)
    if source.frame:  # A rate beside frames may be theirs or the receiver's.
        settings = (setting for setting in settings if setting_of(setting[0]) == "carrier_hz")
    return [tuned_by_values(source, settings)]


def _has_fill(stored: StoredArray) -> bool:
    """Digital RF marks time without samples by a run of the lowest integer, in both I and Q."""
    for start in range(0, stored.shape[0], _BLOCK_BYTES):
        values = stored.fetch((slice(start, start + _BLOCK_BYTES + _FILL_RUN),))
        parts = [values[name] for name in values.dtype.names or ()]
        if parts and parts[0].dtype.kind in "iu":
            lowest = np.all([part == np.iinfo(part.dtype).min for part in parts], axis=0)
            if b"\1" * _FILL_RUN in lowest.T.tobytes():
                return True
    return False


def _field_order(path: Path, names: tuple[str, ...]) -> tuple[str, str]:
    """Which of a compound's two fields is I, and which is Q. `i` is I beside `q`, but Q beside `r`."""
    for real, imaginary in (names, names[::-1]):
        one, other = real.lower(), imaginary.lower()
        if other.startswith(("q", "im")) or other.endswith(("_q", "imag")) or (one[0], other) == ("r", "i"):
            return real, imaginary
    if names == ("f0", "f1"):  # NumPy's names for fields that have none, so these are interleaved pairs.
        return "f0", "f1"
    raise CaptureError(
        f"{path} holds {' and '.join(names)}, which are not named as I and Q. "
        "Save it as complex numbers, or name its fields real and imag."
    )


def _likely_axes(shape: tuple[int, ...]) -> list[str]:
    """The usual ways to name the axes of a real array of `shape`."""
    if shape.count(2) != 1 or not 2 <= len(shape) <= 4:
        return []
    sizes = [size for size in shape if size != 2]
    orders = [_USUAL[len(sizes)]]
    if len(sizes) == 2:
        orders.append(["scene", "sample"])
    if len(sizes) > 1 and sizes[-1] <= min(sizes[-2], MAX_ANTENNAS):
        orders.append(["scene", "sample", "antenna"][-len(sizes) :])
    return [
        ",".join([*order[: shape.index(2)], "iq", *order[shape.index(2) :]])
        for order in orders
        if dict(zip(order, sizes, strict=True)).get("antenna", 1) <= MAX_ANTENNAS
    ]


def _default_axes(path: Path, shape: tuple[int, ...], is_complex: bool, by_row: bool) -> list[str]:
    if by_row and len(shape) == (2 if is_complex else 3) and (is_complex or shape[1:].count(2) == 1):
        if shape[0] in shape[1:]:
            raise CaptureError(f"{path} has shape {shape}. Say with --axes which axis counts the scenes.")
        return ["scene", *("iq" if size == 2 and not is_complex else "sample" for size in shape[1:])]
    if is_complex:
        return ["sample", "antenna"] if shape[1:] == (1,) else _USUAL.get(len(shape), [])
    if 2 not in shape:
        raise CaptureError(
            f"{path} is real-valued, and its shape {shape} has no axis of 2 that --axes could name as I "
            "and Q. Save it as complex numbers: if a row has all of I and then all of Q, "
            "that is its first half plus 1j times its second. For amplitudes, name frame and bin in --axes."
        )
    raise CaptureError(
        f"{path} is real-valued, of shape {shape}. Name each axis as scene, antenna, sample or iq: "
        f"--axes {' or '.join(_likely_axes(shape)) or 'takes them in order'}. Frames have the axes frame and "
        "bin in place of sample."
    )


def _name_axes(path: Path, shape: tuple[int, ...], is_complex: bool, options: ReadOptions) -> list[str]:
    is_framed = any(axis in (options.axes or "").lower() for axis in ("frame", "bin"))
    if not is_framed and len(shape) > (3 if is_complex else 4):
        raise CaptureError(
            f"{path} has shape {shape}, but beside I and Q, EMMA reads at most three axes: scene, antenna "
            "and sample. Drop axes of length 1 with numpy.squeeze, or merge two with numpy.reshape, such "
            "as transmit and receive antennas. For frames, give --axes, as in scene,antenna,frame,bin."
        )
    given = parse_axes(options.axes)
    if is_framed and ("sample" in given or "bin" not in given or len(given) != len(shape)):
        raise CaptureError(
            f"{path} has {len(shape)} axes, of shape {shape}, and --axes names {len(given)}: "
            f"{','.join(given)}. Name each once: bin, and any of scene, antenna, frame and iq. Merge others "
            "with numpy.reshape, such as transmit and receive antennas."
        )
    axes = list(given) or _default_axes(path, shape, is_complex, options.by_row)
    if len(axes) != len(shape) or not (is_framed or "sample" in axes):
        raise CaptureError(f"{path} has shape {shape}; --axes must name each axis once, sample among them.")
    sizes = dict(zip(axes, shape, strict=True))
    for axis, size in given.items():
        if size not in (None, sizes[axis]):
            raise CaptureError(
                f"{path} has shape {shape}, so --axes must say {axis}={sizes[axis]}, not {size}."
            )
    if is_framed and not sizes["bin"]:
        raise CaptureError(f"{path} has shape {shape}, with no bins.")
    if sizes.get("iq") != (None if is_complex else 2) and (not is_framed or "iq" in sizes):
        raise CaptureError(
            f"{path} has shape {shape}: real arrays need an iq axis of 2, and complex ones none."
        )
    if sizes.get("antenna", 1) > MAX_ANTENNAS:
        raise CaptureError(
            f"{path}: as {','.join(axes)}, shape {shape} has over {MAX_ANTENNAS} antennas. Set --axes."
        )
    if options.by_row and "scene" not in axes:
        raise CaptureError(
            f"{path}: as {','.join(axes)}, shape {shape} has no rows for --column to label. "
            "Name a scene axis with --axes."
        )
    return axes


def _settings(path: Path, stored: StoredArray, scratch: Path) -> Iterator[tuple[str, Any]]:
    """The single values around `stored` whose names are those of a receiver's settings."""
    found, groups = list(stored.attributes), PurePosixPath(stored.name).parents
    for name in filter(setting_of, stored.neighbours):
        if PurePosixPath(name).parent in groups:
            with suppress(CaptureError, ValueError):  # An object of such a name is no setting.
                other = open_array(path, name, scratch)
                if other.shape is not None and math.prod(other.shape) == 1:
                    found.append((name, other.fetch(())))
    for name, values in found:
        if np.size(values) == 1:
            value = np.asarray(values).item()
            yield name, float(value) if isinstance(value, np.floating) else value


def _counts_type(stored: StoredArray, fields: tuple[str, ...]) -> np.dtype[Any] | None:
    """A type for 64-bit integers that are a converter's counts, or None if they use over 32 of their bits.

    No receiver has 64 bits. That is only what NumPy makes of any list of integers.
    """
    axis = int(np.argmax(stored.shape))
    step, peak = max(_BLOCK_BYTES * stored.shape[axis] // max(math.prod(stored.shape), 1), 1), 0
    for start in range(0, stored.shape[axis], step):
        values = stored.fetch((*[slice(None)] * axis, slice(start, start + step)))
        for part in [values[name] for name in fields] or [values]:
            peak = max(peak, int(part.max(initial=0)), -1 - int(part.min(initial=0)))
    for code, bits in (("i2", 15), ("f4", 24), ("f8", 32)):
        if peak < 1 << bits:
            return np.dtype(code)
    return None


def array_source(path: Path, stored: StoredArray, options: ReadOptions) -> Source:
    """The recording in an array, along the axes that `options` names."""
    corner = stored.fetch((slice(0, 1),) * len(stored.shape))
    names = corner.dtype.names or ()
    fields = _field_order(path, names) if len(names) == 2 else ()
    dtype = corner.dtype[0] if fields else corner.real.dtype
    if dtype.kind not in "iuf" or (fields and corner.dtype[1] != dtype):
        raise CaptureError(f"{path} holds {corner.dtype} values, not samples.")
    is_complex = bool(fields) or corner.dtype.kind == "c"
    axes = _name_axes(path, stored.shape, is_complex, options)
    sizes = dict(zip(axes, stored.shape, strict=True))
    bins, num_rx = sizes.get("bin", 1), sizes.get("antenna", 1)
    length = sizes.get("sample", sizes.get("frame", 1)) * bins
    is_amplitude = not is_complex and "iq" not in axes
    if is_amplitude and dtype.kind != "f":  # Counts of an amplitude have no middle and no full scale.
        dtype = np.dtype("f4" if dtype.itemsize <= 2 else "f8")
    is_default_integer = (dtype.kind, dtype.itemsize) == ("i", 8) and stored.adapter != "raw"
    counts = _counts_type(stored, fields) if is_default_integer else None
    dtype = dtype if counts is None else counts

    def fetch(scenes: slice, samples: slice) -> Array:
        """Shape (scenes, antennas, 2, samples). `samples` begin and end with a frame."""
        frames = slice(samples.start // bins, samples.stop // bins)
        wanted = {"scene": scenes, "sample": samples, "frame": frames}
        values, order = stored.fetch(tuple(wanted.get(axis, slice(None)) for axis in axes)), axes
        if is_complex:
            parts = [values[name] for name in fields] or [values.real, values.imag]
            values, order = np.stack(parts), ["iq", *axes]
        elif is_amplitude:
            if (values < 0).any():
                raise CaptureError(
                    f"{path} is real and has no iq axis, but its negative values are no amplitudes. Name "
                    "the axis of I and Q as iq, convert any decibels, or save signed values as complex."
                )
            values, order = np.stack([values, np.zeros_like(values)]).astype(dtype), ["iq", *axes]
        values = values.transpose([order.index(axis) for axis in AXES if axis in order])
        if counts is not None:  # Every file gets the full scale of 16 bits, so that levels stay comparable.
            values = (values / 32768 if counts.kind == "f" else values).astype(counts)
        return values.reshape(-1, num_rx, 2, samples.stop - samples.start)

    # Short scenes are fetched many at a time, and where the file is in chunks, a chunk's worth at a time.
    scene_bytes = max(math.prod((num_rx, 2, length, dtype.itemsize)), 1)
    step = _BLOCK_BYTES // scene_bytes if "scene" in axes else 0
    if stored.chunks and "scene" in axes:
        step = min(max(step, stored.chunks[axes.index("scene")]), _KEPT_BYTES // 2 // scene_bytes)

    def read(scene: int, start: int, stop: int) -> Array:
        if step < 2:
            values: Array = fetch(slice(scene, scene + 1), slice(start, stop))[0]
            return values
        first, kept = scene - scene % step, options.blocks
        if stored not in kept or kept[stored][0] != first:
            kept.pop(stored, None)
            while len(kept) >= MAX_ANTENNAS or sum(item.nbytes for _, item in kept.values()) > _KEPT_BYTES:
                del kept[next(iter(kept))]
            kept[stored] = first, fetch(slice(first, first + step), slice(0, length))
        return kept[stored][1][scene - first, ..., start:stop]

    stretches = OnDemand(
        sizes.get("scene", 1), lambda scene: Stretch(length, partial(read, scene), scene * length)
    )
    hashes = [hash_file(file) for file in (path, *stored.other_files)]
    frame = FrameAxes(frames=1, bins=bins, amplitudes_only=is_amplitude) if "bin" in axes else None
    window = length // bins if stored.adapter != "raw" or "scene" in axes else None
    return Source(
        stored.adapter, str(path), hashes, num_rx, dtype, stretches, stored.name, frame=frame, window=window
    )
