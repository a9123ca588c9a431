"""A scene's picture: its spectrogram with the constellation and angles or with boxes, or its frames."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter

from emma.analysis.inspection import InspectedScene, Miss
from emma.analysis.plots.figures import save_figure
from emma.metrics.base import Array
from emma.schemas.recipe import ArraySpec
from emma.schemas.release import FrameAxes
from emma.schemas.task import task_of
from emma.text import printable

_MAX_POINTS = 4096
_WORST_COLUMNS, _FEWEST_FOR_SPECTRUM = 3, 256
_COLOURS = ("#56b4e9", "#e69f00", "#009e73", "#f0e442", "#cc79a7", "#d55e00", "#0072b2")
_BIN_UNITS = {"subcarrier": ("frequency", "Hz"), "delay": ("delay", "s"), "range": ("range", "m")}


def plot_scene(scene: InspectedScene, path: Path) -> None:
    """Draw a scene to a .png, .svg or .pdf file."""
    planes, metadata = scene.scenes.iq(0).astype(np.float64), scene.manifest.metadata
    signal = planes[:, 0] + 1j * planes[:, 1]
    covariance = signal @ signal.conj().T
    combined = np.linalg.eigh(covariance)[1][:, -1].conj() @ signal
    emitters, rate_hz = metadata.get("emitters", []), metadata.get("scene", {}).get("sample_rate_hz")

    figure = Figure(figsize=(13, 4.2), layout="constrained")
    if frames := scene.scenes.entry.frames:
        _frames(figure, signal.reshape(len(signal), frames.bins, frames.frames), frames)
    elif boxes := _boxes_of(scene):
        figure.set_figheight(0.6 + 3.6 * len(boxes))
        families = sorted({box["family"] for own in boxes.values() for box in own})
        for number, (title, own) in enumerate(boxes.items(), 1):
            axes = figure.add_subplot(len(boxes), 1, number)
            _spectrogram(axes, signal, rate_hz, "gray")
            draw_boxes(axes, title, own, families)
    else:
        left, middle, right = figure.subplots(1, 3, width_ratios=(1.4, 1, 1.2))
        _spectrogram(left, signal, rate_hz)
        draw_constellation(middle, combined, emitters[0] if emitters else {}, rate_hz)
        angles_deg = [e["aoa_deg"] for e in emitters if e.get("aoa_deg") is not None]
        draw_angles(right, covariance, scene.scenes.entry.array, angles_deg)
    facts = [f"{name} {value}" for name, value in scene.labels.items() if len(str(value)) < 40]
    facts.append(scene.manifest.channel)
    if scene.manifest.snr_db is not None:
        facts.append(f"SNR {scene.manifest.snr_db:g} dB")
    figure.suptitle(printable(f"{scene.manifest.scene_id}:  {',  '.join(facts)}"), parse_math=False)
    save_figure(figure, path)


def draw_phases(axes: Axes, signal: Array) -> None:
    """Each antenna's phase against the first one's, sample by sample."""
    phases_deg = np.angle(signal * signal[:1].conj(), deg=True)
    image = axes.imshow(phases_deg, "twilight", aspect="auto", vmin=-180, vmax=180)
    axes.figure.colorbar(image, ax=axes, label="degrees from antenna 0")
    axes.set(xlabel="sample", ylabel="antenna")
    axes.locator_params(axis="y", integer=True)


def plot_worst(misses: Sequence[Miss], path: Path) -> None:
    """Draw each scene in a panel of its own, under its label and what was predicted."""
    columns = min(len(misses), _WORST_COLUMNS) or 1
    rows = math.ceil(len(misses) / columns) or 1
    figure = Figure(figsize=(4.3 * columns, 3.3 * rows), layout="constrained")
    for number, miss in enumerate(misses, 1):
        axes, entry = figure.add_subplot(rows, columns, number), miss.scene.entry
        planes = miss.scene.iq(0).astype(np.float64)
        has_boxes = miss.scene.wants_grids
        signal = planes[:, 0] + 1j * planes[:, 1]
        if about := entry.frames:
            values = signal.reshape(len(signal), about.bins, about.frames)
            _levels(axes, values, (-0.5, about.frames - 0.5, *_bin_axis(axes, about)))
            axes.set_xlabel("frame")
        elif len(signal) > 1 and signal.shape[1] < _FEWEST_FOR_SPECTRUM:
            draw_phases(axes, signal)
        else:
            _spectrogram(axes, signal, None, "gray" if has_boxes else None)
        said = [f"label: {_brief(miss.label)}", f"predicted: {_brief(miss.prediction)}"]
        if has_boxes:
            sides = [("true", miss.label), ("predicted", miss.prediction)]
            boxes = [box | {"family": side} for side, own in sides for box in own]
            draw_boxes(axes, "", boxes, ["true", "predicted"])
            said = [f"IoU {miss.score:.2f}"]
        lines = [f"{miss.task}, without {miss.fold}", miss.scene.scene_ids[0], *said]
        axes.set_title("\n".join(map(printable, lines)), parse_math=False, fontsize=9)
    save_figure(figure, path)


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return textwrap.shorten(", ".join(map(_brief, value)), 48, placeholder="...")
    return f"{value:.4g}" if isinstance(value, float) else textwrap.shorten(str(value), 48, placeholder="...")


def _frames(figure: Figure, values: Array, about: FrameAxes) -> None:
    """Amplitude and Doppler in each bin of `values` (antennas, bins, frames), as means over the antennas."""
    left, right = figure.subplots(1, 2, sharey=True)
    rate_hz, count = about.frame_rate_hz, about.frames
    bins, edges = _bin_axis(left, about), np.array([0, count]) - 0.5
    _levels(left, values, (*edges / (rate_hz or 1), *bins))
    left.set(title="Amplitude", xlabel="time (s)" if rate_hz else "frame")
    # What stands still is often so strong that it would hide all that moves.
    moving = (values - values.mean(axis=-1, keepdims=True)) * np.hanning(count + 2)[1:-1]
    dopplers = (edges - count // 2) * (rate_hz or 1) / count
    _levels(right, np.fft.fftshift(np.fft.fft(moving), -1), (*dopplers, *bins))
    title = "Doppler of the amplitude" if about.amplitudes_only else "Doppler"
    right.set(title=f"{title}, without each bin's mean", xlabel="Hz" if rate_hz else "cycles per frame")


def _bin_axis(axes: Axes, about: FrameAxes) -> Array:
    """Word the axis of bins, and give its two ends."""
    ends = np.array([0, about.bins]) - 0.5
    if not (about.bin_kind and about.bin_spacing):
        axes.set_ylabel(about.bin_kind or "bin")
        return ends
    name, unit = _BIN_UNITS[about.bin_kind]
    if about.subcarriers:  # A log leaves some out, so each tick names its own row.
        subcarriers = np.array(about.subcarriers)
        frequencies_hz = subcarriers * about.bin_spacing / np.median(np.diff(subcarriers))
        rows = np.linspace(0, about.bins - 1, 7).astype(int)
        axes.set_yticks(rows, [EngFormatter(unit, places=1)(hz) for hz in frequencies_hz[rows]])
        axes.set_ylabel("frequency from the carrier")
        return ends
    axes.yaxis.set_major_formatter(EngFormatter(unit))
    axes.set_ylabel(f"{name} from the first bin")
    return ends * about.bin_spacing


def _levels(axes: Axes, values: Array, extent: Any, colours: str | None = None) -> None:
    """The power of `values` (antennas, rows, columns), in dB below its peak."""
    power = (np.abs(values) ** 2).mean(axis=0)
    level_db = 10 * np.log10(power / (power.max() or 1) + 1e-6)
    lowest_db = np.percentile(level_db, 3)
    image = axes.imshow(level_db, colours, origin="lower", aspect="auto", extent=extent, vmin=lowest_db)
    axes.figure.colorbar(image, ax=axes, label="dB")


def _boxes_of(scene: InspectedScene) -> dict[str, list[dict[str, Any]]]:
    """The true boxes, and each run's, by the title of their panel."""
    entry = scene.scenes.entry
    labels = {name: task.label for name, task in entry.tasks.items() if task.label}
    boxed = {name: label for name, label in labels.items() if entry.label_type(label) == "boxes"}
    boxes = {f"True {label}": scene.labels[label] or [] for label in boxed.values()}
    for run, said in scene.predictions.items():
        boxes |= {f"{key}, as {run} predicts": own for key, own in said.items() if task_of(key) in boxed}
    return boxes


def draw_boxes(axes: Axes, title: str, boxes: list[dict[str, Any]], families: list[str]) -> None:
    marks = {}
    for box in boxes:
        corner = box["start"], box["low"] + 0.5
        size = box["stop"] - box["start"], box["high"] - box["low"]
        colour = _COLOURS[families.index(box["family"]) % len(_COLOURS)]
        marks[box["family"]] = axes.add_patch(
            Rectangle(corner, *size, fill=False, transform=axes.transAxes, edgecolor=colour, linewidth=1.5)
        )
    axes.set_title(printable(title), parse_math=False)
    if marks:
        legend = axes.legend(
            marks.values(), map(printable, marks), loc="upper right", fontsize=8, ncols=len(marks)
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def _spectrogram(axes: Axes, signal: Array, rate_hz: float | None, colours: str | None = None) -> None:
    samples = signal.shape[1]
    size = min(int(2 * np.sqrt(samples)), samples)
    frames = np.lib.stride_tricks.sliding_window_view(signal, size, axis=1)[:, :: max(size // 4, 1)]
    spectra = np.fft.fftshift(np.fft.fft(frames * np.hanning(size + 2)[1:-1]), axes=-1)
    duration, half = (samples / rate_hz * 1e6, rate_hz / 2e6) if rate_hz else (samples, 0.5)
    _levels(axes, spectra.swapaxes(1, 2), (0, duration, -half, half), colours)
    units = ("time (µs)", "frequency (MHz)") if rate_hz else ("sample", "cycles per sample")
    axes.set(title="Spectrogram", xlabel=units[0], ylabel=units[1])


def draw_constellation(axes: Axes, signal: Array, emitter: dict[str, Any], rate_hz: float | None) -> None:
    time, title = np.arange(len(signal)), "Constellation (samples)"
    if rate_hz and "frequency_offset_hz" in emitter:
        signal = signal * np.exp(-2j * np.pi * emitter["frequency_offset_hz"] / rate_hz * time)
    if "roll_off" in emitter:
        period, roll_off = emitter["symbol_period"], emitter["roll_off"]
        taper = np.clip((np.abs(np.fft.fftfreq(len(signal))) * period - (1 - roll_off) / 2) / roll_off, 0, 1)
        matched = np.fft.ifft(np.fft.fft(signal) * np.cos(np.pi / 2 * taper))
        # Power peaks at the symbol instants, so the phase of its clock line gives the timing.
        start = -np.angle(np.abs(matched) ** 2 @ np.exp(-2j * np.pi * time / period)) / (2 * np.pi) * period
        instants = np.arange(start + 4 * period, len(signal) - 4 * period, period)
        fine = np.fft.ifft(np.insert(np.fft.fft(matched), len(signal) // 2, np.zeros(15 * len(signal))))
        signal, title = fine[np.rint(16 * instants).astype(int)], "Constellation (symbols, not equalized)"
    points = signal[:_MAX_POINTS] / (np.sqrt(np.mean(np.abs(signal) ** 2)) or 1)
    axes.plot(points.real, points.imag, ".", markersize=2, alpha=0.6)
    reach = max(2.2, float(np.percentile(np.abs(points), 99)) if len(points) else 0)
    axes.set(title=title, xlabel="I", ylabel="Q", xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")


def draw_angles(axes: Axes, covariance: Array, array: ArraySpec | None, labels_deg: list[float]) -> None:
    axes.set(title="Angle spectrum", xlabel="degrees from broadside", ylabel="dB")
    if len(covariance) == 1 or array is None:
        why = "One antenna" if len(covariance) == 1 else "Unknown geometry:\nimport with --spacing"
        axes.text(0.5, 0.5, why, ha="center", va="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    angles = np.linspace(-1, 1, 721) * (180 if array.geometry == "circular" else 90)
    towards = np.array([np.cos(np.radians(angles)), np.sin(np.radians(angles)), np.zeros_like(angles)])
    steering = np.exp(2j * np.pi * np.array(array.positions()) @ towards)
    power = np.abs(np.sum(steering.conj() * (covariance @ steering), axis=0))
    axes.plot(angles, 10 * np.log10(power / (power.max() or 1) + 1e-4), label="beam scan")
    for number, angle in enumerate(labels_deg):
        axes.axvline(angle, color="crimson", linestyle="--", label=None if number else "label")
    axes.legend(loc="lower right")
