"""The backup and restore commands of docs/operations.md, run while jobs write to the database."""

import contextlib
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.storage.database import Database
from tests.conftest import create_database, require_program
from tests.support.faults import (
    ENDLESS_JOB,
    SHORT_LEASE_SECONDS,
    build_lake_spec,
    execute_sql,
    get_job,
    get_outcome,
    wait_for_status,
)
from tests.support.postgres import find_programs
from tests.support.service import ROOT, Service, wait_until

PADDING_BLOCK_BYTES = 10**7


def run_documented_commands(marker, url, directory):
    """Run the first shell block of the operations page that contains `marker`."""
    page = (ROOT / "docs/operations.md").read_text()
    script = next(block for block in re.findall(r"```sh\n(.*?)```", page, re.S) if marker in block)
    path = os.pathsep.join([str(find_programs() or directory), os.environ["PATH"]])
    environment = os.environ | {"VALUEGRID_DATABASE_URL": url, "PATH": path}
    subprocess.run(["sh", "-ec", script], cwd=directory, env=environment, check=True, timeout=300)


@contextlib.contextmanager
def generate_write_load(api):
    """Run small jobs continuously. Each must succeed."""
    stop_event, jobs = threading.Event(), []

    def run_jobs():
        while not stop_event.is_set():
            jobs.append(api.run(build_lake_spec()))

    with ThreadPoolExecutor() as pool:
        future = pool.submit(run_jobs)
        try:
            wait_until(lambda: jobs)
            yield
        finally:
            stop_event.set()
        future.result()


@pytest.mark.parametrize(
    "padding_bytes", [2 * 10**7, pytest.param(10**9, marks=pytest.mark.slow)], ids=["20MB", "1GB"]
)
def test_backup_under_load_restores_results_and_active_jobs(
    database_url, padding_bytes, tmp_path, request
):
    database_file = Database(database_url).file
    if database_file:
        require_program(shutil.which("sqlite3"), "sqlite3")
    directory = database_file.parent if database_file else tmp_path
    backup_marker, restore_marker = (
        ("VACUUM INTO", "cp backup.db") if database_file else ("pg_dump", "pg_restore")
    )
    with Service(database_url, lease_seconds=SHORT_LEASE_SECONDS) as service:
        api = service.api
        expected_outcome = get_outcome(api, stored_job := api.run(build_lake_spec()))
        for index in range(padding_bytes // PADDING_BLOCK_BYTES):
            insert = "INSERT INTO datasets (id, uploaded, data) VALUES (:id, false, :data)"
            execute_sql(database_url, insert, id=str(index), data=os.urandom(PADDING_BLOCK_BYTES))
        wait_for_status(api, running_job := api.submit(ENDLESS_JOB), "running")
        with generate_write_load(api):
            run_documented_commands(backup_marker, database_url, directory)
        assert api.delete(f"/v1/jobs/{stored_job['id']}").status_code == 204
        later_job = api.run(build_lake_spec())
        # This leaves a write-ahead log that does not belong to the backup.
        service.kill()

    restored_url = database_url if database_file else create_database("postgres", request)
    run_documented_commands(restore_marker, restored_url, directory)
    with Service(restored_url, lease_seconds=SHORT_LEASE_SECONDS) as service:
        api = service.api
        assert get_outcome(api, stored_job) == expected_outcome
        assert api.get(f"/v1/jobs/{later_job['id']}").status_code == 404
        wait_until(lambda: get_job(api, running_job)["attempts"] > 1)
        api.post(f"/v1/jobs/{running_job['id']}/cancel").raise_for_status()
        for job in api.get_json("/v1/jobs", limit=5)["items"]:
            assert job["id"] == running_job["id"] or get_outcome(api, job) == expected_outcome
    assert execute_sql(restored_url, "SELECT sum(length(data)) FROM datasets") == [(padding_bytes,)]
    if database_file:
        assert execute_sql(restored_url, "PRAGMA integrity_check") == [("ok",)]
