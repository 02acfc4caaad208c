"""Decodes a large `transitions` or `trajectories` array lazily, one chunk at a time.

Decoded all at once, its rows would take eight times the memory of their JSON text. The JSON
readers of polars and pyarrow are no substitute: they coerce or reject a column that mixes integer
and string labels.
"""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import orjson

from service.core.arrays import Json
from service.datasets.json_structure import iter_element_boundaries
from service.datasets.strict_json import decode_json

CHUNK_BYTES = 2**17
MIN_CHUNKED_ROWS = 20_000
MIN_CHUNKED_LOG_BYTES = 2**21
_TRANSITIONS_START = re.compile(rb'"transitions"\s*:\s*\[')
_TRAJECTORIES_START = re.compile(rb'"trajectories"\s*:\s*\[')


@dataclass(frozen=True, eq=False)
class ChunkedJsonArray:
    """A JSON array whose rows, except for `tail_rows`, are decoded on iteration."""

    encoded_chunks: list[memoryview]
    """Slices of the request body, each a valid comma-separated sequence of rows."""
    tail_rows: list[Json]
    row_count: int

    def __len__(self) -> int:
        return self.row_count

    def __iter__(self) -> Iterator[Json]:
        return chain.from_iterable(self.iter_chunks())

    def iter_chunks(self) -> Iterator[list[Json]]:
        """Yield the decoded rows of each chunk, in order."""
        return chain(map(orjson.loads, map(_wrap_chunk, self.encoded_chunks)), [self.tail_rows])

    def serialize_sorted(self) -> orjson.Fragment:
        """Return the array as orjson writes it with sorted keys, decoding one chunk at a time."""
        parts = (orjson.dumps(rows, option=orjson.OPT_SORT_KEYS) for rows in self.iter_chunks())
        return orjson.Fragment(b"[%b]" % b",".join(part[1:-1] for part in parts if part != b"[]"))


def parse_with_chunked_array(body: bytes) -> Json:
    """Parse the job or sweep in `body`, with its transitions or its log as a `ChunkedJsonArray`.

    Returns None if `body` is invalid JSON or has no large array of either kind. The caller then
    decodes `body` in one call.
    """
    if match := _TRANSITIONS_START.search(body):
        key, boundaries = "transitions", _iter_row_boundaries(body, match.end())
    elif len(body) >= MIN_CHUNKED_LOG_BYTES and (match := _TRAJECTORIES_START.search(body)):
        key, boundaries = "trajectories", iter_element_boundaries(body, match.end())
    else:
        return None
    chunks, row_count, start = [], 0, match.end()
    for end in boundaries:
        chunk = memoryview(body)[start:end]
        try:
            rows = decode_json(_wrap_chunk(chunk))
        except orjson.JSONDecodeError:
            # The chunk is invalid, or its boundary is inside a string or after the array.
            break
        if not rows:
            return None
        chunks.append(chunk)
        row_count, start = row_count + len(rows), end + 1
    is_log = key == "trajectories"
    if row_count < (1 if is_log else MIN_CHUNKED_ROWS):
        return None
    # A sentinel replaces the chunks, to verify that the matched array is the expected field.
    sentinel = secrets.token_hex()
    try:
        document = decode_json(
            b'%b"%b",%b' % (body[: match.end()], sentinel.encode(), body[start:])
        )
    except orjson.JSONDecodeError:
        return None
    spec = document.get("base", document) if isinstance(document, dict) else None
    if not isinstance(spec, dict) or (is_log and spec.get("environment") is not None):
        return None
    parent = spec if is_log else spec.get("environment", {})
    match parent.get(key) if isinstance(parent, dict) else None:
        case [first_row, *tail_rows] if first_row == sentinel:
            parent[key] = ChunkedJsonArray(chunks, tail_rows, row_count + len(tail_rows))
            return document
    return None


def _iter_row_boundaries(body: bytes, start: int) -> Iterator[int]:
    """Yield the offsets of commas that probably separate flat objects, `CHUNK_BYTES` apart."""
    while (start := body.find(b"},", start + CHUNK_BYTES) + 1) > 0:
        yield start


def _wrap_chunk(chunk: memoryview) -> bytes:
    return b"".join((b"[", chunk, b"]"))
