"""Times QuantEcon and mdpsolver, each in its fastest mode, on a model that is read from a file.

The argument is a JSON object with "path" (an .npz file), "gamma", "tolerance" and "horizon".
The script prints a first time for each mode that is accurate and fast. It then answers each line
[mode, seconds] of its standard input with new samples, which the caller alternates with its own.
"""

import gc
import json
import multiprocessing
import sys
import time
from functools import partial
from itertools import pairwise

import mdpsolver
import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse

MAX_DENSE_ENTRIES = 20_000_000
MAX_SLOWDOWN = 1.5
"""A mode is stopped once it has taken this multiple of the fastest time so far."""
FIRST_TIMEOUT_SECONDS = 20
SAMPLING_SECONDS = 0.1

arguments = json.loads(sys.argv[1])
gamma, tolerance = arguments["gamma"], arguments["tolerance"]
model = dict(np.load(arguments["path"]))
states, actions, rewards = model["states"], model["actions"], model["rewards"]
matrix = sparse.csr_matrix((model["data"], model["indices"], model["indptr"]))


def measure_call(function):
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def build_quantecon_models():
    models = {"sparse": DiscreteDP(rewards, matrix, gamma, states, actions)}
    if np.prod(matrix.shape) <= MAX_DENSE_ENTRIES:
        models["dense"] = DiscreteDP(rewards, matrix.toarray(), gamma, states, actions)
    return models


def solve_with_quantecon(problem, method, k):
    # Its values are within epsilon / 2 of the optimum.
    max_iter = 100 if method == "pi" else 10**6
    return measure_call(lambda: problem.solve(method, None, 2 * tolerance, max_iter, k).v)


def solve_with_mdpsolver(nested_lists, algorithm, update, parallel):
    problem = mdpsolver.model()
    problem.mdp(discount=gamma, **nested_lists)
    solve = partial(problem.solve, algorithm, tolerance, update, parallel=parallel)
    return measure_call(solve)[0], np.array(problem.getValueVector())


def list_quantecon_modes():
    modes = {}
    for layout, problem in build_quantecon_models().items():
        problem.solve("mpi", max_iter=1, k=1)  # Compiles its kernels.
        for method, k in (("mpi", 20), ("mpi", 5), ("mpi", 100), ("pi", 0), ("vi", 0)):
            name = f"quantecon {layout} {method}" + (f" k={k}" if k else "")
            modes[name] = partial(solve_with_quantecon, problem, method, k)
    return modes


def list_mdpsolver_modes():
    def split_list(items, offsets):
        return [items[start:end] for start, end in pairwise(offsets)]

    state_offsets = np.searchsorted(states, np.arange(matrix.shape[1] + 1)).tolist()
    nested_lists = {"rewards": split_list(rewards.tolist(), state_offsets)} | {
        name: split_list(split_list(entries.tolist(), matrix.indptr.tolist()), state_offsets)
        for name, entries in (("tranMatProbs", matrix.data), ("tranMatColumns", matrix.indices))
    }
    return {
        f"mdpsolver {algorithm} {update}{' parallel' * parallel}": partial(
            solve_with_mdpsolver, nested_lists, algorithm, update, parallel
        )
        for update, parallel in (("standard", False), ("standard", True), ("gs", False))
        for algorithm in ("mpi", "vi", "pi")
    }


def sample_seconds(solve, expected_values, connection):
    """Send the time of each of several calls of `solve`, if its values are accurate enough."""
    deadline = time.perf_counter() + SAMPLING_SECONDS
    while True:
        seconds, values = solve()
        if np.abs(values - expected_values).max() > 1.01 * tolerance:
            return
        connection.send(seconds)
        if time.perf_counter() > deadline:
            return


def time_modes(modes, expected_values, timeout_seconds, setup_seconds=0.0):
    """Run each of `modes` in a process that can be stopped. Return their shortest times."""
    seconds_by_mode = {}
    for name, solve in modes.items():
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(
            target=sample_seconds, args=(solve, expected_values, sender)
        )
        process.start()
        sender.close()
        samples = []
        try:
            while receiver.poll(MAX_SLOWDOWN * timeout_seconds + setup_seconds + 0.05):
                samples.append(receiver.recv())
        except EOFError:
            pass
        process.kill()
        process.join()
        if samples:
            seconds_by_mode[name] = min(samples)
            timeout_seconds = min(timeout_seconds, np.median(samples))
    return seconds_by_mode


def induce_backward(problem):
    seconds, (values, _) = measure_call(lambda: backward_induction(problem, arguments["horizon"]))
    return seconds, values[0]


def list_backward_induction_modes():
    models = build_quantecon_models()
    for problem in models.values():
        backward_induction(problem, 1)  # Compiles its kernels.
    return {
        f"quantecon {layout}": partial(induce_backward, problem)
        for layout, problem in models.items()
    }


modes, horizon_modes = list_quantecon_modes(), list_backward_induction_modes()
discounted_seconds = time_modes(modes, model["values"], FIRST_TIMEOUT_SECONDS)
horizon_seconds = time_modes(horizon_modes, model["horizon_values"], FIRST_TIMEOUT_SECONDS)
mdpsolver_modes = list_mdpsolver_modes()
discounted_seconds |= time_modes(
    mdpsolver_modes,
    model["values"],
    min(discounted_seconds.values(), default=FIRST_TIMEOUT_SECONDS),
    setup_seconds=5e-7 * matrix.nnz,
)
print(json.dumps([discounted_seconds, horizon_seconds]), flush=True)
modes |= horizon_modes | mdpsolver_modes
gc.freeze()  # Otherwise a collection would scan mdpsolver's nested lists during a sample.
for line in sys.stdin:
    mode, duration = json.loads(line)
    samples = []
    while sum(samples) < duration:
        samples.append(modes[mode]()[0])
    print(json.dumps(samples), flush=True)
