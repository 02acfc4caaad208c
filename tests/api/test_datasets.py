"""Uploading, listing and reading datasets over HTTP, and the handling of request bodies."""

import gzip
import http.client
import json
import socket

import numpy as np
import pytest

from tests.support.log_files import build_parquet, build_xlsx, compute_id, join_lines
from tests.support.service import Service

TRANSITIONS = (
    "state,action,next_state,probability,reward,terminal / a,go,a,0.5,1,0 / a,go,end,0.5,1,1"
)


def upload_csv(api, text, **query):
    response = api.post("/v1/datasets", content=join_lines(*text.split(" / ")), params=query)
    assert response.status_code == 201, response.text
    return response.json()


def compute_values(api, dataset, algorithm, **hyperparameters):
    job = api.run(
        {
            "trajectories": {"dataset": dataset["id"]},
            "algorithm": algorithm,
            "hyperparameters": hyperparameters,
        }
    )
    return api.get_grid(job, "values")


def send_raw_request(service, request):
    """Send the bytes `request`, close the sending side, and return the status and the detail."""
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, json.loads(response.read())["detail"]


def test_upload_reports_how_the_file_was_read(api):
    text = "customer_id,tier,tenure,margin,note / 7,new,1,2,x / 7,new.,2,3,y"
    dataset = upload_csv(api, text, episode="customer_id", state="tier,tenure", reward="margin")
    assert (dataset["kind"], dataset["episodes"], dataset["steps"]) == ("log", 1, 2)
    assert dataset["columns"] == {
        "episode": ["customer_id"],
        "state": ["tier", "tenure"],
        "reward": ["margin"],
    }
    assert dataset["ignored_columns"] == ["note"]
    assert [warning["code"] for warning in dataset["warnings"]] == ["similar_names"]


def test_every_format_and_compression_gives_one_id(api):
    text = b"episode,state,reward\n1,a,0.5\n"
    bodies = [
        text,
        gzip.compress(text),
        build_parquet({"episode": [1], "state": ["a"], "reward": [0.5]}),
        build_xlsx([["episode", "state", "reward"], [1, "a", 0.5]]),
    ]
    ids = {api.post("/v1/datasets", content=body).json()["id"] for body in bodies}
    assert ids == {compute_id(text)}


def test_timestamps_order_the_steps(api):
    rows = "1,2026-01-02,paying,none,100 / 1,2026-01-01,trial,email,0"
    text = f"episode,timestamp,state,action,reward / {rows}"
    assert compute_values(api, upload_csv(api, text), "mc_prediction") == [100, 100]


def test_bare_transitions_are_solved(api):
    dataset = upload_csv(api, "s,a,r,sp / 1,1,0,1 / 1,2,0,2 / 2,1,10,2 / 1,2,0,2 / 2,2,0,1")
    values = compute_values(
        api, dataset, "value_iteration", gamma=0.95, estimator="maximum_likelihood"
    )
    assert values == pytest.approx([190, 200], rel=1e-5)


def test_vector_states_have_values(api):
    dataset = upload_csv(api, "episode,State_1,State_2,Action,Reward / 1,2,rain,1,1 / 1,1,sun,1,2")
    values = np.array(compute_values(api, dataset, "mc_prediction", gamma=0.9), float)
    assert values[~np.isnan(values)] == pytest.approx([2, 2.8])


def test_episode_end_is_required_and_gives_the_true_value(api):
    # Ten steps that each pay 1, of which one terminates.
    rows = [f"{step // 3},a,1,a" for step in range(9)] + ["3,a,1,end"]
    text = " / ".join(["episode,state,reward,next_state", *rows])
    response = api.post("/v1/datasets", content=text.replace(" / ", "\n"))
    assert response.status_code == 422
    assert "episode_end" in response.json()["detail"]
    dataset = upload_csv(api, text, episode_end="truncated")
    assert compute_values(api, dataset, "td_prediction")[0] == pytest.approx(10)


def test_kind_follows_the_columns_unless_given(api):
    dataset = upload_csv(api, TRANSITIONS)
    assert (dataset["kind"], dataset["transitions"], dataset["states"]) == ("transitions", 2, 2)
    environment = {"id": "MDP", "transitions": {"dataset": dataset["id"]}}
    job = api.run(
        {
            "environment": environment,
            "algorithm": "policy_iteration",
            "hyperparameters": {"gamma": 1},
        }
    )
    assert api.get_grid(job, "values")[0] == pytest.approx(2)
    log = upload_csv(api, TRANSITIONS, kind="log")
    assert (log["kind"], log["ignored_columns"]) == ("log", ["probability"])


def test_json_body_may_be_gzipped(api):
    spec = {"trajectories": [[{"state": "a", "reward": 3}]], "algorithm": "mc_prediction"}
    body, headers = gzip.compress(json.dumps(spec).encode()), {"Content-Encoding": "gzip"}
    job = api.wait_for_completion(api.post("/v1/jobs", content=body, headers=headers).json())
    assert api.get_grid(job, "values") == [3]
    for invalid_body in (body[:-10], body[:20] + bytes(20) + body[40:], b"{}"):
        response = api.post("/v1/jobs", content=invalid_body, headers=headers)
        assert (response.status_code, "gzip" in response.text) == (400, True)


def test_size_limit_applies_after_decompression(sqlite_url):
    with Service(sqlite_url, workers=0, max_body_bytes=1000) as service:
        for size, status in [(1000, 201), (1001, 413)]:
            body = gzip.compress(b"episode,state,reward\n1,a,1".ljust(size, b"\n"))
            assert service.api.post("/v1/datasets", content=body).status_code == status


@pytest.mark.parametrize("path", [b"/v1/datasets", b"/v1/jobs", b"/v1/sweeps"])
@pytest.mark.parametrize(
    "framing",
    [
        b"Content-Length: 1601\r\n\r\n%b",
        b"Transfer-Encoding: chunked\r\n\r\n641\r\n%b",
        b"Transfer-Encoding: chunked\r\n\r\n20\r\n%b\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n20\r\n%b\r\nzz\r\n",
    ],
    ids=["short body", "short chunk", "no last chunk", "invalid chunk size"],
)
def test_incomplete_body_is_rejected_and_stores_nothing(service, path, framing):
    body = b"episode,state,reward\n1,partial,1"
    assert len(body) == 0x20
    request = b"POST %b HTTP/1.1\r\nHost: localhost\r\n" % path + framing % body
    status, detail = send_raw_request(service, request)
    assert (status, "incomplete" in detail) == (400, True)
    assert service.api.get(f"/v1/datasets/{compute_id(body)}").status_code == 404


def test_datasets_are_listed_newest_first_until_deleted(each_database_api):
    api = each_database_api
    texts = [f"episode,state,reward,note / 1,listed,{reward},x" for reward in (0, 1, 2, 0)]
    _, second, third, first = [upload_csv(api, text) for text in texts]
    assert api.get_json(f"/v1/datasets/{first['id']}") == first
    page = api.get_json("/v1/datasets", limit=2)
    assert page["items"] == [first, third]
    assert api.get_json("/v1/datasets", limit=1, cursor=page["next"])["items"] == [second]
    assert api.delete(f"/v1/datasets/{third['id']}").status_code == 204
    assert api.get_json("/v1/datasets", limit=2)["items"] == [first, second]


def test_large_inline_log_equals_its_upload(api):
    episodes = [[{"state": index % 7, "reward": index}] * 20 for index in range(4000)]
    job = api.run({"trajectories": episodes, "algorithm": "mc_prediction"})
    assert job["spec"]["trajectories"] == {"dataset": compute_id(episodes)}
