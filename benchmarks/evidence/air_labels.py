"""Rule 1 of `air-1`: its labels against a measurement of the scenes. And a picture of a scene of each set."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.evidence.store import getting, release
from benchmarks.figures import ROOT
from benchmarks.sections import Rows
from emma.datasets import EMMADataset
from emma.recordings.catalog import SUITES, datasets
from emma.recordings.catalog.archives.ble_angles import beams


def air_1() -> Path:
    return release("air-1", *getting("air-1"))


def _scenes(name: str) -> tuple[EMMADataset, np.ndarray]:
    scenes = EMMADataset(air_1(), name, "all")
    planes = np.stack([scenes.iq(index) for index in range(len(scenes))])
    return scenes, planes[:, :, 0] + 1j * planes[:, :, 1]


def air_labels() -> Rows:
    """This also draws docs/images/air.png."""
    _draw(ROOT / "docs/images/air.png")
    for name in SUITES["air-1"]:
        dataset, (scenes, signal) = datasets()[name], _scenes(name)
        result = dataset.check(
            dataset.rows(), signal, {label: scenes.labels(label) for label in scenes.entry.labels}
        )
        yield {"Set": f"`{name}`", "Checked against": dataset.check.__doc__.rstrip("."), "Result": result}


def _draw(path: Path) -> None:
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    chosen = {
        "ism-signals": ("label__line_code", "pwm"),
        "ism-protocols": ("label__protocol", "hideki_ts04"),
        "ble-angles": ("group__receiver", "array5"),
        "wifi-activity": ("label__activity", "squat"),
        "ft8-snr": ("group__session", "november"),
        "uwb-path": ("label__direct_path", "blocked"),
    }
    for axes, (name, wanted) in zip(figure.subplots(2, 3).ravel(), chosen.items(), strict=True):
        scenes, signal = _scenes(name)
        index = list(scenes.column(wanted[0])).index(wanted[1])
        scene, labels = signal[index], {label: scenes.labels(label)[index] for label in scenes.entry.labels}
        if name == "ble-angles":
            axes.imshow(beams(scene), origin="lower", extent=(-1, 1, -1, 1))
            axes.plot(*np.sin(np.radians([labels["row_deg"], labels["column_deg"]])), "r+")
            axes.set(xlabel="sine along a row", ylabel="sine along a column")
        elif name == "ft8-snr":
            axes.specgram(scene[0], NFFT=32, Fs=200, noverlap=24, pad_to=128, vmin=-75)
            axes.set(xlabel="seconds", ylabel="Hz")
        else:
            axes.plot(np.abs(scene).T, linewidth=0.6)
            axes.set(xlabel="sample", ylabel="magnitude")
        axes.set_title(f"{name}\n{', '.join(f'{key} {value}' for key, value in labels.items())}", fontsize=9)
    figure.savefig(path, dpi=90)
