"""The switches that make a GPU repeat. They exist without a card, so none is needed here."""

import os
from contextlib import ExitStack
from functools import partial
from operator import attrgetter

import pytest
import torch

from emma.backbones.backbone import make_cuda_repeatable
from emma.harness import BackboneSpec, load_backbone
from support import TINY, write


@pytest.mark.parametrize("nondeterministic", [False, True])
def test_cuda_flags_are_set_and_put_back(monkeypatch, nondeterministic):
    def flags():
        cudnn = torch.backends.cudnn
        strict = (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        return *strict, cudnn.benchmark, cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32

    backbone = load_backbone(BackboneSpec(TINY, nondeterministic=nondeterministic))
    backbone.device = torch.device("cuda")  # The flags exist without a card.
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    torch.set_float32_matmul_precision("high")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with backbone.frozen():
            assert flags() == (True, nondeterministic, False, False, False)
        assert flags() == (True, True, True, True, True)
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_float32_matmul_precision("highest")


@pytest.mark.skipif(
    not hasattr(torch.backends, "fp32_precision"), reason="this torch has one set of switches"
)
@pytest.mark.parametrize("value", ["tf32", "ieee"])
@pytest.mark.parametrize("owner", ["backends", "backends.cuda.matmul", "backends.cudnn.conv"])
def test_tf32_is_off_whichever_switch_the_model_used(request, owner, value):
    operations = attrgetter("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")(torch.backends)
    for switch in (*operations, torch.backends):
        request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
    attrgetter(owner)(torch).fp32_precision = value
    before = [operation.fp32_precision for operation in operations]
    with ExitStack() as undo:
        make_cuda_repeatable(undo, True)
        assert {operation.fp32_precision for operation in operations} == {"ieee"}
        assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32
    assert [operation.fp32_precision for operation in operations] == before


def test_cublas_is_configured_before_a_factory_can_multiply(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "CUBLAS" not in k})
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    write("m.py", "import os\nclass M:\n    encode = print\n    seen = os.getenv('CUBLAS_WORKSPACE_CONFIG')")
    assert load_backbone(BackboneSpec("m.py:M", device="cuda")).model.seen == ":4096:8"
