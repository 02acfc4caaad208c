"""Reads a large job from many clients at once, and observes the web processes meanwhile."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.service import Client

CART_POLE = {
    "environment": {"id": "CartPole-v1", "discretize": {"bins": 56}},
    "algorithm": "q_learning",
    "hyperparameters": {"steps": 1000},
}
"""19.7 million state-action pairs."""
CART_POLE_STATE_COUNT = 56**4
FORMATS = ("json", "csv", "npy", "txt", "svg", "png")


def get_peak_web_megabytes(service):
    """Return the highest peak resident memory among the processes that have served a request."""
    pids = {event["pid"] for event in service.list_events("request")}
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 // 10**6


def download(service, path):
    """Return the number of bytes that `path` sends, on a new connection."""
    with Client(service.url) as client, client.stream("GET", path, timeout=600) as response:
        assert response.status_code == 200, response.read()
        return sum(map(len, response.iter_raw()))


def probe_health_during(service, tasks):
    """Run the functions `tasks` concurrently. Return their results and /healthz's latencies."""
    latencies = []
    with ThreadPoolExecutor(len(tasks)) as pool, Client(service.url) as client:
        futures = [pool.submit(task) for task in tasks]
        while not latencies or not all(future.done() for future in futures):
            start_time = time.perf_counter()
            assert client.get("/healthz").status_code == 200
            latencies.append(time.perf_counter() - start_time)
            time.sleep(0.02)
        return [future.result() for future in futures], latencies
