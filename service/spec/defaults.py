"""Resolving a request's hyperparameters: which apply to the job, and their default values."""

from service.core.arrays import Json
from service.core.errors import FieldError, InputError, format_value, suggest_choice
from service.core.limits import Limits
from service.core.problem import ProblemProperties
from service.spec.algorithms import Algorithm
from service.spec.hyperparameters import Hyperparameters
from service.spec.training_defaults import derive_training_defaults
from service.spec.warm_start import SourceJob

EXPLORATION_PARAMETERS = {"epsilon_greedy": "epsilon", "softmax": "temperature", "ucb": "ucb_scale"}
CONDITIONS = {
    "estimator": "only to planning and control on a log",
    "importance_sampling": "only to mc_prediction with a behavior_policy",
}
"""When each hyperparameter that depends on other fields of the spec applies."""


def get_applicable_defaults(
    algorithm: Algorithm, overrides: dict[str, Json], from_trajectories: bool
) -> dict[str, Json]:
    """Return the hyperparameters that apply to a job, with their problem-independent defaults.

    Args:
        algorithm: The job's algorithm.
        overrides: The request's hyperparameters, which select the exploration strategy.
        from_trajectories: Whether the job uses trajectories directly, without sampling.
    """
    defaults = {"gamma": None} | (
        algorithm.on_trajectories if from_trajectories else algorithm.defaults
    )
    if "exploration" in defaults:
        implied = (name for name, key in EXPLORATION_PARAMETERS.items() if key in overrides)
        defaults["exploration"] = overrides.get("exploration", next(implied, "epsilon_greedy"))
        for exploration, parameter in EXPLORATION_PARAMETERS.items():
            if exploration != defaults["exploration"]:
                del defaults[parameter]
    return defaults


def get_extra_defaults(
    algorithm: Algorithm, *, is_on_log: bool, is_off_policy: bool
) -> dict[str, Json]:
    """Return the hyperparameters that apply only on a log, or only with a behavior policy."""
    if is_on_log and algorithm.kind != "prediction":
        return {"estimator": "conservative"}
    return {"importance_sampling": "weighted"} if is_off_policy else {}


def resolve_hyperparameters(
    raw_hyperparameters: Json,
    algorithm: Algorithm,
    problem: ProblemProperties,
    *,
    default_gamma: float,
    from_trajectories: bool,
    source_job: SourceJob | None,
    limits: Limits,
    extra_defaults: dict[str, Json],
) -> Hyperparameters:
    """Validate a request's hyperparameters and fill in the defaults.

    Args:
        raw_hyperparameters: The request's "hyperparameters" value.
        algorithm: The job's algorithm.
        problem: The environment or dataset, which determines the budget and the schedules.
        default_gamma: The discount factor if the request has none.
        from_trajectories: Whether the job uses trajectories directly, without sampling.
        source_job: The `start_from` job, if any.
        limits: The limits on the budget.
        extra_defaults: The hyperparameters that apply because of the request's other fields.

    Raises:
        InputError: If a hyperparameter is invalid or does not apply to `algorithm`.
    """
    accepted = algorithm.on_trajectories if from_trajectories else algorithm.defaults
    overrides = _parse_overrides(raw_hyperparameters, ["gamma", *(accepted | extra_defaults)])
    defaults = get_applicable_defaults(algorithm, overrides, from_trajectories) | extra_defaults
    if unused_names := [name for name in overrides if name not in defaults]:
        raise InputError.from_field_errors(
            [_build_unused_error(name, algorithm, defaults) for name in unused_names]
        )
    if "episodes" in overrides and "steps" in overrides:
        raise InputError("Set either episodes or steps as the budget, not both.", "steps")

    if overrides.get("n", 1) > 1 and overrides.get("lambda"):
        raise InputError("Set either n above 1 or lambda above 0, not both.", "n")
    if overrides.get("exploring_starts") and problem.requires_simulator:
        raise InputError(
            "exploring_starts requires a transition table, but this environment is a simulator.",
            "exploring_starts",
        )

    resolved = Hyperparameters.parse(defaults | {"gamma": default_gamma} | overrides)
    if "steps" in defaults:
        derived = derive_training_defaults(algorithm, problem, resolved, source_job, limits)
        derived = {name: value for name, value in derived.items() if name in defaults}
        resolved = Hyperparameters.parse(derived | resolved.to_json())
    for unit in ("steps", "episodes"):
        limits.require("max_training_steps", getattr(resolved, unit) or 0, unit, unit)
    return resolved


def _build_unused_error(name: str, algorithm: Algorithm, defaults: dict[str, Json]) -> FieldError:
    if name in CONDITIONS:
        return FieldError((name,), f"Remove {format_value(name)}: it applies {CONDITIONS[name]}.")
    if name not in algorithm.defaults:
        condition = ""
    elif "exploration" in defaults:
        condition = f" with {defaults['exploration']} exploration"
    else:
        condition = " on given trajectories"
    return FieldError(
        (name,),
        f"Remove {format_value(name)}: {algorithm.name}{condition} uses only "
        f"{', '.join(defaults)}.",
    )


def _parse_overrides(raw_hyperparameters: Json, accepted_names: list[str]) -> dict[str, Json]:
    """Validate `raw_hyperparameters`. For an unknown key, suggest only `accepted_names`."""
    try:
        return Hyperparameters.parse(raw_hyperparameters).to_json()
    except InputError as error:
        known_names = Hyperparameters.list_field_names()
        field_errors = []
        for path, detail in error.field_errors:
            if len(path) == 1 and path[0] not in known_names:
                suggestion = suggest_choice(path[0], accepted_names)
                detail = f"Unknown key {format_value(path[0])}. {suggestion}"
            field_errors.append(FieldError(path, detail))
        raise InputError.from_field_errors(field_errors) from None
