"""Best-effort notifications between processes. They only reduce latency: listeners also poll."""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import psycopg
from psycopg import sql

Listener = Callable[[str], None]
RECONNECT_INTERVAL_SECONDS = 1.0


class Notifier(Protocol):
    def notify(self, message: str) -> None:
        """Send `message` to the listeners of all processes, ignoring delivery failures."""

    def listen(self, listener: Listener) -> None:
        """Call `listener` with each message, from a daemon thread."""


class PostgresNotifier:
    """LISTEN and NOTIFY on `channel`. Sends through huey's `storage`; listens through `connect`."""

    def __init__(
        self, channel: str, storage: Any, connect: Callable[[], psycopg.Connection]
    ) -> None:
        self._channel = channel
        self._storage = storage
        self._connect = connect

    def notify(self, message: str) -> None:
        with contextlib.suppress(psycopg.Error):
            self._storage.sql("select pg_notify(%s, %s)", (self._channel, message))

    def listen(self, listener: Listener) -> None:
        threading.Thread(target=self._dispatch_messages, args=(listener,), daemon=True).start()

    def _dispatch_messages(self, listener: Listener) -> None:
        while True:
            with contextlib.suppress(psycopg.Error), self._connect() as connection:
                connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(self._channel)))
                for notification in connection.notifies():
                    listener(notification.payload)
            time.sleep(RECONNECT_INTERVAL_SECONDS)


class PipeNotifier:
    """The notifier for SQLite: each listener owns a named pipe in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def notify(self, message: str) -> None:
        with contextlib.suppress(OSError), os.scandir(self._directory) as pipes:
            for pipe in pipes:
                if not pipe.name.startswith("."):
                    _write_to_pipe(pipe.path, f"{message}\n".encode())

    def listen(self, listener: Listener) -> None:
        name = os.urandom(8).hex()
        with contextlib.suppress(OSError):
            self._directory.mkdir(parents=True, exist_ok=True)
            # `notify` deletes pipes without a reader, so the pipe is hidden until it is open.
            hidden_path = self._directory / f".{name}"
            os.mkfifo(hidden_path)
            descriptor = os.open(hidden_path, os.O_RDWR)
            hidden_path.rename(self._directory / name)
            threading.Thread(
                target=self._dispatch_messages, args=(descriptor, listener), daemon=True
            ).start()

    def _dispatch_messages(self, descriptor: int, listener: Listener) -> None:
        with open(descriptor) as pipe:
            for line in pipe:
                listener(line.rstrip("\n"))


def _write_to_pipe(path: str, message: bytes) -> None:
    """Write `message` without blocking. Delete the pipe if its reader has exited."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO:
            Path(path).unlink(missing_ok=True)
        return
    with contextlib.suppress(OSError):
        os.write(descriptor, message)
    os.close(descriptor)
