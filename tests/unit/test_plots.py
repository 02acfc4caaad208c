import io
import itertools
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from service.core.space import FLOOR, GOAL, START, WALL, Axis, Binning, Space, compute_bin_centers
from service.results.curve import Curve
from service.results.plots import draw_curves, draw_table, panels, plot_data
from service.results.plots.chart import open_chart
from service.results.plots.colors import (
    COLOR_RAMP,
    GOAL_COLOR,
    MISSING_COLOR,
    WALL_COLOR,
    ColorScale,
    to_rgb_array,
)
from service.results.plots.lines import draw_lines
from service.results.plots.panels import split_into_panels
from service.results.plots.plot_data import PlotData
from service.results.plots.text import format_cell_values, format_number
from tests.support.results import build_table

pytestmark = pytest.mark.filterwarnings("error")

NAN = np.nan
DIRECTIONS = ["up", "down", "left", "right"]


def build_map(*rows, actions=DIRECTIONS):
    return Space.from_map(np.array([list(row.encode()) for row in rows], np.uint8), actions)


def build_binned_space(*shape, actions=("left", "right")):
    axes = [Axis(f"x{i}", n, compute_bin_centers(-1, 1, n).tolist()) for i, n in enumerate(shape)]
    return Space(axes, list(actions), binning=Binning([-1] * len(shape), [1] * len(shape)))


MAZE = build_map("G.#", "..S")
MAZE_VALUES = [NAN, 24, NAN, NAN, 14.666667, -3]
TAXI = Space(
    [
        Axis("row", 5),
        Axis("col", 5),
        Axis("passenger", 5, [*"RGYB", "aboard"]),
        Axis("destination", 4, [*"RGYB"]),
    ],
    ["south", "north", "east", "west", "pickup", "dropoff"],
)
BLACKJACK = Space(
    [Axis("player_sum", 32), Axis("dealer_card", 11), Axis("usable_ace", 2, [False, True])],
    ["stick", "hit"],
)
SPACES = {
    "maze": MAZE,
    "corridor": build_map("S" + "." * 98 + "G"),
    "taxi": TAXI,
    "one bin": build_binned_space(1, 1),
    "one dimension": build_binned_space(7),
    "forces": build_binned_space(9, 9, actions=["-2", "0", "2"]),
    "five dimensions": build_binned_space(2, 3, 1, 4, 3, 2),
    "unlabeled axis": Space([Axis("s", 60)], list(range(40))),
    "three unlabeled axes": Space([Axis(name, 30) for name in "abc"], [0, 1]),
    "labeled": Space.from_labels(["a", "b", 3], ["x", "y"]),
    "vectors": Space.from_labels([(1, "a"), (2, "b"), (2, "a")], [*range(7)]),
    "one integer": Space.from_labels([2**53], ["x"]),
    "one label": Space.from_labels(["a"], ["x"]),
}


def sample_cases(*parameter_lists, stride):
    """Return the product of `parameter_lists`, with all but every `stride`th case marked slow."""
    return [
        pytest.param(*case, marks=[pytest.mark.slow] if index % stride else [])
        for index, case in enumerate(itertools.product(*parameter_lists))
    ]


def render_table(
    name, space, cells, image_format="svg", *, values=None, policy=None, title="Title"
):
    return draw_table(
        build_table(name, space, cells),
        image_format,
        values=build_table("values", space, values),
        policy=build_table("policy", space, policy),
        title=title,
    )


def find_text_nodes(svg):
    return list(ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text"))


def read_texts(svg):
    return [node.text for node in find_text_nodes(svg)]


def read_pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), np.float32) / 255


def find_pixels(image, color):
    """Return the (row, column) of each pixel of `image` that has `color`."""
    color = to_rgb_array(color) if isinstance(color, str) else color
    return np.argwhere(np.abs(image - color).max(axis=-1) < 0.004)


def build_curve(mean, label="", half_width=None):
    mean = np.array(mean, float)
    band = None if half_width is None else (mean - half_width, mean + half_width)
    return Curve(100, np.arange(1, len(mean) + 1), mean, label, band)


def test_map_shows_values_and_legend_of_present_tiles():
    texts = set(read_texts(render_table("values", MAZE, MAZE_VALUES)))
    assert {"Title", "24", "14.7", "−3", "start", "goal", "wall", "no estimate"} <= texts
    assert not {"hole", "policy"} & texts


def test_map_cell_colors_match_positions():
    image = read_pixels(render_table("values", MAZE, MAZE_VALUES, "png"))
    goal, best, wall, missing, worst = (
        np.median(find_pixels(image, color), axis=0)
        for color in (GOAL_COLOR, COLOR_RAMP[-1], WALL_COLOR, MISSING_COLOR, COLOR_RAMP[0])
    )
    cell_size = best[1] - goal[1]
    positions = (np.array([best, wall, missing, worst]) - goal) / cell_size
    assert positions.round().tolist() == [[0, 1], [0, 2], [1, 0], [1, 2]]


@pytest.mark.parametrize("name", ["values", pytest.param("q", marks=pytest.mark.slow)])
def test_arrows_follow_action_names_not_indices(name):
    def render_policy(actions, policy_action):
        cells = [[1] * 4, [NAN] * 4] if name == "q" else [1, NAN]
        policy = [actions.index(policy_action), NAN]
        return read_pixels(
            render_table(name, build_map("SG", actions=actions), cells, "png", policy=policy)
        )

    image = render_policy(DIRECTIONS, "left")
    assert np.allclose(image, render_policy(DIRECTIONS[::-1], "left"), atol=0.2)
    assert not np.allclose(image, render_policy(DIRECTIONS, "right"), atol=0.2)


def test_action_values_are_on_matching_side_of_cell():
    svg = render_table("q", build_map("SG"), [[11, 12, 13, 17], [NAN] * 4])
    nodes = {node.text: node for node in reversed(find_text_nodes(svg))}
    up, down, left, right = (nodes[text] for text in ("11", "12", "13", "17"))
    assert float(up.get("y")) < float(left.get("y")) < float(down.get("y"))
    assert float(left.get("x")) < float(up.get("x")) < float(right.get("x"))


def test_zero_return_sum_is_not_shown_as_unvisited():
    space = build_map("S.G")
    assert "unvisited" not in read_texts(
        render_table("returns", space, [0, 5, 0], values=[0, 5, NAN])
    )
    assert "unvisited" in read_texts(
        render_table("returns", space, [0, 5, 0], values=[NAN, 5, NAN])
    )
    assert "unvisited" in read_texts(render_table("counts", space, [0, 5, 0]))


@pytest.mark.slow
def test_large_map_has_small_svg_and_visible_goal():
    tiles = np.where(np.random.default_rng(0).random((1000, 1000)) < 0.2, WALL, FLOOR)
    tiles[500, 500], tiles[-1, -1] = GOAL, START
    space = Space.from_map(tiles.astype(np.uint8), DIRECTIONS)
    values = np.where(tiles == WALL, NAN, np.indices(tiles.shape).sum(axis=0)).ravel()
    svg = render_table("values", space, values, policy=values * 0)
    assert len(svg) < 500_000
    assert "policy" not in read_texts(svg)
    image = read_pixels(render_table("values", space, values, "png"))
    assert len(find_pixels(image[: image.shape[0] * 3 // 4], GOAL_COLOR)) > 100


def test_taxi_has_panel_per_passenger_and_destination():
    texts = read_texts(render_table("policy", TAXI, np.arange(500) % 6))
    assert texts.count("passenger G") == 4
    assert {"destination R", "destination B", "pickup", "dropoff"} <= set(texts)


def test_blackjack_is_cropped_to_states_with_estimates():
    grid = np.full(BLACKJACK.shape, NAN)
    grid[4:22, 1:, 0] = grid[12:22, 1:, 1] = 0.5
    texts = set(read_texts(render_table("values", BLACKJACK, grid.ravel())))
    assert {"usable_ace False", "usable_ace True", "player_sum", "21"} <= texts
    assert not {"0", "22"} & texts


@pytest.mark.parametrize(("name", "expected"), [("values", 3), ("counts", 6)])
def test_binned_dimensions_are_aggregated_onto_axis_pairs(name, expected):
    space, grid = build_binned_space(2, 2, 2, 2), np.full((2, 2, 2, 2), NAN)
    grid[1, 0, 0, 1], grid[1, 0, 1, 1] = 2, 4
    (first, second), footnote = split_into_panels(
        PlotData.from_tables(build_table(name, space, grid.ravel()), None, None)
    )
    np.testing.assert_equal(first.values, [[NAN, NAN], [NAN, expected]])
    np.testing.assert_equal(second.values, [[2, 4], [NAN, NAN]])
    assert (second.columns.axis.name, second.rows.axis.name) == ("x2", "x3")
    assert "over the axes" in footnote


@pytest.mark.parametrize(
    "name",
    sample_cases(
        ["_<script>$x$ 状态", "<script>alert(1)</script>", "$x$", "_x", r"$\bad{$", "状态 🙂"],
        stride=6,
    ),
)
def test_labels_are_rendered_literally(name, caplog):
    space = Space.from_labels([name], [name])
    texts = read_texts(render_table("values", space, [1], title=name))
    assert texts.count(name) == 2
    assert name in read_texts(draw_curves([build_curve([1, 2], name)], "svg", title=""))
    assert render_table("q", space, [[1]], "png", policy=[0], title=name).startswith(b"\x89PNG")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_control_characters_use_json_escapes():
    assert r"a\u0000\nb" in read_texts(
        render_table("values", Space.from_labels(["a\0\nb"], []), [1])
    )


def test_bars_mark_policy_action():
    texts = read_texts(
        render_table("q", SPACES["labeled"], [[1, 2], [4, NAN], [NAN] * 2], policy=[1, 0, NAN])
    )
    assert texts[2:] == ["a", "x", "1", "→ y", "2", "b", "→ x", "4", "3", "no estimate"]


def test_bars_show_extreme_values_of_many_states():
    space = Space.from_labels([f"s{i}" for i in range(5000)], [])
    texts = read_texts(render_table("values", space, np.arange(5000)))
    assert {"s4999", "s0"} <= set(texts)
    assert "s2500" not in texts
    assert "Showing the 20 highest and 10 lowest of 5,000 states." in texts


@pytest.mark.parametrize(
    ("space_name", "scale", "name"),
    sample_cases(SPACES, [NAN, 0, -1e100, 1e-320], ["values", "q", "policy"], stride=31),
)
def test_every_space_renders_extreme_values(space_name, scale, name):
    space = SPACES[space_name]
    q = np.random.default_rng(0).random((space.n_states, space.n_actions)) * scale
    values, policy = q.max(axis=1), q.argmax(axis=1) + 0 * scale
    cells = {"q": q, "values": values, "policy": policy}[name]
    svg = render_table(name, space, cells, values=values, policy=policy)
    assert read_texts(svg)[0] == "Title"
    assert b"nan" not in svg.split(b"base64")[0]


def test_color_scale_clips_low_outliers():
    scale = ColorScale.from_values(np.array([-113, *range(-14, 0)], float), is_count=False)
    assert scale.tick_labels == ["≤ −14", "−7.5", "−1"]


def test_color_scale_is_logarithmic_for_wide_count_range():
    assert ColorScale.from_values(np.array([1.0, 10_000]), is_count=True).tick_labels == [
        "1",
        "100",
        "10000",
    ]


def test_numbers_are_formatted_compactly():
    assert [format_number(x) for x in (24.0, -0.0, 1234.5, -1e100)] == ["24", "0", "1234", "−1e100"]
    assert format_cell_values([0.95099, 1e-9], 3) == ["0.951", "0"]
    assert format_cell_values([2.5e-9, 1e-9], 3) == ["2.5e−9", "1e−9"]


def test_sweep_plot_shows_best_curves_with_footnote():
    curves = [build_curve([0, -rank], f"alpha={rank}", half_width=1) for rank in range(200)]
    texts = read_texts(draw_curves(curves, "svg", title="Sweep"))
    assert [text for text in texts if "alpha" in text] == [f"alpha={i}" for i in range(6)]
    assert "Showing the best 6 of 200. Bands are 95% intervals over seeds." in texts


def test_curve_y_axis_clips_initial_outliers():
    texts = read_texts(draw_curves([build_curve([-5000, -900, *[-30, -20] * 20])], "svg", title=""))
    assert {"−20", "−40"} <= set(texts)
    assert "Early values down to −5000 are clipped." in texts


@pytest.mark.parametrize(
    ("half_width", "mean"),
    sample_cases(
        [None, 0, NAN], [[7], [0, 0], [1e100, -1e100], [1e-320, 0], [NAN, 1], [0, 1, 1]], stride=7
    ),
)
def test_degenerate_curves_are_not_clipped(mean, half_width):
    texts = read_texts(draw_curves([build_curve(mean, half_width=half_width)], "svg", title=""))
    assert "episode" in texts
    assert not any("clipped" in text for text in texts)


@pytest.mark.parametrize("curves", [[], [build_curve([])]])
def test_empty_curves_show_placeholder(curves):
    assert read_texts(draw_curves(curves, "svg", title="Title")) == [
        "Title",
        "No episodes to show.",
    ]


@pytest.mark.parametrize("image_format", ["svg", pytest.param("png", marks=pytest.mark.slow)])
def test_rendering_is_deterministic_across_threads(image_format):
    def render_images(_):
        return render_table("values", MAZE, MAZE_VALUES, image_format), draw_curves(
            [build_curve([1, 2])], image_format, title=""
        )

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(render_images, range(4))) == {render_images(0)}


@pytest.mark.slow
def test_thin_walls_are_blended_and_thick_walls_stay_opaque():
    tiles = np.full((300, 300), FLOOR, np.uint8)
    tiles[:150:2], tiles[200:] = WALL, WALL
    values = np.where(tiles == WALL, NAN, 1).ravel()
    image = read_pixels(render_table("values", Space.from_map(tiles, DIRECTIONS), values, "png"))
    dark_rows = find_pixels(image[:, [image.shape[1] // 2]], WALL_COLOR)[:, 0]
    assert len(dark_rows) > 300
    assert dark_rows.min() > image.shape[0] / 2


@pytest.mark.slow
def test_panel_without_markers_has_no_more_labels_than_other_panels():
    q = np.full((TAXI.n_states, TAXI.n_actions), 7.5)
    q[-1] = 1
    assert read_texts(render_table("q", TAXI, q, policy=np.zeros(TAXI.n_states))).count("7.5") <= 1


def test_integer_axis_is_one_line_over_all_states():
    space = Space.from_labels([*range(300, 0, -1)], ["keep"])
    data = PlotData.from_tables(
        build_table("values", space, np.arange(300, 0, -1) ** 2), None, None
    )
    with open_chart("") as chart:
        draw_lines(chart, data)
        [line] = chart.body.axes[0].lines
    assert line.get_xydata().tolist() == [[state, state**2] for state in range(1, 301)]


def test_finite_horizon_shows_stock_against_time():
    space = Space.from_labels([(2,), (0,), (1,)], ["order"], ["stock"])
    table = build_table("values", space, [[12, 10, 11], [22, 20, 21]])
    [panel], _ = split_into_panels(PlotData.from_tables(table, None, None))
    assert (panel.columns.axis.name, panel.rows.axis.name) == ("time", "stock")
    assert [*map(panel.rows.format_label, range(3))] == ["2", "1", "0"]
    assert panel.values.tolist() == [[12, 22], [11, 21], [10, 20]]


def test_map_with_horizon_shows_selected_time():
    table = build_table("values", build_map("SG"), [[5, NAN], [7, NAN]])
    for time, expected in [(None, 5), (1, 7)]:
        data = PlotData.from_tables(table.select_time(time), None, None)
        assert split_into_panels(data)[0][0].values[0, 0] == expected
        assert data.caption.endswith(f"time {time or 0}")


def test_cost_bars_show_cheapest_actions():
    space = Space.from_labels(["a"], [f"action{index}" for index in range(9)])
    table = build_table("q", space, [np.arange(9)], is_cost=True)
    texts = read_texts(draw_table(table, "svg", values=None, policy=None, title=""))
    assert "Cost-to-go of each action" in texts
    assert [text for text in texts if text.startswith("action")] == space.actions[:6]


def test_large_grid_is_merged_into_block_means(monkeypatch):
    monkeypatch.setattr(panels, "MAX_CELLS", 10**2)
    monkeypatch.setattr(plot_data, "CELLS_PER_BLOCK", 77)
    space, rng = Space([Axis("a", 30), Axis("b", 20)], [0, 1]), np.random.default_rng(0)
    values, policy = rng.random(600), rng.integers(2, size=600)
    tables = build_table("values", space, values), None, build_table("policy", space, policy)
    [panel], footnote = split_into_panels(PlotData.from_tables(*tables))
    np.testing.assert_allclose(panel.values, values.reshape(10, 3, 10, 2).mean(axis=(1, 3)))
    majority = policy.reshape(10, 3, 10, 2).sum(axis=(1, 3)) > 3
    np.testing.assert_array_equal(panel.policy_actions, majority)
    assert footnote == "Each cell is the mean estimate of 6 states."
