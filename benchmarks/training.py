"""Learning, from POST to stored result, beside a plain loop and the peers."""

import tempfile
from functools import partial

import numpy as np

from benchmarks import plain
from benchmarks.measure import (
    compute_median_ratio,
    create_timer,
    format_range,
    format_target_status,
    measure_interleaved,
    print_header,
    print_row,
    run_peer_script,
    start_service,
    time_call,
)
from service.core.limits import Limits
from service.datasets.context import ParseContext
from service.envs.catalog import get_catalog, parse_environment
from service.spec.algorithms import ALGORITHMS, REGISTERED
from tests.support.service import load_example

STEPS = 50_000_000
PROBLEMS = {
    "slippery 8×8 lake": ({"id": "FrozenLake8x8-v1"}, 300),
    "Taxi": ({"id": "Taxi-v4"}, 300),
    "64×64 maze": ({"id": "Maze-v0", "size": 64}, 100),
}


def create_rate_measure(work, *arguments):
    """Return a function that measures steps per second. `work` returns its step count."""

    def measure():
        elapsed_seconds, count = time_call(work, *arguments)
        return count / elapsed_seconds

    return measure


def run_training_job(api, environment, algorithm, hyperparameters, count="steps"):
    spec = {"environment": environment, "algorithm": algorithm, "hyperparameters": hyperparameters}
    return api.run(spec)["result"][count]


def save_table(options, file):
    """Save the model to `file` as arrays by state, action and outcome; return its step limit."""
    environment = parse_environment(options, get_catalog(), ParseContext(Limits(), lambda _: None))
    model = environment.build().model
    rows = model.rows
    outcome_indices = np.arange(model.n_outcomes) - model.row_offsets[rows]
    cumulative = np.cumsum(model.probability) - model.probability
    columns = {
        "cumulative_probability": cumulative - cumulative[model.row_offsets[rows]],
        "next_state": model.next_state,
        "reward": model.reward,
        "terminated": model.terminated,
    }
    dense = {
        name: np.full((model.action_mask.size, outcome_indices.max() + 1), 2.0) for name in columns
    }
    for name, column in columns.items():
        dense[name][rows, outcome_indices] = column
    np.savez(
        file,
        starts=np.flatnonzero(model.start),
        **{name: array.reshape(*model.action_mask.shape, -1) for name, array in dense.items()},
    )
    return environment.step_limit


def compare_with_peers():
    print_header(
        "Million steps/s",
        "valuegrid",
        "plain loop",
        "bettermdptools",
        "table-rl",
        "× the fastest",
        "JAX",
        "× JAX",
        "stripped JAX",
        "× stripped",
    )
    with start_service() as service, tempfile.NamedTemporaryFile(suffix=".npz") as table:
        for name, (environment, target) in PROBLEMS.items():
            step_limit = save_table(environment, table.name)
            for algorithm in ("q_learning", "sarsa"):
                hyperparameters = {"steps": STEPS, "alpha": 0.1, "epsilon": 0.1, "gamma": 0.99}
                run_peer = partial(run_peer_script, algorithm=algorithm, table=table.name)
                samples, jax, stripped, loop, libraries = measure_interleaved(
                    create_rate_measure(
                        run_training_job, service.api, environment, algorithm, hyperparameters
                    ),
                    partial(run_peer, "jax_scan", step_limit=step_limit, stripped=False),
                    partial(run_peer, "jax_scan", step_limit=step_limit, stripped=True),
                    create_rate_measure(plain.train_discrete, environment, algorithm, 100_000),
                    partial(run_peer, "libraries", id=environment["id"]),
                    round_count=3,
                )
                python_peers = [loop, *zip(*libraries, strict=True)]
                speedup = format_target_status(
                    min(compute_median_ratio(samples, other) for other in python_peers), target
                )
                print_row(
                    f"{algorithm}, {name}",
                    *(format_range(values, 1e-6) for values in (samples, *python_peers)),
                    speedup,
                    format_range(jax, 1e-6),
                    format_target_status(compute_median_ratio(samples, jax), 2),
                    format_range(stripped, 1e-6),
                    format_target_status(compute_median_ratio(samples, stripped), 2),
                )


def list_learners():
    """Return each learner's name and hyperparameters, beginning with Q-learning."""
    learners = [(algorithm.name, {}) for algorithm in REGISTERED if "steps" in algorithm.defaults]
    learners.sort(key=lambda learner: learner[0] != "q_learning")
    return learners + [(name, {"lambda": 0.8}) for name in ("q_learning", "sarsa", "td_prediction")]


def compare_learners():
    learners = list_learners()
    print_header("Million updates/s", *PROBLEMS, "lowest × Q-learning")
    with start_service() as service:

        def create_update_measure(environment, algorithm, overrides):
            is_model_based = "planning_steps" in ALGORITHMS[algorithm].defaults
            hyperparameters = {
                "steps": 4_000_000 if overrides or is_model_based else 20_000_000
            } | overrides
            if "exploring_starts" in ALGORITHMS[algorithm].defaults:
                hyperparameters["epsilon"] = 0.2
            return create_rate_measure(
                run_training_job, service.api, environment, algorithm, hyperparameters, "updates"
            )

        columns = [
            measure_interleaved(
                *(create_update_measure(environment, *learner) for learner in learners),
                round_count=7,
            )
            for environment, _ in PROBLEMS.values()
        ]
    rows = [*zip(*columns, strict=True)]
    for (algorithm, overrides), samples in zip(learners, rows, strict=True):
        print_row(
            algorithm + " with λ" * bool(overrides),
            *(format_range(values, 1e-6) for values in samples),
            format_target_status(min(map(compute_median_ratio, samples, rows[0])), 0.5),
        )


def time_classic_job():
    job = load_example("lake-q-learning")
    print_header("Milliseconds", "valuegrid", "plain loop", "× faster")
    for database in ("sqlite", "postgres"):
        with start_service(database) as service:
            # A process's very first job is timed by `footprint`.
            service.api.run({"base": job, "seeds": 10}, "sweeps")
            single_job, loop, sweep = measure_interleaved(
                create_timer(service.api.run, job, idle_seconds=2),
                create_timer(plain.train_classic_lake),
                create_timer(service.api.run, {"base": job, "seeds": 200}, "sweeps"),
                round_count=11,
            )
        for name, samples, baseline, target in (
            ("the job after idling", single_job, loop, 20),
            ("200 seeds of it", sweep, [200 * duration for duration in loop], 50),
        ):
            print_row(
                f"{name}, {database}",
                format_range(samples, 1e3),
                format_range(baseline, 1e3),
                format_target_status(compute_median_ratio(baseline, samples), target),
            )
