"""A backbone tried on a few scenes before the rest are encoded: its behaviour, size, arithmetic and time."""

import inspect
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parameter import is_lazy
from torch.utils.flop_counter import FlopCounterMode, flop_registry

from emma.backbones.backbone import Backbone, set_until
from emma.backbones.calls import Batch, Widths, encode_layers, needed_contexts
from emma.backbones.checks import first_batch, run_checks
from emma.backbones.guesses import refuse_guesses
from emma.backbones.inputs.layouts import FRAMES_RULE
from emma.backbones.inputs.resampling import why_unchanged
from emma.datasets.dataset import Context, EMMADataset, open_data
from emma.datasets.release import Release
from emma.errors import BackboneError
from emma.hashing import hash_parts

_CHECKED_SCENES = 4
SPOT_CHECKS = 4
"""Scenes of each shard, evenly spread, that are encoded afresh before the cache is believed."""


@dataclass(frozen=True)
class Cost:
    """What a run records of its model, in the fields of `RunManifest` that have these names."""

    parameters: int | None = None
    flops_per_scene: int | None = None
    seconds_per_scene: float | None = None


def _formulas() -> dict[Any, Callable[..., int]]:
    """torch's formulas, and those for products with a vector, with four real products for a complex one."""
    aten = torch.ops.aten

    def of_operand(position: int) -> Callable[..., int]:
        return lambda *arguments, **_: 2 * arguments[position].numel()

    def in_real_operations(formula: Callable[..., int]) -> Callable[..., int]:
        def count(*arguments: Any, **keywords: Any) -> int:
            is_complex = any(isinstance(item, torch.Tensor) and item.is_complex() for item in arguments)
            return formula(*arguments, **keywords) * (4 if is_complex else 1)

        count._get_raw = True  # type: ignore[attr-defined]  # The counter then passes tensors, not shapes.
        return count

    formulas = dict.fromkeys((aten.mv, aten.dot, aten.vdot), of_operand(0)) | {aten.addmv: of_operand(1)}
    formulas |= {name: flop_registry[name] for name in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm)}
    return {name: in_real_operations(formula) for name, formula in formulas.items()}


def _spare_the_compiler(counter: FlopCounterMode) -> None:
    """Keep the counter from importing torch's compiler, which takes seconds, only to hide from it."""
    mode = getattr(counter, "mode", None)
    if mode is not None and "torch._dynamo" not in sys.modules:
        mode.__torch_dispatch__ = inspect.unwrap(type(mode).__torch_dispatch__).__get__(mode)


def _flops(backbone: Backbone, scene: Batch) -> int | None:
    # The counter passes over fused attention and recurrent kernels, so the plain ones are used here.
    with ExitStack() as undo:
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        for library in (torch.backends.mkldnn, torch.backends.cudnn):
            set_until(undo, library, "enabled", False)
        counter = FlopCounterMode(display=False, custom_mapping=_formulas())
        try:
            with sdpa_kernel(SDPBackend.MATH), counter:
                _spare_the_compiler(counter)
                encode_layers(backbone, scene, batched=False)
        except BackboneError:  # It passed the checks without the counter, which must not cost it its score.
            return None
    return counter.get_total_flops() or None


def measure_cost(backbone: Backbone, batch: Batch) -> Cost:
    """The cost of `backbone` per scene of `batch`. Call it within `frozen()`. Raises BackboneError."""
    modules = backbone.walk().modules
    sizes = {id(p): p.numel() for module in modules for p in module.parameters() if not is_lazy(p)}
    times_s = []
    for _ in range(2):  # The first pass at a new batch size pays for memory and for choosing kernels.
        start = time.perf_counter()
        encode_layers(backbone, batch, batched=True)
        times_s.append(time.perf_counter() - start)
    outside = backbone.pinned.outside_parameters if backbone.pinned else 0
    return Cost(
        parameters=sum(sizes.values(), outside) if modules else None,
        flops_per_scene=_flops(backbone, batch.take([0])) if sizes else None,
        seconds_per_scene=float(f"{min(times_s) / len(batch.iq):.3g}"),
    )


def treatment(backbone: Backbone, dataset: EMMADataset, told: Sequence[Context]) -> str:
    """In words, the rule by which frames reach the model, and which scenes are resampled."""
    wanted, facts = backbone.reader(told[0])[1], []
    if told[0].frames:
        ways = {"frames": "as frames", "spectrogram": "as a picture of the frames"}
        way = ways.get(wanted.layout if wanted else "", "as each bin's series in turn")
        facts.append(f"frames go in {way} ({FRAMES_RULE})")
    if wanted and (rate_hz := wanted.sample_rate):
        reasons = Counter(why_unchanged(rate_hz, context) for context in told)
        if dataset.wants_grids and callable(getattr(backbone.model, "encode_grid", None)):
            reasons = Counter({"encode_grid gets the whole scene": len(told)})
        for why, count in reasons.items():
            fate = f"pass as they are, since {why}" if why else f"are resampled to {rate_hz:,} Hz"
            facts.append(f"{count:,} of {len(told):,} scenes {fate}")
    return "; ".join(facts)


@dataclass(frozen=True)
class Trial:
    """The dataset to try a backbone on, in a form that can be sent to a worker."""

    release: Release | str
    dataset_id: str
    batch_size: int
    wants_grids: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        """A worker opens the release itself."""
        folder = str(open_data(self.release).folder.absolute())
        return Trial, (folder, self.dataset_id, self.batch_size, self.wants_grids)

    def behaviour(self, backbone: Backbone, threads: int, spots: bool) -> tuple[str, Widths]:
        """Check the backbone. Returns a hash of its output, with `spots` on spot checks too, and widths."""
        dataset = self._dataset()
        with backbone.frozen(threads):
            sample, widths, weights = run_checks(backbone, first_batch(backbone, dataset, _CHECKED_SCENES))
            spread = list(self._spot_checks(backbone, dataset, widths)) if spots else []
        shape = f"{dataset.entry.dtype}{dataset.entry.num_rx}"
        if self.wants_grids:
            shape += f" {sample.shape}"
        return hash_parts([sample.tobytes(), *spread, *weights.values(), shape]), widths

    def check_layers(self, backbone: Backbone, layers: Sequence[str]) -> None:
        """Hold other layers to what `behaviour` asks of the ranked one."""
        with backbone.frozen():
            refuse_guesses(backbone, first_batch(backbone, self._dataset(), _CHECKED_SCENES), layers)

    def cost(self, backbone: Backbone) -> Cost:
        with backbone.frozen():
            return measure_cost(backbone, first_batch(backbone, self._dataset(), self.batch_size))

    def _dataset(self) -> EMMADataset:
        dataset = EMMADataset(self.release, self.dataset_id, "all")
        dataset.wants_grids = self.wants_grids
        return dataset

    def _spot_checks(self, backbone: Backbone, dataset: EMMADataset, widths: Widths) -> Iterator[bytes]:
        """The embeddings of some scenes of every shard, and of one for every context."""
        every_context = needed_contexts(backbone, dataset)
        rows, start = [], 0
        for shard in dataset.shards:
            count = min(1 if self.wants_grids else SPOT_CHECKS, shard.count)
            rows += [start + (2 * number + 1) * shard.count // (2 * count) for number in range(count)]
            start += shard.count
        if every_context:
            covered = {every_context[row] for row in rows}
            rows += {own: row for row, own in enumerate(every_context) if own not in covered}.values()
        picked = dataset.select(np.sort(rows))
        for start in range(0, len(picked), self.batch_size):
            view = picked.select(slice(start, start + self.batch_size))
            iq = torch.from_numpy(np.stack([view.iq(index) for index in range(len(view))]))
            told = every_context and [every_context[row] for row in view.rows]
            batch = Batch(iq, view.scene_ids.tolist(), told, self.wants_grids, dataset.shares_head)
            yield encode_layers(backbone, batch, batched=True, widths=widths)[0].tobytes()
