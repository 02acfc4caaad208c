"""Parses action sequences, which a prediction job replays in an environment."""

from itertools import chain

import numpy as np

from service.core.arrays import Json, compute_offsets
from service.core.errors import InputError, format_value, suggest_choice
from service.core.labels import Label
from service.core.limits import Limits
from service.core.space import Space
from service.datasets.types import ActionSequences

MAX_LISTED_ACTIONS = 10
ACTION_TYPES = {int, float, str}
"""JSON has one number type, so 2.0 is action 2. `bool` is excluded: true is not action 1."""


def parse_action_sequences(sequences: Json, space: Space, limits: Limits) -> ActionSequences:
    """Parse `sequences`, a list of lists of actions of `space`, within `limits`.

    An action is a name or an integer. An integer is a label if the user defined integer action
    labels, and otherwise an index.
    """
    if not isinstance(sequences, list) or not sequences:
        raise InputError(
            f"Expected a list of one or more action sequences; got {format_value(sequences)}."
        )
    for index, sequence in enumerate(sequences):
        if not isinstance(sequence, list) or not sequence:
            raise InputError(
                f"Expected a list of one or more actions; got {format_value(sequence)}.", index
            )
    lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
    limits.require("max_trajectory_steps", int(lengths.sum()), "steps")

    codes = build_action_codes(space)
    if space.has_user_labels and any(isinstance(label, int) for label in space.actions):
        codes |= {label: code for code, label in enumerate(space.actions)}
    else:
        codes |= {code: code for code in range(space.n_actions)}
    actions = list(chain.from_iterable(sequences))
    if not (set(map(type, actions)) <= ACTION_TYPES and set(actions) <= codes.keys()):
        invalid_index = next(
            index
            for index, action in enumerate(actions)
            if type(action) not in ACTION_TYPES or action not in codes
        )
        offsets = compute_offsets(lengths)
        sequence_index = int(np.searchsorted(offsets, invalid_index, side="right")) - 1
        raise InputError(
            describe_unknown_action(actions[invalid_index], space),
            sequence_index,
            invalid_index - int(offsets[sequence_index]),
        )
    encoded_actions = np.fromiter(map(codes.__getitem__, actions), np.int32, len(actions))
    return ActionSequences(lengths, encoded_actions, space.actions)


def build_action_codes(space: Space) -> dict[Label, int]:
    """Map each action name of `space` to its index.

    The names of built-in actions are also accepted capitalized or in upper case.
    """
    codes = {str(label): code for code, label in enumerate(space.actions)}
    case_converters = (str,) if space.has_user_labels else (str, str.upper, str.capitalize)
    return {convert(name): code for name, code in codes.items() for convert in case_converters}


def describe_unknown_action(action: Json, space: Space) -> str:
    """Return the error message for an `action` that is not in `space`."""
    if isinstance(action, dict):
        return (
            "Expected an action; got an object. With an environment, trajectories are action "
            "sequences. To submit a log, omit environment."
        )
    message = f"{format_value(action)} is not an action."
    if isinstance(action, str) or space.has_user_labels:
        return f"{message} {suggest_choice(action, space.actions)}"
    choices = ", ".join(
        f"{code} ({name})" for code, name in enumerate(space.actions[:MAX_LISTED_ACTIONS])
    )
    return f"{message} Expected an index from 0 to {space.n_actions - 1} or a name: {choices}."
