"""Jinja filters and text formatting for the web pages."""

import math
import shlex
from collections.abc import Callable

import orjson

from service.core.arrays import Json
from service.core.labels import Label, format_label
from service.jobs.records import is_active
from service.results import ranking
from service.results.plots.text import format_number

MAX_JSON_LINE_LENGTH = 76


def format_optional_number(value: float | None, digits: int = 4) -> str:
    """Format `value` with `digits` significant digits, or as a dash if it is None or NaN."""
    return "–" if value is None or math.isnan(value) else format_number(value, digits)


def format_optional_label(label: Label | list[int] | None) -> str:
    """Format a state's `label` or coordinates, or an action's `label`. None becomes a dash."""
    if label is None:
        return "–"
    return format_label(tuple(label) if isinstance(label, list) else label)


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by the singular or plural of `noun`, such as "1,000 steps"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """Format `seconds` with a unit: milliseconds below one second, otherwise seconds."""
    return (
        f"{format_number(1000 * seconds, 2)} ms" if seconds < 1 else f"{format_number(seconds)} s"
    )


def format_time(timestamp: str) -> str:
    """Format an ISO 8601 UTC `timestamp` to the minute."""
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def get_problem_name(spec: dict[str, Json]) -> str:
    """Return the environment id of `spec`, or "a log" if it has no environment."""
    return str((spec.get("environment") or {}).get("id", "a log"))


def format_json(value: Json, indent: str = "") -> str:
    """Pretty-print `value` as JSON, with `indent` before every line after the first.

    Lists of scalars and values that fit in `MAX_JSON_LINE_LENGTH` stay on one line.
    """
    compact, child_indent = orjson.dumps(value).decode(), indent + "  "
    if len(indent + compact) <= MAX_JSON_LINE_LENGTH:
        return compact
    if isinstance(value, dict):
        lines = [
            f"{child_indent}{format_json(key)}: {format_json(item, child_indent)}"
            for key, item in value.items()
        ]
    elif isinstance(value, list) and isinstance(value[0], list | dict):
        lines = [child_indent + format_json(item, child_indent) for item in value]
    else:
        return compact
    return "\n".join([compact[0], ",\n".join(lines), indent + compact[-1]])


def build_curl_command(url: str, body: Json, *, needs_key: bool) -> str:
    """Build a shell command that posts `body` to `url`.

    If `needs_key` is true, the command reads the API key from `$VALUEGRID_API_KEY`.
    """
    auth_option = ' -H "Authorization: Bearer $VALUEGRID_API_KEY"' if needs_key else ""
    return f"curl {shlex.quote(url)}{auth_option} -d {shlex.quote(format_json(body))}"


FILTERS: dict[str, Callable[..., object]] = {
    "format_number": format_optional_number,
    "format_label": format_optional_label,
    "format_json": format_json,
    "format_count": format_count,
    "format_duration": format_duration,
    "format_time": format_time,
    "get_problem_name": get_problem_name,
    "format_variant_label": ranking.format_variant_label,
    "is_active": is_active,
}
