"""`policy` and `start_from` in all their forms, and `result.exact`."""

import numpy as np
import pytest

from tests.support.problems import (
    LEARNERS,
    OPTIMIZERS,
    assert_close,
    build_mdp,
    build_spec,
    build_transition,
    get_array,
    get_by_state,
    get_exact,
    get_validation_error,
)
from tests.support.service import Service

# The first choice pays 1 or 3. The second, where "walk" is illegal, pays 10 or 20.
TWO_STEP_MDP = build_mdp(
    [
        build_transition("gate", "walk", "hall", 1),
        build_transition("gate", "run", "hall", 3),
        build_transition("hall", "run", "out", 10),
        build_transition("hall", "jump", "out", 20),
    ],
    start="gate",
)
EXACT_METRICS = "optimal_value", "policy_value", "gap", "max_value_error"
EVALUATORS = {
    "policy_evaluation": ({}, 1e-6),
    "mc_prediction": ({"episodes": 50_000}, 0.1),
    "td_prediction": ({"episodes": 50_000}, 0.5),
}


def build_evaluation_spec(
    policy, environment=TWO_STEP_MDP, algorithm="policy_evaluation", **budget
):
    return build_spec(environment, algorithm, gamma=1, **budget) | {"policy": policy}


def assert_policy_values(api, policy, run, jump):
    """Assert that every evaluator finds the values for the probabilities `run` and `jump`."""
    hall = 10 + 10 * jump
    gate = 1 + 2 * run + hall
    for algorithm, (budget, tolerance) in EVALUATORS.items():
        job = api.run(build_evaluation_spec(policy, TWO_STEP_MDP, algorithm, **budget))
        values = get_array(api, job)
        assert_close(values, [gate, hall, None], tolerance)
        error = np.abs(values[:2] - [gate, hall]).max()
        exact = get_exact(job)
        assert [exact[name] for name in EXACT_METRICS] == pytest.approx(
            [23, gate, 23 - gate, error], abs=1e-8
        )
        assert api.get_grids(api.run(job["spec"])) == api.get_grids(job)


@pytest.mark.parametrize(
    ("policy", "run", "jump"),
    [
        (None, 0.5, 0.5),
        ("random", 0.5, 0.5),
        ({"table": ["walk", "jump", None]}, 0, 1),
        ({"table": [1, 1.0, 0]}, 1, 0),
        ({"table": [None, "run", None]}, 0.5, 0),
        ({"table": [[0.75, 0.25, 0], [None, 0.1, 0.9], None]}, 0.25, 0.9),
    ],
    ids=str,
)
def test_evaluators_agree_on_table_policies(api, policy, run, jump):
    assert_policy_values(api, policy, run, jump)


@pytest.mark.parametrize(
    ("algorithm", "budget"),
    [
        ("value_iteration", {}),
        ("policy_evaluation", {}),
        ("q_learning", {"episodes": 500, "alpha": 1}),
        ("mc_prediction", {"episodes": 100}),
    ],
)
@pytest.mark.parametrize(
    ("stochasticity", "run", "jump"),
    [
        ({}, 1, 1),
        ({"epsilon": 0.2}, 0.9, 0.9),
        ({"temperature": 4}, 1 / (1 + np.exp(-2 / 4)), 1 / (1 + np.exp(-10 / 4))),
        ({"temperature": 1e-100}, 1, 1),
    ],
    ids=["greedy", "epsilon", "softmax", "softmax_limit"],
)
def test_evaluators_agree_on_job_policies(api, algorithm, budget, stochasticity, run, jump):
    source = api.run(build_spec(TWO_STEP_MDP, algorithm, gamma=1, **budget))
    assert_policy_values(api, {"job": source["id"]} | stochasticity, run, jump)


@pytest.mark.parametrize("environment", ["FrozenLake8x8-v1", "Taxi-v4", "Blackjack-v1", "Maze-v0"])
def test_a_policy_table_can_be_posted_back(api, environment):
    solved = api.run(build_spec(environment, gamma=1))
    job = api.run(build_evaluation_spec({"table": api.get_grid(solved, "policy")}, environment))
    assert_close(get_array(api, job), get_array(api, solved))


@pytest.mark.parametrize("reg_r", [-1, 0])
def test_one_step_lookahead_on_random_policy_values_reaches_the_goal(api, reg_r):
    maze = {"id": "Maze-v0", "reg_r": reg_r}
    random_policy_job = api.run(build_spec(maze, "mc_prediction", episodes=3000))
    job = api.run(build_evaluation_spec({"job": random_policy_job["id"]}, maze))
    assert get_exact(job)["policy_value"] >= 24 + 21 * reg_r


@pytest.mark.parametrize(
    ("policy", "pointer_suffix", "expected_text"),
    [
        ("greedy", "", '"random"'),
        ({}, "", "either"),
        ({"table": [0, 1, None], "epsilon": 0.1}, "", "job"),
        ({"table": [0, 1]}, "/table", "length 3"),
        ({"table": ["wlak", 1, None]}, "/table/0", '"walk"'),
        ({"table": [3, 1, None]}, "/table/0", "from 0 to 2"),
        ({"table": [{"walk": 1}, 1, None]}, "/table/0", "probability of each action"),
        ({"table": [0, "walk", None]}, "/table/1", '"walk" is illegal'),
        ({"table": [[1, 0, 0], [0, 0.5, 0.4], None]}, "/table/1", "0.9"),
        ({"table": [[1, 0, 0], [0, 1], None]}, "/table/1", "length 3"),
        ({"job": "nowhere"}, "/job", "nowhere"),
    ],
    ids=str,
)
def test_invalid_policy_is_rejected(api, policy, pointer_suffix, expected_text):
    pointer, detail = get_validation_error(api, build_evaluation_spec(policy))
    assert pointer == f"/policy{pointer_suffix}"
    assert expected_text in detail


def test_job_with_different_states_or_actions_is_rejected(api):
    maze = api.run(build_spec("Maze-v0"))["id"]
    assert "different states" in get_validation_error(api, build_evaluation_spec({"job": maze}))[1]
    assert (
        "different actions"
        in get_validation_error(api, build_evaluation_spec({"job": maze}, "FrozenLake8x8-v1"))[1]
    )
    assert (
        get_validation_error(api, build_spec(TWO_STEP_MDP, "sarsa") | {"start_from": maze})[0]
        == "/start_from"
    )


def test_lookahead_policy_is_rejected_for_a_simulator(api):
    values = api.run(build_spec("CartPole-v1", "td_prediction", episodes=3))
    spec = build_evaluation_spec({"job": values["id"]}, "CartPole-v1", "td_prediction")
    assert "q table" in get_validation_error(api, spec)[1]


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_learner_warm_starts_from_a_planner(api, algorithm):
    solved = api.run(build_spec("Taxi-v4"))
    spec = build_spec("Taxi-v4", algorithm, episodes=20, epsilon=0, alpha=0.5)
    job = api.run(spec | {"start_from": solved["id"]})
    assert_close(get_array(api, job, "q"), get_array(api, solved, "q"), 1e-5)
    assert get_exact(job)["gap"] == 0


@pytest.mark.parametrize("algorithm", [*LEARNERS, "mc_prediction", "td_prediction"])
def test_counts_add_up_over_continued_jobs(api, algorithm):
    first = api.run(build_spec(TWO_STEP_MDP, algorithm, episodes=30))
    second = api.run(build_spec(TWO_STEP_MDP, algorithm, episodes=12) | {"start_from": first["id"]})
    assert api.get_grid(second, "counts") == [42, 42, 0]


def test_td_warm_starts_from_exact_values(api):
    solved = api.run(build_spec("Maze-v0"))
    spec = build_spec("Maze-v0", "td_prediction", episodes=3) | {"policy": {"job": solved["id"]}}
    job = api.run(spec | {"start_from": solved["id"]})
    assert_close(get_array(api, job), get_array(api, solved))


@pytest.mark.parametrize("planner", [*OPTIMIZERS, "policy_evaluation"])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_planner_result_is_independent_of_the_warm_start(api, planner, gamma):
    source = api.run(build_spec("FrozenLake-v1", "q_learning", episodes=5, initial_q=1e6))
    spec = build_spec("FrozenLake-v1", planner, gamma=gamma)
    continued = api.run(spec | {"start_from": source["id"]})
    assert_close(get_array(api, continued), get_array(api, api.run(spec)), 2e-6)


def test_incompatible_warm_start_is_rejected(api):
    monte_carlo_id = api.run(build_spec(TWO_STEP_MDP, "mc_prediction", episodes=5, gamma=1))["id"]
    solved = api.run(build_spec(TWO_STEP_MDP))["id"]
    for spec, source_id, expected_text in [
        (build_spec(TWO_STEP_MDP, "mc_prediction", gamma=0.5), monte_carlo_id, "gamma 1"),
        (
            build_spec(TWO_STEP_MDP, "mc_prediction", gamma=1, visit="first"),
            monte_carlo_id,
            "visit every",
        ),
        (build_spec(TWO_STEP_MDP, "mc_prediction"), solved, "sums of returns"),
        (build_spec(TWO_STEP_MDP, "sarsa"), monte_carlo_id, "q table"),
    ]:
        assert expected_text in get_validation_error(api, spec | {"start_from": source_id})[1]


def test_action_sequences_have_no_policy_value(api):
    job = api.run(
        build_spec(TWO_STEP_MDP, "mc_prediction", gamma=1) | {"trajectories": [["run", "run"]]}
    )
    assert get_by_state(api, job) == {"gate": 13, "hall": 10, "out": None}
    assert [get_exact(job)[name] for name in EXACT_METRICS] == [23, None, None, None]
    assert "no known policy" in get_exact(job)["note"]


def test_improper_policy_has_no_policy_value(api):
    spec = build_evaluation_spec(
        {"table": [[0] * 12] * 4}, "CliffWalking-v1", "td_prediction", episodes=1
    )
    exact = get_exact(api.run(spec))
    assert (exact["optimal_value"], exact["policy_value"], exact["gap"]) == (-13, None, None)
    assert "this job's policy is unbounded" in exact["note"]


def test_an_unbounded_optimum_does_not_fail_the_job(api):
    positive_cycle_mdp = build_mdp(
        [build_transition(0, "stay", 0, 1), build_transition(0, "leave", 1)]
    )
    exact = get_exact(api.run(build_evaluation_spec("random", positive_cycle_mdp)))
    assert (exact["optimal_value"], exact["policy_value"], exact["gap"]) == (None, 1, None)
    assert "optimal policy is unbounded" in exact["note"]


def test_model_above_the_scoring_limit_has_a_note(sqlite_url):
    with Service(sqlite_url, workers=1, max_exact_outcomes=100) as service:
        exact = get_exact(service.api.run(build_spec("Maze-v0", "q_learning", steps=10)))
    assert "VALUEGRID_MAX_EXACT_OUTCOMES" in exact.pop("note")
    assert set(exact.values()) == {None}
