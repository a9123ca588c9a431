"""Scores on stream scenes, for choosing between designs without a look at dev."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from benchmarks.evidence.store import FOLDER, V03_TASKS, release
from emma.datasets import SceneStream
from emma.harness.folds import task_folds
from emma.readout.fitting import Examples, fit_head
from emma.targets.words import bags_of_words
from emma.tasks.base import Task

FITTED, SCORED = 1536, 768
_SEED = 1
"""Not that of any training, so these scenes are new to every model."""

Scenes = tuple[torch.Tensor, dict[str, Any]]


@cache
def _tasks() -> dict[str, Task]:
    """The mini suite gives each task's classes and floor, and none of its scenes."""
    return {task: task_folds(release("mini-v0.3"), task)[0].task for task in V03_TASKS}


@cache
def scenes(recipe: str) -> Scenes:
    """Labelled scenes of `recipe`, with their context. They are made once, and kept on disk."""
    path = FOLDER / f"stream-{recipe}.pt"
    if not path.exists():
        stream = SceneStream(recipe, _SEED, labels=True, context=True)
        torch.save(default_collate(list(islice(stream, FITTED + SCORED))), path)
    return tuple(torch.load(path, mmap=True))


def batches(recipe: str) -> Iterator[Scenes]:
    """Up to 32 scenes at a time that share a context, with their `rows` in `scenes(recipe)`."""
    iq, about = scenes(recipe)
    for carrier_hz in about["carrier_hz"].unique():
        for rows in (about["carrier_hz"] == carrier_hz).nonzero()[:, 0].split(32):
            context = {
                name: about[name][rows[0]].tolist()
                for name in ("sample_rate_hz", "carrier_hz", "positions_wavelengths")
            }
            yield iq[rows], context | {"rows": rows}


def _normalized(task: Task, features: np.ndarray, about: dict[str, Any]) -> float:
    assert task.plan
    column = about[task.spec.label]
    labels = column.numpy() if isinstance(column, torch.Tensor) else np.array(column, object)
    prompts = bags_of_words(about[task.spec.prompt], task.prompt_words) if task.spec.prompt else None
    fitted, scored = (None, None) if prompts is None else np.split(prompts, [FITTED])
    examples = Examples.of(features[:FITTED], task.target.targets(task, labels[:FITTED]), fitted)
    decisions = fit_head(task, examples, None, 0).predict(features[FITTED:], scored)
    score = task.score(task.cells(decisions), labels[FITTED:])  # type: ignore[arg-type]
    return (score - task.plan.floor) / (task.plan.ceiling - task.plan.floor)


def stream_scores(
    encode: Callable[[torch.Tensor, dict[str, Any]], torch.Tensor], names: Iterable[str] = V03_TASKS
) -> dict[str, float]:
    """The normalized score of each task in `names` under `heads-2`, for the features that `encode` gives."""
    features, scores = {}, {}
    for name in names:
        task = _tasks()[name]
        assert task.plan
        if (recipe := task.plan.dataset_id) not in features:
            with torch.no_grad():
                rows, parts = zip(
                    *((about["rows"], encode(iq, about)) for iq, about in batches(recipe)), strict=True
                )
            features[recipe] = torch.cat(parts)[torch.cat(rows).argsort()].double().numpy()
        scores[str(name)] = _normalized(task, features[recipe], scenes(recipe)[1])
    return scores
