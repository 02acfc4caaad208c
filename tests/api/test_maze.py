"""Maze-v0, against a reference implementation."""

import json
import random

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from tests.support.problems import (
    assert_close,
    build_spec,
    get_array,
    get_job_error,
    get_validation_error,
)
from tests.support.service import ROOT

MAZE = "service.envs.maze:Maze-v0"
OPTIONS = [
    {},
    {"size": 2},
    {"size": 5, "layout_seed": 0},
    {"size": 13, "layout_seed": 7, "reg_r": -0.5, "tar_r": 3},
    {"wall_r": -5},
    {"on_wall": "end"},
    {"on_wall": "end", "wall_r": -30, "action_order": ["up", "right", "down", "left"]},
    {"layout": ["G.#..", "..S.G"], "wall_r": 0},
    {"layout": ["S", ".", "G"]},
]


def generate_layout(size=8, layout_seed=1221, **_):
    rng, rows = random.Random(layout_seed), [["."] * size for _ in range(size)]
    for row in range(0, size, 2):
        count = rng.randint(1, size - 1)
        for col in rng.sample(range(size), count):
            rows[row][col] = "#"
    rows[0][0], rows[-1][-1] = "G", "S"
    return ["".join(row) for row in rows]


class ReferenceMaze:
    def __init__(self, options):
        self.options, self.layout = options, options.get("layout") or generate_layout(**options)
        self.cells = {
            (row, col): letter
            for row, line in enumerate(self.layout)
            for col, letter in enumerate(line)
        }
        self.start = next(cell for cell, letter in self.cells.items() if letter == "S")

    def step(self, cell, action):
        get, (row, col) = self.options.get, cell
        name = get("action_order", ["up", "down", "left", "right"])[action]
        target = row + (name == "down") - (name == "up"), col + (name == "right") - (name == "left")
        if self.cells.get(target, "#") == "#":
            return cell, get("wall_r", get("reg_r", -1)), get("on_wall") == "end"
        if self.cells[target] == "G":
            return target, get("tar_r", 24), True
        return target, get("reg_r", -1), False


def test_the_default_layout_is_the_published_one():
    published = json.loads((ROOT / "tests/data/maze-1221.json").read_text())["layout"]
    env = gymnasium.make(MAZE, render_mode="ansi")
    assert env.reset(seed=5)[0] == (7, 7)
    assert env.render().replace("@", "S").split() == published == generate_layout()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_gymnasium_environment_matches_the_reference(options):
    env, reference, rng = gymnasium.make(MAZE, **options), ReferenceMaze(options), random.Random(0)
    check_env(env.unwrapped)
    terminated = True
    for _ in range(1000):
        if terminated:
            cell, _ = env.reset()
            assert cell == reference.start
        action = rng.randrange(4)
        cell, reward, terminated = reference.step(cell, action)
        assert env.step(action)[:3] == (cell, reward, terminated)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_service_solves_the_same_maze(api, options):
    reference = ReferenceMaze(options)
    transitions = {
        cell: [reference.step(cell, action) for action in range(4)]
        for cell, letter in reference.cells.items()
        if letter in ".S"
    }
    q = {cell: [0] * 4 for cell in transitions}
    for _ in range(100):
        for cell, outcomes in transitions.items():
            q[cell] = [
                reward + (0 if terminated else 0.8 * max(q[next_cell]))
                for next_cell, reward, terminated in outcomes
            ]
    job = api.run(build_spec({"id": "Maze-v0"} | options, gamma=0.8))
    expected = [q.get(cell, [None] * 4) for cell in reference.cells]
    assert_close(get_array(api, job, "q"), np.reshape(expected, (len(reference.layout), -1, 4)))
    assert job["spec"]["environment"]["max_episode_steps"] == 200 * len(reference.cells)


def test_unreachable_goal_is_unbounded(api):
    assert (
        get_job_error(api, build_spec({"id": "Maze-v0", "layout": ["G#S"]}))["code"] == "unbounded"
    )


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"size": 1}, "/size"),
        ({"size": 10**6}, ""),
        ({"layout": ["S.G"], "size": 3}, "/layout"),
        ({"layout": ["S.."]}, "/layout"),
        ({"layout": ["SSG"]}, "/layout"),
        ({"layout": ["S.G", "."]}, "/layout/1"),
        ({"layout": ["SxG"]}, "/layout/0"),
        ({"on_wall": "bounce"}, "/on_wall"),
        ({"action_order": ["up", "up", "left", "right"]}, "/action_order"),
    ],
    ids=str,
)
def test_invalid_options_are_rejected(api, options, path):
    assert (
        get_validation_error(api, build_spec({"id": "Maze-v0"} | options))[0]
        == f"/environment{path}"
    )
