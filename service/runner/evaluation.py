"""`result.evaluation`: the greedy policy's total reward over fresh episodes of a simulator."""

import time
from contextlib import suppress

import numpy as np

from service.algorithms.learning.driver import Trainer, TrainingConfig
from service.algorithms.learning.rollout import roll_out_policy
from service.core.arrays import FloatArray, Json
from service.core.progress import Progress
from service.results.intervals import compute_intervals
from service.runner.context import RunContext
from service.runner.training import get_process_buffers

EPISODE_COUNT = 100
MIN_TIMEOUT_SECONDS = 5.0


class _EvaluationTimeoutError(Exception):
    """Stops the episode loop."""


def evaluate_greedy_policy(
    context: RunContext, policy: FloatArray, training_seconds: float
) -> Json:
    """Return the 95% interval of the mean undiscounted total reward of `policy`.

    Args:
        context: The job's context. Its progress and recorded episodes are unaffected.
        policy: The action of each state, with shape (n_states,).
        training_seconds: The timeout, if above `MIN_TIMEOUT_SECONDS`. A slow simulator or a high
            step limit then gives fewer than `EPISODE_COUNT` episodes.

    Returns:
        "mean", "low" and "high", or None if fewer than two episodes ended before the timeout.
    """
    deadline = time.monotonic() + max(training_seconds, MIN_TIMEOUT_SECONDS)
    total_rewards: list[float] = []

    def check_deadline(progress: Progress) -> None:
        context.check_cancelled()
        if time.monotonic() > deadline:
            raise _EvaluationTimeoutError

    config = TrainingConfig(
        gamma=1.0,
        step_limit=context.step_limit,
        max_episodes=EPISODE_COUNT,
        # Hashing makes the episodes independent of those in training.
        seed=int(np.random.SeedSequence(context.seed).generate_state(1)[0]),
        max_buffered_steps=0,
    )
    trainer = Trainer(
        context.problem,
        config,
        on_episodes=lambda batch: total_rewards.extend(batch.total_rewards.tolist()),
        on_progress=check_deadline,
        buffers=get_process_buffers(),
    )
    with suppress(_EvaluationTimeoutError):
        roll_out_policy(trainer, policy)
    if len(total_rewards) < 2:
        return None
    mean, low, high = map(float, compute_intervals(np.array(total_rewards)))
    return {"mean": mean, "low": low, "high": high}
