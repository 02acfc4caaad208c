"""The episode viewer, and the selection of recorded episodes that link to it."""

from collections.abc import Iterable

import orjson
import werkzeug
from flask import Response, redirect, url_for
from matplotlib.colors import to_hex
from pydantic import Field

from service.core.arrays import Json
from service.core.space import Space
from service.jobs.visits import summarize_outer_visits
from service.results.plots.colors import COLOR_RAMP, choose_text_color
from service.results.responses import EpisodeSummary
from service.results.result import Result
from service.server.api.backend import get_backend
from service.server.api.responses import make_cached_response, make_json_response
from service.server.web.pages import pages, render_page
from service.server.web.tables import PageParameters
from service.spec.algorithms import ALGORITHMS
from service.storage.errors import NotFoundError

MAX_LISTED_EPISODES = 8
CELL_COLORS = [
    {"background": to_hex(tuple(fill_color)), "color": to_hex(tuple(text_color))}
    for fill_color, text_color in zip(COLOR_RAMP, choose_text_color(COLOR_RAMP), strict=True)
]


class NearestEpisodeParameters(PageParameters):
    near: int = 0


class StepRangeParameters(PageParameters):
    start: int = Field(ge=0, le=10**18)
    stop: int = Field(ge=0, le=10**18)


def _list_recorded_episodes(result: Result, indices: Iterable[int]) -> list[EpisodeSummary]:
    """Return, in ascending order, the episodes among `indices` whose steps are recorded."""
    summaries = [
        get_backend().repository.list_episode_summaries(result, index, index + 1)[0]
        for index in sorted(set(indices))
        if 0 <= index < result.selection.episode_count
    ]
    return [summary for summary in summaries if summary["recorded"]]


def _find_nearest_selected(result: Result, index: int) -> int:
    """Return the selected episode nearest to `index`. It may have been too long to record."""
    stride = max(result.selection.stride, 1)
    last_index = result.selection.episode_count - 1
    index = max(min(index, last_index), 0)
    lower = index - index % stride
    upper = min(lower + stride, last_index)
    return min(lower, upper, key=lambda candidate: abs(candidate - index))


def sample_recorded_episodes(result: Result) -> list[EpisodeSummary]:
    """Return up to `MAX_LISTED_EPISODES` evenly spaced recorded episodes of `result`."""
    last_index = result.selection.episode_count - 1
    targets = (last_index * i // (MAX_LISTED_EPISODES - 1) for i in range(MAX_LISTED_EPISODES))
    indices = (_find_nearest_selected(result, target) for target in targets)
    return _list_recorded_episodes(result, indices)


def _find_previous_selected(result: Result, index: int) -> int:
    stride = max(result.selection.stride, 1)
    return (index - 1) // stride * stride


def choose_default_episode(
    result: Result, spec: dict[str, Json], episodes: list[EpisodeSummary]
) -> EpisodeSummary | None:
    """Return the recorded episode that best represents `result`, whose job has this `spec`.

    That is the first supplied episode, or the last sampled one that the budget did not cut short.
    `episodes` are those of `sample_recorded_episodes`.
    """
    if not episodes:
        return None
    if result.algorithm.uses_trajectories_directly(spec.get("trajectories")):
        return episodes[0]
    last = episodes[-1]
    if last["ended"] == "truncated" and "steps" in result.hyperparameters:
        previous_index = _find_previous_selected(result, last["index"])
        return (_list_recorded_episodes(result, [previous_index]) or [last])[0]
    return last


def get_episode_ids(spec: dict[str, Json], episodes: list[EpisodeSummary]) -> dict[int, str]:
    """Return by index the ids that `episodes` have in the uploaded logs of the job `spec`."""
    logs = spec.get("trajectories")
    if "environment" in spec or not isinstance(logs, dict):
        return {}
    if not ALGORITHMS[spec["algorithm"]].uses_trajectories_directly(logs):
        return {}
    dataset_ids = logs.get("datasets") or [logs["dataset"]]
    indices = [episode["index"] for episode in episodes]
    return get_backend().datasets.get_episode_ids(dataset_ids, indices)


def _describe_unused_returns(
    result: Result, spec: dict[str, Json], episode: EpisodeSummary
) -> str | None:
    """Return why the job did not average the returns of `episode` as shown; None if it did."""
    if not result.algorithm.is_monte_carlo:
        return f"{result.algorithm.name} does not average returns; they are shown for reference."
    is_supplied = result.algorithm.uses_trajectories_directly(spec.get("trajectories"))
    if episode["ended"] == "truncated" and "truncation_penalty" not in result.hyperparameters:
        if not is_supplied:
            return "The episode was truncated, so the job added its final state's estimated value."
        if spec.get("environment"):
            return "The episode was truncated, so its returns are excluded from the tables."
        return (
            "The episode was truncated, so the job added its final state's estimated value, or "
            "excluded the episode if that state has none."
        )
    if spec.get("behavior_policy"):
        return "The job weighted these returns by their importance sampling ratios."
    return None


def _get_recorded_episode(result: Result, index: int) -> EpisodeSummary:
    episodes = _list_recorded_episodes(result, [index])
    if not episodes:
        raise NotFoundError(f"This job has not recorded the steps of episode {index:,}.")
    return episodes[0]


def _serialize_axes(space: Space) -> list[dict[str, Json]] | None:
    if space.has_user_labels:
        return None
    return [vars(axis) | {"first": axis.first_coordinate} for axis in space.axes]


@pages.get("/jobs/<job>/episodes")
def find_episode(job: str) -> werkzeug.Response:
    result = get_backend().repository.get_result(job)
    index = _find_nearest_selected(result, NearestEpisodeParameters.from_request().near)
    return redirect(url_for(".show_episode", job=job, index=max(index, 0)), 303)


@pages.get("/jobs/<job>/episodes/<int:index>")
def show_episode(job: str, index: int) -> Response:
    result = get_backend().repository.get_result(job)
    episode = _get_recorded_episode(result, index)
    spec = orjson.loads(get_backend().jobs.get_job(result.id).spec_json)
    space, stride = result.space, result.selection.stride
    previous_index = _find_previous_selected(result, index)
    next_index = min(index + stride, result.selection.episode_count - 1)
    return render_page(
        "episode.html",
        result=result,
        episode=episode,
        episode_id=get_episode_ids(spec, [episode]).get(index),
        previous_episodes=_list_recorded_episodes(result, [previous_index]),
        next_episodes=_list_recorded_episodes(result, {next_index} - {index}),
        viewer_config={
            "stepsUrl": f"/v1/jobs/{result.id}/episodes/{index}",
            "visitsUrl": url_for(".get_outer_visits", job=result.id, index=index),
            "mapUrl": None if space.tiles is None else url_for(".get_map", job=result.id),
            "length": episode["length"],
            "truncated": episode["ended"] == "truncated",
            "gamma": result.hyperparameters["gamma"],
            "axes": _serialize_axes(space),
            "colorRamp": CELL_COLORS,
            "rewardName": "cost" if result.metadata.is_cost else "reward",
            "unusedReturnsNote": _describe_unused_returns(result, spec, episode),
        },
    )


@pages.get("/jobs/<job>/episodes/<int:index>/visits")
def get_outer_visits(job: str, index: int) -> Response:
    repository, steps = get_backend().repository, StepRangeParameters.from_request()
    result = repository.get_result(job)
    _get_recorded_episode(result, index)
    visits = summarize_outer_visits(repository, result, index, steps.start, steps.stop)
    return make_json_response(visits)


@pages.get("/jobs/<job>/map.txt")
def get_map(job: str) -> Response:
    result = get_backend().repository.get_result(job)
    if (tiles := result.space.tiles) is None:
        raise NotFoundError("This job's environment has no grid map.")
    return make_cached_response((result.id, "map"), "txt", lambda: b"\n".join(map(bytes, tiles)))
