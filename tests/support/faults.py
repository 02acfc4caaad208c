"""Job specs and inspection helpers for the fault tests."""

import contextlib
import hashlib
import sys

import psutil
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from service.storage.database import Database
from tests.support.service import Command, wait_until

SHORT_LEASE_SECONDS = 3


def build_lake_spec(steps=1000, seed=1, **fields):
    return {
        "environment": "FrozenLake8x8-v1",
        "algorithm": "q_learning",
        "seed": seed,
        "hyperparameters": {"steps": steps},
    } | fields


LONG_JOB = build_lake_spec(
    record="all", hyperparameters={"steps": 30_000_000, "exploring_starts": 0}
)
"""A job that writes partial outputs long before it finishes."""
ENDLESS_JOB = build_lake_spec(10_000_000_000, record="none")
SWEEP = {
    "base": build_lake_spec(2_000_000),
    "vary": {"algorithm": ["q_learning", "sarsa"]},
    "seeds": 4,
}


def get_outcome(api, job):
    """Wait for `job` to succeed, and return its outputs without its id and timings."""
    job = api.wait_for_completion(job)
    assert job["status"] == "succeeded", job
    path, result = f"/v1/jobs/{job['id']}", job["result"]
    episodes = (0, result["episodes"] // 2, result["episodes"] - 1)
    return {
        "totals": [result[name] for name in ("episodes", "steps", "mean_reward_last_100")],
        "tables": api.get_grids(job),
        "curve": api.get_json(f"{path}/curve"),
        "episodes": [api.get_episode(job, index) for index in episodes],
    }


def get_ranking(api, sweep):
    sweep = api.wait_for_completion(sweep, "sweeps")
    assert sweep["status"] == "succeeded", sweep
    return [variant | {"jobs": len(variant["jobs"])} for variant in sweep["variants"]]


def get_job(api, job):
    return api.get_json(f"/v1/jobs/{job['id']}")


def wait_for_status(api, job, status):
    wait_until(lambda: get_job(api, job)["status"] == status)


def get_metrics(api):
    """Return the samples by name and label values: `metrics["valuegrid_jobs", "queued"]`."""
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {
        (sample.name, *sample.labels.values()) if sample.labels else sample.name: sample.value
        for family in families
        for sample in family.samples
    }


@contextlib.contextmanager
def open_transaction(url):
    with contextlib.closing(Database(url)) as database, database.open_transaction() as connection:
        yield connection


def execute_sql(url, statement, **parameters):
    with contextlib.closing(Database(url)) as database, database.connect() as connection:
        result = connection.execute(sa.text(statement), parameters)
        return result.all() if result.returns_rows else None


def count_rows(url, table, job=None):
    where = f"WHERE job_id = '{job['id']}'" if job else ""
    return execute_sql(url, f"SELECT count(*) FROM {table} {where}")[0][0]


def get_stored_rows(url, job):
    """Return the row of `job` and the digests of its outputs."""
    outputs = execute_sql(url, "SELECT * FROM outputs WHERE job_id = :id", id=job["id"])
    digests = {(row.name, row.position, hashlib.sha256(row.data).digest()) for row in outputs}
    return execute_sql(url, "SELECT * FROM jobs WHERE id = :id", id=job["id"]), digests


def start_long_job(service):
    """Submit LONG_JOB, and return it once it has written partial outputs."""
    job = service.api.submit(LONG_JOB)
    wait_until(lambda: count_rows(service.database_url, "outputs", job))
    return job


def find_worker_process(command, job):
    def list_start_events():
        return [
            event for event in command.list_events("job started") if event["job_id"] == job["id"]
        ]

    return psutil.Process(wait_until(list_start_events)[-1]["pid"])


def has_exited(process):
    """A process is a zombie once its first thread ends, but holds its sockets until the last."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def write_launcher(directory, setup_code):
    """Write a `valuegrid` executable that first runs `setup_code`, and return its path."""
    path = directory / "valuegrid"
    path.write_text(
        f"#!{sys.executable}\nfrom service.cli import main\n{setup_code}\n"
        "if __name__ == '__main__':\n    main()\n"
    )
    path.chmod(0o755)
    return path


def assert_start_fails(url, expected_message, **options):
    """Assert that `valuegrid migrate` exits with `expected_message` and without a traceback."""
    with Command(url, "migrate", **options) as command:
        assert command.process.wait(60) == 1
        assert expected_message in command.log
        assert "Traceback" not in command.log


@contextlib.contextmanager
def start_worker(url, **settings):
    with Command(url, "worker", "--workers", 1, **settings) as command:
        command.wait_for_events("worker ready")
        yield command
