"""n-step SARSA: the target for Q(s, a) is the discounted sum of the next n rewards plus
γⁿ Q(sₙ, aₙ).

Sutton and Barto, section 7.2.
"""

from typing import NamedTuple

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.algorithms.learning.n_step import NStepWindow, create_n_step_window
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control


@compile_methods
class NStepSarsa(NamedTuple):
    table: QTable
    window: NStepWindow

    def update(self, step: Step) -> tuple[int, int]:
        next_action, next_q = self.table.select_next_action(step)
        return next_action, self.window.apply_n_step_returns(self.table, step, step.action, next_q)


def train_n_step_sarsa(trainer: Trainer, initial: Estimates, n: int) -> Estimates:
    """Return the action values learned by n-step SARSA.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
        n: The number of rewards before bootstrapping, at least 1.
    """
    table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    return train_control(trainer, table, NStepSarsa(table, create_n_step_window(n)))
