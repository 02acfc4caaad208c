"""Prometheus metrics.

Job metrics come from the database, so they cover all machines. Request metrics are kept in files
that the API processes of one machine share.
"""

import contextlib
import os
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from service.jobs.monitoring import JobStatistics, MonitoringService
from service.server.api.metric_files import MetricFiles
from service.storage.errors import DatabaseUnavailableError

_directory = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
_metric_files = MetricFiles(Path(_directory)) if _directory else None
_request_counter = Counter(
    "valuegrid_http_requests", "Completed HTTP requests.", ["method", "route", "status"]
)
_request_durations = Histogram(
    "valuegrid_http_request_duration_seconds",
    "Request latency, including long polling.",
    ["route"],
    buckets=(0.001, 0.01, 0.1, 1, 10, 60),
)


@cache
def _get_labeled_metrics(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _request_counter.labels(method, route, status), _request_durations.labels(route)


def record_request(method: str, route: str, status: int, duration_seconds: float) -> None:
    """Count a request to the URL rule `route`, and observe its `duration_seconds`."""
    # A request must not fail because its metrics cannot be written. ValueError is a closed file.
    with contextlib.suppress(OSError, ValueError):
        if _metric_files:
            _metric_files.restore_if_due()
        counter, histogram = _get_labeled_metrics(method, route, status)
        counter.inc()
        histogram.observe(duration_seconds)


class JobMetricsCollector(Collector):
    def __init__(self, monitoring: MonitoringService) -> None:
        self._monitoring = monitoring

    def collect(self) -> Iterator[Metric]:
        try:
            statistics = self._monitoring.read_job_statistics()
        except DatabaseUnavailableError:
            statistics = None
        yield GaugeMetricFamily(
            "valuegrid_database_up", "Whether the database is available.", statistics is not None
        )
        if statistics is not None:
            yield from _build_job_metrics(statistics)


def _build_job_metrics(statistics: JobStatistics) -> Iterator[Metric]:
    yield GaugeMetricFamily(
        "valuegrid_queue_depth", "Jobs waiting for a worker.", statistics.stored_counts["queued"]
    )
    stored = GaugeMetricFamily("valuegrid_jobs", "Stored jobs.", labels=["status"])
    for status, count in statistics.stored_counts.items():
        stored.add_metric([status], count)
    yield stored
    finished = CounterMetricFamily("valuegrid_jobs_ended", "Finished jobs.", labels=["status"])
    for status, count in statistics.finished_counts.items():
        finished.add_metric([status], count)
    yield finished
    yield CounterMetricFamily("valuegrid_steps", "Steps of succeeded jobs.", statistics.step_count)
    yield CounterMetricFamily(
        "valuegrid_lost_attempts",
        "Attempts whose worker died or whose lease expired.",
        statistics.lost_attempt_count,
    )
    upper_bounds = map(floatToGoString, statistics.duration_counts)
    cumulative_counts = accumulate(statistics.duration_counts.values())
    yield HistogramMetricFamily(
        "valuegrid_job_duration_seconds",
        "Time from a worker's claim of a job to its completion.",
        buckets=list(zip(upper_bounds, cumulative_counts, strict=True)),
        sum_value=statistics.total_seconds,
    )


def render_metrics(monitoring: MonitoringService) -> bytes:
    """Return the request metrics and the job metrics of `monitoring` in Prometheus text format."""
    registry = CollectorRegistry()
    registry.register(JobMetricsCollector(monitoring))
    if _metric_files:
        _metric_files.restore()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(REGISTRY)
    return generate_latest(registry)
