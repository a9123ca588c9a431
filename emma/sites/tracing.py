"""From a kind of site, or a Sionna scene, to a pack: placing the mast and transmitters, and tracing."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from emma.errors import SiteError, UsageError, suggest
from emma.files import StrPath
from emma.metrics.base import Array
from emma.parallel import Progress, silent
from emma.schemas.site import SiteHeader, TraceSettings
from emma.sites.kinds import KINDS
from emma.sites.pack import ABSENT_CDB, TURN, Pack, Paths
from emma.sites.tracer import Solution, Tracer

MAX_LOSS_DB = 140
"""A position is covered if its paths together lose less than this in the lowest band."""
_MIN_POSITIONS = 8
_MAX_TRIES_PER_POSITION = 4
_BATCH = 125
"""Sionna drops paths whose hashes collide, which many positions at once would make common."""
_BATCH_SLOTS = 40_000_000
"""The repeatable solver keeps about 35 bytes for each ray, interaction and position of a batch.

A pack depends on its batches, so with another size no audit could trace an earlier secret site again.
"""

log = logging.getLogger(__name__)
_UP = np.array([[0.0, 0.0, 1.0]])
_DRAWS_PER_POSITION = 100
_WEDGES = 72
_THICKEST_WALL_M = 1.0
_CLEARANCE_M = 0.02
_MAX_WALLS = 10_000


def trace_site(
    source: StrPath,
    *,
    seed: int = 0,
    mast_m: Sequence[float] | None = None,
    name: str | None = None,
    kind: str | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> Pack:
    """Trace one of `KINDS`, or the XML file of a Sionna scene. This takes Sionna RT and LLVM.

    `seed` draws the positions, and a kind's geometry. `mast_m` is the receiver's x, y and z, which a scene
    file needs. The site's `name` and `kind` default to the source's, and `settings` replace fields of its
    `TraceSettings`. On one platform, the same call gives the same pack.
    """
    key = str(source).lower().replace("-", "_")
    family = KINDS.get(key)
    if not family and not Path(source).is_file():
        raise SiteError(f"{source} is neither a scene file nor a kind of site. {suggest(source, KINDS)}")
    if not family and mast_m is None:
        raise UsageError(f"Say where the receiver stands in {source}, with --mast X,Y,Z in metres.")
    own = key if family else Path(source).stem
    header = SiteHeader.build(
        name=name or f"{own}-{seed}",
        kind=kind or own,
        is_built=family is not None and mast_m is None and kind in (None, own),
        seed=str(seed),
        mast_m=(0, 0, family.mast_height_m) if family and mast_m is None else mast_m,
        settings=(family.settings.plain() if family else {}) | dict(settings or {}),
        **{"tracer": "", "power_kept": [0], "positions_cm": [(0, 0, 0)], "walls_dm": []},
    )
    with TemporaryDirectory() as folder:
        tracer = Tracer(family.build(seed).save(Path(folder)) if family else Path(source), merge=not family)
    return _trace(tracer, header, progress)


def _trace(tracer: Tracer, header: SiteHeader, progress: Progress) -> Pack:
    settings, mast_m = header.settings, np.array(header.mast_m)
    rng = np.random.default_rng([int(header.seed), 1])
    check_mast(tracer, mast_m, settings)
    places = candidates(tracer, mast_m, settings, rng)[: _MAX_TRIES_PER_POSITION * settings.positions]
    batches, found = [], 0
    most = min(_BATCH, max(_BATCH_SLOTS // (settings.rays * max(settings.depth, 1)), 1))
    with progress(f"Tracing {header.kind}", settings.positions) as advance:
        while found < settings.positions and len(places):
            batch, places = np.split(places, [min(most, int(1.25 * (settings.positions - found)) + 8)])
            batches.append(_covered(tracer, mast_m, batch, settings, settings.positions - found))
            found += len(batches[-1][0])
            advance(len(batches[-1][0]))
    if found < _MIN_POSITIONS:
        near_m, far_m = settings.range_m
        raise SiteError(
            f"The site has no coverage: from {near_m:g} to {far_m:g} m around the mast, {found} positions on "
            f"the scene's ground lose under {MAX_LOSS_DB} dB. Move --mast, or change --range."
        )
    if found < settings.positions:
        log.warning("Only %d of the %d positions are covered.", found, settings.positions)
    order = rng.permutation(found)  # Splits take positions by their number.
    positions_m, kept, *arrays = (np.concatenate(parts)[order] for parts in zip(*batches, strict=True))
    results = {
        "tracer": tracer.version,
        "repeatable_on": tracer.platform,
        "power_kept": kept.mean(axis=0).round(4).tolist(),
        "positions_cm": np.rint(100 * positions_m).astype(int).tolist(),
        "walls_dm": walls_dm(tracer.triangles(), mast_m, positions_m),
    }
    return Pack(SiteHeader(**dict(header) | results), Paths(*(array.swapaxes(0, 1) for array in arrays)))


def _covered(tracer: Tracer, mast_m: Array, places: Array, settings: TraceSettings, most: int) -> list[Array]:
    """For up to `most` covered places: each place, its share of power kept, and the fields of its `Paths`."""
    bands = [Solution.of(paths) for paths in tracer.solve(mast_m.tolist(), places, settings)]
    strongest = [quantized(band, settings.paths) for band in bands]
    total = np.stack([np.square(np.abs(band.gain), dtype=float).sum(axis=1) for band in bands], axis=1)
    fields = [np.stack(arrays, axis=1) for arrays in zip(*(vars(p).values() for p in strongest), strict=True)]
    gain_cdb = fields[0]
    is_covered = (total[:, 0] > 10 ** (-MAX_LOSS_DB / 10)) & (gain_cdb[..., 0] != ABSENT_CDB).all(axis=1)
    rows = np.flatnonzero(is_covered)[:most]
    kept = np.minimum((10 ** (gain_cdb[rows] / 1000)).sum(axis=2) / total[rows], 1)
    return [places[rows], kept, *(array[rows] for array in fields)]


def quantized(solution: Solution, count: int) -> Paths:
    """Each position's `count` strongest paths, with any direct one among them, as a pack holds them."""
    padded = {key: np.pad(array, ((0, 0), (0, count))) for key, array in vars(solution).items()}
    size = np.abs(padded["gain"])
    chosen = np.argsort(-np.where(padded["direct"], np.inf, size), axis=1, kind="stable")[:, :count]
    order = np.take_along_axis(chosen, np.argsort(-np.take_along_axis(size, chosen, 1), 1, "stable"), 1)
    best = Solution(**{key: np.take_along_axis(array, order, 1) for key, array in padded.items()})
    gain_cdb = np.rint(2000 * np.log10(np.abs(best.gain).astype(float) + 1e-30))
    gain_cdb = gain_cdb.clip(ABSENT_CDB, -ABSENT_CDB - 1)
    is_there = gain_cdb != ABSENT_CDB

    def steps(angle_rad: Array) -> Array:
        return np.rint(angle_rad.astype(float) * (TURN / 2 / np.pi)).astype(int) * is_there

    return Paths(
        gain_cdb.astype(np.int16),
        steps(np.angle(best.gain)).astype(np.uint16),
        np.rint(best.delay_s.astype(float) * 1e12 * is_there).astype(np.int32),
        steps(best.azimuth_rad).astype(np.uint16),
        steps(best.elevation_rad).astype(np.int16),
        best.direct & is_there,
    )


def check_mast(tracer: Tracer, mast_m: Array, settings: TraceSettings) -> None:
    """Refuse a mast that is walled in."""
    ways = np.random.default_rng(0).standard_normal((256, 3))
    ways[:, 2] = abs(ways[:, 2])
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    (above_m, is_behind), (below_m, _) = tracer.cast(mast_m, ways), tracer.cast(mast_m, -ways)
    is_enclosed = np.isfinite(above_m).all()
    where = f"The mast at {','.join(f'{value:g}' for value in mast_m)} is"
    if min(above_m.min(), below_m.min()) < _CLEARANCE_M or (
        is_enclosed and (above_m + below_m).min() < _THICKEST_WALL_M
    ):
        raise SiteError(f"{where} inside a wall, or touches one. Move it with --mast X,Y,Z.")
    if is_enclosed and is_behind.all() and not settings.through_walls:
        # A scene that is one room is meant to be entered. One building of many is an empty shell.
        span_m = np.ptp(tracer.triangles().reshape(-1, 3), axis=0).max()
        if (above_m + below_m)[np.isfinite(below_m)].max(initial=0) < span_m / 2:
            raise SiteError(
                f"{where} inside the walls of a closed building. Move it with --mast X,Y,Z, or pass "
                "--through-walls."
            )


def candidates(tracer: Tracer, mast_m: Array, settings: TraceSettings, rng: np.random.Generator) -> Array:
    """Places for transmitters around the mast, on the lowest surface, in metres of shape (places, 3).

    Any first few are spread as evenly as the site allows over bearings, and over having line of sight or not.
    """
    count = _DRAWS_PER_POSITION * settings.positions
    bearing, distance_m = rng.random(count), rng.uniform(*settings.range_m, count)
    heights_m = tracer.triangles()[..., 2]
    depth_m = heights_m.min(initial=0) - 1
    across = distance_m * np.exp(2j * np.pi * bearing)
    places = np.column_stack([mast_m[0] + across.real, mast_m[1] + across.imag, np.full(count, depth_m)])
    # Two rays, because one can slip through the seam between two large triangles.
    rises_m = [tracer.cast(places + np.array(aside_m), _UP)[0] for aside_m in ((0, 0, 0), (0.02, 0.01, 0))]
    rise_m = np.minimum(*rises_m) if heights_m.size else np.full(count, -depth_m)
    places[:, 2] += rise_m + settings.height_m
    places, bearing = places[np.isfinite(rise_m)].round(2), bearing[np.isfinite(rise_m)]
    if not len(places):
        return places
    # Under a lower roof than the mast's is inside a building or a machine.
    roof_m = mast_m[2] + tracer.cast(mast_m, _UP)[0][0]
    is_open = places[:, 2] + tracer.cast(places, _UP)[0] >= roof_m - 0.5
    length_m = np.linalg.norm(places - mast_m, axis=1)
    is_seen = tracer.cast(mast_m, (places - mast_m) / length_m[:, None])[0] > length_m
    keep = is_open | is_seen | settings.through_walls
    places, is_seen, wedge = places[keep], is_seen[keep], (bearing[keep] * _WEDGES).astype(int)
    turn = _rank_within(wedge + _WEDGES * is_seen)
    order = np.argsort(turn, kind="stable")
    return places[order[np.argsort(_rank_within(is_seen[order]), kind="stable")]]


def _rank_within(groups: Array) -> Array:
    order, rank = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    rank[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return rank


def walls_dm(triangles_m: Array, mast_m: Array, positions_m: Array) -> list[list[int]]:
    """Where `triangles_m` cross the middle height of `positions_m`, out to the farthest from `mast_m`.

    Each wall is the x and y of its two ends, in decimetres.
    """
    above_m = triangles_m[..., 2] - np.median(positions_m[:, 2])
    crosses = (above_m > 0) != (np.roll(above_m, -1, axis=1) > 0)
    start, end = triangles_m[crosses], np.roll(triangles_m, -1, axis=1)[crosses]
    share = above_m[crosses] / (start[:, 2] - end[:, 2])
    ends_m = (start + share[:, None] * (end - start))[:, :2].reshape(-1, 2, 2)
    reach_m = np.abs(positions_m - mast_m)[:, :2].max()
    is_near = (ends_m.min(axis=1) < mast_m[:2] + reach_m) & (ends_m.max(axis=1) > mast_m[:2] - reach_m)
    walls = np.rint(10 * ends_m[is_near.all(axis=1)]).astype(int).reshape(-1, 4)
    # Equally long walls go by their ends, since Mitsuba does not always list its meshes in one order.
    longest = np.lexsort([*walls.T, -np.abs(walls[:, :2] - walls[:, 2:]).sum(axis=1)])
    return list(walls[longest[:_MAX_WALLS]].tolist())
