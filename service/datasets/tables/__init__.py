"""Reads CSV, JSON Lines, Parquet and xlsx files into tables with standard column names."""

from service.datasets.tables.errors import RowError
from service.datasets.tables.formats import read_table
from service.datasets.tables.schema import TableKind, TableOptions
from service.datasets.tables.table import Table

__all__ = ["RowError", "Table", "TableKind", "TableOptions", "read_table"]
