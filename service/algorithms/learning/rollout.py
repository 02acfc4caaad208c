"""Runs a deterministic policy without learning."""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.core.arrays import NO_INDEX, FloatArray, IntArray


@compile_methods
class Rollout(NamedTuple):
    """An actor that follows `actions`, and a learner that updates nothing."""

    actions: IntArray

    def select_action(self, state: int, exploration: float) -> int:
        return self.actions[state]  # type: ignore[no-any-return]

    def update(self, step: Step) -> tuple[int, int]:
        return NO_INDEX, 0


def roll_out_policy(trainer: Trainer, policy: FloatArray) -> None:
    """Pass episodes of `policy`, shape (n_states,), to `trainer`. NaN selects action 0."""
    rollout = Rollout(np.nan_to_num(policy).astype(np.int64))
    trainer.train(rollout, rollout)
