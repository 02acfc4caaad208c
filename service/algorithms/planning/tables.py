"""Conversion of a solver's result to Q, value and policy tables over the observable states."""

import numpy as np

from service.algorithms.planning.greedy import compute_greedy_policy
from service.algorithms.planning.linear_system import IllConditionedError
from service.algorithms.planning.policies import to_action_probabilities
from service.algorithms.planning.solver import Solution, solve_mdp
from service.algorithms.planning.sparse_mdp import get_sparse_mdp
from service.core.arrays import FloatArray
from service.core.mdp import Mdp
from service.core.problem import Problem
from service.core.progress import CancellationCheck

MAX_VISIT_STEPS = 200


def compute_optimal_tables(
    problem: Problem,
    solution: Solution,
    gamma: float,
    tolerance: float,
    check_cancelled: CancellationCheck,
) -> dict[str, FloatArray]:
    """Derive the tables of the optimal policy.

    Args:
        problem: A problem with a model.
        solution: The result of `solve_mdp` for that model, `gamma` and `tolerance`.
        gamma: The discount factor.
        tolerance: The largest acceptable absolute error of a value.
        check_cancelled: Called periodically; raises to abort.

    Returns:
        "q" of shape (n_observations, n_actions), and "values" and "policy" of shape
        (n_observations,). Entries are NaN where undefined.
    """
    model, observation_count = problem.model, problem.space.n_states
    q = get_sparse_mdp(model).compute_q(solution.values, gamma)
    q[np.isnan(solution.values)] = np.nan
    # At gamma 1, q does not show which of several tied non-terminating actions attains the value.
    fallback = solution.policy if gamma == 1 else None
    policy = compute_greedy_policy(problem, q[:observation_count], fallback=fallback)
    if gamma == 1 and not _is_policy_optimal(model, policy, solution, tolerance, check_cancelled):
        policy = np.where(np.isnan(policy), np.nan, solution.policy[:observation_count])
    if model.observed is not None:
        q = aggregate_by_observation(model, to_action_probabilities(policy, problem.action_mask), q)
    return {"q": q, "values": np.fmax.reduce(q, axis=1), "policy": policy}


def compute_evaluation_tables(
    model: Mdp, action_probabilities: FloatArray, values: FloatArray, gamma: float
) -> dict[str, FloatArray]:
    """Derive the tables of an evaluated policy.

    Args:
        model: The model.
        action_probabilities: The policy, shape (n_observations, n_actions).
        values: The policy's values at `gamma`, shape (model.n_states,).
        gamma: The discount factor.

    Returns:
        "q" of shape (n_observations, n_actions) and "values" of shape (n_observations,).
    """
    q = get_sparse_mdp(model).compute_q(values, gamma)
    return {
        "q": aggregate_by_observation(model, action_probabilities, q),
        "values": aggregate_by_observation(model, action_probabilities, values),
    }


def aggregate_by_observation(
    model: Mdp, action_probabilities: FloatArray, table: FloatArray
) -> FloatArray:
    """Average `table` over the states that share an observation, weighted by expected visits.

    Args:
        model: The model. Only visits in the first `MAX_VISIT_STEPS` steps count, which truncates
            the weights if it has cycles.
        action_probabilities: The policy that determines the visits, shape
            (n_observations, n_actions).
        table: An array whose first axis has length `model.n_states`.

    Returns:
        An array whose first axis has length n_observations; `table` itself if no state is hidden.
    """
    if model.observed is None:
        return table
    chain = get_sparse_mdp(model).apply_stochastic_policy(
        model.expand_to_hidden_states(action_probabilities)
    )
    # The initial count gives the states of an unreachable observation equal weights.
    distribution, visits = model.start, np.full(model.n_states, 1e-100)
    for _ in range(MAX_VISIT_STEPS):
        if not distribution.any():
            break
        distribution, visits = distribution @ chain.transition_matrix, visits + distribution
    weights = visits / np.bincount(model.observed, visits)[model.observed]
    aggregated = np.zeros_like(table[: len(action_probabilities)])
    np.add.at(aggregated, model.observed, (weights * table.T).T)
    return aggregated


def _is_policy_optimal(
    model: Mdp,
    policy: FloatArray,
    solution: Solution,
    tolerance: float,
    check_cancelled: CancellationCheck,
) -> bool:
    """Return whether `policy` attains `solution.values` at gamma 1.

    An action that ties to within rounding error can lose a little on every step, and over
    millions of steps that loss exceeds `tolerance`.
    """
    actions = model.expand_to_hidden_states(policy)
    is_deterministic = model.n_outcomes == model.action_mask.sum()
    if is_deterministic or (np.isnan(actions) | (actions == solution.policy)).all():
        return True
    chain = get_sparse_mdp(model).apply_deterministic_policy(
        np.nan_to_num(actions, nan=0).astype(np.int64)
    )
    try:
        policy_values = solve_mdp(chain, 1.0, tolerance, check_cancelled=check_cancelled).values
    except IllConditionedError:
        return False
    return bool((np.isnan(actions) | (policy_values >= solution.values - tolerance / 100)).all())
