"""Calling a backbone's `encode` or `encode_batch`, and turning what it returns into rows of features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from emma.backbones.backbone import Backbone, users_code
from emma.backbones.features import (
    GRID,
    UNNAMED,
    GridWidths,
    call,
    grid_layers,
    has_context,
    per_scene,
    scene_vectors,
    slices,
    source_of,
)
from emma.backbones.identity.own_code import noting_reads
from emma.backbones.inputs.adapter import adapted, batch_method
from emma.backbones.inputs.layouts import Input
from emma.datasets.dataset import Context, EMMADataset, contexts, shared_context
from emma.errors import BackboneError, UsageError, suggest
from emma.metrics.base import Array
from emma.primitives import Track
from emma.schemas.recipe import ArraySpec

Widths = dict[str, int]
"""The number of features in each layer, in the model's order."""
_SLICES_PER_CALL = 16


@dataclass(frozen=True)
class Batch:
    """Scenes on their way into a backbone."""

    iq: torch.Tensor
    """float32 of shape (scenes, antennas, 2, samples)."""
    scene_ids: Sequence[str]
    contexts: Sequence[Context] | None = None
    """One for each scene; None stands for a receiver that knows nothing of itself."""
    wants_grids: bool = False
    across_radios: bool = False
    """Whether the head that reads these scenes reads those of other radios too."""

    def take(self, positions: Sequence[int]) -> "Batch":
        """A copy of the scenes at `positions`, which may repeat."""
        contexts = [self.contexts[index] for index in positions] if self.contexts else None
        ids = [self.scene_ids[index] for index in positions]
        return replace(self, iq=self.iq[list(positions)], scene_ids=ids, contexts=contexts)

    def context_of(self, index: int) -> Context:
        return self.contexts[index] if self.contexts else Context()

    @property
    def scene_shape(self) -> tuple[int, ...]:
        """(antennas, 2, samples), or (antennas, frames, bins)."""
        own = self.context_of(0)
        return (self.iq.shape[1], own.frames, own.bins) if own.frames and own.bins else (*self.iq.shape[1:],)

    def first_call(self, device: torch.device) -> tuple[torch.Tensor, Context]:
        """What `encode` is given first: a scene, or a slice of one where grids are wanted."""
        return (slices(self.iq[0])[0] if self.wants_grids else self.iq[0]).to(device), self.context_of(0)


def noise_batch(count: int, tracks: Sequence[Track] = tuple(Track)) -> Batch:
    """Always the same `count` scenes of noise, on 4 antennas and 4096 samples, or 64 frames of 64 bins."""
    noise = 0.1 * torch.randn(count, 4, 2, 4096, generator=torch.Generator().manual_seed(0))
    context = Context(20e6, 2.44e9, tuple(ArraySpec().positions()))
    if Track.ARRAY not in tracks:
        axes = {"frames": 64, "bins": 64, "bin_kind": "subcarrier", "bin_spacing": 312.5e3}
        context = Context(**{**context, **axes, "kind": "frames", "frame_rate_hz": 100.0})
    return Batch(noise, [f"noise-{number}" for number in range(count)], [context] * count)


def needed_contexts(backbone: Backbone, dataset: EMMADataset) -> list[Context] | None:
    """The context of each scene of one dataset, as far as the model or its input reads it."""
    shared = shared_context(dataset.entry)
    model, wanted = backbone.reader(shared)
    methods = (getattr(model, name, None) for name in ("encode", "encode_batch", "encode_grid"))
    if any(map(has_context, methods)) or (wanted and wanted.sample_rate):
        return contexts(dataset)
    return [shared] * len(dataset) if shared.frames else None


def _arrays(layers: dict[str, torch.Tensor]) -> dict[str, Array]:
    return {name: values.detach().cpu().numpy() for name, values in layers.items()}


def _call(
    model: Any, wanted: Input | None, iq: torch.Tensor, context: Context, scenes: Sequence[str], batched: bool
) -> list[dict[str, Array]]:
    first = scenes[0]
    if wanted:
        layers = _arrays(adapted(model, wanted, iq, context, first, batched=batched))
        return [{name: rows[index] for name, rows in layers.items()} for index in range(len(iq))]
    if batched:
        outputs = per_scene(call(model.encode_batch, iq, context), len(iq), first)
    else:
        outputs = [call(model.encode, iq[0], context)]
    return [_arrays(scene_vectors(output, scene)) for output, scene in zip(outputs, scenes, strict=True)]


def _outputs(backbone: Backbone, batch: Batch, batched: bool) -> list[dict[str, Array]]:
    model, wanted = backbone.reader(batch.context_of(0), batch.across_radios)
    iq, method = batch.iq.to(backbone.device), batch_method(model) if batched else None
    told = batch.contexts or [Context()] * len(iq)
    remedy = f"The input is float32 of shape {tuple(iq.shape[1:])}: antennas, I and Q, samples."
    if told[0].frames:
        remedy = f"A scene has the shape {batch.scene_shape}: antennas, frames, bins."
    if wanted:
        remedy += f" The model takes it under {wanted.flags}."
    # A call has one context, so scenes from different carriers or rates go in apart.
    calls: dict[object, list[int]] = {}
    is_told = has_context(method) or (wanted and wanted.sample_rate)
    for index, context in enumerate(told):
        if method:
            calls.setdefault(context if is_told else None, []).append(index)
        else:
            calls[index] = [index]
    found: dict[int, dict[str, Array]] = {}
    for members in calls.values():
        scenes = [batch.scene_ids[index] for index in members]
        own = iq[members[0] : members[-1] + 1] if members[-1] - members[0] < len(members) else iq[members]
        doing = f"encode_batch on the scenes from {scenes[0]}" if method else f"encode on scene {scenes[0]}"
        with users_code(doing, remedy):
            outputs = _call(model, wanted, own, told[members[0]], scenes, method is not None)
        found |= dict(zip(members, outputs, strict=True))
    return [found[index] for index in range(len(iq))]


def _grid(backbone: Backbone, batch: Batch, index: int, batched: bool) -> dict[str, Array]:
    """One scene's layers, each of shape (time, frequency, D)."""
    iq, scene, context = batch.iq[index], batch.scene_ids[index], batch.context_of(index)
    if callable(method := getattr(backbone.model, "encode_grid", None)):
        with users_code(f"encode_grid on scene {scene}", f"The input is float32 of shape {tuple(iq.shape)}."):
            return _arrays(grid_layers(call(method, iq.to(backbone.device), context), scene))
    pieces = slices(iq).split(_SLICES_PER_CALL)
    parts = [Batch(own, [scene] * len(own), [context] * len(own)) for own in pieces]
    rows, widths = encode_layers(backbone, parts[0], batched=batched)
    rest = (encode_layers(backbone, part, batched=batched, widths=widths)[0] for part in parts[1:])
    return split_layers(np.concatenate([rows, *rest])[:, None], widths)


def split_layers(rows: Array, widths: Widths) -> dict[str, Array]:
    """The layers that lie side by side in `rows`."""
    return dict(zip(widths, np.split(rows, np.cumsum(list(widths.values()))[:-1], axis=-1), strict=True))


def _widths_of(layers: dict[str, Array]) -> Widths:
    widths = {name: values.shape[-1] for name, values in layers.items()}
    cells = next(iter(layers.values())).shape[:-1]
    return GridWidths(widths, cells) if cells else widths


def ranked_layer(backbone: Backbone, widths: Widths) -> str:
    """The layer on which the backbone is scored: the chosen one, or else its last."""
    if list(widths) == [GRID]:
        return GRID
    name = backbone.identity.rank_layer or list(widths)[-1]
    if name not in widths:
        raise UsageError(f"The model has no layer '{name}' to rank. {suggest(name, widths)}")
    return name


def encode_layers(
    backbone: Backbone, batch: Batch, *, batched: bool, widths: Widths | None = None
) -> tuple[Array, Widths]:
    """All layers side by side, a row per scene, and their widths. Call it within `backbone.frozen()`.

    With `batched`, the model's `encode_batch` is used if it has one. If the batch wants grids, a row has the
    shape (time, frequency, features).
    """
    with noting_reads(backbone.opened):
        if batch.wants_grids:
            outputs = [_grid(backbone, batch, index, batched) for index in range(len(batch.iq))]
        else:
            outputs = _outputs(backbone, batch, batched)
    widths = widths or _widths_of(outputs[0])
    for layers, scene in zip(outputs, batch.scene_ids, strict=True):
        _require_widths(layers, widths, scene)
    rows = np.concatenate([np.array([layers[name] for layers in outputs]) for name in widths], axis=-1)
    if not np.isfinite(rows).all():
        for layers, scene in zip(outputs, batch.scene_ids, strict=True):
            _require_finite(layers, scene)
    return rows, widths


def _require_widths(layers: dict[str, Array], widths: Widths, scene: str) -> None:
    if list(layers) != list(widths):
        raise BackboneError(
            f"Scene {scene} gave the layers {', '.join(layers)} and others {', '.join(widths)}. "
            "Return the same layers, in the same order, from encode and encode_batch."
        )
    for name, values in layers.items():
        if values.shape[:-1] != (cells := getattr(widths, "cells", ())):
            raise BackboneError(
                f"Scene {scene} gave a grid of {values.shape[:-1]} and others {cells}. Keep to one size."
            )
        if values.shape[-1] != widths[name]:
            where = "" if name == UNNAMED else f" in layer {name}"
            raise BackboneError(
                f"Scene {scene} gave {values.shape[-1]} features{where} and others {widths[name]}. "
                "Pool to one width."
            )


def _require_finite(layers: dict[str, Array], scene: str) -> None:
    for name, values in layers.items():
        if not np.isfinite(values).all():
            raise BackboneError(
                f"{source_of(scene, name)} gave NaN or infinity. "
                "Guard divisions and logarithms with a small constant."
            )
