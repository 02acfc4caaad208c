"""Reads the column names and first rows of a file, even if no column has a standard name."""

import csv
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from service.core.errors import InputError
from service.core.limits import Limits
from service.datasets.tables.csv_header import (
    DELIMITERS,
    MAX_HEADER_LINE_LENGTH,
    MAX_SCANNED_LINES,
    open_text,
)
from service.datasets.tables.formats import PARQUET_MAGIC, ZIP_MAGIC, is_json_lines, prepare_text
from service.datasets.tables.json_lines import open_records

MAX_PREVIEW_COLUMNS = 1000
SAMPLE_COUNT = 3
MAX_SAMPLE_LENGTH = 40

Rows = list[list[str]]


class ColumnPreview(NamedTuple):
    name: str
    samples: list[str]
    """The column's first distinct non-blank cells, shortened to `MAX_SAMPLE_LENGTH`."""


def preview_columns(data: bytes, limits: Limits) -> list[ColumnPreview]:
    """Return the named columns of the file `data`, or none if it is not readable within `limits`.

    `read_table` reports why a file is not readable.
    """
    try:
        header, *rows = _read_rows(data, limits) or [[]]
    except InputError:
        return []
    columns = []
    for index, name in enumerate(header[:MAX_PREVIEW_COLUMNS]):
        cells = (row[index].strip()[:MAX_SAMPLE_LENGTH] for row in rows if index < len(row))
        if name.strip():
            samples = [*dict.fromkeys(filter(None, cells))][:SAMPLE_COUNT]
            columns.append(ColumnPreview(name.strip(), samples))
    return columns


def _read_rows(data: bytes, limits: Limits) -> Rows:
    """Return the header of the file `data`, followed by its first rows."""
    if data.startswith(PARQUET_MAGIC):
        return _read_parquet_rows(data)
    if data.startswith(ZIP_MAGIC):
        return _skip_title_rows(max(_read_sheets(data, limits), key=_get_width, default=[]))
    if is_json_lines(data):
        return _read_json_rows(prepare_text(data))
    lines = islice(open_text(prepare_text(data)), MAX_SCANNED_LINES)
    text_lines = [line[:MAX_HEADER_LINE_LENGTH] for line in lines]
    tables = [
        list(csv.reader(text_lines, delimiter=delimiter, skipinitialspace=True))
        for delimiter in f"{DELIMITERS} "
    ]
    # Cells may contain spaces, so a space is the delimiter only if no other one is.
    rows = max(tables[:-1], key=_get_width)
    return _skip_title_rows(rows if _get_width(rows) > 1 else tables[-1])


def _count_cells(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _get_width(rows: Rows) -> int:
    """Return the median number of non-blank cells in the non-blank `rows`."""
    return median_low([*filter(None, map(_count_cells, rows))] or [0])


def _skip_title_rows(rows: Rows) -> Rows:
    # The header of a pandas export has no name for the index column.
    min_cell_count = max(_get_width(rows) - 1, 2)
    starts = (index for index, row in enumerate(rows) if _count_cells(row) >= min_cell_count)
    return rows[next(starts, len(rows)) :]


def _format_cell(cell: object) -> str:
    return "" if cell is None else str(cell)


def _read_json_rows(data: bytes) -> Rows:
    with open_records(data) as records:
        objects = [item for item in islice(records, MAX_SCANNED_LINES) if isinstance(item, dict)]
    keys = [*dict.fromkeys(key for record in objects for key in record)][:MAX_PREVIEW_COLUMNS]
    return [keys, *([_format_cell(record.get(key)) for key in keys] for record in objects)]


# polars is imported on first use, because its thread pool does not survive a fork.
def _read_parquet_rows(data: bytes) -> Rows:
    import polars as pl

    from service.datasets.tables.frames import POLARS_ERRORS

    try:
        frame = pl.scan_parquet(data).head(SAMPLE_COUNT).collect()
    except (*POLARS_ERRORS, OSError):
        return []
    return [frame.columns, *([*map(_format_cell, row)] for row in frame.rows())]


def _read_sheets(data: bytes, limits: Limits) -> list[Rows]:
    import fastexcel

    from service.datasets.tables.xlsx_file import WORKBOOK_ERRORS, read_leading_rows
    from service.datasets.tables.xlsx_size import check_expanded_size

    try:
        check_expanded_size(data, limits)
        workbook = fastexcel.read_excel(data)
        return [read_leading_rows(workbook, name) for name in workbook.sheet_names]
    except WORKBOOK_ERRORS:
        return []
