"""Jobs and sweeps from many clients, while workers are killed and the database restarts."""

import contextlib
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.conftest import DATABASES, require_program
from tests.support.faults import build_lake_spec, execute_sql, get_metrics
from tests.support.postgres import Postgres, find_programs
from tests.support.service import Service, load_example

pytestmark = pytest.mark.slow

JOB_COUNT, CLIENT_COUNT, TIMEOUT_SECONDS = 2000, 16, 900
SPECS = [
    load_example("maze-routes"),
    load_example("machine-replacement"),
    *(build_lake_spec(200_000, seed) for seed in range(4)),
    *(build_lake_spec(20_000, seed, algorithm="sarsa") for seed in range(44)),
]
SWEEP = {
    "base": build_lake_spec(20_000),
    "vary": {"algorithm": ["q_learning", "sarsa"]},
    "seeds": 50,
}
SWEEP_JOB_COUNT, CHECKPOINT_SECONDS = 100, 0.1
CHECKPOINTED_JOB = build_lake_spec(hyperparameters={"steps": 30_000_000, "exploring_starts": 0})
ROUND_COUNT = 10
"""Each round of jobs also has one `SWEEP` and one `CHECKPOINTED_JOB`."""
DISTINCT_BODIES = [*SPECS, SWEEP, CHECKPOINTED_JOB]
ROUND_BODIES = [
    SWEEP,
    CHECKPOINTED_JOB,
    *(SPECS[index % len(SPECS)] for index in range(JOB_COUNT // ROUND_COUNT)),
]
BODIES = ROUND_BODIES * ROUND_COUNT
TOTAL_JOB_COUNT = JOB_COUNT + ROUND_COUNT * (SWEEP_JOB_COUNT + 1)


def run_with_retries(api, body, index, deadline):
    """Run the job or sweep `body` with retries after 503, and return its outputs or ranking.

    `index` determines its idempotency key.
    """

    def request_with_retries(method, path, **options):
        while True:
            assert time.monotonic() < deadline, f"submission {index} timed out"
            if (response := api.request(method, path, **options)).status_code != 503:
                return response.raise_for_status().json()
            time.sleep(float(response.headers["Retry-After"]))

    collection = "/v1/sweeps" if body is SWEEP else "/v1/jobs"
    key = {"Idempotency-Key": f"soak-{index}"}
    job = request_with_retries("POST", collection, json=body, headers=key)
    path = f"{collection}/{job['id']}"
    while job["status"] in ("queued", "running"):
        job = request_with_retries("GET", f"{path}?wait=30")
    assert job["status"] == "succeeded", job
    if body is SWEEP:
        ranking = [variant | {"jobs": len(variant["jobs"])} for variant in job["variants"]]
        return ranking, request_with_retries("GET", f"{path}/curve")
    parts = [f"tables/{name}" for name in job["result"]["tables"]]
    if episodes := job["result"]["episodes"]:
        parts.append(f"episodes/{episodes - 1}")
    return [request_with_retries("GET", f"{path}/{part}") for part in parts]


def inject_faults(service, server, results):
    faults, rng = Counter(), random.Random(0)
    restarts = [(JOB_COUNT // 3, "fast"), (2 * JOB_COUNT // 3, "immediate")] if server else []
    while (done_count := sum(result.done() for result in results)) < len(results):
        if restarts and done_count >= restarts[0][0]:
            server.stop(restarts.pop(0)[1])
            server.start()
            faults["restarts"] += 1
        time.sleep(rng.uniform(0, 1.5))
        started = {event["pid"] for event in service.list_events("worker ready")}
        children = psutil.Process(service.process.pid).children()
        if workers := [child for child in children if child.pid in started]:
            rng.choice(workers).kill()
            faults["kills"] += 1
    return faults


@pytest.fixture(scope="module")
def baseline_results(api):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    return [
        run_with_retries(api, body, index, deadline) for index, body in enumerate(DISTINCT_BODIES)
    ]


@pytest.mark.parametrize("kind", DATABASES)
def test_all_jobs_succeed_with_baseline_results(kind, baseline_results, sqlite_url):
    with contextlib.ExitStack() as stack:
        server = None
        if kind == "postgres":
            require_program(find_programs(), "Postgres")
            server = stack.enter_context(Postgres())
        url = server.create_database() if server else sqlite_url
        pool = stack.enter_context(ThreadPoolExecutor(CLIENT_COUNT))
        # A checkpointed job outlives many kills.
        settings = {"checkpoint_seconds": CHECKPOINT_SECONDS, "max_attempts": 100}
        service, start_time = stack.enter_context(Service(url, **settings)), time.monotonic()

        def matches_baseline(index, body):
            result = run_with_retries(service.api, body, index, start_time + TIMEOUT_SECONDS)
            return result == baseline_results[DISTINCT_BODIES.index(body)]

        results = [pool.submit(matches_baseline, index, body) for index, body in enumerate(BODIES)]
        faults = inject_faults(service, server, results)
        assert all(result.result() for result in results)
        assert execute_sql(url, "SELECT status, count(*) FROM jobs GROUP BY 1") == [
            ("succeeded", TOTAL_JOB_COUNT)
        ]
        metrics = get_metrics(service.api)
        assert metrics["valuegrid_jobs_ended_total", "succeeded"] == TOTAL_JOB_COUNT
        lost_count = metrics["valuegrid_lost_attempts_total"]
        assert lost_count > 0
        assert service.list_events("job resumed from checkpoint")
        assert faults["restarts"] == (2 if server else 0)
        assert "database is locked" not in service.log
        assert [event for event in service.list_events() if event["level"] == "error"] == []
        seconds = time.monotonic() - start_time
        print(f"{TOTAL_JOB_COUNT} jobs, {seconds:.0f} s, {faults}, {lost_count:.0f} lost attempts")
