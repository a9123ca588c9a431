"""A module for each dataset, beside its table. It has a `DATASET`, and its docstring is its datasheet."""
