"""Progress, cancellation, deletion, idempotency, long polls, and run time and queue limits."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.conftest import DATABASES, create_database
from tests.support.faults import (
    ENDLESS_JOB,
    build_lake_spec,
    count_rows,
    get_job,
    start_long_job,
    wait_for_status,
)
from tests.support.service import ROOT, Client, Service, wait_until

MAX_QUEUED_JOBS = 12


@pytest.fixture(scope="module", params=DATABASES)
def single_worker_service(request):
    with Service(
        create_database(request.param, request), workers=1, max_queued_jobs=MAX_QUEUED_JOBS
    ) as service:
        yield service


@pytest.fixture
def idle_service(single_worker_service):
    """A service with one worker and no jobs."""
    yield single_worker_service
    for kind in ("sweeps", "jobs"):
        while items := single_worker_service.api.get_json(f"/v1/{kind}")["items"]:
            for item in items:
                assert (
                    single_worker_service.api.delete(f"/v1/{kind}/{item['id']}").status_code == 204
                )


@pytest.fixture
def running_job(idle_service):
    """A job that occupies the only worker."""
    wait_for_status(idle_service.api, job := idle_service.api.submit(ENDLESS_JOB), "running")
    return job


def post_cancel(api, job, kind="jobs"):
    return api.post(f"/v1/{kind}/{job['id']}/cancel")


def test_progress_advances_while_a_job_runs(idle_service, running_job):
    def get_progress_beyond(steps):
        progress = get_job(idle_service.api, running_job)["progress"]
        return progress["steps"] > steps and progress

    first = wait_until(lambda: get_progress_beyond(0))
    second = wait_until(lambda: get_progress_beyond(first["steps"]))
    assert 0 < first["episodes"] < second["episodes"]
    assert second["fraction"] == pytest.approx(second["steps"] / 1e10)


def test_cancel_stops_a_running_job_and_skips_a_queued_one(idle_service, running_job):
    queued, next_job = (
        idle_service.api.submit(ENDLESS_JOB),
        idle_service.api.submit(build_lake_spec()),
    )
    for job in (queued, running_job, running_job):
        assert post_cancel(idle_service.api, job).json()["status"] == "cancelled"
    assert idle_service.api.wait_for_completion(next_job)["status"] == "succeeded"
    assert get_job(idle_service.api, queued)["started_at"] is None
    assert get_job(idle_service.api, running_job)["status"] == "cancelled"
    assert idle_service.api.get(f"/v1/jobs/{running_job['id']}/tables/q").status_code == 409
    assert post_cancel(idle_service.api, next_job).status_code == 409
    assert not idle_service.list_events("replacing a process that ended")


@pytest.mark.parametrize(("method", "suffix"), [("POST", "/cancel"), ("DELETE", "")])
def test_interrupted_job_leaves_no_output(idle_service, method, suffix):
    job = start_long_job(idle_service)
    assert idle_service.api.request(method, f"/v1/jobs/{job['id']}{suffix}").is_success
    idle_service.api.run(build_lake_spec())
    assert count_rows(idle_service.database_url, "outputs", job) == 0


def test_inline_dataset_is_deleted_with_its_last_job(idle_service):
    api, url = idle_service.api, idle_service.database_url
    log = [[{"state": step % 50, "reward": 1} for step in range(5000)]]
    first = api.run({"algorithm": "mc_prediction", "trajectories": log})
    assert list(first["spec"]["trajectories"]) == ["dataset"]
    second = api.run(first["spec"])
    assert api.get_grids(first) == api.get_grids(second)
    for job, dataset_count in ((first, 1), (second, 0)):
        assert api.delete(f"/v1/jobs/{job['id']}").status_code == 204
        assert count_rows(url, "datasets") == dataset_count
        for part in ("", "/tables/values", "/episodes/0", "/curve"):
            assert api.get(f"/v1/jobs/{job['id']}{part}").status_code == 404
    assert [count_rows(url, table) for table in ("jobs", "outputs", "job_datasets")] == [0, 0, 0]


def test_uploaded_dataset_is_not_deleted_with_its_jobs(idle_service):
    upload = (ROOT / "examples/support-tickets.csv").read_bytes()
    dataset = idle_service.api.post("/v1/datasets", content=upload).json()["id"]
    job = idle_service.api.run({"algorithm": "mc_prediction", "trajectories": {"dataset": dataset}})
    paths = [f"/v1/datasets/{dataset}", f"/v1/jobs/{job['id']}", f"/v1/datasets/{dataset}"]
    assert [idle_service.api.delete(path).status_code for path in paths] == [409, 204, 204]


@pytest.mark.parametrize(
    ("kind", "body", "job_count"),
    [("jobs", build_lake_spec(), 1), ("sweeps", {"base": build_lake_spec(), "seeds": 3}, 3)],
)
def test_concurrent_requests_with_one_idempotency_key_submit_once(
    idle_service, kind, body, job_count
):
    def post_with_key(body):
        return idle_service.api.post(f"/v1/{kind}", json=body, headers={"Idempotency-Key": "key 1"})

    with ThreadPoolExecutor(16) as pool:
        responses = [
            *pool.map(post_with_key, [body] * 16),
            post_with_key(dict(reversed(body.items()))),
        ]
    assert {response.status_code for response in responses} == {201}
    assert len({response.json()["id"] for response in responses}) == 1
    rejection = post_with_key(body | {"name": "another"})
    assert rejection.status_code == 422
    assert "Idempotency-Key" in rejection.json()["detail"]
    assert count_rows(idle_service.database_url, "jobs") == job_count


def test_standalone_job_has_priority_and_sweeps_are_interleaved(idle_service, running_job):
    api = idle_service.api
    large, small = (
        api.submit({"base": build_lake_spec(), "seeds": count}, "sweeps") for count in (8, 2)
    )
    single = api.submit(build_lake_spec())
    post_cancel(api, running_job)
    api.wait_for_completion(large, "sweeps")
    names = {single["id"]: "single"} | {
        job: name
        for name, sweep in (("large", large), ("small", small))
        for job in sweep["variants"][0]["jobs"]
    }
    order = [names.get(event["job_id"]) for event in idle_service.list_events("job started")[-11:]]
    # A sweep's first batch has one job, and later ones grow.
    assert order[:4] == ["single", "large", "small", "large"]
    assert order[-1] == "large"
    assert order.count("small") == 2


def test_cancelling_a_sweep_cancels_all_its_jobs(idle_service):
    sweep = idle_service.api.submit({"base": ENDLESS_JOB, "seeds": 3}, "sweeps")
    wait_until(lambda: idle_service.api.get_json("/v1/jobs", status="running")["items"])
    assert post_cancel(idle_service.api, sweep, "sweeps").json()["status"] == "cancelled"
    assert len(idle_service.api.get_json("/v1/jobs", status="cancelled")["items"]) == 3
    idle_service.api.run(build_lake_spec())


def test_full_queue_returns_429(idle_service, running_job):
    queued = [idle_service.api.submit(build_lake_spec()) for _ in range(MAX_QUEUED_JOBS - 1)]
    assert (
        idle_service.api.post(
            "/v1/sweeps", json={"base": build_lake_spec(), "seeds": 2}
        ).status_code
        == 429
    )
    idle_service.api.submit(build_lake_spec())
    rejection = idle_service.api.post("/v1/jobs", json=build_lake_spec())
    assert (rejection.status_code, rejection.headers["Retry-After"]) == (429, "2")
    assert "VALUEGRID_MAX_QUEUED_JOBS" in rejection.json()["detail"]
    assert count_rows(idle_service.database_url, "jobs") == MAX_QUEUED_JOBS + 1
    assert count_rows(idle_service.database_url, "sweeps") == 0
    post_cancel(idle_service.api, queued[0])
    idle_service.api.submit(build_lake_spec())


def test_job_over_the_run_time_limit_fails_with_the_setting_name(sqlite_url):
    with Service(sqlite_url, workers=1, max_run_seconds=1) as service:
        job = service.api.wait_for_completion(service.api.submit(ENDLESS_JOB))
    assert (job["status"], job["error"]["code"]) == ("failed", "limit_exceeded")
    assert "VALUEGRID_MAX_RUN_SECONDS" in job["error"]["message"]


def test_reads_are_answered_while_200_clients_wait(idle_service):
    paths = "/healthz", f"/v1/jobs/{idle_service.api.run(build_lake_spec())['id']}/tables/q"
    expected_responses = {path: idle_service.api.get_json(path) for path in paths}
    wait_for_status(idle_service.api, job := idle_service.api.submit(ENDLESS_JOB), "running")
    sent_requests = []
    hooks = {"request": [sent_requests.append]}
    with (
        Client(idle_service.url, limits=httpx.Limits(), event_hooks=hooks) as polling_client,
        ThreadPoolExecutor(200) as pool,
    ):
        polls = [
            pool.submit(polling_client.get_json, f"/v1/jobs/{job['id']}", wait=60)
            for _ in range(200)
        ]
        wait_until(lambda: len(sent_requests) == 200)
        for path, expected in [*expected_responses.items()] * 20:
            time.sleep(0.05)
            response = idle_service.api.get(path, timeout=20)
            assert (response.status_code, response.json()) == (200, expected)
        pending_count = sum(not poll.done() for poll in polls)
        post_cancel(idle_service.api, job)
        assert {poll.result(30)["status"] for poll in polls} == {"cancelled"}
    assert pending_count == 200


def test_long_poll_returns_the_current_status_over_capacity_and_at_shutdown(sqlite_url):
    with (
        Service(sqlite_url, workers=0, api_processes=1, max_waiting_clients=1) as service,
        ThreadPoolExecutor() as pool,
    ):
        path = f"/v1/jobs/{service.api.submit(build_lake_spec())['id']}"
        polls = [pool.submit(service.api.get_json, path, wait=60) for _ in range(3)]
        wait_until(lambda: sum(poll.done() for poll in polls) == 2, 30)
        assert service.stop() == 0
        assert [poll.result(30)["status"] for poll in polls] == ["queued"] * 3
