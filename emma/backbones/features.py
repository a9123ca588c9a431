"""From whatever a model returns to one real vector, or one grid over time and frequency, for each layer."""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from emma.datasets.dataset import Context
from emma.errors import BackboneError

MAX_WIDTH = 8192
MAX_LAYERS = 64
MAX_NAME_LENGTH = 100
UNNAMED = "output"
"""The name of the one layer of a model that returns a tensor."""
GRID = "grid"
"""The name of the one layer of a model whose `encode_grid` returns a tensor."""
SLICE_SAMPLES = 4096
MAX_GRID_VALUES = 1 << 20
_FEWEST_SLICES, _SHORTEST_SLICE = 8, 64


def has_context(method: object) -> bool:
    # It is asked for every batch. The function is remembered, since the method would keep its model alive.
    if inspect.ismethod(method) and inspect.isfunction(method.__func__):
        return _function_has_context(method.__func__)
    try:
        return callable(method) and "context" in inspect.signature(method).parameters
    except ValueError:  # A method written in C, such as TorchScript's, has no signature.
        return False


_function_has_context = lru_cache(maxsize=16)(has_context)


def call(method: Callable[..., Any], iq: torch.Tensor, context: Context) -> Any:
    return method(iq, context=context) if has_context(method) else method(iq)


def as_tensor(output: Any) -> Any:
    """An array of any library that speaks DLPack or NumPy's protocol as a tensor; all else as it is."""
    if isinstance(output, torch.Tensor):
        return output
    # NumPy's arrays are copied below, since torch takes no negative strides.
    if hasattr(output, "__dlpack__") and not isinstance(output, np.ndarray):
        with suppress(BufferError):
            return torch.from_dlpack(output)
    if any(hasattr(output, name) for name in ("__array__", "__array_interface__", "__array_struct__")):
        array = np.asarray(output)
        if array.dtype.kind in "fiuc":
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    return output


def _widened(output: torch.Tensor) -> torch.Tensor:
    return output if output.dtype == torch.float64 else output.float()


def pooled(output: Any, feature_axis: str | None, batch_axes: int = 0) -> Any:
    """Each layer's mean over all axes but that of its features. Unless named, that is a map's first."""
    if isinstance(output, Mapping):
        return {name: pooled(layer, feature_axis, batch_axes) for name, layer in output.items()}
    values = as_tensor(output)
    if not isinstance(values, torch.Tensor) or values.ndim - batch_axes < (2 if feature_axis else 3):
        return values
    values = values if values.is_floating_point() or values.is_complex() else values.float()
    if feature_axis == "last":
        return values.flatten(batch_axes, -2).mean(dim=batch_axes)
    return values.flatten(batch_axes + 1).mean(dim=-1)


def _vector(output: Any, source: str) -> torch.Tensor:
    output = as_tensor(output)
    if not isinstance(output, torch.Tensor) or output.is_complex():
        kind = "complex values" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
        raise BackboneError(
            f"{source} gave {kind}. Return one real array of shape (D,) or (T, D), or a dict of them."
        )
    if output.ndim not in (1, 2) or not output.numel():
        raise BackboneError(
            f"{source} gave shape {tuple(output.shape)}. Return (D,) or (T, D), without a batch axis; "
            "or say which axis has the features, with --input feature_axis=first or feature_axis=last."
        )
    if output.shape[-1] > MAX_WIDTH:
        raise BackboneError(
            f"{source} gave {output.shape[-1]:,} features, past the limit of {MAX_WIDTH:,}. "
            "Pool or project them."
        )
    # A copy, since a model may write its next output into the same buffer.
    return _widened(output).mean(dim=0) if output.ndim == 2 else _widened(output).clone()


def source_of(scene: str, layer: str) -> str:
    """The subject of an error about that layer's features."""
    return f"Scene {scene}" if layer == UNNAMED else f"Scene {scene}, layer {layer},"


def scene_vectors(output: Any, scene: str) -> dict[str, torch.Tensor]:
    """The layers of one scene, each of shape (D,)."""
    layers = output if isinstance(output, Mapping) else {UNNAMED: output}
    if not 0 < len(layers) <= MAX_LAYERS:
        raise BackboneError(f"Scene {scene} gave {len(layers)} layers. Return 1 to {MAX_LAYERS}.")
    names = [str(name) for name in layers]
    if len(set(names)) < len(names) or not all(0 < len(name) <= MAX_NAME_LENGTH for name in names):
        raise BackboneError(
            f"Scene {scene} gave layers without distinct names of 1 to {MAX_NAME_LENGTH} characters."
        )
    return {str(name): _vector(value, source_of(scene, str(name))) for name, value in layers.items()}


def _rows(output: Any, count: int, first: str) -> Any:
    if len(rows := as_tensor(output)) != count:
        raise BackboneError(
            f"encode_batch gave {len(rows)} rows for {count} scenes from {first}. Return one each."
        )
    return rows


def per_scene(outputs: Any, count: int, first: str) -> list[Any]:
    """What `encode_batch` gave for `count` scenes, as `encode` would give it for each."""
    if not isinstance(outputs, Mapping):
        return list(_rows(outputs, count, first))
    layers = {name: _rows(output, count, first) for name, output in outputs.items()}
    return [{name: rows[index] for name, rows in layers.items()} for index in range(count)]


def stacked(outputs: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    return {name: torch.stack([layers[name] for layers in outputs]) for name in outputs[0]}


def batch_vectors(outputs: Any, count: int, first: str) -> dict[str, torch.Tensor]:
    """The layers of a batch, each of shape (count, D)."""
    given = outputs if isinstance(outputs, Mapping) else {UNNAMED: outputs}
    layers = {name: _rows(output, count, first) for name, output in given.items()}
    if not all(isinstance(rows, torch.Tensor) for rows in layers.values()):
        return stacked([scene_vectors(output, first) for output in per_scene(outputs, count, first)])
    # The rows of a tensor are alike, so one stands for all in the checks.
    names = scene_vectors({name: rows[0] for name, rows in layers.items()}, first)
    return {
        name: _widened(rows).mean(dim=1) if rows.ndim == 3 else _widened(rows).clone()
        for name, rows in zip(names, layers.values(), strict=True)
    }


class GridWidths(dict[str, int]):
    """The width of each layer, on a grid with these `cells` in time and in frequency."""

    def __init__(self, widths: Mapping[str, int], cells: tuple[int, ...]) -> None:
        super().__init__(widths)
        self.cells = cells


def slices(iq: torch.Tensor) -> torch.Tensor:
    """One scene as (slices, antennas, 2, length). They cover it evenly, with the least overlap."""
    samples = iq.shape[-1]
    length = min(SLICE_SAMPLES, max(samples // _FEWEST_SLICES, _SHORTEST_SLICE), samples)
    count = math.ceil(samples / length)
    starts = (number * (samples - length) // max(count - 1, 1) for number in range(count))
    return torch.stack([iq[..., start : start + length] for start in starts])


def grid_layers(output: Any, scene: str) -> dict[str, torch.Tensor]:
    """What `encode_grid` gave, as layers of shape (time, frequency, D) with the same cells."""
    given = output if isinstance(output, Mapping) else {GRID: output}
    layers = {str(name): as_tensor(value) for name, value in given.items()}
    for name, grid in layers.items():
        if not isinstance(grid, torch.Tensor) or grid.ndim != 3 or not grid.numel():
            is_tensor = isinstance(grid, torch.Tensor)
            kind = f"shape {tuple(grid.shape)}" if is_tensor else f"a {type(grid).__name__}"
            raise BackboneError(
                f"{source_of(scene, name)} gave {kind} from encode_grid. Return (time, frequency, D)."
            )
    scene_vectors({name: grid[0, 0] for name, grid in layers.items()}, scene)
    if len({grid.shape[:2] for grid in layers.values()}) > 1:
        raise BackboneError(f"Scene {scene} gave layers with different grids. Give them all the same cells.")
    if (size := sum(grid.numel() for grid in layers.values())) > MAX_GRID_VALUES:
        raise BackboneError(
            f"Scene {scene} gave a grid of {size:,} values, past the limit of {MAX_GRID_VALUES:,}. "
            "Pool or project it."
        )
    return {name: grid.to(torch.float32, copy=True) for name, grid in layers.items()}
