"""Q-learning: the target for Q(s, a) is r + γ max Q(s′, ·).

Sutton and Barto, section 6.5. With eligibility traces it is Watkins's Q(λ), section 12.10.
"""

from typing import NamedTuple

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control
from service.algorithms.learning.traces import NO_TRACES, TraceOptions, Traces, create_traces
from service.core.arrays import NO_INDEX


@compile_methods
class QLearning(NamedTuple):
    table: QTable

    def update(self, step: Step) -> tuple[int, int]:
        self.table.apply_td_update(step, self.table.get_max_q(step.next_state))
        return NO_INDEX, 1


@compile_methods
class QLambda(NamedTuple):
    table: QTable
    traces: Traces

    def update(self, step: Step) -> tuple[int, int]:
        next_action, next_q = self.table.select_next_action(step)
        max_q = self.table.get_max_q(step.next_state)
        is_greedy = next_q == max_q
        update_count = self.traces.apply_td_error(self.table, step, step.action, max_q, is_greedy)
        return next_action, update_count


def train_q_learning(
    trainer: Trainer, initial: Estimates, traces: TraceOptions = NO_TRACES
) -> Estimates:
    """Return the action values learned by Q-learning.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
        traces: The eligibility traces.
    """
    table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    if traces.decay:
        return train_control(
            trainer, table, QLambda(table, create_traces(table, traces, trainer.config))
        )
    return train_control(trainer, table, QLearning(table))
