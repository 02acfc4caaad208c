"""A gunicorn worker that slow clients cannot block."""

import contextlib
import selectors
import socket
import struct
import time
from concurrent.futures import Future
from typing import Any

from gunicorn.workers.gthread import ThreadWorker

SOCKET_TIMEOUT_SECONDS = 30
"""How long a read of a request or a write of a response may make no progress."""
LINGER_SECONDS = 2.0
DRAIN_CHUNK_BYTES = 2**16


class TimeoutThreadWorker(ThreadWorker):  # type: ignore[misc]
    """Adds socket timeouts, and closes connections without blocking the event loop."""

    nr_conns: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._linger_deadlines: dict[socket.socket, float] = {}

    def handle(self, connection: Any) -> Any:
        if not connection.initialized:
            # gunicorn's `setblocking` calls would clear a timeout set by `settimeout`.
            timeout = struct.pack("ll", SOCKET_TIMEOUT_SECONDS, 0)
            for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                connection.sock.setsockopt(socket.SOL_SOCKET, option, timeout)
        return super().handle(connection)

    def finish_request(self, connection: Any, future: Future[Any]) -> None:
        """Keep `connection` alive, or start to close it.

        A close with unread input resets the connection, and the client may lose the response.
        gunicorn therefore waits for the client to close first, but it blocks while it waits.
        """
        if future.cancelled() or future.exception() or future.result():
            super().finish_request(connection, future)
            return
        client = connection.sock
        try:
            client.shutdown(socket.SHUT_WR)
            client.setblocking(False)
            self.poller.register(client, selectors.EVENT_READ, self._drain_socket)
        except OSError:
            self.nr_conns -= 1
            client.close()
        else:
            self._linger_deadlines[client] = time.monotonic() + LINGER_SECONDS

    def murder_pending(self) -> None:
        """Close the expired connections. gunicorn calls this in each iteration of its loop."""
        super().murder_pending()
        while self._linger_deadlines:
            client, deadline = next(iter(self._linger_deadlines.items()))
            if deadline > time.monotonic():
                break
            self._close_socket(client)

    def _drain_socket(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if client.recv(DRAIN_CHUNK_BYTES):
                return
        self._close_socket(client)

    def _close_socket(self, client: socket.socket) -> None:
        del self._linger_deadlines[client]
        self.poller.unregister(client)
        self.nr_conns -= 1
        client.close()
