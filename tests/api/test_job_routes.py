"""Time filters, unknown query parameters, submitted specs and references between jobs."""

import re
import secrets
from datetime import datetime, timedelta, timezone

import pytest

SPEC = {"environment": "FrozenLake-v1", "algorithm": "value_iteration"}


def test_time_filters_are_exclusive_bounds_on_the_reported_time(each_database_api):
    api, name = each_database_api, secrets.token_hex(4)
    first, second, third = (api.run(SPEC | {"name": name}) for _ in range(3))

    def list_ids(**filters):
        return [job["id"] for job in api.get_json("/v1/jobs", name=name, **filters)["items"]]

    assert list_ids(created_before=second["created_at"]) == [first["id"]]
    assert list_ids(created_after=second["created_at"]) == [third["id"]]
    local_time = datetime.fromisoformat(third["created_at"]).astimezone(
        timezone(timedelta(hours=9))
    )
    assert list_ids(created_after=first["created_at"], created_before=local_time.isoformat()) == [
        second["id"]
    ]
    assert len(list_ids(created_after="0001-01-01", created_before="9999-12-31")) == 3


@pytest.mark.parametrize("text", ["yesterday", "2026-13-01", "2026-01-01T00:00:00 02:00"])
def test_invalid_time_filter_is_rejected(api, text):
    response = api.get("/v1/jobs", params={"created_before": text})
    assert response.status_code == 422
    assert response.json()["errors"][0]["pointer"] == "/created_before"


def test_every_route_rejects_an_unknown_query_parameter(api):
    for template, methods in api.get_json("/openapi.json")["paths"].items():
        for method in methods:
            response = api.request(method, re.sub(r"{\w+}", "0", template) + "?colour=")
            assert response.status_code == 422, (method, template)
            assert response.json()["errors"][0]["pointer"] == "/colour"
    assert '"status"' in api.get("/v1/jobs?staus=failed").json()["detail"]
    assert api.get("/v1/jobs?status=&limit=1").status_code == 200


def test_request_is_the_spec_without_derived_defaults(api):
    spec = {"environment": {"id": "Maze-v0", "reg_r": 0}, "algorithm": "value_iteration"}
    assert api.run(spec | {"hyperparameters": {"gamma": 0.9}})["request"] == spec | {
        "hyperparameters": {"gamma": 0.9}
    }


def test_request_refers_to_large_inline_data(api):
    rows = [{"state": i, "action": 0, "next_state": i + 1, "reward": 1} for i in range(1000)]
    job = api.run(SPEC | {"environment": {"id": "MDP", "transitions": rows}})
    reference = job["spec"]["environment"]["transitions"]
    assert list(reference) == ["dataset"]
    assert job["request"] == SPEC | {"environment": {"id": "MDP", "transitions": reference}}
    assert api.get_grids(api.run(job["request"])) == api.get_grids(job)


@pytest.mark.parametrize("kind", ["jobs", "sweeps"])
@pytest.mark.parametrize("field", ["start_from", "policy"])
def test_job_cannot_be_deleted_while_an_active_job_names_it(each_database_api, field, kind):
    api = each_database_api
    source_id = api.run(SPEC)["id"]
    spec = SPEC | {
        "algorithm": "td_prediction",
        "hyperparameters": {"steps": 1e10},
        field: source_id if field == "start_from" else {"job": source_id},
    }
    # Of three jobs on two workers, one stays queued.
    dependent = api.submit(spec if kind == "jobs" else {"base": spec, "seeds": 3}, kind)
    response = api.delete(f"/v1/jobs/{source_id}")
    api.post(f"/v1/{kind}/{dependent['id']}/cancel")
    assert response.status_code == 409
    assert "start_from" in response.json()["detail"]
    assert api.delete(f"/v1/jobs/{source_id}").status_code == 204
