"""Environment ids and options, and environments that use a simulator."""

import sys

import gymnasium
import numpy as np
import pytest

from service.core.errors import InputError
from service.core.limits import Limits
from service.datasets.context import ParseContext
from service.envs.catalog import get_catalog, parse_environment
from tests.support.problems import build_spec, get_validation_error

LAKE = "FrozenLake-v1"


@pytest.mark.parametrize(
    ("name", "option", "value", "message"),
    [
        (LAKE, "desc", ["FF", "FG"], "no start"),
        (LAKE, "desc", ["sf", "fg"], "Unknown cell"),
        (LAKE, "desc", ["S1", "FG"], "Unknown cell"),
        (LAKE, "desc", ["S ", "FG"], "Unknown cell"),
        (LAKE, "desc", ["Sh", "FG"], "Unknown cell"),
        (LAKE, "desc", ["S\0", "FG"], "Unknown cell"),
        (LAKE, "desc", ["Sé", "FG"], "Unknown cell"),
        (LAKE, "desc", ["SFF", "FG"], "same length"),
        (LAKE, "desc", "SFFG", "list of one or more rows"),
        (LAKE, "desc", [], "list of one or more rows"),
        (LAKE, "desc", [[1, 2]], "one character per cell"),
        (LAKE, "map_name", "5x5", '"4x4" or "8x8"'),
        (LAKE, "is_slippery", "false", "true or false"),
        (LAKE, "success_rate", 1.5, "at most 1"),
        (LAKE, "success_rate", -0.5, "at least 0"),
        (LAKE, "success_rate", "0.5", "a number"),
        (LAKE, "reward_schedule", [], "3"),
        (LAKE, "reward_schedule", [1, 0], "3"),
        (LAKE, "reward_schedule", [1, 0, 0, 0], "3"),
        (LAKE, "reward_schedule", [1, "NaN", 0], "a number"),
        (LAKE, "slippery", True, '"is_slippery"'),
        (LAKE, "render_mode", "human", "Unknown key"),
        (LAKE, "disable_env_checker", True, "Unknown key"),
        (LAKE, "max_episode_steps", 0, "at least 1"),
        (LAKE, "max_episode_steps", -1, "at least 1"),
        (LAKE, "max_episode_steps", True, "an integer"),
        (LAKE, "max_episode_steps", 5.5, "an integer"),
        ("Taxi-v4", "rainy_probability", 2, "at most 1"),
        ("Taxi-v4", "fickle_probability", "x", "a number"),
        ("Blackjack-v1", "natural", 1, "true or false"),
        ("Pendulum-v1", "g", "x", "a number"),
        ("MountainCar-v0", "goal_velocity", "x", "a number"),
        ("MountainCar-v0", "goal_velocity", 1, "at most 0.07"),
        ("CartPole-v1", "discretize", {"bins": [3, 3]}, "4 numbers"),
        ("CartPole-v1", "discretize", {"bins": 0}, "at least 1"),
        ("CartPole-v1", "discretize", {"actions": 3}, "already discrete"),
        ("MountainCar-v0", "discretize", {"low": [1, 0], "high": [0, 1]}, "low < high"),
    ],
    ids=repr,
)
def test_error_points_at_the_invalid_option(api, name, option, value, message):
    pointer, detail = get_validation_error(
        api, build_spec({"id": name, option: value}, "q_learning")
    )
    assert pointer.startswith(f"/environment/{option}")
    assert message in detail


@pytest.mark.parametrize(
    ("old", "current"),
    [
        ("Taxi-v3", "Taxi-v4"),
        ("Taxi", "Taxi-v4"),
        ("Taxi-v9", "Taxi-v4"),
        ("taxi-v4", "Taxi-v4"),
        ("CliffWalking-v0", "CliffWalking-v1"),
        ("FrozenLake-v0", LAKE),
        ("FrozenLake8x8-v0", "FrozenLake8x8-v1"),
        ("Blackjack-v0", "Blackjack-v1"),
        ("Pendulum-v0", "Pendulum-v1"),
        ("CartPole-v0", "CartPole-v1"),
    ],
)
def test_an_old_id_names_the_current_one(api, old, current):
    assert f'Use "{current}"' in get_validation_error(api, build_spec(old, "q_learning"))[1]


def test_environment_id_cannot_import_a_module(api, tmp_path, monkeypatch):
    (tmp_path / "never_imported.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    name = "never_imported:Taxi-v4"
    with pytest.raises(InputError):
        parse_environment(name, get_catalog(), ParseContext(Limits(), lambda _: None))
    assert "never_imported" not in sys.modules
    assert "Unknown environment" in get_validation_error(api, build_spec(name, "q_learning"))[1]


@pytest.mark.parametrize("name", [LAKE, "FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1"])
def test_every_episode_has_a_step_limit(api, name):
    limit = api.run(build_spec(name))["spec"]["environment"]["max_episode_steps"]
    assert limit == (gymnasium.spec(name).max_episode_steps or 1000)


def test_a_random_map_follows_from_the_seed_and_is_echoed(api):
    spec = build_spec({"id": LAKE, "map_name": None})
    first, repeated, other = (api.run(spec | {"seed": seed}) for seed in (1, 1, 2))
    maps = [job["spec"]["environment"]["desc"] for job in (first, repeated, other)]
    assert maps[0] == maps[1] != maps[2]
    assert api.get_grids(api.run(first["spec"] | {"seed": 9})) == api.get_grids(first)


def assert_episodes_match_gymnasium(api, job, env, encode_state, decode_action=int):
    """Assert that the recorded episodes equal Gymnasium's for the same seed and actions."""
    for index in range(job["result"]["episodes"]):
        episode = api.get_episode(job, index)
        observation, _ = env.reset(seed=None if index else job["spec"]["seed"])
        for step in episode["steps"]:
            assert step["state"] == encode_state(observation)
            observation, reward, terminated, truncated, _ = env.step(decode_action(step["action"]))
            assert step["reward"] == reward
        assert episode["final_state"] == encode_state(observation)
        assert terminated or truncated
        assert episode["ended"] == ("terminated" if terminated else "truncated")


@pytest.mark.parametrize(
    ("name", "options", "discretize", "angle_count"),
    [
        ("CartPole-v1", {}, {}, 0),
        ("CartPole-v1", {"sutton_barto_reward": True}, {"bins": 5, "high": [0.01] * 4}, 0),
        ("MountainCar-v0", {}, {"bins": [50, 1]}, 0),
        ("Acrobot-v1", {}, {}, 2),
        ("Pendulum-v1", {"g": 5}, {"actions": 5}, 1),
    ],
    ids=str,
)
def test_binned_states_match_numpy_digitize(api, name, options, discretize, angle_count):
    environment = {"id": name, "discretize": discretize} | options
    job = api.run(build_spec(environment, "q_learning", episodes=3))
    resolved = job["spec"]["environment"]["discretize"]
    edges = [
        np.linspace(low, high, bins + 1)[1:-1]
        for low, high, bins in zip(resolved["low"], resolved["high"], resolved["bins"], strict=True)
    ]

    def discretize_observation(observation):
        values = observation.astype(float)
        angles = [np.angle(complex(*values[2 * i : 2 * i + 2])) for i in range(angle_count)]
        return [*map(np.digitize, [*angles, *values[2 * angle_count :]], edges)]

    decode_action = (lambda code: np.float32([code - 2])) if "actions" in resolved else int
    assert_episodes_match_gymnasium(
        api, job, gymnasium.make(name, **options), discretize_observation, decode_action
    )
    assert np.shape(api.get_grid(job, "values")) == tuple(resolved["bins"])
    assert "exact" not in job["result"]
