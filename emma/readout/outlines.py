"""From a map of how much each family is expected to cover of each cell, to boxes."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from emma.metrics.base import Array

MOST_BOXES = 100
_FILLED_SHARE = 0.8
_DECIMALS = 4


def _rectangles(mask: Array, top: int, left: int) -> Iterator[tuple[int, int, int, int]]:
    """Rectangles that hold the cells of `mask`, and are mostly filled by them."""
    waiting = [(mask, top, left)]
    while waiting:
        mask, top, left = waiting.pop()
        rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        if not len(rows):
            continue
        mask = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        top, left = top + int(rows[0]), left + int(columns[0])
        if np.count_nonzero(mask) >= _FILLED_SHARE * mask.size:
            yield top, top + mask.shape[0], left, left + mask.shape[1]
            continue
        # Signals that touch are cut apart where the outline changes most.
        down, across = (mask[1:] != mask[:-1]).sum(axis=1), (mask[:, 1:] != mask[:, :-1]).sum(axis=0)
        if down.max(initial=0) >= across.max(initial=0):
            cut = int(down.argmax()) + 1
            waiting += [(mask[:cut], top, left), (mask[cut:], top + cut, left)]
        else:
            cut = int(across.argmax()) + 1
            waiting += [(mask[:, :cut], top, left), (mask[:, cut:], top, left + cut)]


def _ends(profile: Array, first: int, last: int) -> tuple[float, float]:
    """As shares of the axis. Each end moves by how much of the cells on its two sides is covered."""
    level = profile[first:last].max()
    before, head, tail, after = (
        min(profile[place] / level, 1) if 0 <= place < len(profile) else 0
        for place in (first - 1, first, last - 1, last)
    )
    return (first + 1 - head - before) / len(profile), (last - 1 + tail + after) / len(profile)


def outlines(maps: Array, thresholds: Array) -> Array:
    """Rows of a family's index, four edges and a confidence, from `maps` of (time, frequency, families)."""
    boxes = []
    for family, threshold in enumerate(thresholds):
        expected = maps[..., family].clip(0, 1)
        parts, _ = ndimage.label(expected > threshold)
        for number, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
            mask = parts[rows, columns] == number
            for top, bottom, left, right in _rectangles(mask, rows.start, columns.start):
                in_time, in_frequency = expected[:, left:right].sum(axis=1), expected[top:bottom].sum(axis=0)
                low, high = _ends(in_frequency, left, right)
                confidence = in_time[top:bottom].sum() / ((bottom - top) * (right - left))
                boxes.append((family, *_ends(in_time, top, bottom), low - 0.5, high - 0.5, confidence))
    found = np.array(boxes).reshape(-1, 6).round(_DECIMALS) + 0.0
    sizes = (found[:, 2] - found[:, 1]) * (found[:, 4] - found[:, 3]) * found[:, 5]
    kept = np.sort(np.argsort(-sizes, kind="stable")[:MOST_BOXES])
    return found[kept[sizes[kept] > 0]]
