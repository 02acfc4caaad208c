"""The acrobot of Sutton and Barto (1998), section 11.3, by one classical Runge-Kutta step.

Both links have unit mass, length and moment of inertia, with the center of mass at the middle. The
variables are the shoulder's angle from hanging, the elbow's angle, and their angular velocities.
"""

import math
from typing import Any, TypeAlias

from service.algorithms.dynamics.state import (
    clip_magnitude,
    encode_state,
    round_to_float32,
    sample_between,
    square_as_pow,
)
from service.algorithms.kernels.jit import compile_inline

GRAVITY, TIME_STEP, GOAL_HEIGHT = 9.8, 0.2, 1.0
MAX_SHOULDER_SPEED, MAX_ELBOW_SPEED = 4 * math.pi, 9 * math.pi
ELBOW_INERTIA = 1.25

Vector: TypeAlias = tuple[float, float, float, float]


@compile_inline
def reset(simulator: Any) -> int:
    """Sample an initial state into `simulator`, and return its index."""
    for axis in range(4):
        simulator.variables[axis] = round_to_float32(sample_between(simulator, -0.1, 0.1))
    return encode_state(simulator, 4, 2)


@compile_inline
def step(simulator: Any, action: int) -> tuple[int, float, bool]:
    """Apply `action`, and return the state index, the reward and whether the episode terminated."""
    variables, torque = simulator.variables, action - 1.0
    start = variables[0], variables[1], variables[2], variables[3]
    slope = slope_sum = _compute_derivative(start, torque)
    for fraction, weight in ((0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
        slope = _compute_derivative(_add_scaled(start, fraction * TIME_STEP, slope), torque)
        slope_sum = _add_scaled(slope_sum, weight, slope)
    end = _add_scaled(start, TIME_STEP / 6, slope_sum)

    variables[0], variables[1] = _wrap_angle(end[0]), _wrap_angle(end[1])
    variables[2] = clip_magnitude(end[2], MAX_SHOULDER_SPEED)
    variables[3] = clip_magnitude(end[3], MAX_ELBOW_SPEED)
    # The tip cannot be at the goal while the first link points downward.
    terminated = (
        abs(variables[0]) > 1.5
        and -math.cos(variables[0]) - math.cos(variables[0] + variables[1]) > GOAL_HEIGHT
    )
    return encode_state(simulator, 4, 2), 0.0 if terminated else -1.0, terminated


@compile_inline
def _compute_derivative(variables: Vector, torque: float) -> Vector:
    """Return the time derivative of `variables` under `torque` at the elbow."""
    shoulder, elbow, shoulder_velocity, elbow_velocity = variables
    sine, cosine = math.sin(elbow), math.cos(elbow)
    shoulder_inertia = 0.25 + (1.25 + cosine) + 1.0 + 1.0
    coupling = 0.25 + 0.5 * cosine + 1.0
    elbow_gravity = 0.5 * GRAVITY * math.cos(shoulder + elbow - math.pi / 2)
    shoulder_bias = (
        -0.5 * square_as_pow(elbow_velocity) * sine
        - elbow_velocity * shoulder_velocity * sine
        + 1.5 * GRAVITY * math.cos(shoulder - math.pi / 2)
        + elbow_gravity
    )
    elbow_acceleration = (
        torque
        + coupling / shoulder_inertia * shoulder_bias
        - 0.5 * square_as_pow(shoulder_velocity) * sine
        - elbow_gravity
    ) / (ELBOW_INERTIA - square_as_pow(coupling) / shoulder_inertia)
    shoulder_acceleration = -(coupling * elbow_acceleration + shoulder_bias) / shoulder_inertia
    return shoulder_velocity, elbow_velocity, shoulder_acceleration, elbow_acceleration


@compile_inline
def _add_scaled(base: Vector, scale: float, offset: Vector) -> Vector:
    return (
        base[0] + scale * offset[0],
        base[1] + scale * offset[1],
        base[2] + scale * offset[2],
        base[3] + scale * offset[3],
    )


@compile_inline
def _wrap_angle(angle: float) -> float:
    while abs(angle) > math.pi:
        angle -= math.copysign(2 * math.pi, angle)
    return angle
