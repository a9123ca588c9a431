"""Reading a layout and its sizes from the shape that a file states."""

from collections.abc import Callable
from typing import Any

import torch

Shape = tuple[int | None, ...]
"""None stands for an axis of any length."""

_RANKS = {"iq": 3, "spectrogram": 3, "channels": 2, "channels-last": 2, "complex": 2, "audio": 1}


def _fits(shape: Shape, layout: str) -> bool:
    if layout == "iq":
        return shape[1] in (2, None)
    if layout == "spectrogram":
        return shape[0] in (3, None) and (shape[1] == shape[2] or None in shape[1:])
    pairs = {"channels": shape[0], "channels-last": shape[-1], "audio": shape[0]}.get(layout)
    return (pairs or 0) % 2 == 0


def _likely_layout(shape: Shape, is_complex: bool) -> str:
    if is_complex:
        return "complex"
    if len(shape) == 3 and shape[0] == 3 and shape[1] != 2:
        return "spectrogram"
    if len(shape) == 2:
        # The channels are the shorter axis, or the only one that is fixed.
        first, second = (size or float("inf") for size in shape)
        return "channels" if first <= second else "channels-last"
    return "audio" if len(shape) == 1 else "iq"


def unusual_axes(shape: Shape) -> tuple[Shape, Callable[[torch.Tensor], torch.Tensor]]:
    """For a shape such as Keras's, the nearest that a layout has, and the way from that one's batches."""
    if len(shape) == 3:
        first, second, last = shape
        if first == 1 and second and second == last != 2:
            return (3, second, last), lambda pictures: pictures[:, :1]
        if last in (1, 3) and first == second != 2 and (first or last == 3):
            return (3, first, second), lambda pictures: pictures[:, :last].movedim(1, -1).contiguous()
        if last == 1:
            return (first, second), lambda pieces: pieces[..., None]
    return shape, lambda pieces: pieces


def stated_input(shape: Shape, is_complex: bool, layout: str | None) -> dict[str, Any]:
    """The settings for pieces of this shape, in the `layout` that the user named or else the likely one.

    Raises ValueError if that layout has no such pieces.
    """
    layout = layout or _likely_layout(shape, is_complex)
    if not shape:  # The file does not say.
        return {"layout": layout}
    if len(shape) != _RANKS[layout] or not _fits(shape, layout):
        raise ValueError(f"the layout {layout} has no such shape")
    first, last = shape[0], shape[-1]
    sizes = {
        "iq": {"antennas": first, "samples": last},
        "complex": {"antennas": first, "samples": last},
        "channels": {"antennas": first and first // 2, "samples": last},
        "channels-last": {"antennas": last and last // 2, "samples": first},
        "spectrogram": {"size": last},
        "audio": {"samples": last and last // 2},
    }
    return {"layout": layout} | {key: size for key, size in sizes[layout].items() if size}
