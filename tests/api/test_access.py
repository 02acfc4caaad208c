"""Authentication, host and origin checks, and secrets in logs."""

import socket

import psutil
import pytest

from tests.support.faults import build_lake_spec
from tests.support.postgres import PASSWORD
from tests.support.service import Client, Command, Service

KEY = "test-api-key-0123456789"
READ_ONLY_KEY = "test-read-only-key-0123456789"
PLANNING_SPEC = {"environment": "FrozenLake-v1", "algorithm": "value_iteration"}


@pytest.fixture(scope="module")
def secured_service(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('database')}/valuegrid.db"
    with Service(
        url, workers=1, api_key=KEY, read_only_api_key=READ_ONLY_KEY, log_level="debug"
    ) as server:
        yield server


@pytest.fixture
def anonymous_client(secured_service):
    with Client(secured_service.url) as client:
        yield client


def test_service_listens_only_on_loopback(service):
    processes = psutil.Process(service.process.pid).children(recursive=True)
    sockets = [entry for process in processes for entry in process.net_connections()]
    listening = {tuple(entry.laddr) for entry in sockets if entry.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", service.port)}


def test_read_only_key_requires_a_main_key(sqlite_url):
    with Command(sqlite_url, "migrate", read_only_api_key=READ_ONLY_KEY) as command:
        assert command.process.wait(60) == 1
        assert command.log.strip() == (
            "Error: VALUEGRID_READ_ONLY_API_KEY requires a different VALUEGRID_API_KEY."
        )


def test_non_loopback_address_requires_api_key(sqlite_url):
    with Command(sqlite_url, "serve", "--host", "0.0.0.0", "--port", 0) as command:
        assert command.process.wait(60) == 1
        assert "VALUEGRID_API_KEY" in command.log
        assert "--no-auth" in command.log


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("LOCALHOST", 200),
        ("[::1]:8000", 200),
        ("rebound.example", 400),
        ("localhost.example:8000", 400),
    ],
)
def test_host_allowlist_applies_without_api_key(api, host, status):
    assert api.get("/v1/algorithms", headers={"Host": host}).status_code == status


def test_host_allowlist_is_configurable(sqlite_url):
    with Service(sqlite_url, "--no-auth", workers=0, allowed_hosts="api, grid.example") as service:
        responses = [
            service.api.get("/v1/jobs", headers={"Host": host})
            for host in ("api:8000", "grid.example", "localhost")
        ]
    assert [response.status_code for response in responses] == [200, 200, 400]
    assert "VALUEGRID_ALLOWED_HOSTS" in responses[2].json()["detail"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "same-origin"}, 201),
        ({"Origin": "{origin}"}, 201),
    ],
)
def test_cross_origin_writes_are_rejected(service, secured_service, headers, status):
    for server in (service, secured_service):
        request_headers = {name: value.format(origin=server.url) for name, value in headers.items()}
        assert (
            server.api.post("/v1/jobs", json=build_lake_spec(), headers=request_headers).status_code
            == status
        )
        read_response = server.api.get("/v1/algorithms", headers=request_headers)
        assert read_response.status_code == 200
        assert "Access-Control-Allow-Origin" not in read_response.headers


def test_every_route_except_health_checks_requires_api_key(secured_service, anonymous_client):
    paths = secured_service.api.get_json("/openapi.json")["paths"]
    routes = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    routes |= {("GET", path) for path in ("/", "/docs", "/openapi.json", "/metrics")}
    public_routes = {
        route for route in routes if anonymous_client.request(*route).status_code != 401
    }
    assert public_routes == {("GET", "/healthz"), ("GET", "/readyz")}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": f"Bearer {KEY}", "Host": "any.example"}, 200),
        ({"Authorization": f"bearer {KEY}"}, 200),
        ({"Authorization": f"Bearer {KEY[:-1]}"}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": "Bearer ключ".encode()}, 401),
        ({"Authorization": KEY}, 401),
        ({"Cookie": "valuegrid_session=stale"}, 401),
    ],
)
def test_only_valid_credentials_are_accepted(anonymous_client, headers, status):
    response = anonymous_client.get("/v1/jobs", headers=headers)
    assert response.status_code == status
    assert response.headers.get("WWW-Authenticate") == ("Bearer" if status == 401 else None)


@pytest.fixture(params=["bearer", "cookie"])
def read_only_client(request, secured_service):
    with Client(secured_service.url) as client:
        if request.param == "bearer":
            client.headers["Authorization"] = f"Bearer {READ_ONLY_KEY}"
        else:
            assert client.post("/sign-in", data={"key": READ_ONLY_KEY}).status_code == 303
        yield client


def test_read_only_key_allows_reads_and_lookups(secured_service, read_only_client):
    job = secured_service.api.run(PLANNING_SPEC)
    assert read_only_client.get_grid(job, "q") == secured_service.api.get_grid(job, "q")
    response = read_only_client.post(f"/v1/jobs/{job['id']}/lookup", json={"states": [14]})
    assert response.json()["items"][0]["action_name"] == "down"
    assert read_only_client.get(f"/jobs/{job['id']}").status_code == 200
    assert read_only_client.post("/sign-out").status_code == 303


def test_read_only_key_is_forbidden_on_every_write_route(read_only_client):
    paths = read_only_client.get_json("/openapi.json")["paths"]
    routes = {(method.upper(), path) for path, methods in paths.items() for method in methods}
    allowed_routes = {
        route for route in routes if read_only_client.request(*route).status_code != 403
    }
    read_routes = {route for route in routes if route[0] == "GET"}
    assert allowed_routes == read_routes | {("POST", "/v1/jobs/{job}/lookup")}
    assert read_only_client.put("/v1/aliases/lookup", json={"job": "x"}).status_code == 403


def test_signed_in_browser_may_not_store_responses(secured_service, anonymous_client):
    job_path = f"/v1/jobs/{secured_service.api.run(PLANNING_SPEC)['id']}"
    anonymous_client.post("/sign-in", data={"key": KEY})
    for path in ("/v1/jobs", job_path, f"{job_path}/tables/q", f"{job_path}/tables/q.csv"):
        response = anonymous_client.get(path)
        assert (response.status_code, response.headers["Cache-Control"]) == (200, "no-store")


def test_misplaced_key_is_not_logged_or_echoed(secured_service, anonymous_client):
    assert KEY not in anonymous_client.get("/v1/jobs", params={"key": KEY}).text
    with socket.create_connection(("127.0.0.1", secured_service.port)) as connection:
        malformed_header = f"Authorization Bearer {KEY}"
        connection.sendall(
            f"GET / HTTP/1.1\r\nHost: localhost\r\n{malformed_header}\r\n\r\n".encode()
        )
        assert b" 400 " in connection.recv(1024)
    assert "Invalid request" in secured_service.log
    assert KEY not in secured_service.log


@pytest.mark.parametrize(
    ("valid_part", "invalid_part", "expected_message"),
    [
        (PASSWORD, f"{PASSWORD}-staple", "authentication failed"),
        (PASSWORD, f"p@{PASSWORD}", "%40"),
        ("postgresql:", "postgresql", "must be"),
        ("/postgres", "/postgres?colour=red", "colour"),
    ],
    ids=["incorrect password", "unescaped @", "no colon", "unknown option"],
)
def test_invalid_database_url_error_omits_password(
    postgres, valid_part, invalid_part, expected_message
):
    with Command(invalid_part.join(postgres.get_url().rsplit(valid_part, 1)), "migrate") as command:
        assert command.process.wait(60) == 1
        assert expected_message in command.log
        assert PASSWORD not in command.log
        assert "Traceback" not in command.log
