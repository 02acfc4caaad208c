"""Double Q-learning: each step updates one of two tables, A, selected at random. The target for
A(s, a) is r + γ B(s′, argmax A(s′, ·)). Action selection and the result use the mean of A and B.

Sutton and Barto, section 6.7.
"""

from typing import NamedTuple

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.kernels.rng import (
    LEARNER_STREAM,
    create_rng_state,
    next_uint64,
    to_bounded_int,
)
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.loop import Step
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control
from service.core.arrays import NO_INDEX, Array


@compile_methods
class DoubleQLearning(NamedTuple):
    mean_table: QTable
    q_tables: QTable
    """Both tables, interleaved: state s of table i is row 2s + i."""
    rng_state: Array

    def update(self, step: Step) -> tuple[int, int]:
        q_tables = self.q_tables
        table_index = to_bounded_int(next_uint64(self.rng_state), 2)
        td_target = step.reward
        if not step.terminated:
            next_row = 2 * step.next_state
            greedy_action = q_tables.select_greedy_action(next_row + table_index)
            td_target += step.gamma * q_tables.get_q(next_row + 1 - table_index, greedy_action)
        row, action = 2 * step.state, step.action
        visit_count = q_tables.record_visit(row + table_index, action)
        step_size = step.step_size_rule.get_step_size(visit_count)
        q_tables.apply_update(row + table_index, action, td_target, step_size)
        self.mean_table.record_visit(step.state, action)
        mean_q = (q_tables.get_q(row, action) + q_tables.get_q(row + 1, action)) / 2
        self.mean_table.set_q(step.state, action, mean_q)
        return NO_INDEX, 1


def train_double_q_learning(trainer: Trainer, initial: Estimates) -> Estimates:
    """Return the mean of the two tables learned by Double Q-learning, with their total visits.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
            Each table starts with these values and half of the visits.
    """
    mean_table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    q_tables = mean_table._replace(
        entries=mean_table.entries.repeat(2, axis=0), argmax_cache=mean_table.argmax_cache.repeat(2)
    )
    # Floor division preserves the ILLEGAL marker, -1.
    q_tables.entries["visit_count"] //= 2
    rng_state = create_rng_state(trainer.config.seed, LEARNER_STREAM)
    return train_control(trainer, mean_table, DoubleQLearning(mean_table, q_tables, rng_state))
