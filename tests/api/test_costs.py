"""A job on costs equals the job on the negated rewards, negated."""

import numpy as np
import pytest

from service.spec.algorithms import ALGORITHMS
from tests.support.problems import build_spec, get_array

SIGNED_TABLES = ("q", "values", "returns", "gain")
SIGNED_HYPERPARAMETERS = ("initial_q", "initial_value", "truncation_penalty")
SIGNS = {"reward": 1, "cost": -1}


def build_random_mdp(key):
    """Return the same MDP with its rewards under `key`, "reward" or "cost"."""
    rng = np.random.default_rng(0)
    rows = [
        {
            "state": state,
            "action": action,
            "next_state": next_state,
            "probability": probability,
            key: SIGNS[key] * rng.normal(),
        }
        for state in range(4)
        for action in ("a", "b")
        for next_state, probability in enumerate(rng.dirichlet([1] * 5).tolist())
    ]
    return {"id": "MDP", "transitions": rows}


def build_job_spec(key, algorithm):
    defaults = ALGORITHMS[algorithm].defaults
    hyperparameters = {
        name: SIGNS[key] * 2.5 for name in SIGNED_HYPERPARAMETERS if name in defaults
    }
    environment = build_random_mdp(key)
    if "steps" in defaults:
        environment["max_episode_steps"] = 6
        hyperparameters["steps"] = 300
    return build_spec(environment, algorithm, gamma=0.9, **hyperparameters)


def assert_negated(api, cost_job, reward_job):
    cost_result, reward_result = cost_job["result"], reward_job["result"]
    for name in reward_result["tables"]:
        sign = -1 if name in SIGNED_TABLES else 1
        np.testing.assert_array_equal(
            get_array(api, cost_job, name), sign * get_array(api, reward_job, name), name
        )
    for name, value in reward_result.get("exact", {}).items():
        is_signed = name in ("optimal_value", "policy_value") and value is not None
        assert cost_result["exact"][name] == (-value if is_signed else value)
    if not reward_result["episodes"]:
        return
    assert cost_result["mean_reward_last_100"] == -reward_result["mean_reward_last_100"]
    cost_episode, reward_episode = (api.get_episode(job, 0) for job in (cost_job, reward_job))
    assert cost_episode["total_reward"] == -reward_episode["total_reward"]
    assert [step["reward"] for step in cost_episode["steps"]] == [
        -step["reward"] for step in reward_episode["steps"]
    ]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_job_and_its_warm_start_are_negated(api, algorithm):
    specs = [build_job_spec(key, algorithm) for key in ("cost", "reward")]
    jobs = [api.run(spec) for spec in specs]
    assert_negated(api, *jobs)
    resumed_jobs = [
        api.run(spec | {"start_from": job["id"]}) for spec, job in zip(specs, jobs, strict=True)
    ]
    assert_negated(api, *resumed_jobs)


@pytest.mark.parametrize("source_algorithm", ["value_iteration", "td_prediction"])
@pytest.mark.parametrize("options", [{}, {"temperature": 0.5}], ids=str)
def test_policy_from_a_job_prefers_low_costs(api, source_algorithm, options):
    jobs = []
    for key in ("cost", "reward"):
        policy = {"job": api.run(build_job_spec(key, source_algorithm))["id"]} | options
        jobs.append(api.run(build_job_spec(key, "policy_evaluation") | {"policy": policy}))
    assert_negated(api, *jobs)


def test_snapshots_are_costs(api):
    cost_grid, reward_grid = (
        api.get_json(f"/v1/jobs/{job['id']}/tables/q", snapshot=1)["grid"]
        for job in [
            api.run(build_job_spec(key, "q_learning") | {"snapshots": 3})
            for key in ("cost", "reward")
        ]
    )
    np.testing.assert_array_equal(np.array(cost_grid, float), -np.array(reward_grid, float))


@pytest.mark.parametrize("algorithm", ["mc_prediction", "value_iteration"])
def test_log_of_costs_is_negated(api, algorithm):
    rewards = np.random.default_rng(0).normal(size=200).tolist()
    jobs = []
    for key in ("cost", "reward"):
        lines = [f"episode,state,action,{key}"] + [
            f"{index // 2},s{index % 2},a{index % 3},{SIGNS[key] * (reward + index % 3)}"
            for index, reward in enumerate(rewards)
        ]
        dataset_id = api.post("/v1/datasets", content="\n".join(lines)).json()["id"]
        spec = {"algorithm": algorithm, "trajectories": {"dataset": dataset_id}, "seed": 1}
        jobs.append(api.run(spec))
    assert_negated(api, *jobs)
    if algorithm == "value_iteration":
        cost_estimate, reward_estimate = (job["result"]["estimate"] for job in jobs)
        assert cost_estimate["improvement"] == reward_estimate["improvement"]
        for name in ("policy_value", "behavior_value"):
            mean, low, high = (reward_estimate[name][key] for key in ("mean", "low", "high"))
            assert cost_estimate[name] == {"mean": -mean, "low": -high, "high": -low}


def test_lookup_recommends_the_cheapest_action(api):
    job = api.run(build_spec({"id": "MDP", "P": [[[1]], [[1]]], "C": [[3, 1]]}, gamma=0.5))
    lookup = api.get_json(f"/v1/jobs/{job['id']}/lookup", state=0)
    assert lookup["q"] == pytest.approx([4, 2])
    assert (lookup["action"], lookup["best_actions"]) == (1, [1])


def test_terminal_values_are_costs_and_apply_to_absorbing_states(api):
    environment = {"id": "MDP", "P": [[[0, 1], [0, 1]]], "C": [1, 0], "start": 0}
    job = api.run(build_spec(environment, horizon=2, terminal_values=[0, 10]))
    assert api.get_grid(job, "values") == [[11, 10], [11, 10]]
    assert job["result"]["exact"]["optimal_value"] == 11
