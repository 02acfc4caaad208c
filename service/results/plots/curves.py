"""Line charts of learning curves, with confidence bands for a sweep."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from service.results.curve import Curve
from service.results.plots.chart import CONTENT_WIDTH, FONT_SIZE, Chart
from service.results.plots.colors import SERIES_COLORS
from service.results.plots.text import (
    escape_label,
    format_number,
    format_ticks,
    locate_ticks,
    wrap_text,
)

# Dash patterns distinguish the lines without relying on color.
LINE_STYLES = [
    "solid",
    (0, (5, 1.5)),
    (0, (1.2, 1.2)),
    (0, (5, 1.2, 1.2, 1.2)),
    (0, (2.5, 2)),
    (0, (9, 2)),
]
AXES_HEIGHT = 210
LEGEND_HANDLE_LENGTH = 28
INITIAL_FRACTION = 0.2
"""The leading fraction of a curve in which low outliers may be clipped."""
MAX_CLIPPED_FRACTION = 0.08


def plot_curves(chart: Chart, curves: Sequence[Curve], caption: str, x_label: str) -> None:
    """Draw the first nonempty `curves` onto `chart`, at most one per series color.

    `caption` names the plotted quantity, and `x_label` the unit of `Curve.episodes`.
    """
    axes = chart.create_axes(AXES_HEIGHT)
    plotted = [curve for curve in curves if np.isfinite(curve.mean).any()][: len(SERIES_COLORS)]
    if not plotted:
        chart.set_caption("No episodes to show." if x_label == "episode" else "No errors to show.")
        chart.fit_height([1])
        return
    window = plotted[0].window
    window_note = f", averaged over the last {window:,}" if window > 1 else ""
    chart.set_caption(f"{caption}{window_note}")
    y_min, y_max, min_mean = _compute_y_limits(plotted)
    _configure_axes(axes, plotted, y_min, y_max)
    axes.set_xlabel(x_label)

    handles, labels = [], []
    for rank, curve in enumerate(plotted):
        line = _plot_curve(axes, curve, rank)
        if curve.label:
            max_width = CONTENT_WIDTH - LEGEND_HANDLE_LENGTH - FONT_SIZE
            handles.append(line)
            labels.append(wrap_text(escape_label(curve.label), FONT_SIZE, max_width))
    chart.add_legend(handles, labels, handlelength=LEGEND_HANDLE_LENGTH / FONT_SIZE)

    notes = {
        f"Showing the best {len(plotted)} of {len(curves):,}.": len(plotted) < len(curves),
        "Bands are 95% intervals over seeds.": any(curve.band for curve in plotted),
        f"Early values down to {format_number(min_mean)} are clipped.": min_mean < y_min,
    }
    chart.set_footnote(*(note for note, applies in notes.items() if applies))
    chart.fit_height([AXES_HEIGHT])


def _plot_curve(axes: Axes, curve: Curve, rank: int) -> Line2D:
    is_single_point = np.isfinite(curve.mean).sum() == 1
    color = SERIES_COLORS[rank]
    [line] = axes.plot(
        curve.episodes,
        curve.mean,
        color=color,
        linestyle=LINE_STYLES[rank],
        linewidth=1.7,
        marker="o" if is_single_point else "",
        zorder=9 - rank,
    )
    if curve.band:
        edge_width = 6 if is_single_point else 0
        axes.fill_between(curve.episodes, *curve.band, color=color, alpha=0.18, lw=edge_width)
    return line


def _compute_y_limits(curves: list[Curve]) -> tuple[float, float, float]:
    """Return the y axis's lower and upper limit, and the minimum mean, which may be clipped."""
    means = np.concatenate([curve.mean for curve in curves])
    late_means = np.concatenate(
        [curve.mean[int(INITIAL_FRACTION * len(curve.mean)) :] for curve in curves]
    )
    all_values = np.concatenate([means, *(bound for curve in curves for bound in curve.band or ())])
    min_mean, max_mean = float(np.nanmin(means)), float(np.nanmax(means))
    min_late_mean = float(np.fmin.reduce(late_means, initial=max_mean))
    late_range = max(max_mean - min_late_mean, abs(max_mean)) or max_mean - min_mean
    has_initial_outliers = (
        min_mean < min_late_mean - 3 * late_range
        and np.mean(means < min_late_mean - late_range) < MAX_CLIPPED_FRACTION
    )
    clip_level = min_late_mean - late_range if has_initial_outliers else -np.inf
    # A band over two seeds can be many times as wide as the range of the means.
    mean_range = max_mean - max(min_mean, clip_level) or abs(max_mean) or 1
    low = max(float(np.nanmin(all_values)), clip_level, min_mean - mean_range)
    high = min(float(np.nanmax(all_values)), max_mean + mean_range / 2)
    margin = 0.05 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1)
    return low - margin, high + margin, min_mean


def _configure_axes(axes: Axes, curves: list[Curve], y_min: float, y_max: float) -> None:
    last_episode = max(int(curve.episodes[-1]) for curve in curves) or 1
    x_min, x_max = -0.01 * last_episode, 1.02 * last_episode
    x_ticks, y_ticks = locate_ticks(0, x_max, 6, integer=True), locate_ticks(y_min, y_max, 7)
    axes.set(xlim=(x_min, x_max), ylim=(y_min, y_max), axisbelow=True)
    axes.set_xticks(x_ticks, [*map(_format_episode_count, x_ticks)])
    axes.set_yticks(y_ticks, format_ticks(y_ticks))
    axes.grid()


def _format_episode_count(count: float) -> str:
    return f"{count / 1e6:,g}M" if count >= 1e6 else f"{count:,.0f}"
