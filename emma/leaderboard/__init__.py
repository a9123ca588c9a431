"""Validation, scoring and the board. Nothing here imports torch or runs a submitter's code."""

from typing import TYPE_CHECKING

from emma.lazy import exports

if TYPE_CHECKING:
    from emma.leaderboard.keys import SigningKey
    from emma.leaderboard.ledger import Ledger
    from emma.leaderboard.rescoring import rescore
    from emma.leaderboard.scorer import HoldoutScorer
    from emma.leaderboard.store import LeaderboardStore
    from emma.leaderboard.submissions import (
        SubmissionValidator,
        ValidationReport,
        create_submission,
        load_bundles,
    )

__getattr__, __all__ = exports(__name__)
