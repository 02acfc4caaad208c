"""The model of Taxi with a fickle passenger, compared with Gymnasium."""

from random import Random

import gymnasium
import numpy as np
import pytest

from tests.api.test_models import OutcomeCounter, build_model, get_outcomes
from tests.support.in_process import run_job


def solve_taxi(options, algorithm="value_iteration", **hyperparameters):
    environment = {"id": "Taxi-v4", "fickle_passenger": True} | options
    spec = {"environment": environment, "algorithm": algorithm, "seed": 0}
    return run_job(spec | {"hyperparameters": hyperparameters})


@pytest.mark.parametrize(
    "options",
    [{}, {"fickle_probability": 1}, {"is_rainy": True, "fickle_probability": 0.6}],
    ids=str,
)
def test_gymnasium_steps_follow_the_model(options):
    policy = np.nan_to_num(solve_taxi(options).arrays["policy"]).astype(int)
    options = options | {"fickle_passenger": True}
    model, env = build_model("Taxi-v4", options), gymnasium.make("Taxi-v4", **options)
    # The groups are the destinations relative to the current one.
    counter = OutcomeCounter(lambda outcome: (model.observed[outcome[0]] - observation) % 4)
    rng, hidden_step_count = Random(0), 0
    state = observation = env.reset(seed=0)[0]
    for _ in range(6000):
        action = rng.randrange(6) if rng.random() < 0.3 else policy[observation]
        next_observation, reward, terminated, truncated, _ = env.step(action)
        outcomes = get_outcomes(model, state, action)
        [state] = {item[0] for item in outcomes if model.observed[item[0]] == next_observation}
        counter.add_outcome(None, (state, reward, terminated), outcomes)
        observation, hidden_step_count = next_observation, hidden_step_count + (state >= 500)
        if terminated or truncated:
            state = observation = env.reset()[0]
    counter.assert_expected_counts()
    assert hidden_step_count > 100


@pytest.mark.parametrize("algorithm", ["value_iteration", "policy_iteration"])
@pytest.mark.parametrize(("is_rainy", "optimum"), [(False, 6.818138), (True, 2.901802)])
def test_optimal_value_equals_that_of_the_augmented_table(algorithm, is_rainy, optimum):
    job = solve_taxi({"is_rainy": is_rainy}, algorithm)
    assert job.result["exact"]["optimal_value"] == pytest.approx(optimum, abs=1e-6)
    assert job.arrays["q"].shape == (500, 6)


def test_q_learning_is_scored_exactly():
    job = solve_taxi({}, "q_learning")
    assert 0 <= job.result["exact"]["gap"] < 0.05
    assert "evaluation" not in job.result
