"""Gauss-Seidel value iteration that backs up a state only after a successor's value changes."""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.intrinsics import select_branchless
from service.algorithms.kernels.jit import compile_kernel
from service.algorithms.planning.csr import CsrMatrix, multiply_row, specialize_by_width
from service.algorithms.planning.local_evaluation import LocalPolicyEvaluator
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import BoolArray, FloatArray, IntArray
from service.core.progress import CancellationCheck

BACKUP_ROUNDING_ERROR = 4 * float(np.finfo(np.float64).eps)
"""The relative change of a value below which a backup counts as rounding error."""
EVALUATION_ITERATIONS = 10
MAX_MODIFIED_SWEEPS = 500
"""The budget of `run_modified_sweeps` after which exact policy evaluation is likely cheaper."""
ENTRIES_PER_CANCELLATION_CHECK = 2_000_000
"""The number of transition and reward entries to read between calls of `check_cancelled`."""


class _Sweep(NamedTuple):
    """The inputs of a sweep, followed by the arrays that it updates."""

    successors: CsrMatrix
    rewards: FloatArray
    predecessors: CsrMatrix
    gamma: float
    threshold: float
    relative_threshold: float
    increase_only: bool
    is_always_greedy: bool
    """Whether a backup updates the action even if it leaves the value unchanged."""
    values: FloatArray
    policy: IntArray
    needs_backup: BoolArray
    changed_states: IntArray


class GaussSeidelIteration:
    """In-place Bellman backups, which update the attributes `values` and `policy`.

    Args:
        mdp: The model.
        gamma: The discount factor.
        threshold: The Bellman residual up to which a state counts as converged.
        values: Initial state values, shape (n_states,). The array is copied.
        policy: Initial action indices, shape (n_states,). The array is copied.
        check_cancelled: Called periodically; raises to abort.
    """

    def __init__(
        self,
        mdp: SparseMdp,
        gamma: float,
        threshold: float,
        values: FloatArray,
        policy: IntArray,
        check_cancelled: CancellationCheck,
    ) -> None:
        self.mdp = mdp
        self.gamma = float(gamma)
        self.threshold = float(threshold)
        self.relative_threshold = BACKUP_ROUNDING_ERROR
        self.values = values.astype(np.float64)
        self.policy = policy.astype(np.int64)
        self.check_cancelled = check_cancelled
        self.needs_backup = mdp.has_actions.copy()
        self.is_forward = True

    def set_threshold(self, threshold: float, relative_threshold: float) -> None:
        """From now on, accept a residual up to `threshold` + `relative_threshold` × |value|."""
        self.threshold, self.relative_threshold = float(threshold), relative_threshold
        self.needs_backup = self.mdp.has_actions.copy()

    def run_sweeps(self, sweep_count: int, *, increase_only: bool = False) -> bool:
        """Run the backups that `sweep_count` full sweeps would cost; return whether converged.

        The action of a state changes only when its value does. With `increase_only`, a backup that
        would lower a value is discarded.
        """
        mdp, sweep = self.mdp, self._create_sweep(increase_only, is_always_greedy=False)
        remaining_backups = sweep_count * mdp.n_states
        entry_count = mdp.transition_matrix.nnz + mdp.rewards.size
        batch_size = 1 + ENTRIES_PER_CANCELLATION_CHECK * mdp.n_states // entry_count
        while remaining_backups > 0 and self.needs_backup.any():
            remaining_backups -= self._run_batch(sweep, min(remaining_backups, batch_size))[0]
        return not self.needs_backup.any()

    def run_modified_sweeps(
        self,
        sweep_count: int,
        evaluation_iterations: int = EVALUATION_ITERATIONS,
        *,
        increase_only: bool = False,
        is_accelerated: bool = True,
    ) -> bool:
        """Run modified policy iteration, for gamma below 1; return whether it converged.

        Args:
            sweep_count: The budget as in `run_sweeps`, which does not include evaluation.
            evaluation_iterations: The limit for the policy evaluation that follows each sweep.
            increase_only: As in `run_sweeps`. It disables extrapolation, which may overshoot.
            is_accelerated: Whether evaluation extrapolates, and includes the neighborhood of the
                states that the sweep changed.
        """
        sweep = self._create_sweep(increase_only, is_always_greedy=True)
        evaluator = LocalPolicyEvaluator(
            self.mdp,
            self.gamma,
            self.threshold,
            self.relative_threshold,
            max_iterations=evaluation_iterations,
            includes_predecessors=is_accelerated,
            extrapolates=is_accelerated and not increase_only,
        )
        remaining_backups = sweep_count * self.mdp.n_states
        while remaining_backups > 0:
            backup_count, changed_count = self._run_batch(sweep, 1)
            if not changed_count:
                return True
            changed_states = sweep.changed_states[:changed_count]
            evaluator.update_values(changed_states, self.policy, self.values, self.needs_backup)
            remaining_backups -= backup_count
        return False

    def _create_sweep(self, increase_only: bool, *, is_always_greedy: bool) -> _Sweep:
        return _Sweep(
            self.mdp.successors,
            self.mdp.rewards,
            self.mdp.predecessor_states,
            self.gamma,
            self.threshold,
            self.relative_threshold,
            increase_only,
            is_always_greedy,
            self.values,
            self.policy,
            self.needs_backup,
            np.empty(self.mdp.n_states, np.uint32),
        )

    def _run_batch(self, sweep: _Sweep, backup_budget: int) -> tuple[int, int]:
        """Return the cost in backups, and the number of states that the last sweep changed."""
        backup_count, changed_count, self.is_forward = _run_sweeps(
            sweep, self.mdp.row_width, self.is_forward, backup_budget
        )
        self.check_cancelled()
        return backup_count, changed_count


@compile_kernel
def _run_sweeps(
    sweep: _Sweep, width: int, is_forward: bool, backup_budget: int
) -> tuple[int, int, bool]:
    """Run whole sweeps in alternating directions until convergence or `backup_budget` is spent.

    Returns the cost in backups, the last sweep's number of changes, and the next direction.
    """
    cost, changed_count = 0, 1
    while changed_count and cost < backup_budget:
        backup_count, changed_count = _run_sweep(width, (sweep, is_forward))
        # Skipping converged states is cheap but not free, so each sweep has a minimum cost.
        cost += backup_count + 1 + len(sweep.values) // 32
        is_forward = not is_forward
    return cost, changed_count, is_forward


@specialize_by_width
def _run_sweep(width: int, arguments: tuple[_Sweep, bool]) -> tuple[int, int]:
    """Back up the states in `needs_backup`. Return the numbers of backups and of changes."""
    sweep, is_forward = arguments
    values, needs_backup, predecessors = sweep.values, sweep.needs_backup, sweep.predecessors
    n_states, n_actions = sweep.rewards.shape
    backup_count, changed_count = 0, 0
    for index in range(n_states):
        state = np.uint32(index if is_forward else n_states - 1 - index)
        if not needs_backup[state]:
            continue
        needs_backup[state] = False
        backup_count += 1
        max_q, best_action = -np.inf, 0
        for action in range(n_actions):
            expectation = multiply_row(sweep.successors, width, state * n_actions + action, values)
            q = sweep.rewards[state, action] + sweep.gamma * expectation
            best_action = select_branchless(q > max_q, action, best_action)
            max_q = q if q > max_q else max_q
        if sweep.is_always_greedy:
            sweep.policy[state] = best_action
        change = max_q - values[state] if sweep.increase_only else abs(max_q - values[state])
        if change > sweep.threshold + sweep.relative_threshold * abs(max_q) and max_q > -np.inf:
            values[state], sweep.policy[state] = max_q, best_action
            sweep.changed_states[changed_count] = state
            changed_count += 1
            end = predecessors.indptr[np.uint32(state + 1)]
            for entry in range(predecessors.indptr[state], end):
                needs_backup[predecessors.indices[np.uint32(entry)]] = True
    return backup_count, changed_count
