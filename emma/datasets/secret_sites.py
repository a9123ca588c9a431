"""A holdout's own sites: one for each open site, of the same kind, and built from the secret."""

import hmac
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from emma.datasets.sites import all_pins, load_pack
from emma.errors import IntegrityError, UsageError
from emma.files import write_atomic
from emma.parallel import Progress
from emma.schemas.recipe import DatasetRecipe
from emma.schemas.site import SiteHeader, SitePin
from emma.sites.pack import Pack
from emma.sites.tracing import trace_site

log = logging.getLogger(__name__)


def _stand_ins(recipes: Sequence[DatasetRecipe], secret: str) -> Iterator[tuple[SiteHeader, SitePin, int]]:
    """For each open site that EMMA can build another of: its header, and its stand-in's name and seed."""
    for pin in all_pins(recipes):
        if (header := load_pack(pin).header).is_built:
            digest = hmac.digest(bytes.fromhex(secret), f"site/{header.name}".encode(), "sha256")
            yield header, SitePin(pack=f"{header.kind}-{digest[16:24].hex()}"), int.from_bytes(digest[:16])


def require_stand_ins(recipes: Sequence[DatasetRecipe], open_sites: Sequence[str]) -> None:
    """Refuse a site that can have no secret stand-in, unless the steward names it among `open_sites`."""
    unbuilt = [pin.pack for pin in all_pins(recipes) if not load_pack(pin).header.is_built]
    if unnamed := [name for name in unbuilt if name not in open_sites]:
        flags = shlex.join(f"--open-site={name}" for name in unnamed)
        raise UsageError(
            f"EMMA cannot build more sites like {', '.join(unnamed)}, so there the holdout would use the dev "
            f"positions, which anyone can train on. Take them out of the recipe, or accept that with {flags}."
        )


def _trace(header: SiteHeader, pin: SitePin, seed: int, progress: Progress) -> Pack:
    return trace_site(
        header.kind, seed=seed, name=pin.pack, settings=header.settings.plain(), progress=progress
    )


def trace_secret_sites(
    recipes: Sequence[DatasetRecipe], secret: str, folder: Path, progress: Progress
) -> dict[str, SitePin]:
    """Trace a stand-in for each open site into the vault. Returns them by the open sites' names."""
    sites = {}
    for header, pin, seed in _stand_ins(recipes, secret):
        pack = _trace(header, pin, seed, progress)
        write_atomic(path := folder / pin.stored_name, pack.data)
        sites[header.name] = SitePin(pack=pin.pack, hash=pack.hash).at(path)
    return sites


def published_sites(recipes: Sequence[DatasetRecipe], secret: str, board: Path) -> dict[str, SitePin]:
    """What `trace_secret_sites` gave, from a closed board's packs, which must state that origin."""
    sites = {}
    for header, pin, seed in _stand_ins(recipes, secret):
        if not (path := board / pin.stored_name).is_file():
            raise IntegrityError(f"{path} is missing: the board does not publish the holdout's sites.")
        pack = Pack.read(path)
        stated = pack.header
        if (stated.kind, stated.seed, stated.settings) != (header.kind, str(seed), header.settings):
            raise IntegrityError(f"{path} is not the site that the published secret gives.")
        sites[header.name] = SitePin(pack=pin.pack, hash=pack.hash).at(path)
    return sites


def _is_same_site(one: Pack, other: Pack) -> bool:
    # Not by hash: a file also holds the versions of the libraries that wrote it.
    headers = [pack.header.plain("tracer", "repeatable_on") for pack in (one, other)]
    return headers[0] == headers[1] and all(
        map(np.array_equal, vars(one.paths).values(), vars(other.paths).values())
    )


def check_sites(
    recipes: Sequence[DatasetRecipe],
    secret: str,
    published: Mapping[str, SitePin],
    retrace: bool,
    progress: Progress,
) -> dict[str, str]:
    """With `retrace`, a verdict for each published site, by its stored name.

    It is `agree` or `disagree` with a new tracing, or `unrepeatable` for a pack that no tracing gives again.
    Whatever is not confirmed gets a warning.
    """
    verdicts, unrepeatable = {}, []
    for header, pin, seed in _stand_ins(recipes, secret):
        pack = load_pack(published[header.name])
        if pack.header.repeatable_on is None:
            unrepeatable.append(pin.pack)
            verdicts[pin.stored_name] = "unrepeatable"
        elif retrace:
            again = _trace(header, pin, seed, progress)
            verdicts[pin.stored_name] = "agree" if _is_same_site(pack, again) else "disagree"
            if verdicts[pin.stored_name] == "disagree":
                theirs, ours = (f"{p.header.tracer} on {p.header.repeatable_on}" for p in (pack, again))
                log.warning("%s states that it was traced with %r, and this is %r.", pin.pack, theirs, ours)
    if unrepeatable:
        log.warning(
            "%s cannot be traced again, having been traced without Sionna's deterministic solver. That they "
            "came from the secret is the steward's word.",
            ", ".join(unrepeatable),
        )
    if not retrace and len(unrepeatable) < len(published):
        log.warning("The secret sites were taken as published. --retrace checks that the secret gives them.")
    return verdicts if retrace else {}
