"""Inserting many rows at a low cost per row."""

from collections.abc import Sequence

import sqlalchemy as sa

MIN_ROWS_FOR_ARRAYS = 32
"""Below this, copying large values into an array costs more than the saved statements."""


def insert_rows(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[tuple[object, ...]],
    column_names: Sequence[str] | None = None,
) -> None:
    """Insert `rows`, each with a value for each of `column_names`; by default, for every column."""
    if not rows:
        return
    column_names = column_names or table.columns.keys()
    insert = f"INSERT INTO {table.name} ({', '.join(column_names)})"
    is_sqlite = connection.dialect.name == "sqlite"
    if is_sqlite or len(rows) < MIN_ROWS_FOR_ARRAYS:
        placeholders = ", ".join(["?" if is_sqlite else "%s"] * len(column_names))
        connection.exec_driver_sql(f"{insert} VALUES ({placeholders})", list(rows))
        return
    types = (table.c[name].type.compile(connection.dialect) for name in column_names)
    arrays = ", ".join(f"%b::{column_type}[]" for column_type in types)
    columns = tuple(map(list, zip(*rows, strict=True)))
    connection.exec_driver_sql(f"{insert} SELECT * FROM unnest({arrays})", columns)
