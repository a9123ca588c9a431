"""The holdout's scenes and sites: derived from a secret, kept in a vault, and handed out blind."""

import hmac
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from emma.datasets.dataset import tunings
from emma.datasets.generation import ShardJob, prepare_entries, require_space, shard_jobs, write_shards
from emma.datasets.release import Release
from emma.datasets.shards import TUNING, hash_columns, shards_of
from emma.datasets.sites import all_pins, load_pack, own_pins, pack_files
from emma.errors import IntegrityError, UsageError
from emma.files import StrPath, write_atomic
from emma.hashing import hash_parts
from emma.parallel import Pool, Progress
from emma.primitives import Split
from emma.schemas.recipe import DatasetRecipe
from emma.schemas.release import BlindManifest, DatasetEntry, Part, VaultManifest
from emma.schemas.site import SiteHeader, SitePin
from emma.sites.pack import Pack
from emma.sites.tracing import trace_site

log = logging.getLogger(__name__)


def holdout_jobs(
    folder: Path, entry: DatasetEntry, count: int, secret: str, sites: Mapping[str, SitePin] | None = None
) -> Iterator[ShardJob]:
    """One job per shard, with seeds and ids derived from the hexadecimal secret.

    `sites` stand in for the open sites of these names.
    """

    def derive(purpose: str, index: int) -> bytes:
        return hmac.digest(bytes.fromhex(secret), f"{purpose}/{entry.dataset_id}/{index}".encode(), "sha256")

    # Separate derivations, so that an id says nothing of its seed; and stored in the order of the ids.
    scenes = sorted(
        (derive("id", index)[:16].hex(), int.from_bytes(derive("seed", index))) for index in range(count)
    )
    shards = shards_of(folder, entry, Split.HOLDOUT, count)
    jobs = shard_jobs(shards, Split.HOLDOUT, [seed for _, seed in scenes], [name for name, _ in scenes])
    return (replace(job, secret_sites=sites or {}) for job in jobs)


def write_holdout(
    folder: Path,
    recipes: Sequence[DatasetRecipe],
    counts: Sequence[int],
    secret: str,
    pool: Pool,
    progress: Progress,
    sites: Mapping[str, SitePin] | None = None,
) -> dict[str, Part]:
    """Generate each recipe's holdout, as `holdout_jobs` plans it, and return its hashes by dataset id."""
    sized = list(zip(prepare_entries(recipes), counts, strict=True))
    require_space(folder, sum(entry.scene_bytes * count for entry, count in sized))
    for name, data in pack_files([*own_pins(recipes), *(sites or {}).values()]).items():
        write_atomic(folder / name, data)
    jobs = chain.from_iterable(
        holdout_jobs(folder.absolute(), entry, count, secret, sites) for entry, count in sized
    )
    write_shards(jobs, sum(counts), pool, progress)
    return {
        entry.dataset_id: hash_columns(shards_of(folder, entry, Split.HOLDOUT, count))
        for entry, count in sized
    }


def write_blind_pack(vault: Release, output: StrPath, schemes: Sequence[str] | None = None) -> BlindManifest:
    """Write the holdout without its labels. `schemes` are those of the pre-registered fingerprints."""
    assert isinstance(vault.stored, VaultManifest)
    manifest = vault.stored.blinded()
    if schemes is not None:
        manifest.fingerprint_schemes = sorted(set(schemes))
    with BlindManifest.layout.replace(output, [vault.folder]) as staging:
        for name, part in manifest.holdout.items():
            blind = shards_of(staging, vault.entry(name), Split.HOLDOUT, part.count)
            every_tuning: list[str] = []
            for source, target in zip(vault.shards(name, Split.HOLDOUT), blind, strict=True):
                every_tuning += (own := tunings(source))
                target.write(
                    {**{key: row[key] for key in (*part.columns, "iq")}, TUNING: tuning}
                    for row, tuning in zip(source.rows(), own, strict=True)
                )
            manifest.tuning_hashes = manifest.tuning_hashes | {name: hash_parts(every_tuning)}
            if hash_columns(blind) != part:
                raise IntegrityError(f"The holdout of {name} in {vault.folder} was altered.")
        manifest.save(staging)
    return manifest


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
