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

from emma.datasets.generation import blank_entry, check_drift, log_cautions
from emma.datasets.generator import Scene, SceneGenerator, load_generator
from emma.datasets.recipes import built_ins, load_recipe, require_versions_named
from emma.datasets.shards import LabelExtractor
from emma.datasets.sites import load_pack
from emma.errors import RecipeError, UsageError, suggest
from emma.files import StrPath
from emma.hashing import derive_seed
from emma.primitives import Split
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

Recipes = StrPath | DatasetRecipe | Sequence[StrPath | DatasetRecipe]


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
    """Scenes without end, each from one of `recipes`, which are as likely as each other.

    A suite stands for its recipes that have sites. A scene depends only on the recipes, the `seed` and its
    position in the stream, which begins at `start`. It is never one of a release, and never stands at a dev
    or holdout position. `leave_out` names kinds of site that do not occur.

    An item is float32 I/Q of shape (antennas, 2, samples), passed through `transform` if there is one. With
    `labels` or `context`, it is a pair of that and a dict, which also has the scene's `position`. `labels`
    adds every label of the recipes, with NaN or "" where a scene has none, and `environment`. `context` adds
    `sample_rate_hz`, `carrier_hz` and `positions_wavelengths`.

    The `rank` of `world_size` processes and their DataLoader workers take turns, `batch_size` scenes at a
    time; give the DataLoader the same size. Both default to those of `torch.distributed` when the scenes are
    drawn, or without a process group to the variables RANK and WORLD_SIZE.

    A suite such as `v0.4` mixes in wideband scenes and other radios, whose shapes differ; other recipes may
    with `mixed_shapes`. Each batch then has one shape, so a scene depends on `batch_size` too.

    Each pass over the stream is an epoch, and begins 10^12 positions after the one before. With
    `same_each_epoch`, as for validation, every pass begins at `start`. `state_dict` and `load_state_dict`
    carry a stream over a restart.
    """

    def __init__(
        self,
        recipes: Recipes = "v0.3",
        seed: int = 0,
        *,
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
        self.recipes, kinds = _for_training(
            _loaded_recipes(recipes), {leave_out} if isinstance(leave_out, str) else set(leave_out)
        )
        self.kinds = kinds
        """The kinds of site that occur, which a model declares as its `pretrained_on_sites`."""
        entries = [blank_entry(recipe) for recipe in self.recipes]
        shapes = [f"{entry.num_rx} x {entry.samples}" for entry in entries]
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

    @rank.setter
    def rank(self, rank: int) -> None:
        self._rank = _plain_int("rank", rank)

    @property
    def world_size(self) -> int:
        """How many ranks share the stream, as things stand."""
        return self._default_rank()[1] if self._world_size is None else self._world_size

    @world_size.setter
    def world_size(self, world_size: int) -> None:
        self._world_size = _plain_int("world_size", world_size)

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

    def _choices(self, first: int) -> Iterator[tuple[int, int]]:
        """Each position of the batch that begins at `first`, with the number of its recipe."""
        alike = self._alike[derive_seed("shape", self.seed, first) % len(self.recipes)]
        for position in range(first, first + self.batch_size):
            yield position, alike[derive_seed("stream", self.seed, position) % len(alike)]

    def _items(self, choices: Iterator[tuple[int, int]], place: Place) -> Iterator[Any]:
        generators = [load_generator(recipe.rfgen.generator, recipe.rfgen.commit) for recipe in self.recipes]
        while True:
            chunk = dict(islice(choices, _CHUNK_SCENES))
            made = self._make(chunk, generators)
            for position in chunk:
                place.drawn += 1
                yield self._item(position, *made.pop(position))

    def _make(self, chunk: dict[int, int], generators: list[SceneGenerator]) -> dict[int, tuple[int, Scene]]:
        """By position, the number of its recipe and its scene."""
        by_recipe: dict[int, list[int]] = {}
        for position, number in chunk.items():
            by_recipe.setdefault(number, []).append(position)
        made: dict[int, tuple[int, Scene]] = {}
        for number, own in by_recipe.items():
            seeds = [_FIRST_SEED + (self.seed << 64) + position for position in own]
            scenes = generators[number].scenes_in(self.recipes[number].rfgen, seeds, Split.TRAIN, {})
            made |= {position: (number, scene) for position, scene in zip(own, scenes, strict=True)}
        return made

    def _item(self, position: int, number: int, scene: Scene) -> Any:
        iq = torch.from_numpy(np.multiply(scene.iq, np.float32(1 / 32768), dtype=np.float32))
        sample = self.transform(iq) if self.transform else iq
        if not (self.labels or self.context):
            return sample
        about, facts = scene.metadata["scene"], dict[str, Any](position=position)
        if self.labels:
            cells = self._extractors[number].cells(scene.metadata)
            facts["environment"] = about.get("environment", "")
            for name, blank in self._blanks.items():
                facts[name] = blank if (cell := cells.get(LABEL_PREFIX + name)) is None else cell
        if self.context:
            facts |= {name: float(about.get(name, "nan")) for name in ("sample_rate_hz", "carrier_hz")}
            facts["positions_wavelengths"] = torch.tensor(self.recipes[number].rfgen.array.positions())
        return sample, facts


def _plain_int(name: str, value: int) -> int:
    """Python's own integer for NumPy's or torch's, which would overflow in a scene's seed."""
    try:
        return operator.index(value)
    except TypeError:
        raise UsageError(f"A stream's {name} is a whole number, not {value!r}.") from None


def _loaded_recipes(recipes: Recipes) -> list[DatasetRecipe]:
    names = recipes if isinstance(recipes, Sequence) and not isinstance(recipes, str) else [recipes]
    suites, listed = built_ins()[1], []
    for name in names:
        if isinstance(name, str) and name in suites:
            listed += [recipe for recipe in map(load_recipe, suites[name]) if recipe.rfgen.sites]
        else:
            require_versions_named([name])
            listed.append(load_recipe(name))
    if not listed:
        raise UsageError("A stream needs at least one recipe, or a suite with sites such as v0.3.")
    return listed


def _for_training(recipes: list[DatasetRecipe], left_out: set[str]) -> tuple[list[DatasetRecipe], list[str]]:
    """Copies of `recipes` that keep off dev's positions and the `left_out` kinds, and the kinds that stay."""
    kinds = {pin.hash: load_pack(pin).header.kind for recipe in recipes for pin in recipe.rfgen.sites}
    for kind in sorted(left_out - set(kinds.values())):
        raise UsageError(f"These recipes have no kind of site '{kind}'. {suggest(kind, set(kinds.values()))}")
    copies = []
    for recipe in recipes:
        rfgen = recipe.rfgen
        check_drift(rfgen)
        sites = [pin for pin in rfgen.sites if kinds[pin.hash] not in left_out]
        if rfgen.sites and not sites:
            raise UsageError(f"Leaving out {', '.join(sorted(left_out))} leaves {recipe.dataset_id} no site.")
        config = load_generator(rfgen.generator, rfgen.commit).for_pretraining(rfgen.config)
        copies.append(
            recipe.model_copy(update={"rfgen": rfgen.model_copy(update={"sites": sites, "config": config})})
        )
    return copies, sorted(set(kinds.values()) - left_out)
