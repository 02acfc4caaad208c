"""Clients that stall or stay connected, and API processes with few file descriptors."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.conftest import create_database
from tests.support.faults import build_lake_spec, count_rows, write_launcher
from tests.support.service import Client, Service, wait_until


@pytest.fixture(scope="module")
def short_timeout_service(request, tmp_path_factory):
    """One API process with a socket timeout of 1 s, which lingers for 60 s before a close."""
    setup_code = (
        "from service.server import gunicorn_worker\n"
        "gunicorn_worker.SOCKET_TIMEOUT_SECONDS, gunicorn_worker.LINGER_SECONDS = 1, 60"
    )
    launcher = write_launcher(tmp_path_factory.mktemp("launcher"), setup_code)
    url = create_database("sqlite", request)
    with Service(url, workers=0, api_processes=1, command=launcher) as service:
        yield service


def send_raw_request(service, data):
    client = socket.create_connection(("127.0.0.1", service.port), timeout=30)
    client.sendall(data)
    return client


def read_until_closed(client):
    return b"".join(iter(lambda: client.recv(65536), b""))


def test_clients_that_never_close_do_not_block_others(short_timeout_service):
    request = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    with contextlib.ExitStack() as stack:
        # If each close blocked for 2 s, the last response would exceed the socket's timeout.
        clients = [
            stack.enter_context(send_raw_request(short_timeout_service, request)) for _ in range(40)
        ]
        assert short_timeout_service.api.get("/healthz", timeout=20).status_code == 200
        for client in reversed(clients):
            assert read_until_closed(client).startswith(b"HTTP/1.1 200")


def test_stalled_upload_times_out_and_stores_nothing(short_timeout_service):
    service = short_timeout_service
    head = b"POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n\r\n"
    with send_raw_request(service, head + b"episode,state,reward\n0,0,1\n") as client:
        assert service.api.get("/healthz").status_code == 200
        assert read_until_closed(client).split()[1] in (b"400", b"408")
    assert count_rows(service.database_url, "datasets") == 0
    assert "Traceback" not in service.log


def test_stalled_request_head_times_out(short_timeout_service):
    with send_raw_request(short_timeout_service, b"GET /healthz HTTP/1.1\r\nHo") as client:
        assert read_until_closed(client) == b""
    assert short_timeout_service.list_events("client timed out")
    assert "Traceback" not in short_timeout_service.log


def test_client_that_stops_reading_times_out(short_timeout_service):
    service = short_timeout_service
    timeout_count = len(service.list_events("client timed out"))
    # The responses to these pipelined requests exceed the socket buffers.
    request_count = 2**25 // len(service.api.get("/openapi.json").content)
    request = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with send_raw_request(service, request * request_count):
        service.wait_for_events("client timed out", timeout_count + 1)


def get_json_on_new_connection(service, path):
    """With hundreds of threads, a shared httpx pool can close a connection that one is using."""
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=120)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.status == 200
        return json.load(response)


@pytest.mark.parametrize("hard_limit", [256, 4096])
def test_500_waiting_clients_with_256_file_descriptors(sqlite_url, tmp_path, hard_limit):
    setup_code = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard_limit}))"
    launcher = write_launcher(tmp_path, setup_code)
    with (
        Service(sqlite_url, workers=0, api_processes=1, command=launcher) as service,
        ThreadPoolExecutor(500) as pool,
    ):
        path = f"/v1/jobs/{service.api.submit(build_lake_spec())['id']}"
        polls = [
            pool.submit(get_json_on_new_connection, service, f"{path}?wait=60") for _ in range(500)
        ]
        warnings = service.list_events("open file limit reduces the waiting clients")
        assert bool(warnings) == (hard_limit == 256)
        waiter_count = warnings[0]["max_waiting_clients"] if warnings else 250
        wait_until(lambda: sum(not poll.done() for poll in polls) == waiter_count)
        with Client(service.url) as new_client:
            assert new_client.get("/healthz", timeout=20).status_code == 200
            new_client.post(f"{path}/cancel").raise_for_status()
        assert [poll.result()["status"] for poll in polls].count("cancelled") == waiter_count
        assert len({event["pid"] for event in service.list_events("request")}) == 1
        assert "error" not in {event["level"] for event in service.list_events()}
