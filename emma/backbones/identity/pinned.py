"""A model whose identity is stated, not found by a walk."""

from collections.abc import Callable
from typing import Any

import torch

from emma.backbones.identity.fingerprint import Parts, Walk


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
