"""`result.exact`: a job's tables compared with the exact solution under the job's criterion."""

import math
import time
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import orjson
from cachetools import LRUCache

from service.algorithms.planning.average_reward import evaluate_average_reward, solve_average_reward
from service.algorithms.planning.dense_evaluation import evaluate_densely
from service.algorithms.planning.linear_system import IllConditionedError
from service.algorithms.planning.policies import build_uniform_policy, to_action_probabilities
from service.algorithms.planning.solver import solve_mdp
from service.algorithms.planning.sparse_mdp import get_sparse_mdp
from service.algorithms.planning.tables import aggregate_by_observation
from service.core.arrays import FloatArray, IntArray, Json
from service.core.cache import cache_weakly
from service.core.mdp import Mdp
from service.runner.context import RunContext, Tables
from service.runner.planning import solve_finite_horizon
from service.runner.value_error import compute_rms_error

METRIC_NAMES = (
    "optimal_value",
    "policy_value",
    "gap",
    "normalized_gap",
    "max_value_error",
    "rms_error",
)
SMALL_MODEL_TOLERANCE = 1e-9
LARGE_MODEL_TOLERANCE = 1e-7
MAX_REUSED_TOLERANCE = 1e-6
"""The largest tolerance at which a planner's values on a large model serve as exact."""
MAX_SMALL_MODEL_OUTCOMES = 100_000
MIN_TIMEOUT_SECONDS = 5.0
MAX_CACHED_SOLUTIONS_PER_MODEL = 8

# How notes refer to the policies.
OPTIMAL_POLICY = "the optimal policy"
RANDOM_POLICY = "the random policy"
JOB_POLICY = "this job's policy"


@cache_weakly
def _get_solution_cache(_model: Mdp) -> LRUCache[Hashable, FloatArray | float]:
    """Return, by policy and criterion, the values or the timeout in seconds that was hit."""
    return LRUCache(MAX_CACHED_SOLUTIONS_PER_MODEL)


@cache_weakly
def _list_start_states(model: Mdp) -> tuple[IntArray, FloatArray]:
    """Return the states in which an episode can start, and their probabilities."""
    states = np.flatnonzero(model.start)
    return states, model.start[states]


class _SolverTimeoutError(Exception):
    """The deadline of an `ExactEvaluator` has passed."""


class _ExactValues(NamedTuple):
    """What a job is compared with. A field is None if it could not be computed."""

    policy_values: FloatArray | None
    optimal_values: FloatArray | None
    reference_table: FloatArray | None
    """The exact counterpart of the job's "values" table."""


class ExactEvaluator:
    """Computes exact values on the model of `context`, within `timeout_seconds` in total.

    Values have shape (model.n_states,). They are those at time 0 if the job has a horizon, and
    gains under the average criterion. A method that cannot compute its result returns None and
    adds the reason to `notes`. `accuracy` and `ranking` search them for the word "unbounded".
    """

    def __init__(self, context: RunContext, timeout_seconds: float) -> None:
        self.context = context
        self.model = context.problem.model
        is_small = self.model.n_outcomes <= MAX_SMALL_MODEL_OUTCOMES
        max_tolerance = SMALL_MODEL_TOLERANCE if is_small else LARGE_MODEL_TOLERANCE
        self.tolerance = min(max_tolerance, context.hyperparameters.tolerance or max_tolerance)
        self.timeout_seconds = timeout_seconds
        self.deadline = time.monotonic() + timeout_seconds
        self.notes: list[str] = []

    def compute_policy_values(
        self, action_probabilities: FloatArray, initial_values: FloatArray | None
    ) -> FloatArray | None:
        """Return the values of `action_probabilities`, shape (n_observations, n_actions).

        `initial_values` is a warm start, such as the values of the previous snapshot's policy.
        """
        return self._try_solve(JOB_POLICY, action_probabilities, initial_values)

    def compute_optimal_values(self, initial_values: FloatArray | None = None) -> FloatArray | None:
        """Return the optimal values. Without the warm start `initial_values`, they are cached."""
        if initial_values is not None:
            return self._try_solve(OPTIMAL_POLICY, None, initial_values)
        return self._get_cached_values(OPTIMAL_POLICY)

    def compute_start_value(self, policy_name: str, values: FloatArray | None) -> float | None:
        """Return the mean of `values`, those of `policy_name`, under the start distribution."""
        if values is None:
            return None
        start_value = self._compute_start_mean(values)
        if math.isnan(start_value):
            self.notes.append(
                f"The value of {policy_name} is unbounded at gamma=1: episodes may never terminate."
            )
            return None
        return start_value

    def compute_gap(self, optimal_value: float, policy_value: float) -> float:
        """Return `optimal_value` minus `policy_value`, or 0 if that is within solver error."""
        # Values below the tolerance are computed to a relative error.
        magnitude = max(abs(optimal_value), abs(policy_value))
        solver_error = min(2 * self.tolerance, 1e-4 * magnitude) + 1e-13 * magnitude
        gap = optimal_value - policy_value
        return gap if gap > solver_error else 0.0

    def normalize_gap(self, gap: float, optimal_value: float) -> float | None:
        """Divide `gap` by the smaller of |`optimal_value`| and its lead over the random policy.

        A term that is 0 or unbounded is left out.
        """
        if gap == 0:
            return 0.0
        note_count = len(self.notes)
        random_values = self._get_cached_values(RANDOM_POLICY)
        if random_values is None and time.monotonic() > self.deadline:
            return None
        # A random policy too slow to terminate for double precision counts as unbounded.
        del self.notes[note_count:]
        scales = [abs(optimal_value)]
        if random_values is not None:
            scales.append(self.compute_gap(optimal_value, self._compute_start_mean(random_values)))
        if not any(scales):
            self.notes.append("normalized_gap is undefined: its scale is 0.")
            return None
        return gap / min(scale for scale in scales if scale)

    def compute_max_error(self, values: FloatArray, reference_values: FloatArray) -> float | None:
        """Return the maximum of |`values` − `reference_values`| where `values` is not NaN."""
        max_error = float(np.abs(values - reference_values)[~np.isnan(values)].max(initial=0))
        if math.isnan(max_error) and not self.notes:
            self.notes.append("The exact value is unbounded in some states that the job estimated.")
        return None if math.isnan(max_error) else max_error

    def _compute_start_mean(self, values: FloatArray) -> float:
        states, probabilities = _list_start_states(self.model)
        return float(probabilities.dot(values[states]))

    def _get_cached_values(self, policy_name: str) -> FloatArray | None:
        """Solve for the optimal or the random policy, unless an earlier job did or timed out."""
        cache, hyperparameters = _get_solution_cache(self.model), self.context.hyperparameters
        criterion = hyperparameters.gamma, hyperparameters.horizon, hyperparameters.terminal_values
        key = policy_name, self.tolerance, orjson.dumps(criterion)
        entry = cache.get(key, 0.0)
        if isinstance(entry, np.ndarray):
            return entry
        if self.timeout_seconds <= entry:
            self.deadline = 0  # Fail at the first check instead of repeating the timeout.
        is_random = policy_name == RANDOM_POLICY
        policy = build_uniform_policy(self.context.problem.action_mask) if is_random else None
        values = self._try_solve(policy_name, policy, None)
        if values is not None:
            cache[key] = values
        elif time.monotonic() > self.deadline:
            cache[key] = max(self.timeout_seconds, entry)
        return values

    def _try_solve(
        self,
        policy_name: str,
        action_probabilities: FloatArray | None,
        initial_values: FloatArray | None,
    ) -> FloatArray | None:
        try:
            return self._solve(action_probabilities, initial_values)
        except _SolverTimeoutError:
            self.notes.append(
                f"Computing the value of {policy_name} exceeded the timeout of "
                f"{self.timeout_seconds:.0f} seconds."
            )
        except IllConditionedError:
            self.notes.append(
                f"Evaluating {policy_name} is ill-conditioned: the expected episode length is too "
                "large for double precision."
            )
        return None

    def _solve(self, policy: FloatArray | None, initial_values: FloatArray | None) -> FloatArray:
        """Return the values of the action probabilities `policy`, or the optimal ones if None."""
        hyperparameters, check_cancelled = self.context.hyperparameters, self._check_cancelled
        if hyperparameters.horizon:
            values = solve_finite_horizon(self.context, policy, check_cancelled).values
            return np.array(values[0])
        mdp = get_sparse_mdp(self.model)
        if policy is not None:
            policy = self.model.expand_to_hidden_states(policy)
        if hyperparameters.criterion == "average":
            if policy is None:
                return solve_average_reward(mdp, check_cancelled=check_cancelled).gain
            return evaluate_average_reward(mdp, policy, check_cancelled=check_cancelled).gain
        if policy is not None:
            dense_values = evaluate_densely(mdp, policy, hyperparameters.discount)
            if dense_values is not None:
                return dense_values
        return solve_mdp(
            mdp if policy is None else mdp.apply_stochastic_policy(policy),
            hyperparameters.discount,
            self.tolerance,
            initial_values=initial_values,
            start=self.model.start,
            check_cancelled=check_cancelled,
        ).values

    def _check_cancelled(self) -> None:
        self.context.check_cancelled()
        if time.monotonic() > self.deadline:
            raise _SolverTimeoutError


def score_tables(
    context: RunContext, tables: Tables, job_seconds: float, *, planned: bool
) -> dict[str, Json]:
    """Return `result.exact`: each of METRIC_NAMES, and a "note" that explains any that is None.

    Args:
        context: The job's context. Its problem must have a model.
        tables: The job's tables: "values", and "policy" if the job optimizes one.
        job_seconds: The job's run time. Scoring times out after as long, or after
            MIN_TIMEOUT_SECONDS if that is longer.
        planned: Whether `tables` come from a planner, so that they need not be computed again.
    """
    model = context.problem.model
    metrics: dict[str, Json] = dict.fromkeys(METRIC_NAMES)
    if model.n_outcomes > context.limits.max_exact_outcomes:
        limit = context.limits.describe("max_exact_outcomes")
        note = f"The model has {model.n_outcomes:,} outcomes, which exceeds {limit}."
        return metrics | {"note": note}

    evaluator = ExactEvaluator(context, max(MIN_TIMEOUT_SECONDS, job_seconds))
    if planned and _are_planner_tables_exact(context):
        policy_values, optimal_values, reference = _reuse_planner_tables(evaluator, tables)
    else:
        policy_values, optimal_values, reference = _evaluate_tables(evaluator, tables, planned)
    optimal_value = evaluator.compute_start_value(OPTIMAL_POLICY, optimal_values)
    policy_value = evaluator.compute_start_value(JOB_POLICY, policy_values)
    if optimal_value is not None and policy_value is not None:
        # Only solver error can put a policy above the optimum.
        optimal_value = max(optimal_value, policy_value)
        gap = evaluator.compute_gap(optimal_value, policy_value)
        metrics |= {"gap": gap, "normalized_gap": evaluator.normalize_gap(gap, optimal_value)}
    metrics |= {"optimal_value": optimal_value, "policy_value": policy_value}
    if reference is not None:
        metrics["max_value_error"] = evaluator.compute_max_error(tables["values"], reference)
        metrics["rms_error"] = compute_rms_error(context, tables["values"], reference)
    return metrics | ({"note": " ".join(evaluator.notes)} if evaluator.notes else {})


def _are_planner_tables_exact(context: RunContext) -> bool:
    """Return whether a planner's own error bound suffices for `result.exact`."""
    hyperparameters, model = context.hyperparameters, context.problem.model
    if hyperparameters.horizon or hyperparameters.criterion == "average":
        return True
    # A small model takes a few more iterations from the planner's values, for a tighter bound.
    is_large = model.n_outcomes > MAX_SMALL_MODEL_OUTCOMES
    is_accurate = (hyperparameters.tolerance or 0) <= MAX_REUSED_TOLERANCE
    return hyperparameters.discount == 1 or (is_large and is_accurate)


def _reuse_planner_tables(evaluator: ExactEvaluator, tables: Tables) -> _ExactValues:
    context = evaluator.context
    values: FloatArray | None = tables.get("gain", tables["values"])
    if evaluator.model.observed is not None:
        # The tables average over hidden states, which the start distribution tells apart.
        if context.policy is None:
            values = evaluator.compute_optimal_values()
        else:
            values = evaluator.compute_policy_values(context.policy, None)
    elif context.hyperparameters.horizon:
        values = tables["values"][0]
    optimal_values = values if "policy" in tables else evaluator.compute_optimal_values()
    return _ExactValues(values, optimal_values, tables["values"])


def _evaluate_tables(evaluator: ExactEvaluator, tables: Tables, planned: bool) -> _ExactValues:
    context, model, is_control = evaluator.context, evaluator.model, "policy" in tables
    policy = context.policy
    if is_control:
        policy = to_action_probabilities(tables["policy"], context.problem.action_mask)
    if policy is None:
        optimal_values = evaluator.compute_optimal_values()
        evaluator.notes.append(
            "The supplied trajectories follow no known policy, so their values have no exact "
            "reference."
        )
        return _ExactValues(None, optimal_values, None)
    initial_values = model.expand_to_hidden_states(tables["values"]) if planned else None
    # Policy evaluation is the cheaper solve, so it runs first in case of a timeout.
    policy_values = evaluator.compute_policy_values(policy, initial_values)
    optimal_values = evaluator.compute_optimal_values(initial_values if is_control else None)
    reference = optimal_values if is_control else policy_values
    if reference is not None:
        reference = aggregate_by_observation(model, policy, reference)
    return _ExactValues(policy_values, optimal_values, reference)
