"""RadioML 2016.10a.

The makers' generate_RML2016.10a.py pickles, in Python 2, a dictionary from (modulation, SNR) to a float32
array of shape (example, I or Q, sample).
"""

from itertools import product

import numpy as np

from emma.errors import CaptureError
from emma.hashing import hash_file
from emma.recordings.catalog.archives import _radioml
from emma.recordings.catalog.dataset import Dataset, Reading, Request
from emma.recordings.catalog.pickles import is_float_array, load_plain
from emma.recordings.catalog.scenes import example_source, only_file
from emma.recordings.catalog.sources import Supplied

_WINDOW, _EXAMPLES = 128, 220_000
_MODULATIONS = ("8PSK", "AM-DSB", "AM-SSB", "BPSK", "CPFSK", "GFSK", "PAM4", "QAM16", "QAM64", "QPSK", "WBFM")
_SNRS_DB = range(-20, 20, 2)


def _read(request: Request) -> Reading:
    path = only_file(request)
    content, hashes = load_plain(path), [hash_file(path)]

    def refuse(cause: str) -> CaptureError:
        return CaptureError(f"{path} is not RadioML 2016.10a: {cause}. Give RML2016.10a_dict.pkl.")

    if not isinstance(content, dict):
        raise refuse("it holds no dictionary")
    cells = {}
    for modulation, snr_db in product(_MODULATIONS, _SNRS_DB):
        # A copy that was saved again from Python 3 may have bytes for names.
        examples = content.get((modulation, snr_db), content.get((modulation.encode(), snr_db)))
        if not is_float_array(examples, (2, _WINDOW)):
            raise refuse(f"it has no examples of 2 x {_WINDOW} floats for {modulation} at {snr_db} dB")
        examples = np.asarray(examples)
        source = example_source("pickle", path, hashes, examples)
        cells[modulation, float(snr_db)] = source, np.arange(len(examples))
    if len(content) > len(cells):
        raise refuse(f"it has {len(content)} pairs of modulation and SNR, not {len(cells)}")
    if len({len(rows) for _, rows in cells.values()}) > 1:
        raise refuse("its modulations and SNRs differ in their numbers of examples")
    return _radioml.split_cells(str(path), cells, _WINDOW, _EXAMPLES, request.everything)


DATASET = Dataset(
    "radioml-2016",
    summary="RadioML 2016.10a: 11 simulated modulations at 20 SNRs",
    source=Supplied(
        _radioml.SOURCE,
        ["RML2016.10a_dict.pkl", "RML2016.10a_dict.dat"],
        copies=["rml2016?10a*.pkl", "rml2016?10a*.dat"],
    ),
    credit="T. O'Shea and N. West, Radio Machine Learning Dataset Generation with GNU Radio (2016); DeepSig.",
    licence=_radioml.LICENCE,
    tasks=["E-ID-AMC"],
    holds_out=_radioml.HOLDS_OUT,
    read=_read,
    window=_WINDOW,
)
