"""The rules for counting returns, shared by Monte Carlo prediction and control."""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.core.arrays import Array, IntArray


class ReturnOptions(NamedTuple):
    """Which visits of an episode contribute a return, and how a truncated episode is completed."""

    first_visit_only: bool = False
    truncation_penalty: float | None = None
    """The reward of an extra, terminal step after truncation. None bootstraps instead."""


@compile_methods
class ReturnRule(NamedTuple):
    """`ReturnOptions` in the types that kernels take, with a scratch array."""

    first_visits: IntArray
    """Shape (n_states, n_actions) to track state-action pairs, or (n_states, 1) to track states."""
    first_visit_only: bool
    has_penalty: bool
    truncation_penalty: float

    def find_first_visits(self, step_buffer: Array, start: int, stop: int) -> None:
        """Store in `first_visits` the index of each first visit in `step_buffer[start:stop]`."""
        by_action = self.first_visits.shape[1] > 1
        for index in range(stop - 1, start - 1, -1):
            entry = step_buffer[np.uint32(index)]
            self.first_visits[entry["state"], np.uint32(entry["action"] * by_action)] = index


def create_return_rule(options: ReturnOptions, table_shape: tuple[int, ...]) -> ReturnRule:
    """Return the rule for `options`. `table_shape` is (n_states, n_actions) or (n_states, 1)."""
    return ReturnRule(
        first_visits=np.zeros(table_shape, np.int64),
        first_visit_only=options.first_visit_only,
        has_penalty=options.truncation_penalty is not None,
        truncation_penalty=float(options.truncation_penalty or 0),
    )
