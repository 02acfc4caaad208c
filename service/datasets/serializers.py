"""Storage format 1 of each kind of dataset.

Every string in this module is a stored key. A dataset's id is the digest of its serialized form,
so changing a key changes the ids and requires a new format version.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from service.core.arrays import Array, Json
from service.core.bundle import ArrayBundle
from service.core.episodes import Episodes
from service.core.labels import Label, parse_json_labels
from service.core.mdp import Outcomes
from service.datasets.types import ActionSequences, EpisodeLog, StartDistribution, TransitionTable

T = TypeVar("T")


@dataclass(frozen=True)
class DatasetSerializer(Generic[T]):
    """Converts between parsed datasets of one `kind` and their stored bundles."""

    kind: str
    serialize_content: Callable[[T], ArrayBundle]
    deserialize: Callable[[ArrayBundle], T]

    def serialize(self, dataset: T) -> ArrayBundle:
        """Return the stored form of `dataset`, tagged with `kind`."""
        content = self.serialize_content(dataset)
        return ArrayBundle(content.arrays, {"kind": self.kind} | content.metadata)


def get_kind(bundle: ArrayBundle) -> str:
    """Return the `kind` of the serializer that produced `bundle`."""
    return str(bundle.metadata["kind"])


def serialize_episodes(episodes: Episodes) -> dict[str, Array]:
    """Return the columns of `episodes` by stored key."""
    return {
        "lengths": episodes.lengths,
        "truncated": episodes.truncated,
        "final_states": episodes.final_states,
        "final_actions": episodes.final_actions,
        "states": episodes.states,
        "actions": episodes.actions,
        "rewards": episodes.rewards,
    }


def deserialize_episodes(arrays: dict[str, Array]) -> Episodes:
    """Invert `serialize_episodes`, ignoring any other keys of `arrays`."""
    return Episodes(
        lengths=arrays["lengths"],
        truncated=arrays["truncated"],
        final_states=arrays["final_states"],
        final_actions=arrays["final_actions"],
        states=arrays["states"],
        actions=arrays["actions"],
        rewards=arrays["rewards"],
    )


def _serialize_labels(dataset: EpisodeLog | TransitionTable) -> dict[str, Json]:
    # Unset keys are omitted, so that they do not contribute to the id.
    optional = {"state_axes": dataset.state_axes, "cost": dataset.is_cost}
    labels = {"states": dataset.state_labels, "actions": dataset.action_labels}
    return labels | {key: value for key, value in optional.items() if value}


def _deserialize_labels(
    metadata: dict[str, Json],
) -> tuple[list[Label], list[Label], list[str] | None, bool]:
    states, state_axes = metadata["states"], metadata.get("state_axes")
    states = parse_json_labels(states) if state_axes else states
    return states, metadata["actions"], state_axes, metadata.get("cost", False)


def _serialize_log(log: EpisodeLog) -> ArrayBundle:
    arrays = serialize_episodes(log.episodes)
    if log.propensities is not None:
        arrays["propensities"] = log.propensities
    return ArrayBundle(arrays, _serialize_labels(log))


def _deserialize_log(bundle: ArrayBundle) -> EpisodeLog:
    return EpisodeLog(
        deserialize_episodes(bundle.arrays),
        *_deserialize_labels(bundle.metadata),
        propensities=bundle.arrays.get("propensities"),
    )


def _serialize_transitions(table: TransitionTable) -> ArrayBundle:
    outcomes = table.outcomes
    arrays: dict[str, Array] = {
        "state": outcomes.state,
        "action": outcomes.action,
        "probability": outcomes.probability,
        "next_state": outcomes.next_state,
        "reward": outcomes.reward,
        "terminated": outcomes.terminated,
    }
    return ArrayBundle(arrays, _serialize_labels(table))


def _deserialize_transitions(bundle: ArrayBundle) -> TransitionTable:
    arrays = bundle.arrays
    outcomes = Outcomes(
        state=arrays["state"],
        action=arrays["action"],
        probability=arrays["probability"],
        next_state=arrays["next_state"],
        reward=arrays["reward"],
        terminated=arrays["terminated"],
    )
    return TransitionTable(outcomes, *_deserialize_labels(bundle.metadata))


def _serialize_start(start: StartDistribution) -> ArrayBundle:
    return ArrayBundle({"chances": start.probabilities}, {"states": start.state_names})


def _deserialize_start(bundle: ArrayBundle) -> StartDistribution:
    return StartDistribution(bundle.metadata["states"], bundle.arrays["chances"])


def _serialize_action_sequences(sequences: ActionSequences) -> ArrayBundle:
    arrays: dict[str, Array] = {"lengths": sequences.lengths, "actions": sequences.actions}
    return ArrayBundle(arrays, {"actions": sequences.action_labels})


def _deserialize_action_sequences(bundle: ArrayBundle) -> ActionSequences:
    arrays = bundle.arrays
    return ActionSequences(arrays["lengths"], arrays["actions"], bundle.metadata["actions"])


def _create_array_serializer(kind: str, key: str) -> DatasetSerializer[Array]:
    return DatasetSerializer(
        kind, lambda array: ArrayBundle({key: array}), lambda bundle: bundle.arrays[key]
    )


EPISODE_LOG = DatasetSerializer("log", _serialize_log, _deserialize_log)
TRANSITION_TABLE = DatasetSerializer(
    "transitions", _serialize_transitions, _deserialize_transitions
)
START_DISTRIBUTION = DatasetSerializer("start", _serialize_start, _deserialize_start)
ACTION_SEQUENCES = DatasetSerializer(
    "routes", _serialize_action_sequences, _deserialize_action_sequences
)
TRANSITION_MATRIX = _create_array_serializer("P", "cells")
REWARD_MATRIX = _create_array_serializer("R", "cells")
POLICY_TABLE = _create_array_serializer("policy", "chances")
MAZE_MAP = _create_array_serializer("maze", "letters")
LAKE_MAP = _create_array_serializer("lake", "letters")
GRIDWORLD_MAP = _create_array_serializer("gridworld", "letters")


def serialize_upload(dataset: EpisodeLog | TransitionTable) -> ArrayBundle:
    """Return the stored form of `dataset`, which may be of either kind that a file holds."""
    if isinstance(dataset, EpisodeLog):
        return EPISODE_LOG.serialize(dataset)
    return TRANSITION_TABLE.serialize(dataset)
