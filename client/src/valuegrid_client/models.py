"""Converts transition matrices and Gymnasium models to a table with one row per outcome."""

import csv
import gzip
import io
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

AxisOrder: TypeAlias = Literal["action_first", "state_first"]
Array: TypeAlias = NDArray[Any]

ROWS_PER_CHUNK = 100_000


class Outcomes(NamedTuple):
    """The columns of a transition table, each with shape (n_outcomes,)."""

    state: Array
    action: Array
    next_state: Array
    probability: Array
    reward: Array
    terminal: Array


class _Entries(NamedTuple):
    """The nonzero entries of a three-axis array, with `indices` of shape (3, n_entries)."""

    shape: tuple[int, ...]
    indices: Array
    values: Array


def convert_gymnasium_model(model: Mapping[Any, Mapping[Any, Any]]) -> Outcomes:
    """Convert `model[state][action]`, a list of (probability, next state, reward, terminated)."""
    rows = [
        (state, action, next_state, probability, reward, bool(terminated))
        for state, actions in model.items()
        for action, outcomes in actions.items()
        for probability, next_state, reward, terminated in outcomes
    ]
    if not rows:
        raise ValueError("P has no transitions.")
    return Outcomes(*map(np.array, zip(*rows, strict=True)))


def convert_matrices(probabilities: Any, rewards: Any, order: AxisOrder | None) -> Outcomes:
    """Return the outcomes of the legal actions, as `Client.upload_mdp` describes.

    Entering an absorbing state with reward 0 terminates the episode.
    """
    entries = _find_entries(probabilities, "P")
    order = _resolve_order(entries.shape, order)
    state_axis, action_axis = (1, 0) if order == "action_first" else (0, 1)
    pair_shape = entries.shape[state_axis], entries.shape[action_axis]
    state, action, next_state = entries.indices[[state_axis, action_axis, 2]]

    is_legal = np.ones(pair_shape, bool)
    if _count_dimensions(rewards) == 3:
        reward = _select_rewards(_find_entries(rewards, "R"), entries)
    else:
        rewards = np.asarray(rewards.toarray() if _is_sparse(rewards) else rewards, np.float64)
        if rewards.shape not in (pair_shape, pair_shape[:1]):
            raise ValueError(
                f"R has shape {rewards.shape}; expected (states,) = {pair_shape[:1]}, "
                f"(states, actions) = {pair_shape}, or the shape of P, {entries.shape}."
            )
        reward = rewards[(state, action)[: rewards.ndim]]
        if rewards.ndim == 2:
            is_legal = np.isfinite(rewards)

    is_selected = is_legal[state, action]
    state, action, next_state, probability, reward = (
        column[is_selected] for column in (state, action, next_state, entries.values, reward)
    )
    _check_coverage(is_legal, state, action, next_state)
    is_terminal = np.bincount(state, (next_state != state) | (reward != 0), pair_shape[0]) == 0
    return Outcomes(state, action, next_state, probability, reward, is_terminal[next_state])


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocoo")


def _count_dimensions(value: Any) -> int:
    is_nested = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
    return 1 + _count_dimensions(value[0]) if is_nested else int(np.ndim(value))


def _find_entries(matrices: Any, name: str) -> _Entries:
    """Return the nonzero entries of `matrices`, without making a sparse matrix dense."""
    if (dimension_count := _count_dimensions(matrices)) != 3:
        raise ValueError(
            f"{name} has {dimension_count} axes; expected a three-axis array or a list of matrices."
        )
    shapes, indices, values = set(), [], []
    for index, matrix in enumerate(matrices):
        if _is_sparse(matrix):
            matrix = matrix.tocoo(copy=True)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
            rows, columns, data = matrix.row, matrix.col, matrix.data
        else:
            matrix = np.asarray(matrix, np.float64)
            rows, columns = matrix.nonzero()
            data = matrix[rows, columns]
        shapes.add(matrix.shape)
        indices.append(np.stack([np.full(len(rows), index), rows, columns]))
        values.append(data.astype(np.float64))
    if len(shapes) != 1:
        raise ValueError(f"The matrices of {name} have shapes {sorted(shapes)}; expected one.")
    return _Entries((len(values), *shapes.pop()), np.hstack(indices), np.concatenate(values))


def _resolve_order(shape: tuple[int, ...], order: AxisOrder | None) -> AxisOrder:
    if order in (None, "action_first") and shape[1] == shape[2]:
        return "action_first"
    if order in (None, "state_first") and shape[0] == shape[2]:
        return "state_first"
    raise ValueError(
        f"P has shape {shape} with order {order!r}; expected (actions, states, states) for "
        "'action_first' or (states, actions, states) for 'state_first'."
    )


def _select_rewards(rewards: _Entries, probabilities: _Entries) -> Array:
    """Return the entry of `rewards` for each entry of `probabilities`."""
    if rewards.shape != probabilities.shape:
        raise ValueError(f"R has shape {rewards.shape}; expected that of P, {probabilities.shape}.")
    flat_indices = [
        np.ravel_multi_index(tuple(entries.indices), entries.shape)
        for entries in (probabilities, rewards)
    ]
    _, positions, reward_positions = np.intersect1d(
        flat_indices[0], flat_indices[1], assume_unique=True, return_indices=True
    )
    selected = np.zeros(len(probabilities.values))
    selected[positions] = rewards.values[reward_positions]
    return selected


def _check_coverage(is_legal: Array, state: Array, action: Array, next_state: Array) -> None:
    """Reject what a transition table cannot express, because it would shift or drop indices."""
    is_missing = is_legal.copy()
    is_missing[state, action] = False
    if is_missing.any():
        missing_state, missing_action = np.argwhere(is_missing)[0]
        raise ValueError(
            f"The probabilities of state {missing_state} and action {missing_action} sum to 0; "
            "expected 1. To make an action illegal, put NaN in R[state, action]."
        )
    is_used: Array = np.any(is_legal, axis=1)
    is_used[next_state] = True
    if not is_used.all():
        raise ValueError(f"State {is_used.argmin()} has no legal action and is never entered.")
    if not (is_action_used := is_legal.any(axis=0)).all():
        raise ValueError(f"Action {is_action_used.argmin()} is illegal in every state.")


def encode_outcomes(outcomes: Outcomes, reward_column: str) -> bytes:
    """Return `outcomes` as gzipped CSV, with the rewards under the header `reward_column`."""
    buffer = io.BytesIO()
    with gzip.open(buffer, "wt", compresslevel=1, encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(reward_column if name == "reward" else name for name in outcomes._fields)
        for start in range(0, len(outcomes.state), ROWS_PER_CHUNK):
            columns = [column[start : start + ROWS_PER_CHUNK].tolist() for column in outcomes]
            writer.writerows(zip(*columns, strict=True))
    return buffer.getvalue()
