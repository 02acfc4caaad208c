"""A uniform rod of unit mass and length on a motorized pivot, by the semi-implicit Euler method.

The variables are the angle from upright, which is not wrapped, and the angular velocity.
"""

import math
from typing import Any

import numpy as np

from service.algorithms.dynamics.state import (
    clip_magnitude,
    encode_state,
    sample_between,
    square_as_pow,
)
from service.algorithms.kernels.jit import compile_inline

TIME_STEP, MAX_SPEED = 0.05, 8.0
SPEED_COST = 0.1
# Gymnasium's torque is a float32, and so are its products with these.
INVERSE_INERTIA, TORQUE_COST = np.float32(3), np.float32(0.001)


@compile_inline
def reset(simulator: Any) -> int:
    """Sample an initial state into `simulator`, and return its index."""
    simulator.variables[0] = sample_between(simulator, -math.pi, math.pi)
    simulator.variables[1] = sample_between(simulator, -1.0, 1.0)
    return encode_state(simulator, 2, 1)


@compile_inline
def step(simulator: Any, action: int) -> tuple[int, float, bool]:
    """Apply `action`, and return the state index, the reward and False, as it never terminates.

    `simulator.option` is the gravitational acceleration.
    """
    variables, torque = simulator.variables, np.float32(simulator.action_values[action])
    angle, velocity = variables[0], variables[1]
    deviation = (angle + math.pi) % (2 * math.pi) - math.pi
    state_cost = square_as_pow(deviation) + SPEED_COST * square_as_pow(velocity)
    acceleration = 1.5 * simulator.option * math.sin(angle) + INVERSE_INERTIA * torque
    variables[1] = clip_magnitude(velocity + TIME_STEP * acceleration, MAX_SPEED)
    variables[0] = angle + TIME_STEP * variables[1]
    reward = -(state_cost + float(TORQUE_COST * (torque * torque)))
    return encode_state(simulator, 2, 1), reward, False
