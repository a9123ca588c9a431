"""What stays the same at a site: its paths, its receiver, its residents, and where transmitters may be.

Positions are weighted so that every site has the same share of each label.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from emma.datasets.sites import load_pack
from emma.errors import RecipeError, SiteError
from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.recipe import RfgenRecipe
from emma.schemas.site import SitePin
from emma.sites.pack import ABSENT_CDB, Pack, Paths
from emma_scenes.r1.config import Beams
from emma_scenes.r1.dsp import Rng, draw, phasor, pick
from emma_scenes.r1.hardware import Transmitter, unit_stream
from emma_scenes.r1.propagation import padded_window
from emma_scenes.r1.scene import USABLE_BAND, draw_bandwidth
from emma_scenes.r2.config import SiteConfig
from emma_scenes.r2.propagation import Link, SiteReceiver, arrival_deg, heard_db

ANGLE_BINS = 12
_HANDOVER_DB = 10
"""A sector serves the positions that it hears at most this much more weakly than the best sector does."""
_RAKING_ROUNDS = 50
_SINES = 1024
DEV_EVERY = 4
"""Every fourth position of an open site, from the first, belongs to dev, and the others to train."""
RECEIVER, RESIDENTS, PLACES, DAYS = range(3, 7)
"""Random streams, numbered on from those of r1's hardware."""
_TOLERATED_SHARE = 0.05
"""Of scenes at uneven angles: less than one empty bin makes."""


@dataclass(frozen=True)
class Spot:
    """A `position` of the pack as one `sector` hears it."""

    position: int
    sector: int
    aoa_deg: float
    los: bool


def strongest_db(paths: Paths, config: SiteConfig) -> Array:
    """The gain of the strongest of each position's `paths`, with a first axis over sectors of `config`."""
    sectors = range(config.sectors)
    return np.array([heard_db(paths, sector / config.sectors, config.element).max(-1) for sector in sectors])


def has_wanted_sight(los: Array, config: SiteConfig) -> Array:
    """Which positions `config` can use, by whether they have line of sight."""
    return np.where(los, config.los_probability > 0, config.los_probability < 1)


def label_deg(paths: Paths, los: Array, heading_turns: float, element: str) -> Array:
    """Each position's angle: that of the direct path, or else of the one that `element` hears best."""
    lead = np.where(los, paths.direct.argmax(1), heard_db(paths, heading_turns, element).argmax(1))
    return arrival_deg(paths[np.arange(len(los)), lead], heading_turns)[0].round(3) + 0.0


@cache
def _beam_gains(antennas: int, codebook: int) -> tuple[Array, Array]:
    """The sine of each beam's angle, and a table of its power gain against the sine of a path's."""
    beams, sines = (2 * np.arange(codebook) + 1) / codebook - 1, np.arange(-_SINES, _SINES + 1) / _SINES
    steer, arrive = (phasor(np.pi * np.outer(values, np.arange(antennas))) for values in (beams, sines))
    return beams, (np.abs(arrive @ steer.conj().T) ** 2).round(6)


def _best_beams(paths: Paths, heading_turns: float, config: SiteConfig, beams: Beams) -> Array:
    """Each position's best beam, or -1 where that points outside the recipe's angles."""
    azimuth, elevation = np.radians(arrival_deg(paths, heading_turns))
    sines, table = _beam_gains(beams.antennas, beams.codebook)
    rows = np.rint((np.sin(azimuth) * np.cos(elevation) + 1) * _SINES).astype(int)
    power = 10 ** (heard_db(paths, heading_turns, config.element) / 10)
    best = np.einsum("np,npb->nb", power, table[rows]).argmax(axis=1)
    low, high = np.sin(np.radians(np.clip(config.aoa_deg, -90, 90)))
    return np.where((low <= sines[best]) & (sines[best] <= high), best, -1)


def _raked(bins: Array, los: Array, los_probability: float) -> Array:
    """Weights under which all `bins` that occur are equally likely, and `los` has its probability."""
    weights, wanted = np.ones(len(bins)), np.array([1 - los_probability, los_probability])
    for _ in range(_RAKING_ROUNDS):
        weights /= np.bincount(bins, weights)[bins]
        weights *= wanted[los] / np.bincount(los, weights)[los]
    return weights


class Coverage:
    """The spots among the `positions` of a site whose `paths` in one band fit the angles of `config`.

    With `millimetre_paths`, the best beam is balanced in place of the angle.
    """

    def __init__(
        self, paths: Paths, positions: Array, config: SiteConfig, millimetre_paths: Paths | None
    ) -> None:
        paths, (low, high) = paths[positions], config.aoa_deg
        los, strongest = np.asarray(paths.direct.any(axis=1)), strongest_db(paths, config)
        is_wanted = has_wanted_sight(los, config)
        self.spots: list[Spot] = []
        bins = []
        for sector in range(config.sectors):
            heading = sector / config.sectors
            aoa_deg = label_deg(paths, los, heading, config.element)
            if config.beams and millimetre_paths:
                own = _best_beams(millimetre_paths[positions], heading, config, config.beams)
            else:
                own = np.minimum((aoa_deg - low) / (high - low or 1) * ANGLE_BINS, ANGLE_BINS - 1).astype(int)
            is_served = strongest[sector] >= strongest.max(axis=0) - _HANDOVER_DB
            is_within = (low <= aoa_deg) & (aoa_deg <= high) & (own >= 0)
            for row in np.flatnonzero(is_wanted & is_served & is_within):
                self.spots.append(Spot(int(positions[row]), sector, float(aoa_deg[row]), bool(los[row])))
                bins.append(own[row])
        self.flags = {spot.los for spot in self.spots}
        """Which of line of sight and its absence occur."""
        flags = np.array([spot.los for spot in self.spots], int)
        self.weights = _raked(np.array(bins, int), flags, config.los_probability)
        self._sums = np.cumsum(self.weights)
        self._sectors = np.array([spot.sector for spot in self.spots])

    def draw(self, rng: Rng, sector: int | None = None) -> Spot:
        """One spot by its weight, drawn with `rng`; from one `sector`, if that is given."""
        sums = self._sums if sector is None else np.cumsum(self.weights * (self._sectors == sector))
        return self.spots[int(sums.searchsorted((1 - rng.random()) * sums[-1]))]

    def distinct(self, rng: Rng, count: int) -> list[Spot]:
        """Up to `count` spots at different positions, drawn by weight with `rng`, in random order."""
        order = np.argsort(-np.log(1 - rng.random(len(self.spots))) / self.weights, kind="stable")
        chosen = list({self.spots[row].position: self.spots[row] for row in order}.values())[:count]
        return [chosen[row] for row in rng.permutation(len(chosen))]


@dataclass(frozen=True)
class Resident:
    """A transmitter that is always there, and is on the air in a share of the scenes, its `occupancy`.

    `bandwidth` and `tuning` are shares of the sample rate, and `snr_db` holds in the sector that hears it
    best.
    """

    waveform: str
    position: int
    bandwidth: float
    tuning: float
    snr_db: float
    occupancy: float
    transmitter: Transmitter


class Site:
    """The site in `pack`, under `config` and for elements at `positions_wavelengths`.

    Its scenes are at the positions of `split`, where the holdout has them all. `group` is its receiver's name
    in the folds. Raises SiteError if it lacks a band, or a position that fits the settings.
    """

    def __init__(
        self, pack: Pack, config: SiteConfig, positions_wavelengths: Array, split: Split, group: str
    ) -> None:
        self.pack, self.header, self.group, self._config = pack, pack.header, group, config
        self.elements = positions_wavelengths
        self._identity = int(pack.hash[-32:], 16)
        numbers = np.arange(len(pack.header.positions_cm))
        is_dev = numbers % DEV_EVERY == 0
        # Train and dev share fixed places. They are among dev's, so that no other training scene is there.
        is_own = is_dev if config.places or split is Split.DEV else ~is_dev
        self._positions = numbers if split is Split.HOLDOUT else numbers[is_own]
        self.paths = {band_hz: self._paths_in(band_hz) for band_hz in config.carriers_hz}
        self.millimetre_paths = self._paths_in(config.beams.carrier_hz) if config.beams else None
        self.coverage = {band_hz: self._coverage_in(band_hz) for band_hz in config.carriers_hz}
        echo_s = max(map(_longest_echo_s, self.paths.values()))
        self.length, self.window = padded_window(config.samples, echo_s * config.sample_rate_hz)
        stream = self.stream(RECEIVER, config.receivers.seed)
        self.receiver = SiteReceiver.drawn(config, stream, positions_wavelengths, self.length)
        stream = self.stream(RESIDENTS)
        self.residents = [self._resident(stream, numbers[~is_dev]) for _ in range(config.traffic.residents)]
        self.places = self._places(config.places.count) if config.places else []
        self._cached_shortfall_db = lru_cache(maxsize=1024)(self._shortfall_db)

    def stream(self, *identity: int) -> Rng:
        """The random stream of this site and `identity`, which is the same in every scene."""
        return unit_stream(*identity, self._identity)

    def record_of(self, unit: int, spot: Spot, snr_db: float) -> dict[str, Any]:
        """What the metadata says of the transmitter numbered `unit`, which is at `spot`."""
        mast_cm = [100 * value for value in self.header.mast_m]
        return {
            "transmitter": f"tx{unit:02d}" if self._config.transmitters.count else None,
            "aoa_deg": spot.aoa_deg,
            "los_flag": spot.los,
            "snr_db": snr_db,
            "position": spot.position,
            "range_m": round(math.dist(self.header.positions_cm[spot.position], mast_cm)) / 100,
        }

    def resident_record(self, resident: Resident, band_hz: float, sector: int) -> dict[str, Any]:
        shortfall_db = self._cached_shortfall_db(band_hz, resident.position, sector)
        return {"snr_db": round(resident.snr_db - shortfall_db, 2), "position": resident.position}

    def link(self, paths: Paths, sector: int) -> Link:
        return Link.of(paths, sector / self._config.sectors, self._config.element)

    def clock_error(self, transmitter: Transmitter, carrier_hz: float) -> tuple[float, float]:
        """Against the receiver, in ppm and in Hz. One reference drives a radio's oscillator and its clock."""
        error_ppm = round(transmitter.oscillator_ppm - self.receiver.converter.oscillator_ppm, 4)
        return error_ppm, round(error_ppm * 1e-6 * carrier_hz, 1)

    def facing(self, sector: int) -> dict[str, float]:
        """What a scene's metadata says of the way in which its array faces."""
        return {"sector": sector}

    def about(self, carrier_hz: float, sector: int) -> dict[str, Any]:
        """The start of a scene's metadata."""
        return {
            "environment": self.header.kind,
            "site": self.header.name,
            "receiver": self.group,
            **self.facing(sector),
            "band": f"{carrier_hz / 1e9:g}GHz",
            "carrier_hz": carrier_hz,
            "sample_rate_hz": self._config.sample_rate_hz,
        }

    def _paths_in(self, band_hz: float) -> Paths:
        bands_hz = self.header.settings.bands_hz
        if band_hz not in bands_hz:
            traced = ", ".join(f"{hz / 1e9:g}" for hz in bands_hz)
            raise SiteError(
                f"The site {self.header.name} was traced at {traced} GHz, "
                f"not at {band_hz / 1e9:g}. Change the recipe's carrier, or trace with --band."
            )
        return self.pack.paths[bands_hz.index(band_hz)]

    def _coverage_in(self, band_hz: float) -> Coverage:
        coverage = Coverage(self.paths[band_hz], self._positions, self._config, self.millimetre_paths)
        if not coverage.spots:
            raise SiteError(
                f"The site {self.header.name} has no coverage for this recipe: no position fits its aoa_deg "
                "and los_probability. Widen them, or trace more positions."
            )
        return coverage

    def _resident(self, rng: Rng, positions: Array) -> Resident:
        config, waveform = self._config, pick(rng, self._config.traffic.waveforms)
        bandwidth = draw_bandwidth(rng, waveform, config)
        room = (USABLE_BAND - bandwidth) / 2
        return Resident(
            waveform,
            int(pick(rng, positions.tolist() or [0])),
            bandwidth,
            draw(rng, (-room, room), 6),
            draw(rng, config.snr_db, 2),
            draw(rng, config.traffic.occupancy),
            Transmitter.drawn(config.transmitters, rng),
        )

    def _shortfall_db(self, band_hz: float, position: int, sector: int) -> float:
        """How much more weakly `sector` hears a position than the best one does."""
        strongest = strongest_db(self.paths[band_hz][position], self._config)
        return float(strongest.max() - strongest[sector])

    def _places(self, each: int) -> list[list[Spot]]:
        count = each * self._config.transmitters.count
        spots = self.coverage[self._config.carriers_hz[0]].distinct(self.stream(PLACES), count)
        if len(spots) < count:
            raise SiteError(
                f"The site {self.header.name} has room for {len(spots)} fixed places, and the recipe needs "
                f"{count}. Trace more positions."
            )
        return [spots[start : start + each] for start in range(0, count, each)]

    def cautions(self) -> Iterator[str]:
        """A sentence, if the site cannot give line of sight as often as the recipe asks."""
        flags = {flag for coverage in self.coverage.values() for flag in coverage.flags}
        if len(flags) == 1 and 0 < self._config.los_probability < 1:
            share = "every" if True in flags else "no"
            yield f"at {self.header.name}, {share} position has line of sight, whatever los_probability says."


def load_sites(
    rfgen: RfgenRecipe,
    config: SiteConfig,
    split: Split,
    secret: Mapping[str, SitePin],
    kind: type[Site] = Site,
) -> list[Site]:
    """The sites of one split. `secret` sites stand in for the open ones of these names."""
    if not rfgen.sites:
        raise RecipeError(
            f"Revision {rfgen.commit} renders from sites. "
            "Name some in rfgen.sites; `emma site list` has them."
        )
    sites, elements = [], np.array(rfgen.array.positions())
    for pin in rfgen.sites:
        own = Split.DEV if split is Split.HOLDOUT and pin.pack not in secret else split
        sites.append(kind(load_pack(secret.get(pin.pack, pin)), config, elements, own, pin.pack))
    return sites


def _longest_echo_s(paths: Paths) -> float:
    first_ps = np.where(paths.gain_cdb == ABSENT_CDB, paths.delay_ps[:, :1], paths.delay_ps).min(axis=1)
    return float((paths.delay_ps.max(axis=1) - first_ps).max()) * 1e-12


def _misplaced_share(site: Site, config: SiteConfig) -> float:
    """The share of a site's scenes that would have to move for their angles to be spread evenly."""
    shares = []
    for coverage in site.coverage.values():
        angles_deg = [spot.aoa_deg for spot in coverage.spots]
        counts, _ = np.histogram(angles_deg, ANGLE_BINS, config.aoa_deg, weights=coverage.weights)
        shares.append(counts / coverage.weights.sum())
    return float(np.abs(np.mean(shares, axis=0) - 1 / ANGLE_BINS).sum() / 2)


def uneven_angles(sites: Sequence[Site], config: SiteConfig) -> Iterator[str]:
    """A sentence, if some of `sites` cannot spread their scenes evenly over the angles of `config`."""
    low, high = config.aoa_deg
    if config.beams or low == high:  # With beams, those are balanced in place of the angles.
        return
    shares = {site.header.name: _misplaced_share(site, config) for site in sites}
    if uneven := [name for name, share in shares.items() if share > _TOLERATED_SHARE]:
        worst = max(uneven, key=shares.__getitem__)
        advice = (
            "A sector's array takes only the positions that it hears well, in front of it. Set `element: "
            "isotropic` in rfgen.config, or narrow aoa_deg."
            if config.element == "sector" and config.sectors > 1 and max(-low, high) > 180 / config.sectors
            else "No position is heard from some of them. Raise `sectors` in rfgen.config, change aoa_deg, "
            "or trace more positions."
        )
        yield (
            f"at {len(uneven)} of {len(sites)} sites, the angles are not spread evenly from {low:g} to "
            f"{high:g} degrees; at {worst}, {shares[worst]:.0%} of the scenes would have to move. {advice}"
        )
