"""Steps per second of a jitted scan over a transition table, without compile time.

It does what a job does to its tables: double precision, ties broken at random, visits counted.
`stripped` drops all three, which is faster but can repeat one action indefinitely.
Neither records any episode.
"""

import json
import os
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

CHUNK_SIZE, CHUNK_COUNT = 100_000, 100
ALPHA, EPSILON, GAMMA = 0.1, 0.1, 0.99
# XLA compiles a loop as a whole only if its size is below this threshold.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)

options = json.loads(sys.argv[1])
stripped = options["stripped"]
jax.config.update("jax_enable_x64", not stripped)
table = dict(np.load(options["table"]))
n_states, n_actions, n_outcomes = table["reward"].shape
starts = table["starts"].astype(np.uint32)
# One read fetches every outcome of an action.
outcomes = jnp.asarray(
    np.stack(
        [table[name] for name in ("cumulative_probability", "next_state", "reward", "terminated")],
        -1,
    )
)


def read_row(array, *index):
    start_indices = [part.astype(jnp.uint32) for part in index] + [jnp.uint32(0)] * (
        array.ndim - len(index)
    )
    sizes = [1] * len(index) + list(array.shape[len(index) :])
    return jax.lax.dynamic_slice(array, start_indices, sizes)[(0,) * len(index)]


def select_greedy_action(values, noise):
    ranked = values if stripped else jnp.where(values == values.max(), noise, -1)
    return ranked.argmax().astype(jnp.uint32)


def run_step(carry, random_inputs):
    """An update is written at the start of the next step: with every read of a table after its
    write, XLA keeps it in place and does not copy it."""
    q, visits, pending_pair, pending_q, count, state, action, length = carry
    should_explore, random_action, uniform, start_state, noise = random_inputs
    q = jax.lax.dynamic_update_slice(q, pending_q[None, None], pending_pair)
    if not stripped:
        visits = jax.lax.dynamic_update_slice(visits, count[None, None], pending_pair)
        count = read_row(visits, state, action) + 1
    candidates = read_row(outcomes, state, action)
    outcome = candidates[0]
    for index in range(1, n_outcomes):
        outcome = jnp.where(uniform >= candidates[index, 0], candidates[index], outcome)
    _, successor, reward, terminated = outcome
    done = (terminated > 0) | (length + 1 >= options["step_limit"])
    next_state = jnp.where(done, start_state, successor.astype(jnp.uint32))
    next_action = jnp.where(
        should_explore, random_action, select_greedy_action(read_row(q, next_state), noise)
    )
    is_sarsa = options["algorithm"] == "sarsa"
    bootstrap_value = (
        read_row(q, successor, next_action) if is_sarsa else read_row(q, successor).max()
    )
    estimate = read_row(q, state, action)
    pending_q = estimate + ALPHA * (reward + GAMMA * bootstrap_value * (1 - terminated) - estimate)
    length = jnp.where(done, 0, length + 1)
    return (q, visits, (state, action), pending_q, count, next_state, next_action, length), None


run_chunk = jax.jit(lambda carry, random_inputs: jax.lax.scan(run_step, carry, random_inputs)[0])


def sample_random_inputs(rng):
    """Sample in numpy, which is faster than JAX here and overlaps the previous chunk's scan."""
    return (
        rng.random(CHUNK_SIZE, np.float32) < EPSILON,
        rng.integers(n_actions, size=CHUNK_SIZE, dtype=np.uint32),
        rng.random(CHUNK_SIZE, np.float32),
        starts[rng.integers(len(starts), size=CHUNK_SIZE, dtype=np.int32)],
        None
        if stripped
        else rng.bit_generator.random_raw(CHUNK_SIZE * n_actions // 4)
        .view(np.uint16)
        .astype(np.int32)
        .reshape(CHUNK_SIZE, -1),
    )


def create_initial_carry():
    zero, q = jnp.uint32(0), jnp.zeros((n_states, n_actions))
    return q, q.astype(jnp.uint32), (zero, zero), q[0, 0], zero, starts[0], zero, zero


def measure_rate(chunk_count):
    rng, carry = np.random.default_rng(0), create_initial_carry()
    start_time = time.perf_counter()
    for _ in range(chunk_count):
        carry = run_chunk(carry, sample_random_inputs(rng))
    carry[0].block_until_ready()
    return chunk_count * CHUNK_SIZE / (time.perf_counter() - start_time)


if __name__ == "__main__":
    measure_rate(2)
    print(json.dumps(measure_rate(CHUNK_COUNT)))
