"""Parsing the source of a job's transitions: an environment or an offline dataset."""

from typing import Any, NamedTuple

from service.core.arrays import Json
from service.core.errors import InputError, format_list, prefix_error_path
from service.core.space import Space
from service.datasets.action_sequences import parse_action_sequences
from service.datasets.context import ParseContext, ParsedInput
from service.datasets.offline_dataset import OfflineDataset
from service.datasets.serializers import ACTION_SEQUENCES
from service.datasets.types import ActionSequences
from service.envs.base import DEFAULT_GAMMA, EnvironmentConfig
from service.envs.catalog import Catalog, parse_environment
from service.spec.algorithms import Algorithm
from service.spec.logs import parse_logs, register_log
from service.spec.warm_start import SourceJob


class ParsedSource(NamedTuple):
    """A source, with the parsing rules that differ between environments and datasets."""

    source: EnvironmentConfig | OfflineDataset
    trajectories: ParsedInput[Any] | None
    default_gamma: float
    allows_partial_match: bool
    """Whether a referenced job may share only some of the source's state and action labels.

    True for a dataset, which contains only the labels that occur in its episodes.
    """


def parse_environment_source(
    raw_environment: Json,
    raw_trajectories: Json,
    algorithm: Algorithm,
    catalog: Catalog,
    context: ParseContext,
) -> ParsedSource:
    """Parse the source of a request that has an environment.

    Args:
        raw_environment: The request's "environment" value.
        raw_trajectories: The action sequences to replay in the environment, or None.
        algorithm: The job's algorithm.
        catalog: The available environments.
        context: Provides limits and datasets.
    """
    with prefix_error_path("environment"):
        environment = parse_environment(raw_environment, catalog, context)
    if algorithm.kind == "planning" and environment.requires_simulator:
        raise InputError(
            f"{algorithm.name} requires a transition table, but {environment.id} with these "
            'options only has a simulator. Use a learning algorithm such as "q_learning".',
            "algorithm",
        )
    sequences = None
    if raw_trajectories is not None:
        with prefix_error_path("trajectories"):
            sequences = _parse_sequences(raw_trajectories, algorithm, environment.space, context)
    return ParsedSource(
        environment, sequences, environment.default_gamma, allows_partial_match=False
    )


def _parse_sequences(
    raw_trajectories: Json, algorithm: Algorithm, space: Space, context: ParseContext
) -> ParsedInput[ActionSequences]:
    if algorithm.kind != "prediction":
        raise InputError(
            f'{algorithm.name} does not replay action sequences. Remove "trajectories", or remove '
            '"environment" and pass an episode log.'
        )
    sequences = context.parse_input(
        raw_trajectories,
        ACTION_SEQUENCES,
        lambda value: parse_action_sequences(value, space, context.limits),
        tuple(space.actions),
    )
    if (stored_actions := sequences.value.action_labels) != space.actions:
        raise InputError(
            f"The action sequences were stored for other actions ({format_list(stored_actions)}); "
            f"expected {format_list(space.actions)}. Submit them inline again."
        )
    return sequences


def parse_dataset_source(
    raw_trajectories: Json,
    algorithm: Algorithm,
    source_job: SourceJob | None,
    context: ParseContext,
) -> ParsedSource:
    """Parse the source of a request that has no environment.

    Args:
        raw_trajectories: The request's episode log, inline or as a dataset reference.
        algorithm: The job's algorithm.
        source_job: The `start_from` job, if any. Its logs are added to the request's.
        context: Provides limits and datasets.
    """
    if raw_trajectories is None:
        raise InputError(
            'Add an environment such as "Maze-v0", or an episode log as "trajectories".',
            "environment",
        )
    from_trajectories = algorithm.uses_trajectories_directly(raw_trajectories)
    with prefix_error_path("trajectories"):
        if source_job and algorithm.accumulates_returns and not source_job.lists_all_its_data:
            # The job adds to the source job's sums. Its spec must not look like a complete list.
            log = parse_logs(raw_trajectories, None, context)
            log = ParsedInput(log.value, {"dataset": register_log(log, context)})
            dataset = OfflineDataset(log.value, source_job.user_state_labels)
        else:
            log = parse_logs(raw_trajectories, source_job, context)
            dataset = OfflineDataset(log.value)
        context.limits.require("max_state_actions", dataset.space.n_pairs, "state-action pairs")
        if not dataset.has_actions and not algorithm.evaluates_policy:
            raise InputError(
                f"{algorithm.name} requires actions, but the log has none. "
                "Add an action to each step."
            )
    default_gamma = 1.0 if from_trajectories else DEFAULT_GAMMA
    return ParsedSource(dataset, log, default_gamma, allows_partial_match=True)
