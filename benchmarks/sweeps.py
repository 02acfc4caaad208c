"""Sweeps over seeds, from POST to stored results, beside batched JAX and the first release."""

import tempfile
from functools import partial
from itertools import product

import numpy as np

from benchmarks.measure import (
    BASELINE_COMMIT,
    check_out_baseline,
    compute_median_ratio,
    format_range,
    format_target_status,
    measure_interleaved,
    print_header,
    print_row,
    run_peer_script,
    start_service,
    time_call,
)
from benchmarks.training import save_table

HYPERPARAMETERS = {"alpha": 0.1, "epsilon": 0.1, "gamma": 0.99}
WORKLOADS = [(256, 200_000, 2), (16, 20_000_000, 5)]
"""The seed count, the steps per seed, and the target speedup over JAX."""
JAX_BATCH_SIZES = [1, 16, 64, 256]
JAX_VARIANTS = ("vmap", "stripped vmap", "scan of one seed")
REPEATS = 2


def build_random_mdp(n_states=200, n_actions=4, n_successors=3):
    """Return a continuing MDP with random successors, probabilities and rewards."""
    rng = np.random.default_rng(0)
    transitions = [
        {
            "state": state,
            "action": action,
            "next_state": int(next_state),
            "probability": float(probability),
            "reward": round(rng.random(), 2),
        }
        for state in range(n_states)
        for action in range(n_actions)
        for next_state, probability in zip(
            rng.choice(n_states, n_successors, replace=False),
            rng.dirichlet(np.ones(n_successors)),
            strict=True,
        )
    ]
    return {"id": "MDP", "transitions": transitions, "start": 0, "max_episode_steps": 200}


def measure_sweep(api, environment, algorithm, seed_count, step_count):
    """Return the steps per second of a sweep, and delete it to keep the database small."""
    base = {
        "environment": environment,
        "algorithm": algorithm,
        "hyperparameters": HYPERPARAMETERS | {"steps": step_count},
    }
    elapsed_seconds, sweep = time_call(api.run, {"base": base, "seeds": seed_count}, "sweeps")
    assert sweep["progress"]["succeeded"] == seed_count
    api.delete(f"/v1/sweeps/{sweep['id']}").raise_for_status()
    return seed_count * step_count / elapsed_seconds


def measure_jax(table, algorithm, step_limit, seed_count):
    """Return the steps per second of each of `JAX_VARIANTS` on up to `seed_count` seeds at once."""
    run = partial(run_peer_script, algorithm=algorithm, table=table, step_limit=step_limit)
    sizes = [size for size in JAX_BATCH_SIZES if size <= seed_count]
    vmap, stripped_vmap = (
        max(run("jax_vmap", stripped=stripped, batch_sizes=sizes)) for stripped in (False, True)
    )
    return vmap, stripped_vmap, run("jax_scan", stripped=False)


def compare_with_jax():
    problems = {
        "slippery 8×8 lake": {"id": "FrozenLake8x8-v1"},
        "Taxi": {"id": "Taxi-v4"},
        "random MDP": build_random_mdp(),
    }
    print_header(
        "Million steps/s", "valuegrid", *(cell for name in JAX_VARIANTS for cell in (name, "×"))
    )
    with start_service() as service, tempfile.NamedTemporaryFile(suffix=".npz") as table:
        for (seed_count, step_count, target), name, algorithm in product(
            WORKLOADS, problems, ("q_learning", "sarsa")
        ):
            environment = problems[name]
            step_limit = save_table(environment, table.name)
            samples, jax_samples = measure_interleaved(
                partial(measure_sweep, service.api, environment, algorithm, seed_count, step_count),
                partial(measure_jax, table.name, algorithm, step_limit, seed_count),
                round_count=REPEATS,
            )
            cells = [format_range(samples, 1e-6)]
            for rates in zip(*jax_samples, strict=True):
                speedup = format_target_status(compute_median_ratio(samples, rates), target)
                cells += [format_range(rates, 1e-6), speedup]
            print_row(f"{seed_count} × {step_count:,} steps, {algorithm}, {name}", *cells)


def compare_with_baseline():
    seed_count, step_count = 1000, 5000
    print_header("Jobs/s", "valuegrid", BASELINE_COMMIT, "× faster")
    with check_out_baseline() as command:
        for database in ("sqlite", "postgres"):
            with (
                start_service(database) as current,
                start_service(database, command=command, cwd=command.parent) as baseline,
            ):
                arguments = "FrozenLake8x8-v1", "q_learning", seed_count, step_count
                samples, baseline_samples = measure_interleaved(
                    partial(measure_sweep, current.api, *arguments),
                    partial(measure_sweep, baseline.api, *arguments),
                    round_count=5,
                )
            print_row(
                f"{seed_count:,} × {step_count:,} steps, {database}",
                format_range(samples, 1 / step_count),
                format_range(baseline_samples, 1 / step_count),
                format_target_status(compute_median_ratio(samples, baseline_samples), 5),
            )


def compare_sweeps():
    compare_with_jax()
    print()
    compare_with_baseline()
