"""How the keys `stored heads-1` and `stored heads-2` of `golden.json` are measured.

Run as a program from `tests/`, with that folder and the source of commit a0a7240 on PYTHONPATH, this made
`stored_embeddings.npz` and printed those keys. So it imports only from paths which that commit has.
"""

import json
import tempfile

import numpy as np
import torch

from emma.datasets import EMMADataset, generate
from emma.harness import evaluate, load_backbone
from emma.readout.fitting import Examples, fit_head
from emma.readout.recipes import fitting_recipe
from leaks import NOISE_DIMENSIONS, Leak, keys_of
from stored_embeddings import FILE, Stored, recipes

DENSE = ["E-LOC-AOA", "E-LOC-LOS", "E-ID-DRONE", "E-ID-FP", "E-ID-AMC", "E-CH-BEAM"]
TEXT = ["E-S2T-CAP", "E-S2T-QA"]


def dense_figures(release, key):
    result = evaluate(Stored(), release, [key], secondary=False, cache=False).manifest.scores.results[key]
    return {"score": result.score, "normalized": result.normalized}


def text_figures(release, key, fitting):
    """Of one head, as these are slow to fit. The loss shows a change that leaves the words as they are.

    Under `heads-2` the scene's facts are leaked beside the stored features. `heads-1` gets a few scenes.
    """
    task, stored, leak = (
        release.task(key).changed(recipe=fitting_recipe(fitting)),
        Stored(),
        Leak(release, key),
    )
    train, dev = (EMMADataset(release, task.plan.dataset_id, split) for split in ("train", "dev"))

    def features(scenes):
        own = np.stack([stored.row(scene) for scene in keys_of(scenes)])
        return np.hstack([own, leak.rows(scenes)[:, NOISE_DIMENSIONS:]]) if fitting == "heads-2" else own

    fitted, scored = (
        Examples.of(features(scenes), task.targets(scenes), task.prompts(scenes))
        for scenes in (train if fitting == "heads-2" else train.select(slice(8)), dev)
    )
    head = fit_head(task, fitted, None, 0)
    said = task.cells(head.predict(features(dev), task.prompts(dev)))
    return {
        "score": task.score(said, task.references(dev)),
        "loss": float(head.loss(head.scale(scored.inputs), scored.targets, scored.prompts, None).mean()),
    }


def store_embeddings(release):
    """`classical`'s features, standardized. All but modulation keep their first principal components only."""
    model, arrays = load_backbone("classical").model, {}
    for name in release.manifest.recipes:
        scenes = EMMADataset(release, name, "all")
        rows = torch.stack([model.encode(iq) for iq, _ in scenes]).double().numpy()
        rows = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-9)
        if "AMC" not in name:
            rows = rows @ np.linalg.svd(rows, full_matrices=False)[2][: 16 if "S2T" in name else 48].T
        arrays |= {name: rows.astype(np.float16), f"{name} keys": keys_of(scenes)}
    np.savez_compressed(FILE, **arrays)


if __name__ == "__main__":
    figures = {}
    for fitting in ("heads-1", "heads-2"):
        with tempfile.TemporaryDirectory() as folder:
            release = generate(recipes(fitting), folder)
            if not FILE.exists():
                store_embeddings(release)
            figures[f"stored {fitting}"] = {key: dense_figures(release, key) for key in DENSE} | {
                key: text_figures(release, key, fitting) for key in TEXT
            }
    print(json.dumps(figures, indent=2))
