"""Paired scores whose true tau is known, to count how often its interval holds it."""

import numpy as np

from emma.analysis.agreement import kendall_tau


def coverage(backbones, tau, trials):
    """For normal scores with the correlation r, tau is 2 / pi * arcsin(r)."""
    rng, correlation = np.random.default_rng(0), np.sin(np.pi / 2 * tau)
    first, apart = rng.standard_normal((2, trials, backbones))
    second = correlation * first + np.sqrt(1 - correlation**2) * apart
    intervals = [kendall_tau(x, y)[1] for x, y in zip(first, second, strict=True)]
    return np.mean([low <= tau <= high for low, high in intervals])
