"""The last stage of every log reader: validates the values and encodes the labels as indices."""

from typing import NamedTuple

import numpy as np

from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray
from service.core.costs import negate
from service.core.episodes import Episodes
from service.core.labels import Label, build_default_axis_names
from service.datasets.tables.column import EncodedColumn, NumericColumn, reject_rows
from service.datasets.tables.labels import factorize_labels
from service.datasets.tables.numbers import validate_magnitudes
from service.datasets.types import EpisodeLog


class StepColumns(NamedTuple):
    """The columns of a log, sorted by episode and step, with shape (n_steps,)."""

    states: EncodedColumn
    actions: EncodedColumn | None
    rewards: NumericColumn
    """Rewards, or costs if `is_cost`. NaN is null."""
    propensities: NumericColumn | None
    is_cost: bool


def encode_log(
    steps: StepColumns, lengths: IntArray, truncated: BoolArray, final_codes: IntArray
) -> EpisodeLog:
    """Validate and encode the columns of a log.

    Args:
        steps: The columns, whose non-null labels are valid.
        lengths: The step count of each episode, with shape (n_episodes,).
        truncated: Whether each episode was truncated, with shape (n_episodes,).
        final_codes: The index into `steps.states.values` of each final state, or `NO_INDEX`.
    """
    state_labels, states, final_states = _encode_states(steps.states, final_codes, lengths)
    rewards = _validate_rewards(steps.rewards, "cost" if steps.is_cost else "reward")
    action_labels, actions = _encode_actions(steps.actions, len(states))
    episodes = Episodes(
        lengths=lengths.astype(np.int64),
        truncated=truncated,
        final_states=final_states,
        final_actions=create_null_indices(len(lengths)),
        states=states,
        actions=actions,
        # Both normalize -0.0 to 0.0, so that the two give the same digest.
        rewards=negate(rewards) if steps.is_cost else rewards + 0.0,
    )
    first_state = state_labels[0]
    axes = build_default_axis_names(len(first_state)) if isinstance(first_state, tuple) else None
    propensities = _validate_propensities(steps.propensities, has_actions=bool(action_labels))
    return EpisodeLog(episodes, state_labels, action_labels, axes, steps.is_cost, propensities)


def create_null_indices(length: int) -> IntArray:
    """Return `length` copies of `NO_INDEX`, as int32."""
    return np.full(length, NO_INDEX, np.int32)


def _encode_states(
    states: EncodedColumn, final_codes: IntArray, lengths: IntArray
) -> tuple[list[Label], IntArray, IntArray]:
    """Return the state labels, the state index of each step, and that of each final state."""
    reject_rows(states.get_null_mask(), states.name, "The state is missing. Every step needs one.")
    if final_codes.max() == NO_INDEX:
        return *factorize_labels(states.values, states.codes), final_codes
    # Each final state follows its episode's steps, so that labels are ordered by first visit.
    end_offsets = np.cumsum(lengths)
    codes = np.insert(states.codes, end_offsets, final_codes)
    labels, indices = factorize_labels(states.values, codes)
    final_offsets = end_offsets + np.arange(len(end_offsets))
    return labels, np.delete(indices, final_offsets), indices[final_offsets]


def _encode_actions(actions: EncodedColumn | None, step_count: int) -> tuple[list[Label], IntArray]:
    if actions is None or (is_null := actions.get_null_mask()).all():
        return [], create_null_indices(step_count)
    detail = "The action is missing. Give an action on every step, or on none."
    reject_rows(is_null, actions.name, detail)
    return factorize_labels(actions.values, actions.codes)


def _validate_rewards(column: NumericColumn, noun: str) -> FloatArray:
    detail = (
        f"The {noun} is missing. Use 0 for a step without a {noun}. An episode's final state is "
        "not a step: give it as next_state in a table, or as final_state next to steps."
    )
    reject_rows(np.isnan(column.values), column.name, detail)
    validate_magnitudes(column.values, column.name)
    return column.values


def _validate_propensities(column: NumericColumn | None, *, has_actions: bool) -> FloatArray | None:
    if column is None or not has_actions or (is_null := np.isnan(column.values)).all():
        return None
    detail = "The propensity is missing. Give one on every step, or on none."
    reject_rows(is_null, column.name, detail)
    reject_rows(
        (column.values <= 0) | (column.values > 1),
        column.name,
        lambda row: (
            "Expected the behavior policy's probability of the logged action, above 0 and at "
            f"most 1; got {column.values[row]}."
        ),
    )
    return column.values
