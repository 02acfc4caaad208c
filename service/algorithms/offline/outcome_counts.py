"""The sufficient statistics of a log: how often each distinct outcome occurred, and its rewards."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from service.core.arrays import NO_INDEX, BoolArray, FloatArray, IntArray
from service.core.episodes import Episodes
from service.core.mdp import Outcomes

MAX_DENSE_KEYS_PER_STEP = 4
"""Up to this many possible keys per step, a counting pass is faster than sorting."""


class OutcomeCounts(NamedTuple):
    """Distinct outcomes, sorted by state and action."""

    outcomes: Outcomes
    """`probability` holds the number of steps, and `reward` their mean reward. `next_state` is
    NO_INDEX for steps that were truncated without a known successor."""
    reward_scatter: FloatArray
    """The sum of the squared deviations of each outcome's rewards from their mean."""

    def select(self, mask: BoolArray) -> "OutcomeCounts":
        return OutcomeCounts(self.outcomes.select(mask), self.reward_scatter[mask])


@dataclass(frozen=True, eq=False)
class IndexedLog:
    """Episodes whose steps are grouped by state, action, next state and termination."""

    episodes: Episodes
    n_states: int
    n_actions: int
    outcomes: Outcomes
    """The groups, as in `OutcomeCounts`."""
    outcome_indices: IntArray
    """The group of each step, with shape (n_steps,)."""

    @classmethod
    def from_episodes(cls, episodes: Episodes, n_states: int, n_actions: int) -> "IndexedLog":
        """Group the steps of `episodes`. With `n_actions` 1, the logged actions are pooled."""
        last_steps = episodes.bounds[1:] - 1
        # A terminal step may have no next state. Any valid index works: it is never followed.
        is_placeholder = ~episodes.truncated & (episodes.final_states == NO_INDEX)
        next_states = np.roll(episodes.states, -1)
        next_states[last_steps] = np.where(
            is_placeholder, episodes.states[last_steps], episodes.final_states
        )
        keys = episodes.states.astype(np.int64)
        if n_actions > 1:
            keys *= n_actions
            keys += episodes.actions
        keys *= n_states + 1
        keys += next_states + 1
        keys *= 2
        keys[last_steps] += ~episodes.truncated
        unique_keys, indices = _factorize_keys(keys, n_states * n_actions * (n_states + 1) * 2)

        rows, shifted_next_states = np.divmod(unique_keys // 2, n_states + 1)
        counts = np.bincount(indices).astype(np.float64)
        outcomes = Outcomes(
            state=rows // n_actions,
            action=rows % n_actions,
            probability=counts,
            next_state=shifted_next_states - 1,
            reward=np.bincount(indices, episodes.rewards) / counts,
            terminated=unique_keys % 2 == 1,
        )
        return cls(episodes, n_states, n_actions, outcomes, indices)

    @property
    def start_states(self) -> IntArray:
        """The first state of each episode."""
        return self.episodes.states[self.episodes.bounds[:-1]]

    def count_outcomes(self, step_mask: BoolArray | slice = slice(None)) -> OutcomeCounts:
        """Return the statistics of the steps in `step_mask`, which has shape (n_steps,)."""
        indices, size = self.outcome_indices[step_mask], len(self.outcomes.state)
        # Deviations from the overall mean keep the scatter free of catastrophic cancellation.
        deviations = self.episodes.rewards[step_mask] - self.outcomes.reward[indices]
        counts = np.bincount(indices, minlength=size).astype(np.float64)
        shifts = np.bincount(indices, deviations, size) / np.maximum(counts, 1)
        scatter = np.bincount(indices, deviations**2, size) - counts * shifts**2
        outcomes = self.outcomes._replace(probability=counts, reward=self.outcomes.reward + shifts)
        return OutcomeCounts(outcomes, np.maximum(scatter, 0)).select(counts > 0)


def _factorize_keys(keys: IntArray, key_count: int) -> tuple[IntArray, IntArray]:
    """Return the sorted unique `keys`, which are below `key_count`, and each key's index there."""
    if key_count > MAX_DENSE_KEYS_PER_STEP * len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.zeros(key_count, bool)
    is_present[keys] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present, dtype=np.int32) - 1)[keys]
