"""Planners and learners against brute force, on small problems and edge cases."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest

from tests.support import brute_force
from tests.support.problems import (
    LEARNERS,
    OPTIMIZERS,
    PLANNERS,
    assert_close,
    build_mdp,
    build_spec,
    build_transition,
    get_array,
    get_by_state,
    get_exact,
    get_job_error,
    get_policy_actions,
    get_validation_error,
    get_warnings,
)

FAMILIES = {
    "mostly zero": {"rewards": [0, 0, 0, 1, -1]},
    "costs": {"rewards": [0, -1, -2]},
    "mixed": {"rewards": [-3, -1, 0, 1, 2]},
    "tenths": {"rewards": [Fraction(n, 10) for n in range(-3, 4)], "weights": [1]},
    "rare outcomes": {"rewards": [0, 0, 0, -1, 1], "weights": [1, 10**4, 10**9]},
    "huge": {"rewards": [n * 2**40 for n in (0, 1, -1, -3)]},
    "tiny": {"rewards": [n * 2**-40 for n in (0, 1, -1, -3)]},
}


def assert_matches_brute_force(api, rows, gamma, planner):
    is_optimizer = planner in OPTIMIZERS
    solve = (
        brute_force.compute_optimal_values
        if is_optimizer
        else brute_force.compute_random_policy_values
    )
    expected = solve(rows, gamma)
    bounded_states = [state for state, value in expected.items() if value is not None]
    if not bounded_states:
        assert (
            get_job_error(api, build_spec(build_mdp(rows), planner, gamma=gamma))["code"]
            == "unbounded"
        )
        return
    job = api.run(build_spec(build_mdp(rows, start=bounded_states[0]), planner, gamma=gamma))
    max_magnitude = float(max(abs(expected[state]) for state in bounded_states))
    tolerance = (
        1e-6 * max_magnitude
        if 0 < max_magnitude < 1e-9 and gamma == 1
        else 1e-6 + 1e-12 * max_magnitude
    )
    values = get_by_state(api, job)
    assert_close([*values.values()], [expected.get(state) for state in values], tolerance)
    assert ("unbounded_states" in get_warnings(job)) == (len(bounded_states) < len(expected))
    if is_optimizer:
        policy = get_policy_actions(api, job)
        assert sorted(policy) == bounded_states
        default_policy = {
            state: actions[0] for state, actions in brute_force.get_actions_by_state(rows).items()
        }
        policy_values = brute_force.compute_policy_values(rows, default_policy | policy, gamma)
        assert_close(
            [policy_values[s] for s in bounded_states],
            [expected[s] for s in bounded_states],
            tolerance,
        )


@pytest.mark.parametrize("gamma", [0, 0.5, 0.9, 0.99, 0.9999])
def test_random_discounted_problems(api, gamma):
    for seed in range(15):
        rows = brute_force.generate_transitions(Random(f"{gamma} {seed}"), **FAMILIES["mixed"])
        assert_matches_brute_force(api, rows, gamma, PLANNERS[seed % 3])


@pytest.mark.parametrize("family", FAMILIES)
def test_random_undiscounted_problems(api, family):
    for seed in range(30):
        rows = brute_force.generate_transitions(Random(f"{family} {seed}"), **FAMILIES[family])
        assert_matches_brute_force(api, rows, 1, PLANNERS[seed % 3])


def build_reset_chain(length, probability, goal_reward=1, step_reward=0):
    """Each state advances with `probability` or resets to 0, so episodes are exponentially long."""
    advances = [
        build_transition(n, 0, n + 1, goal_reward if n == length - 1 else step_reward, probability)
        for n in range(length)
    ]
    return advances + [
        build_transition(n, 0, 0, step_reward, 1 - probability) for n in range(length)
    ]


RARE, HALF = Fraction(1, 10**12), Fraction(1, 2)
EDGE_CASES = {
    "zero-reward self-loop, negative exit": [
        build_transition(0, 0, 0),
        build_transition(0, 1, 1, -1),
    ],
    "zero-reward self-loop, positive exit": [
        build_transition(0, 0, 0),
        build_transition(0, 1, 1, 5),
    ],
    "zero-sum cycle with an exit": [
        build_transition(0, 0, 1, 1),
        build_transition(1, 0, 0, -1),
        build_transition(1, 1, 2, -1),
    ],
    "zero-sum cycle without an exit": [
        build_transition(0, 0, 1, 1),
        build_transition(1, 0, 0, -1),
    ],
    "negative cycle": [
        build_transition(0, 0, 1, 2),
        build_transition(1, 0, 0, -3),
        build_transition(1, 1, 2, -1),
    ],
    "positive cycle": [
        build_transition(0, 0, 1, 3),
        build_transition(1, 0, 0, -2),
        build_transition(1, 1, 2, 9),
    ],
    "small positive cycle, large exit reward": [
        build_transition(0, 0, 0, 1e-9),
        build_transition(0, 1, 1, 1e9),
    ],
    "zero-mean outcomes": [
        build_transition(0, 0, 0, 2, Fraction(1, 3)),
        build_transition(0, 0, 0, -1, Fraction(2, 3)),
    ],
    "zero-mean actions": [
        build_transition(0, n, 0, Fraction(r, 10)) for n, r in enumerate((1, 2, -3))
    ],
    "avoidable negative cycle": [
        build_transition(0, 0, 1, 9),
        build_transition(0, 1, 2, 1),
        build_transition(1, 0, 1, -1),
    ],
    "unreachable positive cycle": [
        build_transition(0, 0, 2, 1),
        build_transition(1, 0, 1, 1),
        build_transition(1, 1, 0),
    ],
    "rare exit": [build_transition(0, 0, 0, -1, 1 - RARE), build_transition(0, 0, 1, -1, RARE)],
    "rare exit with a slightly higher reward": [
        build_transition(0, 0, 2, 0.999),
        build_transition(0, 1, 1),
        build_transition(1, 0, 0, 0, 1 - 1000 * RARE),
        build_transition(1, 0, 2, 1, 1000 * RARE),
    ],
    "reset chain": build_reset_chain(25, Fraction(1, 10)),
    "reset chain with step costs": build_reset_chain(40, HALF, step_reward=-1),
}


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("name", EDGE_CASES)
def test_undiscounted_edge_cases(api, name, planner):
    assert_matches_brute_force(api, EDGE_CASES[name], 1, planner)


@pytest.mark.parametrize("planner", PLANNERS)
def test_enclosed_states_are_null_and_other_states_are_solved(api, planner):
    job = api.run(build_spec({"id": "Maze-v0", "layout": ["GS#.."]}, planner))
    assert api.get_grid(job, "values") == [[None, 24 if planner in OPTIMIZERS else 21, *[None] * 3]]
    assert "[0, 3], [0, 4]" in get_warnings(job)["unbounded_states"]


def test_unattainable_tolerance_reports_warning(api):
    job = api.run(build_spec(build_mdp([build_transition(0, 0, 0, 1e12)]), gamma=0.999))
    assert api.get_grid(job, "values") == [pytest.approx(1e15)]
    assert "tolerance_unattainable" in get_warnings(job)


def test_ill_conditioned_chain_fails_above_size_limit(api):
    assert_close(
        get_array(api, api.run(build_spec(build_mdp(build_reset_chain(300, HALF)), gamma=1)))[:-1],
        [1] * 300,
    )
    assert (
        get_job_error(api, build_spec(build_mdp(build_reset_chain(3000, HALF)), gamma=1))["code"]
        == "endings_too_rare"
    )


@pytest.mark.parametrize("algorithm", [*LEARNERS, "mc_prediction", "td_prediction"])
def test_learners_converge_to_exact_values(api, algorithm):
    for seed, gamma in enumerate([0, 0.5, 0.8, 0.8]):
        rows = brute_force.generate_transitions(Random(seed), [-1, 0, 1], terminal_rate=0.3)
        is_control = algorithm in LEARNERS
        solve = (
            brute_force.compute_optimal_values
            if is_control
            else brute_force.compute_random_policy_values
        )
        expected = solve(rows, gamma)
        # Short episodes keep every state visited, even after exploration has decayed.
        job = api.run(
            build_spec(build_mdp(rows, max_episode_steps=20), algorithm, gamma=gamma, steps=400_000)
        )
        values = get_by_state(api, job)
        errors = [abs(values[state] - expected[state]) for state in expected]
        assert max(errors) < 0.2
        assert get_exact(job)["max_value_error"] == pytest.approx(max(errors), abs=1e-8)
        if is_control:
            policy_values = brute_force.compute_policy_values(
                rows, get_policy_actions(api, job), gamma
            )
            gap = np.mean([float(expected[state] - policy_values[state]) for state in expected])
            assert get_exact(job)["gap"] == pytest.approx(gap, abs=1e-8)
            assert gap < 0.05


MACHINE = build_mdp(
    [
        build_transition("good", "run", "good", 3, HALF),
        build_transition("good", "run", "worn", 3, HALF),
        build_transition("worn", "run", "worn", 1),
        build_transition("worn", "repair", "good", -1),
    ],
    start="good",
)


@pytest.mark.parametrize(
    ("hyperparameters", "field", "text"),
    [
        ({"terminal_values": 1}, "terminal_values", "requires a horizon"),
        ({"criterion": "average", "gamma": 0.9}, "gamma", "average"),
        ({"criterion": "average", "horizon": 3}, "horizon", "average"),
        ({"horizon": 10**7}, "horizon", "VALUEGRID_MAX_STATE_ACTIONS"),
        ({"horizon": 2, "terminal_values": [1]}, "terminal_values", "length 2"),
        ({"horizon": 2, "terminal_values": [1, "2"]}, "terminal_values/1", "number"),
        ({"horizon": 2, "terminal_values": {"god": 1}}, "terminal_values", '"good"'),
    ],
)
def test_invalid_criterion_is_rejected(api, hyperparameters, field, text):
    pointer, detail = get_validation_error(api, build_spec(MACHINE, **hyperparameters))
    assert pointer == f"/hyperparameters/{field}"
    assert text in detail


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("environment", [MACHINE, {"id": "FrozenLake-v1"}], ids=["MDP", "lake"])
def test_step_limit_requires_horizon_within_it(api, environment, planner):
    limited = environment | {"max_episode_steps": 12}
    for hyperparameters in ({}, {"horizon": 13}):
        pointer, detail = get_validation_error(api, build_spec(limited, planner, **hyperparameters))
        assert pointer == "/environment/max_episode_steps"
        assert "horizon" in detail
    api.run(build_spec(limited, planner, horizon=12))


@pytest.mark.parametrize("hyperparameters", [{}, {"horizon": 3}, {"criterion": "average"}], ids=str)
def test_resolved_spec_reproduces_the_job(api, hyperparameters):
    job = api.run(build_spec("FrozenLake-v1", **hyperparameters))
    repeated_job = api.run(job["spec"])
    assert repeated_job["spec"] == job["spec"]
    assert api.get_grids(repeated_job) == api.get_grids(job)


@pytest.mark.parametrize("terminal_values", [[10, None], {"good": 10}], ids=str)
def test_terminal_values_change_the_last_decision(api, terminal_values):
    job = api.run(build_spec(MACHINE, horizon=1, terminal_values=terminal_values))
    assert_close(get_array(api, job), [[3 + 5, -1 + 10]])


def test_terminal_values_of_absorbing_and_terminal_states(api):
    absorbing = {"id": "MDP", "P": [[[0, 1], [0, 1]]], "R": [[1], [0]]}
    job = api.run(build_spec(absorbing, horizon=3, terminal_values=[0, 5]))
    assert_close(get_array(api, job)[0], [6, 5])
    terminating = build_mdp([build_transition(0, 0, 1, 1)])
    job = api.run(build_spec(terminating, horizon=3, terminal_values=[0, 5]))
    assert_close(get_array(api, job)[0], [1, None])
    assert "unused_terminal_values" in get_warnings(job)


def test_time_indexed_policy_is_evaluated_only_with_its_horizon(api):
    job = api.run(build_spec(MACHINE, horizon=5))
    reference = {"policy": {"job": job["id"]}}
    evaluation = api.run(build_spec(MACHINE, "policy_evaluation", horizon=5) | reference)
    assert_close(get_array(api, evaluation), get_array(api, job))
    assert get_exact(evaluation)["gap"] == 0
    for spec in (
        build_spec(MACHINE, "policy_evaluation", horizon=4) | reference,
        build_spec(MACHINE, "mc_prediction") | reference,
        build_spec(MACHINE, "q_learning") | {"start_from": job["id"]},
    ):
        assert "has a horizon" in get_validation_error(api, spec)[1]


def test_long_horizon_on_blackjack_equals_the_undiscounted_solution(api):
    job, stationary_job = (api.run(build_spec("Blackjack-v1", **h)) for h in ({"horizon": 30}, {}))
    assert_close(get_array(api, job)[0], get_array(api, stationary_job))
    assert_close(get_exact(job)["policy_value"], -0.043113)


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [([10, 8, 6], 4 / 2), ([1, -3, -7], 8 / 1), ([0, -1, -5], 5 / 2), ([2, 2, 2], 0)],
)
@pytest.mark.parametrize("hyperparameters", [{}, {"horizon": 4}, {"criterion": "average"}], ids=str)
def test_normalized_gap_of_the_worst_action(api, hyperparameters, rewards, expected):
    is_terminal = not hyperparameters
    rows = [build_transition(0, a, 0, reward, 1, is_terminal) for a, reward in enumerate(rewards)]
    spec = build_spec(build_mdp(rows), "policy_evaluation", **hyperparameters)
    exact = get_exact(api.run(spec | {"policy": {"table": [2]}}))
    assert_close(exact["gap"], (rewards[0] - rewards[2]) * hyperparameters.get("horizon", 1))
    assert_close(exact["normalized_gap"], expected)
