"""The kinds of sample file, and which options of an import apply to each."""

import logging
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

from emma.errors import CaptureError
from emma.recordings.formats.axes import parse_axes
from emma.recordings.index import IndexRow

SIGMF_ARCHIVES = (".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip")

log = logging.getLogger(__name__)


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


def options_by_kind(rows: Sequence[IndexRow], given: Mapping[str, object]) -> dict[str, list[Kind]]:
    """The kinds of file that each option of an import is meant for. One that fits no file is refused."""
    for row in rows:
        for option in PER_FILE:
            if option in row.cells:
                check_applies(option, row.path, f"Empty the cell {option} at {row.where}.")
    return {option: _meant_for(rows, option, str(value)) for option, value in given.items() if value}


def _meant_for(rows: Sequence[IndexRow], option: str, value: str) -> list[Kind]:
    able = [row for row in rows if kind_of(row.path) in APPLIES_TO[option]]
    if not able:
        check_applies(option, rows[0].path, "No file of this import is one, so leave the option out.")
    if option not in PER_FILE:
        return list(APPLIES_TO[option])
    if not any(row.cells.get(option, value) == value for row in able):
        raise CaptureError(
            f"--{option} {value} applies to no file: each one that could take it has another {option} in the "
            f"index, as at {able[0].where}. Leave the option out, or empty those cells."
        )
    waiting = [(row, kind_of(row.path)) for row in rows if option not in row.cells]
    kinds = list(APPLIES_TO[option])
    # Any run of bytes can be read along an array's axes, so a raw file would be misread without a sign.
    if option == "axes" and "=" not in value and any(kind in ARRAYS for _, kind in waiting):
        kinds.remove(Kind.RAW)
        raw = [row for row, kind in waiting if kind is Kind.RAW]
        if raw and list(parse_axes(value)) == ["iq", "sample"]:
            raise CaptureError(
                f"--axes {value} may be meant for the arrays alone, or also for the raw file {raw[0].path}. "
                f"Give each raw file a cell axes, as at {raw[0].where}: iq,sample or the usual sample,iq."
            )
    if others := [row for row, kind in waiting if kind not in kinds]:
        log.warning(
            "--%s is not applied to %d of the files, such as %s, which is %s.",
            *(option, len(others), others[0].path, kind_of(others[0].path)),
        )
    return kinds
