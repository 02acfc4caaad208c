"""A tabular MDP in compressed sparse row form, used by both learning and planning."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.core.arrays import Array, BoolArray, FloatArray, IntArray, compute_offsets


class Outcomes(NamedTuple):
    """Possible transitions in any order, as parallel arrays with shape (n_outcomes,)."""

    state: IntArray
    action: IntArray
    probability: FloatArray
    next_state: IntArray
    reward: FloatArray
    terminated: BoolArray

    def select(self, index: Array) -> "Outcomes":
        """Return the outcomes at `index`, an integer array or a boolean mask."""
        columns: list[Array] = [column[index] for column in self]
        return Outcomes(*columns)

    def compute_rows(self, n_states: int, n_actions: int) -> IntArray:
        """Return `state * n_actions + action`, as int32 if `n_states * n_actions` fits in it."""
        rows: IntArray = np.multiply(
            self.state, n_actions, dtype=np.int32 if n_states * n_actions < 2**31 else np.int64
        )
        rows += self.action
        return rows


@dataclass(frozen=True, eq=False)
class Mdp:
    """The outcomes of each state-action pair, in row `state * n_actions + action`.

    A row spans `row_offsets[row]` up to `row_offsets[row + 1]` in `probability`, `next_state`,
    `reward` and `terminated`. An action without outcomes is illegal, and a state without legal
    actions is terminal.
    """

    n_actions: int
    row_offsets: IntArray
    probability: FloatArray
    next_state: IntArray
    reward: FloatArray
    terminated: BoolArray
    start: FloatArray
    """The initial state distribution, with shape (n_states,)."""
    observed: IntArray | None = None
    """The observation of each state, with shape (n_states,), or None if fully observable.

    Hidden states come last, and each is observed as one of the preceding states.
    """
    terminates_by_absorption: bool = False
    """Whether `terminated` only marks entering a state whose actions all loop with reward 0."""

    @classmethod
    def from_outcomes(
        cls,
        outcomes: Outcomes,
        n_actions: int,
        start: FloatArray,
        observed: IntArray | None = None,
        *,
        terminates_by_absorption: bool = False,
    ) -> "Mdp":
        """Sort `outcomes` into rows and normalize the probabilities of each row.

        Args:
            outcomes: The transitions. Those with probability 0 are dropped.
            n_actions: The number of actions.
            start: Unnormalized initial state weights, with shape (n_states,).
            observed: See the field `observed`.
            terminates_by_absorption: See the field `terminates_by_absorption`.

        Returns:
            An MDP that shares memory with `outcomes` where they are already sorted.
        """
        if not outcomes.probability.all():
            outcomes = outcomes.select(outcomes.probability > 0)
        rows, row_count = outcomes.compute_rows(len(start), n_actions), len(start) * n_actions
        row_lengths = np.bincount(rows, minlength=row_count)
        row_sums = np.asarray(np.bincount(rows, outcomes.probability, row_count), np.float64)
        order = _compute_stable_order(rows) if (rows[1:] < rows[:-1]).any() else slice(None)
        del rows
        probability = np.repeat(row_sums, row_lengths)
        np.divide(outcomes.probability[order], probability, out=probability)
        # numba compiles a separate kernel for read-only or strided arrays.
        next_state = np.require(outcomes.next_state[order], np.int32, ["C", "A", "W"])
        terminated = np.require(outcomes.terminated[order], bool, ["C", "A", "W"])
        is_terminal = ~np.any(row_lengths.reshape(-1, n_actions), axis=1)
        return cls(
            n_actions,
            row_offsets=compute_offsets(row_lengths),
            probability=probability,
            next_state=next_state,
            reward=np.require(outcomes.reward[order], np.float64, ["C", "A", "W"]),
            terminated=terminated | is_terminal[next_state] if is_terminal.any() else terminated,
            start=start / start.sum(),
            observed=observed,
            terminates_by_absorption=terminates_by_absorption,
        )

    def remove_absorbing_termination(self) -> "Mdp":
        """Return the MDP in which absorbing states keep looping, and so reach a finite horizon."""
        if not (self.terminates_by_absorption and self.terminated.any()):
            return self
        is_terminal = ~np.any(self.action_mask, axis=1)
        return replace(
            self, terminated=is_terminal[self.next_state], terminates_by_absorption=False
        )

    @property
    def n_states(self) -> int:
        return len(self.start)

    @property
    def n_outcomes(self) -> int:
        return len(self.probability)

    @cached_property
    def action_mask(self) -> BoolArray:
        """The legal actions, with shape (n_states, n_actions)."""
        return (np.diff(self.row_offsets) > 0).reshape(-1, self.n_actions)

    def expand_to_hidden_states(self, table: Array) -> Array:
        """Reindex the first axis of `table` from observations to states."""
        return table if self.observed is None else table[self.observed]

    @property
    def rows(self) -> IntArray:
        """The row index of each outcome, with shape (n_outcomes,)."""
        return np.repeat(
            np.arange(len(self.row_offsets) - 1, dtype=np.int32), np.diff(self.row_offsets)
        )


def _compute_stable_order(rows: IntArray) -> IntArray:
    """Return `np.argsort(rows, kind="stable")`, several times faster by sorting packed keys."""
    keys = rows * np.int64(len(rows))
    keys += np.arange(len(rows))
    keys.sort()
    keys %= len(rows)
    return keys
