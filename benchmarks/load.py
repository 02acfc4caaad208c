"""A low-overhead load generator: a few keep-alive connections on one thread."""

import itertools
import json
import re
import selectors
import socket
import time

CONNECTION_COUNT = 8
_CONTENT_LENGTH_PATTERN = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def build_get_request(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def build_post_request(path, document):
    body = json.dumps(document).encode()
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode()
        + body
    )


def measure_request_rate(port, requests, seconds, expected=b""):
    """Return the responses per second over `seconds`. Each body must contain `expected`.

    Each connection sends the next of `requests` as soon as it has the previous response.
    """
    request_cycle, response_count, selector = (
        itertools.cycle(requests),
        0,
        selectors.DefaultSelector(),
    )
    start_time = time.perf_counter()
    for _ in range(CONNECTION_COUNT):
        connection = socket.create_connection(("127.0.0.1", port))
        selector.register(connection, selectors.EVENT_READ, bytearray())
        connection.sendall(next(request_cycle))
    while selector.get_map():
        for (connection, _, _, received), _ in selector.select():
            chunk = connection.recv(65536)
            assert chunk, "the connection was closed"
            received += chunk
            head, _, body = received.partition(b"\r\n\r\n")
            if not body or len(body) < int(_CONTENT_LENGTH_PATTERN.search(head)[1]):
                continue
            assert head.startswith(b"HTTP/1.1 20"), received
            assert expected in body, received
            response_count += 1
            received.clear()
            if time.perf_counter() - start_time < seconds:
                connection.sendall(next(request_cycle))
            else:
                selector.unregister(connection)
                connection.close()
    return response_count / (time.perf_counter() - start_time)
