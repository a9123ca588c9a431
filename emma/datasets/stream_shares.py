"""Which part of a stream falls to this process: its rank, and the epoch that it is in."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed
from torch.utils.data import get_worker_info

from emma.hashing import derive_seed

_RANKS = _WORKERS = 256
_LOADERS = 1 << 32


def group_rank() -> tuple[int, int] | None:
    """This process's rank and the world size, if it has joined a process group or was forked from one."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def launched_rank() -> tuple[int, int] | None:
    """The rank and the world size that a launcher such as torchrun has put in the environment."""
    rank, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else None


@dataclass
class Place:
    """How far one process has come in a stream. Ranks keep in step, so one's place serves them all."""

    epoch: int = -1
    drawn: int = 0
    """How many scenes it has drawn in that epoch."""
    share: tuple[int, ...] = ()
    """Its worker's number, and the counts of workers, ranks and scenes in a batch. Empty if others drew."""


class EpochCounter:
    """Numbers the passes over a stream, from 0 on each rank.

    A DataLoader tells its dataset nothing of epochs, and its workers hold copies that may end with each
    pass. So the count lives in shared memory, where each worker notes its last epoch and its loader in one
    number. A worker writes only its own cell, so there is no lock for a killed one to keep.
    """

    def __init__(self) -> None:
        self._cells = torch.full((_RANKS, _WORKERS), -1).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A spawned worker gets the same memory, but `pickle` and `deepcopy` give a private copy.
        self._cells = state["_cells"].share_memory_()

    def latest(self, rank: int) -> int:
        """The last epoch that has begun on this `rank`, or -1."""
        return int(self._cells[rank % _RANKS].max()) // _LOADERS

    def forget(self) -> None:
        self._cells.fill_(-1)

    def begin(self, rank: int, earliest: int = 0) -> int:
        """The epoch that another worker of this one's loader has begun, or else the next on this `rank`."""
        worker = get_worker_info()
        # A loader draws one seed when it starts its workers, and adds each one's id to it.
        loader = (
            derive_seed("loader", worker.seed - worker.id, worker.num_workers) % _LOADERS if worker else 0
        )
        cells, own = self._cells[rank % _RANKS], worker.id % _WORKERS if worker else 0
        noted = cells.tolist()
        epoch, begun_by = divmod(max(noted), _LOADERS)
        if begun_by != loader or noted[own] // _LOADERS == epoch:
            epoch += 1
        epoch = max(epoch, earliest)
        cells[own] = epoch * _LOADERS + loader
        return int(epoch)
