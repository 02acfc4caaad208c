"""The marker and the color of each action."""

import re

import numpy as np
from matplotlib import colormaps

from service.core.arrays import FloatArray
from service.core.labels import Label
from service.results.plots.colors import SERIES_COLORS, to_rgb_array
from service.results.plots.shapes import (
    ARROW,
    CIRCLE,
    DASH,
    DIAMOND,
    DIRECTION_ANGLES,
    PLUS,
    SQUARE,
    rotate_polygon,
)

NUMBER_PATTERN = re.compile(r"[-+]?\d*\.?\d+")
GENERIC_MARKERS = [CIRCLE * 0.6, PLUS * 0.85, DASH, DIAMOND * 0.8, SQUARE * 0.55]


def get_action_markers(actions: list[Label]) -> list[FloatArray]:
    """Return a polygon per action: an arrow for a direction or a force, else a generic marker.

    The list is empty if `actions` needs more generic markers than there are.
    """
    if forces := _parse_forces(actions):
        return [
            rotate_polygon(ARROW, np.copysign(90, force)) * (0.4 + 0.6 * abs(force))
            if force
            else CIRCLE * 0.3
            for force in forces
        ]
    angles = [_get_direction_angle(action) for action in actions]
    if angles.count(None) > len(GENERIC_MARKERS):
        return []
    generic_markers = iter(GENERIC_MARKERS)
    return [
        next(generic_markers) if angle is None else rotate_polygon(ARROW, angle) for angle in angles
    ]


def get_action_colors(actions: list[Label]) -> FloatArray:
    """Return RGB of shape (len(actions), 3). Forces get a diverging color map."""
    if forces := _parse_forces(actions):
        return np.array(colormaps["RdYlBu_r"](0.5 + 0.42 * np.array(forces))[:, :3])
    if len(actions) <= len(SERIES_COLORS):
        return 0.2 + 0.8 * to_rgb_array(*SERIES_COLORS[: len(actions)])
    return np.array(colormaps["plasma"](np.linspace(0.2, 1, len(actions)))[:, :3])


def get_action_numbers(policy_actions: FloatArray, actions: list[Label]) -> FloatArray | None:
    """Replace the indices `policy_actions` by their `actions`, if these are all integers."""
    if not all(type(action) is int for action in actions):
        return None
    numbers = np.array([*actions, np.nan], float)
    return numbers[np.nan_to_num(policy_actions, nan=-1).astype(np.intp)]


def _get_direction_angle(action: Label) -> int | None:
    return DIRECTION_ANGLES.get(re.split("[ _]", str(action))[-1])


def _parse_forces(actions: list[Label]) -> list[float]:
    """Return `actions` scaled to [-1, 1] if all are numbers and both signs occur, else []."""
    if not all(NUMBER_PATTERN.fullmatch(str(action)) for action in actions):
        return []
    forces = [float(str(action)) for action in actions]
    if not min(forces, default=0) < 0 < max(forces, default=0):
        return []
    max_magnitude = max(map(abs, forces))
    return [force / max_magnitude for force in forces]
