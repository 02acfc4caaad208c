"""The job page."""

import contextlib

import orjson
import werkzeug
from flask import Response, redirect, request, url_for

from service.core.arrays import Json
from service.jobs.records import JobRecord
from service.results.history import list_history_items, select_progress_unit
from service.results.result import Result
from service.server.api.backend import get_backend
from service.server.api.jobs import serialize_job
from service.server.api.responses import encode_json
from service.server.api.tables import TABLE_FORMATS
from service.server.web.episodes import (
    choose_default_episode,
    get_episode_ids,
    sample_recorded_episodes,
)
from service.server.web.filters import build_curl_command
from service.server.web.pages import pages, render_page
from service.server.web.state_table import StateTable, StateTableParameters
from service.storage.errors import ConflictError

DEFAULT_WINDOW = 100
MIN_WINDOW_COUNT = 10
MAX_WINDOW_COUNT = 500


def build_job_context(record: JobRecord) -> dict[str, Json]:
    """Return the API's response body for `record`, with its JSON fragments parsed."""
    job: dict[str, Json] = orjson.loads(encode_json(serialize_job(record)))
    return job


def choose_curve_window(episode_count: int) -> int:
    """Return the window nearest to `DEFAULT_WINDOW` that keeps the window count within bounds."""
    window = min(episode_count // MIN_WINDOW_COUNT, DEFAULT_WINDOW)
    return max(window, episode_count // MAX_WINDOW_COUNT, 1)


def _build_player_config(result: Result) -> dict[str, Json] | None:
    """Return the frames that the slider steps through, or None if `result` has only one."""
    if (result.horizon or 0) > 1:
        return {"parameter": "time", "frameCount": result.horizon}
    if result.metadata.snapshot_count < 2:
        return None
    return {
        "parameter": "snapshot",
        "frameCount": result.metadata.snapshot_count,
        # JSON has no NaN, which the round trip converts to null.
        "history": orjson.loads(encode_json(list_history_items(result))),
        "unit": select_progress_unit([result]),
    }


def _build_result_context(result: Result, spec: dict[str, Json]) -> dict[str, object]:
    """Return the template variables for `result`, whose job has the resolved `spec`."""
    episode_count, parameters = result.selection.episode_count, StateTableParameters.from_request()
    episodes = sample_recorded_episodes(result)
    return {
        "is_cost": result.metadata.is_cost,
        "table_formats": TABLE_FORMATS,
        "state_table": StateTable(result, parameters) if result.space.has_user_labels else None,
        "state_axes": result.space.state_axes,
        "player_config": _build_player_config(result),
        "episode_count": episode_count,
        "episodes": episodes,
        "episode_ids": get_episode_ids(spec, episodes),
        "default_episode": choose_default_episode(result, spec, episodes),
        "window": choose_curve_window(episode_count),
        "aliases": get_backend().aliases.list_aliases(),
    }


@pages.get("/jobs/<job>")
def show_job(job: str) -> Response:
    backend = get_backend()
    record = backend.jobs.get_job(job)
    job_context = build_job_context(record)
    spec, result_context = job_context["spec"], {}
    if record.status == "succeeded":
        result_context = _build_result_context(backend.repository.load_result(record.id), spec)
    command = build_curl_command(
        f"{request.host_url}v1/jobs?wait=60", spec, needs_key=backend.settings.api_key is not None
    )
    return render_page("job.html", 200, job=job_context, command=command, **result_context)


@pages.post("/jobs/<job>/cancel")
def cancel_job(job: str) -> werkzeug.Response:
    # If the job has already finished, its page shows the final status.
    with contextlib.suppress(ConflictError):
        get_backend().jobs.cancel_job(job)
    return redirect(url_for(".show_job", job=job), 303)
