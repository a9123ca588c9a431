"""The scheme `fingerprint-1`, as its differences from `fingerprint-2`. Stored runs freeze it."""

import types
import weakref
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from emma.backbones.identity.fingerprint import PLAIN, Parts, Walk, is_member
from emma.backbones.identity.own_code import OwnCode
from emma.hashing import hash_file, hash_parts


class FirstSchemeWalk(Walk):
    """What `model` and the `factory` that built it are made of."""

    _spelled = staticmethod(repr)

    def __init__(self, model: object, factory: object, checkpoint: str | None) -> None:
        self._factory = factory
        super().__init__(model, checkpoint)

    @property
    def digest(self) -> str:
        return hash_parts([*sorted(self.code.hashes.values()), *self._settings, *self.weights.values()])

    def _start(self, model: object) -> None:
        module_name = getattr(self._factory or type(model), "__module__", None) or "__main__"
        self.code = OwnCode(module_name, knows_pip_target=False)
        self._names = self._settings
        self._walk(model, "backbone")
        self._walk(self._factory, "factory")

    def _take_plain(self, value: Any) -> bool:
        if isinstance(value, str) and value == self._checkpoint:
            self._settings.append("checkpoint")
        elif isinstance(value, (*PLAIN, str)):
            self._settings.append(repr(value))
        elif isinstance(value, Path):
            self._settings.append(hash_file(value) if value.is_file() else "folder")
        else:
            return isinstance(value, torch.device)
        return True

    def _take_again(self, value: Any, path: str) -> None:
        pass

    def _parts(self, value: Any, path: str) -> Parts:
        return self._pickled(value) if isinstance(value, weakref.ref) else super()._parts(value, path)

    def _key_name(self, key: Any) -> str | None:
        return key if isinstance(key, str) else None

    def _global_names(self, code: types.CodeType) -> Collection[str]:
        return code.co_names

    def _module(self, module: torch.nn.Module) -> Parts:
        yield "class", type(module)
        for name, item in vars(module).items():
            if name in ("_parameters", "_buffers", "_modules"):
                yield from item.items()
            elif "_hooks" in name and isinstance(item, dict):  # Keyed by a process-wide counter.
                yield from ((name, hook) for hook in item.values())
            elif name != "training":
                yield name, item

    def _class(self, kind: type) -> Parts:
        for base in kind.__mro__:
            self._settings.append(base.__qualname__ if base is kind else "")
            if self.code.owns(base.__module__):
                yield from ((name, item) for name, item in vars(base).items() if is_member(name, item))
