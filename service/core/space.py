"""The states and actions of a problem, and conversions between indices and labels."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import SupportsInt

import numpy as np

from service.core.arrays import NO_INDEX, Array, FloatArray, IntArray, Json
from service.core.errors import format_value
from service.core.labels import Label, build_default_axis_names, encode_components

FLOOR, WALL, HOLE, START, GOAL = b".#HSG"
MAX_CELLS_PER_STATE = 8
SMALL_GRID_CELLS = 4096
"""Vector states form a grid if it has at most this many cells, or `MAX_CELLS_PER_STATE` each."""


@dataclass(frozen=True)
class Axis:
    """A named table dimension, optionally with a label for each of its `size` indices."""

    name: str
    size: int
    labels: list[Json] | None = None

    @property
    def first_coordinate(self) -> int:
        """The coordinate of index 0: the first label if it is an integer, or else 0."""
        return self.labels[0] if self.labels and type(self.labels[0]) is int else 0


@dataclass(frozen=True, eq=False)
class StateGrid:
    """The layout of vector states on one axis per component. A cell may have no state."""

    axes: list[Axis]
    cell_indices: IntArray
    """The row-major index of each state's cell, with shape (n_states,). It need not ascend."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)


@dataclass(frozen=True)
class Binning:
    """The range of each dimension's equal-width bins. Values outside it are clipped."""

    low: list[float]
    high: list[float]
    angle_count: int = 0
    """The number of leading dimensions that are angles, each observed as a cosine and a sine."""


@dataclass(frozen=True)
class Space:
    """States are indexed in row-major order over `axes`, and actions by their list index."""

    axes: list[Axis]
    actions: list[Label]
    has_user_labels: bool = False
    """Whether there is one axis of user-defined states. Responses then use labels, not indices."""
    binning: Binning | None = None
    tiles: Array | None = field(default=None, compare=False)
    """For a gridworld: FLOOR, WALL, HOLE, START or GOAL, with shape (rows, cols)."""
    state_axes: list[str] | None = None
    """For user-defined vector states: the name of each component. Their labels are tuples."""

    @classmethod
    def from_map(cls, tiles: Array, actions: list[Label]) -> "Space":
        """Create a gridworld's space from `tiles`, with shape (rows, cols), and `actions`."""
        rows, cols = tiles.shape
        return cls([Axis("row", rows), Axis("col", cols)], actions, tiles=tiles)

    @classmethod
    def from_labels(
        cls, states: list[Label], actions: list[Label], state_axes: list[str] | None = None
    ) -> "Space":
        """Create a space from the user-defined labels `states` and `actions`.

        Vector states also form a single axis, so that storage follows the number of states.
        `state_axes` names their components, by default state_0, state_1 and so on.
        """
        if states and isinstance(states[0], tuple):
            state_axes = state_axes or build_default_axis_names(len(states[0]))
        axes = [Axis("state", len(states), states)]
        return cls(axes, actions, has_user_labels=True, state_axes=state_axes)

    @cached_property
    def state_grid(self) -> StateGrid | None:
        """The grid of vector states; None for other states, or if it would be mostly empty."""
        if not self.state_axes:
            return None
        labels, coordinates = encode_components(self.state_labels)
        shape = tuple(map(len, labels))
        if math.prod(shape) > max(SMALL_GRID_CELLS, MAX_CELLS_PER_STATE * self.n_states):
            return None
        axes = list(map(Axis, self.state_axes, shape, labels))
        return StateGrid(axes, np.asarray(np.ravel_multi_index(tuple(coordinates), shape)))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def table_shape(self) -> tuple[int, ...]:
        """The shape of a table with one cell per state, in requests and responses."""
        return self.shape if self.state_grid is None else self.state_grid.shape

    @cached_property
    def n_states(self) -> int:
        return math.prod(self.shape)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def n_pairs(self) -> int:
        return self.n_states * self.n_actions

    @property
    def state_labels(self) -> list[Label]:
        return self.axes[0].labels or []

    def reorder_components(self, state_axes: list[str] | None) -> list[Label]:
        """Return `state_labels` in the component order `state_axes`, if that has the same names."""
        own_axes = self.state_axes or []
        if not state_axes or own_axes == state_axes or sorted(own_axes) != sorted(state_axes):
            return self.state_labels
        order = [own_axes.index(name) for name in state_axes]
        return [
            tuple(label[index] for index in order) if isinstance(label, tuple) else label
            for label in self.state_labels
        ]

    def decode_state(self, state: int) -> Json:
        """Return the user-defined label or the coordinates of `state`; None for NO_INDEX.

        A vector state is a tuple, which serializes as a JSON list.
        """
        if state == NO_INDEX:
            return None
        if self.has_user_labels:
            return self.state_labels[state]
        coordinates = []
        for axis in reversed(self.axes):
            state, index = divmod(state, axis.size)
            coordinates.append(index + axis.first_coordinate)
        return coordinates[::-1]

    def format_state(self, state: SupportsInt) -> str:
        """Format the index `state` for a message."""
        decoded = self.decode_state(int(state))
        return format_value(decoded) if self.has_user_labels else str(decoded)

    def decode_action(self, action: int) -> Label | None:
        """Return the user-defined label or the index of `action`; None for NO_INDEX."""
        if action == NO_INDEX:
            return None
        return self.actions[action] if self.has_user_labels else action

    def decode_states(self, states: IntArray) -> list[Json]:
        """Apply `decode_state` to `states`, decoding each unique state once."""
        unique_states, inverse = np.unique(states, return_inverse=True)
        decoded = [self.decode_state(state) for state in unique_states.tolist()]
        return [decoded[index] for index in inverse.tolist()]

    def discretize(self, observation: list[float]) -> int:
        """Return the index of the state whose bins contain the continuous `observation`."""
        angle_count, dimensions = self._bin_parameters
        if angle_count:
            observation = [
                *(
                    math.atan2(observation[2 * i + 1], observation[2 * i])
                    for i in range(angle_count)
                ),
                *observation[2 * angle_count :],
            ]
        state = 0
        for value, (low, bins_per_unit, size) in zip(observation, dimensions, strict=True):
            position = (value - low) * bins_per_unit
            state = state * size + (
                0 if position < 1 else size - 1 if position >= size else int(position)
            )
        return state

    @cached_property
    def _bin_parameters(self) -> tuple[int, list[tuple[float, float, int]]]:
        """The angle count, and (low, bins per unit, bin count) for each dimension."""
        assert self.binning is not None
        ranges = zip(self.binning.low, self.binning.high, self.shape, strict=True)
        return self.binning.angle_count, [
            (low, size / (high - low), size) for low, high, size in ranges
        ]


def compute_bin_centers(low: float, high: float, size: int) -> FloatArray:
    """Return the centers of `size` equal-width bins from `low` to `high`."""
    return low + (np.arange(size) + 0.5) * ((high - low) / size)
