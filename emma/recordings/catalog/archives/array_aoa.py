"""Angles of arrival at the rows of a massive-MIMO array.

The label is the angle that a row senses, asin(sin(azimuth) sin(elevation)). A scene is one frame at one row.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from emma.hashing import hash_file
from emma.recordings.catalog.dataset import Dataset, Reading, Request
from emma.recordings.catalog.scenes import example_source
from emma.recordings.catalog.sources import Git
from emma.recordings.windows import Recording, labelled

_FRAMES = 20


def _position(path: Path) -> Iterator[Recording]:
    from scipy.io import loadmat

    elevation_path = path.with_name(path.name.replace("_az", "_elev"))
    content, hashes = loadmat(path), [hash_file(path), hash_file(elevation_path)]
    azimuth = math.radians(content["output_az"].item())
    elevation = math.radians(loadmat(elevation_path)["output_elev"].item())
    labels = {"aoa_deg": round(math.degrees(math.asin(math.sin(azimuth) * math.sin(elevation))), 2)}
    # Each frame is (row, antenna, sample), and is one scene, so none crosses the break between two.
    frames = np.stack([content[f"output_samples_frame_{number}"] for number in range(1, _FRAMES + 1)], axis=1)
    for number, planes in enumerate(np.stack([frames.real, frames.imag], axis=-2).astype(np.float32), 1):
        source = example_source("matlab", path, hashes, planes, member=f"row{number}", carrier_hz=3.55e9)
        yield Recording(source, labelled(source, labels), {"group": source.member})


def _read(request: Request) -> Reading:
    return Reading([row for path in request.files if path.stem.endswith("_az") for row in _position(path)])


DATASET = Dataset(
    "array-aoa",
    summary="OFDM from 8 positions, at four-antenna rows of an array in an anechoic chamber",
    source=Git(
        "https://github.com/C2A2-at-Florida-Atlantic-University/icasp",
        commit="2b205425779468ea9327de978518a87bc4468819",
    ),
    credit="Recorded on the POWDER-RENEW testbed. Calibrated and labelled by S. Mazokha, S. Naderi, "
    "G. Orfanidis, G. Sklivanitis, D. Pados and J. Hallstrom (ICASSP 2023).",
    licence="None stated",
    tasks=["E-LOC-AOA"],
    holds_out="Each row of the array. All folds share the eight angles, so in angle it is in-distribution.",
    read=_read,
    window=128,
    array={"geometry": "linear", "spacing_wavelengths": 0.94},
)
