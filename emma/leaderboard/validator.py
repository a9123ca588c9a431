from emma.leaderboard.submissions import load_bundles, manifest_faults  # noqa: F401
