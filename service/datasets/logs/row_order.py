"""Groups the rows of a table into episodes, and sorts each episode by step or timestamp."""

import numpy as np

from service.core.arrays import Array, BoolArray, IntArray
from service.core.errors import format_value
from service.datasets.tables import RowError, Table
from service.datasets.tables.column import NumericColumn, factorize_numbers
from service.datasets.tables.labels import factorize_labels, parse_label_columns, reject_rounded_ids
from service.datasets.tables.numbers import parse_step_column
from service.datasets.tables.schema import OPTIONAL_TIMESTAMP_ALIASES, normalize_name

UNIQUE_ID_HINT = "give each episode a unique id"


def rank_episode_ids(table: Table) -> IntArray:
    """Return a key per row of `table` that sorts the rows by their `episode`."""
    [ids] = table.columns["episode"]
    table.reject_rows(
        ids.get_null_mask(), "episode", "The episode id is missing. It is required on every row."
    )
    if isinstance(ids, NumericColumn) and ids.values.dtype.kind == "i":
        return ids.values
    [labels] = parse_label_columns([ids], table.typing)
    reject_rounded_ids(labels)
    return factorize_labels(labels.values, labels.codes)[1]


def sort_rows(table: Table, episode_keys: IntArray) -> tuple[Table, IntArray]:
    """Sort `table` by `episode_keys`, and then by `step`, or else `timestamp`, or else row.

    Returns:
        The sorted table, without `timestamp` in its schema if that is unused, and the length of
        each episode.
    """
    if table.has_values("step"):
        table = table.drop_column("timestamp")
        row_order = _find_row_order(episode_keys, _parse_steps(table))
    elif interpretations := _parse_timestamps(table):
        row_order = _order_by_timestamp(table, episode_keys, interpretations)
    else:
        table = table.drop_column("timestamp")
        row_order = _find_row_order(episode_keys, None)
    if row_order is not None:
        table, episode_keys = table.take(row_order), episode_keys[row_order]
    has_next_step = episode_keys[1:] == episode_keys[:-1]
    if table.has_values("step"):
        with table.locate_errors():
            _validate_step_numbers(table, has_next_step)
    end_offsets = np.append(np.flatnonzero(~has_next_step) + 1, len(episode_keys))
    return table, np.diff(end_offsets, prepend=0)


def describe_episode(table: Table, row: int) -> str:
    """Return a phrase for the episode of the row index `row` in `table`."""
    if "episode" not in table:
        return "the episode"
    return f"episode {format_value(table.columns['episode'][0][row])}"


def _find_row_order(episode_keys: IntArray, step_keys: Array | None) -> IntArray | None:
    """Return the stable sort order of the rows, or None if they are already sorted."""
    is_ordered = episode_keys[1:] >= episode_keys[:-1]
    if step_keys is not None:
        is_ordered &= (episode_keys[1:] > episode_keys[:-1]) | (step_keys[1:] >= step_keys[:-1])
    if is_ordered.all():
        return None
    episode_indices = factorize_numbers(episode_keys)[1]
    sort_keys = [episode_indices] if step_keys is None else [step_keys, episode_indices]
    return np.lexsort(sort_keys).astype(np.int32)


def _parse_steps(table: Table) -> IntArray:
    [column] = table.columns["step"]
    detail = "The step number is missing. Give one on every row, or on none."
    table.reject_rows(column.get_null_mask(), "step", detail)
    return parse_step_column(column)


def _validate_step_numbers(table: Table, has_next_step: BoolArray) -> None:
    steps = _parse_steps(table)
    table.reject_rows(
        np.append(False, has_next_step & (np.diff(steps) != 1)),
        "step",
        lambda row: (
            f"Step {steps[row]} follows step {steps[row - 1]} in {describe_episode(table, row)}; "
            f"expected step {steps[row - 1] + 1}. List every step once and {UNIQUE_ID_HINT}. "
            "If the column is not a step number, rename it or add ?ignore=NAME."
        ),
    )


def _parse_timestamps(table: Table) -> list[Array]:
    """Return the interpretations of the timestamps of `table`; none if it has no timestamps."""
    if table.timestamps is None or table.timestamps.null_count() == len(table):
        return []
    from service.datasets.tables.timestamps import parse_timestamps  # This imports polars.

    name = table.get_source_name("timestamp")
    is_mapped = "timestamp" in table.schema.options.mapping
    is_optional = normalize_name(name) in OPTIONAL_TIMESTAMP_ALIASES and not is_mapped
    try:
        return parse_timestamps(table.timestamps, name, allows_numbers=not is_optional)
    except RowError:
        if is_optional:
            return []
        raise


def _order_by_timestamp(
    table: Table, episode_keys: IntArray, interpretations: list[Array]
) -> IntArray | None:
    rows = np.arange(len(table), dtype=np.int32)
    row_order, *other_orders = [_find_row_order(episode_keys, keys) for keys in interpretations]
    sorted_rows = rows if row_order is None else row_order
    for other_order in other_orders:
        differs = sorted_rows != (rows if other_order is None else other_order)
        _reject_timestamps(
            table,
            sorted_rows[differs],
            "can have the day or the month first, and the order of the steps depends on it. "
            "Write dates as 2026-01-31.",
        )
    if row_order is not None:
        # Tied rows keep their file order, which is evidence only if the episode is in order.
        is_same_episode = np.diff(episode_keys[row_order]) == 0
        is_tied = is_same_episode & (np.diff(interpretations[0][row_order]) == 0)
        unordered_keys = episode_keys[row_order[1:][is_same_episode & (np.diff(row_order) < 0)]]
        tied_rows = row_order[1:][is_tied]
        _reject_timestamps(
            table,
            tied_rows[np.isin(episode_keys[tied_rows], unordered_keys)],
            "occurs twice in an episode whose rows are out of order, so the order of its steps "
            "is unknown. Add a step column, or sort the rows.",
        )
    return row_order


def _reject_timestamps(table: Table, rows: IntArray, predicate: str) -> None:
    if len(rows):
        assert table.timestamps is not None
        row = int(rows[0])
        detail = f"{format_value(table.timestamps[row])} {predicate}"
        raise RowError(detail, row, table.get_source_name("timestamp"))
