"""Reading request bodies and their idempotency keys."""

import gzip
import io
import zlib
from typing import IO

from flask import request
from gunicorn.http.errors import ParseException
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, RequestTimeout

from service.core.arrays import Json
from service.core.errors import InputError, format_value
from service.core.limits import Limits
from service.datasets.json_body import parse_json
from service.server.api.backend import get_backend

MAX_IDEMPOTENCY_KEY_LENGTH = 255
GZIP_ENCODINGS = ("gzip", "x-gzip")
GZIP_MAGIC = b"\x1f\x8b"
READ_CHUNK_BYTES = 2**20
"""The size of gunicorn's read-ahead buffer. Each smaller read copies the rest of that buffer."""


def read_body() -> bytes:
    """Return the complete request body, decompressed if it is gzip.

    Content-Type is ignored, so that plain `curl -d` works.
    """
    encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
    if encoding not in ("identity", *GZIP_ENCODINGS):
        raise BadRequest(
            f"Content-Encoding {format_value(encoding)} is not supported; expected gzip or none."
        )
    limits = get_backend().settings
    body = _receive_body(limits)
    if encoding not in GZIP_ENCODINGS and not body.startswith(GZIP_MAGIC):
        return body
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as stream:
            return _read_stream(stream, limits, "decompressed request body")
    except (OSError, EOFError, zlib.error) as error:
        raise BadRequest(f"The request body is not valid gzip: {error}.") from None


def _receive_body(limits: Limits) -> bytes:
    declared_size = request.content_length
    _check_size(declared_size or 0, limits, "request body")
    try:
        body = _read_stream(request.input_stream, limits, "request body")
    except (TimeoutError, BlockingIOError):  # The second is how SO_RCVTIMEO expires.
        raise RequestTimeout("Timed out while reading the request body.") from None
    except (OSError, ParseException):
        raise BadRequest("The request body is incomplete or has an invalid chunk.") from None
    if declared_size is not None and len(body) < declared_size:
        raise BadRequest(
            f"The request body is incomplete: got {len(body):,} of {declared_size:,} bytes."
        )
    return body


def _read_stream(stream: IO[bytes] | gzip.GzipFile, limits: Limits, subject: str) -> bytes:
    buffer = io.BytesIO()
    while chunk := stream.read(READ_CHUNK_BYTES):
        buffer.write(chunk)
        _check_size(buffer.tell(), limits, subject)
    return buffer.getvalue()


def _check_size(byte_count: int, limits: Limits, subject: str) -> None:
    if byte_count > limits.max_body_bytes:
        raise RequestEntityTooLarge(
            f"The size of the {subject} in bytes exceeds {limits.describe('max_body_bytes')}."
        )


def read_json_body() -> Json:
    return parse_json(read_body(), get_backend().settings)


def get_idempotency_key() -> str | None:
    """Return the validated Idempotency-Key header, or None if the request has none."""
    key = request.headers.get("Idempotency-Key")
    if key is not None and not (0 < len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH and key.isprintable()):
        raise InputError(
            f"Expected an Idempotency-Key of 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} printable "
            "characters."
        )
    return key
