"""The time from a Parquet upload of transitions to the grid, and the worker's peak memory."""

import io
import statistics
import time
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse

from benchmarks.measure import (
    format_range,
    format_target_status,
    print_header,
    print_row,
    start_service,
)

ACTION_COUNT = SUCCESSOR_COUNT = 5
MAX_BASELINE_RATIO = 3
MAX_WORKER_MEGABYTES = 1000
STAGES = ("upload", "job", "grid")


def build_garnet_parquet(state_count, seed, shuffle=False):
    """Return a random MDP with 25 outcomes per state, as the bytes of a Parquet file."""
    rng = np.random.default_rng(seed)
    pair_count = state_count * ACTION_COUNT
    pairs = np.repeat(np.arange(pair_count), SUCCESSOR_COUNT)
    frame = pl.DataFrame(
        {
            "state": pairs // ACTION_COUNT,
            "action": pairs % ACTION_COUNT,
            "next_state": rng.integers(state_count, size=len(pairs)),
            "probability": rng.dirichlet(np.ones(SUCCESSOR_COUNT), pair_count).ravel(),
            "reward": rng.random(pair_count)[pairs],
        }
    )
    buffer = io.BytesIO()
    (frame[rng.permutation(len(frame))] if shuffle else frame).write_parquet(buffer)
    return buffer.getvalue()


def measure_baseline_seconds(content, state_count):
    """Time reading `content` with polars and building its scipy CSR transition matrix."""
    start_time = time.perf_counter()
    frame = pl.read_parquet(content)
    pairs = frame["state"].to_numpy() * ACTION_COUNT + frame["action"].to_numpy()
    scipy.sparse.csr_array(
        (frame["probability"].to_numpy(), (pairs, frame["next_state"].to_numpy())),
        shape=(state_count * ACTION_COUNT, state_count),
    )
    return time.perf_counter() - start_time


def measure_service_seconds(api, content):
    """Return the seconds of each of `STAGES`. Those of "job" exclude the solve."""
    times = [time.perf_counter()]
    response = api.transport.send_request("POST", "/v1/datasets", content=content)
    times.append(time.perf_counter())
    environment = {"id": "MDP", "transitions": {"dataset": response.json()["id"]}}
    job = api.run({"environment": environment, "algorithm": "value_iteration"})
    times.append(time.perf_counter())
    api.get_grid(job, "values")
    times.append(time.perf_counter())
    assert job["result"]["exact"]["optimal_value"] is not None, job["result"]
    seconds = dict(zip(STAGES, np.diff(times), strict=True))
    solve_seconds = job["result"]["seconds"]
    return seconds | {"job": seconds["job"] - solve_seconds, "solve": solve_seconds}


def get_worker_peak_megabytes(service):
    [event] = service.list_events("worker ready")
    status = Path(f"/proc/{event['pid']}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


def measure_model_uploads(cases=((60_000, False), (400_000, False), (400_000, True))):
    """Print a row for each of `cases`, which are pairs of state count and whether to shuffle."""
    print_header(
        "Outcomes",
        "polars + CSR, s",
        *(f"{stage}, s" for stage in (*STAGES, "solve")),
        "Without the solve / polars + CSR",
        "Worker peak, MB",
    )
    for state_count, shuffle in cases:
        with start_service(workers=1) as service:
            measure_service_seconds(service.api, build_garnet_parquet(100, 0))
            baselines, samples = [], []
            # A new seed for each sample, so that no dataset or model is cached.
            for seed in range(101, 104):
                content = build_garnet_parquet(state_count, seed, shuffle)
                baselines.append(measure_baseline_seconds(content, state_count))
                samples.append(measure_service_seconds(service.api, content))
            megabytes = get_worker_peak_megabytes(service)
        overhead = statistics.median(sum(sample[stage] for stage in STAGES) for sample in samples)
        print_row(
            f"{state_count * ACTION_COUNT * SUCCESSOR_COUNT:,}{', shuffled' if shuffle else ''}",
            format_range(baselines),
            *(format_range([sample[stage] for sample in samples]) for stage in (*STAGES, "solve")),
            format_target_status(
                overhead / statistics.median(baselines), MAX_BASELINE_RATIO, is_upper_bound=True
            ),
            f"{megabytes:,} ({'met' if megabytes < MAX_WORKER_MEGABYTES else 'MISSED'})",
        )
