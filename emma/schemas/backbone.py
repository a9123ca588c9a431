"""Which model a run used."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from emma.schemas.base import Model, ShortText, Text
from emma.schemas.formats import Since
from emma.schemas.pretraining import joined

MAX_NAMED_TENSORS = 200
FIRST_FINGERPRINT_SCHEME, FINGERPRINT_SCHEME = "fingerprint-1", "fingerprint-2"
BASELINE_SCHEME = "baseline-1"
FOLDER_SCHEME = "fingerprint-3"
"""`fingerprint-2` for a model in several files, of which it hashes just the weights and settings."""


@cache
def released_baselines() -> dict[str, dict[str, str]]:
    """By its `baseline-1`, the fingerprints that a baseline without options had in formats 1 and 2."""
    return dict(json.loads(Path(__file__).with_name("released_baselines.json").read_bytes()))


class BackboneIdentity(Model):
    """Which model a run used. Its `fingerprint` is a hash of its code, weights and options."""

    name: Text
    fingerprint: str
    certain: bool = True
    """False where the object holds state that cannot be hashed."""
    options: dict[str, str] = Field(default_factory=dict)
    """The factory's arguments, as `public_options` leaves them."""
    checkpoint_hash: str | None = None
    pretrained_on_generator: bool = False
    """Set if it was pretrained on EMMA's generator, and so may have seen the held-out environments."""
    pretrained_on_sites: Annotated[list[ShortText] | None, Field(max_length=100), Since(2)] = None
    """The kinds of site that the model declares to have seen in pretraining; None if it does not say."""
    pretrained_on: Annotated[list[ShortText] | None, Field(max_length=100), Since(4)] = None
    """`generator`, names from the catalogue, free text, or `nothing`; None if it is not stated."""
    scheme: Annotated[str, Since(2)] = FIRST_FINGERPRINT_SCHEME
    """How `fingerprint` was computed."""
    parts: Annotated[dict[str, str], Since(2)] = {}
    """The hashes of its `code`, `weights` and `options`, and of a chosen layer. The first scheme has none."""
    other_fingerprints: Annotated[dict[str, str], Since(2)] = {}
    """By scheme: those that a holdout's pre-registrations use."""
    rank_layer: Annotated[ShortText | None, Since(3)] = None
    """The layer that the user chose to score; None stands for the model's last."""
    weights: Annotated[Text | None, Since(3)] = None
    """The set of weights in the checkpoint that the user chose; None stands for the usual one."""
    not_from_checkpoint: Annotated[list[ShortText], Field(max_length=MAX_NAMED_TENSORS), Since(3)] = []
    """The first of the model's weights that got no value."""
    untrained: Annotated[list[ShortText], Field(max_length=MAX_NAMED_TENSORS), Since(4)] = []
    """The parts that the user named as meant to be so."""
    input: Annotated[dict[ShortText, ShortText], Field(max_length=16), Since(3)] = {}
    """The `rule` by which scenes were fitted to the model, and its settings; empty if they were not."""
    commit: Annotated[str | None, Field(pattern="^[0-9a-f]{40,64}$"), Since(3)] = None
    """Of a model from a hub."""

    @property
    def sources(self) -> list[str] | None:
        """`pretrained_on`, also for a run from before format 4."""
        return joined(self.pretrained_on, generator=self.pretrained_on_generator)

    @property
    def input_settings(self) -> dict[str, str]:
        return {key: value for key, value in self.input.items() if key != "rule"}

    @property
    def input_text(self) -> str | None:
        """Such as `fit-1: antennas=4 layout=iq`."""
        settings = " ".join(map("=".join, sorted(self.input_settings.items())))
        return f"{self.input.get('rule')}: {settings}" if self.input else None

    @property
    def choices(self) -> dict[str, str]:
        """The factory's options, and any layer, weights and input that were chosen, for labelling a run."""
        chosen = {
            "--rank-layer": self.rank_layer,
            "--weights": self.weights,
            "--input": self.input_text,
            "--untrained": ",".join(self.untrained),
        }
        return self.options | {flag: name for flag, name in chosen.items() if name}

    @property
    def fingerprints(self) -> dict[str, str]:
        """Every stated fingerprint, by scheme."""
        return self.other_fingerprints | {self.scheme: self.fingerprint}

    def as_released(self, scheme: str) -> str:
        """A baseline's fingerprint in a scheme that hashed its source, or its own where that is not known."""
        return released_baselines().get(self.fingerprint, {}).get(scheme, self.fingerprint)

    @property
    def pairing_key(self) -> str:
        """What runs of one model share, also if it is a baseline and only some of them state its revision."""
        stated = self.other_fingerprints.get(FINGERPRINT_SCHEME) if self.scheme != BASELINE_SCHEME else None
        key = stated or self.fingerprint
        return next((own for own, old in released_baselines().items() if old[FINGERPRINT_SCHEME] == key), key)


def differing_parts(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    """In words, what differs between two `BackboneIdentity.parts`, such as `other code and weights`."""
    names = [name for name in {**ours, **theirs} if ours and theirs and ours.get(name) != theirs.get(name)]
    return f"other {' and '.join(names) or 'code, weights or options'}"
