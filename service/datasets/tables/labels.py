"""Converts columns to state, action and episode labels, and encodes labels as axis indices."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from service.core.arrays import NO_INDEX, IntArray, Json
from service.core.errors import InputError, format_value
from service.core.labels import (
    MAX_SAFE_INTEGER,
    Label,
    encode_labels,
    get_label_error,
    get_state_error,
    order_labels,
)
from service.datasets.tables.column import (
    Column,
    EncodedColumn,
    Typing,
    factorize_numbers,
    reject_rows,
)

CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,15}")
# pandas writes 16.0, numpy 1.600000000000000000e+01 and R 1e+05. "1.000" may be a thousand.
INTEGER_AS_FLOAT = re.compile(
    r"-?(?:0|[1-9][0-9]{0,15})(?:[.,]00?|\.0{4,})|-?[0-9](?:\.[0-9]{1,20})?e\+(?:0[0-9]|1[0-5])"
)
ROUNDED_ID = re.compile(r"[0-9][.,][0-9]+E\+[0-9]+")
MISSING_VALUE_MARKERS = ("NA", "nan", "NaN", "<NA>")
SCAN_BLOCK_ROWS = 2**16


def parse_label_columns(columns: Sequence[Column], typing: Typing) -> list[EncodedColumn]:
    """Convert `columns`, which share an axis, to columns of labels.

    Under inferred `typing`, the labels are integers if all are written as integers, and otherwise
    all are strings. The first column is the primary one: among integers, the others may mark a
    missing value as R and numpy do.
    """
    encoded = [column.encode() for column in columns]
    if typing == "inferred":
        encoded = [column.map_values(_format_cell) for column in encoded]
        return _infer_integers(encoded) or encoded
    if all(type(v) is not float or v.is_integer() for column in encoded for v in column.values):
        return [column.map_values(_convert_declared_value) for column in encoded]
    return [column.map_values(_format_cell) for column in encoded]


def _convert_declared_value(value: Json) -> Json:
    if type(value) is float:
        return _convert_float(value)
    return str(value) if type(value) is bool else value


def _convert_float(value: float) -> int:
    if abs(value) > MAX_SAFE_INTEGER:
        raise InputError(
            f"{value} is too large to be exact as a floating-point number, which merges labels. "
            "Store the column as text."
        )
    return int(value)


def _format_cell(value: Json) -> str:
    if type(value) is float and value.is_integer():
        _convert_float(value)
    return str(value)


def _infer_integers(columns: list[EncodedColumn]) -> list[EncodedColumn] | None:
    integer_columns = []
    for index, column in enumerate(columns):
        integers: list[int | None] = []
        for cell in column.values:
            integer = parse_integer(cell)
            if integer is None and not (index and cell in MISSING_VALUE_MARKERS):
                return None
            integers.append(integer)
        integer_columns.append(column.replace_values(integers))
    return integer_columns


def parse_integer(cell: str) -> int | None:
    """Return the integer that `cell` spells, such as 16 or 16.0, or None if it spells none."""
    if CANONICAL_INTEGER.fullmatch(cell):
        integer = int(cell)
    elif INTEGER_AS_FLOAT.fullmatch(cell):
        integer, denominator = Decimal(cell.replace(",", ".")).as_integer_ratio()
        if denominator != 1:
            return None
    else:
        return None
    return integer if abs(integer) <= MAX_SAFE_INTEGER else None


def reject_rounded_ids(ids: EncodedColumn) -> None:
    """Raise `RowError` if a spreadsheet has saved any of `ids` in scientific notation."""
    string_ids = (value for value in ids.values if type(value) is str)
    if rounded_id := next(filter(ROUNDED_ID.fullmatch, string_ids), None):
        raise ids.create_error(
            rounded_id,
            f"{format_value(rounded_id)} looks like an id rounded by a spreadsheet, which merges "
            "distinct ids. Format the column as text and export it again.",
        )


def validate_labels(column: EncodedColumn, *, allows_vectors: bool = False) -> EncodedColumn:
    """Return `column`, or raise `RowError` at an invalid label."""
    get_error = get_state_error if allows_vectors else get_label_error
    for value in column.values:
        if message := get_error(value):
            detail = f"{format_value(value)} is not a valid label. {message}"
            raise column.create_error(value, detail)
    return column


def combine_components(components: Sequence[EncodedColumn]) -> EncodedColumn:
    """Return a column of the tuples of `components`. It is null where all of them are null."""
    if len(components) == 1:
        return components[0]
    is_null = np.logical_and.reduce([component.get_null_mask() for component in components])
    codes: IntArray = np.zeros(len(is_null), np.int32)
    for component in components:
        reject_rows(
            component.get_null_mask() & ~is_null,
            component.name,
            "This component of the vector state is missing. Give every component.",
        )
        keys = codes.astype(np.int64) * (len(component.values) + 1) + component.codes + 1
        distinct_keys, codes = factorize_numbers(keys)
    sample_rows = np.empty(len(distinct_keys), np.int64)
    sample_rows[codes] = np.arange(len(codes))
    parts = [component.take(sample_rows).to_array(object, None) for component in components]
    vectors = [None if vector[0] is None else vector for vector in zip(*parts, strict=True)]
    return EncodedColumn(components[0].name, [], codes).replace_values(vectors)


def share_dictionary(columns: Sequence[EncodedColumn]) -> list[EncodedColumn]:
    """Recode `columns` to one list of distinct values, so that equal values have equal codes."""
    values = list(dict.fromkeys(value for column in columns for value in column.values))
    return [
        EncodedColumn(column.name, values, _recode_column(column, values)) for column in columns
    ]


def _recode_column(column: EncodedColumn, labels: list[Label]) -> IntArray:
    if labels[: len(column.values)] == column.values:
        return column.codes
    return np.append(encode_labels(column.values, labels), np.int32(NO_INDEX))[column.codes]


def factorize_labels(values: list[Label], codes: IntArray) -> tuple[list[Label], IntArray]:
    """Factorize the sequence `values[codes]`, in which `NO_INDEX` is null.

    Returns:
        Its distinct labels in axis order, and the int32 axis index of each element.
    """
    used_codes = _list_codes_by_first_occurrence(codes, len(values))
    used_values = [values[code] for code in used_codes]
    labels = order_labels(used_values)
    _reject_unicode_equivalents(labels)
    if labels == values:
        return labels, codes.astype(np.int32, copy=False)
    index_by_code = np.full(len(values) + 1, NO_INDEX, np.int32)
    index_by_code[used_codes] = encode_labels(used_values, labels)
    return labels, index_by_code[codes]


def _list_codes_by_first_occurrence(codes: IntArray, value_count: int) -> list[int]:
    is_new = np.append(np.ones(value_count, bool), False)
    used_codes: list[int] = []
    for start in range(0, len(codes), SCAN_BLOCK_ROWS):
        block = codes[start : start + SCAN_BLOCK_ROWS]
        new_codes, first_indices = np.unique(block[is_new[block]], return_index=True)
        is_new[new_codes] = False
        used_codes += new_codes[np.argsort(first_indices)].tolist()
        if len(used_codes) == value_count:
            break
    return used_codes


def _reject_unicode_equivalents(labels: list[Label]) -> None:
    label_by_nfc: dict[str, str] = {}
    for label in labels:
        for name in label if isinstance(label, tuple) else (label,):
            if isinstance(name, str) and not name.isascii():
                first_name = label_by_nfc.setdefault(unicodedata.normalize("NFC", name), name)
                if first_name != name:
                    raise InputError(
                        f"{format_value(name)} occurs in two Unicode forms that look identical, "
                        f"{first_name!a} and {name!a}. Use one form throughout."
                    )
