"""Responses whose bodies are too large to build in memory."""

import itertools
import threading
import time
import zlib
from collections.abc import Generator, Iterator
from typing import Any

from werkzeug.exceptions import ServiceUnavailable

from service.server.api.responses import MEDIA_TYPES, VARY_HEADER, TypedResponse, accepts_gzip

MAX_STREAMS = 24
"""The concurrent streams per process. Each holds a thread and a few megabytes."""
RETRY_SECONDS = 5
MIN_PART_BYTES = 2**16
MAX_BUFFER_SECONDS = 1
GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS

_stream_slots = threading.BoundedSemaphore(MAX_STREAMS)
# Every thread that runs Python code delays each GIL acquisition of the short requests, so only
# one stream at a time produces a part. Compressing and sending release the GIL.
_producer_lock = threading.Lock()


def make_streamed_response(
    parts: Iterator[bytes],
    file_format: str,
    status: int = 200,
    headers: list[tuple[str, str]] | None = None,
    *,
    is_refusable: bool = True,
) -> TypedResponse[Any]:
    """Return a response that sends `parts` as they are produced, gzipped if the client accepts it.

    An exception after the first part closes the connection before the final HTTP
    chunk, so a client cannot mistake a partial body for a complete one.

    Args:
        parts: The body. It is consumed outside the request context.
        file_format: A key of `MEDIA_TYPES`.
        status: The HTTP status.
        headers: Additional headers.
        is_refusable: If false, the response is sent even when no stream slot is free.

    Raises:
        ServiceUnavailable: This process is already sending `MAX_STREAMS` responses.
    """
    headers = [*(headers or []), VARY_HEADER]
    stream = _produce_parts(parts, is_refusable)
    body: Iterator[bytes] = itertools.chain([next(stream)], stream)
    if accepts_gzip():
        body = _compress_parts(body)
        headers.append(("Content-Encoding", "gzip"))
    response: TypedResponse[Any] = TypedResponse(
        body, status, headers, content_type=MEDIA_TYPES[file_format]
    )
    response.call_on_close(stream.close)
    return response


def _produce_parts(parts: Iterator[bytes], is_refusable: bool) -> Generator[bytes, None, None]:
    """Yield `parts` joined up to a minimum size or age, holding a slot until closed."""
    has_slot = _stream_slots.acquire(blocking=False)
    if is_refusable and not has_slot:
        raise ServiceUnavailable(
            f"This process is sending its limit of {MAX_STREAMS} large responses. Retry shortly.",
            retry_after=RETRY_SECONDS,
        )
    try:
        buffer, flush_time = bytearray(), time.monotonic()
        while True:
            with _producer_lock:
                part = next(parts, None)
            if part is None:
                break
            buffer += part
            is_overdue = time.monotonic() - flush_time > MAX_BUFFER_SECONDS
            if len(buffer) >= MIN_PART_BYTES or (buffer and is_overdue):
                yield bytes(buffer)
                buffer, flush_time = bytearray(), time.monotonic()
        yield bytes(buffer)
    finally:
        if has_slot:
            _stream_slots.release()


def _compress_parts(parts: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(1, wbits=GZIP_WINDOW_BITS)
    yield from filter(None, map(compressor.compress, parts))
    yield compressor.flush()
