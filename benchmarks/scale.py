"""The latency of each route at a typical and a large size, and the service's resource usage."""

import time
from pathlib import Path

import psutil

from benchmarks.measure import format_number, print_header, print_row, start_service, time_call
from tests.support.service import load_example


def list_processes(service):
    parent = psutil.Process(service.process.pid)
    return [parent, *parent.children(recursive=True)]


def get_peak_megabytes(service):
    """Return the largest peak resident size of the service's processes, in MiB."""
    statuses = (
        Path(f"/proc/{process.pid}/status").read_text() for process in list_processes(service)
    )
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) // 1024


def time_first_reads(api, paths):
    """Yield the label and the latency in seconds of the uncached response to each of `paths`."""
    for label, path in paths.items():
        elapsed_seconds, response = time_call(
            lambda path=path: api.get(path, headers={"Accept-Encoding": "identity"})
        )
        assert response.status_code == 200, response.text
        yield label, elapsed_seconds


def measure_maze(api, size):
    elapsed_seconds, job = time_call(
        api.run, {"environment": {"id": "Maze-v0", "size": size}, "algorithm": "value_iteration"}
    )
    yield "solve", elapsed_seconds
    parts = [
        "tables/values",
        "tables/q",
        "tables/policy",
        "tables/values.csv",
        "tables/q.npy",
        "tables/policy.txt",
        "tables/values.png",
        "tables/values.svg",
        "lookup?state=1,1",
    ]
    yield from time_first_reads(
        api,
        {part: f"/v1/jobs/{job['id']}/{part}" for part in parts} | {"page": f"/jobs/{job['id']}"},
    )


def measure_episodes(api, count):
    elapsed_seconds, job = time_call(
        api.run,
        {
            "environment": "Blackjack-v1",
            "algorithm": "q_learning",
            "hyperparameters": {"episodes": count},
        },
    )
    yield "train", elapsed_seconds
    parts = {
        "late page": f"episodes?cursor={count - 500}",
        "one episode": f"episodes/{count - 1}",
        "curve": "curve",
        "curve.png": "curve.png",
    }
    yield from time_first_reads(
        api,
        {label: f"/v1/jobs/{job['id']}/{part}" for label, part in parts.items()}
        | {"page": f"/jobs/{job['id']}"},
    )


def measure_sweep(api, count):
    alphas = [index / 50 for index in range(1, 51)]
    base = load_example("lake-q-learning") | {"hyperparameters": {"episodes": 200}}
    submit_seconds, sweep = time_call(
        api.submit,
        {"base": base, "vary": {"hyperparameters.alpha": alphas}, "seeds": count // 50},
        "sweeps",
    )
    standalone_seconds, _ = time_call(api.run, load_example("maze-routes"))
    finish_seconds, _ = time_call(api.wait_for_completion, sweep, "sweeps")
    yield "submit", submit_seconds
    yield "a concurrent standalone job", standalone_seconds
    yield "finish", finish_seconds
    path = f"/v1/sweeps/{sweep['id']}"
    yield from time_first_reads(
        api,
        {
            "ranking": path,
            "curves": f"{path}/curve",
            "curve.png": f"{path}/curve.png",
            "page": f"/sweeps/{sweep['id']}",
        },
    )
    yield "delete", time_call(api.delete, path)[0]


def measure_job_lists(api, count):
    """Store `count` jobs quickly by cancelling sweeps, and time the list routes."""
    named_job = api.run(load_example("maze-routes") | {"name": f"one in {count}"})
    for _ in range(count // 5000):
        sweep = api.submit({"base": load_example("taxi"), "seeds": 5000}, "sweeps")
        api.post(f"/v1/sweeps/{sweep['id']}/cancel")
    filters = {
        "list": "",
        "late page": "cursor=100",
        "by status": "status=failed",
        "by name": f"name={named_job['name']}",
        "by two": "status=cancelled&algorithm=sarsa",
    }
    yield from time_first_reads(
        api,
        {label: f"/v1/jobs?{query}" for label, query in filters.items()}
        | {"metrics": "/metrics", "sweeps": "/v1/sweeps", "page": "/"},
    )


ROUTE_CASES = [
    ("maze, 100² and 1000² cells", measure_maze, 100, 1000),
    ("1 and 10 million episodes", measure_episodes, 10**6, 10**7),
    ("sweeps of 500 and 5,000", measure_sweep, 500, 5000),
    ("10,000 and 100,000 jobs", measure_job_lists, 10_000, 90_000),
]
"""A title, the function that yields labeled durations, and its typical and large size."""


def measure_routes():
    print_header("First request, milliseconds", "typical", "large")
    for title, measure, typical, large in ROUTE_CASES:
        with start_service(max_queued_jobs=10**6) as service:
            print_row(f"**{title}**", "", "")
            for (label, typical_seconds), (_, large_seconds) in zip(
                [*measure(service.api, typical)], [*measure(service.api, large)], strict=True
            ):
                print_row(
                    label, *(format_number(1000 * s) for s in (typical_seconds, large_seconds))
                )


def measure_footprint():
    print_header("Measure", "Figure")
    for database in ("sqlite", "postgres"):
        start_time = time.perf_counter()
        with start_service(database) as service:
            print_row(
                f"start, {database} (including database creation)",
                f"{time.perf_counter() - start_time:.1f} s",
            )
            print_row(
                f"first job after it, {database}",
                f"{1000 * time_call(service.api.run, load_example('lake-q-learning'))[0]:.0f} ms",
            )
            time.sleep(2)
            start_cpu_seconds = sum(
                sum(process.cpu_times()[:2]) for process in list_processes(service)
            )
            time.sleep(10)
            cpu_seconds = (
                sum(sum(process.cpu_times()[:2]) for process in list_processes(service))
                - start_cpu_seconds
            )
            print_row(f"idle, {database}", f"{10 * cpu_seconds:.1f}% of a core")
    with start_service() as service:
        elapsed_seconds, _ = time_call(
            service.api.run,
            {
                "environment": "FrozenLake8x8-v1",
                "algorithm": "q_learning",
                "hyperparameters": {"steps": 1e9},
            },
        )
        print_row(
            "a billion steps",
            f"{elapsed_seconds:.0f} s, largest process {get_peak_megabytes(service)} MB",
        )


def measure_worker_memory():
    """Print the peak memory of a fresh worker for jobs at the default limits."""
    print_header("Job", "Peak memory of the worker")
    maze = {"environment": {"id": "Maze-v0", "size": 2236}}
    learner = {"algorithm": "q_learning", "hyperparameters": {"steps": 10**6}}
    specs = {
        "8×8 lake, q_learning": {"environment": "FrozenLake8x8-v1"} | learner,
        "maze of 20 million outcomes, value_iteration": maze | {"algorithm": "value_iteration"},
        "maze of 20 million outcomes, q_learning": maze | learner,
    }
    for label, spec in specs.items():
        with start_service(workers=1) as service:
            service.api.run(spec)
            print_row(label, f"{get_peak_megabytes(service):,} MB")
