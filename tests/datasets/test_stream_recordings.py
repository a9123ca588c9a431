"""Recordings in a stream, alone and beside generated scenes."""

import pickle
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from air_makers import use_tables, write_makers
from emma.datasets import EMMADataset, Release, SceneStream, get_catalog, import_captures
from emma.errors import RecipeError, UsageError
from support import small_recipe, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def pool(name, numbers, shape=(1, 8), **options):
    """A release in the folder `name`, in which each scene holds its number throughout."""
    np.save(f"{name}.npy", np.multiply.outer(np.array(numbers, "c8"), np.ones(shape, "c8")))
    import_captures(f"{name}.npy", name, unlabelled=True, **options)
    return name


def numbers(items, count):
    return [int(value) for item in islice(items, count) for value in item[..., 0, 0, 0].reshape(-1)]


def test_a_release_gives_all_its_scenes_and_then_again_in_another_order():
    stream = SceneStream(pool("roof", range(1, 31)))
    rounds = np.reshape(numbers(stream, 60) + numbers(stream, 30), (3, 30))
    assert (np.sort(rounds) == np.arange(1, 31)).all() and len(np.unique(rounds, axis=0)) == 3
    assert numbers(SceneStream("roof", seed=1), 30) != rounds[0].tolist()


def test_shares_are_kept_and_a_small_release_repeats_evenly():
    releases = [pool("small", range(1, 11)), Release.open(pool("large", range(11, 761)))]
    counts = Counter(numbers(SceneStream(releases, shares=[0.25, 0.75]), 1000))
    assert counts == dict.fromkeys(range(1, 11), 25) | dict.fromkeys(range(11, 761), 1)


def test_workers_ranks_and_a_restart_divide_one_sequence_of_mixed_shapes():
    releases = [pool("short", range(1, 101)), pool("long", range(101, 201), (1, 16)), pool("more", [201])]
    settings = {"shares": [10, 10, 1], "batch_size": 3, "mixed_shapes": True}

    def batches(stream, count, workers=0):
        return np.reshape(numbers(DataLoader(stream, 3, num_workers=workers), count), (count, 3))

    whole = batches(first := SceneStream(releases, **settings), 20)
    assert len(np.unique(whole[whole < 201])) == np.sum(whole < 201) > 45
    other_rank = SceneStream(releases, rank=1, world_size=2, **settings)
    assert (batches(pickle.loads(pickle.dumps(other_rank)), 10, workers=2) == whole[1::2]).all()
    (second := SceneStream(releases, **settings)).load_state_dict(first.state_dict())
    later = batches(SceneStream(releases, start=54, **settings), 4)
    assert (later[:2] == whole[18:]).all() and (later[2:] == batches(second, 2)).all()


def test_recorded_and_generated_scenes_share_a_batch_and_the_declaration():
    recipe = small_recipe(samples=256)
    np.save("roof.npy", np.full((5, 4, 256), 7, "c8"))
    import_captures(
        write("index.csv", "path,sample_rate\nroof.npy,1e6\n"), "x/y", unlabelled=True, name="roof"
    )
    stream = SceneStream([Path("x/y").absolute(), recipe], shares=[3, 1], labels=True, context=True)
    iq, facts = next(iter(DataLoader(stream, 64)))
    is_recorded = iq[:, 0, 0, 0] == 7
    assert 38 < is_recorded.sum() < 58 and stream.sources == ["generator", "other: roof"]
    assert torch.equal(facts["aoa_deg"].isnan(), is_recorded)
    assert torch.equal(facts["sample_rate_hz"] == 1e6, is_recorded)
    assert torch.equal(facts["positions_wavelengths"].isnan().all(dim=(1, 2)), is_recorded)


def test_frames_are_complex_and_share_no_batch_with_iq_of_their_size():
    releases = [pool("logs", [1], (1, 2, 4), axes="scene,antenna,frame,bin"), pool("roof", [2])]
    with pytest.raises(RecipeError, match="1 x 2 x 4 and 1 x 8"):
        SceneStream(releases)
    loader = DataLoader(SceneStream(releases, batch_size=2, mixed_shapes=True), 2)
    found = {(batch.dtype, *batch.shape) for batch in islice(loader, 20)}
    assert found == {(torch.complex64, 2, 1, 2, 4), (torch.float32, 2, 1, 2, 8)}


def test_a_labelled_release_gives_its_train_scenes_without_labels(monkeypatch):
    write_makers()
    use_tables(monkeypatch.setattr, "tables")
    release = get_catalog("uwb-path", "air", "makers")
    train = EMMADataset(release, split="train")
    stream = SceneStream("air", labels=True)
    items = list(islice(stream, 3 * len(train)))
    assert {iq.numpy().tobytes() for iq, _ in items} == {iq.numpy().tobytes() for iq, _ in train}
    assert items[0][1] == {"position": 0, "environment": ""} and stream.sources == ["uwb-path"]


def test_what_a_stream_cannot_take_is_refused(finished_chain):
    pool("roof", [1])
    import_captures(write("index.csv", "path,split\nroof.npy,dev\n"), "scored", unlabelled=True)
    for origin, cause in {"scored": "only dev scenes", finished_chain / "data": "was generated"}.items():
        with pytest.raises(UsageError, match=cause):
            SceneStream([origin, "roof"])
    for shares in ([1, 1], [0], [float("nan")], 1, {"roof": 1}):
        with pytest.raises(UsageError, match="shares needs a number above 0 for each of the 1"):
            SceneStream("roof", shares=shares)
