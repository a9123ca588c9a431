"""Turning a name, or an object, into a frozen backbone with an identity."""

import copy
import os
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from emma import plugins
from emma.backbones.backbone import Backbone, users_code
from emma.backbones.building import Builder, seeded
from emma.backbones.calls import noise_batch
from emma.backbones.checkpoints.checkpoint import Checkpoint, is_within
from emma.backbones.checkpoints.loads import Loads
from emma.backbones.devices import find_device
from emma.backbones.features import MAX_NAME_LENGTH
from emma.backbones.guesses import UnloadedError, require_loaded
from emma.backbones.identity import shipped
from emma.backbones.identity.own_code import ModelFolder
from emma.backbones.published.files import load_file
from emma.backbones.published.timm_models import Timm
from emma.backbones.published.transformers_models import Transformers
from emma.backbones.spec import BackboneSource, CheckedSource
from emma.errors import BackboneError, UsageError, suggest
from emma.schemas.backbone import BASELINE_SCHEME, MAX_NAMED_TENSORS, BackboneIdentity


def load_backbone(
    source: Any, *, rank_layer: str | None = None, input: Mapping[str, Any] | None = None
) -> Backbone:
    """The model that a BackboneSource, a name or any object with `encode` stands for.

    It is scored on `rank_layer`, or else on the layer that the source names, or else on its last. `input` has
    the settings of `--input`.
    """
    if rank_layer is None and isinstance(source, BackboneSource):
        rank_layer = source.rank_layer
    if rank_layer is not None and not 0 < len(rank_layer) <= MAX_NAME_LENGTH:
        raise UsageError(f"A layer's name has 1 to {MAX_NAME_LENGTH} characters.")
    backbone = _load(source, dict(input or {}))
    backbone = backbone.ranking(rank_layer) if rank_layer else backbone
    if backbone.unloaded and backbone is not source:
        try:
            with backbone.frozen():
                require_loaded(backbone, noise_batch(1))
        except UnloadedError:
            raise
        except BackboneError:
            pass  # It takes other scenes than these, and is tried on them before it encodes any.
    return backbone


def load_as_recorded(source: Any, recorded: BackboneIdentity | None) -> Backbone:
    """Like `load_backbone`, with the recorded choices where `source` makes none.

    Nothing is refused for being a guess, since the fingerprint and the predictions are there to check it.
    """
    source = BackboneSource(source) if isinstance(source, str) else source
    if not recorded:
        return load_backbone(source)
    if isinstance(source, BackboneSource):
        backbone = _load_source_as_recorded(source, recorded)
    else:
        backbone = load_backbone(source, input=None if isinstance(source, Backbone) else recorded.input)
    backbone = copy.copy(
        load_backbone(backbone, rank_layer=backbone.identity.rank_layer or recorded.rank_layer)
    )
    backbone.is_recorded = True
    if _is_earlier_baseline(backbone, recorded):
        backbone.known_fingerprints = {recorded.scheme: recorded.fingerprint}
    return backbone


def _is_earlier_baseline(backbone: Backbone, recorded: BackboneIdentity) -> bool:
    """A baseline's run from before revisions is known by its name, options and predictions."""
    own = backbone.identity
    if own.scheme != BASELINE_SCHEME or recorded.scheme == BASELINE_SCHEME:
        return False
    was_object = recorded.name == type(backbone.model).__name__
    return was_object or (recorded.name, recorded.options) == (own.name, own.options)


def _load_source_as_recorded(given: BackboneSource, recorded: BackboneIdentity) -> Backbone:
    source = CheckedSource(**vars(given if "@" in given.name else given.at_commit(recorded.commit)))
    rule = {"rule": recorded.input["rule"]} if "rule" in recorded.input else {}
    source = replace(
        source,
        input=rule | (source.input or recorded.input),
        untrained=source.untrained or tuple(recorded.untrained),
    )
    if recorded.weights and not source.weights:
        with suppress(UsageError):  # The set may have been saved as a file of its own since.
            return load_backbone(replace(source, weights=recorded.weights))
    backbone = load_backbone(source, rank_layer=source.rank_layer or recorded.rank_layer)
    has_changed = recorded.scheme == BASELINE_SCHEME and backbone.identity.fingerprint != recorded.fingerprint
    if has_changed and (earlier := shipped.earlier_defaults(source.name)):
        return load_backbone(replace(source, options=earlier | source.options))
    return backbone


def _load(source: Any, input: dict[str, Any]) -> Backbone:
    if isinstance(source, Backbone):
        return _load(source.spec or source.model, input) if input else source
    if not isinstance(source, str | BackboneSource):
        return Backbone(source, input=input)
    spec = BackboneSource(source) if isinstance(source, str) else source
    spec = replace(
        spec, input=spec.input | input, checkpoint=spec.checkpoint or shipped.weights_for(spec.name)
    )
    device = find_device(spec.device)
    if spec.checkpoint and not os.path.exists(spec.checkpoint):
        raise BackboneError(f"The checkpoint {spec.checkpoint} does not exist.")
    if len(spec.untrained) > MAX_NAMED_TENSORS or not all(0 < len(part) <= 200 for part in spec.untrained):
        raise UsageError(f"--untrained takes up to {MAX_NAMED_TENSORS} names of 1 to 200 characters.")
    backbone = _load_published(spec, device) if spec.hub or spec.is_file else _load_factory(spec)
    backbone.identity.not_from_checkpoint = [name[-200:] for name in backbone.unloaded[:MAX_NAMED_TENSORS]]
    names = list(backbone.tensors()) if spec.untrained else []
    for part in spec.untrained:
        if not any(is_within(name, [part]) for name in names):
            known = dict.fromkeys(name.partition(".")[0] for name in names)
            raise UsageError(f"--untrained: the model has no part '{part}'. {suggest(part, known)}")
    return backbone


def _load_factory(spec: BackboneSource) -> Backbone:
    location, loads = spec.name.rpartition(":")[0], Loads()
    folder = ModelFolder(Path(location).resolve()) if location.endswith(".py") else None
    # Seeded, so that a model with untrained parts is the same model in every process.
    with users_code(f"Loading {spec.name}"), seeded(0), folder.active() if folder else nullcontext():
        with loads.watching():
            factory = _find_factory(spec.name, folder)
            built = Builder(factory, spec.absolute(), loads).build()
        backbone = Backbone(
            built.model,
            spec,
            factory,
            folder=folder,
            shows_checkpoint=built.shows_checkpoint,
            opened=built.opened,
        )
    backbone.unloaded = [] if backbone.is_recorded else built.unloaded
    return backbone


def _load_published(spec: BackboneSource, device: torch.device) -> Backbone:
    if spec.options:
        raise UsageError(
            f"{spec.name} has no factory, so --option cannot apply. --input sets what it is given."
        )
    if spec.weights and not spec.checkpoint:
        raise UsageError("--weights names a set of weights in a checkpoint. Give --checkpoint too.")
    if spec.is_file and spec.checkpoint:
        raise UsageError(f"{spec.name} holds its own weights, so --checkpoint cannot apply.")
    with users_code(f"Loading {spec.name}"), seeded(0):
        name = spec.name.partition(":")[2]
        if spec.is_file:
            model = load_file(Path(spec.name), spec.input, device)
        else:
            model = Timm(name) if spec.hub == "timm" else Transformers(name, spec.input.get("rule"))
        if spec.checkpoint and model.network:
            checkpoint = Checkpoint(Path(spec.checkpoint), spec.weights, isinstance(spec, CheckedSource))
            model.unloaded = sorted(checkpoint.load_into(model.network, spec.untrained))
        backbone = Backbone(model, spec)
    backbone.unloaded = [] if backbone.is_recorded else model.unloaded
    backbone.spec = backbone.spec and backbone.spec.at_commit(model.commit)  # The branch may move meanwhile.
    return backbone


def _find_factory(name: str, folder: ModelFolder | None) -> Any:
    location, colon, attribute = name.rpartition(":")
    if not colon:
        if name.endswith(".py"):
            raise BackboneError(f"Name the factory in {name} too, as in {name}:build.")
        return plugins.load(plugins.BACKBONES, name, BackboneError)
    module = folder.load() if folder else import_module(location)
    if not hasattr(module, attribute):
        known = [
            key for key, item in vars(module).items() if getattr(item, "__module__", None) == module.__name__
        ]
        raise BackboneError(f"{location} has no '{attribute}'. {suggest(attribute, known)}")
    return getattr(module, attribute)
