"""Converts columns to numbers and flags. Text may have a decimal point or a decimal comma."""

import re
from contextlib import suppress
from functools import partial

import numpy as np

from service.core.arrays import BoolArray, FloatArray, IntArray, Json
from service.core.errors import InputError, format_value
from service.core.limits import MAX_MAGNITUDE
from service.datasets.tables.column import Column, EncodedColumn, NumericColumn, reject_rows
from service.datasets.tables.labels import parse_integer

OTHER_SEPARATOR = {".": ",", ",": "."}
DEFAULT_SEPARATOR_BY_DELIMITER = {",": ".", " ": ".", ";": ","}
"""Tab- and pipe-delimited files have no default, because both separators are common in them."""

# A thousands separator is one of these apostrophes and spaces, or the unused decimal separator.
THOUSANDS_SEPARATORS = "'\u2019 \u00a0\u202f"
NUMBER_PATTERNS = {
    separator: re.compile(
        rf"[-+\u2212]?(?=[{separator}]?[0-9])"
        rf"(?:[1-9][0-9]{{0,2}}(?:[{other}{THOUSANDS_SEPARATORS}][0-9]{{3}})+|[0-9]*)"
        rf"(?:[{separator}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    )
    for separator, other in OTHER_SEPARATOR.items()
}
FLOAT_TRANSLATION_TABLES = {
    separator: str.maketrans(f"{separator}\u2212", ".-", other + THOUSANDS_SEPARATORS)
    for separator, other in OTHER_SEPARATOR.items()
}

FLAG_BY_WORD = dict.fromkeys(("true", "t", "yes", "y"), True)
FLAG_BY_WORD |= dict.fromkeys(("false", "f", "no", "n"), False)
STEP_NUMBER = re.compile(r"(-?[0-9]{1,15})(?:[.,]0{1,2})?")
NUMERIC_FLAG = re.compile(r"([01])(?:[.,]0+)?(?:e\+00)?")


def parse_flag_column(column: Column) -> BoolArray:
    """Convert `column` to booleans, with shape (n_rows,). Null is false."""
    return column.encode().map_values(_parse_flag).to_array(bool, False)


def _parse_flag(value: Json) -> bool:
    text = str(value).lower()
    if text in FLAG_BY_WORD:
        return FLAG_BY_WORD[text]
    if match := NUMERIC_FLAG.fullmatch(text):
        return match[1] == "1"
    raise InputError(
        f"Expected true or false; got {format_value(value)}. "
        "If the column is not a termination or truncation flag, rename it or add ?ignore=NAME."
    )


def parse_step_column(column: Column) -> IntArray:
    """Convert `column`, which has no null, to integers with shape (n_rows,)."""
    if isinstance(column, NumericColumn) and column.values.dtype.kind == "i":
        return column.values
    return column.encode().map_values(_parse_step_number).to_array(np.int64, 0)


def _parse_step_number(value: Json) -> int:
    if match := STEP_NUMBER.fullmatch(str(value)):
        return int(match[1])
    if (integer := parse_integer(str(value))) is not None:
        return integer
    raise InputError(
        f"Expected an integer; got {format_value(value)}. "
        "If the column is not a step number, rename it or add ?ignore=NAME."
    )


def validate_magnitudes(numbers: FloatArray, column_name: str) -> None:
    """Raise a `RowError` in `column_name` if any of `numbers` exceeds `MAX_MAGNITUDE`."""
    reject_rows(
        (numbers > MAX_MAGNITUDE) | (numbers < -MAX_MAGNITUDE),
        column_name,
        lambda row: (
            f"{numbers[row]} is out of range; "
            f"expected a number between {-MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}."
        ),
    )


def parse_number_column(column: Column, delimiter: str | None) -> FloatArray:
    """Convert `column` to floats, with NaN for null.

    The CSV `delimiter`, if any, determines the default decimal separator.
    """
    if isinstance(column, NumericColumn) or str not in set(map(type, column.values)):
        return column.to_array(float, np.nan)
    separator = _detect_decimal_separator(column, delimiter)
    # Fast path: without thousands separators, `float` alone is several times faster.
    text = "\0".join(column.values)
    non_numeric_bytes = text.encode().translate(None, f"0123456789+-eE{separator}".encode())
    if len(non_numeric_bytes) == len(column.values) - 1:
        with suppress(ValueError):
            numbers = list(map(float, text.replace(separator, ".").split("\0")))
            return column.replace_values(numbers).to_array(float, np.nan)
    return column.map_values(partial(_parse_number, separator=separator)).to_array(float, np.nan)


def _detect_decimal_separator(column: EncodedColumn, delimiter: str | None) -> str:
    """Return the separator of the first unambiguous number, or else the default for `delimiter`."""
    default = DEFAULT_SEPARATOR_BY_DELIMITER.get(delimiter or "")
    ambiguous_cell = None
    for cell in column.values:
        if not ("." in cell or "," in cell):
            continue
        candidates = [
            separator for separator, pattern in NUMBER_PATTERNS.items() if pattern.fullmatch(cell)
        ]
        if len(candidates) == 1:
            return candidates[0]
        if candidates and ambiguous_cell is None and (default is None or default not in cell):
            ambiguous_cell = cell
    if ambiguous_cell is not None:
        digits = re.sub("[.,]", "", ambiguous_cell)
        raise column.create_error(
            ambiguous_cell,
            f"{format_value(ambiguous_cell)} is ambiguous: it has either a decimal separator or a "
            f"thousands separator. Use {ambiguous_cell}0 for the first or {digits} for the second.",
        )
    return default or "."


def _parse_number(cell: str, separator: str) -> float:
    if NUMBER_PATTERNS[separator].fullmatch(cell):
        return float(cell.translate(FLOAT_TRANSLATION_TABLES[separator]))
    if NUMBER_PATTERNS[OTHER_SEPARATOR[separator]].fullmatch(cell):
        raise InputError(
            f"{format_value(cell)} does not use {format_value(separator)} as its decimal "
            "separator, as the preceding numbers do. Use one decimal separator throughout."
        )
    raise InputError(f"Expected a number such as -1{separator}5; got {format_value(cell)}.")
