"""Loading the bundles that a manifest names, with every fault collected."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emma.datasets.release import Release
from emma.errors import HoldoutAccessError, InvalidInputError, TaskNotReleased, UsageError
from emma.primitives import Split
from emma.schemas.run import PredictionBundle, Regime
from emma.scoring.bundles import (
    MAX_FILE_BYTES,
    Faults,
    Predictions,
    as_declared,
    parse,
    read_bytes,
    size_limit,
)
from emma.scoring.frame import ScoredScenes

TOLERANCE = 1e-6
"""The relative difference within which a recomputed score agrees with a recorded one."""


@dataclass(frozen=True)
class LoadedBundle:
    """A manifest's record of a bundle, with its file's bytes and the predictions in them."""

    bundle: PredictionBundle
    data: bytes
    frame: ScoredScenes
    predictions: Predictions


def pick_release(releases: Sequence[Release], split: Split, content_hash: str) -> Release:
    """The release that holds the split: by preference the one with this hash, and a vault before a pack."""
    ordered = sorted(releases, key=lambda release: (release.content_hash != content_hash, release.is_blind))
    for release in ordered:
        if any(own is split for _, own in release.splits):
            return release
    if split is Split.HOLDOUT:
        raise HoldoutAccessError(
            "These predictions are on the holdout: pass the blind pack or the vault as --data."
        )
    raise InvalidInputError(f"{ordered[0].folder} has no {split} scenes.")


def load(
    bundles: Iterable[PredictionBundle],
    folder: Path | None,
    release: Release,
    real: Sequence[Release] | None,
    faults: Faults,
    regime: Regime | None = None,
) -> list[LoadedBundle]:
    """Read bundles and check them against a release. Call `faults.raise_any` before using the result.

    With `real` None, a counterpart's bundle has only its hash checked, and is not returned. Each file must be
    of the manifest's `regime`. Without one it may be of any, but must have every fold, so that its scores can
    be set beside any other's.
    """
    loaded, counterparts = [], {item.content_hash: item for item in reversed(real or ())}
    for bundle in bundles:
        counterpart = counterparts.get(bundle.real_release_hash or "")
        if bundle.real_release_hash and counterpart is None:
            if real is not None:
                raise UsageError(
                    f"{bundle.task_id} was also scored on the real release {bundle.real_release_hash}; "
                    "pass it with --real."
                )
            read_bytes(bundle, folder, MAX_FILE_BYTES, faults)
            continue
        try:
            frame = ScoredScenes.of(release, bundle.task_id, bundle.split, bundle.axis, counterpart)
        except (InvalidInputError, TaskNotReleased) as error:
            if isinstance(error, TaskNotReleased) and not faults.altered:
                raise
            faults.add(str(error))
            continue
        if (data := read_bytes(bundle, folder, size_limit(frame), faults)) is None:
            continue
        frame, path = as_declared(frame, data), Path(folder or "") / bundle.rows
        if refusal := _refusal(frame, regime):
            faults.add(f"{path} {refusal}")
        elif predictions := parse(frame, data, path, faults):
            loaded.append(LoadedBundle(bundle, data, frame, predictions))
    return loaded


def _refusal(frame: ScoredScenes, regime: Regime | None) -> str | None:
    """Why a file with the coverage of `frame` cannot be taken. No label or group decides this."""
    own, missing = frame.coverage.regime, frame.coverage.missing_folds
    if regime not in (None, own):
        return f"is not a bundle of {regime} predictions, as its manifest says. Run `emma write` again."
    if own != "frozen" and (frame.split is Split.HOLDOUT or frame.is_real):
        return f"holds {own} predictions, which are scored on dev scenes only."
    if regime is None and missing:
        return f"is partial, so it cannot be set beside others: it lacks the folds {', '.join(missing)}."
    return None


def differences(recorded: Any, recomputed: Any, place: str = "") -> dict[str, tuple[Any, Any]]:
    """Where the JSON values `recorded` and `recomputed` disagree, numbers by more than `TOLERANCE`.

    Each entry is a (recorded, recomputed) pair under its dotted path, which starts with `place`.
    """
    if isinstance(recorded, list) and isinstance(recomputed, list):
        recorded, recomputed = dict(enumerate(recorded)), dict(enumerate(recomputed))
    if isinstance(recorded, dict) and isinstance(recomputed, dict):
        found: dict[str, tuple[Any, Any]] = {}
        for key in sorted(recorded.keys() | recomputed.keys()):
            found |= differences(recorded.get(key), recomputed.get(key), f"{place}.{key}".lstrip("."))
        return found
    if isinstance(recorded, int | float) and isinstance(recomputed, int | float):
        agree = math.isclose(recorded, recomputed, rel_tol=TOLERANCE, abs_tol=1e-12)
    else:
        agree = recorded == recomputed
    return {} if agree else {place: (recorded, recomputed)}
