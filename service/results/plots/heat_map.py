"""Heat maps of tables whose states lie on a grid."""

from dataclasses import replace

import numpy as np

from service.core.arrays import Array, FloatArray
from service.core.space import FLOOR, START
from service.results.plots.actions import (
    GENERIC_MARKERS,
    get_action_colors,
    get_action_markers,
    get_action_numbers,
)
from service.results.plots.cells import MIN_VECTOR_CELL_SIZE, CellGrid
from service.results.plots.chart import Chart
from service.results.plots.colors import (
    GRID_COLOR,
    MISSING_COLOR,
    TEXT_COLOR,
    ColorScale,
    choose_text_color,
    to_rgb_array,
)
from service.results.plots.layout import PanelLayout
from service.results.plots.legend import MAX_LEGEND_ACTIONS, LegendEntry, add_legend
from service.results.plots.panels import Panel, split_into_panels
from service.results.plots.plot_data import PlotData
from service.results.plots.shapes import ARROW, DIRECTION_ANGLES, SQUARE, Layer, rotate_polygon
from service.results.plots.text import escape_label
from service.results.plots.tiles import (
    apply_tile_colors,
    coarsen_tiles,
    draw_tile_symbols,
    format_tile_footnote,
    list_tile_entries,
)

MAX_WEDGE_MAP_SIZE = 16
POLICY_ENTRY = LegendEntry("policy", [Layer(rotate_polygon(ARROW, 90), TEXT_COLOR)])


def draw_heat_maps(chart: Chart, data: PlotData) -> None:
    """Draw `data` onto `chart` as one or more heat maps, with a color bar and a legend."""
    panels, footnote = split_into_panels(data)
    tiles = data.space.tiles
    if tiles is not None:
        tiles = coarsen_tiles(tiles, panels[0].rows.indices.step, panels[0].columns.indices.step)
    is_categorical = data.is_policy
    if data.is_policy and (numeric_panels := _convert_to_action_numbers(data, panels)):
        panels, is_categorical = numeric_panels, False
    values = np.concatenate([panel.values.ravel() for panel in panels])
    scale = ColorScale.from_values(
        values, is_count=data.schema.is_count or data.is_policy, is_cost=data.table.is_cost
    )
    has_color_bar = not is_categorical and np.isfinite(values).any()
    has_policy = any(np.isfinite(panel.policy_actions).any() for panel in panels)
    markers = get_action_markers(data.space.actions) if has_policy else []
    use_wedges = _should_use_wedges(data)
    displayed_panels = [replace(panels[0], title="")] if use_wedges else panels

    layout = PanelLayout(
        chart, displayed_panels, scale if has_color_bar else None, is_map=tiles is not None
    )
    if layout.max_cell_size < MIN_VECTOR_CELL_SIZE:
        markers = []
    needs_marker_note = markers and tiles is None and not data.is_policy
    chart.set_caption(data.caption + ("; markers show the policy" if needs_marker_note else ""))
    chart.set_footnote(footnote, "" if tiles is None else format_tile_footnote(tiles))
    add_legend(chart, _list_legend_entries(data, panels, markers, tiles, is_categorical))

    grids = layout.create_cell_grids()
    if use_wedges and tiles is not None:
        _draw_wedge_map(grids[0], data, panels, scale, markers, tiles)
    else:
        for grid, panel in zip(grids, panels, strict=True):
            _draw_panel(grid, data, panel, None if is_categorical else scale, markers, tiles)


def _convert_to_action_numbers(data: PlotData, panels: list[Panel]) -> list[Panel] | None:
    """Return a policy's `panels` with its actions as values, if these are many integers."""
    if len(data.space.actions) <= len(GENERIC_MARKERS):
        return None
    converted = []
    for panel in panels:
        if (numbers := get_action_numbers(panel.policy_actions, data.space.actions)) is None:
            return None
        converted.append(replace(panel, values=numbers, policy_actions=numbers * np.nan))
    return converted


def _draw_panel(
    grid: CellGrid,
    data: PlotData,
    panel: Panel,
    scale: ColorScale | None,
    markers: list[FloatArray],
    tiles: Array | None,
) -> None:
    """Color the cells by their values on `scale`, or without one by the policy's action."""
    if scale is None:
        palette = np.vstack((get_action_colors(data.space.actions), to_rgb_array(MISSING_COLOR)))
        colors = palette[np.nan_to_num(panel.policy_actions, nan=-1).astype(int)]
    else:
        colors = scale.map_values(panel.values)
    if tiles is not None:
        apply_tile_colors(colors, tiles, grid.min_side)
    grid.fill_cells(colors)
    values = None if scale is None else panel.values
    grid.annotate_cells(colors, values, panel.policy_actions, markers)
    if tiles is not None:
        draw_tile_symbols(grid, tiles)


def _should_use_wedges(data: PlotData) -> bool:
    space = data.space
    return (
        space.tiles is not None
        and data.schema.has_action_axis
        and max(space.shape) <= MAX_WEDGE_MAP_SIZE
        and all(action in DIRECTION_ANGLES for action in space.actions)
    )


def _draw_wedge_map(
    grid: CellGrid,
    data: PlotData,
    panels: list[Panel],
    scale: ColorScale,
    markers: list[FloatArray],
    tiles: Array,
) -> None:
    """Overlay `panels`, one per direction, as a triangle on each side of each cell."""
    background = scale.map_values(np.full(tiles.shape, np.nan))
    apply_tile_colors(background, tiles, grid.min_side)
    grid.fill_cells(background)
    has_estimate = np.asarray(np.isfinite([panel.values for panel in panels]).any(axis=0))
    has_labels = False
    panel_by_direction = dict(zip(map(str, data.space.actions), panels, strict=True))
    # Edges overlap, so a fixed order makes the image independent of the order of the actions.
    for direction, panel in sorted(panel_by_direction.items()):
        colors = scale.map_values(panel.values)
        has_labels |= grid.draw_wedges(direction, panel.values, colors, has_estimate)
    marker_size = grid.min_side * (0.2 if has_labels else 0.5)
    for marker, panel in zip(markers, panels, strict=False):
        mask = np.isfinite(panel.policy_actions)
        marker_colors = choose_text_color(scale.map_values(panel.values[mask]))
        grid.draw_polygons(marker * marker_size, grid.get_centers(mask), marker_colors)
    draw_tile_symbols(grid, tiles)


def _list_legend_entries(
    data: PlotData,
    panels: list[Panel],
    markers: list[FloatArray],
    tiles: Array | None,
    is_categorical: bool,
) -> list[LegendEntry]:
    entries = [] if tiles is None else list_tile_entries(tiles)
    if any(
        _has_missing_cells(panel.policy_actions if is_categorical else panel.values, tiles)
        for panel in panels
    ):
        entries.append(LegendEntry(data.missing_label, [Layer(SQUARE, MISSING_COLOR, GRID_COLOR)]))
    if is_categorical or (markers and tiles is None):
        entries += _list_action_entries(data, markers)
    elif markers:
        entries.append(POLICY_ENTRY)
    return entries


def _list_action_entries(data: PlotData, markers: list[FloatArray]) -> list[LegendEntry]:
    """Return an entry per action: its marker, on its color if `data` is a policy."""
    actions = data.space.actions
    colors = get_action_colors(actions)
    entries = []
    for index, action in enumerate(actions[:MAX_LEGEND_ACTIONS]):
        if not data.is_policy:
            symbol = [Layer(markers[index], TEXT_COLOR)]
        else:
            symbol = [Layer(SQUARE, colors[index])]
            if markers:
                symbol.append(Layer(markers[index] * 0.8, choose_text_color(colors[index])))
        entries.append(LegendEntry(escape_label(action), symbol))
    if omitted_count := len(actions) - len(entries):
        entries.append(LegendEntry(f"and {omitted_count:,} more", []))
    return entries


def _has_missing_cells(cells: FloatArray, tiles: Array | None) -> bool:
    is_missing = np.isnan(cells)
    if tiles is not None:
        is_missing &= (tiles == FLOOR) | (tiles == START)
    return bool(is_missing.any())
