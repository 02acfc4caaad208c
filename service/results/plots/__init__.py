"""Plots of tables and learning curves, as SVG and PNG."""

from collections.abc import Sequence

from service.results.curve import Curve
from service.results.plots.bars import draw_bars
from service.results.plots.chart import ImageFormat, open_chart
from service.results.plots.curves import plot_curves
from service.results.plots.heat_map import draw_heat_maps
from service.results.plots.lines import draw_lines
from service.results.plots.plot_data import PlotData, is_integer_axis
from service.results.table import Table

__all__ = ["IMAGE_FORMATS", "ImageFormat", "draw_curves", "draw_table"]

IMAGE_FORMATS: tuple[ImageFormat, ...] = ("svg", "png")


def draw_table(
    table: Table,
    image_format: ImageFormat,
    *,
    values: Table | None,
    policy: Table | None,
    title: str,
) -> bytes:
    """Render `table` as heat maps or, with one index axis, as lines (integers) or bars (names).

    Args:
        table: The table to plot. Time 0 is shown if its time axis does not fit the plot.
        image_format: The file format of the returned bytes.
        values: The same job's `values` table, if it has one.
        policy: The same job's `policy` table, if it has one.
        title: The text above the plot.
    """
    data = PlotData.from_tables(table, values, policy)
    draw = draw_heat_maps
    if len(data.axes) == 1 and not table.space.binning:
        draw = draw_lines if is_integer_axis(data.axes[0]) else draw_bars
    with open_chart(title) as chart:
        draw(chart, data)
        return chart.render(image_format)


def draw_curves(
    curves: Sequence[Curve],
    image_format: ImageFormat,
    *,
    title: str,
    caption: str = "Total reward per episode",
    x_label: str = "episode",
) -> bytes:
    """Render `curves` in `image_format`: one job's curve, or a sweep's curves, best first.

    `caption` names the plotted quantity, and `x_label` the unit of the horizontal axis.
    """
    with open_chart(title) as chart:
        plot_curves(chart, curves, caption, x_label)
        return chart.render(image_format)
