"""Long jobs resume from their checkpoints, and keep their tables at the run-time limit."""

import signal

import numpy as np
import pytest

from tests.support.faults import (
    ENDLESS_JOB,
    LONG_JOB,
    SHORT_LEASE_SECONDS,
    build_lake_spec,
    execute_sql,
    find_worker_process,
    get_outcome,
)
from tests.support.service import Service, wait_until


def count_checkpoint_rows(url):
    return execute_sql(url, "SELECT count(*) FROM outputs WHERE name = '.checkpoint'")[0][0]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_interrupted_job_resumes_and_equals_an_uninterrupted_one(
    database_url, baseline_outcome, signal_number
):
    settings = {"checkpoint_seconds": 0.1, "lease_seconds": SHORT_LEASE_SECONDS}
    with Service(database_url, workers=1, **settings) as service:
        job = service.api.submit(LONG_JOB)
        worker = find_worker_process(service, job)
        wait_until(lambda: count_checkpoint_rows(database_url))
        worker.send_signal(signal_number)
        assert get_outcome(service.api, job) == baseline_outcome
        assert service.list_events("job resumed from checkpoint")
        assert count_checkpoint_rows(database_url) == 0


def test_job_continues_from_the_tables_of_one_that_reached_the_run_time_limit(sqlite_url):
    with Service(sqlite_url, workers=1, max_run_seconds=1, checkpoint_seconds=0.3) as service:
        api = service.api
        failed = api.wait_for_completion(api.submit(ENDLESS_JOB))
        assert failed["error"]["code"] == "limit_exceeded"
        assert api.get(f"/v1/jobs/{failed['id']}/tables/q").status_code == 409
        continued = api.run(build_lake_spec(10, start_from=failed["id"]))
        assert np.sum(api.get_grid(continued, "counts")) >= failed["progress"]["steps"] > 10
