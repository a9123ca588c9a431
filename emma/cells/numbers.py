from emma.cells.values import *  # noqa: F403
