"""Any torch backbone as a module that can be trained."""

from typing import Any

import torch

from emma.backbones.calls import Batch, ranked_layer
from emma.backbones.guesses import refuse_guesses
from emma.backbones.inputs.adapter import adapted
from emma.backbones.inputs.layouts import Input
from emma.backbones.loading import load_backbone
from emma.datasets.dataset import Context
from emma.errors import BackboneError


class TrainableBackbone(torch.nn.Module):
    """The model of `source`, as `load_backbone` takes it, with its input adapter and with gradients.

    It maps I/Q of shape (scenes, antennas, 2, samples) to the ranked layer, of shape (scenes, D).
    """

    def __init__(self, source: Any) -> None:
        super().__init__()
        self._backbone, self._is_checked = load_backbone(source), False
        self.parts = torch.nn.ModuleList(self._backbone.outermost_modules())
        if not (weights := [weight for weight in self.parameters() if weight.is_floating_point()]):
            raise BackboneError(
                f"{self._backbone.identity.name} has no weights in torch, so it cannot be trained."
            )
        for weight in weights:
            weight.requires_grad_()

    def forward(self, iq: torch.Tensor, context: Context | None = None) -> torch.Tensor:
        backbone = self._backbone
        if not self._is_checked:
            with backbone.frozen(torch.get_num_threads()):
                refuse_guesses(backbone, Batch(iq[:1], ["of a batch"], [context or Context()]))
            self._is_checked = True
        layers = adapted(backbone.model, backbone.input or Input(), iq, context or Context(), "of a batch")
        widths = {name: rows.shape[-1] for name, rows in layers.items()}
        return layers[ranked_layer(backbone, widths)].float()
