"""The model that Dyna-Q and prioritized sweeping learn from their transitions."""

from typing import Any, NamedTuple

import numpy as np

from service.algorithms.kernels.intrinsics import select_branchless
from service.algorithms.kernels.jit import compile_methods
from service.algorithms.kernels.rng import sample_uniform
from service.algorithms.learning.loop import Step
from service.core.arrays import NO_INDEX, Array, IntArray
from service.core.mdp import Mdp
from service.core.problem import Problem

PAIR_DTYPE = np.dtype(
    [("state", np.uint32), ("action", np.uint32), ("count", np.int64), ("head", np.int64)]
)
"""An observed state-action pair. `head` is the index of the first node in its list of outcomes."""
OUTCOME_NODE_DTYPE = np.dtype(
    [
        ("mean_reward", np.float64),
        ("count", np.int64),
        ("next_node", np.int32),
        ("next_state", np.uint32),
        ("terminated", np.bool_),
    ],
    align=True,
)
"""An observed outcome of a pair, as a node of a linked list. New outcomes are prepended."""
PAIR_COUNT, OUTCOME_COUNT = range(2)


@compile_methods
class LearnedModel(NamedTuple):
    """The empirical distribution of the outcomes of each observed state-action pair."""

    pairs: Array
    pair_indices: IntArray
    """Shape (n_states, n_actions): the index into `pairs`, or `NO_INDEX` if not yet observed."""
    outcomes: Array
    sizes: IntArray
    """The number of entries in use, indexed by `PAIR_COUNT` and `OUTCOME_COUNT`."""

    def record_transition(self, step: Step) -> bool:
        """Add `step` to the model and return True, unless `outcomes` is full."""
        if self.sizes[OUTCOME_COUNT] == len(self.outcomes):
            return False
        if self.pair_indices[step.state, step.action] == NO_INDEX:
            self.pair_indices[step.state, step.action] = self.sizes[PAIR_COUNT]
            self.sizes[PAIR_COUNT] += 1
        pair = self.pairs[self.pair_indices[step.state, step.action]]
        index = pair["head"] if pair["count"] else NO_INDEX
        while index != NO_INDEX and not (
            self.outcomes[index]["next_state"] == step.next_state
            and self.outcomes[index]["terminated"] == step.terminated
        ):
            index = self.outcomes[index]["next_node"]
        if index == NO_INDEX:
            index = self.sizes[OUTCOME_COUNT]
            self.sizes[OUTCOME_COUNT] += 1
            self.outcomes[index]["next_node"] = pair["head"] if pair["count"] else NO_INDEX
            pair["state"], pair["action"], pair["head"] = step.state, step.action, index
        outcome = self.outcomes[index]
        outcome["next_state"], outcome["terminated"] = step.next_state, step.terminated
        pair["count"] += 1
        outcome["count"] += 1
        outcome["mean_reward"] += (step.reward - outcome["mean_reward"]) / outcome["count"]
        return True

    def sample_outcome(self, pair: Any, rng_state: Array) -> Any:
        """Return an outcome of `pair`, an entry of `pairs`, in proportion to its count."""
        index = sampled_index = pair["head"]
        remaining_count = sample_uniform(rng_state) * pair["count"]
        # Traversing the whole list is faster than an early exit, whose branch is unpredictable.
        while index != NO_INDEX:
            outcome = self.outcomes[np.uint32(index)]
            sampled_index = select_branchless(remaining_count >= 0, index, sampled_index)
            remaining_count, index = remaining_count - outcome["count"], outcome["next_node"]
        return self.outcomes[np.uint32(sampled_index)]


def create_learned_model(problem: Problem, max_outcomes: int) -> LearnedModel:
    """Return an empty model of `problem`.

    Its capacity is the outcome count of an MDP, or `max_outcomes` for a simulator.
    """
    dynamics, space = problem.dynamics, problem.space
    capacity = dynamics.n_outcomes if isinstance(dynamics, Mdp) else max_outcomes
    return LearnedModel(
        pairs=np.zeros(space.n_pairs, PAIR_DTYPE),
        pair_indices=np.full((space.n_states, space.n_actions), NO_INDEX, np.int32),
        # The spare entry keeps a model that has observed every outcome from counting as full.
        outcomes=np.zeros(capacity + 1, OUTCOME_NODE_DTYPE),
        sizes=np.zeros(2, np.int64),
    )
