"""Steps per second of bettermdptools and table-rl, learning on a Gymnasium environment."""

import json
import sys
import time

import gymnasium
import numpy as np
import table_rl
from bettermdptools.algorithms.rl import RL

STEPS = 40_000


class Maze(gymnasium.Env):
    """A deterministic table, since valuegrid itself is not installed here."""

    def __init__(self, table):
        self.start = int(table["starts"][0])
        self.outcomes = (
            np.dstack([table[name][:, :, 0] for name in ("next_state", "reward", "terminated")])
            .astype(int)
            .tolist()
        )
        self.observation_space = gymnasium.spaces.Discrete(len(self.outcomes))
        self.action_space = gymnasium.spaces.Discrete(4)

    def reset(self, **_):
        self.state = self.start
        return self.state, {}

    def step(self, action):
        self.state, reward, terminated = self.outcomes[self.state][action]
        return self.state, reward, bool(terminated), False, {}


class StepCounter(gymnasium.Wrapper):
    step_count = 0

    def step(self, action):
        self.step_count += 1
        return self.env.step(action)


def train_bettermdptools(env, algorithm):
    episodes = {"Taxi-v4": 250, "FrozenLake8x8-v1": 1200}.get(options["id"], 4)
    getattr(RL(env), algorithm)(
        n_episodes=episodes, init_alpha=0.1, min_alpha=0.1, init_epsilon=0.1, min_epsilon=0.1
    )


def train_table_rl(env, algorithm):
    learner = table_rl.learners.SARSA if algorithm == "sarsa" else table_rl.learners.QLearning
    explorer = table_rl.explorers.ConstantEpsilonGreedy(0.1, env.action_space.n)
    step_sizes = table_rl.step_size_schedulers.ConstantStepSize(0.1)
    agent, state = (
        learner(env.observation_space.n, env.action_space.n, step_sizes, explorer),
        env.reset()[0],
    )
    for _ in range(STEPS):
        state, reward, terminated, truncated, _ = env.step(agent.act(state, True))
        agent.observe(state, reward, terminated, truncated, True)
        if terminated or truncated:
            state = env.reset()[0]


def measure_rate(train):
    is_maze = options["id"] == "Maze-v0"
    env = StepCounter(
        gymnasium.wrappers.TimeLimit(Maze(np.load(options["table"])), STEPS // 4)
        if is_maze
        else gymnasium.make(options["id"])
    )
    start_time = time.perf_counter()
    train(env, options["algorithm"])
    return env.step_count / (time.perf_counter() - start_time)


options = json.loads(sys.argv[1])
print(json.dumps([measure_rate(train_bettermdptools), measure_rate(train_table_rl)]))
