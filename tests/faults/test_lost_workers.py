"""Workers that are killed, suspended or disconnected during a job."""

import contextlib
import os
import signal
import time

import psutil
import pytest

from tests.conftest import DATABASES, create_database
from tests.support import faulty_environments
from tests.support.faults import (
    LONG_JOB,
    SHORT_LEASE_SECONDS,
    SWEEP,
    build_lake_spec,
    count_rows,
    find_worker_process,
    get_job,
    get_outcome,
    get_ranking,
    get_stored_rows,
    has_exited,
    open_transaction,
    start_long_job,
    start_worker,
    wait_for_status,
)
from tests.support.service import ROOT, Service, wait_until
from tests.support.tcp_proxy import TcpProxy

LEASE_LOST_EVENT = "lease lost: job cancelled, deleted or reassigned"


@pytest.fixture(scope="module", params=DATABASES)
def two_worker_service(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        service = Service(
            create_database(request.param, request),
            lease_seconds=SHORT_LEASE_SECONDS,
            extra_environments=faulty_environments.ENTRIES,
        )
    with service:
        yield service


@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "suspended"]
)
def test_a_lost_worker_is_replaced_and_its_job_runs_again(
    two_worker_service, baseline_outcome, signal_number
):
    ready_count = len(two_worker_service.list_events("worker ready"))
    job = start_long_job(two_worker_service)
    assert two_worker_service.api.get(f"/v1/jobs/{job['id']}/tables/q").status_code == 409
    assert two_worker_service.api.get(f"/v1/jobs/{job['id']}/episodes/0").status_code == 409
    (worker := find_worker_process(two_worker_service, job)).send_signal(signal_number)
    assert get_outcome(two_worker_service.api, job) == baseline_outcome
    assert get_job(two_worker_service.api, job)["attempts"] == 2
    two_worker_service.wait_for_events("worker ready", ready_count + 1)
    assert has_exited(worker)


def test_job_that_always_crashes_its_worker_fails_with_worker_lost(two_worker_service):
    crashing_job = two_worker_service.api.submit(
        {"environment": "Crashing-v0", "algorithm": "q_learning"}
    )
    job = two_worker_service.api.wait_for_completion(crashing_job)
    assert (job["status"], job["attempts"], job["error"]["code"]) == ("failed", 4, "worker_lost")
    assert "4 attempt(s)" in job["error"]["message"]
    two_worker_service.api.run(build_lake_spec())


def test_cancelling_a_job_that_hangs_frees_its_worker(two_worker_service):
    job = two_worker_service.api.submit({"environment": "Hanging-v0", "algorithm": "q_learning"})
    worker = find_worker_process(two_worker_service, job)
    wait_until(lambda: worker.status() == "sleeping")
    assert (
        two_worker_service.api.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    )
    wait_until(lambda: has_exited(worker))
    two_worker_service.api.run(build_lake_spec())
    assert get_job(two_worker_service.api, job)["status"] == "cancelled"


def test_sweep_completes_after_its_workers_are_killed(two_worker_service, baseline_ranking):
    sweep = two_worker_service.api.submit(SWEEP, "sweeps")
    for variant in sweep["variants"]:
        # One worker may have started both jobs, and has then already exited.
        with contextlib.suppress(psutil.NoSuchProcess):
            find_worker_process(two_worker_service, {"id": variant["jobs"][0]}).kill()
    assert get_ranking(two_worker_service.api, sweep) == baseline_ranking


def test_suspended_host_writes_nothing_after_it_resumes(database_url, baseline_outcome):
    with (
        Service(database_url, workers=0) as service,
        start_worker(database_url, lease_seconds=SHORT_LEASE_SECONDS) as suspended_host,
    ):
        job = start_long_job(service)
        # SQLite has one write lock, which the suspended host must not hold.
        with open_transaction(database_url):
            os.killpg(suspended_host.process.pid, signal.SIGSTOP)
        with start_worker(database_url, lease_seconds=SHORT_LEASE_SECONDS):
            assert get_outcome(service.api, job) == baseline_outcome
        expected_rows = get_stored_rows(database_url, job)
        os.killpg(suspended_host.process.pid, signal.SIGCONT)
        suspended_host.wait_for_events(LEASE_LOST_EVENT)
        assert get_stored_rows(database_url, job) == expected_rows
        service.api.run(build_lake_spec())


def test_host_partitioned_during_a_write_loses_its_lease_and_locks(postgres, baseline_outcome):
    url = postgres.create_database()
    with (
        TcpProxy(postgres.port) as proxy,
        Service(url, workers=0) as service,
        start_worker(
            url.replace(f":{postgres.port}/", f":{proxy.port}/"), lease_seconds=SHORT_LEASE_SECONDS
        ) as remote_host,
    ):
        job = service.api.submit(LONG_JOB)
        assert proxy.partitioned.wait(60)
        with start_worker(url, lease_seconds=SHORT_LEASE_SECONDS):
            wait_until(lambda: get_job(service.api, job)["attempts"] == 2)
            assert get_outcome(service.api, job) == baseline_outcome
        expected_rows = get_stored_rows(url, job)
        proxy.resume()
        remote_host.wait_for_events(LEASE_LOST_EVENT)
        assert get_stored_rows(url, job) == expected_rows
        service.api.run(build_lake_spec())


def test_sigterm_requeues_the_job_without_a_lost_attempt(database_url, baseline_outcome):
    with Service(database_url, workers=0) as service:
        with start_worker(database_url, max_attempts=1) as stopping_host:
            job = start_long_job(service)
            assert stopping_host.stop() == 0
        requeued_job = get_job(service.api, job)
        assert (requeued_job["status"], requeued_job["progress"]["steps"]) == ("queued", 0)
        assert count_rows(database_url, "outputs") == 0
        assert get_stored_rows(database_url, job)[0][0].lost_attempts == 0
        with start_worker(database_url, max_attempts=1):
            assert get_outcome(service.api, job) == baseline_outcome


@pytest.mark.slow
@pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "suspended"]
)
def test_recovery_with_default_settings(database_url, baseline_outcome, signal_number):
    """A single worker is the slowest case, because the job waits for its replacement."""
    with Service(database_url, workers=1) as service:
        job = start_long_job(service)
        find_worker_process(service, job).send_signal(signal_number)
        start_time = time.monotonic()
        wait_until(lambda: get_job(service.api, job)["attempts"] == 2, 30)
        print(f"running again after {time.monotonic() - start_time:.1f} s")
        wait_for_status(service.api, job, "succeeded")
        assert get_outcome(service.api, job) == baseline_outcome
