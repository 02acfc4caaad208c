"""The classic control environments, from POST to stored result, beside Gymnasium and gymnax."""

import math
import statistics
from bisect import bisect
from functools import partial

import gymnasium
import numpy as np

from benchmarks import plain
from benchmarks.measure import (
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
from benchmarks.training import create_rate_measure, run_training_job

TARGET_REWARDS = {
    "CartPole-v1": 490,
    "MountainCar-v0": -130,
    "Acrobot-v1": -130,
    "Pendulum-v1": -250,
}
ANGLE_COUNTS = {"Acrobot-v1": 2, "Pendulum-v1": 1}
MAX_SECONDS = 10
TRAINING_SEEDS, ROLLOUT_COUNT = (101, 102, 103), 50
PLAIN_LOOP_STEPS = 20_000


def make_binned_env(name, discretize):
    """Return the environment `name` with discrete actions, and its observation encoder."""
    env, angle_count = gymnasium.make(name), ANGLE_COUNTS.get(name, 0)
    if level_count := discretize.get("actions"):
        torques = np.linspace(env.action_space.low, env.action_space.high, level_count)
        action_space = gymnasium.spaces.Discrete(level_count)
        env = gymnasium.wrappers.TransformAction(env, torques.__getitem__, action_space)
    ranges = zip(discretize["low"], discretize["high"], discretize["bins"], strict=True)
    edges = [np.linspace(low, high, bins + 1)[1:-1].tolist() for low, high, bins in ranges]

    def encode_observation(observation):
        values = observation.tolist()
        angles = [math.atan2(values[2 * i + 1], values[2 * i]) for i in range(angle_count)]
        return tuple(map(bisect, edges, angles + values[2 * angle_count :]))

    return env, encode_observation


def train_plain_loop(name, discretize):
    env, encode_observation = make_binned_env(name, discretize)
    return plain.train_table(
        env,
        discretize["bins"],
        "q_learning",
        steps=PLAIN_LOOP_STEPS,
        encode_observation=encode_observation,
    )


def roll_out_in_gymnasium(api, job):
    """Return the mean total reward of the greedy policy of `job` over `ROLLOUT_COUNT` episodes."""
    environment = job["spec"]["environment"]
    env, encode_observation = make_binned_env(environment["id"], environment["discretize"])
    policy = np.nan_to_num(np.array(api.get_grid(job, "policy"), float)).astype(int)
    total_reward = 0.0
    for episode in range(ROLLOUT_COUNT):
        observation, done = env.reset(seed=1000 * job["spec"]["seed"] + episode)[0], False
        while not done:
            action = policy[encode_observation(observation)]
            observation, reward, terminated, truncated, _ = env.step(action)
            total_reward, done = total_reward + reward, terminated or truncated
    return total_reward / ROLLOUT_COUNT


def compare_with_peers():
    print_header("Million steps/s", "valuegrid", "peer", "× the peer")
    with start_service() as service:
        catalog = service.api.get_json("/v1/environments")["items"]
        defaults = {entry["id"]: entry.get("defaults") for entry in catalog}
        for name in TARGET_REWARDS:
            peers = {
                ("plain Gymnasium loop", 100): create_rate_measure(
                    train_plain_loop, name, defaults[name]["discretize"]
                )
            }
            if name == "CartPole-v1":
                peers["gymnax without learning", 2] = partial(
                    run_peer_script, "gymnax_cart_pole", environment_count=256
                )
            samples, *peer_samples = measure_interleaved(
                create_rate_measure(run_training_job, service.api, name, "q_learning", {}),
                *peers.values(),
                round_count=3,
            )
            for (peer_name, target), rates in zip(peers, peer_samples, strict=True):
                speedup = format_target_status(compute_median_ratio(samples, rates), target)
                print_row(
                    f"{name}, {peer_name}",
                    format_range(samples, 1e-6),
                    format_range(rates, 1e-6),
                    speedup,
                )


def score_defaults():
    print_header(
        "Default Q-learning", "seconds", "reward in Gymnasium", "`result.evaluation`", "target"
    )
    with start_service() as service:
        service.api.run({"environment": "FrozenLake-v1", "algorithm": "value_iteration"})
        for name, target in TARGET_REWARDS.items():
            spec = {"environment": name, "algorithm": "q_learning"}
            runs = [time_call(service.api.run, spec | {"seed": seed}) for seed in TRAINING_SEEDS]
            durations, jobs = zip(*runs, strict=True)
            rewards = [roll_out_in_gymnasium(service.api, job) for job in jobs]
            evaluation = statistics.mean(job["result"]["evaluation"]["mean"] for job in jobs)
            is_met = min(rewards) >= target and max(durations) < MAX_SECONDS
            print_row(
                name,
                format_range(durations),
                ", ".join(f"{reward:.0f}" for reward in rewards),
                f"{evaluation:.0f}",
                f"{'met' if is_met else 'MISSED'}: {target} in {MAX_SECONDS} s",
            )
