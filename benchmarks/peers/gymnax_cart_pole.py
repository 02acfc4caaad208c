"""Steps per second of gymnax's CartPole in a jitted scan, without learning or compile time."""

import json
import sys
import time

import gymnax
import jax

STEP_COUNT, CALL_COUNT = 2_000, 4

environment_count = json.loads(sys.argv[1])["environment_count"]
env, parameters = gymnax.make("CartPole-v1")


@jax.jit
def run_steps(key, states, actions):
    def run_step(states, inputs):
        step_key, step_actions = inputs
        _, states, rewards, *_ = jax.vmap(env.step, (0, 0, 0, None))(
            jax.random.split(step_key, environment_count), states, step_actions, parameters
        )
        return states, rewards.sum()

    return jax.lax.scan(run_step, states, (jax.random.split(key, STEP_COUNT), actions))


def measure_rate(call_count):
    key = jax.random.key(0)
    _, states = jax.vmap(env.reset, (0, None))(jax.random.split(key, environment_count), parameters)
    actions = jax.random.randint(key, (STEP_COUNT, environment_count), 0, 2).block_until_ready()
    start_time = time.perf_counter()
    for call_key in jax.random.split(key, call_count):
        states, _ = jax.block_until_ready(run_steps(call_key, states, actions))
    return call_count * actions.size / (time.perf_counter() - start_time)


if __name__ == "__main__":
    measure_rate(1)
    print(json.dumps(measure_rate(CALL_COUNT)))
