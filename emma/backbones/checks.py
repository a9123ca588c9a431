"""The encoding contract, and the checks that hold a backbone to it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from emma.backbones.backbone import Backbone
from emma.backbones.calls import (
    Batch,
    Widths,
    encode_layers,
    needed_contexts,
    noise_batch,
    ranked_layer,
    split_layers,
)
from emma.backbones.guesses import refuse_guesses
from emma.backbones.identity.fingerprint import WeightsWalk
from emma.backbones.inputs.adapter import batch_method, described, input_hint
from emma.backbones.inputs.layouts import Input
from emma.backbones.loading import load_backbone
from emma.datasets.dataset import Data, EMMADataset, open_data, shared_context
from emma.errors import BackboneError, UsageError
from emma.metrics.base import Array
from emma.schemas.backbone import BackboneIdentity

CHECKS = ("shape", "finite values", "input unchanged", "repeatable", "order", "batch", "weights unchanged")
CHECKED_GRIDS = 2

log = logging.getLogger(__name__)

_NO_HINT = "If the shape is at fault, state what the model takes with --input; see docs/how-to/model.md."
_BATCH_TOLERANCE = 1e-3
_ROUNDINGS = 8
"""How many steps of its own precision a 16-bit model may differ by between a batch and a single scene."""


class _Precision(TorchFunctionMode):
    """Finds the coarsest floating-point type that a model computes in, by its weights or by autocast."""

    epsilon = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            self.epsilon = max(self.epsilon, torch.finfo(result.dtype).eps)
        return result


def weight_digests(backbone: Backbone) -> dict[str, str]:
    """By name, as they are now. Call it within `backbone.frozen()`."""
    return (backbone.walk() if backbone.pinned else WeightsWalk(backbone.model)).weights


def require_same_weights(before: dict[str, str], backbone: Backbone, scene: str) -> dict[str, str]:
    """Fail if a weight has changed. Returns the digests by name, with any weights built on first use."""
    after = weight_digests(backbone)
    for name, digest in before.items():
        if after.get(name, digest) != digest:
            raise BackboneError(
                f"{name} changed while the scenes from {scene} were encoded. A backbone is frozen: "
                "remove running statistics and in-place updates from encode."
            )
    return after


def run_checks(backbone: Backbone, batch: Batch) -> tuple[Array, Widths, dict[str, str]]:
    """Run all of `CHECKS`, within `backbone.frozen()`. Returns embeddings, widths and weights' digests."""
    scenes, forwards = batch.scene_ids, list(range(len(batch.iq)))

    def fail_where(differs: Array, problem: str) -> None:
        if differs.any():
            first = int(differs.reshape(len(scenes), -1).any(axis=1).argmax())
            raise BackboneError(f"Scene {scenes[first]} {problem}")

    def run(order: list[int], batched: bool, widths: Widths | None) -> tuple[Array, Widths]:
        given = batch.take(order)
        given = replace(given, iq=given.iq.to(backbone.device))
        encoded = encode_layers(backbone, given, batched=batched, widths=widths)
        changed = np.array(order)[(given.iq.cpu() != batch.iq[order]).flatten(1).any(1).numpy()]
        fail_where(np.isin(forwards, changed), "was changed in place by the backbone. Work on iq.clone().")
        return encoded

    def again(order: list[int], batched: bool) -> Array:
        return run(order, batched, widths)[0]

    def differ(ours: Array, theirs: Array, tolerance: float = 0) -> Array:
        least = 0 if backbone.is_deterministic else _BATCH_TOLERANCE
        layers = split_layers(np.abs(theirs), widths).values()
        sizes = np.concatenate([layer + layer.mean() for layer in layers], axis=-1)
        return np.abs(ours - theirs) > max(tolerance, least) * sizes

    loaded = weight_digests(backbone)
    model, wanted = backbone.reader(batch.context_of(0))
    try:
        first, widths = run(forwards, False, None)
    except BackboneError as error:
        if error.__cause__ is None:  # The model ran, and its output is at fault.
            raise
        scene, context = batch.first_call(backbone.device)
        hint = input_hint(model, wanted, scene, context, str(error.__cause__))
        raise BackboneError(f"{error}\n{hint or _NO_HINT}") from error.__cause__
    weights = require_same_weights(loaded, backbone, scenes[0])
    refuse_guesses(backbone, batch)
    if differ(*again(forwards[-1:] * 2, False)).any():
        raise BackboneError(
            f"Scene {scenes[-1]} gave two different embeddings in a row, so encode is not repeatable. "
            "Switch off dropout, random crops and noise, and keep no state between calls."
        )
    backwards = again(forwards[::-1], False)[::-1]
    fail_where(differ(backwards, first), "depends on the order of scenes. Keep no state between calls.")
    if batch_method(model):
        batched = again(forwards, True)
        apart = differ(batched, first, _BATCH_TOLERANCE)
        if apart.any():
            # Rounding in 16 bits is coarser than the tolerance. It does not depend on a scene's neighbours.
            with _Precision() as precision:
                again(forwards, True)
            neighbours = batch.contexts.count(batch.contexts[0]) if batch.contexts else len(scenes)
            alone = again([0] * neighbours, True)
            apart = differ(batched, first, max(_BATCH_TOLERANCE, _ROUNDINGS * precision.epsilon))
            apart[0] |= differ(alone[0], batched[0], _BATCH_TOLERANCE)
        fail_where(
            apart,
            "differs between encode and encode_batch, so it depends on its batch. "
            "Normalize each scene on its own.",
        )
        varies = differ(again(forwards, True), batched)
        fail_where(varies, "is not repeatable in encode_batch. Switch off its randomness.")
    return first, widths, require_same_weights(weights, backbone, scenes[0])


def first_batch(backbone: Backbone, dataset: EMMADataset, count: int) -> Batch:
    """Scenes from the start of the first shard, whatever the view selects. A grid costs as much as many."""
    if backbone.input:
        backbone.input.require_kind(shared_context(dataset.entry), dataset.dataset_id)
    if dataset.wants_grids and dataset.entry.frames:
        raise UsageError(f"{dataset.dataset_id} holds frames, and boxes are found only in I/Q.")
    shard = dataset.shards[0]
    count = min(count, shard.count, CHECKED_GRIDS if dataset.wants_grids else count)
    ids, hashes = (column[:count].tolist() for column in dataset.stored_columns("scene_id", "iq_hash"))
    iq = torch.from_numpy(np.concatenate(list(shard.signals(hashes))))
    whole = EMMADataset(dataset.release, dataset.dataset_id, dataset.splits[0])
    told = needed_contexts(backbone, whole.select(slice(count)))
    return Batch(iq, ids, told, dataset.wants_grids, dataset.shares_head)


def failing_twins(
    datasets: Sequence[EMMADataset],
    check: Callable[[EMMADataset], object],
    attempt: Callable[[EMMADataset], object],
    required: Sequence[str] = (),
) -> set[str]:
    """The ids of the twins among `datasets` on which `attempt` raises BackboneError, each with a notice.

    A twin is excused only if it is not `required`, and there are other datasets, which pass `check`.
    """
    optional = [item for item in datasets if item.dataset_id not in required]
    twins = [item for item in optional if item.release.is_twin(item.dataset_id)]
    if len(twins) in (0, len(datasets)):
        return set()
    for dataset in (item for item in datasets if all(item is not twin for twin in twins)):
        check(dataset)
    failed = set()
    for twin in twins:
        try:
            attempt(twin)
        except BackboneError as error:
            failed.add(twin.dataset_id)
            cause, *rest = str(error).splitlines()
            log.warning(
                "The twin %s (%d x %d) is left out, with its sim-to-real gap. No ranking needs it. %s",
                twin.dataset_id, twin.entry.num_rx, twin.entry.samples, " ".join([cause, *rest[-1:]]),
            )  # fmt: skip
    return failed


@dataclass(frozen=True)
class CheckReport:
    """What `check_backbone` learned of a backbone that passed."""

    identity: BackboneIdentity
    widths: dict[str, int]
    """The embedding's width on each dataset that was tried; of the ranked layer, if it has several."""
    scenes: int
    """How many were encoded, over all datasets."""
    opaque: list[str]
    """The parts of the model that could not be fingerprinted. With any, its embeddings are not cached."""
    layers: list[str]
    """Their names, in the model's order."""
    ranked_layers: dict[str, str]
    """The layer that is scored on each dataset."""
    shapes: dict[str, tuple[int, ...]]
    """Of a scene of each dataset."""
    pieces: dict[str, str]
    """What the adapter makes of that scene, in words; empty for a model that takes scenes as they are."""
    layer_widths: dict[str, Widths]


def check_backbone(source: Any, data: Data = None, scenes: int = 32) -> CheckReport:
    """Hold a backbone, as `load_backbone` takes it, to the encoding contract.

    It encodes up to `scenes` scenes of each dataset of its tracks; without `data`, noise on 4 antennas. A
    failure is a BackboneError that names the scene and the remedy.
    """
    backbone = load_backbone(source)
    if data is None:
        datasets, samples = [], {"noise": noise_batch(scenes, backbone.tracks)}
    else:
        datasets = EMMADataset.each_of(open_data(data))
        datasets = [item for item in datasets if item.entry.track in backbone.tracks] or datasets
        samples = {item.dataset_id: first_batch(backbone, item, scenes) for item in datasets}

    @cache
    def checked(name: str) -> Widths:
        return run_checks(backbone, samples[name])[1]

    def check(dataset: EMMADataset) -> Widths:
        return checked(dataset.dataset_id)

    with backbone.frozen():
        unfit = failing_twins(datasets, check, check)
        layers = {name: checked(name) for name in samples if name not in unfit}
    ranked = {name: ranked_layer(backbone, widths) for name, widths in layers.items()}
    pieces = {}
    for name in layers:
        scene, context = samples[name].iq[0], samples[name].context_of(0)
        if wanted := backbone.reader(context)[1] or (Input() if context.frames else None):
            pieces[name] = described(wanted, scene, context)
    return CheckReport(
        identity=backbone.identity,
        widths={name: widths[ranked[name]] for name, widths in layers.items()},
        scenes=sum(len(samples[name].iq) for name in layers),
        opaque=backbone.opaque,
        layers=list(dict.fromkeys(name for widths in layers.values() for name in widths)),
        ranked_layers=ranked,
        shapes={name: samples[name].scene_shape for name in layers},
        pieces=pieces,
        layer_widths=layers,
    )
