"""Parses the start distribution of a user-defined MDP, and matches it to the MDP's states."""

import numpy as np
import orjson

from service.core.arrays import BoolArray, FloatArray, Json
from service.core.errors import (
    MAX_SUGGESTION_CANDIDATES,
    MAX_VALUE_LENGTH,
    InputError,
    format_value,
    suggest_choice,
)
from service.core.labels import Label, format_label, get_state_error
from service.core.limits import Limits
from service.datasets import grids, serializers
from service.datasets.context import DatasetField
from service.datasets.transitions import STATE_SCHEMA
from service.datasets.types import StartDistribution


def parse_start(start: Json, limits: Limits) -> StartDistribution:
    """Parse `start`, a state or an object that maps states to probabilities.

    `limits` is unused; `DatasetField` passes it to every parser.
    """
    if not isinstance(start, dict):
        if get_state_error(start):
            raise InputError(
                "Expected a state or an object that maps states to probabilities; "
                f"got {format_value(start)}."
            )
        start = {orjson.dumps(start).decode() if isinstance(start, list) else str(start): 1}
    state_names = list(start)
    probabilities = grids.parse_probabilities(
        list(start.values()), lambda index: (state_names[index],)
    )
    if grids.find_unnormalized_row(probabilities.sum(keepdims=True)) is not None:
        raise InputError(f"The start probabilities sum to {probabilities.sum():.6g}; expected 1.")
    return StartDistribution(state_names, probabilities)


def build_start_weights(
    start: StartDistribution, state_labels: list[Label], has_actions: BoolArray
) -> FloatArray:
    """Return the probability in `start` of each of `state_labels`, with shape (n_states,).

    `has_actions`, with the same shape, marks the states in which an episode can start.
    """
    weights = np.zeros(len(state_labels))
    for name, state, probability in zip(
        start.state_names,
        find_state_indices(start.state_names, state_labels),
        start.probabilities,
        strict=True,
    ):
        if probability and not has_actions[state]:
            raise InputError(
                f"Start state {format_value(name)} has no actions. Use a non-terminal state."
            )
        weights[state] += probability
    return weights


def find_state_indices(names: list[str], state_labels: list[Label]) -> list[int]:
    """Return the index in `state_labels` of each of `names`, the keys of a JSON object.

    The name of a vector state is `3,rain` or, in JSON, `[3,"rain"]`.
    """
    is_vector = isinstance(state_labels[0], tuple)
    indices = {format_label(label): index for index, label in enumerate(state_labels)}
    if len(indices) < len(state_labels):
        # Commas within components make the short form ambiguous.
        indices = {}
    if is_vector and not indices.keys() >= set(names):
        indices |= {orjson.dumps(label).decode(): i for i, label in enumerate(state_labels)}
    for name in names:
        if name not in indices:
            candidates = [*indices] if is_vector else state_labels
            suggestion = suggest_choice(name, candidates[:MAX_SUGGESTION_CANDIDATES])
            shown_name = name[:MAX_VALUE_LENGTH] if is_vector else format_value(name)
            raise InputError(f"Unknown state {shown_name}. {suggestion}")
    return [indices[name] for name in names]


START_FIELD = DatasetField(
    serializers.START_DISTRIBUTION,
    parse_start,
    {"anyOf": [STATE_SCHEMA, {"type": "object", "additionalProperties": {"type": "number"}}]},
)
