"""The clustered channel of 3GPP TR 38.901 V16.1.0, Table 7.5-6, and steps 4 to 10 of section 7.5."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from emma.metrics.base import Array
from emma.primitives import Environment
from emma_scenes.r1.dsp import Rng

Moments = tuple[float, float]
"""Mean and standard deviation."""

_HALL_M = (120.0, 60.0, 10.0)
# Tables 7.5-2 and 7.5-4: the divisors of the clusters' angles without line of sight, by their number.
_AZIMUTH_SCALE = {10: 1.090, 11: 1.123, 12: 1.146, 15: 1.211, 19: 1.273, 20: 1.289, 25: 1.358}
_ZENITH_SCALE = {10: 0.957, 11: 1.031, 12: 1.104, 15: 1.1088, 19: 1.184, 20: 1.178, 25: 1.282}
RAYS = 20
_OFFSETS = (0.0447, 0.1413, 0.2492, 0.3715, 0.5129, 0.6797, 0.8844, 1.1481, 1.5195, 2.1551)  # Table 7.5-3
_RAY_OFFSETS = np.array([sign * offset for offset in _OFFSETS for sign in (1, -1)])
# Table 7.5-5 splits the two strongest clusters in three. Rays are ordered here so that each part is a run.
_RAY_OFFSETS = _RAY_OFFSETS[[0, 1, 2, 3, 4, 5, 6, 7, 18, 19, 8, 9, 10, 11, 16, 17, 12, 13, 14, 15]]
_SUBCLUSTER_DELAY = np.repeat([0, 1.28, 2.56], [10, 6, 4])
_WEAKEST_KEPT = 10 ** (-25 / 10)
_RESOLUTION = np.array([1e3, 1e9, 1e3, 1e3])
"""Steps per unit of a cluster's delay, ray power, azimuth and elevation."""


@dataclass(frozen=True)
class Scenario:
    """One column of the table: an environment, with or without line of sight. Logarithms are to base 10."""

    log_delay_spread_s: Moments
    log_azimuth_spread_deg: Moments
    log_zenith_spread_deg: Moments
    k_factor_db: Moments
    correlations: tuple[float, float, float, float, float, float]
    """ASA-DS, ZSA-DS, ZSA-ASA, K-DS, K-ASA, K-ZSA.

    DS is the delay spread, ASA and ZSA are the azimuth and zenith spreads of arrival, and K is Rice's factor.
    """
    clusters: int
    delay_scaling: float
    """The standard's r_tau: the spread of the clusters' delays over the power-weighted delay spread."""
    shadowing_db: float
    """The standard deviation of each cluster's power."""
    cluster_delay_spread_ns: float
    cluster_azimuth_spread_deg: float
    cluster_zenith_spread_deg: float


@lru_cache(maxsize=256)
def large_scale_model(scenario: Scenario) -> tuple[Array, Array]:
    """The means (4,) and the factor (4, 4) that correlate the large-scale parameters of `scenario`.

    `means + factor @ normals` gives the base-10 logarithms of the delay spread in seconds and of the azimuth
    and zenith spreads in degrees, and then K in dB.
    """
    correlation = np.eye(4)
    correlation[np.tril_indices(4, -1)] = scenario.correlations
    angles = scenario.log_azimuth_spread_deg, scenario.log_zenith_spread_deg
    moments = np.array([scenario.log_delay_spread_s, *angles, scenario.k_factor_db])
    return moments[:, 0].round(9), (moments[:, 1:] * np.linalg.cholesky(correlation)).round(9)


@lru_cache(maxsize=256)
def scenario(environment: Environment, los: bool, carrier_hz: float) -> Scenario:
    """The parameters of `environment` at `carrier_hz`, with line of sight if `los`.

    Raises KeyError for free space, which the table does not have.
    """
    ghz = carrier_hz / 1e9
    # Below a floor of 2 or 6 GHz, the table's notes freeze the frequency dependence.
    micro, macro, office = math.log10(1 + max(ghz, 2)), math.log10(max(ghz, 6)), math.log10(1 + max(ghz, 6))
    factory = math.log10(1 + ghz)
    length, width, height = _HALL_M
    hall = length * width * height / (2 * (length * width + length * height + width * height))
    macro_ns = round(max(0.25, 6.5622 - 3.4084 * macro), 6)
    none = (0.0, 0.0)
    # fmt: off
    return {
        (Environment.URBAN_MICRO, True): Scenario(
            (-0.24 * micro - 7.14, 0.38), (-0.08 * micro + 1.73, 0.014 * micro + 0.28),
            (-0.1 * micro + 0.73, -0.04 * micro + 0.34), (9, 5), (0.8, 0.2, 0, -0.7, -0.3, 0),
            12, 3, 3, 5, 17, 7),
        (Environment.URBAN_MICRO, False): Scenario(
            (-0.24 * micro - 6.83, 0.16 * micro + 0.28), (-0.08 * micro + 1.81, 0.05 * micro + 0.3),
            (-0.04 * micro + 0.92, -0.07 * micro + 0.41), none, (0.4, 0, 0.2, 0, 0, 0),
            19, 2.1, 3, 11, 22, 7),
        (Environment.URBAN_MACRO, True): Scenario(
            (-6.955 - 0.0963 * macro, 0.66), (1.81, 0.2), (0.95, 0.16), (9, 3.5),
            (0.8, 0, 0.4, -0.4, -0.2, 0), 12, 2.5, 3, macro_ns, 11, 7),
        (Environment.URBAN_MACRO, False): Scenario(
            (-6.28 - 0.204 * macro, 0.39), (2.08 - 0.27 * macro, 0.11), (1.512 - 0.3236 * macro, 0.16), none,
            (0.6, 0, 0, 0, 0, 0), 20, 2.3, 3, macro_ns, 15, 7),
        (Environment.RURAL_MACRO, True): Scenario(
            (-7.49, 0.55), (1.52, 0.24), (0.47, 0.4), (7, 4), (0, 0.27, 0.24, 0, 0, -0.02),
            11, 3.8, 3, 3.91, 3, 3),
        (Environment.RURAL_MACRO, False): Scenario(
            (-7.43, 0.48), (1.52, 0.13), (0.58, 0.37), none, (0, -0.4, 0.26, 0, 0, 0),
            10, 1.7, 3, 3.91, 3, 3),
        (Environment.INDOOR_OFFICE, True): Scenario(
            (-0.01 * office - 7.692, 0.18), (-0.19 * office + 1.781, 0.12 * office + 0.119),
            (-0.26 * office + 1.44, -0.04 * office + 0.264), (7, 4),
            (0.8, 0.2, 0.5, -0.5, 0, 0.1), 15, 3.6, 6, 3.91, 8, 9),
        (Environment.INDOOR_OFFICE, False): Scenario(
            (-0.28 * office - 7.173, 0.1 * office + 0.055), (-0.11 * office + 1.863, 0.12 * office + 0.059),
            (-0.15 * office + 1.387, -0.09 * office + 0.746), none, (0, -0.06, 0.43, 0, 0, 0),
            19, 3, 3, 3.91, 11, 9),
        (Environment.INDOOR_FACTORY, True): Scenario(
            (math.log10(26 * hall + 14) - 9.35, 0.15), (-0.18 * factory + 1.78, 0.12 * factory + 0.2),
            (-0.2 * factory + 1.5, 0.35), (7, 8), (0, 0, 0, -0.7, 0, 0), 25, 2.7, 4, 3.91, 8, 9),
        (Environment.INDOOR_FACTORY, False): Scenario(
            (math.log10(30 * hall + 32) - 9.44, 0.19), (1.72, 0.3), (-0.13 * factory + 1.45, 0.45), none,
            (0, 0, 0, 0, 0, 0), 25, 3, 3, 3.91, 8, 9),
    }[environment, los]
    # fmt: on


@dataclass(frozen=True)
class Rays:
    """Flat arrays with a value per ray. Rays that share a delay are neighbours; a direct ray comes first."""

    delay_ns: Array
    power: Array
    """Linear shares of the total. They add up to 1, less the clusters that were too weak to keep."""
    azimuth_deg: Array
    """From broadside. Elevation is from the horizontal."""
    elevation_deg: Array
    los: bool
    k_factor_db: float | None
    """The direct ray's power over that of all others; None without line of sight, and in free space."""

    @property
    def tap_starts(self) -> Array:
        """The index of the first ray of each tap, a run of rays that share a delay."""
        return np.concatenate([[True], self.delay_ns[1:] != self.delay_ns[:-1]]).nonzero()[0]

    @property
    def delay_spread_ns(self) -> float:
        """The standard deviation of the delays, weighted by power."""
        weights = self.power / self.power.sum()
        return math.sqrt(max(float(weights @ self.delay_ns**2 - (weights @ self.delay_ns) ** 2), 0))


def draw_rays(rng: Rng, environment: Environment, los: bool, carrier_hz: float, aoa_deg: float) -> Rays:
    """Draw from `rng` the rays of `environment` at `carrier_hz`, with a direct path if `los`.

    The direct path, or else the strongest cluster, arrives from `aoa_deg`. Free space always has the direct
    path alone.
    """
    if environment is Environment.FREE_SPACE:
        return Rays(np.zeros(1), np.ones(1), np.array([aoa_deg]), np.zeros(1), True, None)
    table = scenario(environment, los, carrier_hz)
    means, factor = large_scale_model(table)
    log_ds, log_asa, log_zsa, k_db = (round(x, 4) for x in (means + factor @ rng.standard_normal(4)).tolist())
    ns_per_delay = table.delay_scaling * 10 ** (log_ds + 9)
    asa, zsa = min(10**log_asa, 104), min(10**log_zsa, 52)

    delays = sorted(rng.standard_exponential(table.clusters).tolist())
    shadowing, azimuth_jitter, zenith_jitter = rng.standard_normal((3, table.clusters)).tolist()
    azimuth_sides, zenith_sides = (rng.random((2, table.clusters)) - 0.5).tolist()
    decay, shadow = 1 - table.delay_scaling, table.shadowing_db * math.log(10) / 10
    powers = [math.exp(delay * decay - z * shadow) for delay, z in zip(delays, shadowing, strict=True)]
    order = sorted(range(table.clusters), key=powers.__getitem__, reverse=True)

    azimuth_scale, zenith_scale, direct = _AZIMUTH_SCALE[table.clusters], _ZENITH_SCALE[table.clusters], 0.0
    if los:
        # The standard's cubic fits turn over for a very low K; the bound keeps their signs.
        k = max(k_db, -15.0)
        ns_per_delay /= 0.7705 - 0.0433 * k + 0.0002 * k**2 + 0.000017 * k**3
        azimuth_scale *= 1.1035 - 0.028 * k - 0.002 * k**2 + 0.0001 * k**3
        zenith_scale *= 1.3086 + 0.0339 * k - 0.0077 * k**2 + 0.0002 * k**3
        direct = 1 / (1 + 10 ** (-k_db / 10))
    share = (1 - direct) / math.fsum(powers)
    for_angles = [power * share for power in powers]
    for_angles[0] += direct
    peak, azimuth_step, zenith_step = max(for_angles), 2 * asa / 1.4 / azimuth_scale, zsa / zenith_scale

    def cluster(n: int) -> tuple[float, float, float, float]:
        weakness = math.log(peak / for_angles[n])
        return (
            (delays[n] - delays[0]) * ns_per_delay,
            powers[n] * share / RAYS,
            math.copysign(math.sqrt(weakness) * azimuth_step, azimuth_sides[n]) + azimuth_jitter[n] * asa / 7,
            math.copysign(weakness * zenith_step, zenith_sides[n]) + zenith_jitter[n] * zsa / 7,
        )

    kept = [cluster(n) for n in order if powers[n] >= powers[order[0]] * _WEAKEST_KEPT]
    _, _, azimuth_deg, elevation_deg = cluster(0) if los else kept[0]
    centres = np.array(kept) - (0, 0, azimuth_deg - aoa_deg, elevation_deg)
    rays = np.empty((4, los + len(kept) * RAYS))
    rays[:, 0] = (0, direct, aoa_deg, 0)
    # Fixed decimals, so that a last-bit difference between CPUs ends here.
    grid = rays[:, los:].reshape(4, -1, RAYS)
    grid[:] = (np.rint(centres * _RESOLUTION) / _RESOLUTION).T[:, :, None]
    grid[0, :2] += _SUBCLUSTER_DELAY * table.cluster_delay_spread_ns
    grid[2] += table.cluster_azimuth_spread_deg * _RAY_OFFSETS
    grid[3] += (table.cluster_zenith_spread_deg * _RAY_OFFSETS).take(rng.random((len(kept), RAYS)).argsort())
    return Rays(rays[0], rays[1], rays[2], rays[3], los, k_db if los else None)
