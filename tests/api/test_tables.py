"""Tables and lookups with vector states, a time axis, costs and snapshots, and large ones."""

import io
import socket
from contextlib import ExitStack

import httpx
import numpy as np
import pytest

from tests.support.service import Client, wait_until

STOCK_ROWS = [
    {"state": [stock, sky], "action": action, "next_state": [stock, sky], "cost": stock * action}
    for stock, sky in [(3, "rain"), (1, "rain"), (1, "sun")]
    for action in (2, 1)
]
STOCK = {
    "environment": {"id": "MDP", "transitions": STOCK_ROWS, "state_axes": ["stock", "sky"]},
    "algorithm": "value_iteration",
    "hyperparameters": {"horizon": 3},
}
LOOP_SIZE, LOOP_HORIZON = 50, 20_000
LONG_LOOP = {
    "environment": {
        "id": "MDP",
        "transitions": [
            {"state": state, "action": action, "next_state": state, "reward": (state + 1) * action}
            for state in range(LOOP_SIZE)
            for action in (1, 2)
        ],
    },
    "algorithm": "value_iteration",
    "hyperparameters": {"horizon": LOOP_HORIZON},
}


def run_job(api, spec):
    return f"/v1/jobs/{api.run(spec)['id']}"


def get_error_pointer(response):
    assert response.status_code == 422, response.text
    return response.json()["errors"][0]["pointer"]


def test_vector_costs_with_horizon_in_tables(api):
    path = run_job(api, STOCK)
    table = api.get_json(f"{path}/tables/values")
    assert [axis["name"] for axis in table["axes"]] == ["time", "stock", "sky"]
    assert table["grid"] == [[[left, left], [3 * left, None]] for left in (3, 2, 1)]
    assert table["cost"] is True
    assert api.get_json(f"{path}/tables/values", time=1)["grid"] == table["grid"][1]
    response = api.get(f"{path}/tables/policy.csv", params={"time": 2})
    assert response.text.splitlines()[:2] == ["stock,sky,action_index,action", "1,rain,0,1"]
    assert (
        f'filename="{path.split("/")[-1]}-policy-time-2.csv"'
        in response.headers["Content-Disposition"]
    )
    assert "Cost-to-go of each state" in api.get(f"{path}/tables/values.svg").text
    assert get_error_pointer(api.get(f"{path}/tables/values?time=3")) == "/time"


def test_vector_costs_with_horizon_in_lookups(api):
    path = f"{run_job(api, STOCK)}/lookup"
    expected = {
        "state": [3, "rain"],
        "value": 6,
        "q": [6, 9],
        "action": 1,
        "action_name": 1,
        "best_actions": [1],
        "time": 1,
    }
    assert api.get_json(path, state="3,rain", time=1) == expected
    assert api.get_json(path, state="3,rain")["value"] == 9
    body = {"states": [[3, "rain"], [3, "sun"]], "time": 1}
    assert api.post(f"{path}?on_unknown=null", json=body).json()["items"] == [expected, None]
    assert api.get_json(path, state="3,sun", on_unknown="null") is None
    assert get_error_pointer(api.post(path, json=body)) == "/states/1"
    assert (
        get_error_pointer(api.post(f"{path}?on_unknown=null", json={"states": [[3]]}))
        == "/states/0"
    )
    assert get_error_pointer(api.post(f"{path}?time=2", json=body)) == "/time"
    assert get_error_pointer(api.get(f"{path}?state=3,rain&time=3")) == "/time"


def test_average_criterion_has_gain_table(api):
    path = run_job(api, STOCK | {"hyperparameters": {"criterion": "average"}})
    np.testing.assert_allclose(
        np.array(api.get_json(f"{path}/tables/gain")["grid"], float), [[1, 1], [3, np.nan]]
    )
    assert api.get_json(f"{path}/lookup", state="3,rain")["gain"] == pytest.approx(3)
    assert get_error_pointer(api.get(f"{path}/lookup?state=3,rain&time=1")) == "/time"


def test_snapshot_parameter_selects_earlier_table(api):
    spec = {"environment": "FrozenLake-v1", "algorithm": "td_prediction", "snapshots": 2}
    path = run_job(api, spec | {"hyperparameters": {"episodes": 400}})
    first, last, final = (
        api.get_json(f"{path}/tables/values", **query)
        for query in ({"snapshot": 0}, {"snapshot": 1}, {})
    )
    assert first != last == final
    assert "snapshot 0" in api.get(f"{path}/tables/values.svg?snapshot=0").text
    assert get_error_pointer(api.get(f"{path}/tables/values?snapshot=2")) == "/snapshot"


def test_chunked_table_is_streamed_whole(each_database_api):
    api, horizon = each_database_api, 1500
    path = run_job(api, LONG_LOOP | {"hyperparameters": {"horizon": horizon}})
    rewards = np.arange(1, LOOP_SIZE + 1)[:, None]
    expected = rewards * (2 * np.arange(horizon - 1, -1, -1)[:, None, None] + [1, 2])
    response = api.get(f"{path}/tables/q")
    assert response.headers["Transfer-Encoding"] == "chunked"
    assert response.json()["grid"] == expected.tolist()
    assert api.get_json(path, tables="q")["tables"]["q"] == response.json()
    plain = api.get(f"{path}/tables/q.npy", headers={"Accept-Encoding": "identity"})
    np.testing.assert_array_equal(np.load(io.BytesIO(plain.content)), expected)
    conditions = {"If-None-Match": response.headers["ETag"]}
    assert api.get(f"{path}/tables/q", headers=conditions).status_code == 304
    assert api.get(f"{path}/tables/q?time=1", headers=conditions).status_code == 200
    assert api.get_json(f"{path}/lookup", state=49, time=1234)["q"] == expected[1234, 49].tolist()
    states = [*range(LOOP_SIZE)] * 100
    items = api.post(f"{path}/lookup?time=81", json={"states": states}).json()["items"]
    assert [item["q"] for item in items] == expected[81, states].tolist()


def test_deleting_a_job_aborts_its_download(api):
    path = run_job(api, LONG_LOOP)
    headers = {"Accept-Encoding": "identity"}
    with api.stream("GET", f"{path}/tables/q.txt", headers=headers) as response:
        assert api.delete(path).status_code == 204
        with pytest.raises(httpx.TransportError):
            response.read()


def test_streams_past_the_limit_get_503_and_slots_are_released(service):
    path = f"{run_job(service.api, LONG_LOOP)}/tables/q.txt"
    request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    with ExitStack() as stack:

        def start_download():
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", service.port)))
            connection.sendall(request)
            return connection.recv(1000)

        rejection = next(
            head for head in (start_download() for _ in range(200)) if b" 503 " in head[:15]
        )
        assert b"Retry-After" in rejection
        assert service.api.get("/healthz").status_code == 200
    with Client(service.url) as client:
        wait_until(lambda: all(client.head(path).status_code == 200 for _ in range(30)))
