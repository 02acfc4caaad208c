"""Stochastic policies as arrays of action probabilities, shape (n_states, n_actions).

Each function takes `action_mask`, the legal actions, of the same shape. In the result an illegal
action has probability 0, and the row of a state without actions is all 0. Other arguments may
have a leading time axis, which the result then has too.
"""

import numpy as np

from service.algorithms.kernels.jit import compile_kernel
from service.core.arrays import BoolArray, FloatArray


def normalize_weights(weights: FloatArray, action_mask: BoolArray) -> FloatArray:
    """Scale each row of `weights` to sum to 1. A row with no legal weight becomes uniform."""
    weights = weights * action_mask
    weights = np.where(weights.any(axis=-1, keepdims=True), weights, action_mask)
    probabilities: FloatArray = weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    return probabilities


def build_uniform_policy(action_mask: BoolArray) -> FloatArray:
    """Give equal probability to the actions in each row of `action_mask`."""
    return normalize_weights(np.ones(action_mask.shape), action_mask)


def to_action_probabilities(actions: FloatArray, action_mask: BoolArray) -> FloatArray:
    """One-hot encode the indices `actions`, shape (n_states,). NaN gives a uniform row."""
    probabilities = np.zeros((*actions.shape, action_mask.shape[1]))
    _fill_one_hot_rows(
        np.array(actions, np.float64).reshape(-1, len(action_mask)),
        np.ascontiguousarray(action_mask),
        probabilities.reshape(-1, *action_mask.shape),
    )
    return probabilities


@compile_kernel
def _fill_one_hot_rows(
    actions: FloatArray, action_mask: BoolArray, probabilities: FloatArray
) -> None:
    """Fill the zeroed `probabilities`, shape (n_times, n_states, n_actions), from `actions`."""
    for time in range(len(actions)):
        for state in range(len(action_mask)):
            action, row = actions[time, state], probabilities[time, state]
            is_legal = action_mask[state]
            if action >= 0 and is_legal[int(action)]:
                row[int(action)] = 1
                continue
            legal_count = 0
            for flag in is_legal:
                legal_count += flag
            for index in range(len(row)):
                row[index] = is_legal[index] / max(legal_count, 1)


def build_epsilon_greedy_policy(
    greedy_actions: FloatArray, epsilon: float, action_mask: BoolArray
) -> FloatArray:
    """Mix `greedy_actions`, shape (n_states,), with the uniform policy at weight `epsilon`."""
    greedy_policy = to_action_probabilities(greedy_actions, action_mask)
    return (1 - epsilon) * greedy_policy + epsilon * build_uniform_policy(action_mask)


def build_softmax_policy(q: FloatArray, temperature: float, action_mask: BoolArray) -> FloatArray:
    """Weight actions by exp(`q` / `temperature`). An action whose value is NaN gets weight 0."""
    q = np.where(action_mask, q, np.nan)
    with np.errstate(over="ignore"):
        weights = np.exp((q - np.fmax.reduce(q, axis=-1, keepdims=True)) / temperature)
    return normalize_weights(np.nan_to_num(weights), action_mask)
