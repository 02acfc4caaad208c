"""Approximate policy evaluation in the neighborhood of the states whose values still change.

The iteration is preconditioned by an incomplete LU factorization that changes only the diagonal
(D-ILU). I − γ P is an M-matrix, so this is a regular splitting (Meijerink and van der Vorst, 1977):
it converges for every policy, and values that start as a lower bound never overshoot.
Anderson acceleration of depth 1 (Walker and Ni, 2011) halves the iterations, but may overshoot.
"""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.intrinsics import select_branchless
from service.algorithms.kernels.jit import compile_inline, compile_kernel
from service.algorithms.planning.csr import (
    CsrMatrix,
    locate_row,
    multiply_row,
    specialize_by_width,
)
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray

NEIGHBORHOOD_DEPTH = 8
"""The neighborhood holds the states that can reach a changed state in this many transitions."""
MAX_EXTRAPOLATION = 3.0
"""The largest multiple of the last step by which Anderson acceleration extends it."""
MAX_FACTORIZED_ROW_LENGTH = 8
"""Longer rows are left out of the factorization, whose cost is quadratic in the row length."""
SEGMENT_COUNT = 8
"""Consecutive states depend on each other's updates. Interleaving this many segments of the
neighborhood lets the processor overlap the updates."""


class _LocalSystem(NamedTuple):
    """The equations x = residuals + matrix x for the changes x of a neighborhood's values.

    Solving for changes keeps the rounding error of large values out of the iteration.
    """

    states: IntArray
    """The state of each row."""
    row_indices: IntArray
    """The row of each state, or NO_INDEX."""
    matrix: CsrMatrix
    """γ P, with rows as columns. An entry that leaves the neighborhood is 0."""
    residuals: FloatArray
    inverse_pivots: FloatArray
    weights: FloatArray
    """The inverse of the largest correction of each row that counts as converged."""
    changes: FloatArray
    forward_corrections: FloatArray
    corrections: FloatArray
    previous_changes: FloatArray
    """The result of the previous iteration, before extrapolation."""
    previous_errors: FloatArray
    """The `corrections` of the previous iteration, times `weights`."""


class _Evaluation(NamedTuple):
    """The model and the stopping rule of a `LocalPolicyEvaluator`."""

    successors: CsrMatrix
    rewards: FloatArray
    gamma: float
    threshold: float
    relative_threshold: float
    max_iterations: int
    max_extrapolation: float
    min_value: float


class LocalPolicyEvaluator:
    """The evaluation step of modified policy iteration, with its buffers.

    Args:
        mdp: The model.
        gamma: The discount factor, below 1.
        threshold: With `relative_threshold` × |value|, the residual at which evaluation stops.
        relative_threshold: See `threshold`.
        max_iterations: The limit on the iterations of one evaluation.
        includes_predecessors: Whether the neighborhood extends beyond the changed states.
        extrapolates: Whether to use Anderson acceleration, which may overshoot.
    """

    def __init__(
        self,
        mdp: SparseMdp,
        gamma: float,
        threshold: float,
        relative_threshold: float,
        *,
        max_iterations: int,
        includes_predecessors: bool,
        extrapolates: bool,
    ) -> None:
        n_states = mdp.n_states
        self._mdp = mdp
        self._depth = NEIGHBORHOOD_DEPTH if includes_predecessors else 0
        self._evaluation = _Evaluation(
            mdp.successors,
            mdp.rewards,
            gamma,
            threshold,
            relative_threshold,
            max_iterations=max_iterations,
            max_extrapolation=MAX_EXTRAPOLATION if extrapolates else 0.0,
            min_value=mdp.compute_value_lower_bound(gamma),
        )
        self._neighborhood = np.empty(n_states + 1, np.uint32)
        self._system = _LocalSystem(
            np.empty(n_states, np.uint32),
            np.full(n_states, NO_INDEX, np.int32),
            CsrMatrix.allocate(n_states, mdp.row_width * n_states or len(mdp.successors.data)),
            *(np.empty(n_states) for _ in range(8)),
        )

    def update_values(
        self,
        changed_states: IntArray,
        policy: IntArray,
        values: FloatArray,
        needs_backup: BoolArray,
    ) -> None:
        """Move `values` toward those of `policy`, in the neighborhood of `changed_states`.

        `needs_backup` is overwritten with the mask of the neighborhood and its predecessors. It
        and `policy` and `values` have shape (n_states,).
        """
        mdp = self._mdp
        # Marking the states without actions as visited keeps them out of the neighborhood.
        np.logical_not(mdp.has_actions, out=needs_backup)
        size = _find_neighborhood(
            mdp.predecessor_states, changed_states, self._depth, self._neighborhood, needs_backup
        )
        needs_backup &= mdp.has_actions
        states = self._neighborhood[:size]
        states.sort()
        _evaluate_states(self._evaluation, mdp.row_width, states, policy, self._system, values)


@compile_kernel
def _find_neighborhood(
    predecessors: CsrMatrix,
    changed_states: IntArray,
    depth: int,
    queue: IntArray,
    is_visited: BoolArray,
) -> int:
    """Search `depth` levels backward from `changed_states`; return the neighborhood's size.

    `queue`, shape (n_states + 1,), then starts with the neighborhood. `is_visited` covers one more
    level of predecessors.
    """
    for index, state in enumerate(changed_states):
        queue[index], is_visited[state] = state, True
    level_start, size = 0, len(changed_states)
    for _ in range(depth + 1):
        level = queue[level_start:size]
        level_start = size
        for state in level:
            entry, end = predecessors.indptr[state], predecessors.indptr[np.uint32(state + 1)]
            while entry < end:
                predecessor = predecessors.indices[entry]
                # An unconditional write avoids an unpredictable branch.
                queue[np.uint64(size)] = predecessor
                size += not is_visited[predecessor]
                is_visited[predecessor] = True
                entry += np.uint32(1)
    return level_start


@compile_kernel
def _evaluate_states(
    evaluation: _Evaluation,
    width: int,
    states: IntArray,
    policy: IntArray,
    system: _LocalSystem,
    values: FloatArray,
) -> None:
    """Update the `values` of the sorted `states` under `policy`, with `system` as the buffer."""
    size, segment_length = 0, len(states) // SEGMENT_COUNT + 1
    for offset in range(segment_length):
        for index in range(offset, len(states), segment_length):
            system.states[size], system.row_indices[states[index]] = states[index], size
            size += 1
    _build_system(width, (evaluation, policy, values, system, len(states)))
    _solve_system(width, (system, len(states), evaluation))
    for row, state in enumerate(system.states[:size]):
        values[state] = max(values[state] + system.changes[row], evaluation.min_value)
        system.row_indices[state] = NO_INDEX


@specialize_by_width
def _build_system(
    width: int, arguments: tuple[_Evaluation, IntArray, FloatArray, _LocalSystem, int]
) -> None:
    """Fill the first `size` rows of `system` from its `states`, with no change so far."""
    evaluation, policy, values, system, size = arguments
    successors, rewards, gamma, threshold, relative_threshold = evaluation[:5]
    matrix = system.matrix
    for row in range(size):
        state = system.states[row]
        action = policy[state]
        pair = state * rewards.shape[1] + action
        q = rewards[state, np.uint64(action)] + gamma * multiply_row(
            successors, width, pair, values
        )
        system.residuals[row] = q - values[state]
        system.weights[row] = 1 / (threshold + relative_threshold * abs(q))
        system.changes[row] = system.corrections[row] = 0.0
        system.previous_changes[row] = system.previous_errors[row] = 0.0
        source, length = locate_row(successors, width, pair)
        start = locate_row(matrix, width, row)[0]
        for offset in range(length):
            column = system.row_indices[successors.indices[source + np.uint64(offset)]]
            probability = successors.data[source + np.uint64(offset)] * (column != NO_INDEX)
            matrix.indices[start + np.uint64(offset)] = max(column, 0)
            matrix.data[start + np.uint64(offset)] = gamma * probability
        matrix.indptr[row + 1] = start + length
    for row in range(size):
        system.inverse_pivots[row] = 1 / _compute_pivot(matrix, width, row, system.inverse_pivots)


@compile_inline
def _compute_pivot(matrix: CsrMatrix, width: int, row: int, inverse_pivots: FloatArray) -> float:
    """Return 1 minus the probability of returning to `row` at once or through one earlier row."""
    start, length = locate_row(matrix, width, row)
    pivot = 1.0
    for offset in range(length):
        column = matrix.indices[start + np.uint64(offset)]
        next_start, next_length = locate_row(matrix, width, column)
        return_probability = 0.0
        if next_length <= MAX_FACTORIZED_ROW_LENGTH:
            for next_offset in range(next_length):
                entry = next_start + np.uint64(next_offset)
                is_return = matrix.indices[entry] == row
                return_probability += select_branchless(is_return, matrix.data[entry], 0.0)
        weight = select_branchless(
            column < row, return_probability * inverse_pivots[column], 1.0 * (column == row)
        )
        pivot -= matrix.data[start + np.uint64(offset)] * weight
    return pivot


@specialize_by_width
def _solve_system(width: int, arguments: tuple[_LocalSystem, int, _Evaluation]) -> None:
    """Iterate on the `changes` of the first `size` rows of `system`."""
    system, size, evaluation = arguments
    matrix, changes, inverse_pivots = system.matrix, system.changes, system.inverse_pivots
    forward_corrections, corrections = system.forward_corrections, system.corrections
    for iteration in range(evaluation.max_iterations):
        for row in range(size):
            residual = system.residuals[row] - changes[row]
            residual += multiply_row(matrix, width, row, changes)
            forward_corrections[row] = correction = residual * inverse_pivots[row]
            changes[row] += correction
        # Back substitution. The corrections of earlier rows are still 0, so only later rows count.
        for step in range(size):
            index = np.uint64(size - 1 - step)
            correction = multiply_row(matrix, width, index, corrections) * inverse_pivots[index]
            corrections[index] = forward_corrections[index] + correction
        is_last = iteration == evaluation.max_iterations - 1
        if _finish_iteration(system, size, 0.0 if is_last else evaluation.max_extrapolation):
            return


@compile_kernel
def _finish_iteration(system: _LocalSystem, size: int, max_extrapolation: float) -> bool:
    """Apply and clear the `corrections`, and extrapolate. Return whether they were negligible."""
    product, squared_norm, is_converged = 0.0, 0.0, True
    for row in range(size):
        error = system.corrections[row] * system.weights[row]
        decrease = system.previous_errors[row] - error
        system.previous_errors[row] = error
        product += error * decrease
        squared_norm += decrease * decrease
        is_converged &= abs(error) <= 1
    # This factor minimizes the norm of the extrapolated errors.
    factor = product / squared_norm
    factor = min(factor, max_extrapolation) if factor > 0 and not is_converged else 0.0
    for row in range(size):
        change = system.changes[row] + system.corrections[row] - system.forward_corrections[row]
        system.changes[row] = change + factor * (change - system.previous_changes[row])
        system.previous_changes[row], system.corrections[row] = change, 0.0
    return is_converged
