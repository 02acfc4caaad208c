"""n-step updates: the target is the discounted sum of the next n rewards plus γⁿ times the estimate
after them. At the end of an episode, the pending steps use the rewards that remain."""

from typing import Any, NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.loop import STEP_DTYPE, Step
from service.algorithms.learning.q_table import QTable
from service.core.arrays import Array


@compile_methods
class NStepWindow(NamedTuple):
    n: int
    ring_buffer: Array
    """The latest steps of the episode. Its length is a power of two greater than `n`."""

    def get_entry(self, time_step: int) -> Any:
        return self.ring_buffer[np.uint32(time_step & (len(self.ring_buffer) - 1))]

    def apply_n_step_returns(
        self, table: QTable, step: Step, action: int, bootstrap_value: float
    ) -> int:
        """Add `step`, update each entry whose return is now complete, and return their number.

        Args:
            table: The table to update.
            step: The transition.
            action: The column of `table` that `step` visited.
            bootstrap_value: The estimated value of `step.next_state`, or 0 if it is terminal.
        """
        length = step.episode_length
        latest = self.get_entry(length - 1)
        latest["state"], latest["action"], latest["reward"] = step.state, action, step.reward

        start, stop = max(length - self.n, 0), length if step.done else length - self.n + 1
        for time_step in range(start, stop):
            n_step_return = bootstrap_value
            for reward_step in range(length - 1, time_step - 1, -1):
                n_step_return = self.get_entry(reward_step)["reward"] + step.gamma * n_step_return
            state, column = self.get_entry(time_step)["state"], self.get_entry(time_step)["action"]
            step_size = step.step_size_rule.get_step_size(table.record_visit(state, column))
            table.apply_update(state, column, n_step_return, step_size)
        return max(stop - start, 0)


def create_n_step_window(n: int) -> NStepWindow:
    """Return an empty window for returns of `n` rewards, where `n` is at least 1."""
    return NStepWindow(n, np.empty(1 << n.bit_length(), STEP_DTYPE))
