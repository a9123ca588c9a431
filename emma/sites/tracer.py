"""All that EMMA asks of Sionna RT: loading a scene, casting rays, and solving for paths."""

import copy
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from emma.errors import SiteError
from emma.metrics.base import Array
from emma.schemas.site import TraceSettings

_MAX_CANDIDATES = 2_000_000
_SOIL_LIMIT_HZ = 10e9
_OLDEST_LLVM = 17
"""An older one cannot compile Dr.Jit's `llvm.maximum` for x86, and aborts the process."""
_LLVM_ADVICE = "(on Debian: apt install libllvm19), or name its library in DRJIT_LIBLLVM_PATH."


@cache
def sionna() -> Any:
    """The module `sionna.rt`. Raises SiteError if it, or the LLVM library that it runs on, is missing."""
    try:
        import mitsuba
    except ImportError as error:
        raise SiteError("Tracing needs Sionna RT. Install EMMA's extra: pip install '.[sites]'.") from error
    try:
        import sionna.rt
    except ImportError as error:
        if mitsuba.variant() is None and not isinstance(error, ModuleNotFoundError):
            raise SiteError(
                f"Sionna RT found neither a GPU nor the LLVM library. Install LLVM {_LLVM_ADVICE}"
            ) from error
        raise SiteError(f"Sionna RT does not load ({error}). Run: pip install '.[sites]'.") from error
    return sionna.rt


def _backend() -> str:
    """What Sionna RT computes on, such as `llvm 19.1.7`. Raises SiteError for an LLVM that is too old."""
    import drjit
    import mitsuba

    name = str(mitsuba.variant()).partition("_")[0]
    if name != "llvm":
        return name
    version = drjit.detail.llvm_version()
    found = ".".join(map(str, version))
    if 0 <= version[0] < _OLDEST_LLVM:  # Dr.Jit gives -1 where it cannot tell.
        raise SiteError(
            f"Sionna RT found LLVM {found}, and needs {_OLDEST_LLVM} or later. Install a newer one "
            f"{_LLVM_ADVICE}"
        )
    return f"llvm {found}"


@dataclass(frozen=True)
class Solution:
    """Every path that was found in one band, as arrays of shape (positions, paths).

    `gain` is complex, at the carrier and between isotropic antennas, and zero where there is no path.
    """

    gain: Array
    delay_s: Array
    azimuth_rad: Array
    elevation_rad: Array
    direct: Array

    @classmethod
    def of(cls, paths: Any) -> "Solution":
        """From Sionna's `paths`, which run from the mast outwards. Propagation is the same both ways."""
        gain, delay_s = paths.cir(normalize_delays=False, out_type="numpy")
        valid, azimuth, zenith = (np.array(a)[:, 0] for a in (paths.valid, paths.phi_t, paths.theta_t))
        direct = ~np.array(paths.interactions)[:, :, 0].any(axis=0) if valid.size else valid
        # In single precision, NumPy's angle differs between CPUs by enough to move a stored phase.
        gain = np.where(valid, np.nan_to_num(gain[:, 0, 0, 0, :, 0]), 0).astype(complex)
        return cls(gain, delay_s[:, 0], azimuth, np.pi / 2 - zenith, direct & valid)


def _soil(name: str, band_hz: Any) -> Any:
    """ITU-R P.2040 gives soils only up to 10 GHz, and above that they keep those values."""
    from sionna.rt.radio_materials.itu import itu_material

    return itu_material(name, min(band_hz, type(band_hz)(_SOIL_LIMIT_HZ)))


def _once(stage: Callable[..., Any]) -> Callable[..., Any]:
    results: list[Any] = []

    def first_result(**arguments: Any) -> Any:
        if not results:
            results.append(stage(**arguments))
        return copy.copy(results[0])

    return first_result


class Tracer:
    """The Sionna scene in an XML file.

    `merge` joins the meshes of each material, which is faster where there are many, but shuffles them.
    """

    def __init__(self, path: Path, merge: bool = True) -> None:
        rt = sionna()
        self.platform = f"{platform.system()} {platform.machine()}, {_backend()}"
        try:
            self.scene = rt.load_scene(str(path), merge_shapes=merge)
        except (OSError, SyntaxError, ValueError, RuntimeError) as error:
            raise SiteError(f"{path} does not load as a Sionna scene: {error}") from error
        for material in self.scene.radio_materials.values():
            if (name := getattr(material, "itu_type", "")).endswith("_ground"):
                material.frequency_update_callback = partial(_soil, name)
        self.version = f"sionna-rt {rt.__version__}"
        self.scene.tx_array = self.scene.rx_array = rt.PlanarArray(
            num_rows=1, num_cols=1, pattern="iso", polarization="V"
        )

    def triangles(self) -> Array:
        """The scene's surfaces in metres, with the shape (triangles, 3 corners, 3 coordinates)."""
        found = [np.zeros((0, 3, 3))]
        for mesh in self.scene.mi_scene.shapes():
            corners = np.array(mesh.vertex_positions_buffer()).reshape(-1, 3)
            found.append(corners[np.array(mesh.faces_buffer()).reshape(-1, 3)])
        return np.concatenate(found)

    def cast(self, origins_m: Array, directions: Array) -> tuple[Array, Array]:
        """For rays from `origins_m` along unit `directions`, which broadcast to the shape (rays, 3).

        Gives the distance in metres to the first surface, infinite without one, and whether that surface is
        met from behind.
        """
        import mitsuba

        origins_m, directions = np.broadcast_arrays(origins_m, directions)
        start, way = (np.ascontiguousarray(array.T, np.float32) for array in (origins_m, directions))
        hit = self.scene.mi_scene.ray_intersect(mitsuba.Ray3f(mitsuba.Point3f(start), mitsuba.Vector3f(way)))
        return np.array(hit.t, float), (np.array(hit.n) * way).sum(axis=0) > 0

    def solve(self, mast_m: Sequence[float], positions_m: Array, settings: TraceSettings) -> Iterator[Any]:
        """Sionna's paths from the mast to each position, for each band in turn."""
        rt, scene = sionna(), self.scene
        scene.remove([*scene.transmitters, *scene.receivers])
        scene.add(rt.Transmitter("emma-mast", position=list(mast_m)))
        scene.add([rt.Receiver(f"emma-{n}", position=place) for n, place in enumerate(positions_m.tolist())])
        solver = rt.PathSolver(deterministic=True)
        # Finding the paths takes nearly all of the time, and they are the same in every band.
        solver._candidate_generator = _once(solver._candidate_generator)
        solver._image_method = _once(solver._image_method)
        for band_hz in settings.bands_hz:
            try:
                scene.frequency = band_hz
            except ValueError as error:
                raise SiteError(f"{error}. Leave out {band_hz / 1e9:g} GHz with --band.") from error
            yield solver(
                scene, max_depth=settings.depth, samples_per_src=settings.rays,
                max_num_paths_per_src=_MAX_CANDIDATES, refraction=settings.through_walls,
                diffraction=settings.depth > 0, edge_diffraction=settings.depth > 0,
            )  # fmt: skip
