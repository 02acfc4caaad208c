"""Building HTTP responses: JSON encoding, pagination links, ETags and compression."""

import gzip
import hashlib
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

import orjson
from flask import Response, request

from service.results.responses import PageBody
from service.server.api.backend import get_backend

JSON_MEDIA_TYPE = "application/json"
MEDIA_TYPES = {
    "json": JSON_MEDIA_TYPE,
    "csv": "text/csv; charset=utf-8",
    "npy": "application/octet-stream",
    "txt": "text/plain; charset=utf-8",
    "svg": "image/svg+xml",
    "png": "image/png",
}
COMPRESSION_THRESHOLD_BYTES = 1024
VARY_HEADER = ("Vary", "Accept-Encoding")

Body = TypeVar("Body")
PageType = TypeVar("PageType", bound=PageBody)


class TypedResponse(Response, Generic[Body]):
    """A response whose JSON body is a `Body`.

    As a view's return type, it is both checked by mypy and published in the OpenAPI document.
    """


class _CachedBody(NamedTuple):
    data: bytes
    etag: str

    @classmethod
    def from_data(cls, data: bytes) -> "_CachedBody":
        return cls(data, compute_etag(data))


def compute_etag(data: bytes) -> str:
    """Return a weak ETag that identifies `data`."""
    return f'W/"{hashlib.sha1(data, usedforsecurity=False).hexdigest()[:24]}"'


def encode_json(body: object) -> bytes:
    """Serialize `body`, which may contain numpy arrays. NaN is written as null."""
    return orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def make_json_response(
    body: Body, status: int = 200, location: str | None = None
) -> TypedResponse[Body]:
    """Return `body` as JSON with the HTTP `status` and an optional `location` header."""
    data = encode_json(body)
    headers = [("Location", location)] if location else []
    return _make_response(data, "json", status, headers, lambda: _compress_body(data))


def format_cursor(cursor: int | None) -> str | None:
    return None if cursor is None else str(cursor)


def make_page_response(page: PageType) -> TypedResponse[PageType]:
    """Return `page` as JSON, with a Link header if there is a next page."""
    response = make_json_response(page)
    if page["next"] is not None:
        query_string = urlencode(request.args.to_dict() | {"cursor": page["next"]})
        response.headers["Link"] = f'<?{query_string}>; rel="next"'
    return response


def make_empty_response() -> Response:
    response = Response(status=204)
    del response.headers["Content-Type"]
    return response


def make_cached_response(
    cache_key: Hashable, file_format: str, render: Callable[[], bytes]
) -> TypedResponse[Any]:
    """Return a cached, immutable body with an ETag, or 304 if the client has it.

    Args:
        cache_key: Together with `file_format`, it must fully determine the body.
        file_format: A key of `MEDIA_TYPES`.
        render: Produces the body on a cache miss.
    """
    cache = get_backend().repository.cache
    data, etag = cache.get_or_compute(
        (cache_key, file_format),
        lambda: _CachedBody.from_data(render()),
        lambda body: len(body.data),
    )
    return make_conditional_response(
        etag,
        lambda headers: _make_response(
            data,
            file_format,
            200,
            headers,
            lambda: cache.get_or_compute((etag, "gzip"), lambda: _compress_body(data), len),
        ),
    )


def make_conditional_response(
    etag: str, make_response: Callable[[list[tuple[str, str]]], TypedResponse[Any]]
) -> TypedResponse[Any]:
    """Return 304 if the client has `etag`, or else `make_response` of the caching headers.

    Clients must still revalidate on every use, since an alias can move and a job can be deleted.
    """
    headers = [("ETag", etag), ("Cache-Control", "private, no-cache")]
    client_etags = request.environ.get("HTTP_IF_NONE_MATCH")
    if client_etags and (etag.removeprefix("W/") in client_etags or client_etags == "*"):
        return TypedResponse(status=304, headers=[*headers, VARY_HEADER])
    return make_response(headers)


def make_cached_json_response(
    cache_key: Hashable, build_body: Callable[[], Body]
) -> TypedResponse[Body]:
    """Like `make_cached_response`, for the JSON body that `build_body` returns."""
    return make_cached_response(cache_key, "json", lambda: encode_json(build_body()))


def _make_response(
    data: bytes,
    file_format: str,
    status: int,
    headers: list[tuple[str, str]],
    get_compressed_data: Callable[[], bytes],
) -> TypedResponse[Any]:
    if len(data) > COMPRESSION_THRESHOLD_BYTES and file_format != "png":
        headers.append(VARY_HEADER)
        if accepts_gzip():
            data = get_compressed_data()
            headers.append(("Content-Encoding", "gzip"))
    return TypedResponse(data, status, headers, content_type=MEDIA_TYPES[file_format])


def accepts_gzip() -> bool:
    return "HTTP_ACCEPT_ENCODING" in request.environ and request.accept_encodings["gzip"] > 0


def _compress_body(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=1, mtime=0)
