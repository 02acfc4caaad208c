"""The solver for gamma 1, where a state may have no finite value."""

import numpy as np

from service.algorithms.planning.graph import (
    find_closed_actions,
    find_proper_policy,
    find_shortest_path_policy,
)
from service.algorithms.planning.policy_iteration import PositiveCycleError, run_policy_iteration
from service.algorithms.planning.solver_config import SolverConfig
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray


def solve_undiscounted(
    config: SolverConfig, mdp: SparseMdp
) -> tuple[FloatArray, IntArray, BoolArray]:
    """Return the optimal values and policy at gamma 1, and `reaches_positive_cycle`.

    States that can reach a positive cycle are removed. No other state leads to them, so the
    remaining values are unaffected.
    """
    reaches_cycle = np.zeros(mdp.n_states, bool)
    while True:
        try:
            _reject_positive_cycles(config, mdp)
            values, policy = _solve_stochastic_shortest_path(config, mdp)
            return np.where(reaches_cycle, np.nan, values), policy, reaches_cycle
        except PositiveCycleError as error:
            targets = error.state_mask[:, None]
            path_policy = find_shortest_path_policy(mdp, mdp.action_mask, targets)
            reaches_cycle |= path_policy != NO_INDEX
            mdp = mdp.restrict_actions(mdp.action_mask & ~reaches_cycle[:, None])


def _solve_stochastic_shortest_path(
    config: SolverConfig, mdp: SparseMdp
) -> tuple[FloatArray, IntArray]:
    """Return the optimal values and policy at gamma 1 of an MDP without positive cycles.

    Staying forever among zero-reward actions is equivalent to terminating. With an explicit
    exit action in those states, only proper policies need to be considered.
    """
    zero_reward_actions = find_closed_actions(mdp, mdp.rewards == 0)
    can_exit = np.any(zero_reward_actions, axis=1)
    augmented_mdp = mdp.add_exit_action(can_exit) if can_exit.any() else mdp
    allowed, proper_policy = find_proper_policy(augmented_mdp)
    is_unbounded = mdp.has_actions & (proper_policy == NO_INDEX)
    values, policy = run_policy_iteration(
        config,
        augmented_mdp.restrict_actions(allowed),
        np.maximum(proper_policy, 0),
        np.zeros(mdp.n_states),
    )
    takes_exit = policy == mdp.n_actions
    policy = np.where(takes_exit, zero_reward_actions.argmax(axis=1), policy)
    return np.where(is_unbounded, np.nan, values), policy


def _reject_positive_cycles(config: SolverConfig, mdp: SparseMdp) -> None:
    """Raise `PositiveCycleError` if `mdp` has a cycle with positive mean reward.

    Runs policy iteration on the non-terminating actions plus a zero-reward exit action, where
    only a positive cycle is better than exiting eventually. Terminating actions are excluded
    because a large terminal reward could hide a cycle's small reward in rounding error.
    """
    nonterminating_actions = mdp.action_mask & ~mdp.can_terminate
    if not (nonterminating_actions & (mdp.rewards > 0)).any():
        return
    closed_mdp = mdp.restrict_actions(find_closed_actions(mdp, nonterminating_actions))
    if (closed_mdp.rewards > 0).any():
        exit_policy = np.full(mdp.n_states, mdp.n_actions)
        run_policy_iteration(
            config,
            closed_mdp.add_exit_action(closed_mdp.has_actions),
            exit_policy,
            np.zeros(mdp.n_states),
        )
