"""Line charts of tables whose states lie on a single integer axis."""

import numpy as np
from matplotlib.axes import Axes

from service.core.arrays import FloatArray
from service.results.plots.actions import get_action_colors, get_action_numbers
from service.results.plots.aggregation import aggregate_cells, coarsen_range
from service.results.plots.chart import CONTENT_WIDTH, SMALL_FONT_SIZE, TICK_FONT_SIZE, Chart
from service.results.plots.colors import MUTED_TEXT_COLOR, SERIES_COLORS
from service.results.plots.legend import MAX_LEGEND_ACTIONS, LegendEntry, add_legend
from service.results.plots.plot_data import PlotData
from service.results.plots.shapes import CIRCLE, DASH, Layer
from service.results.plots.text import escape_label, format_ticks, locate_ticks, truncate_text

AXES_HEIGHT = 210
MAX_POINTS = 4000
MAX_MARKED_POINTS = 120
MAX_ACTION_TICKS = 16
MAX_TICK_LABEL_WIDTH = 110


def draw_lines(chart: Chart, data: PlotData) -> None:
    """Draw `data` onto `chart` as a line over all states, or one per action."""
    [axis] = data.axes
    indices = coarsen_range(range(axis.size), MAX_POINTS)
    [(values, policy_actions)] = aggregate_cells(data, [[indices]], MAX_LEGEND_ACTIONS)
    x = np.array((axis.labels or range(axis.size))[:: indices.step], float)
    axes = chart.create_axes(AXES_HEIGHT)
    caption, notes, entries = data.caption, [], []
    if data.is_policy:
        _plot_policy(axes, x, policy_actions, data)
    else:
        if data.schema.has_action_axis:
            entries = _plot_action_values(axes, x, values, data)
        elif entries := _plot_state_values(axes, x, values[:, 0], policy_actions, data):
            caption += "; colors show the policy"
        _set_y_ticks(axes, values, integer=data.schema.is_count)
    if values.shape[1] < data.table.column_count:
        notes.append(f"Showing the first {values.shape[1]} of {data.space.n_actions:,} actions.")
    if indices.step > 1:
        notes.append(f"Each point is the {data.statistic} of {indices.step:,} states.")
    margin = 0.03 * (x[-1] - x[0]) or 1
    x_ticks = locate_ticks(
        x[0] - margin, x[-1] + margin, 8 if np.abs(x).max() < 1e5 else 3, integer=True
    )
    axes.set_xticks(x_ticks, [f"{tick + 0:.0f}".replace("-", "−") for tick in x_ticks])
    name = truncate_text(escape_label(axis.name), SMALL_FONT_SIZE, CONTENT_WIDTH / 2)
    axes.set(xlim=(x[0] - margin, x[-1] + margin), xlabel=name, axisbelow=True)
    axes.grid()
    chart.set_caption(caption)
    chart.set_footnote(*notes)
    add_legend(chart, entries)
    chart.fit_height([AXES_HEIGHT])


def _plot_line(
    axes: Axes, x: FloatArray, y: FloatArray, color: FloatArray | str, style: str = "default"
) -> None:
    """Draw a line with a marker on each point if there are few, or else on isolated ones."""
    is_marked = np.isfinite(y)
    if len(x) > MAX_MARKED_POINTS:
        is_marked &= np.convolve(is_marked, [1, 0, 1], "same") == 0
    axes.plot(
        x, y, color=color, linewidth=1.5, drawstyle=style, marker="o", ms=3, markevery=is_marked
    )


def _plot_state_values(
    axes: Axes, x: FloatArray, values: FloatArray, policy_actions: FloatArray, data: PlotData
) -> list[LegendEntry]:
    """Draw one line, with points in the color of the policy's action if there are few actions."""
    actions = data.space.actions
    if np.isnan(policy_actions).all() or not 1 < len(actions) <= len(SERIES_COLORS):
        _plot_line(axes, x, values, SERIES_COLORS[0])
        return []
    axes.plot(x, values, color=MUTED_TEXT_COLOR, linewidth=0.8)
    marker_size = 6 if len(x) <= MAX_MARKED_POINTS / 2 else 3
    entries = []
    for index, (action, color) in enumerate(zip(actions, SERIES_COLORS, strict=False)):
        mask = policy_actions == index
        axes.plot(x[mask], values[mask], "o", color=color, ms=marker_size, mew=0)
        entries.append(LegendEntry(escape_label(action), [Layer(CIRCLE * 0.6, color)]))
    return entries


def _plot_action_values(
    axes: Axes, x: FloatArray, values: FloatArray, data: PlotData
) -> list[LegendEntry]:
    actions = data.space.actions[: values.shape[1]]
    entries = []
    for action, column, color in zip(actions, values.T, get_action_colors(actions), strict=True):
        _plot_line(axes, x, column, 0.85 * color)
        entries.append(LegendEntry(escape_label(action), [Layer(DASH, 0.85 * color)]))
    return entries


def _plot_policy(axes: Axes, x: FloatArray, policy_actions: FloatArray, data: PlotData) -> None:
    """Draw a step line whose height is the action: its number, or else its index."""
    actions = data.space.actions
    if (numbers := get_action_numbers(policy_actions, actions)) is not None:
        _plot_line(axes, x, numbers, SERIES_COLORS[0], "steps-mid")
        _set_y_ticks(axes, numbers, integer=True)
    else:
        _plot_line(axes, x, policy_actions, SERIES_COLORS[0], "steps-mid")
        ticks = coarsen_range(range(len(actions)), MAX_ACTION_TICKS)
        labels = [escape_label(actions[tick]) for tick in ticks]
        axes.set_yticks(
            ticks, [truncate_text(label, TICK_FONT_SIZE, MAX_TICK_LABEL_WIDTH) for label in labels]
        )
        axes.set_ylim(-0.5, len(actions) - 0.5)
    axes.set_ylabel("action")


def _set_y_ticks(axes: Axes, values: FloatArray, *, integer: bool) -> None:
    finite_values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    low, high = float(finite_values.min()), float(finite_values.max())
    is_constant = high - low <= max(1e-9 * abs(high), 1e-280)
    margin = max(0.05 * abs(high), 1) if is_constant else 0.05 * (high - low)
    ticks = locate_ticks(low - margin, high + margin, 7, integer=integer)
    axes.set_yticks(ticks, format_ticks(ticks))
    axes.set_ylim(low - margin, high + margin)
