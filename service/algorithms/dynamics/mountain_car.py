"""Moore's mountain car, as in Sutton and Barto, example 10.1.

The variables are the position and the velocity.
"""

import math
from typing import Any

from service.algorithms.dynamics.state import clip_magnitude, encode_state, sample_between
from service.algorithms.kernels.jit import compile_inline

THRUST, GRAVITY, MAX_SPEED = 0.001, 0.0025, 0.07
MIN_POSITION, GOAL_POSITION, MAX_POSITION = -1.2, 0.5, 0.6


@compile_inline
def reset(simulator: Any) -> int:
    """Sample an initial state into `simulator`, and return its index."""
    simulator.variables[0], simulator.variables[1] = sample_between(simulator, -0.6, -0.4), 0.0
    return encode_state(simulator, 2, 0)


@compile_inline
def step(simulator: Any, action: int) -> tuple[int, float, bool]:
    """Apply `action`, and return the state index, the reward and whether the episode terminated.

    `simulator.option` is the minimum velocity at the goal.
    """
    variables = simulator.variables
    acceleration = THRUST * (action - 1) - GRAVITY * math.cos(3 * variables[0])
    velocity = clip_magnitude(variables[1] + acceleration, MAX_SPEED)
    position = min(variables[0] + velocity, MAX_POSITION)
    if position <= MIN_POSITION:
        position, velocity = MIN_POSITION, max(velocity, 0.0)
    variables[0], variables[1] = position, velocity
    terminated = position >= GOAL_POSITION and velocity >= simulator.option
    return encode_state(simulator, 2, 0), -1.0, terminated
