"""Polygons of shape (vertex count, 2) in a unit square centered on the origin, y pointing down."""

from typing import NamedTuple, TypeAlias

import numpy as np

from service.core.arrays import FloatArray


class Layer(NamedTuple):
    """A filled polygon. Colors are hex strings or RGB arrays."""

    polygon: FloatArray
    color: FloatArray | str
    edge_color: str = "none"


Symbol: TypeAlias = list[Layer]
"""Layers that are drawn on top of each other, from bottom to top."""

EDGE_WIDTH = 0.9


def _build_radial_polygon(vertex_count: int, radii: tuple[float, ...] = (0.5,)) -> FloatArray:
    """Return vertices at equal angles, whose distances from the origin cycle through `radii`."""
    angles = np.arange(vertex_count) * (2 * np.pi / vertex_count)
    distances = np.resize(radii, vertex_count)
    return np.column_stack((distances * np.sin(angles), -distances * np.cos(angles)))


def _build_symmetric_polygon(*right_half: tuple[float, float]) -> FloatArray:
    return np.array([*right_half, *((-x, y) for x, y in reversed(right_half))])


def rotate_polygon(polygon: FloatArray, degrees: float) -> FloatArray:
    """Rotate `polygon` clockwise about the origin."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.asarray(polygon @ [[cos, sin], [-sin, cos]])


SQUARE = _build_symmetric_polygon((0.5, -0.5), (0.5, 0.5))
CIRCLE = _build_radial_polygon(24)
DIAMOND = _build_radial_polygon(4)
STAR = _build_radial_polygon(10, (0.55, 0.24))
DASH = SQUARE * (0.8, 0.2)
PLUS = _build_symmetric_polygon(
    (0.1, -0.5), (0.1, -0.1), (0.5, -0.1), (0.5, 0.1), (0.1, 0.1), (0.1, 0.5)
)
CROSS = rotate_polygon(PLUS, 45)
ARROW = _build_symmetric_polygon((0, -0.5), (0.36, 0.02), (0.1, 0.02), (0.1, 0.5))
WEDGE = _build_symmetric_polygon((0, 0), (0.5, -0.5))

DIRECTION_ANGLES = {
    **{"up": 0, "right": 90, "down": 180, "left": 270},
    **{"north": 0, "east": 90, "south": 180, "west": 270},
}
"""Clockwise degrees from `ARROW` and `WEDGE`, which point up."""
