"""HTTP requests with retries."""

import itertools
import random
import time
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Any
from urllib.parse import quote

import httpx

from valuegrid_client.errors import NotFoundError, TransportError, build_api_error
from valuegrid_client.records import Document

RETRY_STATUSES = (429, 502, 503, 504)
SEND_CHUNK_BYTES = 2**20
INITIAL_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 60


def build_path(*segments: object) -> str:
    """Return the path under /v1 with `segments`, each escaped so that it stays one segment."""
    # An empty segment or a dot segment would address another route.
    if invalid := [segment for segment in segments if segment in ("", ".", "..")]:
        raise ValueError(f"Expected an id or a name; got {invalid[0]!r}.")
    return "/v1/" + "/".join(quote(str(segment), safe="@") for segment in segments)


def _split_content(content: bytes) -> Iterator[bytes]:
    """httpx copies the rest of a body after each partial send, which takes quadratic time."""
    for start in range(0, len(content), SEND_CHUNK_BYTES):
        yield content[start : start + SEND_CHUNK_BYTES]


class Transport:
    """Sends requests to `url` through `http_client`, with up to `max_retries` retries each."""

    def __init__(
        self, url: str, api_key: str | None, http_client: httpx.Client, max_retries: int
    ) -> None:
        self.http_client = http_client
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._max_retries = max_retries

    def send_request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """Return the successful response to a request, which must be safe to repeat.

        Raises:
            ApiError: The response has an error status.
            TransportError: The last attempt got no response.
        """
        parameters = {
            name: _format_parameter(value)
            for name, value in (query or {}).items()
            if value is not None
        }
        length_header = {"Content-Length": str(len(content))} if content else {}
        for attempt in itertools.count():
            can_retry = attempt < self._max_retries
            delay_seconds = INITIAL_BACKOFF_SECONDS * 2**attempt * random.uniform(1, 1.5)
            try:
                response = self.http_client.request(
                    method,
                    self._url + path,
                    params=parameters,
                    content=content and _split_content(content),
                    headers={**self._headers, **length_header, **(headers or {})},
                )
            except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
                if not can_retry:
                    raise TransportError(f"{method} {path} got no response: {error}") from error
            else:
                if response.is_success:
                    break
                if not can_retry or response.status_code not in RETRY_STATUSES:
                    raise build_api_error(response, was_retried=attempt > 0)
                if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                    delay_seconds = max(delay_seconds, int(retry_after))
            time.sleep(min(delay_seconds, MAX_BACKOFF_SECONDS))
        return response

    def get_json(self, path: str, **query: Any) -> Document:
        """Return the JSON body of `path` with the `query` parameters. None omits a parameter."""
        document: Document = self.send_request("GET", path, query).json()
        return document

    def iter_items(self, path: str, **query: Any) -> Iterator[Document]:
        """Yield the items of the paginated `path`, requesting each page when it is needed."""
        while True:
            page = self.get_json(path, **query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["cursor"] = page["next"]

    def delete_resource(self, path: str) -> None:
        """Delete `path`. A 404 on a retry means that an earlier attempt succeeded."""
        try:
            self.send_request("DELETE", path)
        except NotFoundError as error:
            if not error.was_retried:
                raise


def _format_parameter(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone().isoformat()  # In Python, a naive datetime is local time.
    if isinstance(value, date):
        return value.isoformat()
    return ",".join(value) if isinstance(value, list | tuple) else value
