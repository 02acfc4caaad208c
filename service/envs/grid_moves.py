"""Moves between the cells of a map."""

import numpy as np

from service.core.arrays import Array, IntArray

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
"""The row and column offset of each move."""


def find_neighbors(tiles: Array, cells: IntArray, moves: list[str]) -> IntArray:
    """Return the flat index that each of `moves` leads to from each of `cells`.

    The result has shape (len(cells), len(moves)). A move off the edge of `tiles` stays in its cell.
    """
    height, width = tiles.shape
    rows, cols = np.divmod(cells.astype(np.int32)[:, None], np.int32(width))
    row_offsets, col_offsets = np.array([MOVES[move] for move in moves], np.int32).T
    next_rows = np.clip(rows + row_offsets, 0, height - 1)
    neighbors: IntArray = next_rows * width + np.clip(cols + col_offsets, 0, width - 1)
    return neighbors
