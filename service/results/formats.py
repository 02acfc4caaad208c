"""Table exports as JSON, CSV and .npy. Each yields its file in parts of bounded size."""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import orjson

from service.core.arrays import FloatArray, Json
from service.results.table import MAX_ROWS_PER_BLOCK, Table, make_unique_name

FORMULA_PREFIXES = tuple("=+-@\t\r\n＝＋－＠")  # noqa: RUF001
CSV_SPECIAL_PATTERN = re.compile('[,"\r\n]')
CSV_LINE_END = b"\r\n"
POLICY_COLUMNS = ("action_index", "action")
NUMERIC_BLOCK_FACTOR = 4
"""Formats without row labels are cheaper per cell, so they use blocks this many times as large."""


def iter_json(table: Table) -> Iterator[bytes]:
    """Yield the JSON of `table`, which has the schema `responses.Table`."""
    yield _open_json_object({"name": table.name, "shape": table.shape}) + b',"axes":['
    for index, axis in enumerate(table.axes):
        fields: dict[str, Json] = {"name": axis.name}
        if axis is table.space.axes[0] and table.space.state_axes:
            fields["components"] = table.space.state_axes
        yield b"," * bool(index) + _open_json_object(fields)
        if axis.labels is not None:
            yield b',"labels":'
            yield from _iter_json_labels(axis.labels)
        yield b"}"
    yield b'],"cost":true,"grid":' if table.is_cost else b'],"grid":'
    yield from _iter_json_grid(table, [axis.size for axis in table.index_axes], 0)
    yield b"}"


def iter_json_list(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the concatenation of the nonempty JSON lists `blocks`, as one list."""
    yield b"["
    for index, block in enumerate(blocks):
        yield b"," * bool(index) + block[1:-1]
    yield b"]"


def iter_npy(table: Table) -> Iterator[bytes]:
    """Yield the grid of `table` as a float64 .npy file."""
    header = io.BytesIO()
    fields = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": table.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    yield header.getvalue()
    for start, stop in table.iter_ranges(NUMERIC_BLOCK_FACTOR * table.rows_per_block):
        yield table.read_grid_rows(start, stop).tobytes()


def iter_csv(table: Table) -> Iterator[bytes]:
    """Yield `table` as UTF-8 CSV: a row per time and state, with index columns and value columns.

    A policy has two value columns, the index and the label of the action.
    """
    is_policy = table.name == "policy"
    policy_names = [make_unique_name(name, table.index_names) for name in POLICY_COLUMNS]
    header = [*table.index_names, *(policy_names if is_policy else table.column_labels)]
    yield b",".join(map(_format_csv_label, header)) + CSV_LINE_END
    action_labels = [*map(_format_csv_label, table.space.actions if is_policy else []), b""]
    for grid_rows, cells in table.iter_blocks():
        if not len(grid_rows):
            continue
        columns = [labels.tolist() for labels in table.format_index(grid_rows, _format_csv_label)]
        columns.append(_encode_cells(table, cells).replace(b"null", b"")[2:-2].split(b"],["))
        if is_policy:
            actions = np.nan_to_num(cells[:, 0], nan=-1).astype(np.intp)
            columns.append([*map(action_labels.__getitem__, actions.tolist())])
        yield CSV_LINE_END.join(map(b",".join, zip(*columns, strict=True))) + CSV_LINE_END


def _open_json_object(fields: dict[str, Json]) -> bytes:
    """Return the JSON of `fields` without its closing brace."""
    return orjson.dumps(fields)[:-1]


def _iter_json_labels(labels: Sequence[Json]) -> Iterator[bytes]:
    starts = range(0, len(labels), MAX_ROWS_PER_BLOCK)
    return iter_json_list(orjson.dumps(labels[start : start + starts.step]) for start in starts)


def _iter_json_grid(table: Table, shape: list[int], first_row: int) -> Iterator[bytes]:
    """Yield the nested lists of the grid's rows from `first_row`, over index axes of `shape`."""
    size, *item_shape = shape
    rows_per_item = math.prod(item_shape)
    if items_per_block := NUMERIC_BLOCK_FACTOR * table.rows_per_block // rows_per_item:
        encode_block = partial(_encode_grid_rows, table, item_shape)
        stop, step = first_row + size * rows_per_item, items_per_block * rows_per_item
        yield from iter_json_list(
            encode_block(start, min(start + step, stop)) for start in range(first_row, stop, step)
        )
        return
    for index in range(size):
        yield b"," if index else b"["
        yield from _iter_json_grid(table, item_shape, first_row + index * rows_per_item)
    yield b"]"


def _encode_grid_rows(table: Table, item_shape: list[int], start: int, stop: int) -> bytes:
    action_shape = [table.column_count] if table.action_axis else []
    item_count = (stop - start) // math.prod(item_shape)
    cells = table.read_grid_rows(start, stop).reshape(item_count, *item_shape, *action_shape)
    return _encode_cells(table, cells)


def _encode_cells(table: Table, cells: FloatArray) -> bytes:
    """Return `cells` of `table` as nested JSON lists, with null for NaN."""
    text = orjson.dumps(np.ascontiguousarray(cells), option=orjson.OPT_SERIALIZE_NUMPY)
    # An integer dtype has no NaN, so integers are written as floats without their fraction.
    return text.replace(b".0", b"") if table.is_integer else text


def _format_csv_label(label: Json) -> bytes:
    """Return `label` as a CSV field. An apostrophe keeps a spreadsheet from evaluating it."""
    if not isinstance(label, str):
        return str(label).encode()
    if label.startswith(FORMULA_PREFIXES) or label.lstrip().startswith(FORMULA_PREFIXES):
        label = f"'{label}"
    if CSV_SPECIAL_PATTERN.search(label):
        label = '"' + label.replace('"', '""') + '"'
    return str(label).encode()
