from emma.datasets.planning import assemble, complete_entry  # noqa: F401
