"""Computes a start value that is far below the absolute tolerance to several significant digits."""

import numpy as np

from service.algorithms.planning.discounted import finish_sweeps, solve_discounted
from service.algorithms.planning.gauss_seidel import MAX_MODIFIED_SWEEPS, GaussSeidelIteration
from service.algorithms.planning.solver_config import SolverConfig
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.core.arrays import FloatArray, IntArray

MIN_VALUE_TO_TOLERANCE = 1e4
"""A start value below this multiple of the tolerance is refined to a relative error."""
REFINEMENT_TOLERANCE = 1e-6
RELATIVE_RESIDUAL = 1e-7
THRESHOLD_RATIO = 1e-6
MIN_THRESHOLD = 1e-300
MAX_UNDISCOUNTED_SWEEPS = 3000


def refine_small_values(
    config: SolverConfig, mdp: SparseMdp, start: FloatArray, values: FloatArray, policy: IntArray
) -> tuple[FloatArray, IntArray]:
    """Return `values` and `policy`, refined if the tolerance hides the value of `start`."""
    start_magnitude = _compute_start_magnitude(start, values)
    if not start_magnitude < MIN_VALUE_TO_TOLERANCE * config.tolerance or not mdp.max_abs_reward:
        return values, policy
    is_bounded = ~np.isnan(values)
    if config.gamma < 1:
        tolerance = REFINEMENT_TOLERANCE * min(mdp.max_abs_reward, 1)
        if tolerance < config.tolerance / 10:
            config = config._replace(tolerance=tolerance)
            return refine_small_values(config, mdp, start, *solve_discounted(config, mdp, values))
        # Error in a value that is really 0 would never become small relative to that value.
        values = np.where(np.abs(values) > config.tolerance, values, 0.0)
    elif not is_bounded.all():
        is_finite = ~np.isnan(mdp.compute_q(values, 1.0)) & is_bounded[:, None]
        mdp = mdp.restrict_actions(is_finite)
    iteration = config.create_iteration(mdp, np.nan_to_num(values), policy)
    _reduce_relative_error(iteration, start)
    values, policy = iteration.values, iteration.policy
    if config.gamma < 1:
        # Restore the proof of the absolute error bound.
        values, policy = finish_sweeps(config, config.create_iteration(mdp, values, policy))
    return np.where(is_bounded, values, np.nan), policy


def _compute_start_magnitude(start: FloatArray, values: FloatArray) -> float:
    """Return the mean of |`values`| under `start`, ignoring the states of probability 0."""
    states = start.nonzero()
    return float(start[states].dot(np.abs(values[states])))


def _reduce_relative_error(iteration: GaussSeidelIteration, start: FloatArray) -> None:
    """Advance `iteration` until its residuals are small relative to the value of `start`.

    The threshold falls in stages, which confines the backups to a band of similar values.

    Args:
        iteration: At gamma 1, its values must be those of its policy.
        start: A distribution over states, shape (n_states,).
    """
    # Where a state attains 0 by avoiding negative rewards, acceleration would perturb that value,
    # and the error would never become small relative to it.
    mdp = iteration.mdp
    has_negative_rewards = bool(((mdp.rewards < 0) & mdp.action_mask).any())
    is_last_stage = False
    while True:
        start_magnitude = _compute_start_magnitude(start, iteration.values)
        final_threshold = max(RELATIVE_RESIDUAL * start_magnitude, MIN_THRESHOLD)
        if iteration.threshold <= final_threshold:
            return
        threshold = final_threshold if is_last_stage else iteration.threshold * THRESHOLD_RATIO
        iteration.set_threshold(threshold, RELATIVE_RESIDUAL)
        previous_values = iteration.values.copy()
        if iteration.gamma == 1:
            has_converged = iteration.run_sweeps(MAX_UNDISCOUNTED_SWEEPS, increase_only=True)
        else:
            has_converged = iteration.run_modified_sweeps(
                MAX_MODIFIED_SWEEPS, is_accelerated=not has_negative_rewards
            )
        if is_last_stage:
            return
        is_last_stage = not has_converged or bool((iteration.values == previous_values).all())
