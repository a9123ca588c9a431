"""Public datasets, each read from its makers' own files."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """A task of an archive, in words. No release stores these."""

    name: str
    title: str
    unit: str
    """Of its label. Classes have none."""
    about: str


def archive_tasks() -> Mapping[str, Task]:
    """The tasks that the catalogue's archives declare, by name."""
    tasks = [
        Task("BLE-COLUMN", "Bluetooth angle, columns", "degrees", "Find a tone's angle along the columns."),
        Task("BLE-ROW", "Bluetooth angle, rows", "degrees", "Find a tone's angle along the rows."),
        Task("FT8-SNR", "FT8 signal report", "dB", "Estimate the SNR that the decoder reported."),
        Task("ISM-CODE", "ISM line code", "", "Name the line code of a sensor's burst."),
        Task("ISM-PROTOCOL", "ISM protocol", "", "Name the protocol of a sensor's burst."),
        Task("ISM-WIDTH", "ISM pulse width", "octaves", "Estimate the width of a burst's shortest symbol."),
        Task("UWB-PATH", "UWB direct path", "", "Say whether the direct path is clear, weakened or blocked."),
        Task("WIFI-ACTIVITY", "Wi-Fi activity", "", "Name what a person does between two Wi-Fi cards."),
    ]
    return {task.name: task for task in tasks}
