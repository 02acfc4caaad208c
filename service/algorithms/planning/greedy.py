"""The greedy policy of a Q-table, with ties broken toward termination."""

import numpy as np

from service.algorithms.planning.graph import find_shortest_path_policy
from service.algorithms.planning.sparse_mdp import SparseMdp, get_sparse_mdp
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray
from service.core.cache import cache_weakly
from service.core.mdp import Mdp
from service.core.problem import Problem

ROUNDING_TOLERANCE = 1e-12
"""The relative difference up to which two action values are equal but for rounding error."""


def compute_greedy_policy(
    problem: Problem,
    q: FloatArray,
    precision: float = ROUNDING_TOLERANCE,
    fallback: IntArray | None = None,
    *,
    undiscounted_estimates: bool = False,
) -> FloatArray:
    """Return a greedy policy for `q`. Among tied actions, prefer a shortest path to termination.

    Args:
        problem: Its model, if it has one, is used to break ties.
        q: Action values of the observable states, shape (n_states, n_actions), NaN if unknown.
        precision: The relative difference within which values tie. A strictly best action is
            replaced only if no path of best actions leads from it to termination.
        fallback: Action indices for states where no tied action leads to termination. The default
            is the first maximizing action.
        undiscounted_estimates: Whether `q` was estimated by sampling at gamma 1, so that noise
            can favor a zero-reward cycle by more than `precision`.

    Returns:
        Action indices as floats, shape (n_states,), with NaN where a row of `q` is all NaN.
    """
    max_q = np.fmax.reduce(q, axis=1, keepdims=True)
    policy = (q == max_q).argmax(axis=1) if fallback is None else fallback[: len(q)]
    if isinstance(model := problem.dynamics, Mdp) and model.terminated.any():
        expanded_q = model.expand_to_hidden_states(q)
        path_policy = _break_ties(
            model, expanded_q, model.expand_to_hidden_states(max_q), precision
        )
        if undiscounted_estimates:
            path_policy = _break_zero_reward_cycles(
                get_sparse_mdp(model), expanded_q, precision, path_policy
            )
        policy = np.where(path_policy[: len(q)] == NO_INDEX, policy, path_policy[: len(q)])
    return np.where(np.isnan(max_q[:, 0]), np.nan, policy)


def _break_ties(model: Mdp, q: FloatArray, max_q: FloatArray, precision: float) -> IntArray:
    """Return for each state a tied action on a shortest path to termination, or NO_INDEX."""
    mdp = get_sparse_mdp(model)
    action_gaps, scale = max_q - q, np.abs(max_q)
    policy, unknown_count = np.full(model.n_states, NO_INDEX), np.count_nonzero(np.isnan(max_q))
    # In order of preference: a later search assigns only the states that are still unassigned.
    for targets, tolerance in (
        (_find_best_terminal_actions(model), ROUNDING_TOLERANCE),
        (mdp.can_terminate, ROUNDING_TOLERANCE),
        (mdp.can_terminate, precision),
    ):
        policy = find_shortest_path_policy(mdp, action_gaps <= tolerance * scale, targets, policy)
        if np.count_nonzero(policy == NO_INDEX) == unknown_count:
            break
    return policy


def _break_zero_reward_cycles(
    mdp: SparseMdp, q: FloatArray, precision: float, policy: IntArray
) -> IntArray:
    """Extend the partial `policy` to states whose greedy action stays in a zero-reward cycle.

    At gamma 1 such an action has the same true value as the best exit, and noise can rank it
    higher by any margin. The tie tolerance of these states grows until it includes an exit.
    """
    max_q = np.fmax.reduce(q, axis=1, keepdims=True)
    may_cycle = np.any((q == max_q) & (mdp.rewards == 0) & (max_q > 0), axis=1)
    tolerance = precision
    while tolerance < 1 and (may_cycle & (policy == NO_INDEX)).any():
        tolerance = min(4 * tolerance, 1.0)
        is_tied = max_q - q < np.where(may_cycle, tolerance, precision)[:, None] * np.abs(max_q)
        policy = find_shortest_path_policy(mdp, is_tied | (q == max_q), mdp.can_terminate, policy)
    return policy


@cache_weakly
def _find_best_terminal_actions(model: Mdp) -> BoolArray:
    """Mask the actions that can terminate with the highest terminal reward (a goal, not a hole)."""
    terminal_outcomes = np.flatnonzero(model.terminated)
    terminal_rewards = model.reward[terminal_outcomes]
    best_outcomes = terminal_outcomes[terminal_rewards == terminal_rewards.max(initial=-np.inf)]
    row_mask = np.zeros(model.action_mask.size, bool)
    row_mask[np.searchsorted(model.row_offsets, best_outcomes, side="right") - 1] = True
    return row_mask.reshape(model.action_mask.shape)
