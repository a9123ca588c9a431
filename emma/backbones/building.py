"""Calling a factory, and getting the checkpoint into what it builds."""

import inspect
import json
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import Parameter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from emma.backbones.backbone import Backbone, authors_name
from emma.backbones.calls import encode_layers, noise_batch
from emma.backbones.checkpoints.checkpoint import Checkpoint
from emma.backbones.checkpoints.loads import Loads, Outcome
from emma.backbones.checkpoints.provenance import Comparison, changed_in, is_varied, weights_of
from emma.backbones.identity import fingerprint_weights
from emma.backbones.identity.fingerprint import Walk
from emma.backbones.identity.opened import noting_reads
from emma.backbones.spec import BackboneSource, CheckedSource
from emma.errors import BackboneError, UsageError, suggest


@dataclass(frozen=True)
class Built:
    model: Any
    shows_checkpoint: bool = False
    """Whether its weights stand for the checkpoint in its fingerprint."""
    unloaded: list[str] = field(default_factory=list)
    """The names of the weights that got no value, where others did or should have."""
    opened: frozenset[str] = frozenset()
    """The files that the factory read."""


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Run the block from `seed`, or from the present random state, and put that state back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        try:
            for reseed in () if seed is None else (random.seed, np.random.seed, torch.manual_seed):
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
            return encode_layers(backbone, noise_batch(1), batched=False)[0].tobytes()
    except BackboneError:
        return None


class Builder:
    """`loads` must be watching, since before the factory's module was imported."""

    def __init__(self, factory: Callable[..., Any], spec: BackboneSource, loads: Loads) -> None:
        self._loads, self._opened = loads, set[str]()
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

    def build(self) -> Built:
        """The model with its checkpoint's weights. Fails if it got none."""
        return replace(self._build(), opened=frozenset(self._opened - {self._path}))

    def _build(self) -> Built:
        if not self._path:
            if self._spec.weights is not None:
                raise UsageError("--weights names a set of weights in a checkpoint. Give --checkpoint too.")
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
        if (self._is_named or comparison.equal) and fingerprint_weights.are_shown(learned, self._path):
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
        outcomes, pretrained, weights = (
            self._loads.outcomes(walk.modules),
            _pretrained(walk),
            weights_of(walk),
        )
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
