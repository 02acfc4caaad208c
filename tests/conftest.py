import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.faults import LONG_JOB, SWEEP, get_outcome, get_ranking
from tests.support.postgres import Postgres, find_programs
from tests.support.service import Service

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

DATABASES = ["sqlite", "postgres"]


def require_program(path, name):
    """Return `path`. If it is None, skip the test, or fail it in CI."""
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def pytest_report_header():
    directory = find_programs()
    return f"Postgres: {directory or 'not installed, so only SQLite is tested'}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run each module in one pytest-xdist process, because its tests share stateful fixtures.

    Each process has its own databases, ports and services, so modules can run concurrently.
    """
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


@pytest.fixture(scope="session")
def postgres():
    require_program(find_programs(), "Postgres")
    with Postgres() as server:
        yield server


def create_database(kind, request):
    if kind == "postgres":
        return request.getfixturevalue("postgres").create_database()
    return (
        f"sqlite:///{request.getfixturevalue('tmp_path_factory').mktemp('database')}/valuegrid.db"
    )


@pytest.fixture(params=DATABASES)
def database_url(request):
    """An empty database of each kind."""
    return create_database(request.param, request)


@pytest.fixture
def sqlite_url(request):
    return create_database("sqlite", request)


@pytest.fixture(scope="session")
def service(request):
    """One service on SQLite that many tests share."""
    with Service(create_database("sqlite", request)) as running_service:
        yield running_service


@pytest.fixture(scope="session")
def postgres_service(request):
    with Service(create_database("postgres", request)) as running_service:
        yield running_service


@pytest.fixture(scope="session")
def api(service):
    """A client of the shared service, for behavior that is independent of the database."""
    return service.api


@pytest.fixture(params=DATABASES)
def each_database_api(request):
    """A client of the shared service on each database."""
    return request.getfixturevalue(
        "service" if request.param == "sqlite" else "postgres_service"
    ).api


@pytest.fixture(scope="session")
def baseline_outcome(api):
    """The outcome of LONG_JOB in a run without faults."""
    return get_outcome(api, api.submit(LONG_JOB))


@pytest.fixture(scope="session")
def baseline_ranking(api):
    return get_ranking(api, api.submit(SWEEP, "sweeps"))
