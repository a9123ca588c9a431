"""Work for a backbone that another process builds again from its name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from emma.backbones.backbone import Backbone, device_named
from emma.backbones.loading import load_backbone
from emma.backbones.spec import BackboneSource, CheckedSource
from emma.errors import IntegrityError
from emma.hashing import hash_json
from emma.schemas.backbone import BackboneIdentity, differing_parts

_loaded: dict[str, Backbone] = {}
"""A worker keeps the last backbone that it built."""


def load_for(source: Any, scheduler: str | None) -> Backbone:
    """Like `load_backbone`, but with a scheduler only the workers need the device."""
    if not (scheduler and isinstance(source, BackboneSource)):
        return load_backbone(source)
    device_named(source.device)
    backbone = load_backbone(replace(source, device="cpu"))
    backbone.spec = backbone.spec and replace(backbone.spec, device=source.device)
    return backbone


@dataclass(frozen=True)
class Errand:
    """Some `work` on a worker's own copy of a backbone."""

    spec: BackboneSource
    identity: BackboneIdentity
    runtime: str
    unloaded: list[str]
    is_recorded: bool
    work: Callable[[Backbone], Any]

    @classmethod
    def of(cls, backbone: Backbone, work: Callable[[Backbone], Any]) -> Self:
        """The backbone must have been loaded by name."""
        assert backbone.spec
        return cls(
            backbone.spec, backbone.identity, backbone.runtime, backbone.unloaded, backbone.is_recorded, work
        )

    def run(self) -> Any:
        # The spec names the device.
        key = hash_json([self.identity.fingerprint, self.runtime, repr(self.spec)])
        if key not in _loaded:
            backbone = load_backbone(CheckedSource(**vars(self.spec)))
            if backbone.identity.fingerprint != self.identity.fingerprint:
                raise IntegrityError(
                    f"A worker built {backbone.identity.name} with another fingerprint: "
                    f"{differing_parts(backbone.identity.parts, self.identity.parts)}. Give every machine "
                    "the same code and weights, and make the factory deterministic; or use --jobs 1."
                )
            _loaded.clear()
            _loaded[key] = backbone
        _loaded[key].unloaded, _loaded[key].is_recorded = self.unloaded, self.is_recorded
        return self.work(_loaded[key])
