"""Running a model on the pieces of each scene, and averaging what it gives."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from emma.backbones.features import batch_vectors, call, has_context, pooled, scene_vectors, stacked
from emma.backbones.inputs.rule import Input, stretches
from emma.datasets.context import Context

_MOST_PIECES = 16
"""How many pieces may stand for one scene of a batch, so that a call takes about as much memory."""
_LAST_BIT = torch.finfo(torch.float32).eps


def batch_method(model: Any) -> Callable[..., Any] | None:
    """`encode_batch`; or, for a torch module with no `encode` either, its `forward`."""
    if callable(method := getattr(model, "encode_batch", None)):
        return method
    is_plain = isinstance(model, torch.nn.Module) and not hasattr(model, "encode")
    if is_plain and getattr(model.forward, "__func__", None) is not torch.nn.Module.forward:
        return model
    return None


def adapted(
    model: Any, wanted: Input, iq: torch.Tensor, context: Context, first: str, *, batched: bool = True
) -> dict[str, torch.Tensor]:
    """Each layer's mean over the pieces of each scene, with gradients. Errors name the scene `first`."""
    encode = getattr(model, "encode", None)
    method = batch_method(model) if batched or not encode else None
    groups = stretches(iq.shape[1], wanted.antennas)
    # A call has one context, and each group of antennas has positions of its own.
    parts = groups.split(1) if has_context(method or encode) else [groups]
    results = []
    for part in parts:
        own = _of_group(context, part[0])
        windows = wanted.windows(iq[:, part].flatten(0, 1))
        # A picture is as large as a whole scene's, however short its window.
        step = len(iq) * (1 if wanted.size else min(len(windows) // len(iq), _MOST_PIECES))
        chunks = []
        for pieces in map(wanted.arranged, windows.split(step)):
            if method:
                outputs = pooled(call(method, pieces, own), wanted.feature_axis, batch_axes=1)
                chunks.append(batch_vectors(outputs, len(pieces), first))
            else:
                each = (pooled(call(model.encode, one, own), wanted.feature_axis) for one in pieces)
                chunks.append(stacked([scene_vectors(output, first) for output in each]))
        results.append({name: _joined(chunks, name).unflatten(0, (len(iq), -1)) for name in chunks[0]})
    layers = {name: _joined(results, name, dim=1).mean(dim=1) for name in results[0]}
    if groups.shape[1] > iq.shape[1]:
        return {name: _without_rounding(vectors) for name, vectors in layers.items()}
    return layers


def _of_group(context: Context, antennas: torch.Tensor) -> Context:
    positions = context.positions_wavelengths
    return replace(context, positions_wavelengths=positions and tuple(positions[i] for i in antennas))


def first_output(model: Any, wanted: Input, scene: torch.Tensor, context: Context) -> Any:
    """What the model itself returns for the first piece of a scene: from `encode`, or as a batch of one."""
    group = stretches(len(scene), wanted.antennas)[0]
    pieces, own = wanted.arranged(wanted.windows(scene[None, group])[:1]), _of_group(context, group)
    if callable(getattr(model, "encode", None)):
        return call(model.encode, pieces[0], own)
    return call(batch_method(model) or model, pieces, own)


def _without_rounding(vectors: torch.Tensor) -> torch.Tensor:
    """Copies of an antenna differ only by rounding, which depends on the CPU and which a head magnifies."""
    sizes = vectors.detach().abs()
    return vectors.masked_fill(sizes < _LAST_BIT * sizes.amax(dim=-1, keepdim=True), 0)


def _joined(parts: list[dict[str, torch.Tensor]], name: str, dim: int = 0) -> torch.Tensor:
    return torch.cat([part[name] for part in parts], dim)
