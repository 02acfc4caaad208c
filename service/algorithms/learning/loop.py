"""The episode loop: the kernel that runs every learner, on MDPs and on simulators."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from service.algorithms.kernels.jit import compile_kernel, compile_methods
from service.algorithms.learning.exploring_starts import ExploringStarts
from service.algorithms.learning.sampler import RUNNING, TERMINATED, EnvSampler
from service.algorithms.learning.schedule import CompiledSchedule, StepSizeRule
from service.core.arrays import NO_INDEX, Array, IntArray

STEP_DTYPE = np.dtype([("state", np.uint32), ("action", np.uint32), ("reward", np.float64)])
SUMMARY_DTYPE = np.dtype(
    [
        ("total_reward", np.float64),
        ("length", np.int64),
        ("final_state", np.int32),
        ("final_action", np.int32),
        ("truncated", np.bool_),
    ],
    align=True,
)
LOOP_STATE_DTYPE = np.dtype(
    [
        ("hidden_state", np.uint32),
        ("state", np.uint32),
        ("next_action", np.int64),
        ("episode_length", np.int64),
        ("buffered_count", np.int64),
        ("episode_count", np.int64),
        ("step_count", np.int64),
        ("update_count", np.int64),
        ("total_reward", np.float64),
        ("base_alpha", np.float64),
        ("base_exploration", np.float64),
        ("base_exploring_starts", np.float64),
        ("real_start_credit", np.float64),
        ("is_exploring", np.int64),
    ]
)
"""The variables that let `run_episodes` resume exactly where it paused, even mid-episode."""


@compile_methods
class Step(NamedTuple):
    """One transition, with the hyperparameter values at that time step."""

    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    done: bool
    """Whether the episode terminated or was truncated."""
    gamma: float
    step_size_rule: StepSizeRule
    exploration: float
    step_buffer: Array
    """The episode up to and including this step is the last `episode_length` of the first
    `buffered_count` entries, provided that it fits in `TrainingConfig.max_buffered_steps`."""
    buffered_count: int
    episode_length: int

    def compute_td_target(self, bootstrap_value: float) -> float:
        """Return r + γ `bootstrap_value`, or r alone if the episode terminated."""
        return self.reward + (0.0 if self.terminated else self.gamma * bootstrap_value)


class Actor(Protocol):
    """A behavior policy."""

    def select_action(self, state: int, exploration: float) -> int:
        """Return the action for `state`. `exploration` is the strategy's parameter."""


class Learner(Protocol):
    """An update rule."""

    def update(self, step: Step) -> tuple[int, int]:
        """Learn from `step`.

        Returns:
            The next action if the rule had to select it, otherwise `NO_INDEX`; and the number of
            table entries updated.
        """


class LoopConfig(NamedTuple):
    """The parameters of `run_episodes`."""

    pause_episode: int
    pause_step: int
    """The kernel returns when the episode count or the step count reaches its pause value."""
    max_steps: int
    """The step count at which the current episode is truncated. At least `pause_step`."""
    step_limits: IntArray
    """The maximum episode length: shape (1,) for all episodes, or (max_episodes,)."""
    gamma: float
    alpha: CompiledSchedule
    halves_after: float
    exploration: CompiledSchedule


@compile_kernel
def run_episodes(
    sampler: EnvSampler,
    starts: ExploringStarts,
    actor: Actor,
    learner: Learner,
    config: LoopConfig,
    loop_states: Array,
    step_buffer: Array,
    summaries: Array,
    chunk_size: int,
) -> int:
    """Run one chunk of training, and return the number of summaries written.

    Args:
        sampler: The environment.
        starts: The exploring starts. Their episodes leave no summary and no buffered steps.
        actor: Selects each action that `learner` has not already selected.
        learner: Receives every step.
        config: The budget and hyperparameters. The chunk ends early at its pause values.
        loop_states: `LOOP_STATE_DTYPE` array of shape (1,), updated in place.
        step_buffer: `STEP_DTYPE` array that steps are appended to, with `chunk_size` free entries.
        summaries: `SUMMARY_DTYPE` array of at least `chunk_size` entries, filled from index 0.
        chunk_size: The number of steps plus table updates after which to pause.
    """
    saved = loop_states[0]
    hidden_state, state, next_action = saved["hidden_state"], saved["state"], saved["next_action"]
    episode_length, total_reward = saved["episode_length"], saved["total_reward"]
    buffered_count, step_count = saved["buffered_count"], saved["step_count"]
    summary_count = update_count = 0
    chunk_end = step_count + chunk_size
    # The inner loop has no test for a pause: it ends with the chunk, or at `max_steps`.
    if config.pause_step < config.max_steps:
        chunk_end = min(chunk_end, config.pause_step)

    while (
        step_count + update_count < chunk_end
        and step_count < config.pause_step
        and saved["episode_count"] < config.pause_episode
    ):
        if episode_length == 0:
            if len(starts.pairs):
                # Systematic sampling spaces the real starts evenly, beginning with one.
                base_share = saved["base_exploring_starts"]
                saved["base_exploring_starts"] = starts.share.advance_episode(base_share)
                saved["real_start_credit"] += 1 - starts.share.get_value(base_share, step_count)
                saved["is_exploring"] = saved["real_start_credit"] <= 0
                saved["real_start_credit"] -= not saved["is_exploring"]
            if saved["is_exploring"]:
                pair = starts.sample_start_pair()
                hidden_state, state, next_action = pair["state"], pair["state"], pair["action"]
            else:
                start = sampler.sample_transition(hidden_state, NO_INDEX)
                hidden_state, state, next_action = start["hidden_state"], start["state"], NO_INDEX
        step_limit = config.step_limits[min(saved["episode_count"], len(config.step_limits) - 1)]
        if saved["is_exploring"]:
            step_limit = min(step_limit, starts.step_limit)
        truncation_step = min(config.max_steps, step_count + step_limit - episode_length)
        base_alpha, base_exploration = saved["base_alpha"], saved["base_exploration"]

        done = terminated = False
        # To relieve register pressure, the inner loop derives its other counters from `step_count`.
        episode_start, buffer_offset = step_count - episode_length, buffered_count - step_count
        while not done and step_count + update_count < chunk_end:
            alpha = config.alpha.get_value(base_alpha, step_count)
            exploration = config.exploration.get_value(base_exploration, step_count)
            action: Any = np.uint32(
                actor.select_action(state, exploration) if next_action == NO_INDEX else next_action
            )
            outcome = sampler.sample_transition(hidden_state, action)
            hidden_state, next_state = outcome["hidden_state"], outcome["state"]
            reward = outcome["reward"]

            entry = step_buffer[np.uint64(step_count + buffer_offset)]
            entry["state"], entry["action"], entry["reward"] = state, action, reward
            step_count, total_reward = step_count + 1, total_reward + reward
            terminated = outcome["episode_status"] == TERMINATED
            done = outcome["episode_status"] != RUNNING or step_count == truncation_step

            next_action, new_update_count = learner.update(
                Step(
                    state,
                    action,
                    reward,
                    next_state,
                    terminated,
                    done,
                    config.gamma,
                    StepSizeRule(alpha, config.halves_after),
                    exploration,
                    step_buffer,
                    step_count + buffer_offset,
                    step_count - episode_start,
                )
            )
            state, update_count = next_state, update_count + new_update_count

        episode_length, buffered_count = step_count - episode_start, step_count + buffer_offset
        if done:
            if saved["is_exploring"]:
                buffered_count = max(buffered_count - episode_length, 0)
            else:
                summary = summaries[summary_count]
                summary["total_reward"], summary["length"] = total_reward, episode_length
                summary["final_state"], summary["final_action"] = state, next_action
                summary["truncated"] = not terminated
                summary_count += 1
            episode_length, total_reward = 0, 0.0
            saved["episode_count"] += 1
            saved["base_alpha"] = config.alpha.advance_episode(base_alpha)
            saved["base_exploration"] = config.exploration.advance_episode(base_exploration)

    saved["hidden_state"], saved["state"], saved["next_action"] = hidden_state, state, next_action
    saved["episode_length"], saved["total_reward"] = episode_length, total_reward
    saved["buffered_count"], saved["step_count"] = buffered_count, step_count
    saved["update_count"] += update_count
    return summary_count
