"""Coverage-guided fuzzing of the parsers that EMMA wrote.

Each other module here is one target. Its `seeds(folder)` gives valid inputs, and its `parse(data, folder)`
hands bytes to the parser, from which only an EmmaError may come back.
"""

import sys
from pathlib import Path

# Some seeds are written by the tests' helpers.
sys.path.append(str(Path(__file__).parent.parent / "tests"))
