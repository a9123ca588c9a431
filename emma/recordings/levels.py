"""Whether samples lie where those of their type should. Values are in full scale, from -1 to 1."""

from typing import Any

import numpy as np

from emma.errors import CaptureError
from emma.metrics.base import Array
from emma.recordings.formats.source import Source

Peaks = dict[np.dtype[Any], tuple[float, str]]
"""For each type of samples in an import, the largest value and the name of its recording."""

_AS_FLOATS = "as floats, with 0 in the middle and full scale at 1."
_FAINT_FLOAT, _FAINT_INTEGER = 1e-10, 2.0**-15
"""The second is 16-bit counts that were saved as 32-bit integers."""


def check_integers(source: Source, pairs: Array) -> None:
    """Refuse integers of another sign, width or byte order. `pairs` are some of them, of shape (2, count)."""
    bits, is_signed = 8 * source.dtype.itemsize, source.dtype.kind == "i"
    kind, other_kind = ("i", "u") if is_signed else ("u", "i")
    if _lie_at_both_ends(pairs):
        other = f"c{other_kind}{bits}" + ("_le" if bits > 8 else "")
        cause = f"lie at the ends of their range, as {'unsigned' if is_signed else 'signed'} ones would"
    elif bits == 8 and _are_low_and_high_bytes(pairs[0], pairs[1]):
        other, cause = f"c{kind}16_le", "look like the low and high bytes of 16-bit ones"
    elif bits > 8 and _are_swapped(pairs, bits):
        other = f"c{kind}{bits}_{'le' if source.dtype.byteorder == '>' else 'be'}"
        cause = "look like those of the other byte order"
    else:
        return
    raise CaptureError(
        f"{source.name}: read as {source.dtype.name}, the samples {cause}. Their datatype is probably "
        f"{other}: give that as --datatype or core:datatype. If it is not, save them {_AS_FLOATS}"
    )


def _lie_at_both_ends(values: Array) -> bool:
    """The other sign swaps the middle of the range with its ends. A loud tone has a ratio of 4 at most."""
    # Clipping piles samples on the two outermost values, which the other sign puts at and just below 0.
    inner = values[(values.min() < values) & (values < values.max()) & ((values > 0) | (values < -1 / 128))]
    ends, middle = np.sum(np.abs(inner) > 7 / 8), np.sum(np.abs(inner) < 1 / 8)
    # Loud symbols may leave the middle empty too, but they do not reach the very ends.
    return bool(ends > 10 * (middle + 3) and np.sum(np.abs(inner) > 31 / 32) > ends / 8)


def _are_low_and_high_bytes(low: Array, high: Array) -> bool:
    """A strong sample's low byte takes all values equally often, and a weak one's high byte is its sign."""

    def unevenness(values: Array) -> float:
        return float(abs(np.exp(1j * np.pi * values.astype(np.float64)).mean()))

    if low.size < 1024:
        return False
    if unevenness(high) > 0.35 and all(unevenness(factor * low) < 0.1 for factor in (1, 2, 3)):
        return True
    follows_sign = (high[low > 0] == 0, high[low < -1 / 128] == -1 / 128)
    return all(len(side) >= 100 and side.mean() > 0.6 for side in follows_sign)


def _are_swapped(values: Array, bits: int) -> bool:
    low_bytes = (values * 2.0 ** (bits - 8) + 1) % 2 - 1
    # Samples of fewer bits that were shifted or scaled up have nothing in their low byte.
    is_widened = not low_bytes.any() or len(np.unique(values)) <= 256
    return not is_widened and _are_low_and_high_bytes(values, low_bytes)


def check_centre(source: Source, highest: float) -> None:
    """Refuse unsigned counts of fewer bits than their type, which would be read as a large offset."""
    if source.dtype.kind == "u" and highest < -0.5:
        raise CaptureError(
            f"{source.name}: the samples use only the bottom of {source.dtype.name}, whose middle is taken "
            f"as 0. If they are counts of fewer bits, save them {_AS_FLOATS}"
        )


def check_peaks(peaks: Peaks) -> None:
    """Refuse a type whose recordings are all so faint that a model may take them for silence."""
    for dtype, (peak, name) in peaks.items():
        faint = _FAINT_FLOAT if dtype.kind == "f" else _FAINT_INTEGER
        if dtype.itemsize > 2 and 0 < peak <= faint:
            raise CaptureError(
                f"{name} and all other recordings of its type stay below {faint:.0e} of the full scale of "
                f"{dtype.name}, which a model may take for silence. Correct the datatype, or save them "
                f"{_AS_FLOATS}"
            )
