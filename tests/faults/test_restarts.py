"""Startup, shutdown and crashes of the whole service."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.faults import (
    ENDLESS_JOB,
    SHORT_LEASE_SECONDS,
    SWEEP,
    assert_start_fails,
    build_lake_spec,
    count_rows,
    execute_sql,
    get_outcome,
    get_ranking,
    has_exited,
    open_transaction,
    start_long_job,
    wait_for_status,
)
from tests.support.service import Command, Service, wait_until


def test_sigkill_of_all_processes_loses_no_result_job_or_sweep(
    database_url, baseline_outcome, baseline_ranking
):
    with Service(database_url, workers=1, lease_seconds=SHORT_LEASE_SECONDS) as first:
        finished_job = first.api.run(build_lake_spec())
        expected_outcome = get_outcome(first.api, finished_job)
        running = start_long_job(first)
        queued, sweep = first.api.submit(build_lake_spec()), first.api.submit(SWEEP, "sweeps")
        first.kill()
    with Service(database_url, port=first.port, lease_seconds=SHORT_LEASE_SECONDS) as second:
        assert second.api.get_json(f"/v1/jobs/{finished_job['id']}") == finished_job
        assert (
            get_outcome(second.api, finished_job)
            == get_outcome(second.api, queued)
            == expected_outcome
        )
        assert get_outcome(second.api, running) == baseline_outcome
        assert get_ranking(second.api, sweep) == baseline_ranking


def test_sigkill_of_the_parent_leaves_no_orphans(database_url):
    with Service(database_url) as service:
        wait_for_status(service.api, service.api.submit(ENDLESS_JOB), "running")
        descendants = psutil.Process(service.process.pid).children(recursive=True)
        assert len(descendants) >= 5
        service.process.kill()
        wait_until(lambda: all(map(has_exited, descendants)))
    assert execute_sql(database_url, "SELECT status, lost_attempts FROM jobs") == [("queued", 0)]


@contextlib.contextmanager
def lock_queue(url):
    if url.startswith("sqlite"):
        with contextlib.closing(sqlite3.connect(f"{url.removeprefix('sqlite:///')}.queue")) as file:
            file.execute("BEGIN EXCLUSIVE")
            yield
    else:
        with open_transaction(url) as connection:
            connection.exec_driver_sql("LOCK TABLE huey_task")
            yield


def test_job_runs_after_sigkill_between_commit_and_enqueue(database_url):
    def post_with_key(api):
        return api.post("/v1/jobs", json=build_lake_spec(), headers={"Idempotency-Key": "once"})

    with (
        ThreadPoolExecutor() as pool,
        Service(database_url, workers=0) as first,
        lock_queue(database_url),
    ):
        pending_request = pool.submit(post_with_key, first.api)
        wait_until(lambda: count_rows(database_url, "jobs"))
        first.kill()
        assert isinstance(pending_request.exception(), httpx.TransportError)
    with Service(database_url, workers=1) as second:
        assert (
            second.api.wait_for_completion(post_with_key(second.api).json())["status"]
            == "succeeded"
        )
        assert second.list_events("requeueing jobs without a message")[0]["jobs"] == 1
    assert count_rows(database_url, "jobs") == 1


def test_processes_can_start_and_migrate_concurrently(database_url):
    with contextlib.ExitStack() as stack:
        migrations = [stack.enter_context(Command(database_url, "migrate")) for _ in range(3)]
        worker = stack.enter_context(Command(database_url, "worker", "--workers", 1))
        service = stack.enter_context(Service(database_url, workers=0))
        for migration in migrations:
            assert migration.process.wait(120) == 0, migration.log
        service.api.run(build_lake_spec())
        assert {event["level"] for event in worker.list_events() + service.list_events()} == {
            "info"
        }


def test_a_killed_web_process_is_replaced(sqlite_url):
    with Service(sqlite_url, workers=0, api_processes=1) as service:
        service.api.get_json("/v1/jobs")
        api_process = psutil.Process(service.wait_for_events("request")[0]["pid"])
        api_process.kill()
        wait_until(lambda: has_exited(api_process))
        assert service.api.get_json("/v1/jobs")["items"] == []


@pytest.mark.parametrize(
    ("url", "settings", "expected_message"),
    [
        ("mysql://127.0.0.1/jobs", {}, "must be sqlite:///"),
        ("sqlite:///{directory}/notes.txt", {}, "file is not a database"),
        ("sqlite:///{directory}/jobs.db", {"max_attempts": 0}, "VALUEGRID_MAX_ATTEMPTS"),
        ("sqlite:///{directory}/jobs.db", {"api_key": " "}, "must not be blank"),
    ],
)
def test_invalid_setting_is_reported_without_a_traceback(tmp_path, url, settings, expected_message):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    assert_start_fails(url.format(directory=tmp_path), expected_message, **settings)
