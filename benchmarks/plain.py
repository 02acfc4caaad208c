"""The loop that a user would write over Gymnasium. Each function returns its number of steps."""

import math

import gymnasium
import numpy as np

import service.envs.maze  # noqa: F401


def train_table(
    env,
    shape,
    algorithm,
    *,
    steps=math.inf,
    episodes=math.inf,
    alpha=0.1,
    epsilon=0.1,
    min_epsilon=0.0,
    decay=1.0,
    encode_observation=lambda observation: observation,
):
    rng, q = np.random.default_rng(0), np.zeros((*shape, env.action_space.n))

    def select_action(state):
        if rng.random() < epsilon:
            return int(rng.integers(q.shape[-1]))
        # Breaking ties at random would be more correct, and slower.
        return int(q[state].argmax())

    step_count = episode_count = 0
    env.reset(seed=0)
    while step_count < steps and episode_count < episodes:
        state, done = encode_observation(env.reset()[0]), False
        action = select_action(state)
        while not done and step_count < steps:
            observation, reward, terminated, truncated, _ = env.step(action)
            next_state = encode_observation(observation)
            next_action = select_action(next_state)
            bootstrap_value = (
                q[next_state][next_action] if algorithm == "sarsa" else q[next_state].max()
            )
            q[state][action] += alpha * (
                reward + 0.99 * bootstrap_value * (not terminated) - q[state][action]
            )
            state, action, done, step_count = (
                next_state,
                next_action,
                terminated or truncated,
                step_count + 1,
            )
        episode_count, epsilon = episode_count + 1, max(min_epsilon, epsilon * decay)
    return step_count


def train_discrete(environment, algorithm, steps):
    env = gymnasium.make(**environment)
    space = env.observation_space
    shape = (
        [component.n for component in space]
        if isinstance(space, gymnasium.spaces.Tuple)
        else [space.n]
    )
    return train_table(env, shape, algorithm, steps=steps)


def train_classic_lake():
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    return train_table(
        env,
        [16],
        "q_learning",
        episodes=8000,
        alpha=0.8,
        epsilon=1.0,
        min_epsilon=0.05,
        decay=0.999,
    )
