"""Converts an uploaded table to the transitions of an MDP."""

import numpy as np

from service.core.costs import negate
from service.core.errors import InputError
from service.core.limits import Limits
from service.core.mdp import Outcomes
from service.datasets.integer_labels import encode_integer_transitions
from service.datasets.tables import RowError, Table
from service.datasets.tables.schema import COLUMN_ALIASES, normalize_name
from service.datasets.transitions import validate_transition_table
from service.datasets.types import TransitionTable


def build_transition_table(table: Table, limits: Limits) -> TransitionTable:
    """Convert `table`, which has one outcome per row, within `limits`.

    The result equals that of the same rows inline. An `InputError` names the invalid line.
    """
    _reject_reward_with_cost(table)
    with table.locate_errors():
        encoded = encode_integer_transitions(table) or table.encode_transitions()
        probabilities = table.parse_numbers("probability", None if "probability" in table else 1)
        if probabilities.min() < 0 or probabilities.max() > 1:
            table.reject_rows(
                (probabilities < 0) | (probabilities > 1),
                "probability",
                lambda row: f"Expected a probability from 0 to 1; got {probabilities[row]}.",
            )
        is_cost = "cost" in table
        if is_cost:
            rewards = negate(table.parse_numbers("cost"))
        else:
            rewards = table.parse_numbers("reward", None if "reward" in table else 0)
        terminated = np.logical_or(table.parse_flags("terminated"), table.parse_flags("done"))
        transitions = TransitionTable(
            Outcomes(
                encoded.states,
                encoded.actions,
                probabilities,
                encoded.next_states,
                rewards,
                terminated,
            ),
            encoded.state_labels,
            encoded.action_labels,
            table.get_state_axes(encoded.state_labels),
            is_cost,
        )
        try:
            validate_transition_table(transitions, limits)
        except InputError as error:
            if path := error.field_errors[0].path:
                raise RowError(str(error), int(path[0])) from None
            raise
    return transitions


def _reject_reward_with_cost(table: Table) -> None:
    """Raise if `table` ignores a cost column in favor of a reward column that is not mapped."""
    schema = table.schema
    if "reward" not in table or schema.options.mapping.keys() & {"reward", "cost"}:
        return
    used_indices = schema.get_used_indices()
    for index, name in enumerate(schema.column_names):
        if index not in used_indices and normalize_name(name) in COLUMN_ALIASES["cost"]:
            raise InputError(
                "The table has both a reward and a cost column. Combine them, or select one "
                "with ?reward=NAME or ?cost=NAME."
            )
