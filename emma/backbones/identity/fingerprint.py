"""The scheme `fingerprint-2`: a walk over everything that a model holds or refers to.

It sees the model, not how it was made, so an object and the same model built from its checkpoint are one.
A shipped baseline's code and a published model are not walked, but taken at their word.
"""

import copyreg
import dis
import logging
import os
import re
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from emma.backbones.identity.own_code import MODULE_PREFIX, OwnCode
from emma.backbones.identity.shipped import is_shipped, is_shipped_file
from emma.hashing import hash_bytes, hash_file, hash_parts

PLAIN = (type(None), bool, int, float, complex, bytes, range, slice, type(...), torch.dtype, np.dtype)
_MAX_OBJECTS = 2_000_000
_BOOKKEEPING = {*vars(torch.nn.Module()), "_compiled_call_impl", "_flat_weights", "_flat_weight_refs"}
"""torch's own attributes of a module, which differ between its versions and say nothing of the model."""

Parts = Iterator[tuple[str, Any]]
_WHEN_FRESH: dict[str, dict[str, Any]] = {
    "LightningModule": {
        "_trainer": None,
        "_fabric": None,
        "_fabric_optimizers": [],
        "_current_fx_name": None,
        "_param_requires_grad_state": {},
        "_metric_attributes": None,
        "_compiler_ctx": None,
    },
    "Metric": {"_update_count": 0, "_computed": None, "_forward_cache": None},
}
_LIBRARIES = ("lightning.", "pytorch_lightning.", "torchmetrics.")
_MARKS = {"_is_accelerate_prepared"}


def tensor_digest(tensor: torch.Tensor) -> str:
    """The type, shape and hash of the values of `tensor`, on whatever device."""
    dense = tensor.detach().cpu().to_dense().resolve_conj().contiguous()
    return f"{dense.dtype}{tuple(dense.shape)}{hash_bytes(dense.reshape(-1).view(torch.uint8).numpy().data)}"


def is_member(name: str, item: Any) -> bool:
    """Whether a class's author, and not Python, put this into it."""
    return not name.startswith(("__", "_abc")) or isinstance(item, types.FunctionType)


@lru_cache(maxsize=1 << 14)
def _loaded_globals(code: types.CodeType) -> frozenset[str]:
    instructions = dis.get_instructions(code)
    return frozenset(step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))


class Walk:
    """What a model is made of.

    Objects that neither pickle nor are understood are named in `opaque`, and make the result uncertain.
    """

    _spelled: Callable[[object], str] = staticmethod(ascii)

    def __init__(self, model: object, checkpoint: str | None = None) -> None:
        self.weights: dict[str, str] = {}
        self.tensors: dict[str, Any] = {}
        """The tensors and arrays themselves, under the names that `weights` has."""
        self.modules: list[torch.nn.Module] = []
        self.opaque: list[str] = []
        self.texts: set[str] = set()
        """The strings that the model holds, or that its code spells out."""
        self.holds_checkpoint = False
        self.code = OwnCode(type(model).__module__)
        self._names: list[str] = []
        self._settings: list[str] = []
        self._shared: list[str] = []
        self._local: list[bytes | str] = []
        self._checkpoint = checkpoint
        self._seen: dict[int, tuple[object, str]] = {}
        try:
            self._start(model)
        except RecursionError:
            self.opaque.append("state that nests too deeply")

    @property
    def parts(self) -> dict[str, str]:
        """The hashes of the code, the weights and other values. They cover no folder, library or device."""
        return {
            "code": hash_parts([*sorted(self.code.hashes.values()), *self._names]),
            "weights": hash_parts([*self.weights.values(), *self._shared]),
            "options": hash_parts(self._settings),
        }

    @property
    def runtime(self) -> str:
        """What else decides the embeddings' bits here: whole paths, loaded bytecode and library versions."""
        return hash_parts([*self._local, *self.code.library_versions()])

    def _start(self, model: object) -> None:
        self._walk(model, "backbone")

    def _walk(self, value: Any, path: str) -> None:
        if self._take_plain(value):
            return
        if len(self._seen) > _MAX_OBJECTS:
            self.opaque[:] = [*self.opaque[:1], "too many objects"]
        elif id(value) in self._seen and not isinstance(value, tuple):
            self._take_again(value, path)
        else:
            self._seen[id(value)] = value, path  # Held, so that its id is not given to another object.
            try:
                for name, item in self._parts(value, path):
                    self._settings.append(name)
                    self._walk(item, f"{path}.{name}")
            except RecursionError:
                raise
            except Exception:
                self.opaque.append(f"{path} ({type(value).__name__})")

    def _take_plain(self, value: Any) -> bool:
        """Note a value that has no parts. False for any other."""
        if isinstance(value, PLAIN):
            self._settings.append(repr(value))
        elif isinstance(value, str | Path):
            self._settings.append(self._placeless(value))
        elif isinstance(value, torch.device):
            self._settings.append("a device")
        else:
            return isinstance(value, logging.Logger | logging.LoggerAdapter)
        return True

    def _take_again(self, value: Any, path: str) -> None:
        """Which earlier object this is matters: layers a, b, a are not a, b, b."""
        has_weights = isinstance(value, torch.Tensor | np.ndarray | torch.nn.Module)
        (self._shared if has_weights else self._settings).append(f"{path} is {self._seen[id(value)][1]}")

    def _placeless(self, value: str | Path) -> str:
        """Text or a path, without what it says of where the model lies or how it was imported."""
        text = str(value)
        self._local.append(os.fsencode(text) if os.path.isabs(text) else "")
        if text == self._checkpoint:
            self.holds_checkpoint = True
            return "the checkpoint"
        self.texts.add(text)
        if isinstance(value, Path):
            return hash_file(value) if value.is_file() else "a folder"
        if os.path.isabs(text):
            return "a folder" if os.path.isdir(text) else ascii(os.path.basename(text))
        if text == "__main__" or text.startswith(MODULE_PREFIX):
            return ascii(Path(getattr(sys.modules.get(text), "__file__", text)).stem)
        return "a device" if re.fullmatch(r"cpu|cuda(:\d+)?", text) else ascii(text)

    def _parts(self, value: Any, path: str) -> Parts:
        if isinstance(value, torch.Tensor):
            self._weight(path, value, tensor_digest(value))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
            self._weight(path, value, f"{value.dtype}{value.shape}{hash_bytes(data)}")
        elif isinstance(value, torch.nn.Module):
            yield from self._module(value)
        elif type(value) is dict:
            for number, (key, item) in enumerate(value.items()):
                if (name := self._key_name(key)) is None:
                    yield from ((f"key{number}", key), (str(number), item))
                else:
                    yield name, item
        elif type(value) in (list, tuple, set, frozenset):
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            yield from ((str(number), item) for number, item in enumerate(items))
        elif isinstance(value, weakref.ref):
            yield "target", value()
        elif isinstance(value, types.MethodType):
            yield from (("self", value.__self__), ("function", value.__func__))
        elif isinstance(value, staticmethod | classmethod | property):
            yield "function", value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, type):
            yield from self._class(value)
        elif isinstance(value, types.ModuleType):
            self.code.owns(value.__name__)
        elif isinstance(value, types.BuiltinFunctionType | types.MemberDescriptorType | np.ufunc):
            self._names.append(value.__name__)
        else:
            yield from self._pickled(value)

    def _key_name(self, key: Any) -> str | None:
        return ascii(key)[1:-1] if isinstance(key, str) and not os.path.isabs(key) else None

    def _pickled(self, value: Any) -> Parts:
        yield "class", type(value)
        reducer = copyreg.dispatch_table.get(type(value))  # As pickle does, for compiled patterns.
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # Pickled by name, as a cached function is.
            yield reduced, getattr(value, "__wrapped__", None)
        else:
            yield from (("state", list(part) if isinstance(part, Iterator) else part) for part in reduced[1:])

    def _weight(self, path: str, value: Any, digest: str) -> None:
        while path in self.weights:
            path += "'"
        self.weights[path], self.tensors[path] = digest, value

    def _module(self, module: torch.nn.Module) -> Parts:
        self.modules.append(module)
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        # weight_norm, spectral_norm and pruning derive an attribute from other weights before each call.
        deriving = [hook for hook in hooks if type(hook).__module__.startswith("torch.nn.utils")]
        derived = {getattr(hook, key, None) for hook in deriving for key in ("name", "_tensor_name")}
        yield "class", type(module)
        yield from sorted(module._parameters.items())
        yield from sorted(module._buffers.items())
        yield from module._modules.items()
        yield from (("hook", hook) for hook in hooks)
        attributes = untrained_attributes(module)
        yield from ((name, attributes[name]) for name in sorted(attributes.keys() - _BOOKKEEPING - derived))

    def _class(self, kind: type) -> Parts:
        self._names.append(kind.__qualname__)
        for base in kind.__mro__:
            if self.code.owns(base.__module__):
                yield from ((name, item) for name, item in vars(base).items() if is_member(name, item))

    def _global_names(self, code: types.CodeType) -> Collection[str]:
        return _loaded_globals(code)

    def _function(self, function: types.FunctionType) -> Parts:
        self._names.append(function.__qualname__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            yield name, cell.cell_contents
        if not self.code.owns(function.__module__):
            return
        yield "defaults", function.__defaults__
        yield "defaults", function.__kwdefaults__
        codes, bytecode = [function.__code__], []
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
            constants = [item for item in code.co_consts if isinstance(item, (*PLAIN, str, tuple))]
            self.texts.update(constant for constant in constants if isinstance(constant, str))
            bytecode.append(code.co_code + self._spelled([constants, code.co_names]).encode())
        self._local += bytecode
        if not Path(function.__code__.co_filename).is_file():  # Typed into a notebook, so there is no source.
            self._names.append(hash_parts(bytecode))
        # Weights may live in globals: of this module by their own name, or of another as its attributes.
        attributes = {name for code in codes for name in code.co_names}
        scopes = [(function.__globals__, {name for code in codes for name in self._global_names(code)})]
        for scope, names in scopes:
            for name in sorted(name for name in names & scope.keys() if not name.startswith("__")):
                item = scope[name]
                is_own_module = isinstance(item, types.ModuleType) and self.code.owns(item.__name__)
                if is_own_module and not any(vars(item) is other for other, _ in scopes):
                    scopes.append((vars(item), attributes))
                yield name, item


class WeightsWalk(Walk):
    """A walk for `weights` alone, which is made around every shard. It reads no source, and no file."""

    def _start(self, model: object) -> None:
        self.code.hashes_source = False
        super()._start(model)

    def _placeless(self, value: str | Path) -> str:
        return ""


class BaselineWalk(Walk):
    """The scheme `baseline-1`: a walk over a shipped `model`, in which its `revision` stands for its code.

    Code from elsewhere, such as a hook or a replaced method, counts as it does for any model.
    """

    def __init__(self, model: object, revision: str, checkpoint: str | None = None) -> None:
        super().__init__(model, checkpoint)
        self._names.append(revision)
        for file in list(filter(is_shipped_file, self.code.hashes)):
            del self.code.hashes[file]

    def _class(self, kind: type) -> Parts:
        if not is_shipped(kind.__module__):
            yield from super()._class(kind)
            return
        for name, item in vars(kind).items():
            is_method = isinstance(item, types.FunctionType) and not name.startswith("__")
            if is_method and not is_shipped(item.__globals__.get("__name__")):
                yield name, item

    def _function(self, function: types.FunctionType) -> Parts:
        if not is_shipped(function.__globals__.get("__name__")):
            yield from super()._function(function)


def untrained_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """The attributes of `module`, with the bookkeeping of Lightning, torchmetrics and Accelerate as new."""
    attributes = {name: value for name, value in vars(module).items() if name not in _MARKS}
    for base in type(module).__mro__:
        if base.__module__.startswith(_LIBRARIES) and base.__name__ in _WHEN_FRESH:
            # A metric's running sums are attributes, whose first values it keeps.
            fresh = _WHEN_FRESH[base.__name__] | attributes.get("_defaults", {})
            # Copies, since the walk notes which objects are shared.
            attributes |= {name: deepcopy(value) for name, value in fresh.items() if name in attributes}
    return attributes


class Pinned(torch.nn.Module):
    """A published model under one of EMMA's wrappers. No version of a library enters its fingerprint.

    `wrapper` names the frozen way in which it is run, and `pin` is its commit or its file's hash.
    """

    input: dict[str, Any]
    """The input that it states, or that its kind has by default."""

    def __init__(self, wrapper: str, pin: str, libraries: dict[str, str]) -> None:
        super().__init__()
        self.wrapper, self.pin, self.libraries = wrapper, pin, libraries
        self.commit: str | None = None
        self.earlier_pin: Callable[[], str] | None = None
        """Gives the pin of `fingerprint-2`, where that scheme hashed other files."""
        self.unloaded: list[str] = []
        """The weights that its source did not give."""
        self.outside_parameters = 0
        """Those that torch does not hold."""

    @property
    def network(self) -> torch.nn.Module | None:
        """What a checkpoint is loaded into."""
        return None

    def training_sign(self) -> str | None:
        """What shows that it was saved in training mode, if anything does once it has run."""
        return None

    def encode_batch(self, inputs: torch.Tensor) -> Any:
        raise NotImplementedError

    def encode(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {name: rows[0] for name, rows in self.encode_batch(inputs[None]).items()}


class PinnedWalk(Walk):
    """A walk that takes a Pinned model at its word, and so need not hash its weights again and again."""

    def __init__(self, model: object, checkpoint: str | None = None) -> None:
        super().__init__(model, checkpoint)
        self.code.hashes = {}

    def _parts(self, value: Any, path: str) -> Parts:
        self._names.append(value.wrapper)
        self._local += map(repr, value.libraries.items())
        self.weights[path] = value.pin
        self.modules += value.modules()
        return iter(())
