"""Each rank and each epoch of a stream gets new scenes."""

import copy
import json
import multiprocessing
import pickle
import sys
from collections import Counter
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.data import DataLoader, get_worker_info

from emma.datasets import SceneStream, dump_recipe
from emma.errors import UsageError
from support import shell, small_recipe, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
EPOCH = 10**12


@pytest.fixture(autouse=True)
def few_scenes_ahead(monkeypatch):
    monkeypatch.setattr("emma.datasets.stream._CHUNK_SCENES", 2)


@pytest.fixture(scope="module")
def stream():
    recipe = small_recipe()
    return lambda **settings: SceneStream(recipe, labels=True, **{"batch_size": 2} | settings)


def positions(loader, batches=2):
    return [position for _, facts in islice(loader, batches) for position in facts["position"].tolist()]


@contextmanager
def process_group(rank):
    distributed.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
    try:
        yield
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("workers", "start_method", "is_persistent"),
    [
        (0, None, False),
        (3, "fork", False),
        (2, "fork", True),
        (2, "forkserver", False),
        (2, "forkserver", True),
    ],
)
def test_a_stream_built_before_the_group_gives_its_rank_new_scenes_each_epoch(
    stream, workers, start_method, is_persistent
):
    # Such workers get a pickled stream and no process group, as under `spawn`, but import torch only once.
    multiprocessing.set_forkserver_preload(["emma.datasets.stream", "emma_scenes.r1.scene"])
    loader = DataLoader(
        stream(),
        2,
        num_workers=workers,
        multiprocessing_context=start_method,
        persistent_workers=is_persistent,
    )
    with process_group(rank=1):
        for epoch in range(2):
            torch.manual_seed(0)  # So that the workers' seeds do not tell the epochs apart.
            assert positions(loader) == [epoch * EPOCH + position for position in (2, 3, 6, 7)]


def test_epochs_count_on_when_the_number_of_workers_changes(stream):
    shared = stream()
    for epoch, workers in enumerate((0, 2, 0, 3, 2)):
        assert positions(DataLoader(shared, 2, num_workers=workers), 3) == [
            epoch * EPOCH + n for n in range(6)
        ]


def test_ranks_that_are_forked_from_one_stream_count_their_own_epochs(stream):
    loader = DataLoader(stream(), 2)

    def other_rank():
        with process_group(rank=0):
            write("other.txt", str([positions(loader, 1) for _ in range(2)]))

    process = multiprocessing.get_context("fork").Process(target=other_rank)
    process.start()
    process.join()
    assert Path("other.txt").read_text() == str([[0, 1], [EPOCH, EPOCH + 1]])
    with process_group(rank=1):
        assert positions(loader, 1) == [2, 3]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda stream: pickle.loads(pickle.dumps(stream))])
def test_a_copy_goes_on_from_the_epochs_of_its_original(stream, duplicate):
    iter(original := stream())
    loader = DataLoader(duplicate(original), 2, num_workers=1)
    assert [positions(loader, 1)[0] for _ in range(2)] == [EPOCH, 2 * EPOCH]


def test_without_a_group_the_launchers_variables_give_the_rank(stream, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert positions(DataLoader(stream(), 2)) == [4, 5, 10, 11]
    assert positions(DataLoader(stream(rank=0, world_size=1), 2)) == [0, 1, 2, 3]
    with process_group(rank=0):
        assert positions(DataLoader(stream(), 2)) == [0, 1, 4, 5]


def test_a_rank_that_the_group_lacks_is_refused_when_the_scenes_are_drawn(stream):
    early = stream(rank=2)
    with process_group(rank=0), pytest.raises(UsageError, match="rank 2 is not among those of 2"):
        iter(early)


def test_resuming_after_two_epochs_repeats_no_scene_and_can_replay_one(stream):
    def two_epochs(**settings):
        loader = DataLoader(stream(**settings), 2)
        return torch.stack([torch.cat([iq for iq, _ in islice(loader, 2)]) for _ in range(2)])

    before = two_epochs()
    assert len(torch.cat([before, two_epochs(start=8)]).flatten(0, 1).unique(dim=0)) == 16
    assert torch.equal(two_epochs(start=EPOCH)[0], before[1])
    assert torch.equal(two_epochs(same_each_epoch=True), before[[0, 0]])


@pytest.mark.parametrize("whole", [np.int64, np.uint8, torch.tensor])
def test_the_integers_of_numpy_and_torch_give_the_scenes_of_pythons(stream, whole):
    settings = {"seed": 3, "start": 250, "batch_size": 9, "rank": 1, "world_size": 2}
    iq, facts = next(iter(stream(**{name: whole(value) for name, value in settings.items()})))
    assert facts["position"] == 259 and torch.equal(iq, next(iter(stream(**settings)))[0])


@pytest.mark.skipif(not find_spec("lightning"), reason="Lightning is not installed")
def test_under_lightning_with_two_ranks_two_workers_and_two_epochs_no_scene_comes_twice():
    write("recipe.yaml", dump_recipe(small_recipe()))
    job = Path(__file__).with_name("lightning_job.py")
    shell([sys.executable, job], env={"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}, timeout=300)
    rows = [line.split() for rank in (0, 1) for line in Path(f"rank{rank}.txt").read_text().splitlines()]
    assert Counter(rank + epoch for rank, epoch, _ in rows) == {"00": 16, "01": 16, "10": 16, "11": 16}
    assert len({digest for _, _, digest in rows}) == 64


@pytest.mark.parametrize("drawn", [0, 3, 4])
def test_a_stream_that_is_built_again_goes_on_where_its_state_was_taken(stream, drawn):
    first, second = stream(), stream()
    list(islice(first, 1))
    list(islice(first, drawn))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert second.state_dict() == first.state_dict()
    assert [facts["position"] for _, facts in islice(second, 3)] == [EPOCH + drawn + n for n in range(3)]
    assert next(iter(second))[1]["position"] == 2 * EPOCH


@pytest.mark.parametrize(("before", "after"), [(2, 2), (0, 2), (2, 0)])
def test_a_state_that_cannot_say_how_far_each_worker_came_resumes_at_the_next_epoch(stream, before, after):
    first, second = stream(), stream()
    positions(DataLoader(first, 2, num_workers=before))
    second.load_state_dict(first.state_dict())
    loader = DataLoader(second, 2, num_workers=after)
    assert positions(loader) + positions(loader) == [epoch * EPOCH + n for epoch in (1, 2) for n in range(4)]


def test_workers_that_are_given_their_own_states_go_on_exactly(stream):
    """As torchdata's StatefulDataLoader does it: in each worker, before the pass."""

    def with_state(items):
        return [facts["position"] for _, facts in items], get_worker_info().dataset.state_dict()

    def load(worker):
        get_worker_info().dataset.load_state_dict(states[worker])

    states = [state for _, state in islice(DataLoader(stream(), 2, num_workers=2, collate_fn=with_state), 2)]
    second = stream()
    assert positions(DataLoader(second, 2, num_workers=2, worker_init_fn=load)) == [4, 5, 6, 7]
    assert positions(DataLoader(second, 2, num_workers=2))[0] == EPOCH


def test_the_state_of_another_stream_is_refused(stream):
    with pytest.raises(UsageError, match="seed=1"):
        stream().load_state_dict(stream(seed=1).state_dict())
