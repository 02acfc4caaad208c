"""Logs from upload to Monte Carlo values beside a polars script, and the memory of large bodies."""

import io
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import (
    compute_median_ratio,
    format_range,
    format_target_status,
    print_header,
    print_row,
    start_service,
    time_call,
)
from benchmarks.peers import polars_returns
from benchmarks.scale import get_peak_megabytes, list_processes

TIMED_STEP_COUNT = 2_000_000
LARGE_STEP_COUNT = 10_000_000
INLINE_STEP_COUNT = 5_000_000
EPISODE_LENGTH = 40
STATE_COUNT = 3000
MEMORY_TARGET_MEGABYTES = 1000


def generate_log(step_count, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "episode": np.arange(step_count) // EPISODE_LENGTH,
        "state": rng.integers(STATE_COUNT, size=step_count),
        "action": rng.integers(4, size=step_count),
        "reward": rng.normal(size=step_count).round(2),
    }
    return pl.DataFrame(columns).with_columns(
        state=pl.format("s{}", "state"), action=pl.format("a{}", "action")
    )


def write_log(log, directory, extension):
    path = Path(directory, f"log.{extension}")
    {"csv": log.write_csv, "parquet": log.write_parquet, "jsonl": log.write_ndjson}[extension](path)
    return path


def post_in_chunks(api, url, file, byte_count):
    """httpx copies the rest of a `bytes` body after each partial send, which is quadratic."""
    content = iter(partial(file.read, 2**20), b"")
    return api.post(url, content=content, headers={"Content-Length": str(byte_count)})


def compute_values(api, path):
    """Upload the file at `path`, run `mc_prediction` on it, and return the values by state."""
    with path.open("rb") as file:
        dataset = post_in_chunks(api, "/v1/datasets", file, path.stat().st_size).json()
    spec = {"trajectories": {"dataset": dataset["id"]}, "algorithm": "mc_prediction"}
    job = api.run(spec | {"hyperparameters": {"visit": "every"}})
    table = api.get_json(f"/v1/jobs/{job['id']}/tables/values")
    return dict(zip(table["axes"][0]["labels"], table["grid"], strict=True))


def run_script(path):
    subprocess.run([sys.executable, polars_returns.__file__, path], check=True, capture_output=True)


def measure_durations(service, work, *arguments):
    """Return the wall and CPU seconds of `work`, with those of all processes, and its result."""

    def get_cpu_seconds():
        service_seconds = sum(sum(process.cpu_times()[:2]) for process in list_processes(service))
        return service_seconds + sum(os.times()[:4])

    start_cpu_seconds = get_cpu_seconds()
    wall_seconds, result = time_call(work, *arguments)
    return (wall_seconds, get_cpu_seconds() - start_cpu_seconds), result


def time_upload_to_values(round_count=5):
    """Each round has a new log, so that no cache or stored dataset helps."""
    samples = {"csv": [], "parquet": []}
    with (
        start_service(workers=1, api_processes=1) as service,
        tempfile.TemporaryDirectory() as directory,
    ):
        compute_values(service.api, write_log(generate_log(1000, 0), directory, "csv"))
        for seed in range(round_count):
            for index, extension in enumerate(samples):
                log = generate_log(TIMED_STEP_COUNT, [seed, index])
                path = write_log(log, directory, extension)
                upload, values = measure_durations(service, compute_values, service.api, path)
                script, _ = measure_durations(service, run_script, path)
                call, expected = measure_durations(
                    service, polars_returns.compute_values, str(path)
                )
                assert max(abs(values[state] - expected[state]) for state in expected) < 1e-9
                samples[extension].append((upload, script, call))
    print_header(
        f"{TIMED_STEP_COUNT:,} steps",
        "upload to values",
        "polars script",
        "script without startup",
        "× CSV script",
        "× CSV script without startup",
    )
    for clock_index, clock in enumerate(("seconds", "CPU seconds")):
        _, csv_script, csv_call = np.array(samples["csv"])[..., clock_index].T
        for extension, target in (("csv", 1), ("parquet", 0.5)):
            durations = np.array(samples[extension])[..., clock_index].T
            ratios = (compute_median_ratio(durations[0], peer) for peer in (csv_script, csv_call))
            verdicts = (
                format_target_status(value, target, is_upper_bound=True) for value in ratios
            )
            print_row(f"{extension}, {clock}", *map(format_range, durations), *verdicts)


def build_inline_job(step_count):
    steps = generate_log(step_count, 0).select("episode", step=pl.struct(pl.exclude("episode")))
    episodes = steps.group_by("episode", maintain_order=True).agg(
        pl.col("step").struct.json_encode()
    )
    text = ",".join(f"[{episode}]" for episode in episodes["step"].list.join(","))
    return f'{{"algorithm":"mc_prediction","trajectories":[{text}]}}'.encode()


def submit_job(api, body, expected_status):
    response = post_in_chunks(api, "/v1/jobs", io.BytesIO(body), len(body))
    assert response.status_code == expected_status, response.text
    if response.is_success:
        assert api.wait_for_completion(response.json())["status"] == "succeeded"


def print_memory_row(name, byte_count, send, *arguments):
    with start_service(workers=1) as service:
        duration, _ = time_call(send, service.api, *arguments)
        peak = get_peak_megabytes(service)
    outcome = "met" if peak < MEMORY_TARGET_MEGABYTES else "MISSED"
    print_row(name, byte_count // 10**6, f"{duration:.1f}", f"{peak} ({outcome})")


def measure_file_memory():
    with tempfile.TemporaryDirectory() as directory:
        cases = (LARGE_STEP_COUNT, "csv"), (LARGE_STEP_COUNT, "parquet"), (4_000_000, "jsonl")
        for step_count, extension in cases:
            path = write_log(generate_log(step_count, 0), directory, extension)
            name = f"{step_count:,} steps, {extension}"
            print_memory_row(name, path.stat().st_size, compute_values, path)


def measure_inline_memory():
    body = build_inline_job(INLINE_STEP_COUNT)
    print_memory_row(f"{INLINE_STEP_COUNT:,} steps, inline", len(body), submit_job, body, 201)
    body = b'{"algorithm":"mc_prediction","trajectories":[' + b"[]," * 7_000_000 + b"[]]}"
    print_memory_row("7,000,000 empty lists, rejected", len(body), submit_job, body, 422)


def measure_log_uploads():
    time_upload_to_values()
    print()
    print_header("Input", "MB", "seconds", f"largest process, MB (under {MEMORY_TARGET_MEGABYTES})")
    measure_file_memory()
    measure_inline_memory()
