"""Parses gridworld maps, given as rows with one character per cell."""

from functools import partial

import numpy as np

from service.core.arrays import Array, Json
from service.core.errors import InputError, format_value
from service.core.limits import Limits
from service.datasets.context import DatasetField
from service.datasets.serializers import DatasetSerializer

ACTIONS_PER_CELL = 4


def create_map_field(
    serializer: DatasetSerializer[Array], legend: dict[str, str], *, requires_start: bool = True
) -> DatasetField[Array]:
    """Return the annotation of a map field that is stored by `serializer`. See `parse_map`."""
    characters = "".join(legend)
    string_row = {"type": "string", "pattern": f"^[{characters}]+$"}
    list_row = {"type": "array", "items": {"enum": list(characters)}, "minItems": 1}
    schema = {"type": "array", "items": {"anyOf": [string_row, list_row]}, "minItems": 1}
    parse = partial(parse_map, legend=legend, requires_start=requires_start)
    return DatasetField(serializer, parse, schema)


def parse_map(
    rows: Json, limits: Limits, legend: dict[str, str], *, requires_start: bool = True
) -> Array:
    """Parse a rectangular map.

    Args:
        rows: A list of rows, each a string or a list of single characters.
        limits: `max_state_actions` bounds the cell count times `ACTIONS_PER_CELL`.
        legend: The description of each valid character. A key may list several characters.
        requires_start: Whether the map must have a start cell, `S`.

    Returns:
        The ASCII code of each cell, as uint8 with shape (row count, column count).
    """
    if not isinstance(rows, list) or not rows:
        raise InputError(
            f"Expected a list of one or more rows, each a string; got {format_value(rows)}."
        )
    lines = [_parse_row(row, index) for index, row in enumerate(rows)]
    cell_count = sum(map(len, lines))
    limits.require("max_state_actions", cell_count * ACTIONS_PER_CELL, "state-action pairs")
    for index, line in enumerate(lines):
        if len(line) != len(lines[0]):
            raise InputError(
                f"Row {index} has {len(line)} cells; expected {len(lines[0])}, as in row 0. "
                "All rows must have the same length.",
                index,
            )
        if unknown_characters := set(line).difference("".join(legend)):
            choices = ", ".join(f"{character} for {name}" for character, name in legend.items())
            raise InputError(
                f"Unknown cell {format_value(min(unknown_characters))}. Expected {choices}.", index
            )
    if requires_start and not any("S" in line for line in lines):
        raise InputError("The map has no start cell. Mark a cell with S.")
    return np.frombuffer("".join(lines).encode(), np.uint8).reshape(len(lines), -1)


def _parse_row(row: Json, index: int) -> str:
    if isinstance(row, list) and all(isinstance(cell, str) and len(cell) == 1 for cell in row):
        row = "".join(row)
    if not isinstance(row, str) or not row:
        raise InputError(
            f"Expected a string with one character per cell; got {format_value(row)}.", index
        )
    return row
