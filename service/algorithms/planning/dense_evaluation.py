"""Policy evaluation on a small discounted model, without the set-up cost of sparse matrices."""

from typing import Any

import numpy as np

from service.algorithms.kernels.jit import compile_kernel
from service.algorithms.planning.csr import CsrMatrix
from service.algorithms.planning.linear_system import MAX_UNREFINED_HORIZON
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import FloatArray, IntArray

MAX_STATES = 512
MAX_MULTIPLICATIONS = 2**22
"""Past either limit, elimination takes longer than setting up and running a sparse solver."""


def evaluate_densely(
    mdp: SparseMdp, action_probabilities: FloatArray, gamma: float
) -> FloatArray | None:
    """Return the values of `action_probabilities`, shape (n_states, n_actions), at `gamma`.

    Returns:
        Shape (n_states,), with NaN where a state has no actions. None if `mdp` is too large, or
        `gamma` too close to 1, for Gaussian elimination to be fast and accurate.
    """
    n_states = mdp.n_states
    if n_states > MAX_STATES or (1 - gamma) * MAX_UNREFINED_HORIZON < 1:
        return None
    values = np.empty(n_states)
    is_solved = _solve_by_elimination(
        mdp.successors,
        mdp.rewards,
        np.ascontiguousarray(action_probabilities),
        float(gamma),
        np.empty((n_states, n_states)),
        np.empty(n_states, np.int64),
        values,
    )
    return np.where(mdp.has_actions, values, np.nan) if is_solved else None


@compile_kernel
def _solve_by_elimination(
    successors: CsrMatrix,
    rewards: FloatArray,
    action_probabilities: FloatArray,
    gamma: float,
    upper: FloatArray,
    row_ends: IntArray,
    values: FloatArray,
) -> bool:
    """Solve (I − γP) `values` = r, and return False if that exceeds `MAX_MULTIPLICATIONS`.

    The matrix is diagonally dominant, so no rows are exchanged. A value of 0 is then exactly 0,
    and a tiny value keeps its relative accuracy. `upper` receives the triangular factor, whose
    diagonal is 1 and whose rows are 0 from their entry in `row_ends`.
    """
    n_states, n_actions = rewards.shape
    multiplication_count = 0
    for state in range(n_states):
        row, reward, row_start, row_end = upper[state], 0.0, state, state + 1
        row[:] = 0
        row[state] = 1
        for action in range(n_actions):
            weight = action_probabilities[state, action]
            if weight > 0:
                pair = state * n_actions + action
                reward += weight * rewards[state, action]
                for entry in range(successors.indptr[pair], successors.indptr[pair + 1]):
                    probability = successors.data[entry]
                    if probability:
                        column: Any = np.int64(successors.indices[entry])
                        row[column] -= gamma * weight * probability
                        row_start, row_end = min(row_start, column), max(row_end, column + 1)
        for pivot in range(row_start, state):
            factor = row[pivot]
            if factor:
                tail, pivot_tail = row[pivot + 1 :], upper[pivot, pivot + 1 : row_ends[pivot]]
                for index in range(len(pivot_tail)):
                    tail[index] -= factor * pivot_tail[index]
                reward -= factor * values[pivot]
                row_end = max(row_end, row_ends[pivot])
                multiplication_count += len(pivot_tail)
        if multiplication_count > MAX_MULTIPLICATIONS:
            return False
        tail, scale = row[state + 1 : row_end], 1 / row[state]
        for index in range(len(tail)):
            tail[index] *= scale
        values[state], row_ends[state] = reward * scale, row_end
    for state in range(n_states - 1, -1, -1):
        tail, later_values = upper[state, state + 1 : row_ends[state]], values[state + 1 :]
        for index in range(len(tail)):
            if tail[index]:
                values[state] -= tail[index] * later_values[index]
    return True
