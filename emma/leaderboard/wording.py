"""How a row's place and notes read, alike in every table and page."""

from collections.abc import Mapping, Sequence

from emma.primitives import Split, Track
from emma.schemas.board import Hold, LeaderboardRow, TrackPlace
from emma.schemas.pretraining import Seen
from emma.schemas.scores import has_own_tracks, track_title

_MOST_SPELT_OUT = 8
_HOLDS: dict[Hold, str] = {
    "copy": "no rank, since an earlier row holds it",
    "returned": "no rank without a replay, since a row with these predictions is withdrawn or disputed",
    "labels": "no rank without a replay, since the labels could have been copied",
    "seen": "no rank, since the model saw one of the tasks",
}
_SEEN: dict[Seen, str] = {
    "declared": "seen, as declared",
    "memorized": "seen, since the labels were memorized",
}


def rank_text(row: LeaderboardRow) -> str:
    """The rank of `row`, such as `2`, `2 (tied)`, `unranked` or `withdrawn`."""
    if not row.rank:
        return "withdrawn" if row.withdrawn else "unranked"
    return f"{row.rank} (tied)" if row.tied else str(row.rank)


def shown_tracks(row: LeaderboardRow) -> dict[Track, TrackPlace]:
    return row.tracks if has_own_tracks(row.tracks, row.complete) else {}


def place_text(place: TrackPlace) -> str:
    """A row's place on a track, such as `rank 2 (tied)`."""
    return f"rank {place.rank}{' (tied)' if place.tied else ''}" if place.rank else "unranked"


def checks(row: LeaderboardRow) -> list[str]:
    """Who checked `row`. Dev labels are public, so there only a replay shows where predictions came from."""
    kinds = (("re-scored", row.rescored_by), ("replayed", row.replayed_by), ("DISPUTED", row.disputed_by))
    made = [f"{verb} by {', '.join(names)}" for verb, names in kinds if names]
    if row.split is Split.DEV and not row.replayed_by:
        return ["self-reported", *made]
    return made or ["none"]


def partial_text(row: LeaderboardRow) -> str:
    lacks = []
    for task, folds in row.missing_folds.items():
        lacks.append(f"{task} lacks {len(folds)} {'fold' if len(folds) == 1 else 'folds'}")
    return f"partial: {', '.join(lacks)}"


def pretraining_text(sources: Sequence[str] | None) -> str:
    return f"pretrained on {', '.join(sources)}" if sources else "pretraining not stated"


def seen_notes(seen: Mapping[str, Seen]) -> list[str]:
    """Which tasks were seen, in a note for each reason."""
    tasks = {text: [task for task in seen if seen[task] == why] for why, text in _SEEN.items()}
    return [f"{text}: {', '.join(own)}" for text, own in tasks.items() if own]


def cautions(row: LeaderboardRow, track: Track | None = None) -> list[str]:
    """What to know before setting `row` beside others, overall or on a `track` that it completes."""
    applies = {
        "operator": row.operator,
        f"untrained: {', '.join(row.untrained)}": row.untrained,
        partial_text(row) if row.partial else "lacks a task": not track and (row.partial or not row.complete),
    }
    return [pretraining_text(row.pretrained_on), *(note for note, holds in applies.items() if holds)]


def standing_notes(row: LeaderboardRow) -> list[str]:
    """Where `row` was seen or matches the labels, and why it is held without a rank."""
    notes = seen_notes(row.seen)
    if row.label_matches:
        notes.append(f"matches the public labels on {', '.join(row.label_matches)}")
    if row.held:
        notes.append(_HOLDS[row.held])
    for track, place in row.tracks.items():
        if place.held == "seen" or place.held not in (None, row.held):
            notes.append(f"{track_title(track)}: {_HOLDS[place.held]}")
    return notes


def remarks(row: LeaderboardRow, rows: Mapping[str, LeaderboardRow]) -> list[str]:
    """What the stewards say of `row`, and what it repeats of the board's other `rows`."""
    withdrawal = [f"withdrawn: {row.withdrawn}"] if row.withdrawn else []
    notes = [f"steward's note: {text}" for text in row.steward_notes]
    return [*withdrawal, *notes, *repeat_notes(row, rows), *standing_notes(row)]


def not_apart_text(row: LeaderboardRow) -> str:
    """The ranks that `row` is not apart from, other than its own, which is a tie. Many are counted."""
    others = [rank for rank in row.not_apart_from if rank != row.rank]
    count = row.not_apart_count - row.tied
    if count <= _MOST_SPELT_OUT:
        return ", ".join(map(str, others))
    return f"{count:,} ranks from {others[0]} to {others[-1]}"


def repeat_notes(row: LeaderboardRow, rows: Mapping[str, LeaderboardRow]) -> list[str]:
    """A note for each earlier row whose predictions or backbone `row` has. `rows` are by submission id."""
    shared: dict[str, list[str]] = {}
    for task, origin in row.same_predictions.items():
        shared.setdefault(origin, []).append(task)
    notes = []
    for origin, tasks in shared.items():
        some = f" on {', '.join(tasks)}" if len(tasks) < len(row.task_scores) else ""
        notes.append(f"same predictions as {rows[origin].model} by {rows[origin].submitter}{some}")
    if (origin := row.same_backbone or "") and len(shared.get(origin, ())) < len(row.task_scores):
        notes.append(f"same fingerprint as {rows[origin].model} by {rows[origin].submitter}")
    return notes
