"""The data of a table's plot, independent of the chart type."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from service.core.arrays import FloatArray, IntArray
from service.core.space import Axis, Space
from service.results.table import Table, TableSchema

CELLS_PER_BLOCK = 2**17
MAX_TIME_PANELS = 12
MAX_NAMED_ROWS = 30


@dataclass(frozen=True, eq=False)
class PlotData:
    """`table`, combined with the same job's `values` and `policy` tables, read in blocks.

    Rows are in the stored order, by time and state index.
    """

    table: Table
    values: Table | None
    policy: Table | None

    @classmethod
    def from_tables(cls, table: Table, values: Table | None, policy: Table | None) -> "PlotData":
        """Combine the tables, at time 0 if a plot cannot show the time axis of `table`."""
        time = table.time if _can_show_time(table) else table.time or 0
        values, policy = (other and other.select_time(time) for other in (values, policy))
        return cls(table.select_time(time), values, policy)

    @property
    def schema(self) -> TableSchema:
        return self.table.schema

    @property
    def space(self) -> Space:
        return self.table.space

    @property
    def caption(self) -> str:
        time = self.table.time
        return self.table.description + ("" if time is None else f", time {time}")

    @property
    def is_policy(self) -> bool:
        return self.table.name == "policy"

    @property
    def missing_label(self) -> str:
        """The meaning of NaN in the plotted values."""
        return (
            "unvisited" if self.schema.is_count or self.table.name == "returns" else "no estimate"
        )

    @property
    def statistic(self) -> str:
        """What a cell shows if it merges several states."""
        if self.is_policy:
            return "most frequent action"
        return "total" if self.schema.is_count else "mean estimate"

    @cached_property
    def axes(self) -> list[Axis]:
        """The time axis, if it is shown, and the state axes. Integer labels are sorted."""
        *leading_axes, axis = self.table.index_axes
        if self._label_ranks is not None:
            axis = Axis(axis.name, axis.size, sorted(axis.labels or []))
        return [*leading_axes, axis]

    def read_rows(self, start: int, stop: int) -> tuple[FloatArray, FloatArray]:
        """Return the values and the policy's actions of the rows [`start`, `stop`).

        Returns:
            The values, with shape (row count, `table.column_count`), and the index of the action
            to mark, with shape (row count,). NaN means nothing to show. For a policy, the values
            are the state values.
        """

        def read_column(table: Table | None) -> FloatArray:
            if table is None:
                return np.full(stop - start, np.nan)
            return table.read_stored_rows(start, stop)[:, 0]

        name, cells = self.table.name, self.table.read_stored_rows(start, stop)
        policy_actions = read_column(self.policy if name in ("values", "q") else None)
        if self.is_policy:
            cells, policy_actions = read_column(self.values)[:, None], cells[:, 0]
        elif self.schema.is_count:
            cells = np.where(cells == 0, np.nan, cells)
        elif name == "returns" and self.values:
            is_unvisited = (cells == 0) & np.isnan(read_column(self.values))[:, None]
            cells = np.where(is_unvisited, np.nan, cells)
        return np.where(np.isinf(cells), np.nan, cells), policy_actions

    def iter_blocks(self) -> Iterator[tuple[tuple[IntArray, ...], FloatArray, FloatArray]]:
        """Yield for each block of rows their indices on each of `axes`, and `read_rows`."""
        space, time_axis = self.space, self.table.time_axis
        row_count = space.n_states * (time_axis.size if time_axis else 1)
        step = max(CELLS_PER_BLOCK // self.table.column_count, 1)
        cell_indices = space.state_grid.cell_indices if space.state_grid else self._label_ranks
        for start in range(0, row_count, step):
            stop = min(start + step, row_count)
            times, states = np.divmod(np.arange(start, stop), space.n_states)
            cells = states if cell_indices is None else cell_indices[states]
            indices = np.unravel_index(cells, space.table_shape)
            yield (times, *indices) if time_axis else indices, *self.read_rows(start, stop)

    @cached_property
    def _label_ranks(self) -> IntArray | None:
        """Each state's index among the sorted labels, if these are user-defined integers."""
        if self.space.has_user_labels and is_integer_axis(self.space.axes[0]):
            return np.argsort(np.argsort(self.space.state_labels))
        return None


def is_integer_axis(axis: Axis) -> bool:
    """Return whether the coordinates of `axis` are integers, and so have an order."""
    return axis.labels is None or all(type(label) is int for label in axis.labels)


def _can_show_time(table: Table) -> bool:
    """Return whether time can be an axis of a heat map, or have one panel per index."""
    if table.time_axis is None or table.space.tiles is not None:
        return False
    axes = table.state_axes
    if len(axes) == 1:
        return is_integer_axis(axes[0]) or axes[0].size <= MAX_NAMED_ROWS
    return len(axes) == 2 and not table.action_axis and table.time_axis.size <= MAX_TIME_PANELS
