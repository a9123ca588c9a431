from emma.board.setup import open_pin  # noqa: F401
