from emma.cells.parquet import check_pages, row_groups  # noqa: F401
