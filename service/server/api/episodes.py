"""Routes for a job's episodes and learning curve."""

from flask import Response
from pydantic import Field

from service.core.errors import format_value, suggest_choice
from service.results.curve import CurveMetric, describe_curve_metric
from service.results.plots import IMAGE_FORMATS, ImageFormat, draw_curves
from service.results.responses import EpisodeSteps
from service.results.training_responses import Curve
from service.server.api.backend import get_backend
from service.server.api.responses import (
    TypedResponse,
    format_cursor,
    make_cached_json_response,
    make_cached_response,
    make_json_response,
    make_page_response,
)
from service.server.api.routing import PageQuery, Query, route
from service.server.api.schemas import Episode, EpisodePage
from service.storage.errors import NotFoundError


class EpisodePageQuery(PageQuery):
    limit: int = Field(100, ge=1, le=100_000)


class StepPageQuery(PageQuery):
    limit: int = Field(1_000_000, ge=1, le=1_000_000)


class WindowQuery(Query):
    window: int = Field(100, ge=1, le=10**12, description="The number of episodes per mean.")
    metric: CurveMetric = Field("reward", description="Each episode's total reward, or length.")


class CurveQuery(WindowQuery):
    points: int = Field(500, ge=1, le=10_000, description="The maximum number of means.")


def parse_image_format(extension: str) -> ImageFormat:
    """Return the image format for a curve's file `extension`, or raise `NotFoundError`."""
    if extension not in IMAGE_FORMATS:
        raise NotFoundError(
            f"Unknown curve format {format_value(extension)}. "
            f"{suggest_choice(extension, IMAGE_FORMATS)}"
        )
    return extension


@route("GET", "/v1/jobs/<job>/episodes", query=EpisodePageQuery, extra_statuses=(409,))
def list_episodes(job: str, query: EpisodePageQuery) -> TypedResponse[EpisodePage]:
    """List a job's episodes in order. The cursor is the index of the first episode."""
    repository = get_backend().repository
    result = repository.get_result(job)
    episode_count = result.selection.episode_count
    start = query.cursor or 0
    stop = min(start + query.limit, episode_count)
    return make_page_response(
        EpisodePage(
            items=repository.list_episode_summaries(result, start, stop),
            next=format_cursor(stop if stop < episode_count else None),
        )
    )


@route("GET", "/v1/jobs/<job>/episodes/<int:index>", query=StepPageQuery, extra_statuses=(409,))
def get_episode(job: str, index: int, query: StepPageQuery) -> TypedResponse[Episode]:
    """Get one episode with its steps."""
    repository = get_backend().repository
    result = repository.get_result(job)
    episode_count = result.selection.episode_count
    if index >= episode_count:
        raise NotFoundError(
            f"The episode index is out of range: this job has {episode_count:,} episodes, "
            "indexed from 0."
        )
    [summary] = repository.list_episode_summaries(result, index, index + 1)
    steps: EpisodeSteps = {"steps": None, "final_state": None}
    if summary["recorded"]:
        steps = repository.list_episode_steps(result, index, query.cursor or 0, query.limit)
    episode: Episode = {**summary, "action_names": result.space.actions, **steps}
    return make_json_response(episode)


@route("GET", "/v1/jobs/<job>/curve", query=CurveQuery, extra_statuses=(304, 409))
def get_curve(job: str, query: CurveQuery) -> TypedResponse[Curve]:
    """Get the moving average of the episodes' total rewards or lengths."""
    repository = get_backend().repository
    result = repository.get_result(job)

    def build_body() -> Curve:
        curve = repository.compute_curve(result, query.metric, query.window, query.points)
        return curve.to_json(query.metric)

    return make_cached_json_response(
        (result.id, query.window, query.points, query.metric), build_body
    )


@route(
    "GET",
    "/v1/jobs/<job>/curve.<format>",
    formats=IMAGE_FORMATS,
    query=CurveQuery,
    extra_statuses=(304, 409),
)
def draw_curve(job: str, format: str, query: CurveQuery) -> Response:
    """Plot the learning curve."""
    repository = get_backend().repository
    result = repository.get_result(job)
    image_format = parse_image_format(format)

    def render_image() -> bytes:
        curve = repository.compute_curve(result, query.metric, query.window, query.points)
        caption = describe_curve_metric(query.metric, result.metadata.is_cost)
        return draw_curves([curve], image_format, title=result.title, caption=caption)

    return make_cached_response(
        (result.id, query.window, query.points, query.metric), format, render_image
    )
