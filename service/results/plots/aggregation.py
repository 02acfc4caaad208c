"""Reduces a table of any size to the cells that a plot shows, in bounded memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.core.arrays import FloatArray, IntArray
from service.results.plots.plot_data import PlotData


class Aggregate(NamedTuple):
    """The cells of a plot. NaN means that no state in a cell has data."""

    values: FloatArray
    """Shape (*cell counts, column count): the mean, or the total of counts."""
    policy_actions: FloatArray
    """Shape (*cell counts,): the most frequent action."""


class _Accumulator:
    """Sums rows into cells. On each axis, a cell covers `step` indices of its range."""

    def __init__(self, data: PlotData, ranges: Sequence[range], column_count: int) -> None:
        self._data, self._ranges = data, ranges
        self._shape = tuple(map(len, ranges))
        cell_count = math.prod(self._shape)
        self._sums = np.zeros((column_count, cell_count))
        self._counts = np.zeros((column_count, cell_count), np.int32)
        self._actions = np.full(cell_count, np.nan)
        merges_rows = any(indices.step > 1 for indices in ranges)
        self._votes = np.zeros((cell_count, data.space.n_actions * merges_rows), np.int32)

    def add_rows(
        self, indices: Sequence[IntArray], values: FloatArray, policy_actions: FloatArray
    ) -> None:
        """Add a block of `PlotData.iter_blocks`. Rows outside the ranges must have no data."""
        cells = np.zeros(len(values), np.intp)
        for axis_indices, axis_range in zip(indices, self._ranges, strict=True):
            if len(axis_range) > 1:
                cells = (
                    cells * len(axis_range) + (axis_indices - axis_range.start) // axis_range.step
                )
        for sums, counts, column in zip(self._sums, self._counts, values.T, strict=False):
            rows = np.flatnonzero(~np.isnan(column))
            np.add.at(sums, cells[rows], column[rows])
            np.add.at(counts, cells[rows], np.int32(1))
        rows = np.flatnonzero(~np.isnan(policy_actions))
        self._actions[cells[rows]] = policy_actions[rows]
        if self._votes.size:
            votes = cells[rows] * self._votes.shape[1] + policy_actions[rows].astype(np.intp)
            np.add.at(self._votes.reshape(-1), votes, np.int32(1))

    def compute_aggregate(self) -> Aggregate:
        values, actions = self._sums, self._actions
        values /= 1 if self._data.schema.is_count else self._counts.clip(1)
        values[self._counts == 0] = np.nan
        if self._votes.size:
            actions = np.where(np.isnan(actions), np.nan, self._votes.argmax(axis=1))
        return Aggregate(values.T.reshape(*self._shape, -1), actions.reshape(self._shape))


def aggregate_cells(
    data: PlotData, views: Sequence[Sequence[range]], max_columns: int
) -> list[Aggregate]:
    """Aggregate `data` for each of `views`, in one pass.

    Args:
        data: The table.
        views: For each result, a range per entry of `data.axes`. A cell merges `step` consecutive
            indices, so a range of length 1 can merge a whole axis.
        max_columns: The number of leading actions to keep.
    """
    column_count = min(data.table.column_count, max_columns)
    accumulators = [_Accumulator(data, ranges, column_count) for ranges in views]
    for block in data.iter_blocks():
        for accumulator in accumulators:
            accumulator.add_rows(*block)
    return [accumulator.compute_aggregate() for accumulator in accumulators]


def find_data_ranges(data: PlotData) -> list[range]:
    """Return for each of `data.axes` the smallest range with all data, or all of it if none."""
    masks = [np.zeros(axis.size, bool) for axis in data.axes]
    for indices, values, policy_actions in data.iter_blocks():
        has_data = ~np.isnan(values).all(axis=1) | ~np.isnan(policy_actions)
        for mask, axis_indices in zip(masks, indices, strict=True):
            mask[axis_indices[has_data]] = True
    return [range(int(mask.argmax()), len(mask) - int(mask[::-1].argmax())) for mask in masks]


def coarsen_range(indices: range, max_length: int) -> range:
    """Return `indices` with the smallest step that leaves at most `max_length` cells."""
    return indices[:: math.ceil(len(indices) / max_length)]
