from emma.schemas.board import DEFAULT_TITLE, Pin  # noqa: F401
