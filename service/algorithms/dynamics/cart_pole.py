"""The cart-pole of Barto, Sutton and Anderson (1983), without friction, by Euler's method.

The variables are the cart's position and velocity, and the pole's angle and angular velocity.
"""

import math
from typing import Any

from service.algorithms.dynamics.state import encode_state, sample_between
from service.algorithms.kernels.jit import compile_inline

GRAVITY, FORCE, TIME_STEP = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
POLE_MOMENT = POLE_MASS * HALF_LENGTH
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)


@compile_inline
def reset(simulator: Any) -> int:
    """Sample an initial state into `simulator`, and return its index."""
    for axis in range(4):
        simulator.variables[axis] = sample_between(simulator, -0.05, 0.05)
    return encode_state(simulator, 4, 0)


@compile_inline
def step(simulator: Any, action: int) -> tuple[int, float, bool]:
    """Apply `action`, and return the state index, the reward and whether the episode terminated.

    If `simulator.option` is 1, the reward is -1 on termination and otherwise 0.
    """
    variables = simulator.variables
    angle, angular_velocity = variables[2], variables[3]
    sine, cosine = math.sin(angle), math.cos(angle)
    centrifugal_force = POLE_MOMENT * (angular_velocity * angular_velocity) * sine
    rigid_acceleration = (FORCE * (2 * action - 1) + centrifugal_force) / TOTAL_MASS
    effective_length = HALF_LENGTH * (4 / 3 - POLE_MASS * (cosine * cosine) / TOTAL_MASS)
    angular_acceleration = (GRAVITY * sine - cosine * rigid_acceleration) / effective_length
    acceleration = rigid_acceleration - POLE_MOMENT * angular_acceleration * cosine / TOTAL_MASS

    variables[0] += TIME_STEP * variables[1]
    variables[1] += TIME_STEP * acceleration
    variables[2] += TIME_STEP * angular_velocity
    variables[3] += TIME_STEP * angular_acceleration
    terminated = abs(variables[0]) > MAX_POSITION or abs(variables[2]) > MAX_ANGLE
    reward = (-1.0 if terminated else 0.0) if simulator.option else 1.0
    return encode_state(simulator, 4, 0), reward, terminated
