"""`classical` on simulated channels."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from emma_baselines.classical import Classical
from support import noise


def features(frames, groups="covariance,spectrum,envelope,cumulants"):
    return Classical(groups).encode_frames(torch.tensor(frames, dtype=torch.complex64)).numpy()


@pytest.mark.parametrize("shape", [(3, 20, 30), (1, 20, 30), (2, 1, 30), (2, 20, 1), (1, 1, 1)])
@pytest.mark.parametrize("kind", [np.asarray, np.abs], ids=["complex", "amplitudes"])
def test_gain_and_common_phase_change_nothing(shape, kind):
    frames = kind(noise(*shape))
    assert features(frames * 1e-4 * np.exp(2j)) == pytest.approx(features(frames), abs=1e-3)
    assert len(features(frames)) == len(features(noise(shape[0], 7, 200)))


def test_silence_gives_finite_features():
    assert np.isfinite(features(np.zeros((2, 8, 8)))).all()


@pytest.mark.parametrize("is_scrambled", [False, True], ids=["clean", "a phase for each frame"])
@threadpool_limits.wrap(1)
def test_a_linear_fit_finds_a_moving_paths_delay_doppler_and_angle(is_scrambled):
    rng = np.random.default_rng(0)
    truths, rows = rng.uniform([0.1, -0.3, -0.3], [0.35, 0.3, 0.3], (500, 3)), []
    antenna, frame, bin_ = np.ogrid[:3, :24, :16]
    for seed, (delay, doppler, angle) in enumerate(truths):
        path = np.exp(2j * np.pi * (rng.random() - delay * bin_ + doppler * frame + angle * antenna))
        frames = 1 + 0.7 * path + 0.05 * noise(3, 24, 16, seed=seed)
        rows.append(features(frames * np.exp(2j * np.pi * rng.random((24, 1))) if is_scrambled else frames))
    if is_scrambled:  # The direction of the movement is lost with the phase.
        truths = np.abs(truths)
    rows = (rows - np.mean(rows, axis=0)) / (np.std(rows, axis=0) + 1e-6)
    truths = (truths - truths.mean(axis=0)) / truths.std(axis=0)
    weights = np.linalg.solve(
        rows[:400].T @ rows[:400] + 30 * np.eye(len(rows.T)), rows[:400].T @ truths[:400]
    )
    assert (rows[400:] @ weights - truths[400:]).std(axis=0).max() < 0.3
