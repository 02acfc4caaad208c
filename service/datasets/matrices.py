"""Parses an MDP given as a transition matrix P and a reward matrix R or cost matrix C."""

from typing import Literal, TypeAlias

import numpy as np

from service.core.arrays import Array, BoolArray, Json
from service.core.errors import InputError
from service.core.limits import Limits
from service.core.mdp import Outcomes
from service.datasets import grids, serializers
from service.datasets.context import DatasetField

AxisOrder: TypeAlias = Literal["action_first", "state_first"]

AXES_BY_ORDER: dict[AxisOrder, str] = {
    "action_first": "P[action][state][next state]",
    "state_first": "P[state][action][next state]",
}
"""In order of preference."""
ILLEGAL_ACTION_HINT = "To make an action illegal, put null in R[state][action] or C[state][action]."


def parse_transition_matrix(matrix: Json, limits: Limits) -> Array:
    """Parse `matrix`, nested lists of probabilities in either `AxisOrder`, within `limits`."""
    shape = grids.infer_shape(matrix)
    if len(shape) != 3 or 0 in shape or shape[2] not in shape[:2]:
        raise InputError(f"P has shape {shape}; expected {' or '.join(AXES_BY_ORDER.values())}.")
    limits.require("max_outcomes", shape[0] * shape[1] * shape[2], "entries")
    probabilities = grids.parse_probabilities(
        grids.flatten_grid(matrix, shape), lambda index: grids.unravel_path(index, shape)
    )
    return probabilities.reshape(shape)


def parse_reward_matrix(matrix: Json, limits: Limits) -> Array:
    """Parse `matrix`, nested lists of rewards or costs with 1 to 3 dimensions, within `limits`.

    With 2 dimensions, null marks an illegal action and becomes NaN.
    """
    shape = grids.infer_shape(matrix)
    if len(shape) not in (1, 2, 3):
        raise InputError(
            f"The matrix has shape {shape}; expected [state], [state][action] or the axes of P."
        )
    values = grids.flatten_grid(matrix, shape)
    limits.require("max_outcomes", len(values), "entries")
    null_indices = [i for i, value in enumerate(values) if value is None] if len(shape) == 2 else []
    for index in null_indices:
        values[index] = 0
    try:
        rewards = grids.parse_numbers(values, lambda index: grids.unravel_path(index, shape))
    except InputError as error:
        raise InputError(f"{error} {ILLEGAL_ACTION_HINT}", *error.field_errors[0].path) from None
    rewards[null_indices] = np.nan
    return rewards.reshape(shape)


def resolve_axis_order(shape: tuple[int, ...], order: AxisOrder | None) -> AxisOrder:
    """Return the axis order of a P with `shape`. `order` is the requested one, if any."""
    state_counts = {"action_first": shape[1], "state_first": shape[0]}
    valid_orders = [name for name in AXES_BY_ORDER if state_counts[name] == shape[2]]
    if order is not None and order not in valid_orders:
        raise InputError(
            f'P has shape {shape}, which does not fit "{order}", {AXES_BY_ORDER[order]}. '
            f'Use "{valid_orders[0]}".',
            "order",
        )
    return order or valid_orders[0]


def convert_matrices_to_outcomes(
    probabilities: Array, rewards: Array, order: AxisOrder, reward_key: str
) -> Outcomes:
    """Validate the matrices against each other, and return the outcomes of the legal actions.

    Entering an absorbing state with reward 0 terminates the episode.

    Args:
        probabilities: P, with its axes in `order`. The rows of illegal actions are ignored.
        rewards: Shape (n_states,), (n_states, n_actions) or that of P. NaN is an illegal action.
        order: The axis order of P.
        reward_key: "R" or "C", for errors.
    """
    axes = (1, 0, 2) if order == "action_first" else (0, 1, 2)
    input_shape, probabilities = probabilities.shape, probabilities.transpose(axes)
    state_count, action_count, _ = probabilities.shape
    if rewards.shape not in ((state_count,), (state_count, action_count), input_shape):
        raise InputError(
            f"{reward_key} has shape {rewards.shape}; expected (states,) = {(state_count,)}, "
            f"(states, actions) = {(state_count, action_count)}, or the shape of P, {input_shape}.",
            reward_key,
        )
    is_legal = np.ones((state_count, action_count), bool)
    if rewards.ndim == 2:
        is_legal = ~np.isnan(rewards)
    if not is_legal.any():
        raise InputError(f"Every entry of {reward_key} is null, so no action is legal.", reward_key)
    _validate_row_sums(probabilities, is_legal, order)

    indices = np.nonzero((probabilities > 0) & is_legal[:, :, None])
    state, action, next_state = indices
    reward = (rewards.transpose(axes) if rewards.ndim == 3 else rewards)[indices[: rewards.ndim]]
    is_terminal = np.bincount(state, (next_state != state) | (reward != 0), state_count) == 0
    return Outcomes(
        state, action, probabilities[indices], next_state, reward, is_terminal[next_state]
    )


def _validate_row_sums(probabilities: Array, is_legal: BoolArray, order: AxisOrder) -> None:
    """`probabilities` has shape (n_states, n_actions, n_states); `order` is that of the input."""
    row_sums = np.where(is_legal, probabilities.sum(axis=2), 1)
    if (row := grids.find_unnormalized_row(row_sums.ravel())) is None:
        return
    state, action = divmod(row, is_legal.shape[1])
    row_sum = row_sums[state, action]
    raise InputError(
        f"The probabilities of state {state} and action {action} sum to {row_sum:.6g}; expected 1."
        + (f" {ILLEGAL_ACTION_HINT}" if row_sum == 0 else ""),
        "P",
        *((action, state) if order == "action_first" else (state, action)),
    )


def _build_matrix_schema(dimension_count: int, item_type: Json = "number") -> dict[str, Json]:
    schema: dict[str, Json] = {"type": item_type}
    for _ in range(dimension_count):
        schema = {"type": "array", "items": schema, "minItems": 1}
    return schema


TRANSITION_MATRIX_FIELD = DatasetField(
    serializers.TRANSITION_MATRIX, parse_transition_matrix, _build_matrix_schema(3)
)
REWARD_MATRIX_FIELD = DatasetField(
    serializers.REWARD_MATRIX,
    parse_reward_matrix,
    {
        "anyOf": [
            _build_matrix_schema(1),
            _build_matrix_schema(2, ["number", "null"]),
            _build_matrix_schema(3),
        ]
    },
)
