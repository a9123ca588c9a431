"""The places of a board's rows."""

from collections import Counter

import numpy as np

from emma.schemas.board import UNRANKED, LeaderboardRow

MOST_LISTED = 50
"""How many ranks the commands give in a row's `not_apart_from`. All would grow as the square of the rows."""


def ranked(rows: list[LeaderboardRow], most_listed: int | None = None) -> list[LeaderboardRow]:
    """`rows` with their places, best first. Equal scores share a rank.

    Incomplete, disputed, withdrawn and held rows have none. Where a row is not apart from more than
    `most_listed` ranks, it lists the best and the worst of them.
    """
    placed, unplaced = list[LeaderboardRow](), list[LeaderboardRow]()
    for row in rows:
        row.rank, row.tied, row.not_apart_from, row.not_apart_count = UNRANKED, False, [], 0
        if row.ood_avg is None or row.disputed_by or row.withdrawn or row.held:
            unplaced.append(row)
        else:
            placed.append(row)
    placed.sort(key=lambda row: -(row.ood_avg or 0))
    first_place: dict[float | None, int] = {}
    ranks = np.array([first_place.setdefault(row.ood_avg, place) for place, row in enumerate(placed, 1)])
    sharing = Counter(row.ood_avg for row in placed)
    spans = np.array([row.ood_avg_interval or (-np.inf, np.inf) for row in placed])
    lows, highs = spans.reshape(-1, 2).T.copy()
    for index, row in enumerate(placed):
        overlaps = (lows <= highs[index]) & (lows[index] <= highs)
        overlaps[index] = False
        near = ranks[overlaps]
        if len(first_place) < len(placed):
            near = near[np.diff(near, prepend=UNRANKED) > 0]
        row.rank, row.tied, row.not_apart_count = int(ranks[index]), sharing[row.ood_avg] > 1, len(near)
        if most_listed is not None and len(near) > most_listed:
            near = np.concatenate([near[: (most_listed + 1) // 2], near[len(near) - most_listed // 2 :]])
        row.not_apart_from = near.tolist()
    return placed + sorted(unplaced, key=lambda row: bool(row.withdrawn))
