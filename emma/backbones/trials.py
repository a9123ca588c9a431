"""A backbone tried on a few scenes of a dataset, before the rest are encoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from emma.backbones.backbone import Backbone
from emma.backbones.calls import Batch, Widths, encode_layers, takes_context
from emma.backbones.checks import first_batch, run_checks
from emma.backbones.cost import Cost, measure_cost
from emma.backbones.guesses import refuse_guesses
from emma.datasets.context import Context, contexts
from emma.datasets.dataset import EMMADataset
from emma.datasets.release import Release
from emma.hashing import hash_parts

_CHECKED_SCENES = 4
SPOT_CHECKS = 4
"""Scenes of each shard, evenly spread, that are encoded afresh before the cache is believed."""


def stored_contexts(backbone: Backbone, dataset: EMMADataset) -> list[Context] | None:
    """The context of every stored scene of the dataset's splits, if the backbone takes them."""
    if not takes_context(backbone):
        return None
    views = (EMMADataset(dataset.release, dataset.dataset_id, split) for split in dataset.splits)
    return [context for view in views for context in contexts(view)]


@dataclass(frozen=True)
class Trial:
    """The dataset to try a backbone on, in a form that can be sent to a worker."""

    release: Release
    dataset_id: str
    batch_size: int
    wants_grids: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        return _reopened, (
            str(self.release.folder.absolute()),
            self.dataset_id,
            self.batch_size,
            self.wants_grids,
        )

    def behaviour(self, backbone: Backbone, threads: int, spots: bool) -> tuple[str, Widths]:
        """Check the backbone. Returns a hash of its output, with `spots` on spot checks too, and widths."""
        dataset = self._dataset()
        with backbone.frozen(threads):
            sample, widths, weights = run_checks(backbone, first_batch(backbone, dataset, _CHECKED_SCENES))
            spread = list(self._spot_checks(backbone, dataset, widths)) if spots else []
        shape = f"{dataset.entry.dtype}{dataset.entry.num_rx}" + f" {sample.shape}" * self.wants_grids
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
        every_context = stored_contexts(backbone, dataset)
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


def _reopened(folder: str, dataset_id: str, batch_size: int, wants_grids: bool) -> Trial:
    return Trial(Release.open(folder), dataset_id, batch_size, wants_grids)
