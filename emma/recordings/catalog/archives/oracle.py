"""The over-the-air recordings of ORACLE, in the folder KRI-16Devices-RawData.

They look like SigMF, but the makers' mat2sigmf.py departs from it twice. It nests the metadata under
`_metadata`, and it states `cf32` while it writes each float32 as a float64. Another version of the script
does write float32, so the width is taken from the file's size and its stated number of samples.
"""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from emma.errors import CaptureError
from emma.files import read_limited
from emma.hashing import hash_file
from emma.recordings.catalog.dataset import Dataset, Reading, Request
from emma.recordings.catalog.scenes import Sampler
from emma.recordings.catalog.sources import Supplied
from emma.recordings.formats.source import Source, interleaved
from emma.recordings.windows import Recording

_WINDOW, _MAX_METADATA_BYTES = 128, 1 << 20
_NAME = re.compile(r"WiFi_air_X310_(\w{1,16})_(\d{1,3}ft)_run\d+\.sigmf-data")


def _capture(path: Path) -> tuple[Source, str, str]:
    """A recording that is not hashed yet, its transmitter and its distance."""
    if not (name := _NAME.fullmatch(path.name)):
        raise CaptureError(
            f"{path} is not named like ORACLE's WiFi_air_X310_3123D7B_2ft_run1.sigmf-data. "
            "Give the folder KRI-16Devices-RawData."
        )
    about = path.with_suffix(".sigmf-meta")
    try:
        content = json.loads(read_limited(about, _MAX_METADATA_BYTES))["_metadata"]
        samples = int(content["annotations"][0]["core:sample_count"])
        rate_hz = float(content["global"]["core:sample_rate"])
        carrier_hz = float(content["captures"][0]["frequency"])
        if not all(0 < value < 1e12 for value in (samples, rate_hz, carrier_hz)):
            raise ValueError("a count or a frequency is out of range")
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise CaptureError(
            f"{about} is not ORACLE's metadata ({type(error).__name__}: {error}). Unpack the archive again."
        ) from error
    size = path.stat().st_size
    if size not in (16 * samples, 8 * samples):
        raise CaptureError(
            f"{path} has {size:,} bytes, and its {samples:,} samples take {16 * samples:,}. "
            "Unpack the archive again."
        )
    stretch = interleaved(path, 0, np.dtype(f"<f{size // (2 * samples)}"), 1, samples)
    # The values were float32 before the makers widened them, so rounding loses nothing.
    source = Source("sigmf", str(path), [], 1, np.dtype("f4"), [stretch], path.stem, rate_hz)
    return replace(source, carrier_hz=carrier_hz), name[1], name[2]


def _read(request: Request) -> Reading:
    by_name: dict[str, Path] = {}
    for path in request.files:
        if (earlier := by_name.setdefault(path.name, path)) != path:
            raise CaptureError(f"{earlier} and {path} are the same recording. Give one copy.")
    captures = {path: _capture(path) for path in request.files}
    if len({distance for _, _, distance in captures.values()}) < 2:
        raise CaptureError(
            f"{next(iter(captures)).parent} has recordings at one distance, and each is held out in turn. "
            "Give the folder KRI-16Devices-RawData, or at least two of the folders in it."
        )
    sizes = [source.stretches[0].length // _WINDOW for source, _, _ in captures.values()]
    sampler, recordings = Sampler.of("oracle", sizes, "recording", request.everything), []
    with request.progress("Hashing recordings", len(captures)) as advance:
        for path, (source, transmitter, distance) in captures.items():
            source.file_hashes.extend([hash_file(path), hash_file(path.with_suffix(".sigmf-meta"))])
            spans = sampler.spans(source, _WINDOW, {"transmitter": transmitter})
            recordings.append(Recording(source, spans, {"distance": distance}))
            advance(1)
    return Reading(recordings, ["distance"], sampler.statement)


DATASET = Dataset(
    "oracle",
    summary="ORACLE: Wi-Fi frames from 16 like USRP X310 radios, at distances of 2 to 62 feet",
    source=Supplied("https://genesys-lab.org/oracle", ["WiFi_air_X310_*ft_run*.sigmf-data"]),
    credit="K. Sankhe and others, ORACLE: Optimized Radio clAssification through Convolutional neuraL "
    "nEtworks (INFOCOM 2019); Genesys Lab, Northeastern University.",
    licence="None stated; the makers ask that their paper be cited",
    tasks=["E-ID-FP"],
    holds_out="Each distance.",
    read=_read,
    window=_WINDOW,
)
