"""Parses a request body as JSON."""

import codecs
import re

import orjson

from service.core.arrays import Json
from service.core.errors import InputError
from service.core.limits import Limits
from service.datasets.chunked_json import parse_with_chunked_array
from service.datasets.json_structure import compute_nesting_depth
from service.datasets.matrices import ILLEGAL_ACTION_HINT
from service.datasets.strict_json import decode_json

MAX_DENSE_CONTAINERS = 1_000_000
MIN_BYTES_PER_CONTAINER = 6
_NON_FINITE_NUMBER = re.compile(r"-?(inf|nan)", re.IGNORECASE)


class MalformedJsonError(InputError):
    """The request body has a JSON syntax error."""


def parse_json(body: bytes, limits: Limits) -> Json:
    """Decode `body`, UTF-8 JSON with an optional byte order mark, within `limits.max_nesting`."""
    limits.require("max_nesting", compute_nesting_depth(body), "levels of nesting")
    _reject_dense_containers(body)
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        return parse_with_chunked_array(body) or decode_json(body)
    except orjson.JSONDecodeError as error:
        cause = f"{error.msg}."
        if _NON_FINITE_NUMBER.match(error.doc, error.pos):
            cause = f"JSON has no Infinity or NaN. {ILLEGAL_ACTION_HINT}"
        raise MalformedJsonError(
            f"The body is not valid JSON at line {error.lineno}, column {error.colno}: {cause}"
        ) from None


def _reject_dense_containers(body: bytes) -> None:
    """Raise for a body such as `[[],[],…]`, which decodes to about 40 times its size."""
    if len(body) > MAX_DENSE_CONTAINERS:
        container_count = body.count(b"[") + body.count(b"{")
        if container_count > max(MAX_DENSE_CONTAINERS, len(body) / MIN_BYTES_PER_CONTAINER):
            raise InputError(
                f"The body has {container_count:,} lists and objects in {len(body):,} bytes; "
                f"expected at most {MAX_DENSE_CONTAINERS:,}, or one per "
                f"{MIN_BYTES_PER_CONTAINER} bytes."
            )
