"""Importing the libraries that only some models need."""

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType

import torch

from emma.errors import BackboneError

_EXTRAS = {
    "transformers": "hf",
    "huggingface_hub": "hf",
    "peft": "lora",
    "timm": "timm",
    "onnx": "onnx",
    "onnxruntime": "onnx",
}
_LOWEST_TRANSFORMERS = (5, 27)


def library(name: str) -> ModuleType:
    """Raises BackboneError, which names the extra, if it is not installed."""
    if not find_spec(name):
        raise BackboneError(
            f"This model needs the package {name}. In EMMA's folder, run: pip install '.[{_EXTRAS[name]}]'"
        )
    if name in ("peft", "timm", "transformers") and find_spec("torchvision"):
        _import_torchvision()
    if name == "transformers" and tuple(map(int, version(name).split(".")[:2])) < _LOWEST_TRANSFORMERS:
        raise BackboneError(
            f"transformers {version(name)} gives some models other layers than their fingerprints stand for. "
            "In EMMA's folder, run: pip install '.[hf]'"
        )
    return import_module(name)


def _import_torchvision() -> None:
    """They import it. Beside torch's CPU build, its CUDA build lacks two operators that they never call."""
    try:
        import_module("torchvision")
    except RuntimeError as error:
        if "torchvision::nms" not in str(error):
            raise
        for name in ("nms", "qnms"):
            torch.library.define(
                f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            )
        import_module("torchvision")
