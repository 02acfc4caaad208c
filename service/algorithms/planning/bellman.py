"""The Bellman optimality operator, applied to a range of states at once."""

from typing import Any, NamedTuple

import numpy as np

from service.algorithms.kernels.intrinsics import select_branchless
from service.algorithms.kernels.jit import compile_inline, compile_kernel
from service.algorithms.planning.csr import (
    CsrMatrix,
    multiply_matrix,
    multiply_row,
    prefetch_entries,
    specialize_by_width,
)
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import FloatArray, IntArray

SHARED_ROWS = -1
"""Replaces the `width` of `_maximize_q` if the expectation of each row is already computed."""
MIN_PREFETCHED_ENTRIES = 500_000
"""A smaller matrix stays in the cache, so prefetching would only add instructions."""


class BellmanOperator(NamedTuple):
    """The arrays that `apply_bellman_operator` needs."""

    matrix: CsrMatrix
    row_indices: IntArray
    """With `matrix`, the result of `SparseMdp.distinct_successors`."""
    width: int
    """The length of every row of `matrix`, or VARIABLE_WIDTH."""
    rewards: FloatArray
    gamma: float
    expectations: FloatArray
    """A buffer for the expected next value of each row of `matrix`, if pairs share rows."""

    @classmethod
    def from_mdp(cls, mdp: SparseMdp, gamma: float) -> "BellmanOperator":
        """Return the operator of `mdp` with the discount factor `gamma`."""
        matrix, row_indices = mdp.distinct_successors
        expectations = np.empty(len(matrix.indptr) - 1 if len(row_indices) else 0)
        return cls(matrix, row_indices, mdp.row_width, mdp.rewards, float(gamma), expectations)


class Backup(NamedTuple):
    """The outputs of `apply_bellman_operator`, with NaN where undefined."""

    q: FloatArray
    """r + γ P v, shape (n_states, n_actions); or one row, as a buffer, if `q` is not needed."""
    values: FloatArray
    """The maximum of each row of `q`."""
    policy: FloatArray
    """The first action that attains it."""


@compile_kernel
def apply_bellman_operator(
    operator: BellmanOperator, values: FloatArray, states: tuple[Any, int], backup: Backup
) -> None:
    """Fill `backup` for the half-open range `states`, from the next states' `values`."""
    if len(operator.row_indices):
        multiply_matrix(operator.matrix, operator.width, values, operator.expectations)
        _maximize_shared_q(np.int64(SHARED_ROWS), (operator, values, states, backup))
    else:
        _maximize_q_by_width(operator.width, (operator, values, states, backup))


def _maximize_q(
    width: Any, arguments: tuple[BellmanOperator, FloatArray, tuple[int, int], Backup]
) -> None:
    operator, values, states, backup = arguments
    matrix, row_indices, _, rewards, gamma, expectations = operator
    n_actions = rewards.shape[1]
    should_prefetch = width > 0 and len(matrix.data) >= MIN_PREFETCHED_ENTRIES
    q_stride = n_actions if len(backup.q) > 1 else 0
    for signed_state in range(*states):
        state, first_row = np.uint64(signed_state), signed_state * n_actions
        if should_prefetch:
            prefetch_entries(matrix, first_row * width, n_actions * width)
        max_q, best_action = -np.inf, 0
        for action in range(n_actions):
            row = np.uint64(first_row + action)
            if width == SHARED_ROWS:
                expectation = expectations[row_indices[row]]
            else:
                expectation = multiply_row(matrix, width, first_row + action, values)
            action_value = rewards.flat[row] + gamma * expectation
            q_index = np.uint64(signed_state * q_stride + action)
            backup.q.flat[q_index] = action_value if action_value > -np.inf else np.nan
            best_action = select_branchless(action_value > max_q, action, best_action)
            max_q = action_value if action_value > max_q else max_q
        # Adding NaN avoids an unpredictable branch on states without actions.
        nan_or_zero = select_branchless(max_q > -np.inf, 0.0, np.nan)
        backup.values[state] = max_q + nan_or_zero
        backup.policy[state] = best_action + nan_or_zero


_maximize_shared_q = compile_inline(_maximize_q)
_maximize_q_by_width = specialize_by_width(_maximize_q)
