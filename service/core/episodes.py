"""Logged, replayed or sampled episodes in columnar form."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.core.arrays import BoolArray, FloatArray, IntArray, compute_offsets


@dataclass(frozen=True, eq=False)
class Episodes:
    """The first four arrays have shape (n_episodes,), and the others have shape (n_steps,)."""

    lengths: IntArray
    truncated: BoolArray
    final_states: IntArray
    final_actions: IntArray
    states: IntArray
    actions: IntArray
    rewards: FloatArray

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def bounds(self) -> IntArray:
        """Episode `i` consists of the steps from `bounds[i]` up to `bounds[i + 1]`."""
        return compute_offsets(self.lengths)

    def select(self, indices: IntArray) -> "Episodes":
        """Return a copy of the episodes at `indices`."""
        if len(indices) and (indices[1:] - indices[:-1] == 1).all():
            view = self.slice_range(indices[0], indices[-1] + 1)
            return Episodes(*(getattr(view, name).copy() for name in self.__dataclass_fields__))
        lengths = self.lengths[indices]
        shifts = self.bounds[indices] - compute_offsets(lengths)[:-1]
        steps = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return self._index_columns(indices, steps)

    def slice_range(self, start: int, stop: int) -> "Episodes":
        """Return a view of the episodes with indices in [`start`, `stop`)."""
        if stop - start == len(self):
            return self
        return self._index_columns(slice(start, stop), slice(self.bounds[start], self.bounds[stop]))

    def _index_columns(self, episodes: IntArray | slice, steps: IntArray | slice) -> "Episodes":
        return Episodes(
            self.lengths[episodes],
            self.truncated[episodes],
            self.final_states[episodes],
            self.final_actions[episodes],
            self.states[steps],
            self.actions[steps],
            self.rewards[steps],
        )

    @classmethod
    def join(cls, parts: list["Episodes"]) -> "Episodes":
        """Concatenate `parts`, which must not be empty. A single part is returned itself."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            *(
                np.concatenate([getattr(part, name) for part in parts])
                for name in cls.__dataclass_fields__
            )
        )


class DistinctSteps(NamedTuple):
    """The dictionary encoding of a sequence of (state, action, reward) steps."""

    first_indices: IntArray
    """The index of the first occurrence of each distinct step."""
    codes: IntArray
    """For each step, an index into `first_indices`."""


@dataclass(frozen=True, eq=False)
class EpisodeBatch:
    """Consecutive episodes of a job, as passed to the recorder."""

    lengths: IntArray
    total_rewards: FloatArray
    episodes: Episodes
    """The steps. An episode longer than the step buffer retains only its last step."""

    @classmethod
    def from_episodes(cls, episodes: Episodes) -> "EpisodeBatch":
        """Create a batch from `episodes`, which must contain all of their steps."""
        total_rewards = np.add.reduceat(episodes.rewards, episodes.bounds[:-1])
        return cls(episodes.lengths, total_rewards, episodes)
