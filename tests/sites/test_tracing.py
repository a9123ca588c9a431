"""Tracing, against closed forms and Sionna's own channels."""

import sys
from pathlib import Path

import numpy as np
import pytest

from emma.errors import SiteError
from emma.sites import Pack, trace_site
from emma.sites.kinds import CONCRETE, KINDS, Geometry, Material
from emma.sites.tracer import Tracer, sionna
from emma.sites.tracing import walls_dm
from emma_scenes.r1.propagation import response
from emma_scenes.r2.propagation import Link
from places import COARSE, needs_sionna, site_recipe
from support import EMMA, TINY, emma, emma_json, shell, write

pytestmark = needs_sionna
LIGHT_MPS, LINE = 299_792_458, np.outer(np.arange(4) - 1.5, [0, 0.5, 0])
FEW = {"positions": 8, "rays": 3000, "depth": 2, "bands_hz": [2.44e9, 5.8e9]}


def rendered(pack, band, position, heading_turns=0.0):
    """What four elements get from a position, on 128 bins of 20 MHz, with delays counted from the first."""
    link = Link.of(pack.paths[band, position], heading_turns, "isotropic")
    return response(link.taps(LINE), link.delays_s * 20e6, 128)


def offsets_m(pack):
    return np.array(pack.header.positions_cm) / 100 - pack.header.mast_m


def test_free_space_follows_friis():
    pack = trace_site(write("empty.xml", '<scene version="2.1.0"/>'), mast_m=(0, 0, 10), settings=FEW)
    for band, band_hz in enumerate(FEW["bands_hz"]):
        for position, offset in enumerate(offsets_m(pack)):
            turns = (distance := np.linalg.norm(offset)) * band_hz / LIGHT_MPS
            expected = np.exp(2j * np.pi * (LINE @ offset / distance - turns)) / (4 * np.pi * turns)
            # Sionna's single precision leaves a phase a few milliradians off after 2,000 turns.
            assert rendered(pack, band, position) == pytest.approx(np.tile(expected[:, None], 128), rel=5e-3)
    assert pack.paths.direct[..., 0].all() and pack.header.power_kept == pytest.approx([1, 1], abs=2e-3)


def test_flat_ground_follows_the_two_ray_model():
    geometry = Geometry()
    geometry.level(Material("concrete", 10), (0, 0), (2e4, 2e4))
    pack = trace_site(geometry.save(Path()), mast_m=(0, 0, 10), settings=FEW | {"depth": 1})
    permittivity = 5.24 - 17.98j * 0.0462 * 2.44**0.7822 / 2.44  # ITU-R P.2040.
    for position, offset in enumerate(offsets_m(pack)):
        rays = np.array([offset, [*offset[:2], -11.5]])
        lengths = np.linalg.norm(rays, axis=1)
        sine = 11.5 / lengths[1]
        root = np.sqrt(permittivity - 1 + sine**2)
        turns = lengths * 2.44e9 / LIGHT_MPS
        gains = np.array([1, (permittivity * sine - root) / (permittivity * sine + root)]) / (
            4 * np.pi * turns
        )
        taps = gains * np.exp(2j * np.pi * (LINE @ rays.T / lengths - turns))
        late = np.exp(
            -2j * np.pi * np.outer((lengths - lengths[0]) / LIGHT_MPS, np.fft.fftfreq(128, 1 / 20e6))
        )
        assert rendered(pack, 0, position) == pytest.approx(taps @ late, abs=5e-3 * abs(gains[0]))


def test_a_rendered_channel_is_sionnas_own_for_the_same_paths():
    from sionna import rt

    path = rt.scene.simple_street_canyon
    pack = trace_site(path, mast_m=(0, 0, 12), settings=FEW | {"paths": 64, "depth": 1, "rays": 100_000})
    scene = rt.load_scene(path)
    scene.frequency = 5.8e9  # The second band, for which EMMA reuses the first one's paths.
    scene.tx_array = rt.PlanarArray(num_rows=1, num_cols=4, pattern="iso", polarization="V")
    scene.rx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
    scene.add(rt.Transmitter("mast", position=[0, 0, 12], orientation=[2 * np.pi / 3, 0, 0]))
    for number, place in enumerate(pack.header.positions_cm):
        scene.add(rt.Receiver(f"at{number}", position=[value / 100 for value in place]))
    paths = rt.PathSolver()(
        scene, max_depth=1, samples_per_src=100_000, refraction=False, diffraction=True, edge_diffraction=True
    )
    gains, delays_s = paths.cir(normalize_delays=False, out_type="numpy")
    assert (pack.paths.gain_cdb[1, :, 3] > -32768).any()
    for position, (gain, delay_s) in enumerate(zip(gains[:, 0, 0, :, :, 0], delays_s[:, 0], strict=True)):
        late_s = delay_s.astype(float) - delay_s[delay_s > 0].min()
        theirs = gain @ np.exp(-2j * np.pi * np.outer(late_s, np.fft.fftfreq(128, 1 / 20e6)))
        # Half a step of gain is 6e-4, and those of phase, angle and delay add 5e-4.
        assert rendered(pack, 1, position, 1 / 3) == pytest.approx(
            theirs, abs=1.1e-3 * float(abs(gain[0]).sum())
        )


def test_one_of_sionnas_scenes_goes_from_tracing_to_a_score():
    from sionna import rt

    traced = emma_json(
        f"site trace {{}} --mast 0,0,12 {COARSE} -o canyon.site", rt.scene.simple_street_canyon
    )
    assert (traced["kind"], traced["positions"]) == ("simple_street_canyon", 40)
    emma("site show canyon.site --plot canyon.png")
    emma("generate {} -o data", site_recipe(["canyon.site", "suburb-1"], train=200, dev=100))
    result = emma_json("eval --data data --backbone {} --task E-LOC-AOA -o run", TINY)["scores"]["results"]
    assert result["E-LOC-AOA"]["folds"].keys() == {"simple_street_canyon", "suburb"}
    assert result["E-LOC-AOA"]["normalized"] > 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--mast 0,0,1", "inside a wall"),
        ("--mast 0,0,1 --through-walls", "inside a wall"),
        ("--mast 40,0,5", "closed building"),
        ("--mast 20,20,5 --range 500,600", "no coverage"),
        ("--mast 20,20,5 --band 0.5e9", "0.5 GHz"),
    ],
)
def test_a_site_that_cannot_be_traced_is_refused_by_its_cause(options, cause):
    geometry = Geometry()
    geometry.level(CONCRETE, (0, 0), (200, 200))
    geometry.block(CONCRETE, (0, 0), (0.3, 10), 3)
    geometry.block(CONCRETE, (40, 0), (20, 20), 10)
    assert (
        cause in emma(f"site trace {{}} {COARSE} {options} -o x.site", geometry.save(Path()), code=3).stderr
    )
    assert not Path("x.site").exists()


def test_a_broken_scene_file_is_refused():
    assert "does not load" in emma("site trace {} --mast 0,0,1 -o x", write("a.xml", "<scene"), code=3).stderr


def test_a_missing_llvm_is_named():
    env = {"DRJIT_LIBLLVM_PATH": "/nowhere/libLLVM.so", "CUDA_VISIBLE_DEVICES": ""}
    assert "libllvm19" in shell([EMMA, "site", "trace", "suburb", "-o", "x"], env=env, code=3).stderr


@pytest.mark.parametrize("version", [(15, 0, 6), (16, 0, 6)])
def test_an_llvm_that_would_abort_is_refused(monkeypatch, version):
    sionna()
    monkeypatch.setattr("mitsuba.variant", lambda: "llvm_ad_mono_polarized")
    monkeypatch.setattr("drjit.detail.llvm_version", lambda: version)
    message = emma(f"site trace suburb {COARSE} -o x.site", code=3).stderr
    assert f"found LLVM {version[0]}.0.6" in message and "libllvm19" in message


def test_tracing_gives_one_pack_on_any_number_of_threads():
    import drjit

    before, packs = drjit.thread_count(), []
    try:
        for threads in (1, 4):
            drjit.set_thread_count(threads)
            packs.append(
                trace_site("street_grid", seed=3, settings=FEW | {"rays": 40_000, "bands_hz": [3.5e9]})
            )
    finally:
        drjit.set_thread_count(before)
    assert packs[0].hash == packs[1].hash and packs[0].header.repeatable_on


def test_a_packs_walls_do_not_depend_on_the_order_of_the_meshes():
    triangles = Tracer(KINDS["street_grid"].build(1).save(Path())).triangles()
    around = np.zeros(3), np.array([[90, 90, 1.5]])
    walls = walls_dm(triangles, *around)
    assert len(walls) > 50 and walls_dm(triangles[::-1], *around) == walls


def test_many_rays_are_traced_to_few_positions_at_a_time(monkeypatch):
    batches = []
    monkeypatch.setattr(
        "emma.sites.tracing._covered", lambda tracer, mast_m, places, *_: [batches.append(len(places)) or []]
    )
    with pytest.raises(SiteError, match="no coverage"):
        trace_site("suburb", settings={"positions": 50, "rays": 2_000_000, "depth": 5})
    # Sionna keeps about 35 bytes for each ray, interaction and position.
    assert sum(batches) == 200 and 35 * 2_000_000 * 5 * max(batches) < 2e9


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['mitsuba'] = None; from emma_cli.main import main; main()"
    assert (
        "[sites]"
        in shell([sys.executable, "-c", program, "site", "trace", "suburb", "-o", "x"], code=3).stderr
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_built_in_pack_has_the_line_of_sight_of_its_seeds_geometry(kind):
    from emma.datasets.sites import built_in_sites

    pack = Pack.read(built_in_sites()[f"{kind}-2"])
    lengths = np.linalg.norm(offsets := offsets_m(pack), axis=1)
    hits_m, _ = Tracer(KINDS[kind].build(2).save(Path())).cast(
        np.array(pack.header.mast_m), offsets / lengths[:, None]
    )
    assert np.mean((hits_m > lengths) == pack.paths.direct[0].any(axis=1)) > 0.995
