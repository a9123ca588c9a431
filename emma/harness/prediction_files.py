from emma.harness.outside import read_predictions  # noqa: F401
