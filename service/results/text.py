"""Table export as plain text for a terminal.

The columns of a small table are as wide as their contents. A large table is formatted block by
block, so its columns have widths that are known in advance.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from service.core.arrays import Array, FloatArray, Json
from service.core.space import GOAL, HOLE, WALL
from service.results.table import Table

ARROWS = {"up": "↑", "down": "↓", "left": "←", "right": "→"}
NO_ESTIMATE = "."
NUMBER_WIDTH = len("-1.23456e-07")


def iter_text(table: Table) -> Iterator[bytes]:
    """Yield `table` as UTF-8 text: arrows or numbers on a map, or else one line per state."""
    iter_parts = _iter_rows if table.space.tiles is None else _iter_maps
    return map(str.encode, iter_parts(table))


def _iter_maps(table: Table) -> Iterator[str]:
    """Yield one map per time and action, each under a heading that identifies it."""
    times = range(table.time_axis.size) if table.time_axis else [table.time]
    for index, (time, column) in enumerate(itertools.product(times, range(table.column_count))):
        labels = [f"time {time}"] if table.time_axis else []
        if table.action_axis:
            labels.append(_escape_label(table.space.actions[column]))
        yield "\n" * bool(index) + (", ".join(labels) + "\n" if labels else "")
        yield from _iter_map(table.select_time(time), column, is_small=table.is_small)


def _iter_map(table: Table, column: int, *, is_small: bool) -> Iterator[str]:
    tiles = table.space.tiles
    assert tiles is not None
    map_width, cell_width = tiles.shape[1], 0 if is_small else _get_max_cell_width(table)
    for start, stop in table.iter_ranges(tiles.size if is_small else None):
        texts = _format_cells(table, table.read_stored_rows(start, stop)[:, column], cell_width)
        for tile in (WALL, HOLE, GOAL):
            texts[tiles.reshape(-1)[start:stop] == tile] = chr(tile).rjust(cell_width)
        if is_small:
            yield _align_columns(texts.reshape(tiles.shape).T.tolist(), [0] * map_width, " ")
            return
        *lines, unfinished = np.split(
            texts, range(map_width - start % map_width, len(texts) + 1, map_width)
        )
        yield "".join(" ".join(line.tolist()) + "\n" for line in lines) + " ".join(
            [*unfinished, ""]
        )


def _iter_rows(table: Table) -> Iterator[str]:
    """Yield a header and a line per state. Unlabeled states without any estimate are omitted."""
    header = [*map(_escape_label, [*table.index_names, *table.column_labels])]
    widths = [0] * len(header)
    if not table.is_small:
        widths = [
            *_measure_index_columns(table),
            *[_get_max_cell_width(table)] * table.column_count,
        ]
        widths = [*map(max, widths, map(len, header))]
    blocks = table.iter_blocks(table.row_count if table.is_small else None)
    for index, (grid_rows, cells) in enumerate(blocks):
        if not table.space.has_user_labels:
            has_estimate = ~np.isnan(cells).all(axis=1)
            grid_rows, cells = grid_rows[has_estimate], cells[has_estimate]
        if index and not len(cells):
            yield ""
            continue
        arrays = [*table.format_index(grid_rows, _escape_label), *_format_cells(table, cells).T]
        columns = [array.tolist() for array in arrays]
        if index == 0:
            columns = [[name, *column] for name, column in zip(header, columns, strict=True)]
        yield _align_columns(columns, widths, "  ")


def _measure_index_columns(table: Table) -> list[int]:
    """Return the length of the longest label in each column of `table.index_names`."""
    widths = []
    for axis in table.index_axes:
        labels = axis.labels or [axis.size - 1]
        if isinstance(labels[0], tuple):
            widths += [
                max(len(_escape_label(label[component])) for label in labels)
                for component in range(len(labels[0]))
            ]
        else:
            widths.append(max(map(len, map(_escape_label, labels))))
    return widths


def _get_max_cell_width(table: Table) -> int:
    if table.name != "policy":
        return NUMBER_WIDTH
    return max(len(_format_cell(table, action)) for action in range(table.space.n_actions))


def _format_cells(table: Table, cells: FloatArray, width: int = 0) -> Array:
    """Return an object array with the text of each of `cells`, right-aligned to `width`."""
    unique_values, inverse = np.unique(cells, return_inverse=True)
    if table.is_integer:
        texts = [_format_cell(table, value) for value in unique_values.tolist()]
    else:
        texts = [*map("{:.6g}".format, unique_values.tolist())]
    padded = np.array([text.rjust(width) for text in texts], object)
    return np.where(np.isnan(unique_values), NO_ESTIMATE.rjust(width), padded)[inverse]


def _format_cell(table: Table, value: float) -> str:
    """Format a count or an action index."""
    if math.isnan(value):
        return NO_ESTIMATE
    if table.name != "policy":
        return str(int(value))
    action = _escape_label(table.space.actions[int(value)])
    return action if table.space.tiles is None else ARROWS.get(action, action)


def _escape_label(label: Json) -> str:
    """Escape `label` if it contains line breaks or terminal control characters."""
    return str(label) if str(label).isprintable() else ascii(label)


def _align_columns(columns: list[list[str]], min_widths: Sequence[int], separator: str) -> str:
    """Return a line per row of `columns`, right-aligned to `min_widths` or the longest entry."""
    padded_columns = [
        map(str.rjust, column, itertools.repeat(min_width or max(map(len, column))))
        for column, min_width in zip(columns, min_widths, strict=True)
    ]
    return "\n".join(map(separator.join, zip(*padded_columns, strict=True))) + "\n"
