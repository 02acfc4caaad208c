"""Routes for parameter sweeps."""

import hashlib
from collections.abc import Iterator

from flask import Response

from service.jobs.records import RankedSweep, SweepRecord
from service.results.curve import MAX_SWEEP_POINTS, Curve, average_curves, describe_curve_metric
from service.results.plots import IMAGE_FORMATS, draw_curves
from service.results.ranking import format_variant_label
from service.results.result import Result
from service.server.api.backend import get_backend
from service.server.api.episodes import WindowQuery, parse_image_format
from service.server.api.request_body import get_idempotency_key, read_json_body
from service.server.api.responses import (
    TypedResponse,
    encode_json,
    format_cursor,
    make_cached_json_response,
    make_cached_response,
    make_empty_response,
    make_json_response,
    make_page_response,
)
from service.server.api.routing import PageQuery, WaitQuery, route
from service.server.api.schemas import MeanCurves, Sweep, SweepPage, SweepSummary, format_timestamp
from service.spec.sweep import SweepRequest


def serialize_sweep_summary(record: SweepRecord) -> SweepSummary:
    return {
        "id": record.id,
        "name": record.name,
        **record.progress,
        "created_at": format_timestamp(record.created_at),
    }


def serialize_sweep(record: RankedSweep) -> Sweep:
    return {
        **serialize_sweep_summary(record),
        "seeds": record.seeds,
        "rank_by": record.rank_by,
        "variants": record.variants,
    }


@route(
    "POST",
    "/v1/sweeps",
    status=201,
    query=WaitQuery,
    body=SweepRequest,
    extra_statuses=(429,),
    accepts_idempotency_key=True,
)
def submit_sweep(query: WaitQuery) -> TypedResponse[Sweep]:
    """Submit a job for each combination of settings and each seed."""
    backend = get_backend()
    sweep_id = backend.submitter.submit_sweep(read_json_body(), get_idempotency_key())
    record = backend.sweeps.wait_for_sweep(sweep_id, query.wait)
    return make_json_response(serialize_sweep(record), 201, f"/v1/sweeps/{sweep_id}")


@route("GET", "/v1/sweeps", query=PageQuery)
def list_sweeps(query: PageQuery) -> TypedResponse[SweepPage]:
    """List sweeps, newest first."""
    page = get_backend().sweeps.list_sweeps(query.cursor, query.limit)
    items = [serialize_sweep_summary(record) for record in page.records]
    return make_page_response(SweepPage(items=items, next=format_cursor(page.next_cursor)))


@route("GET", "/v1/sweeps/<sweep>", query=WaitQuery)
def get_sweep(sweep: str, query: WaitQuery) -> TypedResponse[Sweep]:
    """Get a sweep's progress and current ranking."""
    record = get_backend().sweeps.wait_for_sweep(sweep, query.wait)
    return make_json_response(serialize_sweep(record))


@route("POST", "/v1/sweeps/<sweep>/cancel")
def cancel_sweep(sweep: str) -> TypedResponse[Sweep]:
    """Cancel a sweep's queued and running jobs."""
    sweep_service = get_backend().sweeps
    sweep_service.cancel_sweep(sweep)
    return make_json_response(serialize_sweep(sweep_service.get_sweep(sweep)))


@route("DELETE", "/v1/sweeps/<sweep>", status=204, extra_statuses=(409,))
def delete_sweep(sweep: str) -> Response:
    """Delete a sweep and all its jobs."""
    get_backend().sweeps.delete_sweep(sweep)
    return make_empty_response()


def compute_sweep_digest(record: RankedSweep) -> bytes:
    """Return a cache key: what is derived from a sweep changes only when its response does."""
    return hashlib.sha256(encode_json(serialize_sweep(record))).digest()


def load_variant_results(record: RankedSweep) -> Iterator[list[Result]]:
    """Yield the results of the succeeded jobs of each variant of `record`."""
    repository = get_backend().repository
    for variant in record.variants:
        job_ids = [job_id for job_id in variant["jobs"] if job_id in record.succeeded_job_ids]
        yield [repository.load_result(job_id) for job_id in job_ids]


def _compute_mean_curves(record: RankedSweep, query: WindowQuery) -> list[Curve]:
    backend = get_backend()
    if query.metric == "reward":
        return backend.sweeps.compute_mean_curves(record, query.window)
    curves = []
    for variant, results in zip(record.variants, load_variant_results(record), strict=True):
        episode_count = min((result.selection.episode_count for result in results), default=0)
        job_curves = [
            backend.repository.compute_curve(
                result, query.metric, query.window, MAX_SWEEP_POINTS, episode_count
            )
            for result in results
        ]
        curves.append(average_curves(job_curves, format_variant_label(variant["settings"])))
    return curves


@route("GET", "/v1/sweeps/<sweep>/curve", query=WindowQuery, extra_statuses=(304,))
def get_sweep_curves(sweep: str, query: WindowQuery) -> TypedResponse[MeanCurves]:
    """Get each variant's mean learning curve and its 95% confidence band, best first."""
    record = get_backend().sweeps.get_sweep(sweep)

    def build_body() -> MeanCurves:
        curves = _compute_mean_curves(record, query)
        return {
            "variants": [
                {"settings": variant["settings"], **curve.to_json(query.metric)}
                for variant, curve in zip(record.variants, curves, strict=True)
            ]
        }

    return make_cached_json_response(
        (compute_sweep_digest(record), query.window, query.metric), build_body
    )


@route(
    "GET",
    "/v1/sweeps/<sweep>/curve.<format>",
    formats=IMAGE_FORMATS,
    query=WindowQuery,
    extra_statuses=(304,),
)
def draw_sweep_curves(sweep: str, format: str, query: WindowQuery) -> Response:
    """Plot the mean learning curves of the best variants."""
    record = get_backend().sweeps.get_sweep(sweep)
    image_format = parse_image_format(format)

    def render_image() -> bytes:
        curves = _compute_mean_curves(record, query)
        caption = describe_curve_metric(query.metric, record.is_cost)
        return draw_curves(curves, image_format, title=record.name or "Sweep", caption=caption)

    return make_cached_response(
        (compute_sweep_digest(record), query.window, query.metric), format, render_image
    )
