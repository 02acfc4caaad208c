"""Runs the episode loop in short chunks, so that callers can record, report progress and cancel."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from service.algorithms.learning.exploring_starts import ExploringStarts, create_exploring_starts
from service.algorithms.learning.loop import (
    LOOP_STATE_DTYPE,
    STEP_DTYPE,
    SUMMARY_DTYPE,
    Actor,
    Learner,
    LoopConfig,
    run_episodes,
)
from service.algorithms.learning.sampler import EnvSampler, SimulatorAdapter, open_sampler
from service.algorithms.learning.schedule import ZERO_SCHEDULE, CompiledSchedule
from service.core.arrays import Array, BoolArray, IntArray
from service.core.episodes import EpisodeBatch, Episodes
from service.core.problem import Problem
from service.core.progress import Progress

TARGET_CHUNK_SECONDS = 0.02
MAX_CHUNK_SIZE = 2**19
"""In steps plus table updates."""
INITIAL_CHUNK_WORK = 2**22
"""The size of the first chunk on a transition table, times the number of actions."""
INITIAL_SIMULATOR_CHUNK_SIZE = 64
MAX_CHUNK_GROWTH = 4
UNLIMITED = 2**62


class Strategy(IntEnum):
    """How a control algorithm explores."""

    EPSILON_GREEDY = 0
    SOFTMAX = 1
    UCB = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingConfig:
    """The parameters that all learners share.

    Training stops at `max_episodes` or `max_steps`, whichever comes first. Progress is measured in
    episodes if `max_episodes` is set, otherwise in steps.
    """

    gamma: float
    step_limit: int | IntArray
    """The length at which episodes are truncated: one value, or an array with one per episode."""
    max_episodes: int | None = None
    max_steps: int = UNLIMITED
    alpha: CompiledSchedule = ZERO_SCHEDULE
    halves_after: float = 0.0
    """If nonzero, the n of the harmonic step size n / (n + visit count), which replaces `alpha`."""
    exploration: CompiledSchedule = ZERO_SCHEDULE
    """The parameter of `strategy`: epsilon, the temperature or the scale of the UCB bonus."""
    strategy: Strategy = Strategy.EPSILON_GREEDY
    exploring_starts: CompiledSchedule = ZERO_SCHEDULE
    """The fraction of episodes that start at a uniformly sampled pair. It requires an MDP. Such
    episodes count toward the budget, but are not passed to `Trainer.on_episodes`."""
    exploring_step_limit: int = UNLIMITED
    """The length at which those episodes are truncated, if it is below `step_limit`."""
    exploring_start_mask: BoolArray | None = None
    """The pairs that they start at, with shape (n_states, n_actions). Default: the legal ones."""
    seed: int = 0
    max_buffered_steps: int = UNLIMITED
    """Of a longer episode, only the final steps are retained. Monte Carlo learners read whole
    episodes, so for them no episode may be longer."""

    @property
    def budget(self) -> int:
        """`max_episodes` if it is set, otherwise `max_steps`."""
        return self.max_steps if self.max_episodes is None else self.max_episodes

    @property
    def max_episode_length(self) -> int:
        limit = self.step_limit
        return limit if isinstance(limit, int) else int(limit.max())


class LoopBuffers:
    """Scratch arrays for the episode loop, usable by one run at a time.

    Reuse an instance across runs: page faults on new memory cost a small job more than training.
    """

    def __init__(self, max_chunk_size: int = MAX_CHUNK_SIZE) -> None:
        self.max_chunk_size = max_chunk_size
        self.summaries = np.empty(max_chunk_size, SUMMARY_DTYPE)
        self._step_buffer = np.empty(2 * max_chunk_size, STEP_DTYPE)

    def get_step_buffer(self, carried_step_count: int) -> Array:
        """Return a buffer for one chunk plus `carried_step_count` steps of an unfinished episode.

        An oversized buffer is allocated for the caller and is not retained.
        """
        capacity = carried_step_count + self.max_chunk_size
        if capacity <= len(self._step_buffer):
            return self._step_buffer
        return np.empty(capacity, STEP_DTYPE)


@dataclass(frozen=True, eq=False)
class TrainingState:
    """Everything that training modifies. All of it is held in the arrays of these fields, except
    the internal state of a Python simulator."""

    sampler: EnvSampler
    starts: ExploringStarts
    actor: Actor
    learner: Learner
    loop_states: Array
    """`LOOP_STATE_DTYPE` array of shape (1,)."""
    step_buffer: Array
    """Between chunks, its first `buffered_count` entries are the unfinished episode."""


@dataclass(frozen=True, eq=False)
class Trainer:
    """Runs an update rule on `problem`. Chunk boundaries and snapshots do not affect the result."""

    problem: Problem
    config: TrainingConfig
    on_episodes: Callable[[EpisodeBatch], None] = lambda batch: None
    """Receives the episodes that ended in a chunk. The next chunk overwrites their arrays."""
    on_progress: Callable[[Progress], None] = lambda progress: None
    """Called after every chunk. It may raise to stop training."""
    buffers: LoopBuffers = field(default_factory=LoopBuffers)
    snapshot_count: int = 0
    on_snapshot: Callable[[Any], None] = lambda estimates: None
    """Receives the estimates after each of `snapshot_count` equal parts of the budget."""
    on_start: Callable[[TrainingState, Callable[[], Any]], int] = lambda state, get_estimates: 0
    """Called before the first chunk. It may overwrite the state with a saved one, and returns the
    number of snapshots that preceded that."""

    def train(
        self, actor: Actor, learner: Learner, get_estimates: Callable[[], Any] = lambda: None
    ) -> None:
        """Sample episodes with `actor` and update `learner` until the budget is exhausted.

        `get_estimates` returns the argument of `on_snapshot`, and must not modify `learner`.
        """
        config = self.config
        loop_states = np.zeros(1, LOOP_STATE_DTYPE)
        loop_states["base_alpha"] = config.alpha.start
        loop_states["base_exploration"] = config.exploration.start
        loop_states["base_exploring_starts"] = config.exploring_starts.start
        start_mask = config.exploring_start_mask
        starts = create_exploring_starts(
            config.exploring_starts,
            config.exploring_step_limit,
            self.problem.action_mask if start_mask is None else start_mask,
            config.seed,
        )
        step_buffer = self.buffers.get_step_buffer(
            min(config.max_buffered_steps, config.max_episode_length)
        )
        with open_sampler(self.problem, config.seed) as (sampler, simulator):
            state = TrainingState(sampler, starts, actor, learner, loop_states, step_buffer)
            taken_count = self.on_start(state, get_estimates)
            for position in divide_budget(config.budget, self.snapshot_count or 1)[taken_count:]:
                self._run_until(state, simulator, position)
                if self.snapshot_count:
                    self.on_snapshot(get_estimates())

    def _run_until(
        self, state: TrainingState, simulator: SimulatorAdapter | None, position: int
    ) -> None:
        """Run chunks until `position`, in the unit of `config.budget`, is reached."""
        loop_config, loop_state = _build_loop_config(self.config, position), state.loop_states[0]
        summaries = self.buffers.summaries
        # The cost of a step can grow with the number of actions.
        chunk_size = (
            INITIAL_SIMULATOR_CHUNK_SIZE
            if simulator
            else 1 + INITIAL_CHUNK_WORK // state.sampler.n_actions
        )
        while (
            loop_state["episode_count"] < loop_config.pause_episode
            and loop_state["step_count"] < loop_config.pause_step
        ):
            chunk_size = min(chunk_size, self.buffers.max_chunk_size)
            start_time = time.perf_counter()
            summary_count = run_episodes(
                state.sampler,
                state.starts,
                state.actor,
                state.learner,
                loop_config,
                state.loop_states,
                state.step_buffer,
                summaries,
                chunk_size,
            )
            growth = TARGET_CHUNK_SECONDS / max(time.perf_counter() - start_time, 1e-6)
            chunk_size = int(chunk_size * min(growth, MAX_CHUNK_GROWTH)) + 1
            if simulator:
                simulator.raise_if_failed()
            self._flush_episodes(loop_state, state.step_buffer, summaries[:summary_count])
            self._report_progress(loop_state)

    def _flush_episodes(self, loop_state: np.void, step_buffer: Array, summaries: Array) -> None:
        """Pass finished episodes to `on_episodes`, leaving the unfinished one in `step_buffer`."""
        buffered_count = int(loop_state["buffered_count"])
        if len(summaries):
            finished_count = buffered_count - int(loop_state["episode_length"])
            # The first episode has lost its initial steps if it exceeded `max_buffered_steps`.
            lengths = summaries["length"].copy()
            buffered_lengths = lengths.copy()
            buffered_lengths[0] = finished_count - buffered_lengths[1:].sum()
            episodes = Episodes(
                buffered_lengths,
                summaries["truncated"],
                summaries["final_state"],
                summaries["final_action"],
                step_buffer["state"][:finished_count].view(np.int32),
                step_buffer["action"][:finished_count].view(np.int32),
                step_buffer["reward"][:finished_count],
            )
            self.on_episodes(EpisodeBatch(lengths, summaries["total_reward"], episodes))
            unfinished_steps = step_buffer[finished_count:buffered_count]
            step_buffer[: len(unfinished_steps)] = unfinished_steps
            loop_state["buffered_count"] = len(unfinished_steps)
        if loop_state["episode_length"] > self.config.max_buffered_steps:
            loop_state["buffered_count"] = 0

    def _report_progress(self, loop_state: np.void) -> None:
        episode_count, step_count = int(loop_state["episode_count"]), int(loop_state["step_count"])
        if self.config.max_episodes is None:
            fraction = step_count / self.config.max_steps
        else:
            fraction = episode_count / self.config.max_episodes
        self.on_progress(
            Progress(episode_count, step_count, fraction, int(loop_state["update_count"]))
        )


def divide_budget(budget: int, part_count: int) -> list[int]:
    """Return the end of each of `part_count` equal parts of `budget`, rounded up."""
    return [-(-budget * part // part_count) for part in range(1, part_count + 1)]


def _build_loop_config(config: TrainingConfig, pause_position: int) -> LoopConfig:
    """Convert `config` to the kernel's exact types, pausing at `pause_position` of its budget."""
    is_step_budget = config.max_episodes is None
    return LoopConfig(
        pause_episode=UNLIMITED if is_step_budget else pause_position,
        pause_step=pause_position if is_step_budget else config.max_steps,
        max_steps=config.max_steps,
        step_limits=np.array(config.step_limit, np.int64, ndmin=1),
        gamma=float(config.gamma),
        alpha=config.alpha,
        halves_after=float(config.halves_after),
        exploration=config.exploration,
    )
