"""Read rates compared with a minimal Flask route, and the throughput of small jobs."""

import multiprocessing
import socket
from contextlib import contextmanager
from functools import partial

from flask import Flask, Response

from benchmarks import load
from benchmarks.measure import (
    compute_median_ratio,
    create_timer,
    format_range,
    format_target_status,
    measure_interleaved,
    print_header,
    print_row,
    start_service,
)
from service.server.gunicorn_app import Server
from service.settings import Settings
from tests.support.service import load_example


def _serve_baseline(listener, body):
    app = Flask("baseline")
    app.get("/")(lambda: Response(body, content_type="application/json"))
    Server(lambda: app, Settings(), listener).run()


@contextmanager
def start_baseline_server(body):
    """Yield the port of a route that returns `body`, with the service's gunicorn settings."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("fork").Process(
            target=_serve_baseline, args=(listener, body)
        )
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.terminate()
            process.join()


def measure_reads():
    print_header("Requests/s", "valuegrid", "minimal Flask", "× minimal")
    for database in ("sqlite", "postgres"):
        with start_service(database) as service:
            job = service.api.run({"environment": "FrozenLake8x8-v1", "algorithm": "q_learning"})
            service.api.put("/v1/aliases/prod", json={"job": job["id"]})
            for reference_kind, reference in (("id", job["id"]), ("alias", "@prod")):
                lookup_paths = [
                    f"/v1/jobs/{reference}/lookup?state={state // 8},{state % 8}"
                    for state in range(64)
                ]
                for resource, paths in (
                    ("table", [f"/v1/jobs/{reference}/tables/values"]),
                    ("lookup", lookup_paths),
                ):
                    with start_baseline_server(service.api.get(paths[0]).content) as port:
                        measurements = (
                            partial(
                                load.measure_request_rate,
                                service.port,
                                [*map(load.build_get_request, paths)],
                                0.3,
                            ),
                            partial(
                                load.measure_request_rate, port, [load.build_get_request("/")], 0.3
                            ),
                        )
                        measure_interleaved(*measurements, round_count=1)  # Fills the caches.
                        service_rates, baseline_rates = measure_interleaved(
                            *measurements, round_count=25
                        )
                    print_row(
                        f"{resource} by {reference_kind}, {database}",
                        format_range(service_rates),
                        format_range(baseline_rates),
                        format_target_status(
                            compute_median_ratio(service_rates, baseline_rates), 0.6
                        ),
                    )


def measure_throughput():
    long_jobs = {
        "base": {
            "environment": "FrozenLake8x8-v1",
            "algorithm": "q_learning",
            "hyperparameters": {"steps": 5e7},
        },
        "seeds": 4,
    }
    small_jobs = [
        load.build_post_request("/v1/jobs?wait=60", load_example(name))
        for name in ("maze-routes", "lake-q-learning")
    ]
    print_header(
        "8 clients", "four routes, jobs/s", "classic job, jobs/s", "two workers × one, long jobs"
    )
    for database in ("sqlite", "postgres"):
        with (
            start_service(database, workers=1) as single_worker_service,
            start_service(database, workers=2) as service,
        ):
            one_worker_seconds, two_worker_seconds, *rates = measure_interleaved(
                *(
                    create_timer(server.api.run, long_jobs, "sweeps")
                    for server in (single_worker_service, service)
                ),
                *(
                    partial(load.measure_request_rate, service.port, [request], 2, b'"succeeded"')
                    for request in small_jobs
                ),
            )
        print_row(
            database,
            *map(format_range, rates),
            format_target_status(compute_median_ratio(one_worker_seconds, two_worker_seconds), 1.7),
        )
