"""The states in which two jobs choose different actions, matched by label."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from service.core.arrays import NO_INDEX, FloatArray, IntArray
from service.core.errors import InputError
from service.core.labels import Label, find_label_indices
from service.core.space import Space
from service.results.responses import PageBody, State
from service.results.result import Result
from service.results.table import check_time

STATES_PER_CHUNK = 2**17


class StateDiff(TypedDict):
    """One changed state. A job that lacks the state or an estimate for it has nulls."""

    state: State
    action: Label | None
    other_action: Label | None
    value: float | None
    other_value: float | None


class JobDiff(PageBody):
    changed_count: Annotated[int, Field(description="The number of items on all pages.")]
    items: list[StateDiff]


def compute_diff(result: Result, other: Result, time: int, offset: int, limit: int) -> JobDiff:
    """Return up to `limit` changed states, skipping the first `offset`.

    A state has changed if its action differs or, unless both jobs have a policy, its value. The
    states of `result` come first, in its order, and then those that only `other` has. A job with
    a horizon is read at the decision `time`.

    Raises:
        InputError: If the jobs' states cannot be matched, or `time` is out of range.
    """
    for job in (result, other):
        if job.horizon:
            check_time(time, job.horizon)
    has_policies = all("policy" in job.algorithm.tables for job in (result, other))
    table_name = "policy" if has_policies else "values"
    # An action that `result` lacks gets NO_INDEX, which differs from all of its own.
    action_indices = find_label_indices(other.space.actions, result.space.actions)

    changed_count = 0
    items: list[StateDiff] = []
    for states, other_states in _iter_state_pairs(result.space, other.space):
        cells = _read_cells(result, table_name, time, states)
        other_cells = _read_cells(other, table_name, time, other_states)
        has_other = ~np.isnan(other_cells)
        if has_policies:
            other_cells[has_other] = action_indices[other_cells[has_other].astype(np.intp)]
        changed = np.flatnonzero((cells != other_cells) & (has_other | ~np.isnan(cells)))
        selected = changed[max(offset - changed_count, 0) :][: limit - len(items)]
        if len(selected):
            items += _describe_states(result, other, time, states[selected], other_states[selected])
        changed_count += len(changed)
    next_cursor = str(offset + limit) if offset + limit < changed_count else None
    return {"changed_count": changed_count, "items": items, "next": next_cursor}


def _iter_state_pairs(space: Space, other: Space) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield chunks of each state's index in `space` and in `other`; NO_INDEX where it is absent."""
    if space.has_user_labels and other.has_user_labels:
        matches = find_label_indices(space.state_labels, other.reorder_components(space.state_axes))
        unmatched = np.setdiff1d(np.arange(other.n_states), matches)
        states = np.concatenate([np.arange(space.n_states), np.full(len(unmatched), NO_INDEX)])
        yield states, np.concatenate([matches, unmatched])
    elif (space.axes, space.binning) == (other.axes, other.binning):
        for start in range(0, space.n_states, STATES_PER_CHUNK):
            states = np.arange(start, min(start + STATES_PER_CHUNK, space.n_states))
            yield states, states
    else:
        raise InputError(
            f"The jobs' states cannot be matched: {_format_axes(space)} and {_format_axes(other)}. "
            "Expected two jobs with user-defined states, or with the same axes and bins.",
            "other",
        )


def _format_axes(space: Space) -> str:
    return f"({', '.join(f'{axis.name}: {axis.size}' for axis in space.axes)})"


def _read_cells(result: Result, table_name: str, time: int, states: IntArray) -> FloatArray:
    """Return the cells of `states` in a table. NO_INDEX, or a missing table, gives NaN."""
    cells = np.full(len(states), np.nan)
    is_present = states != NO_INDEX
    if table_name in result.algorithm.tables and is_present.any():
        table = result.get_table(table_name, time=time)
        cells[is_present] = table.read_states(states[is_present])[:, 0]
    return cells


def _describe_states(
    result: Result, other: Result, time: int, states: IntArray, other_states: IntArray
) -> Iterator[StateDiff]:
    rows = _list_rows(result, time, states)
    other_rows = _list_rows(other, time, other_states)
    for (state, action, value), (other_state, other_action, other_value) in zip(
        rows, other_rows, strict=True
    ):
        yield {
            "state": other_state if state is None else state,
            "action": action,
            "other_action": other_action,
            "value": value,
            "other_value": other_value,
        }


def _list_rows(
    result: Result, time: int, states: IntArray
) -> Iterator[tuple[State, Label | None, float]]:
    """Return the label, action and value of each of `states`. orjson writes NaN as null."""
    actions = np.nan_to_num(_read_cells(result, "policy", time, states), nan=NO_INDEX)
    return zip(
        result.space.decode_states(states),
        map(result.space.decode_action, actions.astype(np.intp).tolist()),
        _read_cells(result, "values", time, states).tolist(),
        strict=True,
    )
