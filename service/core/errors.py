"""Input and job errors, and helpers that format their messages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias

import orjson

from service.core.arrays import Array

ErrorPath: TypeAlias = tuple[str | int, ...]

MAX_VALUE_LENGTH = 60
MAX_CHOICES = 20
MAX_LISTED_ITEMS = 10
MAX_SUGGESTION_CANDIDATES = 1000
"""The number of state labels that are searched for a spelling suggestion."""
SYNONYMS = {
    "learning_rate": "alpha",
    "lr": "alpha",
    "discount": "gamma",
    "discount_factor": "gamma",
}


class FieldError(NamedTuple):
    """An error message, with the JSON path of the invalid value."""

    path: ErrorPath
    detail: str

    @property
    def pointer(self) -> str:
        """The path as a JSON Pointer."""
        return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in self.path)


class InputError(ValueError):
    """Invalid input. The paths in `field_errors` are relative to the value being parsed."""

    def __init__(self, detail: str, *path: str | int) -> None:
        super().__init__(detail)
        self.field_errors = [FieldError(path, detail)]

    @classmethod
    def from_field_errors(cls, field_errors: list[FieldError]) -> "InputError":
        """Create one error that reports all of `field_errors`, which must not be empty."""
        error = cls(field_errors[0].detail)
        error.field_errors = field_errors
        return error


class JobFailure(Exception):
    """An accepted job failed for a reason that the user can fix, identified by `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def prefix_error_path(*path: str | int) -> Iterator[None]:
    """Prepend `path` to the paths of any `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError.from_field_errors(
            [FieldError(path + subpath, detail) for subpath, detail in error.field_errors]
        ) from None


def format_value(value: object) -> str:
    """Format `value` for a message as truncated JSON, or by type if it has elements."""
    if isinstance(value, list | dict) and value:
        return "a list" if isinstance(value, list) else "an object"
    text = orjson.dumps(value, default=str, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text if len(text) <= MAX_VALUE_LENGTH else text[:MAX_VALUE_LENGTH] + "…"


def format_list(items: Sequence[object] | Array) -> str:
    """Join the first `MAX_LISTED_ITEMS` of `items` with commas, and count the remainder."""
    omitted_count = len(items) - MAX_LISTED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(map(str, items[:MAX_LISTED_ITEMS])) + suffix


def suggest_choice(value: object, choices: Iterable[object]) -> str:
    """Return a sentence with the closest match to `value` in `choices`, or else a list of them."""
    choices_by_key = {str(choice).lower(): choice for choice in choices}
    key = str(value)[:MAX_VALUE_LENGTH].lower()
    if matches := get_close_matches(SYNONYMS.get(key, key), choices_by_key, n=1):
        return f"Did you mean {format_value(choices_by_key[matches[0]])}?"
    formatted = ", ".join(map(format_value, list(choices_by_key.values())[:MAX_CHOICES]))
    return f"Expected one of {formatted}{', …' if len(choices_by_key) > MAX_CHOICES else '.'}"
