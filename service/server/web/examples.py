"""The example specs and episode logs that ship with the package."""

import re
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

import orjson
from flask import Response

from service.core.errors import format_value
from service.server.web.filters import format_json
from service.server.web.pages import pages
from service.storage.errors import NotFoundError

DEFAULT_EXAMPLE = "maze-routes.json"
UPLOAD_PARAMETERS = {
    "subscriptions.csv": {
        "episode": "customer",
        "step": "month",
        "state": "status",
        "action": "offer",
        "reward": "margin",
        "next_state": "next_status",
        "episode_end": "truncated",
    }
}
"""The query parameters of each example log that needs some."""


class Example(NamedTuple):
    path: str
    """Relative to the examples directory."""
    group: Literal["spec", "textbook", "log"]
    title: str
    text: str


def _create_example(path: str, text: str) -> Example:
    if path.startswith("textbook/"):
        return Example(path, "textbook", orjson.loads(text)["name"], text)
    if path == DEFAULT_EXAMPLE:
        # With one snapshot per route, the job's page shows each route's effect on the map.
        spec = orjson.loads(text)
        text = format_json(spec | {"snapshots": len(spec["trajectories"])})
    title = path.rpartition(".")[0].replace("-", " ")
    return Example(path, "log" if path.endswith(".csv") else "spec", title, text)


def _get_sort_key(example: Example) -> tuple[bool, list[int], str]:
    """Sort `DEFAULT_EXAMPLE` first, and the textbook's examples by chapter."""
    numbers = [int(number) for number in re.findall(r"\b\d+(?=\.\d)", example.title)]
    return example.path != DEFAULT_EXAMPLE, numbers, example.title


@cache
def load_examples() -> dict[str, Example]:
    """Return the examples by path, in display order."""
    root = files("service.examples")
    examples = [
        _create_example(prefix + file.name, file.read_text(encoding="utf-8"))
        for prefix, directory in (("", root), ("textbook/", root / "textbook"))
        for file in directory.iterdir()
        if file.name.endswith((".json", ".csv"))
    ]
    return {example.path: example for example in sorted(examples, key=_get_sort_key)}


@pages.get("/examples/<path:path>")
def get_example(path: str) -> Response:
    if (example := load_examples().get(path)) is None:
        raise NotFoundError(f"Example {format_value(path)} was not found.")
    return Response(example.text, mimetype="text/plain")
