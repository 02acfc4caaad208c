"""The state of a compiled simulator, and the operations that all dynamics share."""

import math
from typing import Any

import numpy as np

from service.algorithms.dynamics.intrinsics import (
    call_libm_pow,
    compute_square_residual,
    next_pcg64,
)
from service.algorithms.kernels.intrinsics import expect_false
from service.algorithms.kernels.jit import compile_inline
from service.core.arrays import Array
from service.core.simulator import MAX_ACTION_LEVELS, CompiledDynamics
from service.core.space import Space

MAX_DIMENSIONS = 4
SIMULATOR_DTYPE = np.dtype(
    [
        ("pcg64", np.uint64, 4),
        ("variables", np.float64, MAX_DIMENSIONS),
        ("option", np.float64),
        ("low", np.float64, MAX_DIMENSIONS),
        ("bins_per_unit", np.float64, MAX_DIMENSIONS),
        ("bin_counts", np.int64, MAX_DIMENSIONS),
        ("action_values", np.float64, MAX_ACTION_LEVELS),
    ]
)
"""Only `pcg64` and `variables`, the physical state in the order of the space's axes, change."""
ANGLE_TOLERANCE = 1e-6
"""A bound on the error of an angle that is recovered from its float32 cosine and sine."""


def create_simulator_state(dynamics: CompiledDynamics, space: Space, seed: int) -> Array:
    """Return a `SIMULATOR_DTYPE` array of shape (1,) that bins observations as `space` does.

    Its initial states are those of Gymnasium after `reset(seed=seed)`.
    """
    states = np.zeros(1, SIMULATOR_DTYPE)
    state, generator = states[0], np.random.PCG64(seed).state["state"]
    words = generator["state"] | generator["inc"] << 128
    state["pcg64"] = np.frombuffer(words.to_bytes(32, "little"), np.uint64)
    state["option"] = dynamics.option
    state["action_values"][: space.n_actions] = dynamics.action_values
    assert space.binning is not None
    axes = slice(len(space.shape))
    state["low"][axes], state["bin_counts"][axes] = space.binning.low, space.shape
    state["bins_per_unit"][axes] = space.shape / np.subtract(space.binning.high, space.binning.low)
    return states


@compile_inline
def sample_between(simulator: Any, low: float, high: float) -> float:
    """Sample as `numpy.random.Generator.uniform(low, high)`, advancing `simulator.pcg64`."""
    bits = next_pcg64(simulator.pcg64.ctypes.data)
    return low + (high - low) * (float(np.int64(bits >> np.uint64(11))) * 2.0**-53)


@compile_inline
def clip_magnitude(value: float, bound: float) -> float:
    """Return `value` clipped to [-`bound`, `bound`]."""
    return min(max(value, -bound), bound)


@compile_inline
def square_as_pow(value: float) -> float:
    """Return `value ** 2` as numpy computes it for a scalar, which is with `pow`.

    That is slower than the product, and differs from it only near a rounding tie.
    """
    square = value * value
    if expect_false(square + 1.05 * compute_square_residual(value) != square):
        return call_libm_pow(value, 2.0)  # type: ignore[no-any-return]
    return square


@compile_inline
def find_bin(simulator: Any, axis: int, value: float) -> int:
    """Return the bin of `value` on `axis`, as in `Space.discretize`."""
    position = (value - simulator.low[axis]) * simulator.bins_per_unit[axis]
    return int(min(max(position, 0.0), simulator.bin_counts[axis] - 1.0))


@compile_inline
def find_angle_bin(simulator: Any, axis: int, angle: float) -> int:
    """Return the bin on `axis` of `angle`, in radians, observed as a float32 cosine and sine."""
    wrapped = angle - 2 * math.pi * np.rint(angle * (0.5 / math.pi))
    index = find_bin(simulator, axis, wrapped - ANGLE_TOLERANCE)
    # The trigonometric functions are slow, and matter only next to a bin's edge.
    if expect_false(
        index != find_bin(simulator, axis, wrapped + ANGLE_TOLERANCE)
        or abs(wrapped) > math.pi - ANGLE_TOLERANCE
    ):
        sine, cosine = round_to_float32(math.sin(angle)), round_to_float32(math.cos(angle))
        return find_bin(simulator, axis, math.atan2(sine, cosine))
    return index


@compile_inline
def round_to_float32(value: float) -> float:
    """Return the float32 that is nearest to `value`, as a float64."""
    return np.float64(np.float32(value))


@compile_inline
def encode_state(simulator: Any, dimension_count: int, angle_count: int) -> int:
    """Return the state index of `dimension_count` variables, the first `angle_count` angles."""
    state = 0
    for axis in range(angle_count):
        index = find_angle_bin(simulator, axis, simulator.variables[axis])
        state = state * simulator.bin_counts[axis] + index
    for axis in range(angle_count, dimension_count):
        index = find_bin(simulator, axis, round_to_float32(simulator.variables[axis]))
        state = state * simulator.bin_counts[axis] + index
    return state
