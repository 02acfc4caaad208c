"""Arranges panels in a grid of subplots and labels them. Lengths are in points."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from service.results.plots.cells import CellGrid
from service.results.plots.chart import (
    CONTENT_WIDTH,
    FONT_SIZE,
    SMALL_FONT_SIZE,
    TICK_FONT_SIZE,
    Chart,
    get_axes_size,
)
from service.results.plots.colors import ColorScale
from service.results.plots.legend import draw_color_bar
from service.results.plots.panels import AxisRange, Panel
from service.results.plots.text import (
    escape_label,
    format_ticks,
    locate_ticks,
    measure_text,
    truncate_text,
)

MAX_CELL_SIZE = 96
MIN_PANEL_SIZE = 24
COLOR_BAR_HEIGHT = 8
MAX_TICK_LABEL_WIDTH = 60
MAX_TICK_INTERVALS = 8
TITLE_OVERHANG = 4
"""How much wider than its panel a title may be."""


class PanelLayout:
    """A grid with one subplot per panel, whose data coordinates count cells.

    Construction measures the panels' width, on which their height, their ticks and the legend
    depend. `create_cell_grids` completes the layout.
    """

    def __init__(
        self, chart: Chart, panels: list[Panel], scale: ColorScale | None, *, is_map: bool
    ) -> None:
        """Add the subplots to `chart`.

        Args:
            chart: A chart without axes.
            panels: The panels in reading order.
            scale: The scale of the color bar below the panels, or None for no color bar.
            is_map: Whether the panels are maps, which have square cells and no axis labels.
        """
        self._chart, self._panels, self._is_map = chart, panels, is_map
        self._rows, self._has_color_bar = _split_into_rows(panels), scale is not None
        column_count = len(self._rows[0])
        self._column_width = CONTENT_WIDTH / column_count
        grid = chart.create_grid(self._compute_row_heights(), column_count)
        self._subplots = {
            panel: chart.body.add_subplot(grid[row_index, column_index], frame_on=False)
            for row_index, row in enumerate(self._rows)
            for column_index, panel in enumerate(row)
        }
        if scale:
            draw_color_bar(chart.body.add_subplot(grid[-1, :]), scale)
        self._label_subplots()
        chart.apply_layout()
        self._column_width = get_axes_size(self._subplots[panels[0]])[0]

    @property
    def max_cell_size(self) -> float:
        """The shorter side of a cell, in the panel with the largest cells."""
        return max(
            float(np.divide(self._compute_size(panel), panel.values.shape[::-1]).min())
            for panel in self._panels
        )

    def create_cell_grids(self) -> list[CellGrid]:
        """Fit the chart's height to its content, and return the cells of each panel."""
        self._label_subplots()
        self._chart.fit_height(self._compute_row_heights())
        for panel, axes in self._subplots.items():
            width, height = self._compute_size(panel)
            axes.set(box_aspect=height / width, anchor="N")
            axes.apply_aspect()
            if axes.get_title("left"):
                # During layout, a full-width heading would widen the gap to the next panel.
                _set_heading(axes, panel, CONTENT_WIDTH * (1 - axes.get_position().x0))
        return [CellGrid(axes, panel.values.shape) for panel, axes in self._subplots.items()]

    def _compute_row_heights(self) -> list[float]:
        heights = [max(self._compute_size(panel)[1] for panel in row) for row in self._rows]
        return [*heights, COLOR_BAR_HEIGHT] if self._has_color_bar else heights

    def _compute_size(self, panel: Panel) -> tuple[float, float]:
        """Return the width and height of `panel`."""
        row_count, column_count = panel.values.shape
        if self._is_map:
            row_count *= panel.rows.indices.step
            column_count *= panel.columns.indices.step
            cell_size = min(self._column_width / max(row_count, column_count), MAX_CELL_SIZE)
            width, height = column_count * cell_size, row_count * cell_size
            return max(width, MIN_PANEL_SIZE), max(height, MIN_PANEL_SIZE)
        cell_size = min(self._column_width / column_count, MAX_CELL_SIZE)
        width = column_count * cell_size
        min_height = 2 * MIN_PANEL_SIZE if row_count == 1 else 0.75 * width
        return width, min(max(row_count * cell_size, min_height), 0.85 * CONTENT_WIDTH)

    def _label_subplots(self) -> None:
        """Set titles, ticks and axis labels. Shared axes are labeled on the outer edges only."""
        axis_names = {(panel.rows.axis.name, panel.columns.axis.name) for panel in self._panels}
        shares_axes, group = len(axis_names) == 1, ""
        for row in self._rows:
            for panel in row:
                axes, (width, height) = self._subplots[panel], self._compute_size(panel)
                axes.set(xlim=(0, len(panel.columns.indices)), ylim=(len(panel.rows.indices), 0))
                axes.set_title(_fit_title(panel.title, width, len(row)), size=SMALL_FONT_SIZE)
                if panel.group != group:
                    group = panel.group
                    _set_heading(axes, panel, width)
                axes.xaxis.set_visible(row is self._rows[-1] or not shares_axes)
                axes.yaxis.set_visible(panel is row[0] or not shares_axes)
                tick_spacing = 1.25 * _measure_ticks(panel.columns)
                self._label_axis(axes.xaxis, panel.columns, width, tick_spacing)
                self._label_axis(axes.yaxis, panel.rows, height, TICK_FONT_SIZE + 3)

    def _label_axis(
        self, axis: Axis, axis_range: AxisRange, length: float, tick_spacing: float
    ) -> None:
        if not axis.get_visible():
            return
        axis.set_ticks(*_select_ticks(axis_range, length / max(tick_spacing, 1)))
        if not self._is_map:
            name = escape_label(axis_range.axis.name)
            axis.set_label_text(truncate_text(name, SMALL_FONT_SIZE, length))


def _split_into_rows(panels: list[Panel]) -> list[list[Panel]]:
    groups = [list(group) for _, group in itertools.groupby(panels, lambda panel: panel.group)]
    row_length = _count_panels_per_row(groups[0])
    return [
        group[start : start + row_length]
        for group in groups
        for start in range(0, len(group), row_length)
    ]


def _count_panels_per_row(group: list[Panel]) -> int:
    row_count, column_count = group[0].values.shape
    if row_count == 1 or column_count > 2.5 * row_count:
        return 1
    if len(group) <= 5 and column_count <= 6:
        return len(group)
    return min(len(group), 2 if len(group) <= 4 else 3)


def _set_heading(axes: Axes, panel: Panel, max_width: float) -> None:
    """Write the heading of `panel.group` above `axes`, one line higher than any panel title."""
    heading = truncate_text(panel.group, FONT_SIZE, max_width)
    axes.set_title(heading + ("\n" if panel.title else ""), loc="left", size=FONT_SIZE)


def _fit_title(title: str, panel_width: float, row_length: int) -> str:
    """Shorten `title`, first by dropping the axis name, which adjacent panels also show."""
    max_width = panel_width + TITLE_OVERHANG
    if row_length > 1 and measure_text(title, SMALL_FONT_SIZE) > max_width:
        title = title.split(" ", 1)[-1]
    return truncate_text(title, SMALL_FONT_SIZE, max_width)


def _select_ticks(axis_range: AxisRange, max_ticks: float) -> tuple[list[float], list[str]]:
    """Return the positions, in cells, and the labels of about `max_ticks` ticks at most."""
    cell_count = len(axis_range.indices)
    if axis_range.bin_limits:
        first, last = axis_range.bin_limits
        max_intervals = min(max(int(max_ticks), 1), MAX_TICK_INTERVALS)
        ticks = locate_ticks(min(first, last), max(first, last), max_intervals)
        return [cell_count * (tick - first) / (last - first) for tick in ticks], format_ticks(ticks)
    min_stride = max(cell_count / max_ticks, cell_count / 10 if cell_count > 25 else 1)
    round_strides = (unit * 10**power for power in itertools.count() for unit in (1, 2, 5))
    offsets = range(0, cell_count, next(stride for stride in round_strides if stride >= min_stride))
    labels = [
        truncate_text(axis_range.format_label(offset), TICK_FONT_SIZE, MAX_TICK_LABEL_WIDTH)
        for offset in offsets
    ]
    return [offset + 0.5 for offset in offsets], labels


def _measure_ticks(axis_range: AxisRange) -> float:
    """Estimate the width of the widest tick label of `axis_range`."""
    if axis_range.bin_limits:
        _, labels = _select_ticks(axis_range, MAX_TICK_INTERVALS)
    else:
        cell_count = len(axis_range.indices)
        offsets = [*range(0, cell_count, 1 + cell_count // 50), cell_count - 1]
        labels = [*map(axis_range.format_label, offsets)]
    widths = [measure_text(label, TICK_FONT_SIZE) for label in labels]
    return min(max(widths, default=TICK_FONT_SIZE), MAX_TICK_LABEL_WIDTH)
