"""The C callback of each compiled environment, with the signature of `call_simulator`."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from service.algorithms.dynamics import acrobot, cart_pole, mountain_car, pendulum
from service.algorithms.dynamics.state import SIMULATOR_DTYPE
from service.algorithms.kernels.jit import compile_inline
from service.core.arrays import NO_INDEX


@compile_inline
def _write_outcome(outcome: Any, transition: tuple[int, float, bool]) -> int:
    """Store the state, reward and termination flag of `transition`, and return 0, their index."""
    outcome.state, outcome.reward, outcome.episode_status = transition
    return 0


# numba cannot cache a closure over compiled functions, so each callback is a function of its own.
def _advance_acrobot(simulator: Any, outcome: Any, action: int) -> int:
    if action == NO_INDEX:
        return _write_outcome(outcome, (acrobot.reset(simulator), 0.0, False))
    return _write_outcome(outcome, acrobot.step(simulator, action))


def _advance_cart_pole(simulator: Any, outcome: Any, action: int) -> int:
    if action == NO_INDEX:
        return _write_outcome(outcome, (cart_pole.reset(simulator), 0.0, False))
    return _write_outcome(outcome, cart_pole.step(simulator, action))


def _advance_mountain_car(simulator: Any, outcome: Any, action: int) -> int:
    if action == NO_INDEX:
        return _write_outcome(outcome, (mountain_car.reset(simulator), 0.0, False))
    return _write_outcome(outcome, mountain_car.step(simulator, action))


def _advance_pendulum(simulator: Any, outcome: Any, action: int) -> int:
    if action == NO_INDEX:
        return _write_outcome(outcome, (pendulum.reset(simulator), 0.0, False))
    return _write_outcome(outcome, pendulum.step(simulator, action))


CALLBACKS: dict[str, Callable[[Any, Any, int], int]] = {
    "Acrobot-v1": _advance_acrobot,
    "CartPole-v1": _advance_cart_pole,
    "MountainCar-v0": _advance_mountain_car,
    "Pendulum-v1": _advance_pendulum,
}


@cache
def compile_callback(gymnasium_id: str, outcome_dtype: np.dtype[Any]) -> Any:
    """Return the `numba.cfunc` for `gymnasium_id`, which writes a record of `outcome_dtype`."""
    # numba passes a record by its address.
    record_types = map(numba.from_dtype, (SIMULATOR_DTYPE, outcome_dtype))
    signature = numba.int64(*record_types, numba.int64)
    compile_function = numba.cfunc(signature, cache=True, error_model="numpy", _nrt=False)
    return compile_function(CALLBACKS[gymnasium_id])
