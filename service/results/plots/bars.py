"""Bar charts of tables whose states have names. Lengths are in points."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from service.core.arrays import FloatArray, IntArray
from service.results.plots.chart import CONTENT_WIDTH, FONT_SIZE, SMALL_FONT_SIZE, Chart
from service.results.plots.colors import GRID_COLOR, MUTED_TEXT_COLOR, SERIES_COLORS
from service.results.plots.plot_data import PlotData
from service.results.plots.text import (
    DIGIT_HALF_HEIGHT,
    escape_label,
    format_number,
    measure_text,
    truncate_text,
)

MAX_BARS = 30
MAX_ACTIONS_PER_STATE = 6
ROW_HEIGHT, BAR_HEIGHT, COLUMN_SPACING = 19, 12, 8
MIN_BAR_COLUMN_WIDTH, MIN_BAR_LENGTH = 70, 0.7
HIGHLIGHT_COLOR, MUTED_BAR_COLOR = SERIES_COLORS[0], "#a9cbe3"


class Bar(NamedTuple):
    state_label: str
    """Empty for all but the first bar of a state."""
    action_label: str
    value: float
    is_policy_action: bool = False
    is_highlighted: bool = True


def draw_bars(chart: Chart, data: PlotData) -> None:
    """Draw `data` onto `chart`, with a bar per state or per state and action."""
    best_values, estimate_counts = _summarize_states(data)
    max_states = MAX_BARS // int(estimate_counts.max().clip(1, MAX_ACTIONS_PER_STATE))
    states, footnote = _select_states(best_values, max_states)
    bars = [bar for state in states.tolist() for bar in _build_bars(data, state)]
    if (estimate_counts[states] > MAX_ACTIONS_PER_STATE).any():
        footnote = f"{footnote} Showing each state's best {MAX_ACTIONS_PER_STATE} actions.".strip()

    if data.is_policy:
        quantity = "cost-to-go" if data.table.is_cost else "value"
        chart.set_caption(f"{data.caption}, and the state's {quantity}")
    elif any(bar.is_policy_action for bar in bars):
        chart.set_caption(f"{data.caption}; → marks the policy's choice")
    else:
        chart.set_caption(data.caption)
    chart.set_footnote(footnote)
    height = max(ROW_HEIGHT * len(bars), 1)
    axes = chart.create_axes(height)
    axes.set(xlim=(0, CONTENT_WIDTH), ylim=(height, 0))
    chart.fit_height([height])
    if bars:
        _draw_rows(axes, bars, data)


def _summarize_states(data: PlotData) -> tuple[FloatArray, IntArray]:
    """Return each state's best value and its number of estimates, with shape (n_states,)."""
    select_best = np.fmin if _prefers_low_values(data) else np.fmax
    summaries = [
        (select_best.reduce(values, axis=1), np.isfinite(values).sum(axis=1))
        for _, values, _ in data.iter_blocks()
    ]
    best_values, estimate_counts = map(np.concatenate, zip(*summaries, strict=True))
    return best_values, estimate_counts


def _prefers_low_values(data: PlotData) -> bool:
    return data.table.is_cost and not data.schema.is_count


def _select_states(values: FloatArray, max_states: int) -> tuple[IntArray, str]:
    """Return all states if they fit, else those with the extreme `values`, and a footnote."""
    if len(values) <= max_states:
        return np.arange(len(values)), ""
    states = np.flatnonzero(np.isfinite(values))
    missing_count = len(values) - len(states)
    note = f"{missing_count:,} of {len(values):,} states have no data." if missing_count else ""
    if len(states) <= max_states:
        return states, note
    ranked_states = states[np.argsort(-values[states], kind="stable")]
    bottom_count = max_states // 3
    top_count = max_states - bottom_count
    selection_note = (
        f"Showing the {top_count} highest and {bottom_count} lowest of {len(states):,} states."
    )
    selected_states = np.concatenate((ranked_states[:top_count], ranked_states[-bottom_count:]))
    return selected_states, f"{selection_note} {note}".strip()


def _build_bars(data: PlotData, state: int) -> list[Bar]:
    state_label, actions = escape_label(data.space.state_labels[state]), data.space.actions
    [values], [policy_action] = data.read_rows(state, state + 1)
    has_policy = not np.isnan(policy_action)
    if not data.schema.has_action_axis:
        action_label = f"→ {escape_label(actions[int(policy_action)])}" if has_policy else ""
        return [Bar(state_label, action_label, values[0], has_policy)]
    estimated_actions = np.flatnonzero(np.isfinite(values))
    ranks = values if _prefers_low_values(data) else -values
    order = np.lexsort((ranks[estimated_actions], estimated_actions != policy_action))
    best_actions = np.sort(estimated_actions[order[:MAX_ACTIONS_PER_STATE]])
    return [
        Bar(
            "" if index else state_label,
            ("→ " if action == policy_action else "") + escape_label(actions[action]),
            values[action],
            is_policy_action=action == policy_action,
            is_highlighted=action == policy_action or not has_policy,
        )
        for index, action in enumerate(best_actions)
    ] or [Bar(state_label, "", np.nan)]


def _draw_rows(axes: Axes, bars: list[Bar], data: PlotData) -> None:
    """Draw the columns state, action, bar and value on `axes`, whose data unit is the point.

    Tick labels would give only one text column, with no limit on its width.
    """
    values = [bar.value for bar in bars if np.isfinite(bar.value)]
    digits = 7 if data.schema.is_count else 4
    value_width = _measure_column([format_number(value, digits) for value in values])
    max_label_width = CONTENT_WIDTH - value_width - MIN_BAR_COLUMN_WIDTH - 3 * COLUMN_SPACING
    action_width = _measure_column([bar.action_label for bar in bars])
    state_width = _measure_column([bar.state_label for bar in bars])
    state_width = min(state_width, max(max_label_width - action_width, 0.6 * max_label_width))
    action_width = min(action_width, max_label_width - state_width)
    action_x = state_width + COLUMN_SPACING
    bar_x = action_x + (action_width + COLUMN_SPACING if action_width else 0)
    bar_width = CONTENT_WIDTH - value_width - COLUMN_SPACING - bar_x
    low, high = min([0, *values]), max([0, *values])
    value_range = high - low or 1
    zero_x = bar_x - bar_width * (low / value_range)

    for index, bar in enumerate(bars):
        y = (index + 0.5) * ROW_HEIGHT
        if bar.state_label:
            axes.axhline(index * ROW_HEIGHT, color=GRID_COLOR, linewidth=0.5, clip_on=False)
        _draw_text(axes, 0, y, truncate_text(bar.state_label, FONT_SIZE, state_width))
        action_label = truncate_text(bar.action_label, FONT_SIZE, action_width)
        action_color = HIGHLIGHT_COLOR if bar.is_highlighted else MUTED_TEXT_COLOR
        _draw_text(axes, action_x, y, action_label, color=action_color)
        if np.isnan(bar.value):
            style = {"color": MUTED_TEXT_COLOR, "ha": "right"}
            _draw_text(axes, CONTENT_WIDTH, y, data.missing_label, SMALL_FONT_SIZE, **style)
            continue
        length = bar_width * (bar.value / value_range)
        color = HIGHLIGHT_COLOR if bar.is_highlighted else MUTED_BAR_COLOR
        left = zero_x + min(length, 0)
        axes.barh(y, max(abs(length), MIN_BAR_LENGTH), BAR_HEIGHT, left, color=color)
        _draw_text(axes, CONTENT_WIDTH, y, format_number(bar.value, digits), ha="right")


def _measure_column(labels: list[str]) -> float:
    return max((measure_text(label, FONT_SIZE) for label in labels), default=0)


def _draw_text(
    axes: Axes, x: float, y: float, text: str, font_size: float = FONT_SIZE, **style: Any
) -> None:
    """Draw one line of `text` whose digits are vertically centered on `y`."""
    if text:
        axes.text(x, y + DIGIT_HALF_HEIGHT * font_size, text, size=font_size, **style)
