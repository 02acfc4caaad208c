"""SARSA: the target for Q(s, a) is r + γ Q(s′, a′), where a′ is the action taken next.

Sutton and Barto, section 6.4. With eligibility traces it is SARSA(λ), section 12.7.
"""

from typing import NamedTuple

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control
from service.algorithms.learning.traces import NO_TRACES, TraceOptions, Traces, create_traces


@compile_methods
class Sarsa(NamedTuple):
    table: QTable

    def update(self, step: Step) -> tuple[int, int]:
        next_action, next_q = self.table.select_next_action(step)
        self.table.apply_td_update(step, next_q)
        return next_action, 1


@compile_methods
class SarsaLambda(NamedTuple):
    table: QTable
    traces: Traces

    def update(self, step: Step) -> tuple[int, int]:
        next_action, next_q = self.table.select_next_action(step)
        return next_action, self.traces.apply_td_error(self.table, step, step.action, next_q, True)


def train_sarsa(
    trainer: Trainer, initial: Estimates, traces: TraceOptions = NO_TRACES
) -> Estimates:
    """Return the action values learned by SARSA.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
        traces: The eligibility traces.
    """
    table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    if traces.decay:
        return train_control(
            trainer, table, SarsaLambda(table, create_traces(table, traces, trainer.config))
        )
    return train_control(trainer, table, Sarsa(table))
