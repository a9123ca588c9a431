from emma.harness.runs import write_bundles  # noqa: F401
