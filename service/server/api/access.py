"""Access control: the API keys (or a Host allowlist without one) and CSRF protection."""

import hashlib
import hmac
import re
from typing import NamedTuple
from wsgiref.types import WSGIEnvironment

from flask import Response, request
from werkzeug.http import parse_cookie

from service.server.api.problems import make_problem_response
from service.settings import Settings

SESSION_COOKIE = "valuegrid_session"
SIGN_IN_PATH = "/sign-in"
PUBLIC_PATHS = ("/healthz", "/readyz", SIGN_IN_PATH)
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
READ_ONLY_ENVIRON_KEY = "valuegrid.read_only"
"""Set in the WSGI environ of an authenticated request: whether it has the read-only key."""
_READ_ONLY_POST_PATTERN = re.compile(r"/v1/jobs/[^/]+/lookup|/sign-out")


class _Credential(NamedTuple):
    key: bytes
    session_token: str
    """The value of the session cookie, which proves knowledge of `key` without containing it."""
    is_read_only: bool

    @classmethod
    def from_key(cls, key: bytes, *, is_read_only: bool) -> "_Credential":
        return cls(key, hmac.new(key, b"valuegrid pages", hashlib.sha256).hexdigest(), is_read_only)


class AccessControl:
    def __init__(self, settings: Settings) -> None:
        self._credentials = [
            _Credential.from_key(key.get_secret_value().encode(), is_read_only=is_read_only)
            for key, is_read_only in ((settings.api_key, False), (settings.read_only_api_key, True))
            if key is not None
        ]
        self._allowed_hosts = {_parse_hostname(host) for host in settings.allowed_hosts}

    def check_request(self, environ: WSGIEnvironment) -> Response | None:
        """Return the error response for the request `environ`, or None if it is allowed."""
        if (
            not self._credentials
            and _parse_hostname(environ.get("HTTP_HOST", "")) not in self._allowed_hosts
        ):
            return make_problem_response(
                400,
                "The Host header is not an allowed host name. Add it to VALUEGRID_ALLOWED_HOSTS, "
                "or set VALUEGRID_API_KEY.",
            )
        if environ["REQUEST_METHOD"] not in SAFE_METHODS and _is_cross_origin(environ):
            return make_problem_response(403, "Cross-origin write requests are not allowed.")
        if not self._credentials or environ["PATH_INFO"] in PUBLIC_PATHS:
            return None
        credential = self._authenticate_request(environ)
        if credential is None:
            return make_problem_response(
                401,
                'Send the API key as "Authorization: Bearer <key>".',
                {"WWW-Authenticate": "Bearer"},
            )
        environ[READ_ONLY_ENVIRON_KEY] = credential.is_read_only
        if credential.is_read_only and not _is_read_request(environ):
            return make_problem_response(403, "The read-only key allows only reads and lookups.")
        return None

    def find_session_token(self, key: bytes) -> str | None:
        """Return the session cookie that has the permissions of `key`; None if it is invalid."""
        credential = self._find_credential(key)
        return credential.session_token if credential else None

    def _find_credential(self, key: bytes) -> _Credential | None:
        """Compare `key` with the API keys in constant time, ignoring outer whitespace."""
        for credential in self._credentials:
            if hmac.compare_digest(key.strip(), credential.key):
                return credential
        return None

    def _authenticate_request(self, environ: WSGIEnvironment) -> _Credential | None:
        scheme, _, token = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._find_credential(token.encode("latin-1"))
        cookie = parse_cookie(environ).get(SESSION_COOKIE, "").encode()
        for credential in self._credentials:
            if hmac.compare_digest(cookie, credential.session_token.encode()):
                return credential
        return None


def disable_session_caching(response: Response) -> Response:
    """Forbid storing `response` in a signed-in browser, whose Back button skips revalidation."""
    if SESSION_COOKIE in request.environ.get("HTTP_COOKIE", ""):
        response.headers["Cache-Control"] = "no-store"
    return response


def _is_read_request(environ: WSGIEnvironment) -> bool:
    method = environ["REQUEST_METHOD"]
    return method in SAFE_METHODS or (
        method == "POST" and _READ_ONLY_POST_PATTERN.fullmatch(environ["PATH_INFO"]) is not None
    )


def _parse_hostname(host: str) -> str:
    name, _, port = host.lower().rpartition(":")
    return name if name and port.isdigit() else host.lower()


def _is_cross_origin(environ: WSGIEnvironment) -> bool:
    """Browsers send Sec-Fetch-Site or Origin; other clients send neither."""
    if fetch_site := environ.get("HTTP_SEC_FETCH_SITE"):
        return fetch_site not in ("same-origin", "none")
    origin = environ.get("HTTP_ORIGIN")
    return (
        origin is not None
        and origin.partition("://")[2].lower() != environ.get("HTTP_HOST", "").lower()
    )
