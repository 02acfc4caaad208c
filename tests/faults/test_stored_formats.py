"""Migrations, database snapshots of released versions, and data from later versions."""

import contextlib
import json
import sqlite3
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from service.jobs.initialization import initialize_database
from service.storage import migrate, schema
from service.storage.database import Database
from tests.conftest import DATABASES, create_database
from tests.support.database_snapshots import LEARNERS, SNAPSHOT_DIRECTORY, read_snapshot
from tests.support.faults import (
    assert_start_fails,
    build_lake_spec,
    execute_sql,
    open_transaction,
    start_worker,
)
from tests.support.service import ROOT, Service

SNAPSHOT_REVISIONS = sorted(
    file.name.partition(".")[0] for file in SNAPSHOT_DIRECTORY.glob("*.sql.gz")
)


def test_the_migrations_match_the_models(database_url):
    initialize_database(Database(database_url))
    options = {
        "compare_server_default": True,
        "include_name": lambda name, kind, _: (
            kind != "table" or not name.startswith(("huey_", migrate.VERSION_TABLE_NAME))
        ),
    }
    with open_transaction(database_url) as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []


def test_each_revision_before_the_newest_has_a_snapshot():
    assert set(migrate.list_revisions()[1:]) <= set(SNAPSHOT_REVISIONS)


def restore_snapshot(revision, url, scratch_file):
    """Load the SQLite dump of `revision` into `url`. For Postgres, copy it via `scratch_file`."""
    database_file = Database(url).file
    with contextlib.closing(sqlite3.connect(database_file or scratch_file)) as connection:
        connection.executescript(read_snapshot(revision, "sql"))
    if database_file:
        return
    with open_transaction(f"sqlite:///{scratch_file}") as source, open_transaction(url) as target:
        config = migrate.build_alembic_config()
        config.attributes["connection"] = target
        command.upgrade(config, revision)
        # The version table is copied like any other, under the name that it had in `revision`.
        target.exec_driver_sql(f"DROP TABLE {migrate.VERSION_TABLE_NAME}")
        (tables := sa.MetaData()).reflect(source)
        for table in tables.sorted_tables:
            table.create(target, checkfirst=True)
            target.execute(table.insert(), source.execute(table.select()).mappings().all())
            if "seq" in table.c:
                last_seq = sa.func.max(table.c.seq)
                target.execute(sa.select(sa.func.setval(f"{table.name}_seq_seq", last_seq)))


def remove_added_fields(expected, actual):
    """Return `actual` without the object members that `expected` lacks."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        common_keys = expected.keys() & actual.keys()
        return {key: remove_added_fields(expected[key], actual[key]) for key in common_keys}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return list(map(remove_added_fields, expected, actual))
    return actual


@pytest.fixture(scope="module", params=product(SNAPSHOT_REVISIONS, DATABASES), ids="-".join)
def upgraded(request, tmp_path_factory):
    """A snapshot after its upgrade: the expected and actual responses, and a client.

    The responses are read before a worker starts, while the snapshot's jobs are still queued.
    """
    revision, kind = request.param
    url = create_database(kind, request)
    restore_snapshot(revision, url, tmp_path_factory.mktemp("snapshot") / "scratch.db")
    expected = json.loads(read_snapshot(revision, "json"))
    with Service(url, workers=0) as service:
        actual_responses = {path: service.api.get(path).json() for path in expected["responses"]}
        with start_worker(url):
            yield SimpleNamespace(
                api=service.api,
                url=url,
                jobs=expected["responses"]["/v1/jobs?limit=100"]["items"],
                actual_responses=actual_responses,
                **expected,
            )


def test_upgraded_snapshot_gives_identical_responses(upgraded):
    for path, expected in upgraded.responses.items():
        assert remove_added_fields(expected, upgraded.actual_responses[path]) == expected, path


def test_upload_gets_the_dataset_id_of_the_snapshot(upgraded):
    upload = (ROOT / "examples/support-tickets.csv").read_bytes()
    dataset_id = upgraded.api.post("/v1/datasets", content=upload).json()["id"]
    assert f"/v1/datasets/{dataset_id}" in upgraded.responses


def test_echoed_specs_give_the_same_learned_tables_bit_for_bit(upgraded):
    compared_algorithms = set()
    for job in upgraded.jobs:
        if job["status"] != "succeeded":
            continue
        spec, table_names = job["spec"], job["result"]["tables"]
        new_job = upgraded.api.run(spec)
        assert set(new_job["result"]["tables"]) >= set(table_names)
        if "environment" in spec and spec["algorithm"] in LEARNERS:
            compared_algorithms.add(spec["algorithm"])
            for name in table_names:
                expected = upgraded.responses[f"/v1/jobs/{job['id']}/tables/{name}"]["grid"]
                assert upgraded.api.get_grid(new_job, name) == expected, (name, spec)
    assert compared_algorithms == set(LEARNERS)


def test_queued_jobs_finish_after_the_upgrade(upgraded):
    api, expected_tables = upgraded.api, upgraded.queued_job_tables
    jobs = {
        job["name"]: api.wait_for_completion(job)
        for job in upgraded.jobs
        if job["status"] == "queued"
    }
    assert jobs.keys() == expected_tables.keys()
    # Revision 0001 ignored a planner's step limit, and returned the values of another problem.
    if limited_job := jobs.pop("step limit", None):
        assert (limited_job["status"], limited_job["attempts"]) == ("failed", 1)
        assert "horizon" in limited_job["error"]["message"]
    assert {name: job["status"] for name, job in jobs.items()} == dict.fromkeys(jobs, "succeeded")
    for name in ("learner", "warm start"):
        tables = api.get_grids(jobs[name])
        assert remove_added_fields(expected_tables[name], tables) == expected_tables[name]
    expected_values = np.array(expected_tables["planner"]["values"], dtype=float)
    values = np.array(api.get_grid(jobs["planner"], "values"), dtype=float)
    np.testing.assert_allclose(values, expected_values, atol=1e-6)
    for name in ("log prediction", "log control"):
        new_job = api.run(jobs[name]["spec"])
        for table_name in expected_tables[name]:
            assert api.get_grid(jobs[name], table_name) == api.get_grid(new_job, table_name)


def test_upgrade_fills_the_new_tables(upgraded):
    source_job_id = upgraded.responses["/v1/jobs/@lake"]["id"]
    history = execute_sql(upgraded.url, "SELECT name, job_id FROM alias_history")
    assert history == [("lake", source_job_id)]
    expected = {
        (job["id"], source_job_id) for job in upgraded.jobs if source_job_id in str(job["spec"])
    }
    assert len(expected) == 3
    assert expected <= set(map(tuple, execute_sql(upgraded.url, "SELECT * FROM job_references")))
    assert len(execute_sql(upgraded.url, "SELECT * FROM dataset_uploads")) == 1


def test_newer_schema_prevents_startup(database_url):
    initialize_database(Database(database_url))
    execute_sql(database_url, "UPDATE valuegrid_version SET version_num = '9999'")
    assert_start_fails(database_url, "schema version 9999 is newer than this release supports")


def test_running_service_reports_newer_formats(sqlite_url):
    with Service(sqlite_url, workers=0) as service:
        api = service.api
        newer, current = api.submit(build_lake_spec()), api.submit(build_lake_spec())
        execute_sql(sqlite_url, "UPDATE jobs SET format = 99 WHERE id = :id", id=newer["id"])
        with start_worker(sqlite_url):
            error = api.wait_for_completion(newer)["error"]
            api.wait_for_completion(current)
        assert error["code"] == "newer_format"
        assert "Spec format version 99 is newer" in error["message"]

        execute_sql(sqlite_url, "UPDATE outputs SET data = :data", data=bytes([99]))
        response = api.get(f"/v1/jobs/{current['id']}/tables/q")
        assert response.status_code == 503
        assert "format version 99 is newer" in response.json()["detail"]

        execute_sql(sqlite_url, "UPDATE valuegrid_version SET version_num = '9999'")
        assert api.get("/readyz").status_code == 503
