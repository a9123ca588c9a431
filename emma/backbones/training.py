"""Any torch backbone as a module that can be trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from emma.backbones.calls import Batch, ranked_layer
from emma.backbones.guesses import refuse_guesses
from emma.backbones.inputs.adapter import adapted
from emma.backbones.inputs.layouts import Input
from emma.backbones.loading import load_backbone
from emma.datasets.dataset import Context
from emma.errors import BackboneError, UsageError


class TrainableBackbone(torch.nn.Module):
    """The model of `source`, as `load_backbone` takes it, with its input adapter and with gradients.

    It maps I/Q of shape (scenes, antennas, 2, samples), or complex frames of shape (scenes, antennas, frames,
    bins), to the ranked layer, of shape (scenes, D). `context` holds the settings that those scenes share.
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

    def forward(self, iq: torch.Tensor, context: Mapping[str, Any] | None = None) -> torch.Tensor:
        backbone, told = self._backbone, Context(**context or {})
        if iq.is_complex() and iq.ndim == 4:
            told = replace(told, kind="frames", frames=iq.shape[2], bins=iq.shape[3])
            iq = torch.stack([iq.real, iq.imag], dim=2).transpose(3, 4).flatten(3).float()
        model, wanted = backbone.reader(told)
        wanted = wanted or Input()
        if wanted.layout == "frames" and not told.frames:
            raise UsageError("The model has the layout frames, but got I/Q. Stack EMMADataset.frames(index).")
        if wanted.sample_rate and context is None:
            raise UsageError('To resample, pass the scenes\' rate, as in context={"sample_rate_hz": 20e6}.')
        if not self._is_checked:
            with backbone.frozen(torch.get_num_threads()):
                refuse_guesses(backbone, Batch(iq[:1], ["of a batch"], [told]))
            self._is_checked = True
        layers = adapted(model, wanted, iq, told, "of a batch")
        widths = {name: rows.shape[-1] for name, rows in layers.items()}
        return layers[ranked_layer(backbone, widths)].float()
