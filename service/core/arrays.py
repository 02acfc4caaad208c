"""Type aliases and helpers for arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
Json: TypeAlias = Any

NO_INDEX = -1
"""The sentinel for a missing state or action in an index array."""


def compute_offsets(lengths: IntArray) -> IntArray:
    """Return the n + 1 boundaries of n consecutive segments with `lengths`, starting at 0."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))
