"""The problems on which default hyperparameters are judged, as (environment, gamma) pairs."""

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from tests.support.problems import build_mdp, build_transition

TOY_TEXT = {
    "4×4 lake": "FrozenLake-v1",
    "8×8 lake": "FrozenLake8x8-v1",
    "cliff": "CliffWalking-v1",
    "slippery cliff": "CliffWalkingSlippery-v1",
    "Taxi": "Taxi-v4",
    "rainy Taxi": {"id": "Taxi-v4", "is_rainy": True},
}
MIN_LAKE_VALUE = 0.02


def build_river_swim(state_count, reward_shift=0.0):
    """Strehl and Littman's chain: a small reward downstream, and a large one far upstream."""
    last, rows = state_count - 1, []
    for state in range(state_count):
        rows.append((state, "left", max(state - 1, 0), 0.005 * (state == 0), 1))
        if state == 0:
            moves = {0: 0.4, 1: 0.6}
        elif state == last:
            moves = {last - 1: 0.4, last: 0.6}
        else:
            moves = {state - 1: 0.05, state: 0.6, state + 1: 0.35}
        rows += [
            (state, "right", target, float(state == target == last), probability)
            for target, probability in moves.items()
        ]
    transitions = [
        build_transition(*row, reward + reward_shift, probability)
        for *row, reward, probability in rows
    ]
    return build_mdp(transitions, start=0)


def build_deep_sea(size):
    """Osband's deep sea: each move right has a small cost, and only `size` of them in a row pay."""
    transitions = []
    for row in range(size):
        for column in range(row + 1):
            state, is_last = row * size + column, row == size - 1
            right_reward = float(column == size - 1) - 0.01 / size
            for action, target, reward in (
                ("left", max(column - 1, 0), 0),
                ("right", column + 1, right_reward),
            ):
                next_state = size * size if is_last else (row + 1) * size + target
                transitions.append(build_transition(state, action, next_state, reward))
    return build_mdp(transitions, start=0)


def build_windy_gridworld():
    """Sutton and Barto's example 6.5."""
    wind, goal = [0, 0, 0, 1, 1, 1, 2, 2, 1, 0], (3, 7)
    moves = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
    transitions = [
        build_transition(
            10 * row + column,
            action,
            10 * min(max(row + down - wind[column], 0), 6) + min(max(column + right, 0), 9),
            -1,
        )
        for row, column in np.ndindex(7, 10)
        for action, (down, right) in moves.items()
        if (row, column) != goal
    ]
    return build_mdp(transitions, start=30)


def build_machine_replacement(state_count=10):
    """A machine that earns less as it wears, and can be replaced at a fixed cost."""
    transitions = []
    for wear in range(state_count):
        profit = 10 * (1 - wear / state_count)
        transitions += [
            build_transition(wear, "keep", wear, profit, 0.7),
            build_transition(wear, "keep", min(wear + 1, state_count - 1), profit, 0.3),
            build_transition(wear, "replace", 0, -20),
        ]
    return build_mdp(transitions, start=0)


def build_queue_admission(capacity=30):
    """Each step is an arrival or a service. An admitted job pays 10, and waiting jobs cost."""
    transitions = []
    for length in range(capacity + 1):
        holding_reward = -0.2 * length
        for action in ("reject", "admit")[: 1 + (length < capacity)]:
            admitted = int(action == "admit")
            transitions += [
                build_transition(
                    length, action, length + admitted, holding_reward + 10 * admitted, 0.5
                ),
                build_transition(length, action, max(length - 1, 0), holding_reward, 0.5),
            ]
    return build_mdp(transitions, start=0)


def build_garnet(seed, reward_scale, state_count=50, action_count=5, branching=5):
    """A random MDP with `branching` successors per pair and rewards in [0, `reward_scale`)."""
    rng, transitions = np.random.default_rng(seed), []
    for state, action in np.ndindex(state_count, action_count):
        reward = reward_scale * rng.random()
        targets = rng.choice(state_count, branching, replace=False).tolist()
        transitions += [
            build_transition(state, action, target, reward, probability)
            for target, probability in zip(targets, rng.dirichlet(np.ones(branching)), strict=True)
        ]
    return build_mdp(transitions, start=0)


def generate_lake(size, seed, compute_optimal_value):
    """Return the first random slippery lake from `seed` whose start is worth `MIN_LAKE_VALUE`."""
    rng = np.random.default_rng(seed)
    while True:
        rows = generate_random_map(size, seed=int(rng.integers(2**31)))
        environment = {"id": "FrozenLake-v1", "desc": rows}
        if compute_optimal_value(environment) > MIN_LAKE_VALUE:
            return environment


def generate_problems(seed, compute_optimal_value):
    """Return (environment, gamma) by name. A gamma of None is the environment's default.

    Args:
        seed: Selects the random mazes, lakes and Garnets.
        compute_optimal_value: Maps an environment to the optimal value of its start.
    """
    maze = {"id": "Maze-v0", "layout_seed": seed}
    environments = TOY_TEXT | {
        "maze 20": maze | {"size": 20},
        "maze 50": maze | {"size": 50},
        "maze, walls end": maze | {"on_wall": "end"},
        "lake 12": generate_lake(12, seed, compute_optimal_value),
        "lake 16": generate_lake(16, seed, compute_optimal_value),
        "Blackjack": "Blackjack-v1",
        "RiverSwim 6": build_river_swim(6),
        "RiverSwim 6 + 1": build_river_swim(6, reward_shift=1),
        "RiverSwim 20": build_river_swim(20),
        "RiverSwim 20 + 1": build_river_swim(20, reward_shift=1),
        "deep sea 20": build_deep_sea(20),
        "windy gridworld": build_windy_gridworld(),
        "Garnet × 1e-3": build_garnet(seed, 1e-3),
        "Garnet × 1e3": build_garnet(seed, 1e3),
    }
    return {name: (environment, None) for name, environment in environments.items()} | {
        "machine replacement": (build_machine_replacement(), 0.999),
        "queue admission": (build_queue_admission(), 0.999),
    }
