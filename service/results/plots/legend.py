"""The legend and the color bar of a heat map."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import ListedColormap, Normalize, to_hex
from matplotlib.lines import Line2D
from matplotlib.path import Path

from service.results.plots.chart import CONTENT_WIDTH, FONT_SIZE, Chart
from service.results.plots.colors import COLOR_RAMP, ColorScale
from service.results.plots.shapes import EDGE_WIDTH, Layer, Symbol
from service.results.plots.text import measure_text, truncate_text

SYMBOL_SIZE, SYMBOL_PADDING, COLUMN_SPACING = 13, 4, 12
MAX_LEGEND_ACTIONS = 24


class LegendEntry(NamedTuple):
    label: str
    symbol: Symbol


def add_legend(chart: Chart, entries: Sequence[LegendEntry]) -> None:
    """Add `entries` to `chart`, in as many columns as fit its width."""
    labels = [truncate_text(entry.label, FONT_SIZE, CONTENT_WIDTH / 2) for entry in entries]
    handles = [
        tuple(map(_create_handle, entry.symbol)) or Line2D([], [], ls="") for entry in entries
    ]
    chart.add_legend(
        handles,
        labels,
        ncols=_count_columns(labels),
        handlelength=SYMBOL_SIZE / FONT_SIZE,
        handleheight=1,
        handletextpad=SYMBOL_PADDING / FONT_SIZE,
        columnspacing=COLUMN_SPACING / FONT_SIZE,
    )


def draw_color_bar(axes: Axes, scale: ColorScale) -> None:
    """Draw a horizontal color bar for `scale` into `axes`."""
    colors = COLOR_RAMP if scale.low < scale.high else scale.map_values(np.array([scale.low]))
    # The bar spans [0, 1] because matplotlib widens ranges that are empty or subnormal.
    mappable = ScalarMappable(Normalize(0, 1), ListedColormap(colors))
    color_bar = Colorbar(axes, mappable, orientation="horizontal")
    color_bar.outline.set_visible(False)
    assert color_bar.solids is not None
    color_bar.solids.set(rasterized=False, edgecolor="face")
    low, middle, high = scale.tick_labels
    middle += " (log scale)" if scale.is_logarithmic else ""
    color_bar.set_ticks([0, 0.5, 1], labels=[low, middle, high])
    for label, alignment in zip(axes.get_xticklabels(), ("left", "center", "right"), strict=True):
        label.set(horizontalalignment=alignment)


def _create_handle(layer: Layer) -> Line2D:
    vertices = layer.polygon * (1, -1)
    return Line2D(
        [],
        [],
        linestyle="",
        marker=Path([*vertices, vertices[0]], closed=True),
        # Matplotlib rescales a marker so that its largest coordinate is 0.5.
        markersize=SYMBOL_SIZE * 2 * np.abs(vertices).max(),
        markerfacecolor=layer.color if isinstance(layer.color, str) else to_hex(tuple(layer.color)),
        markeredgecolor=layer.edge_color,
        markeredgewidth=EDGE_WIDTH,
    )


def _count_columns(labels: list[str]) -> int:
    """Return the largest column count at which the legend fits `CONTENT_WIDTH`."""
    widths = [measure_text(label, FONT_SIZE) + SYMBOL_SIZE + SYMBOL_PADDING for label in labels]
    for column_count in range(len(labels), 1, -1):
        column_widths = [column.max() for column in np.array_split(widths, column_count)]
        if sum(column_widths) + COLUMN_SPACING * (column_count - 1) <= CONTENT_WIDTH:
            return column_count
    return 1
