"""A module for each dataset, with its `DATASET`, beside the table of its files, hashes, splits and labels.

A module's docstring is the text of its datasheet. A module whose name starts with `_` holds shared code.
"""
