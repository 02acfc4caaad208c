"""Exploring starts: episodes that begin at a uniformly sampled state-action pair.

Sutton and Barto, section 5.3.
"""

from typing import Any, NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.kernels.rng import (
    START_STREAM,
    create_rng_state,
    next_uint64,
    to_bounded_int,
)
from service.algorithms.learning.schedule import CompiledSchedule
from service.core.arrays import Array, BoolArray

START_PAIR_DTYPE = np.dtype([("state", np.uint32), ("action", np.uint32)])


@compile_methods
class ExploringStarts(NamedTuple):
    share: CompiledSchedule
    """The fraction of episodes that have an exploring start."""
    step_limit: int
    """The length at which such an episode is truncated."""
    pairs: Array
    """`START_PAIR_DTYPE` array of the legal pairs."""
    rng_state: Array

    def sample_start_pair(self) -> Any:
        return self.pairs[to_bounded_int(next_uint64(self.rng_state), len(self.pairs))]


def create_exploring_starts(
    share: CompiledSchedule, step_limit: int, action_mask: BoolArray, seed: int
) -> ExploringStarts:
    """Return starts that sample, with `seed`, the pairs of `action_mask` (n_states, n_actions).

    `share` and `step_limit` are as in `ExploringStarts`.
    """
    if not share.start:
        return ExploringStarts(
            share, step_limit, np.empty(0, START_PAIR_DTYPE), np.zeros(1, np.uint64)
        )
    pairs = np.empty(np.count_nonzero(action_mask), START_PAIR_DTYPE)
    pairs["state"], pairs["action"] = np.nonzero(action_mask)
    return ExploringStarts(share, step_limit, pairs, create_rng_state(seed, START_STREAM))
