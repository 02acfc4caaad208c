"""Dyna-Q: a Q-learning update for each real step, then more for steps sampled from a learned model.

Sutton and Barto, section 8.2. Their model stores only the last outcome of each state-action pair.
This one stores every outcome with its frequency, so it is also correct in stochastic environments.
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
from service.algorithms.learning.learned_model import PAIR_COUNT, LearnedModel, create_learned_model
from service.algorithms.learning.loop import Step
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control
from service.core.arrays import NO_INDEX, Array


@compile_methods
class DynaQ(NamedTuple):
    table: QTable
    model: LearnedModel
    planning_steps: int
    rng_state: Array

    def update(self, step: Step) -> tuple[int, int]:
        self.table.apply_td_update(step, self.table.get_max_q(step.next_state))
        self.model.record_transition(step)
        for _ in range(self.planning_steps):
            self.run_planning_step(step)
        return NO_INDEX, 1 + self.planning_steps

    def run_planning_step(self, step: Step) -> None:
        """Update a uniformly sampled observed pair, with the gamma and step size of `step`."""
        table, model = self.table, self.model
        pair = model.pairs[to_bounded_int(next_uint64(self.rng_state), model.sizes[PAIR_COUNT])]
        outcome = model.sample_outcome(pair, self.rng_state)
        td_target = outcome["mean_reward"] + (
            0.0 if outcome["terminated"] else step.gamma * table.get_max_q(outcome["next_state"])
        )
        # Planning counts no visit: it uses the visit count of the pair's last real update.
        visit_count = table.entries[pair["state"], pair["action"]]["visit_count"] - 1
        step_size = step.step_size_rule.get_step_size(visit_count)
        table.apply_update(pair["state"], pair["action"], td_target, step_size)


def train_dyna_q(
    trainer: Trainer, initial: Estimates, planning_steps: int, max_outcomes: int
) -> Estimates:
    """Return the action values learned by Dyna-Q.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
        planning_steps: The number of simulated updates after each real step.
        max_outcomes: As in `create_learned_model`.
    """
    table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    model = create_learned_model(trainer.problem, max_outcomes)
    rng_state = create_rng_state(trainer.config.seed, LEARNER_STREAM)
    return train_control(trainer, table, DynaQ(table, model, planning_steps, rng_state))
