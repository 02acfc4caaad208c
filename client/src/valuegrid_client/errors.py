"""The client's exceptions."""

from typing import TYPE_CHECKING, Any

import httpx

if TYPE_CHECKING:
    from valuegrid_client.jobs import Submission


class ValuegridError(Exception):
    """The base class of the client's exceptions."""


class TransportError(ValuegridError, ConnectionError):
    """No response was received, even after retries."""


class ApiError(ValuegridError):
    """An error response.

    Attributes:
        status: The HTTP status.
        detail: The service's explanation.
        errors: One `{"pointer", "detail"}` per invalid value. `pointer` is a JSON Pointer.
        request_id: The id under which the service logged the request.
        was_retried: Whether an earlier attempt of the same request may have taken effect.
    """

    def __init__(
        self,
        status: int,
        problem: dict[str, Any],
        request_id: str | None = None,
        was_retried: bool = False,
    ) -> None:
        super().__init__(status, problem, request_id, was_retried)
        self.status = status
        self.detail: str = problem["detail"]
        self.errors: list[dict[str, str]] = problem.get("errors", [])
        self.request_id = request_id
        self.was_retried = was_retried

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.detail}"


class InvalidRequestError(ApiError):
    """400, 413 or 422: the input is invalid or exceeds a limit."""


class AuthenticationError(ApiError):
    """401 or 403: the API key is missing, invalid or read-only."""


class NotFoundError(ApiError):
    """404: the resource does not exist."""


class ConflictError(ApiError):
    """409: the request conflicts with the resource's state."""


class PreconditionFailedError(ApiError):
    """412: the alias has moved since its ETag was read."""


class JobFailedError(ValuegridError):
    """A job or sweep failed or was cancelled. `job` is its final state."""

    def __init__(self, job: "Submission") -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        error = self.job.document.get("error")
        reason = f" ({error['code']}): {error['message']}" if error else "."
        return f"{type(self.job).__name__} {self.job.id} ended as {self.job.status}{reason}"


class WaitTimeoutError(ValuegridError, TimeoutError):
    """A job or sweep did not finish within the timeout. It continues, and `job` refers to it."""

    def __init__(self, job: "Submission") -> None:
        super().__init__(job)
        self.job = job

    def __str__(self) -> str:
        return f"{type(self.job).__name__} {self.job.id} is still {self.job.status}."


_ERROR_CLASSES = {
    400: InvalidRequestError,
    401: AuthenticationError,
    403: AuthenticationError,
    404: NotFoundError,
    409: ConflictError,
    412: PreconditionFailedError,
    413: InvalidRequestError,
    422: InvalidRequestError,
}


def build_api_error(response: httpx.Response, was_retried: bool) -> ApiError:
    """Return the exception for `response`, which may come from a proxy and have any body."""
    is_problem = response.headers.get("Content-Type", "").startswith("application/problem+json")
    problem = response.json() if is_problem else {"detail": response.reason_phrase}
    error_class = _ERROR_CLASSES.get(response.status_code, ApiError)
    request_id = response.headers.get("X-Request-Id")
    return error_class(response.status_code, problem, request_id, was_retried)
