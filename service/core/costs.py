"""Converts between costs and rewards. Algorithms maximize, so a cost is a negated reward."""

from typing import TypeVar

from service.core.arrays import Array

Numeric = TypeVar("Numeric", float, Array)

SIGNED_TABLES = frozenset({"q", "values", "returns", "gain"})
"""The tables that are stored as costs. Internal arrays always remain in terms of rewards."""


def negate(value: Numeric) -> Numeric:
    """Return `-value`, with 0.0 in place of -0.0."""
    return 0.0 - value


def negate_table(name: str, table: Array) -> Array:
    """Convert `table` from rewards to costs or back, if `name` is in `SIGNED_TABLES`.

    `name` may have a snapshot suffix, as in "q@3".
    """
    return negate(table) if name.partition("@")[0] in SIGNED_TABLES else table
