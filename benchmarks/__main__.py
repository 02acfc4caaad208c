"""`make bench` runs every section; `make bench ARGS="training reading"` runs those named."""

import platform
import sys
from pathlib import Path

from benchmarks import (
    baseline,
    classic_control,
    inputs,
    large_reads,
    logs,
    model_uploads,
    planning,
    quality,
    scale,
    serving,
    sweeps,
    training,
)
from service.worker.cpu_count import count_usable_cpus

SECTIONS = {
    "logs": logs.measure_log_quality,
    "inputs": inputs.measure_log_uploads,
    "planning": planning.compare_with_peers,
    "model-uploads": model_uploads.measure_model_uploads,
    "quality": quality.score_defaults,
    "training": training.compare_with_peers,
    "learners": training.compare_learners,
    "classic": training.time_classic_job,
    "sweeps": sweeps.compare_sweeps,
    "control": classic_control.compare_with_peers,
    "control-defaults": classic_control.score_defaults,
    "reading": serving.measure_reads,
    "throughput": serving.measure_throughput,
    "downloads": large_reads.measure_sparse_table,
    "dense-downloads": large_reads.measure_dense_table,
    "scale": scale.measure_routes,
    "footprint": scale.measure_footprint,
    "baseline": baseline.compare_with_baseline,
    "worker-memory": scale.measure_worker_memory,
}


def get_processor_name():
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def run_sections(names):
    if unknown_names := set(names) - set(SECTIONS):
        sys.exit(f"Unknown section {', '.join(unknown_names)}. Expected {', '.join(SECTIONS)}.")
    cpu_count, python_version = count_usable_cpus(), platform.python_version()
    print(f"{get_processor_name()}, {cpu_count} cores, Python {python_version}.")
    print("Timings are medians (minimum–maximum).")
    for name in names:
        print(f"\n## {name}\n", flush=True)
        SECTIONS[name]()


if __name__ == "__main__":
    run_sections(sys.argv[1:] or list(SECTIONS))
