"""What EMMA does not guess about a model: its weights, its mode, the layer to rank, and that one's features.

Each function runs the model, so call it within `backbone.frozen()`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np
import torch

from emma.backbones.backbone import Backbone, users_code
from emma.backbones.calls import Batch, encode_layers, ranked_layer, split_layers
from emma.backbones.checkpoints.checkpoint import is_within
from emma.backbones.checkpoints.files import some
from emma.backbones.features import UNNAMED, as_tensor
from emma.backbones.inputs.adapter import first_output
from emma.backbones.inputs.layouts import Input
from emma.datasets.dataset import Context
from emma.errors import BackboneError
from emma.metrics.base import Array

Shape = tuple[int, ...]
_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d)


class UnloadedError(BackboneError):
    """A layer depends on weights that got no value."""


def refuse_guesses(backbone: Backbone, batch: Batch, layers: Sequence[str] = ()) -> None:
    """Raises BackboneError unless these `layers`, or else the ranked one, are surely what was meant."""
    if backbone.is_recorded:
        return
    require_loaded(backbone, batch, layers)
    if batch.wants_grids and callable(getattr(backbone.model, "encode_grid", None)):
        return
    if backbone.pinned and backbone.pinned.network:  # EMMA itself orders and pools a hub model's layers.
        return
    scene, context = batch.first_call(backbone.device)
    model, wanted = backbone.reader(context)
    wanted = wanted or Input()
    with users_code(f"encode on scene {batch.scene_ids[0]}"):
        output = first_output(model, wanted, scene.clone(), context)
    if backbone.pinned and (sign := backbone.pinned.training_sign()):
        raise BackboneError(
            f"{backbone.identity.name} was saved in training mode: {sign}. "
            "Call model.eval(), and export it again."
        )
    shapes = _shapes(model, output)
    _require_layer(backbone, output, shapes)
    for layer in layers or [ranked_layer(backbone, dict.fromkeys(shapes, 0))]:
        if len(shapes[layer]) > 1 and not wanted.feature_axis:
            longer = _longer_shapes(model, wanted, scene, context).get(layer)
            _require_feature_axis(backbone, layer, shapes[layer], longer)


def require_loaded(backbone: Backbone, batch: Batch, layers: Sequence[str] = ()) -> None:
    """Raises UnloadedError if the layers change with the weights that got no value and were not named."""
    names = [name for name in backbone.unloaded if not is_within(name, backbone.identity.untrained)]
    if not names:
        return

    def encoded() -> Array:
        rows, widths = encode_layers(backbone, batch.take(range(len(batch.iq))), batched=False)
        own = split_layers(rows, widths)
        return np.concatenate([own[name] for name in layers or [ranked_layer(backbone, widths)]], axis=-1)

    before, tensors = encoded(), backbone.tensors()
    tolerance = 0 if backbone.is_deterministic else 1e-3 * np.abs(before).mean()
    with _disturbed([tensors[name] for name in names if name in tensors]), suppress(BackboneError):
        if np.abs(encoded() - before).max() <= tolerance:
            return
    flags = [f"--untrained {part}" for part in _parts_of(names, list(tensors))]
    raise UnloadedError(
        f"{len(names)} of the weights of {backbone.identity.name} got no value, and its output depends on "
        f"them: {some(names, 10)}. Compare those names with the keys that were saved. "
        f"If they are meant to be untrained, say so: {' '.join(flags[:10])}"
    )


@contextmanager
def _disturbed(tensors: list[Any]) -> Iterator[None]:
    """Give the tensors and arrays other values for the length of the block."""
    views = [item.data if isinstance(item, torch.Tensor) else torch.from_numpy(item) for item in tensors]
    saved, generator = [view.clone() for view in views], torch.Generator().manual_seed(0)
    try:
        for view in views:
            if view.is_floating_point() or view.is_complex():  # Upwards, so that a variance stays positive.
                view += (0.1 * torch.rand(view.shape, generator=generator) + 0.05).to(view)
            else:
                view.copy_(view.roll(1))
        yield
    finally:
        for view, values in zip(views, saved, strict=True):
            view.copy_(values)


def _parts_of(names: list[str], every: list[str]) -> list[str]:
    """The largest parts of a model that hold only weights from `names`."""
    others = [name for name in every if name not in names and not name.endswith("num_batches_tracked")]
    mixed = {".".join(name.split(".")[:count]) for name in others for count in range(1, name.count(".") + 1)}
    parts = []
    for name in names:
        starts = (".".join(name.split(".")[:count]) for count in range(1, name.count(".") + 2))
        parts.append(next((start for start in starts if start not in mixed), name))
    return list(dict.fromkeys(parts)) if others else ["all"]


def _shapes(model: Any, output: Any) -> dict[str, Shape]:
    """Of each layer of a `first_output`, without the axis of its batch."""
    layers = output if isinstance(output, Mapping) else {UNNAMED: output}
    first = 0 if hasattr(model, "encode") else 1
    return {
        str(name): tuple(getattr(as_tensor(layer), "shape", ()))[first:] for name, layer in layers.items()
    }


def _require_layer(backbone: Backbone, output: Any, shapes: dict[str, Shape]) -> None:
    """The order of the user's own dict is a choice. That of a file, or of a library's output, is not."""
    is_own = isinstance(output, dict) and not is_dataclass(output) and not backbone.pinned
    if len(shapes) > 1 and not (is_own or backbone.identity.rank_layer):
        listed = [f"{name} {shape}" for name, shape in shapes.items()]
        raise BackboneError(
            f"{backbone.identity.name} has several outputs: {some(listed, 10)}. "
            f"Choose the one to score, as in --rank-layer {next(iter(shapes))}."
        )


def _longer_shapes(model: Any, wanted: Input, scene: torch.Tensor, context: Context) -> dict[str, Shape]:
    """The layers' shapes for a piece of twice the size; none if the model takes no other size."""
    samples = 2 * (wanted.samples or scene.shape[-1])
    longer = replace(wanted, samples=samples, size=wanted.size and 2 * wanted.size)
    if wanted.layout == "frames":
        longer = replace(wanted, frames=2 * (wanted.frames or context.frames or 1))
    with suppress(BackboneError), users_code("encode"):
        return _shapes(model, first_output(model, longer, scene.clone(), context))
    return {}


def _require_feature_axis(backbone: Backbone, layer: str, shape: Shape, longer: Shape | None) -> None:
    """Unless named, the features are taken from the last of two axes, and from the first of more."""
    taken = 1 if len(shape) == 2 else 0
    possible = [axis for axis, size in enumerate(shape) if size > 1]
    if len(possible) > 1 and longer and len(longer) == len(shape):  # Positions grow with the input.
        possible = [axis for axis in possible if shape[axis] == longer[axis]]
    if possible == [taken] or max(shape) == 1:
        return
    # Whoever writes `encode` has read that it returns (T, D). A file or a `forward` was made without EMMA.
    has_contract = not backbone.pinned and any(hasattr(backbone.model, n) for n in ("encode", "encode_batch"))
    is_undecided = len(shape) == 2 and possible == [0, 1]
    if has_contract and is_undecided and not _has_channels_first(backbone, shape):
        return
    what = backbone.identity.name if layer == UNNAMED else f"The layer {layer} of {backbone.identity.name}"
    raise BackboneError(
        f"{what} gives the shape {shape}, of which EMMA keeps one axis and averages the rest. Say which has "
        f"the features: --input feature_axis=first for {shape[0]} of them, as after torch's convolutions, "
        f"or --input feature_axis=last for {shape[-1]}, as after attention."
    )


def _has_channels_first(backbone: Backbone, shape: Shape) -> bool:
    """Whether the first axis is as long as a convolution's output, and the last as no weight."""
    modules = backbone.walk().modules
    channels = {module.out_channels for module in modules if isinstance(module, _CONVOLUTIONS)}
    widths = {len(weight) for module in modules for weight in module.parameters(False) if weight.ndim}
    return shape[0] in channels and shape[-1] not in widths
