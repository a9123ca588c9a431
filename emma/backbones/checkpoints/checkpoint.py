"""Choosing a set of weights in a checkpoint, and loading it whole into a module or not at all."""

import logging
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from emma.backbones.checkpoints.files import REMEDY, USUAL_FILES, read, some, usual_file, weight_files
from emma.backbones.checkpoints.weight_sets import (
    TOP,
    USUAL_PLACES,
    Matcher,
    Place,
    Tensors,
    WeightSet,
    find_places,
)
from emma.errors import BackboneError, UsageError, suggest

log = logging.getLogger(__name__)


class _MisfitError(BackboneError):
    """No set of weights has the model's keys and shapes."""


def is_within(name: str, parts: Sequence[str]) -> bool:
    """Whether the weight `name` lies in one of the `parts` of a model, of which `all` is the whole."""
    return any(part == "all" or f"{name}.".startswith(f"{part}.") for part in parts)


class Checkpoint:
    """A file, an index of shards or a folder, of which the set `weights` is wanted, or the only one.

    With `takes_usual`, the usual one of several is taken unasked, as it was for some stored runs.
    """

    def __init__(self, path: Path, weights: str | None = None, takes_usual: bool = False) -> None:
        self.path, self._weights, self._takes_usual = path, weights, takes_usual
        self._files = weight_files(path) if path.is_dir() else []
        if weights in self._files:
            self.path, self._weights = path / str(weights), None
        elif path.is_dir():
            self.path = usual_file(path)
            if not weights:  # The usual files are one model in several formats.
                self._require_one(self.path.name, [name for name in self._files if name not in USUAL_FILES])
        self.places = find_places(read(self.path), self.path)
        self._usual = next((p for p in self.places if p.name in USUAL_PLACES and p.is_near), None)
        self._spared: set[str] = set()

    def load_into(self, model: torch.nn.Module, untrained: Sequence[str] = ()) -> set[str]:
        """Load the weights, or fail. Returns the keys of the model that got no value.

        Only its `untrained` parts may go without, and what transformers itself would leave unloaded.
        """
        wanted = model.state_dict(keep_vars=True)
        if not self.places or not wanted:
            raise BackboneError(
                f"{'The model' if self.places else f'The checkpoint {self.path}'} holds no weights. {REMEDY}"
            )
        try:
            self._load_whole(model, wanted)
        except _MisfitError:
            if (missing := self._load_by_transformers(model)) is not None:
                return missing
            self._spared = {key for key in wanted if is_within(key, untrained)}
            if len(self._spared) in (0, len(wanted)):
                raise
            self._load_whole(model, {key: value for key, value in wanted.items() if key not in self._spared})
        return self._spared

    def _load_whole(self, model: torch.nn.Module, wanted: Tensors) -> None:
        matcher = Matcher(wanted)
        sets = matcher.sets(self.places)
        if self._weights:
            self._load_named(model, matcher, sets)
            return
        names = [item.name for item in sets]
        whole = [item for item in sets if item.is_whole]
        near = [item for item in whole if item.place.is_near]
        # A module may rename old keys as it loads them, so torch has the last word.
        place = None if near else self._fallback()
        if place and (place.is_near or not whole) and self._loads_whole(model, place):
            self._require_one(place.name or TOP, names)
            return
        if not (best := self._preferred(near or whole, wanted)):
            raise self._misfit_error(matcher, sets)
        if len(best) > 1:
            raise self._several_error([item.name for item in best])
        self._require_one(best[0].name, names)
        if self._usual and self._usual.name and all(item.place is not self._usual for item in sets):
            self._require_one(best[0].name, [self._usual.name])
        self._load_set(model, best[0])
        self._note_left_over(best[0], sets)

    def _require_one(self, taken: str, names: Sequence[str]) -> None:
        if len(known := list(dict.fromkeys([taken, *names]))) > 1 and not self._takes_usual:
            raise self._several_error(known)

    def _several_error(self, names: list[str]) -> BackboneError:
        return BackboneError(
            f"The checkpoint {self.path} holds several sets of weights: {some(names, 10)}. "
            f"Choose one, as in --weights {names[0]}."
        )

    def _load_by_transformers(self, model: torch.nn.Module) -> set[str] | None:
        """transformers saves some models under other keys than they have, and only it knows which."""
        inner: Any = next((part for part in model.modules() if hasattr(part, "base_model_prefix")), None)
        if inner is None or self._weights or len(self.places) > 1:
            return None
        try:
            loaded, report = type(inner).from_pretrained(
                None, config=inner.config, state_dict=dict(self.places[0].offered), output_loading_info=True
            )
        except Exception:  # The keys that differ say more than the library's error does.
            return None
        found = {
            key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]
        }
        parts = [name for name, _ in inner.named_children()]
        surplus = [key.removeprefix(f"{inner.base_model_prefix}.") for key in report["unexpected_keys"]]
        if not found or any(is_within(key, parts) for key in surplus):
            return None
        inner.load_state_dict(found, strict=False)
        filled = {id(value) for key, value in inner.state_dict(keep_vars=True).items() if key in found}
        return {key for key, value in model.state_dict(keep_vars=True).items() if id(value) not in filled}

    def _preferred(self, sets: list[WeightSet], wanted: Tensors) -> list[WeightSet]:
        usual = self._usual or next((item.place for item in sets if item.place.name in USUAL_PLACES), None)
        sets = [item for item in sets if item.place is usual] or sets
        sets = [item for item in sets if not item.prefix] or sets
        return [item for item in sets if item.has_shapes_of(wanted)] or sets

    def _load_named(self, model: torch.nn.Module, matcher: Matcher, sets: list[WeightSet]) -> None:
        name = (self._weights or "").strip("/.") or TOP
        # A set may go by the start or the end of its name: `ema` for `ema/shadow_params`.
        named = [item for item in sets if item.name == name] or [
            item for item in sets if f"/{name}/" in f"/{item.name}/" or item.prefix.startswith(f"{name}.")
        ]
        if len(named) > 1:
            raise UsageError(f"In {self.path}, '{name}' may mean {some([item.name for item in named], 10)}.")
        if not named:
            if not (places := [place for place in self.places if (place.name or TOP) == name]):
                known = [*(item.name for item in sets), *self._files]
                raise UsageError(
                    f"{self.path} has no weights '{name}' for this model. {suggest(name, known)}"
                )
            if self._loads_whole(model, places[0]):
                return
            raise self._misfit_error(matcher, [], places)
        (chosen,) = named
        if any(key.startswith(chosen.prefix) for key in chosen.surplus):
            raise self._misfit_error(matcher, [], [chosen.place])
        if not chosen.missing:
            self._load_set(model, chosen)
            self._note_left_over(chosen, sets)
            return
        # An average of the trained parameters goes with the rest of the model that it was taken of.
        rest = self._preferred([item for item in sets if item.is_whole], matcher.wanted)
        if len(rest) != 1:
            raise BackboneError(f"'{chosen.name}' in {self.path} lacks {some(chosen.missing)}. {REMEDY}")
        counters = {key for key, value in chosen.found.items() if value is matcher.wanted[key]}
        self._load(model, rest[0].found | {k: v for k, v in chosen.found.items() if k not in counters})
        log.info("'%s' lacks %s, so '%s' gives those.", chosen.name, some(chosen.missing), rest[0].name)

    def _note_left_over(self, taken: WeightSet, sets: Sequence[WeightSet]) -> None:
        others = tuple(
            item.prefix for item in sets if item.place is taken.place and item.prefix != taken.prefix
        )
        if left := [key for key in taken.left if not key.startswith(others)]:
            log.info("%s also holds %s, for which the model has no place.", self.path, some(left))

    def _fallback(self, places: Sequence[Place] = ()) -> Place | None:
        named = [place for place in places or self.places if place.tensors]
        largest = max(named, key=lambda place: (place.is_near, len(place.tensors)), default=None)
        return largest if places else self._usual or largest

    def _loads_whole(self, model: torch.nn.Module, place: Place) -> bool:
        tensors = OrderedDict(place.tensors)
        vars(tensors)["_metadata"] = place.metadata
        try:
            self._load(model, tensors)
        except BackboneError:
            return False
        return True

    def _load_set(self, model: torch.nn.Module, weights: WeightSet) -> None:
        try:
            self._load(model, weights.found)
        except BackboneError:
            # A quantized module reads its keys by the version that was saved beside them.
            if weights.prefix or not self._loads_whole(model, weights.place):
                raise

    def _load(self, model: torch.nn.Module, tensors: Tensors) -> None:
        try:
            outcome = model.load_state_dict(tensors, strict=False)
        except Exception as error:  # A module's own hooks may raise anything for an unexpected value.
            cause = " ".join(str(error).split())[:1000]
            raise _MisfitError(f"The checkpoint {self.path} does not fit the model: {cause}") from None
        missing = [key for key in outcome.missing_keys if key not in self._spared]
        if missing or outcome.unexpected_keys:
            raise self._keys_differ_error(missing, outcome.unexpected_keys)

    def _misfit_error(
        self, matcher: Matcher, sets: Sequence[WeightSet], places: Sequence[Place] = ()
    ) -> BackboneError:
        if nearest := matcher.nearest(places or self.places):
            own = [key for key in nearest.left if key.startswith(nearest.prefix)]
            left = [*nearest.surplus, *(own if nearest.missing else ())]
            return self._keys_differ_error(nearest.missing, list(dict.fromkeys(left)))
        place = self._fallback(places)
        hint = f"--weights {sets[0].name} takes its tensors in the model's order. " if sets else ""
        return self._keys_differ_error(list(matcher.wanted), list(place.tensors) if place else [], hint)

    def _keys_differ_error(self, missing: list[str], left: list[str], hint: str = "") -> BackboneError:
        return _MisfitError(
            f"The checkpoint {self.path} does not fit the model. Missing: {some(missing) or 'none'}. "
            f"Left over: {some(left) or 'none'}. {hint}Build the model as it was trained, with --option; "
            "name parts that are meant to be untrained with --untrained; "
            "or give the factory a `checkpoint` parameter and load the file there."
        )
