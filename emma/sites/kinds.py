"""The kinds of site that EMMA builds from a seed, of blocks and sheets around a mast at the origin.

docs/reference/simulation.md gives the source of each size.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from emma.metrics.base import Array
from emma.schemas.site import TraceSettings

_BLOCK_FACES = ((4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7))
"""The roof and four sides, each anticlockwise as seen from outside."""

Point = tuple[float, float]
Rng = np.random.Generator


@dataclass(frozen=True)
class Material:
    """A material of ITU-R P.2040, as a slab."""

    name: str
    thickness_m: float


class Geometry:
    """A site under construction, in metres with z up. It is turned by `turn_rad` about the origin."""

    def __init__(self, turn_rad: float = 0.0) -> None:
        self._turn_rad = turn_rad
        self._solids: dict[Material, list[tuple[Array, tuple[tuple[int, ...], ...]]]] = defaultdict(list)

    def block(
        self, material: Material, centre: Point, size: Point, height_m: float, turn_rad: float = 0
    ) -> None:
        """A box that stands on the ground."""
        corners = _turned(_rectangle(size), turn_rad) + centre
        levels = [np.column_stack([corners, np.full(4, z)]) for z in (0, height_m)]
        self._solids[material].append((np.concatenate(levels), _BLOCK_FACES))

    def wall(self, material: Material, start: Point, end: Point, height_m: float) -> None:
        """An upright sheet."""
        corners = [(*start, 0), (*end, 0), (*end, height_m), (*start, height_m)]
        self._solids[material].append((np.array(corners, float), ((0, 1, 2, 3),)))

    def level(self, material: Material, centre: Point, size: Point, height_m: float = 0) -> None:
        """A floor or a ceiling."""
        corners = np.column_stack([_rectangle(size) + centre, np.full(4, height_m)])
        self._solids[material].append((corners, ((0, 1, 2, 3),)))

    def room(self, walls: Material, floor: Material, centre: Point, size: Point, height_m: float) -> None:
        """A floor, with `walls` above and around it."""
        self.level(floor, centre, size)
        self.level(walls, centre, size, height_m)
        corners = (_rectangle(size) + centre).tolist()
        for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
            self.wall(walls, end, start, height_m)

    def save(self, folder: Path) -> Path:
        """Write a mesh per material into `folder`, and return the scene's XML file."""
        shapes = []
        for number, (material, solids) in enumerate(self._solids.items()):
            lines: list[str] = []
            for corners, faces in solids:
                turned = np.column_stack([_turned(corners[:, :2], self._turn_rad), corners[:, 2]])
                first = sum(line[0] == "v" for line in lines) + 1
                lines += [f"v {x:.6f} {y:.6f} {z:.6f}" for x, y, z in turned]
                lines += ["f " + " ".join(str(first + corner) for corner in face) for face in faces]
            (folder / f"{number}.obj").write_text("\n".join(lines) + "\n")
            shapes.append(
                f'<bsdf type="itu-radio-material" id="material-{number}">'
                f'<string name="type" value="{material.name}"/>'
                f'<float name="thickness" value="{material.thickness_m}"/></bsdf>'
                f'<shape type="obj" id="mesh-{number}"><string name="filename" value="{number}.obj"/>'
                '<boolean name="face_normals" value="true"/>'
                f'<ref id="material-{number}" name="bsdf"/></shape>'
            )
        (folder / "scene.xml").write_text(f'<scene version="2.1.0">{"".join(shapes)}</scene>')
        return folder / "scene.xml"


def _rectangle(size: Point) -> Array:
    return np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * size / 2


def _turned(points: Array, turn_rad: float) -> Array:
    cos, sin = math.cos(turn_rad), math.sin(turn_rad)
    return points @ np.array([[cos, sin], [-sin, cos]])


CONCRETE, BRICK, WOOD = Material("concrete", 0.2), Material("brick", 0.2), Material("wood", 0.05)
GLASS, PLASTERBOARD = Material("glass", 0.01), Material("plasterboard", 0.025)
METAL = Material("metal", 0.002)
ASPHALT, SOIL = Material("asphalt_concrete", 1.0), Material("medium_dry_ground", 1.0)


@dataclass(frozen=True)
class Kind:
    """A family of sites."""

    lay_out: Callable[[Geometry, Rng, float], None]
    mast_height_m: float
    settings: TraceSettings

    def build(self, seed: int) -> Geometry:
        """The geometry that `seed` gives, turned at random so that no street follows the array's axis."""
        rng = np.random.default_rng(seed)
        geometry = Geometry(rng.uniform(0, 2 * math.pi))
        self.lay_out(geometry, rng, 1.3 * self.settings.range_m[1])
        return geometry


def _town(
    built_share: float,
    per_km2: float,
    height_scale_m: float,
    walls: tuple[Material, ...],
    ground: Material,
    geometry: Geometry,
    rng: Rng,
    reach_m: float,
) -> None:
    """The grid of ITU-R P.1410, with Rayleigh heights. The mast stands near the middle of a crossing."""
    pitch_m = 1000 / math.sqrt(per_km2)
    side_m = pitch_m * math.sqrt(built_share)
    street_m, count = pitch_m - side_m, math.ceil(reach_m / pitch_m)
    shift = rng.uniform(-street_m / 4, street_m / 4, 2)
    geometry.level(ground, (0, 0), (8 * reach_m, 8 * reach_m))
    for cell in product(range(-count, count), repeat=2):
        centre = (np.array(cell) + 0.5) * pitch_m + shift + rng.uniform(-street_m / 8, street_m / 8, 2)
        stretch, height_m = rng.uniform(0.9, 1.1), max(rng.rayleigh(height_scale_m), 3)
        material = walls[rng.integers(len(walls))]
        if np.hypot(*centre) < reach_m:
            geometry.block(material, tuple(centre), (side_m * stretch, side_m / stretch), height_m)


def _open_land(geometry: Geometry, rng: Rng, reach_m: float) -> None:
    geometry.level(SOIL, (0, 0), (8 * reach_m, 8 * reach_m))
    cells = np.arange(-reach_m + 50, reach_m, 100)
    for cell in product(cells, cells):
        centre = cell + rng.uniform(-28, 28, 2)
        material, size = (BRICK, WOOD, METAL)[rng.integers(3)], (rng.uniform(15, 40), rng.uniform(8, 15))
        if 50 < np.hypot(*centre) < reach_m:
            geometry.block(material, tuple(centre), size, rng.uniform(3, 7), rng.uniform(0, math.pi))


def _office_floor(geometry: Geometry, rng: Rng, reach_m: float) -> None:
    """Bays of 8 by 7 m, two metres apart. Some are rooms with a door, and the rest are open plan."""
    centre = rng.uniform((-20, -5), (20, 5))
    geometry.room(CONCRETE, CONCRETE, tuple(centre), (120, 50), 3)
    for cell in product(range(-55, 60, 10), range(-18, 19, 9)):
        (x, y), is_room = centre + cell, rng.random() < 0.5
        material = (PLASTERBOARD, PLASTERBOARD, GLASS, CONCRETE)[rng.integers(4)]
        corners = [(x - 4, y - 3.5), (x + 4, y - 3.5), (x + 4, y + 3.5), (x - 4, y + 3.5), (x - 4, y - 2.5)]
        if is_room and (abs(x) > 6.5 or abs(y) > 6):
            for start, end in pairwise(corners):
                geometry.wall(material, start, end, 3)


def _factory_hall(geometry: Geometry, rng: Rng, reach_m: float) -> None:
    """Metal machines on 20% of the floor: 14 or so of 100 square metres, each in a bay of its own."""
    centre = rng.uniform((-15, -8), (15, 8))
    geometry.room(CONCRETE, CONCRETE, tuple(centre), (120, 60), 10)
    bays = [centre + cell for cell in product(np.arange(-52.5, 60, 15), np.arange(-22.5, 30, 15))]
    clear = [bay for bay in bays if np.abs(bay).max() > 10]
    for bay in rng.permutation(clear)[:14]:
        stretch = rng.uniform(0.85, 1.2)
        geometry.block(METAL, tuple(bay + rng.uniform(-1.2, 1.2, 2)), (10 * stretch, 10 / stretch), 2)


KINDS = {
    "street_grid": Kind(
        partial(_town, 0.3, 500, 15, (CONCRETE, BRICK), ASPHALT), 10, TraceSettings(range_m=(10, 100))
    ),
    "city_centre": Kind(
        partial(_town, 0.5, 300, 20, (CONCRETE, GLASS), ASPHALT), 25, TraceSettings(range_m=(35, 250))
    ),
    "suburb": Kind(
        partial(_town, 0.1, 750, 8, (BRICK, WOOD), SOIL),
        25,
        TraceSettings(range_m=(35, 250), rays=200_000, depth=3),
    ),
    # Few rays meet a lone barn, and none goes far from wall to wall.
    "open_land": Kind(_open_land, 35, TraceSettings(range_m=(35, 250), rays=400_000, depth=3)),
    "office_floor": Kind(_office_floor, 2.9, TraceSettings(range_m=(2, 30), height_m=1, through_walls=True)),
    "factory_hall": Kind(_factory_hall, 1.5, TraceSettings(range_m=(2, 50))),
}
