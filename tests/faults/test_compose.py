"""The Compose stack. COMPOSE names a command to use in place of `docker compose`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import time

import pytest

from tests.api.test_action_sequences import assert_published, build_maze_spec
from tests.conftest import require_program
from tests.support.faults import build_lake_spec, get_job, get_metrics, get_outcome
from tests.support.postgres import find_free_port
from tests.support.service import ROOT, Client, wait_until

pytestmark = pytest.mark.slow

COMPOSE = shlex.split(os.environ.get("COMPOSE", "docker compose"))
PORT = find_free_port()
COMPOSE_ENVIRONMENT = {
    # A separate project, so that `down --volumes` cannot delete a developer's data.
    "COMPOSE_PROJECT_NAME": "valuegrid-test",
    "API_PORT": str(PORT),
    "VALUEGRID_API_KEY": "",
}


def run_compose(arguments, data=None):
    command, environment = [*COMPOSE, *shlex.split(arguments)], os.environ | COMPOSE_ENVIRONMENT
    return subprocess.run(
        command, cwd=ROOT, env=environment, input=data or b"", stdout=subprocess.PIPE, check=True
    ).stdout


def start_stack():
    run_compose("up --detach --wait --scale worker=2")


@pytest.fixture(scope="module")
def stack():
    require_program(shutil.which(COMPOSE[0]), COMPOSE[0])
    try:
        run_compose("build")
        start_stack()
        with Client(f"http://127.0.0.1:{PORT}") as api:
            yield api
    finally:
        run_compose("down --volumes")


@pytest.mark.parametrize("visit", ["every", "first"])
def test_action_sequences_give_the_published_tables(stack, visit):
    job = stack.run(build_maze_spec(visit=visit))
    assert_published(stack.get_grids(job), visit)
    assert stack.get(f"/v1/jobs/{job['id']}/tables/values.png").status_code == 200


def test_only_the_api_is_published_and_only_on_loopback(stack):
    services = json.loads(run_compose("config --format json"))["services"]
    hosts = [
        (name, port["host_ip"]) for name in services for port in services[name].get("ports", [])
    ]
    assert hosts == [("api", "127.0.0.1")]
    assert stack.get("/v1/jobs", headers={"Host": "api:8000"}).status_code == 200
    assert stack.get("/v1/jobs", headers={"Host": "other.example"}).status_code == 400


@pytest.mark.parametrize("name", ["api", "worker"])
def test_container_is_not_root_and_has_prebuilt_caches(stack, name):
    assert run_compose(f"exec -T {name} id -u").strip() != b"0"
    cached = run_compose(f"exec -T {name} find .cache -type f")
    assert b".nbc" in cached
    assert b"fontlist" in cached
    since_start = "-newer /etc/hostname"
    assert run_compose(f"exec -T {name} find .cache -type f ! -name lock {since_start}") == b""


def test_kernels_can_be_compiled_for_another_cpu(stack):
    run_compose("exec -T --env NUMBA_CPU_NAME=generic api valuegrid compile")
    assert run_compose("exec -T api find .cache -name *.nbc -newer /etc/hostname")


def test_job_is_retried_after_its_container_is_killed(stack):
    spec = build_lake_spec(300_000_000)
    job = stack.submit(spec)
    wait_until(lambda: get_job(stack, job)["progress"]["steps"])
    logs = {index: run_compose(f"logs --no-log-prefix --index {index} worker") for index in (1, 2)}
    (busy_index,) = (index for index, log in logs.items() if job["id"].encode() in log)
    # Compose cannot kill one replica, but a container exits with its main process.
    main_process = int(re.search(rb'"database ready".*"pid":(\d+)', logs[busy_index])[1])
    run_compose(f"exec --detach --index {busy_index} worker sh -c 'kill -9 {main_process}'")
    start_time = time.monotonic()
    wait_until(lambda: get_job(stack, job)["attempts"] == 2, 30)
    print(f"running again after {time.monotonic() - start_time:.1f} s")
    assert get_outcome(stack, stack.submit(spec)) == get_outcome(stack, job)
    assert get_metrics(stack)["valuegrid_lost_attempts_total"] == 1


def test_backup_restores_a_deleted_job(stack):
    """These are the commands of docs/operations.md."""
    expected_outcome = get_outcome(stack, job := stack.run(build_lake_spec()))
    backup = run_compose("exec -T postgres pg_dump -U valuegrid -Fc valuegrid")
    assert stack.delete(f"/v1/jobs/{job['id']}").status_code == 204
    run_compose("stop api worker")
    run_compose("exec -T postgres dropdb -U valuegrid valuegrid")
    run_compose("exec -T postgres pg_restore -U valuegrid --create -d postgres", backup)
    start_stack()
    assert get_outcome(stack, job) == expected_outcome
    stack.run(build_lake_spec())
