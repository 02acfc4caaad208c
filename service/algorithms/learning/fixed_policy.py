"""The actor of prediction algorithms: a constant stochastic policy."""

from typing import NamedTuple

import numpy as np

from service.algorithms.kernels.jit import compile_methods
from service.algorithms.kernels.rng import (
    ALIAS_ENTRY,
    POLICY_STREAM,
    build_alias_table,
    create_rng_state,
    sample_alias,
)
from service.core.arrays import Array, FloatArray, IntArray, compute_offsets

ACTION_ENTRY_DTYPE = np.dtype([*ALIAS_ENTRY, ("action", np.uint32)])


@compile_methods
class FixedPolicy(NamedTuple):
    row_offsets: IntArray
    alias_table: Array
    """One row per state, with an entry for each action of nonzero probability."""
    is_uniform: bool
    """Whether all entries are equally likely."""
    rng_state: Array

    def select_action(self, state: int, exploration: float) -> int:
        start = self.row_offsets[state]
        count = self.row_offsets[state + 1] - start
        index = sample_alias(self.alias_table, start, count, self.rng_state, self.is_uniform)
        return self.alias_table[index]["action"]  # type: ignore[no-any-return]


def create_fixed_policy(probabilities: FloatArray, seed: int) -> FixedPolicy:
    """Return an actor that samples, with `seed`, from `probabilities` (n_states, n_actions)."""
    support = probabilities > 0
    row_offsets = compute_offsets(support.sum(axis=1)).astype(np.uint32)
    alias_table = np.empty(row_offsets[-1], ACTION_ENTRY_DTYPE)
    alias_table["action"] = np.nonzero(support)[1]
    build_alias_table(alias_table, row_offsets, probabilities[support])
    is_uniform = bool(np.ptp(probabilities[support]) < 1e-9)
    return FixedPolicy(row_offsets, alias_table, is_uniform, create_rng_state(seed, POLICY_STREAM))
