"""The encoders of transformers' image and audio models, with any adapter of peft. No code from a hub runs."""

import copy
import inspect
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from emma.backbones.checkpoints.files import some, usual_file
from emma.backbones.inputs.layouts import FIRST_RULE, RULE, at_least
from emma.backbones.published.hub import FACTORY_REMEDY, HubModel, Located, hash_folder, locate, named_layers
from emma.backbones.published.libraries import library
from emma.errors import BackboneError
from emma.hashing import hash_parts

_HEADS = ("classifier", "score")
"""No layer depends on these, and they may have another size than the base model's."""
_LEAST_AUDIO = 1024
"""Values. An audio model needs 400 for its first frame."""
_AST, _AST_FRAME, _AST_HOP = "audio-spectrogram-transformer", 400, 160
_UNUSED = ("pooler.", "masked_spec_embed", "mask_token", "num_batches_tracked")
"""Weights that no hidden state depends on, and that a published file often lacks."""


@dataclass(frozen=True)
class Pretrained:
    model: Any
    found: Located
    missing: set[int]
    """The ids of the weights that its source did not give."""


def load_pretrained(name: str) -> Pretrained:
    """`name` is as for `locate`, or a folder that holds only an adapter."""
    transformers = library("transformers")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    if Path(name, "adapter_config.json").is_file() and not Path(name, "config.json").exists():
        return _with_adapter(Path(name), transformers)
    return _load(name, transformers.AutoModel, transformers)


def _load(name: str, kind: Any, transformers: Any) -> Pretrained:
    found = locate(name)
    if found.config.get("model_type") not in transformers.CONFIG_MAPPING:
        raise BackboneError(_unknown_kind(name, found.config, transformers.__version__))
    # A configuration may name an attention kernel on the hub, which is code too.
    model, report = kind.from_pretrained(
        found.place,
        revision=found.commit,
        trust_remote_code=False,
        attn_implementation="eager",
        output_loading_info=True,
    )
    weights = model.state_dict(keep_vars=True)
    return Pretrained(model, found, {id(weights[key]) for key in report["missing_keys"] if key in weights})


def _with_adapter(folder: Path, transformers: Any) -> Pretrained:
    """The adapter's keys are those of the class that it was trained in, which may have had a classifier."""
    peft, settings = library("peft"), json.loads((folder / "adapter_config.json").read_bytes())
    if not (name := settings.get("base_model_name_or_path")):
        raise BackboneError(
            f"The adapter in {folder} names no base model. Save the result of merge_and_unload() instead."
        )
    trained_in = (settings.get("auto_mapping") or {}).get("base_model_class", "")
    kind = getattr(transformers, trained_in, transformers.AutoModel)
    base = _load(f"{name}@{settings['revision']}" if settings.get("revision") else name, kind, transformers)
    config = peft.PeftConfig.from_pretrained(folder)
    config.modules_to_save = [part for part in config.modules_to_save or () if part not in _HEADS] or None
    tuned = peft.PeftModel(base.model, config)
    weights = peft.load_peft_weights(str(folder), device="cpu")
    report = peft.set_peft_model_state_dict(tuned, weights)
    if missing := [key for key in report.missing_keys if ".default" in key]:
        raise BackboneError(
            f"The adapter in {folder} lacks {some(missing)}. Save the result of merge_and_unload() instead."
        )
    pin = hash_parts([base.found.pin, hash_folder(folder, usual_file(folder))])
    return Pretrained(tuned.merge_and_unload().base_model, replace(base.found, pin=pin), base.missing)


def _unknown_kind(name: str, config: dict[str, Any], version: str) -> str:
    if "auto_map" in config:
        return (
            f"{name} asks to run code from its repository, which EMMA never does. "
            "If you trust that code, load the model in a factory of your own, as in model.py:build."
        )
    if "architecture" in config:
        return f"{name} is a model of timm. Use timm:{name}."
    return f"transformers {version} does not know the model type '{config.get('model_type')}' of {name}."


class Transformers(HubModel):
    """`name` is as for `load_pretrained`, and `rule` is the input's, if one was named."""

    def __init__(self, name: str, rule: str | None = None) -> None:
        loaded = load_pretrained(name)
        whole = loaded.model
        model = whole.get_encoder() if whole.config.is_encoder_decoder else whole
        # A model of images and text has one part for each.
        model = getattr(model, "vision_model", model)
        super().__init__("transformers-1", loaded.found, model.float(), library("transformers"))
        self.unloaded = [
            key
            for key, value in model.state_dict(keep_vars=True).items()
            if id(value) in loaded.missing and not any(part in key for part in _UNUSED)
        ]
        self._kind = getattr(model, "main_input_name", whole.main_input_name)
        self._type, self._is_first_rule = model.config.model_type, rule == FIRST_RULE
        takes = inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        self._extractor: Any = None
        self._has_channels_last = False
        if cause := _unfit(model, self._kind):
            raise BackboneError(f"{name} {cause}. {FACTORY_REMEDY}")
        if hasattr(model.config, "apply_spec_augment"):  # In training, its masks are longer than a scene.
            model.config.apply_spec_augment, model.config.layerdrop = False, 0.0
        if self._kind == "pixel_values":
            self._prepare_for_pictures(name, model.config)
        else:
            self._prepare_for_audio(name, loaded.found.place, loaded.found.commit, model.config)

    def _prepare_for_pictures(self, name: str, config: Any) -> None:
        if self._type == "vit_mae":  # It hides most patches at random, also in evaluation mode.
            config.mask_ratio = 0.0
        self.take_pictures(name, getattr(config, "num_channels", 3), getattr(config, "image_size", None))
        if not self._is_first_rule and (side := self.input["size"]):
            with torch.no_grad():
                maps = self.stand_in()._hidden_states(torch.zeros(1, 3, side, side))
            if any(map(_has_channels_last, maps)):
                self._has_channels_last, self.input["rule"] = True, RULE

    def _prepare_for_audio(self, name: str, place: str, commit: str | None, config: Any) -> None:
        self.input = {"layout": "audio"}
        # Models of raw waveforms need no extractor, since the layout gives them unit power.
        if self._kind == "input_features" or hasattr(config, "num_mel_bins"):
            self._extractor = library("transformers").AutoFeatureExtractor.from_pretrained(
                place, revision=commit, trust_remote_code=False
            )
            short, long = (self._features(torch.ones(1, count)).shape for count in (4096, 8192))
            if short == long and not self._is_first_rule:
                raise BackboneError(
                    f"{name} pads every sound to one length, which would drown a scene. {FACTORY_REMEDY}"
                )

    def _features(self, sounds: torch.Tensor) -> torch.Tensor:
        extractor, options = self._extractor, {}
        if self._type == "whisper":
            options = {"padding": "longest", "truncation": False}
        elif self._type == _AST and not self._is_first_rule:
            model: Any = self.model
            sounds = at_least(sounds, _AST_FRAME + (model.config.patch_size - 1) * _AST_HOP)
            extractor = copy.copy(extractor)
            extractor.max_length = (sounds.shape[-1] - _AST_FRAME) // _AST_HOP + 1
        made = extractor(
            list(sounds.cpu().numpy()), sampling_rate=extractor.sampling_rate, return_tensors="pt", **options
        )
        features: torch.Tensor = made[self._kind].to(sounds.device)
        return features

    def _hidden_states(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """The last of them is the model's output."""
        model: Any = self.model
        options: dict[str, Any] = self._options | {"output_hidden_states": True}
        is_picture = self._kind == "pixel_values"
        inputs = inputs[:, : self.colours] if is_picture else at_least(inputs, _LEAST_AUDIO)
        if self._extractor:
            inputs = self._features(inputs)
        if self._type == "whisper":
            output = _whisper_output(model, inputs)
        elif self._type == _AST and not self._is_first_rule:
            output = _ast_output(model, inputs)
        else:
            if self._type == "vit_mae":  # It shuffles its patches by these numbers.
                patches = (inputs.shape[-1] // model.config.patch_size) ** 2
                options["noise"] = torch.arange(patches, device=inputs.device).expand(len(inputs), -1)
            output = model(**{self._kind: inputs}, **options)
        return [*(output.hidden_states or ()), output.last_hidden_state]

    def encode_batch(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        states = self._hidden_states(inputs)
        if self._has_channels_last:
            states = [state.movedim(-1, 1) if _has_channels_last(state) else state for state in states]
        return named_layers(states[:-1], states[-1])


def _has_channels_last(state: torch.Tensor) -> bool:
    """A picture is square, so the channels of its map are the axis that differs."""
    return state.ndim == 4 and state.shape[1] == state.shape[2] != state.shape[3]


def _unfit(model: Any, kind: str) -> str | None:
    """Why EMMA's front ends cannot feed the model, if they cannot."""
    if hasattr(model, "audio_model") or model.config.model_type == "clap_audio_model":
        return "pairs sound with text, and its extractor pads or repeats every sound to ten seconds"
    if kind not in ("pixel_values", "input_values", "input_features"):
        return f"takes {kind}, and EMMA has front ends only for images and audio"
    if hasattr(model, "quantizer") and hasattr(model, "decoder"):
        return "is a codec, which gives codes and sound again, and no hidden states"
    takes = inspect.signature(model.forward).parameters
    if "spatial_shapes" in takes:
        return "takes a picture as a list of patches with their spatial_shapes, as SigLIP 2 does"
    needed = [
        name
        for name, item in takes.items()
        if name != kind and item.default is item.empty and item.kind is item.POSITIONAL_OR_KEYWORD
    ]
    return f"also needs {', '.join(needed)}, and EMMA gives only the samples" if needed else None


def _require_positions(count: int, most: int) -> None:
    if count > most:
        raise BackboneError("A scene is longer than the model can hear. Cut it, as in --input samples=65536.")


def _whisper_output(encoder: Any, frames: torch.Tensor) -> Any:
    """Whisper pads audio to 30 s, which would drown a scene in silence, so it gets only the frames in use."""
    count, table = frames.shape[-1] // 2, encoder.embed_positions
    _require_positions(count, len(table.weight))
    encoder.embed_positions = nn.Embedding.from_pretrained(table.weight[:count])
    encoder.config.max_source_positions = count
    try:
        return encoder(frames[..., : 2 * count], output_hidden_states=True)
    finally:
        encoder.embed_positions, encoder.config.max_source_positions = table, table.num_embeddings


def _ast_output(model: Any, frames: torch.Tensor) -> Any:
    """Likewise for AST. Its positions are those of two tokens, and then of patches by frequency and time."""
    config, table = model.config, model.embeddings.position_embeddings
    bands, times = model.embeddings.get_shape(config)
    count = (frames.shape[1] - config.patch_size) // config.time_stride + 1
    _require_positions(count, times)
    patches = table[:, 2:].unflatten(1, (bands, times))[:, :, :count].flatten(1, 2)
    used = {"embeddings.position_embeddings": torch.cat([table[:, :2], patches], dim=1)}
    return torch.func.functional_call(model, used, (frames,), {"output_hidden_states": True})
