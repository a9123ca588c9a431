"""What the models of transformers and timm share: their layers, and the pictures that they take."""

import copy
from typing import Any

import torch
from torch import nn

from emma.backbones.features import MAX_LAYERS, UNNAMED
from emma.backbones.identity.pinned import Pinned
from emma.backbones.inputs.layouts import PICTURE_SIDE
from emma.backbones.published.hub import Located
from emma.errors import BackboneError

FACTORY_REMEDY = "Wrap it in a factory, as in model.py:build."


def named_layers(inner: list[torch.Tensor], last: torch.Tensor) -> dict[str, torch.Tensor]:
    """The last `inner` ones, as many as may be. A map has its channels first, and is averaged."""
    layers = {f"layer{number}": output for number, output in list(enumerate(inner))[1 - MAX_LAYERS :]}
    return {
        name: output.mean(dim=(2, 3)) if output.ndim == 4 else output
        for name, output in (layers | {UNNAMED: last}).items()
    }


class HubModel(Pinned):
    def __init__(self, wrapper: str, found: Located, model: nn.Module, maker: Any) -> None:
        super().__init__(wrapper, found.pin, {maker.__name__: maker.__version__})
        self.model, self.commit, self.colours = model.eval(), found.commit, 3
        if not found.commit:
            self.earlier_pin = found.earlier_pin

    @property
    def network(self) -> nn.Module:
        return self.model

    def stand_in(self) -> Any:
        """A copy with the same weights, for a trial. Swin, for one, shrinks its window for good."""
        return copy.deepcopy(self, {id(item): item for item in (*self.parameters(), *self.buffers())})

    def take_pictures(self, name: str, colours: int, own_side: Any) -> None:
        """At EMMA's usual size, unless the model runs only at its own. One colour is the power alone."""
        if colours not in (1, 3):
            raise BackboneError(f"{name} takes pictures of {colours} colours, not 1 or 3. {FACTORY_REMEDY}")
        self.colours, self.input = colours, {"layout": "spectrogram", "size": PICTURE_SIDE}
        try:
            with torch.no_grad():
                self.stand_in().encode_batch(torch.zeros(1, 3, PICTURE_SIDE, PICTURE_SIDE))
        except (AssertionError, RuntimeError, ValueError):
            self.input["size"] = own_side[-1] if isinstance(own_side, list | tuple) else own_side
