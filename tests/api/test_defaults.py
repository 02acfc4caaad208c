"""With no hyperparameters, the learners find a good policy."""

import gymnasium
import numpy as np
import pytest

from tests.support.problems import build_spec
from tests.support.service import load_example

TOY_TEXT = [
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "CliffWalking-v1",
    "CliffWalkingSlippery-v1",
    "Taxi-v4",
    {"id": "Taxi-v4", "is_rainy": True},
]
MAX_RELATIVE_GAP = {
    "q_learning": 0.01,
    "sarsa": 0.05,
    "expected_sarsa": 0.05,
    "double_q_learning": 0.05,
}


@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("algorithm", MAX_RELATIVE_GAP)
def test_the_greedy_policy_is_nearly_optimal(api, algorithm, seeds):
    sweep = {
        "base": {"algorithm": algorithm, "seed": 0, "record": "none"},
        "vary": {"environment": TOY_TEXT},
        "seeds": seeds,
    }
    for variant in api.run(sweep, "sweeps")["variants"]:
        for job in variant["jobs"]:
            exact = api.get_json(f"/v1/jobs/{job}")["result"]["exact"]
            assert exact["gap"] <= MAX_RELATIVE_GAP[algorithm] * abs(exact["optimal_value"]), (
                variant["settings"]
            )


@pytest.mark.parametrize(
    ("environment", "max_relative_gap"), [("Blackjack-v1", 0.05), ("Taxi-v4", 0.05)]
)
def test_monte_carlo_control_is_nearly_optimal(api, environment, max_relative_gap):
    job = api.run({"environment": environment, "algorithm": "mc_control", "seed": 0})
    exact = job["result"]["exact"]
    assert exact["gap"] <= max_relative_gap * abs(exact["optimal_value"])


def test_monte_carlo_control_finds_the_shortest_path_past_the_cliff_with_every_seed(api):
    base = {"environment": "CliffWalking-v1", "algorithm": "mc_control", "seed": 100}
    [variant] = api.run({"base": base, "seeds": 10}, "sweeps")["variants"]
    for job in variant["jobs"]:
        exact = api.get_json(f"/v1/jobs/{job}")["result"]["exact"]
        assert exact["gap"] == 0


def run_greedy_episodes(api, job, episode_count=10):
    """Return the total rewards of concurrent Gymnasium episodes that look up each action."""
    name = job["spec"]["environment"]["id"]
    envs = [gymnasium.make(name) for _ in range(episode_count)]
    observations = {index: env.reset(seed=index)[0] for index, env in enumerate(envs)}
    totals = [0.0] * episode_count
    while observations:
        request = {"observations": [observation.tolist() for observation in observations.values()]}
        items = api.post(f"/v1/jobs/{job['id']}/lookup", json=request).json()["items"]
        for index, item in zip(list(observations), items, strict=True):
            action = (
                [float(item["action_name"] or 0)] if name == "Pendulum-v1" else item["action"] or 0
            )
            observations[index], reward, terminated, truncated, _ = envs[index].step(action)
            totals[index] += reward
            if terminated or truncated:
                del observations[index]
    return totals


# A random policy earns about 22, -200, -1200 and -500.
@pytest.mark.parametrize(
    ("environment", "min_reward"),
    [
        ("CartPole-v1", 490),
        ("MountainCar-v0", -130),
        pytest.param("Pendulum-v1", -250, marks=pytest.mark.slow),
        pytest.param("Acrobot-v1", -130, marks=pytest.mark.slow),
    ],
)
def test_default_bins_learn(api, environment, min_reward):
    job = api.run({"environment": environment, "algorithm": "q_learning", "seed": 0})
    totals = run_greedy_episodes(api, job)
    print(f"{environment}: the greedy policy earns {sum(totals) / len(totals):.0f}")
    assert sum(totals) / len(totals) >= min_reward


def build_machine_spec(algorithm, **hyperparameters):
    environment = load_example("machine-replacement")["environment"]
    return build_spec(environment, algorithm, **hyperparameters) | {"seed": 1}


def list_warning_codes(job):
    return [warning["code"] for warning in job["result"]["warnings"]]


@pytest.mark.parametrize(
    "spec",
    [
        {"environment": "Maze-v0", "algorithm": "td_prediction", "seed": 1},
        {"environment": {"id": "Maze-v0", "size": 16}, "algorithm": "td_prediction", "seed": 1},
        build_machine_spec("td_prediction", gamma=0.999),
        build_machine_spec("q_learning", gamma=0.999),
        build_machine_spec("double_q_learning"),
    ],
)
def test_values_converge_when_the_horizon_is_long(api, spec):
    exact = api.run(spec)["result"]["exact"]
    assert exact["max_value_error"] < 0.05 * abs(exact["policy_value"])


@pytest.mark.parametrize("algorithm", ["sarsa", "mc_control"])
def test_an_absorbing_state_of_the_matrices_ends_the_episode(api, algorithm):
    # Walking on through four states pays 100 at the end; jumping to the end pays 1.
    walk, jump = np.eye(5)[[1, 2, 3, 4, 4]], np.eye(5)[[4] * 5]
    rewards = [[0, 1], [0, 1], [0, 1], [100, 1], [0, 0]]
    problem = {"id": "MDP", "P": [walk.tolist(), jump.tolist()], "R": rewards, "start": 0}
    job = api.run({"environment": problem, "algorithm": algorithm, "seed": 1})
    assert job["result"]["exact"]["policy_value"] == pytest.approx(100 * 0.99**3)
    result = job["result"]
    assert result["steps"] <= 4 * (result["episodes"] + result["exploring_episodes"])


def test_a_short_continuation_keeps_what_sarsa_has_learned(api):
    first = api.run({"environment": "Taxi-v4", "algorithm": "sarsa", "seed": 1})
    continuation = api.run(
        build_spec("Taxi-v4", "sarsa", episodes=200) | {"start_from": first["id"]}
    )
    assert continuation["result"]["exact"]["gap"] < 0.01 * first["result"]["exact"]["optimal_value"]


def test_a_poor_or_meaningless_result_has_a_warning(api):
    assert list_warning_codes(api.run(build_machine_spec("q_learning"))) == []
    undertrained = api.run(
        {
            "environment": "Taxi-v4",
            "algorithm": "sarsa",
            "seed": 1,
            "hyperparameters": {"steps": 50_000},
        }
    )
    assert list_warning_codes(undertrained) == ["far_from_optimal"]
    looping = api.run(build_spec("Taxi-v4", "q_learning", episodes=200, gamma=1))
    assert list_warning_codes(looping) == ["far_from_optimal"]
    assert list_warning_codes(api.run(build_spec("Maze-v0", "td_prediction", episodes=20))) == [
        "far_from_exact"
    ]
    assert list_warning_codes(api.run(build_machine_spec("td_prediction", gamma=1, steps=1e4))) == [
        "unbounded"
    ]
