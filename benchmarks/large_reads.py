"""Downloads and lookups on tables of 20 million cells, all served by one web process."""

import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import load
from benchmarks.measure import (
    compute_median_ratio,
    format_number,
    format_target_status,
    measure_interleaved,
    print_header,
    print_row,
    start_service,
)
from tests.support.large_reads import (
    CART_POLE,
    CART_POLE_STATE_COUNT,
    FORMATS,
    download,
    get_peak_web_megabytes,
    probe_health_during,
)

DOWNLOADS_PER_FORMAT = 4
MAX_MEGABYTES, MAX_HEALTH_SECONDS = 700, 0.5
HORIZON_MAZE = {
    "environment": {"id": "Maze-v0", "layout": ["G" + "." * 99, *["." * 100] * 98, "." * 99 + "S"]},
    "algorithm": "value_iteration",
    "hyperparameters": {"horizon": 500, "gamma": 0.99},
}
"""Unlike CartPole after 1,000 steps, it has an estimate in nearly all of its 20 million cells."""


def measure_sparse_table():
    _measure_job(CART_POLE, lambda rng: f"state={rng.randrange(CART_POLE_STATE_COUNT)}")


def measure_dense_table():
    _measure_job(
        HORIZON_MAZE, lambda rng: f"state={rng.randrange(10**4)}&time={rng.randrange(500)}"
    )


def _measure_job(spec, sample_query):
    """Print the figures for `spec`. `sample_query(rng)` returns a lookup's query string."""
    rng = random.Random(0)
    with start_service(workers=1, api_processes=1) as service:
        path = f"/v1/jobs/{service.api.run(spec)['id']}"
        lookups = [
            load.build_get_request(f"{path}/lookup?{sample_query(rng)}") for _ in range(20_000)
        ]
        lake = service.api.run({"environment": "FrozenLake8x8-v1", "algorithm": "value_iteration"})
        lake_lookups = [
            load.build_get_request(f"/v1/jobs/{lake['id']}/lookup?state={state}")
            for state in range(64)
        ]
        measures = [
            partial(load.measure_request_rate, service.port, requests, 0.3)
            for requests in (lake_lookups, lookups[:64])
        ]
        measure_interleaved(*measures, round_count=1)  # Fills the cache.
        small_rates, large_rates = measure_interleaved(*measures, round_count=7)
        idle_megabytes = get_peak_web_megabytes(service)

        start_time = time.perf_counter()
        [(byte_count, rates)], latencies = probe_health_during(
            service, [partial(_download_during_lookups, service, path, lookups)]
        )
        seconds, megabytes = time.perf_counter() - start_time, get_peak_web_megabytes(service)

    print_header("Figure", "Measured")
    print_row(
        "Warm lookups/s: 8x8, large",
        ", ".join(
            format_number(statistics.median(samples)) for samples in (small_rates, large_rates)
        ),
    )
    print_row(
        "Warm lookup time, × 8x8",
        format_target_status(
            compute_median_ratio(small_rates, large_rates), 2, is_upper_bound=True
        ),
    )
    print_row(
        f"{DOWNLOADS_PER_FORMAT} downloads of q per format",
        f"{format_number(seconds)} s, {byte_count / 1e6:,.0f} MB gzipped",
    )
    print_row(
        "Lookups/s of random states meanwhile, 8 clients", format_number(statistics.median(rates))
    )
    print_row("Peak memory before the downloads, MB", idle_megabytes)
    print_row("Peak memory, MB", _format_against_limit(megabytes, MAX_MEGABYTES))
    print_row(
        f"Slowest of {len(latencies)} /healthz, s",
        _format_against_limit(max(latencies), MAX_HEALTH_SECONDS),
    )


def _download_during_lookups(service, path, lookups):
    """Return the bytes downloaded, and the lookup rate in each second of the downloads."""
    paths = [f"{path}/tables/q.{file_format}" for file_format in FORMATS] * DOWNLOADS_PER_FORMAT
    rates = []
    with ThreadPoolExecutor(len(paths)) as pool:
        futures = [pool.submit(download, service, table_path) for table_path in paths]
        while not all(future.done() for future in futures):
            random.shuffle(lookups)
            rates.append(load.measure_request_rate(service.port, lookups, 1))
    return sum(future.result() for future in futures), rates


def _format_against_limit(value, limit):
    return f"{format_number(value)} ({'met' if value < limit else 'MISSED'}: {limit})"
