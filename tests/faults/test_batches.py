"""A sweep's members run in batches, with the results and the guarantees of single jobs."""

import signal
from collections import Counter

import psutil
import pytest

from service.spec.algorithms import REGISTERED
from tests.conftest import DATABASES, create_database
from tests.support.faults import build_lake_spec, count_rows, execute_sql, get_job, get_stored_rows
from tests.support.service import Service, wait_until

ENDLESS_STEPS = 10_000_000_000


@pytest.fixture(scope="module", params=DATABASES)
def service(request):
    with Service(create_database(request.param, request), workers=1, max_attempts=1) as service:
        yield service


def list_rows(service, sweep):
    query = "SELECT * FROM jobs WHERE sweep_id = :id ORDER BY seq"
    return execute_sql(service.database_url, query, id=sweep["id"])


def get_output_digests(service, job_id):
    return get_stored_rows(service.database_url, {"id": job_id})[1]


def assert_equals_single_job(service, job_id):
    member = get_job(service.api, {"id": job_id})
    single = service.api.run(member["spec"])
    assert member["result"] | {"seconds": 0} == single["result"] | {"seconds": 0}
    assert get_output_digests(service, job_id) == get_output_digests(service, single["id"])


def submit_sweep(service, seeds, steps=5000):
    return service.api.submit({"base": build_lake_spec(steps), "seeds": seeds}, "sweeps")


def suspend_worker_in_batch(service, sweep):
    """Suspend the worker while it holds several members of `sweep`; return it and their rows."""
    worker = psutil.Process(service.list_events("worker ready")[-1]["pid"])

    def try_suspend():
        worker.suspend()
        wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        running = [row for row in list_rows(service, sweep) if row.status == "running"]
        # A worker that is committing holds locks, so the batch's last job must not have started.
        started_ids = {event["job_id"] for event in service.list_events("job started")}
        if len(running) > 2 and running[0].id in started_ids and running[-1].id not in started_ids:
            return running
        worker.resume()
        assert any(row.status != "succeeded" for row in list_rows(service, sweep))
        return None

    return worker, wait_until(try_suspend)


def test_members_of_every_learner_equal_single_jobs(service):
    names = [algorithm.name for algorithm in REGISTERED if "steps" in algorithm.defaults]
    base = build_lake_spec(1000, environment="FrozenLake-v1", snapshots=2)
    sweep = service.api.run({"base": base, "vary": {"algorithm": names}, "seeds": 4}, "sweeps")
    rows = list_rows(service, sweep)
    assert {(row.status, row.attempt) for row in rows} == {("succeeded", 1)}
    assert max(Counter(round(row.lease_until, 2) for row in rows).values()) > 1
    for row in rows[-len(names) :]:
        assert_equals_single_job(service, row.id)


def test_cancelling_members_of_a_batch_leaves_the_others(service):
    sweep = submit_sweep(service, 400)
    worker, running = suspend_worker_in_batch(service, sweep)
    cancelled_ids = [running[0].id, running[-1].id]
    try:
        for job_id in cancelled_ids:
            service.api.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()
    finally:
        worker.resume()
    progress = service.api.wait_for_completion(sweep, "sweeps")["progress"]
    assert (progress["succeeded"], progress["cancelled"]) == (398, 2)
    for job_id in cancelled_ids:
        assert count_rows(service.database_url, "outputs", {"id": job_id}) == 0
    assert_equals_single_job(service, running[1].id)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_batch_of_a_stopped_worker_is_completed(service, signal_number):
    sweep = submit_sweep(service, 400)
    worker, running = suspend_worker_in_batch(service, sweep)
    worker.send_signal(signal_number)
    if signal_number == signal.SIGTERM:
        worker.resume()
    # With max_attempts=1, any job that was blamed for the lost worker would fail.
    assert service.api.wait_for_completion(sweep, "sweeps")["status"] == "succeeded"
    assert {row.lost_attempts for row in list_rows(service, sweep)} == {0}
    expected_attempts = 2 if signal_number == signal.SIGKILL else 1
    assert get_job(service.api, {"id": running[-1].id})["attempts"] == expected_attempts
    for row in running[0], running[-1]:
        assert_equals_single_job(service, row.id)


def test_single_job_overtakes_a_sweep_at_the_end_of_a_batch(service):
    sweep = submit_sweep(service, 400)
    worker, running = suspend_worker_in_batch(service, sweep)
    try:
        single = service.api.submit(build_lake_spec())
    finally:
        worker.resume()
    service.api.wait_for_completion(sweep, "sweeps")
    order = [event["job_id"] for event in service.list_events("job started")]
    assert order.index(single["id"]) <= order.index(running[0].id) + len(running)


def test_long_member_does_not_hold_the_rest_of_its_batch(service):
    steps = [10, 11, 12, 13, 14, 15, ENDLESS_STEPS, 16]
    body = {"base": build_lake_spec(), "vary": {"hyperparameters.steps": steps}, "seeds": 1}
    sweep = service.api.submit(body, "sweeps")
    expected = [*[("succeeded", 1)] * 6, ("running", 1), ("queued", 0)]
    wait_until(lambda: [(row.status, row.attempt) for row in list_rows(service, sweep)] == expected)
    service.api.post(f"/v1/jobs/{list_rows(service, sweep)[6].id}/cancel").raise_for_status()
    assert service.api.wait_for_completion(sweep, "sweeps")["progress"]["succeeded"] == 7


@pytest.mark.slow
def test_lost_message_of_a_sweep_is_resent(database_url):
    with Service(database_url, workers=0) as service:
        sweep = submit_sweep(service, 20)
    is_sqlite = database_url.startswith("sqlite")
    queue_url, table = (
        (f"{database_url}.queue", "task") if is_sqlite else (database_url, "huey_task")
    )
    assert count_rows(queue_url, table) == 1
    execute_sql(queue_url, f"DELETE FROM {table}")
    with Service(database_url, workers=1) as service:
        assert service.api.wait_for_completion(sweep, "sweeps")["status"] == "succeeded"
        assert service.list_events("requeueing jobs without a message")[0]["jobs"] == 1
