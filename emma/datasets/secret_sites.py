import sys

from emma.datasets import holdout
from emma.datasets.holdout import check_sites, published_sites, require_stand_ins, trace_secret_sites  # noqa: F401

sys.modules[__name__] = holdout
