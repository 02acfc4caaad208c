"""The diff of two jobs."""

import numpy as np
import pytest


def solve_bandits(api, rewards):
    """Solve the one-step problem that pays `rewards[state][action]`."""
    rows = [
        {"state": state, "action": action, "next_state": state, "reward": reward, "terminal": True}
        for state, action_rewards in rewards.items()
        for action, reward in action_rewards.items()
    ]
    environment = {"id": "MDP", "transitions": rows}
    return api.run({"environment": environment, "algorithm": "value_iteration"})["id"]


def test_states_and_actions_are_matched_by_label(api):
    job_id = solve_bandits(
        api, {"same": {"a": 1, "b": 0}, "changed": {"a": 2, "b": 3}, "added": {"a": 4}}
    )
    other_id = solve_bandits(
        api, {"removed": {"c": 5}, "changed": {"b": 0, "c": 6}, "same": {"b": 0, "a": 7}}
    )
    keys = ("state", "action", "other_action", "value", "other_value")
    rows = [
        ("changed", "b", "c", 3, 6),
        ("added", "a", None, 4, None),
        ("removed", None, "c", None, 5),
    ]
    assert api.get_json(f"/v1/jobs/{job_id}/diff", other=other_id) == {
        "changed_count": 3,
        "items": [dict(zip(keys, row, strict=True)) for row in rows],
        "next": None,
    }
    assert api.get_json(f"/v1/jobs/{job_id}/diff", other=job_id)["changed_count"] == 0


def test_vector_states_are_matched_by_label(api):
    job_id = solve_bandits(api, {(1, "rain"): {"a": 1}, (2, "sun"): {"a": 1, "b": 2}})
    other_id = solve_bandits(api, {(2, "sun"): {"a": 3}, (1, "rain"): {"a": 1}})
    [item] = api.get_json(f"/v1/jobs/{job_id}/diff", other=other_id)["items"]
    assert (item["state"], item["action"], item["other_action"]) == ([2, "sun"], "b", "a")


def test_pages_cover_a_table_of_several_chunks(api):
    environment = {"id": "CartPole-v1", "discretize": {"bins": 22}}
    spec = {"environment": environment, "algorithm": "q_learning", "record": "none"}
    job, other = (
        api.client.run_job(spec, hyperparameters={"steps": 3000}, seed=seed) for seed in (0, 1)
    )
    policy, other_policy = (
        np.nan_to_num(each.get_table("policy"), nan=-1) for each in (job, other)
    )
    expected_states = np.argwhere(policy != other_policy).tolist()
    items = api.transport.iter_items(f"/v1/jobs/{job.id}/diff", other=other.id, limit=97)
    assert [item["state"] for item in items] == expected_states
    assert job.get_diff(other).changed_count == len(expected_states) > 97


def test_jobs_without_policies_are_compared_by_value(api):
    spec = {"algorithm": "mc_prediction"}
    job, other = (
        api.client.run_job(
            spec, trajectories=[[{"state": "A", "reward": reward}, {"state": "B", "reward": 1}]]
        )
        for reward in (2, 5)
    )
    assert job.get_diff(other).items == [
        {"state": "A", "action": None, "other_action": None, "value": 3, "other_value": 6}
    ]


@pytest.mark.parametrize("other", [None, "@missing", "FrozenLake8x8-v1"])
def test_missing_or_incomparable_job_is_rejected(api, other):
    spec = {"environment": "FrozenLake-v1", "algorithm": "value_iteration"}
    if other == "FrozenLake8x8-v1":
        other = api.run(spec | {"environment": other})["id"]
    response = api.get(f"/v1/jobs/{api.run(spec)['id']}/diff", params={"other": other})
    assert response.status_code == 422
    assert response.json()["errors"][0]["pointer"] == "/other"
