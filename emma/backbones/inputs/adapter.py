"""Running a model on the pieces of each scene, and finding by trial the `--input` under which it runs."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from itertools import product
from typing import Any

import torch

from emma.backbones.features import batch_vectors, call, has_context, pooled, scene_vectors, stacked
from emma.backbones.inputs.layouts import LAYOUTS, PICTURE_SIDE, Input, stretches
from emma.backbones.inputs.resampling import resampled
from emma.datasets.dataset import Context

_MOST_PIECES = 16
"""How many pieces may stand for one scene of a batch, so that a call takes about as much memory."""
_LAST_BIT = torch.finfo(torch.float32).eps
_ANTENNAS = (1, 2, 4, 8, 16)
_SAMPLES = (1024, 128, 4096, 256, 512, 2048, 8192)
_SIDES = (PICTURE_SIDE, 224)
_SECONDS, _MOST_HINTS = 10, 3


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
    iq, context = resampled(iq, wanted.sample_rate, context)
    groups = stretches(iq.shape[1], wanted.antennas)
    # A call has one context, and each group of antennas has positions of its own.
    parts = groups.split(1) if has_context(method or encode) else [groups]
    results = []
    for part in parts:
        grouped = iq[:, part].flatten(0, 1) if wanted.antennas else iq
        if grouped is iq and wanted.layout != "frames":  # Frames are copied as they are made complex.
            grouped = iq.clone()
        windows, own = wanted.windows(grouped, _of_group(context, part[0]))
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


def _first_windows(wanted: Input, scene: torch.Tensor, context: Context) -> tuple[torch.Tensor, Context]:
    """Those of the first group of antennas."""
    group = stretches(len(scene), wanted.antennas)[0]
    return wanted.windows(*resampled(scene[None, group], wanted.sample_rate, _of_group(context, group)))


def described(wanted: Input, scene: torch.Tensor, context: Context) -> str:
    """What becomes of a scene, such as `4 pieces of (1, 2, 1024)`."""
    windows, _ = _first_windows(wanted, scene, context)
    count, piece = len(stretches(len(scene), wanted.antennas)) * len(windows), wanted.arranged(windows[:1])[0]
    kind = ", complex" if piece.is_complex() else ""
    return f"{count} {'pieces' if count > 1 else 'piece'} of {tuple(piece.shape)}{kind}"


def first_output(model: Any, wanted: Input, scene: torch.Tensor, context: Context) -> Any:
    """What the model itself returns for the first piece of a scene: from `encode`, or as a batch of one."""
    windows, own = _first_windows(wanted, scene, context)
    pieces = wanted.arranged(windows[:1])
    if callable(getattr(model, "encode", None)):
        return call(model.encode, pieces[0], own)
    return call(batch_method(model) or model, pieces, own)


def _without_rounding(vectors: torch.Tensor) -> torch.Tensor:
    """Copies of an antenna differ only by rounding, which depends on the CPU and which a head magnifies."""
    sizes = vectors.detach().abs()
    return vectors.masked_fill(sizes < _LAST_BIT * sizes.amax(dim=-1, keepdim=True), 0)


def _joined(parts: list[dict[str, torch.Tensor]], name: str, dim: int = 0) -> torch.Tensor:
    return torch.cat([part[name] for part in parts], dim)


def _candidates(layout: str, mentioned: list[int]) -> Iterator[Input]:
    """With the fewest settings first. An error's text often has the size that the model wanted."""
    if layout == "spectrogram":
        sides = [*_SIDES, *(number for number in mentioned if 8 <= number <= 512)]
        yield from (Input(layout=layout, size=side) for side in dict.fromkeys(sides))
        return
    antennas = dict.fromkeys([None, *_ANTENNAS, *(number for number in mentioned if 0 < number <= 64)])
    if layout == "frames":
        sizes = dict.fromkeys([None, *(number for number in mentioned if 2 <= number <= 2048)])
        axes = sorted(product(antennas, sizes, sizes), key=lambda shape: -shape.count(None))
        yield from (Input(count, layout=layout, frames=frames, bins=bins) for count, frames, bins in axes)
        return
    samples = dict.fromkeys([None, *_SAMPLES, *(number for number in mentioned if 8 <= number <= 1 << 16)])
    shapes = sorted(product(antennas, samples), key=lambda shape: -shape.count(None))
    yield from (Input(*shape, layout) for shape in shapes)


def _runs(model: Any, wanted: Input, scene: torch.Tensor, context: Context) -> bool:
    try:
        with redirect_stdout(StringIO()):
            one_window = scene[None, ..., stretches(scene.shape[-1], wanted.samples)[0]]
            adapted(model, wanted, scene[None] if wanted.size else one_window, context, "", batched=False)
    except (Exception, SystemExit):
        return False
    return True


def input_hint(model: Any, failed: Input | None, scene: torch.Tensor, context: Context, error: str) -> str:
    """A sentence that gives the inputs on which `model` runs, or nothing if its shape is not at fault."""
    failed, deadline = failed or Input(), time.monotonic() + _SECONDS
    numbers = [int(text) for text in re.findall(r"(?:\b|(?<=\dx))\d{1,6}(?:\b|(?=x\d))", error)[:8]]
    found: list[Input] = []
    # A model that was made for frames may happen to run on I/Q of some shape, which would not be right.
    for layout in ["frames"] if failed.layout == "frames" else dict.fromkeys([failed.layout, *LAYOUTS]):
        for wanted in _candidates(layout, [*numbers, *(number // 2 for number in numbers)]):
            if time.monotonic() > deadline or len(found) == _MOST_HINTS:
                break
            is_implied = any(own.settings.items() <= wanted.settings.items() for own in found)
            if wanted != failed and not is_implied and _runs(model, wanted, scene, context):
                found.append(wanted)
        if found:
            break
    if not found:
        return ""
    # An axis that happens to suit this scene is stated too, if the model takes no other length of it.
    found = [_with_fixed_axes(model, wanted, scene, context) for wanted in found]
    found.sort(key=lambda wanted: wanted.antennas or 0)
    return f"It runs with {', or with '.join(dict.fromkeys(wanted.flags for wanted in found))}."


def _with_fixed_axes(model: Any, wanted: Input, scene: torch.Tensor, context: Context) -> Input:
    antennas, _, samples = scene.shape
    if not wanted.antennas and not _runs(model, replace(wanted, antennas=antennas + 1), scene, context):
        wanted = replace(wanted, antennas=antennas)
    if wanted.layout == "frames":
        return wanted
    if not wanted.samples and not _runs(model, replace(wanted, samples=2 * samples), scene, context):
        wanted = replace(wanted, samples=samples)
    return wanted
