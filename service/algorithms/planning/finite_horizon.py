"""Backward induction over a finite number of decisions (Puterman, 4.5)."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_kernel
from service.algorithms.planning.bellman import Backup, BellmanOperator, apply_bellman_operator
from service.algorithms.planning.gauss_seidel import ENTRIES_PER_CANCELLATION_CHECK
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import FloatArray
from service.core.progress import CancellationCheck

MIN_PARALLEL_ENTRIES = 500_000
"""From this many transition and reward entries, two threads share each time step."""


class FiniteHorizonSolution(NamedTuple):
    """Tables with a leading time axis, from the first decision. NaN where undefined."""

    q: FloatArray
    """Shape (horizon, n_states, n_actions)."""
    values: FloatArray
    """Shape (horizon, n_states)."""
    policy: FloatArray
    """The first action that maximizes `q`, shape (horizon, n_states)."""


def run_backward_induction(
    mdp: SparseMdp,
    horizon: int,
    gamma: float,
    terminal_values: FloatArray,
    action_probabilities: FloatArray | None = None,
    *,
    check_cancelled: CancellationCheck = lambda: None,
) -> FiniteHorizonSolution:
    """Compute the values of `mdp` at each of `horizon` decisions.

    Args:
        mdp: The model.
        horizon: The number of decisions.
        gamma: The discount factor, in [0, 1].
        terminal_values: The values after the last decision, shape (n_states,).
        action_probabilities: The policy to evaluate, shape (n_states, n_actions) or
            (horizon, n_states, n_actions). None selects the optimal policy.
        check_cancelled: Called periodically; raises to abort.
    """
    operator = BellmanOperator.from_mdp(mdp, gamma)
    # One large allocation gets huge pages, which saves most page faults.
    cell_count = horizon * mdp.n_states
    buffer = np.empty(cell_count * (mdp.n_actions + 2) + mdp.n_states)
    policy = buffer[:cell_count].reshape(horizon, -1)
    values = buffer[cell_count : 2 * cell_count + mdp.n_states].reshape(horizon + 1, -1)
    q = buffer[2 * cell_count + mdp.n_states :].reshape(horizon, *mdp.rewards.shape)
    values[horizon] = terminal_values
    policies = np.empty(0) if action_probabilities is None else action_probabilities
    policies = np.ascontiguousarray(policies, np.float64).reshape(-1, *mdp.rewards.shape)

    def induce_range(times: tuple[int, int], states: tuple[int, int]) -> None:
        _induce_backward(operator, policies, times, states, q, values, policy)

    entry_count = len(operator.matrix.data) + mdp.rewards.size
    if entry_count >= MIN_PARALLEL_ENTRIES and not len(operator.row_indices):
        _induce_in_two_threads(induce_range, horizon, mdp.n_states, check_cancelled)
    else:
        batch_size = 1 + ENTRIES_PER_CANCELLATION_CHECK // entry_count
        for end_time in range(horizon, 0, -batch_size):
            induce_range((max(end_time - batch_size, 0), end_time), (0, mdp.n_states))
            check_cancelled()
    return FiniteHorizonSolution(q, values[:horizon], policy)


def _induce_in_two_threads(
    induce_range: Callable[[tuple[int, int], tuple[int, int]], None],
    horizon: int,
    n_states: int,
    check_cancelled: CancellationCheck,
) -> None:
    """Call `induce_range` on both halves of the states at each time, from the last to the first.

    A large step is bound by one core's memory bandwidth. The states of a step are independent, so
    the result does not depend on which thread computes them.
    """
    first_half, second_half = (0, n_states // 2), (n_states // 2, n_states)
    with ThreadPoolExecutor(1) as executor:
        for time in reversed(range(horizon)):
            future = executor.submit(induce_range, (time, time + 1), second_half)
            induce_range((time, time + 1), first_half)
            if future.cancel():  # No other core was available.
                induce_range((time, time + 1), second_half)
            else:
                future.result()
            check_cancelled()


@compile_kernel
def _induce_backward(
    operator: BellmanOperator,
    policies: FloatArray,
    times: tuple[int, int],
    states: tuple[int, int],
    q: FloatArray,
    values: FloatArray,
    policy: FloatArray,
) -> None:
    """Fill the tables for the half-open ranges `times`, in descending order, and `states`.

    `policies` holds no action probabilities to maximize, one array of them, or one for each time.
    """
    for time in range(times[1] - 1, times[0] - 1, -1):
        backup = Backup(q[time], values[time], policy[time])
        apply_bellman_operator(operator, values[time + 1], states, backup)
        if not len(policies):
            continue
        for state in range(*states):
            if not np.isnan(values[time, state]):
                values[time, state] = 0.0
                for action, probability in enumerate(policies[time % len(policies), state]):
                    if probability:
                        values[time, state] += probability * q[time, state, action]
