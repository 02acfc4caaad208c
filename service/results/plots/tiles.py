"""Draws a map's walls, holes, starts and goals. Lengths are in points."""

import numpy as np
from scipy.ndimage import uniform_filter

from service.core.arrays import Array, FloatArray
from service.core.space import FLOOR, GOAL, HOLE, START, WALL
from service.results.plots.cells import CellGrid
from service.results.plots.colors import (
    BACKGROUND_COLOR,
    GOAL_COLOR,
    HOLE_COLOR,
    TEXT_COLOR,
    WALL_COLOR,
    to_rgb_array,
)
from service.results.plots.legend import LegendEntry
from service.results.plots.shapes import CIRCLE, CROSS, SQUARE, STAR, Layer

TILE_COLORS = {WALL: WALL_COLOR, HOLE: HOLE_COLOR, GOAL: BACKGROUND_COLOR}
HOLE_SYMBOL = [Layer(CROSS * 0.6, BACKGROUND_COLOR)]
START_SYMBOL = [Layer(CIRCLE * 0.9, BACKGROUND_COLOR, TEXT_COLOR), Layer(CIRCLE * 0.42, TEXT_COLOR)]
GOAL_SYMBOL = [Layer(STAR, GOAL_COLOR, TEXT_COLOR)]
LEGEND_ENTRIES = {
    START: LegendEntry("start", START_SYMBOL),
    GOAL: LegendEntry("goal", GOAL_SYMBOL),
    WALL: LegendEntry("wall", [Layer(SQUARE, WALL_COLOR)]),
    HOLE: LegendEntry("hole", [Layer(SQUARE, HOLE_COLOR), *HOLE_SYMBOL]),
}
MIN_START_SIZE, MAX_START_SIZE = 9, 13
MIN_GOAL_SIZE, MAX_SYMBOL_SIZE = 15, 44
MAX_SYMBOLS_PER_TILE_TYPE = 64
MIN_OPAQUE_WALL_SIZE, THIN_WALL_OPACITY = 2, 0.25


def coarsen_tiles(tiles: Array, row_step: int, column_step: int) -> Array:
    """Merge blocks of `tiles`. A block with a goal or start is one, and else its majority tile."""
    if row_step == column_step == 1:
        return tiles
    row_starts = np.arange(0, tiles.shape[0], row_step)
    column_starts = np.arange(0, tiles.shape[1], column_step)

    def count_tiles(mask: Array) -> Array:
        row_counts = np.add.reduceat(mask, row_starts, 0, np.int32)
        return np.add.reduceat(row_counts, column_starts, 1, np.int32)

    merged = np.full((len(row_starts), len(column_starts)), FLOOR, np.uint8)
    for tile in (WALL, HOLE):
        merged[2 * count_tiles(tiles == tile) > row_step * column_step] = tile
    for tile in (START, GOAL):
        merged[count_tiles(tiles == tile) > 0] = tile
    return merged


def apply_tile_colors(colors: FloatArray, tiles: Array, cell_size: float) -> None:
    """Overwrite the RGB `colors` of walls, holes and goals in place.

    Walls thinner than `MIN_OPAQUE_WALL_SIZE` are blended with the adjacent cells, whose colors
    they would otherwise obscure.
    """
    for tile, color in TILE_COLORS.items():
        colors[tiles == tile] = to_rgb_array(color)
    is_wall = tiles == WALL
    if cell_size >= MIN_OPAQUE_WALL_SIZE or not is_wall.any():
        return
    open_fraction = uniform_filter(~is_wall, 3, output=np.float32)
    is_thin = is_wall & (open_fraction > 0.05)
    for channel in np.moveaxis(colors, -1, 0):
        masked_mean = uniform_filter(channel * ~is_wall, 3, output=np.float32)
        neighbor_mean = masked_mean[is_thin] / open_fraction[is_thin]
        channel[is_thin] = (
            THIN_WALL_OPACITY * channel[is_thin] + (1 - THIN_WALL_OPACITY) * neighbor_mean
        )


def draw_tile_symbols(grid: CellGrid, tiles: Array) -> None:
    """Draw the symbols of the holes, starts and goals in `tiles` onto `grid`."""
    cell_size = grid.min_side
    starts, goals = grid.get_centers(tiles == START), grid.get_centers(tiles == GOAL)
    start_size: float = MAX_START_SIZE
    if grid.is_vector:
        hole_size = min(0.8 * cell_size, MAX_SYMBOL_SIZE)
        grid.draw_symbols(HOLE_SYMBOL, grid.get_centers(tiles == HOLE), hole_size)
        start_size = min(max(0.3 * cell_size, MIN_START_SIZE), MAX_START_SIZE)
        if cell_size > 2 * start_size:
            # In the corner, the symbol does not cover the cell's label and arrow.
            starts += np.array([-1, 1]) * (0.46 * cell_size - start_size / 2)
    goal_size = min(max(0.62 * cell_size, MIN_GOAL_SIZE), MAX_SYMBOL_SIZE)
    grid.draw_symbols(START_SYMBOL, _subsample_centers(starts), start_size)
    grid.draw_symbols(GOAL_SYMBOL, _subsample_centers(goals), goal_size)


def list_tile_entries(tiles: Array) -> list[LegendEntry]:
    """Return a legend entry for each tile type that occurs in `tiles`."""
    return [entry for tile, entry in LEGEND_ENTRIES.items() if (tiles == tile).any()]


def format_tile_footnote(tiles: Array) -> str:
    """Return a note if `tiles` has more starts or goals than are marked, else ""."""
    limit = MAX_SYMBOLS_PER_TILE_TYPE
    exceeds_limit = any((tiles == tile).sum() > limit for tile in (START, GOAL))
    return f"At most {limit} starts and {limit} goals are marked." if exceeds_limit else ""


def _subsample_centers(centers: FloatArray) -> FloatArray:
    return centers[:: 1 + max(len(centers) - 1, 0) // MAX_SYMBOLS_PER_TILE_TYPE]
