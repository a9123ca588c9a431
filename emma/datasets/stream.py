"""An endless stream of scenes for pretraining, and the share of it that falls to each process."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from emma.datasets.dataset import EMMADataset, contexts
from emma.datasets.generation import blank_entry, log_cautions
from emma.datasets.generator import SceneGenerator, load_generator
from emma.datasets.mixing import Origin, deal, declared_name, for_training, shuffled, weighted_datasets
from emma.datasets.recipes import built_ins
from emma.datasets.shards import LabelExtractor
from emma.errors import RecipeError, UsageError
from emma.hashing import derive_seed
from emma.metrics.base import Array
from emma.primitives import Split
from emma.schemas.pretraining import GENERATOR
from emma.schemas.recipe import DatasetRecipe
from emma.schemas.release import LABEL_PREFIX
from emma.targets import TARGETS

_RANKS = _WORKERS = 256
_LOADERS = 1 << 32
_FIRST_SEED = 2**256
"""The seeds of every split and holdout lie below this one."""
_EPOCH_SCENES = 10**12
"""How far apart two epochs begin. Workers read ahead, so none can know where the last epoch was cut."""
_CHUNK_SCENES = 64
"""How many are made at once. A generator is faster on several scenes of one recipe."""

Choice = tuple[int, int, int]
"""A position, the number of its dataset, and how many scenes that dataset has given in the epoch."""
Made = tuple[Array, dict[str, Any]]
"""A scene's samples and metadata."""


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


class SceneStream(IterableDataset[Any]):
    """Scenes without end, from `recipes` and from the releases of recordings that are listed among them.

    A suite stands for its recipes that have sites, and a release for its train splits without their labels.
    All these datasets are as likely as each other, unless `shares` has a number for each listed item, which
    its datasets divide evenly. A recorded dataset gives all its scenes, and then again in another order.

    A scene depends only on those arguments, the `seed` and its position in the stream, which begins at
    `start`. A generated one is never one of a release, and never stands at a dev or holdout position.
    `leave_out` names kinds of site that do not occur.

    An item is float32 I/Q of shape (antennas, 2, samples), or complex64 frames of shape (antennas, frames,
    bins), passed through `transform` if there is one. With `labels` or `context`, it is a pair of that and a
    dict, which also has the scene's `position`. `labels` adds every label of the recipes, with NaN or ""
    where a scene has none, and `environment`. `context` adds `sample_rate_hz`, `carrier_hz` and
    `positions_wavelengths`, with NaN where they are unknown.

    The `rank` of `world_size` processes and their DataLoader workers take turns, `batch_size` scenes at a
    time; give the DataLoader the same size. Both default to those of `torch.distributed` when the scenes are
    drawn, or without a process group to the variables RANK and WORLD_SIZE.

    A suite such as `v0.4` mixes in wideband scenes and other radios, whose shapes differ; other datasets may
    with `mixed_shapes`. Each batch then has one shape, so a scene depends on `batch_size` too.

    Each pass over the stream is an epoch, and begins 10^12 positions after the one before. With
    `same_each_epoch`, as for validation, every pass begins at `start`. `state_dict` and `load_state_dict`
    carry a stream over a restart.
    """

    def __init__(
        self,
        recipes: Origin | Sequence[Origin] = "v0.3",
        seed: int = 0,
        *,
        shares: Sequence[float] | None = None,
        start: int = 0,
        leave_out: str | Iterable[str] = (),
        labels: bool = False,
        context: bool = False,
        transform: Callable[[torch.Tensor], Any] | None = None,
        batch_size: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        same_each_epoch: bool = False,
        mixed_shapes: bool = False,
    ) -> None:
        self.seed, self.start = _plain_int("seed", seed), _plain_int("start", start)
        self.batch_size = _plain_int("batch_size", batch_size)
        if not (0 <= self.seed < 2**64 and 0 <= self.start < 2**63 and self.batch_size >= 1):
            raise UsageError(
                "A stream's seed and start are 64-bit numbers from 0 up, and its batch_size at least 1."
            )
        self._rank = None if rank is None else _plain_int("rank", rank)
        self._world_size = None if world_size is None else _plain_int("world_size", world_size)
        self._group = group_rank()
        if rank is not None and world_size is not None:
            self._check_rank()
        self._epochs = None if same_each_epoch else EpochCounter()
        self._place = Place()
        self._resumed: Place | None = None
        self.labels, self.context, self.transform = labels, context, transform
        datasets, self._weights = weighted_datasets(recipes, shares)
        self._recorded = [own for own in datasets if isinstance(own, EMMADataset)]
        self._contexts = {own: contexts(own) for own in self._recorded if context}
        self._is_dealt = bool(self._recorded) or shares is not None
        self.recipes, kinds = for_training(
            [own for own in datasets if isinstance(own, DatasetRecipe)],
            {leave_out} if isinstance(leave_out, str) else set(leave_out),
        )
        self.kinds = kinds
        """The kinds of site that occur, which a model declares as its `pretrained_on_sites`."""
        names = sorted({declared_name(own.entry) for own in self._recorded})
        self.sources = [GENERATOR, *names] if self.recipes else names
        """What a model that trains on the stream declares as its `pretrained_on`."""
        entries = [blank_entry(recipe) for recipe in self.recipes]
        self._entries = entries + [own.entry for own in self._recorded]
        shapes = [
            f"{own.num_rx} x {f'{own.frames.frames} x {own.frames.bins}' if own.frames else own.samples}"
            for own in self._entries
        ]
        is_suite = isinstance(recipes, str) and recipes in built_ins()[1]
        if len(set(shapes)) > 1 and not (mixed_shapes or is_suite):
            raise RecipeError(
                f"Scenes of {' and '.join(sorted(set(shapes)))} samples cannot share a batch or a stream. "
                "With mixed_shapes=True and the DataLoader's batch_size, each batch has one shape."
            )
        self._alike = [[number for number, other in enumerate(shapes) if other == shape] for shape in shapes]
        for recipe in self.recipes:
            log_cautions(recipe)
        self._extractors = [LabelExtractor.for_entry(entry) for entry in entries]
        self._blanks = {
            name: TARGETS[entry.label_type(name) or "class"].blank
            for entry in entries
            for name in entry.labels
        }

    @property
    def rank(self) -> int:
        """Whose share this process gets, as things stand."""
        return self._default_rank()[0] if self._rank is None else self._rank

    @property
    def world_size(self) -> int:
        """How many ranks share the stream, as things stand."""
        return self._default_rank()[1] if self._world_size is None else self._world_size

    def _default_rank(self) -> tuple[int, int]:
        return group_rank() or self._group or launched_rank() or (0, 1)

    def _check_rank(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise UsageError(f"The rank {self.rank} is not among those of {self.world_size} processes.")

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it takes along the rank of the process that starts it.
        return vars(self) | {"_group": group_rank() or self._group}

    def __iter__(self) -> Iterator[Any]:
        # Not a generator: a worker must count the epoch even if it is asked for no scene.
        self._check_rank()
        worker, rank, world_size = get_worker_info(), self.rank, self.world_size
        turn, turns = (worker.id, worker.num_workers) if worker else (0, 1)
        place = self._begin(rank, (turn, turns, world_size, self.batch_size))
        batches, within = divmod(place.drawn, self.batch_size)
        start, step = self.start + place.epoch * _EPOCH_SCENES, turns * world_size * self.batch_size
        firsts = count(start + (turn * world_size + rank) * self.batch_size + batches * step, step)
        choices = (choice for first in firsts for choice in self._choices(first))
        return self._items(islice(choices, within, None), place)

    def _begin(self, rank: int, share: tuple[int, ...]) -> Place:
        """A loaded state goes on within its epoch if the work is shared out as before, or else after it."""
        resumed, self._resumed = self._resumed or Place(), None
        is_alike = resumed.share == share
        earliest = resumed.epoch if is_alike else resumed.epoch + 1
        epoch = self._epochs.begin(rank, earliest) if self._epochs else 0
        self._place = Place(epoch, resumed.drawn if is_alike and epoch == resumed.epoch else 0, share)
        return self._place

    def state_dict(self) -> dict[str, Any]:
        """Where the stream stands, in plain values for a checkpoint."""
        place = self._resumed or self._place
        if self._epochs and not get_worker_info() and self._epochs.latest(self.rank) > place.epoch:
            place = Place(self._epochs.latest(self.rank))  # Only the workers know how far they have come.
        return {"seed": self.seed, "start": self.start, **asdict(place)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a `state_dict`, so that no scene from before it comes again."""
        if (state["seed"], state["start"]) != (self.seed, self.start):
            raise UsageError(
                f"This state is of a stream with seed={state['seed']} and start={state['start']}. "
                "Build the stream with those to resume it."
            )
        self._resumed = Place(state["epoch"], state["drawn"], tuple(state["share"]))
        if self._epochs and not get_worker_info():
            self._epochs.forget()

    def _choices(self, first: int) -> Iterator[Choice]:
        """Those of the batch that begins at the position `first`. Its shape is chosen before its datasets."""
        positions = range(first, first + self.batch_size)
        if not self._is_dealt:
            alike = self._alike[derive_seed("shape", self.seed, first) % len(self.recipes)]
            return ((own, alike[derive_seed("stream", self.seed, own) % len(alike)], 0) for own in positions)
        epoch, within = divmod(first, _EPOCH_SCENES)
        batch, offset = divmod(within, self.batch_size)
        by_shape = np.bincount([alike[0] for alike in self._alike], self._weights)
        shape, batches = deal(batch, by_shape, "shape", self.seed, epoch)
        weights = self._weights * [alike[0] == shape for alike in self._alike]
        turns = enumerate(positions, batches * self.batch_size + offset)
        return ((position, *deal(turn, weights, shape, self.seed, epoch)) for turn, position in turns)

    def _items(self, choices: Iterator[Choice], place: Place) -> Iterator[Any]:
        generators = [load_generator(recipe.rfgen.generator, recipe.rfgen.commit) for recipe in self.recipes]
        while True:
            chunk = list(islice(choices, _CHUNK_SCENES))
            made = self._make(chunk, generators)
            for position, number, turn in chunk:
                place.drawn += 1
                scene = made.pop(position) if position in made else self._read(position, number, turn)
                yield self._item(position, number, *scene)

    def _make(self, chunk: list[Choice], generators: list[SceneGenerator]) -> dict[int, Made]:
        """By position, the scenes of a `chunk` that are generated."""
        made: dict[int, Made] = {}
        for number, (recipe, generator) in enumerate(zip(self.recipes, generators, strict=True)):
            own = [position for position, chosen, _ in chunk if chosen == number]
            seeds = [_FIRST_SEED + (self.seed << 64) + position for position in own]
            scenes = generator.scenes_in(recipe.rfgen, seeds, Split.TRAIN, {}) if own else ()
            for position, scene in zip(own, scenes, strict=True):
                made[position] = np.multiply(scene.iq, 1 / 32768, dtype=np.float32), scene.metadata
        return made

    def _read(self, position: int, number: int, turn: int) -> Made:
        dataset = self._recorded[number - len(self.recipes)]
        rounds, place = divmod(turn, len(dataset))
        row = int(shuffled(len(dataset), "rows", number, self.seed, position // _EPOCH_SCENES, rounds)[place])
        values = dataset.frames(row) if dataset.entry.frames else dataset.iq(row)
        return values, {"scene": self._contexts[dataset][row] if self.context else {}}

    def _item(self, position: int, number: int, values: Array, metadata: dict[str, Any]) -> Any:
        iq, entry = torch.from_numpy(values), self._entries[number]
        sample = self.transform(iq) if self.transform else iq
        if not (self.labels or self.context):
            return sample
        about, facts = metadata["scene"], dict[str, Any](position=position)
        if self.labels:
            cells = self._extractors[number].cells(metadata) if entry.recipe else {}
            facts["environment"] = about.get("environment", "")
            for name, blank in self._blanks.items():
                facts[name] = blank if (cell := cells.get(LABEL_PREFIX + name)) is None else cell
        if self.context:
            for name in ("sample_rate_hz", "carrier_hz"):
                facts[name] = np.nan if about.get(name) is None else float(about[name])
            places = entry.array.positions() if entry.array else [(np.nan, np.nan, np.nan)] * entry.num_rx
            facts["positions_wavelengths"] = torch.tensor(places)
        return sample, facts


def _plain_int(name: str, value: int) -> int:
    """Python's own integer for NumPy's or torch's, which would overflow in a scene's seed."""
    try:
        return operator.index(value)
    except TypeError:
        raise UsageError(f"A stream's {name} is a whole number, not {value!r}.") from None
