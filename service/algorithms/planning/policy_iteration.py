"""Policy iteration with exact evaluation, for any gamma in [0, 1]."""

import numpy as np

from service.algorithms.planning.gauss_seidel import GaussSeidelIteration
from service.algorithms.planning.graph import find_shortest_path_policy, label_recurrent_classes
from service.algorithms.planning.linear_system import PolicyEvaluationSystem
from service.algorithms.planning.solver_config import SolverConfig
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray

MAX_SMALL_MODEL_ENTRIES = 10_000
"""Up to this many transitions, exact policy evaluation is cheap enough to use freely."""
IMPROVEMENT_SWEEPS = 5
SLOW_MIXING_ITERATIONS = 20
"""The `evaluation_iterations` of the sweeps between factorizations of a large model."""
SWEEPS_PER_IMPROVEMENT = {"value_iteration": 25, "policy_iteration": 2}


class PositiveCycleError(Exception):
    """The states in `state_mask` lie on a cycle with positive mean reward."""

    def __init__(self, state_mask: BoolArray) -> None:
        self.state_mask = state_mask


def is_small_model(mdp: SparseMdp) -> bool:
    """Return whether `mdp` has at most MAX_SMALL_MODEL_ENTRIES transitions."""
    return bool(mdp.transition_matrix.nnz <= MAX_SMALL_MODEL_ENTRIES)


def run_policy_iteration(
    config: SolverConfig,
    mdp: SparseMdp,
    policy: IntArray,
    values: FloatArray,
    *,
    try_krylov: bool = True,
) -> tuple[FloatArray, IntArray]:
    """Alternate exact evaluation and improvement by Gauss-Seidel sweeps, from `policy`.

    At gamma 1, `policy` must be proper. `values` is the starting point of the first evaluation.

    Raises:
        PositiveCycleError: If gamma is 1 and an improvement finds a positive cycle.
    """
    threshold = config.compute_residual_threshold(mdp) / 4
    previous: tuple[FloatArray, IntArray] | None = None
    while True:
        chain = mdp.apply_deterministic_policy(policy)
        system = PolicyEvaluationSystem(chain, config.gamma, config.check_cancelled)
        values = system.solve(threshold, values, try_krylov=try_krylov)
        try_krylov = system.used_fast_solver
        # Requiring a strict increase prevents cycling between policies that tie.
        if previous is not None and not (values - previous[0]).sum() > 0:
            return previous
        previous = values, policy

        residuals = np.abs(chain.compute_q(values, config.gamma)[:, 0] - values)
        max_residual = np.nanmax(residuals, initial=threshold)
        improved = GaussSeidelIteration(
            mdp, config.gamma, 2 * max_residual, values, policy, config.check_cancelled
        )
        if config.gamma == 1 or is_small_model(mdp):
            improved.run_sweeps(SWEEPS_PER_IMPROVEMENT[config.method], increase_only=True)
        elif improved.run_modified_sweeps(
            IMPROVEMENT_SWEEPS, SLOW_MIXING_ITERATIONS, increase_only=True
        ):
            return improved.values, improved.policy
        if config.gamma == 1:
            is_nonterminating = _find_nonterminating_states(
                mdp.apply_deterministic_policy(improved.policy), improved.values, max_residual
            )
            improved.policy[is_nonterminating] = policy[is_nonterminating]
        if (improved.policy == policy).all():
            return values, policy
        values, policy = improved.values, improved.policy


def _find_nonterminating_states(
    chain: SparseMdp, values: FloatArray, max_residual: float
) -> BoolArray:
    """Mask the states from which `chain`, induced by an improved policy, cannot terminate.

    In exact arithmetic, an improvement that makes a proper policy improper proves a positive
    cycle. A recurrent class with rewards of both signs counts as one only if a backup raises
    `values` by much more than `max_residual`, the error of the last evaluation.

    Raises:
        PositiveCycleError: If a recurrent class of `chain` has positive mean reward.
    """
    path_policy = find_shortest_path_policy(chain, chain.action_mask, chain.can_terminate)
    is_nonterminating: BoolArray = chain.has_actions & (path_policy == NO_INDEX)
    if is_nonterminating.any():
        component = label_recurrent_classes(chain)
        is_recurrent = component != NO_INDEX
        rewards = chain.rewards[:, 0]
        has_positive_reward = np.isin(component, component[is_recurrent & (rewards > 0)])
        has_negative_reward = np.isin(component, component[is_recurrent & (rewards < 0)])
        increase = chain.compute_q(values, 1.0)[:, 0] - values
        is_increasing = increase > 100 * max_residual + 1e-12 * np.abs(values)
        on_positive_cycle = has_positive_reward & (~has_negative_reward | is_increasing)
        if on_positive_cycle.any():
            raise PositiveCycleError(on_positive_cycle)
    return is_nonterminating
