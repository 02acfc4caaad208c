"""A log's outcomes indexed by the state-action pairs that occur, so size follows the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from service.algorithms.offline.outcome_counts import OutcomeCounts
from service.algorithms.offline.truncation import index_pairs
from service.core.arrays import NO_INDEX, Array, FloatArray, IntArray, compute_offsets


@dataclass(frozen=True, eq=False)
class PairModel:
    """The maximum-likelihood model. Arrays have shape (n_pairs,), sorted by state and action."""

    counts: OutcomeCounts
    outcome_pairs: IntArray
    """The pair of each outcome of `counts`."""
    n_states: int
    n_actions: int
    states: IntArray
    actions: IntArray
    step_counts: FloatArray
    rewards: FloatArray
    transition_matrix: Any
    """A CSR array of shape (n_pairs, n_states), without the terminating outcomes."""

    @classmethod
    def from_counts(cls, counts: OutcomeCounts, n_states: int, n_actions: int) -> "PairModel":
        """Index `counts`, which must be the nonempty result of `select_usable_outcomes`."""
        outcomes = counts.outcomes
        pairs = index_pairs(outcomes)
        offsets = compute_offsets(np.bincount(pairs))
        step_counts = np.add.reduceat(outcomes.probability, offsets[:-1])
        probabilities = outcomes.probability / step_counts[pairs]
        transition_matrix = sparse.csr_array(
            (probabilities * ~outcomes.terminated, outcomes.next_state, offsets),
            shape=(len(step_counts), n_states),
        )
        return cls(
            counts,
            pairs,
            n_states,
            n_actions,
            states=outcomes.state[offsets[:-1]],
            actions=outcomes.action[offsets[:-1]],
            step_counts=step_counts,
            rewards=np.add.reduceat(probabilities * outcomes.reward, offsets[:-1]),
            transition_matrix=transition_matrix,
        )

    @cached_property
    def state_offsets(self) -> IntArray:
        """The pairs of state `s` are those from `state_offsets[s]` up to `state_offsets[s + 1]`."""
        return compute_offsets(np.bincount(self.states, minlength=self.n_states))

    @cached_property
    def state_counts(self) -> FloatArray:
        """The number of steps from each state, with shape (n_states,)."""
        return self.sum_by_state(self.step_counts)

    @cached_property
    def behavior_policy(self) -> FloatArray:
        """The frequency of each pair's action in its state."""
        return self.step_counts / self.state_counts[self.states]

    def sum_by_state(self, pair_values: Array) -> FloatArray:
        """Sum `pair_values` over the actions of each state, giving shape (n_states,)."""
        return np.asarray(np.bincount(self.states, pair_values, self.n_states), np.float64)

    def average_over_behavior(self, pair_values: FloatArray) -> FloatArray:
        """Return, for each pair, the mean of `pair_values` over the steps from its state."""
        return self.sum_by_state(self.behavior_policy * pair_values)[self.states]

    def find_pairs(self, states: IntArray, actions: IntArray) -> IntArray:
        """Return the index of each pair of `states` and `actions`, or NO_INDEX if it is absent."""
        rows, queries = (
            first.astype(np.int64) * self.n_actions + second
            for first, second in ((self.states, self.actions), (states, actions))
        )
        indices = np.minimum(np.searchsorted(rows, queries), len(rows) - 1)
        return np.where(rows[indices] == queries, indices, NO_INDEX)

    def compute_targets(self, values: FloatArray, gamma: float) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the scatter of each pair's TD targets r + `gamma` `values`[s′]."""
        outcomes, reward_scatter = self.counts
        means = self.rewards + gamma * (self.transition_matrix @ values)
        targets = outcomes.reward + gamma * values[outcomes.next_state] * ~outcomes.terminated
        squares = outcomes.probability * (targets - means[self.outcome_pairs]) ** 2
        scatter = np.bincount(self.outcome_pairs, squares + reward_scatter)
        return means, np.asarray(scatter, np.float64)

    def build_chain(self, pair_probabilities: FloatArray) -> Any:
        """Return the (n_states, n_states) transition matrix under `pair_probabilities`."""
        selection = sparse.csr_array(
            (pair_probabilities.copy(), np.arange(len(self.states)), self.state_offsets.copy()),
            shape=(self.n_states, len(self.states)),
        )
        selection.eliminate_zeros()
        return selection @ self.transition_matrix
