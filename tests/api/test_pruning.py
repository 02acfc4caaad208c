"""Pruning of old jobs, sweeps and datasets."""

import contextlib
import time

import pytest

from service.core.errors import InputError
from service.jobs.pruning import PruneReport, parse_duration, prune
from service.storage.database import Database
from tests.support.service import Service

SPEC = {"environment": "FrozenLake-v1", "algorithm": "value_iteration"}
SWEEP = {"base": SPEC, "vary": {"hyperparameters.gamma": [0.5, 0.9]}, "seeds": 1}


def test_duration_requires_a_unit():
    assert [*map(parse_duration, ("0s", "90m", "1.5h", "30d"))] == [0, 5400, 5400, 2_592_000]
    for text in ("30", "-1d", "1M", "d", ""):
        with pytest.raises(InputError, match="30d"):
            parse_duration(text)


def test_prune_deletes_only_what_is_old_and_unreferenced(database_url):
    with (
        Service(database_url, workers=1) as service,
        contextlib.closing(Database(database_url)) as database,
    ):
        client = service.api.client

        def upload_log(reward):
            return client.upload_dataset(f"episode,state,reward\n1,A,{reward}\n".encode())

        # Expired: an unused dataset, a job with its log, a chain of two jobs, and a sweep.
        upload_log(1)
        client.run_job(algorithm="mc_prediction", trajectories=upload_log(2))
        client.run_job(SPEC, start_from=client.run_job(SPEC))
        client.run_sweep(SWEEP)

        used_log, reuploaded_log = upload_log(3), upload_log(4)
        previous = client.run_job(algorithm="mc_prediction", trajectories=used_log)
        indirect_source = client.run_job(SPEC)
        source = client.run_job(SPEC, start_from=indirect_source)
        aliased_sweep = client.run_sweep(SWEEP)
        members = aliased_sweep.get_jobs(0) + aliased_sweep.get_jobs(1)
        client.set_alias("prod", previous)
        client.set_alias("prod", members[0])
        active = client.submit_job(SPEC, algorithm="sarsa", hyperparameters={"steps": 1e10})
        assert prune(database, 3600) == PruneReport(0, 0, 0)

        cutoff_time = time.monotonic()
        time.sleep(1)
        recent = client.submit_job(SPEC, start_from=source).cancel()
        upload_log(4)
        job_count = len(list(client.iter_jobs()))
        expected_report = PruneReport(job_count=5, sweep_count=1, dataset_count=2)
        assert prune(database, time.monotonic() - cutoff_time, dry_run=True) == expected_report
        assert len(list(client.iter_jobs())) == job_count
        assert prune(database, time.monotonic() - cutoff_time) == expected_report

        retained_jobs = [previous, indirect_source, source, *members, active, recent]
        assert {job.id for job in client.iter_jobs()} == {job.id for job in retained_jobs}
        assert [sweep.id for sweep in client.iter_sweeps()] == [aliased_sweep.id]
        assert set(client.iter_datasets()) == {used_log, reuploaded_log}
        active.cancel()
