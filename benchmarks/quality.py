"""How close each control algorithm gets to the exact solution with default hyperparameters."""

import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.measure import print_header, print_row
from benchmarks.quality_problems import TOY_TEXT, generate_problems
from service.runner.warm_up import warm_up_kernels
from service.spec.algorithms import REGISTERED
from service.worker.cpu_count import count_usable_cpus
from tests.support.in_process import run_job
from tests.support.problems import build_spec

PROBLEM_SEED = 100
SEEDS = range(100, 105)
MAX_ERROR = 0.05
MIN_PASS_RATES = {"q_learning": 1.0, "mc_control": 0.75}
DEFAULT_MIN_PASS_RATE = 0.9


class RunScore(NamedTuple):
    normalized_gap: float
    value_error: float
    """The mean absolute error of the values, divided by the mean absolute optimal value."""
    has_warning: bool
    seconds: float

    @property
    def has_passed(self):
        return max(self.normalized_gap, self.value_error) <= MAX_ERROR


def score_run(environment, gamma, algorithm, seed, **hyperparameters):
    """Run one job, and compare it with policy iteration. A missing value counts as 0."""
    optimal = run_job(build_spec(environment, "policy_iteration", gamma=gamma)).arrays["values"]
    job = run_job(
        build_spec(environment, algorithm, gamma=gamma, **hyperparameters) | {"seed": seed}
    )
    error = np.nanmean(np.abs(np.nan_to_num(job.arrays["values"]) - optimal))
    gap = job.result["exact"]["normalized_gap"]
    return RunScore(
        np.inf if gap is None else gap,
        error / np.nanmean(np.abs(optimal)),
        bool(job.warnings),
        job.result["seconds"],
    )


def compute_optimal_value(environment):
    return run_job(build_spec(environment, "policy_iteration")).result["exact"]["optimal_value"]


def print_scores(executor, problems, algorithm, **hyperparameters):
    """Print one row for the runs of `algorithm` on all `problems` and `SEEDS`."""
    futures = {
        name: [
            executor.submit(score_run, *problem, algorithm, seed, **hyperparameters)
            for seed in SEEDS
        ]
        for name, problem in problems.items()
    }
    scores = {name: [future.result() for future in group] for name, group in futures.items()}
    runs = [score for group in scores.values() for score in group]
    failures = {
        name: sum(not score.has_passed for score in group) for name, group in scores.items()
    }
    pass_count = len(runs) - sum(failures.values())
    min_rate = MIN_PASS_RATES.get(algorithm, DEFAULT_MIN_PASS_RATE)
    outcome = "met" if pass_count >= min_rate * len(runs) else "MISSED"
    print_row(
        ", ".join([algorithm, *hyperparameters.values()]),
        f"{pass_count} of {len(runs)} ({outcome}: {min_rate:.0%})",
        f"{max(score.normalized_gap for score in runs):.1%}",
        f"{max(score.value_error for score in runs):.1%}",
        sum(not (score.has_passed or score.has_warning) for score in runs),
        f"{statistics.median(score.seconds for score in runs):.2f}",
        ", ".join(f"{name} ({count})" for name, count in failures.items() if count),
    )


def score_defaults():
    warm_up_kernels()
    problems = generate_problems(PROBLEM_SEED, compute_optimal_value)
    print_header(
        "Algorithm",
        "Runs that pass",
        "Worst normalized gap",
        "Worst value error",
        "Failures without a warning",
        "Median seconds",
        "Failures",
    )
    with ProcessPoolExecutor(count_usable_cpus()) as executor:
        for algorithm in REGISTERED:
            if algorithm.kind == "control":
                print_scores(executor, problems, algorithm.name)
        toy_problems = {name: problems[name] for name in TOY_TEXT}
        for name in ("q_learning", "sarsa"):
            print_scores(executor, toy_problems, name, exploration="softmax")
