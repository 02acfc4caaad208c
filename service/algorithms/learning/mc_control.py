"""On-policy Monte Carlo control: after each episode, the target for Q(s, a) is the return G that
followed. With the step size 1 / (1 + visit count), Q is the sample average of those returns.

Sutton and Barto, section 5.4.
"""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control
from service.algorithms.learning.returns import ReturnOptions, ReturnRule, create_return_rule
from service.core.arrays import NO_INDEX


@compile_methods
class MonteCarloControl(NamedTuple):
    table: QTable
    rule: ReturnRule

    def update(self, step: Step) -> tuple[int, int]:
        if not step.done:
            return NO_INDEX, 0
        final_action = NO_INDEX
        discounted_return = 0.0 if step.terminated else self.rule.truncation_penalty
        if not self.rule.has_penalty:
            final_action, discounted_return = self.table.select_next_action(step)
        start = step.buffered_count - step.episode_length
        if self.rule.first_visit_only:
            self.rule.find_first_visits(step.step_buffer, start, step.buffered_count)
        for index in range(step.buffered_count - 1, start - 1, -1):
            entry = step.step_buffer[np.uint32(index)]
            state, action = entry["state"], entry["action"]
            discounted_return = entry["reward"] + step.gamma * discounted_return
            if not self.rule.first_visit_only or self.rule.first_visits[state, action] == index:
                visit_count = self.table.record_visit(state, action)
                # The first return replaces the initial value, whatever alpha is.
                step_size = step.step_size_rule.get_step_size(visit_count) if visit_count else 1.0
                self.table.apply_update(state, action, discounted_return, step_size)
        return final_action, step.episode_length


def train_mc_control(trainer: Trainer, initial: Estimates, options: ReturnOptions) -> Estimates:
    """Return the action values learned by on-policy Monte Carlo control.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
        options: First-visit or every-visit, and the treatment of truncated episodes.
    """
    table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    return train_control(
        trainer, table, MonteCarloControl(table, create_return_rule(options, table.entries.shape))
    )
