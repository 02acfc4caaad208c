"""Starting the service and the peers, timing calls, and printing Markdown tables."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.postgres import Postgres
from tests.support.service import ROOT, Service

BASELINE_COMMIT = "1471cde"
"""Version 0.1."""


@contextmanager
def start_service(database="sqlite", **options):
    """Yield the real service on an empty `database`, "sqlite" or "postgres"."""
    with tempfile.TemporaryDirectory() if database == "sqlite" else Postgres() as host:
        url = f"sqlite:///{host}/valuegrid.db" if database == "sqlite" else host.create_database()
        with Service(url, **options) as service:
            yield service


@contextmanager
def check_out_baseline():
    """Yield a `valuegrid` executable that runs `BASELINE_COMMIT` with the installed libraries."""
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["git", "clone", "-q", "--shared", "-n", ROOT, directory], check=True)
        subprocess.run(["git", "-C", directory, "checkout", "-q", BASELINE_COMMIT], check=True)
        # A built package has these inside it. Otherwise the installed version's would be imported.
        for name in ("migrations", "examples"):
            Path(directory, name).rename(Path(directory, "service", name))
        # A script's directory precedes the installed package on the import path.
        command = Path(directory, "valuegrid")
        command.write_text(f"#!{sys.executable}\nfrom service.cli import main\nmain()\n")
        command.chmod(0o755)
        yield command


def time_call(function, *arguments):
    """Return the duration of the call in seconds, and its result."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start_time, result


def create_timer(function, *arguments, idle_seconds=0):
    """Return a function that sleeps for `idle_seconds`, then returns the call's duration."""

    def measure_duration():
        time.sleep(idle_seconds)
        return time_call(function, *arguments)[0]

    return measure_duration


def measure_interleaved(*measures, round_count=5):
    """Return each measure's samples, taken in rounds so that changes in load affect all alike."""
    rounds = ([measure() for measure in measures] for _ in range(round_count))
    return list(zip(*rounds, strict=True))


def run_peer_script(script, **arguments):
    """Run `script` of benchmarks/peers in the peers' environment, and return its JSON output."""
    command = [
        ROOT / ".peers/bin/python",
        ROOT / "benchmarks/peers" / f"{script}.py",
        json.dumps(arguments),
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    return json.loads(process.stdout.splitlines()[-1])


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_range(samples, scale=1):
    """Format `samples` times `scale` as "median (minimum–maximum)"."""
    minimum, median, maximum = (
        format_number(scale * statistic(samples)) for statistic in (min, statistics.median, max)
    )
    return f"{median} ({minimum}–{maximum})"


def compute_median_ratio(numerators, denominators):
    return statistics.median(numerators) / statistics.median(denominators)


def format_target_status(ratio, target, is_upper_bound=False):
    is_met = ratio <= target if is_upper_bound else ratio >= target
    return f"{format_number(ratio)}× ({'met' if is_met else 'MISSED'}: {target}×)"


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
