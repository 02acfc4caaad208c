"""Logs, metrics, the health probe, and their documentation."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.settings import Settings
from tests.support.faults import (
    ENDLESS_JOB,
    build_lake_spec,
    find_worker_process,
    get_metrics,
    start_worker,
    wait_for_status,
)
from tests.support.postgres import find_free_port
from tests.support.service import ROOT, Client, Service, wait_until


def test_logs_link_a_request_id_to_its_job(service):
    headers = {"X-Request-Id": "trace-42"}
    response = service.api.post("/v1/jobs?wait=60", json=build_lake_spec(), headers=headers)
    assert response.headers["X-Request-Id"] == "trace-42"

    def find_events(**fields):
        return [event for event in service.list_events() if fields.items() <= event.items()]

    submitted, request = find_events(request_id="trace-42")
    job_id = response.json()["id"]
    assert submitted["job_id"] == job_id
    assert (request["method"], request["path"], request["status"]) == ("POST", "/v1/jobs", 201)
    wait_until(lambda: find_events(job_id=job_id, event="job succeeded"))
    attempt_events = find_events(job_id=job_id, attempt=1)
    assert [event["event"] for event in attempt_events] == ["job started", "job succeeded"]
    for line in service.log.splitlines():
        assert {"time", "level", "event", "pid"} <= json.loads(line).keys()


def test_invalid_request_id_is_replaced(api):
    response = api.get("/nowhere", headers={"X-Request-Id": "not an id"})
    assert re.fullmatch("[0-9a-f]{16}", response.headers["X-Request-Id"])


def test_metrics_are_summed_over_all_processes(database_url):
    with Service(database_url, workers=0, api_processes=3) as service:
        api = service.api

        def request_on_new_connection(_):
            api.get("/v1/algorithms", headers={"Connection": "close"})

        def has_reached_two_processes():
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(request_on_new_connection, range(16)))
            return len({event["pid"] for event in service.list_events("request")}) > 1

        wait_until(has_reached_two_processes)
        request_count = len(service.list_events("request"))
        with start_worker(database_url, max_attempts=1) as worker_command:
            succeeded = [api.run(build_lake_spec(steps)) for steps in (1000, 2000, 4000)]
            api.delete(f"/v1/jobs/{succeeded[0]['id']}")
            find_worker_process(worker_command, failed := api.submit(ENDLESS_JOB)).kill()
            api.wait_for_completion(failed)
            wait_for_status(api, api.submit(ENDLESS_JOB), "running")
            queued = [api.submit(build_lake_spec()) for _ in range(4)]
            api.post(f"/v1/jobs/{queued[0]['id']}/cancel")
            expected = {
                "valuegrid_database_up": 1,
                "valuegrid_queue_depth": 3,
                ("valuegrid_jobs", "queued"): 3,
                ("valuegrid_jobs", "running"): 1,
                ("valuegrid_jobs", "succeeded"): 2,
                ("valuegrid_jobs", "failed"): 1,
                ("valuegrid_jobs", "cancelled"): 1,
                ("valuegrid_jobs_ended_total", "succeeded"): 3,
                "valuegrid_steps_total": 7000,
                "valuegrid_lost_attempts_total": 1,
                "valuegrid_job_duration_seconds_count": 3,
                ("valuegrid_http_requests_total", "GET", "/v1/algorithms", "200"): request_count,
                ("valuegrid_http_requests_total", "POST", "/v1/jobs", "201"): 9,
                ("valuegrid_http_request_duration_seconds_count", "/v1/algorithms"): request_count,
            }
            for _ in range(6):
                with Client(service.url) as scraper:
                    metrics = get_metrics(scraper)
                assert {name: metrics.get(name) for name in expected} == expected


def test_probe_exit_code_reports_health(service, sqlite_url, tmp_path):
    def is_healthy(target):
        return not subprocess.run([sys.executable, "-m", "service.probe", target]).returncode

    assert is_healthy(f"{service.url}/readyz")
    assert not is_healthy(f"http://127.0.0.1:{find_free_port()}/readyz")
    file = tmp_path / "healthy"
    assert not is_healthy(file)
    with start_worker(sqlite_url, health_file=file):
        wait_until(file.exists)
        assert is_healthy(file)
    os.utime(file, (0, 0))
    assert not is_healthy(file)


@pytest.mark.parametrize("name", Settings.model_fields)
def test_the_operations_page_lists_each_setting_with_its_default(name):
    page = (ROOT / "docs/operations.md").read_text()
    (documented_default,) = re.findall(
        rf"^\| `VALUEGRID_{name.upper()}` \| (.*?) \|", page, re.MULTILINE
    )
    if isinstance(default := Settings.model_fields[name].default, int | float):
        assert documented_default == f"{default:,}"


def test_the_operations_page_lists_each_metric(api):
    page = (ROOT / "docs/operations.md").read_text()
    names = re.findall(r"^# TYPE (\S+)", api.get("/metrics").text, re.MULTILINE)
    assert names
    assert [name for name in names if f"`{name}" not in page] == []
