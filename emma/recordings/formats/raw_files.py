"""Files that hold samples and nothing else."""

import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.metrics.base import Array
from emma.recordings.formats.array_files import array_source
from emma.recordings.formats.containers import StoredArray
from emma.recordings.formats.signatures import ALIASES, Q11, check_bytes, component_type, recognise
from emma.recordings.formats.source import ReadOptions, Source, parse_axes
from emma.recordings.formats.tuning import GQRX, tuned_by_name
from emma.recordings.formats.wifi_logs import LOGS, read_log

log = logging.getLogger(__name__)


def named_datatype(path: Path) -> str | None:
    """The datatype that the name of the raw file at `path` states, if any."""
    return "cf32_le" if re.fullmatch(GQRX, path.name) else ALIASES.get(path.suffix.lower()[1:])


def read_raw(path: Path, options: ReadOptions) -> list[Source]:
    """The datatype is that in `options`, or else in the file's name. Without axes, there is one antenna."""
    if (options.datatype or "").lower() in LOGS:
        return read_log(path, options)
    if found := recognise(path):
        raise CaptureError(f"{path} is {found[0]}, not raw samples. {found[1]}")
    named, typed = named_datatype(path), (options.datatype or "").lower()
    datatype = ALIASES.get(typed, typed) or named
    if not datatype:
        raise CaptureError(
            f"{path}: the extension does not say how samples are stored. If it holds nothing but samples, "
            "look up what its recorder writes, and give that as --datatype: cu8, cs8 or cs16 for "
            "unsigned or signed integers of so many bits, or cf32 for floats. "
            f"A Wi-Fi log is one of {', '.join(LOGS)}."
        )
    if named and datatype != named:
        log.warning("%s is read as %s, as asked, though its name says %s.", path, datatype, named)
    dtype, size = component_type("ci16_le" if datatype == Q11 else datatype, path), path.stat().st_size
    check_bytes(path, path, 0, size, dtype, "the extension or --datatype")
    sizes = _sizes(path, options.axes or "sample,iq", size, dtype.itemsize, datatype)
    shape = tuple(sizes.values())

    def fetch(index: tuple[Any, ...]) -> Array:
        # Mapped anew each time, so that pages already read do not stay resident.
        stored = np.memmap(path, dtype, "r", shape=shape) if size else np.empty(shape, dtype)
        values = np.array(stored[index])
        return values / np.float32(2048) if datatype == Q11 else values

    along = replace(options, axes=",".join(sizes), by_row=False)
    source = array_source(path, StoredArray("raw", "", shape, fetch), along)
    is_tuned = options.tunings or (not typed and re.fullmatch(GQRX, path.name))
    return [tuned_by_name(source, path) if is_tuned else source]


def _sizes(path: Path, text: str, size: int, value_bytes: int, datatype: str) -> dict[str, int]:
    """The size of each axis that `text` names. The file's `size` in bytes gives the one that is left open."""
    axes = parse_axes(text)
    if "sample" not in axes or "bin" in axes or axes.get("iq") not in (None, 2):
        raise CaptureError(f"{path}: --axes must name sample, and iq is 2 long, as in sample,antenna=2,iq.")
    axes["iq"] = 2  # Unless it is placed elsewhere, Q follows I.
    if axes.get("antenna", 1) is None:
        example = ",".join("antenna=2" if axis == "antenna" else axis for axis in axes)
        raise CaptureError(
            f"{path} is a raw file, which does not say how many antennas it holds. "
            f"State their number, as in --axes {example}."
        )
    unsized = [axis for axis, count in axes.items() if count is None]
    if len(unsized) > 1:
        raise CaptureError(
            f"{path} is a raw file, which does not say how long its scenes are. "
            "State that in --axes, as in sample=1024."
        )
    step = value_bytes * math.prod(count or 1 for count in axes.values())
    length, spare = divmod(size, step)
    # Only the outermost axis can be cut short without shifting all that follows.
    if (spare and unsized != list(axes)[:1]) or (not unsized and length != 1):
        raise CaptureError(
            f"{path} has {size:,} bytes, which do not fill the axes {text} with {datatype} samples. "
            "Check --axes and --datatype, and that the file is whole."
        )
    # A header and a last sample that was cut short leave the same size, but a header shifts all samples.
    if spare:
        raise CaptureError(
            f"{path} has {size:,} bytes, which is {spare} more than fill the axes {text} with {datatype} "
            "samples. If it has a header, remove that, or I and Q may be swapped. If it was only cut short, "
            f"run `truncate -s {size - spare}` on a copy. Otherwise correct --datatype or --axes."
        )
    return {axis: count or length for axis, count in axes.items()}
