"""Turning a name or an object into a frozen backbone: calling its factory, and loading its checkpoint."""

import copy
import inspect
import json
import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from inspect import Parameter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from emma import plugins
from emma.backbones.backbone import Backbone, authors_name, find_device, users_code
from emma.backbones.calls import encode_layers, noise_batch
from emma.backbones.checkpoints.checkpoint import Checkpoint, is_within
from emma.backbones.checkpoints.provenance import (
    Comparison,
    Loads,
    Outcome,
    are_shown,
    changed_in,
    is_varied,
    weights_of,
)
from emma.backbones.features import MAX_NAME_LENGTH
from emma.backbones.guesses import UnloadedError, require_loaded
from emma.backbones.identity import shipped
from emma.backbones.identity.fingerprint import Walk
from emma.backbones.identity.own_code import ModelFolder, noting_reads
from emma.backbones.published.files import load_file
from emma.backbones.published.hub import Timm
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
                require_loaded(backbone, noise_batch(1, backbone.tracks))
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
    layer = backbone.identity.rank_layer or recorded.rank_layer
    backbone = copy.copy(load_backbone(backbone, rank_layer=layer))
    backbone.is_recorded = True
    if _is_earlier_baseline(backbone, recorded):
        backbone.known_fingerprints = {recorded.scheme: recorded.fingerprint}
        backbone.fingerprint_unchecked = True
    return backbone


def _is_earlier_baseline(backbone: Backbone, recorded: BackboneIdentity) -> bool:
    """A baseline's run from before revisions is known by its name, options and predictions."""
    own = backbone.identity
    if own.scheme != BASELINE_SCHEME or recorded.scheme == BASELINE_SCHEME:
        return False
    if own.as_released(recorded.scheme) == recorded.fingerprint:
        return False
    was_object = recorded.name == type(backbone.model).__name__
    return was_object or (recorded.name, recorded.options) == (own.name, own.options)


def _load_source_as_recorded(given: BackboneSource, recorded: BackboneIdentity) -> Backbone:
    source = CheckedSource(**vars(given if "@" in given.name else given.at_commit(recorded.commit)))
    rule = {"rule": recorded.input["rule"]} if "rule" in recorded.input else {}
    untrained = source.untrained or tuple(recorded.untrained)
    source = replace(source, input=rule | (source.input or recorded.input), untrained=untrained)
    if recorded.weights and not source.weights:
        with suppress(UsageError):  # The set may have been saved as a file of its own since.
            return load_backbone(replace(source, weights=recorded.weights))
    backbone = load_backbone(source, rank_layer=source.rank_layer or recorded.rank_layer)
    earlier = shipped.earlier_defaults(source.name)
    if earlier and backbone.identity.fingerprint != recorded.fingerprint:
        former = load_backbone(replace(source, options=earlier | source.options))
        is_released = former.identity.as_released(recorded.scheme) == recorded.fingerprint
        if is_released or recorded.scheme == BASELINE_SCHEME:
            return former
    return backbone


def _load(source: Any, input: dict[str, Any]) -> Backbone:
    if isinstance(source, Backbone):
        return _load(source.spec or source.model, input) if input else source
    if not isinstance(source, str | BackboneSource):
        return Backbone(source, input=input)
    spec = BackboneSource(source) if isinstance(source, str) else source
    checkpoint = spec.checkpoint or shipped.weights_for(spec.name)
    spec = replace(spec, input=spec.input | input, checkpoint=checkpoint)
    device = find_device(spec.device)
    if spec.checkpoint and not os.path.exists(spec.checkpoint):
        raise BackboneError(f"The checkpoint {spec.checkpoint} does not exist.")
    if spec.weights is not None and not spec.checkpoint:
        raise UsageError("--weights names a set of weights in a checkpoint. Give --checkpoint too.")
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
            builder = Builder(factory, spec.absolute(), loads)
            built = builder.build()
        backbone = Backbone(
            built.model,
            spec,
            factory,
            folder=folder,
            shows_checkpoint=built.shows_checkpoint,
            opened=builder.opened,
        )
    backbone.unloaded = [] if backbone.is_recorded else built.unloaded
    return backbone


def _load_published(spec: BackboneSource, device: torch.device) -> Backbone:
    if spec.options:
        raise UsageError(
            f"{spec.name} has no factory, so --option cannot apply. --input sets what it is given."
        )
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


@dataclass(frozen=True)
class Built:
    model: Any
    shows_checkpoint: bool = False
    """Whether its weights stand for the checkpoint in its fingerprint."""
    unloaded: list[str] = field(default_factory=list)
    """The names of the weights that got no value, where others did or should have."""


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Run the block from `seed`, or from the present random state, and put that state back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        try:
            if seed is not None:
                for reseed in (random.seed, np.random.seed, torch.manual_seed):
                    reseed(seed)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _is_model(factory: object) -> bool:
    return hasattr(factory, "encode") and not isinstance(factory, type)


def _takes_any(parameters: Mapping[str, Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _option_value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def _output_on_noise(input: dict[str, Any], model: Any) -> bytes | None:
    try:
        backbone = Backbone(model, input=input)
        with backbone.frozen():
            return encode_layers(backbone, noise_batch(1, backbone.tracks), batched=False)[0].tobytes()
    except BackboneError:
        return None


class Builder:
    """`loads` must be watching, since before the factory's module was imported."""

    def __init__(self, factory: Callable[..., Any], spec: BackboneSource, loads: Loads) -> None:
        self._loads = loads
        self._opened: set[str] = set()
        self._factory, self._spec, self._name = factory, spec, Path(spec.name).name
        self._path, self._is_checked = spec.checkpoint or "", isinstance(spec, CheckedSource)
        parameters = {} if _is_model(factory) else inspect.signature(factory).parameters
        self._arguments, self._on_noise = {}, partial(_output_on_noise, spec.input)
        for key, text in spec.options.items():
            if key not in parameters and not _takes_any(parameters):
                raise BackboneError(f"{self._name} takes no option '{key}'. {suggest(key, parameters)}")
            is_text = key in parameters and parameters[key].annotation in (str, "str")
            self._arguments[key] = text if is_text else _option_value(text)
        self._is_named = "checkpoint" in parameters
        # A class that merely inherits `**kwargs` from nn.Module has not asked for the checkpoint.
        self._may_load = self._is_named or (_takes_any(parameters) and not isinstance(factory, type))

    def _make(self, checkpoint: str | None = None, seed: int = 0) -> Any:
        # So that a second attempt draws the same initial weights.
        with seeded(seed or None), noting_reads(self._opened):
            more = {"checkpoint": checkpoint} if checkpoint else {}
            return self._factory if _is_model(self._factory) else self._factory(**(self._arguments | more))

    @property
    def opened(self) -> set[str]:
        """The files that the factory has read, apart from its checkpoint."""
        return self._opened - {self._path}

    def build(self) -> Built:
        """The model with its checkpoint's weights. Fails if it got none."""
        if not self._path:
            model = self._make()
            walk = Walk(model)
            # A model that loads nothing is untrained by design, and its code says so.
            loads_any = self._loads.outcomes(walk.modules) or _pretrained(walk)
            return Built(model, unloaded=self._unloaded(walk, set()) if loads_any else [])
        if not self._may_load:
            return self._load(self._make())
        try:
            model = self._make(self._path)
        except TypeError as error:
            if self._is_named or "'checkpoint'" not in str(error):
                raise
            # It passes its `**kwargs` on to something that knows no checkpoint.
            return self._load(self._make())
        walk = Walk(model, self._path)
        comparison = Comparison(Path(self._path), walk)
        is_shown = self._shows_checkpoint(walk, comparison)
        if is_shown is None:
            return self._load(model)
        if self._spec.weights:
            return self._load_over(model, walk, comparison)
        if self._is_checked:
            return Built(model, is_shown)
        origin = comparison.origin(self._make, self._on_noise)
        if origin.is_unused:
            raise BackboneError(
                f"{self._name} takes nothing from {self._path}, so it does not load that file. "
                "Load with strict=True to see which keys differ, "
                "or remove the factory's `checkpoint` parameter, so that EMMA loads the file."
            )
        return Built(model, is_shown, self._unloaded(walk, origin.loaded, are_all=origin.is_certain))

    def _shows_checkpoint(self, given: Walk, comparison: Comparison) -> bool | None:
        """As `fingerprint-2` has it. None for a factory with `**kwargs` that ignored the checkpoint."""
        learned = [weight for module in given.modules for weight in module.parameters(recurse=False)]
        if (self._is_named or comparison.equal) and are_shown(learned, Path(self._path)):
            return True
        # The weights may have been converted on the way. If so, the model without the file is another.
        try:
            without = Walk(self._make())
        except Exception:
            return False
        if without.weights != given.weights:
            return not given.holds_checkpoint
        reads_later = given.holds_checkpoint or given.opaque or without.parts != given.parts
        return False if self._is_named or (reads_later and not learned) else None

    def _load(self, model: Any, is_shown: bool = True) -> Built:
        if not isinstance(model, torch.nn.Module):
            raise BackboneError(
                f"{self._name} takes no checkpoint. Give its factory a `checkpoint` parameter."
            )
        checkpoint = Checkpoint(Path(self._path), self._spec.weights, takes_usual=self._is_checked)
        missing, walk = checkpoint.load_into(model, self._spec.untrained), Walk(model)
        # A module that is kept in a plain list or a global is in no state dict.
        filled = {id(value) for key, value in model.state_dict(keep_vars=True).items() if key not in missing}
        loaded = {name for name, tensor in walk.tensors.items() if id(tensor) in filled}
        others = self._unloaded(walk, loaded, are_all=True, loaded_by=checkpoint)
        return Built(model, is_shown, sorted({*missing, *others}))

    def _load_over(self, model: Any, walk: Walk, comparison: Comparison) -> Built:
        """Put the set that the user chose in place of the one that the factory took."""
        if not isinstance(model, torch.nn.Module) or (
            not self._is_checked and comparison.origin(self._make, self._on_noise).converted
        ):
            raise UsageError(
                f"{self._name} does more with {self._path} than load it into a module, so --weights cannot "
                "apply. Give the factory a parameter for the choice, and set it with --option."
            )
        return self._load(model, not walk.holds_checkpoint)

    def _unloaded(
        self, walk: Walk, loaded: set[str], *, are_all: bool = False, loaded_by: Checkpoint | None = None
    ) -> list[str]:
        """Of the tensors that were not `loaded` from the checkpoint, those that got no value elsewhere.

        `are_all` says that no others can have come from the checkpoint. Those that change with the seed
        were drawn at random.
        """
        rest = {name: tensor for name, tensor in walk.tensors.items() if name not in loaded}
        if self._is_checked or not rest:
            return []
        reseeded = self._make(self._path if self._is_named or not loaded_by else None, seed=1)
        if loaded_by:
            loaded_by.load_into(reseeded, self._spec.untrained)
        drawn = changed_in(walk, Walk(reseeded, self._path))
        outcomes = self._loads.outcomes(walk.modules)
        pretrained, weights = _pretrained(walk), weights_of(walk)
        names = []
        for name, tensor in rest.items():
            outcome = outcomes.get(id(tensor))
            is_expected = name in weights and (are_all or outcome is Outcome.SKIPPED)
            has_value = outcome is Outcome.FILLED or id(tensor) in pretrained or _is_table(tensor)
            is_lost = outcome is Outcome.LOST and not _is_table(tensor)
            if name in drawn or is_lost or (is_expected and not has_value):
                names.append(authors_name(name))
        return names


def _pretrained(walk: Walk) -> set[int]:
    """The ids of the tensors of models that transformers loaded, which calls no `load_state_dict`."""
    models = [module for module in walk.modules if vars(module).get("name_or_path")]
    return {id(tensor) for model in models for tensor in (*model.parameters(), *model.buffers())}


def _is_table(tensor: Any) -> bool:
    """Whether it is a buffer that the model fills itself, such as a window."""
    return type(tensor) is torch.Tensor and tensor.layout is torch.strided and is_varied(tensor)
