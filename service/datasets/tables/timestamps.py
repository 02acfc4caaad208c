"""Converts a column of dates, times or epoch numbers to sort keys."""

import re
from itertools import product

import polars as pl

from service.core.arrays import Array
from service.core.errors import format_value
from service.datasets.tables.column import reject_rows
from service.datasets.tables.errors import RowError

YEAR_FIRST_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d")
YEAR_FIRST_PATTERN = r"^[0-9]{4}"
OTHER_FORMATS = (
    *("%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y"),
    *("%A, %d %B %Y", "%A, %B %d, %Y"),
)
DAY_FIRST_FORMATS = ("%d/%m/%Y", "%d-%m-%Y")
MONTH_FIRST_FORMATS = ("%m/%d/%Y", "%m-%d-%Y")
TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S")
ZONE_FORMATS = ("", "%#z")
TIME_SUFFIXES = ("", *map("".join, product((" ", "T", ", "), TIME_FORMATS, ZONE_FORMATS)))
FORMAT_DIRECTIVE = re.compile(r"%[#.]?[A-Za-z]")
TIME_ONLY_PATTERN = r"^([0-9]{1,2}:[0-9]{2})"


def parse_timestamps(cells: pl.Series, column_name: str, *, allows_numbers: bool) -> list[Array]:
    """Return each possible interpretation of `cells` as sort keys, with shape (n_rows,).

    There are two if dates such as 01/02/2026 are valid with either the day or the month first.

    Raises:
        RowError: In `column_name`, for a missing or invalid timestamp, or for a number unless
            `allows_numbers` is true.
    """
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    elif not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
        cells = cells.cast(pl.String).str.strip_chars().replace("", None)
    reject_rows(cells.is_null().to_numpy(), column_name, "The timestamp is missing.")
    if cells.dtype.is_temporal() and (allows_numbers or cells.dtype != pl.Duration):
        return [cells.to_physical().to_numpy()]
    if allows_numbers and (numbers := _parse_numbers(cells)) is not None:
        return [numbers]
    text = cells.cast(pl.String)
    if not allows_numbers and not text.str.contains(r"[0-9][-/. ,]+\w+[-/. ,]+[0-9]").all():
        raise RowError("Expected dates.", 0, column_name)
    return _parse_text(text, column_name)


def _parse_numbers(cells: pl.Series) -> Array | None:
    if cells.dtype.is_integer():
        return cells.to_numpy()
    # Integers come first, because float64 rounds epoch nanoseconds.
    if cells.dtype == pl.String:
        if cells.head(1).str.replace(",", ".").cast(pl.Float64, strict=False).has_nulls():
            return None
        if not (integers := cells.cast(pl.Int64, strict=False)).has_nulls():
            return integers.to_numpy()
        cells = cells.str.replace(",", ".", literal=True)
    floats = cells.cast(pl.Float64, strict=False)
    return floats.to_numpy() if floats.is_finite().fill_null(False).all() else None


def _parse_text(cells: pl.Series, column_name: str) -> list[Array]:
    text = cells
    if text.head(1).str.contains(TIME_ONLY_PATTERN).item():
        text = text.str.replace(TIME_ONLY_PATTERN, "1970-01-01 ${1}")
    if text.str.contains(r"UTC$|GMT$").any():
        text = text.str.replace(r" ?(UTC|GMT)$", "Z")
    date_orders = [DAY_FIRST_FORMATS]
    if text.str.contains(r"^[0-9]{1,2}[-/][0-9]").any():
        date_orders.append(MONTH_FIRST_FORMATS)
    interpretations, errors = [], []
    for date_formats in date_orders:
        try:
            interpretations.append(_apply_formats(text, date_formats + OTHER_FORMATS))
        except RowError as error:
            errors.append(error)
    if not interpretations:
        error_at_last_row = max(errors, key=lambda error: error.row)
        raise RowError(
            f"{format_value(cells[error_at_last_row.row])} {error_at_last_row.detail}",
            error_at_last_row.row,
            column_name,
        )
    return interpretations


def _apply_formats(text: pl.Series, date_formats: tuple[str, ...]) -> Array:
    """Return `text` in epoch microseconds, applying the format of each row that is still null."""
    result = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    is_year_first = text.str.contains(YEAR_FIRST_PATTERN)
    zone_flags = set()
    while result.has_nulls():
        row = result.is_null().arg_max() or 0
        candidates = YEAR_FIRST_FORMATS if is_year_first[row] else date_formats
        cell = text.slice(row, 1)
        formats = _list_plausible_formats(cell.item(), candidates)
        matched = next((f for f in formats if not _parse_format(cell, f).has_nulls()), None)
        if matched is None:
            raise RowError(
                "is not a timestamp like the others. Use a form such as 2026-01-31T09:30:00, or "
                "skip the column with ?ignore=NAME.",
                row,
            )
        zone_flags.add(matched.endswith("z"))
        if len(zone_flags) > 1:
            raise RowError("cannot be ordered: only some timestamps have a time zone.", row)
        # `%Y` also matches one digit, so a format must not apply to rows of the other order.
        parsed = _parse_format(text, matched).set(is_year_first != is_year_first[row], None)
        result = result.zip_with(
            result.is_not_null(), parsed.scatter(row, _parse_format(cell, matched))
        )
    return result.to_numpy()


def _list_plausible_formats(cell: str, date_formats: tuple[str, ...]) -> list[str]:
    """Return the combinations of `date_formats` and times whose literals all occur in `cell`."""
    formats = (date + time for time in TIME_SUFFIXES for date in date_formats)
    characters = set(cell)
    return [f for f in formats if characters.issuperset(FORMAT_DIRECTIVE.sub("", f))]


def _parse_format(text: pl.Series, format_string: str) -> pl.Series:
    timestamps = text.str.to_datetime(format_string, time_unit="us", strict=False, cache=False)
    return timestamps.to_physical()
