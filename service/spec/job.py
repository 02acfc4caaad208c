"""Parsing a job request into a validated spec with all defaults resolved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from service.core.arrays import Json
from service.core.errors import InputError, prefix_error_path
from service.core.limits import Limits
from service.datasets.context import ParseContext, ParsedInput
from service.datasets.offline_dataset import OfflineDataset
from service.envs.base import EnvironmentConfig
from service.envs.catalog import Catalog
from service.spec.algorithms import Algorithm, find_algorithm
from service.spec.criteria import check_time_indexed_jobs, get_table_names, resolve_criterion
from service.spec.defaults import get_extra_defaults, resolve_hyperparameters
from service.spec.hyperparameters import Hyperparameters
from service.spec.logs import find_shared_estimator
from service.spec.policy import Policy, parse_policy
from service.spec.request import JobRequest, RecordMode, generate_seed
from service.spec.source import ParsedSource, parse_dataset_source, parse_environment_source
from service.spec.warm_start import SourceJob, resolve_warm_start


@dataclass(frozen=True, eq=False)
class Spec:
    """A validated job request with all defaults resolved."""

    source: EnvironmentConfig | OfflineDataset
    """The source of the job's transitions. Both types implement `ProblemProperties`."""
    algorithm: Algorithm
    hyperparameters: Hyperparameters
    trajectories: ParsedInput[Any] | None
    """The `EpisodeLog` of a dataset, or the `ActionSequences` to replay in an environment."""
    policy: Policy | None
    """The policy to evaluate. None if the job searches for one or uses trajectories directly."""
    behavior_policy: Policy | None
    """The policy that selects the actions of off-policy prediction."""
    start_from: SourceJob | None
    """The warm-start job, with its arrays aligned to the axes of `source`."""
    record: RecordMode
    snapshot_count: int
    seed: int
    name: str | None

    @property
    def predicts_from_trajectories(self) -> bool:
        return self.algorithm.uses_trajectories_directly(self.trajectories)

    @property
    def table_names(self) -> tuple[str, ...]:
        has_model_of_log = (
            isinstance(self.source, OfflineDataset) and self.hyperparameters.estimator
        )
        names = get_table_names(self.algorithm, self.hyperparameters)
        return (*names, *(["action_counts"] if has_model_of_log else []))

    def to_json(self) -> dict[str, Json]:
        """Serialize with all defaults included. `parse_spec` restores an equivalent spec."""
        environment = self.source if isinstance(self.source, EnvironmentConfig) else None
        fields = {
            "name": self.name,
            "environment": environment and environment.to_json(),
            "algorithm": self.algorithm.name,
            "hyperparameters": self.hyperparameters.to_json(),
            "trajectories": self.trajectories and self.trajectories.json_value,
            "policy": self.policy and self.policy.json_value,
            "behavior_policy": self.behavior_policy and self.behavior_policy.json_value,
            "start_from": self.start_from and self.start_from.id,
            "record": self.record,
            "snapshots": self.snapshot_count or None,
            "seed": self.seed,
        }
        return {key: value for key, value in fields.items() if value is not None}


def parse_spec(
    raw_spec: Json, catalog: Catalog, context: ParseContext, find_job: Callable[[str], SourceJob]
) -> Spec:
    """Validate a job request and resolve its defaults.

    Args:
        raw_spec: The request body, or the output of `Spec.to_json`.
        catalog: The available environments.
        context: Provides limits and datasets. Its `seed` and `used_dataset_ids` are overwritten.
        find_job: Returns the succeeded job for an id or alias, or raises `InputError`.

    Raises:
        InputError: If the request is invalid. Paths are relative to `raw_spec`.
    """
    request = JobRequest.parse(raw_spec)
    algorithm = find_algorithm(request.algorithm)
    from_trajectories = algorithm.uses_trajectories_directly(request.trajectories)
    context.used_dataset_ids = set()
    context.seed = generate_seed() if request.seed is None else request.seed
    with prefix_error_path("start_from"):
        source_job = None if request.start_from is None else find_job(request.start_from)

    if request.environment is None:
        parsed = parse_dataset_source(request.trajectories, algorithm, source_job, context)
    else:
        parsed = parse_environment_source(
            request.environment, request.trajectories, algorithm, catalog, context
        )
    extra_defaults = get_extra_defaults(
        algorithm,
        is_on_log=request.environment is None,
        is_off_policy=request.behavior_policy is not None,
    )
    with prefix_error_path("hyperparameters"):
        hyperparameters = resolve_hyperparameters(
            {} if request.hyperparameters is None else request.hyperparameters,
            algorithm,
            parsed.source,
            default_gamma=parsed.default_gamma,
            from_trajectories=from_trajectories,
            source_job=source_job,
            limits=context.limits,
            extra_defaults=extra_defaults,
        )
    hyperparameters = resolve_criterion(
        hyperparameters, request.hyperparameters, algorithm, parsed.source, context.limits
    )
    with prefix_error_path("policy"):
        policy = _parse_evaluated_policy(request, algorithm, parsed, context, find_job)
    behavior_policy = None
    if request.behavior_policy is not None:
        _check_behavior_policy(request, algorithm, hyperparameters)
        with prefix_error_path("behavior_policy"):
            behavior_policy = parse_policy(
                request.behavior_policy, parsed.source, context, find_job, allow_partial_match=False
            )
    check_time_indexed_jobs(
        hyperparameters,
        parsed.source,
        start_from=source_job,
        policy=policy.job if policy else None,
        behavior_policy=behavior_policy.job if behavior_policy else None,
    )
    if source_job:
        with prefix_error_path("start_from"):
            source_job = resolve_warm_start(
                source_job,
                algorithm,
                hyperparameters,
                parsed.source.space,
                from_trajectories=from_trajectories,
                allow_partial_match=parsed.allows_partial_match,
            )
    spec = Spec(
        source=parsed.source,
        algorithm=algorithm,
        hyperparameters=hyperparameters,
        trajectories=parsed.trajectories,
        policy=policy,
        behavior_policy=behavior_policy,
        start_from=source_job,
        record=request.record,
        snapshot_count=request.snapshots,
        seed=context.seed,
        name=request.name,
    )
    _check_recording_limits(spec, context.limits)
    _check_snapshots(spec, context.limits)
    return spec


def _parse_evaluated_policy(
    request: JobRequest,
    algorithm: Algorithm,
    parsed: ParsedSource,
    context: ParseContext,
    find_job: Callable[[str], SourceJob],
) -> Policy | None:
    """Return the policy that `request` evaluates, or None if `algorithm` takes none."""
    if not algorithm.evaluates_policy or algorithm.uses_trajectories_directly(request.trajectories):
        if request.policy is None:
            return None
        reason = (
            "the trajectories determine the actions"
            if algorithm.evaluates_policy
            else f"{algorithm.name} computes its own policy"
        )
        raise InputError(f'Remove "policy": {reason}.')
    policy = parse_policy(
        request.policy, parsed.source, context, find_job, parsed.allows_partial_match
    )
    if policy.job and isinstance(parsed.source, OfflineDataset):
        estimator = find_shared_estimator(policy.job, request.trajectories, context)
        return replace(policy, fitted_estimator=estimator)
    return policy


def _check_behavior_policy(
    request: JobRequest, algorithm: Algorithm, hyperparameters: Hyperparameters
) -> None:
    if not algorithm.accumulates_returns or request.trajectories is not None:
        raise InputError(
            "behavior_policy applies only to mc_prediction that samples an environment. "
            "To evaluate a policy on a log, use policy_evaluation.",
            "behavior_policy",
        )
    if hyperparameters.alpha is not None:
        raise InputError(
            "Importance sampling averages the returns, so it takes no alpha.",
            "hyperparameters",
            "alpha",
        )


def _check_snapshots(spec: Spec, limits: Limits) -> None:
    if spec.snapshot_count and spec.algorithm.kind == "planning":
        raise InputError(
            f"{spec.algorithm.name} has no training to take snapshots of. For the tables after "
            "each sweep, set hyperparameters.horizon.",
            "snapshots",
        )
    entry_count = spec.snapshot_count * spec.source.space.n_pairs
    unit = "table entries (snapshots times state-action pairs)"
    limits.require("max_state_actions", entry_count, unit, "snapshots")


def _check_recording_limits(spec: Spec, limits: Limits) -> None:
    budget = spec.hyperparameters.steps or spec.hyperparameters.episodes
    if budget is None:
        return
    if spec.record == "all":
        limits.require("max_recorded_steps", budget, "recorded steps", "record")
    buffers_episodes = spec.record == "all" or spec.algorithm.is_monte_carlo
    max_steps = spec.hyperparameters.steps or limits.max_training_steps
    max_episode_length = min(spec.source.step_limit, max_steps)
    if buffers_episodes and max_episode_length > limits.max_held_episode_steps:
        raise InputError(
            f"This job buffers each episode in memory, and {max_episode_length:,} steps exceed "
            f"{limits.describe('max_held_episode_steps')}. Lower max_episode_steps.",
            "environment",
            "max_episode_steps",
        )
