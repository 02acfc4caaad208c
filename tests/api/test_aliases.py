"""Alias history, conditional updates and rollback."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

SPEC = {"environment": "FrozenLake-v1", "algorithm": "value_iteration"}


@pytest.fixture
def api(each_database_api):
    return each_database_api


@pytest.fixture
def path(api):
    """The path of an alias that does not exist yet."""
    alias_path = f"/v1/aliases/{secrets.token_hex(4)}"
    yield alias_path
    api.delete(alias_path)


def create_jobs(api, count):
    return [api.run(SPEC)["id"] for _ in range(count)]


def assign_jobs(api, path, *job_ids):
    for job_id in job_ids:
        assert api.put(path, json={"job": job_id}).status_code == 200


def test_history_lists_moves_and_rollbacks_but_not_repeats(api, path):
    first, second = create_jobs(api, 2)
    assign_jobs(api, path, first, second, second)
    assert api.get_json(path)["previous"] == first
    assert api.post(f"{path}/rollback").json()["job"] == first
    history = api.get_json(path)["history"]
    assert [(entry["job"], entry["rollback"]) for entry in history] == [
        (first, True),
        (second, False),
        (first, False),
    ]
    timestamps = [entry["created_at"] for entry in history]
    assert timestamps == sorted(timestamps, reverse=True)


def test_repeated_rollbacks_skip_reverted_and_deleted_jobs(api, path):
    first, deleted, third, reverted, fifth = create_jobs(api, 5)
    assign_jobs(api, path, first, deleted, third, reverted)
    assert api.delete(f"/v1/jobs/{deleted}").status_code == 204
    assert api.post(f"{path}/rollback").json()["job"] == third
    assign_jobs(api, path, fifth)
    assert [api.post(f"{path}/rollback").json()["job"] for _ in range(2)] == [third, first]
    assert api.post(f"{path}/rollback").status_code == 409
    assert api.get_json(f"/v1/jobs/@{path.rpartition('/')[2]}")["id"] == first


def test_rollback_target_cannot_be_deleted(api, path):
    first, second = create_jobs(api, 2)
    assign_jobs(api, path, first, second)
    response = api.delete(f"/v1/jobs/{first}")
    assert response.status_code == 409
    assert "rollback" in response.json()["detail"]
    api.post(f"{path}/rollback")
    assert api.delete(f"/v1/jobs/{second}").status_code == 204


def test_stale_etag_fails_every_write(api, path):
    first, second = create_jobs(api, 2)
    etag = api.put(path, json={"job": first}).headers["ETag"]
    assert api.get(path, headers={"If-None-Match": etag}).status_code == 304
    headers = {"If-Match": etag}
    assert api.put(path, json={"job": second}, headers=headers).status_code == 200
    assert api.put(path, json={"job": first}, headers=headers).status_code == 412
    assert api.post(f"{path}/rollback", headers=headers).status_code == 412
    assert api.delete(path, headers=headers).status_code == 412
    assert api.put(path, json={"job": first}, headers={"If-Match": ""}).status_code == 412
    assert api.get_json(path)["job"] == second

    api.delete(path)
    assign_jobs(api, path, first)
    assert api.put(path, json={"job": second}, headers=headers).status_code == 412
    assert len(api.get_json(path)["history"]) == 1


def test_wildcards_require_existence_or_absence(api, path):
    body = {"job": create_jobs(api, 1)[0]}
    assert api.put(path, json=body, headers={"If-Match": "*"}).status_code == 412
    assert api.get(path).status_code == api.post(f"{path}/rollback").status_code == 404
    assert api.put(path, json=body, headers={"If-None-Match": "*"}).status_code == 200
    assert api.put(path, json=body, headers={"If-None-Match": "*"}).status_code == 412
    assert api.put(path, json=body, headers={"If-Match": "*"}).status_code == 200


@pytest.mark.parametrize("exists", [False, True])
def test_exactly_one_concurrent_conditional_update_succeeds(api, path, exists):
    first, *candidates = create_jobs(api, 7)
    headers = {"If-None-Match": "*"}
    if exists:
        headers = {"If-Match": api.put(path, json={"job": first}).headers["ETag"]}

    def put_alias(job_id):
        return api.put(path, json={"job": job_id}, headers=headers).status_code

    with ThreadPoolExecutor(len(candidates)) as executor:
        statuses = list(executor.map(put_alias, candidates))
    assert sorted(statuses) == [200] + [412] * 5
    assert api.get_json(path)["job"] == candidates[statuses.index(200)]
