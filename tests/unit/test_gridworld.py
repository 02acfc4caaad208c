"""Gridworld-v0: its dynamics against a cell-by-cell reference, validation and Gymnasium's API."""

from collections import Counter
from itertools import product

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from service.core.errors import InputError
from service.core.limits import Limits
from service.datasets.context import ParseContext
from service.envs.gridworld import GridworldConfig

ENVIRONMENT_ID = "service.envs.gridworld:Gridworld-v0"
OFFSETS = [(-1, 0), (1, 0), (0, -1), (0, 1)]
ALL_FEATURES = {
    "layout": ["A.#.G", ".c..#", "S#.aS", "..H.c", "B.#.."],
    "tiles": {"c": {"reward": 0.5}, "G": {"reward": 7, "terminal": True}, "H": {"terminal": True}},
    "step_reward": -1,
    "wall_reward": -3,
    "success_rate": 0.6,
    "wind": [0, 1, 2, -1, 9],
    "teleports": {"A": {"to": "a", "reward": 10}, "B": {"to": "G"}},
}


def parse_config(**options):
    return GridworldConfig.parse(options, ParseContext(Limits()))


def simulate_move(row, col, row_offset, col_offset):
    """Return the next cell and the reward of one move in `ALL_FEATURES`."""
    layout = ALL_FEATURES["layout"]

    def is_open(row, col):
        return 0 <= row < 5 and 0 <= col < 5 and layout[row][col] != "#"

    if layout[row][col] in "AB":
        return {"A": ((2, 3), 10), "B": ((0, 4), 7)}[layout[row][col]]
    reward = -1 if is_open(row + row_offset, col + col_offset) else -3
    next_row, next_col = row, col + col_offset if is_open(row, col + col_offset) else col
    displacement = row_offset - ALL_FEATURES["wind"][col]
    for _ in range(abs(displacement)):
        if is_open(next_row + np.sign(displacement), next_col):
            next_row += np.sign(displacement)
    if (next_row, next_col) != (row, col):
        reward = {"c": 0.5, "G": 7}.get(layout[next_row][next_col], reward)
    return (next_row, next_col), reward


def test_model_matches_a_cell_by_cell_reference():
    layout, expected, actual = ALL_FEATURES["layout"], Counter(), Counter()
    for row, col, action, direction in product(range(5), range(5), range(4), range(4)):
        is_opposite = direction != action and direction // 2 == action // 2
        if layout[row][col] not in "#GH" and not is_opposite:
            (next_row, next_col), reward = simulate_move(row, col, *OFFSETS[direction])
            terminated = layout[next_row][next_col] in "GH"
            key = (row * 5 + col) * 4 + action, next_row * 5 + next_col, reward, terminated
            expected[key] += 0.6 if direction == action else 0.2
    model = parse_config(**ALL_FEATURES).build().model
    keys = zip(model.rows, model.next_state, model.reward, model.terminated, strict=True)
    for key, probability in zip(keys, model.probability, strict=True):
        actual[key] += probability
    assert dict(actual) == pytest.approx(dict(expected))
    assert model.start[[10, 14]].tolist() == [0.5, 0.5]


def test_without_a_start_cell_the_start_is_uniform_over_nonterminal_cells():
    assert parse_config(layout=[".#G."]).build().model.start.tolist() == [0.5, 0, 0, 0.5]


def test_exits_are_drawn_as_goals_or_holes():
    tiles = {"x": {"reward": -1, "terminal": True}, "y": {"reward": -5, "terminal": True}, "G": {}}
    config = parse_config(layout=["Sxy#G"], tiles=tiles, step_reward=-1)
    assert bytes(config.build().space.tiles) == b"SGH#."
    assert config.reward_range == (-5, -1)


@pytest.mark.parametrize("options", [{}, ALL_FEATURES])
def test_resolved_options_parse_to_themselves(options):
    resolved = parse_config(**options).to_json()
    assert parse_config(**resolved).to_json() == resolved


@pytest.mark.parametrize(
    ("options", "pointer", "message"),
    [
        ({"layout": ["S.x"]}, "/layout", '"x" is in neither tiles nor teleports'),
        ({"layout": ["S.?"]}, "/layout/0", 'Unknown cell "?"'),
        ({"layout": ["#G"]}, "/layout", "neither a wall nor terminal"),
        ({"tiles": {"GG": {}}}, "/tiles/GG", "one letter"),
        ({"tiles": {"G": 1}}, "/tiles/G", "Expected an object"),
        ({"tiles": {"G": {"rewards": 1}}}, "/tiles/G/rewards", '"reward"'),
        ({"tiles": {"S": {"terminal": True}}}, "/tiles/S/terminal", "cannot be terminal"),
        ({"teleports": {"G": {"to": "z"}}}, "/teleports/G/to", "exactly one cell"),
        ({"teleports": {"G": {"to": "#"}}}, "/teleports/G/to", "a letter"),
        ({"layout": ["Aaa"], "teleports": {"A": {"to": "a"}}}, "/teleports/A/to", "exactly one"),
        ({"wind": [1]}, "/wind", "Expected 4 integers"),
        ({"wind": [0, 0, 0.5, 0]}, "/wind/2", "an integer"),
        ({"success_rate": 1.5}, "/success_rate", "at most 1"),
    ],
)
def test_invalid_options_are_rejected(options, pointer, message):
    with pytest.raises(InputError) as raised:
        parse_config(**options)
    [error] = raised.value.field_errors
    assert error.pointer == pointer
    assert message in error.detail


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, ALL_FEATURES])
def test_registered_environment_passes_check_env(options):
    env = gymnasium.make(ENVIRONMENT_ID, render_mode="ansi", **options)
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert env.render().count("@") == 1


def test_registered_environment_slips_at_the_configured_rate():
    env = gymnasium.make(ENVIRONMENT_ID, layout=[".G.", ".S."], success_rate=0.8).unwrapped
    env.reset(seed=1)
    frequencies = Counter()
    for _ in range(2000):
        env.reset()
        frequencies[env.step(0)[:3]] += 1 / 2000
    expected = {((0, 1), 1, True): 0.8, ((1, 0), 0, False): 0.1, ((1, 2), 0, False): 0.1}
    assert dict(frequencies) == pytest.approx(expected, abs=0.03)
