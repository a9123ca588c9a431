"""The kinds of sample file, each with its reader and the options of an import that apply to it."""

import lzma
import math
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path

import numpy as np

from emma.errors import CaptureError
from emma.metrics.base import Array
from emma.recordings.formats import sigmf_files
from emma.recordings.formats.array_files import read_array
from emma.recordings.formats.raw_files import read_raw
from emma.recordings.formats.signatures import HEADED, recognise
from emma.recordings.formats.source import Annotation, ReadOptions, Source
from emma.recordings.formats.wav_files import read_wav

SIGMF_ARCHIVES = (".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")

_OWN = {
    "a MATLAB file": (".mat",),
    "an HDF5 file": (".mat", ".h5", ".hdf5"),
    "a NumPy array": (".npy",),
    "a zip archive": (".npz",),
    "a WAV file": (".wav",),
    "text": (".sigmf-meta", ".sigmf-collection"),
    HEADED: (".sigmf-meta", ".sigmf-collection"),
}
_MALFORMED = (
    *(OSError, EOFError, ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError),
    RuntimeError,  # h5py's, as for links that form a circle.
    *(struct.error, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
_PLACING = ("core:freq_lower_edge", "core:freq_upper_edge", "core:label")
_TUNING_TOLERANCE = 1e-4
"""Receivers may state their own measured rates and carriers, which lie some parts in a million apart."""


class Kind(StrEnum):
    """A kind of sample file, as messages name it."""

    RAW = "a raw file"
    WAV = "a WAV file"
    SIGMF = "a SigMF recording"
    ARRAY = "a .npy file"
    NAMED_ARRAYS = "a MATLAB, HDF5 or .npz file"


_ENDINGS = {
    Kind.WAV: (".wav",),
    Kind.SIGMF: (".sigmf-meta", ".sigmf-data", ".sigmf-collection", *SIGMF_ARCHIVES),
    Kind.ARRAY: (".npy",),
    Kind.NAMED_ARRAYS: (".npz", ".mat", ".h5", ".hdf5"),
}
ARRAYS = (Kind.ARRAY, Kind.NAMED_ARRAYS)
APPLIES_TO = {
    "datatype": (Kind.RAW,),
    "variable": (Kind.NAMED_ARRAYS,),
    "axes": (Kind.RAW, *ARRAYS),
    "annotations": (Kind.SIGMF,),
    "column": ARRAYS,
}
"""The options that depend on the kind of file. Every other one applies to all kinds."""
PER_FILE = ("datatype", "variable", "axes")
"""The options that a column of the index may give for one file."""


def kind_of(path: Path) -> Kind:
    """The kind of the file at `path`, by its name. An unknown extension means raw samples."""
    return next((kind for kind, endings in _ENDINGS.items() if path.name.lower().endswith(endings)), Kind.RAW)


def check_applies(option: str, path: Path, way_out: str) -> None:
    """Refuse an option that is not for this kind of file. The message ends in `way_out`."""
    if kind_of(path) not in APPLIES_TO[option]:
        raise CaptureError(
            f"{path} is {kind_of(path)}, to which --{option} does not apply: "
            f"it needs {' or '.join(APPLIES_TO[option])}. {way_out}"
        )


def read_sources(path: Path, options: ReadOptions) -> list[Source]:
    """The recordings in a file: one, unless it is an archive of several.

    The extension picks the format, and an unknown one means raw samples.
    """
    readers = {Kind.RAW: read_raw, Kind.WAV: read_wav, Kind.SIGMF: _read_sigmf}
    with named_faults(path):
        return readers.get(kind_of(path), read_array)(path, options)


def _read_sigmf(path: Path, options: ReadOptions) -> list[Source]:
    if path.name.lower().endswith(SIGMF_ARCHIVES):
        sources, is_collection = sigmf_files.read_archive(path, options.scratch)
        return [as_antennas(sources)] if is_collection else sources
    if path.suffix.lower() == ".sigmf-collection":
        return [as_antennas(sigmf_files.read_collection(path))]
    return [sigmf_files.read_pair(path)]


@contextmanager
def named_faults(path: Path) -> Iterator[None]:
    """Turn whatever a reader raises for a missing or malformed file into a CaptureError."""
    try:
        refuse_folder(path)
        if not path.is_file():
            raise CaptureError(f"{path} is not a file. Paths are relative to the index.")
        yield
    except _MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        found = None if isinstance(error, OSError) and error.errno else recognise(path)
        # A file of the format that its name states is merely damaged.
        if found and not path.name.lower().endswith(
            (*SIGMF_ARCHIVES, ".sigmf-data", *_OWN.get(found[0], ()))
        ):
            cause = f"it is {found[0]}. {found[1]}"
        raise CaptureError(f"{path} cannot be read: {cause}") from error


def refuse_folder(path: Path) -> None:
    if not path.is_dir():
        return
    if any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")) or path.suffix == ".zarr":
        raise CaptureError(
            f"{path} is a Zarr folder, and EMMA does not read Zarr. "
            "Open it with the zarr package, and convert its samples with numpy.save."
        )
    raise CaptureError(
        f"{path} is a folder, not a file. List each file of samples in a row of an index. "
        "For captures without labels, give --unlabelled."
    )


def as_antennas(sources: Sequence[Source]) -> Source:
    """Sources that were recorded together, as the antennas of one array in the order given.

    The name is the first one's. The annotations are those of all, and the settings must agree.
    """
    first = sources[0]
    for other in sources[1:]:
        if [item.length for item in other.stretches] != [item.length for item in first.stretches]:
            raise CaptureError(f"{other.name} and {first.name} differ in length, so they are not one array.")
        if (other.dtype, other.frame) != (first.dtype, first.frame):
            raise CaptureError(
                f"{other.name} and {first.name} differ in datatype or bins, so they are not one array."
            )

    def read(number: int, start: int, stop: int) -> Array:
        return np.concatenate([source.stretches[number].read(start, stop) for source in sources])

    def carrier_hz(number: int) -> float | None:
        return _agreed(sources, "carrier", [source.stretches[number].carrier_hz for source in sources])

    return replace(
        first,
        file_hashes=[content_hash for source in sources for content_hash in source.file_hashes],
        sample_rate_hz=_agreed(sources, "sample rate", [source.sample_rate_hz for source in sources]),
        carrier_hz=_agreed(sources, "carrier", [source.carrier_hz for source in sources]),
        num_rx=sum(source.num_rx for source in sources),
        annotations=_merged_annotations(sources),
        stretches=[
            replace(item, read=partial(read, number), carrier_hz=carrier_hz(number))
            for number, item in enumerate(first.stretches)
        ],
    )


def _agreed(sources: Sequence[Source], setting: str, values_hz: Sequence[float | None]) -> float | None:
    stated = [(source.name, value) for source, value in zip(sources, values_hz, strict=True) if value]
    if not stated:
        return None
    first, first_hz = stated[0]
    for other, other_hz in stated[1:]:
        if not math.isclose(first_hz, other_hz, rel_tol=_TUNING_TOLERANCE):
            raise CaptureError(
                f"{other} and {first} differ in {setting}, {other_hz:.12g} and {first_hz:.12g} Hz, so they "
                "are not one array. Correct their names or metadata, or list them as separate recordings."
            )
    return first_hz


def _merged_annotations(sources: Sequence[Source]) -> list[Annotation]:
    """Those of every antenna, but for any that an earlier antenna has too."""

    def key(note: Annotation) -> tuple[object, ...]:
        return note.start, note.stop, *(str(note.fields.get(name)) for name in _PLACING)

    merged: list[Annotation] = []
    for source in sources:
        earlier = set(map(key, merged))
        merged += [note for note in source.annotations if key(note) not in earlier]
    return merged
