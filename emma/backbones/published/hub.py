"""Finding a model on the Hugging Face hub or in a saved folder, and running it. No code from a hub runs."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from emma.backbones.checkpoints.files import files_of, hash_all, hash_files, usual_file
from emma.backbones.checkpoints.provenance import Loads, Outcome
from emma.backbones.features import MAX_LAYERS, UNNAMED
from emma.backbones.identity.fingerprint import Pinned
from emma.backbones.inputs.layouts import PICTURE_SIDE
from emma.backbones.published.libraries import library
from emma.errors import BackboneError
from emma.hashing import hash_file, hash_parts

_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json", "adapter_config.json")
FACTORY_REMEDY = "Wrap it in a factory, as in model.py:build."


@dataclass(frozen=True)
class Located:
    """A repository at one commit, or a folder."""

    place: str
    commit: str | None
    pin: str
    config: dict[str, Any]

    def earlier_pin(self) -> str:
        """That of a folder in `fingerprint-2`, which hashed every file."""
        return hash_parts([hash_file(Path(self.place, "config.json")), hash_all(Path(self.place))])


def hash_folder(folder: Path, weights: Path) -> str:
    """Of the `weights` and the settings that the libraries read, so that all copies have one hash."""
    settings = [folder / name for name in _SETTINGS if (folder / name).is_file()]
    adapters = [file for file in folder.glob("adapter_model.*") if file.is_file()]
    return hash_files(folder, [weights, *files_of(weights), *settings, *adapters])


def locate(name: str) -> Located:
    """`name` is a folder, `owner/model` or `owner/model@revision`. Only its configuration is fetched."""
    if Path(name).is_dir():
        if not (config := Path(name, "config.json")).is_file():
            raise BackboneError(f"{name} has no config.json. Save the model with save_pretrained.")
        settings = json.loads(config.read_bytes())
        chosen = settings.get("transformers_weights")
        weights = Path(name, chosen) if chosen else usual_file(Path(name))
        return Located(name, None, hash_folder(Path(name), weights), settings)
    hub = library("huggingface_hub")
    repository, _, revision = name.partition("@")
    try:
        config = Path(hub.hf_hub_download(repository, "config.json", revision=revision or None))
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise BackboneError(_why_not(name, error)) from error
    commit = config.parent.name
    return Located(repository, commit, commit, json.loads(config.read_bytes()))


def _why_not(name: str, error: BaseException) -> str:
    # The hub's client looks in its cache after most failures, and then raises with the first as the cause.
    answers = (getattr(item, "response", None) for item in (error, error.__cause__))
    status = next((answer.status_code for answer in answers if answer is not None), None)
    if isinstance(error, OSError) and (status is None or status >= 429):
        return (
            f"The hub cannot be reached, and {name} is not in its cache on this machine. "
            "Connect once, or give the folder of a saved copy, as in hf:./model."
        )
    return (
        f"{name} is no folder, and no model on the hub that you can read. Check the id and any revision "
        "after @; a private or gated model needs `hf auth login`."
    )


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
