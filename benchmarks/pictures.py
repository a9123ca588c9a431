"""The picture of a task of the catalogue: its labels in each held-out group, and one of its scenes.

`python -m benchmarks.pictures` draws those of the built-in tasks.
"""

import io
import json
import textwrap
from collections import Counter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.evidence.store import suite
from emma.analysis.plots.scene_plot import draw_angles, draw_boxes, draw_constellation, draw_phases
from emma.datasets import EMMADataset, Release
from emma.recordings.catalog.dataset import Classes, Dataset, Position, Task
from emma.references.shipped import picture_of
from emma.schemas import TASK_SPECS

_NO_LICENCE = "none stated"
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
_RANGE_DB = 40


def draw_task(dataset: Dataset, task: Task, scenes: EMMADataset, values: np.ndarray) -> None:
    """A scene is shown only where the makers grant a licence for all of the recordings."""
    shows_scene = _NO_LICENCE not in dataset.licence.lower()
    figure = Figure(figsize=(8 if shows_scene else 4.6, 2.7), layout="constrained")
    panels = figure.subplots(1, 1 + shows_scene, squeeze=False)[0]
    labels = scenes.labels(task.label.column)
    _labels(panels[-1], task, labels, scenes.column(f"group__{task.hold_out[0]}"))
    if shows_scene:
        index = len(values) // 2
        _scene(panels[0], values[index], dataset)
        panels[0].set_title(f"A scene, labelled {labels[index]} {task.unit}", fontsize=10)
    save(figure, task.name)


def save(figure: Figure, task: str) -> None:
    """With a palette, since the pictures ship in the package."""
    figure.savefig(buffer := io.BytesIO(), dpi=90)
    picture_of(task).parent.mkdir(exist_ok=True)
    Image.open(buffer).convert("RGB").quantize(48, Image.Quantize.MAXCOVERAGE).save(
        picture_of(task), optimize=True
    )


def _labels(axes: Axes, task: Task, labels: np.ndarray, groups: np.ndarray) -> None:
    names = sorted(set(groups))
    parts, colours = [labels[groups == name] for name in names], _COLOURS[: len(names)]
    if isinstance(task.label, Position):
        for number, (name, own) in enumerate(zip(names, parts, strict=True)):
            places = np.array([json.loads(cell) for cell in own])
            axes.plot(*places.T[:2], "o", label=name, color=colours[number], fillstyle="none", ms=3 + number)
        axes.set(xlabel=f"x ({task.unit})", ylabel=f"y ({task.unit})")
    elif isinstance(task.label, Classes):
        classes, below = sorted(set(labels)), 0
        for name, own, colour in zip(names, parts, colours, strict=True):
            counts = np.array([Counter(own)[kind] for kind in classes])
            axes.bar(classes, counts, bottom=below, label=name, color=colour)
            below = below + counts
        axes.tick_params("x", labelrotation=90 if len(classes) > 4 else 0, labelsize=7)
        axes.set(ylabel="scenes")
    else:
        axes.hist([own.astype(float) for own in parts], 20, stacked=True, label=names, color=colours)
        axes.set(xlabel=task.unit, ylabel="scenes")
    axes.set_title("The labels in each held-out group", fontsize=10)
    axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _scene(axes: Axes, scene: np.ndarray, dataset: Dataset) -> None:
    if dataset.frames:
        level_db = 20 * np.log10(np.abs(scene[0]).T + 1e-6)
        image = axes.imshow(
            level_db, aspect="auto", origin="lower", vmin=max(level_db.min(), level_db.max() - _RANGE_DB)
        )
        axes.figure.colorbar(image, label="dB")
        axes.set(xlabel="frame", ylabel=dataset.frames.get("bin_kind") or "bin")
    elif len(scene) > 1:
        draw_phases(axes, scene)
    elif dataset.signal == "channel":
        axes.plot(np.abs(scene[0]), linewidth=0.8)
        axes.set(xlabel="sample", ylabel="magnitude")
    else:
        size = int(2 * np.sqrt(scene.size))
        *_, image = axes.specgram(scene[0], NFFT=size, Fs=1, noverlap=3 * size // 4)
        image.set_clim(image.get_clim()[1] - _RANGE_DB)
        axes.set(xlabel="sample", ylabel="cycles per sample")


def _clearest(scenes: EMMADataset, label: str) -> list[EMMADataset]:
    """For each value of `label`, its scene with the highest SNR, the highest first."""
    values, found = scenes.labels(label), {}
    for index in np.argsort([-(snr_db or 0) for snr_db in scenes.column("snr_db")], kind="stable"):
        found.setdefault(values[index], index)
    return [scenes.select(slice(index, index + 1)) for index in found.values()]


def draw_built_in(release: Release, key: str) -> None:
    """Up to three clear scenes, of different labels or radios, in the view that shows the label best."""
    spec, datasets = release.task(key).spec, release.plan(key).dataset_ids
    by_dataset = [_clearest(EMMADataset(release, name, split="dev"), spec.label) for name in datasets]
    chosen = [own[number] for number, own in enumerate(by_dataset)] if datasets[1:] else by_dataset[0]
    chosen = chosen[: 1 if spec.target == "boxes" else 3]
    figure = Figure(figsize=(8, 2.7), layout="constrained")
    for axes, scene in zip(figure.subplots(1, len(chosen), squeeze=False)[0], chosen, strict=True):
        planes, metadata = scene.iq(0).astype(float), scene.scene_manifest(0).metadata
        signal, label = planes[:, 0] + 1j * planes[:, 1], scene.labels(spec.label)[0]
        emitter, rate_hz = metadata["emitters"][0], metadata["scene"]["sample_rate_hz"]
        title = f"{spec.label}: {label}" + (
            f", on {len(signal)} antennas" if datasets[1:] and spec.needs_array else ""
        )
        if spec.needs_array and spec.label_kind != "list":
            angles_deg = [label] if spec.target == "angle" else []
            draw_angles(axes, signal @ signal.conj().T, scene.entry.array, angles_deg)
            axes.get_legend().remove()
        elif spec.label in ("modulation", "transmitter"):
            draw_constellation(axes, signal[0], emitter, rate_hz)
        else:
            _coarse_spectrogram(axes, signal[0], rate_hz)
        if spec.target == "boxes":
            boxes = json.loads(label)
            draw_boxes(axes, "", boxes, sorted({box["family"] for box in boxes}))
            title = "A scene with its boxes"
        elif spec.prompt:
            title = f"{json.loads(scene.labels(spec.prompt)[0])[0]} {json.loads(label)[0]}"
        elif spec.target == "text":
            title = json.loads(label)[0]
        axes.set_title(textwrap.fill(title, 34, max_lines=4), fontsize=9)
    save(figure, key)


def _coarse_spectrogram(axes: Axes, signal: np.ndarray, rate_hz: float) -> None:
    """Few cells and a narrow range, since noise makes a picture's file large."""
    size = int(np.sqrt(len(signal)) / 2)
    *_, image = axes.specgram(
        signal, NFFT=size, Fs=rate_hz / 1e6, noverlap=0, cmap="gray", interpolation="nearest"
    )
    noise_db = np.percentile(np.asarray(image.get_array()), 70)
    image.set_clim(noise_db, min(image.get_clim()[1], noise_db + _RANGE_DB))
    axes.set(xlabel="time (µs)", ylabel="frequency (MHz)")


if __name__ == "__main__":
    mini = Release.open(suite("mini-v0.4"))
    for name in TASK_SPECS:
        draw_built_in(mini, name)
