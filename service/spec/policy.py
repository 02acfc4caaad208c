"""Parsing the policy that a job evaluates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from service.core.arrays import FloatArray, Json
from service.core.errors import InputError, format_value, prefix_error_path
from service.core.problem import ProblemProperties
from service.core.validation import StrictModel, UnitInterval
from service.datasets.context import ParseContext
from service.datasets.grids import get_state_path
from service.datasets.policy_table import parse_policy_table
from service.datasets.serializers import POLICY_TABLE
from service.spec.hyperparameters import Temperature
from service.spec.warm_start import SourceJob


class PolicyRequest(StrictModel):
    """A `table` of actions or action probabilities, or the greedy policy of a `job`."""

    table: Json = None
    job: str | None = None
    epsilon: UnitInterval | None = None
    temperature: Temperature | None = None


@dataclass(frozen=True, eq=False)
class Policy:
    """A policy to evaluate. Without `table` or `job`, it is uniform over the legal actions."""

    json_value: Json = "random"
    """The policy as it appears in the resolved spec."""
    table: FloatArray | None = None
    """Action probabilities with shape (n_states, n_actions). A row of zeros means uniform."""
    job: SourceJob | None = None
    """The job whose values define the policy, aligned to the problem's axes."""
    epsilon: float = 0.0
    temperature: float | None = None
    unaligned_job: SourceJob | None = None
    """`job` with its own action axis, which may have actions that a log lacks."""
    fitted_estimator: str | None = None
    """The estimator of `job`, if it chose its policy on a log that is now used to evaluate it."""


def parse_policy(
    raw_policy: Json,
    problem: ProblemProperties,
    context: ParseContext,
    find_job: Callable[[str], SourceJob],
    allow_partial_match: bool,
) -> Policy:
    """Validate a request's policy against `problem`.

    Args:
        raw_policy: None, "random", or an object that matches `PolicyRequest`.
        problem: The environment or dataset in which the policy is evaluated.
        context: Provides limits and datasets.
        find_job: Returns the succeeded job for an id or alias, or raises `InputError`.
        allow_partial_match: Whether the policy may have actions that `problem` lacks in a state,
            and its job may share only some labels with `problem`.
    """
    if raw_policy is None or raw_policy == "random":
        return Policy()
    if not isinstance(raw_policy, dict):
        raise InputError(
            'Expected "random", {"table": grid} or {"job": id}; '
            f"got {format_value(raw_policy)}."
        )
    request = PolicyRequest.parse(raw_policy)
    if (request.table is None) == (request.job is None):
        raise InputError('Set either "table" or "job".')
    if request.job is None:
        if request.epsilon is not None or request.temperature is not None:
            raise InputError('epsilon and temperature apply only to a policy from a "job".')
        with prefix_error_path("table"):
            return _parse_table_policy(request.table, problem, context, allow_partial_match)
    if request.epsilon is not None and request.temperature is not None:
        raise InputError("Set either epsilon or temperature, not both.", "temperature")
    with prefix_error_path("job"):
        job = unaligned_job = find_job(request.job).align_states(problem.space, allow_partial_match)
        if "q" in job.algorithm.tables:
            job = job.align_actions(problem.space, allow_partial_match)
        elif problem.requires_simulator:
            raise InputError(
                f"Job {job.id} has only state values, and a simulator has no transition table "
                "for one-step lookahead. Use a job with a q table."
            )
    return Policy(
        request.to_json() | {"job": job.id},
        job=job,
        epsilon=request.epsilon or 0.0,
        temperature=request.temperature,
        unaligned_job=unaligned_job,
    )


def _parse_table_policy(
    raw_table: Json, problem: ProblemProperties, context: ParseContext, allow_any_action: bool
) -> Policy:
    space = problem.space
    table = context.parse_input(
        raw_table,
        POLICY_TABLE,
        lambda grid: parse_policy_table(grid, space),
        (space.table_shape, tuple(space.state_labels if space.state_axes else ()), *space.actions),
    )
    probabilities, expected_shape = table.value, (space.n_states, space.n_actions)
    if probabilities.shape != expected_shape:
        raise InputError(
            f"policy.table has shape {probabilities.shape}; expected {expected_shape}."
        )
    if not allow_any_action and (action_mask := problem.action_mask) is not None:
        has_actions = np.any(action_mask, axis=1, keepdims=True)
        illegal_pairs = np.argwhere((probabilities > 0) & ~action_mask & has_actions)
        if len(illegal_pairs):
            state, action = illegal_pairs[0]
            raise InputError(
                f"Action {format_value(space.actions[action])} is illegal in state "
                f"{format_value(space.decode_state(state))}. Use one of that state's actions.",
                *get_state_path(int(state), space),
            )
    return Policy({"table": table.json_value}, table=probabilities)
