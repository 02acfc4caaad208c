"""Default hyperparameters on problems that defeat undirected exploration, and the warnings."""

import re

import numpy as np
import pytest

from benchmarks.quality import score_run
from benchmarks.quality_problems import (
    build_deep_sea,
    build_garnet,
    build_machine_replacement,
    build_queue_admission,
    build_river_swim,
)
from service.core.errors import InputError
from tests.support.in_process import resolve_spec, run_job
from tests.support.problems import build_mdp, build_spec, build_transition


def run_seeded_job(environment, algorithm, **hyperparameters):
    return run_job(build_spec(environment, algorithm, **hyperparameters) | {"seed": 7})


def resolve_hyperparameters(environment, algorithm, **hyperparameters):
    spec = resolve_spec(build_spec(environment, algorithm, **hyperparameters))
    return spec.hyperparameters.to_json()


@pytest.mark.parametrize(
    ("environment", "algorithm"),
    [
        (build_river_swim(20), "q_learning"),
        (build_river_swim(20, reward_shift=1), "expected_sarsa"),
        (build_deep_sea(20), "n_step_sarsa"),
        (build_deep_sea(20), "prioritized_sweeping"),
        ({"id": "Maze-v0", "on_wall": "end"}, "dyna_q"),
    ],
)
def test_defaults_find_a_distant_reward(environment, algorithm):
    score = score_run(environment, None, algorithm, seed=7)
    assert score.has_passed
    assert not score.has_warning


def test_mc_control_learns_the_start_value_of_a_large_maze():
    job = run_seeded_job({"id": "Maze-v0", "size": 20}, "mc_control")
    assert job.arrays["values"][-1] == pytest.approx(-27, abs=0.5)
    assert job.warnings == {}


@pytest.mark.parametrize(
    ("environment", "gamma", "max_error"),
    [({"id": "Maze-v0", "size": 50}, 1, 0.5), (build_queue_admission(), 0.999, 50)],
)
def test_sarsa_serves_an_accurate_value_in_every_state(environment, gamma, max_error):
    expected = run_seeded_job(environment, "policy_iteration", gamma=gamma).arrays["values"]
    job = run_seeded_job(environment, "sarsa", gamma=gamma)
    np.testing.assert_allclose(job.arrays["values"], expected, rtol=0, atol=max_error)
    assert job.result["exact"]["normalized_gap"] < 0.05


@pytest.mark.parametrize(
    ("environment", "algorithm"),
    [
        ("FrozenLake8x8-v1", "sarsa"),
        (build_garnet(0, reward_scale=1e-3), "sarsa"),
        ("CliffWalking-v1", "double_q_learning"),
    ],
)
def test_the_default_temperature_follows_the_reward_scale(environment, algorithm):
    assert score_run(environment, None, algorithm, seed=7, exploration="softmax").has_passed


def test_a_state_that_cannot_terminate_gets_no_exploring_start_at_gamma_1():
    job = run_seeded_job({"id": "Maze-v0", "layout": ["S.G#."]}, "q_learning", steps=10_000)
    np.testing.assert_allclose(job.arrays["values"], [23, 24, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("reward_shift", [0, 1, 100, -100])
def test_a_reward_shift_does_not_hide_a_poor_policy(reward_shift):
    river = build_river_swim(20, reward_shift)
    initial_q = reward_shift / (1 - 0.99)
    job = run_seeded_job(river, "q_learning", steps=100_000, epsilon=0.1, initial_q=initial_q)
    assert [*job.warnings] == ["far_from_optimal"]


@pytest.mark.parametrize(("reward_scale", "reward_shift"), [(1, 0), (1e-6, 0), (1, 1e3), (1, -1e3)])
@pytest.mark.parametrize(
    ("algorithm", "initial_name"), [("q_learning", "initial_q"), ("td_prediction", "initial_value")]
)
def test_no_reward_scale_or_shift_hides_wrong_values(
    algorithm, initial_name, reward_scale, reward_shift
):
    # With a single action the policy is optimal, so only the values can be wrong.
    cycle = build_mdp(
        [
            build_transition(state, "go", 1 - state, reward_scale * state + reward_shift)
            for state in (0, 1)
        ]
    )
    initial = {initial_name: reward_shift / (1 - 0.99)}
    assert [*run_seeded_job(cycle, algorithm, steps=100, **initial).warnings] == ["far_from_exact"]
    assert run_seeded_job(cycle, algorithm, steps=100_000, **initial).warnings == {}


def test_a_warning_reports_costs_as_costs():
    rows = [
        {"state": "s", "action": action, "next_state": "end", "cost": cost}
        for action, cost in (("cheap", 1), ("expensive", 5))
    ]
    spec = build_spec({"id": "MDP", "transitions": rows}, "q_learning", episodes=1, epsilon=1)
    jobs = [run_job(spec | {"seed": seed}) for seed in range(8)]
    messages = " ".join(job.warnings.get("far_from_optimal", "") for job in jobs)
    assert "has value 5; the optimal value is 1." in messages


@pytest.mark.parametrize(
    ("environment", "algorithm", "hyperparameters"),
    [
        (build_machine_replacement(), "mc_control", {"gamma": 0.999, "epsilon": 0.6, "steps": 1e6}),
        (build_river_swim(20), "sarsa", {"episodes": 100, "alpha": 0.1}),
        ("Taxi-v4", "q_learning", {"steps": 10_000}),
        ("Maze-v0", "td_prediction", {"steps": 10_000, "alpha": 0.01}),
    ],
)
def test_following_the_advice_removes_the_warning(environment, algorithm, hyperparameters):
    warnings = run_seeded_job(environment, algorithm, **hyperparameters).warnings
    [advice] = [message for code, message in warnings.items() if code.startswith("far_from")]
    # Each hyperparameter that the advice names is to be left at its default.
    revised = {name: value for name, value in hyperparameters.items() if name not in advice}
    if match := re.search(r"Train for ([\d,]+) steps", advice):
        revised["steps"] = int(match[1].replace(",", ""))
    assert run_seeded_job(environment, algorithm, **revised).warnings == {}


@pytest.mark.parametrize(
    ("algorithm", "hyperparameters", "updates_per_step"),
    [
        ("sarsa", {"lambda": 1}, 40_000),
        ("n_step_sarsa", {"n": 1000}, 1000),
        ("dyna_q", {"planning_steps": 10_000}, 10_000),
    ],
)
def test_the_default_budget_bounds_the_total_work(algorithm, hyperparameters, updates_per_step):
    resolved = resolve_hyperparameters({"id": "Maze-v0", "size": 100}, algorithm, **hyperparameters)
    assert 1e8 < resolved["steps"] * updates_per_step <= 4e9


@pytest.mark.parametrize("exploration", [{"epsilon": 0.1}, {"temperature": 1}, {"ucb_scale": 1}])
def test_setting_the_exploration_selects_the_textbook_algorithm(exploration):
    resolved = resolve_hyperparameters("Taxi-v4", "mc_control", **exploration)
    assert (resolved["exploring_starts"], resolved["initial_q"]) == (0, 0)
    assert "alpha" not in resolved


@pytest.mark.parametrize(
    ("environment", "algorithm", "hyperparameters", "message"),
    [
        ("Taxi-v4", "td_prediction", {"initial_v": 1}, 'Did you mean "initial_value"'),
        ("Taxi-v4", "td_prediction", {"initialq": 1}, 'Did you mean "initial_value"'),
        ("Taxi-v4", "sarsa", {"initial_val": 1}, 'Did you mean "initial_q"'),
        ("Taxi-v4", "sarsa", {"initial_value": 1}, "uses only .*initial_q"),
        ("Taxi-v4", "sarsa", {"epsilon": 0.1, "ucb_scale": 1}, 'Remove "ucb_scale"'),
        ("Taxi-v4", "td_prediction", {"n": 2, "lambda": 0.5}, "either n above 1 or lambda"),
        ("CartPole-v1", "sarsa", {"exploring_starts": 0.5}, "requires a transition table"),
    ],
)
def test_an_error_names_only_applicable_hyperparameters(
    environment, algorithm, hyperparameters, message
):
    with pytest.raises(InputError, match=message):
        resolve_hyperparameters(environment, algorithm, **hyperparameters)
