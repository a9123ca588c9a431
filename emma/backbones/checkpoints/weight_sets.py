"""The walk over a checkpoint: the sets of weights in it, and how each lines up with a model's."""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import torch

from emma.errors import BackboneError

Tensors = dict[str, Any]

USUAL_PLACES = ("state_dict", "model_state_dict", "model", "")
TOP = "/"
"""The name of the set that is the file itself."""
MAX_DEPTH = 32
MAX_SETS = 100
MAX_NAME_CHARACTERS = 20_000_000
"""For all the names of a checkpoint's tensors together. One that is reached in two ways counts twice."""

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
"""What DataParallel, torch.compile, FSDP and activation checkpointing put into a key."""
_MAX_KEY_LENGTH = 500
_NEAR_DEPTH = 3


@dataclass(frozen=True)
class Place:
    """Somewhere in a checkpoint that has tensors by name, or in a list."""

    name: str
    tensors: Tensors
    listed: Sequence[torch.Tensor] = ()
    is_near: bool = False
    """Whether a few plain dicts lead to it. Such a place goes before one in a list or an object."""
    metadata: Any = None

    @cached_property
    def offered(self) -> Tensors:
        """The `tensors` under keys that no wrapper has changed."""
        return {_unwrapped_key(key): value for key, value in self.tensors.items()}


def _unwrapped_key(key: str) -> str:
    key = key.replace("weight_g", "parametrizations.weight.original0")
    key = key.replace("weight_v", "parametrizations.weight.original1")
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _text(key: Any) -> str:
    return str(key)[:_MAX_KEY_LENGTH] if isinstance(key, str | int) else "?"


def _attributes(value: Any) -> dict[Any, Any]:
    """Those of the object that `value` stands in for, if it does."""
    return vars(value) if isinstance(value, OrderedDict) else {}


def _is_module(value: Any) -> bool:
    return "training" in _attributes(value) and "_modules" in _attributes(value)


class _Walk:
    """Opens each container once, so that cycles and shared branches cost no more than they do in the file."""

    def __init__(self, source: object) -> None:
        self._source, self._left = source, MAX_NAME_CHARACTERS
        self._kinds: dict[int, str | None] = {}

    def _counted(self, name: str) -> str:
        self._left -= len(name) + 20
        if self._left < 0:
            raise BackboneError(
                f"The checkpoint {self._source} has too many tensors to search, or repeats itself. "
                "Save the model's state_dict() on its own."
            )
        return name

    def places(self, saved: Any) -> Iterator[Place]:
        queue: deque[tuple[Any, tuple[Any, ...], bool]] = deque([(saved, (), True)])
        while queue:
            value, keys, is_near = queue.popleft()
            if not isinstance(value, dict | list | tuple) or len(keys) > MAX_DEPTH:
                continue
            is_near &= isinstance(value, dict) and len(keys) <= _NEAR_DEPTH
            is_new = id(value) not in self._kinds
            if is_new:
                self._kinds[id(value)] = self._kind(value)
            if kind := self._kinds[id(value)]:
                yield self._place(kind, value, self._counted("/".join(map(_text, keys))), is_near)
            if is_new and kind != "module":
                items = value.items() if isinstance(value, dict) else enumerate(value)
                queue.extend((child, (*keys, key), is_near) for key, child in items)
                queue.extend((child, (*keys, key), False) for key, child in _attributes(value).items())

    @staticmethod
    def _kind(value: Any) -> str | None:
        if _is_module(value):
            return "module"
        if isinstance(value, dict):
            return "dict" if any(isinstance(item, torch.Tensor) for item in value.values()) else None
        return "list" if value and all(isinstance(item, torch.Tensor) for item in value) else None

    def _place(self, kind: str, value: Any, name: str, is_near: bool) -> Place:
        if kind == "list":
            self._left -= min(len(value), 1000)  # A longer one is a history, and is dismissed by its length.
            return Place(name, {}, value)
        if kind == "module":
            return Place(name, dict(self._state_dict(value, "", 0)))
        tensors = {self._counted(_text(key)): item for key, item in value.items()}
        return Place(name, tensors, is_near=is_near, metadata=getattr(value, "_metadata", None))

    def _state_dict(self, module: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        """What `state_dict()` gives for a module that was saved whole."""
        own = _attributes(module)
        unsaved = own.get("_non_persistent_buffers_set")
        for group in map(own.get, ("_parameters", "_buffers", "_modules")):
            if not isinstance(group, dict):
                continue
            for key, item in group.items():
                name = self._counted(_text(prefix + _text(key)))
                if isinstance(item, torch.Tensor) and not (isinstance(unsaved, set) and key in unsaved):
                    yield name, item
                elif _is_module(item) and depth < MAX_DEPTH:
                    yield from self._state_dict(item, f"{name}.", depth + 1)


def find_places(saved: Any, source: object) -> list[Place]:
    """The places in what was saved, the usual ones first. `source` names the checkpoint in errors."""
    order = {name: number for number, name in enumerate(USUAL_PLACES)}
    return sorted(_Walk(source).places(saved), key=lambda place: order.get(place.name, len(order)))


@dataclass(frozen=True)
class WeightSet:
    """The tensors under one prefix of a place, lined up with those that a model wants."""

    place: Place
    prefix: str
    found: Tensors
    """By the model's keys."""
    missing: list[str]
    names: frozenset[str] = frozenset()
    """The keys that were looked for after the prefix; none if the tensors were matched in another way."""

    @property
    def name(self) -> str:
        """What `--weights` calls it."""
        return "/".join(filter(None, (self.place.name, self.prefix.removesuffix(".")))) or TOP

    @cached_property
    def left(self) -> list[str]:
        """The keys of the place's other tensors."""
        used = {self.prefix + name for name in self.names}
        offered = self.place.offered if self.names else {}
        return sorted(key for key in offered.keys() - used if isinstance(offered[key], torch.Tensor))

    @cached_property
    def surplus(self) -> list[str]:
        """Those `left` inside a part that the model has, such as a further layer: another architecture."""
        parts = {name.partition(".")[0] for name in self.names}
        return [
            key
            for key in self.left
            if (part := key.removeprefix(self.prefix).partition(".")[0]).isdigit() or part in parts
        ]

    @property
    def is_whole(self) -> bool:
        """Whether it is the model's state, key for key."""
        return bool(self.names) and not self.missing and not self.surplus

    def has_shapes_of(self, wanted: Tensors) -> bool:
        return all(_shape(wanted[key]) in (None, _shape(value)) for key, value in self.found.items())


def _shape(value: Any) -> torch.Size | None:
    is_shaped = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
    return value.shape if is_shaped else None


class Matcher:
    """Finds the sets of weights for a model whose state dict, with tied weights as one, is `wanted`."""

    def __init__(self, wanted: Tensors) -> None:
        self.wanted = wanted
        learned = {
            id(item): key for key, item in reversed(wanted.items()) if isinstance(item, torch.nn.Parameter)
        }
        self._learned = [key for key, item in wanted.items() if learned.get(id(item)) == key] or list(wanted)
        self._trained = [key for key in self._learned if getattr(wanted[key], "requires_grad", False)]
        # A model that wraps the trained network has a prefix of its own before every key.
        names = {key: _unwrapped_key(key) for key in wanted}
        first = next(iter(names.values())).split(".")
        stems = ("".join(f"{part}." for part in first[:count]) for count in range(len(first)))
        self._spellings = [
            {key: name.removeprefix(stem) for key, name in names.items()}
            for stem in stems
            if all(name.startswith(stem) for name in names.values())
        ]
        self._names = [frozenset(short.values()) for short in self._spellings]

    def _aligned(self, place: Place, spelling: int, count: int) -> Iterator[WeightSet]:
        """The `count` prefixes of `place` under which most keys are found."""
        short, names, offered = self._spellings[spelling], self._names[spelling], place.offered
        votes = Counter(
            key[:start]
            for key in offered
            for start in (0, *(end + 1 for end, char in enumerate(key) if char == "."))
            if key[start:] in names
        )
        for prefix in sorted(votes, key=lambda prefix: (-votes[prefix], prefix))[:count]:
            found = {key: offered[prefix + name] for key, name in short.items() if prefix + name in offered}
            yield self._completed(place, prefix, found, names)

    def _completed(self, place: Place, prefix: str, found: Tensors, names: frozenset[str]) -> WeightSet:
        """With the tied weights and counters that a file may leave out."""
        tied = {id(self.wanted[key]): value for key, value in found.items()}
        filled = {
            key: found.get(key, tied.get(id(own), own if key.endswith("num_batches_tracked") else None))
            for key, own in self.wanted.items()
        }
        missing = [key for key, value in filled.items() if value is None]
        found = {key: value for key, value in filled.items() if value is not None}
        return WeightSet(place, prefix, found, missing, names)

    def _covers(self, weights: WeightSet) -> bool:
        needed = self._trained or self._learned
        return all(key in weights.found for key in needed) and weights.has_shapes_of(self.wanted)

    def _sets_in(self, place: Place) -> Iterator[WeightSet]:
        if len(place.listed or place.tensors) < len(self._trained) // 2:
            return
        partial: dict[str, WeightSet] = {}
        for spelling in range(len(self._spellings)):
            aligned = list(self._aligned(place, spelling, MAX_SETS))
            covering = {item.name: item for item in aligned if self._covers(item)}
            partial = covering | partial
            if any(not item.missing for item in aligned):
                partial |= {item.name: item for item in aligned if item.is_whole}
                break
        yield from partial.values()
        yield from (item for item in self._averages(place) if self._covers(item) and item.name not in partial)

    def _averages(self, place: Place) -> Iterator[WeightSet]:
        """Parameters alone: in order, as torch-ema keeps them, or by names without dots, as LitEma does."""
        for keys in (self._learned, self._trained):
            if keys and len(keys) == len(place.listed):
                yield self._completed(place, "", dict(zip(keys, place.listed, strict=True)), frozenset())
                break
        if not place.tensors:
            return
        for short in self._spellings:
            dotless = {short[key].replace(".", ""): key for key in self._learned if "." in short[key]}
            groups: dict[str, Tensors] = {}
            for key, value in place.offered.items():
                if (name := key.rpartition(".")[2]) in dotless:
                    groups.setdefault(key.removesuffix(name), {})[dotless[name]] = value
            for prefix, found in islice(groups.items(), MAX_SETS):
                yield self._completed(place, prefix, found, frozenset())

    def sets(self, places: Sequence[Place]) -> list[WeightSet]:
        """Each set in `places` that is whole, or has at least the parameters that the model trains."""
        return list(islice((item for place in places for item in self._sets_in(place)), MAX_SETS))

    def nearest(self, places: Sequence[Place]) -> WeightSet | None:
        """The set in `places` that has the most of what is wanted; None if no key matches anywhere."""
        aligned = (
            item
            for place in islice(sorted(places, key=lambda place: -len(place.tensors)), MAX_SETS)
            for spelling in range(len(self._spellings))
            for item in self._aligned(place, spelling, 1)
        )
        return min(aligned, key=lambda item: len(item.missing), default=None)
