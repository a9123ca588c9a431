"""Loading a model of transformers, or one with an adapter of peft. No code from a hub runs."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from emma.backbones.checkpoints.files import some, usual_file
from emma.backbones.published.hub import Located, hash_folder, locate
from emma.backbones.published.libraries import library
from emma.errors import BackboneError
from emma.hashing import hash_parts

_HEADS = ("classifier", "score")
"""No layer depends on these, and they may have another size than the base model's."""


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
