"""The solver for gamma below 1, which selects a method by the structure of the model."""

import numpy as np

from service.algorithms.planning.gauss_seidel import MAX_MODIFIED_SWEEPS, GaussSeidelIteration
from service.algorithms.planning.krylov import run_inexact_policy_iteration
from service.algorithms.planning.linear_system import PolicyEvaluationSystem
from service.algorithms.planning.policy_iteration import (
    SLOW_MIXING_ITERATIONS,
    is_small_model,
    run_policy_iteration,
)
from service.algorithms.planning.solver_config import SolverConfig
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import FloatArray, IntArray

COLD_START_SWEEPS = 25
WARM_START_SWEEPS = 150
MAX_SWEEPS = 3000
INITIAL_POLICY_SWEEPS = 10
CONFIRMATION_SWEEPS = 5


def solve_discounted(
    config: SolverConfig, mdp: SparseMdp, initial_values: FloatArray | None
) -> tuple[FloatArray, IntArray]:
    """Return the optimal values and policy for gamma below 1."""
    # From a lower bound, values propagate outward from the rewards, and distant states are
    # not backed up until they are reached.
    lower_bound = mdp.compute_value_lower_bound(config.gamma)
    if initial_values is None:
        values, sweep_count = np.full(mdp.n_states, lower_bound), COLD_START_SWEEPS
    else:
        values, sweep_count = np.nan_to_num(initial_values, nan=lower_bound), WARM_START_SWEEPS
    values, policy = values * mdp.has_actions, mdp.summary.best_actions
    if initial_values is not None:
        # A sweep does not change the action of a state whose value has already converged.
        policy = np.nan_to_num(mdp.compute_q(values, config.gamma), nan=-np.inf).argmax(axis=1)
    if not is_small_model(mdp):
        return _solve_large_model(config, mdp, values, policy)
    iteration = config.create_iteration(mdp, values, policy)
    if config.method == "value_iteration" and _run_value_iteration(config, iteration, sweep_count):
        return iteration.values, iteration.policy
    return run_policy_iteration(config, mdp, iteration.policy, iteration.values)


def finish_sweeps(
    config: SolverConfig, iteration: GaussSeidelIteration
) -> tuple[FloatArray, IntArray]:
    """Run `iteration` to convergence, or switch to exact evaluation if that takes too long."""
    if iteration.run_modified_sweeps(MAX_MODIFIED_SWEEPS):
        return iteration.values, iteration.policy
    return _finish_exactly(config, iteration, try_krylov=True)


def _solve_large_model(
    config: SolverConfig, mdp: SparseMdp, values: FloatArray, policy: IntArray
) -> tuple[FloatArray, IntArray]:
    """Run the form of modified policy iteration that suits `mdp`, for gamma below 1."""
    threshold = config.compute_residual_threshold(mdp)
    result = run_inexact_policy_iteration(
        mdp, config.gamma, threshold, values, config.check_cancelled
    )
    if result.status == "converged":
        return result.values, result.policy
    if result.status == "localized":
        return finish_sweeps(config, config.create_iteration(mdp, values, policy))
    # The model mixes slowly. A few sweeps improve the policy and so save factorizations.
    iteration = config.create_iteration(mdp, result.values, result.policy)
    iteration.run_modified_sweeps(INITIAL_POLICY_SWEEPS, SLOW_MIXING_ITERATIONS)
    return _finish_exactly(config, iteration, try_krylov=False)


def _finish_exactly(
    config: SolverConfig, iteration: GaussSeidelIteration, *, try_krylov: bool
) -> tuple[FloatArray, IntArray]:
    """Continue from `iteration` with policy iteration, and confirm the residuals of its result."""
    values, policy = run_policy_iteration(
        config, iteration.mdp, iteration.policy, iteration.values, try_krylov=try_krylov
    )
    # A linear solver may stop at a residual that is many times the rounding error of a backup.
    iteration = config.create_iteration(iteration.mdp, values, policy)
    if iteration.run_modified_sweeps(CONFIRMATION_SWEEPS):
        return iteration.values, iteration.policy
    return values, policy


def _run_value_iteration(
    config: SolverConfig, iteration: GaussSeidelIteration, sweep_count: int
) -> bool:
    """Advance `iteration`. Return True if it converged, False if policy iteration is needed.

    If many states are unconverged after `sweep_count` sweeps and the current policy is cheap
    to evaluate exactly, stop early with that policy's values.
    """
    if iteration.run_sweeps(sweep_count):
        return True
    mdp = iteration.mdp
    if iteration.needs_backup.sum() > mdp.has_actions.sum() / 4:
        chain = mdp.apply_deterministic_policy(iteration.policy)
        system = PolicyEvaluationSystem(chain, config.gamma, config.check_cancelled)
        values = system.try_fast_solve(iteration.threshold / 4, iteration.values)
        if values is not None:
            iteration.values = values
            return False
    return iteration.run_sweeps(MAX_SWEEPS)
