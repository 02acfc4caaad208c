"""The in-memory forms of a column, which do not depend on the file format."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal, TypeAlias

import numpy as np

from service.core.arrays import NO_INDEX, Array, BoolArray, IntArray, Json
from service.core.errors import InputError
from service.datasets.tables.errors import RowError

MAX_DENSE_RANGE = 2**16


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """A dictionary-encoded column, in which each distinct value is stored and parsed once."""

    name: str
    """The name as written in the input, for error messages."""
    values: list[Json]
    codes: IntArray
    """The index into `values` of each row, or `NO_INDEX` for null."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: int) -> Json:
        return None if self.codes[row] == NO_INDEX else self.values[self.codes[row]]

    def get_null_mask(self) -> BoolArray:
        return np.less(self.codes, 0)

    def take(self, rows: IntArray) -> "EncodedColumn":
        """Return a column of the elements at the indices `rows`."""
        return replace(self, codes=self.codes[rows])

    def to_array(self, dtype: type, null_value: Json) -> Array:
        """Return the decoded elements as a 1-D array of `dtype`, with `null_value` for null."""
        return np.array([*self.values, null_value], dtype)[self.codes]

    def replace_values(self, values: list[Json]) -> "EncodedColumn":
        """Replace each value with its counterpart in `values`, in which None means null."""
        if None not in values:
            return replace(self, values=values)
        is_kept = np.array([*(value is not None for value in values), False])
        new_codes = np.where(is_kept, np.cumsum(is_kept) - 1, NO_INDEX).astype(np.int32)
        kept_values = [value for value in values if value is not None]
        return EncodedColumn(self.name, kept_values, new_codes[self.codes])

    def map_values(self, convert: Callable[[Json], Json]) -> "EncodedColumn":
        """Apply `convert` to each value. An `InputError` from it becomes a `RowError`."""
        converted: list[Json] = []
        try:
            for value in self.values:
                converted.append(convert(value))
        except InputError as error:
            raise self.create_error(self.values[len(converted)], str(error)) from None
        return self.replace_values(converted)

    def create_error(self, value: Json, detail: str) -> RowError:
        """Return a `RowError` with `detail` at the first occurrence of `value`."""
        return RowError(detail, int(np.argmax(self.codes == self.values.index(value))), self.name)

    def encode(self) -> "EncodedColumn":
        return self


@dataclass(frozen=True, eq=False)
class NumericColumn:
    """A column of integers or floats, with one element per row."""

    name: str
    values: Array
    null_mask: BoolArray | None = None
    """None if no element is null."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> Json:
        is_null = self.null_mask is not None and self.null_mask[row]
        return None if is_null else self.values[row].item()

    def get_null_mask(self) -> BoolArray:
        return np.zeros(len(self), bool) if self.null_mask is None else self.null_mask

    def take(self, rows: IntArray) -> "NumericColumn":
        """Return a column of the elements at the indices `rows`."""
        null_mask = None if self.null_mask is None else self.null_mask[rows]
        return NumericColumn(self.name, self.values[rows], null_mask)

    def to_array(self, dtype: type, null_value: Json) -> Array:
        """Return the elements as a 1-D array of `dtype`, with `null_value` for null."""
        values: Array = self.values.astype(dtype, copy=False)
        return values if self.null_mask is None else np.where(self.null_mask, null_value, values)

    def encode(self) -> EncodedColumn:
        """Return the column with a dictionary of its distinct numbers, in ascending order."""
        if self.null_mask is None:
            distinct_values, codes = factorize_numbers(self.values)
        else:
            codes = np.full(len(self), NO_INDEX, np.int32)
            has_value = ~self.null_mask
            distinct_values, codes[has_value] = factorize_numbers(self.values[has_value])
        return EncodedColumn(self.name, distinct_values.tolist(), codes)


Column: TypeAlias = EncodedColumn | NumericColumn
Typing: TypeAlias = Literal["inferred", "declared"]
"""Whether the type of a label is inferred from its text, or declared by the file format."""


class ColumnBuilder:
    """Dictionary-encodes Python values incrementally into an `EncodedColumn`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._code_by_value: dict[Json, int] = defaultdict(count().__next__, {None: NO_INDEX})
        self._codes = array("i")

    def extend(self, values: Iterable[Json]) -> None:
        self._codes.fromlist(list(map(self._code_by_value.__getitem__, values)))

    def build(self) -> EncodedColumn:
        codes = np.frombuffer(self._codes, np.intc)
        return EncodedColumn(self._name, list(self._code_by_value)[1:], codes)


def factorize_numbers(numbers: Array) -> tuple[Array, IntArray]:
    """Return the sorted distinct `numbers`, and the int32 index of each element among them."""
    if numbers.dtype.kind == "i" and len(numbers):
        minimum, maximum = int(numbers.min()), int(numbers.max())
        if maximum - minimum < max(len(numbers), MAX_DENSE_RANGE):
            # A lookup table avoids sorting.
            offsets = np.subtract(numbers, minimum, dtype=np.int64) if minimum else numbers
            is_present = np.zeros(maximum - minimum + 1, bool)
            is_present[offsets] = True
            if is_present.all():
                return np.arange(minimum, maximum + 1), offsets.astype(np.int32, copy=False)
            ranks = np.cumsum(is_present, dtype=np.int32) - 1
            return np.flatnonzero(is_present) + minimum, ranks[offsets]
    distinct_numbers, indices = np.unique(numbers, return_inverse=True)
    return distinct_numbers, indices.astype(np.int32)


def reject_rows(
    is_invalid: BoolArray, column_name: str, detail: str | Callable[[int], str]
) -> None:
    """Raise a `RowError` in `column_name` at the first row for which `is_invalid` is true.

    `detail` is the message, or a function that returns it for a row index.
    """
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise RowError(detail if isinstance(detail, str) else detail(row), row, column_name)
