"""Databases as operators configure them: old versions, poolers, roles, encodings and sharing."""

import pytest
import sqlalchemy as sa

from service.jobs.initialization import initialize_database
from service.storage.database import Database
from tests.conftest import require_program
from tests.support.faults import (
    assert_start_fails,
    build_lake_spec,
    execute_sql,
    get_outcome,
    write_launcher,
)
from tests.support.postgres import PASSWORD, find_pgbouncer, start_pgbouncer
from tests.support.service import Command, Service, wait_until

SHOW_IDLE_TIMEOUT = "SHOW idle_in_transaction_session_timeout"


def test_old_sqlite_prevents_startup(sqlite_url, tmp_path):
    launcher = write_launcher(tmp_path, "import sqlite3; sqlite3.sqlite_version_info = (3, 34, 1)")
    message = "SQLite 3.34.1 is too old; valuegrid requires SQLite 3.35"
    assert_start_fails(sqlite_url, message, command=launcher)


def test_sql_ascii_prevents_startup(postgres):
    url = postgres.create_database("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")
    assert_start_fails(url, "its encoding is SQL_ASCII; expected UTF8")


def test_permanent_error_is_logged_and_is_not_an_outage(database_url):
    with Service(database_url, workers=1, api_processes=1) as service:
        execute_sql(database_url, "ALTER TABLE jobs RENAME TO renamed_jobs")
        response = service.api.get("/v1/jobs")
        assert response.status_code == 500
        assert "jobs" in service.wait_for_events("request crashed")[0]["exception"]
        event = service.wait_for_events("database error")[0]
        assert (event["level"], "jobs" in event["cause"]) == ("error", True)
        execute_sql(database_url, "ALTER TABLE renamed_jobs RENAME TO jobs")
        service.api.run(build_lake_spec())
        assert not service.list_events("database unavailable")
        assert not service.list_events("replacing a process that ended")


def test_service_runs_through_pgbouncer(postgres):
    require_program(find_pgbouncer(), "PgBouncer")
    with start_pgbouncer(postgres.port) as port:
        url = postgres.create_database().replace(f":{postgres.port}/", f":{port}/")
        assert execute_sql(url, SHOW_IDLE_TIMEOUT) == [("15s",)]
        with Service(url, workers=1) as service:
            api = service.api
            first, second = (get_outcome(api, api.submit(build_lake_spec())) for _ in range(2))
            assert first == second
            assert api.get("/readyz").status_code == 200
            assert {event["level"] for event in service.list_events()} == {"info"}


@pytest.mark.parametrize("source", ["url", "environment"])
@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("search_path=custom", ("custom", "15s")),
        ("idle_in_transaction_session_timeout=1min", ('"$user", public', "1min")),
    ],
)
def test_connection_options_are_honored(postgres, monkeypatch, source, option, expected):
    url = postgres.create_database()
    execute_sql(url, "CREATE SCHEMA custom")
    if source == "url":
        url += f"?options=-c%20{option.replace('=', '%3D')}"
    else:
        monkeypatch.setenv("PGOPTIONS", f"-c {option}")
    initialize_database(Database(url))
    assert (
        *execute_sql(url, "SHOW search_path")[0],
        *execute_sql(url, SHOW_IDLE_TIMEOUT)[0],
    ) == expected
    query = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename IN ('jobs', 'huey_task')"
    assert execute_sql(url, query) == [(expected[0].split()[-1],)]


def test_read_only_database_returns_503_and_recovers(postgres):
    url = postgres.create_database()
    name = sa.make_url(url).database
    with Service(url, workers=1, api_processes=1) as service:
        api = service.api
        expected_outcome = get_outcome(api, job := api.run(build_lake_spec()))
        alter_database = f"ALTER DATABASE {name} SET default_transaction_read_only"
        execute_sql(postgres.get_url(), f"{alter_database} = on")
        terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = :name"
        execute_sql(postgres.get_url(), terminate, name=name)
        for _ in range(3):
            for response in (api.post("/v1/jobs", json=build_lake_spec()), api.get("/readyz")):
                assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
        assert get_outcome(api, job) == expected_outcome
        # The API process and the worker each log the cause.
        service.wait_for_events("database read-only", 2)

        execute_sql(postgres.get_url(), f"{alter_database} = off")
        wait_until(lambda: api.get("/readyz").status_code == 200)
        assert get_outcome(api, api.submit(build_lake_spec())) == expected_outcome
        assert "Traceback" not in service.log


@pytest.mark.parametrize("other_revision", ["3f2a9c1b7d4e", "0001"])
def test_alembic_version_of_another_application_is_ignored(database_url, other_revision):
    execute_sql(database_url, "CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
    execute_sql(database_url, "INSERT INTO alembic_version VALUES (:id)", id=other_revision)
    for _ in range(2):
        initialize_database(Database(database_url))
    assert execute_sql(database_url, "SELECT count(*) FROM jobs") == [(0,)]
    assert execute_sql(database_url, "SELECT * FROM alembic_version") == [(other_revision,)]


def test_role_that_does_not_own_the_tables_runs_jobs(postgres):
    owner_url = postgres.create_database()
    role_url = owner_url.replace("//tester:", "//application:")
    execute_sql(owner_url, f"CREATE ROLE application LOGIN PASSWORD '{PASSWORD}'")
    initialize_database(Database(owner_url))
    assert_start_fails(role_url, "grant this role access")
    for privileges in ("SELECT, INSERT, UPDATE, DELETE ON ALL TABLES", "USAGE ON ALL SEQUENCES"):
        execute_sql(owner_url, f"GRANT {privileges} IN SCHEMA public TO application")
    with Service(role_url, workers=1) as service:
        service.api.run(build_lake_spec())
        assert service.api.get("/readyz").status_code == 200


def test_prune_command_deletes_only_without_dry_run(sqlite_url):
    def run_prune(*arguments):
        with Command(sqlite_url, "prune", "--older-than", *arguments) as command:
            return command.process.wait(60), command.log.splitlines()[-1]

    with Service(sqlite_url, workers=0, api_processes=1) as service:
        old_job, new_job = (service.api.submit(build_lake_spec()) for _ in range(2))
        for job in (old_job, new_job):
            service.api.post(f"/v1/jobs/{job['id']}/cancel").raise_for_status()
        backdate = "UPDATE jobs SET created_at = 1, finished_at = 2 WHERE id = :id"
        execute_sql(sqlite_url, backdate, id=old_job["id"])
        counts = "1 job(s), 0 sweep(s) and 0 dataset(s)."
        assert run_prune("30d", "--dry-run") == (0, f"Would delete {counts}")
        assert run_prune("30d") == (0, f"Deleted {counts}")
        assert [job["id"] for job in service.api.get_json("/v1/jobs")["items"]] == [new_job["id"]]
    exit_code, message = run_prune("30")
    assert (exit_code, "such as 30d" in message) == (2, True)
