"""The planners' representation of an MDP: expected rewards and a sparse transition matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from service.algorithms.kernels.intrinsics import select_branchless
from service.algorithms.kernels.jit import compile_kernel
from service.algorithms.planning.csr import (
    VARIABLE_WIDTH,
    CsrMatrix,
    merge_duplicate_rows,
    pad_rows,
)
from service.core.arrays import Array, BoolArray, FloatArray, IntArray, compute_offsets
from service.core.cache import cache_weakly
from service.core.mdp import Mdp

CANCELLATION_TOLERANCE = 1e-14
"""An expected reward below this fraction of its terms is set to 0. Otherwise rounding error would
make a cycle with zero expected reward unbounded at gamma 1."""
MAX_PADDED_ROW_LENGTH = 8
MIN_MERGED_ROW_LENGTH = 12
"""The mean length from which a search for duplicate rows costs less than it is likely to save."""


class ModelSummary(NamedTuple):
    """The reductions of a `SparseMdp` that every solve needs."""

    best_actions: IntArray
    """The first action with the highest reward in each state."""
    has_actions: BoolArray
    min_best_reward: float
    """The lowest reward of those actions, or 0 if that is lower."""
    legal_pair_count: int
    max_row_length: int
    is_stochastic: bool
    """Whether every state has an action and no action can terminate."""


@dataclass(frozen=True, eq=False)
class SparseMdp:
    """A finite MDP. With one action per state it is a Markov reward process, called a chain."""

    transition_matrix: Any
    """A SciPy CSR array of shape (n_states * n_actions, n_states). Row `state * n_actions + action`
    holds the probability of each non-terminating transition, so it may sum to less than 1."""
    rewards: FloatArray
    """Expected rewards, shape (n_states, n_actions); -inf marks an illegal action."""
    termination_probability: FloatArray
    """The probability that an action terminates the episode, shape (n_states, n_actions)."""

    @classmethod
    def from_mdp(cls, model: Mdp) -> "SparseMdp":
        """Convert the outcome lists of `model`. `get_sparse_mdp` caches the result."""
        shape = model.action_mask.shape
        rewards, termination_probability = np.empty((2, *shape))
        indptr = np.zeros(rewards.size + 1, np.int32)
        _summarize_rows(
            np.asarray(model.row_offsets, np.int64),
            model.probability,
            model.reward,
            model.terminated,
            rewards.ravel(),
            termination_probability.ravel(),
            indptr,
        )
        # Without terminal outcomes, the matrix shares the arrays of `model`.
        kept = slice(None) if indptr[-1] == model.n_outcomes else ~model.terminated
        transition_matrix = sparse.csr_array(
            (model.probability[kept], model.next_state[kept], indptr),
            shape=(rewards.size, model.n_states),
        )
        return cls(transition_matrix, rewards, termination_probability)

    @property
    def n_states(self) -> int:
        return len(self.rewards)

    @property
    def n_actions(self) -> int:
        return int(self.rewards.shape[1])

    @cached_property
    def action_mask(self) -> BoolArray:
        """Whether each action is legal, shape (n_states, n_actions)."""
        return self.rewards > -np.inf

    @cached_property
    def can_terminate(self) -> BoolArray:
        """Whether each action can terminate the episode, shape (n_states, n_actions)."""
        return self.termination_probability > 0

    @property
    def has_actions(self) -> BoolArray:
        """Whether each state has a legal action, shape (n_states,)."""
        return self.summary.has_actions

    @cached_property
    def summary(self) -> ModelSummary:
        """One compiled pass, because NumPy is slow on small arrays and along short axes."""
        best_actions, has_actions = np.empty(self.n_states, np.int64), np.empty(self.n_states, bool)
        totals = _summarize_model(
            self.rewards.ravel(),
            self.termination_probability.ravel(),
            np.asarray(self.transition_matrix.indptr, np.int32),
            best_actions,
            has_actions,
        )
        return ModelSummary(best_actions, has_actions, *totals)

    @cached_property
    def max_abs_reward(self) -> float:
        """The largest magnitude of an expected reward."""
        return float(np.abs(self.rewards).max(initial=0, where=self.action_mask))

    @cached_property
    def row_width(self) -> int:
        """The length of every row of `successors`, or VARIABLE_WIDTH."""
        width, entry_count = self.summary.max_row_length, self.transition_matrix.nnz
        padded_size = width * self.rewards.size
        can_pad = width <= MAX_PADDED_ROW_LENGTH and padded_size / 2 < entry_count
        return width if can_pad or padded_size == entry_count else VARIABLE_WIDTH

    @cached_property
    def successors(self) -> CsrMatrix:
        """For each state-action row, its next states and their probabilities.

        Short rows of unequal length are padded with zeros, which avoids branch mispredictions.
        """
        matrix = CsrMatrix.from_scipy(self.transition_matrix)
        if self.row_width * self.rewards.size > matrix.indptr[-1]:
            return pad_rows(matrix, self.row_width)
        return matrix

    @cached_property
    def distinct_successors(self) -> tuple[CsrMatrix, IntArray]:
        """`successors` without duplicate rows, and the index of each pair's row in that matrix.

        Pairs share a row if they lead to the same post-decision state, as orders up to one stock
        level do. If rows are too short to merge, this is `successors` and an empty array.
        """
        if self.transition_matrix.nnz < MIN_MERGED_ROW_LENGTH * self.summary.legal_pair_count:
            return self.successors, np.empty(0, np.uint32)
        return merge_duplicate_rows(self.successors)

    @cached_property
    def predecessor_rows(self) -> CsrMatrix:
        """For each state, the state-action rows with a transition into it."""
        return CsrMatrix.from_scipy(self.transition_matrix.tocsc())

    @cached_property
    def predecessor_states(self) -> CsrMatrix:
        """For each state, the distinct states with a transition into it."""
        indptr, rows, probabilities = self.predecessor_rows
        states = (rows // self.n_actions).view(np.int32)
        matrix = sparse.csr_array(
            (probabilities.copy(), states, indptr.astype(np.int32)), shape=(self.n_states,) * 2
        )
        matrix.sum_duplicates()
        return CsrMatrix.from_scipy(matrix)

    def compute_value_lower_bound(self, gamma: float) -> float:
        """Return a number that is at most 0 and at most every optimal value at `gamma` < 1."""
        return self.summary.min_best_reward / (1 - gamma)

    def compute_expectation(self, values: FloatArray) -> FloatArray:
        """Return P `values`, the expected next value of each pair, shape (n_states, n_actions)."""
        return np.asarray(self.transition_matrix @ values).reshape(self.rewards.shape)

    def compute_q(self, values: FloatArray, gamma: float) -> FloatArray:
        """Return the one-step lookahead r + `gamma` P `values`, shape (n_states, n_actions).

        An entry is NaN if its action is illegal or can lead to a state whose value is NaN.
        """
        q = self.rewards + gamma * self.compute_expectation(values)
        return np.where(self.action_mask, q, np.nan)

    def restrict_actions(self, allowed: BoolArray) -> "SparseMdp":
        """Return the MDP in which actions outside `allowed` (n_states, n_actions) are illegal."""
        if np.array_equal(allowed, self.action_mask):
            return self
        return SparseMdp(
            self.transition_matrix,
            np.where(allowed, self.rewards, -np.inf),
            self.termination_probability * allowed,
        )

    def apply_stochastic_policy(self, action_probabilities: FloatArray) -> "SparseMdp":
        """Return the chain induced by `action_probabilities`, shape (n_states, n_actions)."""
        support = action_probabilities > 0
        indptr = compute_offsets(support.sum(axis=1))
        policy_matrix = sparse.csr_array(
            (action_probabilities[support], np.flatnonzero(support), indptr),
            shape=(self.n_states, action_probabilities.size),
        )
        weighted_rewards = np.where(support, self.rewards, 0) * action_probabilities
        rewards = _round_cancellation_to_zero(
            weighted_rewards.sum(axis=1), np.abs(weighted_rewards).sum(axis=1)
        )
        return SparseMdp(
            policy_matrix @ self.transition_matrix,
            np.where(support.any(axis=1), rewards, -np.inf)[:, None],
            (self.termination_probability * action_probabilities).sum(axis=1, keepdims=True),
        )

    def apply_deterministic_policy(self, policy: IntArray) -> "SparseMdp":
        """Return the chain induced by the action indices in `policy`, shape (n_states,)."""
        rows = np.arange(self.n_states) * self.n_actions + policy
        is_legal = self.action_mask.ravel()[rows]
        matrix = self.transition_matrix[rows]
        matrix.data *= np.repeat(is_legal, np.diff(matrix.indptr))
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        return SparseMdp(
            matrix,
            self.rewards.ravel()[rows, None],
            self.termination_probability.ravel()[rows, None],
        )

    def add_exit_action(self, state_mask: BoolArray) -> "SparseMdp":
        """Return the MDP with an extra action, of index `n_actions`, that terminates with reward 0.

        The action is legal where `state_mask`, shape (n_states,), is true.
        """
        matrix = self.transition_matrix
        row_lengths = np.pad(np.diff(matrix.indptr).reshape(self.rewards.shape), ((0, 0), (0, 1)))
        return SparseMdp(
            sparse.csr_array(
                (
                    matrix.data,
                    matrix.indices,
                    compute_offsets(row_lengths.ravel()).astype(np.int32),
                ),
                shape=(row_lengths.size, self.n_states),
            ),
            np.column_stack((self.rewards, np.where(state_mask, 0.0, -np.inf))),
            np.column_stack((self.termination_probability, state_mask)),
        )


@compile_kernel
def _summarize_rows(
    row_offsets: IntArray,
    probability: FloatArray,
    reward: FloatArray,
    terminated: BoolArray,
    expected_rewards: FloatArray,
    termination_probability: FloatArray,
    indptr: IntArray,
) -> None:
    """Fill the last three arrays by row of an `Mdp`. `indptr` counts non-terminal outcomes."""
    for row in range(len(expected_rewards)):
        start, end = np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])
        total, absolute_total, termination, length = 0.0, 0.0, 0.0, 0
        for outcome in range(start, end):
            total += probability[outcome] * reward[outcome]
            absolute_total += abs(probability[outcome] * reward[outcome])
            if terminated[outcome]:
                termination += probability[outcome]
            else:
                length += 1
        if abs(total) < CANCELLATION_TOLERANCE * absolute_total:
            total = 0.0
        expected_rewards[row] = total if end > start else -np.inf
        termination_probability[row], indptr[row + 1] = termination, indptr[row] + length


@compile_kernel
def _summarize_model(
    rewards: FloatArray,
    termination_probability: FloatArray,
    indptr: IntArray,
    best_actions: IntArray,
    has_actions: BoolArray,
) -> tuple[float, int, int, bool]:
    """Fill the arrays of a `ModelSummary` from flat inputs, and return its other fields."""
    legal_pair_count, max_row_length, is_stochastic = 0, 0, True
    for row in range(len(rewards)):
        legal_pair_count += rewards[row] > -np.inf
        max_row_length = max(max_row_length, indptr[row + 1] - indptr[row])
        is_stochastic &= termination_probability[row] <= 0
    n_actions, min_best_reward = len(rewards) // len(best_actions), 0.0
    for state in range(len(best_actions)):
        best_reward, best_action = -np.inf, 0
        for action in range(n_actions):
            reward = rewards[np.uint64(state * n_actions + action)]
            best_action = select_branchless(reward > best_reward, action, best_action)
            best_reward = reward if reward > best_reward else best_reward
        best_actions[state], has_actions[state] = best_action, best_reward > -np.inf
        min_best_reward = min(min_best_reward, best_reward if has_actions[state] else 0.0)
        is_stochastic &= has_actions[state]
    return min_best_reward, legal_pair_count, max_row_length, is_stochastic


def _round_cancellation_to_zero(sums: Array, absolute_sums: Array) -> FloatArray:
    """Set `sums` to exactly 0 where they are within CANCELLATION_TOLERANCE of `absolute_sums`."""
    return np.where(np.abs(sums) < CANCELLATION_TOLERANCE * absolute_sums, 0.0, sums)


@cache_weakly
def get_sparse_mdp(model: Mdp) -> SparseMdp:
    """Return the sparse form of `model`, cached for the lifetime of `model`."""
    return SparseMdp.from_mdp(model)
