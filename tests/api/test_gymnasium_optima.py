"""The optimal values of Gymnasium's environments."""

from functools import cache

import gymnasium
import numpy as np
import pytest

from tests.support.problems import (
    OPTIMIZERS,
    assert_close,
    build_mdp,
    build_spec,
    build_transition,
    get_array,
    get_exact,
)

RAINY_TAXI = {"id": "Taxi-v4", "is_rainy": True}


@pytest.mark.parametrize("planner", OPTIMIZERS)
@pytest.mark.parametrize(
    ("environment", "gamma", "optimum"),
    [
        ({"id": "FrozenLake-v1", "is_slippery": False}, 0.99, 0.950990),
        ("FrozenLake-v1", 0.99, 0.542026),
        ({"id": "FrozenLake8x8-v1", "is_slippery": False}, 0.99, 0.877521),
        ("FrozenLake8x8-v1", 0.99, 0.414640),
        ("CliffWalking-v1", 0.99, -12.247898),
        ("CliffWalkingSlippery-v1", 0.99, -46.352672),
        ("Taxi-v4", 0.99, 6.327464),
        (RAINY_TAXI, 0.99, 2.247629),
        ("FrozenLake-v1", 1, 14 / 17),
        ("CliffWalking-v1", 1, -13),
        ("CliffWalkingSlippery-v1", 1, -64.709176),
        ("Taxi-v4", 1, 7.93),
        (RAINY_TAXI, 1, 3.954575),
        ("Blackjack-v1", 1, -0.043113),
        ({"id": "Blackjack-v1", "natural": True}, 1, -0.043113),
        ({"id": "Blackjack-v1", "sab": False}, 1, -0.046556),
        ({"id": "Blackjack-v1", "sab": False, "natural": True}, 1, -0.025729),
    ],
    ids=str,
)
def test_optimal_start_value(api, planner, environment, gamma, optimum):
    job = api.run(build_spec(environment, planner, gamma=gamma))
    expected = {"optimal_value": optimum, "policy_value": optimum, "gap": 0, "max_value_error": 0}
    assert {name: get_exact(job)[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    name = environment if isinstance(environment, str) else environment["id"]
    if name != "Blackjack-v1":
        start = gymnasium.make(name).unwrapped.initial_state_distrib
        assert_close(start[start > 0] @ get_array(api, job).ravel()[start > 0], optimum, 1.5e-6)


def test_soft_21_value_averages_naturals_and_drawn_hands(api):
    values_against_ten = get_array(api, api.run(build_spec("Blackjack-v1")))[21, 10]
    assert_close(values_against_ten[0], 0.8886, 5e-5)
    assert 0.8886 + 0.02 < values_against_ten[1] < 0.9231


@cache
def build_fickle_taxi(is_rainy):
    """In states from 500 on, the taxi has not yet moved with the passenger aboard."""
    taxi, rows = gymnasium.make("Taxi-v4", is_rainy=is_rainy).unwrapped, []
    for state, actions in taxi.P.items():
        *position, passenger, destination = taxi.decode(state)
        for action, outcomes in actions.items():
            for probability, next_state, reward, terminated in outcomes:
                rows.append(
                    build_transition(state, action, next_state, reward, probability, terminated)
                )
                if passenger == 4 and [*taxi.decode(next_state)][:2] != position:
                    destination_weights = {d: 0.7 if d == destination else 0.1 for d in range(4)}
                    successors = {
                        next_state - destination + d: weight
                        for d, weight in destination_weights.items()
                    }
                else:
                    successors = {500 + next_state: 1}
                rows += [
                    build_transition(
                        500 + state, action, successor, reward, probability * weight, terminated
                    )
                    for successor, weight in successors.items()
                ]
    starts = np.flatnonzero(taxi.initial_state_distrib)
    return build_mdp(rows, start={str(500 + state): 1 / 300 for state in starts})


@pytest.mark.parametrize("planner", OPTIMIZERS)
@pytest.mark.parametrize(("is_rainy", "optimum"), [(False, 6.818138), (True, 2.901802)])
def test_fickle_taxi_optimum_on_augmented_states(api, planner, is_rainy, optimum):
    job = api.run(build_spec(build_fickle_taxi(is_rainy), planner))
    assert_close(get_exact(job)["optimal_value"], optimum)


@pytest.mark.parametrize(
    ("environment", "success_rate"),
    [
        ({"id": "FrozenLake-v1"}, 0.740165),
        ({"id": "FrozenLake8x8-v1"}, 0.862955),
        ({"id": "FrozenLake-v1", "map_name": "8x8"}, 0.631738),
    ],
    ids=str,
)
def test_optimal_policy_success_rate_within_step_limit(api, environment, success_rate):
    policy = {"job": api.run(build_spec(environment))["id"]}
    spec = build_spec(environment, "mc_prediction", episodes=40_000) | {"policy": policy}
    job = api.run(spec | {"record": "none"})
    curve = api.get_json(f"/v1/jobs/{job['id']}/curve", window=40_000)
    assert_close(curve["mean_reward"][-1], success_rate, 0.01)
