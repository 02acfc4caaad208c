"""Decodes JSON and rejects duplicate keys, of which orjson would keep the last."""

import json

import orjson

from service.core.arrays import Json
from service.core.errors import InputError, format_value


def decode_json(text: bytes) -> Json:
    """Decode `text`. Raises `orjson.JSONDecodeError`, or `InputError` for a duplicate key."""
    document = orjson.loads(text)
    # Each dropped key removes a colon, so the slower parser runs only if the counts differ.
    if orjson.dumps(document).count(b":") != text.count(b":"):
        json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    return document


def _reject_duplicate_keys(pairs: list[tuple[str, Json]]) -> None:
    keys = set()
    for key, _ in pairs:
        if key in keys:
            raise InputError(f"The key {format_value(key)} occurs twice in one object. Remove one.")
        keys.add(key)
