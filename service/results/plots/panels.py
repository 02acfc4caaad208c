"""Splits a table with any number of state axes into two-dimensional panels."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.core.arrays import FloatArray
from service.core.space import Axis
from service.results.plots.aggregation import (
    Aggregate,
    aggregate_cells,
    coarsen_range,
    find_data_ranges,
)
from service.results.plots.plot_data import PlotData, is_integer_axis
from service.results.plots.text import escape_label, format_number

MAX_SLICES = 24
MAX_PANELS = 30
MAX_AXIS_PAIRS = 4
MAX_CELLS = 1100**2
"""The limit on the cells of all panels, above which adjacent states are merged."""


class AxisRange(NamedTuple):
    """The indices of `axis` that are plotted, in display order."""

    axis: Axis
    indices: range

    def format_label(self, offset: int) -> str:
        """Return the label of `indices[offset]`."""
        index = self.indices[offset]
        label = self.axis.labels[index] if self.axis.labels else index
        return format_number(label) if isinstance(label, float) else escape_label(label)

    @property
    def bin_limits(self) -> tuple[float, float] | None:
        """The outer edges of the first and the last bin, or None for a discrete axis."""
        labels = self.axis.labels
        if not labels or len(self.indices) < 2 or not isinstance(labels[0], float):
            return None
        first_center, last_center = labels[self.indices[0]], labels[self.indices[-1]]
        half_width = (last_center - first_center) / (len(self.indices) - 1) / 2
        return first_center - half_width, last_center + half_width


SINGLETON_RANGE = AxisRange(Axis("", 1, [""]), range(1))
"""An unlabeled placeholder for an axis that the table does not have."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One heat map. `values` and `policy_actions` have shape (row count, column count)."""

    rows: AxisRange
    columns: AxisRange
    values: FloatArray
    policy_actions: FloatArray
    title: str = ""
    group: str = ""
    """The heading shared by consecutive panels. Each group starts a new row of panels."""


def split_into_panels(data: PlotData) -> tuple[list[Panel], str]:
    """Return the panels of `data`, and a footnote on anything they aggregate or omit."""
    space = data.space
    ranges = [range(axis.size) for axis in data.axes]
    if space.tiles is None and not space.binning:
        ranges = find_data_ranges(data)
    order = _order_axes(data)
    slice_count = math.prod(len(ranges[axis]) for axis in order[2:])
    is_binned = bool(space.binning) and len(order) > 2 + bool(data.table.time_axis)
    if slice_count <= MAX_SLICES and not is_binned:
        all_panels, notes = _slice_table(data, ranges, order, slice_count)
    else:
        all_panels, notes = _project_table(data, ranges, order)
    panels = list(itertools.islice(all_panels, MAX_PANELS + 1))
    if len(panels) > MAX_PANELS:
        panels = panels[:MAX_PANELS]
        notes.append(f"Showing only the first {MAX_PANELS} panels.")
    # Quantities and bins are drawn as in a graph. Maps and names are drawn as in a matrix.
    is_quantitative = (space.has_user_labels or bool(data.table.time_axis)) and all(
        is_integer_axis(data.axes[axis]) for axis in order[:2]
    )
    if space.binning or (is_quantitative and len(order) > 1):
        panels = [*map(_to_cartesian, panels)]
    return panels, " ".join(notes)


def _order_axes(data: PlotData) -> list[int]:
    """Return the indices of `data.axes` to show. The first two span a panel."""
    axes = data.axes
    if data.space.tiles is not None:
        return [0, 1]
    order = [index for index, axis in enumerate(axes) if axis.size > 1] or [len(axes) - 1]
    if (
        data.table.time_axis
        and order[0] == 0
        and (len(order) > 2 or not is_integer_axis(axes[order[-1]]))
    ):
        return [*order[1:], 0]
    return order


def _slice_table(
    data: PlotData, ranges: list[range], order: list[int], slice_count: int
) -> tuple[Iterator[Panel], list[str]]:
    """Return a panel per action and per index of the axes `order[2:]`, and footnotes."""
    panel_count = slice_count * min(data.table.column_count, MAX_PANELS + 1)
    max_side = math.isqrt(MAX_CELLS // panel_count)
    ranges = [
        coarsen_range(indices, max_side) if axis in order[:2] else indices
        for axis, indices in enumerate(ranges)
    ]
    [aggregate] = aggregate_cells(data, [ranges], MAX_PANELS + 1)
    values, policy_actions = _select_axes(data, aggregate, order)
    axis_ranges = [AxisRange(data.axes[axis], ranges[axis]) for axis in order]
    if len(order) == 1:
        position = 1 if data.space.binning else 0
        axis_ranges.insert(position, SINGLETON_RANGE)
        values, policy_actions = (np.expand_dims(a, position) for a in (values, policy_actions))
    merged_count = math.prod(indices.step for indices in ranges)
    notes = [f"Each cell is the {data.statistic} of {merged_count:,} states."] * (merged_count > 1)
    return _iter_slices(axis_ranges, _get_action_range(data), values, policy_actions), notes


def _project_table(
    data: PlotData, ranges: list[range], order: list[int]
) -> tuple[Iterator[Panel], list[str]]:
    """Return a panel per action and pair of adjacent axes, aggregated over the others."""
    starts = [min(start, len(order) - 2) for start in range(0, len(order), 2)][:MAX_AXIS_PAIRS]
    pairs = [order[start : start + 2] for start in starts]
    action_range = _get_action_range(data)
    max_side = math.isqrt(MAX_CELLS // (len(pairs) * len(action_range.indices)))
    views = [
        [
            coarsen_range(indices, max_side if axis in pair else 1)
            for axis, indices in enumerate(ranges)
        ]
        for pair in pairs
    ]
    projections = []
    for pair, view, aggregate in zip(
        pairs, views, aggregate_cells(data, views, MAX_PANELS + 1), strict=True
    ):
        rows, columns = (AxisRange(data.axes[axis], view[axis]) for axis in pair)
        projections.append((rows, columns, *_select_axes(data, aggregate, pair)))
    panels = (
        Panel(
            rows,
            columns,
            values[..., action],
            policy_actions[..., action],
            group=_format_facet(action_range, action),
        )
        for action in action_range.indices
        for rows, columns, values, policy_actions in projections
    )
    notes = [f"Each cell is the {data.statistic} over the axes that are not on its panel."]
    if len(order) > 2 * MAX_AXIS_PAIRS:
        notes.append(f"Showing the first {2 * MAX_AXIS_PAIRS} of {len(order)} axes.")
    return panels, notes


def _get_action_range(data: PlotData) -> AxisRange:
    if (axis := data.table.action_axis) is None:
        return SINGLETON_RANGE
    return AxisRange(axis, range(min(axis.size, MAX_PANELS + 1)))


def _select_axes(
    data: PlotData, aggregate: Aggregate, order: list[int]
) -> tuple[FloatArray, FloatArray]:
    """Return the values and the marked actions, on the axes `order` and an axis of columns.

    All other axes of `aggregate` must have size 1.
    """
    values, policy_actions = aggregate.values, aggregate.policy_actions[..., None]
    if data.schema.has_action_axis:
        is_policy_action = policy_actions == np.arange(values.shape[-1])
        policy_actions = np.where(is_policy_action, policy_actions, np.nan)
    shape = [*(values.shape[axis] for axis in order), -1]
    values, policy_actions = (
        np.moveaxis(array, order, range(len(order))).reshape(shape)
        for array in (values, policy_actions)
    )
    return values, policy_actions


def _iter_slices(
    ranges: list[AxisRange], action_range: AxisRange, values: FloatArray, policy_actions: FloatArray
) -> Iterator[Panel]:
    """Yield a panel for each action and each index of the state axes after the first two."""
    rows, columns, *other_ranges = ranges
    facets = [*other_ranges, action_range]
    # Facet 0 varies fastest. The action comes next, so that MAX_PANELS does not cut off actions.
    action_facet = len(other_ranges)
    facet_order = [*range(action_facet - 1, 0, -1), *([action_facet] if other_ranges else []), 0]
    for offsets in np.ndindex(*(len(facets[facet].indices) for facet in facet_order)):
        offset_by_facet = dict(zip(facet_order, offsets, strict=True))
        *group_labels, title = [
            _format_facet(facets[facet], offset) for facet, offset in offset_by_facet.items()
        ]
        index = (..., *(offset_by_facet[facet] for facet in range(len(facets))))
        group = ", ".join(filter(None, group_labels))
        yield Panel(rows, columns, values[index], policy_actions[index], title, group)


def _format_facet(axis_range: AxisRange, offset: int) -> str:
    return f"{escape_label(axis_range.axis.name)} {axis_range.format_label(offset)}".strip()


def _to_cartesian(panel: Panel) -> Panel:
    """Rotate `panel` so that its first axis points right and its second axis points up."""
    rows = AxisRange(panel.columns.axis, panel.columns.indices[::-1])
    values, policy_actions = np.rot90(panel.values), np.rot90(panel.policy_actions)
    return Panel(rows, panel.rows, values, policy_actions, panel.title, panel.group)
