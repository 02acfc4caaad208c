"""Planning jobs: call the solvers with a `RunContext`, and word their warnings and errors."""

import numpy as np

from service.algorithms.offline.empirical_model import estimate_model
from service.algorithms.planning.average_reward import (
    compute_relative_q,
    evaluate_average_reward,
    solve_average_reward,
)
from service.algorithms.planning.finite_horizon import FiniteHorizonSolution, run_backward_induction
from service.algorithms.planning.policies import to_action_probabilities
from service.algorithms.planning.solver import (
    Solution,
    compute_attainable_tolerance,
    evaluate_policy,
    solve_mdp,
)
from service.algorithms.planning.solver_config import SolverMethod
from service.algorithms.planning.sparse_mdp import get_sparse_mdp
from service.algorithms.planning.tables import (
    aggregate_by_observation,
    compute_evaluation_tables,
    compute_optimal_tables,
)
from service.core.arrays import BoolArray, FloatArray, IntArray
from service.core.episodes import Episodes
from service.core.errors import JobFailure, format_list
from service.core.mdp import Mdp
from service.core.progress import CancellationCheck
from service.core.space import Space
from service.runner.context import RunContext, Tables
from service.spec.criteria import parse_terminal_values

BATCH_TD_TOLERANCE = 1e-10


def run_value_iteration(context: RunContext) -> Tables:
    """Return the optimal "q", "values" and "policy" of `context.problem`, by value iteration."""
    return _run_optimizer(context, "value_iteration")


def run_policy_iteration(context: RunContext) -> Tables:
    """Return the optimal "q", "values" and "policy" of `context.problem`, by policy iteration."""
    return _run_optimizer(context, "policy_iteration")


def run_policy_evaluation(context: RunContext) -> Tables:
    """Return the "q" and "values" of `context.policy` on `context.problem`."""
    assert context.policy is not None
    if context.hyperparameters.horizon:
        return _run_finite_horizon(context)
    if context.hyperparameters.criterion == "average":
        return _run_average_reward(context)
    model = context.problem.model
    gamma, tolerance = context.hyperparameters.discount, context.hyperparameters.tolerance or 0
    solution = evaluate_policy(
        get_sparse_mdp(model),
        model.expand_to_hidden_states(context.policy),
        gamma,
        tolerance,
        initial_values=_find_initial_values(context, model),
        start=model.start,
        check_cancelled=context.check_cancelled,
    )
    _check_solution(context, model, solution, tolerance)
    return compute_evaluation_tables(model, context.policy, solution.values, gamma)


def run_batch_td(context: RunContext, episodes: Episodes) -> Tables:
    """Return the "values" and visit "counts" of batch TD(0) on `episodes`.

    Batch TD(0) converges to the values of the maximum-likelihood chain (Sutton and Barto, 6.3),
    so that chain is solved directly.
    """
    space, undiscounted = context.problem.space, context.hyperparameters.discount == 1
    estimate = estimate_model(episodes, space, by_action=False, undiscounted=undiscounted)
    context.warnings.update(estimate.warnings)
    try:
        values = _solve_model(context, estimate.model, BATCH_TD_TOLERANCE).values
    except JobFailure as failure:
        if failure.code == "unbounded" and episodes.truncated.all():
            raise JobFailure(failure.code, f"Every trajectory is truncated. {failure}") from None
        raise
    counts = np.bincount(episodes.states, minlength=space.n_states)
    return {"values": values, "counts": np.where(np.isnan(values), 0, counts)}


def solve_finite_horizon(
    context: RunContext, action_probabilities: FloatArray | None, check_cancelled: CancellationCheck
) -> FiniteHorizonSolution:
    """Run backward induction on every state of the model of `context`, hidden ones included.

    Args:
        context: A job with a horizon.
        action_probabilities: The policy to evaluate, shape ([horizon,] n_observations, n_actions),
            or None for the optimal policy.
        check_cancelled: Called periodically; raises to abort.
    """
    problem, hyperparameters = context.problem, context.hyperparameters
    assert hyperparameters.horizon
    terminal_values = parse_terminal_values(hyperparameters.terminal_values, problem.space)
    model = problem.model.remove_absorbing_termination() if terminal_values.any() else problem.model
    if action_probabilities is not None and model.observed is not None:
        action_probabilities = action_probabilities[..., model.observed, :]
    return run_backward_induction(
        get_sparse_mdp(model),
        hyperparameters.horizon,
        hyperparameters.discount,
        model.expand_to_hidden_states(terminal_values),
        action_probabilities,
        check_cancelled=check_cancelled,
    )


def _run_finite_horizon(context: RunContext) -> Tables:
    """Return the time-indexed tables of `context.policy`, or of the optimal policy if None."""
    problem, policy = context.problem, context.policy
    solution = solve_finite_horizon(context, policy, context.check_cancelled)
    _warn_of_unused_terminal_values(context)
    tables = {"q": solution.q, "values": solution.values}
    if policy is None:
        tables["policy"] = solution.policy[:, : problem.space.n_states]
    if problem.model.observed is not None:
        if policy is None:
            policy = to_action_probabilities(tables["policy"][0], problem.action_mask)
        first_policy = policy[0] if policy.ndim == 3 else policy
        for name in ("q", "values"):
            table = tables[name].swapaxes(0, 1)
            table = aggregate_by_observation(problem.model, first_policy, table)
            tables[name] = np.ascontiguousarray(table.swapaxes(0, 1))
    return tables


def _warn_of_unused_terminal_values(context: RunContext) -> None:
    space, terminal_values = context.problem.space, context.hyperparameters.terminal_values
    if not isinstance(terminal_values, list | dict):
        return
    is_terminal = ~context.problem.action_mask.any(axis=1)
    if (states := np.flatnonzero(parse_terminal_values(terminal_values, space) * is_terminal)).size:
        context.warnings["unused_terminal_values"] = (
            f"The terminal_values of the state(s) {_format_states(space, states)} have no effect: "
            "entering a state without actions ends the episode. Add the value to the reward of "
            "the transitions into it."
        )


def _run_average_reward(context: RunContext, method: SolverMethod = "value_iteration") -> Tables:
    """Return the tables of `context.policy`, or of the optimal policy if None, and set the gain."""
    problem, model, policy = context.problem, context.problem.model, context.policy
    mdp, check_cancelled = get_sparse_mdp(model), context.check_cancelled
    policy_tables = {}
    if policy is None:
        solution = solve_average_reward(mdp, method=method, check_cancelled=check_cancelled)
        actions = np.where(mdp.has_actions, solution.policy, np.nan)[: problem.space.n_states]
        policy_tables["policy"] = actions
        policy = to_action_probabilities(actions, problem.action_mask)
    else:
        solution = evaluate_average_reward(
            mdp, model.expand_to_hidden_states(policy), check_cancelled=check_cancelled
        )
    context.result_fields["gain"] = float(model.start @ np.nan_to_num(solution.gain))
    q, bias, gain = (
        aggregate_by_observation(model, policy, table)
        for table in (compute_relative_q(mdp, solution), solution.bias, solution.gain)
    )
    return {"q": q, "values": bias} | policy_tables | {"gain": gain}


def _run_optimizer(context: RunContext, method: SolverMethod) -> Tables:
    if context.hyperparameters.horizon:
        return _run_finite_horizon(context)
    if context.hyperparameters.criterion == "average":
        return _run_average_reward(context, method)
    problem = context.problem
    gamma, tolerance = context.hyperparameters.discount, context.hyperparameters.tolerance or 0
    solution = _solve_model(context, problem.model, tolerance, method)
    return compute_optimal_tables(problem, solution, gamma, tolerance, context.check_cancelled)


def _solve_model(
    context: RunContext, model: Mdp, tolerance: float, method: SolverMethod = "value_iteration"
) -> Solution:
    solution = solve_mdp(
        get_sparse_mdp(model),
        context.hyperparameters.discount,
        tolerance,
        method=method,
        initial_values=_find_initial_values(context, model),
        start=model.start,
        check_cancelled=context.check_cancelled,
    )
    _check_solution(context, model, solution, tolerance)
    return solution


def _find_initial_values(context: RunContext, model: Mdp) -> FloatArray | None:
    """Return the values of the `start_from` job for every state of `model`, if there are any."""
    values = context.find_source_array("values")
    return None if values is None else model.expand_to_hidden_states(values)


def _check_solution(context: RunContext, model: Mdp, solution: Solution, tolerance: float) -> None:
    """Fail if a start state is unbounded. Warn if another is, or if `tolerance` is unattainable."""
    space, hyperparameters = context.problem.space, context.hyperparameters
    is_unbounded_start = solution.is_unbounded & (model.start > 0)
    if is_unbounded_start.any():
        cause = _describe_unbounded_states(space, solution, is_unbounded_start)
        raise JobFailure(
            "unbounded",
            f"The values are unbounded at gamma=1: {cause}. Check that a terminal state is "
            "reachable, or set gamma below 1.",
        )
    if solution.is_unbounded.any():
        cause = _describe_unbounded_states(space, solution, solution.is_unbounded)
        context.warnings["unbounded_states"] = (
            f"Some values are unbounded at gamma=1 and are reported as null: {cause}."
        )
    attainable_tolerance = compute_attainable_tolerance(solution.values, hyperparameters.discount)
    if hyperparameters.tolerance and attainable_tolerance > tolerance:
        context.warnings["tolerance_unattainable"] = (
            f"tolerance={tolerance:g} is below {attainable_tolerance:.1g}, the smallest error that "
            "double precision guarantees for values of this magnitude. Raise tolerance, lower "
            "gamma or scale the rewards down."
        )


def _describe_unbounded_states(space: Space, solution: Solution, state_mask: BoolArray) -> str:
    """Name the states in `state_mask` and the cause. Positive cycles take precedence."""
    cause = "episodes may never terminate while nonzero rewards accumulate"
    if (state_mask & solution.reaches_positive_cycle).any():
        state_mask = state_mask & solution.reaches_positive_cycle
        cause = "a cycle with positive mean reward (negative mean cost) is reachable"
    return f"from the state(s) {_format_states(space, np.flatnonzero(state_mask))}, {cause}"


def _format_states(space: Space, states: IntArray) -> str:
    return format_list([space.format_state(state) for state in states])
