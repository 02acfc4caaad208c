"""A job's table with named axes."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from service.core.arrays import NO_INDEX, Array, FloatArray, IntArray, Json
from service.core.cache import cache_weakly
from service.core.errors import InputError
from service.core.labels import Label
from service.core.space import Axis, Space, StateGrid
from service.results.chunked_array import ChunkedArray

CELLS_PER_BLOCK = 2**15
MAX_ROWS_PER_BLOCK = 2**14
"""An export formats this many cells or rows at a time, which bounds its memory."""
MAX_SMALL_TABLE_CELLS = 2**16


class TableSchema(NamedTuple):
    """The properties that all tables with the same name share."""

    description: str
    cost_description: str = ""
    """Replaces `description`, if set, for a job that minimizes costs."""
    has_action_axis: bool = False
    is_count: bool = False


TABLE_SCHEMAS = {
    "values": TableSchema("Value of each state", "Cost-to-go of each state"),
    "q": TableSchema("Value of each action", "Cost-to-go of each action", has_action_axis=True),
    "policy": TableSchema("Chosen action in each state"),
    "counts": TableSchema("Visits to each state", is_count=True),
    "returns": TableSchema("Sum of the returns from each state", "Sum of costs from each state"),
    "stderr": TableSchema(
        "Standard error of each state's value", "Standard error of each state's cost-to-go"
    ),
    "gain": TableSchema(
        "Average reward per step from each state", "Average cost per step from each state"
    ),
    "action_counts": TableSchema("Logged steps per action", has_action_axis=True, is_count=True),
}


class RowBlock(NamedTuple):
    """Some rows of a table, in the order of its grid."""

    grid_rows: IntArray
    """Each row's row-major index over `Table.index_axes`."""
    cells: FloatArray
    """Shape (len(grid_rows), `Table.column_count`)."""


@dataclass(frozen=True, eq=False)
class Table:
    """A grid whose axes are an optional time axis, the state axes and an optional action axis.

    A row is one state at one time. Vector states are stored as one axis, and their grid has an
    axis per component, so a row of the grid may have no state.

    Attributes:
        name: A key of `TABLE_SCHEMAS`, which declares whether there is an action axis.
        space: The states and the actions.
        cells: Shape ([horizon,] n_states[, n_actions]). NaN means no estimate.
        is_cost: Whether the job minimizes costs.
        is_average: Whether the job optimizes the average per step, so that values are relative.
        time: The only index of the stored time axis that the grid has. None keeps that axis.
    """

    name: str
    space: Space
    cells: ChunkedArray
    is_cost: bool = False
    is_average: bool = False
    time: int | None = None

    @property
    def schema(self) -> TableSchema:
        return TABLE_SCHEMAS[self.name]

    @property
    def description(self) -> str:
        if self.is_average and self.name in ("values", "q"):
            subject = "action" if self.schema.has_action_axis else "state"
            return f"Relative {'cost' if self.is_cost else 'value'} (bias) of each {subject}"
        return (self.is_cost and self.schema.cost_description) or self.schema.description

    @property
    def is_integer(self) -> bool:
        """Whether the cells hold counts or action indices."""
        return self.schema.is_count or self.name == "policy"

    @property
    def horizon(self) -> int | None:
        """The size of the stored time axis, if there is one."""
        shape = self.cells.shape
        return shape[0] if len(shape) > 1 + self.schema.has_action_axis else None

    @property
    def time_axis(self) -> Axis | None:
        if not self.horizon or self.time is not None:
            return None
        return Axis(make_unique_name("time", self.space.state_axes or []), self.horizon)

    @property
    def state_axes(self) -> list[Axis]:
        return (self.space.state_grid or self.space).axes

    @property
    def action_axis(self) -> Axis | None:
        if not self.schema.has_action_axis:
            return None
        name = make_unique_name("action", self.space.state_axes or [])
        return Axis(name, self.space.n_actions, self.space.actions)

    @property
    def index_axes(self) -> list[Axis]:
        """The time axis and the state axes, which identify a row."""
        return [*filter(None, [self.time_axis]), *self.state_axes]

    @property
    def axes(self) -> list[Axis]:
        return [*self.index_axes, *filter(None, [self.action_axis])]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def row_count(self) -> int:
        return math.prod(axis.size for axis in self.index_axes)

    @property
    def column_count(self) -> int:
        return self.space.n_actions if self.schema.has_action_axis else 1

    @property
    def is_small(self) -> bool:
        """Whether an export is small enough to be built in memory."""
        return self.row_count * self.column_count <= MAX_SMALL_TABLE_CELLS

    @property
    def rows_per_block(self) -> int:
        return max(min(CELLS_PER_BLOCK // max(self.column_count, 1), MAX_ROWS_PER_BLOCK), 1)

    @property
    def index_names(self) -> list[str]:
        """The names of a tabular export's index columns. A vector state has one per component."""
        time_names = [self.time_axis.name] if self.time_axis else []
        return time_names + (self.space.state_axes or [axis.name for axis in self.space.axes])

    @property
    def column_labels(self) -> list[Label]:
        """The value columns of a tabular export: one per action, or one named as the table."""
        if self.schema.has_action_axis:
            return self.space.actions
        return [make_unique_name(self.name, self.index_names)]

    def select_time(self, time: int | None) -> "Table":
        """Return this table at the decision `time`, or at all times for None."""
        return replace(self, time=time) if self.horizon else self

    def read_state(self, state: int) -> list[Json]:
        """Return the `column_count` cells of the index `state`, at `time` or else at time 0."""
        column_count = self.column_count
        start = (self._first_stored_row + state) * column_count
        cells: list[Json] = self.cells.read_range(start, start + column_count).tolist()
        return cells

    def read_states(self, states: IntArray) -> FloatArray:
        """Like `read_state` for each of `states`, with shape (len(states), `column_count`)."""
        starts = (self._first_stored_row + states.astype(np.int64)) * self.column_count
        return self.cells.take(starts[:, None] + np.arange(self.column_count)).astype(np.float64)

    def read_stored_rows(self, start: int, stop: int) -> FloatArray:
        """Return rows [`start`, `stop`) in the stored order, which is by time and state index."""
        first_row, column_count = self._first_stored_row, self.column_count
        cells = self.cells.read_range(
            (first_row + start) * column_count, (first_row + stop) * column_count
        )
        return cells.astype(np.float64, copy=False).reshape(stop - start, column_count)

    def read_grid_rows(self, start: int, stop: int) -> FloatArray:
        """Return the grid's rows [`start`, `stop`), with NaN in those that have no state."""
        if self.space.state_grid is None:
            return self.read_stored_rows(start, stop)
        block = self._read_block(start, stop)
        cells = np.full((stop - start, self.column_count), np.nan)
        cells[block.grid_rows - start] = block.cells
        return cells

    def iter_ranges(self, rows_per_block: int | None = None) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each block of the grid's rows."""
        step, row_count = rows_per_block or self.rows_per_block, self.row_count
        return ((start, min(start + step, row_count)) for start in range(0, row_count, step))

    def iter_blocks(self, rows_per_block: int | None = None) -> Iterator[RowBlock]:
        """Yield all rows that have a state. A block may be empty."""
        return (self._read_block(*bounds) for bounds in self.iter_ranges(rows_per_block))

    def format_index(
        self, grid_rows: IntArray, format_label: Callable[[Json], Json]
    ) -> list[Array]:
        """Return an object array per entry of `index_names`, with the labels of `grid_rows`.

        `format_label` is applied to each distinct label, or index on an axis without labels.
        """
        axes, columns = self.index_axes, []
        all_indices = np.unravel_index(grid_rows, [axis.size for axis in axes])
        for axis, indices in zip(axes, all_indices, strict=True):
            unique_indices, inverse = np.unique(indices, return_inverse=True)
            labels = [*map((axis.labels or range(axis.size)).__getitem__, unique_indices.tolist())]
            is_vector = bool(labels) and isinstance(labels[0], tuple)
            for components in zip(*labels, strict=True) if is_vector else [labels]:
                columns.append(np.array([*map(format_label, components)], object)[inverse])
        return columns

    @property
    def _first_stored_row(self) -> int:
        return (self.time or 0) * self.space.n_states

    def _read_block(self, start: int, stop: int) -> RowBlock:
        grid_rows, grid = np.arange(start, stop), self.space.state_grid
        if grid is None:
            return RowBlock(grid_rows, self.read_stored_rows(start, stop))
        times, cell_indices = np.divmod(grid_rows, math.prod(grid.shape))
        states = _get_states_by_cell(grid)[cell_indices]
        has_state = states != NO_INDEX
        stored_rows = times * self.space.n_states + states
        return RowBlock(grid_rows[has_state], self.read_states(stored_rows[has_state]))


def make_unique_name(name: str, user_names: Collection[str]) -> str:
    """Return the axis or column `name`, prefixed with "decision_" while it is in `user_names`."""
    while name in user_names:
        name = f"decision_{name}"
    return name


def check_time(time: int | None, horizon: int | None) -> None:
    """Raise `InputError` unless `time` is None or a decision of a job with this `horizon`."""
    if time and time >= (horizon or 1):
        expected = f"from 0 to {horizon - 1}" if horizon else "of 0, since the job has no horizon"
        raise InputError(f"Expected a time {expected}; got {time}.", "time")


@cache_weakly
def _get_states_by_cell(grid: StateGrid) -> IntArray:
    """Return the state index, or NO_INDEX, of each cell of `grid` in row-major order."""
    states = np.full(math.prod(grid.shape), NO_INDEX, np.int32)
    states[grid.cell_indices] = np.arange(len(grid.cell_indices))
    return states
