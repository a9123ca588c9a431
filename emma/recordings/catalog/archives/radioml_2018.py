"""RadioML 2018.01A.

One HDF5 file holds X (example, sample, I or Q), the one-hot modulations Y (example, class), and the SNRs Z
(example, 1). It has 21 GB, and Y alone half of one, so everything is read in blocks.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.hashing import hash_file
from emma.metrics.base import Array
from emma.recordings.catalog.archives import radioml_2016
from emma.recordings.catalog.dataset import Reading, Request
from emma.recordings.catalog.scenes import example_source, only_file
from emma.recordings.catalog.sources import Supplied

_WINDOW, _EXAMPLES, _BLOCK = 1024, 2_555_904, 1 << 16
# The columns of Y follow the list in the makers' paper. The classes.txt beside the file has another order,
# which would give the classes wrong names, so it is never read.
_MODULATIONS = (
    *("OOK", "4ASK", "8ASK", "BPSK", "QPSK", "8PSK", "16PSK", "32PSK"),
    *("16APSK", "32APSK", "64APSK", "128APSK", "16QAM", "32QAM", "64QAM", "128QAM", "256QAM"),
    *("AM-SSB-WC", "AM-SSB-SC", "AM-DSB-WC", "AM-DSB-SC", "FM", "GMSK", "OQPSK"),
)


def _refusal(path: Path, cause: str) -> CaptureError:
    return CaptureError(
        f"{path} is not RadioML 2018.01A: {cause}. Give GOLD_XYZ_OSC.0001_1024.hdf5, unpacked and whole."
    )


def _check_layout(path: Path, file: Any) -> None:
    for name, row_shape, kinds in (("X", (_WINDOW, 2), "f"), ("Y", (len(_MODULATIONS),), "biuf")):
        shape = getattr(file.get(name), "shape", None) or ()
        if shape[1:] != row_shape or file[name].dtype.kind not in kinds:
            raise _refusal(path, f"it has no array {name} whose rows are numbers of shape {row_shape}")
    count, snr_shape = len(file["X"]), getattr(file.get("Z"), "shape", None)
    has_snrs = snr_shape in ((count,), (count, 1)) and file["Z"].dtype.kind in "iuf"
    if len(file["Y"]) != count or not has_snrs:
        raise _refusal(path, f"Y and Z do not give a class and an SNR for each of the {count:,} rows of X")
    if not count:
        raise _refusal(path, "it holds no examples")


def _classes(path: Path, one_hot: Any) -> Array:
    classes = np.empty(len(one_hot), np.int8)
    for start in range(0, len(one_hot), _BLOCK):
        block = one_hot[start : start + _BLOCK]
        is_wrong = ((block == 1).sum(axis=1) != 1) | ((block != 0).sum(axis=1) != 1)
        if is_wrong.any():
            raise _refusal(path, f"row {start + int(is_wrong.argmax())} of Y does not name exactly one class")
        classes[start : start + _BLOCK] = block.argmax(axis=1)
    return classes


def _read(request: Request) -> Reading:
    import h5py

    from emma.recordings.formats.containers import files_behind

    path = only_file(request)
    try:
        file = request.resources.enter_context(h5py.File(path))
    except OSError as error:
        raise _refusal(path, f"it does not open as HDF5 ({error})") from error
    _check_layout(path, file)
    parts = dict.fromkeys(part for name in "XYZ" for part in files_behind(file, name))
    samples, classes, snrs_db = file["X"], _classes(path, file["Y"]), file["Z"][:].ravel()
    levels_db = np.unique(snrs_db)
    if not np.isin(levels_db, range(-20, 32, 2)).all():
        raise _refusal(path, "Z holds other values than the even SNRs from -20 to 30 dB")
    with request.progress(f"Hashing {path.name}", 1) as advance:
        hashes = [hash_file(part) for part in (path, *parts)]
        advance(1)
    source, cells = example_source("hdf5", path, hashes, samples, is_iq_last=True), {}
    for number, modulation in enumerate(_MODULATIONS):
        rows = np.flatnonzero(classes == number)
        for snr_db in np.unique(snrs_db[rows]):
            cells[modulation, float(snr_db)] = source, rows[snrs_db[rows] == snr_db]
    return radioml_2016.split_cells(str(path), cells, _WINDOW, _EXAMPLES, request.everything)


DATASET = replace(
    radioml_2016.DATASET,
    name="radioml-2018",
    summary="RadioML 2018.01A: 24 modulations at 26 SNRs, with simulated channels",
    source=Supplied(
        radioml_2016.DATASET.source.address,
        ["GOLD_XYZ_OSC.0001_1024.hdf5"],
        copies=["gold_xyz_osc*.hdf5", "gold_xyz_osc*.h5"],
    ),
    credit="T. O'Shea, T. Roy and T. C. Clancy, Over-the-Air Deep Learning Based Radio Signal Classification "
    "(2018); DeepSig.",
    read=_read,
    window=_WINDOW,
)
