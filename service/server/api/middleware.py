"""WSGI middleware: access control, request ids, security headers, access log and metrics."""

import random
import re
import time
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

import structlog
from flask import Response

from service.jobs.backend import Backend
from service.server.api.access import AccessControl
from service.server.api.metrics import record_request

log = structlog.get_logger()

UNLOGGED_ROUTES = ("/healthz", "/readyz", "/metrics")
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9._-]{1,64}")


class RequestMiddleware:
    def __init__(
        self, application: WSGIApplication, access_control: AccessControl, backend: Backend
    ) -> None:
        self._application = application
        self._outage_logger = backend.outage_logger
        self.access_control = access_control
        self.render_auth_error: Callable[[Response, WSGIEnvironment], Response] = (
            lambda response, _: response
        )
        """A hook with which the web pages convert an access error to HTML for browsers."""

    def __call__(self, environ: WSGIEnvironment, start_response: Any) -> Iterable[bytes]:
        start_time = time.perf_counter()
        request_id = environ.get("HTTP_X_REQUEST_ID")
        if not request_id or not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = f"{random.getrandbits(64):016x}"
        structlog.contextvars.bind_contextvars(request_id=request_id)

        def start_logged_response(status: str, headers: list[tuple[str, str]], *args: Any) -> Any:
            headers += [("X-Request-Id", request_id), ("X-Content-Type-Options", "nosniff")]
            self._record_response(environ, int(status[:3]), time.perf_counter() - start_time)
            return start_response(status, headers, *args)

        if error_response := self.access_control.check_request(environ):
            return self.render_auth_error(error_response, environ)(environ, start_logged_response)
        return self._application(environ, start_logged_response)

    def _record_response(
        self, environ: WSGIEnvironment, status: int, duration_seconds: float
    ) -> None:
        rule = getattr(environ.get("werkzeug.request"), "url_rule", None)
        route, method = (rule.rule, environ["REQUEST_METHOD"]) if rule else ("other", "other")
        record_request(method, route, status, duration_seconds)
        if status != 503 and route not in UNLOGGED_ROUTES:
            # The query string is not logged, because a client might put its API key there.
            log.info(
                "request",
                method=environ["REQUEST_METHOD"],
                path=environ["PATH_INFO"],
                status=status,
                ms=round(duration_seconds * 1000, 1),
            )
        if self._outage_logger.ongoing and status == 201:
            self._outage_logger.record_recovery()
