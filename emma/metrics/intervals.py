"""A stratified bootstrap whose resamples depend only on the data, so that two models share them."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from emma.hashing import derive_seed
from emma.metrics.base import Array, Metric
from emma.schemas.scores import IntervalMethod

METHOD: IntervalMethod = "t-exact"
REPLICATES = 1000
MIN_UNITS = 30
"""With fewer units in a stratum, intervals cover less often than they claim."""

_DRAWS_PER_BLOCK = 1 << 17
_Z = NormalDist().inv_cdf(0.975)


def unit_codes(units: Array | None, scenes: int) -> Array:
    """The number of each scene's unit, from 0. With `units` None, each of the `scenes` is its own."""
    return np.arange(scenes) if units is None else np.unique(units, return_inverse=True)[1]


def unit_totals(statistics: Array, units: Array | None) -> Array:
    """Sum (scenes, k) to (units, k). A unit, such as a recording, is resampled whole; None means scenes."""
    if units is None:
        return statistics
    names, codes = np.unique(units, return_inverse=True)
    totals = np.zeros((len(names), statistics.shape[1]))
    np.add.at(totals, codes, statistics)
    return totals


def resample(metric: Metric, totals: Array, stream: str) -> Array:
    """The score on each resample of one stratum's `unit_totals`. The name `stream` seeds the draws."""
    scores = [metric.reduce(weights.astype(np.float64) @ totals) for weights in draws_of(len(totals), stream)]
    return np.concatenate(scores)


def draws_of(count: int, stream: str) -> Iterator[Array]:
    """How often each of `count` units is drawn, in blocks of shape (resamples, count), seeded by `stream`."""
    # Drawing one unit fewer than there are removes the bootstrap's downward bias in variance.
    draws = max(count - 1, 1)
    # Raw bits, because NumPy keeps a bit generator's stream stable and its distributions' not.
    bits = np.random.PCG64(derive_seed("bootstrap", stream))
    step = max(_DRAWS_PER_BLOCK // count, 1)
    for start in range(0, REPLICATES, step):
        rows = min(step, REPLICATES - start)
        picks = ((bits.random_raw((rows, draws)) >> 32) * count >> 32).view(np.int64)
        picks += np.arange(rows)[:, None] * count
        yield np.bincount(picks.ravel(), minlength=rows * count).reshape(rows, count)


def _exact_quantile(degrees_of_freedom: int) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))


def _series_quantile(degrees_of_freedom: int) -> float:
    # Cornish-Fisher (Abramowitz and Stegun 26.7.5). It is too small below about five degrees of freedom.
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return sum(term / degrees_of_freedom**power for power, term in enumerate(terms))


def half_width(replicates: Array, degrees_of_freedom: int, method: IntervalMethod = METHOD) -> Array:
    """Student's t at 95% times the standard error, of `replicates` along their last axis."""
    quantile = (_exact_quantile if method == "t-exact" else _series_quantile)(degrees_of_freedom)
    return np.asarray(quantile * replicates.std(axis=-1, ddof=1))


def interval(
    estimate: float, replicates: Array, degrees_of_freedom: int, method: IntervalMethod = METHOD
) -> tuple[float, float] | None:
    """The 95% interval about `estimate`, from its `replicates`.

    None without `degrees_of_freedom`. Another `method` serves only to check scores that were stored with it.
    """
    if degrees_of_freedom < 1:
        return None
    reach = float(half_width(replicates, degrees_of_freedom, method))
    return estimate - reach, estimate + reach
