"""Parses and validates the transition list of a user-defined MDP."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain, count, repeat
from operator import itemgetter
from typing import TypeAlias

import numpy as np

from service.core.arrays import IntArray, Json
from service.core.costs import negate
from service.core.errors import ErrorPath, InputError, format_value, suggest_choice
from service.core.labels import (
    Label,
    build_default_axis_names,
    encode_labels,
    get_label_error,
    get_state_error,
    normalize_label,
    order_labels,
)
from service.core.limits import Limits
from service.core.mdp import Outcomes
from service.datasets import grids, serializers
from service.datasets.chunked_json import ChunkedJsonArray
from service.datasets.context import DatasetField
from service.datasets.types import TransitionTable

LabelCodes: TypeAlias = dict[Label, int]
"""A `defaultdict` that assigns consecutive codes to labels in order of first lookup."""

LABEL_SCHEMA = {"type": ["string", "integer"]}
STATE_SCHEMA = {"anyOf": [LABEL_SCHEMA, {"type": "array", "items": LABEL_SCHEMA, "minItems": 1}]}
ROW_PROPERTIES: dict[str, Json] = {
    "state": STATE_SCHEMA,
    "action": LABEL_SCHEMA,
    "next_state": STATE_SCHEMA,
    "probability": {"type": "number", "minimum": 0, "maximum": 1, "default": 1},
    "reward": {"type": "number", "default": 0},
    "cost": {"type": "number", "default": 0},
    "terminal": {"type": "boolean", "default": False},
}
REQUIRED_KEYS = [key for key, schema in ROW_PROPERTIES.items() if "default" not in schema]


def parse_transitions(rows: Json, limits: Limits) -> TransitionTable:
    """Parse `rows`, a list or `ChunkedJsonArray` of objects with `ROW_PROPERTIES`, within `limits`.

    The result has one outcome per row, in input order. The probabilities of each state-action
    pair must sum to 1.
    """
    if not isinstance(rows, list | ChunkedJsonArray) or not rows:
        raise InputError(f"Expected a list of one or more transitions; got {format_value(rows)}.")
    limits.require("max_outcomes", len(rows), "transitions")
    state_codes: LabelCodes = defaultdict(count().__next__)
    action_codes: LabelCodes = defaultdict(count().__next__)
    reward_keys: set[str] = set()
    parsed_chunks, row_offset = [], 0
    for chunk in rows.iter_chunks() if isinstance(rows, ChunkedJsonArray) else [rows]:
        parsed_chunks.append(
            _parse_chunk(chunk, row_offset, state_codes, action_codes, reward_keys)
        )
        row_offset += len(chunk)
    encoded = Outcomes(*map(np.concatenate, zip(*parsed_chunks, strict=True)))
    states, state_indices = _build_axis(
        state_codes, state=encoded.state, next_state=encoded.next_state
    )
    actions, action_indices = _build_axis(action_codes, action=encoded.action)
    outcomes = encoded._replace(
        state=state_indices[encoded.state],
        action=action_indices[encoded.action],
        next_state=state_indices[encoded.next_state],
    )
    state_axes = build_default_axis_names(len(states[0])) if isinstance(states[0], tuple) else None
    table = TransitionTable(outcomes, states, actions, state_axes, "cost" in reward_keys)
    validate_transition_table(table, limits)
    return table


def _parse_chunk(
    rows: list[Json],
    row_offset: int,
    state_codes: LabelCodes,
    action_codes: LabelCodes,
    reward_keys: set[str],
) -> Outcomes:
    """Validate whole columns at once, and search for the invalid row only after a failure.

    `reward_keys` accumulates which of "reward" and "cost" occur in the chunks so far.
    """
    if set(map(type, rows)) != {dict}:
        index = _find_index(rows, lambda row: not isinstance(row, dict))
        raise InputError(
            f"Expected an object with {', '.join(REQUIRED_KEYS)}; got {format_value(rows[index])}.",
            row_offset + index,
        )
    keys = set().union(*rows)
    if unknown_keys := keys.difference(ROW_PROPERTIES):
        key = min(unknown_keys)
        raise InputError(
            f"Unknown key {format_value(key)}. {suggest_choice(key, ROW_PROPERTIES)}",
            row_offset + _find_index(rows, lambda row: key in row),
            key,
        )
    for key in ("reward", "cost"):
        if key in keys:
            reward_keys.add(key)
            if len(reward_keys) > 1:
                raise InputError(
                    'The transitions have both "reward" and "cost". Use one of them throughout.',
                    row_offset + next(index for index, row in enumerate(rows) if key in row),
                    key,
                )

    def get_column(key: str) -> list[Json]:
        return list(map(dict.get, rows, repeat(key), repeat(ROW_PROPERTIES[key].get("default"))))

    def create_path_resolver(key: str) -> grids.PathResolver:
        return lambda index: (row_offset + index, key)

    def get_state_path(index: int) -> ErrorPath:
        return row_offset + index // 2, ("state", "next_state")[index % 2]

    # Interleaving both columns assigns the state codes in order of first appearance.
    state_labels: list[Json] = [None] * (2 * len(rows))
    state_labels[::2], state_labels[1::2] = get_column("state"), get_column("next_state")
    states = _encode_column(_convert_vectors(state_labels), state_codes, get_state_path)
    actions = _encode_column(get_column("action"), action_codes, create_path_resolver("action"))
    if set(map(type, terminal_flags := get_column("terminal"))) != {bool}:
        index = _find_index(terminal_flags, lambda flag: not isinstance(flag, bool))
        raise InputError(
            f"Expected true or false; got {format_value(terminal_flags[index])}.",
            row_offset + index,
            "terminal",
        )
    reward_key = "cost" if "cost" in reward_keys else "reward"
    rewards = grids.parse_numbers(get_column(reward_key), create_path_resolver(reward_key))
    return Outcomes(
        state=states[::2],
        action=actions,
        probability=grids.parse_probabilities(
            get_column("probability"), create_path_resolver("probability")
        ),
        next_state=states[1::2],
        reward=negate(rewards) if reward_key == "cost" else rewards,
        terminated=np.array(terminal_flags),
    )


def _convert_vectors(states: list[Json]) -> list[Json]:
    """Return `states` as tuples if all are lists of integers and strings, or else unchanged."""
    if (
        type(states[0]) is list
        and set(map(type, states)) == {list}
        and set(map(type, chain.from_iterable(states))) <= {int, str}
    ):
        return list(map(tuple, states))
    return states


def _encode_column(labels: list[Json], codes: LabelCodes, get_path: grids.PathResolver) -> IntArray:
    """Return the code of each of `labels`, adding new labels to `codes`."""
    if set(map(type, labels)) <= {int, str, tuple}:
        # The lookups are bound by memory latency. Precomputing the string hashes and making all
        # lookups in one call lets their cache misses overlap.
        hash(tuple(labels))
        return np.array(itemgetter(*labels)(codes), np.int32, ndmin=1)
    get_error = get_label_error if get_path(0)[-1] == "action" else get_state_error
    if not any(map(get_error, labels)):
        index = _find_index(
            labels, lambda label: (type(label) is list) != (type(labels[0]) is list)
        )
        raise InputError(
            "Vector and scalar states are mixed. Use vectors of one length for all states, "
            "including terminal ones.",
            *get_path(index),
        )
    index = _find_index(labels, get_error)
    path = get_path(index)
    if labels[index] is not None:
        raise InputError(str(get_error(labels[index])), *path)
    message = f"The required key {format_value(path[-1])} is missing or null."
    if path[-1] == "next_state":
        message += ' For a terminal transition, use any label, such as "end".'
    raise InputError(message, *path)


def _build_axis(codes: LabelCodes, **columns: IntArray) -> tuple[list[Label], IntArray]:
    """Return the labels in axis order, and the axis index of each code.

    `columns` holds the encoded columns by key, to locate an invalid label.
    """
    for label, code in codes.items():
        if message := get_state_error(label):
            row, column = np.argwhere(np.column_stack([*columns.values()]) == code)[0].tolist()
            raise InputError(message, row, [*columns][column])
    labels = order_labels(codes)
    return labels, encode_labels([*codes], labels)


def validate_transition_table(table: TransitionTable, limits: Limits) -> None:
    """Check that `table` is within `limits` and that each pair's probabilities sum to 1.

    The path of a probability error starts with the index of the pair's first outcome.
    """
    outcomes, shape = table.outcomes, (len(table.state_labels), len(table.action_labels))
    limits.require("max_state_actions", shape[0] * shape[1], "state-action pairs")
    pair_indices = outcomes.compute_rows(*shape)
    sums = np.asarray(np.bincount(pair_indices, outcomes.probability), np.float64)
    # A sum of 0 belongs to an illegal action, unless the pair has outcomes with probability 0.
    if outcomes.probability.all() and grids.find_unnormalized_row(sums[sums > 0]) is None:
        return
    sums = sums[pair_indices]
    if (row := grids.find_unnormalized_row(sums)) is not None:
        state = table.state_labels[outcomes.state[row]]
        action = table.action_labels[outcomes.action[row]]
        raise InputError(
            f"The probabilities of state {format_value(state)} and action {format_value(action)} "
            f"sum to {sums[row]:.6g}; expected 1."
            + _describe_similar_label(state, table.state_labels)
            + _describe_similar_label(action, table.action_labels),
            row,
            "probability",
        )


def _describe_similar_label(label: Label, labels: list[Label]) -> str:
    """Return a hint if `label` has a second spelling, which splits its probability mass."""
    normalized_label = normalize_label(label)
    for other in labels:
        if other != label and normalize_label(other) == normalized_label:
            return (
                f" If {format_value(other)} is the same as {format_value(label)}, "
                "use one spelling for both."
            )
    return ""


def _find_index(values: list[Json], predicate: Callable[[Json], object]) -> int:
    return next(index for index, value in enumerate(values) if predicate(value))


_ROW_SCHEMA = {
    "type": "object",
    "properties": ROW_PROPERTIES,
    "required": REQUIRED_KEYS,
    "additionalProperties": False,
}
TRANSITIONS_FIELD = DatasetField(
    serializers.TRANSITION_TABLE,
    parse_transitions,
    {"type": "array", "items": _ROW_SCHEMA, "minItems": 1},
)
