"""Converts nested JSON lists to arrays, and reports the path of any invalid element."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeAlias

import numpy as np

from service.core.arrays import FloatArray, Json
from service.core.errors import ErrorPath, InputError, format_value
from service.core.limits import MAX_MAGNITUDE
from service.core.space import Space

PathResolver: TypeAlias = Callable[[int], ErrorPath]
"""Maps an index in a flat list of values to that value's path in the input."""

PROBABILITY_SUM_TOLERANCE = 1.001e-4
"""The documented 1e-4, plus a margin for floating-point error."""


def infer_shape(grid: Json) -> tuple[int, ...]:
    """Return the shape of `grid`, as inferred from the first element at each depth."""
    shape = []
    while isinstance(grid, list):
        shape.append(len(grid))
        grid = grid[0] if grid else None
    return tuple(shape)


def unravel_path(index: int, shape: Sequence[int]) -> ErrorPath:
    """Convert the row-major `index` to a path into nested lists of `shape`."""
    return tuple(map(int, np.unravel_index(index, shape))) if shape else ()


def flatten_grid(grid: Json, shape: Sequence[int]) -> list[Json]:
    """Return the elements of `grid` in row-major order, after validating that it has `shape`."""
    elements = [grid]
    for depth, size in enumerate(shape):
        for index, element in enumerate(elements):
            if not isinstance(element, list) or len(element) != size:
                is_list = isinstance(element, list)
                actual = f"length {len(element):,}" if is_list else format_value(element)
                raise InputError(
                    f"Expected a list of length {size:,}; got {actual}.",
                    *unravel_path(index, shape[:depth]),
                )
        elements = list(chain.from_iterable(elements))
    return elements


def flatten_state_grid(grid: Json, space: Space) -> list[Json]:
    """Return the cell of each state of `space` from `grid`, which has shape `space.table_shape`.

    Cells without a state are ignored.
    """
    cells = flatten_grid(grid, space.table_shape)
    if space.state_grid is None:
        return cells
    return [cells[index] for index in space.state_grid.cell_indices.tolist()]


def get_state_path(state: int, space: Space) -> ErrorPath:
    """Return the path of the index `state` in nested lists with shape `space.table_shape`."""
    cell_index = state if space.state_grid is None else int(space.state_grid.cell_indices[state])
    return unravel_path(cell_index, space.table_shape)


def parse_numbers(values: list[Json], get_path: PathResolver) -> FloatArray:
    """Convert `values` to a 1-D array. Raises at `get_path(index)` for an invalid number."""
    if not set(map(type, values)) <= {int, float}:
        index = next(i for i, value in enumerate(values) if type(value) not in (int, float))
        raise InputError(f"Expected a number; got {format_value(values[index])}.", *get_path(index))
    numbers = np.array(values, np.float64)
    if (out_of_range := np.flatnonzero(np.abs(numbers) > MAX_MAGNITUDE)).size:
        index = int(out_of_range[0])
        raise InputError(
            f"Expected a number within ±{MAX_MAGNITUDE:g}; got {numbers[index]}.", *get_path(index)
        )
    return numbers


def parse_probabilities(values: list[Json], get_path: PathResolver) -> FloatArray:
    """Convert `values` to a 1-D array. Raises at `get_path(index)` for a value outside [0, 1]."""
    probabilities = parse_numbers(values, get_path)
    if (out_of_range := np.flatnonzero((probabilities < 0) | (probabilities > 1))).size:
        index = int(out_of_range[0])
        raise InputError(
            f"Expected a probability from 0 to 1; got {values[index]}.", *get_path(index)
        )
    return probabilities


def find_unnormalized_row(row_sums: FloatArray) -> int | None:
    """Return the first index at which `row_sums` differs from 1 beyond the tolerance, or None."""
    indices = np.flatnonzero(np.abs(row_sums - 1) > PROBABILITY_SUM_TOLERANCE)
    return int(indices[0]) if indices.size else None
