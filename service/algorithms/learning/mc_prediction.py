"""Monte Carlo prediction: V(s) is the mean of the returns G = r + γ G′ that followed s.

Sutton and Barto, sections 5.1 and 5.5.
"""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_kernel, compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.fixed_policy import create_fixed_policy
from service.algorithms.learning.importance import Importance, OnPolicy
from service.algorithms.learning.loop import STEP_DTYPE, Step
from service.algorithms.learning.return_statistics import ReturnStatistics
from service.algorithms.learning.schedule import ZERO_SCHEDULE, CompiledSchedule, StepSizeRule
from service.core.arrays import NO_INDEX, Array, FloatArray, IntArray
from service.core.episodes import Episodes


@compile_methods
class MonteCarloPrediction(NamedTuple):
    statistics: ReturnStatistics
    importance: Importance

    def update(self, step: Step) -> tuple[int, int]:
        if not step.done:
            return NO_INDEX, 0
        self.statistics.add_episode(
            step.step_buffer,
            step.buffered_count - step.episode_length,
            step.buffered_count,
            NO_INDEX if step.terminated else step.next_state,
            0.0 if step.terminated else self.statistics.get_state_value(step.next_state),
            self.importance,
            step.gamma,
            step.step_size_rule,
        )
        return NO_INDEX, step.episode_length


def train_mc_prediction(
    trainer: Trainer, statistics: ReturnStatistics, policy: FloatArray, importance: Importance
) -> None:
    """Add the returns of sampled episodes to `statistics`.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        statistics: The statistics to add to, modified in place.
        policy: The behavior policy's action probabilities, of shape (n_states, n_actions).
        importance: Converts returns under `policy` to returns under the policy to evaluate.
    """
    actor = create_fixed_policy(policy, trainer.config.seed)
    trainer.train(actor, MonteCarloPrediction(statistics, importance), lambda: statistics)


def add_fixed_episodes(
    statistics: ReturnStatistics,
    episodes: Episodes,
    final_values: FloatArray,
    gamma: float,
    alpha: CompiledSchedule = ZERO_SCHEDULE,
    halves_after: float = 0.0,
) -> None:
    """Add the returns of `episodes`, in order, to `statistics`.

    Args:
        statistics: The statistics to add to, modified in place.
        episodes: The episodes.
        final_values: The value that completes each episode's returns, with shape (n_episodes,):
            0 after termination, and NaN to skip the episode.
        gamma: The discount factor.
        alpha: The step size by episode. Unused for the sample average.
        halves_after: As in `StepSizeRule`. Unused for the sample average.
    """
    step_buffer = np.empty(len(episodes.states), STEP_DTYPE)
    step_buffer["state"], step_buffer["reward"] = episodes.states, episodes.rewards
    _add_episodes(
        statistics,
        step_buffer,
        episodes.bounds,
        final_values,
        np.where(episodes.truncated, episodes.final_states, NO_INDEX).astype(np.int64),
        OnPolicy(),
        float(gamma),
        alpha,
        float(halves_after),
    )


@compile_kernel
def _add_episodes(
    statistics: ReturnStatistics,
    step_buffer: Array,
    offsets: IntArray,
    final_values: FloatArray,
    truncation_states: IntArray,
    importance: Importance,
    gamma: float,
    alpha: CompiledSchedule,
    halves_after: float,
) -> None:
    base_alpha = alpha.start
    for episode in range(len(final_values)):
        if not np.isnan(final_values[episode]):
            statistics.add_episode(
                step_buffer,
                offsets[episode],
                offsets[episode + 1],
                truncation_states[episode],
                final_values[episode],
                importance,
                gamma,
                StepSizeRule(base_alpha, halves_after),
            )
        base_alpha = alpha.advance_episode(base_alpha)
