"""Sampling transitions inside kernels, from an MDP's alias table or by calling a simulator."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from service.algorithms.dynamics.callbacks import compile_callback
from service.algorithms.dynamics.intrinsics import call_simulator
from service.algorithms.dynamics.state import create_simulator_state
from service.algorithms.kernels.intrinsics import expect_false
from service.algorithms.kernels.jit import compile_methods
from service.algorithms.kernels.rng import (
    ALIAS_ENTRY,
    ENVIRONMENT_STREAM,
    build_alias_table,
    create_rng_state,
    sample_alias,
)
from service.core.arrays import NO_INDEX, Array, IntArray
from service.core.cache import cache_weakly
from service.core.errors import JobFailure
from service.core.limits import MAX_MAGNITUDE
from service.core.mdp import Mdp
from service.core.problem import Problem
from service.core.simulator import Simulator

RUNNING, TERMINATED, TRUNCATED = range(3)
MAX_PADDING_FACTOR = 2
OUTCOME_DTYPE = np.dtype(
    [
        *ALIAS_ENTRY,
        ("reward", np.float64),
        ("hidden_state", np.uint32),
        ("state", np.uint32),
        ("episode_status", np.uint8),
    ],
    align=True,
)
"""`hidden_state` is the MDP's next state, and `state` is the agent's observation of it."""


@compile_methods
class EnvSampler(NamedTuple):
    """An environment in the form that kernels sample from."""

    row_offsets: IntArray
    """As in `Mdp`, with an additional last row for the start distribution."""
    row_width: int
    """The common length of the state-action rows, or 0 if their lengths differ. A fixed width
    saves a dependent load from `row_offsets` on each step."""
    outcomes: Array
    is_uniform: bool
    """Whether all outcomes of the MDP are equally likely."""
    n_actions: int
    rng_state: Array
    """All mutable state, as uint64. For compiled dynamics, it is a view of `SIMULATOR_DTYPE`.
    It is empty for a simulator that steps in Python, whose state is inaccessible."""
    callback_address: int
    """The address of the simulator's C callback, or 0 for an MDP."""

    def sample_transition(self, hidden_state: int, action: int) -> Any:
        """Return an `OUTCOME_DTYPE` record for `action`. `NO_INDEX` starts a new episode."""
        if expect_false(self.callback_address != 0):
            written_index = call_simulator(
                self.callback_address, self.rng_state.ctypes.data, self.outcomes.ctypes.data, action
            )
            return self.outcomes[np.uint32(written_index)]
        row = np.uint32(
            len(self.row_offsets) - 2
            if action == NO_INDEX
            else hidden_state * self.n_actions + action
        )
        if self.row_width == 1 and action != NO_INDEX:
            return self.outcomes[row]
        if self.row_width and action != NO_INDEX:
            start, count = np.uint32(row * self.row_width), np.uint32(self.row_width)
        else:
            start = self.row_offsets[row]
            count = np.uint32(self.row_offsets[row + 1] - self.row_offsets[row])
        index = sample_alias(self.outcomes, start, count, self.rng_state, self.is_uniform)  # type: ignore[arg-type]
        return self.outcomes[index]


class SimulatorAdapter:
    """Exposes a Gymnasium environment to kernels as a C callback that writes `outcomes[0]`.

    An exception cannot propagate through a kernel, so the first is stored for `raise_if_failed`.
    """

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self.env = simulator.make()
        self.outcomes = np.zeros(1, OUTCOME_DTYPE)
        self.callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(self._write_outcome)
        self._simulator = simulator
        self._reset_seed: int | None = seed
        self._error: Exception | None = None

    def raise_if_failed(self) -> None:
        if self._error is not None:
            raise JobFailure("environment_error", f"The environment failed: {self._error!r}.")

    def _write_outcome(self, _state_address: int, _outcome_address: int, action: int) -> int:
        """Apply `action`, or reset on `NO_INDEX`, and return the index of the outcome."""
        try:
            if self._error is None:
                self.outcomes[0] = self._reset() if action == NO_INDEX else self._step(action)
        except Exception as error:
            self._error = error
        return 0

    def _reset(self) -> tuple[float, ...]:
        observation, _ = self.env.reset(seed=self._reset_seed)
        self._reset_seed = None
        return 0, 0, 0.0, 0, self._simulator.encode_observation(observation), RUNNING

    def _step(self, action: int) -> tuple[float, ...]:
        observation, reward, terminated, truncated, _ = self.env.step(
            self._simulator.gymnasium_actions[action]
        )
        if not -MAX_MAGNITUDE <= (reward := float(reward)) <= MAX_MAGNITUDE:
            raise ValueError(
                f"step() returned a reward of {reward}; "
                f"expected a magnitude of at most {MAX_MAGNITUDE:g}"
            )
        status = TERMINATED if terminated else TRUNCATED if truncated else RUNNING
        return 0, 0, reward, 0, self._simulator.encode_observation(observation), status


@contextmanager
def open_sampler(
    problem: Problem, seed: int
) -> Iterator[tuple[EnvSampler, SimulatorAdapter | None]]:
    """Yield a sampler for `problem` seeded with `seed`, and its adapter if it steps in Python."""
    dynamics, n_actions = problem.dynamics, problem.space.n_actions
    if isinstance(dynamics, Mdp):
        rng_state = create_rng_state(seed, ENVIRONMENT_STREAM)
        yield EnvSampler(*_build_outcome_table(dynamics), n_actions, rng_state, 0), None
        return
    assert dynamics is not None
    no_rows = np.zeros(0, np.uint32)
    if dynamics.compiled:
        state = create_simulator_state(dynamics.compiled, problem.space, seed).view(np.uint64)
        address = compile_callback(dynamics.gymnasium_id, OUTCOME_DTYPE).address
        outcomes = np.zeros(1, OUTCOME_DTYPE)
        yield EnvSampler(no_rows, 0, outcomes, False, n_actions, state, address), None
        return
    adapter, no_state = SimulatorAdapter(dynamics, seed), np.zeros(0, np.uint64)
    address = ctypes.cast(adapter.callback, ctypes.c_void_p).value or 0
    with adapter.env:
        yield EnvSampler(no_rows, 0, adapter.outcomes, False, n_actions, no_state, address), adapter


@cache_weakly
def _build_outcome_table(mdp: Mdp) -> tuple[IntArray, int, Array, bool]:
    """Return the `row_offsets`, `row_width`, `outcomes` and `is_uniform` of a sampler for `mdp`.

    Rows are padded to a common width with zero-probability outcomes, unless that would grow the
    table by more than `MAX_PADDING_FACTOR`.
    """
    row_width = int(np.diff(mdp.row_offsets).max())
    if row_width * mdp.action_mask.size > MAX_PADDING_FACTOR * mdp.n_outcomes:
        row_width = 0
    row_offsets = np.arange(len(mdp.row_offsets)) * row_width if row_width else mdp.row_offsets
    indices = np.arange(mdp.n_outcomes) + (row_offsets - mdp.row_offsets)[mdp.rows]
    start_states, start_row = np.flatnonzero(mdp.start), slice(row_offsets[-1], None)

    outcomes = np.zeros(row_offsets[-1] + len(start_states), OUTCOME_DTYPE)
    hidden_states, probabilities = outcomes["hidden_state"], np.zeros(len(outcomes))
    hidden_states[indices], hidden_states[start_row] = mdp.next_state, start_states
    probabilities[indices], probabilities[start_row] = mdp.probability, mdp.start[start_states]
    outcomes["state"] = hidden_states if mdp.observed is None else mdp.observed[hidden_states]
    outcomes["reward"][indices], outcomes["episode_status"][indices] = mdp.reward, mdp.terminated
    row_offsets = np.append(row_offsets, len(outcomes)).astype(np.uint32)
    build_alias_table(outcomes, row_offsets, probabilities)
    return row_offsets, row_width, outcomes, bool(np.ptp(mdp.probability) < 1e-9)
