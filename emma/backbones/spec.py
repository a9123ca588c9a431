"""A backbone by name, which can be sent to another process."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

_RUNNABLE = (".onnx", ".pt2", ".ts", ".pt", ".pth", ".jit", ".torchscript")
_OTHER_FILES = (".ckpt", ".safetensors", ".bin", ".h5", ".keras", ".tflite", ".pb", ".pkl", ".npz")
"""EMMA cannot run these, and knows them so that the error can say what the file is."""


@dataclass(frozen=True)
class BackboneSource:
    """How to build a backbone, in any process."""

    name: str
    """An entry point, `file.py:factory`, `package.module:factory`, `hf:ID`, `timm:NAME` or a file."""
    checkpoint: str | None = None
    """The path of the weights: a file, an index of shards, or a folder."""
    options: dict[str, str] = field(default_factory=dict)
    """The factory's keyword arguments. Each is read as JSON if it can be, unless it is annotated `str`."""
    device: str = "cpu"
    """`cpu`, `cuda` or `cuda:N`."""
    nondeterministic: bool = False
    """Allows operations that have no deterministic CUDA kernel."""
    rank_layer: str | None = None
    """The layer to score, of those that `encode` returns; by default the last."""
    weights: str | None = None
    """The set of weights to load, such as `teacher`, where the checkpoint holds several."""
    input: dict[str, Any] = field(default_factory=dict)
    """The settings of `--input`, such as `antennas` and `layout`, over any that the model declares."""
    untrained: tuple[str, ...] = ()
    """The parts of the model, such as `head` or `all`, whose weights are meant to get no value."""
    pretrained_on: tuple[str, ...] = ()
    """What the model was pretrained on, beside what it declares itself."""

    @property
    def hub(self) -> str | None:
        """`hf` or `timm`, for a model of that library."""
        prefix, colon, _ = self.name.partition(":")
        return prefix if colon and prefix in ("hf", "timm") else None

    @property
    def is_file(self) -> bool:
        """Whether it names a whole network's file."""
        return not self.hub and self.name.lower().endswith(_RUNNABLE + _OTHER_FILES)

    def at_commit(self, commit: str | None) -> "BackboneSource":
        """A copy that names this commit of its hub model."""
        return replace(self, name=f"{self.name.partition('@')[0]}@{commit}") if self.hub and commit else self

    def absolute(self) -> "BackboneSource":
        """A copy with absolute paths, for a process that has another working directory."""
        file, _, factory = self.name.rpartition(":")
        name = f"{os.path.abspath(file)}:{factory}" if file.endswith(".py") else self.name
        if self.is_file:
            name = os.path.abspath(self.name)
        elif self.hub and os.path.isdir(folder := self.name.partition(":")[2]):
            name = f"{self.hub}:{os.path.abspath(folder)}"
        return replace(self, name=name, checkpoint=self.checkpoint and os.path.abspath(self.checkpoint))


class CheckedSource(BackboneSource):
    """A source whose fingerprint is known, from another process or a stored run, and so needs no refusals."""


BackboneSpec = BackboneSource
