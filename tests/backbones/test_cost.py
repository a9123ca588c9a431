"""FLOPs against closed forms: two for a real multiply-add, and eight for a complex one."""

import pytest
import torch
from torch import nn

from emma.backbones.calls import Batch
from emma.backbones.trials import measure_cost
from emma.harness import load_backbone


class Product(nn.Module):
    def __init__(self, multiply, dtype):
        super().__init__()
        self.weight, self.multiply = nn.Parameter(torch.ones(5, 16, dtype=dtype)), multiply

    def encode(self, iq):
        return self.multiply(self.weight, iq[0, 0].to(self.weight.dtype)).abs().flatten()


@pytest.mark.parametrize(("dtype", "each"), [(torch.float32, 2), (torch.complex64, 8)])
@pytest.mark.parametrize(
    ("multiply", "products"),
    [
        (lambda weight, x: weight @ x, 5 * 16),
        (lambda weight, x: torch.addmv(weight[:, 0], weight, x), 5 * 16),
        (lambda weight, x: weight[0] @ x, 16),
        (lambda weight, x: torch.vdot(weight[0], x), 16),
        (lambda weight, x: weight @ x.expand(3, 16).T, 5 * 16 * 3),
        (lambda weight, x: nn.functional.linear(x, weight, weight[:, 0]), 5 * 16),
        (lambda weight, x: torch.einsum("ij,j->i", weight, x), 5 * 16),
    ],
)
def test_products_are_counted_in_real_operations(multiply, products, dtype, each):
    backbone = load_backbone(Product(multiply, dtype))
    with backbone.frozen():
        assert (
            measure_cost(backbone, Batch(torch.ones(1, 1, 2, 16), ["a"])).flops_per_scene == each * products
        )
