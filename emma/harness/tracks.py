"""Which tracks a model is run on."""

import logging
from collections.abc import Collection, Iterable, Mapping

from emma.errors import InvalidInputError, UsageError, suggest
from emma.primitives import Track

log = logging.getLogger(__name__)


def tracks_named(names: Iterable[str]) -> list[Track]:
    tracks = []
    for name in [names] if isinstance(names, str) else names:
        try:
            tracks.append(Track(name))
        except ValueError:
            raise UsageError(f"Unknown track '{name}'. {suggest(name, list(map(str, Track)))}") from None
    return tracks


def on_tracks(
    work: Mapping[str, Track],
    possible: Collection[Track],
    asked: Collection[Track] = (),
    needed: Iterable[Collection[str]] = (),
) -> list[str]:
    """The tasks or datasets of `work` that are on the `asked` tracks, or else on the `possible` ones.

    Of each group in `needed`, one must be among them. The others are named in a notice.
    """
    limit = f"The model runs only on the track {', '.join(possible)}"
    if refused := [track for track in asked if track not in possible]:
        raise UsageError(f"{limit}. Leave out --track {refused[0]}.")
    kept = [name for name, track in work.items() if track in (asked or possible)]
    reason = f"--track chose {', '.join(asked)}" if asked else limit
    for first, *others in needed:
        if not {first, *others} & set(kept):
            raise UsageError(f"{reason}, and {first} is on the track {work[first]}. Leave that task out.")
    present = [track for track in Track if track in work.values()]
    if not kept or not set(asked) <= set(present):
        raise InvalidInputError(f"{reason}, and there are scenes only of: {', '.join(present)}.")
    for track in present:
        if left := [name for name in work if work[name] is track and name not in kept]:
            log.info("%s, so the track %s is left out: %s.", reason, track, ", ".join(left))
    return kept
