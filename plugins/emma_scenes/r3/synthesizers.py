"""The synthesizer that settings call for, and what this revision adds to r2's.

The array is turned for each scene where fixed sectors cannot give a recipe's angles, and clocks may slip by
any number of samples.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import fft

from emma.errors import SiteError
from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.recipe import RfgenRecipe
from emma.schemas.site import SitePin
from emma.sites.pack import Paths
from emma_scenes.r1.dsp import Rng, draw
from emma_scenes.r1.waveforms import Baseband
from emma_scenes.r2.config import SiteConfig
from emma_scenes.r2.propagation import heard_db
from emma_scenes.r2.scene import Emitter, Plan, Synthesizer, keeping_recent
from emma_scenes.r2.site import ANGLE_BINS, Site, Spot, has_wanted_sight, label_deg, load_sites, uneven_angles
from emma_scenes.r3.config import WidebandConfig, parsed
from emma_scenes.r3.wideband import Wideband

HEADINGS = 360_000
"""A turning array is a mast with this many sectors, so that it meets an angle to the label's last digit."""
_TRIES = 200

_decided: dict[str, bool] = {}
_SERIES_SLIP_SAMPLES = 5
"""Up to here r2's series about the middle of a scene converges."""
_TERMS = 7
"""What is left out is under 0.5% at the very edge of the band."""


class _Turning:
    """Draws an angle, and then a position and the heading under which it has that angle."""

    def __init__(self, paths: Paths, positions: Array, config: SiteConfig) -> None:
        los = np.asarray(paths[positions].direct.any(axis=1))
        is_wanted = has_wanted_sight(los, config)
        self._config, self._positions, self._los = config, positions[is_wanted], los[is_wanted]
        self._paths = paths[self._positions]
        self.flags = set(self._los.tolist())
        chances = np.array([1 - config.los_probability, config.los_probability])
        codes = self._los.astype(int)
        self._weights = chances[codes] / np.bincount(codes, minlength=2)[codes]

    def _angles_deg(self, rows: Array, sector: int, element: str) -> Array:
        return label_deg(self._paths[rows], self._los[rows], sector / HEADINGS, element)

    def _spot(self, row: int, sector: int, angle_deg: float) -> Spot:
        return Spot(int(self._positions[row]), sector, float(angle_deg), bool(self._los[row]))

    def draw(self, rng: Rng, sector: int | None = None) -> Spot:
        """A spot at an evenly drawn angle; or one of those that the heading `sector` has within the range."""
        if sector is not None:
            return self._within(rng, sector)
        wanted_deg = draw(rng, self._config.aoa_deg)
        for _ in range(_TRIES):
            rows = np.array([_weighted(rng, self._weights)])
            sector = round((self._angles_deg(rows, 0, "isotropic")[0] - wanted_deg) * 1000) % HEADINGS
            # Without a direct path, the element's pattern may favour another echo at this heading.
            heard_deg = self._angles_deg(rows, sector, self._config.element)[0]
            if abs((heard_deg - wanted_deg + 180) % 360 - 180) < 0.002:
                return self._spot(rows[0], sector, wanted_deg)
        raise SiteError(
            f"No position is heard best from {wanted_deg:g} degrees by a sector's element. Set `element: "
            "isotropic` in rfgen.config, or narrow aoa_deg."
        )

    def _within(self, rng: Rng, sector: int) -> Spot:
        low, high = self._config.aoa_deg
        angles_deg = self._angles_deg(np.arange(len(self._positions)), sector, self._config.element)
        rows = np.flatnonzero((low - 0.002 < angles_deg) & (angles_deg < high + 0.002))
        bins = ((angles_deg[rows] - low) / (high - low or 1) * ANGLE_BINS).astype(int).clip(0, ANGLE_BINS - 1)
        row = rows[_weighted(rng, self._weights[rows] / np.bincount(bins, self._weights[rows])[bins])]
        return self._spot(row, sector, min(max(angles_deg[row], low), high))

    def distinct(self, rng: Rng, count: int) -> list[Spot]:
        """Up to `count` spots at different positions."""
        spots = {spot.position: spot for spot in (self.draw(rng) for _ in range(8 * count))}
        return list(spots.values())[:count]


def _weighted(rng: Rng, weights: Array) -> int:
    sums = np.cumsum(weights)
    return int(sums.searchsorted((1 - rng.random()) * sums[-1]))


class TurningSite(Site):
    """A site under settings whose `sectors` are `HEADINGS`."""

    def _coverage_in(self, band_hz: float) -> _Turning:  # type: ignore[override]
        coverage = _Turning(self.paths[band_hz], self._positions, self._config)
        if not coverage.flags:
            raise SiteError(
                f"The site {self.header.name} has no coverage for this recipe: no position fits its "
                "los_probability. Change that, or trace more positions."
            )
        return coverage

    def facing(self, sector: int) -> dict[str, float]:
        return {"heading_deg": sector / 1000}

    def _shortfall_db(self, band_hz: float, position: int, sector: int) -> float:
        """How much more weakly the element hears a position under this heading than at its best."""
        paths = self.paths[band_hz][position]
        best_db = heard_db(paths, 0, "isotropic").max()
        return float(best_db - heard_db(paths, sector / HEADINGS, self._config.element).max())


def _config_of(rfgen: RfgenRecipe) -> SiteConfig:
    config = parsed(rfgen.config)
    assert isinstance(config, SiteConfig)
    return config


def needs_turning(rfgen: RfgenRecipe) -> bool:
    """Whether fixed sectors fail to spread the angles evenly. The open sites decide it for every split."""
    if (key := rfgen.model_dump_json()) not in _decided:
        config = _config_of(rfgen)
        try:
            _decided[key] = any(uneven_angles(load_sites(rfgen, config, Split.TRAIN, {}), config))
        except SiteError:  # A fault that turning does not mend comes up again there.
            _decided[key] = not config.beams
    return _decided[key]


def reclocked(signal: Array, error_ppm: float) -> Array:
    """The periodic `signal` when its clock runs `error_ppm` fast, so that it slips about its middle sample.

    Whole samples of slip are looked up, and the fraction that is left is summed as a Taylor series.
    """
    slip = (np.arange(len(signal)) - len(signal) / 2) * (error_ppm * 1e-6)
    whole = np.rint(slip)
    places, fraction = np.arange(len(signal)) + whole.astype(int), slip - whole
    spectrum, turn = fft.fft(signal), fft.fftfreq(len(signal)) * (2j * math.pi)
    result, factor = signal.take(places, mode="wrap"), np.ones(len(signal))
    for order in range(1, _TERMS):
        spectrum *= turn
        factor *= fraction / order
        result += factor * fft.ifft(spectrum).take(places, mode="wrap")
    return result


class Narrowband(Synthesizer):
    def _arrival(self, site: Site, emitter: Emitter, baseband: Baseband, jitter_turns: Array) -> Array:
        if self.config.slip_samples > _SERIES_SLIP_SAMPLES:
            baseband = replace(baseband, samples=reclocked(baseband.samples, emitter.error_ppm))
            emitter = replace(emitter, error_ppm=0)
        return super()._arrival(site, emitter, baseband, jitter_turns)

    def _about(self, plan: Plan, emitters: list[dict[str, Any]]) -> dict[str, Any]:
        return plan.site.facing(plan.sector) | super()._about(plan, emitters)  # That key is stored first.


@keeping_recent
def synthesizer(rfgen: RfgenRecipe, split: Split, secret: Mapping[str, SitePin]) -> Narrowband | Wideband:
    config, kind = _config_of(rfgen), Site
    if needs_turning(rfgen):
        config, kind = config.model_copy(update={"sectors": HEADINGS}), TurningSite
    sites = load_sites(rfgen, config, split, secret, kind)
    return Wideband(config, sites) if isinstance(config, WidebandConfig) else Narrowband(config, sites)
