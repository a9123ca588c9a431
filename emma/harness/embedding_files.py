from emma.harness.evaluation import write_embeddings  # noqa: F401
