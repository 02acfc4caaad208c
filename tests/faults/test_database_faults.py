"""Database outages and full disks."""

import contextlib
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.conftest import DATABASES, require_program
from tests.support.faults import (
    SHORT_LEASE_SECONDS,
    SWEEP,
    build_lake_spec,
    count_rows,
    execute_sql,
    get_job,
    get_metrics,
    get_outcome,
    get_ranking,
    start_long_job,
)
from tests.support.postgres import PASSWORD, SERVER_USER, Postgres, find_programs
from tests.support.service import Command, Service


@pytest.fixture(scope="module")
def dedicated_postgres():
    require_program(find_programs(), "Postgres")
    with Postgres() as server:
        yield server


def test_outage_returns_503_logs_once_and_recovers(
    dedicated_postgres, baseline_outcome, baseline_ranking
):
    with Service(
        dedicated_postgres.create_database(), lease_seconds=SHORT_LEASE_SECONDS
    ) as service:
        api = service.api
        job, sweep = start_long_job(service), api.submit(SWEEP, "sweeps")
        dedicated_postgres.stop("immediate")
        event_count, deadline = (
            len(service.list_events()),
            time.monotonic() + SHORT_LEASE_SECONDS + 1,
        )
        while time.monotonic() < deadline:
            reads = map(api.get, ["/readyz", "/v1/jobs", f"/v1/jobs/{job['id']}?wait=5"])
            for response in (api.post("/v1/jobs", json=build_lake_spec()), *reads):
                assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
                assert PASSWORD not in response.text
            time.sleep(0.1)
        assert api.get("/healthz").status_code == 200
        assert get_metrics(api)["valuegrid_database_up"] == 0
        assert (
            max(Counter(event["pid"] for event in service.list_events()[event_count:]).values())
            <= 2
        )

        dedicated_postgres.start()
        assert get_outcome(api, job) == baseline_outcome
        assert get_ranking(api, sweep) == baseline_ranking
        assert get_job(api, job)["attempts"] == 1
        api.run(build_lake_spec())
        service.wait_for_events("database available again")
        assert PASSWORD not in service.log
        assert "Traceback" not in service.log


def test_startup_waits_for_postgres(dedicated_postgres):
    url = dedicated_postgres.create_database()
    dedicated_postgres.stop()
    with Command(url, "migrate") as command:
        try:
            command.wait_for_events("waiting for database")
        finally:
            dedicated_postgres.start()
        assert command.process.wait(60) == 0


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory(prefix="valuegrid-disk-") as directory:
        mount = ["mount", "-t", "tmpfs", "-o", "size=40m,mode=0777", "tmpfs", directory]
        if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("mounting a tmpfs requires root on Linux")
        yield Path(directory)
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.fixture(params=DATABASES)
def small_disk_url(request, small_disk):
    """A database on `small_disk`. The write-ahead log of Postgres is on another disk."""
    if request.param == "sqlite":
        yield f"sqlite:///{small_disk}/valuegrid.db"
        return
    server = request.getfixturevalue("dedicated_postgres")
    (tables := small_disk / "tables").mkdir()
    shutil.chown(tables, SERVER_USER)
    execute_sql(server.get_url(), f"CREATE TABLESPACE small LOCATION '{tables}'")
    execute_sql(server.get_url(), "CREATE DATABASE small_disk TABLESPACE small")
    yield server.get_url("small_disk")
    execute_sql(server.get_url(), "DROP DATABASE small_disk WITH (FORCE)")
    execute_sql(server.get_url(), "DROP TABLESPACE small")


def fill_disk(file):
    with file.open("wb", buffering=0) as filler, contextlib.suppress(OSError):
        while True:
            filler.write(bytes(4096))


def build_random_log():
    """Return a CSV log that compresses to about 1 MB."""
    return "episode,state,reward\n" + "".join(f"0,0,{random.random()}\n" for _ in range(130_000))


def test_full_disk_fails_the_job_and_preserves_stored_data(small_disk, small_disk_url):
    with Service(small_disk_url, workers=1) as service:
        api = service.api
        stored_job = api.run(build_lake_spec())
        expected_outcome = get_outcome(api, stored_job)

        hyperparameters = {"steps": 150_000_000, "exploring_starts": 0}
        spec = build_lake_spec(record="all", hyperparameters=hyperparameters)
        job = api.wait_for_completion(api.submit(spec))
        assert (job["status"], job["error"]["code"]) == ("failed", "disk_full")
        assert count_rows(small_disk_url, "outputs", job) == 0
        assert api.delete(f"/v1/jobs/{job['id']}").status_code == 204

        fill_disk(small_disk / "filler")
        uploads = (api.post("/v1/datasets", content=build_random_log()) for _ in range(50))
        response = next(upload for upload in uploads if upload.status_code != 201)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "60")
        assert "disk is full" in response.json()["detail"]
        assert get_outcome(api, stored_job) == expected_outcome
        submissions = [api.post("/v1/jobs", json=build_lake_spec(100_000)) for _ in range(20)]
        assert {submission.status_code for submission in submissions} <= {201, 503}
        accepted = [submission.json() for submission in submissions if submission.is_success]

        subprocess.run(["mount", "-o", "remount,size=512m", small_disk], check=True)
        for job in map(api.wait_for_completion, accepted):
            assert job["status"] == "succeeded" or job["error"]["code"] == "disk_full"
        assert get_outcome(api, api.submit(build_lake_spec())) == expected_outcome
        assert "Traceback" not in service.log
    if small_disk_url.startswith("sqlite"):
        assert execute_sql(small_disk_url, "PRAGMA integrity_check") == [("ok",)]
