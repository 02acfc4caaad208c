"""`result.evaluation`, compared with rollouts in Gymnasium."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

from service.runner import evaluation
from tests.support.in_process import resolve_spec, run_job


def build_spec(environment, algorithm="q_learning", steps=100_000):
    spec = {"environment": environment, "algorithm": algorithm, "seed": 4}
    return spec | {"hyperparameters": {"steps": steps}}


def test_evaluation_is_the_interval_of_fresh_gymnasium_episodes():
    spec = build_spec({"id": "CartPole-v1", "max_episode_steps": 60}, steps=3000)
    job, space = run_job(spec), resolve_spec(spec).source.space
    policy = np.nan_to_num(job.arrays["policy"]).astype(int)
    env, totals = gymnasium.make("CartPole-v1", max_episode_steps=60), np.zeros(100)
    seed = int(np.random.SeedSequence(spec["seed"]).generate_state(1)[0])
    for episode in range(len(totals)):
        observation, done = env.reset(seed=None if episode else seed)[0], False
        while not done:
            action = policy[space.discretize(observation.tolist())]
            observation, reward, terminated, truncated, _ = env.step(action)
            totals[episode], done = totals[episode] + reward, terminated or truncated
    low, high = stats.t.interval(0.95, len(totals) - 1, totals.mean(), stats.sem(totals))
    assert job.result["evaluation"] == pytest.approx(
        {"mean": totals.mean(), "low": low, "high": high}
    )
    assert job.result["steps"] == job.arrays["visit_counts"].sum() == 3000


def test_evaluation_is_null_if_no_episode_ends_before_the_timeout(monkeypatch):
    monkeypatch.setattr(evaluation, "MIN_TIMEOUT_SECONDS", 0.0)
    job = run_job(build_spec({"id": "Pendulum-v1", "max_episode_steps": 10**9}, steps=10))
    assert job.result["evaluation"] is None


@pytest.mark.parametrize(
    ("environment", "algorithm"), [("CartPole-v1", "td_prediction"), ("Taxi-v4", "q_learning")]
)
def test_evaluation_requires_a_simulator_and_a_greedy_policy(environment, algorithm):
    assert "evaluation" not in run_job(build_spec(environment, algorithm, steps=100)).result
