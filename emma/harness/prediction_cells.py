from emma.harness.outside import cell_reader  # noqa: F401
