import sys

from emma.datasets import generation

sys.modules[__name__] = generation
