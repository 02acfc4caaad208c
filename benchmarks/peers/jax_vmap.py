"""Steps per second of a jitted scan that is vectorized over seeds, by batch size.

It does the work of jax_scan.py, with array indexing, which XLA batches better than dynamic slices.
Compile time is excluded, and no episode is recorded.
"""

import json
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax_scan import (
    ALPHA,
    CHUNK_SIZE,
    GAMMA,
    n_actions,
    n_states,
    options,
    sample_random_inputs,
    select_greedy_action,
    starts,
    stripped,
    table,
)

MIN_SECONDS = 0.3

cumulative_probabilities, rewards = (
    jnp.asarray(table["cumulative_probability"]),
    jnp.asarray(table["reward"]),
)
successors = jnp.asarray(table["next_state"], jnp.uint32)
is_terminal = jnp.asarray(table["terminated"] == 1)


def run_step(carry, random_inputs):
    """As in jax_scan.py, an update is written at the start of the next step, to stay in place."""
    q, visits, pending_pair, pending_q, state, action, length = carry
    should_explore, random_action, uniform, start_state, noise = random_inputs
    q = q.at[pending_pair].set(pending_q)
    if not stripped:
        visits = visits.at[state, action].add(1)
    outcome = state, action, (uniform >= cumulative_probabilities[state, action, 1:]).sum()
    successor, terminated = successors[outcome], is_terminal[outcome]
    done = terminated | (length + 1 >= options["step_limit"])
    next_state = jnp.where(done, start_state, successor)
    greedy_action = select_greedy_action(q[next_state], noise)
    next_action = jnp.where(should_explore, random_action, greedy_action)
    is_sarsa = options["algorithm"] == "sarsa"
    bootstrap_value = q[successor, next_action] if is_sarsa else q[successor].max()
    td_target = rewards[outcome] + GAMMA * jnp.where(terminated, 0, bootstrap_value)
    pending_q = q[state, action] + ALPHA * (td_target - q[state, action])
    length = jnp.where(done, 0, length + 1)
    return (q, visits, (state, action), pending_q, next_state, next_action, length), None


run_chunk = jax.jit(
    lambda carry, random_inputs: jax.lax.scan(jax.vmap(run_step), carry, random_inputs)[0],
    donate_argnums=0,
)


def create_initial_carry(batch_size):
    q, zero = np.zeros((n_states, n_actions)), np.uint32(0)
    carry = q, q.astype(np.uint32), (zero, zero), q[0, 0], starts[0], zero, zero
    return jax.tree.map(lambda leaf: jnp.asarray(np.stack([leaf] * batch_size)), carry)


def measure_rate(batch_size):
    rng, step_count = np.random.default_rng(0), CHUNK_SIZE // batch_size

    def advance_carry(carry):
        random_inputs = jax.tree.map(
            lambda array: array[: step_count * batch_size].reshape(
                step_count, batch_size, *array.shape[1:]
            ),
            sample_random_inputs(rng),
        )
        return run_chunk(carry, random_inputs)

    carry = jax.block_until_ready(advance_carry(create_initial_carry(batch_size)))
    start_time, chunk_count = time.perf_counter(), 0
    while time.perf_counter() - start_time < MIN_SECONDS:
        for _ in range(10):
            carry, chunk_count = advance_carry(carry), chunk_count + 1
        jax.block_until_ready(carry)
    return chunk_count * step_count * batch_size / (time.perf_counter() - start_time)


print(json.dumps([measure_rate(batch_size) for batch_size in options["batch_sizes"]]))
