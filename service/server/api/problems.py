"""Error responses as RFC 9457 problem details."""

from http import HTTPStatus

import structlog
from flask import Response
from werkzeug.exceptions import HTTPException

from service.core.errors import InputError
from service.datasets.json_body import MalformedJsonError
from service.jobs.submission import QueueFullError
from service.server.api.backend import get_backend
from service.server.api.responses import encode_json
from service.server.api.schemas import FieldError, Problem
from service.storage.errors import (
    ConflictError,
    DatabaseUnavailableError,
    DiskFullError,
    NotFoundError,
    UnsupportedVersionError,
)

log = structlog.get_logger()

PROBLEM_MEDIA_TYPE = "application/problem+json"
SHORT_RETRY_SECONDS = 2
SHORT_RETRY_HEADERS = {"Retry-After": str(SHORT_RETRY_SECONDS)}
LONG_RETRY_HEADERS = {"Retry-After": "60"}
ERROR_HEADERS = ("Allow", "Retry-After")
"""The headers that are kept when an error is converted to another representation."""
MAX_ERRORS_IN_DETAIL = 3


def make_problem_response(
    status: int,
    detail: str,
    headers: dict[str, str] | None = None,
    field_errors: list[FieldError] | None = None,
) -> Response:
    """Return a problem response with the HTTP `status` and the message `detail`.

    `field_errors` becomes the `errors` member. No request context is required.
    """
    problem: Problem = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
    }
    if field_errors is not None:
        problem["errors"] = field_errors
    return Response(encode_json(problem), status, headers, content_type=PROBLEM_MEDIA_TYPE)


def handle_error(error: Exception) -> Response:
    """Return the problem response for `error`. An unexpected error is logged and becomes a 500."""
    match error:
        case InputError():
            return _handle_input_error(error)
        case NotFoundError():
            return make_problem_response(404, str(error))
        case ConflictError():
            return make_problem_response(409, str(error))
        case QueueFullError():
            detail = f"{error} Retry after some jobs have finished."
            return make_problem_response(429, detail, SHORT_RETRY_HEADERS)
        case DatabaseUnavailableError():
            get_backend().outage_logger.record_failure(error)
            detail = "The database is unavailable. Retry shortly."
            return make_problem_response(503, detail, SHORT_RETRY_HEADERS)
        case DiskFullError():
            get_backend().outage_logger.record_failure(error)
            detail = "The database's disk is full, so nothing was saved."
            return make_problem_response(503, detail, LONG_RETRY_HEADERS)
        case UnsupportedVersionError():
            return make_problem_response(503, str(error), LONG_RETRY_HEADERS)
        case HTTPException(code=404):
            return make_problem_response(404, "Route not found. /docs lists all routes.")
        case HTTPException(code=int(status)):
            headers = {name: value for name, value in error.get_headers() if name in ERROR_HEADERS}
            return make_problem_response(status, error.description or "", headers)
    log.error("request crashed", exc_info=error)
    return make_problem_response(
        500, "Internal error. The server log has the details under this response's X-Request-Id."
    )


def _handle_input_error(error: InputError) -> Response:
    field_errors = [
        FieldError(pointer=field_error.pointer, detail=field_error.detail)
        for field_error in error.field_errors
    ]
    detail = " ".join(
        f"{field_error['pointer']}: {field_error['detail']}".removeprefix(": ")
        for field_error in field_errors[:MAX_ERRORS_IN_DETAIL]
    )
    status = 400 if isinstance(error, MalformedJsonError) else 422
    return make_problem_response(status, detail, field_errors=field_errors)
