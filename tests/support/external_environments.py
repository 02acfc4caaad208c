"""Valid and faulty environments for VALUEGRID_EXTRA_ENVIRONMENTS."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """Action 1 is a step forward, and the third such step ends the episode."""

    def __init__(self, space, get_observation, first_action=0):
        self.observation_space, self.get_observation = space, get_observation
        self.action_space = spaces.Discrete(2, start=first_action)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.get_observation(0), {}

    def step(self, action):
        self.position += int(action == 1)
        return self.get_observation(self.position), -1, self.position == 3, False, {}


def raise_at_position_two(position):
    if position == 2:
        raise RuntimeError("simulated failure")
    return position


def build_observation(value):
    return np.array([value], np.float32)


DISCRETE_SPACE, BOX_SPACE = spaces.Discrete(4), spaces.Box(0, 4, (1,))
ARGUMENTS_BY_ID = {
    "Discrete-v0": (DISCRETE_SPACE, lambda position: position),
    "Shifted-v0": (spaces.Discrete(4, start=-2), lambda position: position - 2, 1),
    "Tuple-v0": (spaces.Tuple([spaces.Discrete(2)] * 2), lambda position: divmod(position, 2)),
    "Multi-v0": (spaces.MultiDiscrete([2, 2]), lambda position: np.array(divmod(position, 2))),
    "Box-v0": (BOX_SPACE, lambda position: build_observation(position + 0.5)),
    "Unbounded-v0": (
        spaces.Box(-np.inf, np.inf, (1,)),
        lambda position: build_observation(position + 0.5),
    ),
    "Raises-v0": (DISCRETE_SPACE, raise_at_position_two),
    "OutOfRange-v0": (DISCRETE_SPACE, lambda position: 7 * position),
    "NaN-v0": (BOX_SPACE, lambda position: build_observation(np.nan if position else 0)),
    "Pixels-v0": (spaces.Box(0, 1, (8, 8)), lambda position: np.zeros((8, 8), np.float32)),
}
for name, arguments in ARGUMENTS_BY_ID.items():
    gymnasium.register(name, lambda arguments=arguments: Corridor(*arguments), max_episode_steps=50)
