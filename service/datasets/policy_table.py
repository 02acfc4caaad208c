"""Parses a policy given as a grid of actions or of action probabilities."""

import numpy as np

from service.core.arrays import FloatArray, Json
from service.core.errors import InputError, format_value, prefix_error_path
from service.core.space import Space
from service.datasets import grids
from service.datasets.action_sequences import (
    ACTION_TYPES,
    build_action_codes,
    describe_unknown_action,
)


def parse_policy_table(grid: Json, space: Space) -> FloatArray:
    """Parse a deterministic or stochastic policy.

    Args:
        grid: Nested lists with shape `space.table_shape`. The cells are either all actions (names
            or indices) or all lists of `space.n_actions` probabilities. Any cell may be null.
        space: The states and actions of the problem.

    Returns:
        Action probabilities with shape (n_states, n_actions). A null cell gives a row of zeros.
    """
    cells = grids.flatten_state_grid(grid, space)
    if any(isinstance(cell, list) for cell in cells):
        return _parse_stochastic_policy(cells, space)
    return _parse_deterministic_policy(cells, space)


def _parse_stochastic_policy(cells: list[Json], space: Space) -> FloatArray:
    rows = [[0] * space.n_actions if cell is None else cell for cell in cells]
    for state, row in enumerate(rows):
        with prefix_error_path(*grids.get_state_path(state, space)):
            grids.flatten_grid(row, [space.n_actions])
    probabilities = grids.parse_probabilities(
        [0 if value is None else value for row in rows for value in row],
        lambda index: (
            *grids.get_state_path(index // space.n_actions, space),
            index % space.n_actions,
        ),
    ).reshape(len(rows), -1)
    row_sums = probabilities.sum(axis=1)
    invalid_state = grids.find_unnormalized_row(np.where(row_sums == 0, 1, row_sums))
    if invalid_state is not None:
        raise InputError(
            f"The action probabilities sum to {row_sums[invalid_state]:.6g}; expected 1.",
            *grids.get_state_path(invalid_state, space),
        )
    return probabilities


def _parse_deterministic_policy(cells: list[Json], space: Space) -> FloatArray:
    codes = build_action_codes(space) | {code: code for code in range(space.n_actions)}
    probabilities = np.zeros((len(cells), space.n_actions))
    for state, cell in enumerate(cells):
        if type(cell) in ACTION_TYPES and cell in codes:
            probabilities[state, codes[cell]] = 1
        elif cell is not None:
            raise InputError(
                _describe_invalid_cell(cell, space), *grids.get_state_path(state, space)
            )
    return probabilities


def _describe_invalid_cell(cell: Json, space: Space) -> str:
    if type(cell) in (int, float) and space.has_user_labels:
        return (
            f"Expected an action index from 0 to {space.n_actions - 1}; got {format_value(cell)}. "
            f'To give a label, quote it, as in "{space.actions[-1]}".'
        )
    if isinstance(cell, dict):
        return "Expected an action or a list with the probability of each action; got an object."
    return describe_unknown_action(cell, space)
