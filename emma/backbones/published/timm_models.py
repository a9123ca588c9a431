"""Image models of timm. No code from a hub runs."""

from typing import Any

import torch

from emma.backbones.checkpoints.loads import Loads, Outcome
from emma.backbones.published.hub import locate
from emma.backbones.published.hub_models import HubModel, named_layers
from emma.backbones.published.libraries import library
from emma.errors import BackboneError


def _repository(name: str, timm: Any) -> str:
    """An architecture without a tag stands for the weights that timm itself would choose."""
    model, at, revision = name.partition("@")
    if "." not in model and timm.is_model(model) and (settings := timm.models.get_pretrained_cfg(model)):
        return f"{settings.hf_hub_id or f'timm/{model}'}{at}{revision}"
    return f"timm/{name}"


class Timm(HubModel):
    """`name` is that of a model of the hub's owner `timm`, or else as for `locate`."""

    def __init__(self, name: str) -> None:
        timm, loads = library("timm"), Loads()
        found = locate(name if "/" in name else _repository(name, timm))
        if not timm.is_model(found.config.get("architecture", "")):
            raise BackboneError(
                f"{name} is no model of timm {timm.__version__}. Upgrade timm, or try hf:{name}."
            )
        place = f"hf-hub:{found.place}@{found.commit}" if found.commit else f"local-dir:{found.place}"
        with loads.watching():  # Without its classifier, timm lets any key be missing.
            model = timm.create_model(place, pretrained=True, num_classes=0)
        super().__init__("timm-1", found, model, timm)
        outcomes = loads.outcomes(list(model.modules()))
        self.unloaded = [
            key
            for key, value in model.state_dict(keep_vars=True).items()
            if outcomes.get(id(value), Outcome.FILLED) is not Outcome.FILLED
        ]
        first = next((part for part in model.modules() if isinstance(part, torch.nn.Conv2d)), None)
        colours = getattr(model, "in_chans", 1 if first and first.in_channels == 1 else 3)
        self.take_pictures(name, colours, found.config.get("pretrained_cfg", {}).get("input_size"))

    def encode_batch(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        model: Any = self.model
        inputs = inputs[:, : self.colours]
        if not hasattr(model, "forward_intermediates"):
            return named_layers([], model(inputs))
        last, inner = model.forward_intermediates(inputs)
        return named_layers(inner, model.forward_head(last, pre_logits=True))
