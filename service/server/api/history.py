"""Routes for the errors of snapshots, of one job or averaged over a sweep's seeds."""

from flask import Response
from pydantic import Field

from service.results import history
from service.results.history import HistoryMetric
from service.results.plots import IMAGE_FORMATS, draw_curves
from service.results.ranking import format_variant_label
from service.results.result import Result
from service.server.api.backend import get_backend
from service.server.api.episodes import parse_image_format
from service.server.api.responses import (
    TypedResponse,
    make_cached_json_response,
    make_cached_response,
)
from service.server.api.routing import Query, route
from service.server.api.sweeps import compute_sweep_digest, load_variant_results


class HistoryQuery(Query):
    metric: HistoryMetric = Field("rms_error", description="The error to plot.")


@route("GET", "/v1/jobs/<job>/history", extra_statuses=(304, 409))
def get_history(job: str) -> TypedResponse[history.History]:
    """Get the RMS error and the gap of each snapshot."""
    result = get_backend().repository.get_result(job)
    return make_cached_json_response(
        (result.id, "history"), lambda: history.History(items=history.list_history_items(result))
    )


@route(
    "GET",
    "/v1/jobs/<job>/history.<format>",
    formats=IMAGE_FORMATS,
    query=HistoryQuery,
    extra_statuses=(304, 409),
)
def draw_history(job: str, format: str, query: HistoryQuery) -> Response:
    """Plot an error over the course of training."""
    result = get_backend().repository.get_result(job)
    return make_cached_response(
        (result.id, "history", query.metric),
        parse_image_format(format),
        lambda: _draw_histories([[result]], [""], query.metric, format, result.title),
    )


@route("GET", "/v1/sweeps/<sweep>/history", extra_statuses=(304,))
def get_sweep_history(sweep: str) -> TypedResponse[history.MeanHistories]:
    """Get each variant's mean errors at each snapshot, with 95% confidence intervals."""
    record = get_backend().sweeps.get_sweep(sweep)

    def build_body() -> history.MeanHistories:
        return {
            "variants": [
                {"settings": variant["settings"], "items": history.list_mean_history_items(results)}
                for variant, results in zip(
                    record.variants, load_variant_results(record), strict=True
                )
            ]
        }

    return make_cached_json_response((compute_sweep_digest(record), "history"), build_body)


@route(
    "GET",
    "/v1/sweeps/<sweep>/history.<format>",
    formats=IMAGE_FORMATS,
    query=HistoryQuery,
    extra_statuses=(304,),
)
def draw_sweep_history(sweep: str, format: str, query: HistoryQuery) -> Response:
    """Plot the mean errors of the best variants, with their confidence bands."""
    record = get_backend().sweeps.get_sweep(sweep)
    labels = [format_variant_label(variant["settings"]) for variant in record.variants]
    return make_cached_response(
        (compute_sweep_digest(record), "history", query.metric),
        parse_image_format(format),
        lambda: _draw_histories(
            list(load_variant_results(record)), labels, query.metric, format, record.name or "Sweep"
        ),
    )


def _draw_histories(
    groups: list[list[Result]], labels: list[str], metric: HistoryMetric, extension: str, title: str
) -> bytes:
    unit = history.select_progress_unit([result for results in groups for result in results[:1]])
    curves = [
        history.build_history_curve(results, metric, unit, label)
        for results, label in zip(groups, labels, strict=True)
    ]
    return draw_curves(
        curves,
        parse_image_format(extension),
        title=title,
        caption=history.CAPTIONS[metric],
        x_label=unit,
    )
