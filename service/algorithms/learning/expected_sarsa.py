"""Expected SARSA: the target for Q(s, a) is r + γ Σ π(a′ | s′) Q(s′, a′), for behavior policy π.

Sutton and Barto, section 6.6.
"""

from typing import NamedTuple

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control
from service.core.arrays import NO_INDEX


@compile_methods
class ExpectedSarsa(NamedTuple):
    table: QTable

    def update(self, step: Step) -> tuple[int, int]:
        expected_q = self.table.compute_expected_q(step.next_state, step.exploration)
        self.table.apply_td_update(step, expected_q)
        return NO_INDEX, 1


def train_expected_sarsa(trainer: Trainer, initial: Estimates) -> Estimates:
    """Return the action values learned by Expected SARSA.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
    """
    table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    return train_control(trainer, table, ExpectedSarsa(table))
