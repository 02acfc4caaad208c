"""Writes a database snapshot, with the responses that every later version must reproduce.

Run `python -m tests.support.database_snapshots [EXECUTABLE]` before releasing a schema revision.
EXECUTABLE is the `valuegrid` command that writes the database; the default is this checkout's.
"""

import contextlib
import gzip
import json
import sqlite3
import sys
import tempfile
from pathlib import Path

from tests.support.faults import ENDLESS_JOB, build_lake_spec, find_worker_process
from tests.support.service import COMMAND, ROOT, Service, load_example

SNAPSHOT_DIRECTORY = ROOT / "tests/data/databases"
LEARNERS = (
    "q_learning",
    "sarsa",
    "expected_sarsa",
    "double_q_learning",
    "n_step_sarsa",
    "dyna_q",
    "mc_control",
    "mc_prediction",
    "td_prediction",
)


def read_snapshot(revision, suffix):
    return gzip.decompress((SNAPSHOT_DIRECTORY / f"{revision}.{suffix}.gz").read_bytes()).decode()


def generate_specs(log):
    """Yield specs that cover each kind of source and learner. `log` names an uploaded dataset."""
    yield from map(load_example, ("maze-routes", "machine-replacement"))
    yield {"algorithm": "td_prediction", "trajectories": log}
    yield {"algorithm": "value_iteration", "trajectories": log}
    inline_log = [[{"state": step % 5, "reward": 1} for step in range(10)]] * 100
    yield {"algorithm": "mc_prediction", "trajectories": inline_log}
    short_run = {"hyperparameters": {"episodes": 20}, "seed": 1}
    yield {"environment": "CartPole-v1", "algorithm": "sarsa"} | short_run
    yield {"environment": "Blackjack-v1", "algorithm": "mc_control", "record": "none"} | short_run
    cliff = {"id": "CliffWalking-v1", "max_episode_steps": 50}
    variants = [(algorithm, {}) for algorithm in LEARNERS] + [
        ("sarsa", {"lambda": 0.8}),
        ("td_prediction", {"lambda": 0.8}),
        ("q_learning", {"epsilon": 0.2, "alpha": 0.3}),
        ("expected_sarsa", {"exploration": "softmax"}),
    ]
    for algorithm, hyperparameters in variants:
        yield {
            "environment": cliff,
            "algorithm": algorithm,
            "hyperparameters": {"steps": 2000} | hyperparameters,
            "seed": 2,
        }
    yield build_lake_spec(start_from="@lake")
    yield build_lake_spec(algorithm="td_prediction", policy={"job": "@lake"})


def run_jobs(service, log):
    """Store jobs of every terminal status, an alias and a sweep."""
    api = service.api
    lake_job = api.run(build_lake_spec(50_000))
    api.put("/v1/aliases/lake", json={"job": lake_job["id"]}).raise_for_status()
    for spec in generate_specs(log):
        api.run(spec)
    sweep = {"base": build_lake_spec(), "vary": {"algorithm": ["q_learning", "sarsa"]}, "seeds": 2}
    api.run(sweep, "sweeps")
    find_worker_process(service, failed_job := api.submit(ENDLESS_JOB)).kill()
    api.wait_for_completion(failed_job)
    api.post(f"/v1/jobs/{api.submit(ENDLESS_JOB)['id']}/cancel").raise_for_status()


def queue_jobs(api, log):
    """Submit jobs to a service without workers, and return them."""
    specs = {
        "learner": build_lake_spec(50_000, seed=3),
        "warm start": build_lake_spec(start_from="@lake", seed=4),
        "planner": {"environment": "FrozenLake-v1", "algorithm": "value_iteration"},
        "log prediction": {"algorithm": "mc_prediction", "trajectories": log},
        "log control": {"algorithm": "policy_iteration", "trajectories": log},
    }
    jobs = [api.submit(spec | {"name": name}) for name, spec in specs.items()]
    limited_lake = {"id": "FrozenLake-v1", "max_episode_steps": 12}
    limited_spec = specs["planner"] | {"environment": limited_lake, "name": "step limit"}
    # Only revision 0001 accepts a step limit for a planner.
    if (response := api.post("/v1/jobs", json=limited_spec)).is_success:
        jobs.append(response.json())
    return jobs


def generate_paths(api, dataset_id):
    yield from ("/v1/jobs?limit=100", "/v1/sweeps", "/v1/aliases", "/v1/jobs/@lake")
    yield f"/v1/datasets/{dataset_id}"
    for sweep in api.get_json("/v1/sweeps")["items"]:
        yield from (f"/v1/sweeps/{sweep['id']}{suffix}" for suffix in ("", "/curve"))
    for job in api.get_json("/v1/jobs", status="succeeded", limit=100)["items"]:
        path = f"/v1/jobs/{job['id']}"
        yield from (f"{path}/tables/{name}" for name in job["result"]["tables"])
        if episode_count := job["result"]["episodes"]:
            yield from (f"{path}/episodes", f"{path}/curve")
            if job["spec"]["record"] != "none":
                yield from (f"{path}/episodes/{index}" for index in (0, episode_count - 1))


def write_snapshot(executable, database_file):
    url = f"sqlite:///{database_file}"
    options = {"command": executable, "cwd": database_file.parent}
    with Service(url, workers=1, max_attempts=1, **options) as service:
        upload = (ROOT / "examples/support-tickets.csv").read_bytes()
        log = {"dataset": service.api.post("/v1/datasets", content=upload).json()["id"]}
        run_jobs(service, log)
    with Service(url, workers=0, **options) as service:
        queued_jobs = queue_jobs(service.api, log)
        paths = generate_paths(service.api, log["dataset"])
        responses = {path: service.api.get(path).raise_for_status().json() for path in paths}
    with contextlib.closing(sqlite3.connect(database_file)) as connection:
        dump = "\n".join(connection.iterdump())
        revision = "0001" if "alembic_version" in dump else None
        if revision is None:
            (revision,) = connection.execute("SELECT * FROM valuegrid_version").fetchone()
    with Service(url, workers=1, **options) as service:
        queued_job_tables = {
            job["name"]: service.api.get_grids(service.api.wait_for_completion(job))
            for job in queued_jobs
        }
    expected = {"responses": responses, "queued_job_tables": queued_job_tables}
    for suffix, text in (("sql", dump), ("json", json.dumps(expected))):
        compressed = gzip.compress(text.encode(), mtime=0)
        (SNAPSHOT_DIRECTORY / f"{revision}.{suffix}.gz").write_bytes(compressed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        write_snapshot(sys.argv[1] if sys.argv[1:] else COMMAND, Path(directory, "valuegrid.db"))
