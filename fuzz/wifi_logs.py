"""Wi-Fi cards' logs. An input's first byte picks the kind."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from capture_files import atheros_log, esp32_log, intel_log, nexmon_log
from emma.recordings.formats.readers import read_sources
from emma.recordings.formats.source import ReadOptions
from emma.recordings.formats.wifi_logs import LOGS


def seeds(folder: Path) -> list[bytes]:
    """Two packets of each kind."""
    values = np.full((2, 64, 2, 2), 3 - 4j)
    logs = (
        intel_log(values[:, :30]),
        atheros_log(values[:, :56]),
        nexmon_log(values, 0xDEAD),
        esp32_log(values[..., 0, 0] * (np.arange(64) < 59), 1),
    )
    return [bytes([kind]) + log for kind, log in enumerate(logs)]


def parse(data: bytes, folder: Path) -> None:
    """Read all frames of the log `data`, in the scratch `folder`."""
    path = folder / "log.dat"
    path.write_bytes(data[1:])
    with TemporaryDirectory(dir=folder) as scratch:
        (source,) = read_sources(path, ReadOptions(Path(scratch), list(LOGS)[sum(data[:1]) % len(LOGS)]))
        assert np.isfinite(source.stretches[0].read(0, source.stretches[0].length)).all()
