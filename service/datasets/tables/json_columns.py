"""Builds columns from JSON values, validating the type of each."""

from array import array
from collections.abc import Iterator
from itertools import chain, islice
from types import NoneType
from typing import TypeAlias, TypeVar

import numpy as np

from service.core.arrays import Json
from service.core.errors import format_value
from service.core.labels import convert_integral_float, get_state_error
from service.datasets.tables.column import Column, ColumnBuilder, EncodedColumn, NumericColumn
from service.datasets.tables.errors import RowError
from service.datasets.tables.schema import FLAG_COLUMNS, NUMBER_COLUMNS, VECTOR_COLUMNS

Row = TypeVar("Row")
TypeConstraint: TypeAlias = tuple[set[type], str]
"""The allowed Python types, and their description for error messages."""

# Small enough that a batch is freed before it triggers a garbage collection.
BATCH_ROWS = 256
LABEL_TYPE: TypeConstraint = {int, str, NoneType}, "a string or an integer"
STEP_TYPE: TypeConstraint = {dict}, 'a step such as {"state": "open", "reward": 1}'
COLUMN_TYPES: dict[str, TypeConstraint] = {
    **dict.fromkeys(NUMBER_COLUMNS, ({int, float, NoneType}, "a number")),
    **dict.fromkeys(FLAG_COLUMNS, ({bool, int, float, NoneType}, "true or false")),
    "step": ({int, float, NoneType}, "an integer"),
}


class JsonColumnBuilder:
    """Builds the standard column `name` from batches of the JSON values under `key`."""

    def __init__(self, name: str, key: str) -> None:
        self._name = name
        self._key = key
        self._numbers = array("d")
        self._encoder = ColumnBuilder(key)

    def extend(self, values: list[Json], row_offset: int) -> None:
        """Append `values`, the first of which belongs to the row `row_offset`."""
        # Validate before dictionary encoding, because True, 1 and 1.0 are equal as dict keys.
        if self._name in COLUMN_TYPES:
            validate_types(values, COLUMN_TYPES[self._name], row_offset, self._key)
        elif self._name == "timestamp":
            values = [None if value is None else str(value) for value in values]
        elif not LABEL_TYPE[0].issuperset(map(type, values)):
            values = self._convert_labels(values, row_offset)
        if self._name in NUMBER_COLUMNS:
            self._numbers.frombytes(np.array(values, float).tobytes())
        else:
            self._encoder.extend(values)

    def build(self) -> Column:
        return self.build_numbers() if self._name in NUMBER_COLUMNS else self.build_encoded()

    def build_encoded(self) -> EncodedColumn:
        return self._encoder.build()

    def build_numbers(self) -> NumericColumn:
        numbers = np.frombuffer(self._numbers)
        is_null = np.isnan(numbers)
        return NumericColumn(self._key, numbers, is_null if is_null.any() else None)

    def _convert_labels(self, values: list[Json], row_offset: int) -> list[Json]:
        if self._name not in VECTOR_COLUMNS:
            values = list(map(convert_integral_float, values))
            validate_types(values, LABEL_TYPE, row_offset, self._key)
            return values
        if set(map(type, values)) == {list} and {int, str}.issuperset(
            map(type, chain.from_iterable(values))
        ):
            return list(map(tuple, values))
        states = list(map(convert_state, values))
        for row, state in enumerate(states, row_offset):
            if state is not None and (message := get_state_error(state)):
                raise RowError(message, row, self._key)
        return states


def convert_state(value: Json) -> Json:
    """Return the JSON state `value` with a list as a tuple, and with 16.0 as 16."""
    if type(value) is list:
        return tuple(map(convert_integral_float, value))
    return convert_integral_float(value)


def validate_types(
    values: list[Json], constraint: TypeConstraint, row_offset: int, key: str | None = None
) -> None:
    """Raise a `RowError` in column `key` at the first of `values` that violates `constraint`.

    `row_offset` is the row of `values[0]`.
    """
    allowed_types, expected = constraint
    if not allowed_types.issuperset(map(type, values)):
        index = next(i for i, value in enumerate(values) if type(value) not in allowed_types)
        raise RowError(
            f"Expected {expected}; got {format_value(values[index])}.", row_offset + index, key
        )


def iter_batches(rows: Iterator[Row]) -> Iterator[tuple[int, list[Row]]]:
    """Yield `(row_offset, batch)` for consecutive batches of `rows`."""
    row_offset = 0
    while batch := list(islice(rows, BATCH_ROWS)):
        yield row_offset, batch
        row_offset += len(batch)
