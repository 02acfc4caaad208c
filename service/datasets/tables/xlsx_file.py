"""Reads the one worksheet of an xlsx workbook that has a header into a table."""

import zipfile
import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.parsers import expat

import fastexcel
import polars as pl

from service.core.errors import InputError, format_list, format_value
from service.core.limits import Limits
from service.datasets.tables.csv_header import (
    CONCLUSIVE_HEADER_SCORE,
    MAX_SCANNED_LINES,
    NO_HEADER_HINT,
)
from service.datasets.tables.errors import create_located_error
from service.datasets.tables.frames import POLARS_ERRORS, collect_columns, get_frame_name
from service.datasets.tables.schema import (
    NUMBER_COLUMNS,
    Schema,
    TableOptions,
    resolve_schema,
    score_header,
)
from service.datasets.tables.table import Table
from service.datasets.tables.xlsx_size import check_expanded_size

WORKBOOK_ERRORS = (
    *(fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, expat.ExpatError, *POLARS_ERRORS),
    *(ValueError, LookupError, EOFError, OSError, RuntimeError),
)


class _SheetHeader(NamedTuple):
    sheet_name: str
    row_index: int
    schema: Schema


def read_xlsx(data: bytes, limits: Limits, options: TableOptions) -> Table:
    """Read the workbook `data` within `limits`, with columns as in `options`."""
    try:
        check_expanded_size(data, limits)
        workbook = fastexcel.read_excel(data)
        header = _find_header(workbook, options)
        _, header_index, schema = header
        frame = _load_rows(workbook, header)
        batches = [frame] if frame.height else []
        columns, timestamps = collect_columns(batches, schema, "inferred", limits)
    except InputError:
        raise
    except WORKBOOK_ERRORS as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"The file is not a valid xlsx workbook ({reason}).") from None
    return Table(
        schema, columns, "inferred", lambda row: f"Row {header_index + row + 2}", None, timestamps
    )


def _load_rows(workbook: fastexcel.ExcelReader, header: _SheetHeader) -> pl.DataFrame:
    """Return the rows below `header` as text, with the number columns as floats if possible."""

    def load_cells(dtype: Literal["string", "float"]) -> pl.DataFrame:
        # Type inference would read labels such as "None" as null.
        sheet = workbook.load_sheet(
            header.sheet_name, header_row=None, skip_rows=header.row_index + 1, dtypes=dtype
        )
        return _convert_sheet(sheet)

    # The text of a numeric cell is rounded to nine decimals, and the float of a date is not null.
    frame, floats = load_cells("string"), load_cells("float")
    indices = header.schema.column_indices
    for name in (get_frame_name(indices[name][0]) for name in NUMBER_COLUMNS if name in indices):
        cells = frame[name]
        rounded = cells.cast(pl.Float64, strict=False)
        if rounded.null_count() == cells.null_count():
            frame = frame.with_columns(floats[name])
        else:
            is_rounded = (rounded != floats[name]).fill_null(False)
            frame = frame.with_columns(floats[name].cast(pl.String).zip_with(is_rounded, cells))
    return frame


def _convert_sheet(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    frame = pl.DataFrame(sheet)
    frame.columns = list(map(get_frame_name, range(frame.width)))
    return frame


def _find_header(workbook: fastexcel.ExcelReader, options: TableOptions) -> _SheetHeader:
    headers, errors = [], []
    for sheet_name, row_index, column_names in _iter_candidates(workbook, options):
        try:
            headers.append(
                _SheetHeader(sheet_name, row_index, resolve_schema(column_names, options))
            )
        except InputError as error:
            location = f"Sheet {format_value(sheet_name)}, row {row_index + 1}"
            errors.append(create_located_error(location, str(error)))
    if len(headers) > 1:
        sheet_names = format_list([format_value(header.sheet_name) for header in headers])
        raise InputError(f"The sheets {sheet_names} each hold a table. Keep only one of them.")
    if not headers:
        raise errors[0] if errors else InputError(f"No sheet has a header. {NO_HEADER_HINT}")
    return headers[0]


def read_leading_rows(workbook: fastexcel.ExcelReader, sheet_name: str) -> list[list[str]]:
    """Return the first `MAX_SCANNED_LINES` rows of the sheet `sheet_name` as text."""
    sheet = workbook.load_sheet(
        sheet_name, header_row=None, skip_rows=0, n_rows=MAX_SCANNED_LINES, dtypes="string"
    )
    return [[cell or "" for cell in row] for row in _convert_sheet(sheet).rows()]


def _iter_candidates(
    workbook: fastexcel.ExcelReader, options: TableOptions
) -> Iterator[tuple[str, int, list[str]]]:
    """Yield the sheet name, the row index and the cells of each sheet's most likely header."""
    for sheet_name in workbook.sheet_names:
        rows = read_leading_rows(workbook, sheet_name)
        scores = [min(score_header(row, options), CONCLUSIVE_HEADER_SCORE) for row in rows]
        if any(scores):
            row_index = scores.index(max(scores))
            yield sheet_name, row_index, rows[row_index]
