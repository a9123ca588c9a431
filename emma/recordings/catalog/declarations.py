"""Which of the catalogue's recordings a declaration of pretraining names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from emma.errors import UsageError
from emma.recordings.catalog import SUITES, datasets
from emma.recordings.catalog.sources import Git
from emma.schemas.pretraining import GENERATOR, NOTHING, Seen, joined
from emma.schemas.run import RunManifest
from emma.schemas.scores import TaskResult


def _spelled(text: str) -> str:
    """Such as `radioml-2018` for `RadioML_2018` or `radioml2018`."""
    return "-".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def _archives() -> dict[str, str]:
    """Each dataset's archive. One that names none has that of its repository or a fork, or else its name."""
    every = datasets()
    places = {name: own.source.name.split("/")[-1] for name, own in every.items() if type(own.source) is Git}
    shared = {place: every[name].archive for name, place in places.items() if every[name].archive}
    return {name: own.archive or shared.get(places.get(name, "")) or name for name, own in every.items()}


def as_catalogued(declared: Sequence[str] | None) -> list[str] | None:
    """`declared` in the catalogue's spelling. A near miss is refused, since it would mark no task."""
    if set(declared or ()) <= {GENERATOR, NOTHING}:
        return joined(declared)
    archives = _archives()
    known = {_spelled(name): name for name in (*SUITES, *archives, *archives.values())}
    names = joined(known.get(_spelled(text), text) for text in declared or ()) or []
    for text in names:
        if text in (*known.values(), GENERATOR) or text.lower().startswith("other:"):
            continue
        words, parts = _spelled(text), {_spelled(part) for part in re.split("[,;+]", text)}
        near = [name for name in (*SUITES, *archives) if f"-{_spelled(name)}-" in f"-{words}-"]
        near += [key for key in (*known, GENERATOR) if key in parts or key.startswith(f"{words}-")]
        if near := near or get_close_matches(words, [*SUITES, *archives, GENERATOR, NOTHING], 1, 0.75):
            raise UsageError(
                f"pretrained_on: '{text}' would be free text, and mark no task. If you mean "
                f"'{known.get(near[0], near[0])}', give that name by itself. Otherwise write 'other: {text}'."
            )
    return names


def seen_tasks(
    declared: Iterable[str] | None, runs: Iterable[RunManifest], results: Mapping[str, TaskResult]
) -> dict[str, Seen]:
    """Those of the `results` whose archive is `declared`, or whose labels one of the `runs` memorized."""
    memorized = {task for run in runs for task, test in run.memorization.items() if test.memorized}
    names = {own for name in declared or () for own in SUITES.get(name, [name])} - {GENERATOR, NOTHING}
    archives = _archives() if names else {}
    # The package that added a dataset to the catalogue need not be installed where it is scored.
    archives |= {
        own.catalogue_name: own.archive for own in results.values() if own.catalogue_name and own.archive
    }
    named = {archives.get(name, name) for name in names}
    seen: dict[str, Seen] = {}
    for key, result in results.items():
        if key.removesuffix(f".{result.axis}") in memorized:
            seen[str(key)] = "memorized"
        elif (own := result.archive or result.catalogue_name) and archives.get(own, own) in named:
            seen[str(key)] = "declared"
    return seen
