"""Draws a panel's cells: colors, and value labels and markers where they fit.

Lengths are in points, and positions are relative to the panel's top left corner.
"""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from service.core.arrays import BoolArray, FloatArray
from service.results.plots.chart import get_axes_size
from service.results.plots.colors import BACKGROUND_COLOR, choose_text_color, to_rgb_array
from service.results.plots.shapes import (
    DIRECTION_ANGLES,
    EDGE_WIDTH,
    SQUARE,
    WEDGE,
    Symbol,
    rotate_polygon,
)
from service.results.plots.text import DIGIT_HALF_HEIGHT, format_cell_values, measure_text

MIN_VECTOR_CELL_SIZE = 7
MIN_FONT_SIZE, MAX_FONT_SIZE = 7, 17
MAX_MARKER_SIZE = 34
MAX_PIXELS_PER_POINT = 1.5
"""The resolution limit of a raster image. A higher one would only enlarge the file."""


class CellGrid:
    """The cells of one panel, on `axes` that are already laid out.

    Arrays passed to its methods have `shape`, or (*shape, 3) for RGB colors.
    """

    def __init__(self, axes: Axes, shape: tuple[int, ...]) -> None:
        self.axes, self.shape = axes, shape
        self.cell_size: FloatArray = np.divide(get_axes_size(axes), shape[::-1])
        """A cell's width and height."""
        self.min_side = float(self.cell_size.min())
        self.is_vector = self.min_side >= MIN_VECTOR_CELL_SIZE
        """Whether cells are large enough to be drawn as polygons and to hold a marker."""
        self._fill_size = self.cell_size - min(1.6, 0.04 * self.min_side)
        self._transform = Affine2D().scale(*1 / self.cell_size) + axes.transData

    def get_centers(self, mask: BoolArray) -> FloatArray:
        """Return the (x, y) center of each cell in `mask`, in row-major order."""
        return np.array((np.argwhere(mask)[:, ::-1] + 0.5) * self.cell_size)

    def fill_cells(self, colors: FloatArray) -> None:
        if self.is_vector:
            mask = np.ones(self.shape, bool)
            self.draw_polygons(SQUARE * self._fill_size, self.get_centers(mask), colors[mask])
        else:
            self._draw_image(colors)

    def annotate_cells(
        self,
        colors: FloatArray,
        values: FloatArray | None,
        policy_actions: FloatArray,
        markers: list[FloatArray],
    ) -> None:
        """Label cells with `values` and draw `markers[action]` for `policy_actions`, if they fit.

        `colors` are the cells' fill colors, which determine the text color.
        """
        if not self.is_vector:
            return
        text_colors = choose_text_color(colors)
        # With markers, the label moves up and the marker moves down.
        offset = np.array([0, self.min_side if markers else 0])
        max_label_size = self.cell_size * (0.84, 0.36 if markers else 0.6)
        if values is not None and self._draw_labels(
            values, text_colors, max_label_size, -0.16 * offset
        ):
            marker_size, marker_offset = 0.3 * self.min_side, 0.23 * offset
        else:
            marker_size, marker_offset = 0.68 * self.min_side, np.zeros(2)
        for action, marker in enumerate(markers):
            mask = policy_actions == action
            self.draw_polygons(
                marker * min(marker_size, MAX_MARKER_SIZE),
                self.get_centers(mask) + marker_offset,
                text_colors[mask],
            )

    def draw_wedges(
        self, direction: str, values: FloatArray, colors: FloatArray, mask: BoolArray
    ) -> bool:
        """Fill the `direction` quarter of the cells in `mask`. Return whether `values` fit."""
        angle = DIRECTION_ANGLES[direction]
        wedge = rotate_polygon(WEDGE, angle) * self._fill_size
        self.draw_polygons(wedge, self.get_centers(mask), colors[mask], BACKGROUND_COLOR)
        offset = rotate_polygon(np.array([0.0, -self.min_side]), angle) * (0.32, 0.36)
        max_label_size = self.cell_size * (0.3, 0.16)
        return self._draw_labels(values, choose_text_color(colors), max_label_size, offset)

    def draw_symbols(self, symbol: Symbol, centers: FloatArray, size: float) -> None:
        for polygon, color, edge_color in symbol:
            self.draw_polygons(polygon * size, centers, color, edge_color)

    def draw_polygons(
        self,
        polygon: FloatArray,
        centers: FloatArray,
        colors: FloatArray | str,
        edge_color: str = "none",
    ) -> None:
        """Draw `polygon` at each of `centers`, as one path per color to keep an SVG small."""
        if not len(centers):
            return
        polygons = centers[:, None] + polygon
        fill_colors = np.broadcast_to(
            to_rgb_array(colors) if isinstance(colors, str) else colors, (len(polygons), 3)
        )
        unique_colors, inverse = np.unique(fill_colors, axis=0, return_inverse=True)
        paths = [
            Path.make_compound_path_from_polys(polygons[inverse == index])
            for index in range(len(unique_colors))
        ]
        collection = PathCollection(
            paths,
            facecolors=unique_colors,
            edgecolors=edge_color,
            linewidths=EDGE_WIDTH,
            transform=self._transform,
            clip_on=False,
            snap=False,
        )
        self.axes.add_collection(collection, autolim=False)

    def _draw_image(self, colors: FloatArray) -> None:
        for axis, length in enumerate(get_axes_size(self.axes)[::-1]):
            colors = _downsample_axis(colors, axis, max_size=int(MAX_PIXELS_PER_POINT * length))
        image = (colors * 255).round().astype(np.uint8)
        extent = (0, self.shape[1], self.shape[0], 0)
        self.axes.imshow(image, extent=extent, aspect="auto", interpolation="none")

    def _draw_labels(
        self, values: FloatArray, colors: FloatArray, max_size: FloatArray, offset: FloatArray
    ) -> bool:
        """Write the finite `values` if all fit `max_size` (width, height); return whether so."""
        mask = np.isfinite(values)
        max_width, max_height = max_size
        if not mask.any() or max_height < MIN_FONT_SIZE:
            return False
        max_font_size = min(max_height, MAX_FONT_SIZE, max(0.29 * self.min_side, 9))
        for digits, min_font_size in ((3, MIN_FONT_SIZE + 2), (2, MIN_FONT_SIZE)):
            labels = format_cell_values(values[mask].tolist(), digits)
            width_in_em = max(measure_text(label, 1) for label in labels)
            font_size = min(max_width / width_in_em, max_font_size)
            if font_size < min_font_size:
                continue
            baselines = self.get_centers(mask) + offset + (0, DIGIT_HALF_HEIGHT * font_size)
            style: dict[str, Any] = {
                "size": round(font_size, 1),
                "ha": "center",
                "transform": self._transform,
            }
            for (x, y), label, color in zip(baselines, labels, colors[mask], strict=True):
                self.axes.text(x, y, label, color=color, **style)
            return True
        return False


def _downsample_axis(image: FloatArray, axis: int, max_size: int) -> FloatArray:
    """Average blocks of the RGB `image` along `axis`, so that at most `max_size` remain."""
    size = image.shape[axis]
    if size <= max_size:
        return image
    block_starts = np.arange(0, size, math.ceil(size / max_size))
    block_sizes = np.expand_dims(np.diff(block_starts, append=size), (1 - axis, 2))
    means = np.add.reduceat(image, block_starts, axis) / block_sizes
    # Quantizing to 52 levels per channel improves compression.
    return np.asarray((means * 51).round() / 51)
