"""The dense readout: a model's own grid, slices, and the boxes that come of them."""

import numpy as np
import pytest
import torch

from emma.backbones.calls import Batch, encode_layers
from emma.errors import BackboneError
from emma.harness import BackboneSpec, check_backbone, load_backbone
from emma.metrics.boxes import coverage
from emma.readout.outlines import outlines
from emma.readout.tokens import Tiling
from wideband import Spectrum


def grid_of(model, iq):
    backbone = load_backbone(model)
    with backbone.frozen():
        return encode_layers(backbone, Batch(iq[None], ["scene"], wants_grids=True), batched=True)[0][0]


class Ends:
    def encode(self, iq):
        return iq[0, 0, [0, -1]]


@pytest.mark.parametrize(
    ("samples", "starts", "length"),
    [
        (40_960, range(0, 40_960, 4096), 4096),
        (1024, range(0, 1024, 128), 128),
        (150, (0, 43, 86), 64),
        (9, [0], 9),
    ],
)
def test_slices_cover_a_scene_evenly(samples, starts, length):
    grid = grid_of(Ends(), torch.arange(samples).float().expand(1, 2, -1))
    assert grid.tolist() == [[[start, start + length - 1]] for start in starts]


@pytest.mark.parametrize("name", ["classical", "spectrogram-vit"])
def test_a_baselines_grid_runs_from_the_start_and_from_the_lowest_frequency(name):
    if name != "classical":
        pytest.importorskip("transformers")
    time = torch.arange(16384)
    noise = torch.randn(1, 2, 16384, generator=torch.Generator().manual_seed(0))
    burst = torch.view_as_real(torch.exp(-2j * torch.pi * 0.34 * time) * (time >= 12288)).T
    model = load_backbone(BackboneSpec(name, None, {"grid": "true"} if name == "classical" else {})).model
    change = np.linalg.norm(grid_of(model, noise + burst) - grid_of(model, noise), axis=-1)
    when, where = (np.array(np.unravel_index(change.argmax(), change.shape)) + 0.5) / change.shape
    assert when > 0.7 and where - 0.5 == pytest.approx(-0.34, abs=0.07)


def test_the_option_grid_leaves_the_embeddings_of_classical_alone():
    iq, (plain, gridded) = (
        torch.randn(2, 2, 512),
        (BackboneSpec("classical", None, own) for own in ({"grid": "false"}, {})),
    )
    assert torch.equal(load_backbone(plain).model.encode(iq), load_backbone(gridded).model.encode(iq))
    assert not hasattr(load_backbone(plain).model, "encode_grid")


@pytest.mark.parametrize(
    ("give", "cause"),
    [
        (lambda iq: torch.zeros(4, 3), r"shape \(4, 3\) from encode_grid"),
        (lambda iq: torch.full((2, 2, 2), torch.nan), "NaN"),
        (lambda iq: torch.zeros(128, 128, 128), "past the limit"),
        (lambda iq: torch.zeros(1 + int(iq.abs().sum() * 100) % 50, 2, 2), "Keep to one size"),
        (lambda iq: torch.rand(2, 2, 2), "not repeatable"),
    ],
)
def test_a_bad_grid_is_refused_with_its_scene(finished_new_tasks, give, cause):
    model = Spectrum()
    model.encode_grid = give
    with pytest.raises(BackboneError, match=f"EMMA-WIDE-v0.4.*{cause}"):
        check_backbone(model, finished_new_tasks / "data", scenes=2)


@pytest.mark.parametrize("tokens", [(16, 1), (7, 9), (100, 70)])
def test_boxes_come_back_from_their_cover_between_the_cells_edges(tokens):
    boxes = np.array([[0, 0.103, 0.377, -0.412, -0.3], [1, 0.2, 1, 0.111, 0.5], [0, 0.6, 0.71, -0.05, 0.02]])
    tiling = Tiling(tokens, 2)
    found = outlines(tiling.maps(tiling.cover(boxes)), np.array([0.5, 0.5]))
    assert found[:, :5] == pytest.approx(boxes[[0, 2, 1]], abs=2e-4)


def test_signals_that_touch_are_cut_apart():
    edges = np.array([[0, 1, -0.25, -0.125], [0.5, 0.625, -0.125, 0.5]])
    found = outlines(coverage(edges, 64, 64)[..., None], np.array([0.5]))
    assert len(found) == 2 and coverage(found[:, 1:5], 16, 16).round() == pytest.approx(
        coverage(edges, 16, 16)
    )
