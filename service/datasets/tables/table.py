"""A table with standard column names, whose columns are converted to types on request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from service.core.arrays import BoolArray, FloatArray, IntArray
from service.core.errors import InputError, format_value
from service.core.labels import Label, build_default_axis_names
from service.datasets.tables import labels
from service.datasets.tables.column import Column, EncodedColumn, Typing, reject_rows
from service.datasets.tables.errors import RowError, create_located_error
from service.datasets.tables.numbers import (
    parse_flag_column,
    parse_number_column,
    validate_magnitudes,
)
from service.datasets.tables.schema import VECTOR_COLUMNS, Schema

if TYPE_CHECKING:
    import polars as pl


class EncodedTransitions(NamedTuple):
    """The arrays are int32 indices into the label lists, with shape (n_rows,)."""

    state_labels: list[Label]
    action_labels: list[Label]
    states: IntArray
    actions: IntArray
    next_states: IntArray


@dataclass(frozen=True, eq=False)
class Table:
    """The used columns of a file. The methods take standard column names and raise `RowError`."""

    schema: Schema
    columns: dict[str, list[Column]]
    """The components of each column by standard name, except for `timestamp`."""
    typing: Typing
    locate_row: Callable[[int], str]
    """Returns the position in the file of a row index, such as "Line 7"."""
    delimiter: str | None = None
    timestamps: "pl.Series | None" = None
    """The unparsed `timestamp` column, which has too many distinct values for a dictionary."""

    def __len__(self) -> int:
        return len(self.columns["state"][0])

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def has_values(self, name: str) -> bool:
        """Return whether the column `name` exists and has a non-null element."""
        return any(not column.get_null_mask().all() for column in self.columns.get(name, ()))

    def get_source_name(self, name: str) -> str:
        """Return the file's name for the column `name`, or for its first component."""
        return self.columns[name][0].name if name in self else self.schema.get_names(name)[0]

    def take(self, rows: IntArray) -> "Table":
        """Return a table of the rows at the indices `rows`, which keep their file positions."""
        columns = {
            name: [column.take(rows) for column in components]
            for name, components in self.columns.items()
        }
        locate_row = self.locate_row
        return replace(
            self,
            columns=columns,
            locate_row=lambda row: locate_row(int(rows[row])),
            timestamps=None if self.timestamps is None else self.timestamps.gather(rows),
        )

    def drop_column(self, name: str) -> "Table":
        """Return a table that ignores the column `name`."""
        return replace(
            self,
            schema=self.schema.drop_column(name),
            columns={other: parts for other, parts in self.columns.items() if other != name},
            timestamps=None if name == "timestamp" else self.timestamps,
        )

    def drop_blank_rows(self) -> "Table":
        """Return the rows that have a value in any column. Raise `InputError` if none has."""
        is_blank = np.ones(len(self), bool)
        for components in self.columns.values():
            if is_blank.any():
                is_blank &= np.logical_and.reduce([part.get_null_mask() for part in components])
        if is_blank.all():
            raise InputError("The file has a header but no rows; expected at least one.")
        return self.take(np.flatnonzero(~is_blank).astype(np.int32)) if is_blank.any() else self

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Convert a `RowError` in the block to an `InputError` that names the line and column."""
        try:
            yield
        except RowError as error:
            location = self.locate_row(error.row)
            raise create_located_error(location, error.detail, *error.path) from None

    def reject_rows(
        self, is_invalid: BoolArray, name: str, detail: str | Callable[[int], str]
    ) -> None:
        """Raise a `RowError` with `detail` in column `name` at the first true `is_invalid`."""
        reject_rows(is_invalid, self.get_source_name(name), detail)

    def parse_numbers(self, name: str, default: float | None = None) -> FloatArray:
        """Return the column `name` as floats within `MAX_MAGNITUDE`, with shape (n_rows,).

        `default` replaces null and a missing column. Without it, null is an error.
        """
        if name not in self and default is not None:
            return np.full(len(self), default, float)
        numbers = parse_number_column(self.columns[name][0], self.delimiter)
        validate_magnitudes(numbers, self.get_source_name(name))
        if default is None:
            detail = f"The {name} is missing. Give one on every row."
            self.reject_rows(np.isnan(numbers), name, detail)
            return numbers
        return np.where(np.isnan(numbers), default, numbers)

    def parse_flags(self, name: str) -> BoolArray:
        """Return the column `name` with shape (n_rows,). Null and a missing column are false."""
        if name not in self:
            return np.zeros(len(self), bool)
        return parse_flag_column(self.columns[name][0])

    def parse_labels(self, name: str) -> EncodedColumn:
        """Return the column `name` as nullable scalar labels."""
        [column] = labels.parse_label_columns(self.columns[name], self.typing)
        return labels.validate_labels(column)

    def parse_states(self) -> list[EncodedColumn]:
        """Return the nullable `state` and, if present, `next_state`, with one dictionary."""
        names = [name for name in VECTOR_COLUMNS if name == "state" or self.has_values(name)]
        if len({len(self.columns[name]) for name in names}) > 1:
            detail = "The state and the next state have different numbers of components."
            raise RowError(detail, 0, self.get_source_name("next_state"))
        components = [
            labels.parse_label_columns(group, self.typing)
            for group in zip(*(self.columns[name] for name in names), strict=True)
        ]
        states = [
            labels.validate_labels(labels.combine_components(parts), allows_vectors=True)
            for parts in zip(*components, strict=True)
        ]
        return labels.share_dictionary(states)

    def get_state_axes(self, state_labels: list[Label]) -> list[str] | None:
        """Return the component names of `state_labels`, or None if they are scalars."""
        if not isinstance(state_labels[0], tuple):
            return None
        names = self.schema.get_names("state")
        if len(names) != len(state_labels[0]):
            return build_default_axis_names(len(state_labels[0]))
        if "state" in self.schema.options.mapping:
            return names
        axes = ["_".join(name.lower().strip("# ").split()) for name in names]
        if len(set(axes)) < len(axes):
            raise InputError(f"Duplicate state column among {format_value(', '.join(names))}.")
        return axes

    def encode_transitions(self) -> EncodedTransitions:
        """Encode `state`, `action` and `next_state`, none of which may be null.

        String labels are ordered by first appearance, with each next state after its state.
        """
        state_columns, actions = self.parse_states(), self.parse_labels("action")
        for name in ("state", "action", "next_state"):
            is_null = self.columns[name][0].get_null_mask()
            self.reject_rows(is_null, name, f"The {name} is missing. Give one on every row.")
        for column in state_columns:
            reject_rows(column.get_null_mask(), column.name, "The label is missing.")
        codes = np.column_stack([column.codes for column in state_columns]).ravel()
        state_labels, indices = labels.factorize_labels(state_columns[0].values, codes)
        action_labels, action_indices = labels.factorize_labels(actions.values, actions.codes)
        return EncodedTransitions(
            state_labels, action_labels, indices[::2].copy(), action_indices, indices[1::2].copy()
        )
