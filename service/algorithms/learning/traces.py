"""Eligibility traces, stored sparsely as a list of the nonzero entries."""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import TrainingConfig
from service.algorithms.learning.loop import Step
from service.algorithms.learning.q_table import QTable
from service.core.arrays import Array, IntArray

TRACE_DTYPE = np.dtype([("state", np.uint32), ("action", np.uint32), ("weight", np.float64)])
"""`weight` is the trace, with each visit to (`state`, `action`) scaled by its step size."""
MIN_TRACE = 1e-9
"""Entries whose weight decays to this value or below are dropped."""


class TraceOptions(NamedTuple):
    decay: float = 0.0
    """λ. 0 gives one-step updates."""
    is_accumulating: bool = False
    """Whether a repeated visit adds to its trace. Otherwise it replaces the trace."""


NO_TRACES = TraceOptions()


@compile_methods
class Traces(NamedTuple):
    entries: Array
    entry_count: IntArray
    """Shape (1,), so that kernels can modify it."""
    options: TraceOptions

    def apply_td_error(
        self, table: QTable, step: Step, action: int, bootstrap_value: float, keep_traces: bool
    ) -> int:
        """Apply the TD error of `step` to every traced entry, and return the number updated.

        Args:
            table: The table to update.
            step: The transition.
            action: The column of `table` that `step` visited.
            bootstrap_value: The estimated value of `step.next_state`.
            keep_traces: If false, the traces are cleared afterward, as at the end of an episode.
        """
        td_error = step.compute_td_target(bootstrap_value) - table.get_q(step.state, action)
        decay = step.gamma * self.options.decay

        last_index = self.entry_count[0]
        appended = self.entries[last_index]
        appended["state"], appended["action"] = step.state, action
        appended["weight"] = step.step_size_rule.get_step_size(
            table.record_visit(step.state, action)
        )
        # The list is compacted in place. The appended entry replaces any other for the same pair.
        retained_count = 0
        for index in range(last_index + 1):
            source = self.entries[index]
            state, traced_action, weight = source["state"], source["action"], source["weight"]
            if index == last_index or state != step.state or traced_action != action:
                q = table.get_q(state, traced_action)
                table.set_q(state, traced_action, q + weight * td_error)
                destination = self.entries[retained_count]
                destination["state"], destination["action"] = state, traced_action
                destination["weight"] = weight * decay
                retained_count += weight * decay > MIN_TRACE
            elif self.options.is_accumulating:
                appended["weight"] += weight
        self.entry_count[0] = retained_count if keep_traces and not step.done else 0
        return last_index + 1  # type: ignore[no-any-return]


def create_traces(table: QTable, options: TraceOptions, config: TrainingConfig) -> Traces:
    """Return empty traces for `table`, with `options`, sized for episodes of `config`."""
    entries = np.empty(min(table.entries.size, config.max_episode_length) + 1, TRACE_DTYPE)
    return Traces(entries, np.zeros(1, np.int64), options._replace(decay=float(options.decay)))
