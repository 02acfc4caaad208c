"""Reads a CSV file into a table, and maps its rows to line numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import polars as pl

from service.core.errors import format_value
from service.core.limits import Limits
from service.datasets.tables.csv_header import Header, find_header
from service.datasets.tables.errors import create_line_error, create_located_error
from service.datasets.tables.frames import POLARS_ERRORS, collect_columns, get_frame_name
from service.datasets.tables.numbers import DEFAULT_SEPARATOR_BY_DELIMITER
from service.datasets.tables.schema import NUMBER_COLUMNS, TableOptions
from service.datasets.tables.table import Table

LENIENT_BATCH_CELLS = 2**17
MAX_PADDED_COLUMNS = 16
BARE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"


class _IrregularNumberError(Exception):
    """A number column has a cell whose value depends on the column's other cells."""


def read_csv(data: bytes, limits: Limits, options: TableOptions) -> Table:
    """Read the UTF-8 CSV file `data` within `limits`, with columns as in `options`."""
    header = find_header(data, options)

    def build_table(batches: Iterable[pl.DataFrame]) -> Table:
        columns, timestamps = collect_columns(batches, header.schema, "inferred", limits)
        locate_row = partial(_locate_row, data, header)
        return Table(header.schema, columns, "inferred", locate_row, header.delimiter, timestamps)

    if _is_regular(data, header):
        with suppress(*POLARS_ERRORS):
            with suppress(_IrregularNumberError):
                return build_table(_cast_numbers(_iter_batches(data, header), header))
            return build_table(_iter_batches(data, header))
    return build_table(_iter_lenient_batches(data, header))


def _is_regular(data: bytes, header: Header) -> bool:
    """Return whether `data` lacks the deviations from RFC 4180 that polars handles poorly."""
    if b"\r" in data and BARE_CARRIAGE_RETURN.search(data):
        return False
    column_count = len(header.schema.column_names)
    if column_count > MAX_PADDED_COLUMNS and column_count * data.count(b"\n") > len(data):
        return False  # polars would pad each short row to the width of the header.
    if header.delimiter == " ":
        return not any(padding in data for padding in (b"  ", b"\n ", b" \n", b" \r"))
    return b'"' not in data or b' "' not in data


def _iter_batches(data: bytes, header: Header) -> Iterator[pl.DataFrame]:
    frame = pl.scan_csv(
        data,
        has_header=False,
        separator=header.delimiter,
        skip_lines=header.last_line_number,
        schema={get_frame_name(i): pl.String for i in range(len(header.schema.column_names))},
        missing_columns="insert",
        raise_if_empty=False,
    )
    # Unused columns are parsed too, because only then does polars detect extra cells.
    return iter(frame.collect_batches())


def _cast_numbers(batches: Iterable[pl.DataFrame], header: Header) -> Iterator[pl.DataFrame]:
    """Parse the number columns of `batches`, which would otherwise need large dictionaries."""
    indices = header.schema.column_indices
    names = [get_frame_name(indices[name][0]) for name in NUMBER_COLUMNS if name in indices]
    is_point_default = DEFAULT_SEPARATOR_BY_DELIMITER.get(header.delimiter) == "."
    for batch in batches:
        for name in names:
            cells = batch[name]
            numbers = cells.cast(pl.Float64, strict=False)
            if numbers.null_count() > cells.null_count() or not numbers.is_finite().all():
                raise _IrregularNumberError
            if not is_point_default:
                ambiguous_count = cells.str.contains(AMBIGUOUS_NUMBER).sum()
                if 0 < ambiguous_count == cells.str.contains(".", literal=True).sum():
                    raise _IrregularNumberError
            batch.replace_column(batch.get_column_index(name), numbers)
        yield batch


def _iter_lenient_batches(data: bytes, header: Header) -> Iterator[pl.DataFrame]:
    """Read with the `csv` module, which accepts padded and unpaired quotes, and locates errors."""
    column_count = len(header.schema.column_names)
    reader = header.create_row_reader(data)
    row_offset = 0
    try:
        while rows := list(islice(reader, LENIENT_BATCH_CELLS // column_count)):
            for row, cells in enumerate(rows, row_offset):
                if len(cells) > column_count and "".join(cells).strip():
                    raise create_located_error(
                        _locate_row(data, header, row),
                        f"{format_value(header.delimiter.join(cells))} has {len(cells)} cells, but "
                        f"the header has {column_count}. Remove the extra cells, or quote any "
                        f"value that contains {format_value(header.delimiter)}.",
                    )
            columns = {
                get_frame_name(index): [
                    cells[index] if index < len(cells) else None for cells in rows
                ]
                for index in header.schema.get_used_indices()
            }
            yield pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
            row_offset += len(rows)
    except csv.Error as error:
        raise create_line_error(
            _find_line_number(data, header, None),
            f"Invalid CSV ({error}). Close each quote at the end of its cell, "
            'and escape a quote inside a cell as "".',
        ) from None


def _locate_row(data: bytes, header: Header, row: int) -> str:
    return f"Line {_find_line_number(data, header, row)}"


def _find_line_number(data: bytes, header: Header, row: int | None) -> int:
    """Return the first line of data row `row`, or of the first malformed row if `row` is None."""
    reader = header.create_row_reader(data)
    line_count = 0
    with suppress(csv.Error):
        for _ in islice(reader, row):
            line_count = reader.line_num
    return header.last_line_number + line_count + 1
