"""Value iteration, policy iteration and policy evaluation for any gamma in [0, 1]."""

from typing import NamedTuple

import numpy as np

from service.algorithms.planning.discounted import solve_discounted
from service.algorithms.planning.gauss_seidel import BACKUP_ROUNDING_ERROR
from service.algorithms.planning.small_values import refine_small_values
from service.algorithms.planning.solver_config import SolverConfig, SolverMethod
from service.algorithms.planning.sparse_mdp import SparseMdp
from service.algorithms.planning.undiscounted import solve_undiscounted
from service.core.arrays import BoolArray, FloatArray, IntArray
from service.core.progress import CancellationCheck


class Solution(NamedTuple):
    """The result of a solver. Every array has shape (n_states,)."""

    values: FloatArray
    """NaN where a state has no actions or is unbounded."""
    policy: IntArray
    """Action indices, meaningful only where `values` is not NaN."""
    is_unbounded: BoolArray
    """The states that have actions but no finite value, which is possible only at gamma 1."""
    reaches_positive_cycle: BoolArray
    """The unbounded states that can reach a cycle with positive mean reward."""


def solve_mdp(
    mdp: SparseMdp,
    gamma: float,
    tolerance: float,
    *,
    method: SolverMethod = "value_iteration",
    initial_values: FloatArray | None = None,
    start: FloatArray | None = None,
    check_cancelled: CancellationCheck = lambda: None,
) -> Solution:
    """Compute the optimal values of `mdp` and a policy that attains them.

    Args:
        mdp: The model.
        gamma: The discount factor, in [0, 1].
        tolerance: The largest acceptable absolute error of a value.
        method: "value_iteration" (Sutton and Barto, 4.4) runs Gauss-Seidel sweeps and switches to
            exact policy evaluation if they converge slowly or gamma is 1. "policy_iteration"
            (Sutton and Barto, 4.3) evaluates the policy exactly after every improvement. On a
            large model with gamma below 1, both are modified policy iteration (Puterman, 6.5).
        initial_values: A warm start, shape (n_states,), NaN where unknown. Ignored at gamma 1.
        start: A distribution over states, shape (n_states,). If given, its value is computed to
            several significant digits even if it is smaller than `tolerance`.
        check_cancelled: Called periodically; raises to abort.

    Raises:
        IllConditionedError: If a policy cannot be evaluated in double precision.
    """
    config = SolverConfig(gamma, tolerance, method, check_cancelled)
    if gamma == 1:
        values, policy, reaches_positive_cycle = solve_undiscounted(config, mdp)
    else:
        values, policy = solve_discounted(config, mdp, initial_values)
        reaches_positive_cycle = np.zeros(mdp.n_states, bool)
    if start is not None:
        values, policy = refine_small_values(config, mdp, start, values, policy)
    values = np.where(mdp.has_actions, values, np.nan) + 0.0  # The addition turns -0.0 into 0.0.
    return Solution(values, policy, mdp.has_actions & np.isnan(values), reaches_positive_cycle)


def evaluate_policy(
    mdp: SparseMdp,
    action_probabilities: FloatArray,
    gamma: float,
    tolerance: float,
    *,
    initial_values: FloatArray | None = None,
    start: FloatArray | None = None,
    check_cancelled: CancellationCheck = lambda: None,
) -> Solution:
    """Compute the values of the policy `action_probabilities`, shape (n_states, n_actions).

    This solves the induced chain, so `Solution.policy` carries no information. The other
    parameters are those of `solve_mdp`.
    """
    chain = mdp.apply_stochastic_policy(action_probabilities)
    return solve_mdp(
        chain,
        gamma,
        tolerance,
        initial_values=initial_values,
        start=start,
        check_cancelled=check_cancelled,
    )


def compute_attainable_tolerance(values: FloatArray, gamma: float) -> float:
    """Return the smallest error bound that double precision allows for `values` at `gamma`."""
    rounding_error = BACKUP_ROUNDING_ERROR * np.nanmax(np.abs(values))
    return float(rounding_error / (1 - gamma if gamma < 1 else 1))
