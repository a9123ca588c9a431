"""A permutation test of whether some scenes score higher than the others."""

import numpy as np

from emma.metrics.base import Array
from emma.metrics.intervals import unit_codes

_BLOCK = 100
_ENOUGH_AS_HIGH = 20
"""Once this many permutations have scored as high, the p-value is known well enough."""
_KEY_BITS = 36


def permutation_p(
    scores: Array, is_chosen: Array, units: Array, strata: Array, permutations: int, seed: int
) -> float:
    """The chance that the chosen scenes would score this high, had they been chosen at random.

    Each array has a value per scene. A unit, such as a recording, is chosen whole, and changes places only
    with units of its stratum, which is that of its median scene.
    """
    units, strata = unit_codes(units, len(scores)), unit_codes(strata, len(scores))
    # A unit may span strata, and must gain nothing from holding scenes of an easy one.
    residuals = scores - (np.bincount(strata, scores) / np.bincount(strata))[strata]
    sizes = np.bincount(units)
    medians = np.lexsort((strata, units))[np.cumsum(sizes) - 1 - sizes // 2]
    order = np.argsort(strata[medians], kind="stable")
    totals, chosen = np.bincount(units, residuals)[order], is_chosen[medians[order]]
    offsets = strata[medians[order]].astype(np.uint64) << np.uint64(_KEY_BITS)
    # A tie counts as being as high, however its sum is rounded.
    observed = totals[chosen].sum() - 1e-9 * np.abs(scores).sum()
    # Raw bits, because NumPy keeps a bit generator's stream stable and its distributions' not.
    bits, drawn, as_high = np.random.PCG64(seed), 0, 0
    while drawn < permutations and as_high < _ENOUGH_AS_HIGH:
        keys = offsets + (bits.random_raw((_BLOCK, len(totals))) >> np.uint64(64 - _KEY_BITS))
        as_high += int((totals[keys.argsort(axis=1)[:, chosen]].sum(axis=1) >= observed).sum())
        drawn += _BLOCK
    return (as_high + 1) / (drawn + 1)
