"""Lookups and aliases."""

import uuid

import pytest

from tests.support.service import Client, load_example

SMALL_MAZE = {
    "environment": {"id": "Maze-v0", "layout": ["G.", ".S"]},
    "algorithm": "value_iteration",
}


def lookup_state(api, job, state):
    return api.get_json(f"/v1/jobs/{job['id']}/lookup", state=state)


def test_lookup_lists_all_tied_actions(api):
    job = api.run(SMALL_MAZE)
    expected = {
        "state": [1, 1],
        "value": 23,
        "q": [23, 22, 23, 22],
        "action": 0,
        "action_name": "up",
        "best_actions": [0, 2],
    }
    assert [lookup_state(api, job, state) for state in ("1,1", "(1, 1)", "[1,1]", "3")] == [
        expected
    ] * 4
    assert lookup_state(api, job, "1.0,1.") == expected
    assert lookup_state(api, job, "0,0") == {
        "state": [0, 0],
        "value": None,
        "q": [None] * 4,
        "action": None,
        "action_name": None,
        "best_actions": [],
    }


@pytest.mark.parametrize(
    "state", ["2,0", "-1,0", "4", "1,1,1", "a,b", "0.5,1", "true,1", "{}", "nan,1", "1e300,1"]
)
def test_lookup_rejects_state_outside_grid(api, state):
    response = api.get(f"/v1/jobs/{api.run(SMALL_MAZE)['id']}/lookup", params={"state": state})
    assert (response.status_code, response.json()["errors"][0]["pointer"]) == (422, "/state")


def test_lookup_uses_user_defined_labels(api):
    rows = [
        {"state": 10, "action": order, "next_state": "a,b", "reward": -order} for order in (5, 20)
    ]
    rows.append({"state": "a,b", "action": 20, "next_state": "007", "reward": 100})
    job = api.run(
        {"environment": {"id": "MDP", "transitions": rows}, "algorithm": "value_iteration"}
    )
    assert lookup_state(api, job, "10") == {
        "state": 10,
        "value": 94,
        "q": [94, 79],
        "action": 5,
        "action_name": 5,
        "best_actions": [5],
    }
    assert lookup_state(api, job, "a,b")["q"] == [None, 100]
    assert lookup_state(api, job, "007")["state"] == "007"


def test_prediction_lookup_has_value_and_no_action(api):
    item = lookup_state(api, api.run(load_example("maze-routes")), "7,7")
    assert (item["value"], item["q"], item["action"], item["best_actions"]) == (
        0.5,
        None,
        None,
        [],
    )


def test_batch_lookup_accepts_gymnasium_observations(api):
    blackjack = api.run(load_example("blackjack"))
    body = {"states": [[20, 10, 0], [12, 2, False], [18, 9, True]]}
    items = api.post(f"/v1/jobs/{blackjack['id']}/lookup", json=body).json()["items"]
    assert [item["action_name"] for item in items] == ["stick", "hit", "hit"]
    rejection = api.post(
        f"/v1/jobs/{blackjack['id']}/lookup", json={"states": [[20, 10, 0], [40, 1, 0]]}
    )
    assert rejection.json()["errors"][0]["pointer"] == "/states/1"

    taxi = api.run({"environment": "Taxi-v4", "algorithm": "value_iteration"})
    assert (
        lookup_state(api, taxi, "16")
        == lookup_state(api, taxi, "0,0,aboard,R")
        == lookup_state(api, taxi, "0,0,4,0")
    )
    assert lookup_state(api, taxi, "16")["action_name"] == "dropoff"


def test_observations_are_discretized(api):
    pendulum = {"id": "Pendulum-v1", "discretize": {"bins": 4}}
    job = api.run({"environment": pendulum, "algorithm": "sarsa", "hyperparameters": {"steps": 10}})
    # Cosine -0.6 and sine 0.8 are in the last angle bin; a speed of -100 is in the first bin.
    body = {"states": [[-0.6, 0.8, -100.0], [1, 0, 5], [1, 2]]}
    items = api.post(f"/v1/jobs/{job['id']}/lookup", json=body).json()["items"]
    assert [item["state"] for item in items] == [[3, 0], [2, 3], [1, 2]]


def test_integer_observation_is_distinguished_from_bin_indices(api):
    car = {"id": "MountainCar-v0", "discretize": {"bins": [6, 3]}}
    job = api.run({"environment": car, "algorithm": "sarsa", "hyperparameters": {"steps": 10}})
    path = f"/v1/jobs/{job['id']}/lookup"
    assert api.get_json(path, state="0,1")["state"] == [0, 1]
    assert api.get_json(path, observation="1,0")["state"] == [5, 1]
    assert api.get_json(path, state="+.1,0.")["state"] == [4, 1]
    assert "decimal point" in api.get(path, params={"state": "-1,0"}).json()["detail"]
    assert api.get(path).status_code == 422


def test_alias_move_is_atomic_across_processes(each_database_api):
    name = f"prod-{uuid.uuid4().hex}"
    high_reward_spec = SMALL_MAZE | {"environment": SMALL_MAZE["environment"] | {"tar_r": 100}}
    jobs = {23: each_database_api.run(SMALL_MAZE), 99: each_database_api.run(high_reward_spec)}
    for value in [23, 99] * 4:
        response = each_database_api.put(f"/v1/aliases/{name}", json={"job": jobs[value]["id"]})
        assert response.json() == {"name": name, "job": jobs[value]["id"]}
        for _ in range(4):
            with Client(each_database_api.base_url) as new_client:
                assert (
                    new_client.get_json(f"/v1/jobs/@{name}/lookup", state="1,1")["value"] == value
                )
                assert new_client.get_json(f"/v1/jobs/@{name}/tables/values")["grid"][1][1] == value

    evaluation = each_database_api.run(
        SMALL_MAZE | {"algorithm": "policy_evaluation", "policy": {"job": f"@{name}"}}
    )
    assert evaluation["spec"]["policy"] == {"job": jobs[99]["id"]}
    assert {"name": name, "job": jobs[99]["id"]} in each_database_api.get_json("/v1/aliases")[
        "items"
    ]
    job_paths = [f"/v1/jobs/{job['id']}" for job in jobs.values()]
    # The alias references its current job, and the previous one for a rollback.
    assert [each_database_api.delete(path).status_code for path in job_paths] == [409, 409]
    assert each_database_api.delete(f"/v1/aliases/{name}").status_code == 204
    assert each_database_api.get(f"/v1/jobs/@{name}/tables/values").status_code == 404
    assert [each_database_api.delete(path).status_code for path in job_paths] == [204, 204]


def test_alias_requires_succeeded_job(api):
    positive_cycle = {
        "id": "MDP",
        "transitions": [{"state": 0, "action": 0, "next_state": 0, "reward": 1}],
    }
    failed = api.wait_for_completion(
        api.submit(SMALL_MAZE | {"environment": positive_cycle, "hyperparameters": {"gamma": 1}})
    )
    assert api.put("/v1/aliases/broken", json={"job": failed["id"]}).status_code == 409
    assert api.put("/v1/aliases/broken", json={"job": "nothing"}).status_code == 422
    assert api.put("/v1/aliases/a b", json={"job": api.run(SMALL_MAZE)["id"]}).status_code == 422
