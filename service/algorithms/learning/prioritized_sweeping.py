"""Prioritized sweeping: planning updates in the order of the size of their Bellman errors.

Sutton and Barto, section 8.4. The target of a pair is the expectation of r + γ max Q(s′, ·) under
the learned model, so it is also correct in stochastic environments. Targets are maintained
incrementally, at one addition per predecessor when a state's value changes.
"""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.learning.driver import Trainer
from service.algorithms.learning.learned_model import (
    OUTCOME_COUNT,
    LearnedModel,
    create_learned_model,
)
from service.algorithms.learning.loop import Step
from service.algorithms.learning.priority_queue import PriorityQueue, create_priority_queue
from service.algorithms.learning.q_table import Estimates, QTable, create_q_table, train_control
from service.core.arrays import NO_INDEX, Array, FloatArray, IntArray

PREDECESSOR_DTYPE = np.dtype([("pair_index", np.int32), ("next_node", np.int32)])
"""For a model outcome: its pair, and the next outcome that has the same next state."""
MIN_RELATIVE_PRIORITY = 1e-9
"""A pair is queued only if its error exceeds this fraction of its target's magnitude."""


@compile_methods
class PrioritizedSweeping(NamedTuple):
    table: QTable
    model: LearnedModel
    planning_steps: int
    queue: PriorityQueue
    """Its items are indices into `model.pairs`."""
    targets: FloatArray
    """Parallel to `model.pairs`."""
    predecessors: Array
    """Parallel to `model.outcomes`."""
    predecessor_heads: IntArray
    """Per state: the first node in the list of outcomes that lead to it, or `NO_INDEX`."""

    def update(self, step: Step) -> tuple[int, int]:
        new_node = self.model.sizes[OUTCOME_COUNT]
        if not self.model.record_transition(step):
            return NO_INDEX, 0
        pair_index = self.model.pair_indices[step.state, step.action]
        if self.model.sizes[OUTCOME_COUNT] > new_node and not step.terminated:
            self.predecessors[new_node]["pair_index"] = pair_index
            self.predecessors[new_node]["next_node"] = self.predecessor_heads[step.next_state]
            self.predecessor_heads[step.next_state] = new_node
        td_target = step.compute_td_target(self.table.get_max_q(step.next_state))
        count = self.model.pairs[pair_index]["count"]
        self.targets[pair_index] += (td_target - self.targets[pair_index]) / count
        self.table.record_visit(step.state, step.action)

        update_count = 0
        while True:
            self.update_pair(pair_index, step)
            update_count += 1
            if update_count > self.planning_steps or self.queue.length[0] == 0:
                return NO_INDEX, update_count
            pair_index = self.queue.pop_item()

    def update_pair(self, pair_index: int, step: Step) -> None:
        """Move a pair's Q-value toward its target, and queue the predecessors of its state."""
        pair, table = self.model.pairs[pair_index], self.table
        state, old_value = pair["state"], table.get_max_q(pair["state"])
        visit_count = table.entries[state, pair["action"]]["visit_count"] - 1
        step_size = step.step_size_rule.get_step_size(visit_count)
        table.apply_update(state, pair["action"], self.targets[pair_index], step_size)
        change = step.gamma * (table.get_max_q(state) - old_value)
        node = self.predecessor_heads[state] if change else NO_INDEX
        while node != NO_INDEX:
            index = self.predecessors[node]["pair_index"]
            source = self.model.pairs[index]
            self.targets[index] += change * self.model.outcomes[node]["count"] / source["count"]
            priority = abs(self.targets[index] - table.get_q(source["state"], source["action"]))
            if priority > MIN_RELATIVE_PRIORITY * abs(self.targets[index]):
                self.queue.push_item(index, priority)
            node = self.predecessors[node]["next_node"]


def train_prioritized_sweeping(
    trainer: Trainer, initial: Estimates, planning_steps: int, max_outcomes: int
) -> Estimates:
    """Return the action values learned by prioritized sweeping.

    Args:
        trainer: The problem, budget and shared hyperparameters.
        initial: Q-values and visit counts to start from, each of shape (n_states, n_actions).
        planning_steps: The maximum number of queued pairs to update after each real step.
        max_outcomes: As in `create_learned_model`.
    """
    table = create_q_table(initial, trainer.problem.action_mask, trainer.config)
    model = create_learned_model(trainer.problem, max_outcomes)
    learner = PrioritizedSweeping(
        table,
        model,
        planning_steps,
        queue=create_priority_queue(len(model.pairs)),
        targets=np.zeros(len(model.pairs)),
        predecessors=np.zeros(len(model.outcomes), PREDECESSOR_DTYPE),
        predecessor_heads=np.full(len(table.entries), NO_INDEX, np.int64),
    )
    return train_control(trainer, table, learner)
