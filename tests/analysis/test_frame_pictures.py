"""How a scene of frames is shown, and what the controls make of it."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from emma.analysis.control_features import FirstAntenna, OffsetAndLevel
from emma.analysis.plots import scene_plot
from emma.datasets import EMMADataset
from emma.datasets.dataset import Context
from emma.schemas.release import FrameAxes
from support import emma, emma_json, write

FRAMES, BINS = 32, 12
CONTEXT = Context(kind="frames", frames=FRAMES, bins=BINS)


def stored(frames):
    series = frames.transpose(0, 2, 1).reshape(len(frames), -1)
    return torch.from_numpy(np.stack([series.real, series.imag], axis=1)).float()


def peak(axes):
    """The centre of an image's brightest cell."""
    levels, (left, right, bottom, top) = axes.images[0].get_array(), axes.images[0].get_extent()
    row, column = (np.unravel_index(levels.argmax(), levels.shape) + np.array(0.5)) / levels.shape
    return left + column * (right - left), bottom + row * (top - bottom)


@pytest.mark.parametrize(
    ("flags", "mover", "units"),
    [
        ("--bins range --bin-spacing 0.5 --frame-rate 64", (-10, 3.5), ["time (s)", "Hz"]),
        ("", (-5 / FRAMES, 7), ["frame", "cycles per frame"]),
    ],
)
def test_a_moving_echo_is_drawn_at_its_range_and_doppler(flags, mover, units, monkeypatch):
    sweeps = np.random.default_rng(0).normal(0, 0.01, (8, 2, FRAMES, BINS)).astype(complex)
    sweeps[..., 0] += 5
    sweeps[..., 7] += np.exp(-2j * np.pi * 5 * np.arange(FRAMES) / FRAMES)
    np.savez("set.npz", x=sweeps, size=np.arange(8), day=np.arange(8) // 4)
    columns = "--column size=size --column group=day --regress size"
    emma(f"import set.npz --variable x --axes scene,antenna,frame,bin {columns} {flags} -o data")
    drawn = []
    monkeypatch.setattr(scene_plot, "save_figure", lambda figure, path: drawn.append(figure))
    shown = emma_json("inspect data {} --plot scene.png", EMMADataset("data", split="all").scene_ids[0])
    assert {"antennas": 2, "frames": FRAMES, "bins": BINS}.items() <= shown["axes"].items()
    amplitude, doppler = drawn[0].axes[:2]
    assert peak(amplitude)[1] == pytest.approx(0) and peak(doppler) == pytest.approx(mover)
    assert [amplitude.get_xlabel(), doppler.get_xlabel()] == units


def test_subcarriers_keep_their_frequencies_across_a_gap():
    numbers, axes = [-8, -6, -4, -2, 4, 6, 8], Figure().subplots()
    about = FrameAxes(frames=1, bins=7, bin_kind="subcarrier", bin_spacing=2e6, subcarriers=numbers)
    scene_plot._bin_axis(axes, about)
    shown = [tick.get_text().replace("\N{MINUS SIGN}", "-") for tick in axes.get_yticklabels()]
    assert shown == [f"{number}.0 MHz" for number in numbers]


def test_the_shortcut_sees_a_tuning_offset_but_no_delay():
    def features(cycles_per_frame, cycles_per_bin):
        cycles = cycles_per_frame * np.arange(FRAMES)[:, None] + cycles_per_bin * np.arange(BINS)
        return OffsetAndLevel().encode(stored(np.exp(2j * np.pi * cycles)[None]), CONTEXT)

    assert features(0.125, 0)[0] == 0.125
    assert torch.equal(features(0.125, 0), features(0.125, 0.25))


def test_one_antenna_reaches_a_model_of_frames_on_its_axes():
    source = """
        class Model:
            input = {"layout": "frames"}

            def encode(self, frames):
                return frames[:, 3].real.flatten()
    """
    write("model.py", source)
    frames = np.random.default_rng(0).normal(size=(2, FRAMES, BINS))
    seen = FirstAntenna("model.py:Model").encode(stored(frames), CONTEXT)
    np.testing.assert_allclose(seen, frames[0, 3], rtol=1e-6)
