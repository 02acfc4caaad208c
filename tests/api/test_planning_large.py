"""Problems too large for the service's dense solver, checked against a dense reference."""

from random import Random

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from tests.support.problems import (
    OPTIMIZERS,
    PLANNERS,
    assert_close,
    build_mdp,
    build_spec,
    build_transition,
    get_array,
    get_exact,
    get_job_error,
)


def build_random_graph(n_states, termination_probability, max_distance=None):
    """Two actions with three outcomes each, anywhere or within `max_distance` on a ring."""
    rng, rows, radius = Random(n_states), [], max_distance or n_states
    for state in range(n_states):
        for action in range(2):
            for _ in range(3):
                next_state = (state + rng.randint(-radius, radius)) % n_states
                rows.append(
                    build_transition(
                        state, action, next_state, -rng.random(), (1 - termination_probability) / 3
                    )
                )
            rows.append(
                build_transition(state, action, state, 1, termination_probability, terminal=True)
            )
    return rows


def build_corridor(length):
    return [
        build_transition(s, a, s + 1 if a else max(s - 1, 0), -1)
        for s in range(length)
        for a in (0, 1)
    ]


def build_dense_arrays(rows, shape):
    probabilities, rewards = np.zeros((*shape, shape[0])), np.zeros(shape)
    for row in rows:
        pair = row["state"], row["action"]
        rewards[pair] += row["probability"] * row["reward"]
        probabilities[*pair, row["next_state"]] += row["probability"] * (not row["terminal"])
    return probabilities, rewards


def assert_matches_dense_solution(api, job, rows):
    """Assert that the values are those of the policy, and that no action improves on them."""
    gamma, q = job["spec"]["hyperparameters"]["gamma"], get_array(api, job, "q")
    q = q.reshape(-1, q.shape[-1])
    probabilities, rewards = build_dense_arrays(rows, q.shape)
    is_optimizer, has_actions = "policy" in job["result"]["tables"], ~np.isnan(q[:, 0])
    policy = np.full(q.shape, 1 / q.shape[1])
    if is_optimizer:
        policy = get_array(api, job, "policy").reshape(-1, 1) == np.arange(q.shape[1])
    system = np.eye(len(q)) - gamma * np.einsum("sa,sat->st", policy, probabilities)
    policy_values = np.linalg.solve(system, (policy * rewards).sum(axis=1))
    expected_q = rewards + gamma * probabilities @ policy_values
    assert_close(get_array(api, job).ravel()[has_actions], policy_values[has_actions])
    assert_close(q[has_actions], expected_q[has_actions])
    if is_optimizer:
        assert_close(expected_q.max(axis=1), policy_values, 1e-7)
        assert get_exact(job)["gap"] < 1e-6


GRAPHS = {
    "random": build_random_graph(400, 0.001),
    "ring": build_random_graph(600, 0.001, max_distance=2),
    "corridor": build_corridor(200),
}


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("gamma", [0.9, 0.9999, 1])
@pytest.mark.parametrize("graph", GRAPHS)
def test_hundreds_of_states(api, graph, gamma, planner):
    assert_matches_dense_solution(
        api, api.run(build_spec(build_mdp(GRAPHS[graph]), planner, gamma=gamma)), GRAPHS[graph]
    )


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("gamma", [0.99, 1])
def test_random_slippery_lake(api, gamma, planner):
    desc = generate_random_map(24, 0.88, seed=3)
    rows = [
        build_transition(state, action, next_state, reward, probability, terminated)
        for state, actions in gymnasium.make("FrozenLake-v1", desc=desc).unwrapped.P.items()
        for action, outcomes in actions.items()
        for probability, next_state, reward, terminated in outcomes
    ]
    job = api.run(build_spec({"id": "FrozenLake-v1", "desc": desc}, planner, gamma=gamma))
    assert_matches_dense_solution(api, job, rows)


def test_random_walk_on_long_corridor(api):
    length = 5000
    job = api.run(build_spec(build_mdp(build_corridor(length)), "policy_evaluation", gamma=1))
    states = np.arange(length)
    assert_close(get_array(api, job)[:-1], states * (states + 1) - length * (length + 1))


def test_long_corridor_inside_random_graph(api):
    """The corridor slows Krylov methods, and the random graph fills in an LU factorization."""
    rows = build_random_graph(5000, 0.001)
    rows[0]["next_state"] = 5000
    rows += [build_transition(s, a, (s + 1) % 6000, -1) for s in range(5000, 6000) for a in (0, 1)]
    values = get_array(api, api.run(build_spec(build_mdp(rows), "policy_evaluation", gamma=1)))
    backed_up = np.zeros(6000)
    for row in rows:
        next_value = 0 if row["terminal"] else values[row["next_state"]]
        backed_up[row["state"]] += row["probability"] * (row["reward"] + next_value) / 2
    assert_close(values, backed_up, 1e-9)


@pytest.mark.parametrize("planner", OPTIMIZERS)
@pytest.mark.parametrize("bonus", [998, 999, 999.001])
def test_long_cycle_is_unbounded_only_if_positive(api, planner, bonus):
    rows = [build_transition(s, "on", (s + 1) % 1000, -1 if s else bonus) for s in range(1000)]
    spec = build_spec(
        build_mdp([*rows, build_transition(500, "off", 1000)], start=0), planner, gamma=1
    )
    if bonus > 999:
        assert get_job_error(api, spec)["code"] == "unbounded"
    else:
        assert_close(get_exact(api.run(spec))["policy_value"], bonus - 499)


@pytest.mark.parametrize("planner", OPTIMIZERS)
@pytest.mark.parametrize(("size", "gamma"), [(24, 0.8), (48, 0.9)])
def test_lake_start_value_far_below_the_tolerance(api, planner, size, gamma):
    lake = {"id": "FrozenLake-v1", "desc": generate_random_map(size, 0.85, seed=1)}
    job = api.run(build_spec(lake, planner, gamma=gamma))
    # With nonnegative rewards, backward induction has a small relative error in every state.
    reference_job = api.run(build_spec(lake, gamma=gamma, horizon=600))
    expected = pytest.approx(get_exact(reference_job)["optimal_value"], rel=1e-4, abs=0)
    assert 0 < get_array(api, job)[0, 0] < 1e-12
    assert get_array(api, job)[0, 0] == expected
    assert get_exact(job)["optimal_value"] == expected
    assert get_exact(job)["policy_value"] <= get_exact(job)["optimal_value"]
    evaluation_spec = build_spec(lake, "policy_evaluation", gamma=gamma)
    evaluation = api.run(evaluation_spec | {"policy": {"job": job["id"]}})
    assert get_array(api, evaluation)[0, 0] == expected
