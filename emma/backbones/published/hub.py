"""Finding a model on the Hugging Face hub, or in a folder as the hub's libraries save it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emma.backbones.checkpoints.files import files_of, hash_all, hash_files, usual_file
from emma.backbones.published.libraries import library
from emma.errors import BackboneError
from emma.hashing import hash_file, hash_parts

_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json", "adapter_config.json")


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
