"""A matplotlib figure of fixed width whose height follows its content. Lengths are in points."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine

from service.results.plots.colors import GRID_COLOR, MUTED_TEXT_COLOR, TEXT_COLOR
from service.results.plots.text import FONT_FAMILY, escape_label, wrap_text

ImageFormat: TypeAlias = Literal["svg", "png"]

POINTS_PER_INCH = 72
PNG_DPI = 200
# The image is 432 points wide, so that a point is still nearly a pixel on a phone.
CONTENT_WIDTH, PADDING, VERTICAL_PADDING, MARGIN = 404, 3, 4.5, 11
FIGURE_WIDTH = CONTENT_WIDTH + 2 * PADDING
TITLE_FONT_SIZE, FONT_SIZE, SMALL_FONT_SIZE, TICK_FONT_SIZE = 14, 10.5, 9.5, 9
# Upper bounds on the height of the decorations, which keep the first layout from collapsing.
MAX_FIGURE_DECORATION_HEIGHT, MAX_ROW_DECORATION_HEIGHT = 600, 80

STYLE = {
    # Listing matplotlib's fallback font suppresses its warning for each glyph taken from it.
    "font.family": ["sans-serif", "Last Resort High-Efficiency"],
    "font.sans-serif": [FONT_FAMILY, "Verdana"],
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "valuegrid",
    "axes.labelcolor": MUTED_TEXT_COLOR,
    "axes.labelsize": SMALL_FONT_SIZE,
    "axes.titlepad": 4,
    "axes.titley": 1,
    "grid.color": GRID_COLOR,
    "grid.linewidth": 0.6,
    "legend.borderaxespad": PADDING / FONT_SIZE,
    "legend.borderpad": 0,
    "legend.fontsize": FONT_SIZE,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "xtick.labelcolor": MUTED_TEXT_COLOR,
    "xtick.labelsize": TICK_FONT_SIZE,
    "xtick.bottom": False,
    "xtick.major.size": 0,
    "ytick.labelcolor": MUTED_TEXT_COLOR,
    "ytick.labelsize": TICK_FONT_SIZE,
    "ytick.left": False,
    "ytick.major.size": 0,
}
# Dates and version numbers would make the output differ between runs.
EMPTY_METADATA = {
    "svg": dict.fromkeys(("Date", "Creator", "Format", "Type")),
    "png": {"Software": None},
}

_style_lock = threading.Lock()


class Chart:
    """From top to bottom: a title, a caption, a grid of axes, a legend and a footnote.

    Constrained layout reserves one margin per side of a figure. The caption and the legend
    therefore belong to the subfigure `body`, which stacks them inside the title and the footnote.
    """

    def __init__(self, title: str) -> None:
        self.figure = Figure(dpi=PNG_DPI)
        FigureCanvasAgg(self.figure)
        self.body = self.figure.add_subfigure(self.figure.add_gridspec()[0])
        self.figure.suptitle(**_format_paragraph(escape_label(title), TITLE_FONT_SIZE), zorder=-1)

    def set_caption(self, text: str) -> None:
        # The low zorder puts the text first in an SVG, which is the order of reading.
        self.body.suptitle(**_format_paragraph(text, FONT_SIZE), color=MUTED_TEXT_COLOR, zorder=-1)

    def set_footnote(self, *sentences: str) -> None:
        if text := " ".join(filter(None, sentences)):
            self.figure.supxlabel(
                **_format_paragraph(text, SMALL_FONT_SIZE), color=MUTED_TEXT_COLOR
            )

    def add_legend(self, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
        """Add a legend below the axes. `options` are those of `Figure.legend`."""
        if handles:
            self.body.legend(handles, labels, loc="outside lower left", **options)

    def create_grid(self, row_heights: Sequence[float], column_count: int = 1) -> GridSpec:
        """Create the grid for the chart's axes, in a figure that is taller than it needs."""
        decoration_height = MAX_FIGURE_DECORATION_HEIGHT
        decoration_height += MAX_ROW_DECORATION_HEIGHT * len(row_heights)
        self._set_height(sum(row_heights) + decoration_height)
        self._grid = self.body.add_gridspec(
            len(row_heights), column_count, height_ratios=row_heights
        )
        return self._grid

    def create_axes(self, height: float) -> Axes:
        """Create a grid with a single axes without frame or ticks, and return the axes."""
        cell = self.create_grid([height])[0]
        return self.body.add_subplot(cell, frame_on=False, xticks=[], yticks=[])

    def apply_layout(self) -> None:
        """Run constrained layout. An engine attached to the figure would run again on saving."""
        w_pad, h_pad = PADDING / POINTS_PER_INCH, VERTICAL_PADDING / POINTS_PER_INCH
        engine = ConstrainedLayoutEngine(w_pad=w_pad, h_pad=h_pad, wspace=0, hspace=0)
        engine.execute(self.figure)

    def fit_height(self, row_heights: Sequence[float]) -> None:
        """Resize the figure so that the grid's rows have `row_heights`, and lay it out."""
        self._grid.set_height_ratios(row_heights)
        # The first layout measures how much of the height the decorations leave for the rows.
        self.apply_layout()
        scale = get_axes_size(self.body.axes[0])[1] / row_heights[0]
        excess_height = (scale - 1) * sum(row_heights)
        self._set_height(round(self.figure.get_figheight() * POINTS_PER_INCH - excess_height))
        self.apply_layout()

    def render(self, image_format: ImageFormat) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(
            buffer,
            format=image_format,
            bbox_inches=self.figure.bbox_inches.padded(MARGIN / POINTS_PER_INCH),
            metadata=EMPTY_METADATA[image_format],
        )
        if image_format == "svg":
            return buffer.getvalue().replace(b"<text ", b'<text xml:space="preserve" ')
        return buffer.getvalue()

    def _set_height(self, height: float) -> None:
        self.figure.set_size_inches(FIGURE_WIDTH / POINTS_PER_INCH, height / POINTS_PER_INCH)


@contextmanager
def open_chart(title: str) -> Iterator[Chart]:
    """Yield a new chart. Matplotlib's settings are global, so one thread draws at a time."""
    with _style_lock, matplotlib.style.context(["default", STYLE]):
        yield Chart(title)


def get_axes_size(axes: Axes) -> tuple[float, float]:
    """Return the width and height of `axes` in points."""
    points_per_pixel = POINTS_PER_INCH / PNG_DPI
    return axes.bbox.width * points_per_pixel, axes.bbox.height * points_per_pixel


def _format_paragraph(text: str, font_size: float) -> dict[str, Any]:
    """Return the arguments of `suptitle` or `supxlabel` for wrapped, left-aligned `text`."""
    return {
        "t": wrap_text(text, font_size, CONTENT_WIDTH),
        "x": PADDING / FIGURE_WIDTH,
        "ha": "left",
        "size": font_size,
    }
