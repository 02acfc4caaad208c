"""Policy iteration with inexact evaluation, for rapidly mixing discounted models.

If no episode terminates, adding a constant to all values only shifts all Bellman residuals. That
component, the slowest to converge, is then left out of evaluation and solved for in closed form,
which makes the stopping rule MacQueen's bound on the span of the residuals (Puterman, 6.6.3).
"""

from typing import Literal, NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_inline, compile_kernel
from service.algorithms.planning.bellman import (
    Backup,
    BellmanOperator,
    apply_bellman_operator,
)
from service.algorithms.planning.csr import VARIABLE_WIDTH, CsrMatrix, copy_row
from service.algorithms.planning.gauss_seidel import (
    BACKUP_ROUNDING_ERROR,
    ENTRIES_PER_CANCELLATION_CHECK,
)
from service.algorithms.planning.iterative_evaluation import (
    LinearSystem,
    reduce_residuals,
)
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import NO_INDEX, FloatArray, IntArray
from service.core.progress import CancellationCheck

MAX_IMPROVEMENTS = 40
MAX_RESIDUAL_RATIO = 0.3
"""Each evaluation reduces the residual to at most this ratio."""
CHEAP_BACKUP_ACTIONS = 5
"""Up to this many actions, that ratio is otherwise the fraction of actions that changed."""
MIN_CHANGED_FRACTION = 0.25
"""If the first evaluation changes fewer values, Gauss-Seidel sweeps over those are cheaper."""

_CONVERGED, _LOCALIZED, _STALLED, _RUNNING = range(4)


class InexactResult(NamedTuple):
    """The outcome of `run_inexact_policy_iteration`. The arrays have shape (n_states,)."""

    status: Literal["converged", "localized", "stalled"]
    values: FloatArray
    """The last Bellman backup."""
    policy: IntArray
    """The actions that attain `values`."""


class _Iterate(NamedTuple):
    """The arrays that an iteration updates."""

    values: FloatArray
    policy: IntArray
    system: LinearSystem
    """The equations of `policy`."""
    backup: Backup
    residuals: FloatArray
    workspace: FloatArray


def run_inexact_policy_iteration(
    mdp: SparseMdp,
    gamma: float,
    threshold: float,
    initial_values: FloatArray,
    check_cancelled: CancellationCheck,
) -> InexactResult:
    """Iterate until every Bellman residual is within `threshold`, unless `mdp` is unsuitable.

    Args:
        mdp: The model.
        gamma: The discount factor, below 1.
        threshold: The largest acceptable residual. The error is at most `threshold` / (1 − γ).
        initial_values: Shape (n_states,), with 0 for states without actions.
        check_cancelled: Called periodically; raises to abort.
    """
    operator, n_states = BellmanOperator.from_mdp(mdp, gamma), mdp.n_states
    chain = CsrMatrix.allocate(n_states, operator.width * n_states or len(mdp.successors.data))
    iterate = _Iterate(
        values=initial_values.copy(),
        policy=np.full(n_states, NO_INDEX, np.int64),
        system=LinearSystem(chain, operator.width, float(gamma), mdp.summary.is_stochastic),
        backup=Backup(np.empty((1, mdp.n_actions)), np.empty(n_states), np.empty(n_states)),
        residuals=np.empty(n_states),
        workspace=np.empty((4, n_states)),
    )
    batch_size = 1 + ENTRIES_PER_CANCELLATION_CHECK // (len(mdp.successors.data) + n_states)
    status = _RUNNING
    for start in range(0, MAX_IMPROVEMENTS, batch_size):
        end = min(start + batch_size, MAX_IMPROVEMENTS)
        status = _run_iterations(operator, iterate, float(threshold), initial_values, start, end)
        check_cancelled()
        if status != _RUNNING:
            break
    if status == _CONVERGED:
        return InexactResult("converged", iterate.values + iterate.residuals, iterate.policy)
    if status == _LOCALIZED:
        return InexactResult("localized", initial_values, iterate.policy)
    return InexactResult("stalled", np.nan_to_num(iterate.backup.values), iterate.policy)


@compile_kernel
def _run_iterations(
    operator: BellmanOperator,
    iterate: _Iterate,
    threshold: float,
    initial_values: FloatArray,
    start: int,
    end: int,
) -> int:
    """Improve and evaluate the policy for the iterations from `start` to `end`; return a status."""
    values, policy, system, backup, residuals, workspace = iterate
    n_states, n_actions = operator.rewards.shape
    # The more a backup costs relative to an evaluation step, the more it pays to evaluate
    # accurately, up to the error that the next policy change introduces.
    ratio_per_change = min(max(CHEAP_BACKUP_ACTIONS / n_actions, MAX_RESIDUAL_RATIO), 1) / n_states
    for iteration in range(start, end):
        apply_bellman_operator(operator, values, (np.int64(0), n_states), backup)
        changed_count = _update_policy(operator, backup.policy, policy, system.transition_matrix)
        max_residual, shift, magnitude = _center_residuals(system, backup.values, values, residuals)
        limit = threshold + BACKUP_ROUNDING_ERROR * magnitude
        if max_residual <= limit:
            # After a larger shift, the residuals have the rounding error of the old values.
            if abs(shift) <= magnitude:
                return _CONVERGED
            continue
        ratio = min(ratio_per_change * changed_count, MAX_RESIDUAL_RATIO)
        target = max(ratio * max_residual, limit / 2)
        if not reduce_residuals(system, values, residuals, max_residual, target, workspace):
            return _STALLED
        if iteration == 0 and _is_localized(values, initial_values, limit, system.is_stochastic):
            return _LOCALIZED
    return _RUNNING


@compile_inline
def _is_localized(
    values: FloatArray, initial_values: FloatArray, limit: float, is_stochastic: bool
) -> bool:
    """Return whether few values moved by over `limit`, beyond a common shift if `is_stochastic`."""
    # The majority vote of Boyer and Moore finds the common shift, if there is one.
    shift, vote_count = 0.0, 0
    for state in range(len(values) * is_stochastic):
        change = values[state] - initial_values[state]
        shift = shift if vote_count else change
        vote_count += 1 if abs(change - shift) <= limit else -1
    changed_count = 0
    for state in range(len(values)):
        changed_count += abs(values[state] - initial_values[state] - shift) > limit
    return changed_count < MIN_CHANGED_FRACTION * len(values)


@compile_inline
def _update_policy(
    operator: BellmanOperator, actions: FloatArray, policy: IntArray, chain: CsrMatrix
) -> int:
    """Copy `actions`, with 0 for NaN, to `policy` and their rows to `chain`. Count the changes."""
    changed_count = 0
    for state in range(len(policy)):
        action = int(actions[state] if actions[state] > 0 else 0.0)
        is_changed = action != policy[state]
        changed_count += is_changed
        policy[state] = action
        if is_changed or operator.width == VARIABLE_WIDTH:
            row = state * operator.rewards.shape[1] + action
            if len(operator.row_indices):
                row = np.int64(operator.row_indices[row])
            copy_row(operator.matrix, operator.width, row, chain, state)
    return changed_count


@compile_inline
def _center_residuals(
    system: LinearSystem, new_values: FloatArray, values: FloatArray, residuals: FloatArray
) -> tuple[float, float, float]:
    """Fill `residuals`. If `system` is stochastic, shift `values` so that those center on 0.

    Returns the largest absolute residual, the shift, and the largest absolute value.
    """
    lowest, highest = np.inf, -np.inf
    for state in range(len(values)):
        residual = 0.0 if np.isnan(new_values[state]) else new_values[state] - values[state]
        residuals[state] = residual
        lowest, highest = min(lowest, residual), max(highest, residual)
    offset = (lowest + highest) / 2 if system.is_stochastic else 0.0
    shift, magnitude = offset / (1 - system.gamma), 0.0
    for state in range(len(values)):
        residuals[state] -= offset
        values[state] += shift
        magnitude = max(magnitude, abs(values[state]))
    return max(highest - offset, offset - lowest), shift, magnitude
