"""Running the application under gunicorn."""

import gc
import logging
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import structlog
from flask import Flask
from gunicorn import util
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from service.server.capacity import reserve_capacity
from service.server.gunicorn_worker import TimeoutThreadWorker
from service.settings import Settings

log = structlog.get_logger()


def _redact_request_text(message: str) -> str:
    """Remove the malformed header that gunicorn quotes in `message`: it may contain the API key."""
    return message.partition(": ")[0]


class _PropagatingLogger(Logger):  # type: ignore[misc]
    """Sends gunicorn's messages to the root logger's handlers."""

    def setup(self, cfg: Any) -> None:
        self.loglevel = logging.WARNING
        self.error_log.propagate = True

    def warning(self, message: str, *args: Any, **kwargs: Any) -> None:
        if message.startswith("Invalid request"):
            message = _redact_request_text(message)
        super().warning(message, *args, **kwargs)

    def exception(self, message: str, *args: Any, **kwargs: Any) -> None:
        # A blocking socket raises this when its SO_RCVTIMEO or SO_SNDTIMEO expires.
        if isinstance(sys.exception(), BlockingIOError):
            log.info("client timed out")
        else:
            super().exception(message, *args, **kwargs)


class Server(BaseApplication):  # type: ignore[misc]
    """A gunicorn server on the bound socket `listener`.

    Each worker process calls `app_factory`, since a database connection must not cross a fork.
    """

    def __init__(
        self,
        app_factory: Callable[[], Flask],
        settings: Settings,
        listener: socket.socket,
        **gunicorn_options: Any,
    ) -> None:
        capacity = reserve_capacity(settings.max_waiting_clients)
        self.app_factory = app_factory
        self.options = gunicorn_options | {
            "bind": f"fd://{listener.detach()}",
            "workers": settings.api_processes,
            "worker_class": TimeoutThreadWorker,
            "threads": capacity.thread_count,
            "worker_connections": capacity.connection_count,
            "keepalive": 30,
            "timeout": 60,
            "graceful_timeout": 5,
            "logger_class": _PropagatingLogger,
            "control_socket_disable": True,
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self.options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self.app_factory()


def run_server(settings: Settings, listener: socket.socket) -> None:
    """Serve the application on the bound socket `listener` until the process is terminated."""
    # prometheus_client reads this variable when it is first imported.
    metrics_directory = tempfile.mkdtemp(prefix="valuegrid-metrics-")
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
    from service.server.api.backend import BACKEND_EXTENSION
    from service.server.api.problems import make_problem_response
    from service.server.app import create_app

    def write_error(client: socket.socket, status: int, _reason: str, message: str) -> None:
        """Reject a malformed request. gunicorn responds in HTML and has no hook to change that."""
        detail = f"{_redact_request_text(message)}."
        response = make_problem_response(status, detail, {"Connection": "close"})
        head = f"HTTP/1.1 {response.status}\r\n{response.headers}"
        util.write_nonblock(client, head.encode() + response.get_data())

    def release_waiters_on_exit(worker: Any) -> None:
        long_polls = worker.wsgi.extensions[BACKEND_EXTENSION].long_polls
        long_polls.is_shutting_down = lambda: not worker.alive

    util.write_error = write_error
    waiter_count = reserve_capacity(settings.max_waiting_clients).waiter_count
    if waiter_count < settings.max_waiting_clients:
        log.warning("open file limit reduces the waiting clients", max_waiting_clients=waiter_count)
    app_settings = settings.model_copy(update={"max_waiting_clients": waiter_count})
    gc.freeze()
    Server(
        lambda: create_app(app_settings),
        settings,
        listener,
        post_worker_init=release_waiters_on_exit,
        on_exit=lambda _: shutil.rmtree(metrics_directory, ignore_errors=True),
    ).run()
