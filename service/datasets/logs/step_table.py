"""Converts a table with one row per step to a log, and checks its columns for consistency."""

from dataclasses import replace

import numpy as np

from service.core.arrays import NO_INDEX, BoolArray, IntArray
from service.core.errors import MAX_CHOICES, InputError, format_value
from service.datasets.logs.encoding import StepColumns, create_null_indices, encode_log
from service.datasets.logs.episode_ends import (
    EpisodeEnd,
    find_continuing_episodes,
    resolve_episode_ends,
    set_truncated,
    warn_terminal_states,
)
from service.datasets.logs.row_order import (
    UNIQUE_ID_HINT,
    describe_episode,
    rank_episode_ids,
    sort_rows,
)
from service.datasets.tables import Table
from service.datasets.tables.column import Column, EncodedColumn, NumericColumn, reject_rows
from service.datasets.tables.numbers import parse_number_column
from service.datasets.tables.schema import FLAG_COLUMNS, Schema
from service.datasets.types import EpisodeLog, UploadWarning


def build_log(
    table: Table, episode_end: EpisodeEnd | None, warnings: list[UploadWarning]
) -> tuple[EpisodeLog, Schema, Column | None]:
    """Return the log in `table`, the schema of the columns that it uses, and any episode ids.

    `episode_end` applies if there are no flag columns. Assumptions are appended to `warnings`.
    """
    # A blank `truncated` column says that no episode was truncated. Other blank ones are unused.
    for name in [*table.columns]:
        is_required = name in ("episode", "state", "reward", "cost", "truncated")
        if not is_required and not table.has_values(name):
            table = table.drop_column(name)
    if "action" not in table:
        table = table.drop_column("propensity")
    has_flags = any(name in table for name in FLAG_COLUMNS)
    if has_flags and episode_end:
        message = "episode_end is ignored, because the file has flag columns."
        warnings.append(UploadWarning("ignored_option", message))
    if "episode" in table:
        return _build_from_ids(table, episode_end, warnings)
    if has_flags:
        return *_build_from_flags(table, warnings), None
    if "next_state" in table:
        return *_build_from_transitions(table, episode_end, warnings), None
    names = ", ".join(map(format_value, table.schema.column_names[:MAX_CHOICES]))
    raise InputError(
        f'Missing column "episode"; got [{names}]. Add it or map one with ?episode=NAME, or add '
        "next_state or a flag such as terminated."
    )


def _build_from_ids(
    table: Table, episode_end: EpisodeEnd | None, warnings: list[UploadWarning]
) -> tuple[EpisodeLog, Schema, Column]:
    with table.locate_errors():
        table, lengths = sort_rows(table, rank_episode_ids(table))
    episode_ids = table.columns["episode"][0].take(np.cumsum(lengths) - lengths)
    with table.locate_errors():
        table, lengths = _convert_final_rows(table, lengths)
    with table.locate_errors():
        log = _encode_table(table, lengths)
        if not any(name in table for name in FLAG_COLUMNS):
            log = resolve_episode_ends(log, np.ones(len(lengths), bool), episode_end, warnings)
    return log, table.schema, episode_ids


def _build_from_flags(table: Table, warnings: list[UploadWarning]) -> tuple[EpisodeLog, Schema]:
    """Split consecutive rows after each flag, and where `next_state` is not the next row's."""
    with table.locate_errors():
        is_last = np.logical_or.reduce([table.parse_flags(name) for name in FLAG_COLUMNS])
        if "next_state" in table:
            is_break = _find_mismatches(*table.parse_states()) & ~is_last
            is_last |= is_break
            if is_break.any():
                message = (
                    f"{np.count_nonzero(is_break):,} rows without a flag have a next_state that is "
                    "not the next row's state. Each ends an episode that is read as truncated."
                )
                warnings.append(UploadWarning("split_episodes", message))
        table, lengths = sort_rows(table, np.cumsum(is_last, dtype=np.int32) - is_last)
    with table.locate_errors():
        log = _encode_table(table, lengths)
    if "terminated" not in table and "done" not in table:
        is_terminal = ~find_continuing_episodes(log) & (log.episodes.final_states != NO_INDEX)
        log = set_truncated(log, log.episodes.truncated | ~is_terminal)
    return log, table.schema


def _build_from_transitions(
    table: Table, episode_end: EpisodeEnd | None, warnings: list[UploadWarning]
) -> tuple[EpisodeLog, Schema]:
    """Store each row as a one-step episode, truncated unless its next state is terminal."""
    table = table.drop_column("step").drop_column("timestamp")
    with table.locate_errors():
        log = _encode_table(table, np.ones(len(table), np.int64))
    if episode_end:
        message = "episode_end is ignored, because the rows are independent transitions."
        warnings.append(UploadWarning("ignored_option", message))
    is_continuing = find_continuing_episodes(log)
    warn_terminal_states(log, log.episodes.final_states[~is_continuing], warnings)
    return set_truncated(log, is_continuing), table.schema


def _convert_final_rows(table: Table, lengths: IntArray) -> tuple[Table, IntArray]:
    """Convert each last row that has only a state, as Minari exports it, to a next state."""
    if "action" not in table or "next_state" in table:
        return table, lengths
    last_rows = np.cumsum(lengths) - 1
    last_steps = table.take(last_rows)
    is_final = lengths > 1
    for name in ("action", "cost" if "cost" in table else "reward"):
        is_final &= last_steps.columns[name][0].get_null_mask()
    if not is_final.any():
        return table, lengths
    with last_steps.locate_errors():
        for name in FLAG_COLUMNS:
            is_final &= ~last_steps.parse_flags(name)
    final_rows = last_rows[is_final]
    source_rows = np.full(len(table), NO_INDEX)
    source_rows[final_rows - 1] = final_rows
    next_states = [
        replace(column, codes=np.where(source_rows < 0, NO_INDEX, column.codes[source_rows]))
        for column in (component.encode() for component in table.columns["state"])
    ]
    table = replace(table, columns={**table.columns, "next_state": [*next_states]})
    return table.take(np.delete(np.arange(len(table)), final_rows)), lengths - is_final


def _encode_table(table: Table, lengths: IntArray) -> EpisodeLog:
    """Encode `table`, whose rows are sorted into consecutive episodes of `lengths`."""
    last_rows = np.cumsum(lengths) - 1
    has_next_step = np.ones(len(table), bool)
    has_next_step[last_rows] = False
    truncated = _find_truncated(table, lengths, has_next_step)
    states, *next_states = table.parse_states()
    final_codes = create_null_indices(len(lengths))
    if next_states:
        _validate_next_states(states, next_states[0], has_next_step)
        final_codes = next_states[0].codes[last_rows]
    steps = StepColumns(
        states,
        table.parse_labels("action") if "action" in table else None,
        _parse_numbers(table, "cost" if "cost" in table else "reward"),
        _parse_numbers(table, "propensity") if "propensity" in table else None,
        "cost" in table,
    )
    log = encode_log(steps, lengths, truncated, final_codes)
    return replace(log, state_axes=table.get_state_axes(log.state_labels))


def _parse_numbers(table: Table, name: str) -> NumericColumn:
    [column] = table.columns[name]
    return NumericColumn(column.name, parse_number_column(column, table.delimiter))


def _find_mismatches(states: EncodedColumn, next_states: EncodedColumn) -> BoolArray:
    """Return whether each row's next state differs from the following row's state."""
    following, expected = states.codes[1:], next_states.codes[:-1]
    return np.append((following != expected) & (np.minimum(following, expected) >= 0), False)


def _validate_next_states(
    states: EncodedColumn, next_states: EncodedColumn, has_next_step: BoolArray
) -> None:
    reject_rows(
        _find_mismatches(states, next_states) & has_next_step,
        next_states.name,
        lambda row: (
            f"The next state is {format_value(next_states[row])}, but the episode's next row "
            f"has state {format_value(states[row + 1])}. "
            f"List all of its steps in order, and {UNIQUE_ID_HINT}."
        ),
    )


def _find_truncated(table: Table, lengths: IntArray, has_next_step: BoolArray) -> BoolArray:
    """Return whether the flags mark each episode as truncated, with shape (n_episodes,)."""

    def parse_final_flags(name: str) -> BoolArray:
        flags = table.parse_flags(name)
        is_misplaced = flags & has_next_step
        if name == "truncated" and is_misplaced.any():
            # An episode-level flag is often repeated on every row of the episode.
            is_always_set = np.logical_and.reduceat(flags, np.cumsum(lengths) - lengths)
            is_misplaced &= ~np.repeat(is_always_set, lengths)
        table.reject_rows(
            is_misplaced,
            name,
            lambda row: (
                f"The flag is true, but {describe_episode(table, row)} has more rows. "
                f"Set it only on an episode's last row, and {UNIQUE_ID_HINT}."
            ),
        )
        return flags[~has_next_step]

    truncated = np.zeros(len(lengths), bool)
    if "truncated" in table:
        truncated = parse_final_flags("truncated")
    if "done" in table:
        truncated |= ~parse_final_flags("done")
    if "terminated" in table:
        # As in Gymnasium, termination takes precedence over truncation on the same step.
        truncated = ~parse_final_flags("terminated")
    return truncated
