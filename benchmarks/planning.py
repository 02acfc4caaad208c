"""The planners on five families of problems, beside QuantEcon and mdpsolver."""

import json
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.measure import (
    compute_median_ratio,
    format_range,
    format_target_status,
    measure_interleaved,
    print_header,
    print_row,
    time_call,
)
from benchmarks.planning_problems import FAMILIES, build_model
from service.algorithms.planning.finite_horizon import run_backward_induction
from service.algorithms.planning.solver import solve_mdp
from service.algorithms.planning.sparse_mdp import SparseMdp
from tests.support.service import ROOT

TOLERANCE = 1e-6
HORIZON = 50
SEED = 11
TARGET_SPEEDUP = 2
MAX_ROUND_COUNT, ROUND_SECONDS = 7, 0.05
"""The solvers take turns, because the speed of a shared host changes within seconds."""
PEER_SECONDS = 2.5
"""A slow peer gets only the rounds that fit in this time."""
MAX_MODE_COUNT, MAX_MODE_SLOWDOWN = 3, 1.6
"""The modes that take part in the rounds, since their first times may be misleading."""
BLAS_SPIN_SECONDS = 0.1
"""After a call, the BLAS threads of a dense mode keep the cores busy for up to this long."""


def compare_with_peers(families=FAMILIES, scales=(0.1, 1), seed=SEED):
    """Print the solve times. Every solver starts from expected rewards and a sparse matrix."""
    print_header("Milliseconds", "solver", "valuegrid", "fastest peer", "peer", "speedup")
    for family in families:
        for scale in scales:
            compare_on_model(family, scale, seed)


def compare_on_model(family, scale, seed):
    build_outcomes, gamma = FAMILIES[family]
    model = build_model(build_outcomes(scale, seed))
    mdp, label = SparseMdp.from_mdp(model), f"{family}, {model.n_outcomes:,} outcomes"
    # As in a job, a start value below the tolerance is resolved too, which the peers do not do.
    solve = partial(solve_mdp, gamma=gamma, tolerance=TOLERANCE, start=model.start)
    induce_backward = partial(
        run_backward_induction, horizon=HORIZON, gamma=gamma, terminal_values=np.zeros(mdp.n_states)
    )
    values = solve_mdp(mdp, gamma, TOLERANCE / 100).values
    solvers = {
        method: partial(solve, method=method) for method in ("value_iteration", "policy_iteration")
    }
    for run_solver in solvers.values():
        assert np.nanmax(np.abs(run_solver(mdp).values - values)) <= 1.01 * TOLERANCE
    with tempfile.TemporaryDirectory() as directory:
        # A peer's mode counts only if it reproduces these values to within the tolerance.
        path = Path(directory, "model.npz")
        export_model(mdp, path, values=values, horizon_values=induce_backward(mdp).values[0])
        with start_peers(path, gamma) as process:
            discounted_seconds, horizon_seconds = json.loads(process.stdout.readline())
            compare_solvers(label, model, solvers, process, discounted_seconds)
            horizon_solvers = {f"horizon {HORIZON}": induce_backward}
            compare_solvers(label, model, horizon_solvers, process, horizon_seconds)


def compare_solvers(label, model, solvers, process, seconds_by_mode):
    """Time `solvers` in turn with the peers' fastest modes, and print each beside the best one."""
    shortest_seconds = min(seconds_by_mode.values())
    modes = [
        mode
        for mode in sorted(seconds_by_mode, key=seconds_by_mode.get)[:MAX_MODE_COUNT]
        if seconds_by_mode[mode] <= MAX_MODE_SLOWDOWN * shortest_seconds
    ]
    measures = {mode: partial(sample_peer_seconds, process, mode) for mode in modes}
    measures |= {name: partial(sample_seconds, solve, model) for name, solve in solvers.items()}
    round_count = int(np.clip(PEER_SECONDS / shortest_seconds, 1, MAX_ROUND_COUNT))
    rounds = measure_interleaved(*measures.values(), round_count=round_count)
    samples = dict(zip(measures, map(np.concatenate, rounds), strict=True))
    mode = min(modes, key=lambda name: statistics.median(samples[name]))
    for name in solvers:
        speedup = compute_median_ratio(samples[mode], samples[name])
        print_row(
            label,
            name,
            format_range(samples[name], 1e3),
            mode,
            format_range(samples[mode], 1e3),
            format_target_status(speedup, TARGET_SPEEDUP),
        )


def start_peers(path, gamma):
    """Start benchmarks/peers/planners.py on the model in `path`. It exits when its input closes."""
    arguments = {"path": str(path), "gamma": gamma, "tolerance": TOLERANCE, "horizon": HORIZON}
    script = ROOT / "benchmarks/peers/planners.py"
    command = [ROOT / ".peers/bin/python", script, json.dumps(arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def sample_peer_seconds(process, mode):
    print(json.dumps([mode, ROUND_SECONDS]), file=process.stdin, flush=True)
    samples = json.loads(process.stdout.readline())
    if "dense" in mode:
        time.sleep(BLAS_SPIN_SECONDS)
    return samples


def sample_seconds(run_solver, model):
    """Time `run_solver`, each time on a new `SparseMdp`, so that no preprocessing is reused."""
    samples = []
    while sum(samples) < ROUND_SECONDS:
        samples.append(time_call(run_solver, SparseMdp.from_mdp(model))[0])
    return samples


def export_model(mdp, path, **expected_values):
    """Write the legal pairs of `mdp` to `path`, with termination as an extra, absorbing state."""
    states, actions = np.nonzero(mdp.action_mask)
    matrix = mdp.transition_matrix[np.flatnonzero(mdp.action_mask)]
    rewards = mdp.rewards[states, actions]
    if mdp.can_terminate.any():
        absorbing_states = np.append(np.flatnonzero(~mdp.has_actions), mdp.n_states)
        zeros = np.zeros(len(absorbing_states), int)
        termination = np.append(mdp.termination_probability[states, actions], zeros + 1)
        matrix.resize(len(termination), mdp.n_states)
        matrix = sparse.hstack((matrix, sparse.csr_array(termination[:, None])), format="csr")
        states = np.append(states, absorbing_states)
        order = np.argsort(states, kind="stable")
        matrix, states = matrix[order], states[order]
        actions, rewards = np.append(actions, zeros)[order], np.append(rewards, zeros)[order]
        expected_values = {
            name: np.append(np.nan_to_num(values), 0) for name, values in expected_values.items()
        }
    matrix.sum_duplicates()
    csr_arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
    np.savez(path, states=states, actions=actions, rewards=rewards, **csr_arrays, **expected_values)
