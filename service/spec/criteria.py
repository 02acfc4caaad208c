"""The optimality criterion of a planning job: discounted, finite horizon or average reward."""

import numpy as np

from service.core.arrays import FloatArray, Json
from service.core.errors import InputError, prefix_error_path
from service.core.limits import Limits
from service.core.problem import ProblemProperties
from service.core.space import Space
from service.datasets import grids
from service.datasets.start import find_state_indices
from service.envs.base import EnvironmentConfig
from service.spec.algorithms import Algorithm
from service.spec.hyperparameters import Hyperparameters
from service.spec.warm_start import SourceJob


def resolve_criterion(
    hyperparameters: Hyperparameters,
    raw_hyperparameters: Json,
    algorithm: Algorithm,
    problem: ProblemProperties,
    limits: Limits,
) -> Hyperparameters:
    """Validate a planner's criterion, and return `hyperparameters` with its default gamma.

    Args:
        hyperparameters: The result of `resolve_hyperparameters`.
        raw_hyperparameters: The request's "hyperparameters" value, or None.
        algorithm: The job's algorithm. Unless it is a planner, nothing is changed.
        problem: The environment or dataset.
        limits: `max_state_actions` bounds the size of time-indexed tables.

    Raises:
        InputError: With a path relative to the request.
    """
    if algorithm.kind != "planning":
        return hyperparameters
    horizon = hyperparameters.horizon
    has_gamma = (raw_hyperparameters or {}).get("gamma") is not None
    _check_step_limit(problem, horizon)
    with prefix_error_path("hyperparameters"):
        if hyperparameters.terminal_values is not None and horizon is None:
            raise InputError("terminal_values requires a horizon.", "terminal_values")
        if hyperparameters.criterion == "average":
            if horizon or has_gamma:
                name = "horizon" if horizon else "gamma"
                raise InputError(f'Remove "{name}": the criterion "average" takes none.', name)
            return hyperparameters.model_copy(update={"gamma": None})
        if horizon is None:
            return hyperparameters
        unit = "table entries (horizon times state-action pairs)"
        limits.require("max_state_actions", horizon * problem.space.n_pairs, unit, "horizon")
        with prefix_error_path("terminal_values"):
            parse_terminal_values(hyperparameters.terminal_values, problem.space)
    return hyperparameters if has_gamma else hyperparameters.model_copy(update={"gamma": 1.0})


def get_table_names(algorithm: Algorithm, hyperparameters: Hyperparameters) -> tuple[str, ...]:
    """Return the names of the tables that `algorithm` computes with `hyperparameters`."""
    return (*algorithm.tables, *(["gain"] if hyperparameters.criterion == "average" else []))


def parse_terminal_values(terminal_values: Json, space: Space) -> FloatArray:
    """Return the value of each state of `space` after the horizon, with shape (n_states,).

    `terminal_values` is one number for all states, a grid in the shape of the "values" table, or
    an object keyed by user-defined state. None and missing states stand for 0.
    """
    values = np.zeros(space.n_states)
    if isinstance(terminal_values, list):
        cells = grids.flatten_state_grid(terminal_values, space)
        return grids.parse_numbers(
            [0 if cell is None else cell for cell in cells],
            lambda state: grids.get_state_path(state, space),
        )
    if isinstance(terminal_values, dict):
        if not space.has_user_labels:
            raise InputError(
                f"Expected a number or a grid with shape {list(space.table_shape)}; got an "
                "object, which requires user-defined states."
            )
        names = list(terminal_values)
        values[find_state_indices(names, space.state_labels)] = grids.parse_numbers(
            list(terminal_values.values()), lambda index: (names[index],)
        )
    elif terminal_values is not None:
        values[:] = grids.parse_numbers([terminal_values], lambda _: ())
    return values


def check_time_indexed_jobs(
    hyperparameters: Hyperparameters,
    problem: ProblemProperties,
    *,
    start_from: SourceJob | None,
    policy: SourceJob | None,
    behavior_policy: SourceJob | None,
) -> None:
    """Raise `InputError` if a request cannot use the time-indexed tables of a job that it names.

    Args:
        hyperparameters: The request's resolved hyperparameters.
        problem: The request's environment or dataset.
        start_from: The job in this field of the request, if any. Likewise `policy` and
            `behavior_policy`.
    """
    if start_from and start_from.hyperparameters.get("horizon") and not hyperparameters.horizon:
        raise InputError(
            f"Job {start_from.id} has a horizon, so its tables cannot initialize a job without "
            "one. Use a job without a horizon.",
            "start_from",
        )
    for field, job in (("policy", policy), ("behavior_policy", behavior_policy)):
        if job is None or not (horizon := job.hyperparameters.get("horizon")):
            continue
        if not (
            horizon == hyperparameters.horizon
            and "policy" in job.algorithm.tables
            and isinstance(problem, EnvironmentConfig)
            and (job.space.axes, job.space.actions) == (problem.space.axes, problem.space.actions)
            and job.space.reorder_components(problem.space.state_axes) == job.space.state_labels
        ):
            raise InputError(
                f"Job {job.id} has a horizon, so its policy depends on the time. Only "
                f"policy_evaluation with horizon {horizon} can evaluate its policy table, on an "
                "environment with the same states and actions in the same order.",
                field,
                "job",
            )


def _check_step_limit(problem: ProblemProperties, horizon: int | None) -> None:
    """Reject a user-defined `max_episode_steps` that a plan over `horizon` steps would exceed."""
    if not isinstance(problem, EnvironmentConfig):
        return
    step_limit = problem.step_limit
    field_default = type(problem).model_fields["max_episode_steps"].default
    default_step_limit = field_default or problem.compute_default_step_limit()
    if step_limit != default_step_limit and not 0 < (horizon or 0) <= step_limit:
        raise InputError(
            f"A planner does not truncate episodes at max_episode_steps. To plan for {step_limit} "
            f"steps, set hyperparameters.horizon to {step_limit}; otherwise remove "
            "max_episode_steps.",
            "environment",
            "max_episode_steps",
        )
